//! Time columns, buckets and lengths of time.

pub mod buckets;
pub mod clock;
mod functions;
mod length;
mod time_type;
pub mod zones;

pub use length::Length;
pub use time_type::TimeType;

pub type Grid = strata_time::Grid<crate::pg::zone::TimeZone>;
