//! What cannot keep the promise is refused, at CREATE and afterwards.

use super::session::{events, session};

const DAY: &str = "time_bucket('1 day', ts)";
const HOURLY: &str =
    "SELECT time_bucket('1 hour', ts) AS bucket, k, count(*) FROM events GROUP BY 1, 2";

/// Each query comes with words that its refusal must have.
#[track_caller]
fn assert_refused(cases: &[(&str, &str)]) {
    let db = events();
    db.run(&format!("CREATE MATERIALIZED VIEW hourly WITH (strata.continuous) AS {HOURLY}"));
    db.run(
        "CREATE TABLE names (k text);  CREATE MATERIALIZED VIEW a_matview AS TABLE names;
         CREATE FUNCTION step(integer, integer) RETURNS integer LANGUAGE sql RETURN $1 + $2; CREATE AGGREGATE total(integer) (SFUNC = step, STYPE = integer)",
    );
    for (query, words) in cases {
        let query = query.replace("DAY", DAY);
        db.expect_error(
            &format!("CREATE MATERIALIZED VIEW bad WITH (strata.continuous) AS {query}"),
            "0A000",
            words,
        );
    }
}

#[pgrx::pg_schema]
mod tests {
    use super::*;
    use pgrx::pg_test;

    #[pg_test]
    fn a_bucket_must_not_follow_the_session() {
        assert_refused(&[
            ("SELECT DAY FROM events", "must aggregate"),
            ("SELECT DAY::date FROM events GROUP BY 1", "not immutable"),
            ("SELECT date_trunc('day', ts) FROM events GROUP BY 1", "time zone"),
            ("SELECT time_bucket('1 day', ts::date) FROM events GROUP BY 1", "AT TIME ZONE"),
            ("SELECT time_bucket('1 day', ts, now()) FROM events GROUP BY 1", "all its values"),
        ]);
    }

    #[pg_test]
    fn functions_of_rows_must_be_immutable() {
        assert_refused(&[
            ("SELECT DAY, sum(random()) FROM events GROUP BY 1", "random"),
            ("SELECT DAY, max(ts::text) FROM events GROUP BY 1", "not immutable"),
            ("SELECT DAY, json_agg(ts) FROM events GROUP BY 1", "not immutable"),
            ("SELECT DAY, total(v) FROM events GROUP BY 1", "ALTER FUNCTION"),
            ("SELECT DAY FROM events TABLESAMPLE SYSTEM (1) GROUP BY 1", "TABLESAMPLE"),
        ]);
    }

    #[pg_test]
    fn only_ordinary_columns_can_be_read() {
        assert_refused(&[
            ("SELECT DAY, uniq(events.*) FROM events GROUP BY 1", "whole-row"),
            ("SELECT DAY, count(ctid) FROM events GROUP BY 1", "system column"),
        ]);
    }

    #[pg_test]
    fn only_ordinary_tables_can_be_read() {
        assert_refused(&[
            ("SELECT DAY FROM events JOIN a_matview USING (k) GROUP BY 1", "a_matview"),
            ("SELECT DAY FROM events JOIN hourly USING (k) GROUP BY 1", "lookup"),
            ("SELECT DAY FROM events, pg_class GROUP BY 1", "pg_class"),
        ]);
    }

    #[pg_test]
    fn tables_whose_changes_cannot_be_seen() {
        let db = session();
        db.run(&format!(
            "CREATE TABLE events (ts timestamptz, k text, v integer) PARTITION BY RANGE (ts); CREATE INDEX ON events (ts);
             CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM ('2024-01-01') TO ('2024-01-02');
             CREATE MATERIALIZED VIEW hourly WITH (strata.continuous) AS {HOURLY}"
        ));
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
    }

    #[pg_test]
    fn temporary_sources_and_rollups_are_refused() {
        let db = events();
        db.expect_error(&format!("CREATE TEMP TABLE t (LIKE events); SELECT strata.create_rollup('bad', $$SELECT {DAY} FROM t GROUP BY 1$$)"), "0A000", "temporary");
        db.expect_error(
            &format!("SELECT strata.create_rollup('pg_temp.bad', $${HOURLY}$$)"),
            "0A000",
            "temporary",
        );
    }

    #[pg_test]
    fn hidden_dependence_on_settings_the_clock_or_the_session() {
        let db = events();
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
}
