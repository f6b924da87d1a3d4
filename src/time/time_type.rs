//! The types that a time column can have, as ticks and as SQL.

use crate::error::Error;
use crate::pg::columnar::Plain;
use crate::pg::datum::{self, Instant, Value};
use crate::pg::{Oid, transaction, types};
use TimeType::*;
use pgrx::pg_sys;
use strata_core::sql::{Ident, Literal, Predicate};
use strata_time::calendar::{DAY, TIMESTAMPS, iso_8601};
use strata_time::epoch::Epoch;
use strata_time::{FIRST, LAST, NULL, RangeSet, Span, Tick};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeType {
    SmallInt,
    Integer,
    BigInt,
    Date,
    Timestamp,
    Timestamptz,
    /// An `integer` or a `bigint` column that `to_timestamp` makes a `timestamptz` of. No bucket has this type or the next.
    Count {
        epoch: Epoch,
        is_bigint: bool,
    },
    /// A column of version 7 UUIDs.
    Uuid,
}

impl TimeType {
    pub fn of(type_oid: Oid) -> Option<Self> {
        let all = [SmallInt, Integer, BigInt, Date, Timestamp, Timestamptz];
        let find = |type_oid| all.into_iter().find(|candidate| candidate.oid() == type_oid);
        find(type_oid).or_else(|| find(types::base_type(type_oid)))
    }

    pub fn oid(self) -> Oid {
        match self {
            SmallInt => pg_sys::INT2OID,
            Integer => pg_sys::INT4OID,
            BigInt => pg_sys::INT8OID,
            Date => pg_sys::DATEOID,
            Timestamp => pg_sys::TIMESTAMPOID,
            Timestamptz => pg_sys::TIMESTAMPTZOID,
            Count { is_bigint, .. } => {
                if is_bigint {
                    pg_sys::INT8OID
                } else {
                    pg_sys::INT4OID
                }
            }
            Uuid => pg_sys::UUIDOID,
        }
    }

    /// The type of the times that a column of this type stands for.
    pub fn decoded(self) -> Self {
        if matches!(self, Count { .. } | Uuid) { Timestamptz } else { self }
    }

