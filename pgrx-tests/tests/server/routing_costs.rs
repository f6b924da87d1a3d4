//! A query is routed only where the planner finds that cheaper, at its own costs. The benchmark has the times.

use crate::routing::{routed_to, routes};
use strata_server_tests::{Session, database};

/// 2,000 indexed keys, each with 25 rows a day.
fn visits() -> Session {
    let mut db = database();
    db.run(
        "CREATE TABLE visits (id integer PRIMARY KEY, ts timestamptz NOT NULL, u integer NOT NULL, v integer);
         INSERT INTO visits SELECT n, timestamptz '2024-01-01' + n * interval '1728 ms', n % 2000, n % 100 FROM generate_series(0, 99999) AS n;
         CREATE INDEX ON visits (ts); CREATE INDEX ON visits (u); ANALYZE visits;
         CREATE MATERIALIZED VIEW daily WITH (strata.continuous) AS SELECT time_bucket('1 day', ts), u, sum(v) FROM visits GROUP BY 1, 2",
    );
    db
}

const SUM: &str = "SELECT sum(v) FROM visits";

#[test]
fn what_an_index_answers_stays_with_the_table() {
    let mut db = visits();
    for query in [
        "SELECT u, sum(v) FROM visits GROUP BY u ORDER BY u LIMIT 2",
        "SELECT u, sum(v) FROM visits WHERE u > 700 GROUP BY u ORDER BY u LIMIT 2",
        "SELECT EXISTS (SELECT FROM visits GROUP BY u)",
        "SELECT sum(v) FROM visits WHERE u = 7",
        "SELECT min(u), max(u) FROM visits",
    ] {
        routes(&mut db, query, "");
        let reason = db.value(&format!("SELECT reason FROM strata.explain_routing('{query}')"));
        assert!(reason.starts_with("the table is cheaper"), "{query}: {reason}");
    }
    routes(&mut db, "SELECT u, sum(v) FROM visits GROUP BY u ORDER BY 2, 1 LIMIT 2", "daily");
}

#[test]
fn the_planner_knows_the_rows_and_groups_of_a_routed_scan() {
    let mut db = visits();
    let plan = db.rows("EXPLAIN SELECT u, sum(v) FROM visits GROUP BY u");
    let rows = |node: &str| {
        let line = plan.iter().find(|line| line.contains(node)).unwrap();
        line.split("rows=").nth(1).unwrap().split(' ').next().unwrap().parse::<u32>().unwrap()
    };
    assert!(
        (3_200..4_800).contains(&rows("Foreign Scan")) && rows("Aggregate") == 2_000,
        "{plan:#?}"
    );
    let joined = "SELECT count(*) FROM (SELECT u FROM visits GROUP BY u HAVING sum(v) > 9) AS a JOIN (SELECT u FROM visits GROUP BY u HAVING count(*) > 2) AS b USING (u)";
    let plan = db.value(&format!("EXPLAIN {joined}"));
    assert!(
        plan.matches("Routed to Rollup").count() == 2 && !plan.contains("Nested Loop"),
        "{plan}"
    );
}

#[test]
fn a_cached_plan_follows_the_backlog() {
    let mut db = visits();
    let mut writer = db.another();
    db.run(&format!("PREPARE early AS {SUM}; PREPARE late AS {SUM}"));
    let expect = |db: &mut Session, name: &str, rollup: &str| {
        db.run("SELECT pg_sleep(0.01)");
        assert_eq!(routed_to(db, &format!("EXECUTE {name}")), rollup, "{name}");
        let expected = db.another().plain_value(SUM);
        db.expect(&format!("EXECUTE {name}"), &expected);
    };
    expect(&mut db, "early", "daily");
    writer.run("UPDATE visits SET v = v + 1 WHERE id % 20 = 0");
    expect(&mut db, "early", "");
    expect(&mut db, "late", "");
    db.expect(
        &format!("SELECT reason FROM strata.explain_routing('{SUM}')"),
        "the table is cheaper until a refresh has stored its pending changes",
    );
    writer.run("REFRESH MATERIALIZED VIEW daily");
    expect(&mut db, "early", "daily");
    expect(&mut db, "late", "daily");
}

#[test]
fn a_few_changes_in_every_bucket_are_merged_in() {
    let mut db = visits();
    db.run("DROP VIEW daily; CREATE MATERIALIZED VIEW hourly WITH (strata.continuous) AS SELECT time_bucket('1 hour', ts), u % 4, sum(v), max(v) FROM visits GROUP BY 1, 2");
    db.run("UPDATE visits SET v = 0 WHERE id % 2001 = 99; DELETE FROM visits WHERE u % 4 = 1 AND ts < '2024-01-01 00:01'");
    let query = "SELECT ts::date, u % 4, sum(v), max(v), count(*) FROM visits WHERE ts < '2024-01-02 22:00' GROUP BY 1, 2";
    routes(&mut db, query, "hourly");
    let plan = db.value(&format!("EXPLAIN ANALYZE {query}"));
    assert!(plan.contains(", 0 from the table"), "{plan}");
}

#[test]
fn the_right_one_of_many_rollups_is_tried_first() {
    let mut db = visits();
    db.run("DROP VIEW daily; DELETE FROM visits WHERE id % 10 > 0");
    db.run("VACUUM FULL ANALYZE visits");
    for at in 0..12 {
        db.run(&format!("CREATE MATERIALIZED VIEW r{at} WITH (strata.continuous) AS SELECT time_bucket('1 day', ts), sum(v) FROM visits WHERE v <> {at} GROUP BY 1"));
    }
    routes(&mut db, "SELECT sum(v) FROM visits WHERE v <> 11", "r11");
}

#[test]
fn a_histogram_of_many_buckets_is_left_to_the_table() {
    let mut db = strata_server_tests::database();
    db.run("CREATE TABLE t AS SELECT timestamptz '2024-01-01' + n * interval '10 s' AS at, n % 20 AS k, n % 997 AS v FROM generate_series(1, 40000) AS n; CREATE INDEX ON t (at); ANALYZE t");
    db.rollup("r", "SELECT time_bucket('1 hour', at), k, histogram(v, 0, 1000, 1000) AS many, histogram(v, 0, 1000, 10) AS few FROM t GROUP BY 1, 2");
    for (buckets, is_used) in [(1000, "f"), (10, "t")] {
        db.expect(&format!("SELECT used FROM strata.explain_routing('SELECT histogram(v, 0, 1000, {buckets}) FROM t')"), is_used);
    }
}
