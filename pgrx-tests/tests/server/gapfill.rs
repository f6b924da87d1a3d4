//! `time_bucket_gapfill`, `locf` and `interpolate`.

use crate::fixtures::*;
use crate::routing::{EAGER, routes};
use strata_server_tests::{Session, database};

fn readings() -> Session {
    let mut db = database();
    db.run("CREATE TABLE r (t integer, d text, v integer); INSERT INTO r VALUES (-9, 'a', 100), (10, 'a', 1), (40, 'a', 8), (50, 'a', NULL), (21, 'b', 5), (30, NULL, 7)");
    db
}

#[track_caller]
fn expect(db: &mut Session, query: &str, rows: &str) {
    assert_eq!(db.rows(query).join(" "), rows, "{query}");
}

#[test]
fn random_gaps_equal_an_outer_join_with_windows() {
    let mut db = database();
    db.run("SELECT setseed(0.3); CREATE TABLE r AS SELECT floor(random() * 4000)::integer AS t, nullif(floor(random() * 6), 0)::text AS d, random() AS v FROM generate_series(1, 400)");
    let filled = "SELECT time_bucket_gapfill(10, t), d, count(*), coalesce(max(v), -1), locf(max(v)), round(interpolate(max(v))::numeric, 9) FROM r WHERE t >= 95 AND t <= 3000 GROUP BY 1, 2 ORDER BY 2, 1";
    let expected = db.value(
        "WITH known AS (SELECT t / 10 * 10 AS b, d, count(*) AS n, max(v) AS v FROM r WHERE t BETWEEN 95 AND 3000 GROUP BY 1, 2)
         SELECT at, keys.d, own.n, coalesce(own.v, -1), before.v, round(coalesce(own.v, before.v + (after.v - before.v) * (at - before.b) / nullif(after.b - before.b, 0))::numeric, 9)
         FROM (SELECT DISTINCT d FROM known) AS keys CROSS JOIN generate_series(90, 3000, 10) AS at
         LEFT JOIN known AS own ON (own.b, own.d) IS NOT DISTINCT FROM (at, keys.d)
         LEFT JOIN LATERAL (SELECT * FROM known WHERE d IS NOT DISTINCT FROM keys.d AND b <= at ORDER BY b DESC LIMIT 1) AS before ON true
         LEFT JOIN LATERAL (SELECT * FROM known WHERE d IS NOT DISTINCT FROM keys.d AND b >= at ORDER BY b LIMIT 1) AS after ON true
         ORDER BY 2, 1",
    );
    db.expect(filled, &expected);
}

#[test]
fn lookups_nulls_and_rows_outside_the_range() {
    let db = &mut readings();
    let of_a = |outputs: &str, filter: &str| {
        format!(
            "SELECT time_bucket_gapfill(10, t, 0, 70), {outputs} FROM r WHERE d = 'a' AND {filter} GROUP BY 1, d ORDER BY 1"
        )
    };
    expect(
        db,
        &of_a("locf(min(v)), interpolate(min(v))", "true"),
        "-10|100|100 0|100|51 10|1|1 20|1|3 30|1|6 40|8|8 50|| 60||",
    );
    expect(
        db,
        &of_a(
            "locf(min(v), (SELECT v FROM r AS o WHERE o.d = r.d AND t < 0), treat_null_as_missing => true), upper(d)",
            "t >= 0",
        ),
        "0|100|A 10|1|A 20|1|A 30|1|A 40|8|A 50|8|A 60|8|A",
    );
    expect(
        db,
        &of_a(
            "interpolate(min(v), (SELECT (-10, 21)), next => (SELECT (80, length(d) - 1)))",
            "t BETWEEN 0 AND 45",
        ),
        "0|11 10|1 20|3 30|6 40|8 50|6 60|4",
    );
    expect(
        db,
        "SELECT time_bucket_gapfill(10, t, 0, 30), locf(sum(v), 4::bigint) FROM r WHERE false GROUP BY 1",
        "0|4 10|4 20|4",
    );
    expect(db, "SELECT time_bucket_gapfill(10, t, 0, 30), d FROM r WHERE false GROUP BY 1, 2", "");
    expect(
        db,
        "SELECT time_bucket_gapfill(10, t, 10, 40) AS b, sum(v) FROM r WHERE t > 0 GROUP BY 1 HAVING sum(v) <> 5",
        "10|1 20| 30|7 40|8",
    );
}

#[test]
fn clocks_months_and_dates() {
    let db = &mut events();
    let buckets =
        |call: &str, filter: &str| format!("SELECT {call} FROM events WHERE {filter} GROUP BY 1");
    db.run("SET timezone = 'Europe/Berlin'");
    expect(
        db,
        &buckets(
            "time_bucket_gapfill('1 day', ts, 'Europe/Berlin')",
            "ts >= '2024-03-30' AND ts < date '2024-04-02'",
        ),
        "2024-03-30 00:00:00+01 2024-03-31 00:00:00+01 2024-04-01 00:00:00+02",
    );
    expect(
        db,
        &buckets(
            "time_bucket_gapfill('1 hour', ts, 'Europe/Berlin')",
            "'2024-10-27 01:30' < ts AND ts <= '2024-10-27 03:00'",
        ),
        "2024-10-27 01:00:00+02 2024-10-27 02:00:00+02 2024-10-27 02:00:00+01 2024-10-27 03:00:00+01",
    );
    db.run("SET timezone = 'UTC'");
    expect(
        db,
        &buckets(
            "time_bucket_gapfill('1 month', ts::date, finish => '2024-03-02')",
            "ts::date > '2023-11-30'",
        ),
        "2023-12-01 2024-01-01 2024-02-01 2024-03-01",
    );
}

