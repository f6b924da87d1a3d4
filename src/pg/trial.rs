//! Trying what a query itself might never do, so that its failure must not fail the query.

use super::memory::Context;
use super::transaction;
use super::zone::TimeZone;
use pgrx::PgSqlErrorCode::*;

/// Whether `attempt` can be used now.
pub fn is_possible() -> bool {
    !transaction::is_parallel() || super::compat::HAS_PARALLEL_SUBTRANSACTIONS
}

/// Runs `work` in a subtransaction, and gives the message if it fails. A cancel, a limit on memory or
/// rows, and a conflict with another transaction are for the whole statement, and are raised again.
pub fn attempt<R>(work: impl FnOnce() -> R) -> Result<R, String> {
    let context = Context::current();
    transaction::attempt(|| context.enter(work)).map_err(|failure| {
        let fatal =
            [ERRCODE_QUERY_CANCELED, ERRCODE_OUT_OF_MEMORY, ERRCODE_T_R_SERIALIZATION_FAILURE];
        if failure.is_in_class(&fatal) || failure.code() == ERRCODE_PROGRAM_LIMIT_EXCEEDED {
            failure.raise();
        }
        failure.message().to_owned()
    })
}

/// `None` if `work`, which only does arithmetic on times, refuses a value.
pub fn unless_refused<R>(work: impl FnOnce() -> R) -> Option<R> {
    transaction::unless(
        |failure| failure.is_in_class(&[ERRCODE_DATA_EXCEPTION, ERRCODE_FEATURE_NOT_SUPPORTED]),
        work,
    )
}

impl TimeZone {
    /// As `named`, or `None` if there is no such zone.
    pub fn find(name: &str) -> Option<Self> {
        unless_refused(|| Self::named(name))
    }
}
