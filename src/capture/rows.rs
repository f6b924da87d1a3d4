//! The functions that the triggers call.
//!
//! Rows are noted in a trigger's WHEN clause, which then says no. That runs as each row is
//! written, and queues no event.

use super::{members, notes};
use crate::catalog::{Part, Rollup, RollupId};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::types::Layout;
use pgrx::pg_sys::REGCLASSOID;
use strata_time::EVERYTHING;

sql_function!(strata_note_row, note_row);
sql_function!(strata_note_lookup, note_lookup);
sql_function!(strata_differ, differ);
sql_function!(strata_never_fires, |_| Opaque::no_row());
sql_function!(strata_note_truncate, note_truncate);

#[inline]
fn rollup(call: &Call) -> Option<&Rollup> {
    let definition = call.typed(0, REGCLASSOID)?;
    Some(call.cached(|| Rollup::of_part(definition.get(), Part::Definition)))
}

#[inline]
fn note_row(call: &Call) -> Option<bool> {
    let Rollup { id, definition, .. } = rollup(call)?;
    let tick = definition.time_type.tick_or_null(call.word(1));
    if !notes::has(*id, tick) {
        notes::changed(*id, definition.grid.cover(tick..tick + 1));
    }
    Some(false)
}

fn note_lookup(call: &Call) -> Option<bool> {
    notes::changed(rollup(call)?.id, EVERYTHING);
    Some(false)
}

/// By their bytes, since 1.0 and 1.00 are equal and can still give different results.
fn differ(call: &Call) -> bool {
    let &(type_oid, layout) =
        call.cached(|| (call.argument_type(0), Layout::of(call.argument_type(0))));
    match (call.typed(0, type_oid), call.typed(1, type_oid)) {
        (Some(old), Some(new)) => !old.is_identical(new, layout),
        (old, new) => old.is_some() != new.is_some(),
    }
}

fn note_truncate(call: &Call) -> Opaque {
    let (table, number) = call.trigger().expect("only our trigger calls this");
    members::replaced(
        RollupId::new(number.parse().expect("the argument is a rollup's number")),
        table,
    );
    Opaque::no_row()
}
