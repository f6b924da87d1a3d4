//! Safe wrappers over PostgreSQL's C interface. The extension's `unsafe` code is here, but for
//! the calls that free a decoded segment.
//!
//! Wrappers around `palloc`ed memory are `Copy` handles with no lifetime, as they are in C: they
//! last as long as the memory context that they were made in, and none is kept across a commit.
//! A PostgreSQL error unwinds through Rust as a panic. Nothing here calls PostgreSQL from a
//! destructor while that happens; the aborting transaction releases what was held.
//!
//! Each call of PostgreSQL inlines kilobytes of guard, so the much-used wrappers that take a closure
//! make their calls in functions that are not generic.

pub mod activity;
pub mod aggregate;
pub mod alarm;
pub mod background;
pub mod backtrace;
pub mod bulk;
pub mod caches;
pub mod call;

pub mod clauses;
pub mod columnar;
pub mod combining;
mod compat;
pub mod datum;
mod decoded;
pub mod depend;
pub mod dump;
pub mod edit;
pub mod error;
pub mod event;
pub mod event_objects;
pub mod executor;
pub mod expanding;
pub mod expr;
pub mod foreign;
pub mod generated;
pub mod grouping;
pub mod heap;
pub mod held;
pub mod implied;
pub mod input_batch;
pub mod layering;
mod list;
pub mod lock;
pub mod memory;
pub mod modifier;
mod node;
pub mod order;
pub mod packed;
pub mod parse;
pub mod partition;
pub mod plan;
pub mod planner;
pub mod policy;
pub mod print;
pub mod private;
pub mod pullup;
pub mod query;
pub mod relation;
mod renaming;
pub mod replication;
pub mod reports;
pub mod retyping;
pub mod role;
pub mod routine;
pub mod row_counts;
pub mod row_index;
pub mod scans;
pub mod scoped;
pub mod search_path;
pub mod setting;
pub mod sharding;
pub mod shared;
pub mod signature;
pub mod snapshot;
pub mod sorter;
pub mod sql;
pub mod statement;
pub mod statistics;
pub mod sublink;
mod substitute;
mod sys;
pub mod table;
pub mod text;
pub mod transaction;
pub mod transition;
pub mod trial;
pub mod types;
pub mod usage;
pub mod utility;
pub mod vacuum;
pub mod wakeup;
mod walk;
pub mod when;
pub mod wire;
pub mod zone;

pub use pgrx::pg_sys::Oid;

/// Where the extension keeps its catalog and the parts of rollups.
pub const SCHEMA: &str = "strata_internal";
