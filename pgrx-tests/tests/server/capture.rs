//! Every way of writing to a table.

use crate::fixtures::*;
use std::io::Write;
use strata_server_tests::{Session, database, database_on, start_server};

fn on_both_kinds_of_table(test: fn(&mut Session)) {
    test(&mut hourly());
    test(&mut partitioned_hourly());
}

#[test]
fn plain_statements() {
    on_both_kinds_of_table(|db| {
        db.change("INSERT INTO events (ts, k, v) VALUES ('2024-01-03 04:05', 'new', 7), ('2001-01-01', 'a', 1), (NULL, 'a', 1)");
        db.change("UPDATE events SET v = NULL WHERE id = 10");
        db.change("UPDATE events SET ts = ts + interval '3 days 5 hours' WHERE id % 100 = 0");
        db.change("UPDATE events SET ts = CASE WHEN ts IS NULL THEN timestamptz '2024-01-05' END WHERE ts IS NULL OR id = 3");
        db.change("WITH moved AS (DELETE FROM events WHERE id % 7 = 0 RETURNING *) INSERT INTO events (ts, k) SELECT ts - interval '1 day', k FROM moved");
        db.change("TRUNCATE events");
        db.change(FILL);
    });
}

#[test]
fn copy() {
    on_both_kinds_of_table(|db| {
        let mut input = db.client.copy_in("COPY events (ts, k, v) FROM STDIN").unwrap();
        (0..3_000).for_each(|row| {
            writeln!(input, "2024-01-0{} {}:00\tz\t1", row % 9 + 1, row % 5).unwrap()
        });
        input.finish().unwrap();
        assert_eq!(db.status("hourly", "pending_buckets"), "45");
        db.change("");
    });
}

#[test]
fn on_conflict_and_before_triggers() {
    on_both_kinds_of_table(|db| {
        db.run("CREATE UNIQUE INDEX ON events (ts, k)");
        db.change("INSERT INTO events (ts, k, v) VALUES ('2024-01-01 00:10', 'a', 500) ON CONFLICT (ts, k) DO UPDATE SET v = excluded.v");
        db.run(
            "CREATE FUNCTION shift() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.ts := NEW.ts + interval '121 min'; RETURN NEW; END $$;
             CREATE TRIGGER shift BEFORE INSERT OR UPDATE ON events FOR EACH ROW EXECUTE FUNCTION shift()",
        );
        db.change("INSERT INTO events (ts, k, v) VALUES ('2024-01-02 01:00', 'a', 9)");
        db.change("UPDATE events SET note = 'only the trigger touches the time' WHERE id = 2");
    });
}

#[test]
fn foreign_key_cascades() {
    on_both_kinds_of_table(|db| {
        db.run(
            "CREATE TABLE keys (k text PRIMARY KEY); INSERT INTO keys VALUES ('a'), ('b'), ('c')",
        );
        db.run("ALTER TABLE events ADD FOREIGN KEY (k) REFERENCES keys ON DELETE CASCADE ON UPDATE CASCADE");
        db.change("UPDATE keys SET k = 'z' WHERE k = 'a'");
        db.change("DELETE FROM keys WHERE k = 'b'");
        db.change("TRUNCATE keys CASCADE");
    });
}

#[test]
fn replica_role_and_disabled_triggers() {
    on_both_kinds_of_table(|db| {
        db.change("SET session_replication_role = replica; DELETE FROM events WHERE id = 1");
        db.run("ALTER TABLE events DISABLE TRIGGER ALL");
        assert!(db.notices().contains("stay enabled"));
        db.change("DELETE FROM events WHERE id = 20");
        db.change("ALTER TABLE events ENABLE TRIGGER ALL; DELETE FROM events WHERE id = 30");
        db.change("TRUNCATE events");
    });
}

#[test]
fn a_dropped_trigger_leaves_the_rollup_live_until_it_is_repaired() {
    on_both_kinds_of_table(|db| {
        stack(db, "daily", "hourly", "time_bucket('1 day', ts)");
        for sabotage in [
            "DROP TRIGGER strata_1_delete_0 ON events",
            "ALTER TRIGGER strata_1_delete_0 ON events RENAME TO mine",
        ] {
            db.run(sabotage);
            assert!(db.notices().contains("REFRESH MATERIALIZED VIEW public.hourly"));
            assert!(db.status("hourly", "last_error").contains("incomplete"));
            db.change("DELETE FROM events WHERE id = (SELECT min(id) FROM events)");
            assert_eq!(db.status("hourly", "last_error"), "");
            db.change("DELETE FROM events WHERE id = (SELECT max(id) FROM events)");
        }
    });
}

