//! The functions and types that a rollup's query uses.

use crate::capture::notes;
use crate::catalog::{self, Part, Rollup, RollupId};
use crate::cluster::Distributed;
use crate::definition::check;
use crate::error::Error;
use crate::pg::datum::Row;
use crate::pg::lock::{Lock, Mode};
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation};
use strata_time::EVERYTHING;

/// Keeps a new rollup and a change to a function that it uses from missing each other.
fn lock(function: Oid, mode: Mode) {
    Lock::private(4, function.to_u32()).acquire(mode);
}

/// For a rollup that is being created.
pub fn claim(rollup: &Rollup) {
    const USED: &str =
        "SELECT objid, classid = 'pg_proc'::regclass, starts_with(schema, 'pg_temp'), identity
        FROM strata_internal.objects_used_by($1), pg_identify_object(classid, objid, 0)
        WHERE classid <> 'pg_class'::regclass";
    let used = sql(USED).bind(rollup.id.oid(Part::Definition));
    for (object, is_function, is_temporary, name) in
        used.rows(|row| (row.get(0), row.get(1), row.optional(2), row.get::<String>(3)))
    {
        // It would take the view with it at the end of the session, and fire no event trigger.
        if is_temporary == Some(true) {
            Error::unsupported(
                format!("a rollup cannot use {name}, which is temporary"),
                "Create it in a lasting schema.",
            )
            .raise();
        }
        if is_function {
            lock(object, Mode::Read);
        }
    }
}

/// For an event trigger: invalidates the rollups that use what the command has changed.
pub fn follow_change() {
    const FUNCTIONS: &str = "SELECT objid FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_proc'::regclass AND NOT in_extension";
    sql(FUNCTIONS).column().into_iter().for_each(|function| lock(function, Mode::Exclusive));
    for (id, distributed) in users() {
        Query::of_view(id.oid(Part::Definition)).into_iter().for_each(check::require_immutable);
        if let Some(rollup) = Rollup::find(id) {
            invalidate(&rollup, distributed);
        }
    }
}

/// For an event trigger: invalidates the rollups whose states may name what the command has renamed.
pub fn follow_renaming() {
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
        (entry.view, entry.horizon)
    });
    if rollup.definition.keeps_names && horizon.is_some() {
        require_readable_history(view);
    }
    if distributed.is_none() {
        notes::restructured(rollup.id, EVERYTHING);
    }
}

/// States that name a type or a label are computed again when it changes, which history cannot be.
fn require_readable_history(view: Oid) {
    const CHANGES_TYPE: &str =
        "SELECT true FROM pg_event_trigger_ddl_commands() WHERE classid <> 'pg_proc'::regclass";
    if sql(CHANGES_TYPE).value() == Some(true) {
        let name = relation::name(view);
        Error::unsupported(
            format!("the history of rollup \"{name}\" could not be read after this change, as its states name the type and its labels"),
            "Drop the columns that use first, last, arg_min or arg_max on it, with strata.drop_column, or drop the rollup.",
        )
        .raise();
    }
}

/// For row types that gain or lose a column. Stored groups are found by a hash of their keys, which that would change.
pub fn require_in_no_key(relations: &[Oid]) {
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
        WHERE relnamespace = 'strata_internal'::regnamespace OR storage.oid IN (SELECT storage FROM strata_internal.distributed)";
    let read = |row: &Row| (row.get::<Oid>(0), row.get::<String>(1));
    if !relations.is_empty()
        && let Some((changed, key)) = sql(KEYED).bind(relations.to_vec()).first(read)
    {
        Error::unsupported(
            format!("type \"{}\" cannot gain or lose a column while a rollup or an aggregating table has it in its key \"{key}\"", relation::name(changed)),
            "Drop that first, and create it again afterwards. Group by single fields to stay free of this.",
        )
        .raise();
    }
}
