//! What the commit makes of a partition that was dropped or detached, and of one that takes its place.

use crate::fixtures::*;
use strata_server_tests::{Session, database};

/// The bounds of the partition for a day of January.
fn bounds(day: u32) -> String {
    format!("FOR VALUES FROM ('2024-01-{day}') TO ('2024-01-{}')", day + 1)
}

fn create(day: u32) -> String {
    format!("CREATE TABLE events_{day} PARTITION OF events {}", bounds(day))
}

fn detach(day: u32) -> String {
    format!("ALTER TABLE events DETACH PARTITION events_{day}")
}

fn attach(day: u32) -> String {
    format!("ALTER TABLE events ATTACH PARTITION events_{day} {}", bounds(day))
}

fn unarchive(day: u32) -> String {
    format!("DELETE FROM archive WHERE ts::date = '2024-01-{day}'")
}

#[track_caller]
fn expect_notice(db: &mut Session, sql: &str, words: &str) {
    db.notices();
    db.run(sql);
    let notices = db.notices();
    assert!(notices.contains(words), "{notices}");
    db.change("");
}

#[test]
fn a_reloaded_partition_is_a_replacement() {
    let mut db = partitioned_ladder();
    for day in [1, 2, 5] {
        let row = insert_at(&format!("2024-01-{day} 05:00"), "new", 7);
        let reload = format!("{}; DROP TABLE events_{day}; {}; {row}", unarchive(day), create(day));
        expect_notice(&mut db, &reload, "is replaced");
    }
    let swap = format!(
        "CREATE TABLE fresh (LIKE events); INSERT INTO fresh SELECT * FROM events_1; UPDATE fresh SET v = 8;
         {}; INSERT INTO archive TABLE fresh; {}; ALTER TABLE events ATTACH PARTITION fresh {}",
        unarchive(1),
        detach(1),
        bounds(1)
    );
    expect_notice(&mut db, &swap, "is replaced");
    assert_eq!(db.status("hourly", "horizon"), "");
    force(&mut db, "hourly");
}

#[test]
fn the_order_within_a_transaction_does_not_matter() {
    let mut db = partitioned_ladder();
    db.run("BEGIN; DROP TABLE events_3");
    db.run(&detach(2));
    db.run("DROP TABLE events_1");
    db.check();
    expect_notice(&mut db, "COMMIT", "\"events_3\" has expired");
    db.change("DROP TABLE events_5; DELETE FROM events_4");
    assert_eq!(db.status("weekly", "horizon"), "2024-01-06 00:00:00+00");
    force(&mut db, "hourly");
}

#[test]
fn catch_alls_and_empty_partitions_are_not_earlier_siblings() {
    let mut db = partitioned_ladder();
    db.run(
        "CREATE TABLE events_0 PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2024-01-01')",
    );
    db.change("DROP TABLE events_1");
    db.change(&format!("{}; DROP TABLE events_2", insert_at("2020-01-01", "a", 1)));
    db.change("DELETE FROM events_3; DROP TABLE events_4");
    db.change("DROP TABLE events_3");
    db.expect("SELECT sum(n) FROM weekly", &(1441 - 144).to_string());
}

#[test]
fn an_empty_partition_expires_nothing() {
    let mut db = partitioned_ladder();
    db.change("DELETE FROM events_1; DROP TABLE events_1");
    assert_eq!(db.status("hourly", "horizon"), "");
    db.change(&format!("{}; {}", create(1), insert_at("2024-01-01 05:00", "a", 1)));
}

#[test]
fn the_settings_of_a_dump_decide_nothing() {
    let mut db = partitioned_ladder();
    db.run("SELECT pg_catalog.set_config('search_path', '', false); SET check_function_bodies = false; SET row_security = off");
    db.run("DROP TABLE public.events_1");
    db.expect_error("DROP VIEW public.hourly CASCADE", "55000", "discard_history");
    db.change("RESET search_path; RESET check_function_bodies; RESET row_security");
    assert_eq!(db.status("hourly", "horizon"), "2024-01-02 00:00:00+00");
}

