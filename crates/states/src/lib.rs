//! Mergeable aggregate states. docs/formats.md describes their bytes.

pub mod agreement;
pub mod arg;
mod envelope;
mod error;
pub mod external;
pub mod histogram;
pub mod key;
pub mod moments;
pub mod ohlc;
pub mod quantile;
pub mod regression;
pub mod series;
pub mod top_k;
pub mod uniq;
pub mod uniq_exact;

pub use envelope::{Bytes, Kind};
pub use error::{Error, Result};

/// The allocator for the growing parts of a state, so that the server can count and free them.
pub trait Memory: allocator_api2::alloc::Allocator + Clone {}

impl<A: allocator_api2::alloc::Allocator + Clone> Memory for A {}

/// The operations that the in-memory state of every aggregate family supports.
pub trait State<A: Memory>: Sized {
    /// The state of no rows, which changes nothing when it is merged.
    fn empty(memory: A) -> Self;

    fn load(stored: &[u8], memory: A) -> Result<Self> {
        let mut state = Self::empty(memory);
        state.merge(stored)?;
        Ok(state)
    }

    /// Merges a stored state into this one.
    fn merge(&mut self, stored: &[u8]) -> Result<()>;

    /// Returns the stored form. It leaves the state unchanged, as a window aggregate requires.
    fn store(&self) -> Vec<u8>;
}
