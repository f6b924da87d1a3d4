//! The table of remains. Its rows have the columns of the definition, with keys and states only,
//! or those of frozen groups.

use crate::catalog::{Part, Rollup};
use crate::define::{ddl, hand_over};
use crate::merge::{Gathering, Narrowing};
use crate::pg::executor::Rows;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::text;
use strata_time::RangeSet;

pub fn create(rollup: &Rollup) {
    let (table, definition) = (rollup.id.qualified(Part::Remains), &rollup.definition);
    ddl(&format!(
        "CREATE TABLE {table} (LIKE {}) USING heap; ALTER TABLE {table} REPLICA IDENTITY FULL; CREATE INDEX ON {table} ({})",
        rollup.id.qualified(Part::Definition),
        text::quote(&definition.names[definition.bucket_output]),
    ));
    hand_over(&table, rollup.owner);
    crate::read::security::guard_part(rollup, rollup.id.oid(Part::Remains));
}

/// Makes what `gather` adds all the remains of some buckets.
pub fn replace(
    rollup: &Rollup,
    buckets: &RangeSet,
    snapshot: &Snapshot,
    gather: impl FnOnce(&Gathering<'_>),
) {
    if buckets.is_empty() {
        return;
    }
    let rollup = &rollup.without_values();
    let gathering = Gathering::new(rollup, Narrowing::default());
    let merged = rollup.no_rows();
    gather(&gathering);
    gathering.merge_history_into(&merged, snapshot);
    discard(rollup, buckets, snapshot);
    insert(rollup, &merged, snapshot);
    merged.close();
}

pub fn insert(rollup: &Rollup, rows: &Rows, snapshot: &Snapshot) {
    if rows.is_empty() {
        return;
    }
    if rollup.id.find(Part::Remains).is_none() {
        create(rollup);
    }
    let insert = format!("INSERT INTO {} TABLE input", rollup.id.qualified(Part::Remains));
    sql(&insert).by(rollup.owner).at(snapshot).with_rows("input", rows).run();
}

pub fn discard(rollup: &Rollup, buckets: &RangeSet, snapshot: &Snapshot) {
    if rollup.id.find(Part::Remains).is_none() || buckets.is_empty() {
        return;
    }
    let definition = &rollup.definition;
    let bucket = text::quote(&definition.names[definition.bucket_output]);
    let delete = format!(
        "DELETE FROM {} WHERE {}",
        rollup.id.qualified(Part::Remains),
        definition.bucket_type.condition(&bucket, buckets)
    );
    sql(&delete).by(rollup.owner).at(snapshot).run();
}
