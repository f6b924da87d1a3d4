//! The process that starts a worker in each database when one is due.
//!
//! It is connected to no database. It learns when to come back from each worker's last word, and
//! from transactions that change a schedule.

use crate::pg::background::{self, Child, process_main};
use crate::pg::lock::{Lock, Mode};
use crate::pg::{Oid, transaction};
use crate::settings;
use std::collections::HashMap;
use std::time::Duration;

process_main!(strata_launcher_main, |_| main());

/// How often new databases and new letters are looked for.
const IDLE_POLL: Duration = Duration::from_millis(500);
/// How often running workers are checked for standing in the way.
const BUSY_POLL: Duration = Duration::from_millis(100);
/// In microseconds: the longest time between visits, in case a letter was never sent.
pub const LONGEST_ABSENCE: i64 = 60_000_000;
const RETRY_WITHOUT_SLOT: i64 = 1_000_000;

#[derive(Default)]
struct Database {
    /// `None` from the start of a visit until a letter says when the next is due.
    due: Option<i64>,
    worker: Option<Child>,
}

fn main() {
    background::connect(None);
    let mut databases = HashMap::<Oid, Database>::new();
    let mut was_enabled = true;
    loop {
        background::handle_signals();
        let (now, is_enabled) = (transaction::clock(), settings::WORKER.get());
        // Before the mailbox is read, so that the letter of a worker that has ended is in it.
        let ended: Vec<Oid> = databases
            .iter_mut()
            .filter_map(|(&oid, database)| {
                database.worker.take_if(|worker| worker.has_ended()).map(|_| oid)
            })
            .collect();
        let letters = background::collect().filter(|_| was_enabled || !is_enabled);
        was_enabled = is_enabled;

        transaction::run(|| survey(&mut databases, now));
        for (oid, due) in
            letters.unwrap_or_else(|| databases.keys().map(|&oid| (oid, now)).collect())
        {
            databases.entry(oid).and_modify(|database| {
                database.due = Some(database.due.map_or(due, |known| known.min(due)))
            });
        }
        for oid in ended {
            databases.entry(oid).and_modify(|database| {
                database.due =
                    database.due.or(Some(now + settings::refresh_interval().min(LONGEST_ABSENCE)))
            });
        }
        if is_enabled {
            start_workers(&mut databases, now);
        }
        background::nap(pause(&databases));
    }
}

/// Follows `pg_database`, and stops the workers that DROP DATABASE or a copy is waiting for.
/// Those commands lock the database first, which also keeps new workers from connecting.
fn survey(databases: &mut HashMap<Oid, Database>, now: i64) {
    let existing = background::databases();
    databases.retain(|oid, database| existing.contains(oid) || database.worker.is_some());
    for &oid in &existing {
        databases.entry(oid).or_insert(Database { due: Some(now), worker: None });
    }
    let is_free = |oid: Oid| Lock::database(oid).try_acquire(Mode::Write);
    for (&oid, database) in databases.iter() {
        database.worker.iter().filter(|_| !is_free(oid)).for_each(Child::terminate);
    }
}

fn start_workers(databases: &mut HashMap<Oid, Database>, now: i64) {
    let running = databases.values().filter(|database| database.worker.is_some()).count();
    let is_due = |database: &Database| database.worker.is_none() && database.due <= Some(now);
    let mut due: Vec<_> = databases.iter_mut().filter(|(_, database)| is_due(database)).collect();
    due.sort_by_key(|(_, database)| database.due);
    for (&oid, database) in
        due.into_iter().take((settings::MAX_WORKERS.get() as usize).saturating_sub(running))
    {
        database.worker = Child::start("pg_strata worker", "strata_worker_main", oid);
        database.due = database.worker.is_none().then_some(now + RETRY_WITHOUT_SLOT);
    }
}

fn pause(databases: &HashMap<Oid, Database>) -> Duration {
    let now = transaction::clock();
    let wait = |database: &Database| match database.due {
        _ if database.worker.is_some() => BUSY_POLL,
        Some(due) if due > now => Duration::from_micros((due - now) as u64 + 1_000),
        _ => IDLE_POLL,
    };
    databases.values().map(wait).fold(IDLE_POLL, Duration::min)
}
