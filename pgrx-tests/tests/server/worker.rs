//! The launcher, the workers and policies.

use crate::fixtures::*;
use strata_server_tests::{Session, database_on, output, start_server, wait_until};

const CAUGHT_UP: &str = "SELECT bool_and(watermark IS NOT NULL AND pending_buckets = 0 AND lag = '0') FROM strata.rollups";
const WORKERS: &str = "FROM pg_stat_activity WHERE backend_type = 'pg_strata worker'";

fn leave_to_worker(db: &mut Session, name: &str, query: &str) {
    db.run(&format!(
        "CREATE MATERIALIZED VIEW {name} WITH (strata.continuous) AS {query} WITH NO DATA"
    ));
    db.must_equal(name, query);
}

fn set_worker(db: &mut Session, state: &str) {
    db.run(&format!("ALTER SYSTEM SET strata.worker = {state}"));
    db.run("SELECT pg_reload_conf()");
    db.wait_for("SHOW strata.worker", state);
}

/// Returns once the worker has come and gone a few times, so that it has had its chance.
fn let_worker_pass(db: &mut Session) {
    for _ in 0..3 {
        db.run("UPDATE events SET v = v + 1 WHERE id = 1440");
        db.wait_for(
            "SELECT pending_buckets FROM strata.rollups WHERE rollup = 'witness'::regclass",
            "0",
        );
    }
}

#[test]
fn it_finds_more_databases_than_it_has_slots_and_keeps_stacks_fresh() {
    let server = start_server(&["strata.max_workers = 1", "strata.batch_rows = 200"]);
    let mut databases: Vec<Session> = (0..3).map(|_| database_on(&server)).collect();
    for db in &mut databases {
        create_events(db);
        // Creating the second would end a run on the first, whose rows would then be missing from the history.
        db.run("BEGIN");
        leave_to_worker(db, "hourly", HOURLY);
        leave_to_worker(
            db,
            "daily",
            "SELECT time_bucket('1 day', bucket), sum(total) FROM hourly GROUP BY 1",
        );
        db.run("COMMIT");
    }
    for change in
        ["", "DELETE FROM events WHERE id % 10 = 0; INSERT INTO events (ts) VALUES ('2024-06-01')"]
    {
        for db in &mut databases {
            db.run(change);
            db.wait_for(CAUGHT_UP, "t");
            db.check();
        }
    }
    databases[0].expect(
        "SELECT rollup, rows_read FROM strata.job_history ORDER BY started_at + duration LIMIT 2",
        "hourly|1440\ndaily|960",
    );
}

#[test]
fn a_failure_is_recorded_and_holds_up_nothing_else() {
    let mut db = database_on(&start_server(&[]));
    create_events(&mut db);
    let owner = db.new_role();
    db.rollup("denied", HOURLY);
    db.rollup("witness", HOURLY);
    db.run(&format!(
        "ALTER MATERIALIZED VIEW denied OWNER TO {owner}; UPDATE events SET v = 0 WHERE id = 5"
    ));
    db.wait_for("SELECT max(last_error) FROM strata.jobs", "permission denied for table events");
    let_worker_pass(&mut db);
    db.wait_for("SELECT max(failures) >= 2 FROM strata.jobs", "t");
    db.expect("SELECT max(started_at) - min(started_at) >= '1 s' FROM strata.job_history WHERE error IS NOT NULL", "t");
    db.run(&format!("GRANT SELECT ON events TO {owner}"));
    db.wait_for(CAUGHT_UP, "t");
    db.expect(
        "SELECT count(last_error), (SELECT sum(failures) FROM strata.jobs) FROM strata.rollups",
        "0|0",
    );
    db.check();
}

