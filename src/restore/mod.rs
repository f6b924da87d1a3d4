//! What a restore needs beyond PostgreSQL's own work.
//!
//! A full restore needs nothing: the catalog comes as data, and each rollup's `ready` view is populated last. This
//! module handles `--clean`, a schema without data, and data that is restored later.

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

/// Held in shared mode by each session that replays a dump, until the session ends.
fn replaying() -> Lock {
    Lock::private(6, 0)
}

/// Held while registering, starting or stopping restored objects.
fn adopting() -> Lock {
    Lock::private(7, 0)
}
