//! Rows that outlive the statement that made them.

use super::executor::Rows;
use super::memory::Context;
use pgrx::pg_sys::{self, Oid};

/// They last until they are closed, their subtransaction is rolled back, or their transaction ends.
pub struct HeldRows {
    pub rows: Rows,
    memory: Context,
}

impl HeldRows {
    pub fn of_types(types: &[Oid]) -> Self {
        // SAFETY: a backend has one thread, and rows are made only inside a transaction.
        let memory = Context(unsafe { pg_sys::CurTransactionContext }).child();
        // SAFETY: the store's files belong to the owner under which it is made, and an abort resets that.
        unsafe {
            let outer = pg_sys::CurrentResourceOwner;
            pg_sys::CurrentResourceOwner = pg_sys::CurTransactionResourceOwner;
            let rows = Rows::of_types(types, memory);
            pg_sys::CurrentResourceOwner = outer;
            Self { rows, memory }
        }
    }

    /// Lends the rows to `work`, which closes them, and then frees their memory.
    pub fn consume(self, work: impl FnOnce(Rows)) {
        work(self.rows);
        // SAFETY: the context held only the rows. After an error it goes with its parent.
        unsafe { pg_sys::MemoryContextDelete(self.memory.0) };
    }
}
