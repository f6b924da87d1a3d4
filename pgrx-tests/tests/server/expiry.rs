//! `strata.expire` on sources, rollups and levels.

use crate::fixtures::*;
use strata_server_tests::{Session, database};

const DISTINCT: &str = "SELECT time_bucket('1 day', ts) AS bucket, count(DISTINCT v) AS kinds, count(*) AS n FROM events GROUP BY 1";

/// Changes on both sides of a cut at 12:25 on the 4th, and in its own hour.
fn churn(db: &mut Session) {
    for time in [
        "2024-01-02 03:00",
        "2024-01-04 12:10",
        "2024-01-04 12:45",
        "2024-01-04 20:00",
        "2023-06-01",
        "2024-01-11",
    ] {
        db.change(&insert_at(time, "a", 77));
    }
    db.change("UPDATE events SET v = v + 1, k = 'b' WHERE v = 77");
    db.change("UPDATE events SET v = 0 WHERE ts = '2024-01-04 12:30'");
    db.change("DELETE FROM events WHERE v = 78");
    force(db, "hourly");
}

#[test]
fn history_outlives_the_rows_at_any_cut() {
    for mut db in [ladder(), partitioned_ladder()] {
        db.rollup("by_seven", &HOURLY.replace("1 hour", "7 minutes"));
        db.must_equal("by_seven", &archived("by_seven", "7 minutes"));
        db.run("UPDATE events SET v = 500 WHERE ts = '2024-01-02'");
        db.run(&insert_at("2024-01-03 01:01", "late", 1));
        db.change(&expire("events", "2024-01-04 12:25"));
        db.expect("SELECT min(ts) FROM events", "2024-01-04 12:30:00+00");
        assert_eq!(db.status("daily", "horizon"), "2024-01-04 12:25:00+00");
        churn(&mut db);
        for cut in
            ["2024-01-04 12:35", "2024-01-05", "2024-01-02", "2024-01-09 00:00:01", "2024-02-01"]
        {
            db.run(&insert_at("2024-01-01 05:00", "c", 3));
            db.change(&expire("events", cut));
            force(&mut db, "hourly");
        }
        db.expect("SELECT count(*) FROM events", "0");
    }
}

#[test]
fn what_was_never_refreshed_is_counted_first() {
    let mut db = events();
    create_archive(&mut db);
    db.run(&format!(
        "CREATE MATERIALIZED VIEW hourly WITH (strata.continuous) AS {HOURLY} WITH NO DATA"
    ));
    db.must_equal("hourly", &archived("hourly", "1 hour"));
    level(&mut db, "daily", "hourly", "'1 day'", &archived("daily", "1 day"));
    db.run("SET strata.batch_rows = 100");
    db.change(&expire("events", "2024-01-04 12:25"));
    churn(&mut db);
}

#[test]
fn whole_partitions_are_dropped() {
    let mut db = partitioned_ladder();
    db.change(&format!(
        "{}; {}",
        insert_at("2020-01-01", "a", 1),
        expire("events", "2024-01-04 12:25")
    ));
    db.expect("SELECT to_regclass('events_3'), to_regclass('events_4'), (SELECT count(*) FROM events_rest)", "|events_4|0");
    db.run("CREATE VIEW needs_it AS TABLE events_5");
    db.change(&expire("events", "2024-01-07"));
    db.expect("SELECT count(*) FROM needs_it", "0");
}

#[test]
fn delete_and_truncate_reach_down_to_the_horizon() {
    let mut db = ladder();
    db.change(&expire("events", "2024-01-04 12:25"));
    db.change("DELETE FROM events WHERE ts < '2024-01-06'");
    db.change("DELETE FROM archive WHERE ts >= '2024-01-04 12:25'; TRUNCATE events");
    force(&mut db, "hourly");
    db.expect("SELECT sum(n) FROM weekly", "507");
}

