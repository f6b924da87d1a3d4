//! Row security on a source. A rollup aggregates every row, so its owner must see them all, and its
//! error messages must not reveal them to other roles.

use super::Rollup;
use crate::error::Error;
use crate::pg::transaction::{self, Failure};
use crate::pg::{Oid, policy, relation, role};

/// The most keys passed to `is_visible`, since a function takes at most 100 arguments.
pub const MOST_KEYS: usize = 96;

pub const HIDDEN: &str = "it failed with an error that could quote a row; the server's log has it";

/// Maps each key to its column in the table at the bottom of the stack. `None` for a key that is not a plain column.
pub fn raw_columns(rollup: &Rollup) -> Vec<Option<i16>> {
    let own = rollup.definition.keys.iter().take(MOST_KEYS).map(|key| key.source_column);
    let Some(below) = below(rollup) else { return own.collect() };
    let columns = raw_columns(&below);
    let through = |column: i16| {
        *columns
            .get(below.definition.keys.iter().position(|key| key.output + 1 == column as usize)?)?
    };
    own.map(|column| through(column?)).collect()
}

/// As `Rollup::below`, but also finds a rollup that a restore has not registered yet.
fn below(rollup: &Rollup) -> Option<Rollup> {
    rollup.below().or_else(|| Rollup::shown_by(rollup.definition.source()))
}

pub fn raw_table(rollup: &Rollup) -> Oid {
    std::iter::successors(Some(rollup.clone()), below)
        .last()
        .map_or(Oid::INVALID, |bottom| bottom.definition.source())
}

pub fn refuse_column(rollup: &Rollup, table: Oid, policy: Option<&str>, column: i16) -> ! {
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

/// Runs `compute`, hiding the text of data errors from a reader under row security: it could quote any tenant's row.
pub fn redact_errors<R>(rollup: &Rollup, compute: impl FnOnce() -> R) -> R {
    let table = raw_table(rollup);
    if !relation::has_row_security(table) || !policy::applies(table) {
        return compute();
    }
    let message = format!("the query of rollup \"{}\" fails on some rows", rollup.view_name());
    let hint = "Its owner can see the error with REFRESH MATERIALIZED VIEW.";
    transaction::with_wording(Failure::is_about_rows, (None, Some(&message), hint), compute)
}

/// Returns an error message that is safe to store where a member of `pg_read_all_data` can read it.
pub fn redacted(rollup: &Rollup, message: &str) -> String {
    if !relation::has_row_security(raw_table(rollup)) {
        return message.into();
    }
    let name = rollup.view_name();
    format!(
        "the query of rollup \"{name}\" fails; its owner can see why with REFRESH MATERIALIZED VIEW"
    )
}

/// As `redacted`, for the error of a scheduled policy on a source or on a rollup.
pub fn redacted_for(relation: Oid, message: &str) -> String {
    let table = Rollup::of_view(relation).map_or(relation, |rollup| raw_table(&rollup));
    if relation::has_row_security(table) { HIDDEN.into() } else { message.into() }
}

/// Raises an error if row security applies to the owner, since what is stored must not depend on a policy.
pub fn require_owner_sees_all(rollup: &Rollup) {
    let table = raw_table(rollup);
    if is_owner_filtered(rollup, table) {
        Error::unsupported(
            format!("\"{}\" has row-level security, which applies to the owner of rollup \"{}\"", relation::name(table), rollup.view_name()),
            "A rollup stores all rows' groups. Give it to the table's owner, or to a role with BYPASSRLS.",
        )
        .raise();
    }
}

fn is_owner_filtered(rollup: &Rollup, table: Oid) -> bool {
    relation::has_row_security(table)
        && role::with_identity(rollup.owner, || policy::applies(table))
}

/// Whether the owners of this rollup and of those below it may read everything that their queries use.
pub fn is_readable_by_owner(rollup: &Rollup) -> bool {
    rollup.and_below().all(|rollup| {
        rollup.may_read_source()
            && rollup.definition.tables.iter().all(|table| rollup.may_read(table))
            && !is_owner_filtered(&rollup, raw_table(&rollup))
    })
}

/// Refuses a direct scan of the foreign table, which cannot have a policy, if row security applies to `reader`.
pub fn require_unfiltered(rollup: &Rollup, reader: Oid) {
    let is_filtered = || !role::has_rights_of(rollup.owner) && policy::applies(raw_table(rollup));
    if reader != rollup.owner && role::with_identity(reader, is_filtered) {
        Error::GuardedPart.raise();
    }
}
