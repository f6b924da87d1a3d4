//! What a rollup costs writers.

use super::contenders::{END, System, on_log};
use super::{figure, print_header, print_row, verdict};
use crate::workload::{access_log_rows, alternate, time};
use anyhow::Result;
use postgres::Client;
use std::io::{Read, Write};
use strata_devserver::Server;

const METHOD: &str = "\
Writes go in order to an indexed table, without and with a minute rollup. The sides take turns; times are the best of 11.";
const LOOP: &str = "DO $$ BEGIN FOR i IN 1..50000 LOOP INSERT INTO access_log VALUES (now(), '/api/1', 1, 20); COMMIT; END LOOP; END $$";

pub fn run(server: &Server) -> Result<()> {
    let mut systems = Vec::new();
    for system in [System::Strata, System::Timescale] {
        systems.extend(system.database(server, "writes")?.map(|client| (system, client)));
    }
    let mut rows = Vec::new();
    systems[0]
        .1
        .copy_out(&format!("COPY ({}) TO STDOUT", access_log_rows(0..500_000, END)))?
        .read_to_end(&mut rows)?;
    let copy = |client: &mut Client| -> Result<()> {
        let mut input = client.copy_in("COPY access_log FROM STDIN")?;
        input.write_all(&rows)?;
        Ok(input.finish().map(drop)?)
    };
    let singles = |client: &mut Client| -> Result<()> {
        (0..5_000).try_for_each(|_| {
            Ok(client.batch_execute("INSERT INTO access_log VALUES (now(), '/api/1', 1, 20)")?)
        })
    };
    let in_server = |client: &mut Client| -> Result<()> { Ok(client.batch_execute(LOOP)?) };
    type Writer<'a> = &'a dyn Fn(&mut Client) -> Result<()>;
    let writers: [(&str, Writer<'_>, usize, f64); 4] = [
        ("COPY of 500,000 rows", &copy, 1, 1.1),
        ("5,000 one-row transactions", &singles, 1, 1.2),
        ("50,000 of them inside the server", &in_server, 1, 1.2),
        ("the same with ten rollups", &in_server, 10, 1.6),
    ];

    println!("\n{METHOD}");
    print_header(&[
        "ms",
        "table",
        "with pg_strata",
        "ratio",
        "target",
        "hypertable",
        "with TimescaleDB",
        "ratio",
    ]);
    let measure = |(name, write, rollups, most): (&str, Writer<'_>, usize, f64)| {
        let times = alternate(2 * systems.len(), 11, |side| {
            let (system, client) = &mut systems[side / 2];
            client.batch_execute(&system.create_log())?;
            for minutes in 1..=side % 2 * rollups {
                client.batch_execute(
                    &system
                        .create(&format!("by_{minutes}"), &on_log(&format!("{minutes} minutes"))),
                )?;
            }
            let taken = time(|| write(client))?;
            client.batch_execute("DROP TABLE access_log CASCADE")?;
            Ok(taken)
        })?;
        let mut cells = vec![name.to_owned()];
        for sides in times.chunks(2) {
            cells.extend([
                figure(sides[0][0]),
                figure(sides[1][0]),
                format!("{:.2}", sides[1][0] / sides[0][0]),
            ]);
        }
        let ratio = times[1][0] / times[0][0];
        cells.insert(4, verdict(format!("at most {most:.2}"), ratio <= most));
        print_row(&cells);
        Ok(())
    };
    writers.into_iter().try_for_each(measure)
}

/// The same writes to a hypertable and to a table that was partitioned by hand, each with a partition for the day.
pub fn hypertables(server: &Server) -> Result<()> {
    const TABLE: &str = "CREATE TABLE access_log (at timestamptz NOT NULL, endpoint text, user_id bigint, latency_ms integer)";
    const BY_HAND: &str = "PARTITION BY RANGE (at); CREATE INDEX ON access_log (at DESC);
        CREATE TABLE today PARTITION OF access_log FOR VALUES FROM (current_date) TO (current_date + 2)";
    const INSERT: &str =
        "INSERT INTO access_log SELECT now(), '/api/1', n, 20 FROM generate_series(1, 500000) AS n";
    let mut client = super::strata_database(server, "hypertables")?;
    println!("\nThe sides take turns; times are the best of 11.");
    print_header(&["ms", "partitioned by hand", "hypertable", "ratio", "target"]);
    for (name, write) in [
        ("INSERT of 500,000 rows", INSERT),
        ("50,000 one-row transactions inside the server", LOOP),
    ] {
        let times = alternate(2, 11, |side| {
            client
                .batch_execute(&format!("{TABLE} {}", [BY_HAND, "WITH (tsdb.hypertable)"][side]))?;
            let taken = time(|| Ok(client.batch_execute(write)?))?;
            client.batch_execute("DROP TABLE access_log")?;
            Ok(taken)
        })?;
        let ratio = times[1][0] / times[0][0];
        print_row(&[
            name.into(),
            figure(times[0][0]),
            figure(times[1][0]),
            format!("{ratio:.2}"),
            verdict("at most 1.10".into(), ratio <= 1.1),
        ]);
    }
    Ok(())
}
