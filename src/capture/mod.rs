//! Change capture: records every change to the tables that a rollup reads.

mod buffered_rows;
pub mod expiring;
pub mod fence;
pub mod members;
mod rows;
pub mod triggers;
pub mod txn_changes;

pub use txn_changes::on_transaction;

use crate::analyze::Table;
use crate::catalog::{Part, RollupId, inner};
use crate::error;
use crate::own_ddl::ddl;
use crate::pg::lock::{self, Mode};
use crate::pg::{Oid, generated, relation, snapshot};
use crate::rollup::Rollup;
use crate::storage::late;
use strata_time::EVERYTHING;

/// Waits for current writers, then creates the triggers. New writers are blocked until this transaction commits.
pub fn start(rollup: &Rollup) {
    lock::trees_without_queueing(&rollup.tables(), Mode::ShareRowExclusive);
    members::watch_anew(rollup);
    triggers::create_for_rows(rollup);
    set_ready(rollup.id, true);
}

/// Starts capture again after it was broken, or after a restore that brought no data.
pub fn repair(rollup: &Rollup) {
    start(rollup);
    txn_changes::changed_by_ddl(rollup.id, EVERYTHING);
}

/// Leaves the tables of a rollup's former query, and invalidates it. `rebuild` must follow.
pub fn move_to_other_tables(rollup: &Rollup) {
    triggers::drop_all(rollup.id);
    lock::trees_without_queueing(&rollup.tables(), Mode::ShareRowExclusive);
    members::watch_anew(rollup);
    txn_changes::changed_by_ddl(rollup.id, EVERYTHING);
}

/// Makes the table of late rows and the triggers anew, for a new definition or from version 0.1.0. It blocks writers until commit.
pub fn rebuild(old: &Rollup, new: &Rollup) {
    lock::trees_without_queueing(&new.tables(), Mode::ShareRowExclusive);
    snapshot::with_latest(|snapshot| late::invalidate(old, snapshot));
    ddl(&format!("DROP TABLE IF EXISTS {}", new.id.qualified(Part::Late)));
    late::create(new);
    triggers::create_for_rows(new);
}

/// Recreates the triggers and invalidates a rollup on a virtual column, whose expression can change with no rewrite.
pub fn follow_expressions(rollup: &Rollup) {
    let has_virtual = |table: &Table| {
        table.used_columns.iter().any(|&(column, _)| generated::is_virtual(table.oid, column))
    };
    if rollup.definition.tables.iter().any(has_virtual) {
        lock::trees_without_queueing(&rollup.tables(), Mode::ShareRowExclusive);
        triggers::create_for_rows(rollup);
        txn_changes::changed_by_ddl(rollup.id, EVERYTHING);
        // Make every backend rebuild its cached definition.
        relation::invalidate(rollup.id.oid(Part::Definition));
    }
}

/// Updates capture after DDL on the tables. Raises an error if one of them can no longer be captured.
pub fn reconcile(rollup: &Rollup, admit: fn(&Rollup, Oid)) {
    if rollup.id.is_ready() && !members::reconcile(rollup, admit) {
        set_ready(rollup.id, false);
        txn_changes::changed_by_ddl(rollup.id, EVERYTHING);
        let view = inner::shown_view(rollup.entry().view);
        error::warning(
            format!(
                "rollup \"{}\" lost a trigger, and is now computed in full on every read",
                relation::name(view)
            ),
            format!("Repair it with REFRESH MATERIALIZED VIEW {}.", relation::qualified_name(view)),
        );
    }
}

pub fn set_ready(id: RollupId, is_ready: bool) {
    ddl(&format!(
        "REFRESH MATERIALIZED VIEW {} WITH {} DATA",
        id.qualified(Part::Ready),
        if is_ready { "" } else { "NO" }
    ));
}
