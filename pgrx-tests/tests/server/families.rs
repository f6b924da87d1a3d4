//! What holds for every state family, with core's aggregates as the oracle.

use crate::fixtures::has_icu;
use strata_server_tests::{Session, database, empty_database_on, output, skip};

/// For each: the direct aggregate, its state, the merge of states `s`, and the oracle.
const FAMILIES: [(&str, &str, &str, &str); 19] = [
    ("count(*)", "count_state(*)", "count_merge(s)", "count(*)"),
    ("count(n)", "count_state(n)", "count_merge(s)", "count(n)"),
    ("sum(n)", "sum_state(n)", "sum_merge(s)", "sum(n)"),
    ("sum(n::bigint)", "sum_state(n::bigint)", "sum_merge(s)", "sum(n::bigint)"),
    ("sum(n * 1.5)", "sum_state(n * 1.5)", "sum_merge(s)", "sum(n * 1.5)"),
    ("sum(x)", "sum_state(x)", "sum_merge(s)", "sum(x)"),
    (
        "sum(at - '2024-01-01')",
        "sum_state(at - '2024-01-01')",
        "sum_merge(s)",
        "sum(at - '2024-01-01')",
    ),
    ("min(word)", "min_state(word)", "min_merge(s)", "min(word)"),
    ("max(at)", "max_state(at)", "max_merge(s)", "max(at)"),
    ("any_value(n * 0)", "any_state(n * 0)", "any_merge(s)", "min(n * 0)"),
    ("avg(x)", "avg_state(x)", "avg_merge(s)", "avg(x)"),
    (
        "round((stats(x)).variance)",
        "stats_state(x)",
        "round(variance_merge(s))",
        "round(variance(x))",
    ),
    ("uniq(n)", "uniq_state(n)", "uniq_merge(s)", "count(DISTINCT n)"),
    ("uniq_exact(word)", "uniq_exact_state(word)", "uniq_exact_merge(s)", "count(DISTINCT word)"),
    (
        "quantile(n, 0.3)",
        "quantile_state(n)",
        "quantile_merge(s, 0.3)",
        "percentile_cont(0.3) WITHIN GROUP (ORDER BY n)",
    ),
    (
        "first(word, n)",
        "arg_min_state(word, n)",
        "arg_min_merge(s, NULL::text)",
        "(array_agg(word ORDER BY n, word) FILTER (WHERE n >= 0))[1]",
    ),
    (
        "last(n, at)",
        "arg_max_state(n, at)",
        "arg_max_merge(s, NULL::integer)",
        "(array_agg(n ORDER BY at DESC, n DESC) FILTER (WHERE n >= 0))[1]",
    ),
    (
        "arg_max(at, word)",
        "arg_max_state(at, word)",
        "arg_max_merge(s, now())",
        "(array_agg(at ORDER BY word DESC, at DESC))[1]",
    ),
    (
        "ohlc(at, x, n)::text",
        "ohlc_state(at, x, n)",
        "ohlc_merge(s)::text",
        "nullif(ROW((array_agg(x ORDER BY at, x))[1], max(x), min(x), (array_agg(x ORDER BY at DESC, x DESC))[1], sum(n), sum(x * n) / nullif(sum(n), 0))::text, '(,,,,,)')",
    ),
];

/// Full of ties. The floats are quarters, so that their sums are exact in any order.
fn samples() -> Session {
    let mut db = database();
    db.run("CREATE TABLE samples (id integer, n integer, x float8, word text, at timestamptz) PARTITION BY HASH (id)");
    for part in 0..3 {
        db.run(&format!("CREATE TABLE samples_{part} PARTITION OF samples FOR VALUES WITH (MODULUS 3, REMAINDER {part})"));
    }
    db.run(
        "SELECT setseed(0.4); INSERT INTO samples SELECT id, nullif(floor(random() * 90), 3), floor(random() * 4000) / 4,
             'é' || floor(random() * 700), timestamptz '2024-01-01' + floor(random() * 50) * interval '1 hour' FROM generate_series(1, 20000) AS id;
         ANALYZE; SET max_parallel_workers_per_gather = 0",
    );
    db
}

