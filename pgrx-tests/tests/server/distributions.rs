//! `histogram`, `top_k`, the statistics of two variables, and `ohlc` with a sequence.

use crate::fixtures::*;
use crate::routing::{EAGER, routes};
use strata_server_tests::database;

#[test]
fn a_histogram_counts_as_width_bucket_does_and_subtracts() {
    let mut db = events();
    let counts =
        Vec::from_iter((0..6).map(|at| {
            format!("count(*) FILTER (WHERE width_bucket(v, 10, 42, 4) = {at})::integer")
        }))
        .join(", ");
    let query = |width: &str, value: &str| {
        format!("SELECT time_bucket('{width}', ts), k, {value} FROM events GROUP BY 1, 2")
    };
    let plain = format!("CASE WHEN count(v) > 0 THEN ARRAY[{counts}] END");
    db.rollup("hourly", &query("1 hour", "histogram(v, 10, 42, 4)"));
    db.must_equal("hourly", &query("1 hour", &plain));
    level(&mut db, "daily", "hourly", "'1 day'", &query("1 day", &plain));
    assert_eq!(db.status("hourly", "kept_by"), "changed rows");
    db.run("UPDATE events SET v = CASE WHEN id % 2 = 0 THEN v + 9 END WHERE id % 7 = 0; DELETE FROM events WHERE id % 11 = 0");
    assert_eq!(source_rows_read(&mut db, "TABLE daily"), 0);
    db.change("SELECT strata.compress('hourly', now())");
    db.run(&format!("ANALYZE; {EAGER}"));
    routes(
        &mut db,
        "SELECT histogram(v, 10, 42, 4) FROM events WHERE ts > '2024-01-02 00:05'",
        "daily",
    );

    db.expect("SELECT histogram(x, 0, 100, 100) IS NOT NULL, histogram(x, -1e308, 1e308, 2) FROM unnest('{29, NaN, -inf, -9e307, 1e308}'::float8[]) AS x", "t|{1,1,1,2}");
    for (arguments, code) in [
        ("1, 5, 5, 1", "2201G"),
        ("1, 0, 'NaN', 1", "2201G"),
        ("1, 0, 5, 0", "22023"),
        ("1, 0, 5, 100001", "22023"),
        ("1, 0, v, 3", "22023"),
        ("1, NULL, 5, 3", "22004"),
    ] {
        db.expect_error(&format!("SELECT histogram({arguments}) FROM events"), code, "");
    }
}

#[test]
fn top_k_is_exact_on_few_values_of_any_type() {
    let mut db = events();
    db.run("CREATE TYPE mood AS ENUM ('low', 'high')");
    for (number, value) in [
        "v % 7 - 3",
        "(id * id % 23)::smallint",
        "note",
        "'é' || v / 9",
        "round(v / 7.0)",
        "v / -20::float8",
        "ts::date",
        "(CASE WHEN v > 9 THEN 'high'::mood END)",
    ]
    .into_iter()
    .enumerate()
    {
        let value = value.replace("ts::date", "(ts AT TIME ZONE 'UTC')::date");
        let name = format!("top_{number}");
        db.run(&format!("SELECT strata.create_rollup('{name}_base', $$SELECT time_bucket('1 day', ts), k, top_k({value}, 3) FROM events GROUP BY 1, 2$$)"));
        let plain = format!(
            "SELECT week, (array_agg(x ORDER BY n DESC, x) FILTER (WHERE x IS NOT NULL))[:3]
             FROM (SELECT time_bucket('7 days', ts) AS week, {value} AS x, count(*) AS n FROM events GROUP BY 1, 2) AS counts GROUP BY 1"
        );
        level(&mut db, &name, &format!("{name}_base"), "'7 days', keys => '{}'", &plain);
    }
    db.change("UPDATE events SET v = 50 WHERE id % 5 = 0; ALTER TYPE mood RENAME VALUE 'high' TO 'fine'; ALTER TYPE mood RENAME VALUE 'fine' TO 'high'");
    db.expect("SELECT value, count, error FROM (SELECT top_k_state(x, 2) AS s FROM unnest('{b,a,c,c,NULL}'::text[]) AS x) AS q, top_k_counts(s, NULL::text)", "c|2|0\na|1|0");
    db.expect_error("SELECT top_k_value(top_k_state(1, 1), NULL::text)", "42804", "NULL::integer");
    db.expect_error("SELECT top_k(1, 0)", "22023", "k 0");
}

