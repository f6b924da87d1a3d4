//! CREATE, ALTER and DROP.

use crate::fixtures::*;
use strata_server_tests::{database, empty_database_on};

const OBJECTS: &str = "SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_trigger), (SELECT count(*) FROM pg_type),
    (SELECT count(*) FROM pg_depend), (SELECT count(*) FROM strata_internal.rollup), (SELECT count(*) FROM strata_internal.job),
    (SELECT count(*) FROM strata_internal.job_run), (SELECT count(*) FROM strata_internal.member),
    (SELECT count(*) FROM strata_internal.invalidation), (SELECT count(*) FROM strata_internal.restructuring)";

#[test]
fn create_stores_all_rows_in_a_hypertable() {
    let mut db = hourly();
    db.check();
    assert_eq!(
        db.status("hourly", "watermark, pending_buckets, source"),
        "2024-01-10 23:50:00.000001+00|0|events"
    );
    let storage = db.status("hourly", "storage");
    db.expect(&format!("SELECT sum(n), count(*) = count(DISTINCT (bucket, k)), bool_or(k IS NULL) FROM {storage}"), "1440|t|t");
    db.expect(&format!("SELECT relkind FROM pg_class WHERE oid = '{storage}'::regclass"), "p");
}

#[test]
fn every_allowed_construct_stays_exact() {
    let mut db = events();
    db.run(
        "CREATE TABLE names (k text PRIMARY KEY, name text COLLATE \"POSIX\", weight numeric(5, 2));
         INSERT INTO names VALUES ('a', 'Alpha', 1.5), ('b', 'Beta', 2);
         CREATE AGGREGATE product(numeric) (SFUNC = numeric_mul, STYPE = numeric)",
    );
    let queries = [
        "SELECT time_bucket('1 day', ts), upper(k) || v % 2 AS key, sum(v) / count(*) + 1 AS mean FROM events WHERE v <> 7 GROUP BY 1, 2 HAVING sum(v) > 400",
        "SELECT time_bucket('1 day', ts), count(DISTINCT k), count(*) FILTER (WHERE v > 9) AS big, product(v % 2 + 1) FROM events GROUP BY 1",
        "SELECT time_bucket('1 day', ts), percentile_disc(0.5) WITHIN GROUP (ORDER BY v), rank(9) WITHIN GROUP (ORDER BY v),
                string_agg(k, '' ORDER BY id), jsonb_agg(v ORDER BY id) FROM events GROUP BY 1 ORDER BY max(v)",
        "SELECT sum(v) FROM events GROUP BY k, time_bucket('1 day', ts)",
        "SELECT k, extract(epoch FROM time_bucket('1 day', ts)) AS day FROM events GROUP BY time_bucket('1 day', ts), k",
        "SELECT time_bucket(ts => ts, bucket_width => interval '1 hour' * 6) AS bucket, time_bucket(10, v) AS bin, count(*) FROM events GROUP BY 1, 2",
        "SELECT time_bucket('1 day', ts), name, sum(v * weight) FROM events JOIN names USING (k) GROUP BY 1, names.k",
        "SELECT time_bucket('1 day', ts), name, count(*) FROM names RIGHT JOIN events ON names.k = events.k GROUP BY 1, 2",
        "SELECT time_bucket('1 day', e.ts), count(previous.v) FROM events e LEFT JOIN events previous ON previous.id = e.id - 200 GROUP BY 1",
        "SELECT time_bucket('1 day', ts), count(*) FROM events, names GROUP BY 1",
    ];
    for (number, query) in queries.iter().enumerate() {
        db.rollup(&format!("rollup_{number}"), query);
    }
    db.change("UPDATE events SET v = v + 20, k = 'a' WHERE id % 97 = 0");
    db.change("DELETE FROM events WHERE id BETWEEN 300 AND 500");
    db.change("INSERT INTO names VALUES ('c', 'Gamma', 3)");
    db.expect("SELECT count(*) FROM strata.rollups, strata.verify(rollup)", "0");
    db.expect(
        "SELECT format_type(atttypid, atttypmod), attcollation::regcollation FROM pg_attribute WHERE attrelid = 'rollup_6'::regclass AND attnum = 2",
        "text|\"POSIX\"",
    );
}

