//! The rows that a statement has inserted, kept for a feed until the statement ends.

use super::Feed;
use super::running::Delivery;
use super::waiting::{Queue, Waiting};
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
    /// Its rows, with the feed and the columns that they have.
    rows: Waiting<(Feed, Vec<i16>)>,
    /// The next insert is the second half of an update that moves a row between partitions.
    pub expects_moved_row: Cell<bool>,
    pub has_warned: Cell<bool>,
}

pub struct Intake(pub Rc<Shared>);

thread_local! {
    static OPEN: RefCell<Vec<Weak<Shared>>> = const { RefCell::new(Vec::new()) };
    static TAKEN: Queue<(Feed, Vec<i16>)> = const { Queue::new() };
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
    pub fn expect_moved_row(shared: &Rc<Shared>) {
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
        let Shared { feed, columns, types, rows, .. } = &*self.0;
        let fields: Vec<Option<Value>> =
            columns.iter().enumerate().map(|(place, &number)| field(number, place)).collect();
        TAKEN.with(|taken| {
            rows.push(taken, &fields, || ((feed.clone(), columns.clone()), types.clone()))
        })
    }
}

/// Runs the feeds that `is_due` picks over the rows that they have taken.
pub fn run(is_due: impl Fn(RollupId, Oid) -> bool, delivery: Delivery) {
    let feed = |(feed, columns): (Feed, Vec<i16>), rows: Rows| {
        let feed = feed.with_locked_target();
        feed.require_right_to_read(&columns);
        memory::scratch(|| {
            snapshot::with_next(|snapshot| {
                feed.run_with(Some((&rows, &columns)), delivery, snapshot)
            })
        });
        rows.close();
    };
    TAKEN.with(|taken| taken.drain(|(feed, _)| is_due(feed.id, feed.source), feed));
}

pub fn on_transaction(event: Event) {
    TAKEN.with(|taken| taken.on_transaction(event));
}