#[test]
fn a_command_that_does_nothing_or_is_rolled_back_expires_nothing() {
    let mut db = partitioned_ladder();
    db.change("ALTER TABLE IF EXISTS missing DETACH PARTITION events_1");
    db.change("BEGIN; SAVEPOINT here; DROP TABLE events_1; ROLLBACK TO here; COMMIT");
    db.change(
        "DO $$ BEGIN DROP TABLE events_1, missing; EXCEPTION WHEN undefined_table THEN END $$",
    );
    assert_eq!(db.status("hourly", "horizon"), "");
    db.change("UPDATE events SET ts = ts + interval '1 second' WHERE id = 3");
}

#[test]
fn a_later_partition_takes_its_rows_from_history_only_if_asked() {
    let mut db = partitioned_ladder();
    expect_notice(&mut db, &format!("{}; DROP TABLE events_9", unarchive(9)), "is deleted");
    db.change("DROP TABLE events_1");
    db.expect_error("DROP TABLE events_3", "55000", "strata.discard_history");
    db.expect_error(&detach(3), "55000", "an earlier partition");
    db.change(&format!("{}; TRUNCATE events_3; DROP TABLE events_3", unarchive(3)));
    db.change(&format!("SET LOCAL strata.discard_history = on; {}; {}", unarchive(4), detach(4)));
    force(&mut db, "hourly");
}

#[test]
fn the_same_table_attached_again_undoes_its_expiry() {
    let mut db = partitioned_ladder();
    db.change(&detach(1));
    db.change(&detach(2));
    expect_notice(&mut db, &attach(1), "is back");
    db.change("UPDATE events SET v = 0 WHERE id < 50; DELETE FROM events WHERE id = 60");
    db.change(&attach(2));
    assert_eq!(db.status("hourly", "horizon"), "");
    db.change(&format!("{}; {}", detach(1), attach(1)));
    db.change("DELETE FROM events WHERE id < 200");
    force(&mut db, "hourly");
}

#[test]
fn an_expiry_is_undone_after_a_restore_too() {
    let mut db = partitioned_ladder();
    db.change(&format!("DROP TABLE events_1; {}", detach(2)));
    let mut copy = restored_copy(&db);
    copy.change(&attach(2));
    copy.change("DELETE FROM events WHERE k = 'a'");
    force(&mut copy, "hourly");
}

#[test]
fn another_partition_over_expired_rows_is_refused() {
    let mut db = partitioned_ladder();
    db.change(&format!("DROP TABLE events_1; {}", detach(2)));
    db.expect_error(&create(1), "55000", "strata.attach_as_new");
    db.run("UPDATE events_2 SET v = v + 1 WHERE id = 200");
    db.expect_error(&attach(2), "55000", "has changed since");
    db.expect_error(&format!("DROP TABLE events_3; {}", create(3)), "55000", "attach_as_new");

    db.change(&format!(
        "SET LOCAL strata.attach_as_new = on; INSERT INTO archive TABLE events_2; {}",
        attach(2)
    ));
    db.expect("SELECT sum(n) FROM daily WHERE bucket = '2024-01-02'", "288");
    db.run(&format!("{}; SELECT strata.forget('hourly', 'bucket < ''2024-01-02''')", unarchive(1)));
    db.change(&format!("{}; {}", create(1), insert_at("2024-01-01 05:00", "a", 1)));
    force(&mut db, "hourly");
}

#[test]
fn rows_can_move_from_the_default_partition_to_a_new_one() {
    let mut db = partitioned_ladder();
    db.change("DROP TABLE events_1");
    db.change(&insert_at("2024-01-01 05:00", "late", 1));
    db.change(&format!(
        "CREATE TABLE moved AS TABLE events_rest; DELETE FROM events_rest; {}; INSERT INTO events TABLE moved",
        create(1)
    ));
    db.expect("SELECT sum(n) FROM daily WHERE bucket = '2024-01-01'", "145");
}

