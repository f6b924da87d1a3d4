//! Storing buckets.

mod batch;
pub mod command;
mod run;
pub mod storage;
mod target;

pub use run::{Progress, Run};

use crate::catalog::{Rollup, RollupId};
use crate::pg::lock::Lock;
use strata_time::{EVERYTHING, Span, Tick};

/// Held by whoever changes a rollup's storage or its entry. Writers and readers never take it.
pub fn lock(id: RollupId) -> Lock {
    Lock::private(2, id.number() as u32)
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

    /// The rollups below `rollup` and then itself, each with the window that it needs.
    pub fn bottom_up(self, rollup: &Rollup) -> Vec<(RollupId, Self)> {
        let mut window = self;
        let narrow = |level: Rollup| {
            window.start = window.start.map(|start| level.definition.grid.cut_below(start));
            (level.id, window)
        };
        let mut levels: Vec<_> = rollup.and_below().map(narrow).collect();
        levels.reverse();
        levels
    }
}
