//! Event triggers. Unlike the hook, they also fire without `shared_preload_libraries`.

use super::{dependencies, internals, is_own_ddl, parts, remove};
use crate::aggregating;
use crate::capture::{self, fence, members};
use crate::catalog::{self, Entry, Part, Rollup, RollupId};
use crate::error::Error;
use crate::history::partitions::{self, Leaving};
use crate::pg::call::{Call, sql_function};
use crate::pg::event::Ddl;
use crate::pg::sql::sql;
use crate::pg::{Oid, setting};
use crate::time::clock;
use crate::{cluster, read, restore, worker};

sql_function!(strata_on_ddl_start, |call| handle(call, on_start));
sql_function!(strata_on_ddl_end, |call| handle(call, on_end));
sql_function!(strata_on_rewrite, |call| handle(call, on_rewrite));
sql_function!(strata_on_drop, |call| handle(call, on_drop));

fn handle(call: &Call, handler: fn(&Ddl)) {
    if !is_own_ddl() && catalog::is_installed() {
        handler(&call.ddl());
    }
}

fn on_start(ddl: &Ddl) {
    // What --clean drops comes back, and so has not expired.
    if setting::is_replaying_dump() && ddl.detached().is_none() {
        return;
    }
    restore::adopt_for_ddl();
    let dropped = dropped_tables(ddl);
    cluster::follow::before_leaving(&dropped);
    if !catalog::has_had_rollups() {
        return;
    }
    match ddl.detached() {
        // It is gone for new snapshots when the command's first transaction commits, long before
        // the command ends.
        Some(partition) if ddl.detaches_concurrently() => {
            partitions::before_leaving(&[partition], Leaving::Concurrently);
            members::replaced_everywhere(partition);
        }
        Some(partition) => partitions::before_leaving(&[partition], Leaving::AtOnce),
        None => partitions::before_leaving(&dropped, Leaving::AtOnce),
    }
}

/// Those of a DROP TABLE, or the partitions that a DROP SCHEMA takes from parents elsewhere.
fn dropped_tables(ddl: &Ddl) -> Vec<Oid> {
    const IN_SCHEMAS: &str =
        "SELECT pg_class.oid FROM pg_class JOIN pg_inherits ON inhrelid = pg_class.oid
            WHERE relnamespace = ANY ($1) AND relkind IN ('r', 'p')
              AND inhparent NOT IN (SELECT oid FROM pg_class WHERE relnamespace = ANY ($1))";
    let schemas = Some(ddl.dropped_schemas()).filter(|schemas| !schemas.is_empty());
    schemas.map_or_else(|| ddl.dropped_tables(), |schemas| sql(IN_SCHEMAS).bind(schemas).column())
}

fn on_rewrite(_: &Ddl) {
    if let Some(table) = sql("SELECT pg_event_trigger_table_rewrite_oid()").value() {
        members::replaced_everywhere(table);
    }
}

fn ready(ids: Vec<RollupId>) -> impl Iterator<Item = Rollup> {
    let is_ready = |&id: &RollupId| Entry::of(id, None).is_some_and(|entry| entry.base.is_ready());
    ids.into_iter().filter(is_ready).filter_map(Rollup::find)
}

fn on_end(ddl: &Ddl) {
    dependencies::on_end(ddl);
    let touched: Vec<Oid> = sql("SELECT * FROM strata_internal.touched_relations()").column();
    internals::guard(ddl, &touched);
    cluster::follow::altered(ddl, &touched);
    aggregating::follow::altered(ddl, &touched);
    if !catalog::has_had_rollups() {
        return;
    }
    let mut affected: Vec<RollupId> =
        sql("SELECT id FROM strata_internal.rollup WHERE tables && $1::regclass[] ORDER BY id")
            .bind(touched.clone())
            .column();
    for &relation in &touched {
        // The last step of a restore.
        if let Some(entry) =
            RollupId::of_part(relation, Part::Ready).and_then(|id| Entry::of(id, None))
        {
            restore::on_ready(entry);
            affected.push(entry.id);
            // pg_dump reads a sequence after its snapshot, by when the fence may have been lowered.
            entry.watermark.into_iter().for_each(|watermark| fence::raise(entry.id, watermark));
            worker::wake_at_commit();
        }
        for rollup in ready(Entry::of_view(relation).map(|entry| entry.id).into_iter().collect()) {
            if ddl.redefines_view() {
                Error::unsupported(
                    "a rollup's view cannot be replaced or given rules",
                    "Drop the rollup and create it again.",
                )
                .raise();
            }
            parts::follow_view(&rollup, relation);
        }
    }
    for rollup in ready(affected) {
        capture::reconcile(&rollup);
    }
    follow_security(touched);
}

/// Also for a rollup whose capture is incomplete, as it can still be read.
fn follow_security(touched: Vec<Oid>) {
    const READERS: &str = "SELECT id FROM strata_internal.rollup WHERE tables && $1::regclass[] OR EXISTS (
        SELECT FROM pg_rewrite JOIN pg_depend ON (classid, objid) = ('pg_rewrite'::regclass, pg_rewrite.oid)
        WHERE ev_class = ANY ($1) AND refobjid = storage)";
    let readers = sql(READERS).bind(touched).column().into_iter().filter_map(Rollup::find);
    readers.for_each(|rollup| read::security::follow(&rollup));
}

fn on_drop(_: &Ddl) {
    const RELATIONS: &str = "SELECT objid FROM pg_event_trigger_dropped_objects() WHERE classid = 'pg_class'::regclass AND objsubid = 0";
    let dropped: Vec<Oid> = sql(RELATIONS).column();
    dependencies::on_drop();
    // Our triggers and parts have their rollup's number in their names.
    const OURS: &str = "SELECT object_type = 'trigger', address_names[cardinality(address_names)]
        FROM pg_event_trigger_dropped_objects()
        WHERE object_type = 'trigger' AND starts_with(address_names[3], 'strata_')
           OR schema_name = 'strata_internal' AND object_type IN ('table', 'sequence', 'materialized view')";
    let ours: Vec<(bool, String)> = sql(OURS).rows(|row| (row.get(0), row.get(1)));

    cluster::follow::dropped(&dropped);
    clock::forget(&dropped);
    aggregating::follow::dropped(&dropped, &ours);
    sql("DELETE FROM strata_internal.chore WHERE relation = ANY ($1)").bind(dropped.clone()).run();
    let gone = sql("SELECT id FROM strata_internal.rollup WHERE view = ANY ($1) ORDER BY id DESC")
        .bind(dropped)
        .column();
    gone.into_iter().for_each(remove::remove);

    let mut affected = Vec::new();
    for (is_trigger, name) in ours {
        let Some(entry) = RollupId::in_name(&name).and_then(|id| Entry::of(id, None)) else {
            continue;
        };
        if !is_trigger {
            Error::PartDropped { view: entry.view, part: name }.raise();
        }
        if !affected.contains(&entry.id) {
            affected.push(entry.id);
        }
    }
    ready(affected).for_each(|rollup| capture::reconcile(&rollup));
}
