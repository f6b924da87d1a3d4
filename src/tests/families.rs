//! What holds for every state family, with core's aggregates as the oracle.

use super::session::{Session, session};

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
        "arg_min(word, n)",
        "arg_min_state(word, n)",
        "arg_min_merge(s, NULL::text)",
        "(array_agg(word ORDER BY n, word) FILTER (WHERE n >= 0))[1]",
    ),
    (
        "arg_max(n, at)",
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
    let db = session();
    db.run("CREATE TABLE samples (id integer, n integer, x float8, word text, at timestamptz) PARTITION BY HASH (id)");
    for part in 0..3 {
        db.run(&format!("CREATE TABLE samples_{part} PARTITION OF samples FOR VALUES WITH (MODULUS 3, REMAINDER {part})"));
    }
    db.run(
        "SELECT setseed(0.4); INSERT INTO samples SELECT id, nullif(floor(random() * 90), 3), floor(random() * 4000) / 4,
             'é' || floor(random() * 700), timestamptz '2024-01-01' + floor(random() * 50) * interval '1 hour' FROM generate_series(1, 20000) AS id;
         ANALYZE samples; SET max_parallel_workers_per_gather = 0",
    );
    db
}

/// Under these settings, each family must have `node` in its plan, and agree with its oracle.
fn assert_plans_agree(settings: &str, node: &str) {
    let db = samples();
    let expected = FAMILIES.map(|(.., oracle)| db.value(&format!("SELECT {oracle} FROM samples")));
    db.run(settings);
    for ((direct, state, merge, _), expected) in FAMILIES.into_iter().zip(expected) {
        for query in [
            format!("SELECT {direct} FROM samples"),
            format!("SELECT {merge} FROM (SELECT {state} AS s FROM samples) AS whole"),
        ] {
            assert!(db.value(&format!("EXPLAIN {query}")).contains(node), "{query}");
            db.expect(&query, &expected);
        }
    }
}

#[pgrx::pg_schema]
mod tests {
    use super::*;
    use pgrx::pg_test;

    #[pg_test]
    fn any_split_merges_to_the_direct_answer() {
        let db = samples();
        for (_, state, merge, oracle) in FAMILIES {
            let expected = db.value(&format!("SELECT {oracle} FROM samples"));
            let merge_state = state.split_once("_state").unwrap().0.to_owned() + "_merge_state(s)";
            db.run(&format!("CREATE TABLE parts AS SELECT id % 997 AS part, {state} AS s FROM samples GROUP BY 1 UNION ALL SELECT 0, NULL"));
            db.expect(&format!("SELECT {merge} FROM (SELECT {merge_state} AS s FROM parts GROUP BY part % 7 ORDER BY random()) AS level"), &expected);
            db.run("DROP TABLE parts");
        }
    }

    #[pg_test]
    fn no_rows_and_null_states_give_what_core_gives() {
        let db = samples();
        for (direct, state, merge, oracle) in FAMILIES {
            let expected = db.value(&format!("SELECT {oracle} FROM samples WHERE false"));
            let parts =
                format!("SELECT {state} AS s FROM samples WHERE id = 1 UNION ALL SELECT NULL");
            db.expect(
                &format!("SELECT {merge} FROM ({parts}) AS parts WHERE s IS NULL"),
                &expected,
            );
            db.expect(&format!("SELECT {direct} FROM samples WHERE false"), &expected);
        }
    }

    #[pg_test]
    fn a_serial_plan_gives_the_oracle_s_answer() {
        assert_plans_agree("SET max_parallel_workers_per_gather = 0", "Aggregate");
    }

    #[pg_test]
    fn a_parallel_plan_gives_the_oracle_s_answer() {
        let settings = "SET max_parallel_workers_per_gather = 2; SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0";
        assert_plans_agree(settings, "Partial Aggregate");
    }

    #[pg_test]
    fn a_partitionwise_plan_gives_the_oracle_s_answer() {
        let settings = "SET enable_partitionwise_aggregate = on; SET cpu_operator_cost = 0; SET cpu_tuple_cost = 1";
        assert_plans_agree(settings, "Partial Aggregate");
    }

    #[pg_test]
    fn first_and_last_go_by_time_and_then_by_value() {
        let expected = "SELECT (array_agg(word ORDER BY at, word))[1], (array_agg(word ORDER BY at DESC, word DESC))[1] FROM samples";
        let db = samples();
        db.expect("SELECT first(word, at), last(word, at) FROM samples", &db.value(expected));
    }

    #[pg_test]
    fn all_work_as_window_aggregates() {
        let db = samples();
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

    #[pg_test]
    fn states_print_as_their_kind_and_value() {
        let db = session();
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
            db.run(&format!(
                "CREATE TABLE one AS SELECT {state} AS s FROM generate_series(1, 3) AS n"
            ));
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

    #[pg_test]
    fn special_floats_behave_as_in_core() {
        let db = session();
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

    #[pg_test]
    fn the_types_of_arg_states_are_checked() {
        let db = session();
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

    #[pg_test]
    fn hash_aggregation_counts_the_states_and_spills() {
        let db = session();
        db.run("CREATE TABLE wide AS SELECT n / 500 AS g, n FROM generate_series(0, 199999) AS n; ANALYZE wide");
        db.run(
            "SET work_mem = '256kB'; SET enable_sort = off; SET max_parallel_workers_per_gather = 0",
        );
        let spills = |db: &Session, aggregate: &str| {
            db.value(&format!("EXPLAIN ANALYZE SELECT {aggregate} FROM wide GROUP BY g"))
                .contains("Disk Usage")
        };
        assert!(!spills(&db, "avg_state(n)"));
        for aggregate in
            ["uniq(n)", "uniq_exact(n)", "quantile(n, 0.5)", "arg_max(repeat(n::text, 500), n)"]
        {
            assert!(spills(&db, aggregate), "{aggregate}");
        }
    }

    /// Each has a right checksum, around bytes that are no value of its type.
    #[pg_test]
    fn a_forged_value_prints_and_is_refused_when_read() {
        let db = session();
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
}
