//! Turning the arguments of a bucket function into its grid.

use super::{Grid, TimeType};
use crate::error::Error;
use crate::pg::datum::Interval;
use crate::pg::zone::TimeZone;
use pgrx::pg_sys;
use strata_time::calendar::{DAY, DEFAULT_ORIGIN, HOUR, MINUTE, SECOND, TIMESTAMPS, month_of};
use strata_time::{Step, Tick, Zone};

/// The arguments of `time_bucket` on dates and timestamps.
#[derive(Clone, Copy)]
pub struct Temporal {
    pub time_type: TimeType,
    pub width: Interval,
    pub origin: Option<Tick>,
    pub offset: Interval,
    pub zone: Option<TimeZone>,
}

fn not_positive() -> ! {
    Error::invalid("the width of a bucket must be greater than zero", "Give a positive width.")
        .raise()
}

pub fn integer(width: i64, offset: i64) -> Grid {
    if width <= 0 {
        not_positive();
    }
    Grid::integer(width, offset)
}

impl Temporal {
    pub fn new(time_type: TimeType, width: Interval) -> Self {
        Self { time_type, width, origin: None, offset: Interval::default(), zone: None }
    }

    /// Months of offset that `grid` leaves out, because they move fixed-width buckets unevenly.
    #[inline]
    pub fn uneven_months(&self) -> i64 {
        if self.width.months == 0 { self.offset.months.into() } else { 0 }
    }

    #[inline(always)]
    pub fn grid(&self) -> Grid {
        let (width, shift) = (self.width.elapsed(), self.offset.elapsed());
        if self.origin.is_some_and(|origin| !TIMESTAMPS.contains(&origin)) {
            Error::invalid(
                "the origin of buckets must be finite",
                "Give the start of any one bucket.",
            )
            .raise();
        }
        if self.time_type == TimeType::Date && (width % DAY != 0 || shift % DAY != 0) {
            Error::unsupported(
                "buckets of dates must have a width and an offset in whole days",
                "Cast the date to timestamp.",
            )
            .raise();
        }
        let origin = self.origin.map(|origin| self.zone.map_or(origin, |zone| zone.local(origin)));
        let step = match self.width.months {
            0 if width > 0 => Step::Fixed { width, origin: origin.unwrap_or(DEFAULT_ORIGIN) },
            count if count > 0 && width == 0 => Step::Months {
                count: count.into(),
                origin_month: origin.map_or(0, month_of) + i64::from(self.offset.months),
            },
            count if count <= 0 && width <= 0 => not_positive(),
            _ => Error::unsupported(
                "the width of a bucket cannot mix months with days or time",
                "Use whole months, or days and time alone.",
            )
            .raise(),
        };
        Grid::temporal(step, self.zone, shift)
    }
}

/// Returns the buckets of `date_trunc` and their width as text, for a unit given as a `DTK_*` constant.
pub fn truncation_step(unit: u32) -> Option<(Step, &'static str)> {
    let fixed = |width| Step::Fixed { width, origin: DEFAULT_ORIGIN };
    // Centuries and millennia start in 2001.
    let months = |count, origin_month| Step::Months { count, origin_month };
    Some(match unit {
        pg_sys::DTK_MICROSEC => (fixed(1), "1 microsecond"),
        pg_sys::DTK_MILLISEC => (fixed(1_000), "1 millisecond"),
        pg_sys::DTK_SECOND => (fixed(SECOND), "1 second"),
        pg_sys::DTK_MINUTE => (fixed(MINUTE), "1 minute"),
        pg_sys::DTK_HOUR => (fixed(HOUR), "1 hour"),
        pg_sys::DTK_DAY => (fixed(DAY), "1 day"),
        pg_sys::DTK_WEEK => (fixed(7 * DAY), "7 days"),
        pg_sys::DTK_MONTH => (months(1, 0), "1 month"),
        pg_sys::DTK_QUARTER => (months(3, 0), "3 months"),
        pg_sys::DTK_YEAR => (months(12, 0), "1 year"),
        pg_sys::DTK_DECADE => (months(120, 0), "10 years"),
        pg_sys::DTK_CENTURY => (months(1_200, 12), "100 years"),
        pg_sys::DTK_MILLENNIUM => (months(12_000, 12), "1000 years"),
        _ => return None,
    })
}
