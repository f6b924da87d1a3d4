//! `strata.add_level`.

use crate::fixtures::*;
use strata_server_tests::{Session, database};

const MEASURES: &str =
    "count(*) AS n, avg(v) AS mean, uniq(v) AS kinds, quantile(v, 0.5) AS median";
const NEW_YORK: &str = "ts, 'America/New_York'";

fn query(bucket: &str, key: &str) -> String {
    format!(
        "SELECT time_bucket({bucket}) AS bucket, {key} {MEASURES} FROM events GROUP BY 1{}",
        if key.is_empty() { "" } else { ", 2" }
    )
}

/// Hours, New York days, and months without the key.
fn ladder() -> Session {
    let mut db = events();
    db.rollup("hourly", &query("'1 hour', ts", "k,"));
    level(
        &mut db,
        "daily",
        "hourly",
        "interval '1 day', timezone => 'America/New_York'",
        &query(&format!("'1 day', {NEW_YORK}"), "k,"),
    );
    level(
        &mut db,
        "monthly",
        "daily",
        "'1 month', '{}'",
        &query(&format!("'1 month', {NEW_YORK}"), ""),
    );
    db
}

const CHANGES: [&str; 5] = [
    "INSERT INTO events (ts, k, v) VALUES ('2024-01-10 23:55', 'a', 7), ('2024-01-11 06:00', 'd', 8), ('2024-03-10 07:30', 'a', 9)",
    "INSERT INTO events (ts, k, v) VALUES ('2024-01-01 04:59', 'a', 60), ('2024-01-01 05:00', NULL, 61), ('2023-06-01', 'a', 1)",
    "UPDATE events SET v = 70, ts = ts + interval '25 days' WHERE id % 100 = 0; INSERT INTO events (ts, v) VALUES ('2024-01-01 16:31', 3)",
    "INSERT INTO events (ts, k, v) VALUES (NULL, 'a', 1), ('infinity', 'a', 2), ('-infinity', 'a', 3), ('1850-01-01 04:30', 'a', 4)",
    "DELETE FROM events WHERE ts < '2024-01-01 05:00' OR k = 'b'",
];

#[test]
fn an_average_is_that_of_the_raw_rows() {
    let mut db = database();
    db.run(
        "CREATE TABLE t (ts timestamptz, v integer); INSERT INTO t VALUES ('2024-01-01 01:00', 0)",
    );
    db.run("INSERT INTO t SELECT '2024-01-01 02:00', 4 FROM generate_series(1, 3)");
    db.rollup("hourly", "SELECT time_bucket('1 hour', ts), avg(v) FROM t GROUP BY 1");
    db.expect("SELECT strata.add_level('daily', 'hourly', '1 day')", "daily");
    db.expect("SELECT avg = 3 FROM daily", "t");
}

#[test]
fn levels_follow_every_change() {
    let mut db = ladder();
    db.check();
    assert_eq!(
        db.status("monthly", "source, bucket_width, mergeable, watermark"),
        "daily|1 mon|t|2024-01-10 23:50:00.000001+00"
    );
    CHANGES.into_iter().for_each(|change| db.change(change));
    db.change("CALL refresh_continuous_aggregate('monthly', force => true)");
    db.expect("SELECT * FROM strata.verify('monthly')", "");
    db.change("TRUNCATE events");
}

#[test]
fn one_refresh_reads_each_row_once_for_all_levels() {
    let mut db = ladder();
    db.run(
        "INSERT INTO events (ts, k, v) VALUES ('2024-01-10 23:55', 'a', 7), ('2024-01-03', 'a', 7)",
    );
    assert!(source_rows_read(&mut db, "SELECT * FROM monthly") < 10);
    assert_eq!(refresh_cost(&mut db, "monthly"), "2|5");
    db.run("UPDATE events SET v = 1000 WHERE ts = '2024-01-05 12:10'");
    assert!(source_rows_read(&mut db, "SELECT * FROM monthly") < 15);
    assert_eq!(refresh_cost(&mut db, "hourly"), "2|3");
    db.check();
}

