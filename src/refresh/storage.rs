//! Writing to the hypertable.

use super::chunks;
use crate::catalog::{Part, Rollup};
use crate::definition::Definition;
use crate::merge::relinked::Groups;
use crate::merge::{positional_name, positional_names};
use crate::pg::executor::Rows;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::{relation, role, text, transaction};
use strata_time::{NULL, RangeSet};

/// Settings under which each group is looked up in the index on the bucket and `group_hash`. The
/// statistics of a chunk lag its rows, and a plan that trusted them could take quadratic time.
pub const BY_INDEX: &[(&str, &str)] = &[
    ("enable_hashjoin", "off"),
    ("enable_mergejoin", "off"),
    ("enable_nestloop", "on"),
    ("enable_seqscan", "off"),
    ("enable_indexscan", "on"),
    ("enable_bitmapscan", "off"),
    ("enable_material", "off"),
    ("enable_memoize", "off"),
];
const BY_HASH: &[(&str, &str)] = &[("enable_hashjoin", "on"), ("enable_nestloop", "off")];

fn row(outputs: impl Iterator<Item = usize>, name_of: &dyn Fn(usize) -> String) -> String {
    format!("ROW({})", outputs.map(name_of).collect::<Vec<_>>().join(", "))
}

/// It finds a group however many keys there are, and whether they are NULL or long.
pub fn group_hash(definition: &Definition, name_of: &dyn Fn(usize) -> String) -> Option<String> {
    let mut keys =
        definition.keys.iter().filter(|key| key.is_hashable).map(|key| key.output).peekable();
    keys.peek().is_some().then(|| format!("hash_record({})", row(keys, name_of)))
}

fn column(rollup: &Rollup, output: usize) -> String {
    text::quote(&rollup.stored_name(output))
}

/// A query for the hypertable's rows, with the columns of the definition.
pub fn select_all(rollup: &Rollup) -> String {
    format!(
        "SELECT {} FROM {}",
        rollup.stored_columns().join(", "),
        rollup.id.qualified(Part::Storage)
    )
}

fn stored(rollup: &Rollup) -> impl Fn(usize) -> String {
    |output| format!("stored.{}", column(rollup, output))
}

fn fresh(output: usize) -> String {
    format!("fresh.{}", positional_name(output))
}

/// The rows of `input`, but for those that have expired from the rollup.
fn fresh_table(rollup: &Rollup) -> String {
    let definition = &rollup.definition;
    let all = format!("input AS fresh ({})", positional_names(definition.output_count()));
    let Some(cut) = rollup.entry().cut else { return all };
    let is_kept =
        definition.bucket_type.condition(&fresh(definition.bucket_output), &(cut..NULL).into());
    format!("(SELECT * FROM {all} WHERE {is_kept}) AS fresh")
}

fn is_same_group(rollup: &Rollup) -> String {
    let (definition, stored) = (&rollup.definition, stored(rollup));
    let hashes = group_hash(definition, &stored).zip(group_hash(definition, &fresh));
    let keys = |name_of| row(definition.keys.iter().map(|key| key.output), name_of);
    format!(
        "{} = {} AND {} AND record_eq({}, {})",
        stored(definition.bucket_output),
        fresh(definition.bucket_output),
        hashes.map_or("true".into(), |(one, other)| format!("{one} = {other}")),
        keys(&stored),
        keys(&fresh),
    )
}

fn in_buckets(rollup: &Rollup, buckets: &RangeSet) -> String {
    rollup
        .definition
        .bucket_type
        .condition(&stored(rollup)(rollup.definition.bucket_output), buckets)
}

/// A query, to be planned `BY_INDEX`, for the stored rows with the bucket and the hash of a row of
/// `input`, which is `rows`.
pub fn same_groups(rollup: &Rollup, rows: &Rows) -> String {
    let (definition, stored) = (&rollup.definition, stored(rollup));
    let hash = |name_of| group_hash(definition, name_of).unwrap_or("0".into());
    format!(
        "SELECT {} FROM (SELECT DISTINCT {}, {} FROM {}) AS wanted (bucket, hash)
         JOIN {} AS stored ON {} = wanted.bucket AND {} = wanted.hash AND {}",
        (0..definition.output_count()).map(&stored).collect::<Vec<_>>().join(", "),
        fresh(definition.bucket_output),
        hash(&fresh),
        fresh_table(rollup),
        rollup.id.qualified(Part::Storage),
        stored(definition.bucket_output),
        hash(&stored),
        in_buckets(rollup, &chunks::provide(rollup, rows)),
    )
}

