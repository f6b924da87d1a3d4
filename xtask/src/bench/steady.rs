//! The WAL and the space that large states take under a steady trickle of rows.

use super::contenders::{SKETCHES, System};
use super::{figure, print_header, print_row, set_worker, strata_database, verdict};
use crate::workload::CREATE_LOG;
use anyhow::Result;
use postgres::Client;
use std::time::{Duration, Instant};
use strata_devserver::Server;

const METHOD: &str = "\
A minute rollup with `count`, `avg`, `uniq` and `quantile`, its hour and day levels, and the worker on its default schedule. 200 endpoints
have 2,000 rows each in the last hour. Then come 100 one-row transactions a second, with `full_page_writes` and autovacuum off.";
const VALUES: &str =
    "'/api/' || floor(random() * 200), floor(random() * 100000), exp(3 + 2 * random())";
const ROWS_A_SECOND: u32 = 100;

fn number(client: &mut Client, query: &str) -> Result<f64> {
    Ok(client.query_one(&format!("SELECT ({query})::float8"), &[])?.get(0))
}

/// Returns the bytes of all the WAL that is written meanwhile.
fn write(client: &mut Client, rows: u32, pause: Duration) -> Result<f64> {
    const WAL: &str = "pg_current_wal_insert_lsn() - '0/0'";
    let (before, started) = (number(client, WAL)?, Instant::now());
    for row in 0..rows {
        std::thread::sleep((started + pause * row).saturating_duration_since(Instant::now()));
        client.batch_execute(&format!("INSERT INTO access_log VALUES (now(), {VALUES})"))?;
    }
    Ok(number(client, WAL)? - before)
}

pub fn run(server: &Server) -> Result<()> {
    const SIZE: &str = "SELECT sum(total_bytes) FROM strata.rollups";
    let (mut client, pause) =
        (strata_database(server, "steady")?, Duration::from_secs(1) / ROWS_A_SECOND);
    client.batch_execute("ALTER SYSTEM SET full_page_writes = off")?;
    client.batch_execute(&format!("SELECT pg_reload_conf(), setseed(0.5); {CREATE_LOG}"))?;
    client.batch_execute("CHECKPOINT")?;
    let own = write(&mut client, 120 * ROWS_A_SECOND, Duration::ZERO)?;
    client.batch_execute(&format!(
        "TRUNCATE access_log; INSERT INTO access_log SELECT now() - interval '1 hour' * (1 - n / 400000.0), {VALUES} FROM generate_series(1, 400000) AS n"
    ))?;
    let mut build = System::Strata.create_three();
    build[0] = System::Strata.create("by_minute", SKETCHES);
    build.iter().try_for_each(|statement| client.batch_execute(statement))?;
    let built = number(&mut client, SIZE)?;
    set_worker(&mut client, true)?;

    println!("\n{METHOD}");
    print_header(&["", "MB", "ratio", "target"]);
    let report = |name: &str, bytes: f64, of: f64, most: Option<f64>| {
        let target = most.map(|most| verdict(format!("at most {most}"), bytes / of <= most));
        print_row(&[
            name.into(),
            figure(bytes / 1e6),
            figure(bytes / of),
            target.unwrap_or_default(),
        ]);
    };
    report(
        "all WAL in two minutes, over the inserts' own",
        write(&mut client, 120 * ROWS_A_SECOND, pause)?,
        own,
        Some(6.0),
    );
    report(
        "the rollups' size then, over their size when built",
        number(&mut client, SIZE)?,
        built,
        Some(1.5),
    );

    let mut holder = server.connect("steady")?;
    holder.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")?;
    write(&mut client, 600 * ROWS_A_SECOND, pause)?;
    report(
        "after ten more minutes with a transaction open",
        number(&mut client, SIZE)?,
        built,
        None,
    );
    holder.batch_execute("COMMIT")?;
    write(&mut client, 60 * ROWS_A_SECOND, pause)?;
    report("a minute after its end", number(&mut client, SIZE)?, built, None);
    set_worker(&mut client, false)
}
