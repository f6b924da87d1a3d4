//! The entry points for other people's commands: the hooks and the event triggers.

mod code_changes;
mod commands;
mod dependencies;
mod dropping;
mod held_types;
mod ingest;
mod internals;
mod missed_ddl;
mod namesakes;
mod reports;
mod triggers;
mod unrelated;

pub use commands::on_utility;

use crate::pg::planner::Planning;
use crate::pg::setting;
use crate::{citus, restore, routing};

/// For every statement that is planned. Returns whether any part of it is routed.
pub fn on_plan(planning: &Planning) -> bool {
    if setting::is_replaying_dump() {
        planning.inserted_table().into_iter().for_each(restore::on_insert);
        // A script sets the sequences after the rows of all tables.
        if planning
            .text()
            .trim_ascii_start()
            .starts_with(b"SELECT pg_catalog.setval('strata_internal.serial'")
        {
            restore::aggregating::on_end_of_data();
        }
    }
    if setting::has_citus() {
        citus::on_plan(planning.query);
    }
    planning.is_free_aggregate() && routing::on_plan(planning.query, planning.parameters)
}
