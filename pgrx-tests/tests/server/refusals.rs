//! What cannot keep the promise is refused, at CREATE and afterwards.

use crate::fixtures::*;

const DAY: &str = "time_bucket('1 day', ts)";

#[test]
fn queries() {
    let mut db = hourly();
    db.run(
        "CREATE TABLE names (k text); CREATE VIEW a_view AS TABLE events; CREATE MATERIALIZED VIEW a_matview AS TABLE names;
         CREATE FUNCTION step(integer, integer) RETURNS integer LANGUAGE sql RETURN $1 + $2; CREATE AGGREGATE total(integer) (SFUNC = step, STYPE = integer);
         CREATE FUNCTION width() RETURNS interval IMMUTABLE RETURN interval '1 day'",
    );
    for (query, words) in [
        ("SELECT k, count(*) FROM events GROUP BY 1", "time bucket"),
        ("SELECT DAY FROM events", "time bucket"),
        ("SELECT DAY::date FROM events GROUP BY 1", "time bucket"),
        ("SELECT DAY, time_bucket('1 hour', ts) AS h FROM events GROUP BY 1, 2", "more than one"),
        ("SELECT date_trunc('day', ts) FROM events GROUP BY 1", "time zone"),
        (
            "SELECT date_trunc('day', ts AT TIME ZONE 'Europe/Berlin') FROM events GROUP BY 1",
            "AT TIME ZONE",
        ),
        ("SELECT time_bucket('1 day', ts::date) FROM events GROUP BY 1", "expression"),
        ("SELECT time_bucket(v * interval '1 day', ts) FROM events GROUP BY 1", "constants"),
        ("SELECT time_bucket('1 day', ts, k) FROM events GROUP BY 1", "constants"),
        ("SELECT time_bucket('1 day', ts, now()) FROM events GROUP BY 1", "constants"),
        ("SELECT time_bucket(NULL::interval, ts) FROM events GROUP BY 1", "constants"),
        ("SELECT time_bucket(width(), ts) FROM events GROUP BY 1", "user-defined"),
        ("SELECT time_bucket('1 day', ts, interval '1 month') FROM events GROUP BY 1", "months"),
        ("SELECT DAY FROM events WHERE ts > now() GROUP BY 1", "not immutable"),
        ("SELECT DAY FROM events WHERE k = current_user GROUP BY 1", "CURRENT_USER"),
        ("SELECT DAY, sum(random()) FROM events GROUP BY 1", "random"),
        ("SELECT DAY, max(ts)::text FROM events GROUP BY 1", "not immutable"),
        ("SELECT DAY, json_agg(ts) FROM events GROUP BY 1", "not immutable"),
        ("SELECT DAY, total(v) FROM events GROUP BY 1", "ALTER FUNCTION"),
        ("SELECT DAY, rank() OVER (ORDER BY count(*)) FROM events GROUP BY 1", "window"),
        ("SELECT DISTINCT DAY FROM events GROUP BY 1", "DISTINCT"),
        ("SELECT DAY FROM events GROUP BY 1 LIMIT 5", "LIMIT"),
        ("SELECT DAY FROM events GROUP BY ROLLUP (1, k)", "ROLLUP"),
        ("SELECT DAY, generate_series(1, 2) FROM events GROUP BY 1", "set-returning"),
        ("SELECT DAY FROM events WHERE k IN (TABLE names) GROUP BY 1", "subquery"),
        ("SELECT DAY FROM (TABLE events) AS e GROUP BY 1", "subquery"),
        ("SELECT DAY FROM events, unnest('{1}'::integer[]) GROUP BY 1", "function"),
        ("WITH e AS (TABLE events) SELECT DAY FROM e GROUP BY 1", "WITH"),
        ("SELECT DAY FROM events GROUP BY 1 UNION SELECT now()", "UNION"),
        ("SELECT DAY FROM events TABLESAMPLE SYSTEM (1) GROUP BY 1", "TABLESAMPLE"),
        ("SELECT DAY FROM events FULL JOIN names USING (k) GROUP BY 1", "FULL JOIN"),
        ("SELECT DAY FROM names LEFT JOIN events USING (k) GROUP BY 1", "nullable"),
        ("SELECT DAY, count(events.*) FROM events GROUP BY 1", "whole-row"),
        ("SELECT DAY, count(ctid) FROM events GROUP BY 1", "system column"),
        ("SELECT DAY FROM a_view GROUP BY 1", "a_view"),
        ("SELECT DAY FROM events JOIN a_matview USING (k) GROUP BY 1", "a_matview"),
        ("SELECT DAY FROM events JOIN hourly USING (k) GROUP BY 1", "lookup"),
        ("SELECT DAY FROM events, pg_class GROUP BY 1", "pg_class"),
    ] {
        db.expect_error(
            &format!(
                "CREATE MATERIALIZED VIEW bad WITH (strata.continuous) AS {}",
                query.replace("DAY", DAY)
            ),
            "0A000",
            words,
        );
    }
}

