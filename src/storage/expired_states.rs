//! The table of expired states, `remains_N`. Its rows have the definition's columns: keys and states, or frozen groups.

use super::guards;
use crate::catalog::Part;
use crate::own_ddl::{ddl, hand_over};
use crate::pg::executor::Rows;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::text;
use crate::rollup::Rollup;
use strata_time::RangeSet;

pub fn create(rollup: &Rollup) {
    let (table, definition) = (rollup.id.qualified(Part::ExpiredStates), &rollup.definition);
    ddl(&format!(
        "CREATE TABLE {table} (LIKE {}) USING heap; ALTER TABLE {table} REPLICA IDENTITY FULL; CREATE INDEX ON {table} ({})",
        rollup.id.qualified(Part::Definition),
        text::quote(&definition.names[definition.bucket_output]),
    ));
    hand_over(&table, rollup.owner);
    guards::guard_part(rollup, rollup.id.oid(Part::ExpiredStates));
}

pub fn insert(rollup: &Rollup, rows: &Rows, snapshot: &Snapshot) {
    if rows.is_empty() {
        return;
    }
    if rollup.id.find(Part::ExpiredStates).is_none() {
        create(rollup);
    }
    let insert = format!("INSERT INTO {} TABLE input", rollup.id.qualified(Part::ExpiredStates));
    sql(&insert).by(rollup.owner).at(snapshot).with_rows("input", rows).run();
}

pub fn discard(rollup: &Rollup, buckets: &RangeSet, snapshot: &Snapshot) {
    if rollup.id.find(Part::ExpiredStates).is_none() || buckets.is_empty() {
        return;
    }
    let definition = &rollup.definition;
    let bucket = text::quote(&definition.names[definition.bucket_output]);
    let delete = format!(
        "DELETE FROM {} WHERE {}",
        rollup.id.qualified(Part::ExpiredStates),
        definition.bucket_type.condition(&bucket, buckets)
    );
    sql(&delete).by(rollup.owner).at(snapshot).run();
}
