//! What a rollup costs writers, and what reading it costs beside reading a table.

use super::{database_with, print_header, print_row, verdict};
use crate::workload::{access_log_rows, alternate, median, time, time_query};
use anyhow::{Context, Result};
use postgres::Client;
use std::io::{Read, Write};
use std::time::Duration;
use strata_devserver::Server;

const METHOD: &str = "\
The sides take turns. Writes go in order to an indexed table, with and without a minute rollup, and are the best of 11.
Reads are medians of 101, planning included, of an hourly rollup with 120,000 rows and nothing pending over a source with
1,000 partitions, beside an indexed table that holds the same rows.";

pub fn run(server: &Server) -> Result<()> {
    let mut client =
        database_with(server, "rollups", &["pg_strata"])?.context("pg_strata is not installed")?;
    println!("{METHOD}");
    print_header(&["ms", "table", "rollup", "ratio", "target"]);
    writes(&mut client)?;
    reads(&mut client)
}

fn report(measure: &str, [table, rollup]: [f64; 2], most: Option<f64>) {
    let target = most.map(|most| verdict(format!("at most {most:.2}"), rollup / table <= most));
    print_row(&[
        measure.into(),
        format!("{table:.2}"),
        format!("{rollup:.2}"),
        format!("{:.2}", rollup / table),
        target.unwrap_or_default(),
    ]);
}

fn writes(client: &mut Client) -> Result<()> {
    let mut rows = Vec::new();
    client
        .copy_out(&format!("COPY ({}) TO STDOUT", access_log_rows(0..500_000, "2024-01-08")))?
        .read_to_end(&mut rows)?;
    let mut best_of = |write: &mut dyn FnMut(&mut Client) -> Result<Duration>| -> Result<[f64; 2]> {
        let times = alternate(2, 11, |side| {
            client.batch_execute("CREATE TABLE log (ts timestamptz, endpoint text, user_id bigint, latency_ms float8); CREATE INDEX ON log (ts)")?;
            if side == 1 {
                client.batch_execute(
                    "CREATE MATERIALIZED VIEW stats WITH (strata.continuous) AS SELECT time_bucket('1 minute', ts), endpoint,
                     count(*), sum(latency_ms), min(latency_ms), max(latency_ms) FROM log GROUP BY 1, 2",
                )?;
            }
            let taken = write(client)?;
            client.batch_execute("DROP TABLE log CASCADE")?;
            Ok(taken)
        })?;
        Ok([times[0][0], times[1][0]])
    };
    let copy = best_of(&mut |client| {
        time(|| {
            let mut input = client.copy_in("COPY log FROM STDIN")?;
            input.write_all(&rows)?;
            Ok(input.finish().map(drop)?)
        })
    })?;
    report("COPY of 500,000 rows", copy, Some(1.1));
    let single = best_of(&mut |client| {
        time(|| {
            (0..5_000).try_for_each(|_| {
                Ok(client.batch_execute("INSERT INTO log VALUES (now(), '/api/1', 1, 20)")?)
            })
        })
    })?;
    report("5,000 one-row transactions", single, Some(1.1));
    Ok(())
}

fn reads(client: &mut Client) -> Result<()> {
    client.batch_execute(
        "CREATE TABLE parts (ts timestamptz, k integer, v integer) PARTITION BY RANGE (ts); CREATE INDEX ON parts (ts);
         DO $$ BEGIN FOR day IN 0..999 LOOP
             EXECUTE format('CREATE TABLE part_%s PARTITION OF parts FOR VALUES FROM (%L) TO (%L)', day, date '2020-01-01' + day, date '2020-01-02' + day);
         END LOOP; END $$;
         INSERT INTO parts SELECT timestamptz '2020-01-01' + n * interval '2 minutes', n % 5, n FROM generate_series(0, 719999) AS n",
    )?;
    client.batch_execute("CREATE MATERIALIZED VIEW hourly WITH (strata.continuous) AS SELECT time_bucket('1 hour', ts) AS bucket, k, sum(v) FROM parts GROUP BY 1, 2")?;
    client.batch_execute("CREATE TABLE copied AS SELECT * FROM hourly ORDER BY bucket; CREATE INDEX ON copied (bucket); CREATE INDEX ON copied (k, bucket)")?;
    client.batch_execute("VACUUM ANALYZE")?;
    for (measure, query) in [
        ("one key's last week", "SELECT * FROM {} WHERE k = 1 AND bucket >= '2022-09-20'"),
        ("the newest 10 rows", "SELECT * FROM {} ORDER BY bucket DESC LIMIT 10"),
        ("regroup all rows", "SELECT k, sum(sum) FROM {} GROUP BY 1"),
    ] {
        let times = alternate(2, 101, |side| {
            time_query(client, &query.replace("{}", ["copied", "hourly"][side]))
        })?;
        report(measure, [median(&times[0]), median(&times[1])], None);
    }
    Ok(())
}
