//! Vacuuming a table, and measuring its free space.

use super::lock::{self, Mode};
use super::{relation, role, snapshot};
use pgrx::pg_sys::{self, Oid};

/// Vacuums a table, unless that would have to wait for a lock. To shrink it, it may lock writers out
/// for a moment.
pub fn attempt(table: Oid, may_shrink: bool) {
    let mut parameters = pg_sys::VacuumParams {
        options: pg_sys::VACOPT_VACUUM,
        freeze_min_age: -1,
        freeze_table_age: -1,
        multixact_freeze_min_age: -1,
        multixact_freeze_table_age: -1,
        log_min_duration: -1,
        index_cleanup: pg_sys::VacOptValue::VACOPTVALUE_ENABLED,
        truncate: if may_shrink {
            pg_sys::VacOptValue::VACOPTVALUE_ENABLED
        } else {
            pg_sys::VacOptValue::VACOPTVALUE_DISABLED
        },
        nworkers: -1,
        ..Default::default()
    };
    let is_locked = lock::try_relation(table, Mode::ShareUpdateExclusive);
    let Some(owner) = relation::owner(table).filter(|_| is_locked && is_heap(table)) else {
        return;
    };
    // SAFETY: it is a table, and is open under the lock, the role and the snapshot that VACUUM has.
    let vacuum = |open: pg_sys::Relation| unsafe {
        let vacuum = (*(*open).rd_tableam).relation_vacuum.expect("every table can be vacuumed");
        pg_sys::ffi::pg_guard_ffi_boundary(|| {
            vacuum(open, &raw mut parameters, std::ptr::null_mut())
        });
    };
    role::run_as(owner, || snapshot::with_latest(|_| relation::with_open(table, vacuum)));
}

fn is_heap(table: Oid) -> bool {
    // SAFETY: the look-up takes any OID.
    [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_TOASTVALUE]
        .contains(&(unsafe { pg_sys::get_rel_relkind(table) } as u8))
}

/// By a sample of the free space map, which a vacuum brings up to date.
pub fn used_and_free_bytes(table: Oid) -> (u64, u64) {
    const SAMPLE: usize = 1_000;
    if !is_heap(table) {
        return (0, 0);
    }
    // SAFETY: the table is open and has storage.
    relation::with_open(table, |open| unsafe {
        let pages = pg_sys::RelationGetNumberOfBlocksInFork(open, pg_sys::ForkNumber::MAIN_FORKNUM);
        let step = pages as usize / SAMPLE + 1;
        let free = (0..pages)
            .step_by(step)
            .map(|page| (step * pg_sys::GetRecordedFreeSpace(open, page)) as u64)
            .sum();
        ((u64::from(pages) * u64::from(pg_sys::BLCKSZ)).saturating_sub(free), free)
    })
}
