//! The cost of a mergeable rollup follows the change.

use crate::fixtures::*;
use strata_server_tests::{Session, database};

const LATE_ROWS: &str = "SELECT count(*) FROM strata_internal.late_1";
const INVALID: &str = "SELECT count(*) FROM strata_internal.invalidation";

fn daily(mut db: Session) -> Session {
    db.rollup("daily", &HOURLY.replace("1 hour", "1 day"));
    db
}

fn partitioned() -> Session {
    let mut db = database();
    create_partitioned_events(&mut db);
    db
}

#[test]
fn new_rows_in_the_open_bucket_are_read_once() {
    for mut db in [daily(events()), daily(partitioned())] {
        db.run("INSERT INTO events (ts, k, v) SELECT timestamptz '2024-01-10 23:51' + n * interval '1 second', 'a', n FROM generate_series(1, 20) AS n");
        db.expect(LATE_ROWS, "0");
        assert!(source_rows_read(&mut db, "SELECT * FROM daily") < 30);
        db.check();
        assert_eq!(refresh_cost(&mut db, "daily"), "20|1");
        assert_eq!(db.status("daily", "watermark, lag"), "2024-01-10 23:51:20.000001+00|00:00:00");
        // A change to a row past the watermark is seen without being logged.
        db.run("INSERT INTO events (ts, k, v) VALUES ('2024-01-10 23:55', 'b', 1); UPDATE events SET v = 2 WHERE ts = '2024-01-10 23:55'");
        db.expect(INVALID, "0");
        db.change("");
    }
}

#[test]
fn the_watermark_stops_at_the_present() {
    let mut db = daily(events());
    db.change("INSERT INTO events (ts, v) VALUES (now() - interval '1 millisecond', 1), (now() + interval '1 minute', 2)");
    assert_eq!(
        db.status(
            "daily",
            "watermark::timestamptz BETWEEN now() - interval '50 seconds' AND now()"
        ),
        "t"
    );
}

#[test]
fn late_rows_are_merged_by_readers_and_folded_in_by_the_refresh() {
    for mut db in [daily(events()), daily(partitioned())] {
        db.run("INSERT INTO events (ts, k, v) VALUES ('2024-01-02', 'a', 100), ('2024-01-02', NULL, 1), ('2024-01-05', 'new', 1), ('2020-01-01', 'a', 1)");
        db.expect(&format!("SELECT ({LATE_ROWS}), ({INVALID})"), "4|0");
        assert!(source_rows_read(&mut db, "SELECT * FROM daily") < 10);
        db.expect("SELECT top FROM daily WHERE bucket = '2024-01-02' AND k = 'a'", "100");
        db.check();
        assert_eq!(refresh_cost(&mut db, "daily"), "4|4");
        db.expect(LATE_ROWS, "0");
        db.check();
    }
}

#[test]
fn an_update_reads_its_rows_and_writes_its_group() {
    let mut db = daily(events());
    db.run("UPDATE events SET v = 99 WHERE ts = '2024-01-03 00:10'");
    assert_eq!(refresh_cost(&mut db, "daily"), "2|1");
    db.run("DELETE FROM events WHERE k = 'b' AND ts::date = '2024-01-10'");
    assert_eq!(refresh_cost(&mut db, "daily"), "0|1");
    db.check();
}

#[test]
fn a_backfill_is_not_written_twice() {
    let mut db = daily(events());
    let insert = |count: u32, time: &str| {
        format!("INSERT INTO events (ts, v) SELECT {time}, n FROM generate_series(1, {count}) AS n")
    };
    db.run(&insert(30_000, "timestamptz '2023-01-01' + n * interval '1 minute'"));
    db.expect(&format!("SELECT ({LATE_ROWS}), ({INVALID})"), "0|1");
    db.change("");
    // The few late rows of a large batch are still deltas.
    db.run(&insert(30_000, "CASE n % 100 WHEN 0 THEN timestamptz '2024-01-02' ELSE timestamptz '2024-02-01' + n * interval '1 second' END"));
    db.expect(&format!("SELECT ({LATE_ROWS}), ({INVALID})"), "300|0");
    db.change("");
}