#[test]
fn policies_replace_the_default_schedule() {
    let mut db = database_on(&start_server(&["strata.worker = off"]));
    create_events(&mut db);
    for name in ["witness", "windowed", "later", "by_hand"] {
        db.rollup(name, HOURLY);
    }
    db.run(
        "SELECT add_continuous_aggregate_policy('windowed', now() - '2024-01-05', now() - '2024-01-07', '100 ms');
         SELECT add_continuous_aggregate_policy('later', NULL, NULL, '1 month', initial_start => now() + interval '1 day');
         SELECT remove_continuous_aggregate_policy('by_hand');
         UPDATE events SET v = 0 WHERE ts IN ('2024-01-02', '2024-01-06')",
    );
    db.expect("SELECT sum(pending_buckets) FROM strata.rollups", "8");
    set_worker(&mut db, "on");
    let_worker_pass(&mut db);
    db.expect(
        "SELECT rollup, pending_buckets FROM strata.rollups ORDER BY rollup",
        "witness|0\nwindowed|2\nlater|3\nby_hand|3",
    );
    db.check();

    set_worker(&mut db, "off");
    db.wait_for(&format!("SELECT count(*) {WORKERS}"), "0");
    db.run("DELETE FROM events WHERE id = 1");
    db.run("SELECT pg_sleep(1)");
    assert_eq!(db.status("witness", "pending_buckets"), "1");
}

#[test]
fn policy_arguments() {
    let mut db = hourly();
    let add =
        |arguments: &str| format!("SELECT add_continuous_aggregate_policy('hourly', {arguments})");
    db.expect_error(&add("'1 hour', '1 day', '1 min'"), "22023", "greater than end_offset");
    db.expect_error(&add("10, NULL, '1 min'"), "22023", "interval");
    db.expect_error(&add("NULL, NULL, '0'"), "22023", "schedule_interval");
    db.expect_error(&add("NULL, NULL, '1 month -30 days'"), "22023", "schedule_interval");
    db.expect_error(&add("'100000 years', NULL, '1 min'"), "22008", "out of range");
    db.expect_error(&add("NULL, NULL, NULL"), "22004", "schedule_interval");
    db.run("SET intervalstyle = sql_standard");
    let job = db.value(&add("'P1M', interval '-1 day +2 hours', '1 min'"));
    db.expect(
        "SELECT is_default, start_offset, end_offset FROM strata.jobs",
        "f|1 mon|-1 days +02:00:00",
    );
    db.expect_error(&add("NULL, NULL, '1 min'"), "42710", "already has");
    db.expect(&add("NULL, NULL, '1 min', if_not_exists => true"), &job);
    db.run("SELECT remove_continuous_aggregate_policy('hourly'), remove_continuous_aggregate_policy('hourly', if_exists => true)");
    db.expect_error(
        "SELECT remove_continuous_aggregate_policy('hourly')",
        "42704",
        "no refresh policy",
    );
    db.expect("SELECT strata_internal.next_on_schedule('1990-01-01', '1 month') = date_trunc('month', now()) + '1 month'", "t");
}

#[test]
fn integer_time_needs_a_clock_only_for_offsets() {
    let mut db = database_on(&start_server(&[]));
    db.run("CREATE TABLE t AS SELECT generate_series(0, 99) AS n; CREATE FUNCTION present() RETURNS integer STABLE RETURN 175");
    leave_to_worker(&mut db, "tens", "SELECT time_bucket(10, n), count(*) FROM t GROUP BY 1");
    db.wait_for("SELECT watermark, integer_lag FROM strata.rollups", "100|0");
    let policy = "SELECT add_continuous_aggregate_policy('tens', NULL, 20, '100 ms')";
    db.expect_error(policy, "55000", "set_integer_now_func");
    db.expect_error("SELECT set_integer_now_func('t', 'now')", "22023", "no arguments");
    db.run(&format!("SELECT set_integer_now_func('t', 'present'); ALTER FUNCTION present RENAME TO moment; {policy}"));
    db.expect_error("SELECT set_integer_now_func('t', 'moment')", "42710", "replace_if_exists");
    db.run("SELECT set_integer_now_func('t', 'moment', true); INSERT INTO t SELECT generate_series(100, 199)");
    db.wait_for("SELECT watermark FROM strata.rollups", "150");
    db.check();
    db.run("DROP TABLE t CASCADE; DROP FUNCTION moment");
}

