//! `strata.import_history` and `strata.forget_value`.

use crate::fixtures::*;
use strata_server_tests::Session;

fn import(rollup: &str, query: &str) -> String {
    format!("SELECT strata.import_history('{rollup}', $q${query}$q$)")
}

/// `events` from January 4 on, and `archive` with all its rows.
fn moved_in() -> Session {
    let mut db = events();
    db.run("ALTER TABLE events ALTER v SET NOT NULL; CREATE TABLE early AS SELECT * FROM events WHERE ts < '2024-01-04'; DELETE FROM events WHERE ts < '2024-01-04'");
    create_archive(&mut db);
    db
}

#[test]
fn imported_values_count_in_every_level() {
    let query = |width: &str, table: &str| {
        HOURLY
            .replace("1 hour", width)
            .replace("events", table)
            .replace(" FROM", ", avg(v) AS mean FROM")
    };
    let mut db = moved_in();
    db.rollup("hourly", &query("1 hour", "events"));
    db.must_equal("hourly", &query("1 hour", "archive"));
    level(&mut db, "weekly", "hourly", "'7 days'", &query("7 days", "archive"));
    stack(&mut db, "above", "hourly", "time_bucket('1 day', ts)");
    db.must_equal("above", &archived("above", "1 day"));
    db.run("SELECT strata.compress('weekly', now()); INSERT INTO archive TABLE early");
    let part = |condition: &str| {
        import(
            "hourly",
            &format!(
                "SELECT mean, top, total, n, k, bucket FROM ({}) AS old WHERE {condition};",
                query("1 hour", "archive")
            ),
        )
    };
    db.expect_error(&part("true"), "55000", "2024-01-04 00:00:00+00");
    db.expect(&part("bucket >= '2024-01-02' AND bucket < '2024-01-04'"), "192");
    db.expect_error(&part("bucket < '2024-01-03'"), "55000", "history has that bucket");
    db.change(&part("bucket < '2024-01-02'"));
    db.change(&insert_at("2024-01-02", "a", 46));
    force(&mut db, "hourly");
    level(&mut db, "daily", "hourly", "'1 day'", &query("1 day", "archive"));
    db.change(&expire("events", "2024-01-05"));
    restored_copy(&db).check();
}

#[test]
fn a_value_with_no_state_stays_in_its_own_buckets() {
    let query = |width: &str, table: &str| {
        format!(
            "SELECT time_bucket('{width}', ts) AS bucket, sum(v) AS total, uniq_exact(v) AS kinds, last(k, ts) FROM {table} GROUP BY 1"
        )
    };
    let mut db = moved_in();
    db.rollup("hourly", &query("1 hour", "events"));
    db.must_equal("hourly", &query("1 hour", "archive"));
    let coarser = |width| {
        format!(
            "SELECT bucket, total, CASE WHEN bucket >= '2024-01-04' THEN kinds END, CASE WHEN bucket >= '2024-01-04' THEN last END FROM ({}) AS whole",
            query(width, "archive")
        )
    };
    level(&mut db, "daily", "hourly", "'1 day'", &coarser("1 day"));
    db.run("SELECT strata.add_state_view('states', 'daily'); INSERT INTO archive TABLE early");
    db.run(&import("hourly", &query("1 hour", "early WHERE ts < '2024-01-02'")));
    db.change(&import("hourly", &query("1 hour", "early WHERE ts >= '2024-01-02'")));
    level(&mut db, "weekly", "daily", "'7 days'", &coarser("7 days"));
    force(&mut db, "hourly");
    db.expect("SELECT count(*), count(kinds) FROM states", "10|7");
    db.change("ALTER TABLE events ALTER v TYPE bigint; DELETE FROM events WHERE id % 7 = 0");
    db.run("SET strata.route_history = on");
    for aggregate in ["uniq_exact(v)", "count(*)"] {
        db.expect_error(&format!("SELECT {aggregate} FROM events"), "55000", "expired");
    }
    db.run("RESET strata.route_history");
    restored_copy(&db).check();
}

