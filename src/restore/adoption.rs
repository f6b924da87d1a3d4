//! Registering objects that were restored without their catalog rows, from their recipes.

use super::{adopting, replaying};
use crate::analyze::marker;
use crate::capture::{self, members};
use crate::catalog::restoring::{self, orphans};
use crate::catalog::{Entry, Part, RollupId, recipe, rollups};
use crate::pg::lock::Mode;
use crate::pg::query::Query;
use crate::pg::sql::{has_rows, sql};
use crate::pg::{Oid, relation, role, setting, transaction, wakeup};
use crate::rollup::Rollup;
use crate::storage::{self, guards, views};
use crate::upgrade;

/// Whether a restore may still bring catalog rows. A parallel pg_restore does not hold the lock at every moment.
fn is_under_way() -> bool {
    const CONNECTED: &str = "SELECT true FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg_restore'";
    !replaying().try_acquire(Mode::AccessExclusive) || sql(CONNECTED).value() == Some(true)
}

fn adopt_all(is_wanted: impl Fn(RollupId) -> bool, may_start: impl FnOnce() -> bool) {
    if transaction::is_read_only()
        || transaction::is_parallel()
        || !orphans().into_iter().any(&is_wanted)
    {
        return;
    }
    adopting().acquire(Mode::AccessExclusive);
    if may_start() {
        let mut ids = orphans();
        // Feeds go last, since they need their targets. A rollup needs those below it, which have lower numbers.
        ids.sort_by_key(|id| id.find(Part::Feed).is_some());
        ids.into_iter().filter(|&id| is_wanted(id)).for_each(adopt_one);
        upgrade::convert_all(|id| is_wanted(id) && id.is_ready());
        wakeup::wake_at_commit();
    }
}

pub fn adopt() {
    adopt_all(|_| true, || !is_under_way());
}

pub fn adopt_for_ddl() {
    if !setting::is_replaying_dump() {
        adopt();
    }
}

/// Like `or_adopted`, for aggregating tables and feeds. It does not wait for a restore to end, or rows would be lost.
pub fn or_adopted_for_writer<T>(find: impl Fn() -> Option<T>) -> Option<T> {
    find().or_else(|| {
        adopt_all(|id| id.find(Part::Definition).is_none(), || true);
        find()
    })
}

pub fn or_adopted<T>(find: impl Fn() -> Option<T>) -> Option<T> {
    find().or_else(|| {
        adopt();
        find()
    })
}

/// Starts the restored rollups, for the worker. Returns false if a restore is still under way.
pub fn finish() -> bool {
    let unfinished = || {
        Vec::from_iter(
            rollups::bases()
                .into_iter()
                .filter(|id| id.find(Part::Ready).is_some() && !id.is_ready()),
        )
    };
    if unfinished().is_empty() && orphans().is_empty() {
        return true;
    }
    adopting().acquire(Mode::AccessExclusive);
    if is_under_way() {
        return false;
    }
    // Capture can start only when the current writers have finished, so wait for them with no timeout.
    role::with_settings(&[("lock_timeout", "0")], || {
        adopt();
        // A data-only restore does not populate the `ready` views. A full one may just have, so look again.
        for rollup in
            unfinished().into_iter().filter_map(Rollup::find).filter(members::has_triggers)
        {
            storage::lock(rollup.id).acquire(Mode::AccessExclusive);
            capture::repair(&rollup);
        }
        upgrade::convert_all(RollupId::is_ready);
    });
    true
}

fn adopt_one(id: RollupId) {
    let Some(recipe) = recipe::read(id) else { return };
    let register = |function: &str, relations| restoring::adopt(function, id, recipe, relations);
    if let Some(query) = id.find(Part::Feed).and_then(Query::of_view) {
        return register(
            "adopt_feed",
            query.from().first().and_then(|source| source.relation).into_iter().collect(),
        );
    }
    let Some(rollup) = Rollup::find(id) else {
        return register(
            "adopt_table",
            id.find(Part::Storage).map(views::readers).unwrap_or_default(),
        );
    };
    let Some((view, source)) =
        view_of(&rollup).zip(source_of(&rollup)).filter(|_| is_empty(&rollup))
    else {
        return;
    };
    if rollup.is_level() {
        register("adopt_rollup", vec![view, source]);
    } else if members::has_triggers(&rollup) {
        register("adopt_rollup", [vec![view, source], rollup.tables()].concat());
        capture::start(&rollup);
    } else {
        return;
    }
    guards::follow(&rollup);
}

/// Returns the rollup's own view. State views read the same parts, but have a marker that names this view.
fn view_of(rollup: &Rollup) -> Option<Oid> {
    let is_unmarked =
        |&view: &Oid| Query::of_view(view).is_some_and(|query| marker::split(query).0.is_empty());
    views::readers(rollup.id.find(Part::Live)?).into_iter().find(is_unmarked)
}

/// Returns the rollup's source or parent, or `None` if that is a rollup which could not be registered.
fn source_of(rollup: &Rollup) -> Option<Oid> {
    match rollup.parent() {
        Some(parent) => Entry::of(parent.id, None).map(|entry| entry.view),
        None if rollup.tables().contains(&rollup.definition.source()) => {
            Some(rollup.definition.source())
        }
        None => rollup.below().map(|_| rollup.definition.source()),
    }
}

/// Whether the rollup has no stored rows. A recipe has no watermark, so any such rows would be stored twice.
fn is_empty(rollup: &Rollup) -> bool {
    let mut parts = Part::WITH_ROWS.into_iter().filter_map(|part| rollup.id.find(part));
    !parts.any(|part| has_rows(&relation::qualified_name(part), rollup.owner))
}
