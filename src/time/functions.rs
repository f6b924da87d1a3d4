//! The `time_bucket` SQL functions.

use super::TimeType::{self, *};
use super::buckets::{self, Temporal};
use crate::error::Error;
use crate::pg::call::{Call, sql_function};
use crate::pg::datum::Interval;
use crate::pg::text;
use crate::pg::zone::TimeZone;
use pgrx::pg_sys::INTERVALOID;
use std::cell::RefCell;
use strata_time::calendar::{TIMESTAMPS, add_months};
use strata_time::epoch::Epoch;
use strata_time::{FIRST, LAST, Tick};

sql_function!(strata_bucket_smallint, |call| integer(call, SmallInt));
sql_function!(strata_bucket_integer, |call| integer(call, Integer));
sql_function!(strata_bucket_bigint, |call| integer(call, BigInt));
sql_function!(strata_bucket_date, |call| with_origin(call, Date));
sql_function!(strata_bucket_timestamp, |call| with_origin(call, Timestamp));
sql_function!(strata_bucket_offset_date, |call| with_offset(call, Date));
sql_function!(strata_bucket_offset_timestamp, |call| with_offset(call, Timestamp));
sql_function!(strata_bucket_zoned, zoned);

sql_function!(strata_uuid_time, |call| Some(uuid_time(call.bytes(0)?)));

/// The time in the bytes of a version 7 UUID, whose first 48 bits are Unix milliseconds.
fn uuid_time(bytes: &[u8]) -> i64 {
    let bits = bytes
        .try_into()
        .map(u128::from_be_bytes)
        .ok()
        .filter(|bits| bits >> 76 & 0xf == 7 && bits >> 62 & 0b11 == 0b10);
    let bits = bits.unwrap_or_else(|| {
        Error::invalid(
            "time_bucket needs a UUID of version 7",
            "Only those have a time. Leave the others out with WHERE.",
        )
        .raise()
    });
    Epoch::MILLISECONDS.tick((bits >> 80) as i64) as i64
}

#[inline]
fn result(time_type: TimeType, start: Tick) -> i64 {
    time_type
        .word(start)
        .unwrap_or_else(|| Error::BucketOutOfRange { is_integer: time_type.is_integer() }.raise())
}

#[inline]
fn integer(call: &Call, time_type: TimeType) -> Option<i64> {
    let argument = |index| call.word(index).map(|word| time_type.tick(word));
    let grid = buckets::integer(argument(0)? as i64, argument(2).unwrap_or(0) as i64);
    Some(result(time_type, grid.bucket_start(argument(1)?)))
}

#[inline]
fn interval(call: &Call, index: usize) -> Option<Interval> {
    call.typed(index, INTERVALOID).map(|value| value.get())
}

#[inline]
fn with_origin(call: &Call, time_type: TimeType) -> Option<i64> {
    let origin = call.word(2).map(|word| time_type.tick(word));
    Some(temporal(
        Temporal { origin, ..Temporal::new(time_type, interval(call, 0)?) },
        call.word(1)?,
    ))
}

fn with_offset(call: &Call, time_type: TimeType) -> Option<i64> {
    Some(temporal(
        Temporal { offset: interval(call, 2)?, ..Temporal::new(time_type, interval(call, 0)?) },
        call.word(1)?,
    ))
}

fn zoned(call: &Call) -> Option<i64> {
    let (width, time, name) = (interval(call, 0)?, call.word(1)?, call.bytes(2)?);
    let mut last_zone = call.cached(RefCell::<Option<(Vec<u8>, TimeZone)>>::default).borrow_mut();
    let zone = match &*last_zone {
        Some((last_name, zone)) if last_name == name => *zone,
        _ => last_zone.insert((name.to_vec(), TimeZone::named(&text::decode(name)))).1,
    };
    let (origin, offset) = (call.word(3).map(Tick::from), interval(call, 4).unwrap_or_default());
    Some(temporal(
        Temporal { time_type: Timestamptz, width, origin, offset, zone: Some(zone) },
        time,
    ))
}

#[inline(always)]
fn temporal(arguments: Temporal, word: i64) -> i64 {
    let (grid, time) = (arguments.grid(), arguments.time_type.tick(word));
    if time == FIRST || time == LAST {
        return word;
    }
    let start = match arguments.uneven_months() {
        _ if !TIMESTAMPS.contains(&time) => time,
        0 => grid.bucket_start(time),
        months => {
            let shift = arguments.offset.elapsed();
            add_months(grid.bucket_start(add_months(time, -months)) - shift, months) + shift
        }
    };
    result(arguments.time_type, start)
}
