//! Rewording the errors and notices that PostgreSQL raises while it runs a statement.

use super::text;
use pgrx::PgSqlErrorCode::{
    ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, ERRCODE_FEATURE_NOT_SUPPORTED,
    ERRCODE_SUCCESSFUL_COMPLETION,
};
use pgrx::{pg_guard, pg_sys};
use std::ffi::{c_char, c_int, c_void};

/// Takes a message and its detail, and may return others. It must catch no error, which would discard the report.
pub type Rewording = fn(&str, &str) -> Option<(String, String)>;

unsafe extern "C-unwind" {
    fn geterrcode() -> c_int;
    fn errmsg_internal(format: *const c_char, ...) -> c_int;
    fn errdetail_internal(format: *const c_char, ...) -> c_int;
}

/// Runs `work`, and has `reword` look at each report that may be about dependencies.
///
/// It catches nothing, and has nothing to drop: whoever catches an error resets the stack of callbacks.
pub(super) fn with_rewording(reword: Option<Rewording>, work: impl FnOnce()) {
    let Some(reword) = reword else { return work() };
    // SAFETY: the entry is off the stack again before its frame ends.
    unsafe {
        let previous = pg_sys::error_context_stack;
        let mut entry = pg_sys::ErrorContextCallback {
            previous,
            callback: Some(on_report),
            arg: reword as *mut c_void,
        };
        pg_sys::error_context_stack = &raw mut entry;
        work();
        pg_sys::error_context_stack = previous;
    }
}

/// It runs before the transaction aborts, and these reports leave that sound, so it may read catalogs.
#[pg_guard]
unsafe extern "C-unwind" fn on_report(reword: *mut c_void) {
    let codes = [
        ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
        ERRCODE_FEATURE_NOT_SUPPORTED,
        ERRCODE_SUCCESSFUL_COMPLETION,
    ];
    // SAFETY: a report is being finished, and the argument is what `with_rewording` gave.
    unsafe {
        if !codes.map(|code| code as c_int).contains(&geterrcode()) || !pg_sys::IsTransactionState()
        {
            return;
        }
        // The reports of `reword`'s own queries must not come here.
        let callbacks = (&raw mut pg_sys::error_context_stack).replace(std::ptr::null_mut());
        super::memory::Context(pg_sys::CurTransactionContext).enter(|| {
            let report = pg_sys::CopyErrorData();
            let [message, detail] =
                [(*report).message, (*report).detail].map(|it| text::read(it).unwrap_or_default());
            pg_sys::FreeErrorData(report);
            if let Some((message, detail)) =
                std::mem::transmute::<*mut c_void, Rewording>(reword)(&message, &detail)
            {
                errmsg_internal(c"%s".as_ptr(), text::c_string(&message));
                if !detail.is_empty() {
                    errdetail_internal(c"%s".as_ptr(), text::c_string(&detail));
                }
            }
        });
        pg_sys::error_context_stack = callbacks;
    }
}
