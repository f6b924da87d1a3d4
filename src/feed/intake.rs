//! The rows that a statement has inserted, kept for a feed until the statement ends.

use super::Feed;
use crate::catalog::RollupId;
use crate::pg::datum::Value;
use crate::pg::executor::Rows;
use crate::pg::memory::{self, Context};
use crate::pg::transaction::{self, Event};
use crate::pg::{Oid, snapshot};
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

/// What a statement has for one feed. The statement's memory owns it.
pub struct Shared {
    pub feed: Feed,
    pub columns: Vec<i16>,
    pub types: Vec<Oid>,
    statement: Context,
    subtransaction: u32,
    /// They spill to disk.
    rows: RefCell<Option<Rows>>,
    /// The next insert is the second half of an update that moves a row between partitions.
    pub expects_moved_row: Cell<bool>,
    pub has_warned: Cell<bool>,
}

pub struct Intake(pub(super) Rc<Shared>);

thread_local! {
    static OPEN: RefCell<Vec<Weak<Shared>>> = const { RefCell::new(Vec::new()) };
}

fn open() -> Vec<Rc<Shared>> {
    OPEN.with_borrow_mut(|open| {
        open.retain(|intake| intake.strong_count() > 0);
        open.iter().filter_map(Weak::upgrade).collect()
    })
}

impl Intake {
    /// All the partitions that a statement writes to share one.
    pub fn of(feed: Feed, statement: Context) -> Self {
        let subtransaction = transaction::subtransaction();
        let is_it = |known: &Rc<Shared>| {
            (known.feed.id, known.statement, known.subtransaction)
                == (feed.id, statement, subtransaction)
        };
        Self(open().into_iter().find(is_it).unwrap_or_else(|| {
            let (columns, types) = memory::scratch(|| feed.inputs());
            let (rows, expects_moved_row, has_warned) = Default::default();
            let new = Rc::new(Shared {
                feed,
                columns,
                types,
                statement,
                subtransaction,
                rows,
                expects_moved_row,
                has_warned,
            });
            OPEN.with_borrow_mut(|open| open.push(Rc::downgrade(&new)));
            new
        }))
    }

    /// For a WHEN clause. It holds until the executor's next row, since a BEFORE trigger may drop this one.
    pub(super) fn expect_moved_row(shared: &Rc<Shared>) {
        struct UntilNextRow(Rc<Shared>);
        impl Drop for UntilNextRow {
            fn drop(&mut self) {
                self.0.expects_moved_row.set(false);
            }
        }
        shared.expects_moved_row.set(true);
        Context::current().drop_at_reset(UntilNextRow(Rc::clone(shared)));
    }

    /// `field` gives a column by its number and by its place among the inputs. Returns whether this
    /// is the first row since the feed last ran.
    #[inline]
    pub fn take(&self, field: impl Fn(i16, usize) -> Option<Value>) -> bool {
        let Shared { columns, types, statement, rows, .. } = &*self.0;
        let fields: Vec<Option<Value>> =
            columns.iter().enumerate().map(|(place, &number)| field(number, place)).collect();
        let mut rows = rows.borrow_mut();
        let is_first = rows.is_none();
        rows.get_or_insert_with(|| Rows::of_types(types, *statement)).push(&fields);
        is_first
    }
}

/// Runs the feeds that `is_due` picks over the rows that they have taken.
///
/// Those of an enclosing statement may go early, but not from a subtransaction that could be undone.
pub(super) fn run(is_due: impl Fn(RollupId, Oid) -> bool) {
    let subtransaction = transaction::subtransaction();
    for intake in open().into_iter().filter(|intake| {
        intake.subtransaction == subtransaction && is_due(intake.feed.id, intake.feed.source)
    }) {
        let Some(rows) = intake.rows.take() else { continue };
        memory::scratch(|| {
            let result = Rows::like(intake.feed.view());
            snapshot::with_next(|snapshot| {
                intake.feed.evaluate(Some((&rows, &intake.columns)), &result, snapshot);
                if !result.is_empty() {
                    intake.feed.deliver(&result, snapshot);
                }
            });
            result.close();
        });
        rows.close();
    }
}

/// The memory of a failed statement can outlive its files.
pub fn on_transaction(event: Event) {
    let first_ended = match event {
        Event::Ended { .. } => 0,
        Event::RolledBackTo { subtransaction } => subtransaction,
        Event::BeforeCommit | Event::BeforePrepare => return,
    };
    OPEN.with_borrow_mut(|open| {
        open.retain(|intake| {
            intake.upgrade().is_some_and(|intake| intake.subtransaction < first_ended)
        })
    });
}
