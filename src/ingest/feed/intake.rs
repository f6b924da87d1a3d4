//! Buffering the rows that a statement inserts, until the feed runs at the statement's end.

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

/// One statement's state for one feed. It is freed with the statement's memory context.
pub struct Shared {
    pub feed: Feed,
    pub columns: Vec<i16>,
    pub types: Vec<Oid>,
    statement: Context,
    subtransaction: u32,
    /// The buffered rows, labelled with the feed and their column numbers.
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
    /// Returns the statement's intake for a feed. All the partitions that the statement writes to share it.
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

    /// Makes the feed skip the next insert. This lasts for one row only, as a BEFORE trigger may cancel the move.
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

    /// Buffers one row. `field` returns a column, given its number and its position among the inputs. Returns whether
    /// this is the first row since the feed last ran.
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

/// Runs the feeds that `is_due` selects, over their buffered rows.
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
