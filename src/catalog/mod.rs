//! Typed access to the extension's catalog tables, which are defined in sql/catalog.sql.

pub mod aggregating;
pub mod bloat;
pub mod clocks;
pub mod departure;
pub mod distributed;
pub mod expiry;
pub mod fault;
pub mod feeds;
mod id;
pub mod inner;
pub mod jobs;
pub mod log;

pub mod members;
pub mod paths;
pub mod recipe;
pub mod restoring;
pub mod rollups;
pub mod runs;

pub use crate::pg::SCHEMA;
pub use crate::pg::relation::is_internal;
pub use id::{Part, RollupId};
pub use rollups::Entry;

use crate::error::Error;
use crate::pg::datum::Row;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::table::{Key, RowAddress, scan};
use crate::pg::{Oid, relation, role, routine, setting, text};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use strata_core::sql::Ident;

/// The `format` of a base that this version has created or converted.
pub const FORMAT: i32 = 2;

/// Whether the extension is installed. Until then, anyone could own our schema, so nothing in it can be trusted. Also
/// false during `pg_upgrade`, which creates the objects one by one and brings their rows afterwards.
pub fn is_installed() -> bool {
    thread_local! {
        /// An index that was found together with the extension, and goes with it. Asking for that takes no scan.
        static SEEN: Cell<Option<Oid>> = const { Cell::new(None) };
    }
    let index = find("rollup_view_key").filter(|_| !setting::is_upgrading());
    SEEN.set(index.filter(|_| SEEN.get() == index || routine::extension("pg_strata").is_some()));
    SEEN.get().is_some()
}

/// False between a restart with a new library and ALTER EXTENSION UPDATE. Reads and writes work in
/// that time, but nothing is stored or expired.
pub fn is_up_to_date() -> bool {
    find("fault").is_some()
}

pub fn require_up_to_date() {
    if !is_up_to_date() {
        Error::NotUpdated.raise();
    }
}

/// A cheap test that lets the DDL hooks return early in a database that uses only our aggregates.
pub fn has_had_rollups() -> bool {
    has_had_rows("rollup")
}

pub fn has_had_rows(name: &str) -> bool {
    !relation::is_empty_on_disk(table(name))
}

/// The schema that the extension is installed into, as SQL text.
pub fn extension_schema() -> Ident {
    text::quote(&relation::schema_name(extension_schema_oid()))
}

pub fn extension_schema_oid() -> Oid {
    let schema = sql("SELECT extnamespace FROM pg_extension WHERE extname = 'pg_strata'").value();
    schema.unwrap_or_else(|| Error::NotInstalled.raise())
}

/// Qualifies one of our own names with the internal schema.
pub fn qualified(name: &str) -> Ident {
    Ident::from_sql(format!("{SCHEMA}.{name}"))
}

pub fn find(name: &str) -> Option<Oid> {
    relation::find(relation::find_schema(SCHEMA)?, name)
}

pub fn table(name: &str) -> Oid {
    find(name).unwrap_or_else(|| Error::NotInstalled.raise())
}

/// Deletes rows that a scan has found.
fn delete(table: Oid, rows: Vec<RowAddress>, snapshot: &Snapshot) {
    if let Some(owner) = relation::owner(table).filter(|_| !rows.is_empty()) {
        let addresses: Vec<_> = rows.iter().map(|row| Some(row.to_string())).collect();
        let delete =
            format!("DELETE FROM {} WHERE ctid = ANY ($1::tid[])", relation::qualified_name(table));
        let delete = || sql(&delete).by(owner).bind(addresses).at(snapshot).run();
        role::with_settings(&[("enable_seqscan", "off"), ("jit", "off")], delete);
    }
}

thread_local! {
    static SUCCESSORS: RefCell<HashMap<Oid, Oid>> = RefCell::default();
}

