//! Hypertables: tables of raw rows that are partitioned by time, and get their partitions from the worker.
//!
//! No row is ever moved, since an older snapshot would miss it. The *default chunk* takes every row that has no other,
//! and a range of time gets a chunk only if the default one has no row in it. Only its job marks a table as a hypertable.

mod chunks;
mod convert;

use crate::catalog::jobs::{self, Kind};
use crate::catalog::{self, recipe};
use crate::error::{self, Error};
use crate::own_ddl::ddl_by;
use crate::pg::datum::{Interval, Value};
use crate::pg::lock::{self, Mode};
use crate::pg::{Oid, relation, role, text, transaction, types};
use crate::rollup::{self, Timeline};
use crate::time::{Length, TimeType};
use strata_time::Tick;
use strata_time::calendar::{DAY, SECOND};

pub struct Hypertable {
    /// That of its job.
    pub id: i32,
    pub rows: Timeline,
    /// The length of its next chunks.
    width: Tick,
}

pub struct Request {
    pub table: Oid,
    pub column: String,
    /// As an interval, or a number of the time's units.
    pub chunk_interval: Option<String>,
    pub creates_indexes: bool,
    /// What TimescaleDB would partition by as well. Here it only gets an index.
    pub second_column: Option<String>,
}

impl Hypertable {
    pub fn of(table: Oid) -> Option<Self> {
        let rows = Timeline::of_table(table, relation::range_key(table)?)?;
        let job = catalog::is_up_to_date().then(|| jobs::of(table, Kind::Chunks))??;
        Some(Self {
            id: job.id,
            rows,
            width: Length::parse(job.offsets[1].as_deref()?, rows.time_type).ticks(),
        })
    }

    /// A table that is already partitioned by a range of the column is taken as it is.
    pub fn create(request: &Request) -> Self {
        transaction::require_writable(c"create_hypertable");
        catalog::require_up_to_date();
        let Request { table, column, .. } = request;
        role::require_owner(*table);
        rollup::require_local(*table, "a hypertable");
        let number = |name: &String| {
            relation::column_number(*table, name)
                .filter(|&it| it > 0)
                .unwrap_or_else(|| Error::NoSuchColumn { name: name.clone(), view: *table }.raise())
        };
        request.second_column.as_ref().map(number);
        let kind = relation::column_type(*table, number(column));
        let time_type = TimeType::of(kind).unwrap_or_else(|| {
            let problem = format!(
                "a hypertable cannot be partitioned by a column of type {}",
                types::name(kind)
            );
            Error::invalid(problem, "Use a timestamp, a date or an integer.").raise()
        });
        let length = chunk_length(request.chunk_interval.as_deref(), time_type);
        let table = match relation::range_key(*table) == Some(number(column)) {
            true => *table,
            false => convert::partition(*table, column),
        };
        lock::trees_without_queueing(&[table], Mode::AccessExclusive);
        jobs::add(table, Kind::Chunks, &length.spelling(), None);
        let new = Self::of(table).expect("it has its key and its job");
        if request.creates_indexes {
            new.create_indexes(request.second_column.as_deref());
        }
        new.start();
        recipe::save_for(table);
        new
    }

    fn create_indexes(&self, second_column: Option<&str>) {
        let (table, time) = (self.rows.table, self.rows.quoted_column());
        let index = |first: &str, columns: String| {
            if !relation::column_number(table, first)
                .is_some_and(|it| relation::has_index_on(table, it))
            {
                ddl_by(
                    self.rows.reader,
                    &format!(
                        "CREATE INDEX ON {} ({columns} DESC)",
                        relation::qualified_name(table)
                    ),
                );
            }
        };
        index(&self.rows.column_name().unwrap_or_default(), time.to_string());
        second_column
            .into_iter()
            .for_each(|name| index(name, format!("{}, {time}", text::quote(name))));
    }

    /// It applies from the first chunk that has no rows and lies ahead.
    pub fn set_chunk_interval(&self, spelling: &str) {
        role::require_owner(self.rows.table);
        let length = chunk_length(Some(spelling), self.rows.time_type);
        jobs::numbered(self.id)
            .into_iter()
            .for_each(|job| job.set_offsets([None, Some(length.spelling())]));
        recipe::save_for(self.rows.table);
        if length.ticks() != self.width {
            Self { width: length.ticks(), ..*self }.remake_empty_chunks();
        }
    }
}

/// As in TimescaleDB, a number for a timestamp is of microseconds, and a month has 30 days.
fn chunk_length(spelling: Option<&str>, time_type: TimeType) -> Length {
    let number = spelling.and_then(|it| it.trim().parse::<i64>().ok());
    let (least, ticks) = match (time_type, spelling) {
        (TimeType::SmallInt, None) => (1, 10_000),
        (TimeType::Integer, None) => (1, 100_000),
        (TimeType::BigInt, None) => (1, 1_000_000),
        (_, None) => (SECOND, 7 * DAY),
        _ if time_type.is_integer() => (1, number.map_or(0, Tick::from)),
        (_, Some(spelling)) => (
            SECOND,
            number.map_or_else(
                || {
                    let interval: Interval =
                        Value::parse(spelling, pgrx::pg_sys::INTERVALOID).get();
                    Tick::from(interval.months) * 30 * DAY + interval.elapsed()
                },
                Tick::from,
            ),
        ),
    };
    if !(least..=time_type.range().end / 2).contains(&ticks) {
        let hint = "Give an interval of at least a second for dates and timestamps, and a positive integer for integer time.";
        Error::invalid("the chunk interval does not suit the time column", hint).raise();
    }
    match time_type {
        _ if time_type.is_integer() => Length::Integer(ticks as i64),
        TimeType::Date => {
            Length::Interval(Interval::from_microseconds(((ticks + DAY - 1) / DAY * DAY) as i64))
        }
        _ => Length::Interval(Interval::from_microseconds(ticks as i64)),
    }
}

pub fn warn_of_no_compression(table: Oid) {
    error::warning(
        format!(
            "the rows of \"{}\" are not compressed: only rollups have a columnstore",
            relation::name(table)
        ),
        "To save space, keep raw rows for less time. They stay counted in the rollups.".into(),
    );
}
