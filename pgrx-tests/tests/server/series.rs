//! `counter` and `time_avg`, whose states count the step from one to the next.

use crate::fixtures::*;
use crate::routing::{EAGER, routed_to, routes};
use strata_server_tests::{Session, database, output};

const SUMMARY: &str = "(counter(ts, v)).delta, (counter(ts, v)).resets, time_avg(ts, v), time_avg(ts, v, 'LOCF') AS held";

/// The same, from windows over the rows.
fn by_windows(bucket: &str, from: &str) -> String {
    format!(
        "SELECT bucket, k, coalesce(sum(CASE WHEN v < before THEN v ELSE v - before END), 0)::float8, count(*) FILTER (WHERE v < before),
                sum((v + before) / 2.0 * step)::float8 / nullif(sum(step), 0)::float8, sum(before * step)::float8 / nullif(sum(step), 0)::float8
         FROM (SELECT {bucket} AS bucket, k, v, lag(v) OVER series AS before, extract(epoch FROM ts - lag(ts) OVER series) AS step
               FROM {from} WINDOW series AS (PARTITION BY {bucket}, k ORDER BY ts, v)) AS steps GROUP BY 1, 2"
    )
}

fn ladder_of_series(db: &mut Session, from: &str) {
    db.rollup(
        "hourly",
        &format!(
            "SELECT time_bucket('1 hour', ts) AS bucket, k, {SUMMARY} FROM events GROUP BY 1, 2"
        ),
    );
    db.must_equal("hourly", &by_windows("time_bucket('1 hour', ts)", from));
    level(db, "daily", "hourly", "'1 day'", &by_windows("time_bucket('1 day', ts)", from));
    level(db, "weekly", "daily", "'7 days'", &by_windows("time_bucket('7 days', ts)", from));
}

#[test]
fn rows_that_are_split_at_random_times_merge_in_any_order() {
    let mut db = events();
    db.run("SELECT setseed(0.7); UPDATE events SET v = random() * 100, ts = date_trunc('second', ts + random() * interval '1 hour'), k = id % 3");
    let expected = db.value(&format!("{} ORDER BY 2", by_windows("1", "events")));
    db.run("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0");
    let direct = format!("SELECT 1, k, {SUMMARY} FROM events GROUP BY k ORDER BY k");
    assert!(db.value(&format!("EXPLAIN {direct}")).contains("Partial"));
    db.expect(&direct, &expected);
    for _ in 0..10 {
        db.expect(
            "WITH cuts AS MATERIALIZED (SELECT array_agg(ts ORDER BY ts) AS cuts FROM (SELECT ts FROM events ORDER BY random() LIMIT 29) AS sample),
                  parts AS (SELECT k, counter_state(ts, v) AS c, time_avg_state(ts, v) AS l, time_avg_state(ts, v, 'locf') AS h, floor(random() * 4) AS pile
                            FROM (SELECT * FROM events ORDER BY random()) AS rows, cuts GROUP BY k, width_bucket(ts, cuts) ORDER BY random()),
                  piles AS (SELECT k, counter_merge_state(c)::text::strata.counter_partial AS c, time_avg_merge_state(l) AS l, time_avg_merge_state(h) AS h
                            FROM parts GROUP BY k, pile ORDER BY random())
             SELECT 1, k, (counter_merge(c)).delta, (counter_merge(c)).resets, time_avg_merge(l), time_avg_merge(h) FROM piles GROUP BY k ORDER BY k",
            &expected,
        );
    }
}

#[test]
fn small_series_and_bad_ones() {
    let mut db = database();
    db.expect("SELECT counter(t, v), time_avg(t, v) FROM (VALUES (0, 10), (2, 20), (4, 5), (NULL, 1), (9, NULL)) AS r (t, v)", "(15,3.75,1)|13.75");
    db.expect(
        "SELECT counter(now(), 1), time_avg(now(), 1), counter(now(), 'NaN') IS NULL",
        "(0,,0)||t",
    );
    let states = "FROM (SELECT counter_state(n, n) AS c, time_avg_state(n, n, CASE n % 2 WHEN 0 THEN 'locf' END) AS a FROM generate_series(1, 9) AS n GROUP BY n % 2) AS two";
    db.expect_error(&format!("SELECT counter_merge(c) {states}"), "22000", "overlap");
    db.expect_error(&format!("SELECT counter_merge_state(c) {states}"), "22000", "overlap");
    db.expect_error(&format!("SELECT time_avg_merge(a) {states}"), "22023", "same method");
    db.expect_error("SELECT time_avg(1, 1, 'cubic')", "22023", "'linear' or 'locf'");
    db.expect_error("SELECT counter(timestamptz 'infinity', 1)", "22023", "finite");
}

