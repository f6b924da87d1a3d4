//! Mergeable aggregate states. docs/formats.md describes their bytes.

pub mod agreement;
pub mod arg;
mod envelope;
mod error;
pub mod external;
pub mod key;
pub mod moments;
pub mod ohlc;
pub mod quantile;
pub mod uniq;
pub mod uniq_exact;

pub use envelope::{Bytes, Kind};
pub use error::{Error, Result};

/// Where a state keeps what grows, so that the server can count it and free it.
pub trait Memory: allocator_api2::alloc::Allocator + Clone {}

impl<A: allocator_api2::alloc::Allocator + Clone> Memory for A {}

/// What every family can do while it aggregates.
pub trait State<A: Memory>: Sized {
    /// The state of no rows, which changes nothing when it is merged.
    fn empty(memory: A) -> Self;

    fn load(stored: &[u8], memory: A) -> Result<Self> {
        let mut state = Self::empty(memory);
        state.merge(stored)?;
        Ok(state)
    }

    /// Adds a stored state.
    fn merge(&mut self, stored: &[u8]) -> Result<()>;

    /// The stored form. The state is unchanged, as a window aggregate needs.
    fn store(&self) -> Vec<u8>;
}
