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
        ("ALTER TABLE events ENABLE ROW LEVEL SECURITY".to_owned(), "row-level security"),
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
