//! `strata.route_history`: a query on the table counts its expired rows whole, or fails.

use crate::fixtures::expire;
use crate::routing::{create_busy_events, routed_to};
use strata_server_tests::{Session, database};

/// `everything` keeps the rows that `events` loses.
fn with_history(partitioning: &str) -> Session {
    let mut db = database();
    create_busy_events(&mut db, partitioning);
    db.run(
        "RESET cpu_tuple_cost; RESET cpu_operator_cost; CREATE TABLE everything AS TABLE events",
    );
    db.run(&expire("events", "2024-10-30 12:07"));
    db.run("SET strata.route_history = on");
    db
}

#[track_caller]
fn counts_all(db: &mut Session, query: &str) {
    let sorted = |query: &str| format!("SELECT q::text FROM ({query}) AS q ORDER BY 1");
    let expected = db.value(&sorted(&query.replace("events", "everything")));
    db.expect(&sorted(query), &expected);
}

const QUERIES: [&str; 7] = [
    "SELECT count(*), sum(v), max(note) FROM events",
    "SELECT ts::date, k, avg(v) FROM events GROUP BY 1, 2",
    "SELECT extract(hour FROM ts), count(*) FROM events WHERE ts >= '2024-10-27 03:15' AND ts < '2024-11-02 00:00:07' GROUP BY 1",
    "SELECT count(*) FROM events WHERE ts > '2020-01-01 00:00:07' AND ts < '2024-10-28'",
    "SELECT wanted, count(v) FROM unnest('{a, z}'::text[]) AS wanted LEFT JOIN (TABLE events OFFSET 0) AS e ON k = wanted GROUP BY 1",
    "SELECT DISTINCT ts::date FROM events",
    "SELECT count(*) FROM events WHERE id % 2 = 0 AND ts >= '2024-10-30 12:07'",
];

#[test]
fn a_dashboard_keeps_its_past() {
    for partitioning in ["", "PARTITION BY RANGE (ts)"] {
        let mut db = with_history(partitioning);
        for change in [
            "SELECT",
            "INSERT INTO @ (id, ts, k, v) VALUES (-1, '2024-10-28', 'a', 1), (-2, '2024-10-30 12:01', 'z', 2), (-3, '2024-12-01', 'a', 3), (-4, NULL, 'a', 4)",
            "UPDATE @ SET v = 9 WHERE id = -1 OR id = 19000",
            "REFRESH MATERIALIZED VIEW days; SELECT strata.compress('hours', now())",
            "DELETE FROM @ WHERE id = -2",
        ] {
            db.run(&change.replace('@', "events"));
            db.run(&change.replace('@', "everything"));
            QUERIES.iter().for_each(|query| counts_all(&mut db, query));
        }
        let left = db.plain_value("SELECT count(*) FROM events");
        assert_eq!(db.rows("SELECT id FROM events").len().to_string(), left);
        db.expect("SET strata.route_history = off; SELECT count(*) FROM events", &left);
    }
}

#[test]
fn what_history_cannot_answer_whole_is_an_error() {
    let mut db = with_history("");
    for (query, words) in [
        (
            "SELECT count(*) FROM events WHERE ts >= '2024-10-27 03:07'",
            "from 2024-10-27 03:00:00+00 to 2024-10-27 03:15:00+00",
        ),
        (
            "SELECT note, count(*) FROM events GROUP BY 1",
            "for \"quarters\", column \"note\" is not one of its keys",
        ),
        (
            "SELECT date_trunc('minute', ts), count(*) FROM events GROUP BY 1",
            "whole buckets of 00:15:00",
        ),
        (
            "SELECT count(*) FROM (TABLE events UNION ALL TABLE events) AS twice",
            "expired before 2024-10-30 12:07",
        ),
        ("SELECT count(*) OVER () FROM events", "one by one"),
        ("WITH e AS MATERIALIZED (TABLE events) SELECT count(*) FROM e", "one by one"),
        (
            "SELECT count(*) FROM events JOIN events AS other USING (k) WHERE false",
            "no rollup can answer",
        ),
    ] {
        db.expect_error(query, "55000", words);
    }
    db.run(&expire("quarters", "2024-10-29"));
    counts_all(&mut db, "SELECT count(*) FROM events WHERE ts >= '2024-10-27 03:00'");
    db.expect_error(
        "SELECT count(*) FROM events WHERE ts >= '2024-10-27 03:15'",
        "55000",
        "\"hours\" has only as a whole",
    );
    db.run(&(expire("hours", "2024-10-28") + ";" + &expire("days", "2024-10-27")));
    counts_all(&mut db, "SELECT count(*) FROM events WHERE ts >= '2024-10-27'");
    db.expect_error("SELECT count(*) FROM events", "55000", "only from");
}