#[test]
fn depth_adds_nothing_to_the_plan() {
    let mut db = ladder();
    let plan = db.value("EXPLAIN (COSTS OFF) SELECT * FROM monthly");
    let storage = db.status("monthly", "storage::text").replace("strata_internal.", "");
    assert_eq!(
        (plan.matches("Foreign Scan").count(), plan.matches(" on storage_").count()),
        (1, plan.matches(&format!(" on {storage}")).count()),
        "{plan}"
    );
}

#[test]
fn a_level_can_be_added_while_changes_are_pending() {
    let mut db = events();
    db.rollup("hourly", &query("'1 hour', ts", "k,"));
    let mut old = db.another();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    for (number, change) in CHANGES.into_iter().enumerate() {
        db.run(&format!("BEGIN; {change}"));
        level(
            &mut db,
            &format!("daily_{number}"),
            "hourly",
            "'1 day'",
            &query("'1 day', ts", "k,"),
        );
        db.check();
        db.run("COMMIT");
        db.check();
    }
    old.must_equal("daily_4", &query("'1 day', ts", "k,"));
    old.check();
    old.expect_error("REFRESH MATERIALIZED VIEW hourly", "40001", "serialize");
    db.change("");
}

#[test]
fn levels_and_stacked_rollups_stand_on_each_other() {
    let mut db = hourly();
    let plain = |width: &str| HOURLY.replace("1 hour", width);
    level(&mut db, "six_hourly", "hourly", "'6 hours'", &plain("6 hours"));
    stack(&mut db, "daily", "six_hourly", "time_bucket('1 day', ts)");
    level(&mut db, "monthly", "daily", "'1 month'", &plain("1 month"));
    stack(&mut db, "yearly", "monthly", "time_bucket('1 year', ts)");
    for change in CHANGES {
        db.run(change);
        for rollup in ["hourly", "daily", "yearly"] {
            db.check();
            db.run(&format!("REFRESH MATERIALIZED VIEW {rollup}"));
        }
        db.change("");
    }
}

#[test]
fn where_a_zone_once_did_not_nest_the_source_answers() {
    let mut db = events();
    db.run("INSERT INTO events (ts, v) SELECT timestamptz '2016-04-29' + n * interval '10 minutes', n % 9 FROM generate_series(1, 800) AS n");
    db.rollup("hourly", &query("'1 hour', ts", "k,"));
    level(
        &mut db,
        "daily",
        "hourly",
        "'1 day', timezone => 'America/Caracas'",
        &query("'1 day', ts, 'America/Caracas'", "k,"),
    );
    assert!(db.notices().contains("before 2016-05-02 04:00:00+00"));
    level(
        &mut db,
        "monthly",
        "daily",
        "'1 month'",
        &query("'1 month', ts, 'America/Caracas'", "k,"),
    );
    db.check();
    db.change("INSERT INTO events (ts, v) VALUES ('2016-04-30 04:15', 1), ('2016-05-03', 1); DELETE FROM events WHERE v = 5");
}

#[test]
fn a_level_keeps_its_parents_origin_and_drops_what_needs_a_lost_key() {
    let mut db = events();
    let bucket = |width: &str| format!("date_bin('{width}', ts, '2024-01-01 00:20Z')");
    db.rollup("fine", &format!("SELECT {0} AS bucket, {0} + interval '1 hour' AS later, k, upper(k), v % 2 AS odd, sum(v) FROM events GROUP BY 1, k, odd HAVING k <> 'c'", bucket("1 hour")));
    db.run("ALTER MATERIALIZED VIEW fine RENAME odd TO parity");
    let coarse = format!(
        "SELECT {0}, {0} + interval '1 hour', v % 2, sum(v) FROM events WHERE k <> 'c' GROUP BY 1, 3",
        bucket("1 day")
    );
    level(&mut db, "coarse", "fine", "'1 day', '{bucket, parity}'", &coarse);
    db.expect("SELECT bucket, later, parity, sum FROM coarse WHERE false", "");
    db.rollup("tens", "SELECT time_bucket(10, id, 3) AS bucket, avg(v) FROM events GROUP BY 1");
    level(
        &mut db,
        "hundreds",
        "tens",
        "100",
        "SELECT time_bucket(100, id, 3), avg(v) FROM events GROUP BY 1",
    );
    CHANGES.into_iter().for_each(|change| db.change(change));
}

