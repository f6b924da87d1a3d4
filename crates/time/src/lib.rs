//! Bucket, range and schedule arithmetic, on one axis for every kind of time column.

pub mod calendar;
pub mod chunks;
mod density;
pub mod epoch;
mod expiry;
mod grid;
pub mod interpolation;
mod ranges;
pub mod schedule;
mod step;
pub mod steps;
mod zone;

pub use density::Density;
pub use expiry::Expiry;
pub use grid::Grid;
pub use ranges::RangeSet;
pub use step::Step;
pub use zone::{Zone, ZoneSpan};

/// A point in time: an integer as it is, or microseconds since 2000-01-01.
///
/// It is wider than any column, so that sums cannot overflow and NULL has a place.
pub type Tick = i128;

pub type Span = std::ops::Range<Tick>;

/// The least integer, or `-infinity`.
pub const FIRST: Tick = i64::MIN as Tick;
/// The greatest integer, or `infinity`.
pub const LAST: Tick = i64::MAX as Tick;
/// NULL sorts after every value, as it does in an index.
pub const NULL: Tick = LAST + 1;
pub const EVERYTHING: Span = FIRST..NULL + 1;
/// The one bucket of a rollup with no time, in which all its rows are.
pub const NO_TIME: Span = 0..1;