#[test]
fn a_backfill_below_the_horizon_adds_once() {
    let mut db = ladder();
    db.change(&expire("events", "2024-01-08"));
    db.change("INSERT INTO events (ts, k, v) SELECT timestamptz '2024-01-02' + n * interval '5 seconds', 'a', 1 FROM generate_series(1, 25000) AS n");
    force(&mut db, "hourly");
    db.change(&expire("events", "2024-01-08"));
    db.expect("SELECT sum(n) FROM weekly", "26440");
    let remains = db.value("SELECT string_agg(format('TABLE %s', oid::regclass), ' UNION ALL ') FROM pg_class WHERE relname ~ '^remains_\\d+$'");
    db.expect(&remains, "");
}

#[test]
fn times_that_are_not_finite_never_expire() {
    let mut db = ladder();
    db.run("INSERT INTO events (ts, v) VALUES (NULL, 1), ('-infinity', 2), ('infinity', 3)");
    db.change(&expire("events", "infinity"));
    db.expect("SELECT count(*) FROM events", "3");
    assert_eq!(db.status("hourly", "horizon::timestamptz <= now()"), "t");
    db.change(&expire("hourly", "2024-01-05"));
}

#[test]
fn a_level_that_has_expired_still_passes_changes_on() {
    let mut db = ladder();
    db.run("SELECT strata.alter_rollup('hourly', '{\"chunk_interval\": \"1 day\"}')");
    db.run(&insert_at("2024-01-02 07:00", "pending", 1));
    db.change(&expire("hourly", "2024-01-06 07:30"));
    db.expect("SELECT min(bucket) FROM hourly", "2024-01-06 07:00:00+00");
    churn(&mut db);
    db.change(&expire("daily", "2024-01-09"));
    churn(&mut db);
    db.change(&expire("events", "2024-01-04 12:25"));
    churn(&mut db);
    let storage = db.status("hourly", "storage");
    db.expect(&format!("SELECT min(bucket) FROM {storage}"), "2024-01-06 07:00:00+00");
    db.expect(
        "SELECT * FROM strata.verify('hourly') UNION ALL SELECT * FROM strata.verify('weekly')",
        "",
    );
}

#[test]
fn an_expired_rollup_loses_whole_chunks() {
    let mut db = events();
    db.run(&format!("CREATE MATERIALIZED VIEW hourly WITH (strata.continuous, strata.chunk_interval = '1 day') AS {HOURLY}"));
    let chunks = format!(
        "SELECT count(*) FROM pg_inherits WHERE inhparent = '{}'::regclass",
        db.status("hourly", "storage")
    );
    db.run(&expire("hourly", "2024-01-04 12:25"));
    db.expect(&chunks, "7");
    db.run(&insert_at("2024-01-01", "a", 1));
    db.run("CALL refresh_continuous_aggregate('hourly', NULL, NULL, true)");
    db.expect(&chunks, "7");
    db.expect("SELECT min(bucket) FROM hourly", "2024-01-04 12:00:00+00");
}

#[test]
fn a_new_level_gets_the_history_that_there_is() {
    let mut db = ladder();
    db.change(&expire("events", "2024-01-04 12:25"));
    db.change(&insert_at("2024-01-02", "a", 9));
    db.run(&insert_at("2024-01-03", "a", 9));
    level(&mut db, "two_days", "hourly", "'2 days'", &archived("two_days", "2 days"));
    assert_eq!(db.status("two_days", "cut"), "");
    db.check();
    db.run(&expire("hourly", "2024-01-08 05:00"));
    db.run(&insert_at("2024-01-06", "a", 9));
    level(&mut db, "quarters", "hourly", "'6 hours'", &archived("quarters", "6 hours"));
    assert_eq!(db.status("quarters", "cut"), "2024-01-04 18:00:00+00");
    db.check();
    churn(&mut db);
}

