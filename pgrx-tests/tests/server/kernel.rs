//! The kernel against PostgreSQL's own aggregation of the same rows, in the same order.

use strata_server_tests::{Session, database};

/// A join with the rollup `one` adds no row, and brings the kernel in. With no statistics, few groups are expected.
fn with_data(rows: usize) -> Session {
    let mut db = database();
    let pick = |values: &str| {
        format!("(ARRAY[{values}, NULL])[1 + floor(random() * (1 + cardinality(ARRAY[{values}])))]")
    };
    db.run(&format!(
        "CREATE TABLE unit AS SELECT timestamptz '2024-01-01' AS at;
         CREATE MATERIALIZED VIEW one WITH (strata.continuous) AS SELECT time_bucket('1 day', at), count(*) AS ones FROM unit GROUP BY 1;
         CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN label AS varchar(9000);
         SELECT setseed(0.5);
         CREATE TABLE data WITH (autovacuum_enabled = off) AS SELECT n, floor(random() * {rows} / 3)::integer - 9 AS many, {} AS small, {} AS flag, {} AS word, {} AS name,
             {} AS day, {} AS mood, {} AS id, {} AS big, {} AS real, {} AS double, random() * 1000 - 500 AS noise, {} AS odd,
             round((random() - 0.5)::numeric * 10::numeric ^ floor(random() * 45 - 12)::integer, floor(random() ^ 4 * 40)::integer) AS exact,
             timestamptz '2024-01-01' + n * interval '1 minute' AS at, random() * interval '3 days' AS span
         FROM generate_series(1, {rows}) AS n;
         SET max_parallel_workers_per_gather = 0; SET enable_sort = off",
        pick("smallint '-32768', '-1', '32767'"),
        pick("true, false"),
        pick("'', 'a', 'a ', 'A', 'abcdefgh', 'abcdefghi', repeat('long', 2000), (SELECT string_agg(md5(it::text), '') FROM generate_series(1, 200) AS it)"),
        pick("'x'::label, 'é'::label, repeat('y', 130)::label"),
        pick("date '1999-12-31', '2024-01-01', 'infinity', '-infinity'"),
        pick("'sad'::mood, 'glad'"),
        pick("uuid '00000000-0000-0000-0000-000000000001', '00000000-0000-0000-0000-000000000002'"),
        pick("9223372036854775807, -9223372036854775807 - 1, 0, 10000"),
        pick("real '-0', '0', '0.1', '-1e30', 'NaN', 'Infinity'"),
        pick("float8 '-0', '0', 'NaN', 'Infinity', '-Infinity', '5e-324'"),
        pick("numeric 'NaN', 'Infinity', '-Infinity', 0, 0.000, 1e-70, 1e300, 99999999999999999999999999999999.9999, 1.5, -1.50"),
    ));
    db
}

