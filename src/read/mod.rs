//! Reading a rollup: the stored buckets that are valid, and the rest computed live.

mod filters;
pub mod live;
mod pending;
mod scan;
mod stored;

pub use pending::{MOST_UNINDEXED_RANGES, Pending};

use crate::catalog::{Part, Rollup};

/// `c1, c2, …`: names for the first outputs of a definition, whatever the user has renamed.
pub fn positional_names(count: usize) -> String {
    (1..=count).map(|number| format!("c{number}")).collect::<Vec<_>>().join(", ")
}

/// The query of the user's view, with the first `count` outputs.
///
/// The branches have no WHERE of their own, so the planner flattens them, and joins, ORDER BY and
/// filters use the hypertable's indexes as they would a table's.
pub fn view_query(rollup: &Rollup, count: usize) -> String {
    format!(
        "SELECT {} FROM (SELECT *, true FROM {} UNION ALL SELECT *, false FROM {}) AS buckets ({}, from_storage)
         WHERE NOT from_storage OR strata_internal.is_current('{}'::regclass, c{})",
        positional_names(count),
        rollup.id.qualified(Part::Storage),
        rollup.id.qualified(Part::Live),
        positional_names(rollup.definition.output_count),
        rollup.id.qualified(Part::Definition),
        rollup.definition.bucket_output + 1,
    )
}
