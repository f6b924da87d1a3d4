//! Compressed chunks.

use crate::fixtures::*;
use strata_server_tests::{Session, database};

const COMPRESS_ALL: &str = "SELECT strata.compress(rollup, now()) FROM strata.rollups";

/// 100 keys in each of 1,440 minutes.
fn wide() -> Session {
    let mut db = database();
    db.run(
        "CREATE TABLE events (ts timestamptz, k text, v integer); CREATE INDEX ON events (ts);
         INSERT INTO events SELECT timestamptz '2024-01-01' + n * interval '600 ms', 'key ' || n % 100, n % 7 FROM generate_series(0, 143999) AS n",
    );
    db.rollup("minutes", &HOURLY.replace("1 hour", "1 minute"));
    db
}

fn explained(db: &mut Session, query: &str, label: &str) -> u32 {
    let lines = db.rows(&format!("EXPLAIN (ANALYZE) {query}"));
    lines
        .iter()
        .find_map(|line| line.trim().strip_prefix(label)?.strip_prefix(": ")?.parse().ok())
        .unwrap()
}

#[test]
fn every_type_comes_back_as_it_was() {
    let mut db = events();
    db.run("CREATE TYPE mood AS ENUM ('low', 'high'); CREATE TYPE pair AS (a integer, b text); CREATE DOMAIN small AS integer CHECK (VALUE < 99)");
    db.run("UPDATE events SET note = repeat(md5(id::text), 200) WHERE id % 100 = 0");
    let names: Vec<String> = (1..=19).map(|number| format!("c{number}")).collect();
    db.run(&format!(
        "CREATE MATERIALIZED VIEW typed ({}) WITH (strata.continuous) AS {}", names.join(", "),
        "SELECT time_bucket('1 hour', ts), (CASE WHEN v > 25 THEN 'high'::mood ELSE 'low' END), ROW(v % 2, k)::pair, ARRAY[k],
                min(v)::small, min(-v::smallint), min(-v::float4 / 3), max(1 / v::float8), max(CASE v WHEN 1 THEN 'NaN'::float8 WHEN 2 THEN '-0' END),
                avg(v), bool_or(v > 9), max(v * interval '1 day 1 s'), max(md5(v::text))::uuid, max(note), min(ts), max(date '2000-01-01' - v),
                uniq_state(v), quantile(v / 3.0, ARRAY[0, 1]), min(v)::text::jsonb
         FROM events GROUP BY 1, 2, 3, 4"));
    let all = "SELECT md5(string_agg(typed::text, ' ' ORDER BY typed::text)) FROM typed";
    let before = db.value(all);
    db.expect("SET extra_float_digits = -5; SELECT strata.compress('typed', now())", "1");
    db.run("RESET extra_float_digits; ALTER TYPE mood ADD VALUE 'other' BEFORE 'low'");
    db.expect(&format!("SELECT count(*) FROM {}", db.another().status("typed", "storage")), "0");
    db.expect(all, &before);
    db.run("ALTER MATERIALIZED VIEW typed SET (strata.columnstore = false)");
    assert_eq!(db.status("typed", "columnstore, compressed_rows"), "f|0");
    db.expect(all, &before);
}

#[test]
fn uuids_that_differ_only_at_their_end_are_told_apart() {
    let mut db = events();
    db.rollup("r", "SELECT time_bucket('1 day', ts), lpad(v::text, 32, '0')::uuid AS device, count(*) FROM events GROUP BY 1, 2");
    db.expect("SELECT strata.compress('r', now())", "1");
    db.expect("SELECT count(*) FROM r WHERE device = lpad('37', 32, '0')::uuid", "10");
    db.check();
}

#[test]
fn late_changes_to_compressed_chunks_stay_exact() {
    let mut db = ladder();
    stack(&mut db, "stacked", "daily", "time_bucket('1 month', ts)");
    db.must_equal("stacked", &archived("stacked", "1 month"));
    for change in [
        &insert_at("2024-01-03", "new", 5),
        "UPDATE events SET v = 99 WHERE ts = '2024-01-05 05:00'",
        "DELETE FROM events WHERE k = 'b' AND ts < '2024-01-03'",
        &insert_at("2024-01-11", "a", 5),
        &expire("events", "2024-01-04 12:25"),
        &insert_at("2024-01-02", "a", 5),
        "DELETE FROM events WHERE ts < '2024-01-05'",
        &expire("hourly", "2024-01-06 05:00"),
        "UPDATE events SET v = 1",
    ] {
        db.run(COMPRESS_ALL);
        db.change(change);
    }
    db.run(COMPRESS_ALL);
    level(&mut db, "two_days", "daily", "'2 days'", &archived("two_days", "2 days"));
    force(&mut db, "hourly");
}

#[test]
fn a_rollup_can_be_built_on_a_compressed_one_out_of_order() {
    let mut db = hourly();
    db.run(COMPRESS_ALL);
    db.run("CREATE MATERIALIZED VIEW days WITH (strata.continuous) AS SELECT time_bucket('1 day', bucket), sum(n) FROM hourly GROUP BY 1 WITH NO DATA");
    db.must_equal("days", "SELECT time_bucket('1 day', ts), count(*) FROM events GROUP BY 1");
    db.change("CALL refresh_continuous_aggregate('days', '2024-01-05', NULL)");
}

#[test]
fn reads_skip_segments_by_bucket_and_key() {
    let mut db = wide();
    let (bytes, reduction): (f64, _) = (
        db.status("minutes", "total_bytes").parse().unwrap(),
        db.status("minutes", "row_reduction"),
    );
    db.run(COMPRESS_ALL);
    assert!(db.status("minutes", "total_bytes").parse::<f64>().unwrap() < bytes / 20.0);
    assert_eq!(db.status("minutes", "row_reduction"), reduction);
    let all = explained(&mut db, "SELECT sum(n) FROM minutes", "Segments Read");
    for (filter, rows, share) in [
        ("k = 'key 7'", "1440", 8),
        ("k IN ('key 1', 'none')", "1440", 8),
        ("bucket = '2024-01-01 05:00'", "100", 4),
        ("k IS NULL", "0", 100),
    ] {
        let query = format!("SELECT count(*) FROM minutes WHERE {filter}");
        db.expect(&query, rows);
        assert!(explained(&mut db, &query, "Segments Read") <= all / share, "{filter}");
    }
    db.expect("SELECT (SELECT sum(n) FROM minutes WHERE k = 'key ' || wanted) FROM generate_series(88, 100) AS wanted", &"1440\n".repeat(12));
}

#[test]
fn a_read_decodes_only_the_columns_that_it_names() {
    let mut db = hourly();
    db.run(COMPRESS_ALL);
    let segments = db.status("hourly", "storage").replace("storage", "segments");
    db.run(&format!("UPDATE {segments} SET codes_4 = '\\x010000000000ffff'"));
    db.expect("SELECT sum(n), max(top) FROM hourly", "1440|50");
    db.expect_error("SELECT sum(total) FROM hourly", "XX001", "compressed segment");
}

#[test]
fn only_whole_old_chunks_are_compressed() {
    let mut db = events();
    db.run(&format!("CREATE MATERIALIZED VIEW hourly WITH (strata.continuous, strata.columnstore, strata.materialized_only, strata.chunk_interval = '1 day') AS {HOURLY}"));
    db.must_equal("hourly", HOURLY);
    db.expect("SELECT strata.compress('hourly', '2024-01-04 12:00')", "3");
    db.expect("SELECT strata.compress('hourly', '2024-01-04 12:00')", "0");
    assert_eq!(db.status("hourly", "compressed_rows"), "288");
    db.check();
}

#[test]
fn an_old_snapshot_reads_what_has_moved_from_the_source() {
    let mut db = ladder();
    db.run("UPDATE events SET v = 0 WHERE ts = '2024-01-09'");
    let mut old = db.another();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run("SELECT strata.compress('hourly', now())");
    old.check();
    old.run("COMMIT");

    db.run(&expire("events", "2024-01-04"));
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run("SELECT strata.compress('daily', now())");
    old.expect("SELECT sum(n) FROM daily WHERE bucket >= '2024-01-04'", "1008");
    old.expect_error("TABLE daily", "40001", "moved");
}

#[test]
fn types_with_a_length_keep_it() {
    let mut db = events();
    db.run("CREATE DOMAIN code AS char(3); ALTER TABLE events ADD country code DEFAULT 'US'");
    db.rollup("r", "SELECT time_bucket('1 day', ts), k::char(3), country, bit_or(v::bit(6)) FROM events GROUP BY 1, 2, 3");
    db.run(&format!("{COMPRESS_ALL}; {}", insert_at("2024-01-03", "a", 1)));
    db.check();
    let late = db.status("r", "storage").replace("storage", "late");
    db.expect(&format!("SELECT count(*) FROM pg_attribute WHERE attrelid = '{late}'::regclass AND atttypmod > 0"), "0");
}

#[test]
fn a_limit_on_sorted_buckets_reads_only_the_segments_at_its_end() {
    let mut db = wide();
    db.run(&format!("{COMPRESS_ALL}; ANALYZE"));
    let all = explained(&mut db, "TABLE minutes", "Segments Read");
    for order in ["DESC", "ASC"] {
        let read = explained(
            &mut db,
            &format!("SELECT * FROM minutes ORDER BY bucket {order} LIMIT 10"),
            "Segments Read",
        );
        assert!(read < all / 3, "{read} of {all}");
    }
    db.run("INSERT INTO events VALUES (NULL, 'a', 1), ('infinity', 'b', 1), ('-infinity', 'c', 1), ('2024-01-01 23:40', 'key 7', 9), ('2024-03-01', 'd', 1)");
    db.run("CREATE TABLE copy AS TABLE minutes");
    for tail in [
        "ORDER BY bucket DESC, k LIMIT 2500",
        "ORDER BY bucket, k LIMIT 5",
        "ORDER BY bucket DESC NULLS LAST, k LIMIT 5",
        "WHERE k = 'key 7' ORDER BY bucket DESC LIMIT 200",
        "WHERE total = 9 OR bucket IS NULL ORDER BY bucket, k LIMIT 3",
        "WHERE bucket < '2024-01-01 10:00' ORDER BY bucket DESC, k LIMIT 150 OFFSET 30",
    ] {
        let expected = db.value(&format!("SELECT * FROM copy {tail}"));
        db.expect(&format!("SET enable_sort = off; SELECT * FROM minutes {tail}"), &expected);
    }
    let latest = "SELECT * FROM (VALUES ('key 7'), ('none'), ('d')) AS keys (key), LATERAL (SELECT * FROM minutes WHERE k = key ORDER BY bucket DESC LIMIT 2) AS last";
    let expected = db.value(&latest.replace("minutes", "copy"));
    db.expect(latest, &expected);
}

#[test]
fn a_routed_query_aggregates_compressed_rows_as_columns() {
    let mut db = wide();
    db.rollup("hours", HOURLY);
    db.run(&format!("{COMPRESS_ALL}; ANALYZE; {}", crate::routing::EAGER));
    let query = "SELECT date_trunc('day', ts), count(*), max(v) FROM events WHERE ts >= '2024-01-01 03:00:30' GROUP BY 1";
    crate::routing::routes(&mut db, query, "hours");
    crate::routing::routes(
        &mut db,
        "SELECT k, count(*) FROM events WHERE k < 'key 5' GROUP BY 1",
        "hours",
    );
    db.run("LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0; SET auto_explain.log_nested_statements = on; SET auto_explain.log_analyze = on; SET auto_explain.log_level = notice");
    db.run(query);
    assert!(db.notices().contains("Rows Read as Columns"));
}