#[test]
fn top_k_holds_its_error_after_merges_on_skewed_and_flat_values() {
    let mut db = database();
    for value in ["floor(1 / (random() + 1e-6))", "floor(random() * 3000)"] {
        db.run(&format!("DROP TABLE IF EXISTS t CASCADE; SELECT setseed(0.1); CREATE TABLE t AS SELECT n, ({value})::integer AS x FROM generate_series(1, 40000) AS n"));
        db.expect(
            "WITH parts AS (SELECT top_k_state(x, 20) AS s FROM t GROUP BY hashint4(n) % 40), piles AS (SELECT top_k_merge_state(s) AS s FROM parts GROUP BY floor(random() * 5)),
                  found AS (SELECT counts.* FROM (SELECT top_k_merge_state(s) AS s FROM piles) AS whole, top_k_counts(s, NULL::integer) AS counts),
                  truth AS (SELECT x, count(*) AS n FROM t GROUP BY 1)
             SELECT count(value), bool_and(n BETWEEN count AND count + error AND error <= 40000 / 257), bool_and(value IS NOT NULL OR n <= (SELECT min(count) FROM found) + 40000 / 257)
             FROM truth LEFT JOIN found ON x = value",
            "20|t|t",
        );
        db.run("SELECT strata.create_rollup('r', 'SELECT time_bucket(30000, n), top_k(x, 5) FROM t GROUP BY 1'); INSERT INTO t SELECT n, n FROM generate_series(1, 2000) AS n");
        db.expect("SELECT count(*) FROM strata.verify('r')", "0");
    }
}

#[test]
fn statistics_of_two_variables_are_postgresqls() {
    let mut db = events();
    db.run("UPDATE events SET v = CASE k WHEN 'a' THEN 3 WHEN 'b' THEN nullif(v, 7) WHEN 'c' THEN v END");
    let names = "corr covar_pop covar_samp regr_count regr_avgx regr_avgy regr_sxx regr_syy regr_sxy regr_slope regr_intercept regr_r2";
    let calls = names.split(' ').flat_map(|name| {
        ["v, id", "id, v"].map(|of| {
            format!("round({name}({of})::numeric + 1e-7 * pi()::numeric, 3) AS \"{name} {of}\"")
        })
    });
    let outputs = Vec::from_iter(calls).join(", ");
    let query = |width: &str| {
        format!("SELECT time_bucket('{width}', ts), k, {outputs} FROM events GROUP BY 1, 2")
    };
    db.rollup("hourly", &query("1 hour"));
    level(&mut db, "daily", "hourly", "'1 day'", &query("1 day"));
    db.change(&format!(
        "DELETE FROM events WHERE id % 13 = 0; {}",
        insert_at("2024-01-02", "c", 9)
    ));
    db.expect(
        "SELECT (r).avgx, (r).syy, (r).sxy, (r).corr, (r).slope FROM (SELECT regression(y, x) AS r FROM (VALUES (1, 'inf'::float8), (3, 1)) AS v (y, x)) AS q",
        "Infinity|2|NaN|NaN|NaN",
    );
}

#[test]
fn a_sequence_orders_trades_at_the_same_instant() {
    let mut db = database();
    db.run("CREATE TABLE trades AS SELECT timestamptz '2024-01-01' AS at, * FROM unnest('{105, 103, 101}'::float8[]) WITH ORDINALITY AS t (price, n)");
    db.expect("SELECT (ohlc(at, price, 1, n)).open, (ohlc(at, price, 1, n)).close, (ohlc(at, price, 1)).open FROM trades", "105|101|101");
    db.expect("SELECT (ohlc_merge(s)).open FROM (SELECT ohlc_state(at, price, 1, n)::text::strata.ohlc_partial AS s FROM trades GROUP BY n ORDER BY n DESC) AS q", "105");
}
