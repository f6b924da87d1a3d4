//! Scheduled work: a launcher for the server, and a short-lived worker for each visit to a database.

mod chore;
mod chore_policy;
mod job;
mod launcher;
pub mod policy;
mod turn;
mod visit;

use crate::pg::transaction::{self, Event};
use crate::pg::{activity, background};
use std::cell::Cell;

thread_local! {
    static WAKES_AT_COMMIT: Cell<bool> = const { Cell::new(false) };
    static ROWS_CHANGED: Cell<u64> = const { Cell::new(0) };
}

pub fn preload() {
    background::preload("pg_strata launcher", "strata_launcher_main");
    activity::preload();
}

/// Asks for a visit to this database, once the transaction's changes can be seen.
pub fn wake_at_commit() {
    WAKES_AT_COMMIT.set(true);
}

/// Tells the launcher, at the end of the transaction, that about this many more rows are pending.
pub fn stir(rows: u64) {
    ROWS_CHANGED.set(ROWS_CHANGED.get() + rows);
}

pub fn on_transaction(event: Event) {
    let Event::Ended { committed } = event else { return };
    if WAKES_AT_COMMIT.take() && committed {
        background::post(transaction::clock());
    }
    // Also for one that was prepared, and may soon commit.
    if let rows @ 1.. = ROWS_CHANGED.take() {
        activity::add(background::this_database(), rows);
    }
}
