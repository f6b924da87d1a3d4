//! TimescaleDB's names for policies, jobs and compression, and the extension pg_strata_timescale.

use crate::fixtures::*;
use strata_server_tests::{Session, database_on, start_server};

fn with_names(mut db: Session) -> Session {
    db.run("CREATE EXTENSION pg_strata_timescale");
    db
}

#[test]
fn a_rollup_takes_policies_whose_windows_do_not_overlap() {
    let mut db = with_names(hourly());
    let add = |window: &str| {
        format!(
            "SELECT add_continuous_aggregate_policy('hourly', {window}, '1 hour', buckets_per_batch => 5, timezone => 'Europe/Oslo')"
        )
    };
    let (old, new) =
        (db.value(&add("NULL, interval '30 days'")), db.value(&add("interval '30 days', NULL")));
    db.expect_error(&add("interval '31 days', interval '1 day'"), "42710", "already has");
    db.expect_error(&add("NULL, NULL").replace("Oslo", "Olso"), "22023", "Olso");
    db.expect("SELECT count(*) FROM strata.rollups", "1");
    db.run(&insert_at("2024-01-02", "a", 1));
    for (job, pending) in [(&new, "1"), (&old, "0")] {
        db.expect(
            &format!("CALL run_job({job}); SELECT pending_buckets FROM strata.rollups"),
            pending,
        );
    }
    let alter = |arguments: &str| {
        format!(
            "SELECT scheduled, schedule_interval, config ->> 'start_offset', timezone FROM alter_job({new}, {arguments})"
        )
    };
    db.expect(
        &alter("'2 hours', scheduled => false, config => '{\"start_offset\": \"7 days\"}'"),
        "f|02:00:00|7 days|Europe/Oslo",
    );
    db.expect_error(&alter("config => '{\"start_offset\": \"40 days\"}'"), "22023", "window");
    const JOBS: &str = "SELECT string_agg(concat(hypertable_name, proc_name, job_status), ' ' ORDER BY job_id) FROM timescaledb_information.jobs JOIN timescaledb_information.job_stats USING (job_id, hypertable_name)";
    let jobs = "hourlypolicy_refresh_continuous_aggregateScheduled hourlypolicy_refresh_continuous_aggregatePaused";
    strata_server_tests::upgrade::restore(&db, &["--schema-only"])
        .wait_for(&format!("REFRESH MATERIALIZED VIEW hourly; {JOBS}"), jobs);
    let stranger = db.new_role();
    db.expect_error(&format!("SET ROLE {stranger}; SELECT delete_job({old})"), "42501", "owner");
    db.expect("RESET ROLE; SELECT remove_continuous_aggregate_policy('hourly', if_not_exists => true); SELECT count(*) FROM strata.jobs", "0");
    db.expect_error(&format!("CALL run_job({old})"), "42704", "does not exist");
}

#[test]
fn truncate_leaves_a_rollup_exact_and_guards_its_history() {
    let mut db = ladder();
    stack(&mut db, "above", "hourly", "time_bucket('1 day', ts)");
    db.change("TRUNCATE hourly, above");
    db.forget_oracle("above");
    db.run("DROP VIEW above");
    db.run(&expire("events", "2024-01-03 05:30"));
    db.expect_error("TRUNCATE hourly", "55000", "discard_history");
    db.expect_error("TRUNCATE daily", "0A000", "level");
    db.change("SET strata.discard_history = on; TRUNCATE hourly; DELETE FROM archive WHERE ts < '2024-01-03 05:30'");
}

#[test]
fn a_whole_row_can_be_counted() {
    let mut db = events();
    db.rollup("r", "SELECT time_bucket('1 day', ts), count(events) FROM events GROUP BY 1");
    db.change("INSERT INTO events (ts) VALUES ('2024-01-02')");
}

#[test]
fn a_generated_column_is_added() {
    let mut db = hourly();
    db.must_equal("hourly", &HOURLY.replace(" FROM", ", min(v)::bigint FROM"));
    db.change("ALTER MATERIALIZED VIEW hourly ADD COLUMN low bigint GENERATED ALWAYS AS (min(v)) STORED, ADD IF NOT EXISTS n int GENERATED ALWAYS AS (count(*)) STORED");
    db.expect_error(
        "ALTER MATERIALIZED VIEW hourly ADD COLUMN other bigint",
        "0A000",
        "add_column",
    );
}

