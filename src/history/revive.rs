//! Rows that turn up where all had expired.

use super::remains;
use crate::catalog::late::LateRows;
use crate::catalog::{Entry, Rollup, past};
use crate::merge::relinked::Groups;
use crate::pg::snapshot::Snapshot;
use crate::read::MOST_UNINDEXED_RANGES;
use strata_time::{Past, RangeSet};

/// With more rows than this, all the time from the first to the last is taken to have some.
const MOST_ROWS: usize = 20_000;

/// Unseals the buckets in which the snapshot has new rows, so that they can change as any other.
/// Returns the past as it is afterwards.
pub fn revive(
    base: &Rollup,
    entry: Entry,
    invalid: &RangeSet,
    late: &LateRows,
    snapshot: &Snapshot,
) -> Past {
    let before = past::of(entry, snapshot);
    if before.gone.is_empty() || !base.definition.takes_deltas {
        return before;
    }
    let times =
        occupied(base, &invalid.intersection(&before.gone), snapshot).union(&late.buckets(base));
    if times.intersection(&before.gone).is_empty() {
        return before;
    }
    let after = before.revived(&times);
    past::store(base.id, &after, snapshot);
    for member in base.and_levels(Some(snapshot)) {
        let grid = &member.definition.grid;
        let opened = before.sealed(grid).without(&after.sealed(grid));
        remains::replace(&member, &opened, snapshot, |history| {
            history.add_stored(&member, &opened, Groups::All, snapshot)
        });
    }
    after
}

/// A cover for the source's rows at `times`.
pub fn occupied(base: &Rollup, times: &RangeSet, snapshot: &Snapshot) -> RangeSet {
    let (source, grid) = (base.source_rows(), &base.definition.grid);
    let of_group = |times: RangeSet| -> RangeSet {
        let rows = source.times_where(&times, "true", MOST_ROWS, snapshot);
        if rows.len() < MOST_ROWS {
            return rows.into_iter().map(|time| time..time + 1).collect();
        }
        source
            .extent(&times, "true", snapshot)
            .map(|extent| times.within(extent))
            .unwrap_or_default()
    };
    let found = times.groups(MOST_UNINDEXED_RANGES).map(of_group);
    grid.cover_all(&found.fold(RangeSet::default(), |all, more| all.union(&more)))
}
