//! Aggregating as rows are written.

use super::contenders::{END, MEASURES};
use super::{figure, print_header, print_row, set_worker, strata_database, verdict};
use crate::workload::{CREATE_LOG, access_log_rows, alternate, median, time};
use anyhow::{Result, ensure};
use postgres::Client;
use std::io::{Read, Write};
use std::process::Command;
use std::time::{Duration, Instant};
use strata_devserver::{Server, output};

const ROWS: i64 = 1_000_000;
const ROUNDS: usize = 5;
const COLUMNS: &str =
    "bucket timestamptz, endpoint text, n bigint, total float8, fastest float8, slowest float8";
const AGGREGATE: &str = r#"SELECT strata.create_aggregating_table('minutes', '{bucket, endpoint}', '{"fastest": "min", "slowest": "max", "*": "sum"}')"#;

/// It prints the median of its rounds in ms.
const CLICKHOUSE: &str = r#"
import statistics, sys, time
from chdb import session
db = session.Session()
for statement in [
    "CREATE TABLE log (ts String, endpoint String, user_id Int64, latency_ms Float64) ENGINE = Null",
    """CREATE TABLE minutes (bucket DateTime, endpoint String, n SimpleAggregateFunction(sum, UInt64), total SimpleAggregateFunction(sum, Float64),
       fastest SimpleAggregateFunction(min, Float64), slowest SimpleAggregateFunction(max, Float64)) ENGINE = AggregatingMergeTree ORDER BY (bucket, endpoint)""",
    """CREATE MATERIALIZED VIEW feed TO minutes AS SELECT toStartOfMinute(toDateTime(substring(ts, 1, 19))) AS bucket, endpoint, count() AS n,
       sum(latency_ms) AS total, min(latency_ms) AS fastest, max(latency_ms) AS slowest FROM log GROUP BY 1, 2""",
]:
    db.query(statement)
times = []
for _ in range(int(sys.argv[2])):
    started = time.perf_counter()
    db.query(f"INSERT INTO log FROM INFILE '{sys.argv[1]}' FORMAT TabSeparated")
    times.append((time.perf_counter() - started) * 1e3)
print(statistics.median(times), str(db.query("SELECT sum(n) FROM minutes", "CSV")))
"#;

pub fn run(server: &Server) -> Result<()> {
    stream(server)?;
    hot_key(server)
}

fn stream(server: &Server) -> Result<()> {
    let mut client = strata_database(server, "stream")?;
    let mut rows = Vec::new();
    client
        .copy_out(&format!("COPY ({}) TO STDOUT", access_log_rows(0..ROWS, END)))?
        .read_to_end(&mut rows)?;
    let feed = format!(
        "CREATE TABLE minutes ({COLUMNS}); {AGGREGATE};
         SELECT strata.create_feed('by_minute', 'minutes', $$SELECT time_bucket('1 minute', ts) AS bucket, endpoint, {MEASURES} FROM access_log GROUP BY 1, 2$$)"
    );
    let sides = [
        ("the indexed table", "SELECT".to_owned()),
        ("a stream with a feed", format!("{feed}; SELECT strata.create_stream('access_log')")),
        ("the indexed table with a feed", feed),
    ];
    let times = alternate(sides.len(), ROUNDS, |side| {
        client.batch_execute(&format!(
            "DROP TABLE IF EXISTS access_log, minutes CASCADE; {CREATE_LOG}; {}",
            sides[side].1
        ))?;
        time(|| {
            let mut input = client.copy_in("COPY access_log FROM STDIN")?;
            input.write_all(&rows)?;
            input.finish()?;
            Ok(client.batch_execute(
                "SELECT strata.merge_now(relation) FROM strata.aggregating_tables",
            )?)
        })
    })?;
    println!(
        "\nCOPY of 1,000,000 rows, and merging the minute table that they feed. Medians of {ROUNDS}, in turns."
    );
    print_header(&["into", "ms", "times as fast", "target"]);
    let row = |name: &str, taken: f64, has_target: bool| {
        let ratio = median(&times[0]) / taken;
        print_row(&[
            name.into(),
            figure(taken),
            figure(ratio),
            if has_target { verdict("1".into(), ratio >= 1.0) } else { String::new() },
        ]);
    };
    sides
        .iter()
        .zip(&times)
        .enumerate()
        .for_each(|(side, ((name, _), times))| row(name, median(times), side == 1));
    match clickhouse(server, &rows)? {
        Some(taken) => row("ClickHouse, from a file and without its merge", taken, false),
        None => println!("Python has no chdb package, so ClickHouse is left out."),
    }
    Ok(())
}