#[test]
fn what_was_added_after_the_expiry_has_no_history() {
    let mut db = with_history("");
    db.run(
        "SELECT strata.add_column('quarters', 'ids', 'sum(id)');
         CREATE MATERIALIZED VIEW by_note WITH (strata.continuous) AS SELECT time_bucket('1 day', ts), note, count(*) FROM events GROUP BY 1, 2;
         CREATE MATERIALIZED VIEW by_value WITH (strata.continuous) AS SELECT v, count(*) FROM events GROUP BY 1",
    );
    db.run(&expire("events", "2024-11-01"));
    for outputs in ["k, sum(id)", "note, count(*)", "v, count(*)"] {
        db.expect_error(
            &format!("SELECT {outputs} FROM events GROUP BY 1"),
            "55000",
            "no rollup can answer",
        );
    }
    counts_all(&mut db, "SELECT k, sum(id) FROM events WHERE ts >= '2024-10-31' GROUP BY 1");
    counts_all(&mut db, "SELECT note, count(*) FROM events WHERE ts >= '2024-10-31' GROUP BY 1");
}

#[test]
fn a_cached_plan_and_a_cursor_follow_the_horizon_and_the_parameters() {
    let mut db = with_history("");
    db.run("SET plan_cache_mode = force_generic_plan; PREPARE q AS SELECT count(*), max(id) FROM events WHERE ts >= $1; PREPARE n AS SELECT count(*) FROM events WHERE ts >= $1");
    db.expect("EXECUTE q ('2024-11-01')", "7041|20001");
    db.expect_error("EXECUTE q ('2024-10-29')", "55000", "max(id)");
    db.expect("EXECUTE n ('2024-11-01')", "7041");
    db.another().run(&expire("events", "2024-11-02"));
    db.expect_error("EXECUTE q ('2024-11-01')", "55000", "max(id)");
    db.expect("EXECUTE n ('2024-11-01')", "7041");
    db.run("BEGIN; DECLARE c CURSOR FOR SELECT count(*) FROM events GROUP BY k ORDER BY 1; FETCH ALL c");
    db.expect("FETCH BACKWARD 1 c", "6667");
}

#[test]
fn functions_count_expired_rows_too() {
    let mut db = with_history("");
    db.run(
        "CREATE FUNCTION report(since timestamptz = '2024-10-27') RETURNS SETOF bigint STABLE LANGUAGE sql AS 'SELECT count(*) FROM events WHERE ts >= since';
         CREATE FUNCTION all_rows() RETURNS SETOF events STABLE LANGUAGE sql AS 'TABLE events';
         CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN count(*) FROM events; END'",
    );
    db.expect("SELECT * FROM report()", "17841");
    db.expect("SELECT count(*), total() FROM all_rows()", "20001|20001");
}

#[test]
fn a_rollup_with_no_time_has_history_too() {
    let mut db = database();
    create_busy_events(&mut db, "");
    db.run("CREATE TABLE everything AS TABLE events; CREATE MATERIALIZED VIEW by_note WITH (strata.continuous) AS SELECT note, count(*) FROM events GROUP BY 1");
    db.run(&(expire("events", "2024-10-30") + "; SET strata.route_history = on; INSERT INTO events (note) VALUES ('x'); INSERT INTO everything (note) VALUES ('x')"));
    counts_all(&mut db, "SELECT note, count(*) FROM events GROUP BY 1");
}

#[test]
fn explain_routing_says_what_is_left_out() {
    let mut db = with_history("");
    let reason = |db: &mut Session, range: &str| {
        db.value(&format!("SELECT reason FROM strata.explain_routing($$SELECT count(*) FROM events WHERE {range}$$) WHERE rollup = 'days'::regclass"))
    };
    assert_eq!(routed_to(&mut db, "SELECT count(*) FROM events"), "days");
    assert!(reason(&mut db, "true").contains(
        "; it counts the rows of \"events\" that have expired before 2024-10-30 12:07:00+00"
    ));
    db.run("RESET strata.route_history");
    assert!(
        reason(&mut db, "true")
            .contains("; the query leaves out the rows of \"events\" that have expired")
    );
    assert!(!reason(&mut db, "ts > '2024-10-31'").contains("expired"));
}

#[test]
fn todays_constraints_say_nothing_of_expired_rows() {
    let mut db = database();
    db.run(
        "CREATE TABLE readings (id integer PRIMARY KEY, at timestamptz NOT NULL, value integer);
         INSERT INTO readings SELECT n, timestamptz '2024-01-01' + n * interval '1 minute', CASE WHEN n > 100 THEN 10 END FROM generate_series(1, 3000) AS n;
         CREATE MATERIALIZED VIEW hours WITH (strata.continuous) AS SELECT time_bucket('1 hour', at), sum(value) FROM readings GROUP BY 1",
    );
    db.run(&expire("readings", "2024-01-02"));
    db.run("ALTER TABLE readings ALTER value SET NOT NULL; SET strata.route_history = on");
    db.expect("SELECT count(id), count(at), sum(value) FROM readings", "3000|3000|29000");
    for query in [
        "SELECT avg(value) FROM readings",
        "SELECT count(*) FROM (SELECT * FROM readings FOR SHARE) AS locked",
    ] {
        db.expect_error(query, "55000", "no rollup can answer");
    }
    db.expect("SELECT count(*) FROM (VALUES (1)) AS one LEFT JOIN readings ON at < '2024-01-02' WHERE (at IS NULL) = true", "0");
}