#[test]
fn a_row_in_flight_during_a_concurrent_detach_is_counted() {
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        let mut db = partitioned_ladder();
        db.run("DROP TABLE events_rest");
        db.run(&format!(
            "BEGIN ISOLATION LEVEL {level}; SELECT FROM events WHERE ts > '2025-01-01'"
        ));
        let detaching = db.another().start_blocked(&format!("{} CONCURRENTLY", detach(1)));
        // A new snapshot no longer finds the partition through its parent.
        let table = if level == "READ COMMITTED" { "events_1" } else { "events" };
        db.run(&format!(
            "INSERT INTO {table} (id, ts, k, v) VALUES (-1, '2024-01-01 05:00', 'a', 1); COMMIT"
        ));
        detaching.join().unwrap();
        db.change("");
        db.expect("SELECT sum(n) FROM weekly", "1441");
        force(&mut db, "hourly");
    }
}

#[test]
fn any_range_key_tells_which_is_earlier() {
    for (key, bound) in [
        ("id", (|step| (step * 200).to_string()) as fn(u32) -> String),
        ("arrived", |step| format!("'2025-01-{}'", step + 1)),
    ] {
        let mut db = database();
        db.run(&format!(
            "CREATE TABLE events (id serial, ts timestamptz, k text, v integer, arrived date) PARTITION BY RANGE ({key}); CREATE INDEX ON events (ts)"
        ));
        for step in 0..4 {
            let (from, to) = (bound(step), bound(step + 1));
            db.run(&format!(
                "CREATE TABLE events_{step} PARTITION OF events FOR VALUES FROM ({from}) TO ({to})"
            ));
        }
        db.run("INSERT INTO events SELECT n, timestamptz '2024-01-01' + (n + n % 7 * 9) * interval '10 minutes', n % 3, n, date '2025-01-01' + n / 200 FROM generate_series(0, 799) AS n");
        create_ladder(&mut db);
        db.change("DROP TABLE events_0");
        db.change(&format!("UPDATE events SET v = 0 WHERE id < 260; {}", detach(1)));
        db.change("DELETE FROM events WHERE id < 420");
        force(&mut db, "hourly");
    }
}

#[test]
fn one_tenant_s_expiry_freezes_only_its_groups() {
    const QUERY: &str = "SELECT time_bucket('1 day', ts) AS bucket, k, count(DISTINCT v) AS n FROM events GROUP BY 1, 2";
    let mut db = database();
    db.run(&format!(
        "CREATE TABLE events (id serial, ts timestamptz, k text, v integer) PARTITION BY LIST (k); CREATE INDEX ON events (ts);
         CREATE TABLE others PARTITION OF events DEFAULT;
         CREATE TABLE a PARTITION OF events FOR VALUES IN ('a') PARTITION BY RANGE (ts);
         CREATE TABLE a_old PARTITION OF a FOR VALUES FROM ('2024-01-01') TO ('2024-01-05');
         CREATE TABLE a_rest PARTITION OF a DEFAULT; {FILL}"
    ));
    create_archive(&mut db);
    db.rollup("kinds", QUERY);
    db.must_equal("kinds", &QUERY.replace("events", "archive"));
    db.change("DROP TABLE a_old");
    db.change("DELETE FROM events WHERE k = 'b' AND v > 10");
    db.change(&insert_at("2024-01-02 05:00", "c", 1000));
    force(&mut db, "kinds");
    assert_eq!(db.status("kinds", "ignored_rows"), "0");

    let late = insert_at("2024-01-02 05:00", "a", 1000);
    db.run(&format!("{late}; DELETE FROM archive WHERE (k, v) = ('a', 1000)"));
    db.change("");
    assert_eq!(db.status("kinds", "ignored_rows"), "1");
}
