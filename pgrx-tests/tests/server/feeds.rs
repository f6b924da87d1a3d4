//! Feeds.

use crate::fixtures::*;
use strata_server_tests::{Session, database, database_on, output};

pub const BY_HOUR: &str = "SELECT time_bucket('1 hour', ts) AS bucket, k, count(*) AS n, sum(v) AS total, max(v) AS top, uniq_state(v) AS kinds FROM events GROUP BY 1, 2";

pub fn create_target(db: &mut Session, name: &str) {
    db.run(&format!(
        "CREATE TABLE {name} (top integer, bucket timestamptz, k text, n bigint, total bigint, kinds strata.uniq_partial);
         SELECT strata.create_aggregating_table('{name}', '{{bucket, k}}', '{{\"top\": \"max\", \"*\": \"sum\"}}')"
    ));
}

pub fn feed(name: &str, target: &str, query: &str) -> String {
    format!("SELECT strata.create_feed('{name}', '{target}', $${query}$$)")
}

pub fn cascade(source: &str, width: &str) -> String {
    format!(
        "SELECT time_bucket('{width}', bucket) AS bucket, k, sum(n) AS n, sum_merge_state(total) AS total, max(top) AS top, uniq_merge_state(kinds) AS kinds FROM {source} GROUP BY 1, 2"
    )
}

/// The target must equal `BY_HOUR` at `width` on `rows`.
pub fn must_count(db: &mut Session, target: &str, width: &str, rows: &str) {
    let oracle =
        BY_HOUR.replace("1 hour", width).replace("uniq_state", "uniq").replace("events", rows);
    db.must_equal(
        &format!("(SELECT bucket, k, n, total, top, uniq_value(kinds) FROM {target})"),
        &oracle,
    );
}

fn fed(is_partitioned: bool) -> Session {
    let mut db = database();
    if is_partitioned {
        create_partitioned_events(&mut db)
    } else {
        create_events(&mut db)
    }
    create_target(&mut db, "hours");
    db.run(&feed("by_hour", "hours", BY_HOUR));
    must_count(&mut db, "hours", "1 hour", "events");
    db
}

#[test]
fn every_way_to_insert_is_counted_once() {
    let mut db = fed(true);
    db.run("CREATE TABLE later (note text, v integer, k text, ts timestamptz, id bigint NOT NULL); ALTER TABLE events ATTACH PARTITION later FOR VALUES FROM ('2025-01-01') TO ('2026-01-01')");
    db.run("CREATE UNIQUE INDEX ON events (ts, id)");
    for insert in [
        FILL,
        "INSERT INTO events_2 (id, ts, k, v) VALUES (0, '2024-01-02', 'direct', 1)",
        "INSERT INTO later VALUES ('', 2, 'direct', '2025-05-05', 0); INSERT INTO events (ts, v) VALUES ('2025-05-05', 3), (NULL, 4)",
        "COPY events (ts, k, v) FROM PROGRAM 'printf \"2024-01-03,copy,5\\n2025-02-02,copy,6\\n\"' (FORMAT csv)",
        "MERGE INTO events USING (VALUES (1), (-1)) AS given (id) ON events.id = given.id WHEN NOT MATCHED THEN INSERT (ts, v) VALUES ('2024-01-04', 7)",
        "INSERT INTO events (id, ts, v) VALUES (1, '2024-01-01', 8), (-5, '2024-01-01', 9) ON CONFLICT DO NOTHING",
        "WITH one AS (INSERT INTO events (ts, v) VALUES ('2024-01-05', 1) RETURNING ts) INSERT INTO events (ts, v) SELECT ts, 2 FROM one",
        "BEGIN; INSERT INTO events (v) VALUES (1); SAVEPOINT s; INSERT INTO events (v) VALUES (2); ROLLBACK TO s; COMMIT",
        "DO $$ BEGIN INSERT INTO events (v) SELECT 9 / n FROM generate_series(-3, 3) AS n; EXCEPTION WHEN OTHERS THEN INSERT INTO events (v) VALUES (3); END $$",
        "BEGIN; INSERT INTO events (v) VALUES (1); PREPARE TRANSACTION 'feed'",
        "COMMIT PREPARED 'feed'",
        "SET work_mem = '64kB'; INSERT INTO events (ts, k, v) SELECT '2024-01-06', repeat('x', n % 50), n % 9 FROM generate_series(1, 30000) AS n",
    ] {
        db.run(insert);
        db.check();
    }
    assert_eq!(db.notices(), "");
}

#[test]
fn a_statement_gives_one_partial_row_for_each_group() {
    let mut db = fed(true);
    db.run(&format!("SELECT strata.merge_now('hours'); {FILL}"));
    db.expect("SELECT stored_rows, pending_rows FROM strata.aggregating_tables", "960|960");
}

