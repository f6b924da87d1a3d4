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
mod tables;
mod triggers;
mod unrelated;

pub use commands::on_utility;

use crate::pg::planner::{Chooser, Planned, Planning};
use crate::pg::query::Query;
use crate::pg::setting;
use crate::{citus, gapfill, restore, routing};

pub struct Planner;

impl Chooser for Planner {
    type Saved = Query;

    fn before(planning: &Planning) -> Option<Result<Planned, Query>> {
        on_plan(planning);
        gapfill::rewrite_all(planning.query);
        routing::before_planner(planning)
    }

    fn after(planning: &Planning, statement: Query, plain: Planned) -> Planned {
        routing::after_planner(planning, statement, plain)
    }

    fn is_outdated(premise: &[u8]) -> bool {
        routing::is_outdated(premise)
    }
}

fn on_plan(planning: &Planning) {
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
}
