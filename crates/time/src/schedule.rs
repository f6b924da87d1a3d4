//! When a job runs next.

use crate::Tick;
use crate::calendar::{HOUR, MINUTE, SECOND};

/// The pause after the given number of failures in a row: doubling, from a second to a minute.
pub fn backoff(failures: u32) -> Tick {
    (SECOND << failures.saturating_sub(1).min(6)).min(MINUTE)
}

/// This many pending rows are worth a refresh ahead of time.
const MANY_ROWS: u64 = 10_000;
const SHORTEST_PAUSE: i64 = 200_000;
/// The longest time between visits, in case word of a change was never sent.
pub const LONGEST_PAUSE: i64 = 60_000_000;

/// When a database is visited, by how much is written in it. Times are in microseconds.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The count of written rows when the last visit began.
    rows_seen: u64,
    written_at: i64,
    ran_at: i64,
}

/// What a visit is to do about the default schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkerArgs {
    /// Whether to refresh before it is due.
    pub is_early: bool,
    /// How long to stay away if there is nothing to do.
    pub idle_pause: i64,
}

impl Pace {
    pub fn new(rows: u64, now: i64) -> Self {
        Self { rows_seen: rows, written_at: now, ran_at: now }
    }

    /// When the rows written since the last visit call for another.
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
        // Time alone can bring work, as when a bucket closes. That waits half as long as all was quiet.
        let idle_pause = ((now - self.written_at) / 2).max(interval).min(LONGEST_PAUSE);
        WorkerArgs { is_early: new_rows >= MANY_ROWS, idle_pause }
    }

    pub fn end_run(&mut self, now: i64) {
        self.ran_at = now;
    }
}

/// The time until a policy for rows of some age runs again. Integer time has no age here.
///
/// It waits for a partition to be old as a whole, unless that would more than double the age:
/// dropping it costs much less than deleting its rows.
pub fn policy_pause(age: Option<Tick>, until_partition_is_old: Option<Tick>) -> i64 {
    let pause = match (age, until_partition_is_old) {
        (None, _) => MINUTE,
        (Some(age), Some(wait)) if wait <= age => wait,
        (Some(age), _) => (age / 100).min(HOUR),
    };
    pause.try_into().unwrap_or(i64::MAX)
}