#[test]
fn states_are_imported_whole() {
    let query = |width: &str, table: &str| {
        format!(
            "SELECT time_bucket('{width}', ts) AS bucket, k, avg(v), variance(v), uniq_exact(v), last(v, ts) FROM {table} GROUP BY 1, 2"
        )
    };
    let mut db = moved_in();
    db.rollup("old", &query("1 hour", "early"));
    db.rollup("hourly", &query("1 hour", "events"));
    db.must_equal("hourly", &query("1 hour", "archive"));
    level(&mut db, "weekly", "hourly", "'7 days'", &query("7 days", "archive"));
    db.change(&format!(
        "SELECT strata.add_state_view('states', 'old'); INSERT INTO archive TABLE early; {}",
        import("hourly", "TABLE states")
    ));
}

#[test]
fn rollups_that_cannot_merge_take_finished_rows() {
    let query = |table: &str| {
        format!(
            "SELECT time_bucket('1 day', ts) AS bucket, k, count(DISTINCT v) FROM {table} GROUP BY 1, 2"
        )
    };
    let mut db = moved_in();
    db.rollup("r", &query("events"));
    db.must_equal("r", &query("archive"));
    db.rollup("hourly", HOURLY);
    stack(&mut db, "above", "hourly", "time_bucket('1 day', ts)");
    db.must_equal("above", &archived("above", "1 day"));
    for (rows, code, words) in [
        ("SELECT timestamptz '2024-01-01 01:00', 'a', 1", "22023", "no bucket"),
        ("SELECT timestamptz '2024-01-01', 'a', generate_series(1, 2)", "22023", "several rows"),
        ("SELECT timestamptz '2124-01-01', 'a', 1", "55000", "future"),
        ("SELECT now(), 'a'", "42804", "2 columns"),
        ("DELETE FROM early", "22023", "one SELECT"),
    ] {
        db.expect_error(&import("r", rows), code, words);
    }
    db.change(&format!(
        "INSERT INTO archive TABLE early; {}; {}",
        import("r", &query("early")),
        import("above", &HOURLY.replace("1 hour", "1 day").replace("events", "early"))
    ));
    force(&mut db, "above");
}

#[test]
fn a_value_is_erased_from_every_copy_of_its_states() {
    let mut db = events();
    db.run("UPDATE events SET note = CASE WHEN id % 3 = 0 THEN 'zoe@example.com' ELSE 'p' || id % 5 END");
    db.run("CREATE MATERIALIZED VIEW hourly WITH (strata.continuous) AS SELECT time_bucket('1 hour', ts) AS bucket, count(*) AS n, uniq_exact(note) AS people,
                top_k(note, 1) AS top, arg_max(note, id) AS latest, max(note), uniq_exact(v) AS numbers FROM events GROUP BY 1;
            SELECT strata.add_level('weekly', 'hourly', '7 days'), strata.expire('events', timestamptz '2024-01-09 05:30')");
    let forget = |column: &str| {
        format!("SELECT strata.forget_value('weekly', '{column}', 'zoe@example.com')")
    };
    db.expect_error(&forget("people"), "55000", "still has rows");
    db.expect_error(&forget("max"), "22023", "no state from which");
    db.run("DELETE FROM events WHERE note ~ 'zoe' OR v = 7; REFRESH MATERIALIZED VIEW hourly; SELECT strata.compress('hourly', now())");
    for column in ["people", "top", "latest"] {
        assert_ne!(db.value(&forget(column)), "0", "{column}");
    }
    db.run("SELECT strata.forget_value('hourly', 'numbers', '7')");
    assert_ne!(db.status("hourly", "compressed_rows"), "0");
    db.run("CALL refresh_continuous_aggregate('hourly', NULL, NULL, force => true); SELECT strata.add_state_view('s', 'hourly'), strata.add_state_view('w', 'weekly')");
    db.expect("SELECT people, numbers, latest FROM weekly ORDER BY bucket LIMIT 1", "5|49|");
    let bytes = "strata_internal.uniq_exact_send(people) || strata_internal.top_k_send(top) || strata_internal.arg_max_send(latest)";
    db.expect(&format!("SELECT count(*), count(*) FILTER (WHERE position('zoe' IN {bytes}) > 0) FROM (TABLE s UNION ALL TABLE w) AS states"), "242|0");
    db.expect("SELECT count(*) FROM strata.verify('hourly')", "0");
}