#[test]
fn a_rollup_on_another_keeps_what_that_one_loses() {
    let mut db = ladder();
    stack(&mut db, "stacked", "hourly", "time_bucket('1 day', ts)");
    db.must_equal("stacked", &archived("stacked", "1 day"));
    db.run(&insert_at("2024-01-02", "pending", 1));
    db.change(&expire("events", "2024-01-02 12:25"));
    db.run(&insert_at("2024-01-03", "pending", 1));
    db.change(&expire("hourly", "2024-01-04 12:25"));
    db.change(&insert_at("2024-01-04 15:00", "a", 1));
    db.change("DELETE FROM events WHERE ts >= '2024-01-04 12:00' AND k = 'b'");
    force(&mut db, "stacked");
    db.change(&expire("hourly", "2024-02-01"));
    db.expect("SELECT count(*) FROM hourly", "0");
}

#[test]
fn a_rollup_that_is_not_mergeable_freezes_and_counts_what_it_ignores() {
    let mut db = events();
    db.rollup("kinds", DISTINCT);
    db.run("CREATE TABLE frozen AS SELECT * FROM kinds WHERE bucket < '2024-01-05'");
    db.must_equal(
        "kinds",
        &format!("TABLE frozen UNION ALL {DISTINCT} HAVING min(ts) >= '2024-01-05'"),
    );
    db.change(&expire("events", "2024-01-04 12:25"));
    assert_eq!(db.status("kinds", "ignored_rows"), "0");
    for time in ["2024-01-02", "2024-01-04 20:00", "2024-01-05"] {
        db.change(&insert_at(time, "a", 999));
    }
    force(&mut db, "kinds");
    assert_eq!(db.status("kinds", "ignored_rows"), "2");
    db.change(&expire("events", "2024-01-04 22:00"));
    assert_eq!(db.status("kinds", "ignored_rows"), "2");
}

#[test]
fn freezing_the_present_warns() {
    let mut db = events();
    db.rollup("kinds", &DISTINCT.replace("1 day", "1000 years"));
    db.run(&expire("events", "2024-01-02"));
    assert!(db.notices().contains("now ignore every change before 3000"));
}

#[test]
fn lookups_do_not_reach_below_the_horizon() {
    let mut db = events();
    db.run("CREATE TABLE names (k text, name text); INSERT INTO names VALUES ('a', 'old'); CREATE INDEX ON events (k)");
    let query = "SELECT time_bucket('1 hour', ts) AS bucket, name, count(*) FROM events JOIN names USING (k) GROUP BY 1, 2";
    db.rollup("named", query);
    db.run(&format!("CREATE TABLE copy AS TABLE events; {}", expire("events", "2024-01-04 12:25")));
    let oracle = "SELECT time_bucket('1 hour', ts), CASE WHEN ts < '2024-01-04 12:25' THEN 'old' ELSE name END, count(*) FROM copy JOIN names USING (k) GROUP BY 1, 2";
    db.must_equal("named", oracle);
    level(&mut db, "named_daily", "named", "'1 day'", &oracle.replace("1 hour", "1 day"));
    db.change("UPDATE names SET name = 'new'");
    db.change("TRUNCATE names; INSERT INTO names VALUES ('a', 'newer')");
}

#[test]
fn states_and_having_survive_a_cut_inside_a_bucket() {
    let mut db = events();
    create_archive(&mut db);
    let query = "SELECT time_bucket('1 day', ts), k, avg(v), uniq(v), first(v, id), 1000 / (count(*) - 18) FROM events GROUP BY 1, 2 HAVING sum(v) > 800";
    db.rollup("rich", query);
    db.must_equal("rich", &query.replace("events", "archive"));
    db.change(&expire("events", "2024-01-04 12:00"));
    db.change("UPDATE events SET v = 50 WHERE ts BETWEEN '2024-01-04 20:00' AND '2024-01-05'");
}