#[test]
fn windows_parameters_and_queries_around_it() {
    let db = &mut readings();
    const INNER: &str = "SELECT time_bucket_gapfill(10, t, 10, 50) AS b, locf(sum(v)) AS v FROM r WHERE d = 'a' AND t BETWEEN 10 AND 49 GROUP BY 1";
    expect(
        db,
        "SELECT sum(locf(sum(v))) OVER (ORDER BY time_bucket_gapfill(10, t)) FROM r WHERE t BETWEEN 10 AND 49 AND d = 'a' GROUP BY time_bucket_gapfill(10, t)",
        "1 2 3 11",
    );
    expect(db, &format!("SELECT * FROM ({INNER}) AS q WHERE b = 30 AND v = 1"), "30|1");
    expect(
        db,
        &format!("CREATE VIEW filled AS {INNER}; SELECT DISTINCT v FROM filled ORDER BY 1"),
        "1 8",
    );
    expect(
        db,
        &format!(
            "CREATE FUNCTION f() RETURNS TABLE (b integer, v bigint) STABLE LANGUAGE sql AS $${INNER}$$; SELECT sum(v) FROM f()"
        ),
        "11",
    );
    expect(
        db,
        &format!(
            "WITH s AS MATERIALIZED (TABLE r) {}",
            INNER.replace("FROM r", "FROM s").replace("AS v", ", (SELECT count(*) FROM s)")
        ),
        "10|1|6 20|1|6 30|1|6 40|8|6",
    );
    expect(
        db,
        "SELECT key, b, n FROM (VALUES ('a', 30), ('b', 20)) AS k (key, finish),
         LATERAL (SELECT time_bucket_gapfill(10, t) AS b, count(*) AS n FROM r WHERE d = key AND t >= (SELECT 10) AND t < finish GROUP BY 1) AS q",
        "a|10|1 a|20| b|10|",
    );
    db.run("PREPARE p (integer, bigint) AS SELECT time_bucket_gapfill($1, t) FROM r WHERE t > 0 AND t < $2 GROUP BY 1 ORDER BY 1 DESC; SET plan_cache_mode = force_generic_plan");
    expect(db, "EXECUTE p(20, 41)", "40 20 0");
    expect(db, "EXECUTE p(1, 3)", "2 1");
}

#[test]
fn its_groups_come_from_a_rollup() {
    let mut db = hourly();
    db.run(&format!("DELETE FROM events WHERE ts::date = '2024-01-03'; REFRESH MATERIALIZED VIEW hourly; ANALYZE; {EAGER}"));
    db.run("SELECT strata.add_level('daily', 'hourly', '1 day')");
    let query = "SELECT time_bucket_gapfill('1 day', ts), k, locf(sum(v)) FROM events WHERE ts >= '2024-01-02' AND ts < '2024-01-20' GROUP BY 1, 2";
    routes(&mut db, query, "daily");
    let on_rollup = query
        .replace("ts", "bucket")
        .replace("sum(v)", "sum(total)")
        .replace("evenbucket", "hourly")
        + " ORDER BY 1, 2";
    let expected = db.value(&format!("{query} ORDER BY 1, 2"));
    assert_eq!(expected.lines().count(), 18 * 4);
    db.expect(&on_rollup, &expected);
}

#[test]
fn a_huge_range_streams_and_mistakes_are_named() {
    let db = &mut readings();
    const HUGE: &str = "SELECT time_bucket_gapfill(1, t::bigint, 0, 9e18::bigint) AS b FROM r WHERE t > 0 GROUP BY 1";
    expect(db, &format!("{HUGE} ORDER BY 1 LIMIT 2"), "0 1");
    db.expect_error(
        &format!("SET statement_timeout = 200; SELECT count(*) FROM ({HUGE}) AS q"),
        "57014",
        "timeout",
    );
    for (query, code, words) in [
        ("time_bucket_gapfill(10, t) FROM r WHERE t > 0 GROUP BY 1", "22023", "no finish"),
        ("time_bucket_gapfill(10, t) FROM r WHERE t > 0 OR t < 9 GROUP BY 1", "22023", "no start"),
        (
            "time_bucket_gapfill(0, t, 0, 9) FROM r WHERE false GROUP BY 1",
            "22023",
            "greater than zero",
        ),
        ("time_bucket_gapfill(v, t, 0, 9) FROM r GROUP BY 1", "0A000", "same for every row"),
        ("time_bucket_gapfill(1, t, 0, 9) + 1 FROM r GROUP BY 1", "0A000", "key of GROUP BY"),
        (
            "time_bucket_gapfill(1, t, 0, 9), locf(interpolate(min(v))) FROM r GROUP BY 1",
            "0A000",
            "one another",
        ),
        (
            "time_bucket_gapfill(1, t, -20, 9), interpolate(min(v), (1, 1.5)) FROM r GROUP BY 1",
            "42804",
            "rows of integer",
        ),
        (
            "time_bucket_gapfill('1 day', now(), '-infinity'::timestamptz, now()) GROUP BY 1",
            "22023",
            "finite start",
        ),
    ] {
        db.expect_error(&format!("SELECT {query}"), code, words);
    }
}

#[test]
fn bounds_come_from_a_subquery_too() {
    let mut db = readings();
    db.run("CREATE VIEW v AS SELECT v, t AS at FROM r WHERE t >= 10");
    for (with, from) in
        [("", "v WHERE at < 40"), ("WITH w AS (SELECT * FROM v WHERE at < 40)", "w")]
    {
        expect(
            &mut db,
            &format!(
                "{with} SELECT time_bucket_gapfill(10, at), sum(v) FROM {from} GROUP BY 1 ORDER BY 1"
            ),
            "10|1 20|5 30|7",
        );
    }
}
