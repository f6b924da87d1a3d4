//! Row security on a source. A rollup stores every row's group, and its view applies the reader's
//! policies to the group keys.

use crate::catalog::{self, Entry, Part, Rollup};
use crate::define::{ddl, views};
use crate::error::Error;
use crate::merge::positional_name;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::lock::{self, Mode};
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::transaction::{self, Failure};
use crate::pg::{Oid, policy, relation, role, setting};

sql_function!(strata_is_visible_support, |call| simplify(call).unwrap_or_else(Opaque::no_row));
sql_function!(strata_is_visible, |_| -> bool { Error::NotByHand("is_visible").raise() });

sql_function!(strata_refuse_reader, |_| -> bool { Error::GuardedPart.raise() });

/// A function takes at most 100 arguments.
const MOST_KEYS: usize = 96;

const HIDDEN: &str = "it failed with an error that could quote a row; the server's log has it";

/// For the view's WHERE clause. The planner replaces it with the policies, or with nothing.
pub fn condition(rollup: &Rollup) -> String {
    let outputs: Vec<String> =
        rollup.definition.grouping().take(1 + MOST_KEYS).map(positional_name).collect();
    format!(
        "strata_internal.is_visible('{}'::regclass, {})",
        rollup.id.qualified(Part::Definition),
        outputs.join(", ")
    )
}

/// For each key, the column of the raw table that it is, through any rollups between.
fn raw_columns(rollup: &Rollup) -> Vec<Option<i16>> {
    let own = rollup.definition.keys.iter().take(MOST_KEYS).map(|key| key.source_column);
    let Some(below) = below(rollup) else { return own.collect() };
    let columns = raw_columns(&below);
    let through = |column: i16| {
        *columns
            .get(below.definition.keys.iter().position(|key| key.output + 1 == column as usize)?)?
    };
    own.map(|column| through(column?)).collect()
}

/// Also where a restore has not registered it yet.
fn below(rollup: &Rollup) -> Option<Rollup> {
    rollup.below().or_else(|| Rollup::shown_by(rollup.definition.source()))
}

fn raw_table(rollup: &Rollup) -> Oid {
    std::iter::successors(Some(rollup.clone()), below)
        .last()
        .map_or(Oid::INVALID, |bottom| bottom.definition.source())
}

fn simplify(call: &Call) -> Option<Opaque> {
    let mut request = call.simplification()?;
    let rollup = Rollup::of_part(request.arguments().first()?.constant()??.get(), Part::Definition);
    let table = raw_table(&rollup);
    request.depend_on(table);
    if !relation::has_row_security(table) {
        return Some(request.always_true());
    }
    // The reader need not be able to name the table.
    let query = role::run_as(role::SYSTEM, || {
        Query::of(&format!("SELECT FROM {}", relation::qualified_name(table)), None)
    });
    let (keys, columns) = (request.arguments().get(2..)?.to_vec(), raw_columns(&rollup));
    Some(request.policies_of(query, |column| {
        let key =
            columns.iter().position(|&known| known == Some(column)).and_then(|at| keys.get(at));
        *key.filter(|key| key.type_oid() == relation::column_type(table, column))
            .unwrap_or_else(|| refuse_column(&rollup, table, None, column))
    }))
}

fn refuse_column(rollup: &Rollup, table: Oid, policy: Option<&str>, column: i16) -> ! {
    let policy = policy.map_or("policy".into(), |name| format!("policy \"{name}\""));
    let used = if column > 0 {
        format!("column \"{}\"", relation::column_name(table, column))
    } else {
        "the whole row or a system column".into()
    };
    let view = rollup.view_name();
    Error::unsupported(
        format!("row-level security {policy} on \"{}\" uses {used}, which is not a group key of rollup \"{view}\"", relation::name(table)),
        "A rollup can apply only policies on columns that it and all its levels group by, such as a tenant id.",
    )
    .raise()
}

