//! Following DDL on the functions and types that a rollup's query uses.

use super::code_changes;
use crate::aggregates::Aggregate;
use crate::analyze::forms;
use crate::analyze::stability::require_immutable;
use crate::capture::txn_changes;
use crate::catalog::distributed::Distributed;
use crate::catalog::{self, Part, RollupId, inner, rollups};
use crate::code::claims;
use crate::error::Error;
use crate::pg::datum::Row;
use crate::pg::event::Ddl;
use crate::pg::expr::Expr;
use crate::pg::query::Query;
use crate::pg::role;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation};
use crate::rollup::Rollup;
use strata_time::EVERYTHING;

/// For the end of any command: invalidates the rollups whose expressions it may have given another
/// meaning, or refuses it.
pub fn on_end(ddl: &Ddl) {
    const NAMED: &str = "SELECT objid FROM pg_event_trigger_ddl_commands()";
    // It waits for rollups that are being created, so it comes first.
    code_changes::on_end(ddl);
    if ddl.changes_meaning() {
        follow_change();
    }
    if ddl.adds_column() {
        require_in_no_key(&sql(NAMED).column());
    }
    if ddl.renames() {
        follow_renaming();
    }
}

/// As `on_end`, for what a command has dropped.
pub fn on_drop() {
    const NARROWED: &str = "SELECT objid FROM pg_event_trigger_dropped_objects() WHERE classid = 'pg_class'::regclass AND objsubid > 0";
    require_in_no_key(&sql(NARROWED).column());
    code_changes::on_drop();
}

/// For a command of which no event trigger tells what it has changed, so that it may have been anything.
pub fn on_missed_ddl(ddl: &Ddl, touched: &[Oid], bases: &[Rollup]) {
    if let Some((former, name)) = ddl.former_name().zip(ddl.new_schema_name()) {
        claims::follow_renaming(&former, &name);
    }
    if ddl.adds_column() || ddl.drops_column() {
        require_in_no_key(touched);
    }
    code_changes::forget_all();
    for base in bases {
        Query::of_view(base.id.oid(Part::Definition))
            .into_iter()
            .for_each(|query| require_immutable(query, rollups::trusts_aggregates(base.id)));
        require_same_states(base);
        if base.definition.keeps_names && base.entry().horizon.is_some() && ddl.may_alter_type() {
            Error::unsupported(
                format!("the history of rollup \"{}\" names types and their labels, which this command may change", base.view_name()),
                "Run it with event_triggers = on, and pg_strata's event triggers enabled ALWAYS.",
            )
            .raise();
        }
        txn_changes::changed_by_ddl(base.id, EVERYTHING);
    }
}

/// Invalidates the rollups that depend on what the command has changed.
fn follow_change() {
    for (id, distributed) in users() {
        Query::of_view(id.oid(Part::Definition))
            .into_iter()
            .for_each(|query| require_immutable(query, rollups::trusts_aggregates(id)));
        if let Some(rollup) = Rollup::find(id) {
            require_same_states(&rollup);
            invalidate(&rollup, distributed);
        }
    }
}

/// Refuses to change a user's aggregate so that the states which a rollup stores for it no longer merge.
fn require_same_states(rollup: &Rollup) {
    let state_types = |query: Query| {
        let of_user = |node: Expr| Aggregate::called_by(node)?.user_state_type();
        Vec::from_iter(query.targets().into_iter().filter_map(|it| of_user(it.expr)))
    };
    let stored = state_types(rollup.query(Part::Definition));
    if rollup.definition.merging.is_some()
        && !stored.is_empty()
        && role::run_as(rollup.owner, || {
            forms::with_states(rollup.query(Part::Query)).ok().map(state_types)
        }) != Some(stored)
    {
        Error::unsupported(
            format!("rollup \"{}\" stores states of an aggregate, which would no longer merge after this change", rollup.view_name()),
            "Drop that column first, with strata.drop_column, or create an aggregate under another name.",
        )
        .raise();
    }
}

