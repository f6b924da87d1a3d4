//! Turning rows that a base has stored into its history.

use super::remains;
use crate::catalog::{Entry, Rollup, past};
use crate::error::{self, Error};
use crate::merge::relinked::Groups;
use crate::pg::relation;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::refresh::rebuild::storable;
use crate::time::clock;
use strata_time::{Past, RangeSet};

/// For the rows at `times` that leave the source in this transaction: all, or those for which
/// `only` holds. The base is settled in the snapshot, and they have not left yet.
pub fn retire(base: &Rollup, times: &RangeSet, only: Option<&str>, snapshot: &Snapshot) {
    let before = past::of(base.entry_at(snapshot), snapshot);
    if base.definition.merging.is_none() {
        return freeze(base, &before, times, only, snapshot);
    }
    let after = if only.is_some() { before.thinned(times) } else { before.emptied(times) };
    for member in base.and_levels(Some(snapshot)) {
        require_stored(base, &member, times, snapshot);
        let grid = &member.definition.grid;
        let sealed = after.sealed(grid);
        let leaving =
            times.without(&before.gone).without(&sealed).intersection(&storable(&member, snapshot));
        let buckets = grid.cover_all(&leaving);
        remains::replace(&member, &buckets, snapshot, |expired| {
            expired.add_remains(&member, &buckets, snapshot);
            match only {
                Some(condition) => expired.add_source_where(base, &leaving, condition, snapshot),
                None => expired.add_source(
                    base,
                    &expired.add_finer(&leaving, snapshot),
                    Groups::All,
                    snapshot,
                ),
            }
        });
        remains::discard(&member, &sealed.without(&before.sealed(grid)), snapshot);
    }
    past::store(base.id, &after, snapshot);
}

fn require_stored(base: &Rollup, level: &Rollup, times: &RangeSet, snapshot: &Snapshot) {
    let entry = level.entry_at(snapshot);
    let Some(first) = entry.first_stored else { return };
    let unstored = times.within(entry.cut_off(&level.definition.grid).end..first);
    if base.source_rows().has_any(&unstored, "true", snapshot) {
        let (name, first) =
            (relation::name(entry.view), level.definition.bucket_type.display(first));
        Error::unsupported(
            format!("rows before {first} cannot expire, because the level \"{name}\" reads them from the source"),
            "Expire the level up to that time first, or drop it.",
        )
        .raise();
    }
}

/// With no states, a bucket cannot be computed again once it has lost a row.
fn freeze(base: &Rollup, before: &Past, times: &RangeSet, only: Option<&str>, snapshot: &Snapshot) {
    let (grid, thinned) = (&base.definition.grid, before.thinned(times));
    let frozen = thinned.touched(grid);
    let after = Past { gone: frozen.clone().into(), ..thinned };
    if base.below().is_none() {
        let count = |times: &RangeSet, condition: &str| {
            base.source_rows().total("count(*)", times, condition, snapshot)
        };
        let staying = count(&after.gone.without(times), "true")
            + only.map_or(0, |leaves| count(times, &format!("NOT {leaves}")));
        const OFFSET: &str =
            "UPDATE strata_internal.rollup SET ignored_offset = ignored_offset + $2 WHERE id = $1";
        sql(OFFSET).bind(base.id).bind(count(&before.gone, "true") - staying).at(snapshot).run();
    }
    past::store(base.id, &after, snapshot);
    if after.gone != before.gone && clock::now(base).is_some_and(|now| frozen.contains(&now)) {
        error::warning(
            format!(
                "rollup \"{}\" is not mergeable, so it now ignores every change before {}",
                relation::name(base.entry().view),
                base.definition.bucket_type.display(frozen.end)
            ),
            "Keep raw rows for longer than one of its buckets.".into(),
        );
    }
}

/// How many more rows the source has had in the frozen buckets than they count.
pub fn ignored_rows(rollup: &Rollup, snapshot: &Snapshot) -> Option<i64> {
    let gone = past::of(Entry::of(rollup.id, Some(snapshot))?, snapshot).gone;
    if gone.is_empty() || rollup.definition.merging.is_some() || rollup.below().is_some() {
        return Some(0);
    }
    const OFFSET: &str = "SELECT ignored_offset FROM strata_internal.rollup WHERE id = $1";
    let offset: i64 = sql(OFFSET).bind(rollup.id).at(snapshot).value()?;
    Some((offset + rollup.source_rows().total("count(*)", &gone, "true", snapshot)).max(0))
}