#[test]
fn a_late_row_counts_once_whatever_happens_to_it() {
    let mut db = daily(events());
    let late = "INSERT INTO events (ts, k, v) VALUES ('2024-01-02 12:01', 'a', 500)";
    let delete = "DELETE FROM events WHERE v = 500";
    let refresh = "REFRESH MATERIALIZED VIEW daily";
    let stories: [&[&str]; 9] = [
        &[late, delete],
        &[late, "UPDATE events SET ts = '2024-01-04' WHERE v = 500"],
        &["BEGIN", late, delete, late, "COMMIT"],
        &["BEGIN", late, "SAVEPOINT s", late, "ROLLBACK TO s", late, "COMMIT"],
        &["BEGIN", late, refresh, late, "COMMIT"],
        &["BEGIN", late, "SAVEPOINT s", refresh, "ROLLBACK TO s", "COMMIT"],
        &[late, "BEGIN", refresh, "ROLLBACK"],
        &[
            late,
            "CALL refresh_continuous_aggregate('daily', '2024-01-05', NULL)",
            "CALL refresh_continuous_aggregate('daily', force => true)",
        ],
        &[late, "TRUNCATE events", late],
    ];
    for story in stories {
        for step in story {
            db.run(step);
            db.check();
        }
        db.change("");
        db.expect(LATE_ROWS, "0");
    }
}

#[test]
fn a_row_that_the_fence_overtakes_becomes_a_delta() {
    for ending in ["COMMIT", "PREPARE TRANSACTION 'overtaken'"] {
        let mut db = daily(events());
        let mut slow = db.another();
        slow.run("BEGIN; INSERT INTO events (ts, k, v) VALUES ('2024-01-10 23:52', 'a', 1), ('2024-01-10 23:58', 'a', 1)");
        if ending != "COMMIT" {
            slow.run(ending);
        }
        db.change("INSERT INTO events (ts, k, v) VALUES ('2024-01-10 23:55', 'a', 1)");
        slow.run(if ending == "COMMIT" { ending } else { "COMMIT PREPARED 'overtaken'" });
        db.expect(INVALID, "0");
        db.check();
        assert_eq!(refresh_cost(&mut db, "daily"), "2|1");
        db.check();
    }
}

#[test]
fn a_window_leaves_late_rows_outside_it_until_they_are_many() {
    let mut db = daily(events());
    for left in ["6000", "0"] {
        db.run(
            "INSERT INTO events (ts, v) SELECT '2024-01-02', n FROM generate_series(1, 6000) AS n",
        );
        db.run("CALL refresh_continuous_aggregate('daily', '2024-01-05', NULL)");
        db.expect(LATE_ROWS, left);
        db.check();
    }
}

#[test]
fn rows_too_long_or_too_wide_to_copy_invalidate_their_buckets() {
    let mut db = events();
    db.rollup(
        "notes",
        "SELECT time_bucket('1 day', ts), max(md5(note)), sum(length(note)) FROM events GROUP BY 1",
    );
    for length in [50, 2_000, 40_000] {
        db.change(&format!("INSERT INTO events (ts, note) SELECT '2024-01-02', string_agg(md5(n::text), '') FROM generate_series(1, {length}) AS n"));
    }
    let columns: Vec<String> = (0..120).map(|number| format!("c{number}")).collect();
    db.run(&format!(
        "CREATE TABLE wide (ts date, {} integer DEFAULT 1); CREATE INDEX ON wide (ts)",
        columns.join(" integer DEFAULT 1, ")
    ));
    db.rollup(
        "widths",
        &format!(
            "SELECT time_bucket('1 week', ts), sum({}) FROM wide GROUP BY 1",
            columns.join(" + ")
        ),
    );
    for day in [3, 4, 4, 2] {
        db.change(&format!("INSERT INTO wide VALUES ('2024-01-0{day}')"));
    }
}

