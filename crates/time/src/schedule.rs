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
        WorkerArgs { is_early: new_rows >= MANY_ROWS, idle_pause }
    }

    pub fn end_run(&mut self, now: i64) {
        self.ran_at = now;
    }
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
