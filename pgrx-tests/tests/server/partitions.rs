//! Partitions that come and go, and DDL that ignores snapshots.

use crate::fixtures::*;
use strata_server_tests::database;

/// A reader then needs the source for that group.
const DELETE_A_MAXIMUM: &str = "DELETE FROM events WHERE ts = '2024-01-02 12:40'";

#[test]
fn writes_and_truncation_of_one_partition() {
    let mut db = partitioned_hourly();
    db.change("INSERT INTO events_3 (id, ts, v) VALUES (0, '2024-01-03 03:00', 1); DELETE FROM events_4 WHERE v = 5");
    db.run("TRUNCATE events_5");
    assert_eq!(db.status("hourly", "pending_buckets"), "24");
    db.change("");
}

#[test]
fn attach_detach_and_drop() {
    let mut db = partitioned_hourly();
    db.change("ALTER TABLE events DETACH PARTITION events_2");
    db.expect("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'events_2'::regclass", "0");
    db.change("BEGIN; ALTER TABLE events DETACH PARTITION events_6; COMMIT");
    db.expect("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'events_6'::regclass", "0");
    db.change("UPDATE events_2 SET v = 1000; ALTER TABLE events ATTACH PARTITION events_2 FOR VALUES FROM ('2024-01-02') TO ('2024-01-03')");
    db.change("TRUNCATE events_2");
    db.change("DROP TABLE events_3");
    db.change("CREATE SCHEMA old; ALTER TABLE events_4 SET SCHEMA old; DROP SCHEMA old CASCADE");

    db.run("CREATE TABLE other_order (v integer, note text, k text, ts timestamptz, id bigint NOT NULL)");
    db.change("ALTER TABLE events ATTACH PARTITION other_order FOR VALUES FROM ('2024-01-03') TO ('2024-01-04')");
    db.change("INSERT INTO other_order VALUES (1, '', 'a', '2024-01-03 10:00', 0)");
    db.change("INSERT INTO events (ts) VALUES (NULL), ('2023-01-01')");
    db.change("DROP TABLE events_rest");
}

#[test]
fn a_new_empty_partition_invalidates_nothing_and_is_captured() {
    let mut db = partitioned_hourly();
    db.run("ALTER MATERIALIZED VIEW hourly SET (strata.keep_history = false)");
    db.run("CREATE TABLE early PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2024-01-01') PARTITION BY HASH (k)");
    db.run("CREATE TABLE early_0 PARTITION OF early FOR VALUES WITH (MODULUS 1, REMAINDER 0)");
    assert_eq!(db.status("hourly", "pending_buckets"), "0");
    db.change("INSERT INTO events (ts) VALUES ('2023-06-01'), ('-infinity')");
    db.change("TRUNCATE early_0");
    db.change("INSERT INTO events (ts) VALUES ('2023-06-01')");
    db.change("ALTER TABLE events DETACH PARTITION early");
}

#[test]
fn partitions_by_something_other_than_time() {
    let mut db = database();
    db.run("CREATE TABLE events (ts timestamptz, k text, v integer) PARTITION BY LIST (k); CREATE TABLE others PARTITION OF events DEFAULT");
    db.run(&format!("CREATE TABLE a PARTITION OF events FOR VALUES IN ('a'); CREATE TABLE b PARTITION OF events FOR VALUES IN ('b'); {FILL}"));
    db.rollup("hourly", HOURLY);
    db.rollup("only_a", &HOURLY.replace("events", "a"));
    db.change("UPDATE events SET k = 'a' WHERE v = 3");
    db.change("DROP TABLE b");
    db.change("ALTER TABLE events DETACH PARTITION a; DELETE FROM a WHERE v = 4");
}

#[test]
fn a_concurrent_detach_shows_before_it_ends() {
    let mut db = partitioned_hourly();
    db.change("DROP TABLE events_rest");
    let mut slow_reader = db.another();
    slow_reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM events");
    let detaching =
        db.another().start_blocked("ALTER TABLE events DETACH PARTITION events_4 CONCURRENTLY");
    db.expect("SELECT sum(n) FROM hourly", "1296");
    db.change("");
    slow_reader.check();
    slow_reader.run("COMMIT");
    detaching.join().unwrap();
    db.change("");
}

