//! Rows that are aggregated as they are inserted: aggregating tables, streams, and the feeds between them.

pub mod aggregating;
pub mod feed;
