//! The generated access log, and timing queries on it.

use anyhow::Result;
use postgres::Client;
use std::time::{Duration, Instant};

pub const ROWS: i64 = 5_000_000;

pub const CREATE_LOG: &str = "CREATE TABLE access_log (ts timestamptz NOT NULL, endpoint text, user_id bigint, latency_ms float8);
    CREATE INDEX ON access_log (ts)";

/// A query for some of `ROWS` rows that are spread evenly over the 7 days before `end`: 20 endpoints,
/// 100,000 users and log-normal latency. `setseed` makes it repeatable.
pub fn access_log_rows(rows: std::ops::Range<i64>, end: &str) -> String {
    format!(
        "SELECT timestamptz '{end}' - interval '7 days' * (1 - n / {ROWS}.0::float8),
                '/api/' || floor(random() * 20), floor(random() * 100000)::bigint,
                exp(3 + sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random()))
         FROM generate_series({}, {}) AS n",
        rows.start,
        rows.end - 1
    )
}

/// The rows that come after those that were loaded, at the same rate.
pub struct NewRows {
    next: i64,
    end: &'static str,
}

impl NewRows {
    pub fn after(loaded: i64, end: &'static str) -> Self {
        Self { next: loaded, end }
    }

    pub fn insert(&mut self, count: i64) -> String {
        self.next += count;
        format!(
            "INSERT INTO access_log {}",
            access_log_rows(self.next - count..self.next, self.end)
        )
    }
}

pub fn time(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let started = Instant::now();
    work()?;
    Ok(started.elapsed())
}

/// Runs the sides in turn, so that noise meets them alike, and returns each side's times in
/// milliseconds, sorted. A first round warms the caches and is not counted.
pub fn alternate(
    sides: usize,
    rounds: usize,
    mut run: impl FnMut(usize) -> Result<Duration>,
) -> Result<Vec<Vec<f64>>> {
    let mut times = vec![Vec::new(); sides];
    for round in 0..=rounds {
        for (side, times) in times.iter_mut().enumerate() {
            let time = run(side)?;
            times.extend((round > 0).then_some(time.as_secs_f64() * 1e3));
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    Ok(times)
}

/// Planning and transfer included.
pub fn time_query(client: &mut Client, query: &str) -> Result<Duration> {
    time(|| Ok(client.batch_execute(query)?))
}

pub fn median(sorted: &[f64]) -> f64 {
    sorted[sorted.len() / 2]
}
