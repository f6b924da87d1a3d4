//! Routines that a user has under the names of the extension's own.

use crate::catalog;
use crate::error::Error;
use crate::own_ddl::ddl;
use crate::pg::call::{Call, sql_function};
use crate::pg::signature::Signature;
use crate::pg::sql::sql;
use crate::pg::{Oid, role, routine, setting, text};
use pgrx::PgSqlErrorCode::ERRCODE_DUPLICATE_FUNCTION;

sql_function!(strata_on_new_routine, |call| {
    if routine::is_running_our_script() {
        require_free(call);
    } else if setting::is_replaying_dump() && role::is_superuser() {
        make_way(call);
    }
});

/// The routines in the extension's schema that a call could not tell from the new one, since
/// their inputs differ at most in which of the pseudo-types they are.
fn namesakes(new: &Signature) -> Vec<Oid> {
    const NAMESAKES: &str = "SELECT pg_proc.oid FROM pg_proc JOIN pg_extension ON extnamespace = pronamespace
        WHERE (extname, proname, pronargs) = ('pg_strata', $1::name, cardinality($2)) AND NOT EXISTS (
            SELECT FROM unnest(proargtypes::oid[], $2) AS inputs (old, new)
            WHERE old <> new AND (SELECT count(*) FROM pg_type WHERE oid IN (old, new) AND typtype = 'p') < 2)";
    sql(NAMESAKES).bind(new.name.as_str()).bind(new.inputs.clone()).column()
}

/// The extension's script names a schema only for its own two.
fn require_free(call: &Call) {
    let Some(new) = call.new_routine(|_| true).filter(|new| new.schema.is_none()) else { return };
    if let Some(other) = namesakes(&new).into_iter().find(|&other| !routine::is_ours(other)) {
        let other = role::with_fixed_path(|| routine::signature(other));
        Error::Explained {
            code: ERRCODE_DUPLICATE_FUNCTION,
            message: format!("function {other} already exists, and calls could not tell it from pg_strata's {}", new.name),
            hint: format!(
                "Run ALTER ROUTINE {other} RENAME TO own_{} first; views keep using it. \
                 Or give a new installation a schema of its own, with CREATE EXTENSION pg_strata SCHEMA.",
                new.name
            ),
        }
        .raise();
    }
}

/// The extension does without its `any_value` beside a user's own. A restore creates the extension
/// first, so there ours has to go when the user's comes.
fn make_way(call: &Call) {
    let Some(new) = call.new_routine(|name| name == "any_value") else { return };
    if new.schema.as_deref().map(text::quote) != Some(catalog::extension_schema())
        || setting::is_upgrading()
    {
        return;
    }
    for own in namesakes(&new).into_iter().filter(|&found| routine::is_ours(found)) {
        let own = routine::signature(own);
        ddl(&format!("ALTER EXTENSION pg_strata DROP AGGREGATE {own}; DROP AGGREGATE {own}"));
    }
}
