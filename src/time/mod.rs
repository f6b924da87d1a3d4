//! Time columns, buckets and lengths of time.

pub mod buckets;

mod functions;
mod length;
mod time_type;
pub mod zones;

pub use length::Length;
pub use time_type::TimeType;

use crate::pg::zone::TimeZone;

pub type Grid = strata_time::Grid<TimeZone>;
