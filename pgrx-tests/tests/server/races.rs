//! Sessions in a chosen order.

use crate::fixtures::*;
use strata_server_tests::Session;

const LEVELS: [&str; 3] = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];
const PAUSING: &str =
    "SELECT time_bucket('1 hour', ts) AS bucket, sum(pause(v)) FROM events GROUP BY 1";

fn write_without_waiting(db: &mut Session) {
    db.run("SET lock_timeout = '200ms'");
    db.run("INSERT INTO events (ts, v) VALUES ('2024-01-01', 5), ('2025-06-01', 5), (now(), 5)");
    db.run("UPDATE events SET v = v + 1 WHERE id < 20");
    db.run("DELETE FROM events WHERE id = (SELECT min(id) FROM events)");
}

#[test]
fn a_refresh_held_open_blocks_neither_writers_nor_readers() {
    for mut db in [hourly(), partitioned_hourly()] {
        stack(&mut db, "daily", "hourly", "time_bucket('1 day', ts)");
        let mut refresher = db.another();
        db.run("UPDATE events SET v = 0 WHERE id < 10; INSERT INTO events (ts, v) VALUES ('2025-06-01', 1)");
        refresher.run("BEGIN; REFRESH MATERIALIZED VIEW daily");
        write_without_waiting(&mut db);
        db.check();
        refresher.run("COMMIT");
        db.change("");
    }
}

#[test]
fn a_refresh_does_not_wait_for_an_open_writer_or_miss_it() {
    for level in LEVELS {
        let mut db = hourly();
        let mut writer = db.another();
        writer.run(&format!("BEGIN ISOLATION LEVEL {level}; INSERT INTO events (ts, v) VALUES ('2024-01-02', 1), ('2024-02-01', 1)"));
        db.change(
            "SET lock_timeout = '200ms'; INSERT INTO events (ts, v) VALUES ('2024-03-01', 1)",
        );
        writer.check();
        writer.run("COMMIT");
        db.change("");
    }
}

