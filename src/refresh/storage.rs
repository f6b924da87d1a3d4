//! The hypertable.

use crate::catalog::{Part, Rollup};
use crate::define::{self, ddl, options};
use crate::pg::executor::Rows;
use crate::pg::relation::{self, Bounds};
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::transaction;
use crate::read::live::{self, Narrowing};
use std::collections::BTreeSet;
use strata_time::{FIRST, LAST, RangeSet, Span, Tick};

pub fn coverage(rollup: &Rollup, chunks: &[Bounds]) -> RangeSet {
    let tick = |word| rollup.definition.bucket_type.tick(word);
    chunks
        .iter()
        .map(|(start, end)| start.map_or(FIRST, tick)..end.map_or(LAST + 1, tick))
        .collect()
}

/// The time that has chunks.
pub fn chunks(rollup: &Rollup) -> RangeSet {
    let storage = rollup.id.oid(Part::Storage);
    relation::learn_partitions(storage);
    coverage(rollup, &relation::partition_bounds(storage))
}

/// Replaces the rows of the buckets in `ranges`. Returns how many rows it read and wrote.
pub fn recompute(rollup: &Rollup, ranges: &RangeSet, snapshot: &Snapshot) -> (i64, i64) {
    if ranges.is_empty() {
        return (0, 0);
    }
    let definition = &rollup.definition;
    let fresh = Rows::like(rollup.id.oid(Part::Definition));
    live::compute(rollup, ranges, &Narrowing::default(), snapshot, &fresh);

    let (covered, mut homeless, mut rows_read) = (chunks(rollup), BTreeSet::<Tick>::new(), 0);
    fresh.for_each(|row| {
        let bucket = definition
            .bucket_type
            .tick_or_null(row.value(definition.bucket_output).map(|value| value.word()));
        homeless.extend(Some(bucket).filter(|&bucket| !covered.contains(bucket)));
        rows_read += row.get::<i64>(definition.row_count_output());
    });
    if !homeless.is_empty() {
        let (interval, buckets) = (options::chunk_interval(rollup), Vec::from_iter(homeless));
        for span in strata_time::chunks::missing(&definition.grid, interval, &covered, &buckets) {
            add_chunk(rollup, span);
        }
    }

    delete(rollup, ranges, snapshot);
    let insert = format!("INSERT INTO {} SELECT * FROM fresh", rollup.id.qualified(Part::Storage));
    let insert = || sql(&insert).by(rollup.owner).at(snapshot).with_rows("fresh", &fresh).run();
    let hint = "If a group key is too long for its index, drop that index, or create the rollup with strata.create_group_indexes = false.";
    let rows_written = transaction::with_hint(
        &[pgrx::PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED],
        hint,
        insert,
    );
    fresh.close();
    (rows_read, rows_written as i64)
}

pub fn delete(rollup: &Rollup, ranges: &RangeSet, snapshot: &Snapshot) {
    sql(&format!("DELETE FROM {}", rollup.stored_rows().rows_in(ranges)))
        .by(rollup.owner)
        .at(snapshot)
        .run();
}

/// Created first and attached afterwards, because PARTITION OF would block readers.
fn add_chunk(rollup: &Rollup, span: Span) {
    let (storage, time_type) = (rollup.id.qualified(Part::Storage), rollup.definition.bucket_type);
    let number = relation::partition_bounds(rollup.id.oid(Part::Storage)).len() + 1;
    let is_free = |name: &String| crate::catalog::find(name).is_none();
    let name = (number..)
        .map(|number| format!("{}_chunk_{number}", rollup.id.name(Part::Storage)))
        .find(is_free)
        .unwrap_or_default();
    let chunk = format!("{}.{name}", crate::catalog::SCHEMA);
    // A publication of all tables allows DELETE only with a replica identity.
    ddl(&format!(
        "CREATE TABLE {chunk} (LIKE {storage}) USING heap; ALTER TABLE {chunk} REPLICA IDENTITY FULL"
    ));
    define::hand_over(&chunk, rollup.owner);
    let [start, end] = [span.start, span.end]
        .map(|bound| time_type.least_from(bound).unwrap_or("MAXVALUE".into()));
    // Attaching builds the owner's indexes, and so runs the owner's code.
    define::ddl_by(
        rollup.owner,
        &format!(
            "ALTER TABLE {storage} ATTACH PARTITION {chunk} FOR VALUES FROM ({start}) TO ({end})"
        ),
    );
}