#[test]
fn any_split_and_any_plan_give_the_direct_answer() {
    let mut db = samples();
    let plans = [
        ("SET max_parallel_workers_per_gather = 0", "Aggregate"),
        (
            "SET max_parallel_workers_per_gather = 2; SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0",
            "Partial Aggregate",
        ),
        (
            "SET max_parallel_workers_per_gather = 0; SET enable_partitionwise_aggregate = on; SET cpu_operator_cost = 0; SET cpu_tuple_cost = 1",
            "Partial Aggregate",
        ),
    ];
    for (direct, state, merge, oracle) in FAMILIES {
        let (expected, over_nothing) = (
            db.value(&format!("SELECT {oracle} FROM samples")),
            db.value(&format!("SELECT {oracle} FROM samples WHERE false")),
        );
        let merge_state = state.split_once("_state").unwrap().0.to_owned() + "_merge_state(s)";
        db.run(&format!("CREATE TABLE parts AS SELECT id % 997 AS part, {state} AS s FROM samples GROUP BY 1 UNION ALL SELECT 0, NULL"));
        db.expect(&format!("SELECT {merge} FROM (SELECT {merge_state} AS s FROM parts GROUP BY part % 7 ORDER BY random()) AS level"), &expected);
        db.expect(&format!("SELECT {merge} FROM parts WHERE s IS NULL"), &over_nothing);
        db.expect(&format!("SELECT {direct} FROM samples WHERE false"), &over_nothing);
        db.run("DROP TABLE parts");
        for (settings, node) in plans {
            db.run(&format!("BEGIN; {settings}"));
            for query in [
                format!("SELECT {direct} FROM samples"),
                format!("SELECT {merge} FROM (SELECT {state} AS s FROM samples) AS whole"),
            ] {
                assert!(
                    db.value(&format!("EXPLAIN {query}")).contains(node),
                    "{settings}; {query}"
                );
                db.expect(&query, &expected);
            }
            db.run("ROLLBACK");
        }
    }
}

#[test]
fn all_work_as_window_aggregates() {
    let mut db = samples();
    db.run("CREATE TABLE few AS SELECT * FROM samples WHERE id <= 30");
    for (_, state, merge, oracle) in FAMILIES {
        for (frame, reach) in [("UNBOUNDED", 99), ("3", 3)] {
            let expected = db.value(&format!("SELECT (SELECT {oracle} FROM few WHERE id BETWEEN last.id - {reach} AND last.id) FROM few AS last ORDER BY id"));
            let window = format!("OVER (ORDER BY id ROWS {frame} PRECEDING)");
            db.expect(&format!("SELECT (SELECT {merge} FROM (SELECT running AS s) AS one) FROM (SELECT {state} {window} AS running FROM few) AS states"), &expected);
        }
    }
    db.expect("SELECT last(n::text, n) OVER w, uniq_exact(n / 2) OVER w FROM generate_series(1, 3) AS n WINDOW w AS (ORDER BY n)", "1|1\n2|2\n3|2");
}

#[test]
fn states_print_as_their_kind_and_value() {
    let mut db = database();
    for (state, label, value, read) in [
        ("avg_state(n)", "avg(2.0)", "avg_value(s)", "2"),
        (
            "stats_state(n)",
            "stats(count=3 mean=2.0 stddev=1.0)",
            "stddev_value(s), variance_value(s), (stats_value(s)).count",
            "1|1|3",
        ),
        ("uniq_exact_state(n)", "uniq_exact(3)", "uniq_exact_value(s)", "3"),
        ("arg_min_state('a:' || n, n)", "arg_min(a:1)", "arg_min_value(s, NULL::text)", "a:1"),
        (
            "arg_max_state(ARRAY[n], n)",
            "arg_max(_int4)",
            "arg_max_value(s, NULL::integer[])",
            "{3}",
        ),
        (
            "ohlc_state(n, n, NULL)",
            "ohlc(open=1.0 high=3.0 low=1.0 close=3.0)",
            "ohlc_value(s)",
            "(1,3,1,3,,)",
        ),
    ] {
        db.run(&format!("CREATE TABLE one AS SELECT {state} AS s FROM generate_series(1, 3) AS n"));
        let text = db.value("TABLE one");
        assert!(text.starts_with(&format!("{label}:")), "{text}");
        db.run(&format!("UPDATE one SET s = '{text}'"));
        db.expect(&format!("SELECT {value} FROM one"), read);

        let expected = format!("{}_partial", label.split_once('(').unwrap().0);
        let foreign = db.value("SELECT uniq_state(1)");
        for (wrong, code) in [
            ("5".to_owned(), "42804"),
            ("'5'".into(), "22P02"),
            ("(SELECT uniq_state(1))".into(), "42804"),
            (format!("'{foreign}'"), "22P02"),
        ] {
            db.expect_error(&format!("INSERT INTO one VALUES ({wrong})"), code, &expected);
        }
        db.expect_error(
            &format!("INSERT INTO one VALUES ('{}')", &text[..text.len() - 4]),
            "22P02",
            "invalid",
        );
        db.run("DROP TABLE one");
    }
}