/// Leaves the worker in the middle of a batch, until advisory lock 1 is released.
fn pause_worker_in(db: &mut Session) {
    create_events(db);
    create_pause_function(db);
    db.run("SELECT pg_advisory_lock(1)");
    leave_to_worker(
        db,
        "paused",
        "SELECT time_bucket('1 hour', ts), sum(pause(v)) FROM events GROUP BY 1",
    );
    db.wait_for(
        &format!("SELECT query {WORKERS} AND wait_event = 'advisory'"),
        "refreshing public.paused",
    );
}

#[test]
fn it_survives_crashes() {
    let server = start_server(&[]);
    let mut db = database_on(&server);
    pause_worker_in(&mut db);
    let worker = db.value(&format!("SELECT pid {WORKERS} AND wait_event = 'advisory'"));
    let mut survivor = db.another();
    output(std::process::Command::new("sh").args(["-c", "kill -KILL $0", &worker])).unwrap();
    wait_until("the crash", || survivor.client.simple_query("SELECT 1").is_err());
    wait_until("the restart", || server.connect("postgres").is_ok());
    let mut db = db.another();
    db.wait_for(CAUGHT_UP, "t");

    db.run("DELETE FROM events WHERE id % 9 = 0");
    server.stop("immediate").unwrap();
    server.start().unwrap();
    let mut db = db.another();
    db.check();
    db.wait_for("SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE backend_type = 'pg_strata launcher'", "1");
    db.run("DELETE FROM events WHERE id % 8 = 0");
    db.wait_for(CAUGHT_UP, "t");
    db.check();
}

#[test]
fn it_gives_way_to_copying_and_dropping_a_database() {
    let server = start_server(&[]);
    let mut db = database_on(&server);
    create_events(&mut db);
    db.run("CREATE FUNCTION slow(v integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(600); RETURN v; END $$");
    leave_to_worker(
        &mut db,
        "endless",
        "SELECT time_bucket('1 hour', ts), sum(slow(v)) FROM events GROUP BY 1",
    );
    let (name, mut admin) = (db.database.clone(), Session::open(&server, "postgres"));
    drop(db);
    for (busy, command) in [
        (&*name, format!("CREATE DATABASE copy TEMPLATE {name}")),
        ("copy", "DROP DATABASE copy".into()),
        (&name, format!("DROP DATABASE {name}")),
    ] {
        admin.wait_for(&format!("SELECT wait_event {WORKERS} AND datname = '{busy}'"), "PgSleep");
        admin.run(&command);
    }
}

#[test]
fn it_leaves_a_rollup_that_is_being_refreshed_or_altered() {
    let mut db = database_on(&start_server(&[]));
    create_events(&mut db);
    db.rollup("held", HOURLY);
    db.rollup("witness", HOURLY);
    let mut holder = db.another();
    holder.run("BEGIN; REFRESH MATERIALIZED VIEW held");
    let_worker_pass(&mut db);
    holder.run("COMMIT");
    db.wait_for(CAUGHT_UP, "t");
    db.expect("SELECT count(error) FROM strata.job_history", "0");
}