fn write(
    rollup: &Rollup,
    statement: &str,
    settings: &[(&str, &str)],
    rows: &Rows,
    snapshot: &Snapshot,
) -> i64 {
    let run = || sql(statement).by(rollup.owner).at(snapshot).with_rows("input", rows).run();
    let hint = "If a group key is too long for its index, drop that index, or create the rollup with strata.create_group_indexes = false.";
    let explained = || {
        transaction::with_hint(
            |failure| failure.code() == pgrx::PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            hint,
            run,
        )
    };
    role::with_settings(&[settings, &[("jit", "off")]].concat(), explained) as i64
}

/// For groups that are not stored yet. Like the others here, it returns how many rows it wrote.
pub fn insert(rollup: &Rollup, rows: &Rows, snapshot: &Snapshot) -> i64 {
    if chunks::provide(rollup, rows).is_empty() {
        return 0;
    }
    write(
        rollup,
        &format!(
            "INSERT INTO {} ({}) SELECT * FROM {}",
            rollup.id.qualified(Part::Storage),
            rollup.stored_columns().join(", "),
            fresh_table(rollup)
        ),
        &[],
        rows,
        snapshot,
    )
}

/// Stores the groups that are new or have changed.
pub fn upsert(rollup: &Rollup, rows: &Rows, snapshot: &Snapshot) -> i64 {
    let (definition, chunks) = (&rollup.definition, chunks::provide(rollup, rows));
    if chunks.is_empty() {
        return 0;
    }
    let changeable =
        || (0..definition.output_count()).filter(|&output| output != definition.bucket_output);
    let statement = format!(
        "MERGE INTO {} AS stored USING {} ON {} AND {}
         WHEN MATCHED AND NOT record_image_eq({}, {new}) THEN UPDATE SET ({}) = {new}
         WHEN NOT MATCHED THEN INSERT ({}) VALUES ({})",
        rollup.id.qualified(Part::Storage),
        fresh_table(rollup),
        is_same_group(rollup),
        in_buckets(rollup, &chunks),
        row(changeable(), &stored(rollup)),
        changeable().map(|output| column(rollup, output)).collect::<Vec<_>>().join(", "),
        rollup.stored_columns().join(", "),
        (0..definition.output_count()).map(fresh).collect::<Vec<_>>().join(", "),
        new = row(changeable(), &fresh),
    );
    write(rollup, &statement, BY_INDEX, rows, snapshot)
}

/// Deletes the groups of `rows`.
pub fn remove(rollup: &Rollup, rows: &Rows, snapshot: &Snapshot) -> i64 {
    let statement = format!(
        "DELETE FROM {} AS stored WHERE {} AND EXISTS (SELECT FROM {} WHERE {})",
        rollup.id.qualified(Part::Storage),
        in_buckets(rollup, &chunks::provide(rollup, rows)),
        fresh_table(rollup),
        is_same_group(rollup),
    );
    write(rollup, &statement, BY_HASH, rows, snapshot)
}

/// Deletes all the groups in some buckets.
pub fn clear(rollup: &Rollup, buckets: &RangeSet, snapshot: &Snapshot) {
    let statement = format!(
        "DELETE FROM {} AS stored WHERE {}",
        rollup.id.qualified(Part::Storage),
        in_buckets(rollup, buckets)
    );
    relation::learn_partitions(rollup.id.oid(Part::Storage));
    sql(&statement).by(rollup.owner).at(snapshot).run();
}

/// Makes `rows` all that is stored of some groups in some buckets.
pub fn replace(
    rollup: &Rollup,
    buckets: &RangeSet,
    groups: Groups<'_>,
    rows: &Rows,
    snapshot: &Snapshot,
) -> i64 {
    let buckets = buckets.intersection(&chunks::of(rollup));
    if buckets.is_empty() {
        return insert(rollup, rows, snapshot);
    }
    let statement = format!(
        "DELETE FROM {} AS stored WHERE {} AND {} AND NOT EXISTS (SELECT FROM {} WHERE {})",
        rollup.id.qualified(Part::Storage),
        in_buckets(rollup, &buckets),
        groups.condition(&rollup.definition, stored(rollup)),
        fresh_table(rollup),
        is_same_group(rollup),
    );
    write(rollup, &statement, BY_HASH, rows, snapshot) + upsert(rollup, rows, snapshot)
}
