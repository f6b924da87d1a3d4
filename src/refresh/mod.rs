//! Refreshing: computes a rollup's pending buckets and stores them.

mod batch;
mod batch_size;
mod catch_up;
pub mod command;
mod faults;
mod fitting;
mod run;
mod target;
mod waiting;
mod zone_rules;

pub use catch_up::with_caught_up;
pub use run::{Progress, Run};

use crate::catalog::{RollupId, rollups};
use crate::exec::writes;
use crate::pg::snapshot;
use crate::rollup::Rollup;
use crate::storage::{self, late};
use strata_time::{EVERYTHING, Span, Tick};

/// Gives a new level its parent's watermark, expiry state and rows. The caller holds the refresh lock.
pub fn fill_level(level: &Rollup) {
    let (base, grid) = (level.base(), &level.definition.grid);
    let parent = level.parent().expect("a level has a parent");
    snapshot::with_next(|snapshot| {
        storage::claim(&base, snapshot);
        let entry = parent.entry_at(snapshot);
        // Below both the parent's cut and the horizon, neither the parent nor the source has all the rows.
        let cut = entry.cut.min(entry.horizon).map(|cut| grid.cut_above(cut));
        rollups::start_level(level.id, cut, snapshot);
        if writes::plan_and_apply(&base, snapshot, |writer| writer.fill(&level.spec())) {
            late::invalidate(&base, snapshot);
        }
    });
}

#[derive(Clone, Copy, Default)]
pub struct Window {
    pub start: Option<Tick>,
    pub end: Option<Tick>,
}

impl Window {
    /// The buckets that the window touches.
    fn buckets(self, rollup: &Rollup) -> Span {
        rollup
            .definition
            .grid
            .cover(self.start.unwrap_or(EVERYTHING.start)..self.end.unwrap_or(EVERYTHING.end))
    }

    /// Returns the bases to refresh, from the bottom of the stack up to `rollup`'s own, each with its window.
    pub fn bottom_up(self, rollup: &Rollup) -> Vec<(RollupId, Self)> {
        let mut window = self;
        let narrow = |level: Rollup| {
            window.start = window.start.map(|start| level.definition.grid.cut_below(start));
            (level.base_id(), window)
        };
        let mut levels: Vec<_> = rollup.and_below().map(narrow).collect();
        levels.reverse();
        levels
    }
}