#[test]
fn old_snapshots_see_ddl_as_the_query_does() {
    for ddl in [
        "TRUNCATE events_2",
        "TRUNCATE events",
        "DROP TABLE events_3",
        "ALTER TABLE events DETACH PARTITION events_4",
        "ALTER TABLE events ATTACH PARTITION spare FOR VALUES FROM ('2023-12-01') TO ('2024-01-01')",
        "ALTER TABLE events ADD filler float8 DEFAULT random()",
    ] {
        let mut db = partitioned_hourly();
        stack(&mut db, "daily", "hourly", "time_bucket('1 day', ts)");
        db.run(
            "CREATE TABLE spare (LIKE events); INSERT INTO spare VALUES (0, '2023-12-24', 'a', 1)",
        );
        let mut old = db.another();
        old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        db.change(ddl);
        old.check();
    }
}

#[test]
fn a_snapshot_from_before_the_rollup_reads_it_live() {
    let mut db = events();
    let mut old = db.another();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run("DELETE FROM events WHERE id < 100");
    db.rollup("hourly", HOURLY);
    stack(&mut db, "daily", "hourly", "time_bucket('1 day', ts)");
    old.expect("SELECT (SELECT sum(n) FROM hourly), (SELECT sum(n) FROM daily)", "1440|1440");
    old.expect_error("REFRESH MATERIALIZED VIEW hourly", "40001", "newer");
}

#[test]
fn a_read_that_a_truncate_tears_fails_rather_than_lies() {
    let mut db = partitioned_hourly();
    db.run(DELETE_A_MAXIMUM);
    let mut reader = db.another();
    reader.run("BEGIN; DECLARE rows CURSOR FOR SELECT * FROM hourly; FETCH 1 FROM rows");
    db.run("TRUNCATE events_2");
    reader.expect_error("FETCH ALL FROM rows", "40001", "truncated");
}

#[test]
fn a_reader_that_waits_for_a_reload_sees_its_rows() {
    let mut db = hourly();
    let mut reader = db.another();
    reader.run("CREATE TABLE seen (n bigint); SET plan_cache_mode = force_generic_plan; PREPARE look AS INSERT INTO seen SELECT sum(n) FROM hourly; EXECUTE look");
    db.run(&format!("BEGIN; TRUNCATE events; {FILL}; {FILL}"));
    let reading = reader.start_blocked("EXECUTE look");
    db.run("COMMIT");
    reading.join().unwrap();
    db.expect("TABLE seen", "1440\n2880");
}

#[test]
fn ddl_under_the_sessions_own_cursor_fails_the_read_that_needs_the_rows() {
    for ddl in ["TRUNCATE events", "DROP TABLE events_2"] {
        for start in ["", "FETCH 1 FROM rows"] {
            let mut db = partitioned_hourly();
            db.run(DELETE_A_MAXIMUM);
            db.run(&format!("BEGIN; DECLARE rows CURSOR FOR TABLE hourly; {start}; {ddl}"));
            db.check();
            db.expect_error("FETCH ALL FROM rows", "55006", "Finish reading");
        }
    }
    let mut db = partitioned_hourly();
    db.run("BEGIN; DECLARE rows CURSOR FOR TABLE hourly; FETCH 1 FROM rows; DROP TABLE events_2");
    assert_eq!(db.rows("FETCH ALL FROM rows").len(), 959);
}

#[test]
fn an_old_snapshot_sees_a_truncate_past_a_lowered_fence() {
    let mut db = hourly();
    let mut old = db.another();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run("DELETE FROM events WHERE ts > '2024-01-03'");
    db.run("CALL refresh_continuous_aggregate('hourly', force => true)");
    db.run("TRUNCATE events");
    old.check();
}