/// Points the catalog at the view that has replaced `old`. The rest of the statement finds it through `successor`.
pub fn follow_replacement(old: Oid, new: Oid) {
    for (table, column) in [
        ("rollup", "view"),
        ("rollup", "source"),
        ("chore", "relation"),
        ("aggregating", "view"),
        ("feed", "source"),
        ("feed", "target"),
        ("integer_clock", "source"),
    ] {
        sql(&format!("UPDATE {SCHEMA}.{table} SET {column} = $2 WHERE {column} = $1"))
            .bind(old)
            .bind(new)
            .run();
    }
    const TABLES: &str = "UPDATE strata_internal.rollup SET tables = array_replace(tables, $1::regclass, $2::regclass) WHERE $1 = ANY (tables)";
    sql(TABLES).bind(old).bind(new).run();
    SUCCESSORS.with_borrow_mut(|all| all.insert(old, new));
}

/// Returns the relation, or the view that this session has replaced it with. `None` if it has been dropped.
pub fn successor(relation: Oid) -> Option<Oid> {
    let next = |old: &Oid| SUCCESSORS.with_borrow(|all| all.get(old).copied());
    std::iter::successors(Some(relation), next)
        .filter(|&relation| relation::kind(relation).is_some())
        .last()
}

/// Returns the relations that our catalog refers to but that no longer exist.
pub fn missing_relations() -> Vec<Oid> {
    const KNOWN: &str = "SELECT relation::oid FROM (
            SELECT unnest(tables || view) FROM strata_internal.rollup UNION SELECT view FROM strata_internal.aggregating
            UNION SELECT source FROM strata_internal.feed UNION SELECT relation FROM strata_internal.chore
            UNION SELECT unnest(ARRAY[source, view]) FROM strata_internal.integer_clock
            UNION SELECT nullif(unnest(ARRAY[parent::oid, detached::oid]), 0)::regclass FROM strata_internal.departure
        ) AS known (relation) WHERE relation IS NOT NULL AND NOT EXISTS (SELECT FROM pg_class WHERE oid = relation)";
    sql(KNOWN).column()
}

/// Estimates the bytes that a base's rows take in the logs, which all rollups share.
pub fn log_bytes(id: RollupId) -> i64 {
    const BYTES: &str =
        "SELECT 64 * count(*) FROM strata_internal.invalidation WHERE rollup_id = $1";
    sql(BYTES).bind(id).value().unwrap_or(0)
}

/// Returns an unused id.
pub fn fresh_id() -> RollupId {
    let next = || {
        RollupId::new(
            sql("SELECT nextval('strata_internal.serial')::integer").value().unwrap_or_default(),
        )
    };
    // Move the sequence past the ids in use, in case a script has reset all sequences.
    const CATCH_UP: &str = "SELECT setval('strata_internal.serial', max(id)) FROM (
            SELECT id FROM strata_internal.rollup UNION ALL SELECT id FROM strata_internal.job UNION ALL SELECT id FROM strata_internal.chore
            UNION ALL SELECT id FROM strata_internal.author_path
        ) AS taken HAVING max(id) >= (SELECT last_value + is_called::integer FROM strata_internal.serial)";
    if is_up_to_date() {
        sql(CATCH_UP).run();
    }
    // Skip ids that have parts but no catalog row, as after a schema-only restore.
    std::iter::repeat_with(next)
        .find(|id| {
            [Part::Storage, Part::Feed, Part::Written, Part::Row]
                .into_iter()
                .all(|part| id.find(part).is_none())
        })
        .expect("the numbers never end")
}

pub fn has_rows_about(tables: &[Oid]) -> bool {
    // The other tables of the catalog name only views, and tables on which one of our views depends.
    const COLUMNS: [(&str, usize); 4] =
        [("chore", 2), ("integer_clock", 0), ("departure", 2), ("departure", 7)];
    let has_one = |&(name, column): &(&str, usize)| {
        let is_one =
            |row: &Row| row.word(column).is_some_and(|oid| tables.contains(&Oid::from(oid as u32)));
        find(name)
            .is_some_and(|table| scan(table, Oid::INVALID, Key::All, None, is_one).contains(&true))
    };
    !tables.is_empty() && COLUMNS.iter().any(has_one)
}
