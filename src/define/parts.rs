//! Building a rollup's relations, and keeping them in step with its view.

use super::{ddl, ddl_by, hand_over};
use crate::catalog::{Part, Rollup, RollupId, late};
use crate::error::Error;
use crate::merge::positional_name;
use crate::pg::datum::Row;
use crate::pg::lock::Mode;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, table, text, types};
use crate::refresh;

/// The declaration of each of a relation's columns, as `declare` makes it from its position and type.
fn declarations(
    relation: Oid,
    columns: &[i16],
    declare: impl Fn(usize, Oid, String) -> String,
) -> String {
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
        .join(", ")
}

/// Everything but the views. `indexed` says which outputs get a group index.
pub fn build(rollup: &Rollup, indexed: impl Fn(usize) -> bool) {
    let (id, definition) = (rollup.id, &rollup.definition);
    let name_of = |output: usize| text::quote(&definition.names[output]);
    let numbers: Vec<i16> = (1..=definition.output_count() as i16).collect();
    let columns = declarations(id.oid(Part::Definition), &numbers, |output, _, kind| {
        format!("{} {kind}", name_of(output))
    });
    let (storage, bucket) = (id.qualified(Part::Storage), name_of(definition.bucket_output));

    ddl(&format!("CREATE TABLE {storage} ({columns}) PARTITION BY RANGE ({bucket})"));
    let hash = refresh::storage::group_hash(definition, &name_of).map(|hash| format!(", {hash}"));
    ddl(&format!(
        "CREATE INDEX {}_groups ON {storage} ({bucket}{})",
        id.name(Part::Storage),
        hash.unwrap_or_default()
    ));
    for key in definition.keys.iter().filter(|key| key.is_sortable && indexed(key.output)) {
        ddl(&format!("CREATE INDEX ON {storage} ({}, {bucket})", name_of(key.output)));
    }
    ddl(&format!(
        "CREATE FOREIGN TABLE {} ({columns}) SERVER strata_live",
        id.qualified(Part::Live)
    ));
    if !rollup.is_level() {
        build_for_capture(rollup);
    }
    hand_over_parts(rollup, rollup.owner);
}

fn build_for_capture(rollup: &Rollup) {
    let id = rollup.id;
    ddl(&format!("CREATE SEQUENCE {} MINVALUE {}", id.qualified(Part::Fence), i64::MIN));
    table::set_sequence(id.oid(Part::Fence), i64::MIN);
    ddl(&format!(
        "CREATE MATERIALIZED VIEW {} AS SELECT true AS ready WITH NO DATA",
        id.qualified(Part::Ready)
    ));
    if rollup.definition.copies_late_rows() {
        let (source, late) = (rollup.definition.source_table(), id.qualified(Part::Late));
        let numbers: Vec<i16> = source.used_columns.iter().map(|&(number, _)| number).collect();
        let columns = declarations(source.oid, &numbers, |place, type_oid, kind| {
            let base = types::base_type(type_oid);
            format!(
                "{} {}",
                positional_name(place),
                if base == type_oid { kind } else { types::name(base) }
            )
        });
        // Vacuum would lock writers out to truncate it.
        ddl(&format!(
            "CREATE TABLE {late} (tick bigint NOT NULL, {columns}) USING heap
                 WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off);
             ALTER TABLE {late} REPLICA IDENTITY FULL; CREATE INDEX {} ON {late} (tick)",
            late::index_name(id)
        ));
    }
}

fn hand_over_parts(rollup: &Rollup, owner: Oid) {
    const CHUNKS: &str = "SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = $1";
    let chunks: Vec<String> = sql(CHUNKS).bind(rollup.id.oid(Part::Storage)).column();
    let parts = Part::ALL.into_iter().filter(|&part| rollup.id.find(part).is_some());
    for part in parts.map(|part| rollup.id.qualified(part)).chain(chunks) {
        hand_over(&part, owner);
    }
}

/// A number that no rollup has.
pub fn fresh_id() -> RollupId {
    let next = || {
        RollupId::new(
            sql("SELECT nextval('strata_internal.serial')::integer").value().unwrap_or_default(),
        )
    };
    // A restore without data leaves parts whose numbers the sequence does not know.
    std::iter::repeat_with(next)
        .find(|id| id.find(Part::Definition).is_none())
        .expect("the numbers never end")
}

/// As its owner, so that it gets the owner's default privileges.
pub fn build_view(
    rollup: &Rollup,
    schema: Oid,
    name: &str,
    columns: &[String],
    query: &str,
) -> Oid {
    let quoted: Vec<String> = columns.iter().map(|column| text::quote(column)).collect();
    let qualifier = text::quote(&relation::schema_name(schema));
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

/// Gives the parts and the levels the view's owner, and the hypertable the view's column names.
pub fn follow_view(rollup: &Rollup, view: Oid) {
    let storage = rollup.id.qualified(Part::Storage);
    if let Some(owner) = relation::owner(view).filter(|&owner| owner != rollup.owner) {
        if rollup.is_level() {
            let base = relation::qualified_name(rollup.base().entry().view);
            Error::unsupported(
                "a level has the owner of its base",
                format!("Change the owner of {base}."),
            )
            .raise();
        }
        refresh::lock(rollup.id).acquire(Mode::Exclusive);
        hand_over_parts(rollup, owner);
        for level in rollup.levels(None) {
            ddl(&format!(
                "ALTER VIEW {} OWNER TO {}",
                relation::qualified_name(level.entry().view),
                role::quoted_name(owner)
            ));
            hand_over_parts(&level, owner);
        }
    }
    // An unselected column that has the wanted name gives it up first.
    const RENAMED: &str = "SELECT format('%I TO %I', stored.attname,
            CASE stored.attnum WHEN shown.attnum THEN shown.attname ELSE 'strata_' || md5(random()::text) END)
        FROM pg_attribute AS shown JOIN pg_attribute AS stored
            ON (shown.attnum = stored.attnum) <> (shown.attname = stored.attname) AND stored.attnum > 0
        WHERE shown.attrelid = $1 AND stored.attrelid = $2::regclass ORDER BY stored.attnum DESC";
    for renaming in sql(RENAMED).bind(view).bind(storage.as_str()).column::<String>() {
        refresh::lock(rollup.base_id()).acquire(Mode::Exclusive);
        ddl(&format!("ALTER TABLE {storage} RENAME COLUMN {renaming}"));
    }
}
