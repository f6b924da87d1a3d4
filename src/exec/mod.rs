//! Executes `strata_core`'s plans for readers and refreshes: loads a rollup's state, collects pieces, applies writes.

pub mod frozen;
pub mod lookups;
mod partial_rows;
mod pending;
mod probes;
pub mod source;
pub mod writes;

pub use partial_rows::PartialRows;
pub use pending::Pending;
pub use probes::Prober;
