//! The status views, `strata.verify` and the warning about a missing index.

use crate::fixtures::*;
use strata_server_tests::database;

#[test]
fn the_views_describe_a_rollup() {
    let mut db = hourly();
    db.rollup("medians", "SELECT time_bucket('1 month', ts), percentile_cont(0.5) WITHIN GROUP (ORDER BY v) FROM events GROUP BY 1");
    db.run("INSERT INTO events (ts) VALUES ('2024-01-11 02:00'), ('2024-01-05')");
    assert_eq!(
        db.status("hourly", "bucket_width, lag, pending_buckets, mergeable, row_reduction, total_bytes > 50000, last_refresh <= now(), last_error"),
        "01:00:00|02:10:00|1|t|1.5|t|t|"
    );
    assert_eq!(db.status("medians", "bucket_width, lag, mergeable"), "1 mon|00:00:00|f");
    db.expect("SELECT rows_read, rows_written, duration > '0', error FROM strata.job_history WHERE rollup = 'hourly'::regclass", "1440|960|t|");
    db.expect(
        "SELECT is_default, schedule_interval FROM strata.jobs WHERE rollup = 'hourly'::regclass",
        "t|00:00:00.1",
    );
    db.run("DO $$ BEGIN FOR n IN 1..120 LOOP REFRESH MATERIALIZED VIEW hourly; END LOOP; END $$");
    db.expect("SELECT count(*) FROM strata.job_history WHERE rollup = 'hourly'::regclass", "100");
}

#[test]
fn verify_finds_each_kind_of_damage_and_force_repairs_it() {
    let mut db = hourly();
    let storage = db.status("hourly", "storage");
    db.run(&format!(
        "UPDATE {storage} SET top = 0 WHERE bucket = '2024-01-01' AND k IS NULL;
         DELETE FROM {storage} WHERE bucket = '2024-01-02' AND k = 'a';
         INSERT INTO {storage} SELECT * FROM {storage} WHERE bucket = '2024-01-03' AND k = 'b';
         INSERT INTO {storage} VALUES ('2024-01-04', 'ghost', 1, 1, 1)"
    ));
    db.expect(
        "SELECT bucket::date, keys ->> 'k', problem FROM strata.verify('hourly')",
        "2024-01-01||differs in top\n2024-01-02|a|missing from the rollup\n2024-01-03|b|in the rollup more than once\n2024-01-04|ghost|not in the query's result",
    );
    db.expect(
        "SELECT expected ->> 'top', actual ->> 'top' FROM strata.verify('hourly') LIMIT 1",
        "5|0",
    );
    db.run("CALL refresh_continuous_aggregate('hourly', force => true)");
    db.expect("SELECT count(*) FROM strata.verify('hourly')", "0");
}

#[test]
fn verify_allows_rounding_and_sketch_error_and_no_more() {
    let mut db = database();
    db.run("SELECT setseed(0.3); CREATE TABLE t AS SELECT n, exp(5 * random()) AS x, round(random() ^ 3 * 400) - 9 AS steps FROM generate_series(0, 59999) AS n");
    db.rollup(
        "rough",
        "SELECT time_bucket(20000, n), sum(x), sum(x::float4) AS single, quantile(x, 0.99) AS p99, round(quantile(steps, 0.5) * 10) AS middle,
                quantile(x, ARRAY[0.1, 0.9]) AS both, quantile_state(steps) AS digest, uniq(x),
                avg_state(x), stats_state(x), stats(x), ohlc_state(n, x, x), (ohlc(n, x, x)).vwap FROM t GROUP BY 1",
    );
    db.run("CREATE INDEX by_x ON t (x); CLUSTER t USING by_x");
    assert_ne!(
        db.value("SELECT sum FROM rough ORDER BY 1"),
        db.plain_value("SELECT sum(x) FROM t GROUP BY n / 20000 ORDER BY 1")
    );
    db.expect("SELECT problem FROM strata.verify('rough')", "");
    let storage = db.status("rough", "storage");
    db.run(&format!(
        "UPDATE {storage} SET sum = sum + 0.1, p99 = p99 * 1.05, uniq = uniq + 1, avg_state = (SELECT avg_state(1)), digest = (SELECT quantile_state(x) FROM t WHERE n < 20000) WHERE time_bucket = 0"
    ));
    db.expect(
        "SELECT problem FROM strata.verify('rough')",
        "differs in sum, p99, digest, uniq, avg_state",
    );
}

#[test]
fn a_missing_index_gets_a_warning_with_the_command() {
    let mut db = hourly();
    stack(&mut db, "daily", "hourly", "time_bucket('1 day', ts)");
    assert_eq!(db.notices(), "");
    db.run("DROP INDEX events_ts_idx; CREATE INDEX ON events (k, ts)");
    db.rollup("again", HOURLY);
    assert!(db.notices().contains("CREATE INDEX ON public.events (ts);"));
    db.change("UPDATE events SET v = 0 WHERE id % 20 = 0; INSERT INTO events (ts) VALUES ('2024-01-12'), (NULL)");
}
