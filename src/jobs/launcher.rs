//! The launcher, which starts a worker in each database when one is due.
//!
//! It is connected to no database. It learns when a database is due from the wakeups that workers and schedule changes
//! post, and from the count of rows written there.

use super::run;
use crate::pg::background::{self, Child, process_main};
use crate::pg::lock::{Lock, Mode};
use crate::pg::{Oid, activity, transaction};
use crate::{error, settings};
use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;
use strata_time::schedule::{LONGEST_PAUSE, Pace};

process_main!(strata_launcher_main, |_, _| main());

/// How often the launcher looks for new databases and new wakeups.
const IDLE_POLL: Duration = Duration::from_millis(500);
/// How often the launcher checks whether a running worker blocks a command on its database.
const BUSY_POLL: Duration = Duration::from_millis(100);
const RETRY_WITHOUT_SLOT: i64 = 1_000_000;

thread_local! {
    static LAST_COMPLAINT: Cell<i64> = const { Cell::new(0) };
}

struct Database {
    /// When the next worker run is due. `None` from the start of a run until a wakeup arrives.
    due: Option<i64>,
    pace: Pace,
    worker: Option<Child>,
}

impl Database {
    fn is_due_by(&mut self, time: i64) {
        self.due = Some(self.due.map_or(time, |known| known.min(time)));
    }
}

fn main() {
    background::connect(None);
    let mut databases = HashMap::<Oid, Database>::new();
    let mut was_enabled = true;
    loop {
        background::handle_signals();
        let (now, is_enabled) = (transaction::clock(), settings::WORKER.get());
        // Find the ended workers before reading the mailbox, so that their wakeups are sure to be in it.
        let ended: Vec<Oid> = databases
            .iter_mut()
            .filter_map(|(&oid, database)| {
                database.worker.take_if(|worker| worker.has_ended()).map(|_| oid)
            })
            .collect();
        let wakeups = background::collect().filter(|_| was_enabled || !is_enabled);
        was_enabled = is_enabled;

        transaction::run(|| survey(&mut databases, now));
        for (oid, due) in
            wakeups.unwrap_or_else(|| databases.keys().map(|&oid| (oid, now)).collect())
        {
            databases.entry(oid).and_modify(|database| database.is_due_by(due));
        }
        let interval = settings::refresh_interval();
        for (oid, database) in
            databases.iter_mut().filter(|(_, database)| database.worker.is_none())
        {
            if ended.contains(oid) {
                database.pace.end_run(now);
                database.due = database.due.or(Some(now + interval.min(LONGEST_PAUSE)));
            }
            database
                .pace
                .due(rows_written(*oid), interval)
                .into_iter()
                .for_each(|due| database.is_due_by(due));
        }
        if is_enabled {
            start_workers(&mut databases, now);
        }
        background::nap(pause(&databases));
    }
}

/// Syncs with `pg_database`, and stops any worker that DROP DATABASE or a copy of its database is waiting for. Those
/// commands lock the database first, which also keeps new workers from connecting.
fn survey(databases: &mut HashMap<Oid, Database>, now: i64) {
    let existing = background::databases();
    databases.retain(|oid, database| existing.contains(oid) || database.worker.is_some());
    for &oid in &existing {
        databases.entry(oid).or_insert(Database {
            due: Some(now),
            pace: Pace::new(rows_written(oid), now),
            worker: None,
        });
    }
    let is_free = |oid: Oid| Lock::database(oid).try_acquire(Mode::RowExclusive);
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
        let args = database.pace.start_run(rows_written(oid), settings::refresh_interval(), now);
        database.worker =
            Child::start("pg_strata worker", "strata_worker_main", oid, run::pack(args));
        database.due = database.worker.is_none().then_some(now + RETRY_WITHOUT_SLOT);
        if database.worker.is_none() && now >= LAST_COMPLAINT.get() + LONGEST_PAUSE {
            LAST_COMPLAINT.set(now);
            error::warning(
                "no worker slot is free for pg_strata, so rollups stay exact and get slower to read".into(),
                "Raise max_worker_processes.".into(),
            );
        }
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

fn rows_written(database: Oid) -> u64 {
    activity::Counter::RowsWritten.total(database).unwrap_or(0)
}
