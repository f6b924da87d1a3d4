//! Queries that routing could slow down: those that an index answers, small ones, and any with a backlog.

use super::{figure, print_header, print_row, strata_database, verdict};
use crate::workload::{alternate, median, time_query};
use anyhow::Result;
use postgres::Client;
use strata_devserver::Server;

const METHOD: &str = "600,000 rows over three days with 50,000 indexed keys, and a daily rollup by key. \
                      Each time is the table's, and then that with routing on, which is marked if it was routed. Medians of 9 in turns, in ms.";

const VISITS: &str = "SELECT setseed(0);
    CREATE TABLE visits (id integer PRIMARY KEY, ts timestamptz NOT NULL, u integer NOT NULL, v integer);
    INSERT INTO visits SELECT n, timestamptz '2024-01-01Z' + n * interval '432 ms', floor(random() * 50000), n % 100 FROM generate_series(0, 599999) AS n;
    CREATE INDEX ON visits (ts); CREATE INDEX ON visits (u);
    CREATE TABLE users (id integer PRIMARY KEY, team integer);
    INSERT INTO users SELECT n, n % 250 FROM generate_series(0, 49999) AS n; CREATE INDEX ON users (team);
    CREATE MATERIALIZED VIEW visits_1d WITH (strata.continuous) AS SELECT time_bucket('1 day', ts), u, count(*), sum(v), max(v) FROM visits GROUP BY 1, 2";

const QUERIES: [(&str, &str); 14] = [
    ("the first 20 keys", "SELECT u, sum(v) FROM visits GROUP BY u ORDER BY u LIMIT 20"),
    ("a keyset page", "SELECT u, sum(v) FROM visits WHERE u > 31000 GROUP BY u ORDER BY u LIMIT 20"),
    ("the first 5,000 keys", "SELECT u, sum(v) FROM visits GROUP BY u ORDER BY u LIMIT 5000"),
    ("EXISTS of groups", "SELECT EXISTS (SELECT FROM visits GROUP BY u)"),
    ("one key", "SELECT sum(v) FROM visits WHERE u = 7"),
    ("1,000 keys", "SELECT sum(v) FROM visits WHERE u BETWEEN 5000 AND 5999"),
    ("the 200 keys of a join", "SELECT sum(v) FROM visits JOIN users ON u = users.id WHERE team = 3"),
    ("a subquery for each of 200 keys", "SELECT id, (SELECT sum(v) FROM visits WHERE u = users.id) FROM users WHERE team = 3"),
    ("the least key", "SELECT min(u) FROM visits"),
    ("one hour", "SELECT sum(v) FROM visits WHERE ts >= '2024-01-02 10:00Z' AND ts < '2024-01-02 11:00Z'"),
    (
        "a join of two aggregates with HAVING",
        "SELECT count(*) FROM (SELECT u, sum(v) FROM visits GROUP BY u HAVING sum(v) > 100) AS a
         JOIN (SELECT u, count(*) FROM visits WHERE ts >= '2024-01-02Z' GROUP BY u HAVING count(*) > 2) AS b USING (u)",
    ),
    ("a sum", "SELECT sum(v) FROM visits"),
    ("the top 10 keys", "SELECT u, sum(v) FROM visits GROUP BY u ORDER BY 2 DESC LIMIT 10"),
    ("by team and day", "SELECT team, ts::date, max(v) FROM visits JOIN users ON u = users.id GROUP BY 1, 2"),
];

/// Two sessions, with routing off and on, and the worst that the second has done.
struct Pair {
    clients: [Client; 2],
    worst: (f64, String),
}

impl Pair {
    fn measure(&mut self, name: &str, query: &str, turns: usize) -> Result<String> {
        let times = alternate(2, turns, |side| time_query(&mut self.clients[side], query))?;
        let [plain, routed] = [0, 1].map(|side| median(&times[side]));
        // The promise allows half as much again, and one millisecond.
        let ratio = (routed - 1.0) / plain;
        if ratio > self.worst.0 {
            self.worst =
                (ratio, format!("{name}, {} ms against {}", figure(routed), figure(plain)));
        }
        let plan = self.clients[1].query(&format!("EXPLAIN {query}"), &[])?;
        let is_routed = plan.iter().any(|line| line.get::<_, &str>(0).contains("Routed to Rollup"));
        Ok(format!(
            "{} / {}{}",
            figure(plain),
            figure(routed),
            if is_routed { " routed" } else { "" }
        ))
    }

    fn run(&mut self, statements: &str) -> Result<()> {
        Ok(self.clients[0].batch_execute(statements)?)
    }
}

pub fn run(server: &Server) -> Result<()> {
    let mut plain = strata_database(server, "slowdowns")?;
    plain.batch_execute("SET strata.route = off")?;
    let mut pair =
        Pair { clients: [plain, server.connect("slowdowns")?], worst: (0.0, String::new()) };
    backlogs(&mut pair)?;
    small_queries(&mut pair)?;
    let (ratio, query) = pair.worst;
    println!(
        "\nThe worst slowdown, less 1 ms: {ratio:.2} times, for {query}. Target: {}.",
        verdict("at most 1.5".into(), ratio <= 1.5)
    );
    Ok(())
}

