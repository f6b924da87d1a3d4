//! MVCC snapshots.

use pgrx::pg_sys;

/// A snapshot that is registered for as long as the handle is lent.
pub struct Snapshot(pub(super) pg_sys::Snapshot);

/// # Safety
/// `snapshot` must be a live MVCC snapshot.
unsafe fn with<R>(snapshot: pg_sys::Snapshot, work: impl FnOnce(&Snapshot) -> R) -> R {
    // SAFETY: after an error, the resource owner and the aborting transaction undo both steps.
    unsafe {
        let snapshot = Snapshot(pg_sys::RegisterSnapshot(snapshot));
        // Partitions and definitions must be at least as new as the rows that are visible.
        pg_sys::AcceptInvalidationMessages();
        pg_sys::PushActiveSnapshot(snapshot.0);
        let result = work(&snapshot);
        pg_sys::PopActiveSnapshot();
        pg_sys::UnregisterSnapshot(snapshot.0);
        result
    }
}

/// The snapshot of the statement that is running.
pub fn with_active<R>(work: impl FnOnce(&Snapshot) -> R) -> R {
    // SAFETY: the executor runs functions under an active snapshot.
    unsafe { with(pg_sys::GetActiveSnapshot(), work) }
}

/// The snapshot that the transaction's next statement would get.
pub fn with_next<R>(work: impl FnOnce(&Snapshot) -> R) -> R {
    // SAFETY: we are in a transaction.
    unsafe {
        pg_sys::CommandCounterIncrement();
        with(pg_sys::GetTransactionSnapshot(), work)
    }
}

/// All that has committed, at any isolation level.
pub fn with_latest<R>(work: impl FnOnce(&Snapshot) -> R) -> R {
    // SAFETY: we are in a transaction.
    unsafe {
        pg_sys::CommandCounterIncrement();
        with(pg_sys::GetLatestSnapshot(), work)
    }
}

impl Snapshot {
    /// The same snapshot, but seeing all that this transaction has written by now.
    pub fn with_own_writes<R>(&self, work: impl FnOnce(&Self) -> R) -> R {
        // SAFETY: the snapshot is registered, and only a copy of it is changed.
        unsafe {
            pg_sys::CommandCounterIncrement();
            pg_sys::PushCopiedSnapshot(self.0);
            pg_sys::UpdateActiveSnapshotCommandId();
            let result = with_active(work);
            pg_sys::PopActiveSnapshot();
            result
        }
    }

    /// It sees the transaction's own commands before this one.
    pub fn command(&self) -> u32 {
        // SAFETY: the snapshot is registered.
        unsafe { (*self.0).curcid }
    }
}

/// Every snapshot on this server sees the transactions that committed before this one.
pub fn oldest_running_transaction() -> u32 {
    // SAFETY: with no relation, it considers all databases.
    unsafe { pg_sys::GetOldestNonRemovableTransactionId(std::ptr::null_mut()) }.into()
}
