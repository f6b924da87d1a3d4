//! Making a rollup's rows from pieces: the source, late rows, and what is stored at any level.
//! Readers and refreshes both do it this way.

pub mod frozen;
mod gathering;
pub mod keyed;
pub mod long_keys;
pub mod pieces;
pub mod relinked;
pub mod source;

pub use gathering::Gathering;

use crate::catalog::Rollup;
use crate::code::Code;
use crate::error::Error;
use crate::pg::expr::Expr;
use crate::pg::{Oid, memory, relation, role, search_path, transaction};
use pgrx::PgSqlErrorCode::{
    ERRCODE_UNDEFINED_FUNCTION, ERRCODE_UNDEFINED_OBJECT, ERRCODE_UNDEFINED_TABLE,
};

/// A scan checks an OR of ranges one by one for each row, so long lists are read in groups.
pub const RANGES_PER_QUERY: usize = 32;

/// What a reader lets us leave out.
#[derive(Clone, Copy, Default)]
pub struct Narrowing<'a> {
    /// Conditions on the outputs, as the columns of table 1. They run as the rollup's owner.
    pub filters: &'a [Expr],
    pub unused_outputs: &'a [usize],
}

/// The name of an output in generated SQL, whatever the user has renamed it to.
pub fn positional_name(output: usize) -> String {
    format!("c{}", output + 1)
}

pub fn positional_names(count: usize) -> String {
    (0..count).map(positional_name).collect::<Vec<_>>().join(", ")
}

/// Runs queries that may evaluate the rollup's expressions, and frees what they allocate.
pub fn as_owner(rollup: &Rollup, settings: &[(&str, &str)], run: impl FnOnce()) {
    crate::read::security::require_owner_sees_all(rollup);
    let _lifted = crate::read::LiftedCut::for_reader(rollup);
    with_code(rollup.owner, &Code::of(rollup), settings, run);
}

/// As `as_owner`, for the view of a feed, a clock or the states of a distributed rollup.
pub fn as_owner_of(view: Oid, run: impl FnOnce()) {
    let owner = relation::owner(view).unwrap_or_else(|| Error::RollupDropped.raise());
    with_code(owner, &Code::of_view(view), &[], run);
}

/// As `as_owner`, for queries that have no expression of a user's.
pub fn as_role(owner: Oid, settings: &[(&str, &str)], run: impl FnOnce()) {
    with_code(owner, &Code::default(), settings, run);
}

fn with_code(owner: Oid, code: &Code, settings: &[(&str, &str)], run: impl FnOnce()) {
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
