//! The families of a dashboard's first week, beside their counterparts in TimescaleDB and its Toolkit.

use super::{database_with, figure, print_header, print_row, strata_database, verdict};
use crate::workload::{access_log_rows, alternate, median, time_query};
use anyhow::Result;
use postgres::Client;
use strata_devserver::Server;

const METHOD: &str = "\
One core, no JIT, medians of 7 in turns. Build: 20,000 states of 100 rows each, in order of time. Merge: those stored states, into one value.
TimescaleDB's histogram has no state to store. Filling gaps returns 1,000,000 buckets of 20 series, from 20,000 rows.";
const LEAST: f64 = 1.5;

/// A name, the extension of the counterpart, and for each side how it builds a state and merges the states `s`.
type Family = (&'static str, &'static str, [[&'static str; 2]; 2]);

const FAMILIES: [Family; 6] = [
    (
        "histogram",
        "timescaledb",
        [
            ["histogram_state(latency_ms, 0, 200, 20)", "histogram_merge(s)"],
            ["histogram(latency_ms, 0, 200, 20)", ""],
        ],
    ),
    (
        "top_k",
        TOOLKIT,
        [
            ["top_k_state(endpoint, 10)", "top_k_merge(s, NULL::text)"],
            ["mcv_agg(10, endpoint)", "rollup(s) IS NULL"],
        ],
    ),
    (
        "counter",
        TOOLKIT,
        [
            ["counter_state(ts, latency_ms)", "counter_merge(s)"],
            ["counter_agg(ts, latency_ms)", "delta(rollup(s))"],
        ],
    ),
    (
        "time_avg",
        TOOLKIT,
        [
            ["time_avg_state(ts, latency_ms)", "time_avg_merge(s)"],
            ["time_weight('linear', ts, latency_ms)", "average(rollup(s))"],
        ],
    ),
    (
        "regression",
        TOOLKIT,
        [
            ["regression_state(latency_ms, user_id)", "(regression_merge(s)).corr"],
            ["stats_agg(latency_ms, user_id)", "corr(rollup(s))"],
        ],
    ),
    (
        "ohlc",
        TOOLKIT,
        [
            ["ohlc_state(ts, latency_ms, 1, user_id)", "ohlc_merge(s)"],
            ["candlestick_agg(ts, latency_ms, 1)", "close(rollup(s))"],
        ],
    ),
];
const TOOLKIT: &str = "timescaledb_toolkit";
const GAPS: &str = "SELECT count(*), sum(a), sum(b) FROM (
    SELECT time_bucket_gapfill(1, part, 0, 50000), endpoint, locf(avg(latency_ms)) AS a, interpolate(avg(latency_ms)) AS b FROM sample GROUP BY 1, 2) AS filled";

fn load(client: &mut Client) -> Result<()> {
    client.batch_execute(&format!(
        "SET max_parallel_workers_per_gather = 0; SET jit = off; SET work_mem = '256MB'; SELECT setseed(0.5);
         CREATE TABLE log AS SELECT ((row_number() OVER () - 1) / 100)::integer AS part, * FROM ({}) AS log (ts, endpoint, user_id, latency_ms);
         CREATE TABLE sample AS SELECT DISTINCT ON (part) * FROM log",
        access_log_rows(0..2_000_000, "2024-01-08")
    ))?;
    Ok(client.batch_execute("VACUUM (FREEZE, ANALYZE)")?)
}

fn compare(name: String, mut sides: Vec<(&mut Client, String)>) -> Result<()> {
    let times = alternate(sides.len(), 7, |side| {
        let (client, query) = &mut sides[side];
        time_query(client, query)
    })?;
    let (ours, theirs) = (median(&times[0]), times.get(1).map(|it| median(it)));
    let judged = theirs.map_or([const { String::new() }; 3], |it| {
        [figure(it), figure(it / ours), verdict(LEAST.to_string(), it / ours >= LEAST)]
    });
    print_row(&[vec![name, figure(ours)], judged.into()].concat());
    Ok(())
}

pub fn run(server: &Server) -> Result<()> {
    let mut own = strata_database(server, "families")?;
    load(&mut own)?;
    let mut peers = Vec::new();
    for extension in ["timescaledb", TOOLKIT] {
        match database_with(server, extension, &[extension])? {
            Some(mut client) => peers.push((extension, load(&mut client).map(|()| client)?)),
            None => println!("Skipped, because it is not installed: {extension}."),
        }
    }
    println!("{METHOD}");
    print_header(&["ms", "pg_strata", "TimescaleDB", "times faster", "target"]);
    for (name, extension, calls) in FAMILIES {
        let peer = peers.iter_mut().find(|(its, _)| *its == extension).map(|(_, client)| client);
        let mut sides = Vec::from_iter([&mut own].into_iter().chain(peer).zip(calls));
        for (client, [build, _]) in &mut sides {
            client.batch_execute(&format!(
                "CREATE TABLE {name} AS SELECT {build} AS s FROM log GROUP BY part ORDER BY part"
            ))?;
        }
        let building = sides.iter_mut().map(|(client, [build, _])| {
            (
                &mut **client,
                format!(
                    "SELECT count(s) FROM (SELECT {build} AS s FROM log GROUP BY part) AS states"
                ),
            )
        });
        compare(format!("{name}, build"), building.collect())?;
        let merging = sides.into_iter().filter(|(_, [_, merge])| !merge.is_empty());
        compare(
            format!("{name}, merge"),
            merging
                .map(|(client, [_, merge])| (client, format!("SELECT {merge} FROM {name}")))
                .collect(),
        )?;
    }
    let timescale = peers.iter_mut().filter(|(its, _)| *its != TOOLKIT).map(|(_, client)| client);
    compare(
        "filling gaps".into(),
        [&mut own].into_iter().chain(timescale).map(|client| (client, GAPS.into())).collect(),
    )
}
