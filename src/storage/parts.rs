//! Creates a rollup's parts, its internal relations, and sets their owner.

use super::{groups, late};
use crate::catalog::{Part, SCHEMA};
use crate::own_ddl::{ddl, ddl_by, hand_over};
use crate::pg::datum::Row;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, table, text};
use crate::rollup::Rollup;

/// Returns a column definition for each of a relation's `columns`. `declare` builds it from the position and type.
pub fn declarations(
    relation: Oid,
    columns: &[i16],
    declare: impl Fn(usize, Oid, String) -> String,
) -> Vec<String> {
    const COLUMNS: &str = "SELECT place - 1, atttypid, format_type(atttypid, atttypmod), nullif(attcollation, 0)::regcollation::text
        FROM unnest($2) WITH ORDINALITY AS wanted (number, place) JOIN pg_attribute ON (attrelid, attnum) = ($1, number) ORDER BY 1";
    let column = |row: &Row| {
        let collation = row.optional::<String>(3).map(|name| format!(" COLLATE {name}"));
        declare(row.get::<i64>(0) as usize, row.get(1), row.get(2)) + &collation.unwrap_or_default()
    };
    sql(COLUMNS)
        .bind(relation)
        .bind(columns.iter().map(|&number| i64::from(number)).collect::<Vec<_>>())
        .rows(column)
}

/// Returns column definitions for the rollup's outputs, under the given names.
pub fn columns(rollup: &Rollup, names: &[String]) -> Vec<String> {
    let numbers: Vec<i16> = (1..=names.len() as i16).collect();
    declarations(rollup.id.oid(Part::Definition), &numbers, |output, _, kind| {
        format!("{} {kind}", text::quote(&names[output]))
    })
}

/// Creates the storage table, the live table and a base's capture parts. `indexed` picks the keys that get an index.
pub fn build(rollup: &Rollup, indexed: impl Fn(usize) -> bool) {
    build_storage(rollup, indexed);
    if !rollup.is_level() {
        build_for_capture(rollup);
    }
    hand_over_parts(rollup, rollup.owner);
}

pub fn build_storage(rollup: &Rollup, indexed: impl Fn(usize) -> bool) {
    let (id, definition) = (rollup.id, &rollup.definition);
    ddl(&format!(
        "CREATE TABLE {} ({}) PARTITION BY RANGE ({})",
        id.qualified(Part::Storage),
        columns(rollup, &definition.names).join(", "),
        text::quote(&definition.names[definition.bucket_output]),
    ));
    build_live(rollup, &definition.names);
    index_groups(rollup);
    for key in definition.keys.iter().filter(|key| key.is_sortable && indexed(key.output)) {
        index_key(rollup, key.output);
    }
}

pub fn build_live(rollup: &Rollup, names: &[String]) {
    let (live, columns) = (rollup.id.qualified(Part::Live), columns(rollup, names).join(", "));
    ddl(&format!("CREATE FOREIGN TABLE {live} ({columns}) SERVER strata_live"));
}

pub fn groups_index(rollup: &Rollup) -> String {
    format!("{}_groups", rollup.id.name(Part::Storage))
}

pub fn index_groups(rollup: &Rollup) {
    let storage = groups::group_table(rollup, &Default::default(), None);
    let indexed = storage.indexed(&|output| storage.columns[output].clone());
    ddl(&format!(
        "CREATE INDEX {} ON {} ({})",
        groups_index(rollup),
        storage.table,
        indexed.join(", ")
    ));
}

pub fn index_key(rollup: &Rollup, output: usize) {
    let (storage, names) = (rollup.id.qualified(Part::Storage), rollup.stored_columns());
    ddl(&format!(
        "CREATE INDEX ON {storage} ({}, {})",
        names[output], names[rollup.definition.bucket_output]
    ));
}

fn build_for_capture(rollup: &Rollup) {
    let id = rollup.id;
    ddl(&format!("CREATE SEQUENCE {} MINVALUE {}", id.qualified(Part::Fence), i64::MIN));
    table::set_sequence(id.oid(Part::Fence), i64::MIN);
    ddl(&format!(
        "CREATE MATERIALIZED VIEW {} AS SELECT true AS ready WITH NO DATA",
        id.qualified(Part::Ready)
    ));
    late::create(rollup);
}

pub fn hand_over_parts(rollup: &Rollup, owner: Oid) {
    let chunks =
        super::chunks_of(rollup.id.oid(Part::Storage)).into_iter().map(relation::qualified_name);
    let parts = Part::OF_ROLLUP.into_iter().filter(|&part| rollup.id.find(part).is_some());
    let accessories =
        rollup.written_query().into_iter().chain(rollup.row_types()).map(relation::qualified_name);
    for part in parts.map(|part| rollup.id.qualified(part)).chain(chunks).chain(accessories) {
        hand_over(&part, owner);
    }
}

/// Creates a view as the rollup's owner, so that it gets the owner's default privileges.
pub fn build_view(
    rollup: &Rollup,
    schema: Oid,
    name: &str,
    columns: &[String],
    query: &str,
) -> Oid {
    let view = relation::qualify(schema, name);
    let is_internal = relation::schema_name(schema) == SCHEMA;
    ddl_by(
        if is_internal { role::SYSTEM } else { rollup.owner },
        &format!("CREATE VIEW {view} ({}) AS {query}", text::quote_all(columns)),
    );
    if is_internal {
        hand_over(&view, rollup.owner);
    }
    relation::find(schema, name).expect("the view was just created")
}
