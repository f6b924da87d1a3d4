//! The generated access log, and timing queries on it.

use anyhow::Result;
use postgres::Client;
use std::time::{Duration, Instant};

pub const ROWS: i64 = 5_000_000;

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

pub fn time(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let started = Instant::now();
    work()?;
    Ok(started.elapsed())
}

/// The median of `runs` runs, planning and transfer included, after one to warm the caches.
pub fn median_time(client: &mut Client, query: &str, runs: usize) -> Result<Duration> {
    let mut times = (0..=runs)
        .map(|_| time(|| Ok(client.batch_execute(query)?)))
        .collect::<Result<Vec<_>>>()?
        .split_off(1);
    times.sort();
    Ok(times[runs / 2])
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
