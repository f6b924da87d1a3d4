//! Replaces the query and columns of a user's view, keeping its privileges and dependent views.

use crate::catalog::feeds::Feed;
use crate::catalog::{self, RollupId, SCHEMA};
use crate::error::Error;
use crate::own_ddl::{self, ddl, ddl_by, hand_over};
use crate::pg::edit::as_portable_text;
use crate::pg::lock::{self, Mode};
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, text};
use crate::rollup::Rollup;
use strata_core::sql::Ident;

pub fn column_names(view: Oid) -> Vec<String> {
    (1..=relation::column_count(view) as i16)
        .map(|number| relation::column_name(view, number))
        .collect()
}

/// Returns the numbers and names of a table's columns, skipping dropped ones.
pub fn live_column_names(table: Oid) -> Vec<(i16, String)> {
    const COLUMNS: &str = "SELECT attnum::integer, attname::text FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY 1";
    sql(COLUMNS).bind(table).rows(|row| (row.get::<i32>(0) as i16, row.get(1)))
}

pub fn require_new_column(view: Oid, name: &str) {
    if name.is_empty() {
        Error::invalid("a column needs a name", "Give one that is not empty.").raise();
    }
    if relation::column_number(view, name).is_some() {
        Error::ColumnTaken { name: name.to_owned(), view }.raise();
    }
}

/// Returns a column's position, counting from zero.
pub fn position_of(view: Oid, name: &str) -> usize {
    let number = relation::column_number(view, name);
    number.unwrap_or_else(|| Error::NoSuchColumn { name: name.to_owned(), view }.raise()) as usize
        - 1
}

/// The other views whose queries name a relation.
pub fn readers(relation: Oid) -> Vec<Oid> {
    const READERS: &str = "SELECT DISTINCT ev_class FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid JOIN pg_class ON pg_class.oid = ev_class
        WHERE (classid, refclassid, refobjid) = ('pg_rewrite'::regclass, 'pg_class'::regclass, $1)
          AND ev_class <> $1 AND relkind = 'v' AND rulename = '_RETURN' ORDER BY 1";
    sql(READERS).bind(relation).column()
}

/// Whether anything but its own rule would keep a view from being dropped.
pub fn has_dependents(view: Oid) -> bool {
    const DEPENDS: &str = "SELECT true FROM pg_depend
        WHERE deptype = 'n' AND (refclassid = 'pg_class'::regclass AND refobjid = $1 OR refclassid = 'pg_type'::regclass
                                 AND refobjid IN (SELECT unnest(ARRAY[oid, typarray]) FROM pg_type WHERE typrelid = $1))
          AND (classid, objid) NOT IN (SELECT tableoid, oid FROM pg_rewrite WHERE ev_class = $1) LIMIT 1";
    sql(DEPENDS).bind(view).value() == Some(true)
}

/// Renames a relation out of the way, so that another can take its name.
pub fn set_aside(relation: Oid) {
    ddl(&format!(
        "ALTER TABLE {} RENAME TO strata_replaced_{}",
        relation::qualified_name(relation),
        relation.to_u32()
    ));
}

/// Creates or replaces a view with the options of `like`, which CREATE OR REPLACE would otherwise reset.
fn define(name: &Ident, like: Oid, columns: &[String], query: &str) {
    const OPTIONS: &str =
        "SELECT 'WITH (' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')'
        FROM pg_class, pg_options_to_table(reloptions) WHERE oid = $1 AND relkind = 'v'";
    let options: String = sql(OPTIONS).bind(like).value().unwrap_or_default();
    let columns =
        if columns.is_empty() { String::new() } else { format!("({})", text::quote_all(columns)) };
    ddl(&format!("CREATE OR REPLACE VIEW {name} {columns} {options} AS {query}"));
}

/// Gives a view a new query and `columns`, and returns its OID afterwards. CREATE OR REPLACE cannot drop a column or
/// change its type, so in that case a new view takes over the name, privileges and dependent views, and the old one is
/// added to `replaced` for the caller to drop. Dependent views in `replaced` or `left` are left alone.
pub fn replace(
    view: Oid,
    columns: &[String],
    query: &str,
    replaced: &mut Vec<Oid>,
    left: &[Oid],
) -> Oid {
    let (name, old_columns) = (relation::qualified_name(view), column_names(view));
    let has_same_types = || keeps_types(view, Query::of(query, None));
    if columns.starts_with(&old_columns) && role::run_as(role::SYSTEM, has_same_types) {
        define(&name, view, columns, query);
        return view;
    }
    let mut readers = readers(view);
    readers.retain(|reader| !replaced.contains(reader) && !left.contains(reader));
    replaced.push(view);
    take_place(view, columns, query, &readers, || set_aside(view))
}

