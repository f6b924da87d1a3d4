//! An UPDATE or a DELETE subtracts its old row, and leaves no trace of it.

use crate::fixtures::*;
use strata_server_tests::{Session, database};

/// A table `events` with a value `v` of type `kind`, and a daily rollup of `aggregates` with a weekly total.
fn with_values(kind: &str, values: &str, aggregates: &str) -> Session {
    let mut db = database();
    db.run(&format!(
        "CREATE TABLE events (id serial, ts timestamptz DEFAULT '2024-01-02', k text DEFAULT 'a', v {kind});
         CREATE INDEX ON events (ts); INSERT INTO events (v) SELECT unnest(ARRAY[{values}]::{kind}[]);
         INSERT INTO events (id, ts, k) VALUES (100, '2024-01-03', 'b'), (101, '2024-02-01', 'b')"
    ));
    let query =
        format!("SELECT time_bucket('1 day', ts), k, {aggregates} FROM events GROUP BY 1, 2");
    db.rollup("daily", &query);
    db.rollup("alone", &query);
    let total = format!("SELECT time_bucket('1 week', ts), {aggregates} FROM events GROUP BY 1");
    level(&mut db, "weekly", "daily", "'1 week', '{}'", &total);
    db
}

#[test]
fn each_row_can_go_first() {
    let of_numbers = "count(v), sum(v), avg(v), min(v), max(v)";
    let exact = format!("{of_numbers}, variance(v), stddev_pop(v)");
    for (kind, values, aggregates) in [
        ("integer", "5, -5, 0, NULL", &*exact),
        ("bigint", "9223372036854775807, 9223372036854775807, -1, NULL", &exact),
        ("numeric", "1.000, 2.5, 3, NULL", &exact),
        ("numeric", "'NaN', 'Infinity', '-Infinity', 0.10", of_numbers),
        ("numeric(6, 2)", "1, 'NaN', -1, NULL", &exact),
        ("float8", "1e20, 1, -0.0, NULL", "sum(v), avg(v), max(v)"),
        ("float8", "'NaN', 'Infinity', 1e308, 0.5", "sum(v), min(v)"),
        ("float4", "1e20, 1, 0, NULL", "sum(v), avg(v)"),
        ("interval", "'1 day', '-24 hours', '1 month', NULL", of_numbers),
        ("interval", "'2000000000 days', '-1 day', '0', NULL", "sum(v)"),
        ("money", "1, -1, 2.5, NULL", "sum(v), max(v)"),
        ("boolean", "true, false, true, NULL", "bool_and(v), bool_or(v), bit_xor(v::integer)"),
        (
            "text",
            "'x', 'y', 'y', NULL",
            "max(v), first(v, id), last(v, id), arg_min(id, v), uniq(v), uniq_exact(v)",
        ),
    ] {
        let mut db = with_values(kind, values, aggregates);
        db.run("CREATE TABLE kept AS SELECT * FROM events WHERE id < 100");
        for first in 0..4 {
            for step in 0..4 {
                // Every other round leaves its deletes pending, so that they add up.
                let delete = format!("DELETE FROM events WHERE id = {}", (first + step) % 4 + 1);
                if first % 2 == 0 {
                    db.change(&delete)
                } else {
                    db.run(&delete)
                }
                db.check();
            }
            db.change("INSERT INTO events TABLE kept");
        }
    }
}

#[test]
fn a_float_that_shrinks_in_steps_leaves_no_trace() {
    let mut db = with_values(
        "float8",
        "2 ^ 70, 1, 0.25",
        "round(sum(v) FILTER (WHERE v < 2)), sum(v) < 2 ^ 20 AND sum(v) - max(v) <> 1.25",
    );
    db.rollup("total", "SELECT time_bucket('1 day', ts), sum(v) FROM events GROUP BY 1");
    for _ in 0..35 {
        db.run("UPDATE events SET v = v / 4 WHERE id = 1");
        db.run("REFRESH MATERIALIZED VIEW total");
    }
    db.expect("SELECT sum(sum) FROM total", "2.25");
}

fn daily(aggregates: &str) -> Session {
    let mut db = events();
    db.run("CREATE INDEX ON events (k); ANALYZE");
    let query = format!(
        "SELECT time_bucket('1 day', ts) AS bucket, k, {aggregates} FROM events GROUP BY 1, 2"
    );
    db.rollup("daily", &query);
    if !aggregates.contains("DISTINCT") {
        level(&mut db, "weekly", "daily", "'1 week'", &query.replace("1 day", "1 week"));
    }
    db
}

