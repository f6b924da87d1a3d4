//! The functions that the triggers call.
//!
//! Rows are noted in a trigger's WHEN clause, which then says no. That runs as each row is
//! written, and queues no event.

use super::{members, notes};
use crate::catalog::relinking::Version;
use crate::catalog::{Part, Rollup, RollupId};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::types::Layout;
use pgrx::pg_sys::REGCLASSOID;
use strata_time::{EVERYTHING, FIRST, LAST};

sql_function!(strata_note_row, note_row);
sql_function!(strata_note_insert, note_insert);
sql_function!(strata_note_lookup, note_lookup);
sql_function!(strata_differ, differ);
sql_function!(strata_never_fires, |_| Opaque::no_row());
sql_function!(strata_note_truncate, note_truncate);

#[inline]
fn rollup(call: &Call) -> Option<&Rollup> {
    let definition = call.typed(0, REGCLASSOID)?;
    Some(call.cached(|| Rollup::of_part(definition.get(), Part::Definition).base()))
}

#[inline]
fn note_row(call: &Call) -> Option<bool> {
    let rollup = rollup(call)?;
    notes::changed_row(rollup, rollup.definition.time_type.tick_or_null(call.word(1)));
    Some(false)
}

/// The arguments are the definition, the row's table, and the columns that the query uses.
#[inline]
fn note_insert(call: &Call) -> Option<bool> {
    const FIRST_COLUMN: usize = 2;
    let definition = call.typed(0, REGCLASSOID)?;
    // A row that is copied gets counted, so one that a caller has made up must only invalidate.
    let (rollup, is_genuine) = call.cached(|| {
        let rollup = Rollup::of_part(definition.get(), Part::Definition).base();
        let wanted = rollup
            .definition
            .source_table()
            .used_columns
            .iter()
            .map(|(_, layout)| layout.type_oid());
        let given = (FIRST_COLUMN..call.argument_count()).map(|index| call.argument_type(index));
        let is_genuine =
            rollup.definition.copies_late_rows() && call.is_table_of_trigger(1) && wanted.eq(given);
        (rollup, is_genuine)
    });
    let definition = &rollup.definition;
    let tick = definition.time_type.tick_or_null(call.word(FIRST_COLUMN));
    if *is_genuine && (FIRST + 1..LAST).contains(&tick) {
        let columns = definition.source_table().used_columns.iter().zip(FIRST_COLUMN..);
        let row =
            columns.map(|(&(_, layout), index)| (call.typed(index, layout.type_oid()), layout));
        notes::inserted_row(rollup, tick, (call.word(1)? as u32).into(), row);
    } else {
        notes::changed_row(rollup, tick);
    }
    Some(false)
}

/// The arguments are the definition, and then the fields of a `Version`.
fn note_lookup(call: &Call) -> Option<bool> {
    /// So that a row of the log needs no toasting.
    const LONGEST: usize = 400;
    let rollup = rollup(call)?;
    let version = || {
        let position = usize::try_from(call.optional::<i32>(1)?).ok()?;
        let columns = rollup.definition.tables.get(position)?.link.columns();
        let text = |at: usize| match (columns[at], call.value(2 + at)) {
            (Some(column), Some(value)) => (value.type_oid() == column.type_oid)
                .then(|| value.print())
                .filter(|text| text.len() < LONGEST)
                .map(Some),
            _ => Some(None),
        };
        columns.iter().any(Option::is_some).then_some(())?;
        Some(Version {
            position,
            joined: text(0)?,
            witness: text(1)?,
            rematches: call.optional(4)?,
        })
    };
    match version() {
        Some(version) => notes::relinked(rollup.id, version),
        None => notes::changed(rollup.id, EVERYTHING),
    }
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