/// Whether the query's first columns have the same types as the view's.
fn keeps_types(view: Oid, query: Query) -> bool {
    let old = Query::of_view(view).map(Query::targets).unwrap_or_default();
    let mut pairs = old.into_iter().filter(|old| old.is_output).zip(query.targets());
    pairs.all(|(old, new)| old.expr.has_type_of(new.expr))
}

/// Creates a view in place of `old`, with its name, owner, privileges, defaults and comments, and
/// points `readers` at it. `move_away` must free the name.
pub fn take_place(
    old: Oid,
    columns: &[String],
    query: &str,
    readers: &[Oid],
    move_away: impl FnOnce(),
) -> Oid {
    let (name, schema, plain_name) =
        (relation::qualified_name(old), relation::schema(old), relation::name(old));
    let new = as_portable_text(|| {
        let text = |&reader: &Oid| {
            sql("SELECT pg_get_viewdef($1)").bind(reader).value::<String>().unwrap_or_default()
        };
        let queries: Vec<String> = readers.iter().map(text).collect();
        move_away();
        define(&name, old, columns, query);
        let new = relation::find(schema, &plain_name).expect("the view was just created");
        for (&reader, query) in readers.iter().zip(queries) {
            repoint(reader, &query, old, new);
        }
        new
    });
    hand_over(&name, relation::owner(old).expect("the relation is locked"));
    as_portable_text(|| copy_attachments(old, new));
    catalog::follow_replacement(old, new);
    new
}

/// Points the view `reader` at `new` by reparsing its own `query`, in which the name of `old` now means `new`.
pub fn repoint(reader: Oid, query: &str, old: Oid, new: Oid) {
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
    // Parsing a constant can run the checks of a domain, so it is done with the rights of the view's owner.
    lock::relation(reader, Mode::AccessExclusive);
    let owner = relation::owner(reader).expect("the view is locked");
    role::run_as(owner, || {
        let parsed = Query::of(query, None);
        if !keeps_types(reader, parsed) {
            Error::Explained {
                code: pgrx::PgSqlErrorCode::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
                message: format!("{} would get a column of another type", describe(reader)),
                hint: "Drop it first, and create it again afterwards.".into(),
            }
            .raise();
        }
        parsed.store_in(reader);
    });
    // A column alias list goes by position, so the same text may now select other columns.
    if used(new) != before {
        refuse();
    }
}

pub fn describe(view: Oid) -> String {
    if let Some(feed) = Feed::of_view(view) {
        return format!("feed \"{}\"", feed.name);
    }
    let is_ours = relation::schema_name(relation::schema(view)) == SCHEMA;
    match RollupId::in_name(&relation::name(view)).filter(|_| is_ours).and_then(Rollup::find) {
        Some(rollup) => format!(
            "rollup {}",
            relation::qualified_name(catalog::inner::shown_view(rollup.entry().view))
        ),
        None => format!("view {}", relation::qualified_name(view)),
    }
}

fn copy_attachments(old: Oid, new: Oid) {
    const STATEMENTS: &str = "WITH kept (number, name, rights) AS (
            SELECT 0, NULL, relacl FROM pg_class WHERE oid = $1
            UNION ALL
            SELECT attnum, attname, attacl FROM pg_attribute
            WHERE attrelid = $1 AND attnum > 0 AND attname IN (SELECT attname FROM pg_attribute WHERE attrelid = $2)
        )
        SELECT format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(name) || ')', $2::regclass,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
        FROM kept, aclexplode(rights)
        UNION ALL
        SELECT format('COMMENT ON %s %s%s IS %L', CASE number WHEN 0 THEN 'VIEW' ELSE 'COLUMN' END, $2::regclass, '.' || quote_ident(name), description)
        FROM kept JOIN pg_description ON (classoid, objoid, objsubid) = ('pg_class'::regclass, $1, number)";
    const DEFAULTS: &str = "SELECT format('ALTER VIEW %s ALTER %I SET DEFAULT %s', $2::regclass, attname, pg_get_expr(adbin, adrelid))
        FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE adrelid = $1 AND attname IN (SELECT attname FROM pg_attribute WHERE attrelid = $2)";
    let owner = relation::owner(new).expect("the view is new");
    let run_all = |query: &str| {
        let statements = sql(query).bind(old).bind(new).column::<String>();
        statements.iter().for_each(|statement| ddl_by(owner, statement));
    };
    run_all(STATEMENTS);
    own_ddl::locally(|| run_all(DEFAULTS));
}