#[test]
fn bad_levels_are_refused() {
    let mut db = ladder();
    db.rollup("picky", "SELECT time_bucket('1 hour', ts), v, count(*) FROM events GROUP BY 1, 2 HAVING count(*) < v");
    db.rollup("tens", "SELECT time_bucket(10, id), count(*) FROM events GROUP BY 1");
    for (arguments, code, words) in [
        ("'x', 'hourly', '90 minutes'", "0A000", "do not nest"),
        ("'x', 'hourly', '1 minute'", "0A000", "do not nest"),
        ("'x', 'hourly', '1 day', timezone => 'Asia/Kolkata'", "0A000", "do not nest"),
        ("'x', 'hourly', '1 day', timezone => 'Nowhere'", "22023", "Nowhere"),
        ("'x', 'hourly', '0 days'", "22023", "greater than zero"),
        ("'x', 'hourly', 24", "22023", "not a length"),
        ("'x', 'hourly', NULL", "22004", "width"),
        ("'x', 'hourly', '1 day', '{n}'", "42703", "not a group key"),
        ("'x', 'monthly', '1 year', '{k}'", "42703", "not a group key"),
        ("'x', 'picky', '1 day', '{}'", "0A000", "HAVING"),
        ("'x', 'tens', 100, timezone => 'UTC'", "22023", "time zone"),
        ("'daily', 'hourly', '1 day'", "42P07", "already exists"),
        ("'x', 'events', '1 day'", "42809", "not a rollup"),
    ] {
        db.expect_error(&format!("SELECT strata.add_level({arguments})"), code, words);
    }
    let role = db.new_role();
    db.run(&format!("GRANT CREATE ON SCHEMA public TO {role}"));
    db.expect_error(
        &format!("SET ROLE {role}; SELECT strata.add_level('x', 'hourly', '1 day')"),
        "42501",
        "owner",
    );
}

#[test]
fn levels_are_altered_and_dropped_as_rollups_are() {
    let mut db = ladder();
    let role = db.new_role();
    db.expect_error(&format!("ALTER MATERIALIZED VIEW daily OWNER TO {role}"), "0A000", "hourly");
    db.run(&format!("GRANT SELECT ON events TO {role}; GRANT CREATE ON SCHEMA public TO {role}; ALTER MATERIALIZED VIEW hourly OWNER TO {role}; CREATE INDEX ON daily (mean)"));
    db.run(&format!(
        "SET ROLE {role}; ALTER MATERIALIZED VIEW daily SET (strata.materialized_only); RESET ROLE"
    ));
    db.run(CHANGES[1]);
    db.expect("SELECT (SELECT sum(n) FROM daily), (SELECT sum(n) FROM monthly)", "1440|1443");
    db.refresh_all();
    db.check();

    db.expect_error("DROP MATERIALIZED VIEW daily", "2BP01", "depend");
    db.run("DROP MATERIALIZED VIEW monthly, daily");
    db.run(&format!(
        "{}; REFRESH MATERIALIZED VIEW hourly; SELECT strata.add_level('daily', 'hourly', '1 day')",
        CHANGES[2]
    ));
    db.run("DROP TABLE events CASCADE");
    db.expect("SELECT count(*) FROM pg_class WHERE relnamespace = 'strata_internal'::regnamespace AND relname ~ '_\\d'", "0");
    db.expect("SELECT count(*) FROM strata_internal.rollup", "0");
}