#[test]
fn sums_read_no_source_row() {
    let mut db = daily(
        "count(*), sum(v), avg(v * 0.25), stddev(v), sum(v::float8) AS inexact, sum(CASE k WHEN 'z' THEN v ELSE 0 END) AS none",
    );
    db.run("UPDATE events SET v = v + 1 WHERE id % 100 = 0");
    assert!(source_rows_read(&mut db, "TABLE daily; TABLE weekly") < 10);
    db.check();
    assert_eq!(refresh_cost(&mut db, "daily").split('|').next(), Some("28"));
    db.check();
}

#[test]
fn a_group_is_computed_again_only_if_the_change_can_affect_it() {
    // A day has 36 rows of each key. The first of January has v = 2, 6, ... 50 for `a`.
    for (aggregates, change, rows_read) in [
        ("max(v)", "UPDATE events SET v = 3 WHERE id = 2", 2),
        ("max(v)", "UPDATE events SET v = 99 WHERE id = 50", 2),
        ("max(v)", "UPDATE events SET v = 1 WHERE id = 50", 36),
        ("max(v), count(note)", "UPDATE events SET note = 'x' WHERE id = 50", 2),
        ("first(v, ts)", "UPDATE events SET v = 3 WHERE id = 6", 2),
        ("first(v, ts)", "DELETE FROM events WHERE id = 2", 35),
        ("uniq(id), sum(v)", "UPDATE events SET v = 3 WHERE id = 2", 2),
        ("uniq(v)", "UPDATE events SET v = 3 WHERE id = 2", 36),
        ("count(DISTINCT v)", "UPDATE events SET v = 3 WHERE id = 2", 36),
        ("count(DISTINCT v)", "INSERT INTO events (ts, k, v) VALUES ('2024-01-01', 'a', 77)", 37),
    ] {
        let mut db = daily(aggregates);
        db.run(change);
        assert!(
            source_rows_read(&mut db, "SELECT * FROM daily WHERE k = 'b'") < 10,
            "{aggregates}: {change}"
        );
        db.check();
        let cost = refresh_cost(&mut db, "daily");
        assert!(cost.starts_with(&format!("{rows_read}|")), "{aggregates}: {change}: {cost}");
        db.check();
    }
}

#[test]
fn a_group_that_loses_its_stored_rows_keeps_none_of_them() {
    let mut db = database();
    db.run("CREATE TABLE events (ts timestamptz, k text, v integer); CREATE INDEX ON events (ts); INSERT INTO events VALUES ('2024-01-01 01:00', 'a', 9)");
    db.rollup("daily", "SELECT time_bucket('1 day', ts), k, max(v), sum(v), 1 / count(*) AS share FROM events GROUP BY 1, 2");
    db.change("DELETE FROM events; INSERT INTO events VALUES ('2024-01-01 02:00', 'a', NULL)");
    db.change("DELETE FROM events");
    db.expect("SELECT count(*) FROM strata_internal.storage_1", "0");
}

#[test]
fn a_row_that_fails_and_is_corrected_fails_nothing() {
    let mut db = daily("sum(100 / v), max(100 / v)");
    db.run("UPDATE events SET v = 0 WHERE id = 2");
    db.expect_error("TABLE daily", "22012", "division by zero");
    db.change("UPDATE events SET v = 7 WHERE id = 2");
}

#[test]
fn rows_cancel_however_they_are_stored() {
    let mut db = events();
    db.run("ALTER TABLE events ADD padding text, ALTER padding SET STORAGE PLAIN");
    db.rollup(
        "notes",
        "SELECT time_bucket('1 day', ts), max(note), sum(length(note)) FROM events GROUP BY 1",
    );
    // The padding makes the table compress the note, which the insert's trigger saw whole.
    db.run("INSERT INTO events (ts, note, padding) VALUES ('2024-01-02', repeat('z', 1500), repeat('p', 1500))");
    db.change("DELETE FROM events WHERE note IS NOT NULL");
}

