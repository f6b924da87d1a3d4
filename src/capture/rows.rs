//! The SQL functions that the capture triggers call.
//!
//! The work is done in each trigger's WHEN clause, which then returns false. The clause runs as the
//! row is written, and a false result queues no AFTER event.

use super::buffered_rows::Change;
use super::{members, txn_changes};
use crate::time::TimeType;

use crate::catalog::{Part, RollupId};
use crate::error::Error;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::datum::Value;
use crate::pg::expr::NodeKind;
use crate::pg::types::Layout;
use crate::pg::{Oid, generated, memory, relation, transaction};
use crate::rollup::Rollup;
use crate::storage::late::JOINED;
use pgrx::pg_sys::{OIDOID, REGCLASSOID, UUIDOID};
use strata_time::{EVERYTHING, FIRST, LAST, NO_TIME, Tick};

sql_function!(strata_note_row, note_row);
sql_function!(strata_note_signed, note_signed);
// The triggers of version 0.1.0 call this, until their rollup is converted. Its first column is the time.
sql_function!(strata_note_insert, note_row);
sql_function!(strata_note_inputs, note_inputs);
sql_function!(strata_note_lookup, note_lookup);
sql_function!(strata_differ, differ);
sql_function!(strata_never_fires, |_| Opaque::no_row());
sql_function!(strata_note_truncate, note_truncate);

/// Returns the rollup named by the first two arguments: its definition view and the row's table. Anyone can
/// call these functions or use them in a trigger, so the arguments are checked once for each call site.
#[inline]
fn rollup(call: &Call) -> Option<&Rollup> {
    let (definition, table) = (call.typed(0, REGCLASSOID)?, call.typed(1, OIDOID)?);
    Some(call.cached(|| genuine(call, definition.get(), table.get())))
}

fn genuine(call: &Call, definition: Oid, table: Oid) -> Rollup {
    let rollup = Rollup::of_part(definition, Part::Definition).base();
    let is_read =
        || rollup.definition.tables.iter().any(|root| relation::is_or_was_in_tree(table, root.oid));
    // When a row moves between partitions, the clause also runs for their parent, with an invalid `tableoid`.
    if !call.is_table_of_trigger(1) || table != Oid::INVALID && !is_read() {
        Error::NotByHand("note_*").raise();
    }
    rollup
}

#[inline]
fn tick(call: &Call, index: usize, time_type: TimeType) -> Tick {
    time_type.tick_or_null(match time_type {
        TimeType::Uuid => call.typed(index, UUIDOID).map(Value::word),
        _ => call.word(index),
    })
}

#[inline]
fn note_row(call: &Call) -> Option<bool> {
    let rollup = rollup(call)?;
    txn_changes::changed_row(rollup, tick(call, 2, rollup.definition.time_type));
    Some(false)
}

/// Records a row that was added or removed. The arguments are the definition, the row's table, that
/// table's position in FROM, the sign, and the columns that the query uses.
#[inline]
fn note_signed(call: &Call) -> Option<bool> {
    const FIRST_COLUMN: usize = 4;
    let (definition, leaf) = (call.typed(0, REGCLASSOID)?, call.typed(1, OIDOID)?);
    let leaf = Oid::from(leaf.word() as u32);
    // A row that moves between partitions has been recorded by their own triggers.
    if leaf == Oid::INVALID {
        return Some(false);
    }
    let (rollup, known) = call.cached(|| {
        let rollup = genuine(call, definition.get(), leaf);
        let known = || {
            let position = usize::try_from(call.optional::<i32>(2)?).ok()?;
            let (table, sign) = (rollup.definition.tables.get(position)?, call.optional::<i32>(3)?);
            let wanted = table.used_columns.iter().map(|(_, layout)| layout.type_oid());
            let given =
                (FIRST_COLUMN..call.argument_count()).map(|index| call.argument_type(index));
            let is_fit =
                wanted.eq(given) && sign.abs() == 1 && relation::is_or_was_in_tree(leaf, table.oid);
            is_fit.then_some((position, sign))
        };
        let known = known();
        (rollup, known)
    });
    let Some((position, sign)) = *known else {
        txn_changes::changed(rollup.id, EVERYTHING);
        return Some(false);
    };
    let (definition, table) = (&rollup.definition, &rollup.definition.tables[position]);
    let tick = match definition.time_column {
        _ if !table.is_source => JOINED,
        Some(_) => tick(call, FIRST_COLUMN, definition.time_type),
        None => NO_TIME.start,
    };
    if table.is_source && !(FIRST + 1..LAST).contains(&tick) {
        txn_changes::changed_row(rollup, tick);
    } else {
        let columns = table.used_columns.iter().zip(FIRST_COLUMN..);
        let row =
            columns.map(|(&(_, layout), index)| (call.typed(index, layout.type_oid()), layout));
        txn_changes::signed_row(rollup, Change { tick, position, leaf, sign }, row);
    }
    Some(false)
}

/// As `note_row`, for a virtual time column. The arguments after the row's table are that column's inputs.
fn note_inputs(call: &Call) -> Option<bool> {
    let rollup = rollup(call)?;
    let (source, definition) = (rollup.definition.source(), &rollup.definition);
    let compute = || {
        let inputs = generated::inputs(source, definition.time_column?);
        let bound = generated::expression(source, definition.time_column?)?.rewrite(|node| {
            let NodeKind::Var { column, .. } = node.node_kind() else { return None };
            let at = 2 + inputs.iter().position(|&input| input == column)?;
            (call.argument_type(at) == node.type_oid()).then(|| node.as_constant(call.value(at)))
        });
        let time = bound.simplified().constant()?;
        Some(definition.time_type.tick_or_null(time.map(Value::word)))
    };
    match transaction::attempt(|| memory::scratch(compute)) {
        Ok(Some(tick)) => txn_changes::changed_row(rollup, tick),
        Err(failure) if failure.is_interruption() => failure.raise(),
        _ => txn_changes::changed(rollup.id, EVERYTHING),
    }
    Some(false)
}

/// Invalidates the whole rollup, for a changed row of a lookup table that saves no late rows.
fn note_lookup(call: &Call) -> Option<bool> {
    txn_changes::changed(rollup(call)?.id, EVERYTHING);
    Some(false)
}

/// Compares two values by their bytes, since 1.0 and 1.00 are equal but can give different results.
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
