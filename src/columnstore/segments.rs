//! The table of segments. After the `HEADING` columns, each output has a column of codes and one for a dictionary.

use super::column::Format;
use crate::catalog::{self, Entry, Part, log, rollups};
use crate::error::{self, Error};
use crate::own_ddl::{ddl, hand_over};
use crate::pg::columnar::Vector;
use crate::pg::datum::{Row, Value};
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::table::{self, Key};
use crate::pg::{Oid, types};
use crate::rollup::Rollup;
use crate::storage::guards;
use strata_time::{LAST, RangeSet, Span};

pub const HEADING: [&str; 4] = ["number", "first", "last", "rows"];
/// The most rows in one segment.
pub const MOST_ROWS: usize = 2_048;

pub struct Segment {
    pub number: i32,
    /// From its first bucket to its last.
    pub span: Span,
    pub rows: usize,
}

pub fn column_names(output: usize) -> [String; 2] {
    ["codes", "dictionary"].map(|role| format!("{role}_{}", output + 1))
}

pub fn create(rollup: &Rollup) {
    let (table, name) = (rollup.id.qualified(Part::Segments), rollup.id.name(Part::Segments));
    let (mut columns, mut settings) = (String::new(), String::new());
    for (output, format) in Format::of_outputs(rollup).into_iter().enumerate() {
        let [codes, dictionary] = column_names(output);
        let kind = types::spelling(format.dictionary_type());
        columns += &format!(", {codes} bytea, {dictionary} {kind}");
        // The codes are compressed already, so TOAST should not try again.
        settings += &format!(", ALTER {codes} SET STORAGE EXTERNAL");
    }
    ddl(&format!(
        "CREATE TABLE {table} (number integer CONSTRAINT {name}_number PRIMARY KEY,
             first bigint NOT NULL, last bigint NOT NULL, rows integer NOT NULL{columns}) USING heap;
         ALTER TABLE {table} REPLICA IDENTITY DEFAULT{settings}; CREATE INDEX {name}_last ON {table} (last)"
    ));
    hand_over(&table, rollup.owner);
    guards::guard_part(rollup, rollup.id.oid(Part::Segments));
}

fn index(rollup: &Rollup, column: &str) -> Oid {
    catalog::find(&format!("{}_{column}", rollup.id.name(Part::Segments)))
        .unwrap_or_else(|| error::internals_altered())
}

pub fn overlapping(rollup: &Rollup, buckets: &RangeSet, snapshot: &Snapshot) -> Vec<Segment> {
    let has_any =
        || Entry::of(rollup.id, Some(snapshot)).is_some_and(|entry| entry.compressed_rows > 0);
    let Some(hull) = buckets.hull().filter(|_| has_any()) else { return Vec::new() };
    let read = |row: &Row| Segment {
        number: row.get(0),
        span: log::span(row),
        rows: (row.get::<i32>(3) as usize).min(MOST_ROWS),
    };
    let key = Key::ThirdFrom(hull.start.min(LAST) as i64);
    let mut found = table::scan(
        rollup.id.oid(Part::Segments),
        index(rollup, "last"),
        key,
        Some(snapshot),
        read,
    );
    found.retain(|segment| !buckets.within(segment.span.clone()).is_empty());
    found
}

/// Calls `read` with a function that decodes one output of the segment into the current memory context.
pub(super) fn open<T>(
    rollup: &Rollup,
    segment: &Segment,
    formats: &[Format],
    snapshot: &Snapshot,
    mut read: impl FnMut(&dyn Fn(usize) -> Vector) -> T,
) -> T {
    let table = rollup.id.oid(Part::Segments);
    let read = |row: &Row| {
        read(&|output| {
            let at = HEADING.len() + 2 * output;
            // NULL codes mean that the column was added after the segment was written.
            let Some(codes) = row.optional::<Vec<u8>>(at) else { return Vector::default() };
            formats[output]
                .decode(&codes, row.field(at + 1), segment.rows)
                .unwrap_or_else(|| Error::DamagedSegment(table).raise())
        })
    };
    table::scan(table, index(rollup, "number"), Key::First(segment.number), Some(snapshot), read)
        .pop()
        .unwrap_or_else(|| Error::DamagedSegment(table).raise())
}

pub(super) fn insert(
    rollup: &Rollup,
    span: Span,
    rows: usize,
    columns: Vec<(Vec<u8>, Value)>,
    snapshot: &Snapshot,
) {
    let table = rollup.id.qualified(Part::Segments);
    let parameters: String =
        (1..HEADING.len() + 2 * columns.len()).map(|number| format!(", ${number}")).collect();
    let text =
        format!("INSERT INTO {table} SELECT coalesce(max(number), 0) + 1{parameters} FROM {table}");
    let insert = sql(&text)
        .by(rollup.owner)
        .at(snapshot)
        .bind(span.start as i64)
        .bind((span.end - 1) as i64)
        .bind(rows as i32);
    columns
        .into_iter()
        .fold(insert, |insert, (codes, dictionary)| insert.bind(codes).bind_value(dictionary))
        .run();
}

pub(super) fn delete(rollup: &Rollup, segments: &[Segment], snapshot: &Snapshot) {
    if segments.is_empty() {
        return;
    }
    let delete =
        format!("DELETE FROM {} WHERE number = ANY ($1)", rollup.id.qualified(Part::Segments));
    let numbers: Vec<i64> = segments.iter().map(|segment| segment.number.into()).collect();
    sql(&delete).by(rollup.owner).at(snapshot).bind(numbers).run();
    rollups::add_compressed_rows(
        rollup.id,
        -(segments.iter().map(|segment| segment.rows).sum::<usize>() as i64),
        snapshot,
    );
}
