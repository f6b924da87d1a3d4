//! Hearing of changes to the catalogs that decide what a name means, and who may call what.

use pgrx::pg_sys::SysCacheIdentifier::*;
use pgrx::{pg_guard, pg_sys};
use std::cell::{Cell, RefCell};

thread_local! {
    static CHANGES: Cell<u64> = const { Cell::new(0) };
    static RELATION_CHANGES: Cell<u64> = const { Cell::new(0) };
    /// `None` stands for all relations.
    static CHANGED_RELATIONS: RefCell<Option<Vec<pg_sys::Oid>>> = const { RefCell::new(None) };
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
    #[pg_guard]
    unsafe extern "C-unwind" fn on_relation(_argument: pg_sys::Datum, relation: pg_sys::Oid) {
        const MOST: usize = 256;
        RELATION_CHANGES.set(RELATION_CHANGES.get() + 1);
        CHANGED_RELATIONS.with_borrow_mut(|changed| match changed {
            Some(all) if relation != pg_sys::Oid::INVALID && all.len() < MOST => all.push(relation),
            _ => *changed = None,
        });
    }
    // SAFETY: as below.
    unsafe { pg_sys::CacheRegisterRelcacheCallback(Some(on_relation), pg_sys::Datum::null()) };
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

/// A number that rises when any relation is created, changed or dropped.
pub fn relation_changes() -> u64 {
    RELATION_CHANGES.get()
}

/// The relations that anyone has created or changed since the last call, or `None` if any may have been.
pub fn take_changed_relations() -> Option<Vec<pg_sys::Oid>> {
    CHANGED_RELATIONS.replace(Some(Vec::new()))
}

/// Has cached plans made again at the next such change.
pub fn replan_at_next_change() {
    HAS_DEPENDENT_PLANS.set(true);
}
