//! DDL while our event triggers are turned off. The utility hook then does their work, and since
//! nothing tells it just what a command has changed, it invalidates all that the command could have.

use super::dropping::Dropped;
use super::{dependencies, internals, triggers};
use crate::catalog::{self, Entry, inner, rollups};
use crate::pg::event::{self, Ddl};
use crate::pg::sql::sql;
use crate::pg::utility::Command;
use crate::pg::{Oid, relation};
use crate::rollup::Rollup;
use crate::{capture, history};
use std::cell::RefCell;
use std::collections::HashSet;

const TRIGGERS: [&str; 4] = ["strata_ddl_start", "strata_ddl_end", "strata_rewrite", "strata_drop"];

/// Our triggers, marked as such, and our tables.
const OURS: &str =
    "SELECT true, tgname::text, oid FROM pg_trigger WHERE starts_with(tgname, 'strata_')
    UNION ALL SELECT false, relname::text, oid FROM pg_class
    WHERE relnamespace = 'strata_internal'::regnamespace AND relkind IN ('r', 'p', 'S', 'm')";

/// What a command could drop, as it was before.
#[derive(Default)]
struct Inventory {
    /// The views of rollups, each with its name and its schema.
    views: Vec<(Oid, String, Oid)>,
    ours: Vec<(bool, String, Oid)>,
}

thread_local! {
    static BEFORE: RefCell<Inventory> = RefCell::default();
}

pub fn before(command: &mut Command) {
    if !command.is_whole_ddl() || !catalog::is_installed() || TRIGGERS.into_iter().all(event::fires)
    {
        return;
    }
    let ddl = command.as_ddl();
    if !event::fires(TRIGGERS[0]) && ddl.may_drop() {
        triggers::on_start(&ddl);
    }
    if ddl.may_drop() {
        let views = rollups::all().into_iter().filter_map(|id| Some(Entry::of(id, None)?.view));
        let views = views
            .map(|view| (view, inner::shown_view(view)))
            .map(|(view, shown)| (view, relation::name(shown), relation::schema(shown)));
        BEFORE.set(Inventory { views: views.collect(), ours: ours() });
    }
    command.follow_with(after);
}

fn ours() -> Vec<(bool, String, Oid)> {
    sql(OURS).rows(|row| (row.get(0), row.get(1), row.get(2)))
}

fn dropped() -> Dropped {
    let (before, left) = (BEFORE.take(), ours().into_iter().collect::<HashSet<_>>());
    let has_lost_schema = |schema| relation::schema_name(schema).is_empty();
    let views = before.views.into_iter().map(|(view, name, at)| (view, name, has_lost_schema(at)));
    let gone = before.ours.into_iter().filter(|it| !left.contains(it));
    Dropped {
        relations: catalog::missing_relations(),
        views: views.collect(),
        ours: gone.map(|(is_trigger, name, _)| (is_trigger, name)).collect(),
    }
}

/// `named` are the relations that the command named before it ran.
fn after(ddl: &Ddl, named: &[Oid]) {
    if !catalog::is_installed() || !catalog::is_up_to_date() {
        return;
    }
    if ddl.may_drop() && !event::fires(TRIGGERS[3]) {
        triggers::follow_drop(ddl, &dropped());
    }
    let all = named.iter().copied().chain(ddl.named_relations());
    let existing = all.filter(|&it| relation::kind(it).is_some());
    let mut touched: Vec<Oid> =
        existing.flat_map(|it| [vec![it], relation::ancestors(it)].concat()).collect();
    touched.sort_by_key(|relation| relation.to_u32());
    touched.dedup();
    internals::guard_relations(ddl, &touched);

    let ready = rollups::bases().into_iter().filter(|id| id.is_ready());
    let bases: Vec<Rollup> = ready.filter_map(Rollup::find).collect();
    bases.iter().for_each(|base| capture::reconcile(base, history::admit));
    if ddl.may_change_results() {
        dependencies::on_missed_ddl(ddl, &touched, &bases);
    }
    triggers::follow_relations(ddl, touched);
}