#[test]
fn it_gives_way_in_a_deadlock_whoever_waits_first() {
    const USER_WAITS: &str = "EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND waitstart < clock_timestamp() - '600 ms'::interval)";
    for (deadlock_timeout, worker_goes_on) in [("200ms", "true"), ("1s", USER_WAITS)] {
        let mut db =
            database_on(&start_server(&[&format!("deadlock_timeout = {deadlock_timeout}")]));
        create_events(&mut db);
        db.run(&format!(
            "CREATE TABLE taken ();
             CREATE FUNCTION reach() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
                 WHILE EXISTS (SELECT FROM pg_locks WHERE relation = 'public.taken'::regclass AND mode = 'AccessExclusiveLock') LOOP
                     EXIT WHEN {worker_goes_on}; PERFORM pg_sleep(0.01);
                 END LOOP;
                 PERFORM FROM public.taken;
             END $$;
             CREATE FUNCTION reaching(v integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN PERFORM public.reach(); RETURN v; END $$"
        ));
        let mut user = db.another();
        user.run("BEGIN; LOCK taken");
        leave_to_worker(
            &mut db,
            "reaching",
            "SELECT time_bucket('1 day', ts), sum(reaching(v)) FROM events WHERE id < 9 GROUP BY 1",
        );
        db.wait_for(
            &format!("SELECT query {WORKERS} AND wait_event IN ('relation', 'PgSleep')"),
            "refreshing public.reaching",
        );
        user.run("CREATE INDEX ON reaching (sum); COMMIT");
        db.wait_for(CAUGHT_UP, "t");
        db.expect("SELECT count(error) FROM strata.job_history", "0");
    }
}

#[test]
fn it_gives_way_to_dropping_the_extension_in_any_order() {
    let mut db = database_on(&start_server(&[]));
    create_events(&mut db);
    db.rollup("hourly", HOURLY);
    let mut user = db.another();
    for first in ["rollup", "job", "chore", "aggregating"] {
        user.run(&format!("BEGIN; LOCK strata_internal.{first}"));
        db.wait_for(&format!("SELECT count(*) {WORKERS} AND wait_event = 'relation'"), "1");
        // By then a worker that only waited has looked for a deadlock, and will not look again.
        user.run("SELECT pg_sleep(1.05); DROP EXTENSION pg_strata CASCADE; ROLLBACK");
    }
    db.run("UPDATE events SET v = 0 WHERE id = 7");
    db.wait_for(CAUGHT_UP, "t");
    db.check();
}

#[test]
fn it_comes_early_when_much_is_pending_and_vacuums_the_late_rows() {
    let mut db = database_on(&start_server(&["strata.refresh_interval = 1h", "autovacuum = off"]));
    create_events(&mut db);
    leave_to_worker(&mut db, "hourly", HOURLY);
    db.wait_for(CAUGHT_UP, "t");
    const VACUUMED: &str =
        "SELECT vacuum_count > 0 FROM pg_stat_all_tables WHERE relname = 'late_1'";
    wait_until("a vacuum", || {
        for _ in 0..2 {
            db.run("INSERT INTO events (ts, v) SELECT '2024-01-02', generate_series(1, 6000)");
        }
        db.wait_for(CAUGHT_UP, "t");
        db.value(VACUUMED) == "t"
    });
    db.check();
}

#[test]
fn an_idle_worker_writes_nothing() {
    let mut db = database_on(&start_server(&["autovacuum = off"]));
    create_events(&mut db);
    leave_to_worker(&mut db, "hourly", HOURLY);
    db.wait_for(CAUGHT_UP, "t");
    const NEXT_TRANSACTION: &str = "SELECT pg_snapshot_xmax(pg_current_snapshot())";
    const COMMITS: &str = "SELECT xact_commit FROM pg_stat_database WHERE datname";
    let (before, mut admin) = (db.value(NEXT_TRANSACTION), Session::open(&db.server, "postgres"));
    let of_database = format!("{COMMITS} = '{}'", db.database);
    let commits: u32 = admin.value(&of_database).parse().unwrap();
    wait_until("more visits", || admin.value(&of_database).parse::<u32>().unwrap() > commits + 30);
    db.expect(NEXT_TRANSACTION, &before);
}

#[test]
fn a_long_build_does_not_starve_another_rollup() {
    let mut db = database_on(&start_server(&["strata.batch_rows = 6"]));
    create_events(&mut db);
    db.run("CREATE FUNCTION slow(v integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.05); RETURN v; END $$");
    leave_to_worker(&mut db, "long", &HOURLY.replace("sum(v)", "sum(slow(v))"));
    db.run("SET strata.batch_rows = 10000");
    db.rollup("witness", HOURLY);
    db.wait_for("SELECT count(progress) FROM strata.rollups", "1");
    let_worker_pass(&mut db);
    assert_eq!(db.status("long", "progress < 1"), "t");
}
