//! The view, in all the ways that a table is read.

use crate::fixtures::*;
use strata_server_tests::Session;

fn with_pending_changes() -> Session {
    let mut db = partitioned_hourly();
    db.run("UPDATE events SET v = -v WHERE id % 50 = 0");
    db.run("INSERT INTO events (ts, k, v) VALUES ('2024-01-12 01:00', 'a', 1), (NULL, 'a', 2), ('infinity', 'b', 3), ('-infinity', 'b', 4)");
    // The subquery keeps the oracle from being routed. Changing the setting would discard prepared plans.
    let unrouted = HOURLY.replace("events", "(TABLE events LIMIT 1e9) AS events");
    db.run(&format!("CREATE VIEW oracle AS {unrouted}; ANALYZE"));
    db
}

#[track_caller]
fn same_as_oracle(db: &mut Session, query: &str) {
    let expected = db.value(&query.replace("hourly", "oracle"));
    db.expect(query, &expected);
}

#[test]
fn filters_of_every_shape() {
    let mut db = with_pending_changes();
    db.run("SET timezone = 'Pacific/Kiritimati'; CREATE FUNCTION mine(text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RETURN $1 = 'b'; END $$");
    let mut filters: Vec<String> = [
        "bucket IS NULL",
        "bucket IS NOT NULL AND k IS NULL",
        "bucket = NULL",
        "NOT bucket >= '2024-01-02'",
        "bucket IN ('2024-01-01 08:00Z', NULL, 'infinity')",
        "bucket <> ALL ('{2024-01-01 08:00Z}')",
        "bucket < '2024-01-02' OR bucket > '2024-01-10' OR bucket IS NULL",
        "bucket < '2024-01-02' OR k = 'a'",
        "k LIKE 'a%' AND total > 100",
        "upper(k) = 'B' OR mine(k)",
        "mine(k) AND n > 1",
        "k = ANY (ARRAY[lower('A'), current_user::text])",
        "bucket > now() - interval '100 years'",
        "bucket = (SELECT max(ts) FROM events WHERE isfinite(ts))",
        "top > total - 1",
        "hourly IS NOT NULL",
        "false",
    ]
    .map(String::from)
    .into();
    for operator in ["<", "<=", "=", ">=", ">"] {
        for value in [
            "'2024-01-01 08:00Z'",
            "'2024-01-01 08:01Z'",
            "date '2024-01-03'",
            "timestamp '2024-01-01 22:00'",
            "'infinity'",
            "date '-infinity'",
        ] {
            filters.extend([
                format!("bucket {operator} {value}"),
                format!("{value} {operator} bucket"),
            ]);
        }
    }
    for filter in filters {
        same_as_oracle(&mut db, &format!("SELECT * FROM hourly WHERE {filter} ORDER BY 1, 2"));
    }
}

#[test]
fn filters_reach_storage_and_source() {
    let mut db = with_pending_changes();
    let plan = db.value("EXPLAIN (ANALYZE, COSTS OFF) SELECT top FROM hourly WHERE bucket >= '2024-01-01' AND bucket < '2024-01-01 12:00' AND k = 'a'");
    assert!(plan.contains("Index Cond"), "{plan}");
    assert!(plan.contains("Read Live: (ts >= '2024-01-01 08:00:00.000000+00'::timestamptz AND ts < '2024-01-01 09:00:00.000000+00'::timestamptz)"), "{plan}");

    db.rollup("ratio", "SELECT time_bucket('1 day', ts) AS bucket, k, count(*), sum(1 / v) FROM events GROUP BY 1, 2");
    db.run("INSERT INTO events (ts, k, v) VALUES ('2024-01-05', 'poison', 0)");
    for query in [
        "SELECT sum FROM ratio WHERE k = 'a'",
        "SELECT sum FROM ratio WHERE bucket < '2024-01-05'",
        "SELECT count FROM ratio",
    ] {
        db.run(query);
    }
    db.expect_error("SELECT sum FROM ratio", "22012", "zero");
}

#[test]
fn with_nothing_pending_no_stored_partition_is_touched() {
    let mut db = partitioned_hourly();
    stack(&mut db, "monthly", "hourly", "time_bucket('1 month', ts)");
    for rollup in ["hourly", "monthly"] {
        db.run("BEGIN");
        assert!(
            db.value(&format!("EXPLAIN ANALYZE SELECT * FROM {rollup}"))
                .contains("Read Live: none")
        );
        db.expect("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND relation::regclass::text ~ '^events_\\d($|_)'", "0");
        db.run("COMMIT");
    }
}