#[test]
fn rollups_are_compressed_and_raw_rows_say_that_they_are_not() {
    const COMPRESSED: &str =
        "SELECT count(*) FILTER (WHERE is_compressed) FROM timescaledb_information.chunks";
    let mut db = with_names(events());
    db.run("SELECT create_hypertable('events', 'ts')");
    db.rollup("hourly", HOURLY);
    for statement in [
        "ALTER TABLE events SET (timescaledb.compress, timescaledb.compress_segmentby = 'k')",
        "SELECT alter_job(add_compression_policy('events', interval '7 days'), scheduled => true)",
        "CALL add_columnstore_policy('events', after => interval '7 days')",
        "SELECT compress_chunk(chunk) FROM show_chunks('events') AS chunk",
    ] {
        db.notices();
        db.run(statement);
        assert!(db.notices().contains("are not compressed"), "{statement}");
    }
    db.expect(&format!("SELECT compression_enabled, ({COMPRESSED}), (SELECT count(*) FROM timescaledb_information.jobs) FROM timescaledb_information.hypertables"), "f|0|0");
    db.expect(
        "SELECT column_name, time_interval FROM timescaledb_information.dimensions",
        "ts|7 days",
    );
    db.expect("SELECT DISTINCT range_end - range_start FROM timescaledb_information.chunks WHERE hypertable_name = 'events' AND range_start IS NOT NULL", "7 days");

    db.run("ALTER MATERIALIZED VIEW hourly SET (timescaledb.enable_columnstore, timescaledb.segmentby = 'k', timescaledb.orderby = 'bucket DESC')");
    let job =
        db.value("SELECT add_compression_policy('hourly', compress_after => interval '14 days')");
    db.change(&format!("CALL run_job({job})"));
    db.expect(&format!("SELECT compression_enabled, ({COMPRESSED}) > 0 FROM timescaledb_information.continuous_aggregates"), "t|t");
    db.change("SELECT decompress_chunk(chunk) FROM show_chunks('hourly') AS chunk");
    db.expect(COMPRESSED, "0");
    db.change("SELECT compress_chunk(min(chunk::oid)) FROM show_chunks('hourly') AS chunk");
    db.expect(&format!("SELECT ({COMPRESSED}), remove_compression_policy('hourly')"), "1|t");
}

#[test]
fn two_steps_over_rollups_equal_one_over_rows() {
    let mut db = with_names(events());
    db.run("DELETE FROM events WHERE k IS DISTINCT FROM 'a'");
    db.run("CREATE MATERIALIZED VIEW h WITH (timescaledb.continuous) AS SELECT time_bucket('1 hour', ts) AS b, percentile_agg(v) AS p, tdigest(200, v) AS t,
                hyperloglog(8192, v) AS u, stats_agg(v) AS s, candlestick_agg(ts, v, id) AS c, time_weight('LOCF', ts, v) AS w, counter_agg(ts, v) AS n FROM events GROUP BY 1;
            CREATE MATERIALIZED VIEW d WITH (timescaledb.continuous) AS SELECT time_bucket('1 day', b) AS b, rollup(p) AS p, rollup(t) AS t, rollup(u) AS u,
                rollup(s) AS s, rollup(c) AS c, rollup(w) AS w, rollup(n) AS n FROM h GROUP BY 1;
            SELECT strata.add_level('l', 'h', '1 day'); UPDATE events SET v = 77 WHERE id = 302");
    db.expect("SELECT bool_and(mergeable) FROM strata.rollups", "t");
    let round = |values: &str| format!("SELECT ARRAY[{values}]::numeric(20, 6)[]");
    let plain = db.plain_value(&format!("{} FROM events", round(
        "percentile_cont(0.9) WITHIN GROUP (ORDER BY v), count(*), avg(v), max(v), count(DISTINCT v), avg(v), sum(v), stddev(v), var_pop(v), first(v, ts), sum(id * v)::float8 / sum(id),
         extract(epoch FROM max(ts)), time_avg(ts, v, 'locf'), time_avg(ts, v, 'locf') * extract(epoch FROM max(ts) - min(ts)) / 3600, last(v, ts), (counter(ts, v)).delta, (counter(ts, v)).resets"
    )));
    for rollup in ["h", "d", "l"] {
        db.expect(&format!("{} FROM {rollup}", round(
            "approx_percentile(0.9, rollup(p)), num_vals(rollup(p)), mean(rollup(t)), max_val(rollup(t)), distinct_count(rollup(u)), average(rollup(s)), sum(rollup(s)), stddev(rollup(s)),
             variance(rollup(s), 'population'), open(rollup(c)), vwap(rollup(c)), extract(epoch FROM close_time(rollup(c))), average(rollup(w)), integral(rollup(w), 'hours'),
             last_val(rollup(w)), delta(rollup(n)), num_resets(rollup(n))"
        )), &plain);
    }
    db.expect("SELECT ohlc_value(candlestick(now(), 5, 9, 1, 2, 10))", "(5,9,1,2,10,4)");
    db.expect_error("SELECT stddev(s, 'some') FROM h", "22023", "unknown method");
}

#[test]
fn the_worker_calls_a_routine_as_its_owner() {
    let mut db = with_names(database_on(&start_server(&[])));
    let owner = db.new_role();
    db.run(&format!(
        "CREATE SCHEMA own AUTHORIZATION {owner}; SET ROLE {owner}; SET search_path = own, public; CREATE TABLE calls (job integer, config jsonb, role name);
         CREATE PROCEDURE note(job_id integer, config jsonb) LANGUAGE plpgsql AS 'BEGIN INSERT INTO calls VALUES (job_id, config, current_user); END'"
    ));
    let job = db.value("SELECT add_job('note', '1 hour', config => '{\"a\": 1}')");
    db.wait_for("TABLE calls", &format!("{job}|{{\"a\": 1}}|{owner}"));
    db.expect("SELECT proc_name, config FROM timescaledb_information.jobs", "note|{\"a\": 1}");
    db.expect_error("SELECT add_job('now', '1 hour')", "22023", "cannot call");
    db.expect("DROP PROCEDURE note CASCADE; SELECT count(*) FROM strata.jobs", "0");
}
