//! Intercepting the statements of a dump that touch our internal objects.

use super::{adopting, replaying};
use crate::capture::{self, fence};
use crate::catalog::{self, Entry, Part, RollupId, is_internal, log, rollups};
use crate::error::Error;
use crate::ingest::aggregating::Aggregating;
use crate::ingest::feed::Feed;
use crate::pg::dump::Replayed;
use crate::pg::lock::Mode;
use crate::pg::sql::sql;
use crate::pg::utility::{Command, Outcome};
use crate::pg::{Oid, relation, role, setting, wakeup};
use crate::rollup::Rollup;
use crate::storage;
use std::cell::Cell;
use strata_time::RangeSet;

thread_local! {
    /// Set when the dump creates a part whose name is taken. Its later statements would hit another rollup's part.
    static HAS_CLASHED: Cell<bool> = const { Cell::new(false) };
    /// Set when the dump starts dropping our internal objects one by one, which only `--clean` does.
    static IS_CLEANING: Cell<bool> = const { Cell::new(false) };
    static LAST_LOADED: Cell<Oid> = const { Cell::new(Oid::INVALID) };
}

/// Handles a utility statement of a dump. `--clean` drops parts and triggers one by one. We skip those drops and let
/// the drop of the view remove them all, so that a failed restore leaves nothing half dropped.
pub fn on_utility(command: &mut Command) -> Outcome {
    if !role::is_superuser() || !catalog::is_installed() {
        return Outcome::Proceed;
    }
    replaying().hold_for_session();
    let replayed = command.replayed();
    if let Some(Replayed::Creation(existing)) = replayed
        && is_internal(existing)
    {
        HAS_CLASHED.set(true);
    }
    if HAS_CLASHED.get() && command.mentions("strata_internal.") {
        require_no_clash();
    }
    let is_ours = match &replayed {
        Some(Replayed::Removal(relation)) => is_internal(*relation),
        Some(Replayed::TriggerRemoval(name)) => name.starts_with("strata_"),
        _ => false,
    };
    IS_CLEANING.set(is_ours || IS_CLEANING.get() && !command.creates());
    match replayed {
        Some(Replayed::Removal(relation)) => {
            if let Some(feed) = Feed::of_view(relation) {
                feed.remove();
                return Outcome::Done;
            }
            if is_internal(relation) && is_live(&relation::name(table_of(relation))) {
                return Outcome::Done;
            }
        }
        Some(Replayed::TriggerRemoval(name)) if name.starts_with("strata_") && is_live(&name) => {
            return Outcome::Done;
        }
        Some(Replayed::Load(table)) if is_internal(table) => make_room(table),
        _ => {}
    }
    command.tolerate_missing_internals();
    Outcome::Proceed
}

/// Whether a `--clean` restore is dropping objects that it will recreate. A dump's settings alone do not show that.
pub fn is_cleaning() -> bool {
    IS_CLEANING.get() && setting::is_replaying_dump()
}

/// Returns the table of an index or of a column's sequence, and otherwise the relation itself.
fn table_of(relation: Oid) -> Oid {
    const TABLE: &str = "SELECT indrelid FROM pg_index WHERE indexrelid = $1
        UNION ALL SELECT refobjid FROM pg_sequence JOIN pg_depend ON (classid, objid) = ('pg_class'::regclass, seqrelid)
        WHERE seqrelid = $1 AND refclassid = 'pg_class'::regclass AND refobjsubid > 0";
    sql(TABLE).bind(relation).value().unwrap_or(relation)
}

fn is_live(name: &str) -> bool {
    RollupId::in_name(name).is_some_and(|id| {
        Entry::of(id, None).is_some()
            || Aggregating::of(id, None).is_some()
            || Feed::of(id).is_some()
    })
}

/// Treats the INSERTs of a dump made with `--inserts` as `on_utility` treats COPY.
pub fn on_insert(table: Oid) {
    if role::is_superuser()
        && catalog::is_installed()
        && is_internal(table)
        && LAST_LOADED.replace(table) != table
    {
        require_no_clash();
        replaying().hold_for_session();
        make_room(table);
    }
}

fn require_no_clash() {
    if HAS_CLASHED.get() {
        Error::RestoreClashes.raise();
    }
}

/// Prepares an internal table for data that is restored after its schema. Rollups may have started in between. Those
/// with no history are stopped and emptied, since all their rows can be computed again.
fn make_room(table: Oid) {
    wakeup::wake_at_commit();
    // Wait for the worker, which may be in the middle of starting rollups.
    adopting().outwait(Mode::AccessExclusive);
    let name = relation::name(table);
    let own = RollupId::in_name(&name).and_then(|id| Entry::of(id, None));
    if let Some(own) = own.filter(|own| own.horizon.is_some() && own.base.is_ready()) {
        Error::RestoreOverHistory(own.view).raise();
    }
    let started = || -> Vec<Rollup> {
        let has_no_history =
            |&id: &RollupId| Entry::of(id, None).is_some_and(|it| it.horizon.is_none());
        let bases = rollups::bases().into_iter().filter(has_no_history);
        bases.filter(|id| id.is_ready()).filter_map(Rollup::find).collect()
    };
    if !started().is_empty() {
        adopting().acquire(Mode::AccessExclusive);
        started().iter().for_each(stop);
    }
    if !catalog::restoring::has_rows_to_replace(&name) {
        return;
    }
    // A writer in another session of the restore may be registering the same rows from their recipes.
    adopting().acquire(Mode::AccessExclusive);
    if name == "rollup" {
        // A restore of an archive's schema marks capture as complete before anyone has registered the rollup.
        for id in catalog::restoring::orphans().into_iter().filter(|id| id.is_ready()) {
            capture::set_ready(id, false);
            log::invalidate(id, &RangeSet::everything());
        }
    }
    catalog::restoring::make_room_in(&name);
}

/// Stops, empties and invalidates a rollup. The sources may have other rows than the dump's stored rows count.
fn stop(base: &Rollup) {
    storage::lock(base.id).acquire(Mode::AccessExclusive);
    capture::set_ready(base.id, false);
    fence::await_invalidations();
    for member in base.and_levels(None) {
        for part in [Part::Storage, Part::Late, Part::Segments]
            .into_iter()
            .filter(|&part| member.id.find(part).is_some())
        {
            sql(&format!("DELETE FROM {}", member.id.qualified(part))).by(member.owner).run();
        }
    }
    rollups::forget_storage(base.id);
    log::invalidate(base.id, &RangeSet::everything());
}
