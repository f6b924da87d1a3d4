//! `refresh_continuous_aggregate`.

use crate::fixtures::*;
use strata_server_tests::{Session, database};

fn unrefreshed() -> Session {
    let mut db = events();
    db.run(&format!("CREATE MATERIALIZED VIEW hourly WITH (strata.continuous, strata.materialized_only) AS {HOURLY} WITH NO DATA"));
    db
}

#[test]
fn a_window_stores_its_buckets_and_logs_what_it_skips() {
    let mut db = unrefreshed();
    db.run("CALL refresh_continuous_aggregate('hourly', date '2024-01-03', timestamp '2024-01-04 00:30')");
    db.expect(
        "SELECT min(bucket), max(bucket) FROM hourly",
        "2024-01-03 00:00:00+00|2024-01-03 23:00:00+00",
    );
    assert_eq!(db.status("hourly", "watermark, pending_buckets"), "2024-01-04 00:00:00+00|48");
    db.run("ALTER MATERIALIZED VIEW hourly SET (strata.materialized_only = false)");
    db.must_equal("hourly", HOURLY);
    db.check();
    db.run("CALL refresh_continuous_aggregate('hourly', window_end => interval '1 day')");
    assert_eq!(
        db.status("hourly", "watermark, pending_buckets"),
        "2024-01-10 23:50:00.000001+00|0"
    );
    db.check();
}

#[test]
fn an_open_window_stops_at_the_present() {
    let mut db = hourly();
    db.change("INSERT INTO events (ts) VALUES (now() + interval '100 years'), (now())");
    assert_eq!(
        db.status("hourly", "watermark::timestamptz BETWEEN now() - interval '2 hours' AND now()"),
        "t"
    );
    db.run("INSERT INTO events (ts) VALUES (now())");
    db.expect("SELECT count(*) FROM strata_internal.invalidation", "0");
}

#[test]
fn bad_windows() {
    let mut db = hourly();
    db.expect_error(
        "CALL refresh_continuous_aggregate('hourly', '2024-01-02', '2024-01-01')",
        "22023",
        "start before",
    );
    db.expect_error("CALL refresh_continuous_aggregate('hourly', 5, NULL)", "22023", "integer");
    db.expect_error("CALL refresh_continuous_aggregate('hourly', 'noon', NULL)", "22007", "noon");
    db.expect_error("CALL refresh_continuous_aggregate('events')", "42809", "not a rollup");
    db.expect_error("CALL refresh_continuous_aggregate(NULL)", "22004", "NULL");
    db.expect_error("REFRESH MATERIALIZED VIEW hourly WITH NO DATA", "0A000", "NO DATA");
}

#[test]
fn batches_commit_and_report_progress() {
    let mut db = events();
    db.run("UPDATE events SET v = 0 WHERE id = 1000; SET strata.batch_rows = 100; SET default_transaction_isolation = serializable");
    let query = "SELECT time_bucket('1 hour', ts), sum(100 / v) FROM events GROUP BY 1";
    db.run(&format!(
        "CREATE MATERIALIZED VIEW ratio WITH (strata.continuous) AS {query} WITH NO DATA"
    ));
    db.expect_error("CALL refresh_continuous_aggregate('ratio')", "22012", "zero");
    assert!(db.notices().contains("% refreshed"));
    assert_eq!(db.status("ratio", "watermark, pending_buckets"), "2024-01-10 23:50:00.000001+00|1");
    db.must_equal("ratio", query);
    db.change("UPDATE events SET v = 1 WHERE id = 1000");
    assert_eq!(db.status("ratio", "progress"), "");
}

#[test]
fn it_works_inside_functions_and_procedures() {
    let mut db = unrefreshed();
    db.run("CREATE FUNCTION refresh() RETURNS void LANGUAGE plpgsql AS $$ BEGIN CALL refresh_continuous_aggregate('hourly'); END $$");
    db.must_equal("hourly", HOURLY);
    for refresh in [
        "SELECT refresh()",
        "DO $$ BEGIN FOR n IN 1..2 LOOP CALL refresh_continuous_aggregate('hourly'); PERFORM 1; END LOOP; END $$",
        "DO $$ BEGIN CALL refresh_continuous_aggregate('hourly'); EXCEPTION WHEN division_by_zero THEN END $$",
        "DO $$ BEGIN REFRESH MATERIALIZED VIEW CONCURRENTLY hourly; END $$",
    ] {
        db.run("UPDATE events SET v = v + 1 WHERE id = 1");
        db.run(refresh);
        db.check();
    }
    db.run("DELETE FROM events WHERE id = 1");
    db.client
        .execute(
            "CALL refresh_continuous_aggregate('hourly', $1::timestamptz, NULL)",
            &[&std::time::UNIX_EPOCH],
        )
        .unwrap();
    db.client.execute("REFRESH MATERIALIZED VIEW hourly", &[]).unwrap();
    db.check();
}

#[test]
fn an_outlier_costs_only_speed_and_can_be_repaired() {
    let mut db = database();
    db.run("CREATE TABLE t AS SELECT generate_series(0::bigint, 99) AS n; CREATE INDEX ON t (n)");
    db.rollup("tens", "SELECT time_bucket(10, n) AS bucket, count(*) FROM t GROUP BY 1");
    db.rollup("hundreds", "SELECT time_bucket(100, bucket), sum(count) FROM tens GROUP BY 1");
    db.change("INSERT INTO t VALUES (9000000000000000000)");
    db.change("INSERT INTO t VALUES (100)");
    db.run("DELETE FROM t WHERE n > 100");
    db.run("CALL refresh_continuous_aggregate('tens', force => true)");
    assert_eq!(db.status("tens", "watermark, pending_buckets"), "101|0");
    db.run("INSERT INTO t VALUES (110)");
    assert_eq!(db.status("tens", "pending_buckets"), "0");
    db.expect("SELECT count(*) FROM strata_internal.invalidation WHERE rollup_id = 1", "0");
    db.change("");
}
