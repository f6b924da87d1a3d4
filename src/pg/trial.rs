//! Trying what a query itself might never do, so that its failure must not fail the query.

use super::columnar::Test;
use super::datum::Value;
use super::memory::Context;
use super::transaction;
use super::zone::TimeZone;
use pgrx::PgSqlErrorCode::{self, *};
use pgrx::PgTryBuilder;
use pgrx::pg_sys::panic::CaughtError;
use std::panic::AssertUnwindSafe;

fn is_in_class(code: PgSqlErrorCode, classes: &[PgSqlErrorCode]) -> bool {
    classes.iter().any(|&class| class as isize & 0xfff == code as isize & 0xfff)
}

/// Runs `work` in a subtransaction, and gives the message if it fails. A cancel, a limit on memory or
/// rows, and a conflict with another transaction are for the whole statement, and are raised again.
pub fn attempt<R>(work: impl FnOnce() -> R) -> Result<R, String> {
    let context = Context::current();
    transaction::attempt(|| context.enter(work)).map_err(|failure| {
        let fatal =
            [ERRCODE_QUERY_CANCELED, ERRCODE_OUT_OF_MEMORY, ERRCODE_T_R_SERIALIZATION_FAILURE];
        if is_in_class(failure.code(), &fatal) || failure.code() == ERRCODE_PROGRAM_LIMIT_EXCEEDED {
            failure.raise();
        }
        failure.message().to_owned()
    })
}

/// `None` if `work` refuses a value. A parallel query can have no subtransaction, so there is no
/// rollback, and `work` must hold nothing but memory.
fn unless_refused<R>(work: impl FnOnce() -> R) -> Option<R> {
    let context = Context::current();
    let swallow = |error: CaughtError| {
        let (CaughtError::PostgresError(report)
        | CaughtError::ErrorReport(report)
        | CaughtError::RustPanic { ereport: report, .. }) = &error;
        let refusals = [ERRCODE_DATA_EXCEPTION, ERRCODE_FEATURE_NOT_SUPPORTED];
        if is_in_class(report.sql_error_code(), &refusals) { None } else { error.rethrow() }
    };
    context.enter(|| {
        PgTryBuilder::new(AssertUnwindSafe(|| Some(work()))).catch_others(swallow).execute()
    })
}

impl Test {
    /// As `image`, or `None` if that fails. It is for arithmetic on times, which holds only memory.
    pub fn try_image(&self, value: Value) -> Option<Option<(i64, Vec<u8>)>> {
        unless_refused(|| self.image(value))
    }
}

impl TimeZone {
    /// As `named`, or `None` if there is no such zone.
    pub fn find(name: &str) -> Option<Self> {
        unless_refused(|| Self::named(name))
    }
}
