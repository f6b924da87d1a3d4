//! Executes `strata_core`'s plans for readers and refreshes: loads a rollup's state, collects pieces, applies writes.

mod changed_rows;
mod deltas;
mod dirty_groups;
pub mod frozen;
mod joined_rows;
mod outer_joins;
mod partial_rows;
mod pending;
mod probes;
pub mod source;
pub mod writes;

pub use changed_rows::ChangedRows;
pub use deltas::Deltas;
pub use partial_rows::PartialRows;
pub use pending::Pending;
pub use probes::Prober;