/// The pending rows are computed with all tenants' rows, which an error could quote.
pub fn discreetly<R>(rollup: &Rollup, compute: impl FnOnce() -> R) -> R {
    let table = raw_table(rollup);
    if !relation::has_row_security(table) || !policy::applies(table) {
        return compute();
    }
    transaction::with_wording(Failure::is_about_rows, compute, |_| {
        (
            format!("the query of rollup \"{}\" fails on some rows", rollup.view_name()),
            "Its owner can see the error with REFRESH MATERIALIZED VIEW.".into(),
        )
    })
}

/// An error's message, to be kept where a member of `pg_read_all_data` can read it.
pub fn redacted(rollup: &Rollup, message: &str) -> String {
    if !relation::has_row_security(raw_table(rollup)) {
        return message.into();
    }
    let name = rollup.view_name();
    format!(
        "the query of rollup \"{name}\" fails; its owner can see why with REFRESH MATERIALIZED VIEW"
    )
}

/// As `redacted`, for a policy on a source or on a rollup.
pub fn redacted_for(relation: Oid, message: &str) -> String {
    let table = Rollup::of_view(relation).map_or(relation, |rollup| raw_table(&rollup));
    if relation::has_row_security(table) { HIDDEN.into() } else { message.into() }
}

/// For the errors that were recorded before the table had row security.
fn redact_errors(rollup: &Rollup) {
    const REDACT: &str = "WITH faults AS (UPDATE strata_internal.fault SET message = $2 WHERE rollup_id = $1 AND message IS NOT NULL),
             runs AS (UPDATE strata_internal.job_run SET error = $2 WHERE rollup_id = $1 AND error IS NOT NULL),
             jobs AS (UPDATE strata_internal.job SET last_error = $2 WHERE rollup_id = $1 AND last_error IS NOT NULL)
        UPDATE strata_internal.chore SET last_error = $3 FROM strata_internal.rollup
        WHERE rollup.id = $1 AND relation IN (view, source) AND last_error IS NOT NULL";
    if Entry::of(rollup.id, None).is_some() {
        sql(REDACT).bind(rollup.id).bind(redacted(rollup, "")).bind(HIDDEN).run();
    }
}

/// What is stored must not depend on a policy.
pub fn require_owner_sees_all(rollup: &Rollup) {
    require_sight(rollup, raw_table(rollup));
}

fn is_owner_filtered(rollup: &Rollup, table: Oid) -> bool {
    relation::has_row_security(table)
        && role::with_identity(rollup.owner, || policy::applies(table))
}

/// Whether its owner, and those of the rollups below, may read all that their queries do.
pub fn is_readable_by_owner(rollup: &Rollup) -> bool {
    rollup.and_below().all(|rollup| {
        rollup.may_read_source()
            && rollup.definition.tables.iter().all(|table| rollup.may_read(table))
            && !is_owner_filtered(&rollup, raw_table(&rollup))
    })
}

fn require_sight(rollup: &Rollup, table: Oid) {
    if is_owner_filtered(rollup, table) {
        Error::unsupported(
            format!("\"{}\" has row-level security, which applies to the owner of rollup \"{}\"", relation::name(table), rollup.view_name()),
            "A rollup stores all rows' groups. Give it to the table's owner, or to a role with BYPASSRLS.",
        )
        .raise();
    }
}

