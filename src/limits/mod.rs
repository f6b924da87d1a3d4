//! Ceilings on the memory and the rows of any statement, and the log of those that came near.
//!
//! A timer measures the statement, and cancels it when it must stop. The cancel is given its cause
//! and its SQLSTATE just before it is thrown.

mod blame;
mod log;
mod meter;
mod settings;
mod watch;

pub use watch::within_refresh_memory;

use crate::pg::{background, scans, shared, statement, transaction};

/// After the other hooks.
pub fn install() {
    settings::define();
    if background::is_preloaded() {
        shared::preload();
        transaction::listen(watch::on_transaction);
        scans::listen(watch::between_rows);
        statement::install_hooks::<watch::Watch>();
    }
}
