//! Raising an error, and the few that the wrappers raise themselves.

use pgrx::PgSqlErrorCode::{self, *};
use pgrx::pg_sys::panic::ErrorReport;

#[cold]
pub fn raise(code: PgSqlErrorCode, message: String, hint: impl Into<String>) -> ! {
    // Unlike `panic!`, this does not put a Rust backtrace into the report.
    let report = ErrorReport::new(code, message, "pg_strata").set_hint(hint);
    std::panic::resume_unwind(Box::new(report))
}

pub fn null_argument(argument: &str) -> ! {
    let message = format!("{argument} must not be NULL");
    raise(ERRCODE_NULL_VALUE_NOT_ALLOWED, message, "Pass a value for it.")
}

/// For one of our tables that no longer has the columns or the indexes that we gave it.
pub fn internals_altered() -> ! {
    let message = "the internal tables of the rollup no longer match its query";
    raise(ERRCODE_DATATYPE_MISMATCH, message.into(), "Drop the rollup and create it again.")
}
