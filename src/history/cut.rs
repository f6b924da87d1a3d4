//! Expiring buckets from a rollup or a level.

use super::remains;
use super::retire::retire;
use crate::catalog::{Rollup, RollupId};
use crate::columnstore;
use crate::merge::positional_name;
use crate::pg::lock::Mode;
use crate::pg::sql::sql;
use crate::read;
use crate::refresh::{self, chunks, storage, with_settled};
use strata_time::{RangeSet, Tick};

/// Removes the buckets that end at or before `cut`. Its levels go on from the source.
pub fn expire(id: RollupId, cut: Tick) {
    let mut below: Vec<Rollup> = Rollup::get(id).and_below().map(|rollup| rollup.base()).collect();
    below.reverse();
    below.iter().for_each(|base| refresh::lock(base.id).acquire(Mode::Exclusive));
    let rollup = Rollup::get(id);
    let grid = &rollup.definition.grid;
    let cut = grid.cut_below(cut);
    if cut <= rollup.entry().cut_off(grid).end {
        return;
    }
    rollup.require_ready();
    let buckets = RangeSet::from(grid.finite().start..cut);

    let mut above: Vec<RollupId> = rollup
        .above()
        .into_iter()
        .filter(|&(_, read)| read == id)
        .map(|(above, _)| above)
        .collect();
    above.sort_by_key(|above| above.number());
    above.iter().for_each(|&above| refresh::lock(above).acquire(Mode::Exclusive));
    let above: Vec<Rollup> = above.into_iter().filter_map(Rollup::find).collect();
    let definition = &rollup.definition;
    let shown = format!(
        "SELECT EXISTS ({} AND {})",
        read::view_query(&rollup, "true"),
        definition.bucket_type.condition(&positional_name(definition.bucket_output), &buckets)
    );

    // Otherwise it shows what is pending, and those above count that as they read it.
    let may_be_stale =
        !above.is_empty() && rollup.and_below().any(|rollup| rollup.entry().materialized_only);
    let stale = below.iter().filter(|_| may_be_stale).filter_map(|base| Rollup::find(base.id));
    with_settled(&stale.chain(above.clone()).collect::<Vec<_>>(), Some(cut), |snapshot| {
        refresh::claim(&rollup.base(), snapshot);
        if !above.is_empty() && sql(&shown).by(rollup.owner).at(snapshot).value() == Some(true) {
            above.iter().for_each(|above| retire(above, &buckets, None, snapshot));
        }
        const CUT: &str = "UPDATE strata_internal.rollup SET cut = $2 WHERE id = $1";
        sql(CUT).bind(id).bind(cut as i64).at(snapshot).run();
        columnstore::discard_before(&rollup, cut, snapshot);
        remains::discard(&rollup, &buckets, snapshot);
        let whole = chunks::before(&rollup, cut);
        storage::clear(
            &rollup,
            &buckets.without(&whole.iter().map(|(_, span)| span.clone()).collect()),
            snapshot,
        );
        chunks::discard(&rollup, "DROP TABLE", &whole);
    });
}