#[test]
fn levels_follow_late_and_changed_rows() {
    let mut db = events();
    ladder_of_series(&mut db, "events");
    assert_eq!(db.status("hourly", "mergeable"), "t");
    db.change(
        &[
            insert_at("2024-01-02 03:11", "a", 1),
            insert_at("2024-01-02 03:12", "new", 3),
            insert_at("2024-01-05 03:12", "new", 9),
        ]
        .join(";"),
    );
    db.change(&insert_at("2024-01-03", "new", 1));
    db.change(
        &[insert_at("2024-01-10 23:55", "c", 2), insert_at("2024-01-10 23:45", "c", 70)].join(";"),
    );
    db.change("UPDATE events SET v = 0 WHERE id % 97 = 0; DELETE FROM events WHERE id % 89 = 0");
    db.expect("SELECT count(*) FROM strata.verify('weekly')", "0");
    db.expect_error(
        "SELECT strata.add_level('all', 'daily', '7 days', keys => '{}')",
        "0A000",
        "would overlap",
    );

    db.run(&format!(
        "{}; {}; ANALYZE; {EAGER}",
        insert_at("2024-01-04 03:12", "a", 9),
        insert_at("2024-01-11", "a", 9)
    ));
    let range = "ts > '2024-01-01 02:05' AND ts < '2024-01-12 02:35'";
    routes(&mut db, &format!("SELECT k, {SUMMARY} FROM events WHERE {range} GROUP BY 1"), "weekly");
    routes(
        &mut db,
        &format!("SELECT counter(ts, v) FROM events WHERE {range} AND k = 'a'"),
        "weekly",
    );
    assert_eq!(routed_to(&mut db, "SELECT counter(ts, v) FROM events"), "");
}

#[test]
fn a_row_among_expired_ones_is_ignored() {
    let mut db = events();
    db.run("CREATE TABLE archive AS TABLE events");
    ladder_of_series(&mut db, "archive");
    db.change(&expire("events", "2024-01-03 10:25"));
    db.notices();
    db.change(
        &["2024-01-02 05:05", "2024-01-03 10:05"].map(|time| insert_at(time, "a", 0)).join(";"),
    );
    assert!(db.notices().contains("ignore"));
    let counted = insert_at("2024-01-03 10:35", "a", 0);
    db.change(&format!("{counted}; {}", counted.replace("events", "archive")));
    assert_eq!(db.status("hourly", "ignored_rows"), "2");
    force(&mut db, "hourly");
    db.change(&expire("events", "2024-01-05 00:05"));
    restored_copy(&db).check();
}

#[test]
fn states_that_could_overlap_are_never_stored() {
    let mut db = events();
    db.rollup("by_id", "SELECT time_bucket('1 day', ts), counter(-id, v) FROM events GROUP BY 1");
    assert!(db.notices().contains("another time"));
    db.rollup("timeless", "SELECT k, time_avg(ts, v) FROM events GROUP BY 1");
    db.change(&insert_at("2024-01-02 03:11", "a", 1));
    db.run("CREATE TABLE totals (k text, c strata.counter_partial); SELECT strata.create_aggregating_table('totals', '{k}')");
    db.expect_error("SELECT strata.create_feed('f', 'totals', 'SELECT k, counter_state(ts, v) AS c FROM events GROUP BY 1')", "0A000", "overlap");
}

#[test]
fn the_example_of_devices_is_exact_on_every_level() {
    let mut db = database();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/devices.sql");
    output(db.server.client("psql", &db.database).args(["--no-psqlrc", "--file", example]))
        .unwrap();
    for level in ["readings_1m", "readings_1h", "readings_1d"] {
        db.expect(&format!("SELECT count(*) FROM strata.verify('devices.{level}')"), "0");
    }
}