#[test]
fn names_stay_text() {
    let mut db = database();
    db.run(
        r#"CREATE SCHEMA "Odd; 'schema'"; SET search_path = "Odd; 'schema'", public;
           CREATE TABLE "t"" --" ("When?" date, "$1 %s" text, from_storage integer); CREATE INDEX ON "t"" --" ("When?");
           INSERT INTO "t"" --" VALUES ('2024-01-01', 'é', 1), ('2024-02-01', '''', 2)"#,
    );
    db.rollup(r#""Größe""""#, r#"SELECT time_bucket('1 week', "When?") AS "select", "$1 %s", sum(from_storage) AS strata_rows, 1 AS c1 FROM "t"" --" GROUP BY 1, 2"#);
    db.change(r#"UPDATE "t"" --" SET from_storage = 5"#);
    db.expect(r#"SELECT count(*) FROM strata.verify('"Größe"""')"#, "0");
    db.run(r#"CREATE INDEX ON "Größe""" (strata_rows); DROP MATERIALIZED VIEW "Größe""""#);
}

#[test]
fn it_works_in_another_schema_and_encoding() {
    let mut db = empty_database_on(&database().server, "ENCODING LATIN1");
    db.run("CREATE SCHEMA tools; CREATE EXTENSION pg_strata SCHEMA tools; CREATE TABLE größe (ä integer); INSERT INTO größe VALUES (1), (25)");
    db.rollup("maß", "SELECT tools.time_bucket(10, ä) AS ö, tools.uniq(ä) FROM größe GROUP BY 1");
    db.change("INSERT INTO größe VALUES (2)");
    assert_eq!(
        db.value("SELECT tools.uniq_state(text 'é')"),
        database().value("SELECT uniq_state(text 'é')")
    );
}

#[test]
fn it_can_be_installed_into_the_schema_strata() {
    let mut db = empty_database_on(&database().server, "");
    db.run("CREATE SCHEMA strata; CREATE EXTENSION pg_strata SCHEMA strata; SET search_path = public, strata");
    create_events(&mut db);
    db.rollup("hourly", HOURLY);
    db.change("DELETE FROM events WHERE id = 1");
}

#[test]
fn options_work_in_any_spelling() {
    let mut db = events();
    db.run(&format!("CREATE MATERIALIZED VIEW a (b, key) WITH (TimescaleDB.continuous = 'yes', tsdb.chunk_interval = 'P2D', strata.create_group_indexes = 0) AS {HOURLY}"));
    let storage = db.status("a", "storage");
    db.expect(
        &format!("SELECT count(*) FROM pg_inherits WHERE inhparent = '{storage}'::regclass"),
        "5",
    );
    db.expect(
        &format!("SELECT count(*) FROM pg_index WHERE indrelid = '{storage}'::regclass"),
        "1",
    );
    db.expect("SELECT count(b), count(key) FROM a", "960|720");

    db.run(&format!(r#"SELECT strata.create_rollup('public."B"', $${HOURLY};$$, '{{"strata.materialized_only": "on", "chunk_interval": "1 mon"}}')"#));
    assert_eq!(db.status("\"B\"", "materialized_only"), "t");
    db.expect("SELECT sum(n) FROM \"B\"", "1440");

    db.run(&format!(
        "CREATE MATERIALIZED VIEW IF NOT EXISTS a WITH (strata.continuous) AS {HOURLY}"
    ));
    assert!(db.notices().contains("already exists, skipping"));
    db.run(&format!("CREATE MATERIALIZED VIEW plain WITH (strata.continuous = false) AS {HOURLY}"));
    db.expect("SELECT relkind FROM pg_class WHERE relname = 'plain'", "m");

    for (options, code, words) in [
        ("strata.continuous, strata.colour = 1", "22023", "colour"),
        ("strata.continuous, fillfactor = 50", "22023", "fillfactor"),
        ("strata.continuous = maybe", "22023", "boolean"),
        ("strata.materialized_only", "22023", "strata.continuous"),
        ("strata.continuous, tsdb.continuous", "22023", "more than once"),
        ("strata.continuous, strata.chunk_interval = '-1 day'", "22023", "greater than zero"),
        ("strata.continuous, strata.chunk_interval = 'soon'", "22007", "soon"),
    ] {
        db.expect_error(
            &format!("CREATE MATERIALIZED VIEW bad WITH ({options}) AS {HOURLY}"),
            code,
            words,
        );
    }
    db.expect_error(
        &format!("CREATE MATERIALIZED VIEW a WITH (strata.continuous) AS {HOURLY}"),
        "42P07",
        "already exists",
    );
    db.expect_error(
        &format!("SELECT strata.create_rollup('bad', $${HOURLY}$$, '[]')"),
        "22023",
        "JSON object",
    );
    db.expect_error(
        "SELECT strata.create_rollup('bad', 'SELECT 1; DROP TABLE events')",
        "0A000",
        "one SELECT",
    );
    db.expect_error("SELECT strata.create_rollup(NULL, 'SELECT 1')", "22004", "name");
}

#[test]
fn with_no_data_is_exact_at_once() {
    let mut db = events();
    db.run(&format!(
        "CREATE MATERIALIZED VIEW hourly WITH (strata.continuous) AS {HOURLY} WITH NO DATA"
    ));
    db.must_equal("hourly", HOURLY);
    assert_eq!(db.status("hourly", "watermark"), "");
    db.change("DELETE FROM events WHERE id = 5");
}

#[test]
fn materialized_only_reads_what_is_stored() {
    let mut db = hourly();
    db.run("ALTER MATERIALIZED VIEW hourly SET (strata.materialized_only = true); DELETE FROM events WHERE id <= 40");
    db.expect("SELECT sum(n) FROM hourly", "1440");
    db.run("REFRESH MATERIALIZED VIEW hourly");
    db.expect("SELECT sum(n) FROM hourly", "1400");
    db.run("INSERT INTO events (ts) VALUES (now())");
    db.run("REFRESH MATERIALIZED VIEW hourly");
    db.expect("SELECT sum(n) FROM hourly", "1401");
    db.run("DELETE FROM events WHERE id <= 50; ALTER MATERIALIZED VIEW hourly RESET (strata.materialized_only)");
    db.check();
}

#[test]
fn renames_and_moves_are_followed() {
    let mut db = hourly();
    let owner = db.new_role();
    db.run(&format!(
        "CREATE SCHEMA reports; GRANT ALL ON events TO {owner};
         ALTER MATERIALIZED VIEW hourly RENAME TO by_hour; ALTER MATERIALIZED VIEW by_hour RENAME COLUMN total TO amount;
         ALTER MATERIALIZED VIEW by_hour SET SCHEMA reports; ALTER MATERIALIZED VIEW reports.by_hour OWNER TO {owner};
         COMMENT ON MATERIALIZED VIEW reports.by_hour IS 'moved'; CREATE INDEX ON reports.by_hour (amount);
         ALTER VIEW reports.by_hour RENAME n TO strata_rows; ALTER VIEW reports.by_hour RENAME strata_rows TO n;
         ALTER TABLE events RENAME ts TO at; ALTER TABLE events RENAME TO log; ALTER TABLE log DROP COLUMN note"
    ));
    db.expect(&format!("SELECT bool_and(relowner = '{owner}'::regrole) FROM pg_class WHERE relnamespace = 'strata_internal'::regnamespace AND relname ~ '_1' AND relname <> 'recipe_1'"), "t");
    let mut db = strata_server_tests::Session::open(&db.server, &db.database);
    db.must_equal("reports.by_hour", &HOURLY.replace("ts)", "at)").replace("events", "log"));
    db.change("UPDATE log SET at = at + interval '400 days' WHERE id < 10");
    db.change(&format!(
        "GRANT USAGE ON SCHEMA reports TO {owner}; ALTER TABLE log ALTER v TYPE bigint"
    ));
    db.expect_error("CREATE OR REPLACE VIEW reports.by_hour AS SELECT now() AS bucket, text 'k' AS k, 1::bigint AS n, 1::numeric AS amount, 1::bigint AS top", "0A000", "replaced");
}

#[test]
fn indexes_land_on_every_chunk() {
    let mut db = hourly();
    db.run("CREATE INDEX by_total ON hourly (abs(total)) WHERE k <> 'a'");
    db.run("CREATE INDEX CONCURRENTLY ON hourly (top)");
    db.change(
        "INSERT INTO events (ts, k, v) VALUES ('2020-01-01', 'b', 1), ('2025-01-01', 'b', 1)",
    );
    let storage = db.status("hourly", "storage");
    let counts = format!(
        "SELECT count(*) FROM pg_inherits JOIN pg_index ON indrelid = inhrelid WHERE inhparent = '{storage}'::regclass GROUP BY inhrelid"
    );
    db.expect(&counts, "4\n4\n4");
    db.run("DROP INDEX by_total");
    db.expect(&counts, "3\n3\n3");
}

#[test]
fn drop_leaves_nothing_behind() {
    let mut db = database();
    create_partitioned_events(&mut db);
    db.run("CREATE TABLE names (k text)");
    let before = db.value(OBJECTS);
    for drop in [
        "DROP MATERIALIZED VIEW hourly CASCADE",
        "DROP VIEW daily, hourly",
        "DROP MATERIALIZED VIEW IF EXISTS nothing, hourly, daily",
    ] {
        db.rollup(
            "hourly",
            &HOURLY.replace("FROM events", "FROM events LEFT JOIN names USING (k)"),
        );
        stack(&mut db, "daily", "hourly", "time_bucket('1 day', ts)");
        db.run("UPDATE events SET v = 0 WHERE id = 1; TRUNCATE events_2");
        db.expect_error("DROP MATERIALIZED VIEW hourly", "2BP01", "daily");
        db.expect_error("DROP TABLE events", "2BP01", "hourly");
        db.run(drop);
        db.expect(OBJECTS, &before);
    }
    db.rollup("hourly", HOURLY);
    let chunk = db.value(
        "SELECT inhrelid::regclass FROM pg_inherits, strata.rollups WHERE inhparent = storage",
    );
    db.expect_error(&format!("DROP TABLE {chunk}"), "2BP01", "hourly");
    db.run("DROP TABLE events CASCADE");
    db.expect("SELECT count(*) FROM pg_class WHERE relnamespace = 'strata_internal'::regnamespace AND relname ~ '_\\d'", "0");
}

#[test]
fn drop_extension_leaves_the_source_usable() {
    let mut db = partitioned_hourly();
    db.run("INSERT INTO events (ts) VALUES ('2024-01-02'); DROP EXTENSION pg_strata CASCADE");
    db.run("INSERT INTO events (ts) VALUES ('2024-01-02'); TRUNCATE events");
    db.expect("SELECT count(*) FROM pg_trigger", "0");
    db.expect_error(
        &format!("CREATE MATERIALIZED VIEW m WITH (strata.continuous) AS {}", "SELECT 1"),
        "55000",
        "CREATE EXTENSION",
    );
}

#[test]
fn it_all_works_inside_a_transaction() {
    let mut db = events();
    let before = db.value(OBJECTS);
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        db.run(&format!("BEGIN ISOLATION LEVEL {level}; DELETE FROM events WHERE id < 9"));
        db.rollup("hourly", HOURLY);
        db.run("UPDATE events SET v = 0 WHERE id = 100");
        db.check();
        db.refresh_all();
        db.check();
        db.run("SAVEPOINT here; DROP MATERIALIZED VIEW hourly; ROLLBACK TO here");
        db.check();
        db.run("ROLLBACK");
        db.expect(OBJECTS, &before);
    }
    db.run(&format!("BEGIN; SAVEPOINT here; SELECT strata.create_rollup('gone', $${HOURLY}$$); DELETE FROM events; ROLLBACK TO here; COMMIT"));
    db.expect(OBJECTS, &before);
}

#[test]
fn a_query_that_fails_creates_nothing() {
    let mut db = events();
    let before = db.value(OBJECTS);
    db.expect_error("CREATE MATERIALIZED VIEW bad WITH (strata.continuous) AS SELECT time_bucket('1 day', ts), sum(1 / (v - 5)) FROM events GROUP BY 1", "22012", "zero");
    db.expect(OBJECTS, &before);
}

#[test]
fn other_statements_keep_their_error_details() {
    let mut db = events();
    let error = db
        .try_rows("DO $$ BEGIN RAISE SQLSTATE 'AB123' USING COLUMN = 'mine'; END $$")
        .unwrap_err();
    assert_eq!((error.code().code(), error.column()), ("AB123", Some("mine")));
    assert_eq!(
        db.try_rows("CREATE UNIQUE INDEX by_k ON events (k)").unwrap_err().constraint(),
        Some("by_k")
    );
}
