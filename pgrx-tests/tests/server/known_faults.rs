//! Faults that users of other systems have met.

use crate::fixtures::*;

#[test]
fn a_row_added_to_a_month_that_is_already_stored() {
    let mut db = events();
    db.run("INSERT INTO events (ts) VALUES ('2024-04-01')");
    db.rollup("monthly", &HOURLY.replace("'1 hour', ts", "'1 month', ts, 'America/New_York'"));
    for time in ["2024-01-31 23:59:59.999999-05", "2024-02-29 12:00", "2024-01-01 04:59Z"] {
        db.change(&format!("INSERT INTO events (ts, k, v) VALUES ('{time}', 'a', 1)"));
    }
}

#[test]
fn changes_that_end_exactly_on_a_bucket_boundary() {
    let mut db = hourly();
    db.run("UPDATE events SET v = 99 WHERE ts BETWEEN '2024-01-02 01:00' AND '2024-01-02 03:00'");
    assert_eq!(db.status("hourly", "pending_buckets"), "3");
    db.run("CALL refresh_continuous_aggregate('hourly', '2024-01-02 01:00', '2024-01-02 03:00')");
    assert_eq!(db.status("hourly", "pending_buckets"), "1");
    db.check();
    db.change("INSERT INTO events (ts) VALUES ('2024-01-10 23:59:59.999999')");
    db.change("INSERT INTO events (ts) VALUES ('2024-01-11 00:00')");
}

#[test]
fn updates_made_by_merge() {
    for mut db in [hourly(), partitioned_hourly()] {
        db.change(
            "MERGE INTO events USING (VALUES (1), (500), (900), (-1)) AS wanted (id) ON events.id = wanted.id
             WHEN MATCHED AND wanted.id = 900 THEN DELETE
             WHEN MATCHED THEN UPDATE SET v = 777, ts = ts + interval '50 hours'
             WHEN NOT MATCHED THEN INSERT (ts, k, v) VALUES ('2024-01-09', 'm', 1)",
        );
    }
}

#[test]
fn two_overlapping_refreshes() {
    let mut db = hourly();
    db.run("UPDATE events SET v = v + 1; INSERT INTO events (ts) VALUES ('2025-01-01')");
    db.run("BEGIN; CALL refresh_continuous_aggregate('hourly', '2024-01-01', '2024-01-07')");
    let second = db
        .another()
        .start_blocked("CALL refresh_continuous_aggregate('hourly', '2024-01-04', NULL)");
    db.run("COMMIT");
    second.join().unwrap();
    assert_eq!(db.status("hourly", "pending_buckets"), "0");
    db.check();
}

#[test]
fn a_daily_and_a_weekly_rollup_on_one_table() {
    let mut db = events();
    db.rollup("daily", &HOURLY.replace("1 hour", "1 day"));
    db.rollup("weekly", &HOURLY.replace("1 hour", "1 week"));
    db.run("INSERT INTO events (ts, v) VALUES ('2024-01-03', 1), ('2024-01-09', 1)");
    db.run("REFRESH MATERIALIZED VIEW daily");
    assert_eq!(db.status("weekly", "pending_buckets"), "2");
    db.change("");
}

#[test]
fn deleting_a_groups_maximum_and_then_its_last_row() {
    let mut db = hourly();
    db.change(
        "INSERT INTO events (ts, k, v) VALUES ('2024-01-02', 'x', 1), ('2024-01-02', 'x', 2)",
    );
    db.change("DELETE FROM events WHERE k = 'x' AND v = 2");
    db.expect("SELECT top FROM hourly WHERE k = 'x'", "1");
    db.change("DELETE FROM events WHERE k = 'x'");
    db.expect("SELECT count(*) FROM hourly WHERE k = 'x'", "0");
}

#[test]
fn a_writer_in_flight_during_create() {
    let mut db = events();
    let mut writer = db.another();
    writer.run("BEGIN; INSERT INTO events (ts, v) VALUES ('2024-01-02', 1000)");
    let creating = db.another().start_blocked(&format!(
        "CREATE MATERIALIZED VIEW hourly WITH (strata.continuous) AS {HOURLY}"
    ));
    db.run("SET lock_timeout = '2s'; INSERT INTO events (ts, v) VALUES ('2024-01-03', 2000)");
    writer.run("COMMIT");
    creating.join().unwrap();
    db.must_equal("hourly", HOURLY);
    db.check();
}