#[test]
fn joins_and_subqueries() {
    let mut db = with_pending_changes();
    db.run("CREATE TABLE wanted AS SELECT bucket AS at, k AS key FROM oracle WHERE top > 100; ANALYZE wanted");
    for settings in [
        "RESET ALL",
        "SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_material = off",
    ] {
        db.run(settings);
        for query in [
            "SELECT * FROM wanted LEFT JOIN hourly ON (bucket, k) = (at, key) ORDER BY 1, 2",
            "SELECT *, (SELECT sum(total) FROM hourly WHERE bucket <= at AND k = key AND n > 0) FROM wanted ORDER BY 1, 2",
            "SELECT * FROM wanted, LATERAL (SELECT * FROM hourly WHERE k = key AND bucket > at ORDER BY bucket LIMIT 1) AS next ORDER BY 1, 2",
            "SELECT count(*) FROM hourly AS one JOIN hourly AS other USING (bucket, k)",
            "SELECT min(bucket), max(bucket) FROM hourly",
            "SELECT bucket FROM hourly UNION ALL SELECT at FROM wanted ORDER BY 1 DESC LIMIT 9",
        ] {
            same_as_oracle(&mut db, query);
        }
    }
    let plan = db.value("EXPLAIN SELECT * FROM wanted JOIN hourly ON (bucket, k) = (at, key)");
    assert!(plan.contains("Index Cond"), "{plan}");
}

#[test]
fn prepared_statements_follow_the_data() {
    let mut db = with_pending_changes();
    db.run("SET plan_cache_mode = force_generic_plan");
    for view in ["hourly", "oracle"] {
        db.run(&format!("PREPARE from_{view} (timestamptz, text) AS SELECT sum(total) FROM {view} WHERE bucket >= $1 AND k = $2"));
    }
    for change in [
        "",
        "REFRESH MATERIALIZED VIEW hourly",
        "UPDATE events SET v = 1 WHERE id > 1400",
        "INSERT INTO events (ts, k, v) VALUES ('2025-01-01', 'a', 5)",
    ] {
        db.run(change);
        for arguments in ["'2024-01-05', 'a'", "'2024-01-10', 'b'", "NULL, 'a'"] {
            same_as_oracle(&mut db, &format!("EXECUTE from_hourly({arguments})"));
        }
    }
}

#[test]
fn cursors_keep_their_snapshot() {
    let mut db = with_pending_changes();
    db.run("BEGIN; DELETE FROM events WHERE id % 31 = 0");
    let mut expected = db.rows("TABLE oracle");
    expected.sort();
    db.run("DECLARE unopened CURSOR FOR TABLE hourly; DECLARE opened SCROLL CURSOR FOR TABLE hourly; DECLARE held CURSOR WITH HOLD FOR TABLE hourly");
    db.run("FETCH 5 FROM opened; UPDATE events SET v = 0 WHERE id % 17 = 0; CALL refresh_continuous_aggregate('hourly'); DELETE FROM events WHERE id < 99");
    for fetch in [
        "FETCH ALL FROM unopened",
        "MOVE ABSOLUTE 0 IN opened; FETCH ALL FROM opened",
        "COMMIT; FETCH ALL FROM held",
    ] {
        let mut rows = db.rows(fetch);
        rows.sort();
        assert!(rows == expected, "{fetch}");
    }
}

#[test]
fn read_only_transactions_spills_and_parallel_plans() {
    let mut db = with_pending_changes();
    db.run("UPDATE events SET k = repeat('long key ', 40) || id");
    db.run("SET work_mem = '64kB'; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0");
    db.run("BEGIN READ ONLY");
    db.check();
    db.expect_error("REFRESH MATERIALIZED VIEW hourly", "25006", "read-only");
    db.run("ROLLBACK; BEGIN; DELETE FROM events WHERE id < 100");
    let query = "SELECT count(*), sum(total) FROM hourly JOIN events USING (k)";
    assert!(db.value(&format!("EXPLAIN {query}")).contains("Gather"));
    same_as_oracle(&mut db, query);
    db.change("COMMIT");
}

#[test]
fn a_statement_can_write_the_source_from_its_rollup() {
    let mut db = with_pending_changes();
    let groups = db.value("SELECT count(*) FROM oracle");
    db.change(
        "INSERT INTO events (ts, k, v) SELECT bucket + interval '1 hour', 'copy', n FROM hourly",
    );
    db.expect("SELECT count(*) FROM events WHERE k = 'copy'", &groups);
    db.expect_error("DELETE FROM hourly", "55000", "cannot delete");
}

#[test]
fn a_parallel_worker_sees_its_leaders_writes() {
    let mut db = hourly();
    db.run("CREATE FUNCTION total() RETURNS numeric STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT sum(n) FROM hourly); END $$");
    db.run("SELECT set_config(name, 'on', false) FROM pg_settings WHERE name IN ('force_parallel_mode', 'debug_parallel_query')");
    db.run("BEGIN; DELETE FROM events WHERE id = 1");
    assert!(db.value("EXPLAIN SELECT total()").contains("Gather"));
    db.expect("SELECT total()", "1439");
}

#[test]
fn an_or_still_guards_its_other_side() {
    let mut db = with_pending_changes();
    same_as_oracle(
        &mut db,
        "SELECT x, (SELECT count(*) FROM hourly WHERE x = 0 OR total > 100 / x) FROM generate_series(0, 1) AS x",
    );
}
