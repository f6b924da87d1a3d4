//! Partitions that are dropped, detached and attached where history is kept.

use crate::fixtures::*;
use strata_server_tests::database;

#[test]
fn the_oldest_partition_expires_however_it_leaves() {
    let mut db = partitioned_ladder();
    db.run("UPDATE events SET v = 0 WHERE ts < '2024-01-06' AND k = 'a'");
    db.change("DROP TABLE events_1");
    db.change("ALTER TABLE events DETACH PARTITION events_2");
    db.change("DROP TABLE events_4, events_3, events_rest");
    db.change("ALTER TABLE events DETACH PARTITION events_5 CONCURRENTLY");
    assert_eq!(db.status("hourly", "horizon"), "2024-01-06 00:00:00+00");
    db.change("TRUNCATE events_2, events_5");
    force(&mut db, "hourly");
    db.expect("SELECT sum(n) FROM weekly", "1440");
}

#[test]
fn any_other_partition_is_deleted() {
    let mut db = partitioned_ladder();
    db.change("DELETE FROM archive WHERE ts::date = '2024-01-03'; DROP TABLE events_3");
    db.run("ALTER MATERIALIZED VIEW hourly SET (strata.keep_history = false)");
    db.change("DELETE FROM archive WHERE ts::date = '2024-01-01'; DROP TABLE events_1");
    assert_eq!(db.status("daily", "horizon, keep_history"), "|f");
    db.change(&expire("events", "2024-01-05"));
    db.expect_error("ALTER MATERIALIZED VIEW daily SET (strata.keep_history)", "0A000", "base");
}

#[test]
fn older_rows_in_the_default_partition_stay_live() {
    let mut db = partitioned_ladder();
    db.run(&insert_at("2023-12-31", "a", 1));
    db.change("DROP TABLE events_1");
    db.change(&insert_at("2024-01-01 05:00", "a", 1));
    db.change("DROP TABLE events_2");
    db.change("DELETE FROM events_rest");
    force(&mut db, "hourly");
}

#[test]
fn each_tenant_has_an_oldest_partition() {
    let mut db = database();
    db.run("CREATE TABLE events (id serial, ts timestamptz, k text, v integer) PARTITION BY LIST (k); CREATE INDEX ON events (ts)");
    for (name, bound) in [("a", "FOR VALUES IN ('a')"), ("z", "DEFAULT")] {
        db.run(&format!(
            "CREATE TABLE {name} PARTITION OF events {bound} PARTITION BY RANGE (ts);
             CREATE TABLE {name}_old PARTITION OF {name} FOR VALUES FROM (MINVALUE) TO ('2024-01-04 12:25');
             CREATE TABLE {name}_new PARTITION OF {name} FOR VALUES FROM ('2024-01-04 12:25') TO (MAXVALUE)"
        ));
    }
    db.run(FILL);
    create_ladder(&mut db);
    db.change("DROP TABLE a_old");
    db.change("UPDATE events SET v = 0 WHERE k = 'b'");
    force(&mut db, "hourly");
    db.change("DROP TABLE z_old");
    db.change("DROP TABLE z_new");
    assert_eq!(db.status("hourly", "horizon::timestamptz < '2024-01-11'"), "t");
    force(&mut db, "hourly");
}

#[test]
fn an_old_snapshot_cannot_drop_rows_that_it_has_not_seen() {
    let mut db = partitioned_ladder();
    let mut old = db.another();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run(&insert_at("2024-01-01 05:00", "a", 1));
    old.expect_error("DROP TABLE events_1", "40001", "changed");
    old.change("ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ; DROP TABLE events_1; COMMIT");
}

#[test]
fn a_writer_in_flight_is_counted() {
    let mut db = partitioned_ladder();
    db.run(&format!("BEGIN; {}", insert_at("2024-01-01 05:00", "a", 1)));
    let dropping = db.another().start_blocked("DROP TABLE events_1");
    db.run("COMMIT");
    dropping.join().unwrap();
    db.change("SELECT");
}

#[test]
fn the_retention_of_pg_partman_keeps_history() {
    for keeps_table in [true, false] {
        let mut db = database();
        let version = db
            .value("SELECT default_version FROM pg_available_extensions WHERE name = 'pg_partman'");
        if version.is_empty() {
            return strata_server_tests::skip("pg_partman is not installed");
        }
        let layout = if version.starts_with('4') { "'native', 'daily'" } else { "'1 day'" };
        db.run(&format!(
            "CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
             CREATE TABLE events (id serial, ts timestamptz NOT NULL, k text, v integer) PARTITION BY RANGE (ts); CREATE INDEX ON events (ts);
             SELECT partman.create_parent('public.events', 'ts', {layout}, p_start_partition => (current_date - 12)::text);
             INSERT INTO events (ts, k, v) SELECT now() - n * interval '10 minutes', n % 3, n FROM generate_series(0, 1439) AS n"
        ));
        create_ladder(&mut db);
        db.run(&format!("UPDATE events SET v = 1 WHERE k = '0'; UPDATE partman.part_config SET retention = '3 days', retention_keep_table = {keeps_table}"));
        db.change("CALL partman.run_maintenance_proc()");
        db.expect("SELECT count(*) <= 4 * 144, (SELECT sum(n) FROM weekly) FROM events", "t|1440");
        force(&mut db, "hourly");
    }
}

#[test]
fn the_rows_tell_which_is_oldest_where_the_bounds_do_not() {
    for (key, bounds) in [
        ("RANGE (ts, id)", "FROM ('2024-01-@', MINVALUE) TO ('2024-01-#', MINVALUE)"),
        ("LIST (((ts AT TIME ZONE 'UTC')::date))", "IN ('2024-01-@')"),
    ] {
        let mut db = database();
        db.run(&format!("CREATE TABLE events (id serial, ts timestamptz, k text, v integer) PARTITION BY {key}; CREATE INDEX ON events (ts)"));
        for day in 1..=10 {
            let bounds = bounds.replace('@', &day.to_string()).replace('#', &(day + 1).to_string());
            db.run(&format!("CREATE TABLE events_{day} PARTITION OF events FOR VALUES {bounds}"));
        }
        db.run(FILL);
        create_ladder(&mut db);
        db.change("SET LOCAL strata.discard_history = on; DELETE FROM archive WHERE ts::date = '2024-01-04'; DROP TABLE events_2, events_4, events_1");
        db.change(
            "CREATE SCHEMA old; ALTER TABLE events_3 SET SCHEMA old; DROP SCHEMA old CASCADE",
        );
        force(&mut db, "hourly");
    }
}

#[test]
fn a_partition_that_is_still_being_filled_leaves_the_future_open() {
    let mut db = database();
    db.run("CREATE TABLE events (id serial, ts timestamptz, k text, v integer) PARTITION BY RANGE (ts); CREATE INDEX ON events (ts)");
    db.run(&format!("CREATE TABLE long PARTITION OF events FOR VALUES FROM ('2024-01-01') TO ('2500-01-01'); {FILL}"));
    create_ladder(&mut db);
    db.change("DROP TABLE long");
    assert_eq!(db.status("hourly", "horizon"), "2024-01-10 23:50:00.000001+00");
}

#[test]
fn the_owner_of_a_rollup_needs_only_its_columns() {
    let mut db = partitioned_ladder();
    let role = db.new_role();
    db.run(&format!("GRANT SELECT (ts, k, v) ON events TO {role}; ALTER MATERIALIZED VIEW hourly OWNER TO {role}"));
    db.change("BEGIN ISOLATION LEVEL REPEATABLE READ; DROP TABLE events_1; COMMIT");
}
