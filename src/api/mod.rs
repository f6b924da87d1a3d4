//! The functions that users call. Each finds its object, checks the caller's rights, and passes the
//! work on, to Citus if the object is distributed.

mod foreign_table;
mod history;
mod hypertables;
mod ingest;
mod ingest_triggers;
mod jobs;
mod policies;
pub mod resolve;
pub mod rollups;
mod status;
