//! The policies for retention and for the columnstore.

use crate::fixtures::*;
use strata_server_tests::{database, database_on, start_server};

#[test]
fn the_worker_keeps_each_level_for_its_own_time() {
    let mut db = database_on(&start_server(&["strata.batch_rows = 100"]));
    create_events(&mut db);
    db.run("UPDATE events SET ts = ts + (now() - '2024-01-11')");
    create_ladder(&mut db);
    db.run("SELECT add_retention_policy('events', interval '2 days', schedule_interval => '100 ms'), add_retention_policy('hourly', '4 days')");
    db.wait_for("SELECT min(ts) > now() - interval '49 hours' FROM events", "t");
    db.wait_for("SELECT min(bucket) > now() - interval '98 hours' FROM hourly", "t");
    db.run("INSERT INTO events (ts, v) VALUES (now() - interval '5 days', 1)");
    db.wait_for("SELECT min(ts) > now() - interval '49 hours' FROM events", "t");
    db.check();
    db.expect("SELECT sum(n) FROM daily", "1441");
    db.expect("SELECT rollup, end_offset, failures FROM strata.jobs WHERE kind = 'retention' ORDER BY job_id", "events|2 days|0\nhourly|4 days|0");
}

#[test]
fn the_worker_compresses_old_chunks() {
    let mut db = database_on(&start_server(&[]));
    create_events(&mut db);
    db.rollup("hourly", HOURLY);
    let rows = db.value("SELECT count(*) FROM hourly");
    db.run("CALL add_columnstore_policy('hourly', after => interval '30 days', schedule_interval => '100 ms')");
    db.wait_for("SELECT compressed_rows FROM strata.rollups", &rows);
    db.run("UPDATE events SET v = 0 WHERE ts = '2024-01-02'");
    db.wait_for(
        "SELECT pending_buckets, compressed_rows FROM strata.rollups",
        &format!("0|{rows}"),
    );
    db.check();
    db.run("CALL remove_columnstore_policy('hourly')");
    db.expect("SELECT kind FROM strata.jobs", "refresh");
}

#[test]
fn a_failing_policy_says_why_and_removes_nothing() {
    let mut db = database_on(&start_server(&[]));
    create_events(&mut db);
    db.rollup("hourly", HOURLY);
    db.run(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'on hold'; END $$;
         CREATE TRIGGER hold BEFORE DELETE ON events EXECUTE FUNCTION refuse(); SELECT add_retention_policy('events', '1 day')",
    );
    db.wait_for("SELECT last_error FROM strata.jobs WHERE kind = 'retention'", "on hold");
    db.expect("SELECT count(*) FROM events", "1440");
    db.run("DROP TRIGGER hold ON events");
    db.wait_for("SELECT count(*) FROM events", "0");
}

#[test]
fn policies_are_added_once_and_go_with_their_relation() {
    let mut db = hourly();
    let job = db.value("SELECT add_retention_policy('hourly', 'P1Y')");
    db.expect_error("SELECT add_retention_policy('hourly', '1 day')", "42710", "retention policy");
    db.expect("SELECT add_retention_policy('hourly', '1 day', if_not_exists => true)", &job);
    db.expect_error("SELECT add_retention_policy('events', '-1 day')", "22023", "negative");
    db.expect_error("SELECT add_retention_policy('events', 7)", "22023", "interval");
    db.expect_error("SELECT remove_retention_policy('events')", "42704", "no retention policy");
    db.expect_error("CALL add_columnstore_policy('pg_tables', '1 day')", "42809", "not a rollup");
    db.run("SELECT remove_retention_policy('events', if_exists => true), add_retention_policy('events', '1 day')");
    let role = db.new_role();
    db.expect_error(
        &format!("SET ROLE {role}; SELECT remove_retention_policy('events')"),
        "42501",
        "owner",
    );
    db.run("DROP TABLE events CASCADE");
    db.expect("SELECT count(*) FROM strata_internal.chore", "0");

    let mut db = database();
    db.run("CREATE TABLE t (at bigint PRIMARY KEY)");
    db.rollup("r", "SELECT time_bucket(10, at), count(*) FROM t GROUP BY 1");
    db.expect_error("SELECT add_retention_policy('t', 100)", "55000", "set_integer_now_func");
}
