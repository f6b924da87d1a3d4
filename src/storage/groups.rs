//! Writes groups to a rollup's storage table, adding chunks as needed.

use super::group_table::{self, GroupTable};
use super::{chunks, is_in_groups, long_keys};
use crate::analyze::Key;
use crate::catalog::Part;
use crate::pg::executor::Rows;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::{bulk, relation};
use crate::rollup::Rollup;
use strata_core::Groups;
use strata_core::sql::{Predicate, list};
use strata_time::{NULL, RangeSet, Span, Tick};

/// A query for the storage table's rows, with the columns of the definition.
pub fn select_all(rollup: &Rollup) -> String {
    format!("SELECT {} FROM {}", list(rollup.stored_columns()), rollup.id.qualified(Part::Storage))
}

/// Returns a `GroupTable` for `buckets` of the storage table. It ignores input rows before `cut`.
pub fn group_table(rollup: &Rollup, buckets: &RangeSet, cut: Option<Tick>) -> GroupTable {
    let (definition, columns) = (&rollup.definition, rollup.stored_columns());
    let (bucket, time_type) = (definition.bucket_output, definition.bucket_type);
    GroupTable {
        table: rollup.id.qualified(Part::Storage),
        owner: rollup.owner,
        bucket: Some(bucket),
        row_count: Some(definition.row_count_output),
        keys: definition.keys.iter().map(|key| key.output).collect(),
        hashed: definition
            .keys
            .iter()
            .filter(|key| key.is_hashable)
            .map(|key| key.output)
            .collect(),
        input_filter: cut.map_or(Predicate::always(), |cut| {
            time_type.condition(&group_table::fresh(bucket), &(cut..NULL).into())
        }),
        scope: time_type.condition(&columns[bucket].of("stored"), buckets),
        columns,
    }
}

/// Returns a `GroupTable` for the chunks that `rows` belong in, creating any missing. `None` if no row is to be stored.
pub fn for_rows(rollup: &Rollup, rows: &Rows) -> Option<GroupTable> {
    let cut = (!rows.is_empty()).then(|| rollup.entry().cut)?;
    let chunks = chunks::provide(rollup, rows, cut, None);
    (!chunks.is_empty()).then(|| group_table(rollup, &chunks, cut))
}

/// Replaces any B-tree that the keys of `rows` are too long for. The base and all its levels are done at once, in
/// readers' lock order, as a reader of a level could otherwise hold its lock while waiting for the base's.
fn make_room(rollup: &Rollup, rows: &Rows) {
    let (definition, view) = (&rollup.definition, rollup.id.oid(Part::Definition));
    let typed = |key: &Key| (key.output, relation::column_type(view, key.output as i16 + 1));
    let Some(longest) = long_keys::measure(rows, definition.keys.iter().map(typed)) else { return };
    let table = |member: &Rollup| {
        let key = |(key, &longest): (&Key, &usize)| {
            let name = member.stored_name(member.definition.output_like(definition, key.output)?);
            Some(long_keys::Key { name, longest, is_hashable: key.is_hashable })
        };
        long_keys::Table {
            oid: member.id.oid(Part::Storage),
            keys: definition.keys.iter().zip(&longest).filter_map(key).collect(),
            bucket: Some(member.stored_name(member.definition.bucket_output)),
        }
    };
    long_keys::make_room(
        &rollup.base().and_levels(None).iter().rev().map(table).collect::<Vec<_>>(),
    );
}

/// Inserts groups that are not stored yet. Like the other writes here, it returns the number of rows written.
pub fn insert(rollup: &Rollup, rows: &Rows, snapshot: &Snapshot) -> i64 {
    if rows.is_empty() {
        return 0;
    }
    make_room(rollup, rows);
    let (definition, cut) = (&rollup.definition, rollup.entry().cut);
    let (bucket, time_type) = (definition.bucket_output, definition.bucket_type);
    let names =
        Vec::from_iter((0..definition.output_count()).map(|output| rollup.stored_name(output)));
    let mut loaded = 0;
    let mut load = |chunk, span: Span| {
        let span = span.start.max(cut.unwrap_or(span.start))..span.end;
        loaded += bulk::load(chunk, &names, rows, |row| {
            span.contains(&time_type.tick_or_null(row.word(bucket)))
        });
    };
    let left = chunks::provide(rollup, rows, cut, Some(&mut load));
    if left.is_empty() {
        return loaded;
    }
    let mut rest = group_table(rollup, &left, cut);
    if loaded > 0 {
        rest.input_filter =
            rest.input_filter.and(&time_type.condition(&group_table::fresh(bucket), &left));
    }
    loaded + rest.insert(rows, snapshot)
}

/// Stores the groups that are new or have changed.
pub fn upsert(rollup: &Rollup, rows: &Rows, snapshot: &Snapshot) -> i64 {
    make_room(rollup, rows);
    for_rows(rollup, rows).map_or(0, |chunks| chunks.upsert(rows, snapshot))
}

/// Deletes the groups of `rows`.
pub fn remove(rollup: &Rollup, rows: &Rows, snapshot: &Snapshot) -> i64 {
    for_rows(rollup, rows).map_or(0, |chunks| chunks.remove(rows, snapshot))
}

/// Deletes all the groups in some buckets.
pub fn clear(rollup: &Rollup, buckets: &RangeSet, snapshot: &Snapshot) {
    let GroupTable { table, scope, .. } = group_table(rollup, buckets, None);
    relation::learn_partitions(rollup.id.oid(Part::Storage));
    sql(&format!("DELETE FROM {table} AS stored WHERE {scope}"))
        .by(rollup.owner)
        .at(snapshot)
        .run();
}

/// Replaces what is stored for `groups` in `buckets` with `rows`.
pub fn replace(
    rollup: &Rollup,
    buckets: &RangeSet,
    groups: &Groups,
    rows: &Rows,
    snapshot: &Snapshot,
) -> i64 {
    let buckets = buckets.intersection(&chunks::of(rollup));
    if buckets.is_empty() {
        return insert(rollup, rows, snapshot);
    }
    let mut old = group_table(rollup, &buckets, None);
    old.scope =
        old.scope.and(&is_in_groups(groups, &rollup.definition, |output| old.stored(output)));
    old.remove_others(rows, snapshot) + upsert(rollup, rows, snapshot)
}