#[test]
fn special_floats_behave_as_in_core() {
    let mut db = database();
    for values in ["{1}", "{1, Infinity}", "{Infinity, -Infinity}", "{NaN, 1}", "{-Infinity}"] {
        let from = format!("FROM unnest('{values}'::float8[]) AS x");
        let expected = db.value(&format!(
            "SELECT avg(x), avg(x), variance(x), var_pop(x), max(x), min(x) {from}"
        ));
        db.expect(&format!("SELECT avg_value(avg_state(x)), (stats(x)).mean, (stats(x)).variance, (stats(x)).var_pop, (ohlc(0, x, 1)).high, min_state(x) {from}"), &expected);
    }
    db.expect_error("SELECT avg_state(1e308) FROM generate_series(1, 2)", "22003", "overflow");
    db.expect_error(
        "SELECT stats_state(x) FROM unnest('{1e200, -1e200}'::float8[]) AS x",
        "22003",
        "overflow",
    );
}

#[test]
fn the_types_of_arg_states_are_checked() {
    let mut db = database();
    db.run("CREATE DOMAIN small AS integer CHECK (VALUE < 5); CREATE TYPE guarded AS (n small); CREATE TYPE pair AS (a integer, b text)");
    db.expect("SELECT arg_max(ROW(n, 'x')::pair, ROW(0, n)::pair), arg_max_value(arg_max_state(n::small, n), NULL::integer) FROM generate_series(1, 2) AS n", "(2,x)|2");
    for (query, code, words) in [
        ("SELECT arg_max_value(arg_max_state(1, 1), NULL::text)", "42804", "NULL::integer"),
        (
            "SELECT arg_min_merge(s, NULL::bigint) FROM (SELECT arg_min_state(1, 1) AS s) AS one",
            "42804",
            "not bigint",
        ),
        (
            "SELECT arg_max_merge_state(s) FROM (SELECT arg_max_state(1, 1) AS s UNION ALL SELECT arg_max_state(1, now())) AS two",
            "42804",
            "cannot merge",
        ),
        ("SELECT arg_max_value(arg_max_state(9, 1), NULL::small)", "23514", "small"),
        ("SELECT arg_max(1, point(1, 1))", "42883", "no order"),
        ("SELECT min_state(point(n, n)) FROM generate_series(1, 2) AS n", "42883", "no order"),
        ("SELECT arg_max_state(ARRAY['pg_class'::regclass], 1)", "0A000", "regclass"),
        ("SELECT arg_max_state(''::int2vector, 1)", "0A000", "int2vector"),
        ("SELECT arg_max_state('{}'::aclitem[], 1)", "0A000", "aclitem"),
        ("SELECT arg_max(1, ROW(1, 2))", "0A000", "named type"),
        ("SELECT arg_max(1, ROW(1)::guarded)", "0A000", "domain"),
    ] {
        db.expect_error(query, code, words);
    }
}

