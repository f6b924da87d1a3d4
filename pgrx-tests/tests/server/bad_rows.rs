//! A row or a value on which a rollup's query fails holds up its own bucket, and nothing else.

use crate::fixtures::*;
use strata_server_tests::{Session, database, database_on, start_server};

const PARSED: &str = "SELECT time_bucket('1 hour', ts) AS bucket, k, count(*) AS n, sum(note::integer) AS total FROM events GROUP BY 1, 2";
const RATIO: &str = "SELECT time_bucket('1 hour', ts) AS bucket, k, count(*) AS n, 1000 / sum(v) AS ratio FROM events GROUP BY 1, 2";
const BAD_HOUR: &str = "cannot count a row in the bucket 2024-01-02 03:00:00+00";
const CORRECT: &str = "UPDATE events SET note = '7' WHERE note = 'bad'";

/// `hourly` and its level `daily`, whose oracles read the archive.
fn create_family(db: &mut Session, query: &str) {
    create_archive(db);
    let archived = query.replace("events", "archive");
    db.rollup("hourly", query);
    db.must_equal("hourly", &archived);
    level(db, "daily", "hourly", "'1 day'", &archived.replace("1 hour", "1 day"));
}

fn insert_note(time: &str, note: &str) -> String {
    format!("INSERT INTO events (ts, k, v, note) VALUES ('{time}', 'a', 1, '{note}')")
}

/// Compares all the days but the second.
#[track_caller]
fn check_other_days(db: &Session) {
    let mut db = db.another();
    for (name, query) in db.oracles().to_vec() {
        let rows = |column| format!("WHERE {column} < '2024-01-02' OR {column} >= '2024-01-03'");
        let query = query.replace("FROM archive", &format!("FROM archive {}", rows("ts")));
        let expected = db.plain_value(&format!("{query} ORDER BY 1, 2"));
        db.expect(&format!("SELECT * FROM {name} {} ORDER BY 1, 2", rows("bucket")), &expected);
    }
}

#[test]
fn the_other_buckets_are_stored_however_the_row_has_come() {
    let mut db = events();
    create_family(&mut db, PARSED);
    for (change, bucket) in [
        (insert_note("2024-01-02 03:30", "bad"), "2024-01-02 03:00"),
        ("UPDATE events SET note = 'bad' WHERE ts = '2024-01-02 05:10'".into(), "2024-01-02 05:00"),
    ] {
        db.run(&format!("{change}; UPDATE events SET note = id WHERE id % 40 = 0"));
        db.run("INSERT INTO events (ts, note) SELECT max(ts) + '3 hours', '1' FROM events");
        let named = format!("rollup \"hourly\" cannot count a row in the bucket {bucket}");
        db.expect_error("REFRESH MATERIALIZED VIEW daily", "22P02", &named);
        assert_eq!(db.status("hourly", "pending_buckets, lag"), "1|00:00:00");
        assert!(db.status("daily", "last_error").starts_with(&named));
        db.expect_error("TABLE daily", "22P02", "\"bad\"");
        check_other_days(&db);
        db.change(CORRECT);
        db.expect("SELECT count(last_error) FROM strata.rollups", "0");
    }
}

#[test]
fn so_they_are_whatever_the_error() {
    let mut db = events();
    db.run(
        "CREATE FUNCTION picky(note text) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
             IF note = 'NaN' THEN RAISE 'no' USING ERRCODE = 'U0001'; END IF; RETURN 1; END $$",
    );
    let values = [
        "sum(note::numeric::integer)",
        "sum(numnode(replace(note, 'NaN', 'a b')::tsquery))",
        "sum(length(repeat('x', CASE note WHEN 'NaN' THEN 2000000000 END)))",
        "sum(picky(note))",
        "count(DISTINCT note::numeric::integer)",
    ];
    for (number, value) in values.iter().enumerate() {
        let query = format!("SELECT time_bucket('1 hour', ts), {value} FROM events GROUP BY 1");
        db.rollup(&format!("rollup_{number}"), &query);
    }
    db.run(&format!(
        "{}; {}",
        insert_note("2024-01-02 03:30", "NaN"),
        insert_note("2024-02-01", "1")
    ));
    for number in 0..values.len() {
        let error = db.try_rows(&format!("REFRESH MATERIALIZED VIEW rollup_{number}")).unwrap_err();
        assert!(error.message().contains(BAD_HOUR), "{error}");
    }
    db.expect("SELECT sum(pending_buckets), max(lag) FROM strata.rollups", "5|00:00:00");
    db.change("DELETE FROM events WHERE note = 'NaN'");
}

#[test]
fn a_value_that_fails_names_its_own_rollup_and_group() {
    let mut db = events();
    create_family(&mut db, RATIO);
    for (time, total, named) in [
        (
            "2024-01-02 03:00",
            -1,
            "\"hourly\" cannot compute the group (bucket, k) = (2024-01-02 03:00:00+00, z)",
        ),
        (
            "2024-01-02 09:00",
            -2,
            "\"daily\" cannot compute the group (bucket, k) = (2024-01-02 00:00:00+00, z)",
        ),
    ] {
        db.run(&format!(
            "{}; {}",
            insert_at("2024-01-02 03:00", "z", 1),
            insert_at("2024-01-02 05:00", "z", 1)
        ));
        db.run(&insert_at(time, "z", total));
        db.expect_error("REFRESH MATERIALIZED VIEW hourly", "22012", named);
        db.expect("SELECT sum(pending_buckets), count(last_error) FROM strata.rollups", "0|1");
        check_other_days(&db);
        for rollup in ["hourly", "daily"] {
            db.expect(&format!("SELECT sum(n) FROM {rollup}"), "1443");
        }
        db.change("DELETE FROM events WHERE k = 'z'");
        db.expect("SELECT count(last_error) FROM strata.rollups", "0");
    }
}

