//! `Timeline`: queries that find at which times a table has rows.

use super::Rollup;
use crate::catalog::{Part, RollupId};
use crate::pg::datum::Row;
use crate::pg::expr::Expr;
use crate::pg::query::Query;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::{KeptQuery, sql};
use crate::pg::{Oid, relation, role, text};
use crate::time::TimeType;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use strata_core::sql::{Ident, Predicate};
use strata_time::{FIRST, LAST, NULL, RangeSet, Span, Tick};

#[derive(Clone, Copy)]
pub struct Timeline {
    pub table: Oid,
    /// `None` if all rows count as having the time 0.
    pub column: Option<i16>,
    pub time_type: TimeType,
    pub reader: Oid,
    /// The rollup that keeps plans for it.
    rollup: Option<RollupId>,
}

/// A partition that is a range of the time column.
pub struct TimePartition {
    pub table: Oid,
    pub span: Span,
}

fn quoted(table: Oid, column: Option<i16>) -> Ident {
    column.map_or(Ident::from_sql("0::bigint"), |column| {
        text::quote(&relation::column_name(table, column))
    })
}

impl Rollup {
    pub fn stored_rows(&self) -> Timeline {
        let (column, time_type) =
            (Some(self.stored_number(self.definition.bucket_output)), self.definition.bucket_type);
        Timeline {
            table: self.id.oid(Part::Storage),
            column,
            time_type,
            reader: self.owner,
            rollup: Some(self.id),
        }
    }

    /// Returns a query, ending in its WHERE clause, for the used columns of the source or a partition at `times`.
    pub fn used_rows(&self, table: Oid, times: &RangeSet) -> String {
        let source = self.definition.source_table();
        let name = |&(number, _): &(i16, _)| relation::column_name(source.oid, number);
        let columns: Vec<String> = source.used_columns.iter().map(name).collect();
        format!(
            "SELECT {} FROM {} WHERE {}",
            text::quote_all(&columns),
            relation::qualified_name(table),
            self.definition
                .time_type
                .condition(&quoted(source.oid, self.definition.time_column), times)
        )
    }

