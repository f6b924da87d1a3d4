//! What a rollup is, and the plans for reading and refreshing one.
//!
//! Nothing here talks to PostgreSQL. The extension loads a rollup's state under one snapshot, asks
//! for a plan, and runs it. `tests/model` runs the same plans on tables in memory.

mod changes;
pub mod family;
mod pieces;
mod read;
mod refresh;
mod region;
mod spec;
pub mod sql;
mod writes;

pub use changes::{Changes, LateRows, State};
pub use pieces::{Piece, Probes, history_pieces, row_pieces};
pub use read::{ReadPlan, Stale, Tail, plan_read, plan_routed};
pub use refresh::{RefreshPlan, RefreshProbes, Request, plan_refresh};
pub use region::{DirtyGroups, GroupSet, Groups, KeyTest, Region};
pub use spec::{LevelId, Marks, RollupSpec};
pub use writes::{Write, Writer};

/// Without an index on the time, each group of ranges costs a scan of the table. So there is only
/// one group, of at most this many ranges.
pub const MOST_UNINDEXED_RANGES: usize = 16;
