//! Storing buckets.

mod batch;
mod change;
pub mod chunks;
pub mod command;
mod faults;
mod fitting;
mod portion;
pub mod rebuild;
mod run;
mod settle;
pub mod storage;
mod target;
mod zone_rules;

pub use batch::{claim, set_watermark};
pub use run::{Progress, Run};
pub use settle::with_settled;

use crate::catalog::late::LateRows;
use crate::catalog::{Rollup, RollupId};
use crate::pg::lock::Lock;
use crate::pg::snapshot;
use crate::pg::sql::sql;
use strata_time::{EVERYTHING, Span, Tick};

/// Held by whoever changes the storage or the entry of a base or its levels. Writers and readers
/// never take it.
pub fn lock(base: RollupId) -> Lock {
    Lock::private(2, base.number() as u32)
}

/// Gives a new level the watermark, the past and the rows of its parent. The caller holds the lock.
pub fn fill_level(level: &Rollup) {
    const INHERIT: &str = "UPDATE strata_internal.rollup AS level
        SET (watermark, horizon, gone, keep_history, cut) = (base.watermark, base.horizon, base.gone, base.keep_history, $2)
        FROM strata_internal.rollup AS base WHERE level.id = $1 AND base.id = level.base_id";
    let (base, grid) = (level.base(), &level.definition.grid);
    let parent = level.parent().expect("a level has a parent");
    snapshot::with_next(|snapshot| {
        claim(&base, snapshot);
        let entry = parent.entry_at(snapshot);
        // There, neither the parent nor the source has all the rows.
        let cut = entry.cut.min(entry.horizon).map(|cut| grid.cut_above(cut) as i64);
        sql(INHERIT).bind(level.id).bind(cut).at(snapshot).run();
        snapshot.with_own_writes(|snapshot| {
            let buckets = rebuild::storable(level, snapshot).within(grid.finite());
            let from_source = buckets.intersection(&grid.cover(entry.cut_off(grid)).into());
            rebuild::refill(level, &buckets.without(&from_source), snapshot);
            if !from_source.is_empty() {
                LateRows::invalidate(&base, snapshot);
                rebuild::assemble(level, &from_source, snapshot);
            }
        });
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
