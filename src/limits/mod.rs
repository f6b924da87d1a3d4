//! Limits on the memory that any statement holds and the rows that it reads, and the log of large statements.
//!
//! A timer measures the statement, and cancels it when it must stop. Just before the cancel is thrown, it is given its
//! real cause and SQLSTATE.

mod blame;
mod log;
mod meter;
mod settings;
mod watch;

pub use watch::within_refresh_memory;

use crate::pg::{background, scans, shared, statement, transaction};

/// Must be called after the other hooks are installed.
pub fn install() {
    settings::define();
    if background::is_preloaded() {
        shared::preload();
        transaction::listen(watch::on_transaction);
        scans::listen(watch::between_rows);
        statement::install_hooks::<watch::Watch>();
    }
}
