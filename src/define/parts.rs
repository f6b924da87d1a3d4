//! Building a rollup's relations, and keeping them in step with its view.

use super::{ddl, ddl_by, hand_over};
use crate::catalog::{Part, Rollup};
use crate::pg::lock::Mode;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, table, text};
use crate::{read, refresh};

/// Everything but the definition, which is there already, and the user's view.
pub fn build(rollup: &Rollup, with_group_indexes: bool) {
    const COLUMNS: &str = "SELECT string_agg(
            format('%I %s', attname, format_type(atttypid, atttypmod)) || coalesce(' COLLATE ' || nullif(attcollation, 0)::regcollation, ''),
            ', ' ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = $1 AND attnum > 0";
    let (id, definition) = (rollup.id, rollup.id.oid(Part::Definition));
    let columns: String = sql(COLUMNS).bind(definition).value().unwrap_or_default();
    let name_of =
        |output: usize| text::quote(&relation::column_name(definition, output as i16 + 1));
    let (storage, bucket) = (id.qualified(Part::Storage), name_of(rollup.definition.bucket_output));

    ddl(&format!("CREATE TABLE {storage} ({columns}) PARTITION BY RANGE ({bucket})"));
    ddl(&format!("CREATE INDEX ON {storage} ({bucket})"));
    for key in rollup.definition.keys.iter().filter(|key| with_group_indexes && key.is_sortable) {
        ddl(&format!("CREATE INDEX ON {storage} ({}, {bucket})", name_of(key.output)));
    }
    ddl(&format!(
        "CREATE FOREIGN TABLE {} ({columns}) SERVER strata_live",
        id.qualified(Part::Live)
    ));
    ddl(&format!("CREATE SEQUENCE {} MINVALUE {}", id.qualified(Part::Fence), i64::MIN));
    table::set_sequence(id.oid(Part::Fence), i64::MIN);
    ddl(&format!(
        "CREATE MATERIALIZED VIEW {} AS SELECT true AS ready WITH NO DATA",
        id.qualified(Part::Ready)
    ));
    for part in Part::ALL {
        hand_over(&id.qualified(part), rollup.owner);
    }
}

/// As its owner, so that it gets the owner's default privileges.
pub fn build_view(rollup: &Rollup, schema: Oid, name: &str, columns: &[String]) -> Oid {
    let quoted: Vec<String> = columns.iter().map(|column| text::quote(column)).collect();
    let (qualifier, query) =
        (text::quote(&relation::schema_name(schema)), read::view_query(rollup, columns.len()));
    ddl_by(
        rollup.owner,
        &format!(
            "CREATE VIEW {qualifier}.{} ({}) AS {query}",
            text::quote(name),
            quoted.join(", ")
        ),
    );
    relation::find(schema, name).expect("the view was just created")
}

/// Gives the parts the view's owner, and the hypertable the view's column names.
pub fn follow_view(rollup: &Rollup, view: Oid) {
    let storage = rollup.id.qualified(Part::Storage);
    if let Some(owner) = relation::owner(view).filter(|&owner| owner != rollup.owner) {
        refresh::lock(rollup.id).acquire(Mode::Exclusive);
        const CHUNKS: &str =
            "SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = $1::regclass";
        let chunks: Vec<String> = sql(CHUNKS).bind(storage.as_str()).column();
        for part in Part::ALL.map(|part| rollup.id.qualified(part)).into_iter().chain(chunks) {
            hand_over(&part, owner);
        }
    }
    // An unselected column that has the wanted name gives it up first.
    const RENAMED: &str = "SELECT format('%I TO %I', stored.attname,
            CASE stored.attnum WHEN shown.attnum THEN shown.attname ELSE 'strata_' || md5(random()::text) END)
        FROM pg_attribute AS shown JOIN pg_attribute AS stored
            ON (shown.attnum = stored.attnum) <> (shown.attname = stored.attname) AND stored.attnum > 0
        WHERE shown.attrelid = $1 AND stored.attrelid = $2::regclass ORDER BY stored.attnum DESC";
    for renaming in sql(RENAMED).bind(view).bind(storage.as_str()).column::<String>() {
        refresh::lock(rollup.id).acquire(Mode::Exclusive);
        ddl(&format!("ALTER TABLE {storage} RENAME COLUMN {renaming}"));
    }
}