#[test]
fn savepoints_and_refreshes_in_the_writers_transaction() {
    on_both_kinds_of_table(|db| {
        db.run("BEGIN; DELETE FROM events WHERE id = 1; SAVEPOINT first; DELETE FROM events WHERE id = 100");
        db.refresh_all();
        assert_eq!(db.status("hourly", "pending_buckets"), "0");
        db.check();
        db.run("ROLLBACK TO first");
        db.check();
        db.change("COMMIT");
        db.run("BEGIN; DELETE FROM events WHERE id = 200; CALL refresh_continuous_aggregate('hourly'); DELETE FROM events WHERE id = 201");
        db.check();
        db.change("COMMIT");
    });
}

#[test]
fn two_phase_commit_across_a_refresh() {
    let mut db = hourly();
    let name = &db.database.clone();
    db.run(&format!("BEGIN; INSERT INTO events (ts, v) VALUES ('2024-01-02', 1), ('2024-02-01', 1); PREPARE TRANSACTION '{name}'"));
    db.change("INSERT INTO events (ts, v) VALUES ('2024-03-01', 1)");
    db.change(&format!("COMMIT PREPARED '{name}'"));
}

#[test]
fn other_triggers_see_the_rows_written_so_far() {
    let mut db = hourly();
    db.run(
        "CREATE FUNCTION compare() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN ASSERT (SELECT sum(n) FROM hourly) = (SELECT count(*) FROM (TABLE events LIMIT 1e9) AS unrouted); RETURN coalesce(NEW, OLD); END $$;
         CREATE TRIGGER a_before BEFORE INSERT OR DELETE ON events FOR EACH ROW EXECUTE FUNCTION compare();
         CREATE TRIGGER a_after AFTER INSERT OR DELETE ON events FOR EACH ROW EXECUTE FUNCTION compare()",
    );
    db.change("INSERT INTO events (ts) SELECT ts FROM events WHERE id % 200 = 0; DELETE FROM events WHERE id % 300 = 1");
}

#[test]
fn a_deferred_trigger_that_writes_at_commit() {
    let mut db = hourly();
    db.run(
        "CREATE TABLE inbox (ts timestamptz);
         CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO events (ts) VALUES (NEW.ts); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER late AFTER INSERT ON inbox INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pass_on()",
    );
    db.change("INSERT INTO inbox VALUES ('2024-01-04')");
}

#[test]
fn only_what_matters_is_invalidated() {
    let mut db = events();
    db.run("CREATE TABLE names (k text, name text, visits integer); INSERT INTO names VALUES ('a', 'Alpha', 0)");
    db.rollup("named", "SELECT time_bucket('1 hour', ts), name, sum(v) FROM events LEFT JOIN names USING (k) GROUP BY 1, 2");
    db.run("UPDATE names SET visits = 1, name = name; UPDATE events SET note = 'x', v = v; INSERT INTO events (ts) VALUES ('2024-01-11')");
    db.expect("SELECT count(*) FROM strata_internal.invalidation", "0");
    db.run("UPDATE events SET v = 0 WHERE id IN (1, 2, 1440)");
    assert_eq!(db.status("named", "pending_buckets"), "2");
    for change in [
        "UPDATE names SET name = 'First'",
        "INSERT INTO names VALUES ('a', 'Twin')",
        "DELETE FROM names WHERE name = 'Twin'",
        "TRUNCATE names",
    ] {
        db.change(change);
    }
}

#[test]
fn very_many_scattered_changes() {
    for index in ["CREATE INDEX ON t (n)", ""] {
        let mut db = database();
        db.run(&format!(
            "CREATE TABLE t AS SELECT generate_series(1, 20000) AS n, 1 AS v; {index}"
        ));
        db.rollup("each", "SELECT time_bucket(1, n), sum(v) FROM t GROUP BY 1");
        db.change("UPDATE t SET v = 2 WHERE n % 2 = 0");
    }
}

#[test]
fn a_replaced_function_or_a_renamed_label_recomputes_everything() {
    let mut db = events();
    db.run("CREATE FUNCTION weight(v integer) RETURNS integer IMMUTABLE RETURN v; CREATE TYPE mood AS ENUM ('up'); ALTER TABLE events ADD m mood DEFAULT 'up'");
    db.rollup(
        "weighted",
        "SELECT time_bucket('1 day', ts), sum(weight(v)), uniq_state(m) FROM events GROUP BY 1",
    );
    db.change(
        "CREATE OR REPLACE FUNCTION weight(v integer) RETURNS integer IMMUTABLE RETURN 2 * v",
    );
    db.change("ALTER TYPE mood RENAME VALUE 'up' TO 'high'");
    db.run("ALTER TYPE mood ADD VALUE 'low'");
    assert_eq!(db.status("weighted", "pending_buckets"), "0");
    db.expect_error("ALTER FUNCTION weight VOLATILE", "0A000", "not immutable");
}

