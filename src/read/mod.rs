//! Reading a rollup: the stored buckets that are valid, and the rest computed live.

pub mod filters;
mod live;
mod pending;
pub mod routed;
mod scan;
pub mod security;
mod stored;
mod wrapper;

pub use pending::{LiftedCut, MOST_UNINDEXED_RANGES, Pending};

use crate::catalog::{Part, Rollup};
use crate::merge::{positional_name, positional_names};

/// The query of a view on the rollup, whose `outputs` use positional names. It ends in its WHERE clause.
///
/// The branches have no WHERE of their own, so the planner flattens them, and joins, ORDER BY and
/// filters use the hypertable's indexes as they would a table's.
pub fn view_query(rollup: &Rollup, outputs: &str) -> String {
    let definition = &rollup.definition;
    let shown = definition.merging.as_ref().and_then(|merging| merging.shown_output());
    format!(
        "SELECT {outputs} FROM (SELECT {}, true FROM {} UNION ALL SELECT *, false FROM {}) AS buckets ({}, from_storage)
         WHERE (NOT from_storage OR strata_internal.is_current('{}'::regclass, {})) AND {}{}",
        rollup.stored_columns().join(", "),
        rollup.id.qualified(Part::Storage),
        rollup.id.qualified(Part::Live),
        positional_names(definition.output_count()),
        rollup.id.qualified(Part::Definition),
        positional_name(definition.bucket_output),
        security::condition(rollup),
        shown.map(|output| format!(" AND {}", positional_name(output))).unwrap_or_default(),
    )
}