fn backlogs(pair: &mut Pair) -> Result<()> {
    pair.run(VISITS)?;
    pair.run("VACUUM ANALYZE")?;
    let prepared = [
        ("a sum, prepared before the changes", QUERIES[11].1),
        ("by team and day, prepared likewise", QUERIES[13].1),
    ];
    let mut queries = Vec::from_iter(QUERIES.map(|(name, query)| (name, query.to_owned())));
    for (at, (name, query)) in prepared.into_iter().enumerate() {
        pair.clients
            .iter_mut()
            .try_for_each(|client| client.batch_execute(&format!("PREPARE q{at} AS {query}")))?;
        queries.push((name, format!("EXECUTE q{at}")));
    }
    let mut rows = Vec::from_iter(queries.iter().map(|(name, _)| vec![(*name).to_owned()]));
    for (state, change) in [
        ("nothing pending", ""),
        ("100 rows updated", "UPDATE visits SET v = v + 1 WHERE id % 6000 = 0"),
        ("5% updated", "UPDATE visits SET v = v + 1 WHERE id % 20 = 0"),
    ] {
        pair.run(change)?;
        for ((name, query), row) in queries.iter().zip(&mut rows) {
            row.push(pair.measure(&format!("{name}, with {state}"), query, 9)?);
        }
    }
    println!("\n{METHOD}");
    print_header(&["query", "nothing pending", "100 rows updated", "5% updated"]);
    rows.iter().for_each(|row| print_row(row));
    Ok(())
}

fn small_queries(pair: &mut Pair) -> Result<()> {
    pair.run(
        "CREATE TABLE crowded (id integer PRIMARY KEY, ts timestamptz NOT NULL, k integer, j integer, v integer); CREATE INDEX ON crowded (ts);
         INSERT INTO crowded SELECT n, timestamptz '2024-01-01Z' + n * interval '1 s', n % 5, n % 7, n % 100 FROM generate_series(0, 99999) AS n;
         CREATE TABLE tiny (LIKE crowded INCLUDING ALL); INSERT INTO tiny SELECT * FROM crowded WHERE id % 40 = 0;
         CREATE MATERIALIZED VIEW tiny_1d WITH (strata.continuous) AS SELECT time_bucket('1 day', ts), k, sum(v) FROM tiny GROUP BY 1, 2;
         CREATE TABLE days (LIKE crowded) PARTITION BY RANGE (ts); CREATE INDEX ON days (ts)",
    )?;
    for at in 0..50 {
        pair.run(&format!("CREATE MATERIALIZED VIEW crowded_{at} WITH (strata.continuous) AS SELECT time_bucket('1 hour', ts), k, sum(v + {at}) FROM crowded GROUP BY 1, 2"))?;
    }
    for day in 0..1_000 {
        pair.run(&format!("CREATE TABLE days_{day} PARTITION OF days FOR VALUES FROM (date '2021-01-01' + {day}) TO (date '2021-01-02' + {day})"))?;
    }
    pair.run("INSERT INTO days SELECT n, timestamptz '2021-01-02Z' + n * interval '86 s', n % 5, n % 7, n % 100 FROM generate_series(0, 999999) AS n")?;
    pair.run("CREATE MATERIALIZED VIEW days_1d WITH (strata.continuous) AS SELECT time_bucket('1 day', ts), k, sum(v) FROM days GROUP BY 1, 2")?;
    pair.run("VACUUM ANALYZE")?;
    println!("\nSmall queries, and a table with many rollups or partitions. Medians of 101.");
    print_header(&["query", "the table / routing on"]);
    for (name, query) in [
        ("50 rollups: one row", "SELECT sum(v) FROM crowded WHERE id = 5"),
        (
            "50 rollups: 1,000 rows by their keys",
            "SELECT k, max(v) FROM crowded WHERE ts < '2024-01-01 00:16:40Z' GROUP BY 1",
        ),
        (
            "50 rollups: 3,000 rows by another column",
            "SELECT j, sum(v) FROM crowded WHERE ts < '2024-01-01 00:50Z' GROUP BY 1",
        ),
        (
            "50 rollups: 3,000 rows, and an aggregate that none has",
            "SELECT k, max(v) FROM crowded WHERE ts < '2024-01-01 00:50Z' GROUP BY 1",
        ),
        (
            "50 rollups: all rows, and what the last has",
            "SELECT k, sum(v + 49) FROM crowded GROUP BY 1",
        ),
        ("a table of 2,500 rows: a count", "SELECT count(*) FROM tiny"),
        (
            "a table of 2,500 rows: by day and key",
            "SELECT ts::date, k, sum(v) FROM tiny GROUP BY 1, 2",
        ),
        (
            "1,000 partitions: one day",
            "SELECT k, sum(v) FROM days WHERE ts >= '2022-01-01Z' AND ts < '2022-01-02Z' GROUP BY 1",
        ),
        ("1,000 partitions: all", "SELECT k, sum(v) FROM days GROUP BY 1"),
    ] {
        print_row(&[
            name.into(),
            pair.measure(name, query, if name.ends_with(": all") { 9 } else { 101 })?,
        ]);
    }
    Ok(())
}