#[test]
fn integer_and_date_time_expire_too() {
    for (kind, time, width, cut) in [
        ("integer", "n", "10", "55"),
        ("date", "date '2024-01-01' + n", "'7 days'", "'2024-02-10 12:00'"),
    ] {
        let mut db = database();
        db.run(&format!("CREATE TABLE t (at {kind} PRIMARY KEY); INSERT INTO t SELECT {time} FROM generate_series(0, 99) AS n; CREATE TABLE copy AS TABLE t"));
        let query = format!("SELECT time_bucket({width}, at), count(*) FROM t GROUP BY 1");
        db.rollup("r", &query);
        db.must_equal("r", &query.replace("FROM t", "FROM copy"));
        db.change(&format!("SELECT strata.expire('t', {cut})"));
        db.expect("SELECT count(*) < 60 FROM t", "t");
        force(&mut db, "r");
    }
}

#[test]
fn a_row_that_changes_while_it_expires_is_counted_as_it_ends_up() {
    let mut db = ladder();
    db.run("BEGIN; UPDATE events SET v = 900 WHERE ts = '2024-01-02'; DELETE FROM events WHERE ts = '2024-01-03'");
    db.run("UPDATE events SET ts = '2024-01-09' WHERE ts = '2024-01-01'");
    let expiring = db.another().start_blocked(&expire("events", "2024-01-05"));
    db.run("COMMIT");
    expiring.join().unwrap();
    db.change("SELECT");
}

#[test]
fn an_old_snapshot_gets_its_own_answer_or_is_told_to_retry() {
    let mut db = partitioned_ladder();
    db.run("UPDATE events SET v = 0 WHERE ts = '2024-01-02 05:40'");
    let mut old = db.another();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run(&expire("events", "2024-01-04 12:25"));
    let late_days = "SELECT sum(n) FROM daily WHERE bucket <> '2024-01-02' AND bucket IN ('2024-01-01', '2024-01-04')";
    old.expect(late_days, "288");
    old.expect_error("TABLE daily", "40001", "expired");
}

#[test]
fn a_rollback_undoes_it() {
    let mut db = partitioned_ladder();
    db.run(&format!(
        "BEGIN; {}; {}; {}",
        insert_at("2024-01-02", "a", 1),
        expire("events", "2024-01-04 12:25"),
        expire("hourly", "2024-01-08")
    ));
    db.check();
    db.change("ROLLBACK");
    db.expect("SELECT count(*) FROM events", "1440");
    assert_eq!(db.status("hourly", "horizon, cut"), "|");
}

#[test]
fn verify_says_where_proof_ends() {
    let mut db = ladder();
    db.run(&expire("events", "2024-01-04 12:25"));
    db.expect("SELECT * FROM strata.verify('daily')", "");
    assert!(db.notices().contains("verified from 2024-01-05 00:00:00+00 on"));
    let storage = db.status("daily", "storage");
    db.run(&format!("UPDATE {storage} SET n = 0 WHERE k = 'a'"));
    db.expect("SELECT count(*) FROM strata.verify('daily')", "6");
}

#[test]
fn verify_takes_no_partition_that_expired_after_its_snapshot_for_a_difference() {
    let mut db = partitioned_ladder();
    let mut old = db.another();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run(&format!("BEGIN; {}", expire("events", "2024-01-03 12:00")));
    let waiting = db.another().start_blocked(
        "DO $$ BEGIN ASSERT NOT EXISTS (SELECT FROM strata.verify('weekly')); END $$",
    );
    db.run("COMMIT");
    waiting.join().unwrap();
    for rollup in ["hourly", "daily", "weekly"] {
        old.expect(&format!("SELECT * FROM strata.verify('{rollup}')"), "");
    }
    assert!(old.notices().contains("verified from 2024-01-03 12:00:00+00 on"));
}

