//! History: keeps a rollup's results after its source rows have expired.
//!
//! A bucket is *sealed* once its whole time range has expired, and its stored rows are then its history. Any other
//! bucket keeps the aggregate of its expired rows as *expired states*, so that it can still be recomputed.

mod admission;
pub mod cut;
pub mod forget;
pub mod forget_value;
pub mod guard;
mod ignored;
pub mod import;
pub mod partitions;
mod place;
mod published;

mod preserve;

mod shares;
pub mod source;
mod stacked;
pub mod verdict;

pub use admission::admit;
pub use ignored::ignored_rows;
pub use published::require_unpublished;

pub use source::{inherit_horizon, require_one_time_column};
pub use stacked::unfreeze_stacked;

use crate::capture::txn_changes;
use crate::pg::transaction::Event;

pub fn on_transaction(event: Event) {
    verdict::on_transaction(event);
    if let Event::BeforeCommit | Event::BeforePrepare = event {
        txn_changes::written_below_fence()
            .iter()
            .for_each(|(base, times)| ignored::warn_writer(base, times));
    }
}
