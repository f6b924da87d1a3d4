//! Running the plans of `strata_core`: loading a rollup's state, collecting pieces, and applying writes.
//! Readers and refreshes both do it this way.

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
