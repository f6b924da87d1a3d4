//! A backend's private memory under many groups.

use anyhow::{Context, Result, ensure};
use postgres::Client;
use postgres::error::SqlState;
use std::time::Duration;

pub const METHOD: &str = "\
Memory is the backend's RssAnon, sampled every 2 ms, while it hash-aggregates uniq and quantile over 2,000,000 rows in
1,000,000 groups with work_mem = 16MB; and its growth from the 5th to the 25th time that this query is cancelled.";

const QUERY: &str = "SELECT count(users), count(p99) FROM (SELECT uniq(user_id) AS users, quantile(latency_ms, 0.99) AS p99
    FROM log GROUP BY (extract(epoch FROM ts - '2024-01-01') / 0.12096)::bigint % 1000000) AS groups";

pub fn private_megabytes(pid: i32) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kilobytes = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next())
        .context("no RssAnon")?;
    Ok(kilobytes.parse::<f64>()? / 1024.0)
}

/// The peak, and the growth.
pub fn measure(client: &mut Client) -> Result<(f64, f64)> {
    let pid: i32 = client.query_one("SELECT pg_backend_pid()", &[])?.get(0);
    client.batch_execute("SET work_mem = '16MB'; SET enable_sort = off; SET max_parallel_workers_per_gather = 0; SET jit = off")?;
    let peak = std::thread::scope(|scope| -> Result<f64> {
        let running = scope.spawn(|| client.query_one(QUERY, &[]));
        let mut peak: f64 = 0.0;
        while !running.is_finished() {
            peak = peak.max(private_megabytes(pid)?);
            std::thread::sleep(Duration::from_millis(2));
        }
        let groups: i64 = running.join().expect("the query does not panic")?.get(0);
        ensure!(groups == 1_000_000, "the query made {groups} groups");
        Ok(peak)
    })?;

    client.batch_execute("SET statement_timeout = '300ms'")?;
    let mut after_cancels = |count| {
        for _ in 0..count {
            let outcome = client.batch_execute(QUERY);
            ensure!(
                outcome.is_err_and(|error| error.code() == Some(&SqlState::QUERY_CANCELED)),
                "the query was not cancelled"
            );
        }
        // The error is sent before the transaction's memory is freed.
        client.batch_execute("SELECT 1")?;
        private_megabytes(pid)
    };
    let before = after_cancels(5)?;
    Ok((peak, after_cancels(20)? - before))
}
