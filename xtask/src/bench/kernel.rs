//! First builds against a scan of the table, and the columnstore against a plain table.

use super::clickhouse::ClickHouse;
use super::contenders::{SKETCHES, System, on_log};
use super::{figure, print_header, print_row, strata_database, verdict};
use crate::workload::{alternate, median, time_query};
use anyhow::{Result, ensure};
use postgres::Client;
use std::time::Duration;
use strata_devserver::Server;

const METHOD: &str = "A build is of the minute rollup with an hour and a day level, and a scan is `sum(latency_ms)` on the table. Medians in ms, in turns.";
const NODE: &str = "StrataAggregate";
const AS_COLUMNS: &str = "Rows Read as Columns";

/// The sides are ours, what it is measured against, TimescaleDB and ClickHouse. One that did not run has taken no time.
fn report(name: &str, times: &[Vec<f64>], most: Option<f64>) {
    let [ours, other, timescale, clickhouse] = [0, 1, 2, 3].map(|side| median(&times[side]));
    let target = most.map(|most| verdict(format!("at most {most}"), ours / other <= most));
    let peer = |time: f64| if time > 0.0 { figure(time) } else { String::new() };
    print_row(&[
        name.into(),
        figure(ours),
        figure(other),
        figure(ours / other),
        target.unwrap_or_default(),
        peer(timescale),
        peer(clickhouse),
    ]);
}

/// Fails unless the plans of `statements`, and of those that they run, say `words`.
fn require_in_plans(
    server: &Server,
    client: &mut Client,
    statements: &[String],
    words: &str,
) -> Result<()> {
    let before = server.log().len();
    client.batch_execute("SET auto_explain.log_min_duration = 0")?;
    statements.iter().try_for_each(|statement| client.batch_execute(statement))?;
    client.batch_execute("RESET auto_explain.log_min_duration")?;
    ensure!(server.log()[before..].contains(words), "no plan of {statements:?} says {words}");
    Ok(())
}

fn rebuild(client: &mut Client, statements: &[String]) -> Result<Duration> {
    for name in ["by_day", "by_hour", "by_minute"] {
        client.batch_execute(&format!("DROP MATERIALIZED VIEW IF EXISTS {name}"))?;
    }
    statements.iter().map(|statement| time_query(client, statement)).sum()
}

pub fn run(server: &Server, times: i64) -> Result<()> {
    const NOT_RUN: Result<Duration> = Ok(Duration::ZERO);
    let mut client = strata_database(server, "kernel")?;
    let (mut timescale, mut clickhouse) =
        (System::Timescale.database(server, "kernel")?, ClickHouse::with_log(times)?);
    System::Strata.load_times(&mut client, times)?;
    timescale.iter_mut().try_for_each(|client| System::Timescale.load_times(client, times))?;
    client.batch_execute("LOAD 'auto_explain'; SET auto_explain.log_nested_statements = on; SET auto_explain.log_analyze = on")?;
    println!("{METHOD}");
    print_header(&["ms", "pg_strata", "against", "ratio", "target", "TimescaleDB", "ClickHouse"]);

    for (name, has_sketches, most) in [
        ("first build with `count`, `avg`, `uniq` and `quantile`, against a scan", true, 10.0),
        ("first build, against a scan", false, 4.0),
    ] {
        let mut build = System::Strata.create_three();
        build[0] = System::Strata
            .create("by_minute", &if has_sketches { SKETCHES.into() } else { on_log("1 minute") });
        rebuild(&mut client, &[])?;
        require_in_plans(server, &mut client, &build, NODE)?;
        let taken = alternate(4, if times == 1 { 5 } else { 1 }, |side| {
            match (side, &mut timescale, &mut clickhouse) {
                (0, ..) => rebuild(&mut client, &build),
                (1, ..) => time_query(&mut client, "SELECT sum(latency_ms) FROM access_log"),
                (2, Some(client), _) if !has_sketches => {
                    rebuild(client, &System::Timescale.create_three())
                }
                (3, _, Some(house)) => house.build(has_sketches),
                _ => NOT_RUN,
            }
        })?;
        report(name, &taken, Some(most));
    }

    client.batch_execute("CREATE TABLE plain AS TABLE by_minute; CREATE INDEX ON plain (endpoint, bucket); CREATE INDEX ON plain (bucket); SELECT strata.compress('by_minute', now())")?;
    client.batch_execute("VACUUM ANALYZE")?;
    if let Some(client) = &mut timescale {
        client.batch_execute("ALTER MATERIALIZED VIEW by_minute SET (timescaledb.enable_columnstore, timescaledb.segmentby = 'endpoint')")?;
        client
            .batch_execute("SELECT compress_chunk(chunk) FROM show_chunks('by_minute') AS chunk")?;
        client.batch_execute("VACUUM ANALYZE")?;
    }
    const MERGED: &str = "sum(n), sum(total), min(fastest), max(slowest)";
    for (name, query, words, most) in [
        (
            "regroup the columnstore, against a plain table",
            format!("SELECT endpoint, {MERGED} FROM by_minute GROUP BY 1"),
            AS_COLUMNS,
            Some(0.25),
        ),
        (
            "one endpoint from the columnstore, against an indexed table",
            format!(
                "SELECT endpoint, {MERGED} FROM by_minute WHERE endpoint = '/api/7' GROUP BY 1"
            ),
            "Segments Skipped by Key",
            Some(1.0),
        ),
        (
            "regroup by day, against a plain table",
            format!(
                "SELECT time_bucket('1 day', bucket), endpoint, {MERGED} FROM by_minute GROUP BY 1, 2"
            ),
            // With more rows the planner expects more days than memory holds, and takes its own node.
            if times == 1 { AS_COLUMNS } else { "Aggregate" },
            None,
        ),
        (
            "the last ten rows, against an indexed table",
            "SELECT * FROM by_minute ORDER BY bucket DESC LIMIT 10".into(),
            "Merge Append",
            None,
        ),
    ] {
        require_in_plans(server, &mut client, std::slice::from_ref(&query), words)?;
        let taken = alternate(4, 31, |side| match (side, &mut timescale, &mut clickhouse) {
            (0, ..) => time_query(&mut client, &query),
            (1, ..) => time_query(&mut client, &query.replace("by_minute", "plain")),
            (2, Some(client), _) => time_query(client, &query),
            (3, _, Some(house)) => house.time(
                &query
                    .replace("time_bucket('1 day', bucket)", "toStartOfDay(minute)")
                    .replace("bucket", "minute"),
            ),
            _ => NOT_RUN,
        })?;
        report(name, &taken, most);
    }
    Ok(())
}
