//! Telling quickly that DDL is on tables that have nothing to do with us.
//!
//! These tests run no SQL and keep no locks. In doubt they say no, and the full handlers run.

use super::code_changes;
use crate::catalog::{self, SCHEMA};
use crate::pg::event::Ddl;
use crate::pg::event_objects::{self, Object};
use crate::pg::relation::{self, Kind};
use crate::pg::{Oid, depend, setting};

/// What goes with a table when it is dropped, as event triggers word it.
const PARTS_OF_TABLE: [&str; 8] = [
    "index",
    "sequence",
    "toast table",
    "table constraint",
    "default value",
    "policy",
    "statistics object",
    "publication relation",
];

/// Under Citus the rollups are on other nodes, and in a restore they are not all there yet.
fn can_tell() -> bool {
    !setting::has_citus() && !setting::is_replaying_dump()
}

/// Every rollup and feed has a view in our schema, which depends on the tables that it reads.
pub fn is_relation(relation: Oid) -> bool {
    can_tell()
        && !catalog::is_internal(relation)
        && match relation::kind(relation) {
            Some(Kind::Table | Kind::Partitioned) => {
                !depend::views_on(relation).into_iter().any(catalog::is_internal)
                    && !depend::is_row_type_used(relation)
                    && depend::parents(relation).into_iter().all(is_relation)
            }
            kind => kind == Some(Kind::Accessory),
        }
}

/// Before an ALTER TABLE or a DROP TABLE.
pub fn is_start(ddl: &Ddl) -> bool {
    // That takes no rows and no rollup along, so the end of the command is early enough.
    if ddl.only_adds_or_drops_columns() {
        return true;
    }
    let leaving = [ddl.dropped_tables(), Vec::from_iter(ddl.detached())].concat();
    let named = [&leaving[..], &ddl.named_relations()].concat();
    // A partitioned table may take a source along.
    !named.is_empty()
        && named.into_iter().all(is_relation)
        && leaving.into_iter().all(|table| relation::kind(table) == Some(Kind::Table))
}

/// At the end of any command.
pub fn is_end(ddl: &Ddl) -> bool {
    let (named, objects) = (ddl.named_relations(), event_objects::changed());
    let is_unrelated = |object: &Object| match (object.relation, &*object.kind) {
        // A comment changes nothing that we follow, but our parts are guarded against it.
        (Some(relation), _) if ddl.comments() => !catalog::is_internal(relation),
        (Some(relation), _) => named.contains(&relation) || is_relation(relation),
        (None, "trigger" | "policy") => !named.is_empty(),
        // The upper case is that of GRANT and REVOKE.
        (None, kind) => {
            ["TABLE", "SEQUENCE", "table constraint", "statistics object"].contains(&kind)
        }
    };
    let tables = objects.iter().filter(|it| it.kind == "table").filter_map(|it| it.relation);
    let names = || tables.map(relation::name).chain(ddl.former_name()).collect::<Vec<_>>();
    can_tell()
        && objects.iter().all(is_unrelated)
        && named.iter().copied().all(is_relation)
        && !are_in_code(&names())
}

/// For what a command has dropped.
pub fn is_drop(objects: &[Object]) -> bool {
    let tables: Vec<&Object> = objects.iter().filter(|it| it.kind == "table").collect();
    let is_unrelated = |object: &Object| match &*object.kind {
        _ if object.schema == SCHEMA => false,
        "trigger" => !object.identity.trim_start_matches('"').starts_with("strata_"),
        "table column" => object.relation.is_some_and(is_relation),
        "type" => !object.is_dropped_for_itself,
        kind => kind == "table" || PARTS_OF_TABLE.contains(&kind),
    };
    can_tell()
        && objects.iter().all(is_unrelated)
        && !catalog::has_rows_about(&Vec::from_iter(tables.iter().filter_map(|it| it.relation)))
        && !are_in_code(&Vec::from_iter(tables.iter().map(|it| it.name.clone())))
}

/// A table's name is that of a type too, which a function's body may use.
fn are_in_code(names: &[String]) -> bool {
    !names.is_empty() && code_changes::is_named_in_code(|name| names.iter().any(|it| it == name))
}
