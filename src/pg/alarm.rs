//! A timer that interrupts this process, and cancelling its statement from there.

use super::sys::GetCurrentTimestamp;
use pgrx::pg_sys;
use std::ffi::c_int;
use strata_limits::ledger::Gauge;

// SAFETY, for this file: none of these calls can fail, and a timeout's handler may make them all but `register`.

unsafe extern "C-unwind" {
    fn RegisterTimeout(id: c_int, handler: extern "C" fn()) -> c_int;
    fn enable_timeout_at(id: c_int, time: i64);
    fn get_timeout_active(id: c_int) -> bool;
}

static ID: Gauge = Gauge::zero();

/// Once in each process. `ring` runs in a signal handler.
pub fn register(ring: extern "C" fn()) {
    let id = unsafe {
        pg_sys::ffi::pg_guard_ffi_boundary(|| RegisterTimeout(super::compat::USER_TIMEOUT, ring))
    };
    ID.set(id as u64);
}

pub fn set(microseconds: u64) {
    unsafe { enable_timeout_at(ID.get() as c_int, GetCurrentTimestamp() + microseconds as i64) }
}

/// It is not once it has rung, or after an error.
pub fn is_set() -> bool {
    unsafe { get_timeout_active(ID.get() as c_int) }
}

/// The statement fails at its next check for interrupts.
pub fn cancel() {
    unsafe {
        (&raw mut pg_sys::QueryCancelPending).write_volatile(1);
        (&raw mut pg_sys::InterruptPending).write_volatile(1);
    }
}

pub fn withdraw_cancel() {
    unsafe { (&raw mut pg_sys::QueryCancelPending).write_volatile(0) }
}

#[derive(PartialEq)]
pub enum Activity {
    Working,
    Waiting,
    /// A cancel would not be an error to one that waits for a synchronous standby.
    WaitingForProcess,
}

pub fn activity() -> Activity {
    match unsafe { pg_sys::my_wait_event_info.read_volatile() } & 0xff00_0000 {
        0 | pg_sys::PG_WAIT_IO | pg_sys::PG_WAIT_LWLOCK => Activity::Working,
        pg_sys::PG_WAIT_IPC => Activity::WaitingForProcess,
        _ => Activity::Waiting,
    }
}
