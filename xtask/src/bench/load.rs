//! Many sessions at once, with the worker on.

use super::contenders::{System, late_rows, on_log};
use super::crowd::Crowd;
use super::{figure, print_header, print_row, set_worker, strata_database};
use crate::workload::{CREATE_LOG, ROWS, access_log_rows, time_query};
use anyhow::{Result, ensure};
use postgres::Client;
use std::time::{Duration, Instant};
use strata_devserver::Server;

pub fn run(server: &Server) -> Result<()> {
    hot_key(server)?;
    steady_writes(server)
}

const SUMMARY_TABLE: &str = "
    CREATE TABLE summary (bucket timestamptz, endpoint text, n bigint, total float8, fastest float8, slowest float8, PRIMARY KEY (bucket, endpoint));
    CREATE FUNCTION summarize() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO summary AS kept VALUES (time_bucket('1 minute', NEW.ts), NEW.endpoint, 1, NEW.latency_ms, NEW.latency_ms, NEW.latency_ms)
        ON CONFLICT (bucket, endpoint) DO UPDATE SET n = kept.n + 1, total = kept.total + NEW.latency_ms,
            fastest = least(kept.fastest, NEW.latency_ms), slowest = greatest(kept.slowest, NEW.latency_ms);
        RETURN NULL;
    END $$;
    CREATE TRIGGER summarize AFTER INSERT ON access_log FOR EACH ROW EXECUTE FUNCTION summarize()";

fn hot_key(server: &Server) -> Result<()> {
    println!(
        "\nEight writers insert one row at a time with the same key, for 10 s. Their waits are sampled every 10 ms."
    );
    print_header(&[
        "",
        "transactions a second",
        "samples that wait for a row, a transaction or an advisory lock",
    ]);
    let rollup = System::Strata.create("summary", &on_log("1 minute"));
    for (number, (name, summary)) in [
        ("no summary", "SELECT"),
        ("a rollup", &rollup),
        ("a table kept by a trigger", SUMMARY_TABLE),
    ]
    .into_iter()
    .enumerate()
    {
        let database = format!("hot_{number}");
        let mut client = strata_database(server, &database)?;
        client.batch_execute(CREATE_LOG)?;
        client.batch_execute(summary)?;
        set_worker(&mut client, true)?;
        let insert = |_| "INSERT INTO access_log VALUES (now(), '/hot', 1, 20)".to_owned();
        let Crowd { per_second, waits, samples } = Crowd::run(server, &database, insert)?;
        print_row(&[name.into(), figure(per_second), format!("{waits} of {samples}")]);
    }
    Ok(())
}

fn steady_writes(server: &Server) -> Result<()> {
    const MINUTES: u32 = 10;
    let mut client = strata_database(server, "steady")?;
    let now: String = client.query_one("SELECT now()::text", &[])?.get(0);
    client.batch_execute(&format!(
        "{CREATE_LOG}; INSERT INTO access_log {}",
        access_log_rows(0..ROWS, &now)
    ))?;
    System::Strata
        .create_three()
        .iter()
        .try_for_each(|statement| client.batch_execute(statement))?;
    client.batch_execute("VACUUM ANALYZE")?;
    set_worker(&mut client, true)?;
    println!(
        "\nOn top of the workload, 2,000 rows a second arrive in transactions of 100, one of them late by one to seven days.\n\
         The dashboard reads all of the day level and one endpoint's last hour of minutes, ten times a second. Autovacuum is off."
    );
    print_header(&[
        "minute",
        "median read, ms",
        "p99, ms",
        "most rows pending",
        "most late rows",
        "logs, kB",
    ]);

    let start = Instant::now();
    let every =
        |pause: Duration, until: Instant, work: &mut dyn FnMut() -> Result<()>| -> Result<()> {
            let mut next = Instant::now();
            while next < until {
                work()?;
                next += pause;
                std::thread::sleep(next.saturating_duration_since(Instant::now()));
            }
            Ok(())
        };
    let minute = |number: u32| start + Duration::from_secs(60) * number;
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut writer = server.connect("steady")?;
            let batch = format!(
                "INSERT INTO access_log SELECT clock_timestamp(), '/api/' || floor(random() * 20), n, 20 FROM generate_series(1, 99) AS n; {}",
                late_rows(1, &now)
            );
            every(Duration::from_millis(50), minute(MINUTES), &mut || Ok(writer.batch_execute(&batch)?))
        });
        for number in 1..=MINUTES {
            let (mut times, mut most) = (Vec::new(), [0; 3]);
            every(Duration::from_millis(100), minute(number), &mut || {
                const DASHBOARD: &str = "SELECT * FROM by_day; SELECT * FROM by_minute WHERE endpoint = '/api/7' AND bucket > now() - interval '1 hour'";
                times.push(time_query(&mut client, DASHBOARD)?.as_secs_f64() * 1e3);
                if times.len() % 7 == 0 {
                    most.iter_mut()
                        .zip(pending(&mut client)?)
                        .for_each(|(most, now)| *most = now.max(*most));
                }
                Ok(())
            })?;
            times.sort_by(f64::total_cmp);
            let [median, p99] = [50, 99].map(|percent| figure(times[times.len() * percent / 100]));
            print_row(
                &[&[number.to_string(), median, p99], &most.map(|count| count.to_string())[..]]
                    .concat(),
            );
        }
        writer.join().expect("the writer does not panic")
    })?;
    ensure!(
        client.query("SELECT FROM strata.verify('by_day')", &[])?.is_empty(),
        "the rollup differs from its query"
    );
    Ok(())
}

/// The rows that are not stored, the late ones among them, and the kilobytes of the logs.
fn pending(client: &mut Client) -> Result<[i64; 3]> {
    const PENDING: &str = "SELECT late + (SELECT count(*) FROM access_log WHERE ts >= (SELECT min(watermark::timestamptz) FROM strata.rollups)), late,
            (pg_total_relation_size('strata_internal.late_1') + pg_total_relation_size('strata_internal.invalidation')) / 1024
        FROM (SELECT count(*) FROM strata_internal.late_1) AS rows (late)";
    let row = client.query_one(PENDING, &[])?;
    Ok([0, 1, 2].map(|column| row.get(column)))
}
