//! The access log in ClickHouse, through the Python package `chdb`.

use crate::workload::ROWS;
use anyhow::{Context, Result};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// Runs each line as a statement, and answers with its seconds.
const RUNNER: &str = "\
import sys, time, chdb.session
session = chdb.session.Session()
for line in sys.stdin:
    start = time.perf_counter()
    session.query(line)
    print(time.perf_counter() - start, flush=True)";

pub struct ClickHouse(Child);

impl ClickHouse {
    /// `None` unless `python3` has the package.
    pub fn with_log(times: i64) -> Result<Option<Self>> {
        if !Command::new("python3")
            .args(["-c", "import chdb"])
            .output()
            .is_ok_and(|it| it.status.success())
        {
            return Ok(None);
        }
        let mut house = Self(
            Command::new("python3")
                .args(["-c", RUNNER])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?,
        );
        house.time(&format!(
            "CREATE TABLE access_log ENGINE MergeTree ORDER BY ts AS SELECT toDateTime64(1700000000 + number * 604800 / {ROWS}, 6) AS ts, \
             concat('/api/', toString(rand(1) % 20)) AS endpoint, toInt64(rand(2) % 100000) AS user_id, randLogNormal(3, 1) AS latency_ms FROM numbers({})",
            times * ROWS
        ))?;
        house.time("OPTIMIZE TABLE access_log FINAL")?;
        Ok(Some(house))
    }

    pub fn time(&mut self, statement: &str) -> Result<Duration> {
        writeln!(self.0.stdin.as_ref().context("it has a pipe")?, "{statement}")?;
        let mut seconds = String::new();
        BufReader::new(self.0.stdout.as_mut().context("it has a pipe")?).read_line(&mut seconds)?;
        Ok(Duration::from_secs_f64(
            seconds.trim().parse().with_context(|| format!("ClickHouse failed on {statement}"))?,
        ))
    }

    /// Builds `by_minute`, `by_hour` and `by_day` anew, with states for the sketches.
    pub fn build(&mut self, has_sketches: bool) -> Result<Duration> {
        let (measures, merges) = match has_sketches {
            false => (
                "count() AS n, sum(latency_ms) AS total, min(latency_ms) AS fastest, max(latency_ms) AS slowest",
                "sum(n) AS n, sum(total) AS total, min(fastest) AS fastest, max(slowest) AS slowest",
            ),
            true => (
                "count() AS n, avgState(latency_ms) AS mean, uniqCombinedState(14)(user_id) AS users, quantileTDigestState(0.95)(latency_ms) AS p95",
                "sum(n) AS n, avgMergeState(mean) AS mean, uniqCombinedMergeState(14)(users) AS users, quantileTDigestMergeState(0.95)(p95) AS p95",
            ),
        };
        let levels = [
            ("minute", "ts", "access_log", measures),
            ("hour", "minute", "by_minute", merges),
            ("day", "hour", "by_hour", merges),
        ];
        let build = |(unit, time, from, outputs): (&str, &str, &str, &str)| {
            self.time(&format!("DROP TABLE IF EXISTS by_{unit} SYNC"))?;
            self.time(&format!(
                "CREATE TABLE by_{unit} ENGINE MergeTree ORDER BY (endpoint, {unit}) AS SELECT toStartOfInterval({time}, INTERVAL 1 {unit}) AS {unit}, endpoint, {outputs} FROM {from} GROUP BY 1, 2"
            ))
        };
        levels.into_iter().map(build).sum()
    }
}

impl Drop for ClickHouse {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let _ = self.0.wait();
    }
}