    /// Returns the source's timeline. For a stacked rollup, that is the storage table of the rollup below.
    pub fn source_rows(&self) -> Timeline {
        self.below().map_or_else(
            || Timeline {
                table: self.definition.source(),
                column: self.definition.time_column,
                time_type: self.definition.time_type,
                reader: self.owner,
                rollup: Some(self.id),
            },
            |below| below.stored_rows(),
        )
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kept {
    Tail,
    Count,
}

type KeptQueries = HashMap<(Option<RollupId>, Kept), Rc<KeptQuery>>;

thread_local! {
    /// Cached plans for `tail`. Every read runs it, and planning it over many partitions costs more than the rest.
    static TAIL_QUERIES: RefCell<KeptQueries> = RefCell::default();
}

impl Timeline {
    /// That of a table's column, read as its owner. `None` if the column is no time.
    pub fn of_table(table: Oid, column: i16) -> Option<Self> {
        let time_type = TimeType::of(relation::column_type(table, column))?;
        Some(Self {
            table,
            column: Some(column),
            time_type,
            reader: relation::owner(table)?,
            rollup: None,
        })
    }

    /// The name of the time column, if a range of it is a range of time. The bound of a range of UUIDs can fall inside a millisecond.
    pub fn bounding_column(&self) -> Option<String> {
        self.column_name().filter(|_| self.time_type != TimeType::Uuid)
    }

    /// The times that a table can hold, if it is under all of these partitions by time.
    pub fn span_under(time_type: TimeType, partitions: &[Option<Oid>]) -> Span {
        let bounds =
            partitions.iter().flatten().filter_map(|&partition| relation::own_bounds(partition));
        bounds.fold(FIRST..LAST + 1, |span, (start, end)| {
            let start = start.map_or(FIRST, |value| time_type.tick(value.word()));
            span.start.max(start)
                ..span.end.min(end.map_or(LAST + 1, |value| time_type.tick_as_end(value.word())))
        })
    }

    /// Returns the time partitions, oldest first, and each before its own subpartitions.
    pub fn time_partitions(&self) -> Vec<TimePartition> {
        const RANGES: &str = "SELECT relation, bounded_by FROM strata_internal.family($1, $2) WHERE relation = ANY (bounded_by)";
        let found: Vec<(Oid, Vec<Option<Oid>>)> = sql(RANGES)
            .bind(self.table)
            .bind(self.bounding_column())
            .rows(|row| (row.get(0), row.get(1)));
        let ranges = found.into_iter().filter(|&(table, _)| relation::own_bounds(table).is_some());
        let mut partitions = Vec::from_iter(ranges.map(|(table, above)| TimePartition {
            table,
            span: Self::span_under(self.time_type, &above),
        }));
        partitions.sort_by_key(|partition| partition.span.start);
        partitions
    }

    /// Reads as the table's owner, since the rollup's owner may lack privileges on its system columns.
    pub fn by_table_owner(self) -> Self {
        Self { reader: relation::owner(self.table).unwrap_or(self.reader), ..self }
    }

    /// Returns the timeline of one of the table's partitions, or of a detached one.
    pub fn in_partition(self, table: Oid) -> Self {
        let column = self
            .column_name()
            .and_then(|name| relation::column_number(table, &name))
            .or(self.column);
        Self { table, column, ..self }.by_table_owner()
    }

    /// Whether a short range can be read without reading the whole table.
    pub fn is_searchable(&self) -> bool {
        relation::kind(self.table) == Some(relation::Kind::Partitioned)
            || self.column.is_none_or(|column| relation::has_index_on(self.table, column))
    }

    pub fn quoted_column(&self) -> Ident {
        quoted(self.table, self.column)
    }

    pub fn column_name(&self) -> Option<String> {
        Some(relation::column_name(self.table, self.column?))
    }

    /// The column's name, with its unit if it counts from 1970. Timelines with the same description give a row the same tick.
    pub fn description(&self) -> Option<String> {
        self.column_name().map(|name| match self.time_type {
            TimeType::Count { epoch, .. } => format!(
                "to_timestamp({name} / {}{})",
                epoch.per_second,
                if epoch.truncates { "" } else { ".0" }
            ),
            _ => name,
        })
    }

    /// Returns a query for the `min` or `max` of the time over `rows`. With no time column, any one row has it.
    fn extreme(&self, aggregate: &str, rows: &str) -> String {
        match (self.column, self.quoted_column()) {
            // A UUID has no `min` or `max`.
            (Some(_), column) if self.time_type == TimeType::Uuid => {
                let order = if aggregate == "max" { "DESC" } else { "ASC" };
                format!(
                    "SELECT {column} FROM {rows} AND {column} IS NOT NULL ORDER BY 1 {order} LIMIT 1"
                )
            }
            (Some(_), column) => format!("SELECT {aggregate}({column}) FROM {rows}"),
            (None, constant) => format!("SELECT {constant} FROM {rows} LIMIT 1"),
        }
    }

    /// Returns `table WHERE ...` for the rows in `ranges`, to follow FROM.
    pub fn rows_in(&self, ranges: &RangeSet) -> String {
        format!(
            "{} WHERE {}",
            relation::qualified_name(self.table),
            self.time_type.condition(&self.quoted_column(), ranges)
        )
    }

    fn tick(&self, row: &Row, column: usize) -> Option<Tick> {
        row.word(column).map(|word| self.time_type.tick(word))
    }

    fn select(&self, query: &str, snapshot: &Snapshot) -> Option<Tick> {
        self.select_all(query, snapshot).pop()?
    }

    fn select_all(&self, query: &str, snapshot: &Snapshot) -> Vec<Option<Tick>> {
        let run =
            || sql(query).by(self.reader).at(snapshot).rows_as_of_snapshot(|row| self.tick(row, 0));
        role::with_settings(&[("jit", "off")], run)
    }

    pub fn first(&self, ranges: &RangeSet, snapshot: &Snapshot) -> Option<Tick> {
        self.first_where(ranges, &Predicate::always(), snapshot)
    }

    pub fn first_where(
        &self,
        ranges: &RangeSet,
        condition: &Predicate,
        snapshot: &Snapshot,
    ) -> Option<Tick> {
        let first = |ranges| {
            self.select(
                &self.extreme("min", &format!("{} AND {condition}", self.rows_in(ranges))),
                snapshot,
            )
        };
        self.stretches(ranges).iter().find_map(first)
    }

    pub fn last(&self, ranges: &RangeSet, snapshot: &Snapshot) -> Option<Tick> {
        let last = |ranges| self.select(&self.extreme("max", &self.rows_in(ranges)), snapshot);
        self.stretches(ranges).iter().rev().find_map(last)
    }

    /// Splits `ranges`, in order, so that no part has many partitions. Planning a query takes memory for each that it may read.
    pub fn stretches(&self, ranges: &RangeSet) -> Vec<RangeSet> {
        const MOST_PARTITIONS: usize = 100;
        let is_by_time = self.column.is_some()
            && self.time_type != TimeType::Uuid
            && relation::range_key(self.table) == self.column;
        let bounds = if is_by_time { relation::partition_bounds(self.table) } else { Vec::new() };
        let starts = bounds.iter().filter_map(|(start, _)| Some(self.time_type.tick((*start)?)));
        let cuts = starts.filter(|&start| ranges.contains(start)).step_by(MOST_PARTITIONS).skip(1);
        let cuts = Vec::from_iter([FIRST].into_iter().chain(cuts).chain([NULL + 1]));
        cuts.windows(2).map(|two| ranges.within(two[0]..two[1])).collect()
    }

    /// The time of the row that has `skipped` rows before it.
    pub fn nth(&self, ranges: &RangeSet, skipped: i64, snapshot: &Snapshot) -> Option<Tick> {
        let column = self.quoted_column();
        // An ordered index scan can start and stop at the hull, but not at an OR of ranges.
        let bounded = match ranges.len() {
            0 | 1 => String::new(),
            _ => format!(" AND {}", self.time_type.condition(&column, &ranges.hull()?.into())),
        };
        self.select(
            &format!(
                "SELECT {column} FROM {}{bounded} ORDER BY 1 OFFSET {skipped} LIMIT 1",
                self.rows_in(ranges)
            ),
            snapshot,
        )
    }

    /// Computes a `bigint` aggregate over the rows in `ranges` that satisfy `condition`.
    pub fn total(
        &self,
        aggregate: &str,
        ranges: &RangeSet,
        condition: &Predicate,
        snapshot: &Snapshot,
    ) -> i64 {
        let query = format!("SELECT {aggregate} FROM {} AND {condition}", self.rows_in(ranges));
        let run =
            || sql(&query).by(self.reader).at(snapshot).rows_as_of_snapshot(|row| row.optional(0));
        role::with_settings(&[("jit", "off")], run).pop().flatten().unwrap_or(0)
    }

    /// Returns the span from the first to the last row in `ranges`.
    pub fn extent(&self, ranges: &RangeSet, snapshot: &Snapshot) -> Option<Span> {
        Some(self.first(ranges, snapshot)?..self.last(ranges, snapshot)? + 1)
    }

    pub fn has_any(&self, ranges: &RangeSet, snapshot: &Snapshot) -> bool {
        !ranges.is_empty()
            && !self.times_where(ranges, &Predicate::always(), 1, snapshot).is_empty()
    }

    /// How many rows the planner expects in `ranges` that pass `conditions`, which are on range table entry 1.
    pub fn estimate(&self, ranges: &RangeSet, conditions: &[Expr]) -> f64 {
        self.rows_and_cost(ranges, conditions).0
    }

    pub fn rows_and_cost(&self, ranges: &RangeSet, conditions: &[Expr]) -> (f64, f64) {
        role::run_as(self.reader, || {
            let query = Query::of(&format!("SELECT FROM {}", self.rows_in(ranges)), None);
            conditions.iter().for_each(|condition| query.add_condition(condition.copy()));
            query.rows_and_cost()
        })
    }

    /// The times of at most `limit` rows in `ranges` for which `condition` holds.
    pub fn times_where(
        &self,
        ranges: &RangeSet,
        condition: &Predicate,
        limit: usize,
        snapshot: &Snapshot,
    ) -> Vec<Tick> {
        let query = format!(
            "SELECT {} FROM {} AND {condition} LIMIT {limit}",
            self.quoted_column(),
            self.rows_in(ranges)
        );
        self.select_all(&query, snapshot).into_iter().flatten().collect()
    }

    /// Counts the rows in `ranges` that have been committed, up to `most`. The table must have an index on the time.
    pub fn count_up_to(&self, most: usize, ranges: &RangeSet) -> usize {
        let query = format!(
            "SELECT count(*) FROM (SELECT FROM {} LIMIT {most}) AS found",
            self.rows_in(ranges)
        );
        let count = |snapshot: &Snapshot| {
            self.by_index(Kept::Count, query, snapshot, |row| row.get::<i64>(0))
        };
        snapshot::with_latest(count).unwrap_or(0) as usize
    }

    /// Runs a query for rows at the end of the table, and keeps its plan. The planner cannot tell that they are all there.
    fn by_index<T: Send>(
        &self,
        kind: Kept,
        query: String,
        snapshot: &Snapshot,
        read: impl FnMut(&Row) -> T,
    ) -> Option<T> {
        let kept = TAIL_QUERIES
            .with_borrow_mut(|kept| Rc::clone(kept.entry((self.rollup, kind)).or_default()));
        let settings =
            [("enable_seqscan", "off"), ("jit", "off"), ("max_parallel_workers_per_gather", "0")];
        role::with_settings(&settings, || kept.rows(query, self.reader, snapshot, read)).pop()
    }

    /// Returns ranges that cover all the rows outside `stored`.
    pub fn tail(&self, stored: Span, snapshot: &Snapshot) -> RangeSet {
        let (early, watermark) = (FIRST..stored.start, stored.end);
        let query = format!(
            "SELECT ({}), EXISTS (SELECT FROM {}), EXISTS (SELECT FROM {})",
            self.extreme("min", &self.rows_in(&(watermark..LAST + 1).into())),
            self.rows_in(&early.clone().into()),
            self.rows_in(&(NULL..NULL + 1).into()),
        );
        let read = |row: &Row| {
            let late = self.tick(row, 0).map(|first| first..LAST + 1);
            let specials = [(1, early.clone()), (2, NULL..NULL + 1)];
            let occupied = specials.into_iter().filter(|(column, _)| row.get(*column));
            late.into_iter().chain(occupied.map(|(_, span)| span)).collect()
        };
        self.by_index(Kept::Tail, query, snapshot, read).unwrap_or_default()
    }
}