#[test]
fn updates_and_deletes_warn_and_a_moved_row_is_no_insert() {
    let mut db = fed(true);
    db.run("CREATE TABLE inserted AS TABLE events");
    must_count(&mut db, "hours", "1 hour", "inserted");
    for change in [
        "UPDATE events SET v = 0",
        "UPDATE events SET ts = ts + interval '1 day'",
        "DELETE FROM events WHERE k = 'a'",
        "INSERT INTO inserted (id, ts) VALUES (0, '2024-01-01');
         MERGE INTO events USING (VALUES (1), (-1)) AS given (id) ON events.id = given.id WHEN MATCHED THEN UPDATE SET ts = '2024-01-09' WHEN NOT MATCHED THEN INSERT (ts) VALUES ('2024-01-01')",
    ] {
        db.run(change);
        let warning = db.notices();
        assert!(warning.lines().count() == 1 && warning.contains("\"hours\" keeps the old rows") && warning.contains("rollup"), "{warning}");
        db.check();
    }
}

#[test]
fn sources_share_a_target_and_targets_cascade() {
    let mut db = fed(false);
    db.run("CREATE TABLE mobile (at timestamptz, screen integer, ms integer); CREATE TABLE screens AS SELECT 1 AS screen, 'a' AS name; CREATE TABLE copy (LIKE mobile)");
    db.run(&feed("mobile", "hours", "SELECT max(ms) AS top, name AS k, time_bucket('1 hour', at) AS bucket, count(*) AS n, sum(ms) AS total, uniq_state(ms) AS kinds FROM mobile JOIN screens USING (screen) GROUP BY 2, 3"));
    db.run("SELECT strata.create_stream('mobile')");
    let both = "(SELECT ts, k, v FROM events UNION ALL SELECT at, name, ms FROM copy JOIN screens USING (screen)) AS rows";
    must_count(&mut db, "hours", "1 hour", both);
    for (target, source, width) in [("days", "hours", "1 day"), ("months", "days", "1 month")] {
        create_target(&mut db, target);
        db.run(&feed(target, target, &cascade(source, width)));
        must_count(&mut db, target, width, both);
    }
    db.run(&format!("{FILL}; WITH sent AS (INSERT INTO mobile VALUES ('2024-01-01', 1, 77), ('2024-03-01', 1, 1), (now(), 2, 1) RETURNING *) INSERT INTO copy TABLE sent"));
    db.check();
    db.expect("SELECT count(*), (SELECT count(*) FROM copy) FROM mobile", "0|3");
    db.expect_error(&feed("back", "hours", &cascade("months", "1 month")), "42P17", "cycle");
    db.expect_error(&feed("itself", "days", &cascade("days", "1 day")), "42P17", "cycle");
    db.expect(
        "SELECT name, source, target FROM strata.feeds ORDER BY 1",
        "by_hour|events|hours\ndays|hours|days\nmobile|mobile|hours\nmonths|days|months",
    );
}

#[test]
fn a_backfill_counts_each_row_once_while_writers_go_on() {
    for (is_partitioned, moves) in [(false, false), (true, false), (true, true)] {
        let mut db = database();
        if is_partitioned {
            create_partitioned_events(&mut db)
        } else {
            create_events(&mut db)
        }
        db.run("VACUUM events");
        create_target(&mut db, "hours");
        create_pause_function(&mut db);
        let mut slow = db.another();
        slow.run(&format!("BEGIN; {}", insert_at("2024-01-02", "slow", 1)));
        db.run("SELECT pg_advisory_lock(1)");
        let creating = db.another().start_blocked(&feed(
            "by_hour",
            "hours",
            &BY_HOUR.replace("sum(v)", "sum(public.pause(v))"),
        ));
        db.run(&format!(
            "SET lock_timeout = 1; {FILL}; UPDATE events SET note = 'changed' WHERE v = 3"
        ));
        db.run(&format!("BEGIN; {FILL}; ROLLBACK"));
        if moves {
            db.run("UPDATE events SET ts = '2024-01-09' WHERE v = 4");
        }
        db.run("RESET lock_timeout; SELECT pg_advisory_unlock(1)");
        slow.run(&format!("{}; COMMIT", insert_at("2024-01-03", "slow", 1)));
        creating.join().unwrap();
        db.run(FILL);
        must_count(&mut db, "hours", "1 hour", "events");
        db.check();
    }
}

#[test]
fn without_a_backfill_it_starts_from_now() {
    let mut db = events();
    create_target(&mut db, "hours");
    db.run(&format!(
        "SELECT strata.create_feed('f', 'hours', $${BY_HOUR}$$, backfill => false); {}",
        insert_at("2024-01-01", "a", 1)
    ));
    db.run(&format!("SELECT strata.drop_feed('f'); {FILL}"));
    db.expect("SELECT sum(n), (SELECT count(*) FROM pg_trigger WHERE tgrelid = 'events'::regclass) FROM hours", "1|0");
    db.expect_error("SELECT strata.drop_feed('f')", "42704", "strata.feeds");
}