#[test]
fn rows_expire_under_a_value_that_fails_and_a_late_row_mends_it() {
    let mut db = events();
    create_family(&mut db, RATIO);
    db.run(&format!(
        "{}; {}",
        insert_at("2024-01-02 03:00", "z", 1),
        insert_at("2024-01-02 05:00", "z", -1)
    ));
    db.run(&format!("{}; SELECT strata.compress('daily', now())", expire("events", "2024-01-05")));
    db.expect("SELECT min(ts)::date FROM events", "2024-01-05");
    db.expect_error("TABLE daily", "22012", "division by zero");
    restored_copy(&db).expect_error("TABLE daily", "22012", "division by zero");
    check_other_days(&db);
    db.change(&insert_at("2024-01-02 07:00", "z", 5));
}

#[test]
fn a_sum_that_overflows_only_in_a_level_holds_up_only_that_bucket() {
    let mut db = events();
    create_family(&mut db, &PARSED.replace("integer", "float8"));
    let huge = |time| insert_note(time, "1.7e308");
    db.run(
        &[huge("2024-01-02 03:00"), huge("2024-01-02 05:00"), insert_note("2024-02-01", "1")]
            .join(";"),
    );
    let named = "\"daily\" cannot count all the rows in the bucket 2024-01-02";
    db.expect_error("REFRESH MATERIALIZED VIEW hourly", "22003", named);
    assert_eq!(db.status("daily", "pending_buckets, lag"), "1|00:00:00");
    db.run(&expire("events", "2024-01-05"));
    db.expect("SELECT DISTINCT ts::date FROM events WHERE ts < '2024-01-05'", "2024-01-02");
    check_other_days(&db);
    db.change("DELETE FROM events WHERE ts = '2024-01-02 05:00'");
}

#[test]
fn a_row_that_cannot_be_counted_is_never_removed() {
    for (create, query) in [
        (create_events as fn(&mut Session), PARSED.to_owned()),
        (create_partitioned_events, PARSED.to_owned()),
        (create_partitioned_events, PARSED.replace("sum(", "sum(DISTINCT ")),
    ] {
        let mut db = database();
        create(&mut db);
        create_archive(&mut db);
        db.rollup("hourly", &query);
        db.must_equal("hourly", &query.replace("events", "archive"));
        db.rollup("sound", &HOURLY.replace("1 hour", "1 day"));
        db.must_equal("sound", &archived("sound", "1 day"));
        db.run(&insert_note("2024-01-02 03:30", "bad"));
        db.run(&expire("events", "2024-01-05"));
        assert!(db.notices().contains(BAD_HOUR));
        db.expect("SELECT count(*), count(note) FROM events WHERE ts < '2024-01-05'", "7|1");
        let mut copy = restored_copy(&db);
        for db in [&mut db, &mut copy] {
            db.run(CORRECT);
            db.check();
            db.run(&expire("events", "2024-01-05"));
            db.expect("SELECT min(ts)::date FROM events", "2024-01-05");
            db.check();
        }
    }
}

#[test]
fn nor_does_it_leave_with_its_partition() {
    let mut db = database();
    create_partitioned_events(&mut db);
    create_family(&mut db, PARSED);
    db.run(&format!("DROP TABLE events_1; {}", insert_note("2024-01-02 03:30", "bad")));
    for statement in [
        "DROP TABLE events_2",
        "ALTER TABLE events DETACH PARTITION events_2",
        "DROP TABLE events_3, events_2",
    ] {
        db.expect_error(statement, "22P02", BAD_HOUR);
    }
    db.run(&format!("{CORRECT}; DROP TABLE events_2"));
    db.check();
}

#[test]
fn a_rollup_above_waits_for_the_correction_too() {
    let mut db = events();
    create_family(&mut db, PARSED);
    let above =
        "SELECT time_bucket('1 day', bucket) AS bucket, k, max(total) FROM hourly GROUP BY 1, 2";
    db.rollup("above", above);
    db.run(&format!(
        "{}; UPDATE events SET note = id WHERE id % 40 = 0",
        insert_note("2024-01-02 03:30", "bad")
    ));
    db.expect_error("REFRESH MATERIALIZED VIEW above", "22P02", BAD_HOUR);
    assert_eq!(db.status("above", "pending_buckets"), "1");
    db.expect_error("TABLE above", "22P02", "\"bad\"");
    db.run(&expire("events", "2024-01-05"));
    db.change(CORRECT);
    db.expect("SELECT count(last_error) FROM strata.rollups", "0");
}

#[test]
fn the_worker_stores_and_expires_around_it_and_takes_up_the_correction() {
    let mut db = database_on(&start_server(&[]));
    create_events(&mut db);
    create_family(&mut db, PARSED);
    db.run(&insert_note("2024-01-02 03:30", "bad"));
    db.wait_for(
        &format!("SELECT count(*) FROM strata.rollups WHERE strpos(last_error, '{BAD_HOUR}') > 0"),
        "2",
    );
    db.run(
        "SELECT add_retention_policy('events', interval '1 day', schedule_interval => '100 ms')",
    );
    db.wait_for("SELECT count(*) FROM events", "7");
    db.run(CORRECT);
    db.wait_for("SELECT count(*) FROM events", "0");
    db.wait_for("SELECT count(last_error) FROM strata.rollups", "0");
    db.check();
}
