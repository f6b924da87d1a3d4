//! First builds against a scan of the table, and the columnstore against a plain table.

use super::contenders::{System, on_log};
use super::{figure, print_header, print_row, strata_database, verdict};
use crate::workload::{alternate, median, time_query};
use anyhow::{Result, ensure};
use postgres::Client;
use strata_devserver::Server;

const METHOD: &str = "A build is of the minute rollup with an hour and a day level, and a scan is `sum(latency_ms)` on the table. Medians in ms, in turns.";
const NODE: &str = "StrataAggregate";
const SKETCHES: &str = "SELECT time_bucket('1 minute', ts) AS bucket, endpoint, count(*), avg(latency_ms), uniq(user_id), quantile(latency_ms, 0.95) FROM access_log GROUP BY 1, 2";
const DROP: &str = "DROP MATERIALIZED VIEW by_day, by_hour, by_minute";

fn report(name: &str, times: &[Vec<f64>], most: f64) {
    let (ours, other) = (median(&times[0]), median(&times[1]));
    let target = verdict(format!("at most {most}"), ours / other <= most);
    print_row(&[name.into(), figure(ours), figure(other), figure(ours / other), target]);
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

pub fn run(server: &Server) -> Result<()> {
    let mut client = strata_database(server, "kernel")?;
    System::Strata.load(&mut client)?;
    client.batch_execute("LOAD 'auto_explain'; SET auto_explain.log_nested_statements = on; SET auto_explain.log_analyze = on")?;
    println!("{METHOD}");
    print_header(&["ms", "pg_strata", "against", "ratio", "target"]);

    for (name, query, most) in [
        ("first build, against a scan", on_log("1 minute"), 4.0),
        (
            "first build with `count`, `avg`, `uniq` and `quantile`, against a scan",
            SKETCHES.into(),
            10.0,
        ),
    ] {
        let mut build = System::Strata.create_three();
        build[0] = System::Strata.create("by_minute", &query);
        require_in_plans(server, &mut client, &build, NODE)?;
        let times = alternate(2, 3, |side| match side {
            0 => {
                client.batch_execute(DROP)?;
                build.iter().map(|statement| time_query(&mut client, statement)).sum()
            }
            _ => time_query(&mut client, "SELECT sum(latency_ms) FROM access_log"),
        })?;
        report(name, &times, most);
        client.batch_execute(DROP)?;
    }

    client.batch_execute(&System::Strata.create("compressed", &on_log("1 minute")))?;
    client.batch_execute("CREATE TABLE plain AS TABLE compressed; CREATE INDEX ON plain (endpoint, bucket); SELECT strata.compress('compressed', now())")?;
    client.batch_execute("VACUUM ANALYZE")?;
    for (name, condition, most) in [
        ("regroup the columnstore, against a plain table", "true", 0.25),
        ("one endpoint from the columnstore, against an indexed table", "endpoint = '/api/7'", 1.0),
    ] {
        let queries = ["compressed", "plain"].map(|from| {
            format!("SELECT endpoint, sum(n), sum(total), min(fastest), max(slowest) FROM {from} WHERE {condition} GROUP BY 1")
        });
        if condition == "true" {
            require_in_plans(server, &mut client, &queries[..1], "Rows Read as Columns")?;
        }
        report(name, &alternate(2, 31, |side| time_query(&mut client, &queries[side]))?, most);
    }
    Ok(())
}