fn clickhouse(server: &Server, rows: &[u8]) -> Result<Option<f64>> {
    if output(Command::new("python3").args(["-c", "import chdb"])).is_err() {
        return Ok(None);
    }
    let file = server.folder().join("rows.tsv");
    std::fs::write(&file, rows)?;
    let printed = output(
        Command::new("python3").args(["-c", CLICKHOUSE]).arg(&file).arg(ROUNDS.to_string()),
    )?;
    let figures: Vec<f64> = printed.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    ensure!(figures.get(1) == Some(&(ROWS as f64 * ROUNDS as f64)), "ClickHouse printed {printed}");
    Ok(Some(figures[0]))
}

fn set_fsync(client: &mut Client, is_on: bool) -> Result<()> {
    client.batch_execute(&format!("ALTER SYSTEM SET fsync = {is_on}"))?;
    Ok(client.batch_execute("SELECT pg_reload_conf(), pg_sleep(0.2)")?)
}

fn hot_key(server: &Server) -> Result<()> {
    const WRITERS: usize = 8;
    const LENGTH: Duration = Duration::from_secs(4);
    const ROW: &str = "VALUES ('2024-01-01', '/hot', 1, 20, 20, 20)";
    let statements = [
        format!(
            "INSERT INTO upserted AS kept {ROW} ON CONFLICT (bucket, endpoint) DO UPDATE SET n = kept.n + excluded.n, total = kept.total + excluded.total,
                 fastest = least(kept.fastest, excluded.fastest), slowest = greatest(kept.slowest, excluded.slowest)"
        ),
        format!("INSERT INTO minutes {ROW}"),
    ];
    let mut client = strata_database(server, "hot")?;
    client.batch_execute(&format!("CREATE TABLE upserted ({COLUMNS}, PRIMARY KEY (bucket, endpoint)); CREATE TABLE minutes ({COLUMNS}); {AGGREGATE}"))?;
    client.batch_execute("CHECKPOINT")?;
    set_worker(&mut client, true)?;
    set_fsync(&mut client, true)?;
    let mut written = [0; 2];
    let times = alternate(2, 3, |side| {
        let end = Instant::now() + LENGTH;
        let write = || -> Result<u32> {
            let mut writer = server.connect("hot")?;
            let (insert, mut count) = (writer.prepare(&statements[side])?, 0);
            while Instant::now() < end {
                count += writer.execute(&insert, &[])? as u32;
            }
            Ok(count)
        };
        let count = std::thread::scope(|scope| -> Result<u32> {
            let writers: Vec<_> = (0..WRITERS).map(|_| scope.spawn(write)).collect();
            writers.into_iter().map(|writer| writer.join().expect("a writer does not panic")).sum()
        })?;
        written[side] += i64::from(count);
        Ok(LENGTH / count)
    })?;
    set_fsync(&mut client, false)?;
    ensure!(
        client.query_one("SELECT n FROM minutes", &[])?.get::<_, i64>(0) == written[1],
        "the count is wrong"
    );
    let [upserts, appends] = [0, 1].map(|side| 1e3 / median(&times[side]));
    println!(
        "\nEight writers add to one key, a row in each transaction, with fsync and the worker on. Medians of 3 turns of 4 s."
    );
    print_header(&["", "ON CONFLICT DO UPDATE", "an aggregating table", "times as fast", "target"]);
    print_row(&[
        "transactions a second".into(),
        figure(upserts),
        figure(appends),
        figure(appends / upserts),
        verdict("2".into(), appends >= 2.0 * upserts),
    ]);
    Ok(())
}
