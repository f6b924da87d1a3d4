//! Time zone abbreviations, whose meaning follows the session's settings.

use crate::fixtures::*;
use crate::harmless_routing::harmless;
use crate::routing::routed_to;
use strata_server_tests::{Session, database};

fn minutes() -> (Session, bool) {
    let mut db = database();
    db.run(
        "CREATE TABLE t (at timestamptz, zone text DEFAULT 'IST'); CREATE INDEX ON t (at);
         INSERT INTO t SELECT timestamptz '2024-01-01' + n * interval '1 minute' FROM generate_series(1, 5000) AS n;
         CREATE FUNCTION local_hour(timestamptz, text) RETURNS numeric IMMUTABLE LANGUAGE sql AS 'SELECT extract(hour FROM $1 AT TIME ZONE $2)'",
    );
    let has_own =
        db.value("SELECT current_setting('server_version_num')::integer >= 180000") == "t";
    (db, has_own)
}

#[test]
fn no_session_changes_what_is_stored_or_gets_another_sessions_answer() {
    let australia = "SET timezone_abbreviations = 'Australia'";
    let india = "SET timezone_abbreviations = 'India'";
    for (key, setting, is_for_18) in [
        ("extract(hour FROM at AT TIME ZONE 'EST')", australia, false),
        ("extract(hour FROM at AT TIME ZONE 'UTC')", "SET timezone = 'UTC+3'", true),
        ("extract(hour FROM at AT TIME ZONE zone)", india, false),
        ("extract(hour FROM at AT TIME ZONE zone)", "SET timezone = 'Asia/Kolkata'", true),
        ("local_hour(at, 'IST')", india, false),
        ("local_hour(at, 'IST')", "SET timezone = 'Asia/Kolkata'", true),
    ] {
        let (mut db, has_own) = minutes();
        db.rollup("r", &format!("SELECT time_bucket('1 day', at, 'EST'), {key} AS hour, count(*) FROM t GROUP BY 1, 2"));
        let (mut other, query) =
            (db.another(), format!("SELECT {key}, count(*) FROM t GROUP BY 1"));
        other.run(crate::routing::EAGER);
        other.run(&format!("SET timezone = 'Europe/Berlin'; PREPARE q AS {query}"));
        assert_eq!(routed_to(&mut other, "EXECUTE q"), "r", "{key}");
        other.run(setting);
        let mut cached = other.rows("EXECUTE q");
        cached.sort();
        assert_eq!(cached.join("\n"), harmless(&mut other, &query), "{key}, {setting}");
        assert_eq!(routed_to(&mut other, &query) == "r", is_for_18 && !has_own, "{key}, {setting}");

        other.run("DELETE FROM t WHERE extract(epoch FROM at)::bigint % 420 = 0");
        let all = "SELECT extract(epoch FROM time_bucket), hour, count FROM r ORDER BY 1, 2";
        assert_eq!(other.value(all), db.value(all));
        other.run("REFRESH MATERIALIZED VIEW r");
        other.expect("SELECT count(*) FROM strata.verify('r')", "0");
        db.check();
    }
}

#[test]
fn a_new_process_finds_the_same_buckets_under_any_settings() {
    let (mut db, _) = minutes();
    db.rollup("r", "SELECT time_bucket('1 day', at, 'EST'), count(*) FROM t GROUP BY 1");
    let mut writer = db.another();
    writer.run(
        "SET timezone_abbreviations = 'Australia'; DELETE FROM t WHERE at = '2024-01-02 04:00Z'",
    );
    writer.run("REFRESH MATERIALIZED VIEW r");
    db.check();
}

#[test]
fn an_abbreviation_with_two_meanings_is_refused() {
    let (mut db, has_own) = minutes();
    db.rollup("r", "SELECT time_bucket('1 hour', at), count(*) FROM t GROUP BY 1");
    let uses = |zone: &str| {
        [
            format!(
                "SELECT strata.create_rollup('a', $$SELECT time_bucket('1 day', at, timezone => '{zone}') FROM t GROUP BY 1$$)"
            ),
            format!(
                "SELECT strata.create_rollup('b', $$SELECT date_trunc('day', at, '{zone}') FROM t GROUP BY 1$$)"
            ),
            format!("SELECT strata.add_level('c', 'r', '1 day', NULL, '{zone}')"),
            format!("SELECT strata.add_column('r', 'd', $$max(at AT TIME ZONE '{zone}')$$)"),
        ]
    };
    for ambiguous in uses("IST").iter().filter(|_| has_own) {
        db.expect_error(ambiguous, "0A000", "Use a full name");
    }
    db.run("SET timezone_abbreviations = 'Australia'");
    uses("EST").iter().for_each(|other| db.expect_error(other, "0A000", "Use a full name"));
    uses("America/New_York").iter().for_each(|full| db.run(full));
}

/// No test may change the system's zones, so it makes the catalog look as if they had been others.
#[test]
fn a_refresh_notices_new_rules_for_a_zone() {
    for zone in ["'America/Asuncion'", "coalesce(note, 'Asia/Almaty')"] {
        let mut db = events();
        let query = format!(
            "SELECT time_bucket('1 day', ts) AS bucket, sum(extract(hour FROM ts AT TIME ZONE {zone})) FROM events GROUP BY 1"
        );
        db.rollup("daily", &query);
        db.run("SELECT strata.add_level('weekly', 'daily', '7 days', timezone => 'Atlantic/Reykjavik')");
        assert_eq!(refresh_cost(&mut db, "daily"), "0|0");
        db.run("UPDATE strata_internal.rollup SET zone_rules = 0 WHERE id = base_id");
        assert!(refresh_cost(&mut db, "daily").starts_with("1440|"));
        assert_eq!(refresh_cost(&mut db, "daily"), "0|0");
        db.check();
    }
}
