//! Dividing a memory ceiling among the plan nodes that can spill, and shrinking a refresh that did not fit.

use crate::KB;

/// The lowest `work_mem` that PostgreSQL accepts.
const LEAST_WORK_MEM: u64 = 64 * KB;

/// Returns the `work_mem`, in bytes, at which a plan that may use `demand` times `work_mem` fits in `room`.
///
/// Half of `room` is reserved for memory that nodes do not count: spill buffers, hash tables that double, and the
/// unused ends of blocks.
pub fn work_mem(room: u64, demand: f64) -> u64 {
    ((room as f64 / 2.0 / demand.max(2.0)) as u64).max(LEAST_WORK_MEM)
}

/// How far a refresh has scaled its batches back after running out of memory. Zero is not at all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemoryBackoff(u32);

impl MemoryBackoff {
    const FEWEST_ROWS: i64 = 1_000;

    /// Whether the refresh aggregates one group at a time, in one process, and may end a batch inside a bucket.
    pub fn is_on(self) -> bool {
        self.0 > 0
    }

    pub fn batch_rows(self, usual: i64) -> i64 {
        (usual >> (3 * self.0.saturating_sub(1))).max(1)
    }

    /// Returns the next step back, or `None` if batches are already as small as they get.
    pub fn tighter(self, usual: i64) -> Option<Self> {
        (!self.is_on() || self.batch_rows(usual) > Self::FEWEST_ROWS).then_some(Self(self.0 + 1))
    }
}
