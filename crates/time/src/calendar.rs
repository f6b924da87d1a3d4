//! The proleptic Gregorian calendar, with months counted from January 2000.

use crate::{Span, Tick};

pub const SECOND: Tick = 1_000_000;
pub const MINUTE: Tick = 60 * SECOND;
pub const HOUR: Tick = 60 * MINUTE;
pub const DAY: Tick = 24 * HOUR;
pub const MEAN_MONTH: Tick = DAYS_PER_CYCLE as Tick * DAY / MONTHS_PER_CYCLE as Tick;

/// Monday 2000-01-03, so that weeks start on Mondays.
pub const DEFAULT_ORIGIN: Tick = 2 * DAY;

/// The finite timestamps of PostgreSQL: 4714-11-24 BC up to the end of 294276.
pub const TIMESTAMPS: Span = -2_451_545 * DAY..106_751_983 * DAY;

// The calendar repeats every 400 years, and 2000 starts a cycle.
const DAYS_PER_CYCLE: i64 = 146_097;
const MONTHS_PER_CYCLE: i64 = 4_800;
const DAYS_BEFORE_MONTH: [i64; 12] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334];

fn first_day(month: i64) -> i64 {
    let within_cycle = month.rem_euclid(MONTHS_PER_CYCLE);
    let (year, month_of_year) = (within_cycle / 12, within_cycle % 12);
    let februaries = year + i64::from(month_of_year >= 2);
    let leap_days = (februaries + 3) / 4 - (februaries + 99) / 100 + (februaries + 399) / 400;
    month.div_euclid(MONTHS_PER_CYCLE) * DAYS_PER_CYCLE
        + year * 365
        + leap_days
        + DAYS_BEFORE_MONTH[month_of_year as usize]
}

pub fn month_start(month: i64) -> Tick {
    Tick::from(first_day(month)) * DAY
}

pub fn month_of(time: Tick) -> i64 {
    let day = time.div_euclid(DAY) as i64;
    let guess = (day * MONTHS_PER_CYCLE).div_euclid(DAYS_PER_CYCLE);
    if day < first_day(guess) {
        guess - 1
    } else if day >= first_day(guess + 1) {
        guess + 1
    } else {
        guess
    }
}

/// Adds months as SQL does: a day that the target month lacks becomes its last day.
pub fn add_months(time: Tick, months: i64) -> Tick {
    let month = month_of(time);
    let target = month_start(month + months);
    let last_day = month_start(month + months + 1) - DAY;
    let into_month = time - month_start(month);
    (target + into_month / DAY * DAY).min(last_day) + into_month % DAY
}

/// A finite time in UTC, in the one spelling that PostgreSQL reads alike under every `DateStyle`.
pub fn iso_8601(time: Tick) -> String {
    let month = month_of(time);
    let (year, into_month) = (2000 + month.div_euclid(12), time - month_start(month));
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    format!(
        "{year:04}-{:02}-{:02} {:02}:{:02}:{:02}.{:06}+00{era}",
        month.rem_euclid(12) + 1,
        into_month / DAY + 1,
        into_month % DAY / HOUR,
        into_month % HOUR / MINUTE,
        into_month % MINUTE / SECOND,
        into_month % SECOND,
    )
}
