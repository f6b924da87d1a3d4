//! Telling the launcher, when a transaction ends, that its database has work to do.

use super::transaction::{self, Event};
use super::{activity, background};
use std::cell::Cell;

thread_local! {
    static WAKES_AT_COMMIT: Cell<bool> = const { Cell::new(false) };
    static ROWS_CHANGED: Cell<u64> = const { Cell::new(0) };
}

/// Asks for a visit to this database, once the transaction's changes can be seen.
pub fn wake_at_commit() {
    WAKES_AT_COMMIT.set(true);
}

/// Tells the launcher, at the end of the transaction, that about this many more rows are pending.
pub fn report_pending_rows(rows: u64) {
    ROWS_CHANGED.set(ROWS_CHANGED.get() + rows);
}

pub fn on_transaction(event: Event) {
    let Event::Ended { committed } = event else { return };
    if WAKES_AT_COMMIT.take() && committed {
        background::post(transaction::clock());
    }
    // Also for one that was prepared, and may soon commit.
    if let rows @ 1.. = ROWS_CHANGED.take() {
        activity::Counter::RowsWritten.add(background::this_database(), rows);
    }
}
