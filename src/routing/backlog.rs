//! `Backlog`: the changes to a source that its rollup has not stored yet, found at a bounded cost. It serves estimates only.

use super::profile::Profile;
use crate::capture::txn_changes;
use crate::catalog::log::Invalidations;
use crate::pg::planner::row_cost;
use crate::pg::snapshot::Snapshot;
use crate::rollup::Rollup;
use crate::storage::late;
use strata_time::{RangeSet, Span};

/// What it costs to begin merging late rows, in the planner's units.
const DELTAS: f64 = 400.0;
/// Costs, in rows of the planner's: for each late row, and for each stored row that they are merged with.
const LATE_ROW: f64 = 60.0;
const MERGED_ROW: f64 = 15.0;
/// To aggregate a row of the source.
pub const SOURCE_ROW: f64 = 3.0;

#[derive(Default)]
pub struct Backlog {
    /// Times that only the source can supply.
    pub dirty: RangeSet,
    /// The buckets of the base that have late rows, and how many those are.
    pub late: RangeSet,
    late_rows: usize,
    has_removed: bool,
}

impl Backlog {
    pub fn of(base: &Rollup, times: Span, snapshot: &Snapshot) -> Self {
        /// Past so many late rows, or past a hundredth of the source's, the rest of the time is probed in slices.
        const MOST_ROWS: f64 = 20_000.0;
        const SLICES: i128 = 16;
        let (grid, profile) = (&base.definition.grid, Profile::of(base));
        let logged = Invalidations::read(base.id, Some(snapshot)).ranges();
        let mut backlog = Self {
            dirty: logged.union(&txn_changes::unlogged(base.id, snapshot)),
            ..Self::default()
        };
        if let Some(below) = base.below() {
            backlog.dirty =
                backlog.dirty.union(&Self::of(&below.base(), times.clone(), snapshot).changed());
        }
        if base.has_lookups() && late::has_joined(base, snapshot) {
            backlog.dirty = RangeSet::everything();
        }
        let most =
            (profile.source_rows(&times.clone().into()) / 100.0).clamp(200.0, MOST_ROWS) as usize;
        let (rows, has_removed) = late::first_rows(base, times.clone(), most, snapshot);
        (backlog.late, backlog.late_rows, backlog.has_removed) =
            (rows.buckets(grid), rows.times.len(), has_removed);
        if let Some(last) = rows.ticks().last().filter(|_| rows.times.len() == most) {
            let end =
                profile.stored.times().hull().map_or(times.end, |hull| hull.end.min(times.end));
            let slices = grid.split(grid.cover(last..end.max(last + 1)), SLICES).into_iter();
            let with_rows = slices.filter(|slice| {
                !late::first_rows(base, slice.clone(), 1, snapshot).0.times.is_empty()
            });
            backlog.dirty =
                backlog.dirty.union(&std::mem::take(&mut backlog.late)).union(&with_rows.collect());
        }
        backlog
    }

    pub fn changed(&self) -> RangeSet {
        self.dirty.union(&self.late)
    }

    /// The cost of merging the late rows with the stored ones in `buckets`. `None` if the source supplies those for less.
    pub fn merging_cost(
        &self,
        base: &Rollup,
        buckets: &RangeSet,
        takes_removals: bool,
    ) -> Option<f64> {
        let profile = Profile::of(base);
        let cost = DELTAS
            + (LATE_ROW * self.late_rows as f64 + MERGED_ROW * profile.stored.rows_in(buckets))
                * row_cost();
        let is_possible = base.definition.takes_deltas && (takes_removals || !self.has_removed);
        (is_possible
            && buckets.without(&self.late).is_empty()
            && cost < SOURCE_ROW * row_cost() * profile.source_rows(buckets))
        .then_some(cost)
    }

    /// Whether so much of `times` has changed that another plan may be better.
    pub fn is_heavy(&self, base: &Rollup, times: Span) -> bool {
        let profile = Profile::of(base);
        profile.stored.rows_in(&self.changed().within(times.clone()))
            > 0.1 * profile.stored.rows_in(&times.into())
    }
}
