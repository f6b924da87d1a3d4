//! `strata.forget`.

use crate::fixtures::*;

#[test]
fn a_tenant_leaves_history_and_every_level() {
    let mut db = ladder();
    level(
        &mut db,
        "totals",
        "daily",
        "'7 days', '{}'",
        "SELECT time_bucket('7 days', ts), count(*), sum(v), max(v) FROM archive GROUP BY 1",
    );
    db.change(&expire("events", "2024-01-04 12:25"));
    db.run(&format!(
        "SELECT strata.compress('hourly', now()); {}; {}",
        expire("hourly", "2024-01-02"),
        insert_at("2024-01-03", "a", 1)
    ));
    let forget = "SELECT strata.forget('hourly', $$k = 'a'$$)";
    db.expect_error(forget, "55000", "still has rows");
    db.run("DELETE FROM events WHERE k = 'a'; DELETE FROM archive WHERE k = 'a'");
    assert_ne!(db.value(forget), "0");
    db.change("UPDATE events SET v = 1 WHERE ts < '2024-01-05'");
    force(&mut db, "hourly");
    db.expect(forget, "0");
}

#[test]
fn the_predicate_may_name_the_bucket_and_nulls() {
    let mut db = ladder();
    stack(&mut db, "stacked", "hourly", "time_bucket('1 day', ts)");
    db.must_equal("stacked", &archived("stacked", "1 day"));
    db.change(&expire("events", "2024-01-04 12:25"));
    db.change("DELETE FROM archive WHERE k IS NULL AND ts < '2024-01-02 05:00'; SELECT strata.forget('hourly', $$k IS NULL AND bucket < '2024-01-02 05:00'$$)");
    db.change(&insert_at("2024-01-02 03:00", "a", 1));
}

#[test]
fn totals_that_cannot_be_taken_apart_are_named() {
    let mut db = hourly();
    db.run("SELECT strata.add_level('totals', 'hourly', '1 day', '{}')");
    db.run(&format!(
        "{}; {}; SELECT strata.forget('hourly', $$k = 'a'$$)",
        expire("events", "2024-02-01"),
        expire("hourly", "2024-01-05")
    ));
    assert!(db.notices().contains("before 2024-01-05 00:00:00+00, \"totals\" still counts"));
    db.expect("SELECT sum(n) FROM totals", &(4 * 144 + 6 * 108).to_string());
}

#[test]
fn the_predicate_is_a_condition_on_keys() {
    let mut db = hourly();
    for (predicate, code) in [
        ("n > 1", "22023"),
        ("k", "22023"),
        ("count(*) > 0", "22023"),
        ("true; SELECT 1", "42601"),
        ("k IN (SELECT 'a')", "0A000"),
    ] {
        db.expect_error(&format!("SELECT strata.forget('hourly', $${predicate}$$)"), code, "");
    }
    db.check();
}

#[test]
fn what_is_forgotten_from_a_level_leaves_its_base_too() {
    let mut db = ladder();
    db.change(&expire("events", "2024-01-04 12:25"));
    db.run("DELETE FROM archive WHERE k = 'a' AND ts::date = '2024-01-02'");
    db.expect("SELECT strata.forget('daily', $$k = 'a' AND bucket = '2024-01-02'$$)", "1");
    db.change("SELECT");
}
