//! The logged changes to a base's source since its rows were stored.

use crate::{DirtyGroups, Marks, Probes, RollupSpec};
use strata_time::{Expiry, Grid, RangeSet, Span, Tick, Zone};

/// A rollup, and the logs of its base, as one snapshot sees them.
#[derive(Default)]
pub struct State {
    pub marks: Marks,
    pub expiry: Expiry,
    pub changes: Changes,
    /// Buckets of the base where aggregating a row raised an error. They are out of date too.
    pub faults: Vec<Span>,
}

#[derive(Default)]
pub struct Changes {
    /// Times at which any group may be out of date.
    pub dirty: RangeSet,
    /// The groups that changes to lookup tables have put out of date.
    pub dirty_groups: DirtyGroups,
    pub late_rows: LateRows,
}

/// The sorted times of the late rows: those inserted below the fence, and saved for a refresh to merge.
///
/// A late row counts only if it is below the watermark and its group is not dirty. Otherwise the
/// source supplies the row.
#[derive(Default)]
pub struct LateRows(pub Vec<i64>);

impl LateRows {
    pub fn ticks(&self) -> impl Iterator<Item = Tick> {
        self.0.iter().map(|&tick| tick.into())
    }

    pub fn count_in(&self, times: &RangeSet) -> usize {
        self.ticks().filter(|&tick| times.contains(tick)).count()
    }

    pub fn buckets<Z: Zone>(&self, grid: &Grid<Z>) -> RangeSet {
        let mut buckets = RangeSet::default();
        for tick in self.ticks() {
            if !buckets.contains(tick) {
                buckets.insert(grid.cover(tick..tick + 1));
            }
        }
        buckets
    }
}

/// The changes, rounded out to whole buckets of the base. Readers and refreshes both start from
/// this, and so agree on what is out of date.
pub(crate) struct ChangedBuckets {
    pub dirty: RangeSet,
    pub dirty_groups: DirtyGroups,
    pub late: RangeSet,
    /// The expiry state, less any expired times in which new rows have appeared.
    pub expiry: Expiry,
}

impl State {
    /// Rounds the changes to buckets. `retried` are the faults that count as dirty. A sealed bucket
    /// is never dirty, whatever the logs say, unless a new row has appeared in it.
    pub(crate) fn changed_buckets<Z: Zone>(
        &self,
        base: &RollupSpec<Z>,
        stored: Span,
        retried: &RangeSet,
        probes: &impl Probes,
    ) -> ChangedBuckets {
        let (grid, changes) = (base.grid(), &self.changes);
        let dirty = grid.cover_all(&changes.dirty.union(retried).within(stored));
        let (late, mut expiry) = (changes.late_rows.buckets(&grid), self.expiry.clone());
        if base.takes_deltas && !expiry.expired_ranges.is_empty() {
            let with_rows =
                probes.occupied(&dirty.intersection(&expiry.expired_ranges)).union(&late);
            if !with_rows.intersection(&expiry.expired_ranges).is_empty() {
                expiry = expiry.unsealed(&with_rows);
            }
        }
        let sealed = expiry.sealed(&grid);
        let dirty = dirty.without(&sealed);
        let time = changes.dirty_groups.time.without(&dirty).without(&sealed);
        let dirty_groups = DirtyGroups { time, ..changes.dirty_groups.clone() };
        ChangedBuckets { dirty, dirty_groups, late, expiry }
    }
}