/// The writer has read the fence and decided to log nothing, but is not visible yet.
#[test]
fn a_refresh_waits_for_a_writer_that_is_committing() {
    let server = strata_server_tests::start_server(&[
        "strata.worker = off",
        "synchronous_standby_names = 'absent'",
        "synchronous_commit = local",
    ]);
    let mut db = strata_server_tests::database_on(&server);
    create_events(&mut db);
    db.rollup("hourly", HOURLY);
    db.run("INSERT INTO events (ts, v) VALUES ('2024-03-01', 1)");
    let mut writer = db.another();
    let committing = std::thread::spawn(move || {
        writer
            .run("SET synchronous_commit = on; INSERT INTO events (ts, v) VALUES ('2024-02-01', 1)")
    });
    db.wait_for("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'", "1");
    let refreshing = db.another().start_blocked("REFRESH MATERIALIZED VIEW hourly");
    db.run("SET lock_timeout = '200ms'; DELETE FROM events WHERE id = 1");
    db.run("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    committing.join().unwrap();
    refreshing.join().unwrap();
    db.check();
}

#[test]
fn a_refresh_in_an_old_snapshot_loses_nothing() {
    for level in &LEVELS[1..] {
        let mut db = hourly();
        db.run(
            "INSERT INTO events (ts, v) VALUES ('2024-03-01', 1); DELETE FROM events WHERE id = 1",
        );
        let mut old = db.another();
        old.run(&format!("BEGIN ISOLATION LEVEL {level}; SELECT 1"));
        db.run(
            "INSERT INTO events (ts, v) VALUES ('2024-02-01', 1); DELETE FROM events WHERE id = 2",
        );
        old.refresh_all();
        old.check();
        old.run("COMMIT");
        db.check();

        old.run(&format!("BEGIN ISOLATION LEVEL {level}; SELECT 1"));
        db.change("");
        old.expect_error("REFRESH MATERIALIZED VIEW hourly", "40001", "concurrent");
    }
}

#[test]
fn writers_go_on_during_the_first_build() {
    let create_by_function = format!("SELECT strata.create_rollup('paused', $${PAUSING}$$)");
    for create in [
        format!("CREATE MATERIALIZED VIEW paused WITH (strata.continuous) AS {PAUSING}"),
        create_by_function,
    ] {
        let mut db = events();
        create_pause_function(&mut db);
        db.run("SELECT pg_advisory_lock(1)");
        let creating = db.another().start_blocked(&create);
        write_without_waiting(&mut db);
        db.run("SELECT pg_advisory_unlock(1)");
        creating.join().unwrap();
        db.must_equal("paused", PAUSING);
        db.change("");
    }
}

#[test]
fn a_chunk_that_is_attached_after_planning_is_not_missed() {
    let mut db = hourly();
    db.run("INSERT INTO events (ts, v) VALUES ('2025-06-01', 1)");
    let mut reader = db.another();
    // The plan is kept and its locks are held, so nothing tells this session of the new chunk.
    reader.run("BEGIN");
    let total = reader.client.prepare("SELECT sum(n)::bigint FROM hourly").unwrap();
    for _ in 0..2 {
        assert_eq!(reader.client.query_one(&total, &[]).unwrap().get::<_, i64>(0), 1441);
        db.refresh_all();
    }
}

#[test]
fn a_rollup_is_stacked_while_the_one_below_is_refreshed() {
    let mut db = hourly();
    let mut other = db.another();
    db.run("BEGIN");
    stack(&mut db, "daily", "hourly", "time_bucket('1 day', ts)");
    write_without_waiting(&mut other);
    let refreshing = other.start_blocked("REFRESH MATERIALIZED VIEW hourly");
    db.run("COMMIT");
    refreshing.join().unwrap();
    db.check();
}

#[test]
fn reading_a_rollup_counts_as_reading_its_rows_under_serializable() {
    let mut db = hourly();
    let mut other = db.another();
    for session in [&mut db, &mut other] {
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO events (ts, v) SELECT '2024-01-02', sum(n) FROM hourly");
    }
    db.run("COMMIT");
    other.expect_error("COMMIT", "40001", "serialize");
}

#[test]
fn a_function_is_replaced_while_a_rollup_on_it_is_created() {
    let mut db = events();
    db.run("CREATE FUNCTION inner_one(v integer) RETURNS integer IMMUTABLE RETURN v; CREATE FUNCTION outer_one(v integer) RETURNS integer IMMUTABLE RETURN inner_one(v)");
    db.run("BEGIN; CREATE OR REPLACE FUNCTION inner_one(v integer) RETURNS integer IMMUTABLE RETURN 2 * v");
    let query = "SELECT time_bucket('1 day', ts), sum(outer_one(v)) FROM events GROUP BY 1";
    let creating =
        db.another().start_blocked(&format!("SELECT strata.create_rollup('twice', $${query}$$)"));
    db.run("COMMIT");
    creating.join().unwrap();
    db.must_equal("twice", query);
    db.check();
}

#[test]
fn a_drop_that_waits_for_a_reader_holds_up_no_writer() {
    for read in ["hourly", "strata_internal.storage_1", "events"] {
        let mut db = hourly();
        let mut reader = db.another();
        reader.run(&format!("BEGIN; TABLE {read}"));
        let dropping = db.another().start_blocked("DROP MATERIALIZED VIEW hourly");
        write_without_waiting(&mut db);
        reader.run("COMMIT");
        dropping.join().unwrap();
    }
}

#[test]
fn a_second_refresh_in_an_old_snapshot_does_not_vouch_for_the_first() {
    for level in ["REPEATABLE READ", "SERIALIZABLE"] {
        let mut db = hourly();
        stack(&mut db, "daily", "hourly", "time_bucket('1 day', ts)");
        db.run("INSERT INTO events (ts, k, v) VALUES ('2024-01-12 05:30', 'a', 1)");
        let mut refresher = db.another();
        refresher.run(&format!("BEGIN ISOLATION LEVEL {level}; SELECT 1"));
        // Past the fence, so it is logged nowhere.
        db.run("INSERT INTO events (ts, k, v) VALUES ('2024-01-12 04:30', 'a', 1)");
        refresher.refresh_all();
        refresher.refresh_all();
        refresher.check();
        refresher.run("COMMIT");
        db.change("SELECT");
    }
}

#[test]
fn a_writer_outlives_a_change_to_history_that_waits_for_it() {
    let mut db = partitioned_ladder();
    stack(&mut db, "stacked", "hourly", "time_bucket('1 day', ts)");
    for (change, then) in [
        ("DROP TABLE events_1".into(), "REFRESH MATERIALIZED VIEW hourly"),
        (expire("events", "2024-01-03 12:00"), "UPDATE events SET v = 0 WHERE ts = '2024-01-03'"),
        ("SELECT strata.add_column('hourly', 'least', 'min(v)')".into(), "TABLE stacked"),
    ] {
        db.run(&format!("BEGIN; {}", insert_at("2024-01-09", "a", 1)));
        let changing = db.another().start_blocked(&change);
        db.run(&format!("{then}; COMMIT"));
        changing.join().unwrap();
    }
    db.expect("SELECT sum(n), (SELECT sum(n) FROM stacked) FROM weekly", "1443|1443");
}

#[test]
fn a_reader_above_waits_for_a_change_of_columns_below() {
    let mut db = hourly();
    stack(&mut db, "stacked", "hourly", "time_bucket('1 day', ts)");
    db.run(&format!(
        "SELECT strata.add_column('hourly', 'least', 'min(v)'); {}",
        insert_at("2024-01-02", "a", 1)
    ));
    db.run("BEGIN; SELECT strata.drop_column('hourly', 'least')");
    let reading = db.another().start_blocked("TABLE stacked");
    db.run("COMMIT");
    reading.join().unwrap().check();
}
