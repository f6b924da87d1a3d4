//! Sharing a ceiling among the plan nodes that can spill, and asking less of a refresh that did not fit.

use crate::KB;

/// The least that PostgreSQL accepts.
const LEAST_WORK_MEM: u64 = 64 * KB;

/// The `work_mem` in bytes for a plan that may use `demand` times that much.
///
/// Half of the room is for what nodes do not count: their buffers for spilling, tables that double,
/// and the unused ends of blocks.
pub fn work_mem(room: u64, demand: f64) -> u64 {
    ((room as f64 / 2.0 / demand.max(2.0)) as u64).max(LEAST_WORK_MEM)
}

/// How a refresh goes about a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemoryBackoff(u32);

impl MemoryBackoff {
    const FEWEST_ROWS: i64 = 1_000;

    /// Whether it takes one group at a time, in one process, and may stop inside a bucket.
    pub fn is_on(self) -> bool {
        self.0 > 0
    }

    pub fn batch_rows(self, usual: i64) -> i64 {
        (usual >> (3 * self.0.saturating_sub(1))).max(1)
    }

    /// `None` once there is nothing left to try.
    pub fn tighter(self, usual: i64) -> Option<Self> {
        (!self.is_on() || self.batch_rows(usual) > Self::FEWEST_ROWS).then_some(Self(self.0 + 1))
    }
}
