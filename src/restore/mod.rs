//! What a restore needs beyond PostgreSQL's own work.
//!
//! A whole one needs nothing: the catalog comes as data, and each rollup's `ready` view is populated
//! last. Here are `--clean`, a schema with no data, and data that comes later.

mod adoption;
pub mod aggregating;
mod dumping;
mod unproven;

mod statements;

pub use adoption::{adopt, adopt_for_ddl, finish, or_adopted, or_adopted_for_writer};
pub use dumping::on_lock;
pub use statements::{is_cleaning, on_insert, on_utility};
pub use unproven::on_ready;

use crate::pg::lock::Lock;

/// Held in shared mode, until it ends, by each session that replays a dump.
fn replaying() -> Lock {
    Lock::private(6, 0)
}

/// Held by whoever registers, starts or stops what a restore has brought.
fn adopting() -> Lock {
    Lock::private(7, 0)
}
