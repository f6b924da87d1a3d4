//! A length of time: an interval, or an integer for an integer time column.

use super::TimeType;
use crate::error::Error;
use crate::pg::datum::{Interval, Value};
use crate::pg::{role, types};
use pgrx::pg_sys;
use strata_time::Tick;
use strata_time::calendar::{DAY, MEAN_MONTH};

#[derive(Clone, Copy)]
pub enum Length {
    Interval(Interval),
    Integer(i64),
}

impl Length {
    pub fn parse(spelling: &str, time: TimeType) -> Self {
        if time.is_integer() {
            Self::Integer(Value::parse(spelling, pg_sys::INT8OID).get())
        } else {
            Self::Interval(Value::parse(spelling, pg_sys::INTERVALOID).get())
        }
    }

    /// Converts an argument of any type.
    pub fn of(argument: Value, time: TimeType) -> Self {
        let argument = argument.as_base_type();
        match argument.type_oid() {
            pg_sys::UNKNOWNOID | pg_sys::TEXTOID | pg_sys::VARCHAROID => {
                Self::parse(&argument.print(), time)
            }
            pg_sys::INTERVALOID if !time.is_integer() => Self::Interval(argument.get()),
            pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID if time.is_integer() => {
                Self::Integer(argument.get())
            }
            other => Error::invalid(
                format!(
                    "a value of type {} is not a length of time of type {}",
                    types::name(other),
                    time.sql_name()
                ),
                "Use an interval for dates and timestamps, and an integer for integer time.",
            )
            .raise(),
        }
    }

    /// Returns the length in ticks, counting each month at its mean length.
    pub fn ticks(self) -> Tick {
        match self {
            Self::Integer(length) => length.into(),
            Self::Interval(interval) => {
                Tick::from(interval.months) * MEAN_MONTH + interval.elapsed()
            }
        }
    }

    /// Returns text that `parse` reads the same in every session.
    pub fn spelling(self) -> String {
        match self {
            Self::Integer(length) => length.to_string(),
            Self::Interval(interval) => {
                role::with_settings(&[("IntervalStyle", "postgres")], || {
                    Value::of(interval).print()
                })
            }
        }
    }
}

impl Interval {
    /// Everything but the months, with days of 24 hours.
    #[inline]
    pub fn elapsed(self) -> Tick {
        Tick::from(self.days) * DAY + Tick::from(self.microseconds)
    }

    pub fn from_microseconds(microseconds: i64) -> Self {
        Self {
            months: 0,
            days: (microseconds / DAY as i64) as i32,
            microseconds: microseconds % DAY as i64,
        }
    }
}