#[test]
fn it_runs_as_its_owner_and_believes_only_its_trigger() {
    let mut db = events();
    let (owner, writer) = (db.new_role(), db.new_role());
    db.run(&format!("GRANT CREATE ON SCHEMA public TO {owner}, {writer}; GRANT INSERT ON events TO {writer}; SET ROLE {owner}"));
    create_target(&mut db, "hours");
    let create = feed(
        "f",
        "hours",
        "SELECT ts AS bucket, current_user::text AS k, v AS n FROM events WHERE v > 50",
    );
    db.expect_error(&create, "42501", "TRIGGER");
    db.expect_error(
        &format!(
            "RESET ROLE; GRANT TRIGGER ON events TO {owner}; SET ROLE {owner}; {}",
            create.replace("$$)", "$$, false)")
        ),
        "42501",
        "events",
    );
    db.run(&format!("RESET ROLE; GRANT SELECT, TRIGGER ON events TO {owner}; SET ROLE {owner}; {create}; SET ROLE {writer}"));
    db.run(&insert_at("2024-01-01", "a", 60));
    db.expect_error("SELECT strata.drop_feed('f')", "42501", "owner");
    let view = db.value("SELECT oid::regclass FROM pg_class WHERE relname ~ '^feed_\\d+$'");
    db.run(&format!(
        "CREATE TABLE own (ts timestamptz, v integer);
         CREATE TRIGGER forged AFTER INSERT ON own FOR EACH ROW WHEN (strata_internal.note_for_feed('{view}', NEW.tableoid, NEW.ts, NEW.v))
             EXECUTE FUNCTION strata_internal.run_feeds('{}');
         INSERT INTO own VALUES (now(), 99); SELECT strata_internal.note_for_feed('{view}', 'events'::regclass::oid, now(), 99)",
        view.rsplit('_').next().unwrap()
    ));
    db.expect("RESET ROLE; SELECT k, n FROM hours", &format!("{owner}|60"));
}

