//! Creates and drops the capture triggers.

use crate::analyze::{MOST_COPIED_COLUMNS, Table};
use crate::catalog::{Part, RollupId};
use crate::own_ddl::ddl;
use crate::pg::lock::{self, Mode};
use crate::pg::sql::sql;
use crate::pg::{Oid, generated, relation, text};
use crate::rollup::Rollup;

const EVENTS: [&str; 3] = ["insert", "update", "delete"];

/// Names the row triggers of the table at `position` in FROM. PostgreSQL clones them to its partitions.
pub fn row_trigger_names(id: RollupId, position: usize) -> [String; 3] {
    EVENTS.map(|event| format!("strata_{id}_{event}_{position}"))
}

/// Names the TRUNCATE trigger. Statement triggers are not cloned, so each leaf table gets its own.
pub fn truncate_trigger_name(id: RollupId) -> String {
    format!("strata_{id}_truncate")
}

/// Makes a trigger fire under any `session_replication_role`, so that replicated rows are captured too.
pub fn enable_always(table: Oid, name: &str) {
    ddl(&format!("ALTER TABLE {} ENABLE ALWAYS TRIGGER {name}", relation::qualified_name(table)));
}

pub fn create(table: Oid, name: &str, event: &str, action: &str) {
    ddl(&format!(
        "CREATE OR REPLACE TRIGGER {name} AFTER {event} ON {} {action}",
        relation::qualified_name(table)
    ));
    enable_always(table, name);
}

/// Whether the rows of a table in FROM are saved with their signs.
///
/// A virtual column could fail in the writer.
fn has_signed_rows(rollup: &Rollup, table: &Table) -> bool {
    let is_stored = |table: &Table| {
        table.used_columns.iter().all(|&(number, _)| !generated::is_virtual(table.oid, number))
    };
    let is_fit = table.used_columns.len() <= MOST_COPIED_COLUMNS;
    rollup.definition.buffers_late_rows()
        && rollup.definition.tables.iter().all(is_stored)
        && is_fit
}

/// The WHEN clause for each of `EVENTS`.
fn conditions(rollup: &Rollup, position: usize) -> [String; 3] {
    let (table, definition) = (
        &rollup.definition.tables[position],
        format!("'{}'::regclass", rollup.id.qualified(Part::Definition)),
    );
    let field = |row: &str, number: i16| {
        format!("{row}.{}", text::quote(&relation::column_name(table.oid, number)))
    };
    let (used, is_signed) = (table.column_numbers(), has_signed_rows(rollup, table));
    // Compare OLD and NEW, because UPDATE OF would miss what a BEFORE trigger changes. For a
    // virtual column compare its inputs, because computing it could raise an error in the writer.
    let is_virtual = |&number: &i16| generated::is_virtual(table.oid, number);
    let differ = |number| {
        format!("strata_internal.differ({}, {})", field("OLD", number), field("NEW", number))
    };
    let stored = used.iter().flat_map(|&number| generated::inputs(table.oid, number));
    let differs = stored.map(differ).chain(["false".into()]).collect::<Vec<_>>().join(" OR ");
    let note = |row: &str| match rollup.definition.time_column {
        _ if is_signed => {
            let sign = if row == "OLD" { -1 } else { 1 };
            let fields: String =
                used.iter().map(|&number| format!(", {}", field(row, number))).collect();
            format!(
                "strata_internal.note_signed({definition}, {row}.tableoid, {position}, {sign}{fields})"
            )
        }
        Some(time) if table.is_source && is_virtual(&time) => {
            let inputs = generated::inputs(table.oid, time).into_iter();
            let inputs: String = inputs.map(|number| format!("{}, ", field(row, number))).collect();
            format!("strata_internal.note_inputs({definition}, {row}.tableoid, {inputs}true)")
        }
        time if table.is_source => {
            let time = time.map_or("0::bigint".into(), |time| field(row, time));
            format!("strata_internal.note_row({definition}, {row}.tableoid, {time})")
        }
        _ => format!(
            "strata_internal.note_lookup({definition}, {row}.tableoid, {position}, false, false, false)"
        ),
    };
    let update = format!("CASE WHEN {differs} THEN {} OR {} END", note("OLD"), note("NEW"));
    [note("NEW"), update, note("OLD")]
}

pub fn create_for_rows(rollup: &Rollup) {
    let real_tables = rollup.tables();
    let tables = rollup.definition.tables.iter().enumerate();
    for (position, table) in tables.filter(|(_, table)| real_tables.contains(&table.oid)) {
        for ((name, event), condition) in row_trigger_names(rollup.id, position)
            .iter()
            .zip(EVENTS)
            .zip(conditions(rollup, position))
        {
            create(
                table.oid,
                name,
                event,
                &format!(
                    "FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION strata_internal.never_fires()"
                ),
            );
        }
    }
}

pub fn create_for_truncate(id: RollupId, table: Oid) {
    create(
        table,
        &truncate_trigger_name(id),
        "truncate",
        &format!("EXECUTE FUNCTION strata_internal.note_truncate('{id}')"),
    );
}

pub fn drop_one(table: Oid, name: &str) {
    if relation::kind(table).is_some() {
        ddl(&format!(
            "DROP TRIGGER IF EXISTS {} ON {}",
            text::quote(name),
            relation::qualified_name(table)
        ));
    }
}

pub fn drop_all(id: RollupId) {
    const TRIGGERS: &str = "SELECT tgrelid, tgname FROM pg_trigger
        WHERE tgparentid = 0 AND starts_with(tgname, $1)
          AND tgfoid IN ('strata_internal.never_fires'::regproc, 'strata_internal.note_truncate'::regproc)";
    let triggers: Vec<(Oid, String)> =
        sql(TRIGGERS).bind(format!("strata_{id}_")).rows(|row| (row.get(0), row.get(1)));
    lock::trees_without_queueing(
        &triggers.iter().map(|&(table, _)| table).collect::<Vec<_>>(),
        Mode::AccessExclusive,
    );
    for (table, name) in triggers {
        drop_one(table, &name);
    }
}
