//! Registering, from their recipes, what a restore has brought with no catalog rows.

use super::{adopting, restoring};
use crate::capture::{self, members};
use crate::catalog::{Entry, Part, Rollup, RollupId};
use crate::define::views;
use crate::definition::marker;
use crate::pg::lock::Mode;
use crate::pg::query::Query;
use crate::pg::sql::{has_rows, sql};
use crate::pg::{Oid, relation, role, setting, transaction};
use crate::{read, upgrade, worker};

fn orphans() -> Vec<RollupId> {
    sql("SELECT * FROM strata_internal.orphans() ORDER BY 1").column()
}

/// The catalog rows may then still be on their way. A parallel restore has moments with no session that has the lock.
fn is_under_way() -> bool {
    const CONNECTED: &str = "SELECT true FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg_restore'";
    !restoring().try_acquire(Mode::Exclusive) || sql(CONNECTED).value() == Some(true)
}

fn adopt_all(is_wanted: impl Fn(RollupId) -> bool, may_start: impl FnOnce() -> bool) {
    if transaction::is_read_only()
        || transaction::is_parallel()
        || !orphans().into_iter().any(&is_wanted)
    {
        return;
    }
    adopting().acquire(Mode::Exclusive);
    if may_start() {
        let mut ids = orphans();
        // A feed needs its target, and a rollup those below it, which are older.
        ids.sort_by_key(|id| id.find(Part::Feed).is_some());
        ids.into_iter().filter(|&id| is_wanted(id)).for_each(adopt_one);
        upgrade::convert_all(|id| is_wanted(id) && id.is_ready());
        worker::wake_at_commit();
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

/// As `or_adopted`, for aggregating tables and feeds only. They cannot wait: the rows would be lost.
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

/// For the worker. Returns false if it is to come back, because a restore is still under way.
pub fn finish() -> bool {
    const UNFINISHED: &str = "SELECT id FROM strata_internal.rollup, to_regclass('strata_internal.ready_' || id) AS ready
        WHERE id = base_id AND NOT (SELECT relispopulated FROM pg_class WHERE oid = ready) ORDER BY 1";
    let unfinished = || sql(UNFINISHED).column::<RollupId>();
    if unfinished().is_empty() && orphans().is_empty() {
        return true;
    }
    adopting().acquire(Mode::Exclusive);
    if is_under_way() {
        return false;
    }
    // Capture starts once the present writers have finished, however long they take.
    role::with_settings(&[("lock_timeout", "0")], || {
        adopt();
        // A restore of the data alone populates no materialized view. A whole one may just have done so.
        for rollup in
            unfinished().into_iter().filter_map(Rollup::find).filter(members::has_triggers)
        {
            crate::refresh::lock(rollup.id).acquire(Mode::Exclusive);
            capture::repair(&rollup);
        }
        upgrade::convert_all(RollupId::is_ready);
    });
    true
}

fn adopt_one(id: RollupId) {
    let recipe = Query::of_view(id.oid(Part::Recipe))
        .and_then(|query| query.targets().first()?.expr.constant()?);
    let Some(recipe) = recipe else { return };
    let register = |function: &str, relations: Vec<Oid>| {
        sql(&format!("SELECT strata_internal.{function}($1, $2, VARIADIC $3::regclass[])"))
            .bind(id)
            .bind_value(recipe)
            .bind(relations)
            .run();
    };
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
    read::security::follow(&rollup);
}

/// Its state views read the same parts, and name it.
fn view_of(rollup: &Rollup) -> Option<Oid> {
    let is_unmarked =
        |&view: &Oid| Query::of_view(view).is_some_and(|query| marker::split(query).0.is_empty());
    views::readers(rollup.id.find(Part::Live)?).into_iter().find(is_unmarked)
}

/// `None` if that is a rollup that could not be registered.
fn source_of(rollup: &Rollup) -> Option<Oid> {
    match rollup.parent() {
        Some(parent) => Entry::of(parent.id, None).map(|entry| entry.view),
        None if rollup.tables().contains(&rollup.definition.source()) => {
            Some(rollup.definition.source())
        }
        None => rollup.below().map(|_| rollup.definition.source()),
    }
}

/// Stored rows with no watermark would be stored again.
fn is_empty(rollup: &Rollup) -> bool {
    let mut parts = Part::WITH_ROWS.into_iter().filter_map(|part| rollup.id.find(part));
    !parts.any(|part| has_rows(&relation::qualified_name(part), rollup.owner))
}
