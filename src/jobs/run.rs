//! One run of a worker in a database.

use super::job::Job;
use super::reclaim;
use super::step::{JobStep, look, run_step, try_as_deadlock_victim};
use crate::catalog::jobs::{self, Kind, Schedule};
use crate::catalog::{self, RollupId};
use crate::pg::background::{self, process_main};
use crate::pg::{Oid, transaction};
use crate::{citus, error, restore, settings};
use std::collections::HashMap;
use strata_time::schedule::{LONGEST_PAUSE, WorkerArgs};

process_main!(strata_worker_main, main);

pub fn pack(args: WorkerArgs) -> i32 {
    (args.idle_pause as i32) << 2 | i32::from(args.is_quiet) << 1 | i32::from(args.is_early)
}

fn main(database: Oid, packed: i32) {
    let args = WorkerArgs {
        is_early: packed & 1 != 0,
        is_quiet: packed & 2 != 0,
        idle_pause: (packed >> 2).into(),
    };
    background::connect(Some(database));

    let mut next_run = None;
    if transaction::run(|| {
        catalog::is_installed() && catalog::is_up_to_date() && !transaction::is_read_only()
    }) {
        let is_restored = finish_restore();
        welcome_shards();
        run_due_jobs(args);
        reclaim::all();
        next_run = look(|| jobs::next_due(transaction::clock() + args.idle_pause))
            .filter(|_| is_restored)
            .unwrap_or(Some(transaction::clock() + WHILE_HELD_UP));
    }
    background::post(next_run.unwrap_or(i64::MAX).min(transaction::clock() + LONGEST_PAUSE));
}

/// Creates the rollups of new shards. If that fails, the shard is read from its rows until the next worker run.
fn welcome_shards() {
    for (blueprint, shard) in look(citus::shard::newcomers).unwrap_or_default() {
        let create = |_: &mut ()| {
            blueprint.provide(shard);
            JobStep::Over
        };
        run_step(&mut (), create, |_, failure| {
            error::warning(
                format!("could not create the rollup of shard {shard}: {}", failure.message()),
                "It stays exact, and will be tried again.".into(),
            );
            JobStep::Over
        });
    }
}

/// Microseconds until the next run, when a restore or a lock on the catalog has held this one up.
const WHILE_HELD_UP: i64 = 500_000;

/// Returns false if a restore is still under way. A failure only warns, so that other rollups are still refreshed.
fn finish_restore() -> bool {
    try_as_deadlock_victim(restore::finish).map_or_else(
        |failure| {
            let message = format!(
                "could not start the rollups that a restore has brought: {}",
                failure.message()
            );
            error::warning(message, "They stay exact, and it will be tried again.".into());
            true
        },
        |is_done| is_done == Some(true),
    )
}

/// The jobs take turns, a batch each, so that one long build does not starve the others.
fn run_due_jobs(WorkerArgs { mut is_early, is_quiet, .. }: WorkerArgs) {
    // Identify a job by its kind, relation and window, since adding a policy replaces a refresh job with a new one.
    let key = |schedule: &Schedule| {
        (schedule.kind.name(), schedule.relation, schedule.offsets[0].clone())
    };
    let mut active: Vec<Job> = Vec::new();
    // A job that found no work, or could not get its locks, has recorded nothing and still looks due. Rest it.
    let mut resting_until = HashMap::new();
    loop {
        let now = transaction::clock();
        let is_early = std::mem::take(&mut is_early);
        for due in look(|| jobs::due(is_early)).unwrap_or_default() {
            let is_active = active.iter().any(|job| key(&job.schedule) == key(&due));
            if !is_active && resting_until.get(&key(&due)).is_none_or(|&until| until <= now) {
                active.push(Job::new(due, is_quiet));
            }
        }
        // A rollup has a higher number than those below it, so this is dependency order.
        active.sort_by_key(|job| job.schedule.rollup.map_or(i32::MAX, RollupId::number));
        let mut unfinished: Vec<RollupId> = Vec::new();
        active.retain_mut(|job| {
            background::handle_signals();
            let waits = job.schedule.below.is_some_and(|below| unfinished.contains(&below));
            let goes_on = settings::WORKER.get() && (waits || job.step() == JobStep::Unfinished);
            if goes_on {
                unfinished.extend(job.schedule.rollup);
            } else if job.schedule.is_default || job.schedule.kind != Kind::Refresh {
                resting_until.insert(
                    key(&job.schedule),
                    transaction::clock() + settings::refresh_interval(),
                );
            }
            goes_on
        });
        if active.is_empty() {
            return;
        }
    }
}
