//! Scheduled refreshes: a launcher for the server, and a short-lived worker for each visit to a database.

mod job;
mod launcher;
pub mod policy;
mod visit;

use crate::pg::background;
use crate::pg::transaction::{self, Event};
use std::cell::Cell;

thread_local! {
    static WAKES_AT_COMMIT: Cell<bool> = const { Cell::new(false) };
}

pub fn preload() {
    background::preload("pg_strata launcher", "strata_launcher_main");
}

/// Asks for a visit to this database, once the transaction's changes can be seen.
pub fn wake_at_commit() {
    WAKES_AT_COMMIT.set(true);
}

pub fn on_transaction(event: Event) {
    if let Event::Ended { committed } = event
        && WAKES_AT_COMMIT.take()
        && committed
    {
        background::post(transaction::clock());
    }
}
