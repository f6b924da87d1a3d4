//! Buffers for inserted rows that wait for their statement's AFTER trigger.
//!
//! The rows belong to the subtransaction, because the trigger can fire after the statement's memory is freed: a foreign
//! key's cascade leaves its events to the statement that caused it.

use crate::pg::Oid;
use crate::pg::datum::Value;
use crate::pg::executor::Rows;
use crate::pg::held::HeldRows;
use crate::pg::transaction::{self, Event};
use std::cell::RefCell;
use std::rc::{Rc, Weak};

struct Batch<T> {
    label: T,
    subtransaction: u32,
    held: HeldRows,
}

/// All the batches of a transaction. Each has a label of type `T` that says where it is to go.
pub struct Queue<T>(RefCell<Vec<Rc<Batch<T>>>>);

/// A statement's handle on its batch, for as long as that is in the queue.
pub struct Waiting<T>(RefCell<Weak<Batch<T>>>);

impl<T> Default for Waiting<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T> Waiting<T> {
    /// Adds a row. Returns whether it starts a new batch, whose label and column types then come from `start`.
    #[inline]
    pub fn push(
        &self,
        queue: &Queue<T>,
        fields: &[Option<Value>],
        start: impl FnOnce() -> (T, Vec<Oid>),
    ) -> bool {
        let known = self.0.borrow().upgrade();
        let is_first = known.is_none();
        let batch = known.unwrap_or_else(|| {
            let (label, types) = start();
            let new = Rc::new(Batch {
                label,
                subtransaction: transaction::subtransaction(),
                held: HeldRows::of_types(&types),
            });
            self.0.replace(Rc::downgrade(&new));
            queue.0.borrow_mut().push(Rc::clone(&new));
            new
        });
        batch.held.rows.push(fields);
        is_first
    }
}

impl<T> Queue<T> {
    pub const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    /// Passes the batches that `is_due` selects to `work`, which must close their rows.
    ///
    /// An enclosing statement's batch may go early, but only in its own subtransaction, or a rollback would lose it.
    pub fn drain(&self, is_due: impl Fn(&T) -> bool, work: impl Fn(T, Rows)) {
        let subtransaction = transaction::subtransaction();
        let next = || {
            let mut all = self.0.borrow_mut();
            let at = all
                .iter()
                .position(|batch| batch.subtransaction == subtransaction && is_due(&batch.label))?;
            Rc::into_inner(all.remove(at))
        };
        while let Some(Batch { label, held, .. }) = next() {
            held.consume(|rows| work(label, rows));
        }
    }

    /// Forgets the batches whose memory and files PostgreSQL is about to free.
    pub fn on_transaction(&self, event: Event) {
        let first_ended = match event {
            Event::Ended { .. } => 0,
            Event::RolledBackTo { subtransaction } => subtransaction,
            Event::BeforeCommit | Event::BeforePrepare => return,
        };
        self.0.borrow_mut().retain(|batch| batch.subtransaction < first_ended);
    }
}
