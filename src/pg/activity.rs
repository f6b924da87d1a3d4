//! Counters in shared memory for each database. Adding to one takes no lock.

use super::background;
use pgrx::pg_sys::{self, Oid};
use pgrx::{PgAtomic, pg_guard, pg_shmem_init};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// Databases that share a counter only do work that they do not need.
const SLOTS: usize = 509;

#[derive(Clone, Copy)]
pub enum Counter {
    RowsWritten,
    FenceMoves,
}

struct Counters([[AtomicU64; SLOTS]; 2]);

impl Default for Counters {
    fn default() -> Self {
        Self([const { [const { AtomicU64::new(0) }; SLOTS] }; 2])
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

impl Counter {
    fn of(self, database: Oid) -> Option<&'static AtomicU64> {
        background::is_preloaded()
            .then(|| &COUNTERS.get().0[self as usize][database.to_u32() as usize % SLOTS])
    }

    pub fn add(self, database: Oid, more: u64) {
        self.of(database).map(|counter| counter.fetch_add(more, SeqCst));
    }

    /// It only rises, and wraps around. `None` unless the library is preloaded.
    pub fn total(self, database: Oid) -> Option<u64> {
        self.of(database).map(|counter| counter.load(SeqCst))
    }
}
