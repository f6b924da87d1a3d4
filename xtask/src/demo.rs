//! The demo, and its server.

use crate::toolchain::{self, Profile, Toolchain, work_folder};
use crate::workload::{self, ROWS, alternate, median, time_query};
use anyhow::{Context, Result, ensure};
use postgres::Client;
use std::time::{Duration, Instant};
use strata_devserver::Server;

const DATABASE: &str = "postgres";
const ROLLUPS: &str = include_str!("../../examples/access_log.sql");

const DASHBOARD: &str = "SELECT * FROM stats_1d";
const RAW_DASHBOARD: &str = "SELECT time_bucket('1 day', ts), endpoint, count(*), min(latency_ms), max(latency_ms), uniq(user_id), quantile(latency_ms, 0.99)
    FROM access_log GROUP BY 1, 2";

/// Where `demo` leaves word of the PostgreSQL that it used.
fn pg_config_note() -> Result<std::path::PathBuf> {
    Ok(work_folder()?.join("demo.pg_config"))
}

fn server() -> Result<Server> {
    let pg_config = std::fs::read_link(pg_config_note()?)
        .context("there is no demo server yet; run `cargo xtask demo`")?;
    Server::at(&pg_config, &work_folder()?.join("demo"))
}

pub fn stop() -> Result<()> {
    server()?.stop("fast")
}

pub fn psql(arguments: &[&str]) -> Result<()> {
    let server = server()?;
    if !server.is_running() {
        server.start()?;
    }
    toolchain::run(server.client("psql", DATABASE).args(arguments))
}

pub fn run() -> Result<()> {
    let toolchain = Toolchain::prepare(Profile::Release)?;
    if pg_config_note()?.is_symlink() {
        server().and_then(|earlier| earlier.stop("immediate")).ok();
        std::fs::remove_file(pg_config_note()?)?;
    }
    toolchain.install_extension()?;
    std::os::unix::fs::symlink(&toolchain.pg_config, pg_config_note()?)?;
    let server = server()?;
    server.create(&[
        "shared_buffers = 1GB",
        "max_wal_size = 4GB",
        "strata.refresh_interval = 1s",
    ])?;
    let mut demo = Demo { client: server.connect(DATABASE)?, server };

    println!("\n== Minute, hour and day rollups on an empty table\n\n{ROLLUPS}");
    demo.client.batch_execute("CREATE EXTENSION pg_strata")?;
    demo.client.batch_execute(ROLLUPS)?;
    demo.stream()?;
    demo.change_the_past()?;
    demo.compare_speed()?;
    println!(
        "\nThe server is still running.\n  Open psql on it:  cargo xtask psql\n  Stop it:          cargo xtask stop"
    );
    Ok(())
}

struct Demo {
    server: Server,
    client: Client,
}

impl Demo {
    fn show(&self, statement: &str) -> Result<()> {
        println!("{statement};");
        toolchain::run(self.server.client("psql", DATABASE).args([
            "--no-psqlrc",
            "--pset=pager=off",
            "--pset=footer=off",
            "--command",
            statement,
        ]))
    }

    fn value(&mut self, query: &str) -> Result<String> {
        Ok(self.client.query_one(&format!("SELECT ({query})::text"), &[])?.get(0))
    }

    fn report(&mut self, written: i64) -> Result<()> {
        let lag = self.value("SELECT date_trunc('second', max(lag)) FROM strata.rollups")?;
        println!("{written:>9} rows written; not yet stored: {lag}");
        Ok(())
    }

    fn stream(&mut self) -> Result<()> {
        const STEP: i64 = 50_000;
        println!("== Streaming {ROWS} requests, a week's worth, while the worker follows\n");
        let now = self.value("now()")?;
        self.client.batch_execute("SELECT setseed(0.5)")?;
        for written in (STEP..=ROWS).step_by(STEP as usize) {
            self.client.batch_execute(&format!(
                "INSERT INTO access_log {}",
                workload::access_log_rows(written - STEP..written, &now)
            ))?;
            if written % (10 * STEP) == 0 {
                self.report(written)?;
            }
        }
        self.await_worker()?;
        self.report(ROWS)?;
        println!("\nThe worker has caught up.\n");
        self.client.batch_execute("VACUUM ANALYZE")?;
        self.show("SELECT rollup, watermark, pending_buckets, pg_size_pretty(total_bytes) AS size, round(row_reduction) AS row_reduction FROM strata.rollups")
    }

    fn await_worker(&mut self) -> Result<()> {
        const CAUGHT_UP: &str = "SELECT bool_and(watermark IS NOT NULL AND pending_buckets = 0 AND lag = '0') FROM strata.rollups";
        let deadline = Instant::now() + Duration::from_secs(600);
        while self.value(CAUGHT_UP)? != "true" {
            ensure!(
                Instant::now() < deadline,
                "the worker did not catch up:\n{}",
                self.server.log()
            );
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    fn set_worker(&mut self, state: &str) -> Result<()> {
        self.client.batch_execute(&format!("ALTER SYSTEM SET strata.worker = {state}"))?;
        Ok(self.client.batch_execute("SELECT pg_reload_conf(), pg_sleep(0.2)")?)
    }

    fn change_the_past(&mut self) -> Result<()> {
        const THAT_DAY: &str = "SELECT bucket, requests, slowest, users, p99
FROM stats_1d WHERE endpoint = '/api/7' AND bucket = time_bucket('1 day', now() - interval '3 days')";
        println!("== A late row and a delete show at once, even with the worker paused\n");
        self.set_worker("off")?;
        self.show(THAT_DAY)?;
        self.show("INSERT INTO access_log VALUES (now() - interval '3 days', '/api/7', 1, 99999)")?;
        self.show(THAT_DAY)?;
        self.show("SELECT rollup, pending_buckets FROM strata.rollups")?;
        self.show("DELETE FROM access_log WHERE latency_ms = 99999")?;
        self.show(THAT_DAY)?;
        self.set_worker("on")?;
        self.await_worker()
    }

    fn compare_speed(&mut self) -> Result<()> {
        println!(
            "== The dashboard: requests, latency extremes, unique users and p99, by day and endpoint\n"
        );
        let sides = [
            ("from the table", format!("SET LOCAL strata.route = off; {RAW_DASHBOARD}")),
            ("the same query, routed", RAW_DASHBOARD.into()),
            ("from the rollup", DASHBOARD.into()),
        ];
        let times = alternate(sides.len(), 3, |side| time_query(&mut self.client, &sides[side].1))?;
        for ((name, _), own) in sides.iter().zip(&times) {
            println!(
                "  {name:<24}{:>9.1} ms {:>7.0} times as fast",
                median(own),
                median(&times[0]) / median(own)
            );
        }
        Ok(())
    }
}
