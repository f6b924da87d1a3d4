//! One visit of a worker to a database.

use super::chore::Chore;
use super::job::Job;
use super::turn::{Turn, look, run_turn, try_politely};
use crate::catalog::{self, RollupId};
use crate::pg::background::{self, process_main};
use crate::pg::sql::sql;
use crate::pg::{Oid, table, transaction};
use crate::{cluster, settings};
use std::collections::HashMap;
use strata_time::schedule::{Errand, LONGEST_PAUSE};

process_main!(strata_worker_main, main);

pub fn pack(errand: Errand) -> i32 {
    (errand.idle_pause as i32) << 1 | i32::from(errand.is_early)
}

fn main(database: Oid, packed: i32) {
    let errand = Errand { is_early: packed & 1 == 1, idle_pause: (packed >> 1).into() };
    background::connect(Some(database));
    crate::limits::exempt_this_process();
    let mut next_visit = None;
    if transaction::run(|| {
        catalog::is_installed() && catalog::is_up_to_date() && !transaction::is_read_only()
    }) {
        let is_restored = finish_restore();
        welcome_shards();
        run_due_jobs(errand.is_early);
        vacuum_logs();
        next_visit = look(|| Job::next_due(errand.idle_pause))
            .filter(|_| is_restored)
            .unwrap_or(Some(transaction::clock() + WHILE_HELD_UP));
    }
    background::post(next_visit.unwrap_or(i64::MAX).min(transaction::clock() + LONGEST_PAUSE));
}

/// A shard that is locked, or whose rollup cannot be created, is read from its rows until the next visit.
fn welcome_shards() {
    for (blueprint, shard) in look(cluster::shard::newcomers).unwrap_or_default() {
        let create = |_: &mut ()| {
            blueprint.provide(shard);
            Turn::Over
        };
        run_turn(&mut (), create, |_, failure| {
            crate::error::warning(
                format!("could not create the rollup of shard {shard}: {}", failure.message()),
                "It stays exact, and will be tried again.".into(),
            );
            Turn::Over
        });
    }
}

/// By a restore, or by a lock on the catalog.
const WHILE_HELD_UP: i64 = 500_000;

/// A failure must not keep the other rollups from being refreshed.
fn finish_restore() -> bool {
    try_politely(crate::restore::finish).map_or_else(
        |failure| {
            let message = format!(
                "could not start the rollups that a restore has brought: {}",
                failure.message()
            );
            crate::error::warning(message, "They stay exact, and it will be tried again.".into());
            true
        },
        |is_done| is_done == Some(true),
    )
}

/// Every read scans them, and their rows live for seconds. Autovacuum comes by once a minute at best.
fn vacuum_logs() {
    // Partial rows have no index, so readers would go on scanning the room that one large load has left.
    const BLOATED: &str = "SELECT * FROM (
            SELECT oid, false FROM unnest(ARRAY(SELECT to_regclass('strata_internal.late_' || id) FROM strata_internal.rollup)
                || '{strata_internal.invalidation, strata_internal.relinking, strata_internal.job_run}') AS oid
            UNION ALL SELECT oid, pg_relation_size(oid) > 8e6 FROM strata_internal.aggregating, to_regclass('strata_internal.late_' || id) AS oid
        ) AS logs WHERE pg_stat_get_dead_tuples(oid) > 1000";
    let bloated = look(|| sql(BLOATED).rows(|row| (row.get(0), row.get(1))));
    for (log, may_shrink) in bloated.unwrap_or_default() {
        transaction::run(|| table::try_vacuum(log, may_shrink));
    }
}

/// The jobs take turns, a batch each, so that one long build does not starve the others.
fn run_due_jobs(mut is_early: bool) {
    let mut active: Vec<Job> = Vec::new();
    let (mut chores, mut last_turns) = (Vec::<Chore>::new(), HashMap::<i32, i64>::new());
    // A default job that finds nothing to do writes nothing, and so still looks due.
    let mut resting_until = HashMap::<RollupId, i64>::new();
    loop {
        let now = transaction::clock();
        let is_early = std::mem::take(&mut is_early);
        for job in look(|| Job::due(is_early)).unwrap_or_default() {
            if active.iter().all(|other| other.id != job.id)
                && resting_until.get(&job.id).is_none_or(|&until| until <= now)
            {
                active.push(job);
            }
        }
        // A rollup is younger than those below it, so this is the order of dependency.
        active.sort_by_key(|job| job.id.number());

        let mut unfinished: Vec<RollupId> = Vec::new();
        for job in &mut active {
            background::handle_signals();
            if !settings::WORKER.get() {
                return;
            }
            if job.below.is_some_and(|below| unfinished.contains(&below))
                || job.take_turn() == Turn::Unfinished
            {
                unfinished.push(job.id);
            } else if job.is_default {
                resting_until.insert(job.id, transaction::clock() + settings::refresh_interval());
            }
        }
        active.retain(|job| unfinished.contains(&job.id));

        // One that could not get its locks is still due.
        let has_rested = |chore: &Chore| {
            last_turns.get(&chore.id).is_none_or(|last| last + settings::refresh_interval() <= now)
        };
        let mut due = look(|| Chore::due(is_early)).unwrap_or_default();
        due.retain(|chore| has_rested(chore) && chores.iter().all(|other| other.id != chore.id));
        chores.extend(due);
        chores.retain_mut(|chore| {
            background::handle_signals();
            let is_unfinished = settings::WORKER.get() && chore.take_turn() == Turn::Unfinished;
            last_turns.insert(chore.id, transaction::clock());
            is_unfinished
        });
        if active.is_empty() && chores.is_empty() {
            return;
        }
    }
}
