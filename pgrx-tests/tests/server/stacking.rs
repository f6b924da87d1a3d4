//! Rollups on rollups.

use crate::fixtures::*;
use strata_server_tests::Session;

fn tower() -> Session {
    let mut db = events();
    db.rollup("minutely", &HOURLY.replace("1 hour", "1 minute"));
    stack(&mut db, "hourly", "minutely", "date_bin('1 hour', ts, '2000-01-01')");
    stack(&mut db, "daily", "hourly", "time_bucket('1 day', ts, 'America/New_York')");
    stack(&mut db, "monthly", "daily", "date_trunc('month', ts, 'America/New_York')");
    stack(&mut db, "yearly", "monthly", "time_bucket('1 year', ts, 'America/New_York')");
    db
}

#[test]
fn a_change_reaches_the_top_whichever_levels_are_refreshed() {
    let mut db = tower();
    for (step, level) in ["minutely", "hourly", "daily", "monthly", "yearly"].iter().enumerate() {
        db.run(&format!("UPDATE events SET v = v + 1000 WHERE id = {step} * 20 + 1; INSERT INTO events (ts, v) VALUES ('2024-0{}-15', 1), (NULL, 1)", step + 2));
        db.check();
        db.run(&format!("REFRESH MATERIALIZED VIEW {level}"));
        db.check();
    }
    db.expect("SELECT sum(pending_buckets) FROM strata.rollups", "0");
}

/// Nothing logs a change past the base's watermark, so no level may trust what it built on one.
#[test]
fn rows_past_the_bases_watermark_come_and_go() {
    let mut db = tower();
    db.run("INSERT INTO events (ts, v) VALUES ('2024-01-20', 1); UPDATE events SET v = 0 WHERE id = 100");
    db.run("CALL refresh_continuous_aggregate('yearly', NULL, '2024-01-15')");
    db.check();
    db.run("DELETE FROM events WHERE ts = '2024-01-20'");
    db.check();
    db.change("");
}

#[test]
fn a_rollup_on_a_materialized_only_one_equals_its_own_query() {
    let mut db = hourly();
    let mut upper = Session::open(&db.server, &db.database);
    upper.rollup(
        "daily",
        "SELECT time_bucket('1 day', bucket) AS bucket, sum(total) FROM hourly GROUP BY 1",
    );
    upper.rollup("weekly", "SELECT time_bucket('1 week', bucket), sum(sum) FROM daily GROUP BY 1");
    for step in [
        "UPDATE events SET v = 0 WHERE id < 9; INSERT INTO events (ts, v) VALUES ('2024-01-12', 5)",
        "ALTER VIEW hourly SET (strata.materialized_only = on)",
        "REFRESH MATERIALIZED VIEW hourly",
        "REFRESH MATERIALIZED VIEW weekly",
        "DELETE FROM events WHERE id > 1400",
        "ALTER VIEW hourly SET (strata.materialized_only = off)",
    ] {
        db.run(step);
        upper.check();
    }
}

#[test]
fn each_level_can_have_its_own_lookup() {
    let mut db = events();
    db.run("CREATE TABLE names (k text, name text); CREATE TABLE teams (name text, team text); INSERT INTO names VALUES ('a', 'Alpha'); INSERT INTO teams VALUES ('Alpha', 'red')");
    db.rollup("named", "SELECT time_bucket('1 hour', ts) AS bucket, name, sum(v) FROM events JOIN names USING (k) GROUP BY 1, 2");
    db.rollup("teamed", "SELECT time_bucket('1 day', bucket), team, sum(sum) FROM named LEFT JOIN teams USING (name) GROUP BY 1, 2");
    db.change("INSERT INTO names VALUES ('b', 'Beta')");
    db.change("UPDATE teams SET team = 'blue'");
}

#[test]
fn buckets_must_nest() {
    let mut db = tower();
    db.rollup(
        "weekly",
        "SELECT time_bucket('1 week', ts) AS bucket, max(ts) AS latest FROM events GROUP BY 1",
    );
    for (bucket, below, words) in [
        ("time_bucket('1 month', bucket)", "weekly", "nest"),
        ("time_bucket('90 minutes', bucket)", "hourly", "nest"),
        ("time_bucket('1 minute', bucket)", "hourly", "nest"),
        ("time_bucket('1 day', bucket, interval '30 minutes')", "hourly", "nest"),
        ("time_bucket('1 day', bucket, 'Asia/Kolkata')", "hourly", "nest"),
        ("time_bucket('1 day', bucket, 'Australia/Lord_Howe')", "hourly", "nest"),
        ("time_bucket('1 month', bucket)", "daily", "nest"),
        ("time_bucket('1 week', bucket, origin => '2000-01-03 05:00Z')", "daily", "nest"),
        ("time_bucket('60 days', bucket, 'America/New_York')", "monthly", "nest"),
        ("time_bucket('1 week', latest)", "weekly", "its bucket"),
    ] {
        db.expect_error(&format!("CREATE MATERIALIZED VIEW bad WITH (strata.continuous) AS SELECT {bucket} FROM {below} GROUP BY 1"), "0A000", words);
    }
    stack(&mut db, "indian", "minutely", "time_bucket('1 day', ts, 'Asia/Kolkata')");
    stack(&mut db, "same_width", "hourly", "time_bucket('60 min', ts)");
    db.change("DELETE FROM events WHERE id % 5 = 0");
}

#[test]
fn a_stacked_rollup_follows_the_raw_rows_below_its_parent_s_cut() {
    let mut db = strata_server_tests::database();
    stack_on_cut(&mut db);
    db.change(&insert_at("2024-01-03 03:00", "a", 1000));
    db.change(
        "DELETE FROM events WHERE id < 200; UPDATE events SET v = 0 WHERE id BETWEEN 400 AND 500",
    );
    for rollup in ["daily", "median"] {
        force(&mut db, rollup);
        db.expect(&format!("SELECT * FROM strata.verify('{rollup}')"), "");
    }
    db.change(&expire("events", "2024-01-05"));
    assert_eq!(db.status("daily", "horizon"), "2024-01-05 00:00:00+00");
    db.change("DELETE FROM events WHERE id < 700");
    force(&mut db, "daily");
}
