//! Carrying one change into the storage of a base and all its levels.
//!
//! Afterwards, each level's rows are again the merge of its parent's.

use super::rebuild::{assemble, rebuild, storable};
use super::storage;
use crate::catalog::{Rollup, past};
use crate::columnstore;
use crate::merge::relinked::{Groups, Relinked};
use crate::merge::{Gathering, Narrowing, source};
use crate::pg::executor::Rows;
use crate::pg::snapshot::Snapshot;
use strata_time::{FIRST, NULL, RangeSet, Tick};

/// All in times of the source.
#[derive(Default)]
pub struct Change {
    /// Rows that were not stored before. Only the first bucket can have stored rows.
    pub added: RangeSet,
    /// Where the late rows count.
    pub late: RangeSet,
    /// Buckets that are computed again, as far as the watermark.
    pub replaced: RangeSet,
    pub relinked: Relinked,
    /// Whether all their rows are written anew, which repairs any damage.
    pub is_forced: bool,
    /// Whether it is one of several batches.
    pub is_large: bool,
    /// Where the watermark was.
    pub old: Tick,
    pub watermark: Tick,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub rows_read: i64,
    pub rows_written: i64,
}

impl Tally {
    fn read(&mut self, base: &Rollup, rows: &Rows) {
        rows.for_each(|row| self.rows_read += row.get::<i64>(base.definition.row_count_output));
    }
}

impl Change {
    /// `members` are a base and its levels, and `times` has all that changes.
    pub fn apply(&self, members: &[Rollup], times: &RangeSet, snapshot: &Snapshot) -> Tally {
        for member in members {
            columnstore::thaw(member, &member.definition.grid.cover_all(times), &[], snapshot);
        }
        snapshot.with_own_writes(|snapshot| self.write(&members[0], &members[1..], snapshot))
    }

    fn write(&self, base: &Rollup, levels: &[Rollup], snapshot: &Snapshot) -> Tally {
        let mut tally = Tally::default();
        // In this order, since what is computed again may include what is added.
        if !self.added.is_empty() || !self.late.is_empty() {
            self.add(base, levels, snapshot, &mut tally);
        }
        for rollup in std::iter::once(base).chain(levels).filter(|_| self.is_forced) {
            storage::clear(rollup, &rollup.definition.grid.cover_all(&self.replaced), snapshot);
        }
        let relinked =
            self.relinked.ranges.without(&base.definition.grid.cover_all(&self.replaced));
        for (buckets, groups) in
            [(&self.replaced, Groups::All), (&relinked, Groups::Only(&self.relinked))]
        {
            if buckets.is_empty() {
                continue;
            }
            let grid = &base.definition.grid;
            let shown = grid.cover_all(buckets).intersection(&storable(base, snapshot));
            let historic = shown.within(past::of(base.entry_at(snapshot), snapshot).touched(grid));
            let plain = shown.without(&historic);
            let rows = self.compute(base, &plain.within(FIRST..self.watermark), groups, snapshot);
            tally.read(base, &rows);
            tally.rows_written += storage::replace(base, &plain, groups, &rows, snapshot)
                + assemble(base, &historic, snapshot);
            rows.close();
            for level in levels {
                let groups =
                    if self.relinked.shows_in(&level.definition) { groups } else { Groups::All };
                tally.rows_written += rebuild(level, buckets, groups, snapshot);
            }
        }
        tally
    }

    fn compute(
        &self,
        base: &Rollup,
        times: &RangeSet,
        groups: Groups<'_>,
        snapshot: &Snapshot,
    ) -> Rows {
        let rows = base.no_rows();
        let narrowing = Narrowing { filters: &[], unused_outputs: &base.omitted_outputs() };
        match groups {
            Groups::All if self.is_large && !base.omits_values => {
                source::compute_many(base, times, snapshot, &rows)
            }
            _ => source::compute(base, times, groups, narrowing, snapshot, &rows),
        }
        rows
    }

    fn add(&self, base: &Rollup, levels: &[Rollup], snapshot: &Snapshot, tally: &mut Tally) {
        let next_bucket = base.definition.grid.cut_above(self.old);
        let new = self.compute(base, &self.added.within(next_bucket..NULL), Groups::All, snapshot);
        let deltas = Gathering::new(base, Narrowing::default());
        deltas.add_source(base, &self.added.within(FIRST..next_bucket), Groups::All, snapshot);
        deltas.add_late(base, &self.late, Groups::All, snapshot);
        for level in levels {
            let coarser = Gathering::new(level, Narrowing::default());
            // Those that are made anew have stale states, on which a value may fail.
            let buckets =
                storable(level, snapshot).without(&level.definition.grid.cover_all(&self.replaced));
            for rows in [&new, &deltas.rows] {
                coarser.add_rows(base, rows, &buckets, snapshot);
            }
            tally.rows_written += fold(level, coarser, snapshot);
        }
        [&new, &deltas.rows].into_iter().for_each(|rows| tally.read(base, rows));
        tally.rows_written += fold(base, deltas, snapshot) + storage::insert(base, &new, snapshot);
        new.close();
    }
}

/// Merges partial rows into the stored ones.
fn fold(rollup: &Rollup, partial: Gathering<'_>, snapshot: &Snapshot) -> i64 {
    let merged = rollup.no_rows();
    partial.merge_with_stored_into(&merged, snapshot);
    let written = storage::upsert(rollup, &merged, snapshot);
    merged.close();
    written
}
