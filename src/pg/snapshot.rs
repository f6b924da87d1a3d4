//! MVCC snapshots.

use pgrx::pg_sys;

// SAFETY, for this file: we are in a transaction, and the executor runs functions under an active
// snapshot. After an error, the resource owner and the aborting transaction release what was taken.

/// A snapshot that is registered for as long as the handle is lent.
pub struct Snapshot(pub(super) pg_sys::Snapshot);

enum Which<'a> {
    Active,
    Next,
    Latest,
    WithOwnWrites(&'a Snapshot),
}

#[inline(never)]
fn take(which: Which<'_>) -> Snapshot {
    unsafe {
        if !matches!(which, Which::Active) {
            pg_sys::CommandCounterIncrement();
        }
        let snapshot = match which {
            Which::Active => pg_sys::RegisterSnapshot(pg_sys::GetActiveSnapshot()),
            Which::Next => pg_sys::RegisterSnapshot(pg_sys::GetTransactionSnapshot()),
            Which::Latest => pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot()),
            Which::WithOwnWrites(older) => {
                pg_sys::PushCopiedSnapshot(older.0);
                pg_sys::UpdateActiveSnapshotCommandId();
                let copy = pg_sys::RegisterSnapshot(pg_sys::GetActiveSnapshot());
                pg_sys::PopActiveSnapshot();
                copy
            }
        };
        // Partitions and definitions must be at least as new as the rows that are visible.
        pg_sys::AcceptInvalidationMessages();
        pg_sys::PushActiveSnapshot(snapshot);
        Snapshot(snapshot)
    }
}

#[inline(never)]
fn release(snapshot: Snapshot) {
    unsafe {
        pg_sys::PopActiveSnapshot();
        pg_sys::UnregisterSnapshot(snapshot.0);
    }
}

fn with<R>(which: Which<'_>, work: impl FnOnce(&Snapshot) -> R) -> R {
    let snapshot = take(which);
    let result = work(&snapshot);
    release(snapshot);
    result
}

/// The snapshot of the statement that is running.
pub fn with_active<R>(work: impl FnOnce(&Snapshot) -> R) -> R {
    with(Which::Active, work)
}

/// The snapshot that the transaction's next statement would get.
pub fn with_next<R>(work: impl FnOnce(&Snapshot) -> R) -> R {
    with(Which::Next, work)
}

/// All that has committed, at any isolation level.
pub fn with_latest<R>(work: impl FnOnce(&Snapshot) -> R) -> R {
    with(Which::Latest, work)
}

/// For a direct scan only: what has committed when each row is looked at. It may miss a row that is
/// being updated, or see it twice.
pub fn with_self<R>(scan: impl FnOnce(&Snapshot) -> R) -> R {
    scan(&Snapshot(&raw mut pg_sys::SnapshotSelfData))
}

/// For writing a table that could toast, which takes a snapshot. A commit and a worker's turn have none.
pub(super) fn with_any<R>(work: impl FnOnce() -> R) -> R {
    if unsafe { pg_sys::ActiveSnapshotSet() } {
        return work();
    }
    unsafe { pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot()) };
    let result = work();
    unsafe { pg_sys::PopActiveSnapshot() };
    result
}

/// Whether the transaction has had its first.
pub fn is_taken() -> bool {
    unsafe { pg_sys::FirstSnapshotSet }
}

impl Snapshot {
    /// The same snapshot, but seeing all that this transaction has written by now.
    pub fn with_own_writes<R>(&self, work: impl FnOnce(&Self) -> R) -> R {
        with(Which::WithOwnWrites(self), work)
    }

    /// It sees the transaction's own commands before this one.
    pub fn command(&self) -> u32 {
        unsafe { (*self.0).curcid }
    }
}

/// Every snapshot on this server sees the transactions that committed before this one.
pub fn oldest_running_transaction() -> u32 {
    unsafe { pg_sys::GetOldestNonRemovableTransactionId(std::ptr::null_mut()) }.into()
}
