//! Making a rollup's rows from pieces: the source, late rows, and what is stored at any level.
//! Readers and refreshes both do it this way.

mod gathering;
pub mod keyed;
pub mod long_keys;
pub mod pieces;
pub mod relinked;
pub mod source;

pub use gathering::Gathering;

use crate::catalog::Rollup;
use crate::pg::expr::Expr;
use crate::pg::{Oid, memory, role, transaction};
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
    as_role(rollup.owner, settings, run);
}

pub fn as_role(owner: Oid, settings: &[(&str, &str)], run: impl FnOnce()) {
    let explained = || {
        let hint = "The query of a rollup or a feed runs with search_path set to pg_catalog. Qualify the names inside its functions, \
                    or give each its own path with ALTER FUNCTION ... SET search_path.";
        transaction::with_hint(
            |failure| {
                [ERRCODE_UNDEFINED_FUNCTION, ERRCODE_UNDEFINED_OBJECT, ERRCODE_UNDEFINED_TABLE]
                    .contains(&failure.code())
            },
            hint,
            run,
        )
    };
    let settings = [&[("jit", "off"), ("extra_float_digits", "1")], settings].concat();
    memory::scratch(|| role::run_as(owner, || role::with_settings(&settings, explained)));
}