#[test]
fn states_mean_the_same_after_a_restore_into_another_encoding() {
    let mut db = database();
    db.run(
        r#"CREATE TYPE "Mood" AS ENUM ('élan', 'calm');
           CREATE TABLE kept AS SELECT arg_max_state('é' || n, m) AS by_enum, arg_min_state(ARRAY[m], n::text COLLATE "POSIX") AS of_enums,
               uniq_exact_state(m) AS exact, uniq_state(m) AS rough
           FROM unnest(enum_range(NULL::"Mood")) WITH ORDINALITY AS moods (m, n)"#,
    );
    let script = db.server.folder().join(&db.database);
    output(db.server.client("pg_dump", &db.database).arg("--file").arg(&script)).unwrap();
    let mut copy = empty_database_on(&db.server, "ENCODING LATIN1");
    output(
        db.server
            .client("psql", &copy.database)
            .args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file"])
            .arg(&script),
    )
    .unwrap();
    copy.run(r#"INSERT INTO kept SELECT arg_max_state(text 'new', m), NULL, uniq_exact_state(m), uniq_state(m) FROM (SELECT 'élan'::"Mood" AS m) AS one"#);
    copy.expect(r#"SELECT arg_max_merge(by_enum, ''::text), arg_min_merge(of_enums, NULL::"Mood"[]), uniq_exact_merge(exact), uniq_merge(rough) FROM kept"#, "é2|{élan}|2|2");
    let tie = r#"SELECT of_enums AS s FROM kept UNION ALL SELECT arg_min_state(ARRAY['calm'::"Mood"], text '1' COLLATE "POSIX")"#;
    for session in [&mut db, &mut copy] {
        session.expect(
            &format!(r#"SELECT arg_min_merge(s, NULL::"Mood"[]) FROM ({tie}) AS tied"#),
            "{calm}",
        );
    }
    copy.run(r#"ALTER TYPE "Mood" RENAME TO mood"#);
    copy.run("TABLE kept");
    copy.expect_error("SELECT arg_max_merge_state(by_enum) FROM kept", "22P03", "Mood");
}

#[test]
fn hash_aggregation_counts_the_states_and_spills() {
    let mut db = database();
    db.run("CREATE TABLE wide AS SELECT n / 500 AS g, n FROM generate_series(0, 199999) AS n; ANALYZE wide");
    db.run(
        "SET work_mem = '256kB'; SET enable_sort = off; SET max_parallel_workers_per_gather = 0",
    );
    let spills = |db: &mut Session, aggregate: &str| {
        db.value(&format!("EXPLAIN ANALYZE SELECT {aggregate} FROM wide GROUP BY g"))
            .contains("Disk Usage")
    };
    assert!(!spills(&mut db, "avg_state(n)"));
    for aggregate in
        ["uniq(n)", "uniq_exact(n)", "quantile(n, 0.5)", "arg_max(repeat(n::text, 500), n)"]
    {
        assert!(spills(&mut db, aggregate), "{aggregate}");
    }
}

#[test]
fn the_candles_example_runs() {
    let mut db = database();
    output(db.server.client("psql", &db.database).args([
        "--no-psqlrc",
        "--file",
        concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/candles.sql"),
    ]))
    .unwrap();
    db.expect("SELECT (ohlc_value(candle)).close FROM market.candles_1m WHERE bucket = '2024-03-04 12:00' AND symbol = 'ACME'", "95");
    let summary = |from: &str| {
        format!(
            "SELECT open, high, low, close, volume, round(vwap::numeric, 9) FROM (SELECT ({from}).* {{}} GROUP BY symbol) AS candles ORDER BY 1"
        )
    };
    let expected = db.value(&summary("ohlc(at, price, size)").replace("{}", "FROM market.trades"));
    db.expect(&summary("ohlc_merge(candle)").replace("{}", "FROM market.candles_1d"), &expected);
    db.expect("SELECT count(*) FROM strata.rollups, strata.verify(rollup)", "0");
}

#[test]
fn collations_are_respected_or_refused() {
    let mut db = database();
    if !has_icu(&mut db) {
        return skip("this PostgreSQL has no ICU");
    }
    db.run(
        r#"CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false); CREATE TYPE span AS RANGE (subtype = float8);
           CREATE TABLE w (t integer, c text COLLATE "C", u text COLLATE loose, d text); INSERT INTO w VALUES (1, 'a', 'a', 'a'), (2, 'B', 'B', 'B')"#,
    );
    db.expect("SELECT arg_max(u, d), arg_max(c, u), arg_max(t, span(0, t)) FROM w", "a|B|2");
    db.expect("SELECT arg_max(u, d) OVER (), arg_max(c, u) OVER () FROM w LIMIT 1", "a|B");
    db.expect_error(
        "SELECT arg_max(u, d) OVER (), arg_max(d, u) OVER () FROM w",
        "0A000",
        "COLLATE",
    );
    db.expect_error("SELECT strata.create_rollup('r', 'SELECT time_bucket(1, t), arg_max(c, u) FROM w GROUP BY 1')", "42P22", "COLLATE");
    for counted in ["u", "(t, u)", "w"] {
        db.expect_error(
            &format!("SELECT uniq_exact({counted}) FROM w"),
            "0A000",
            "nondeterministic",
        );
    }
}

#[test]
fn names_that_are_not_utf8_stay_distinct() {
    let mut db = empty_database_on(&database().server, "ENCODING SQL_ASCII");
    db.run("CREATE EXTENSION pg_strata");
    db.expect(
        r"SELECT uniq_exact(n) FROM (VALUES (E'caf\351'::name), (E'caf\350')) AS names (n)",
        "2",
    );
}

/// Each has a right checksum, around bytes that are no value of its type.
#[test]
fn a_forged_value_prints_and_is_refused_when_read() {
    let mut db = database();
    for (type_name, payload) in [
        ("int4multirange", "BwEOaW50NG11bHRpcmFuZ2UEaW50NAAEf////wQAAAABoue7xQ=="),
        ("jsonb", "BwEFanNvbmIEaW50NAADAnt9BAAAAAEofbW3"),
        ("_int4", "BwEFX2ludDQEaW50NAAUAAAAAQAAAAAAAAAXB/ytgAAAAAEEAAAAATtfxUc="),
    ] {
        let state = format!("'arg_max(x):{payload}'::strata.arg_max_partial");
        assert!(
            db.value(&format!("SELECT {state}")).starts_with(&format!("arg_max({type_name}):"))
        );
        db.expect_error(
            &format!("SELECT arg_max_value({state}, NULL::{type_name})"),
            "22P03",
            "no valid value",
        );
    }
}
