//! Computing the buckets that are pending, from as little of the source as will do.

use super::Pending;
use crate::catalog::Rollup;
use crate::merge::relinked::Groups;
use crate::merge::{Gathering, Narrowing, pieces, source};
use crate::pg::executor::Rows;
use crate::pg::snapshot::Snapshot;
use strata_time::RangeSet;

/// Appends the groups of `buckets`, which are all those of `wanted` that are pending. Returns
/// the times that were read from the source only for want of a finer level.
pub fn compute(
    pending: &Pending,
    wanted: &RangeSet,
    buckets: &RangeSet,
    narrowing: Narrowing<'_>,
    snapshot: &Snapshot,
    rows: &Rows,
) -> RangeSet {
    let (rollup, base) = (&pending.rollup, &pending.base);
    let grid = &rollup.definition.grid;
    let raw = pending.raw_within(buckets);
    let kept = buckets.within(pending.stored.clone()).without(&raw);
    let mixed = grid.cover_all(&kept).union(&buckets.within(pending.past.touched(grid)));
    source::compute(rollup, &buckets.without(&mixed), Groups::All, narrowing, snapshot, rows);
    if mixed.is_empty() {
        return RangeSet::default();
    }

    let gathering = Gathering::new(rollup, narrowing);
    let (relinked, slice) = (&pending.relinked, grid.cover_all(&pending.relinked.ranges));
    let either_side = |ranges: &RangeSet| {
        [
            (ranges.without(&slice), Groups::All),
            (ranges.intersection(&slice), Groups::Except(relinked)),
        ]
    };
    gathering.add_source(base, &raw.intersection(&mixed), Groups::All, snapshot);
    gathering.add_source(base, &kept.intersection(&slice), Groups::Only(relinked), snapshot);

    // A bucket with a stale part is put together from its history and the next finer level.
    let (stale, mut region) = (raw.within(pending.stored.clone()), mixed);
    gathering.add_history(rollup, &pending.past, &grid.cover_all(&stale), snapshot);
    for level in std::iter::successors(Some(rollup.clone()), Rollup::parent) {
        let mut unusable = level.definition.grid.cover_all(&stale);
        if !relinked.shows_in(&level.definition) {
            unusable = unusable.union(&slice);
        }
        if level.id != rollup.id {
            unusable = unusable.union(&pieces::unfit(&level, snapshot));
        }
        for (buckets, groups) in either_side(&region.without(&unusable)) {
            gathering.add_stored(&level, &buckets, groups, snapshot);
        }
        region = region.intersection(&unusable);
        if region.is_empty() {
            break;
        }
    }
    let unsupplied = region.intersection(&kept);
    for (times, groups) in either_side(&unsupplied) {
        gathering.add_source(base, &times, groups, snapshot);
    }

    if let Some(late) = pending.late.intersection(&kept).hull() {
        let times = wanted.within(late).within(pending.stored.clone());
        for (times, groups) in either_side(&times.without(&raw).without(&unsupplied)) {
            gathering.add_late(base, &times, groups, snapshot);
        }
    }
    gathering.merge_into(rows, snapshot);
    unsupplied
}