#[test]
fn tables_whose_changes_cannot_be_seen() {
    let mut db = partitioned_hourly();
    db.run(
        "CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing",
    );
    db.run("CREATE TABLE names (k text); CREATE TABLE spare (k text); CREATE UNLOGGED TABLE unlogged (LIKE events)");
    let create = format!(
        "SELECT strata.create_rollup('named', $$SELECT {DAY} FROM events JOIN names USING (k) GROUP BY 1$$, '{{\"with_data\": false}}')"
    );
    let bounds = "FOR VALUES FROM ('2020-01-01') TO ('2021-01-01')";
    for (ddl, words) in [
        ("ALTER TABLE names SET UNLOGGED".to_owned(), "unlogged"),
        ("ALTER TABLE events_1 SET UNLOGGED".to_owned(), "unlogged"),
        (format!("ALTER TABLE events ATTACH PARTITION unlogged {bounds}"), "unlogged"),
        (
            format!("CREATE FOREIGN TABLE far PARTITION OF events {bounds} SERVER nowhere"),
            "foreign",
        ),
        ("CREATE TABLE child () INHERITS (names)".to_owned(), "inheritance"),
        ("ALTER TABLE spare INHERIT names".to_owned(), "inheritance"),
        ("ALTER TABLE names ENABLE ROW LEVEL SECURITY".to_owned(), "row-level security"),
    ] {
        db.expect_error(&format!("{create}; {ddl}"), "0A000", words);
        db.expect_error(&format!("DROP VIEW hourly; {ddl}; {create}"), "0A000", words);
    }
    db.expect_error(&format!("CREATE TEMP TABLE t (LIKE events); SELECT strata.create_rollup('bad', $$SELECT {DAY} FROM t GROUP BY 1$$)"), "0A000", "temporary");
    db.expect_error(
        &format!("SELECT strata.create_rollup('pg_temp.bad', $${HOURLY}$$)"),
        "0A000",
        "temporary",
    );
}

#[test]
fn hidden_dependence_on_settings_the_clock_or_the_session() {
    let mut db = events();
    db.run("CREATE FUNCTION aged(v integer, at timestamptz = now()) RETURNS timestamptz IMMUTABLE RETURN at");
    db.run("CREATE FUNCTION pg_temp.fleeting(v integer) RETURNS integer IMMUTABLE RETURN v");
    let create = |output: &str| {
        format!(
            "SELECT strata.create_rollup('r', $$SELECT {DAY}, max({output}) FROM events GROUP BY 1$$)"
        )
    };
    for (output, words) in [
        ("v::float8::text", "float8out"),
        ("int4send(v)::text", "byteaout"),
        ("concat(v::float4)", "concat"),
        ("xmlelement(name a, ts)::text", "XML"),
        ("aged(v)", "now()"),
        ("pg_temp.fleeting(v)", "temporary"),
    ] {
        db.expect_error(&create(output), "0A000", words);
    }
    db.run(&create("aged(v, ts)"));
}

#[test]
fn errors_that_a_rollup_brings_about_say_what_to_do() {
    let mut db = hourly();
    db.run("CREATE FUNCTION one() RETURNS integer IMMUTABLE RETURN 1");
    db.run("CREATE FUNCTION unqualified(integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN one(); END $$");
    db.expect_error(&format!("SELECT strata.create_rollup('r', $$SELECT {DAY}, sum(unqualified(v)) FROM events GROUP BY 1$$)"), "42883", "SET search_path");
    db.run("INSERT INTO events (ts, k) SELECT '2024-01-01', string_agg(md5(n::text), '') FROM generate_series(1, 200) AS n");
    db.expect_error("REFRESH MATERIALIZED VIEW hourly", "54000", "create_group_indexes");
    db.change("DROP INDEX storage_1_k_bucket_idx");
}
