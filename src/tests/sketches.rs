//! `uniq` and `quantile` in SQL. The states crate tests their accuracy.

use super::session::{Session, session};

fn samples() -> Session {
    let db = session();
    db.run("SELECT setseed(0.2); CREATE TABLE samples AS SELECT n, n % 10 AS part, n % 30000 AS visitor, random() * 1000 AS x FROM generate_series(1, 100000) AS n; ANALYZE samples");
    db
}

#[pgrx::pg_schema]
mod tests {
    use super::*;
    use pgrx::pg_test;

    #[pg_test]
    fn all_verbs_of_the_sketches_agree() {
        let db = samples();
        db.run("CREATE TABLE parts AS SELECT uniq_state(visitor) AS u, quantile_state(x) AS q FROM samples GROUP BY part UNION ALL SELECT NULL, NULL");
        let direct = db.value("SELECT uniq(visitor) FROM samples");
        db.expect(&format!("SELECT abs({direct} - 30000) < 900, uniq_merge(u), uniq_value(uniq_merge_state(u)) FROM parts"), &format!("t|{direct}|{direct}"));
        db.expect(
            "SELECT abs(quantile_merge(q, 0.9) - 900) < 5, quantile_merge(q, 0.9) = quantile_value(quantile_merge_state(q), 0.9),
                    quantile_merge(q, ARRAY[0.5, NULL, 0.9]) = quantile_value(quantile_merge_state(q), ARRAY[0.5, NULL, 0.9]) FROM parts",
            "t|t|t",
        );
        db.expect("SELECT quantile(x, ARRAY[0, 0.333, 1]) = percentile_cont(ARRAY[0, 0.333, 1]) WITHIN GROUP (ORDER BY x) FROM samples WHERE n <= 100", "t");
        db.expect("SELECT uniq(n), uniq_value(uniq_state(n)), quantile(x, 0.5), quantile_state(x) IS NULL FROM samples WHERE false", "0|0||t");
        db.expect("SELECT uniq(x), quantile(x, 0.5), quantile(x, 1), quantile(x, NULL::float8) FROM unnest('{1, NULL, NaN, 2, Infinity}'::float8[]) AS x", "4|2|Infinity|");
        db.expect("SELECT uniq(n % 2) OVER w, quantile(n, 0.5) OVER w FROM generate_series(1, 3) AS n WINDOW w AS (ORDER BY n)", "1|1\n2|1.5\n2|2");
    }

    #[pg_test]
    fn parallel_plans_give_the_same_sketches() {
        let db = samples();
        let query = "SELECT uniq(visitor), uniq_state(visitor, 10), quantile(part, 0.31), quantile(part, ARRAY[0.5]), quantile_state(part, 50),
            uniq(NULL::text), quantile(NULL::float8, 0.5), round(quantile(x, 0.9) / 20) FROM samples";
        db.run("SET max_parallel_workers_per_gather = 0");
        let serial = db.value(query);
        db.run("SET max_parallel_workers_per_gather = 2; SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0");
        assert!(db.value(&format!("EXPLAIN {query}")).contains("Partial Aggregate"));
        db.expect(query, &serial);
    }

    #[pg_test]
    fn equal_values_hash_alike() {
        let db = session();
        db.run("CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN positive AS integer; CREATE TYPE pair AS (n positive, s varchar)");
        for spellings in [
            &["1::smallint", "1", "1::bigint", "1.00", "1::float4", "1::float8", "1::positive"][..],
            &["0::float8", "'-0'::float8"],
            &["2.50", "2.5::float8"],
            &["text 'ok'", "'ok'::char(5)", "'ok'::varchar", "name 'ok'", "mood 'ok'"],
            &["date '2024-01-01'", "timestamp '2024-01-01'", "timestamptz '2024-01-01 01:00+01'"],
            &["interval '1 day'", "interval '24 hours'"],
            &["inet '10.0.0.0/8'", "cidr '10/8'"],
            &["ROW(1, 'a')", "ROW(1.0, text 'a')", "ROW(1, 'a')::pair"],
        ] {
            let states: Vec<String> = spellings
                .iter()
                .map(|value| db.value(&format!("SELECT uniq_state({value})")))
                .collect();
            assert!(states.iter().all(|state| *state == states[0]), "{spellings:?}");
        }
        db.expect(
            "SELECT uniq(md5(n::text)::uuid), uniq(int4send(n)), uniq(n > 2), uniq(time '00:00' + n * interval '1 s'), uniq(timetz '00:00Z' + n * interval '1 s'),
                    uniq(ROW(nullif(n, 1), ROW(n % 2))), uniq(repeat(n::text, 9999)) FROM generate_series(1, 5) AS n",
            "5|5|2|5|5|5|5",
        );
        db.expect_error("SELECT uniq(jsonb '1')", "0A000", "Cast");
        db.expect_error("SELECT uniq(ROW(1, point(1, 1)))", "0A000", "point");
    }

    #[pg_test]
    fn bad_input_to_a_sketch_is_refused() {
        let db = session();
        for (query, code, words) in [
            ("SELECT '5'::strata.uniq_partial", "22P02", "uniq_state"),
            ("SELECT quantile_state(1)::text::strata.uniq_partial", "22P02", "quantile state"),
            (
                "SELECT replace(uniq_state(1)::text, '(1)', '(2)')::strata.uniq_partial",
                "22P02",
                "checksum",
            ),
            (
                "SELECT left(quantile_state(1)::text, -4)::strata.quantile_partial",
                "22P02",
                "invalid quantile state",
            ),
            ("SELECT uniq_state(1, 3)", "22023", "4 to 18"),
            ("SELECT quantile_state(1, 0)", "22023", "compression"),
            ("SELECT quantile(1, 99)", "22003", "0.99"),
            (
                "SELECT quantile_value(quantile_state(1), ARRAY['NaN'::float8])",
                "22003",
                "between 0 and 1",
            ),
            (
                "SELECT quantile(n, 1.0 / n) FROM generate_series(1, 2) AS n",
                "22023",
                "same for all rows",
            ),
        ] {
            db.expect_error(query, code, words);
        }
    }
}