#[test]
fn rows_from_a_subscription_are_fed() {
    let mut publisher = events();
    let mut db = database_on(&publisher.server);
    create_events(&mut db);
    create_target(&mut db, "hours");
    db.run(&format!("TRUNCATE events; {}", feed("by_hour", "hours", BY_HOUR)));
    must_count(&mut db, "hours", "1 hour", "events");
    let slot = &db.database.clone();
    publisher.run("CREATE PUBLICATION all_events FOR TABLE events");
    publisher.run(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    let connection = format!(
        "host={} port={} user={} dbname={}",
        db.server.folder().display(),
        db.another().value("SHOW port"),
        db.another().value("SELECT current_user"),
        publisher.database
    );
    db.run(&format!("CREATE SUBSCRIPTION {slot} CONNECTION '{connection}' PUBLICATION all_events WITH (create_slot = false)"));
    db.wait_for("SELECT sum(n) FROM hours", "1440");
    publisher.run(&format!(
        "{}; {}",
        insert_at("2024-01-01", "a", 1),
        insert_at("2024-01-02", "a", 1)
    ));
    db.wait_for("SELECT sum(n) FROM hours", "1442");
    db.check();
    db.run(&format!("DROP SUBSCRIPTION {slot}"));
}

#[test]
fn it_follows_ddl_on_both_ends() {
    let mut db = fed(true);
    create_target(&mut db, "days");
    db.run(&feed("by_day", "days", &cascade("hours", "1 day").replace(" max(top) AS top,", "")));
    db.expect_error("SELECT strata.drop_column('hours', 'total')", "2BP01", "feed \"by_day\"");
    db.run("ALTER TABLE events RENAME v TO value; ALTER TABLE hours RENAME total TO amount; SELECT strata.drop_column('hours', 'top')");
    db.run("SELECT strata.add_merged_column('hours', 'top', 'text', 'max'); INSERT INTO events (ts, value) VALUES ('2030-01-01', 5)");
    db.expect("SELECT amount, hours.top, total FROM hours JOIN days USING (bucket) WHERE bucket = '2030-01-01'", "5||5");
    let trigger = db.value("SELECT min(tgname) FROM pg_trigger WHERE tgrelid = 'events'::regclass");
    db.expect_error(&format!("DROP TRIGGER {trigger} ON events"), "2BP01", "by_hour");
    db.expect_error("DROP TABLE hours", "2BP01", "feed by_day");
    db.run("DROP TABLE events_3; DROP TABLE hours CASCADE; INSERT INTO events (ts) VALUES (now())");
    db.expect("SELECT (SELECT count(*) FROM strata_internal.feed), (SELECT count(*) FROM pg_trigger WHERE tgrelid = 'events'::regclass), sum(n) FROM days", "0|0|1441");
}

#[test]
fn a_feed_that_could_not_be_merged_is_refused() {
    let mut db = fed(false);
    create_target(&mut db, "days");
    let with = |column: &str| format!("SELECT ts AS bucket, k, {column} FROM events GROUP BY 1, 2");
    let on_hours = |column: &str, rest: &str| {
        format!("SELECT bucket, k, {column} FROM hours {rest} GROUP BY 1, 2")
    };
    for (query, code, words) in [
        (with("quantile_state(v) AS kinds"), "42804", "uniq_state"),
        (with("uniq(v) AS kinds"), "42804", "uniq_state"),
        (with("uniq_state(v) AS n"), "42804", "uniq_partial"),
        (with("avg(v) AS n"), "42804", "merges by sum"),
        (with("count(DISTINCT v) AS n"), "42804", "DISTINCT"),
        (with("sum(v) AS top"), "42804", "merges by max"),
        (with("max(k) AS top"), "42804", "top"),
        (with("sum(v) / count(*) AS n"), "42804", "an expression"),
        (with("-max(v) AS top"), "42804", "an expression"),
        (on_hours("sum(1) AS n", ""), "0A000", "partial rows"),
        (on_hours("sum(n * n) AS n", ""), "0A000", "partial rows"),
        ("SELECT bucket, k, top AS n FROM hours".into(), "0A000", "partial rows"),
        (with("count(*)"), "42703", "\"count\""),
        (with("count(*) AS n") + " HAVING count(*) > 1", "0A000", "HAVING"),
        (with("count(*) AS n") + " LIMIT 1", "0A000", "LIMIT"),
        ("SELECT k, count(*) AS n FROM events GROUP BY 1".into(), "22023", "\"bucket\""),
        ("SELECT now() AS bucket, 'a' AS k".into(), "0A000", "FROM"),
        ("DELETE FROM events".into(), "0A000", "one SELECT"),
        (on_hours("count(*) AS n", ""), "0A000", "partial rows"),
        (on_hours("max(n) AS top", ""), "0A000", "partial rows"),
        (on_hours("sum(n) AS n", "WHERE total > 5"), "0A000", "\"total\""),
    ] {
        db.expect_error(&feed("bad", "days", &query), code, words);
    }
    db.run(&feed("scaled", "days", &with("2 * coalesce(sum(v), 0) - count(*) AS n")));
    db.run(&feed("copied", "days", "SELECT bucket, k, n, top, kinds FROM hours"));
    db.expect_error(&feed("by_hour", "days", BY_HOUR), "42710", "already exists");
    db.expect_error(&feed("bad", "events", BY_HOUR), "42809", "not an aggregating table");
    db.run(&format!(
        "SELECT strata.add_merged_column('days', 'latest', 'strata.arg_max_partial'); {}",
        feed("good", "days", &with("arg_max_state(v, ts) AS latest"))
    ));
    db.expect_error(
        &feed("bad", "days", &with("arg_max_state(k, ts) AS latest")),
        "42804",
        "\"good\"",
    );
}

#[test]
fn the_example_runs() {
    let mut db = database();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/endpoint_stats.sql");
    output(db.server.client("psql", &db.database).args(["--no-psqlrc", "--file", example]))
        .unwrap();
    db.expect(
        "SELECT platform, sum(requests) FROM traffic.stats_1d GROUP BY 1 ORDER BY 1",
        "mobile|20000\nweb|30001",
    );
}

#[test]
fn a_moved_row_that_is_dropped_hides_no_insert() {
    let mut db = fed(true);
    db.run(
        "CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
         CREATE TRIGGER skip BEFORE INSERT ON events_9 FOR EACH ROW EXECUTE FUNCTION skip();
         WITH moved AS (UPDATE events SET ts = '2024-01-09' WHERE id = 1 RETURNING id) INSERT INTO events (ts) SELECT '2024-01-02' FROM moved HAVING count(*) = 0",
    );
    db.expect("SELECT sum(n) FROM hours", "1441");
}

#[test]
fn later_ddl_lets_no_row_past_a_feed() {
    let mut db = fed(false);
    db.expect_error("CREATE TABLE child () INHERITS (events)", "0A000", "inheritance");
    db.expect_error("CREATE UNIQUE INDEX ON hours (n, bucket)", "0A000", "unique");
    db.run(&format!("ALTER TABLE events DISABLE TRIGGER USER; ALTER TABLE events ENABLE TRIGGER USER; SET session_replication_role = replica; {FILL}"));
    db.check();
}
