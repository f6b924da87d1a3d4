//! What the limits cost, twenty greedy clients under a server ceiling, and a build within its budget.

use super::memory::private_megabytes;
use super::{figure, print_header, print_row, strata_database, verdict};
use crate::workload::{alternate, median, time};
use anyhow::{Context, Result, ensure};
use postgres::Client;
use postgres::error::SqlState;
use std::time::Duration;
use strata_devserver::{Server, output};

const ALL_ON: &str = "-c strata.max_query_memory=1GB -c strata.max_user_memory=4GB -c strata.max_server_memory=8GB \
    -c strata.max_rows_to_read=1000000000 -c strata.log_min_memory=64MB";

/// `plain` does not load the library.
pub fn cost(server: &Server, plain: &Server) -> Result<()> {
    const GROUP_BY: &str = "SELECT count(*) FROM (SELECT aid % 100000, sum(abalance), count(*) FROM pgbench_accounts GROUP BY 1) AS groups";
    // The last is the second again, which shows the noise.
    let sides = [(plain, ""), (server, ""), (server, ALL_ON), (server, "")];
    for server in [plain, server] {
        output(server.client("pgbench", "postgres").args([
            "--initialize",
            "--scale=20",
            "--quiet",
        ]))?;
    }
    let lookups = alternate(sides.len(), 201, |side| {
        let (server, options) = sides[side];
        let mut pgbench = server.client("pgbench", "postgres");
        let report = output(pgbench.env("PGOPTIONS", options).args([
            "--select-only",
            "--no-vacuum",
            "--transactions=1500",
        ]))?;
        let rate = report.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next());
        // For a thousand, so that the milliseconds are the microseconds of one.
        Ok(Duration::from_secs_f64(1e3 / rate.context("pgbench gave no rate")?.parse::<f64>()?))
    })?;
    // One backend can be faster than another all its life, so each turn has a new one.
    let groups = alternate(sides.len(), 31, |side| {
        let (server, options) = sides[side];
        let options =
            format!("{options} -c work_mem=64MB -c jit=off -c max_parallel_workers_per_gather=0");
        let mut client = server.config("postgres").options(&options).connect(postgres::NoTls)?;
        time(|| Ok(client.batch_execute(GROUP_BY)?))
    })?;

    println!(
        "\nOne client. The sides take turns, and times are medians: of 201 turns of 1,500 lookups, and of 31."
    );
    print_header(&[
        "",
        "not loaded",
        "limits off",
        "all limits on",
        "off over not loaded",
        "on over off",
        "off over off",
        "target",
    ]);
    for (name, times) in [("`pgbench -S`, µs", lookups), ("GROUP BY of 2,000,000 rows, ms", groups)]
    {
        let [absent, off, on, again] = [0, 1, 2, 3].map(|side| median(&times[side]));
        let ratios = [off / absent, on / off, again / off].map(|ratio| format!("{ratio:.3}"));
        let target = verdict("at most 1.03".into(), on / off <= 1.03);
        print_row(
            &[&[name.into()], &[absent, off, on].map(figure)[..], &ratios, &[target]].concat(),
        );
    }
    Ok(())
}

/// The peak of the server's private memory, over what it had before, while the threads run.
fn peak_while<T: Send>(
    server: &Server,
    work: Vec<impl FnOnce() -> T + Send>,
) -> Result<(f64, Vec<T>)> {
    let postmaster = std::fs::read_to_string(server.folder().join("data/postmaster.pid"))?;
    let postmaster = postmaster.lines().next().context("no postmaster")?;
    let total = || -> Result<f64> {
        let children =
            std::fs::read_to_string(format!("/proc/{postmaster}/task/{postmaster}/children"))?;
        Ok(children
            .split_whitespace()
            .filter_map(|pid| private_megabytes(pid.parse().ok()?).ok())
            .sum())
    };
    let before = total()?;
    std::thread::scope(|scope| {
        let (threads, mut peak): (Vec<_>, f64) =
            (work.into_iter().map(|work| scope.spawn(work)).collect(), 0.0);
        while !threads.iter().all(|thread| thread.is_finished()) {
            peak = peak.max(total()? - before);
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok((
            peak,
            threads.into_iter().map(|thread| thread.join().expect("it does not panic")).collect(),
        ))
    })
}

pub fn greed(server: &Server) -> Result<()> {
    const GREEDY: &str =
        "SELECT cardinality(array_agg(repeat('x', 250) || n)) FROM generate_series(1, 300000) AS n";
    println!(
        "\nEach client runs an array_agg of about 160 MB five times. Memory is the RssAnon of all the server's processes, sampled every 2 ms."
    );
    print_header(&["clients", "ceiling", "finished", "stopped with 53200", "peak, MB"]);
    for (count, setting) in
        [(1, "max_query_memory=64MB"), (20, "max_server_memory=0"), (20, "max_server_memory=512MB")]
    {
        let options =
            format!("-c strata.{setting} -c max_parallel_workers_per_gather=0 -c jit=off");
        let connect = |_| server.config("postgres").options(&options).connect(postgres::NoTls);
        let run = |mut client: Client| move || [(); 5].map(|()| client.batch_execute(GREEDY));
        let clients = (0..count).map(connect).collect::<Result<Vec<_>, _>>()?;
        let (peak, outcomes) = peak_while(server, clients.into_iter().map(run).collect())?;
        let errors: Vec<_> = outcomes.into_iter().flatten().filter_map(Result::err).collect();
        ensure!(
            errors.iter().all(|error| error.code() == Some(&SqlState::OUT_OF_MEMORY)),
            "{errors:?}"
        );
        let counts = [count * 5 - errors.len(), errors.len()].map(|count| count.to_string());
        print_row(
            &[&[count.to_string(), format!("`{setting}`")], &counts[..], &[figure(peak)]].concat(),
        );
    }
    Ok(())
}

pub fn build(server: &Server) -> Result<()> {
    let mut client = strata_database(server, "groups")?;
    client.batch_execute(
        "CREATE TABLE readings AS SELECT timestamptz '2024-01-01' + n * interval '1 ms' AS ts, n AS sensor, n % 100 AS value
         FROM generate_series(1, 10000000) AS n;
         CREATE INDEX ON readings (ts); ANALYZE readings; SET work_mem = '4GB'; SET strata.refresh_memory = '256MB'",
    )?;
    let create = "CREATE MATERIALIZED VIEW daily WITH (strata.continuous, strata.create_group_indexes = false) AS
        SELECT time_bucket('1 day', ts), sensor, count(*), sum(value), uniq(value) FROM readings GROUP BY 1, 2";
    let (peak, mut taken) =
        peak_while(server, vec![|| time(|| Ok(client.batch_execute(create)?))])?;
    let stored: i64 = client.query_one("SELECT rows_written FROM strata.job_history", &[])?.get(0);
    println!("\nThe first build of a rollup with one bucket, with work_mem = 4GB.");
    print_header(&["groups", "seconds", "peak, MB", "target"]);
    print_row(&[
        stored.to_string(),
        figure(taken.remove(0)?.as_secs_f64()),
        figure(peak),
        verdict("256".into(), peak <= 256.0),
    ]);
    Ok(())
}
