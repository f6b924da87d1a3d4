//! Storing buckets.

mod batch;
mod change;
pub mod chunks;
pub mod command;
mod portion;
mod run;
pub mod storage;
mod target;

pub use run::{Progress, Run};

use crate::catalog::{Rollup, RollupId};
use crate::merge::relinked::Groups;
use crate::pg::lock::Lock;
use crate::pg::snapshot;
use strata_time::{EVERYTHING, RangeSet, Span, Tick};

/// Held by whoever changes the storage or the entry of a base or its levels. Writers and readers
/// never take it.
pub fn lock(base: RollupId) -> Lock {
    Lock::private(2, base.number() as u32)
}

/// Gives a new level the watermark and the rows of its parent. The caller holds the lock.
pub fn fill_level(level: &Rollup) {
    let base = level.base();
    snapshot::with_next(|snapshot| {
        // In an old snapshot this fails if a refresh has committed since, and it makes a refresh
        // fail whose snapshot does not see the level.
        batch::set_watermark(&base, run::entry(&base, snapshot).watermark, snapshot);
        change::rebuild(
            level,
            &RangeSet::from(level.definition.grid.finite()),
            Groups::All,
            snapshot,
        );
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

    /// The bases of the rollups below `rollup` and then its own, each with the window that it needs.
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
