//! Replacing a table with an aggregating table or a stream.

use super::rules::Rule;
use super::view::{self, Column};
use super::{Aggregating, sums, triggers};
use crate::catalog::{self, Part, RollupId, SCHEMA, jobs, recipe};
use crate::error::{self, Error};
use crate::ingest::feed::Feed;
use crate::own_ddl::{ddl, ddl_by, hand_over};
use crate::pg::datum::Row;
use crate::pg::lock::{self, Mode};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, routine, snapshot, text, transaction, types};
use crate::rollup;
use crate::storage::views;

/// Puts an aggregating table with these rules, columns and key in the place of a table.
pub type Replace = fn(Oid, Vec<Rule>, &[Column], &[String]) -> Aggregating;

/// Replaces a table with an aggregating table, and returns the view. `merge` is a JSON object of rules.
pub fn table(table: Oid, key_names: Vec<Option<String>>, merge: String, replace: Replace) -> Oid {
    require_plain(table, &[]);
    let mut columns = view::columns_of(table);
    let key = key(key_names, table, &columns);
    require_unique_by(table, &key);
    let rules = rules(merge, table, &columns, &key);
    columns.iter_mut().zip(&rules).for_each(|(column, &rule)| column.widen_for(rule));
    let new = replace(table, rules, &columns, &key);
    jobs::add(new.view, jobs::Kind::Merge, "", None);
    recipe::save(new.id);
    new.view
}

pub fn replace_and_merge(
    table: Oid,
    rules: Vec<Rule>,
    columns: &[Column],
    key: &[String],
) -> Aggregating {
    let new = replace(table, rules, columns, &[]);

    let storage = new.id.qualified(Part::Storage);
    let count =
        format!("SELECT count(*), count(DISTINCT ROW({})) FROM {storage}", text::quote_all(key));
    let (rows, keys) = sql(&count)
        .by(new.owner())
        .first(|row| (row.get::<i64>(0), row.get::<i64>(1)))
        .unwrap_or_default();
    new.index(key);
    snapshot::with_latest(|snapshot| new.claim(rows, snapshot));
    if rows > keys {
        snapshot::with_latest(|snapshot| {
            new.unmerge_repeated_keys(snapshot);
            new.merge_all(snapshot);
        });
    }
    new
}

pub fn stream(table: Oid) -> Oid {
    let feeds = Feed::reading(table);
    let queries: Vec<Oid> = feeds.iter().map(Feed::view).collect();
    feeds.iter().for_each(Feed::drop_triggers);
    require_plain(table, &queries);
    require_unique_by(table, &[]);
    let has_rows = format!("SELECT EXISTS (TABLE {})", relation::qualified_name(table));
    if sql(&has_rows).by(role::current()).value() == Some(true) {
        Error::Explained {
            code: pgrx::PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            message: format!(
                "\"{}\" has rows, which a stream would not keep",
                relation::name(table)
            ),
            hint: "Create its feeds, which count them, and then TRUNCATE it.".into(),
        }
        .raise();
    }
    let stream = replace(table, Vec::new(), &view::columns_of(table), &queries);
    recipe::save(stream.id);
    stream.view
}

/// Checks that the current role may replace a table, and locks it.
pub fn lock_table(table: Oid) {
    transaction::require_writable(c"replacing a table");

    let check = || {
        let schema = relation::schema_name(relation::schema(table));
        if relation::kind(table) != Some(relation::Kind::Table)
            || schema == SCHEMA
            || routine::is_builtin(table)
        {
            Error::Explained {
                code: pgrx::PgSqlErrorCode::ERRCODE_WRONG_OBJECT_TYPE,
                message: format!("\"{}\" is not a plain table", relation::name(table)),
                hint:
                    "Name one that is not partitioned, and is no aggregating table or stream yet."
                        .into(),
            }
            .raise();
        }
        role::require_owner(table);
    };
    check();
    lock::trees_without_queueing(&[table], Mode::AccessExclusive);
    check();
}

