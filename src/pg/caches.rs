//! Hearing of changes to the catalogs that decide what a name means, and who may call what.

use pgrx::pg_sys::SysCacheIdentifier::*;
use pgrx::{pg_guard, pg_sys};
use std::cell::Cell;

thread_local! {
    static CHANGES: Cell<u64> = const { Cell::new(0) };
    static HAS_DEPENDENT_PLANS: Cell<bool> = const { Cell::new(false) };
}

pub fn listen() {
    #[pg_guard]
    unsafe extern "C-unwind" fn on_change(_argument: pg_sys::Datum, _cache: i32, _hash: u32) {
        CHANGES.set(CHANGES.get() + 1);
        if HAS_DEPENDENT_PLANS.replace(false) {
            // SAFETY: it only marks plans, and PostgreSQL's own callbacks call it too.
            unsafe { pg_sys::ResetPlanCache() };
        }
    }
    for cache in [PROCOID, OPEROID, NAMESPACEOID, AUTHOID, AUTHMEMROLEMEM, DATABASEOID] {
        // SAFETY: the callback is guarded, and reads no catalog.
        unsafe {
            pg_sys::CacheRegisterSyscacheCallback(
                cache as i32,
                Some(on_change),
                pg_sys::Datum::null(),
            )
        };
    }
}

/// A number that rises when a function, an operator, a schema, a role or a database changes.
pub fn changes() -> u64 {
    CHANGES.get()
}

/// Has cached plans made again at the next such change.
pub(super) fn replan_at_next_change() {
    HAS_DEPENDENT_PLANS.set(true);
}
