//! The logged changes to a base's source since its rows were stored.

use crate::{Dirty, DirtyGroups, Marks, Probes, RollupSpec};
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
    /// The groups that are out of date, at times when the others are not.
    pub dirty_groups: DirtyGroups,
    pub late_rows: LateRows,
}

impl Changes {
    pub fn add(&mut self, dirty: &Dirty) {
        self.dirty = self.dirty.union(&dirty.whole);
        self.dirty_groups = self.dirty_groups.union(&dirty.groups);
    }
}

/// Where the late rows are: those that were added or removed below the fence, and saved with their sign.
///
/// A late row counts only if it is below the watermark and its group is not dirty. Otherwise the
/// source supplies the group.
#[derive(Default)]
pub struct LateRows {
    /// The sorted times of the source's late rows. A reader may have only one for each bucket.
    pub times: Vec<i64>,
    /// If joined tables have late rows too, which have no time, the buckets that they change.
    pub joined: Option<RangeSet>,
}

impl LateRows {
    pub fn ticks(&self) -> impl Iterator<Item = Tick> {
        self.times.iter().map(|&tick| tick.into())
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
        self.joined.iter().fold(buckets, |all, joined| all.union(joined))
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
    /// A change past the watermark leaves the stored part of its bucket valid, and that part's late rows count.
    fn dirty_buckets<Z: Zone>(&self, grid: &Grid<Z>, stored: Span, faults: &RangeSet) -> RangeSet {
        grid.cover_all(&self.changes.dirty.union(faults).within(stored))
    }

    /// Returns the times in `stored` at which late rows may count.
    pub fn late_times<Z: Zone>(&self, base: &RollupSpec<Z>, stored: Span) -> RangeSet {
        let (grid, late_rows) = (base.grid(), &self.changes.late_rows);
        let times = match late_rows.joined {
            Some(_) => stored.clone().into(),
            None => late_rows.buckets(&grid).within(stored.clone()),
        };
        let dirty = self.dirty_buckets(&grid, stored, &self.faults.iter().cloned().collect());
        let frozen =
            if base.adds_to_history { RangeSet::default() } else { self.expiry.sealed(&grid) };
        times.without(&dirty).without(&frozen)
    }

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
        let dirty = self.dirty_buckets(&grid, stored, retried);
        let (late, mut expiry) = (changes.late_rows.buckets(&grid), self.expiry.clone());
        if base.adds_to_history && !expiry.expired_ranges.is_empty() {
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
