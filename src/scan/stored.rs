//! `is_current`, the condition that filters pending buckets out of the view's stored branch.

use crate::catalog::Part;
use crate::exec::Pending;
use crate::pg::call::{Call, sql_function};
use crate::rollup::Rollup;
use pgrx::pg_sys::REGCLASSOID;

sql_function!(strata_is_current, is_current);
sql_function!(strata_is_current_support, Call::estimate_always_true);

#[inline]
fn is_current(call: &Call) -> Option<bool> {
    let definition = call.typed(0, REGCLASSOID)?;
    let pending = call.cached(|| {
        Pending::of_query(
            &Rollup::of_part(definition.get(), Part::Definition),
            call.query_context(),
        )
    });
    Some(!pending.contains(pending.rollup.definition.bucket_type.tick_or_null(call.word(1))))
}
