//! Event triggers. Unlike the hook, they also fire without `shared_preload_libraries`.

use super::dropping::{self, Dropped};
use super::{dependencies, held_types, ingest, internals, unrelated};
use crate::capture::{self, fence, members};
use crate::catalog::{self, Entry, Part, RollupId, clocks, inner, jobs, rollups};
use crate::ddl::{following, remove, renaming};
use crate::error::Error;
use crate::history::partitions::{self, Way};
use crate::history::{self, verdict};
use crate::ingest::feed;
use crate::pg::call::{Call, sql_function};
use crate::pg::event::Ddl;
use crate::pg::sql::sql;
use crate::pg::{Oid, event_objects, relation, setting, wakeup};
use crate::rollup::{Rollup, outer};
use crate::storage::guards;
use crate::{citus, own_ddl, restore, upgrade};

sql_function!(strata_on_ddl_start, |call| handle(call, on_start));
sql_function!(strata_on_ddl_end, |call| handle(call, on_end));
sql_function!(strata_on_rewrite, |call| handle(call, on_rewrite));
sql_function!(strata_on_drop, |call| handle(call, on_drop));

fn handle(call: &Call, handler: fn(&Ddl)) {
    if !own_ddl::is_running() && catalog::is_installed() {
        handler(&call.ddl());
    }
}

pub(super) fn on_start(ddl: &Ddl) {
    // What --clean drops comes back, and so has not expired.
    if restore::is_cleaning() || unrelated::is_start(ddl) {
        return;
    }
    restore::adopt_for_ddl();
    let doomed = dropping::doomed_tables(ddl);
    citus::follow::before_leaving(&doomed);
    feed::drop_owned(&ddl.dropped_owners());
    if !catalog::has_had_rollups() {
        return;
    }
    match ddl.detached() {
        // It is gone for new snapshots when the command's first transaction commits, long before
        // the command ends.
        Some(partition) if ddl.detaches_concurrently() => {
            partitions::before_leaving(&[partition], Way::DetachConcurrently);
            members::replaced_everywhere(partition);
        }
        Some(partition) => partitions::before_leaving(&[partition], Way::Detach),
        None => partitions::before_leaving(&doomed, Way::Drop),
    }
    dropping::prepare(ddl);
}

fn on_rewrite(_: &Ddl) {
    let table = event_objects::rewritten();
    if !unrelated::is_relation(table) {
        members::replaced_everywhere(table);
    }
}

fn ready(ids: Vec<RollupId>) -> impl Iterator<Item = Rollup> {
    let is_ready = |&id: &RollupId| Entry::of(id, None).is_some_and(|entry| entry.base.is_ready());
    ids.into_iter().filter(is_ready).filter_map(Rollup::find)
}

fn on_end(ddl: &Ddl) {
    // States name their types, so `pg_depend` does not show that a table is related through them.
    held_types::guard(ddl);
    if unrelated::is_end(ddl) {
        return verdict::review();
    }
    dependencies::on_end(ddl);
    let touched: Vec<Oid> = sql("SELECT * FROM strata_internal.touched_relations()").column();
    internals::guard(ddl, &touched);
    citus::follow::altered(ddl, &touched);
    follow_relations(ddl, touched);
}

/// `touched` are the relations that a command names, and their ancestors.
pub(super) fn follow_relations(ddl: &Ddl, touched: Vec<Oid>) {
    ingest::altered(ddl, &touched);
    if !catalog::has_had_rollups() {
        return;
    }
    let mut affected: Vec<RollupId> = rollups::reading(&touched);
    let mut restored = Vec::new();
    for &relation in &touched {
        // The last step of a restore.
        if let Some(entry) =
            RollupId::of_part(relation, Part::Ready).and_then(|id| Entry::of(id, None))
        {
            restore::on_ready(entry);
            affected.push(entry.id);
            restored.push(entry.id);
            // pg_dump reads a sequence after its snapshot, by when the fence may have been lowered.
            entry.watermark.into_iter().for_each(|watermark| fence::raise(entry.id, watermark));
            wakeup::wake_at_commit();
        }
        for rollup in ready(Entry::of_view(relation).map(|entry| entry.id).into_iter().collect()) {
            if ddl.redefines_view() {
                refuse_replacement();
            }
            renaming::follow_view(&rollup, relation);
        }
        if relation::kind(relation) == Some(relation::Kind::View) {
            follow_other_view(ddl, relation);
        }
    }
    for rollup in ready(affected) {
        if ddl.sets_expression() {
            capture::follow_expressions(&rollup);
        }
        capture::reconcile(&rollup, history::admit);
        if let Some(table) = ddl.former_partition() {
            members::drop_leftover_triggers(rollup.id, table);
        }
    }
    if !restored.is_empty() {
        upgrade::convert_all(|id| restored.contains(&id) && id.is_ready());
    }
    if let Some((partition, parent)) = ddl.detached_at_last() {
        partitions::after_detaching(partition, parent);
    }
    verdict::review();
    follow_security(touched);
}

fn refuse_replacement() -> ! {
    Error::unsupported(
        "a rollup's view cannot be replaced or given rules",
        "Drop the rollup and create it again.",
    )
    .raise()
}

/// For an outer view, or a view that a rollup's query reads.
fn follow_other_view(ddl: &Ddl, view: Oid) {
    if ddl.redefines_view() {
        if !inner::unread().is_empty()
            || !outer::inner_rollups(view).is_empty() && !setting::is_replaying_dump()
        {
            refuse_replacement();
        }
        following::follow_replacement(view);
    }
    renaming::follow_outer_view(view);
}

/// Also for a rollup whose capture is incomplete, as it can still be read.
fn follow_security(touched: Vec<Oid>) {
    // A dump brings its own guards. One of 0.1.0 gets them when it is converted.
    let is_unfinished =
        |member: &Rollup| setting::is_replaying_dump() && !member.base_id().is_ready();
    following::require_same_policies(&touched);
    let readers = rollups::reading_or_shown_by(&touched).into_iter().filter_map(Rollup::find);
    readers.for_each(|rollup| guards::follow_but(&rollup, is_unfinished));
}

fn on_drop(ddl: &Ddl) {
    let objects = event_objects::dropped();
    held_types::guard_drop(&objects);
    if unrelated::is_drop(&objects) {
        return;
    }
    dependencies::on_drop();
    let dropped = Dropped::by_command();
    citus::follow::dropped(&dropped.relations, |view, table| {
        dropped.guard_history(ddl, view, table)
    });
    follow_drop(ddl, &dropped);
}

pub(super) fn follow_drop(ddl: &Ddl, dropped: &Dropped) {
    let (relations, gone) = (&dropped.relations, dropped.rollups(ddl));
    clocks::forget(relations);
    ingest::dropped(relations, &dropped.ours);
    jobs::remove_all(relations);
    gone.into_iter().for_each(remove::remove);
    verdict::forget_tables(relations);

    let mut affected = Vec::new();
    for (is_trigger, name) in dropped.ours.iter().cloned() {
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
    ready(affected).for_each(|rollup| capture::reconcile(&rollup, history::admit));
}