#[test]
fn a_generated_column_that_is_rewritten() {
    let mut db = events();
    db.run("ALTER TABLE events ADD twice integer GENERATED ALWAYS AS (2 * v) STORED");
    db.rollup("doubled", "SELECT time_bucket('1 day', ts), sum(twice) FROM events GROUP BY 1");
    db.change("UPDATE events SET v = 0 WHERE id = 7");
    db.change("ALTER TABLE events ALTER ts TYPE timestamptz USING ts + interval '1 day'");
    let can_set_expression =
        db.value("SELECT current_setting('server_version_num')::integer >= 170000") == "t";
    db.change(match can_set_expression {
        true => "ALTER TABLE events ALTER twice SET EXPRESSION AS (3 * v)",
        false => "ALTER TABLE events ALTER note TYPE integer USING v",
    });
}

#[test]
fn rows_from_a_subscription() {
    let server = start_server(&["strata.worker = off", "wal_level = logical"]);
    let (mut publisher, mut subscriber) = (database_on(&server), database_on(&server));
    create_events(&mut publisher);
    publisher.run(
        "ALTER TABLE events ADD PRIMARY KEY (id); CREATE PUBLICATION changes FOR TABLE events",
    );
    publisher.run("SELECT pg_create_logical_replication_slot('changes', 'pgoutput')");
    create_events(&mut subscriber);
    subscriber.run("ALTER TABLE events ADD PRIMARY KEY (id)");
    subscriber.rollup("hourly", HOURLY);
    subscriber.change("DELETE FROM events");
    let address =
        format!("host={} user=postgres dbname={}", server.folder().display(), publisher.database);
    subscriber.run(&format!("CREATE SUBSCRIPTION changes CONNECTION '{address}' PUBLICATION changes WITH (create_slot = false)"));
    subscriber.wait_for("SELECT count(*) FROM events", "1440");
    subscriber.change("");
    publisher.run("UPDATE events SET v = 0 WHERE id = 5; DELETE FROM events WHERE id = 500");
    subscriber.wait_for("SELECT count(*) FROM events", "1439");
    subscriber.change("");
}

#[test]
fn a_publication_of_all_tables_does_not_break_a_refresh() {
    let mut db = hourly();
    db.run("ALTER TABLE events ADD PRIMARY KEY (id); CREATE PUBLICATION everything FOR ALL TABLES");
    db.change("DELETE FROM events WHERE id = 1");
    db.run("DROP MATERIALIZED VIEW hourly");
}

#[test]
fn a_changed_row_type_recomputes_everything() {
    let mut db = events();
    db.run("CREATE TYPE inner_part AS (a integer); CREATE TABLE shape (i inner_part); ALTER TABLE events ADD x shape; UPDATE events SET x = '(\"(1)\")'");
    db.rollup(
        "shapes",
        "SELECT time_bucket('1 day', ts), max(to_jsonb(x)::text) FROM events GROUP BY 1",
    );
    for ddl in [
        "ALTER TYPE inner_part RENAME ATTRIBUTE a TO z",
        "ALTER TYPE inner_part ADD ATTRIBUTE b text",
        "ALTER TABLE shape ADD j text",
        "ALTER TABLE shape RENAME i TO k",
    ] {
        db.change(ddl);
    }
    db.run("ALTER TABLE events ADD unrelated text; ALTER TABLE events RENAME note TO remark");
    assert_eq!(db.status("shapes", "pending_buckets"), "0");
}

#[test]
fn a_row_type_in_a_key_keeps_its_columns() {
    let mut db = events();
    db.run(
        "CREATE DOMAIN zone AS text; CREATE TYPE place AS (k text, z zone); CREATE TABLE route (stops place[]);
         ALTER TABLE events ADD x route; UPDATE events SET x = ROW(ARRAY[(k, 'z')::place]);
         CREATE TYPE pair AS (a integer); CREATE TABLE totals (k pair, n bigint); SELECT strata.create_aggregating_table('totals', '{k}', '{\"n\": \"sum\"}')",
    );
    db.rollup("routes", "SELECT time_bucket('1 day', ts), x, count(*) FROM events GROUP BY 1, 2");
    for ddl in [
        "ALTER TYPE place ADD ATTRIBUTE more text",
        "ALTER TYPE place DROP ATTRIBUTE k",
        "ALTER TABLE route ADD more text",
        "DROP DOMAIN zone CASCADE",
        "ALTER TYPE pair ADD ATTRIBUTE b integer",
    ] {
        db.expect_error(ddl, "0A000", "cannot gain or lose a column");
    }
    db.change("ALTER TYPE place RENAME ATTRIBUTE k TO name; ALTER TABLE events ADD unrelated place; ALTER TABLE events DROP unrelated");
    db.run("DROP MATERIALIZED VIEW routes; ALTER TYPE place ADD ATTRIBUTE more text");
}
