//! Plans the reads and refreshes of a rollup.
//!
//! Nothing here talks to PostgreSQL. The extension loads a rollup's state under one snapshot, asks
//! for a plan, and runs it. `tests/model` runs the same plans on tables in memory.

mod changes;
pub mod family;
pub mod normalized;
mod pieces;
mod read;
mod refresh;
mod region;
pub mod reports;
mod spec;
pub mod sql;
mod writes;

pub use changes::{Changes, LateRows, State};
pub use pieces::{Piece, Probes, history_pieces, row_pieces};
pub use read::{ReadPlan, Stale, Tail, plan_read, plan_routed};
pub use refresh::{RefreshPlan, RefreshProbes, Request, plan_refresh};
pub use region::{Dirty, DirtyGroups, GroupSet, Groups, KeyTest, Region};
pub use spec::{LevelId, Marks, RollupSpec};
pub use writes::{Write, Writer};

/// A scan tests each row against an OR of ranges one by one, so long lists are split over several queries.
pub const RANGES_PER_QUERY: usize = 32;

/// Without an index on the time column, each query scans the whole table. So the ranges are
/// coarsened to at most this many, which fit in one query.
pub const MOST_UNINDEXED_RANGES: usize = 16;