const AGGREGATES: &str = "count(*), count(word), sum(small), sum(many), sum(big), sum(real), sum(double), sum(noise), sum(odd), sum(exact), sum(exact * 0), sum(span),
    min(small), max(small), min(real), max(real), min(double), max(double), min(day), max(at), min(exact), md5(max(word)), min(name COLLATE \"C\"), max(mood), max(ARRAY[small]),
    avg(small), avg(big), avg(noise), avg(exact), avg(-span), var_pop(many), bool_and(flag), bit_xor(many),
    uniq(word), uniq_exact(small), quantile(noise, 0.5), md5(quantile_state(noise)::text), first(name, at), arg_max(id, n), ohlc(at, noise, 1), stats(noise),
    sum(10 / many) FILTER (WHERE many <> 0), count(*) FILTER (WHERE flag), uniq(big) FILTER (WHERE false), avg(noise) FILTER (WHERE false)";

/// Compares a query with itself off the kernel, and returns its plan. `@` stands for the table.
#[track_caller]
fn agrees(db: &mut Session, query: &str) -> String {
    let [ours, theirs] = ["(data CROSS JOIN one)", "data"].map(|from| query.replace('@', from));
    let plan = db.value(&format!("EXPLAIN (ANALYZE, VERBOSE) {ours}"));
    assert!(!db.value(&format!("EXPLAIN {theirs}")).contains("StrataAggregate"));
    let [mut got, mut wanted] = [ours, theirs].map(|query| db.rows(&query));
    got.sort();
    wanted.sort();
    assert!(!wanted.is_empty() && got.len() == wanted.len(), "{query}");
    got.iter().zip(&wanted).for_each(|(got, wanted)| assert_eq!(got, wanted, "{query}"));
    plan
}

#[test]
fn each_aggregate_and_key_gives_postgresqls_result() {
    let mut db = with_data(3000);
    for keys in [
        "small",
        "many",
        "flag, mood",
        "word",
        "name, id",
        "day, at::date, big",
        "word::bytea, at::date + 1, 1 + 1",
    ] {
        let plan = agrees(
            &mut db,
            &format!("SELECT md5(({keys}, 1)::text), {AGGREGATES} FROM @ GROUP BY {keys}"),
        );
        assert!(plan.contains("StrataAggregate"), "{plan}");
    }
}

#[test]
fn groups_that_do_not_fit_are_spilled() {
    let mut db = with_data(20_000);
    db.run("SET work_mem = 64");
    for (keys, aggregates) in [
        ("many", "count(*), sum(exact), sum(odd), sum(noise), md5(max(word)), uniq(n)"),
        ("n::text", "min(name)"),
    ] {
        let plan = agrees(&mut db, &format!("SELECT {keys}, {aggregates} FROM @ GROUP BY 1"));
        assert!(plan.contains("Passes: ") && !plan.contains("Passes: 1\n"), "{plan}");
    }
}

#[test]
fn keys_whose_equal_values_differ_are_left_to_postgresql() {
    let mut db = with_data(500);
    db.run("CREATE COLLATION ignoring_case (provider = icu, locale = '@colStrength=secondary', deterministic = false)");
    for key in ["double", "odd", "span", "word::char(5)", "word COLLATE ignoring_case"] {
        let plan = agrees(&mut db, &format!("SELECT count(*) FROM @ GROUP BY {key}"));
        assert!(!plan.contains("StrataAggregate"), "{plan}");
    }
}

#[test]
fn having_rescans_and_cursors() {
    let mut db = with_data(2000);
    for query in [
        "SELECT many, rank() OVER (ORDER BY sum(n)), (SELECT max(at) FROM unit WHERE many > 5) FROM @ GROUP BY 1 HAVING count(*) > 3 AND many <> 7",
        "SELECT most, (SELECT sum(c * c) FROM (SELECT count(*) AS c FROM @ WHERE n < most GROUP BY word) AS q) FROM generate_series(0, 2000, 500) AS most",
        "SELECT most FROM generate_series(0, 9) AS most WHERE EXISTS (SELECT FROM @ GROUP BY many HAVING count(*) = most)",
    ] {
        assert!(agrees(&mut db, query).contains("StrataAggregate"), "{query}");
    }
    let rescanned = "SELECT most, (SELECT sum(c::numeric) FROM (SELECT uniq(n) + quantile(n, 0.5) AS c FROM @ GROUP BY word HAVING min(n) < most) AS q) FROM generate_series(0, 9) AS most";
    assert!(agrees(&mut db, rescanned).contains("Passes: 1\n"));
    db.run(
        "BEGIN; DECLARE groups SCROLL CURSOR FOR SELECT small, count(*) FROM data, one GROUP BY 1",
    );
    let mut forward = db.rows("FETCH ALL FROM groups");
    forward.reverse();
    assert_eq!(db.rows("FETCH BACKWARD ALL FROM groups"), forward);
}

#[test]
fn errors_are_postgresqls() {
    let mut db = with_data(100);
    for (aggregate, code, words) in [
        ("sum(1e308::float8)", "22003", "overflow"),
        ("sum(3e38::real)", "22003", "overflow"),
        ("strata_internal.merge_count(abs(big / 2))", "22003", "bigint out of range"),
        ("sum(9e131071 + n)", "22003", "overflows numeric"),
        ("uniq(n, 99)", "22023", "precision"),
    ] {
        db.expect_error(&format!("SELECT {aggregate} FROM data, one GROUP BY flag"), code, words);
    }
    let role = db.new_role();
    db.run(&format!("GRANT SELECT ON data, one TO {role}; REVOKE EXECUTE ON FUNCTION pg_catalog.sum(integer) FROM PUBLIC; SET ROLE {role}"));
    db.expect_error("SELECT sum(n) FROM data, one GROUP BY flag", "42501", "aggregate sum");
}

#[test]
fn compressed_rows_are_aggregated_as_columns() {
    let mut db = with_data(9000);
    db.rollup("minutes", "SELECT time_bucket('2 minutes', at) AS bucket, name, small, count(*) AS n, sum(exact) AS exact, max(real) AS most, uniq_state(many) AS users FROM data GROUP BY 1, 2, 3");
    db.run("SELECT strata.compress('minutes', now()); UPDATE data SET small = 5 WHERE n % 3000 = 0; CREATE TABLE copy AS TABLE minutes");
    for filter in
        ["true", "name = 'x'", "small < 0 AND n > 1 OR name IS NULL", "bucket < '2024-01-03'"]
    {
        let query = format!(
            "SELECT name, small, count(*), sum(n), sum(exact), max(most), min(bucket), uniq_merge(users) FROM minutes WHERE {filter} GROUP BY 1, 2 ORDER BY 1, 2"
        );
        let (plan, wanted) = (
            db.value(&format!("EXPLAIN ANALYZE {query}")),
            db.value(&query.replace("minutes", "copy")),
        );
        assert!(plan.contains("Rows Read as Columns"), "{plan}");
        db.expect(&query, &wanted);
    }
    let query = "SELECT time_bucket('1 day', bucket), small + 1, sum(n * 2), max(100 / small) FILTER (WHERE small <> 0) FROM minutes WHERE name <> 'x' GROUP BY 1, 2 ORDER BY 1, 2";
    let (plan, wanted) = (
        db.value(&format!("EXPLAIN ANALYZE {query}")),
        db.value(&query.replace("minutes", "copy")),
    );
    assert!(plan.contains("Rows Read as Columns"), "{plan}");
    db.expect(query, &wanted);
}

#[test]
fn a_value_that_is_only_counted_is_not_fetched() {
    let mut db = with_data(500);
    const FETCHED: &str = "SELECT pg_stat_get_xact_blocks_fetched(reltoastrelid) FROM pg_class WHERE relname = 'data'";
    db.run("BEGIN");
    let before = db.value(FETCHED);
    assert!(
        agrees(&mut db, "SELECT small, count(word) FROM @ GROUP BY 1").contains("StrataAggregate")
    );
    db.expect(FETCHED, &before);
    agrees(&mut db, "SELECT small, md5(max(word)) FROM @ GROUP BY 1");
    assert_ne!(db.value(FETCHED), before);
}

#[test]
fn a_chunk_that_is_loaded_before_it_is_attached_has_its_rows_and_indexes() {
    let mut db = with_data(24_000);
    db.run("CREATE INDEX ON data (at); INSERT INTO data (at) VALUES (NULL), ('infinity')");
    db.rollup(
        "minutes",
        "SELECT time_bucket('1 minute', at) AS bucket, flag, sum(exact) FROM data GROUP BY 1, 2",
    );
    db.change("UPDATE data SET flag = NOT flag, exact = 1 WHERE n % 5000 = 0");
    db.expect("SELECT count(*), bool_and(indisvalid) FROM pg_index JOIN pg_class ON oid = indrelid WHERE relispartition AND pg_relation_size(oid) > 8192", "6|t");
    db.run("SELECT strata.add_level('hours', 'minutes', '1 hour')");
    db.must_equal(
        "hours",
        "SELECT time_bucket('1 hour', at), flag, sum(exact) FROM data GROUP BY 1, 2",
    );
    db.check();
}

#[test]
fn a_source_with_many_partitions_is_built_a_stretch_at_a_time() {
    let mut db = strata_server_tests::database();
    db.run(
        "CREATE TABLE log (at integer, v integer) PARTITION BY RANGE (at); CREATE TABLE rest PARTITION OF log DEFAULT;
         DO $$ BEGIN FOR n IN 0..229 LOOP EXECUTE format('CREATE TABLE log_%s PARTITION OF log FOR VALUES FROM (%s) TO (%s)', n, n * 10, n * 10 + 10); END LOOP; END $$;
         INSERT INTO log SELECT n, n FROM generate_series(-5, 1500) AS n",
    );
    db.rollup("sevens", "SELECT time_bucket(7, at), sum(v) FROM log GROUP BY 1");
    db.check();
    db.change("INSERT INTO log SELECT n, 1 FROM generate_series(900, 2400) AS n");
    assert_eq!(db.status("sevens", "watermark"), "2401");
}
