//! Building a rollup's relations, and keeping them in step with its view.

use super::{ddl, ddl_by, hand_over, views};
use crate::catalog::{Part, Rollup, RollupId, late};
use crate::error::{self, Error};
use crate::merge::positional_name;
use crate::pg::datum::Row;
use crate::pg::lock::Mode;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, table, text, types};
use crate::{read, refresh};

/// The declaration of each of a relation's columns, as `declare` makes it from its position and type.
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

/// The declarations of the outputs, under the given names.
pub fn columns(rollup: &Rollup, names: &[String]) -> Vec<String> {
    let numbers: Vec<i16> = (1..=names.len() as i16).collect();
    declarations(rollup.id.oid(Part::Definition), &numbers, |output, _, kind| {
        format!("{} {kind}", text::quote(&names[output]))
    })
}

/// Everything but the views. `indexed` says which outputs get a group index.
pub fn build(rollup: &Rollup, indexed: impl Fn(usize) -> bool) {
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
    if !rollup.is_level() {
        build_for_capture(rollup);
    }
    hand_over_parts(rollup, rollup.owner);
}

pub fn build_live(rollup: &Rollup, names: &[String]) {
    let (live, columns) = (rollup.id.qualified(Part::Live), columns(rollup, names).join(", "));
    ddl(&format!("CREATE FOREIGN TABLE {live} ({columns}) SERVER strata_live"));
}

pub fn groups_index(rollup: &Rollup) -> String {
    format!("{}_groups", rollup.id.name(Part::Storage))
}

pub fn index_groups(rollup: &Rollup) {
    let storage = refresh::storage::keyed(rollup, &Default::default(), None);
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
    build_late(rollup);
}

pub fn build_late(rollup: &Rollup) {
    let id = rollup.id;
    if rollup.definition.copies_late_rows() {
        let (source, late) = (rollup.definition.source_table(), id.qualified(Part::Late));
        let numbers: Vec<i16> = source.used_columns.iter().map(|&(number, _)| number).collect();
        let columns = declarations(source.oid, &numbers, |place, type_oid, kind| {
            let base = types::base_type(type_oid);
            format!(
                "{} {}",
                positional_name(place),
                if base == type_oid { kind } else { types::spelling(base) }
            )
        })
        .join(", ");
        // Vacuum would lock writers out to truncate it.
        ddl(&format!(
            "CREATE TABLE {late} (tick bigint NOT NULL, {columns}) USING heap
                 WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off);
             ALTER TABLE {late} REPLICA IDENTITY FULL; CREATE INDEX {} ON {late} (tick)",
            late::index_name(id)
        ));
    }
}

pub fn hand_over_parts(rollup: &Rollup, owner: Oid) {
    const CHUNKS: &str = "SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = $1";
    let chunks: Vec<String> = sql(CHUNKS).bind(rollup.id.oid(Part::Storage)).column();
    let parts = Part::OF_ROLLUP.into_iter().filter(|&part| rollup.id.find(part).is_some());
    for part in parts.map(|part| rollup.id.qualified(part)).chain(chunks) {
        hand_over(&part, owner);
    }
}

/// A number that nothing has.
pub fn fresh_id() -> RollupId {
    let next = || {
        RollupId::new(
            sql("SELECT nextval('strata_internal.serial')::integer").value().unwrap_or_default(),
        )
    };
    // A script that resets all sequences would have numbers handed out twice.
    const CATCH_UP: &str = "SELECT setval('strata_internal.serial', max(id)) FROM (
            SELECT id FROM strata_internal.rollup UNION ALL SELECT id FROM strata_internal.job UNION ALL SELECT id FROM strata_internal.chore
            UNION ALL SELECT id FROM strata_internal.author_path
        ) AS taken HAVING max(id) >= (SELECT last_value + is_called::integer FROM strata_internal.serial)";
    if crate::catalog::is_up_to_date() {
        sql(CATCH_UP).run();
    }
    // A restore without data leaves parts whose numbers the sequence does not know.
    std::iter::repeat_with(next)
        .find(|id| [Part::Storage, Part::Feed].into_iter().all(|part| id.find(part).is_none()))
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
    let view = relation::qualify(schema, name);
    let is_internal = relation::schema_name(schema) == crate::catalog::SCHEMA;
    ddl_by(
        if is_internal { role::SYSTEM } else { rollup.owner },
        &format!("CREATE VIEW {view} ({}) AS {query}", text::quote_all(columns)),
    );
    if is_internal {
        hand_over(&view, rollup.owner);
    }
    relation::find(schema, name).expect("the view was just created")
}

/// Gives the parts and the levels the view's owner, and the hypertable the view's column names.
pub fn follow_view(rollup: &Rollup, view: Oid) {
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
        for member in rollup.and_levels(None) {
            // Its own view and its state views.
            for reader in views::readers(member.id.oid(Part::Live))
                .into_iter()
                .filter(|&reader| relation::owner(reader) == Some(rollup.owner))
            {
                ddl(&format!(
                    "ALTER VIEW {} OWNER TO {}",
                    relation::qualified_name(reader),
                    role::quoted_name(owner)
                ));
            }
            hand_over_parts(&member, owner);
        }
        if !read::security::is_readable_by_owner(&Rollup::get(rollup.id)) {
            let (name, owner) = (relation::name(view), role::quoted_name(owner));
            error::warning(
                format!(
                    "rollup \"{name}\" can be neither read nor refreshed until its new owner may read its tables"
                ),
                format!("Grant {owner} SELECT on them, and USAGE on their schemas."),
            );
        }
    }
    for output in 0..relation::column_count(view) {
        let wanted = relation::column_name(view, output as i16 + 1);
        if rollup.stored_name(output) == wanted {
            continue;
        }
        refresh::lock(rollup.base_id()).acquire(Mode::Exclusive);
        // An unselected column that has the wanted name gives it up first.
        if let Some(other) = relation::column_number(rollup.id.oid(Part::Live), &wanted) {
            let free: String =
                sql("SELECT 'strata_' || md5(random()::text)").value().unwrap_or_default();
            rename_column(rollup, other as usize - 1, &free);
        }
        let old = rollup.stored_name(output);
        rename_column(rollup, output, &wanted);
        rename_in_levels(rollup, output, &old, &wanted);
    }
}

/// Levels and state views follow a new name, where they have the old one and the new one is free.
fn rename_in_levels(rollup: &Rollup, output: usize, old: &str, new: &str) {
    let rename = |view: Oid| {
        if relation::column_number(view, old).is_some()
            && relation::column_number(view, new).is_none()
        {
            let (old, new) = (text::quote(old), text::quote(new));
            ddl(&format!("ALTER VIEW {} RENAME {old} TO {new}", relation::qualified_name(view)));
        }
    };
    views::readers(rollup.id.oid(Part::Live)).into_iter().for_each(rename);
    for level in rollup.base().levels(None) {
        let own = level.definition.output_like(&rollup.definition, output);
        if level.definition.ancestors.last() == Some(&rollup.id)
            && own.is_some_and(|own| level.stored_name(own) == old)
        {
            rename(level.entry().view);
            follow_view(&level, level.entry().view);
        }
    }
}

fn rename_column(rollup: &Rollup, output: usize, name: &str) {
    let (old, new) = (text::quote(&rollup.stored_name(output)), text::quote(name));
    for part in [Part::Storage, Part::Live] {
        ddl(&format!(
            "ALTER {} {} RENAME COLUMN {old} TO {new}",
            part.keyword(),
            rollup.id.qualified(part)
        ));
    }
}
