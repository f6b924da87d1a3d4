//! Giving a user's view another query, and other columns.

use super::{ddl, hand_over};
use crate::error::Error;
use crate::pg::edit::as_portable_text;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, text};

pub fn column_names(view: Oid) -> Vec<String> {
    (1..=relation::column_count(view) as i16)
        .map(|number| relation::column_name(view, number))
        .collect()
}

/// The other views whose queries name a relation.
pub fn readers(relation: Oid) -> Vec<Oid> {
    const READERS: &str = "SELECT DISTINCT ev_class FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid JOIN pg_class ON pg_class.oid = ev_class
        WHERE (classid, refclassid, refobjid) = ('pg_rewrite'::regclass, 'pg_class'::regclass, $1)
          AND ev_class <> $1 AND relkind = 'v' AND rulename = '_RETURN' ORDER BY 1";
    sql(READERS).bind(relation).column()
}

/// Gives a relation a name of no use, so that another can have its own.
pub fn set_aside(relation: Oid) {
    ddl(&format!(
        "ALTER TABLE {} RENAME TO strata_replaced_{}",
        relation::qualified_name(relation),
        relation.to_u32()
    ));
}

/// The options are those of `like`, which CREATE OR REPLACE would otherwise reset.
fn define(name: &str, like: Oid, columns: &[String], query: &str) {
    const OPTIONS: &str =
        "SELECT 'WITH (' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')'
        FROM pg_class, pg_options_to_table(reloptions) WHERE oid = $1";
    let options: String = sql(OPTIONS).bind(like).value().unwrap_or_default();
    let columns: Vec<String> = columns.iter().map(|column| text::quote(column)).collect();
    let columns =
        if columns.is_empty() { String::new() } else { format!("({})", columns.join(", ")) };
    ddl(&format!("CREATE OR REPLACE VIEW {name} {columns} {options} AS {query}"));
}

/// The view's columns become `columns`. Where it loses one, which PostgreSQL cannot do, a new view
/// takes its place, its rights and its readers, and it joins `replaced`, for the caller to drop.
/// Readers among `replaced` and `left` are left alone. Returns the view as it is afterwards.
pub fn replace(
    view: Oid,
    columns: &[String],
    query: &str,
    replaced: &mut Vec<Oid>,
    left: &[Oid],
) -> Oid {
    let (name, old_columns) = (relation::qualified_name(view), column_names(view));
    if columns.starts_with(&old_columns) {
        define(&name, view, columns, query);
        return view;
    }
    let mut readers = readers(view);
    readers.retain(|reader| !replaced.contains(reader) && !left.contains(reader));
    let (schema, plain_name) = (relation::schema(view), relation::name(view));
    let new = as_portable_text(|| {
        let text = |&reader: &Oid| {
            sql("SELECT pg_get_viewdef($1)").bind(reader).value::<String>().unwrap_or_default()
        };
        let queries: Vec<String> = readers.iter().map(text).collect();
        set_aside(view);
        define(&name, view, columns, query);
        let new = relation::find(schema, &plain_name).expect("the view was just created");
        for (&reader, query) in readers.iter().zip(queries) {
            repoint(reader, &query, view, new);
        }
        new
    });
    hand_over(&name, relation::owner(view).expect("the view is locked"));
    copy_rights_and_comments(view, new);
    replaced.push(view);
    new
}

/// `query` is the reader's own, in which the name of `old` now stands for `new`.
fn repoint(reader: Oid, query: &str, old: Oid, new: Oid) {
    const USED: &str = "SELECT DISTINCT attname::text FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid
        JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
        WHERE (classid, refclassid, ev_class, refobjid) = ('pg_rewrite'::regclass, 'pg_class'::regclass, $1, $2) ORDER BY 1";
    let used = |view: Oid| sql(USED).bind(reader).bind(view).column::<String>();
    let (before, kept) = (used(old), column_names(new));
    let refuse = || -> ! {
        let name =
            column_names(old).into_iter().find(|name| !kept.contains(name)).unwrap_or_default();
        Error::ColumnInUse { name, user: describe(reader) }.raise()
    };
    if !before.iter().all(|name| kept.contains(name)) {
        refuse();
    }
    define(&relation::qualified_name(reader), reader, &column_names(reader), query);
    // A list of aliases names columns by their positions, which have shifted.
    if used(new) != before {
        refuse();
    }
}

fn describe(view: Oid) -> String {
    use crate::catalog::{Rollup, RollupId, SCHEMA};
    let is_ours = relation::schema_name(relation::schema(view)) == SCHEMA;
    match RollupId::in_name(&relation::name(view)).filter(|_| is_ours).and_then(Rollup::find) {
        Some(rollup) => format!("rollup {}", relation::qualified_name(rollup.entry().view)),
        None => format!("view {}", relation::qualified_name(view)),
    }
}

fn copy_rights_and_comments(old: Oid, new: Oid) {
    const STATEMENTS: &str = "WITH kept (number, name, rights) AS (
            SELECT 0, NULL, relacl FROM pg_class WHERE oid = $1
            UNION ALL
            SELECT attnum, attname, attacl FROM pg_attribute
            WHERE attrelid = $1 AND attname IN (SELECT attname FROM pg_attribute WHERE attrelid = $2)
        )
        SELECT format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(name) || ')', $2::regclass,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
        FROM kept, aclexplode(rights)
        UNION ALL
        SELECT format('COMMENT ON %s %s%s IS %L', CASE number WHEN 0 THEN 'VIEW' ELSE 'COLUMN' END, $2::regclass, '.' || quote_ident(name), description)
        FROM kept JOIN pg_description ON (classoid, objoid, objsubid) = ('pg_class'::regclass, $1, number)";
    sql(STATEMENTS)
        .bind(old)
        .bind(new)
        .column::<String>()
        .iter()
        .for_each(|statement| ddl(statement));
}
