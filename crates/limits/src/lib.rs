//! The logic of the statement limits: what statements use, when one must stop, and the error that it gets.
//!
//! `ledger` and `verdict` run in a signal handler, so they allocate nothing and take no lock.

pub mod advice;
pub mod budget;
pub mod ledger;
pub mod verdict;

pub const KB: u64 = 1 << 10;
pub const MB: u64 = 1 << 20;