    pub fn sql_name(self) -> &'static str {
        match self {
            SmallInt => "smallint",
            Integer => "integer",
            BigInt => "bigint",
            Date => "date",
            Timestamp => "timestamp",
            Timestamptz => "timestamptz",
            Count { is_bigint, .. } => {
                if is_bigint {
                    "bigint"
                } else {
                    "integer"
                }
            }
            Uuid => "uuid",
        }
    }

    #[inline]
    pub fn is_integer(self) -> bool {
        matches!(self, SmallInt | Integer | BigInt)
    }

    /// Returns the range of the type's finite values.
    #[inline]
    pub fn range(self) -> Span {
        match self {
            SmallInt => i16::MIN.into()..Tick::from(i16::MAX) + 1,
            Integer => i32::MIN.into()..Tick::from(i32::MAX) + 1,
            BigInt => FIRST..LAST + 1,
            Date | Timestamp | Timestamptz | Count { .. } | Uuid => TIMESTAMPS,
        }
    }

    /// The tick of a value, given as the bits of its datum.
    #[inline]
    pub fn tick(self, word: i64) -> Tick {
        match (self, word as i32) {
            (SmallInt, _) => (word as i16).into(),
            (Integer, value) => value.into(),
            (Date, i32::MIN) => FIRST,
            (Date, i32::MAX) => LAST,
            // The range of `date` goes past the last timestamp. No bucket function accepts such dates, so clamp them.
            (Date, days) => (Tick::from(days) * DAY).min(TIMESTAMPS.end),
            (BigInt | Timestamp | Timestamptz, _) => word.into(),
            (Count { epoch, is_bigint }, count) => {
                epoch.tick(if is_bigint { word } else { count.into() })
            }
            (Uuid, _) => Epoch::MILLISECONDS.tick((u64::from_be(word as u64) >> 16) as i64),
        }
    }

    #[inline]
    pub fn tick_or_null(self, word: Option<i64>) -> Tick {
        word.map_or(NULL, |word| self.tick(word))
    }

    /// The first tick past those of all values below this one, which may share its tick.
    pub fn tick_as_end(self, word: i64) -> Tick {
        match self {
            Count { .. } => self.tick(word).max(self.tick(word.saturating_sub(1)) + 1),
            _ => self.tick(word),
        }
    }

    /// Returns the datum's bits for a finite tick, or `None` if it is out of the type's range.
    #[inline]
    pub fn word(self, tick: Tick) -> Option<i64> {
        self.range()
            .contains(&tick)
            .then(|| if self == Date { tick as i64 / DAY as i64 } else { tick as i64 })
    }

    /// Returns the greatest value that is not above a finite tick, clamped to the type's range.
    pub fn value(self, tick: Tick) -> Value {
        let range = self.range();
        let tick = tick.clamp(range.start, range.end - 1);
        let word = if self == Date { tick.div_euclid(DAY) } else { tick } as i64;
        Plain::of(self.oid()).expect("a time is a word").value(word)
    }

    /// The least value that is not below `tick`, as it is written in SQL.
    fn spelling_of_least(self, tick: Tick) -> Option<String> {
        let range = self.range();
        let least = if self == Date { (tick + DAY - 1).div_euclid(DAY) * DAY } else { tick };
        let least = least.max(range.start);
        match self.is_integer() {
            true => (least < range.end).then(|| least.to_string()),
            false if tick <= FIRST => Some("-infinity".into()),
            false if least < range.end => Some(iso_8601(least)),
            false => (tick <= LAST).then(|| "infinity".into()),
        }
    }

    /// A constant for the least value that is not below `tick`, if there is one.
    pub fn least_from(self, tick: Tick) -> Option<Literal> {
        Some(Literal::from_sql(match self {
            Count { epoch, .. } => format!("'{}'::bigint", epoch.least_from(tick)?),
            Uuid => {
                let least =
                    Epoch::MILLISECONDS.least_from(tick).filter(|&least| least < 1 << 48)?;
                format!("'{:012x}{:020}'::uuid", least.max(0), 0)
            }
            _ => format!("'{}'::{}", self.spelling_of_least(tick)?, self.sql_name()),
        }))
    }

    /// Formats a tick as the session would print the value.
    pub fn display(self, tick: Tick) -> String {
        match self.spelling_of_least(tick) {
            Some(spelling) if !self.is_integer() => {
                Value::parse(&spelling, self.decoded().oid()).print()
            }
            _ => tick.to_string(),
        }
    }

    /// A condition that holds where `column`, of this type, lies in `ranges`.
    pub fn condition(self, column: &Ident, ranges: &RangeSet) -> Predicate {
        let mut arms: Vec<String> = ranges
            .iter()
            .filter_map(|span| {
                let from = format!("{column} >= {}", self.least_from(span.start)?);
                Some(match self.least_from(span.end) {
                    Some(end) if span.start == FIRST => format!("{column} < {end}"),
                    Some(end) => format!("{from} AND {column} < {end}"),
                    None => from,
                })
            })
            .collect();
        if ranges.contains(NULL) {
            arms.push(format!("{column} IS NULL"));
        }
        Predicate::any(arms)
    }

    /// Converts an instant to this date or timestamp type, in the session's time zone.
    pub fn at_instant(self, instant: i64) -> Tick {
        if self == Timestamptz { instant.into() } else { self.read(Value::of(Instant(instant))) }
    }

    /// Converts an argument of any type to a point in time. An interval counts back from now.
    pub fn point(self, argument: Value) -> Tick {
        let argument = argument.as_base_type();
        let is_text = [pg_sys::UNKNOWNOID, pg_sys::TEXTOID, pg_sys::VARCHAROID]
            .contains(&argument.type_oid());
        match Self::of(argument.type_oid()) {
            Some(given) if given == self => self.tick(argument.word()),
            Some(given) if given.is_integer() == self.is_integer() => self.read(argument),
            None if is_text => self.read_time_or_interval(argument),
            None if argument.type_oid() == pg_sys::INTERVALOID && !self.is_integer() => {
                self.at_instant(datum::before_now(argument.get()))
            }
            _ => Error::invalid(
                format!(
                    "a value of type {} is not a time of type {}",
                    types::name(argument.type_oid()),
                    self.sql_name()
                ),
                "Give a value of that type, or for dates and timestamps an interval.",
            )
            .raise(),
        }
    }

    fn read_time_or_interval(self, text: Value) -> Tick {
        transaction::attempt(|| self.read(text)).unwrap_or_else(|failure| {
            let interval = || Value::parse(&text.print(), pg_sys::INTERVALOID).get();
            let may_be_interval = failure.is_about_data() && !self.is_integer();
            match may_be_interval.then(|| transaction::attempt(interval)) {
                Some(Ok(interval)) => self.at_instant(datum::before_now(interval)),
                _ => failure.raise(),
            }
        })
    }

    fn read(self, value: Value) -> Tick {
        let roomy = match self {
            SmallInt | Integer => BigInt,
            Date => Timestamp,
            other => other,
        };
        roomy.tick(Value::parse(&value.print(), roomy.oid()).word())
    }
}
