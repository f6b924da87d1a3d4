//! Applies the source's row security policies to a rollup's readers, as conditions on the group keys.

use crate::catalog::Part;
use crate::error::Error;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::query::Query;
use crate::pg::{relation, role};
use crate::rollup::Rollup;
use crate::rollup::security::{MOST_KEYS, raw_columns, raw_table, refuse_column};
use strata_core::sql::{Ident, list};

sql_function!(strata_is_visible_support, |call| simplify(call).unwrap_or_else(Opaque::no_row));
sql_function!(strata_is_visible, |_| -> bool { Error::NotByHand("is_visible").raise() });

/// Returns the `is_visible` call for the view's WHERE clause. The planner replaces it with the policies, or with true.
pub fn condition(rollup: &Rollup) -> String {
    let outputs = rollup.definition.grouping().take(1 + MOST_KEYS).map(Ident::output);
    format!(
        "strata_internal.is_visible('{}'::regclass, {})",
        rollup.id.qualified(Part::Definition),
        list(outputs)
    )
}

fn simplify(call: &Call) -> Option<Opaque> {
    let mut request = call.simplification()?;
    let rollup = Rollup::of_part(request.arguments().first()?.constant()??.get(), Part::Definition);
    let table = raw_table(&rollup);
    request.depend_on(table);
    if !relation::has_row_security(table) {
        return Some(request.always_true());
    }
    // Parse as the system role, since the reader may lack USAGE on the table's schema.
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
