//! The kernel: it finds the group of each row in a batch, and then updates each aggregate's states in one loop.
//!
//! All memory comes from the caller's allocator, so the caller can count it and free it at once.

mod decimal;
mod groups;
mod runs;
mod states;

pub use decimal::Decimal;
pub use groups::{Groups, Key, KeyReader};
pub use runs::{Run, run_ends};
pub use states::{Number, Operation, Overflow, States, Totals};

/// The position of a group in the order in which they were met.
pub type Group = u32;

/// In place of a group, for a row that an aggregate must skip.
pub const SKIP: Group = Group::MAX;

/// One input of a batch. A word is a sign-extended integer, or the bits of a float.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub words: &'a [i64],
    pub nulls: &'a [bool],
}