#[test]
fn a_row_that_moves_between_partitions_under_a_foreign_key_counts_once() {
    let mut db = partitioned_hourly();
    db.run("ALTER TABLE events ADD UNIQUE (id, ts); CREATE TABLE marks (id bigint, ts timestamptz, FOREIGN KEY (id, ts) REFERENCES events (id, ts) ON UPDATE CASCADE)");
    db.rollup("by_key", "SELECT k, count(*), sum(v) FROM events GROUP BY 1");
    db.change("INSERT INTO marks SELECT id, ts FROM events WHERE id < 5; UPDATE events SET ts = ts + interval '2 days', v = v + 1 WHERE id < 10");
}

#[test]
fn a_hot_row_does_not_slow_the_readers_of_other_groups() {
    const FETCHED: &str = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'late_1'";
    let mut db = daily("count(*), sum(v), max(v)");
    db.run("DO $$ BEGIN FOR n IN 1..2000 LOOP UPDATE events SET v = n % 40 WHERE id = 2; IF n % 100 = 0 THEN COMMIT; END IF; END LOOP; END $$");
    db.run("BEGIN; SELECT * FROM daily WHERE k = 'b'");
    assert!(db.value(FETCHED).parse::<u32>().unwrap() < 50);
    db.run("COMMIT");
    db.check();
    assert_eq!(refresh_cost(&mut db, "daily"), "2|2");
}

#[test]
fn an_update_of_the_whole_table_is_not_written_twice() {
    let mut db = daily("count(*), sum(v)");
    db.change("INSERT INTO events (ts, k, v) SELECT '2024-01-05', 'a', n FROM generate_series(1, 6000) AS n");
    db.run("UPDATE events SET v = v + 1");
    db.expect("SELECT count(*) FROM strata_internal.late_1", "0");
    db.change("");
    // A backlog that is large for its table is read from the source too.
    (0..3).for_each(|_| db.run("UPDATE events SET v = v + 1 WHERE id < 4000"));
    db.check();
    assert!(refresh_cost(&mut db, "daily").starts_with("7440|"));
    db.check();
}

#[test]
fn a_key_keeps_no_spelling_of_a_row_that_is_gone() {
    for (kind, first, second) in
        [("numeric", "1.0", "1.00"), ("interval", "1 day", "24 hours"), ("jsonb", "[1.0]", "[1]")]
    {
        let mut db = database();
        db.run(&format!("CREATE TABLE t (id integer, k {kind}); INSERT INTO t VALUES (1, '{first}'), (2, '{second}')"));
        db.rollup("by_key", "SELECT k, count(*) FROM t GROUP BY 1");
        db.change("DELETE FROM t WHERE id = 1");
    }
}

#[test]
fn a_huge_interval_does_not_overflow_as_it_changes() {
    with_values("interval", "'2000000000 days'", "sum(v)")
        .change("UPDATE events SET v = v - interval '1 day'");
}

#[test]
fn a_value_that_is_stored_out_of_line_subtracts() {
    let mut db = events();
    db.run("UPDATE events SET note = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) AS n) WHERE id < 12");
    db.rollup("by_key", "SELECT k, sum(length(note)) FROM events GROUP BY 1");
    db.rollup("by_note", "SELECT note, count(*) FROM events GROUP BY 1");
    db.run(
        "UPDATE events SET k = 'b' WHERE id = 1; UPDATE events SET note = note || 'x' WHERE id = 2",
    );
    db.check();
    let cost = refresh_cost(&mut db, "by_key");
    assert!(cost.starts_with("4|"), "{cost}");
    db.change("");
}

#[test]
fn an_own_row_past_the_watermark_hides_no_change_to_its_bucket() {
    for change in ["UPDATE events SET v = v + 1", "UPDATE names SET name = name || '!'"] {
        let mut db = with_values("integer", "1, 2", "sum(v)");
        db.run("UPDATE events SET v = 3 WHERE v IS NULL; CREATE TABLE names AS SELECT 'b' AS k, 'x' AS name");
        db.rollup("named", "SELECT time_bucket('1 day', ts), name, sum(v) FROM events JOIN names USING (k) GROUP BY 1, 2");
        db.refresh_all();
        db.run(change);
        db.run("BEGIN; INSERT INTO events (ts, k, v) VALUES ('2024-02-01 12:00', 'b', 4)");
        db.check();
        db.refresh_all();
        db.run("COMMIT");
        db.check();
    }
}
