//! One visit of a worker to a database.

use super::job::{Job, Turn};
use super::launcher::LONGEST_ABSENCE;
use crate::catalog::{self, RollupId};
use crate::pg::background::{self, process_main};
use crate::pg::{Oid, transaction};
use crate::settings;
use std::collections::HashMap;

process_main!(strata_worker_main, main);

fn main(database: Oid) {
    background::connect(Some(database));
    let has_work = || catalog::is_installed() && !transaction::is_read_only();
    let mut next_visit = None;
    if transaction::run(has_work) {
        run_due_jobs();
        next_visit = transaction::run(|| has_work().then(Job::next_due)).flatten();
    }
    background::post(next_visit.unwrap_or(i64::MAX).min(transaction::clock() + LONGEST_ABSENCE));
}

/// The jobs take turns, a batch each, so that one long build does not starve the others.
fn run_due_jobs() {
    let mut active: Vec<Job> = Vec::new();
    // A default job that finds nothing to do writes nothing, and so still looks due.
    let mut resting_until = HashMap::<RollupId, i64>::new();
    loop {
        let now = transaction::clock();
        for job in transaction::run(Job::due) {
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
        if active.is_empty() {
            return;
        }
    }
}
