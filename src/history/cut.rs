//! Expires buckets from a rollup or a level itself, as opposed to rows from its source.

use super::{ignored, shares, stacked, verdict};
use crate::catalog::{RollupId, fault, rollups};
use crate::columnstore;
use crate::pg::lock::Mode;
use crate::refresh::with_caught_up;
use crate::rollup::Rollup;
use crate::storage::{self, chunks, expired_states, groups};
use strata_time::{RangeSet, Tick};

/// Removes the buckets that end at or before `cut`. Coarser levels and stacked rollups then use the source for them.
pub fn expire(id: RollupId, cut: Tick) {
    let mut below: Vec<Rollup> = Rollup::get(id).and_below().map(|rollup| rollup.base()).collect();
    below.reverse();
    below.iter().for_each(|base| storage::lock(base.id).acquire(Mode::AccessExclusive));
    let rollup = Rollup::get(id);
    let grid = &rollup.definition.grid;
    let cut = grid.cut_below(cut);
    if cut <= rollup.entry().cut_off(grid).end {
        return;
    }
    rollup.require_ready();
    let buckets = RangeSet::from(grid.finite().start..cut);

    verdict::conclude(&rollup.base());
    let horizon = rollup.entry().horizon;
    let above = stacked::at_risk_above(&rollup, Some(cut), horizon);

    // Only `materialized_only` rollups need a refresh first. The others show pending changes to the rollups above.
    let may_be_stale =
        !above.is_empty() && rollup.and_below().any(|rollup| rollup.entry().materialized_only);
    let stale = below.iter().filter(|_| may_be_stale).filter_map(|base| Rollup::find(base.id));
    with_caught_up(&stale.chain(above).collect::<Vec<_>>(), Some(cut), |snapshot| {
        storage::claim(&rollup.base(), snapshot);
        ignored::keep_count(&rollup.base(), None, None, snapshot, || {
            stacked::preserve_history_above(&rollup, Some(cut), horizon, snapshot)
        });
        fault::clear(id, fault::Kind::Value, &buckets, snapshot);
        rollups::set_cut(id, cut, snapshot);
        columnstore::discard_before(&rollup, cut, snapshot);
        expired_states::discard(&rollup, &buckets, snapshot);
        shares::tidy(&rollup.base());
        let whole = chunks::before(&rollup, cut);
        groups::clear(
            &rollup,
            &buckets.without(&whole.iter().map(|(_, span)| span.clone()).collect()),
            snapshot,
        );
        chunks::discard(&rollup, "DROP TABLE", &whole);
    });
}
