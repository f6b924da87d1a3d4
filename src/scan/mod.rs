//! Reads a rollup: valid buckets come from storage, and the rest are computed live.

pub mod filters;
pub mod live;
mod policies;
mod sorted;
mod stored;

use crate::catalog::Part;
use crate::rollup::Rollup;
use strata_core::sql::{Ident, list};

/// Builds the query of a view on the rollup. `outputs` uses positional names. The text ends with its WHERE clause.
///
/// The UNION ALL branches have no WHERE of their own, so the planner flattens them, and joins,
/// ORDER BY and filters use the storage table's indexes as they would a table's.
pub fn view_query(rollup: &Rollup, outputs: &str) -> String {
    let definition = &rollup.definition;
    let shown = definition.merging.as_ref().and_then(|merging| merging.shown_output());
    format!(
        "SELECT {outputs} FROM (SELECT {}, true FROM {} UNION ALL SELECT *, false FROM {}) AS buckets ({}, from_storage)
         WHERE (NOT from_storage OR strata_internal.is_current('{}'::regclass, {})) AND {}{}",
        list(rollup.stored_columns()),
        rollup.id.qualified(Part::Storage),
        rollup.id.qualified(Part::Live),
        Ident::outputs(definition.output_count()),
        rollup.id.qualified(Part::Definition),
        Ident::output(definition.bucket_output),
        policies::condition(rollup),
        shown.map(|output| format!(" AND {}", Ident::output(output))).unwrap_or_default(),
    )
}