#[test]
fn every_kind_of_time_can_stand_inside_a_bucket() {
    for (kind, width, time) in [
        ("date", "'1 month'", "date '2024-01-01' + n"),
        ("timestamp", "'1 month'", "date '2024-01-01' + n"),
        ("smallint", "30::smallint", "n - 3"),
        ("bigint", "30", "n - 3"),
    ] {
        let mut db = database();
        db.run(&format!("CREATE TABLE t (gone integer, v integer, at {kind}); CREATE INDEX ON t (at); ALTER TABLE t DROP gone"));
        db.rollup(
            "sums",
            &format!("SELECT time_bucket({width}, at), count(*), avg(v) FROM t GROUP BY 1"),
        );
        for range in ["1, 5", "5, 6", "6, 40", "0, 41"] {
            db.change(&format!(
                "INSERT INTO t SELECT n, {time} FROM generate_series({range}) AS n"
            ));
        }
    }
}

#[test]
fn nobody_can_make_up_a_late_row() {
    let mut db = daily(events());
    let role = db.new_role();
    db.run(&format!(
        "GRANT SELECT ON events TO {role}; GRANT CREATE ON SCHEMA public TO {role}; SET ROLE {role}"
    ));
    let note = |row: &str| {
        format!(
            "strata_internal.note_insert('strata_internal.definition_1'::regclass, {row}.tableoid, {row}.ts, {row}.k, {row}.v)"
        )
    };
    for forgery in [
        format!("SELECT {} FROM events WHERE id < 10", note("events")),
        format!("SELECT {} FROM (SELECT tableoid, * FROM events WHERE id < 10 ORDER BY v) AS sorted", note("sorted")),
        format!(
            "CREATE TABLE own (LIKE events); CREATE TRIGGER forge AFTER INSERT ON own FOR EACH ROW WHEN ({}) EXECUTE FUNCTION strata_internal.never_fires();
             INSERT INTO own SELECT * FROM events WHERE id < 10",
            note("NEW")
        ),
    ] {
        db.expect_error(&forgery, "42501", "only where pg_strata has put it");
    }
    db.run("RESET ROLE");
    db.expect(LATE_ROWS, "0");
    db.change("");
}

#[test]
fn copies_of_deleted_rows_do_not_stand_in_the_way_of_a_domain() {
    let mut db = database();
    db.run("CREATE DOMAIN amount AS integer; CREATE DOMAIN code AS char(2) COLLATE \"POSIX\"; CREATE DOMAIN moment AS timestamptz");
    db.run("CREATE TABLE t (ts moment, k code, v amount); CREATE INDEX ON t (ts); INSERT INTO t VALUES ('2024-01-05', 'ab', 1)");
    db.rollup("daily", "SELECT time_bucket('1 day', ts), k, sum(v) FROM t GROUP BY 1, 2");
    db.run("INSERT INTO t VALUES ('2024-01-01', 'ab', -1), ('2024-01-02', 'c', 2); ");
    db.run("DELETE FROM t WHERE v < 0");
    db.change("ALTER DOMAIN amount ADD CHECK (VALUE > 0)");
}

#[test]
fn a_build_in_many_batches_runs_in_parallel() {
    let mut db = events();
    db.run("INSERT INTO events (ts, k, v) SELECT timestamptz '2024-02-01' + n * interval '1 minute', n % 3, n FROM generate_series(1, 60000) AS n; ANALYZE");
    db.run("SET strata.batch_rows = 20000; SET parallel_setup_cost = 0; LOAD 'auto_explain'");
    db.run("SET auto_explain.log_min_duration = 0; SET auto_explain.log_nested_statements = on; SET auto_explain.log_level = notice");
    db.rollup("hourly", HOURLY);
    assert!(db.notices().contains("Parallel Append"));
    db.check();
}
