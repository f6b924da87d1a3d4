//! Dashboard queries on the table, with routing and without.

use super::contenders::{END, System};
use super::{figure, print_header, print_row, strata_database, verdict};
use crate::workload::{alternate, median, time_query};
use anyhow::Result;
use postgres::Client;
use strata_devserver::Server;

const METHOD: &str = "Queries on the 5,000,000 rows, which have a minute rollup with an hour and a day level. Medians of 5 in turns, planning included.";
const LEAST: f64 = 60.0;

/// Grafana's `$__timeFilter` and `$__timeGroup`, and Django's `TruncDay` and `TruncHour`, as each writes them.
fn queries() -> [(&'static str, String); 10] {
    let filter =
        |from: &str| format!("ts BETWEEN '{from}T19:59:31.276Z' AND '2024-01-07T19:59:31.276Z'");
    let (day, week) = (filter("2024-01-06"), filter("2023-12-31"));
    let group =
        |seconds: u32| format!("floor(extract(epoch from ts)/{seconds})*{seconds} AS \"time\"");
    let django = |unit: &str, zone: &str, outputs: &str, rest: &str| {
        format!(
            "SELECT DATE_TRUNC('{unit}', \"access_log\".\"ts\" AT TIME ZONE '{zone}') AS \"period\", {outputs} FROM \"access_log\"
             WHERE (\"access_log\".\"ts\" >= '2024-01-01 08:12:44.5+00:00'::timestamptz{rest} ORDER BY 1 ASC"
        )
    };
    [
        (
            "Grafana: requests by 5 minutes, a day",
            format!(
                "SELECT {}, count(*) FROM access_log WHERE {day} GROUP BY 1 ORDER BY 1",
                group(300)
            ),
        ),
        (
            "Grafana: mean by hour and endpoint, a week",
            format!(
                "SELECT {}, endpoint, avg(latency_ms) FROM access_log WHERE {week} GROUP BY 1, 2 ORDER BY 1",
                group(3600)
            ),
        ),
        (
            "Grafana: one endpoint by minute, a day",
            format!(
                "SELECT {}, max(latency_ms) FROM access_log WHERE {day} AND endpoint IN ('/api/7') GROUP BY 1 ORDER BY 1",
                group(60)
            ),
        ),
        (
            "Grafana: `time_bucket` of 6 hours, a week",
            format!(
                "SELECT time_bucket('21600s', ts) AS \"time\", min(latency_ms), max(latency_ms) FROM access_log WHERE {week} GROUP BY 1 ORDER BY 1"
            ),
        ),
        ("Grafana: a total, a week", format!("SELECT count(*) FROM access_log WHERE {week}")),
        (
            "Grafana: the top 5 endpoints, a week",
            format!(
                "SELECT endpoint, sum(latency_ms) FROM access_log WHERE {week} GROUP BY 1 ORDER BY 2 DESC LIMIT 5"
            ),
        ),
        ("Django: requests by day", django("day", "UTC", "COUNT(*) AS \"n\"", ") GROUP BY 1")),
        (
            "Django: mean by day in New York",
            django(
                "day",
                "America/New_York",
                "AVG(\"access_log\".\"latency_ms\") AS \"mean\"",
                ") GROUP BY 1",
            ),
        ),
        (
            "Django: by hour and endpoint",
            django(
                "hour",
                "Europe/Berlin",
                "\"access_log\".\"endpoint\", COUNT(*) AS \"n\"",
                ") GROUP BY 1, 2",
            ),
        ),
        (
            "Django: one endpoint by hour",
            django(
                "hour",
                "UTC",
                "MAX(\"access_log\".\"latency_ms\") AS \"slowest\"",
                " AND \"access_log\".\"endpoint\" = '/api/7') GROUP BY 1",
            ),
        ),
    ]
}

pub fn run(server: &Server) -> Result<()> {
    let mut client = strata_database(server, "routing")?;
    System::Strata.load(&mut client)?;
    let mut statements = System::Strata.create_three();
    statements[0] =
        statements[0].replace("count(*) AS n", "count(*) AS n, avg(latency_ms) AS mean");
    statements.iter().try_for_each(|statement| client.batch_execute(statement))?;
    client.batch_execute(&format!("INSERT INTO access_log SELECT '{END}', '/api/1', 1, 20 FROM generate_series(1, 100); ANALYZE"))?;

    println!("\n{METHOD}");
    print_header(&["ms", "the table", "routed", "times faster", "target"]);
    let mut ratios = Vec::new();
    for (name, query) in queries() {
        let times = alternate(2, 5, |side| {
            client.batch_execute(&format!("SET strata.route = {}", side == 1))?;
            // Changing that has dropped the session's cached plans.
            if side == 1 {
                client.batch_execute(&query)?;
            }
            time_query(&mut client, &query)
        })?;
        let [plain, routed] = [0, 1].map(|side| median(&times[side]));
        ratios.push(plain / routed);
        print_row(&[
            name.into(),
            figure(plain),
            figure(routed),
            figure(plain / routed),
            verdict("1".into(), routed <= plain),
        ]);
    }
    ratios.sort_by(f64::total_cmp);
    let middle = (ratios[4] + ratios[5]) / 2.0;
    print_row(&[
        "the median".into(),
        String::new(),
        String::new(),
        figure(middle),
        verdict(LEAST.to_string(), middle >= LEAST),
    ]);
    Ok(())
}

/// Both servers get the same tables. The second has not loaded the extension.
pub fn planning(servers: [&Server; 2]) -> Result<()> {
    const PLANS: u32 = 2_000;
    let connect = |server: &Server| -> Result<Client> {
        let mut client = server.connect("postgres")?;
        client.batch_execute("SET strata.route = on; CREATE TABLE orders (id integer PRIMARY KEY, shop integer, amount numeric)")?;
        Ok(client)
    };
    let mut clients = [connect(servers[0])?, connect(servers[1])?];
    println!(
        "\nParsing and planning a query on another table, in µs: the best of 101 turns of {PLANS}."
    );
    print_header(&["query", "without the extension", "with it", "ratio", "target"]);
    for query in [
        "SELECT * FROM orders WHERE id = 1",
        "SELECT shop, sum(amount) FROM orders WHERE id > 5 GROUP BY 1",
    ] {
        let block = format!(
            "DO $$ BEGIN FOR n IN 1..{PLANS} LOOP EXECUTE 'EXPLAIN (COSTS OFF) {query}'; END LOOP; END $$"
        );
        let times = alternate(2, 101, |side| time_query(&mut clients[side], &block))?;
        let [with, without] = [0, 1].map(|side| times[side][0] * 1e3 / f64::from(PLANS));
        print_row(&[
            format!("`{query}`"),
            figure(without),
            figure(with),
            format!("{:.3}", with / without),
            verdict("at most 1.02".into(), with <= 1.02 * without),
        ]);
    }
    Ok(())
}
