//! `Step`: evenly spaced points in time, ignoring time zones.

use crate::Tick;
use crate::calendar::{MEAN_MONTH, month_of, month_start};

/// Widths and counts must be positive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Fixed { width: Tick, origin: Tick },
    Months { count: i64, origin_month: i64 },
}

impl Step {
    /// The last point at or before `time`.
    #[inline(always)]
    pub fn floor(self, time: Tick) -> Tick {
        match self {
            Self::Fixed { width, origin } => time - remainder(time - origin, width),
            Self::Months { count, origin_month } => {
                let month = month_of(time);
                month_start(month - (month - origin_month).rem_euclid(count))
            }
        }
    }

    /// The first point after `time`.
    pub fn next(self, time: Tick) -> Tick {
        match self {
            Self::Fixed { width, .. } => self.floor(time) + width,
            Self::Months { count, .. } => month_start(month_of(self.floor(time)) + count),
        }
    }

    pub fn mean_width(self) -> Tick {
        match self {
            Self::Fixed { width, .. } => width,
            Self::Months { count, .. } => Tick::from(count) * MEAN_MONTH,
        }
    }
}

/// `rem_euclid`, in 64 bits where possible. That is several times cheaper, and `time_bucket` runs it for every row.
#[inline]
fn remainder(value: Tick, width: Tick) -> Tick {
    match (i64::try_from(value), i64::try_from(width)) {
        (Ok(value), Ok(width)) => value.rem_euclid(width).into(),
        _ => value.rem_euclid(width),
    }
}