#[test]
fn bad_requests_lose_nothing() {
    let mut db = partitioned_ladder();
    db.expect_error(&expire("pg_tables", "2025-01-01"), "42809", "neither a rollup nor");
    db.expect_error(&expire("events_1", "2025-01-01"), "42809", "For a partition");
    db.expect_error("SELECT strata.expire('events', NULL)", "22004", "older_than");
    db.expect_error("SELECT strata.expire('events', 5)", "22023", "not a time");
    db.expect_error("SELECT strata.expire('events', 'soon')", "22007", "soon");
    let role = db.new_role();
    db.expect_error(
        &format!("SET ROLE {role}; SELECT strata.expire('events', '1 day')"),
        "42501",
        "owner",
    );
    db.run("CREATE RULE keep AS ON DELETE TO events DO INSTEAD NOTHING");
    db.expect_error(&expire("events", "2024-01-01 12:00"), "40001", "a rule");
    db.run("DROP RULE keep ON events");
    db.rollup("by_id", "SELECT time_bucket(100, id), count(*) FROM events GROUP BY 1");
    db.expect_error("SELECT strata.expire('events', '1 day')", "0A000", "different time columns");
    db.expect("SELECT count(*) FROM events", "1440");
    db.check();
}

#[test]
fn a_stale_rollup_is_refreshed_before_those_above_lose_its_rows() {
    let mut db = hourly();
    stack(&mut db, "stacked", "hourly", "time_bucket('1 day', ts)");
    db.run(&format!(
        "ALTER MATERIALIZED VIEW hourly SET (strata.materialized_only); {}",
        insert_at("2024-01-02", "a", 1)
    ));
    db.run(&expire("hourly", "2024-01-04 12:00"));
    db.expect("SELECT sum(n) FROM stacked", "1441");
}

#[test]
fn a_foreign_key_takes_no_rows_out_of_history() {
    let mut db = ladder();
    db.run(
        "ALTER TABLE events ADD PRIMARY KEY (id); CREATE TABLE items (event bigint REFERENCES events ON DELETE CASCADE, ts timestamptz);
         CREATE INDEX ON items (event); INSERT INTO items SELECT id, ts FROM events",
    );
    db.rollup("by_item", "SELECT time_bucket('1 day', ts), count(*) FROM items GROUP BY 1");
    db.must_equal("by_item", "SELECT time_bucket('1 day', ts), count(*) FROM archive GROUP BY 1");
    db.expect_error(&expire("events", "2024-01-03"), "23503", "Expire those rows first");
    db.change(&format!("{}; {}", expire("items", "2024-01-03"), expire("events", "2024-01-03")));
}

#[test]
fn a_value_need_not_hold_for_the_expiring_part_of_a_bucket() {
    let mut db = events();
    db.run("CREATE MATERIALIZED VIEW r WITH (strata.continuous) AS SELECT time_bucket('1 day', ts), 72 / (count(*) - 72) AS x FROM events GROUP BY 1 WITH NO DATA");
    db.run(&expire("events", "2024-01-04 12:00"));
    db.expect("SELECT count(*), min(x), max(x) FROM r", "10|1|1");
}

#[test]
fn history_keeps_its_values_and_its_labels() {
    let mut db = events();
    db.run("CREATE TYPE mood AS ENUM ('low'); ALTER TABLE events ADD mood mood DEFAULT 'low'; CREATE FUNCTION f(bigint) RETURNS bigint IMMUTABLE RETURN 1");
    db.rollup(
        "r",
        "SELECT time_bucket('1 day', ts), f(count(*)), last(mood, ts) FROM events GROUP BY 1",
    );
    db.run(&format!(
        "{}; CREATE OR REPLACE FUNCTION f(bigint) RETURNS bigint IMMUTABLE RETURN 10",
        expire("events", "2024-01-04")
    ));
    db.expect("SELECT sum(f) FROM r", "73");
    db.expect("REFRESH MATERIALIZED VIEW r; SELECT sum(f) FROM r", "73");
    db.expect_error("ALTER TYPE mood RENAME VALUE 'low' TO 'down'", "0A000", "strata.drop_column");
    db.expect_error("ALTER TYPE mood RENAME TO temper", "0A000", "strata.drop_column");
    db.run("ALTER TYPE mood ADD VALUE 'high'; ALTER FUNCTION f RENAME TO g; ALTER TABLE events ADD other integer; ALTER TABLE events RENAME TO log");
}