/// A member of `pg_read_all_data` may select from any relation, and is held back by row security alone.
/// So while the raw table has that, the parts fail for all but their owner and those who bypass it.
/// They fail, and do not look empty, so that no dump silently lacks their rows.
pub fn guard_part(rollup: &Rollup, part: Oid) {
    const IS_INVOKED: &str =
        "SELECT true FROM pg_class WHERE oid = $1 AND 'security_invoker=true' = ANY (reloptions)";
    let (name, is_wanted) =
        (relation::qualified_name(part), relation::has_row_security(raw_table(rollup)));
    if relation::kind(part) == Some(relation::Kind::View) {
        if is_wanted && sql(IS_INVOKED).bind(part).value() != Some(true) {
            ddl(&format!("ALTER VIEW {name} SET (security_invoker = true)"));
        }
    } else if is_wanted != relation::has_row_security(part) {
        lock::politely(&[part], &[], Mode::Exclusive);
        let statement = match is_wanted {
            true => format!(
                "ALTER TABLE {name} ENABLE ROW LEVEL SECURITY; CREATE POLICY guard ON {name} USING (strata_internal.refuse_reader())"
            ),
            false => format!("ALTER TABLE {name} DISABLE ROW LEVEL SECURITY"),
        };
        ddl(&format!("DROP POLICY IF EXISTS guard ON {name}; {statement}"));
    }
}

pub fn guard_parts(rollup: &Rollup) {
    const CHUNKS: &str = "SELECT inhrelid FROM pg_inherits WHERE inhparent = $1";
    let Some(storage) = rollup.id.find(Part::Storage).filter(|_| catalog::is_up_to_date()) else {
        return;
    };
    // A dump brings its own guards. One of 0.1.0 gets them when it is converted.
    if setting::is_replaying_dump() && !rollup.base_id().is_ready() {
        return;
    }
    if relation::has_row_security(raw_table(rollup)) || relation::has_row_security(storage) {
        if !relation::has_row_security(storage) {
            redact_errors(rollup);
        }
        let parts = [Part::Definition, Part::Query].into_iter().chain(Part::WITH_ROWS);
        let parts = parts.filter_map(|part| rollup.id.find(part));
        parts.chain(sql(CHUNKS).bind(storage).column()).for_each(|part| guard_part(rollup, part));
    }
}

/// For a scan of the foreign table itself, which can have no policy. `reader` is whose rights reach it.
pub fn require_unfiltered(rollup: &Rollup, reader: Oid) {
    let is_filtered = || !role::has_rights_of(rollup.owner) && policy::applies(raw_table(rollup));
    if reader != rollup.owner && role::with_identity(reader, is_filtered) {
        Error::GuardedPart.raise();
    }
}

/// Refuses policies that a rollup, its levels or those above could not apply, and makes their views barriers.
pub fn follow(rollup: &Rollup) {
    let table = raw_table(rollup);
    lock::relation(table, Mode::Read);
    let bases =
        rollup.base().all_above().into_iter().filter_map(Rollup::find).chain([rollup.base()]);
    let members: Vec<Rollup> = bases.flat_map(|base| base.and_levels(None)).collect();
    members.iter().for_each(guard_parts);
    if !relation::has_row_security(table) {
        return;
    }
    const POLICIES: &str = "SELECT polname::text, polqual::text FROM pg_policy WHERE polrelid = $1 AND polcmd IN ('r', '*') AND polqual IS NOT NULL ORDER BY 1";
    let policies = sql(POLICIES)
        .bind(table)
        .rows(|row| (row.get::<String>(0), policy::columns_in(&row.get::<String>(1))));
    for member in members {
        require_sight(&member, table);
        let keys = raw_columns(&member);
        for (name, columns) in &policies {
            if let Some(&column) = columns.iter().find(|&&column| !keys.contains(&Some(column))) {
                refuse_column(&member, table, Some(name), column);
            }
        }
        // Or a reader's own function would be shown rows before the policies have dropped them.
        const OPEN: &str = "SELECT oid FROM pg_class WHERE oid = ANY ($1) AND NOT EXISTS (
            SELECT FROM pg_options_to_table(reloptions) WHERE CASE option_name WHEN 'security_barrier' THEN option_value::boolean END)";
        for view in sql(OPEN).bind(views::readers(member.id.oid(Part::Live))).column() {
            ddl(&format!("ALTER VIEW {} SET (security_barrier)", relation::qualified_name(view)));
        }
    }
}
