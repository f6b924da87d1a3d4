//! Decides when jobs run next, and when a worker is started for a database.

use crate::Tick;
use crate::calendar::{HOUR, MINUTE, SECOND};

/// The pause after the given number of failures in a row: doubling, from a second to a minute.
pub fn backoff(failures: u32) -> Tick {
    (SECOND << failures.saturating_sub(1).min(6)).min(MINUTE)
}

/// With this many pending rows, a refresh runs early.
const MANY_ROWS: u64 = 10_000;
const SHORTEST_PAUSE: i64 = 200_000;
/// A database is quiet after this many refresh intervals with no write.
const QUIET_INTERVALS: i64 = 3;
/// The longest time between worker runs, in case a wakeup was never sent.
pub const LONGEST_PAUSE: i64 = 60_000_000;

/// Paces a database's worker runs by how much is written in it. Times are in microseconds.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The count of written rows when the last run began.
    rows_seen: u64,
    written_at: i64,
    ran_at: i64,
}

/// How a worker run is to treat jobs on the default schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkerArgs {
    /// Whether to run them before they are due.
    pub is_early: bool,
    /// Whether nothing has been written for a while, so that there are no more rows to wait for.
    pub is_quiet: bool,
    /// How long to wait before the next run if there is nothing to do.
    pub idle_pause: i64,
}

impl Pace {
    pub fn new(rows: u64, now: i64) -> Self {
        Self { rows_seen: rows, written_at: now, ran_at: now }
    }

    /// Returns when the next run is due, given the count of written rows. `None` if no row was written since the last.
    pub fn due(&self, rows: u64, interval: i64) -> Option<i64> {
        match rows.wrapping_sub(self.rows_seen) {
            0 => None,
            1..MANY_ROWS => Some(self.ran_at + interval),
            _ => Some(self.ran_at + interval.min(SHORTEST_PAUSE)),
        }
    }

    pub fn start_run(&mut self, rows: u64, interval: i64, now: i64) -> WorkerArgs {
        let new_rows = rows.wrapping_sub(std::mem::replace(&mut self.rows_seen, rows));
        if new_rows > 0 {
            self.written_at = now;
        }
        // Time alone can bring work, as when a bucket closes. Check again after half the time since the last write.
        let idle_pause = ((now - self.written_at) / 2).max(interval).min(LONGEST_PAUSE);
        WorkerArgs {
            is_early: new_rows >= MANY_ROWS,
            is_quiet: now - self.written_at >= QUIET_INTERVALS * interval,
            idle_pause,
        }
    }

    pub fn end_run(&mut self, now: i64) {
        self.ran_at = now;
    }
}

/// Readers aggregate at most about this many rows that `rows_worth` has kept waiting.
pub const MOST_WAITING_ROWS: i64 = 50_000;
/// They wait for at most this many refresh intervals.
pub const MOST_WAITING_INTERVALS: i64 = 60;

/// Returns how many new rows it takes to be worth writing `bytes` of stored groups again.
pub fn rows_worth(bytes: i64) -> i64 {
    /// About twice the WAL that a narrow row takes to insert.
    const BYTES_FOR_EACH_ROW: i64 = 400;
    const FEW_BYTES: i64 = 256 << 10;
    if bytes < FEW_BYTES { 0 } else { (bytes / BYTES_FOR_EACH_ROW).min(MOST_WAITING_ROWS) }
}

/// Returns the time until a policy for rows older than `age` runs again. `age` is `None` for integer time.
///
/// The policy waits for a whole partition to be old, unless that would more than double the age:
/// dropping it costs much less than deleting its rows.
pub fn policy_pause(age: Option<Tick>, until_partition_is_old: Option<Tick>) -> i64 {
    let pause = match (age, until_partition_is_old) {
        (None, _) => MINUTE,
        (Some(age), Some(wait)) if wait <= age => wait,
        (Some(age), _) => (age / 100).min(HOUR),
    };
    pause.try_into().unwrap_or(i64::MAX)
}
