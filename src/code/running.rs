//! Running queries that may evaluate a user's expressions.

use super::Code;
use crate::catalog::RollupId;
use crate::error::Error;
use crate::pg::{Oid, memory, relation, role, scoped, search_path, transaction};
use crate::rollup::{Rollup, security};
use pgrx::PgSqlErrorCode::{
    ERRCODE_UNDEFINED_FUNCTION, ERRCODE_UNDEFINED_OBJECT, ERRCODE_UNDEFINED_TABLE,
};
use std::cell::Cell;
use std::panic::UnwindSafe;

thread_local! {
    static STACKED_READER: Cell<Option<RollupId>> = const { Cell::new(None) };
}

/// Returns the stacked base whose query is running, if any. Such a query reads the rollup below even before its cut.
pub fn stacked_reader() -> Option<Rollup> {
    Rollup::find(STACKED_READER.get()?)
}

/// Runs queries that may evaluate the rollup's expressions, and frees what they allocate.
pub fn as_owner(rollup: &Rollup, settings: &[(&str, &str)], run: impl FnOnce() + UnwindSafe) {
    security::require_owner_sees_all(rollup);
    let is_stacked = relation::kind(rollup.definition.source()) == Some(relation::Kind::View);
    scoped::with(&STACKED_READER, is_stacked.then(|| rollup.base_id()), || {
        with_code(rollup.owner, &Code::of(rollup), settings, run)
    });
}

/// Like `as_owner`, for the view of a feed, a clock or the states of a distributed rollup.
pub fn as_owner_of(view: Oid, run: impl FnOnce() + UnwindSafe) {
    let owner = relation::owner(view).unwrap_or_else(|| Error::RollupDropped.raise());
    with_code(owner, &Code::of_view(view), &[], run);
}

/// Like `as_owner`, for queries that contain no user expressions.
pub fn as_role(owner: Oid, settings: &[(&str, &str)], run: impl FnOnce() + UnwindSafe) {
    with_code(owner, &Code::default(), settings, run);
}

fn with_code(owner: Oid, code: &Code, settings: &[(&str, &str)], run: impl FnOnce() + UnwindSafe) {
    let explained = || {
        let hint = "A rollup, a feed or a clock searches only those of its author's schemas in which no other role can create. \
                    Qualify the names inside its functions, or give each its own path with ALTER FUNCTION ... SET search_path.";
        transaction::with_hint(
            |failure| {
                [ERRCODE_UNDEFINED_FUNCTION, ERRCODE_UNDEFINED_OBJECT, ERRCODE_UNDEFINED_TABLE]
                    .contains(&failure.code())
            },
            hint,
            || search_path::lend(code.path_to_run(), run),
        )
    };
    let zones = code.reach.zones.settings();
    let settings = [&[("jit", "off"), ("extra_float_digits", "1")], &zones[..], settings].concat();
    memory::scratch(|| role::run_as(owner, || role::with_settings(&settings, explained)));
}