/// Refuses a table with features or dependents that a view cannot have. The views in `readers` are exempt.
fn require_plain(table: Oid, readers: &[Oid]) {
    const DEPENDENT: &str = "SELECT ev_class, pg_describe_object(classid, objid, objsubid) FROM pg_depend AS outside
        LEFT JOIN pg_rewrite ON (classid, objid, rulename) = ('pg_rewrite'::regclass, pg_rewrite.oid, '_RETURN')
        WHERE (refclassid = 'pg_class'::regclass AND refobjid = $1 OR refclassid = 'pg_type'::regclass
               AND refobjid IN (SELECT unnest(ARRAY[oid, typarray]) FROM pg_type WHERE typrelid = $1))
          AND (deptype = 'n' OR classid = 'pg_publication_rel'::regclass) AND (ev_class = ANY ($2)) IS NOT TRUE
          AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, refobjid) = (outside.classid, outside.objid, $1)
                          AND deptype IN ('a', 'i') AND classid <> 'pg_publication_rel'::regclass)
        ORDER BY 1 LIMIT 1";
    let describe = |row: &Row| row.optional(0).map_or_else(|| row.get(1), views::describe);
    if let Some(dependent) = sql(DEPENDENT).bind(table).bind(readers.to_vec()).first(describe) {
        Error::HasDependent { table, dependent }.raise();
    }
    const FEATURE: &str = "SELECT CASE
            WHEN relpersistence <> 'p' THEN 'is unlogged or temporary'
            WHEN relrowsecurity OR EXISTS (SELECT FROM pg_policy WHERE polrelid = $1) THEN 'has row security'
            WHEN reloftype <> 0 OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = $1) THEN 'is a partition, a child or a typed table'
            WHEN EXISTS (SELECT FROM pg_constraint WHERE conrelid = $1 AND contype IN ('c', 'f', 'x')) THEN 'has a check, foreign key or exclusion constraint'
            WHEN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal) OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = $1) THEN 'has a trigger or a rule'
            WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = $1 AND NOT attisdropped AND (attidentity <> '' OR attgenerated <> ''))
                THEN 'has an identity or generated column'
            WHEN EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = $1) THEN 'is in a subscription'
        END FROM pg_class WHERE oid = $1";
    if let Some(feature) = sql(FEATURE).bind(table).value::<String>() {
        let construct = format!(
            "\"{}\" cannot be replaced with a view, because it {feature}",
            relation::name(table)
        );
        Error::unsupported(
            construct,
            "Use a table with only columns, defaults, NOT NULL and indexes.",
        )
        .raise();
    }
}

impl Aggregating {
    /// Called after CREATE INDEX, to refuse a unique index that is stricter than the key.
    pub fn check_indexes(&self) {
        require_unique_by(self.id.oid(Part::Storage), &self.key_names());
    }
}

/// Refuses any unique index that one row for each key would not satisfy.
fn require_unique_by(table: Oid, key: &[String]) {
    const STRICTER: &str = "SELECT indexrelid FROM pg_index WHERE indrelid = $1 AND indisunique AND (cardinality($2) = 0
        OR NOT ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = $1 AND attnum = ANY (indkey[:indnkeyatts - 1])) @> $2)";
    if let Some(index) = sql(STRICTER).bind(table).bind(key.to_vec()).value() {
        let construct = format!(
            "the unique index \"{}\" could not be kept, as writers do not see each other's rows",
            relation::name(index)
        );
        Error::unsupported(construct, "Only one that has all the columns of the key can be.")
            .raise();
    }
}

fn key(names: Vec<Option<String>>, table: Oid, columns: &[Column]) -> Vec<String> {
    let mut key: Vec<String> = Vec::new();
    for name in names {
        let name = name.unwrap_or_else(|| error::null_argument("a column of the key"));
        let Some(column) = columns.iter().find(|column| column.name == name) else {
            Error::NoSuchColumn { name, view: table }.raise()
        };
        if !types::is_groupable(column.declared.type_oid) {
            Error::TypeMismatch {
                problem: format!(
                    "column \"{name}\" of type {} cannot be a key",
                    types::name(column.declared.type_oid)
                ),
                hint: "Use a type that can be sorted and hashed, such as text or jsonb.".into(),
            }
            .raise();
        }
        key.extend((!key.contains(&name)).then_some(name));
    }
    if key.is_empty() {
        Error::invalid(
            "the key needs at least one column",
            "Name the columns that rows are merged by.",
        )
        .raise();
    }
    key
}

