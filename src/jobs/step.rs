//! The worker's transactions, which back off when they conflict with a user's.

use crate::catalog;
use crate::pg::lock;
use crate::pg::transaction::{self, Failure};

#[derive(PartialEq)]
pub enum JobStep {
    Unfinished,
    Over,
}

/// Runs `work`. Returns `None` if a user's DDL held a lock, moved rows under its snapshot, or dropped the extension.
fn attempt<R>(work: impl FnOnce() -> R) -> Result<Option<R>, Failure> {
    let if_installed = || catalog::is_installed().then(work);
    transaction::attempt(|| lock::as_deadlock_victim(if_installed)).or_else(|failure| {
        let backed_off =
            failure.is_lock_timeout() || failure.is_deadlock() || failure.is_conflict();
        if backed_off || !catalog::is_installed() { Ok(None) } else { Err(failure) }
    })
}

/// Runs `work` in a transaction of its own. Returns `None` if it backed off.
pub fn try_as_deadlock_victim<R>(work: impl FnOnce() -> R) -> Result<Option<R>, Failure> {
    transaction::run(|| attempt(work))
}

/// Like `try_as_deadlock_victim`, for reading the catalog. An error ends the worker run.
pub fn look<R>(work: impl FnOnce() -> R) -> Option<R> {
    transaction::run(|| attempt(work).unwrap_or_else(|failure| failure.raise()))
}

/// Runs `step` in a transaction of its own, and `fail` in another if it fails. Work that backed off stays due.
pub fn run_step<T>(
    task: &mut T,
    step: impl Fn(&mut T) -> JobStep,
    fail: impl Fn(&mut T, &Failure) -> JobStep,
) -> JobStep {
    let outcome = try_as_deadlock_victim(|| step(task))
        .or_else(|failure| try_as_deadlock_victim(|| fail(task, &failure)));
    outcome.ok().flatten().unwrap_or(JobStep::Over)
}
