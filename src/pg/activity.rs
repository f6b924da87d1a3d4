//! Counters in shared memory of the rows written in each database. Adding to one takes no lock.

use super::background;
use pgrx::pg_sys::{self, Oid};
use pgrx::{PgAtomic, pg_guard, pg_shmem_init};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Databases that share a counter only get visits that they do not need.
const SLOTS: usize = 509;

struct Counters([AtomicU64; SLOTS]);

impl Default for Counters {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; SLOTS])
    }
}

// SAFETY: it holds no pointers, and its name is unique.
unsafe impl pgrx::PGRXSharedMemory for Counters {}
static COUNTERS: PgAtomic<Counters> = unsafe { PgAtomic::new(c"pg_strata activity") };

pub fn preload() {
    if background::is_preloaded() {
        pg_shmem_init!(COUNTERS);
    }
}

fn counter(database: Oid) -> Option<&'static AtomicU64> {
    background::is_preloaded().then(|| &COUNTERS.get().0[database.to_u32() as usize % SLOTS])
}

pub fn add(database: Oid, rows: u64) {
    counter(database).map(|counter| counter.fetch_add(rows, Relaxed));
}

/// It only rises, and wraps around.
pub fn total(database: Oid) -> u64 {
    counter(database).map_or(0, |counter| counter.load(Relaxed))
}