fn rules(json: String, table: Oid, columns: &[Column], key: &[String]) -> Vec<Rule> {
    if !json.starts_with('{') {
        Error::invalid("merge must be a JSON object", "Write it as '{\"hits\": \"sum\"}'.").raise();
    }
    let given: Vec<(String, String)> =
        sql("SELECT key, coalesce(value, 'null') FROM jsonb_each_text($1::jsonb)")
            .bind(json)
            .rows(|row| (row.get(0), row.get(1)));
    for (name, _) in given.iter().filter(|(name, _)| name != "*") {
        if key.contains(name) {
            Error::invalid(
                format!("column \"{name}\" is a key, and is not merged"),
                "Give it no rule.",
            )
            .raise();
        }
        if columns.iter().all(|column| column.name != *name) {
            Error::NoSuchColumn { name: name.clone(), view: table }.raise();
        }
    }
    let given_for =
        |name: &str| given.iter().find(|(known, _)| known == name).map(|(_, rule)| &**rule);
    let others = given_for("*").map(Rule::plain);
    let rule = |column: &Column| match key.contains(&column.name) {
        true => Rule::Key,
        false => {
            Rule::choose(&column.name, column.declared.type_oid, given_for(&column.name), others)
        }
    };
    columns.iter().map(rule).collect()
}

/// Replaces a table with a view. The table becomes the storage, and keeps its rows and indexes.
fn replace(table: Oid, rules: Vec<Rule>, columns: &[Column], readers: &[Oid]) -> Aggregating {
    rollup::require_local(table, "a stream, or an aggregating table that is not hash-distributed,");
    let (id, owner) = (catalog::fresh_id(), relation::owner(table).expect("the table is locked"));
    let (storage, late) = (id.qualified(Part::Storage), id.qualified(Part::Late));
    let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
    let view = views::take_place(table, &names, &view::query(id, &rules, columns), readers, || {
        move_inside(table, id);
        if let Some(steps) = sums::storage_steps(table, &rules, columns) {
            ddl_by(owner, &format!("ALTER TABLE {storage} {steps}"));
        }
        if !rules.is_empty() {
            // `vacuum_truncate` is off because truncating would block writers.
            ddl(&format!(
                "CREATE TABLE {late} (LIKE {storage}) USING heap
                     WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off);
                 ALTER TABLE {late} REPLICA IDENTITY FULL; ALTER TABLE {storage} REPLICA IDENTITY FULL"
            ));
            hand_over(&late, owner);
        }
    });
    hand_over(&storage, owner);
    let new = Aggregating::register(id, view, rules);
    triggers::create(view);
    new
}

/// Moves a table into `strata_internal`. Its indexes and sequences move too, and are renamed if their names clash.
fn move_inside(table: Oid, id: RollupId) {
    const COMPANIONS: &str = "SELECT indexrelid FROM pg_index WHERE indrelid = $1
        UNION SELECT objid FROM pg_depend WHERE (classid, refobjid, deptype) = ('pg_class'::regclass, $1, 'a')";
    let is_taken = |&companion: &Oid| catalog::find(&relation::name(companion)).is_some();
    for companion in sql(COMPANIONS).bind(table).column().into_iter().filter(is_taken) {
        ddl(&format!(
            "ALTER TABLE {} RENAME TO {}_{}",
            relation::qualified_name(companion),
            id.name(Part::Storage),
            companion.to_u32()
        ));
    }
    views::set_aside(table);
    ddl(&format!("ALTER TABLE {} SET SCHEMA {SCHEMA}", relation::qualified_name(table)));
    ddl(&format!(
        "ALTER TABLE {} RENAME TO {}",
        relation::qualified_name(table),
        id.name(Part::Storage)
    ));
}