/// Invalidates the rollups whose states may name what the command has renamed.
fn follow_renaming() {
    for (id, distributed) in users() {
        if let Some(rollup) = Rollup::find(id).filter(|rollup| rollup.definition.keeps_names) {
            invalidate(&rollup, distributed);
        }
    }
}

/// The rollups that use what the command names.
fn users() -> Vec<(RollupId, Option<Distributed>)> {
    if !catalog::has_had_rollups() && !catalog::has_had_rows("distributed") {
        return Vec::new();
    }
    let all: Vec<RollupId> =
        sql("SELECT * FROM strata_internal.rollups_using_touched_objects()").column();
    let found = all.into_iter().map(|id| (id, Distributed::of(id)));
    found.filter(|(id, distributed)| distributed.is_some() || id.is_ready()).collect()
}

/// Citus sends the command on to the nodes, which do this for their shards.
fn invalidate(rollup: &Rollup, distributed: Option<Distributed>) {
    let distributed = distributed.map(|found| (found.view, found.horizon));
    let (view, horizon) = distributed.unwrap_or_else(|| {
        let entry = rollup.entry();
        (inner::shown_view(entry.view), entry.horizon)
    });
    if rollup.definition.keeps_names && horizon.is_some() {
        require_readable_history(view);
    }
    if distributed.is_none() {
        txn_changes::changed_by_ddl(rollup.id, EVERYTHING);
    }
}

/// States that name a type or a label are computed again when it changes, which history cannot be.
fn require_readable_history(view: Oid) {
    const CHANGES_TYPE: &str =
        "SELECT true FROM pg_event_trigger_ddl_commands() WHERE classid <> 'pg_proc'::regclass";
    if sql(CHANGES_TYPE).value() == Some(true) {
        let name = relation::name(view);
        Error::unsupported(
            format!("the history of rollup \"{name}\" could not be read after this change, as it names the type or its labels"),
            "Drop the columns that use first, last, arg_min or arg_max on it, or make text of it, with strata.drop_column, or drop the rollup.",
        )
        .raise();
    }
}

/// For row types that gain or lose a column. Stored groups are found by a hash of their keys, which that would change.
fn require_in_no_key(relations: &[Oid]) {
    const KEYED: &str = "WITH RECURSIVE holders (changed, type) AS (
            SELECT oid, reltype FROM pg_class WHERE oid = ANY ($1)
            UNION SELECT changed, coalesce((SELECT reltype FROM pg_class WHERE (classid, objid) = (tableoid, oid)), objid)
            FROM holders JOIN pg_depend ON (refclassid, refobjid) = ('pg_type'::regclass, type) AND classid IN ('pg_type'::regclass, 'pg_class'::regclass)
        )
        SELECT changed, attname::text FROM holders
        JOIN pg_depend AS typed ON (typed.refclassid, typed.refobjid, typed.classid) = ('pg_type'::regclass, type, 'pg_class'::regclass)
        JOIN pg_attribute ON (attrelid, attnum) = (typed.objid, typed.objsubid)
        JOIN pg_depend AS indexed ON (indexed.refclassid, indexed.refobjid, indexed.refobjsubid) = (typed.classid, attrelid, attnum)
        JOIN pg_index ON (indexed.classid, indexed.objid) = ('pg_class'::regclass, indexrelid)
        JOIN pg_class AS storage ON storage.oid = indrelid
        WHERE relnamespace = 'strata_internal'::regnamespace  OR storage.oid = ANY ($2)";
    let read = |row: &Row| (row.get::<Oid>(0), row.get::<String>(1));
    if !relations.is_empty()
        && let Some((changed, key)) = sql(KEYED)
            .bind(relations.to_vec())
            .bind(Vec::from_iter(Distributed::all().iter().map(|it| it.storage)))
            .first(read)
    {
        Error::unsupported(
            format!("type \"{}\" cannot gain or lose a column while a rollup or an aggregating table has it in its key \"{key}\"", relation::name(changed)),
            "Drop that first, and create it again afterwards. Group by single fields to stay free of this.",
        )
        .raise();
    }
}
