//! DDL while our event triggers are turned off. The utility hook then does their work, and since
//! nothing tells it just what a command has changed, it invalidates all that the command could have.

use super::dropping::Dropped;
use super::events;
use crate::capture::{self, notes};
use crate::catalog::{self, Rollup, RollupId};
use crate::pg::event::{self, Ddl};
use crate::pg::sql::sql;
use crate::pg::utility::Command;
use crate::pg::{Oid, relation};
use std::cell::RefCell;
use strata_time::EVERYTHING;

const TRIGGERS: [&str; 4] = ["strata_ddl_start", "strata_ddl_end", "strata_rewrite", "strata_drop"];

thread_local! {
    /// The views of rollups before the command, each with its name and its schema.
    static VIEWS: RefCell<Vec<(Oid, String, Oid)>> = const { RefCell::new(Vec::new()) };
}

pub fn before(command: &mut Command) {
    if !command.is_whole_ddl() || !catalog::is_installed() || TRIGGERS.into_iter().all(event::fires)
    {
        return;
    }
    if !event::fires(TRIGGERS[0]) {
        events::on_start(&command.as_ddl());
    }
    let views = sql("SELECT view FROM strata_internal.rollup").column::<Oid>().into_iter();
    VIEWS.set(views.map(|view| (view, relation::name(view), relation::schema(view))).collect());
    command.follow_with(after);
}

/// `named` are the relations that the command named before it ran.
fn after(ddl: &Ddl, named: &[Oid]) {
    const KNOWN: &str = "SELECT relation::oid FROM (
            SELECT unnest(tables || view) FROM strata_internal.rollup UNION SELECT view FROM strata_internal.aggregating
            UNION SELECT source FROM strata_internal.feed UNION SELECT relation FROM strata_internal.chore
            UNION SELECT unnest(ARRAY[source, view]) FROM strata_internal.integer_clock
            UNION SELECT unnest(ARRAY[parent, detached]) FROM strata_internal.departure
        ) AS known (relation) WHERE relation IS NOT NULL AND NOT EXISTS (SELECT FROM pg_class WHERE oid = relation)";
    if !catalog::is_installed() || !catalog::is_up_to_date() {
        return;
    }
    let views = VIEWS
        .take()
        .into_iter()
        .map(|(view, name, schema)| (view, name, relation::schema_name(schema).is_empty()));
    events::follow_drop(
        ddl,
        &Dropped { relations: sql(KNOWN).column(), views: views.collect(), ours: Vec::new() },
    );

    let existing = named
        .iter()
        .copied()
        .chain(ddl.named_relations())
        .filter(|&it| relation::kind(it).is_some());
    let mut touched: Vec<Oid> =
        existing.flat_map(|it| [vec![it], relation::ancestors(it)].concat()).collect();
    touched.sort_by_key(|relation| relation.to_u32());
    touched.dedup();
    let bases = sql("SELECT id FROM strata_internal.rollup WHERE id = base_id ORDER BY id")
        .column::<RollupId>();
    for base in bases.into_iter().filter(|id| id.is_ready()).filter_map(Rollup::find) {
        capture::reconcile(&base);
        if ddl.may_change_results() {
            notes::restructured(base.id, EVERYTHING);
        }
    }
    events::follow_relations(ddl, touched);
}
