//! DDL that fires none of our event triggers.

use crate::feeds::{BY_HOUR, create_target, feed};
use crate::fixtures::*;
use strata_server_tests::Session;

/// Before 17 there is no setting for it, and each is turned off by name.
fn deafen(db: &mut Session) {
    if db.try_rows("SET event_triggers = off").is_err() {
        for trigger in db.rows("SELECT evtname FROM pg_event_trigger") {
            db.run(&format!("ALTER EVENT TRIGGER {trigger} DISABLE"));
        }
    }
}

#[test]
fn partitions_and_rewrites_are_followed() {
    let mut db = partitioned_hourly();
    deafen(&mut db);
    for change in [
        "DROP TABLE events_3",
        "ALTER TABLE events DETACH PARTITION events_5",
        "ALTER TABLE events ATTACH PARTITION events_5 FOR VALUES FROM ('2024-01-05') TO ('2024-01-06')",
        "CREATE TABLE early PARTITION OF events FOR VALUES FROM ('2023-01-01') TO ('2024-01-01'); INSERT INTO events (ts) VALUES ('2023-05-05')",
        "TRUNCATE early",
        "ALTER TABLE events_4 DISABLE TRIGGER ALL; DELETE FROM events_4 WHERE k = 'a'",
        "DROP TABLE events_rest",
        "ALTER TABLE events DETACH PARTITION events_7 CONCURRENTLY",
        "CREATE SCHEMA aside; ALTER TABLE events_8 SET SCHEMA aside; DROP SCHEMA aside CASCADE",
        "ALTER MATERIALIZED VIEW hourly RENAME total TO sum",
    ] {
        db.change(change);
        let total = db.plain_value("SELECT count(*) FROM events");
        db.expect("SELECT count(*) FROM events", &total);
    }
    db.expect_error("ALTER TABLE events_4 SET UNLOGGED", "0A000", "unlogged");
    db.run("DROP TRIGGER strata_1_delete_0 ON events; DELETE FROM events WHERE k = 'b'");
    assert!(db.notices().contains("lost a trigger"));
    db.check();
}

#[test]
fn history_is_kept_and_guarded() {
    let mut db = partitioned_ladder();
    deafen(&mut db);
    db.change("DROP TABLE events_1");
    db.change("ALTER TABLE events DETACH PARTITION events_2");
    db.change("ALTER TABLE events ATTACH PARTITION events_2 FOR VALUES FROM ('2024-01-02') TO ('2024-01-03')");
    for statement in [
        "DROP TABLE events_5",
        "CREATE TABLE again PARTITION OF events FOR VALUES FROM ('2024-01-01') TO ('2024-01-02')",
        "DROP MATERIALIZED VIEW hourly CASCADE",
        "ALTER TABLE events DROP v CASCADE",
    ] {
        db.expect_error(statement, "55000", "strata.");
    }
    db.expect_error("DROP TABLE strata_internal.storage_1_chunk_1", "2BP01", "hourly");
    db.check();
    db.run("DROP TABLE events CASCADE");
    db.expect("SELECT count(*) FROM pg_class WHERE relname ~ '^(storage|live|fence|recipe)_'", "0");
}

#[test]
fn changed_code_is_followed() {
    let mut db = events();
    db.run(
        "CREATE SCHEMA tools; SET search_path = public, tools;
         CREATE FUNCTION tools.inner_(v integer) RETURNS integer IMMUTABLE RETURN v;
         CREATE FUNCTION outer_(v integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN inner_(v); END'",
    );
    db.rollup("hourly", &HOURLY.replace("sum(v)", "sum(outer_(v))"));
    deafen(&mut db);
    db.change(
        "CREATE OR REPLACE FUNCTION tools.inner_(v integer) RETURNS integer IMMUTABLE RETURN v + 1",
    );
    db.change("ALTER SCHEMA tools RENAME TO kit; SET search_path = public, kit");
    db.expect_error("ALTER FUNCTION outer_ VOLATILE", "0A000", "outer_");
}

#[test]
fn what_would_spoil_stored_rows_is_refused() {
    let mut db = events();
    db.run("CREATE TYPE pair AS (a integer); CREATE TYPE mood AS ENUM ('up'); ALTER TABLE events ADD p pair, ADD m mood DEFAULT 'up'");
    db.rollup("keyed", "SELECT time_bucket('1 day', ts), p, last(m, ts) FROM events GROUP BY 1, 2");
    db.run(&expire("events", "2024-01-03"));
    create_target(&mut db, "hours");
    db.run(&feed("by_hour", "hours", BY_HOUR));
    let trigger = db.value("SELECT min(tgname) FROM pg_trigger, strata_internal.feed WHERE tgrelid = source AND tgname ~ ('^strata_' || id)");
    deafen(&mut db);
    db.expect_error("ALTER TYPE pair ADD ATTRIBUTE b integer", "0A000", "its key");
    db.expect_error("ALTER TYPE mood RENAME VALUE 'up' TO 'down'", "0A000", "keyed");
    db.expect_error(&format!("DROP TRIGGER {trigger} ON events"), "2BP01", "by_hour");
    db.expect_error(
        "CREATE POLICY big ON events USING (v > 1); ALTER TABLE events ENABLE ROW LEVEL SECURITY",
        "0A000",
        "row",
    );
}
