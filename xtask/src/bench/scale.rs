//! Whether the cost follows the change, with more history, more keys, sketches and lookup tables.

use super::contenders::{END, MEASURES, System, late_rows, on_log, update_one};
use super::{figure, memory, print_header, print_row, set_worker, strata_database, verdict};
use crate::workload::{NewRows, ROWS, access_log_rows, alternate, median, time_query};
use anyhow::Result;
use postgres::Client;
use std::time::Duration;
use strata_devserver::Server;

pub fn run(server: &Server) -> Result<()> {
    history(server)?;
    let mut client = strata_database(server, "scale")?;
    System::Strata.load(&mut client)?;
    wide_states(&mut client)?;
    tenants(&mut client)
}

fn number(client: &mut Client, query: &str) -> Result<f64> {
    Ok(client.query_one(&format!("SELECT ({query})::float8"), &[])?.get(0))
}

/// A table with `weeks` of the workload in a hundred partitions each, and the three rollups, which
/// the worker builds. Returns its peak memory too.
fn with_history(server: &Server, weeks: i64) -> Result<(Client, f64)> {
    let mut client = strata_database(server, &format!("history_{weeks}"))?;
    client.batch_execute("CREATE TABLE access_log (ts timestamptz, endpoint text, user_id bigint, latency_ms float8) PARTITION BY RANGE (ts)")?;
    for number in 0..weeks * 100 {
        // The newest is open, for the rows to come.
        let bound = |back: i64| format!("timestamptz '{END}' - {back} * interval '100.8 minutes'");
        let end = if number == 0 { "MAXVALUE".into() } else { bound(number) };
        let start = if number + 1 == weeks * 100 { "MINVALUE".into() } else { bound(number + 1) };
        client.batch_execute(&format!("CREATE TABLE part_{number} PARTITION OF access_log FOR VALUES FROM ({start}) TO ({end})"))?;
    }
    client.batch_execute(&format!(
        "INSERT INTO access_log {}",
        access_log_rows((1 - weeks) * ROWS..ROWS, END)
    ))?;
    client.batch_execute("CREATE INDEX ON access_log (ts)")?;
    client.batch_execute("VACUUM ANALYZE")?;
    let mut statements = System::Strata.create_three();
    statements[0] += " WITH NO DATA";
    statements.iter().try_for_each(|statement| client.batch_execute(statement))?;

    set_worker(&mut client, true)?;
    let mut peak: f64 = 0.0;
    const WORKERS: &str = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pg_strata worker' AND datname = current_database()";
    while number(&mut client, "SELECT count(last_refresh) FROM strata.rollups")? == 0.0 {
        for worker in client.query(WORKERS, &[])? {
            // It may have ended since.
            peak = peak.max(memory::private_megabytes(worker.get(0)).unwrap_or(0.0));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    set_worker(&mut client, false)?;
    client.batch_execute("VACUUM ANALYZE")?;
    Ok((client, peak))
}

fn history(server: &Server) -> Result<()> {
    const MOST: f64 = 1.5;
    let ((short, short_peak), (long, long_peak)) =
        (with_history(server, 1)?, with_history(server, 10)?);
    let mut sides = [short, long].map(|client| (client, NewRows::after(ROWS, END)));
    println!(
        "\nMedians of 21, taking turns. Memory is the worker's peak RssAnon in the first build, sampled every 50 ms."
    );
    print_header(&[
        "",
        "5 million rows, 100 partitions",
        "50 million rows, 1,000 partitions",
        "ratio",
        "target",
    ]);
    let refresh = System::Strata.refresh("by_day");
    type Change<'a> = &'a dyn Fn(&mut NewRows) -> Vec<String>;
    let unrefreshed =
        |rows: &mut NewRows| vec![refresh.clone(), rows.insert(1_000), late_rows(10, END)];
    let measures: [(&str, Change<'_>, &str); 5] = [
        ("refresh after 10,000 rows in order", &|rows| vec![rows.insert(10_000)], &refresh),
        ("refresh after 1,000 late rows", &|_| vec![late_rows(1_000, END)], &refresh),
        ("refresh after one UPDATE", &|_| vec![update_one(END)], &refresh),
        (
            "read the last week of days, with 1,010 rows pending",
            &unrefreshed,
            "SELECT * FROM by_day WHERE bucket >= '2024-01-01'",
        ),
        (
            "read one endpoint's minutes of one past hour",
            &unrefreshed,
            "SELECT * FROM by_minute WHERE endpoint = '/api/7' AND bucket >= '2024-01-05 10:00' AND bucket < '2024-01-05 11:00'",
        ),
    ];
    for (name, change, timed) in measures {
        let times = alternate(2, 21, |side| {
            let (client, rows) = &mut sides[side];
            change(rows).iter().try_for_each(|statement| client.batch_execute(statement))?;
            time_query(client, timed)
        })?;
        let [short, long] = [median(&times[0]), median(&times[1])];
        print_row(&[
            format!("{name}, ms"),
            figure(short),
            figure(long),
            figure(long / short),
            verdict(format!("at most {MOST}"), long / short <= MOST),
        ]);
    }
    let growth = long_peak / short_peak;
    print_row(&[
        "the worker's memory, MB".into(),
        figure(short_peak),
        figure(long_peak),
        figure(growth),
        verdict("no growth".into(), growth <= 1.1),
    ]);
    Ok(())
}

/// The milliseconds that some statements take, and the kilobytes that they add to the WAL and to the rollups.
fn cost(client: &mut Client, statements: &[String]) -> Result<[f64; 3]> {
    let sizes = |client: &mut Client| -> Result<[f64; 2]> {
        let wal = number(client, "SELECT (pg_current_wal_insert_lsn() - '0/0') / 1024")?;
        Ok([
            wal,
            number(client, "SELECT coalesce(sum(total_bytes), 0) / 1024 FROM strata.rollups")?,
        ])
    };
    let before = sizes(client)?;
    let taken: Duration =
        statements.iter().map(|statement| time_query(client, statement)).sum::<Result<_>>()?;
    let after = sizes(client)?;
    Ok([taken.as_secs_f64() * 1e3, after[0] - before[0], after[1] - before[1]])
}

fn wide_states(client: &mut Client) -> Result<()> {
    println!(
        "\nEach rollup has one level. Refreshes are medians of 5; nothing is vacuumed between them."
    );
    print_header(&["rollup", "step", "ms", "WAL, kB", "growth, kB"]);
    let mut new_rows = NewRows::after(ROWS, END);
    for (name, query, level) in [
        (
            "100,000 keys by day and month",
            format!("time_bucket('1 day', ts), user_id, {MEASURES}"),
            "1 month",
        ),
        (
            "uniq and quantile by hour and day",
            "time_bucket('1 hour', ts), endpoint, uniq(user_id), quantile(latency_ms, 0.99)".into(),
            "1 day",
        ),
    ] {
        let report = |step: &str, figures: [f64; 3]| {
            print_row(&[&[name.into(), step.into()], &figures.map(figure)[..]].concat())
        };
        let create =
            System::Strata.create("wide", &format!("SELECT {query} FROM access_log GROUP BY 1, 2"));
        report(
            "first build",
            cost(
                client,
                &[create, format!("SELECT strata.add_level('wider', 'wide', '{level}')")],
            )?,
        );
        for step in ["10,000 rows in order", "1,000 late rows", "one UPDATE"] {
            let mut costs = [const { Vec::new() }; 3];
            for _ in 0..5 {
                client.batch_execute(&match step {
                    "one UPDATE" => update_one(END),
                    "1,000 late rows" => late_rows(1_000, END),
                    _ => new_rows.insert(10_000),
                })?;
                costs
                    .iter_mut()
                    .zip(cost(client, &[System::Strata.refresh("wide")])?)
                    .for_each(|(all, one)| all.push(one));
            }
            costs.iter_mut().for_each(|all| all.sort_by(f64::total_cmp));
            report(step, costs.map(|all| median(&all)));
        }
        client.batch_execute("DROP MATERIALIZED VIEW wide CASCADE")?;
    }
    Ok(())
}

fn tenants(client: &mut Client) -> Result<()> {
    client.batch_execute(&format!(
        "INSERT INTO access_log SELECT timestamptz '{END}' - random() * interval '7 days', tenant, 1, 20
             FROM (VALUES ('small', 100), ('medium', 10000)) AS sizes (tenant, size), generate_series(1, size);
         CREATE INDEX ON access_log (endpoint);
         CREATE TABLE tenants (endpoint text PRIMARY KEY, name text);
         INSERT INTO tenants SELECT DISTINCT endpoint, endpoint FROM access_log;
         INSERT INTO tenants SELECT n, n FROM generate_series(1, 1000) AS n; ANALYZE"
    ))?;
    let query = on_log("1 hour")
        .replace("endpoint,", "name,")
        .replace("access_log", "access_log JOIN tenants USING (endpoint)");
    client.batch_execute(&System::Strata.create("by_tenant", &query))?;
    client.batch_execute(
        "SELECT strata.add_level('days_by_tenant', 'by_tenant', '1 day'); ANALYZE",
    )?;
    println!(
        "\nAn hourly rollup by tenant name, with a day level. The source has an index on the joined column. Medians of 5, in ms."
    );
    print_header(&[
        "change",
        "read all days before the refresh",
        "refresh",
        "source rows in the refresh",
    ]);
    let rename =
        |tenant: &str| format!("UPDATE tenants SET name = random() WHERE endpoint = '{tenant}'");
    for (name, change) in [
        ("none", "SELECT".into()),
        ("add a tenant", "INSERT INTO tenants VALUES (random(), random())".into()),
        ("rename one with 100 rows", rename("small")),
        ("rename one with 10,000 rows", rename("medium")),
        ("rename one with 250,000 rows", rename("/api/7")),
    ] {
        let times = alternate(2, 5, |step| match step {
            0 => client
                .batch_execute(&change)
                .map_err(Into::into)
                .and_then(|()| time_query(client, "SELECT * FROM days_by_tenant")),
            _ => time_query(client, &System::Strata.refresh("by_tenant")),
        })?;
        let rows = number(
            client,
            "SELECT rows_read FROM strata.job_history ORDER BY started_at DESC LIMIT 1",
        )?;
        print_row(&[
            name.into(),
            figure(median(&times[0])),
            figure(median(&times[1])),
            rows.to_string(),
        ]);
    }
    Ok(())
}
