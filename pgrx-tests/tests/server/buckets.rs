//! `time_bucket`, and rollups on every form of bucket.

use strata_server_tests::database;

const ZONES: [&str; 9] = [
    "America/New_York",
    "Australia/Lord_Howe",
    "America/Havana",
    "America/St_Johns",
    "America/Sao_Paulo",
    "Pacific/Apia",
    "Asia/Kathmandu",
    "PST",
    "<+14>-14",
];

#[test]
fn known_values() {
    let mut db = database();
    db.run("SET timezone = 'Asia/Tokyo'");
    for (call, expected) in [
        ("'1 week', timestamptz '2024-01-07 23:00Z'", "2024-01-01 09:00:00+09"),
        ("'15 min', timestamp '1969-12-31 23:59:59.9'", "1969-12-31 23:45:00"),
        (
            "'1 hour', timestamp '2024-05-05 10:10', timestamp '2030-01-01 00:20'",
            "2024-05-05 09:20:00",
        ),
        ("'1 hour', timestamp '2024-05-05 10:10', \"offset\" => '-5 min'", "2024-05-05 09:55:00"),
        (
            "'1 day', timestamp '2024-03-31 10:00', interval '1 month 2 hours'",
            "2024-03-29 02:00:00",
        ),
        ("'3 months', timestamp '2024-05-31'", "2024-04-01 00:00:00"),
        ("'5 months', timestamp '1999-12-31'", "1999-08-01 00:00:00"),
        ("'1 year', date '2024-02-10', origin => '2000-04-15'", "2023-04-01"),
        ("'1 year', date '2024-02-10', interval '3 months'", "2023-04-01"),
        ("'1 week', date '2024-01-07', interval '-1 day'", "2024-01-07"),
        ("'1 month', date '0044-03-15 BC'", "0044-03-01 BC"),
        ("'1 month', timestamptz '2024-03-31 23:00Z', 'Europe/Berlin'", "2024-04-01 07:00:00+09"),
        (
            "'1 day', timestamptz '2024-07-01 12:00Z', 'Europe/Berlin', '2000-01-01 05:00Z'",
            "2024-07-01 13:00:00+09",
        ),
        (
            "'2 hours', timestamptz '2024-03-10 07:30Z', 'America/New_York'",
            "2024-03-10 16:00:00+09",
        ),
        ("'1 day', timestamptz '3024-07-01 12:00Z', 'America/New_York'", "3024-07-01 13:00:00+09"),
        ("'1 day', timestamptz 'infinity', 'Europe/Berlin'", "infinity"),
        ("'1 month', date '-infinity'", "-infinity"),
        ("'1 day', NULL::timestamptz, 'UTC'", ""),
        ("10, -1", "-10"),
        ("10::smallint, 27::smallint, 8::smallint", "18"),
        ("1000::bigint, 9223372036854775807, -1", "9223372036854774999"),
    ] {
        db.expect(&format!("SELECT time_bucket({call})"), expected);
    }
}

#[test]
fn bad_arguments() {
    let mut db = database();
    for (call, code, words) in [
        ("interval '0', now()", "22023", "greater than zero"),
        ("'-1 month', now()", "22023", "greater than zero"),
        ("0, 5", "22023", "greater than zero"),
        ("'1 month 1 day', now()", "0A000", "mix"),
        ("'36 hours', current_date", "0A000", "whole days"),
        ("'1 day', now(), 'Mars/Olympus'", "22023", "Mars/Olympus"),
        ("'1 day', now(), origin => 'infinity'", "22023", "finite"),
        ("'1 year', timestamp '4714-11-24 BC'", "22008", "out of range"),
        ("'1 day', date '999999-01-01'", "22008", "out of range"),
        (
            "'178000000 years', now(), 'Europe/Berlin', \"offset\" => '2147483647 days'",
            "22008",
            "out of range",
        ),
        ("10::smallint, (-32768)::smallint", "22003", "out of range"),
    ] {
        db.expect_error(&format!("SELECT time_bucket({call})"), code, words);
    }
}

#[test]
fn it_agrees_with_date_bin_and_date_trunc() {
    let mut db = database();
    db.run("SELECT setseed(0.1); CREATE TABLE times AS SELECT timestamptz '2000-01-01' + (random() - 0.5) * interval '60000 days' AS t FROM generate_series(1, 5000)");
    for (ours, theirs) in [
        ("time_bucket('7 min', t)", "date_bin('7 min', t, '2000-01-03')"),
        ("time_bucket('1 week', t)", "date_trunc('week', t)"),
        ("time_bucket('3 months', t::timestamp)", "date_trunc('quarter', t::timestamp)"),
        ("time_bucket('1 year', t::date)", "date_trunc('year', t)::date"),
        (
            "time_bucket('1 hour', t, 'America/New_York')",
            "date_trunc('hour', t, 'America/New_York')",
        ),
        ("time_bucket('1 day', t, 'America/New_York')", "date_trunc('day', t, 'America/New_York')"),
        (
            "time_bucket('1 month', t, 'Australia/Sydney')",
            "date_trunc('month', t, 'Australia/Sydney')",
        ),
    ] {
        db.expect(&format!("SELECT t FROM times WHERE {ours} IS DISTINCT FROM {theirs}"), "");
    }
}

/// Each row near a clock change is changed on its own, so that a wrong boundary cannot hide.
#[test]
fn rollups_are_exact_around_odd_clock_changes() {
    let mut db = database();
    db.run("CREATE TABLE t (ts timestamptz, v integer); CREATE INDEX ON t (ts)");
    for zone in ZONES {
        db.run(&format!(
            "TRUNCATE t; INSERT INTO t SELECT hour + step * interval '29.5 minutes', 1
             FROM generate_series(timestamptz '2010-10-01', '2012-01-01', '1 hour') AS hour, generate_series(-5, 6) AS step
             WHERE (hour + interval '1 hour') AT TIME ZONE '{zone}' - hour AT TIME ZONE '{zone}' <> '1 hour' OR hour = '2011-06-01'"
        ));
        let buckets = [
            "time_bucket('45 min', ts, ZONE)",
            "time_bucket('1 day', ts, ZONE)",
            "time_bucket('1 day', ts, ZONE, \"offset\" => '1 hour')",
            "date_trunc('hour', ts, ZONE)",
            "date_trunc('Days', ts, ZONE)",
        ];
        for (number, bucket) in buckets.iter().enumerate() {
            db.rollup(
                &format!("r{number}"),
                &format!(
                    "SELECT {}, sum(v) FROM t GROUP BY 1",
                    bucket.replace("ZONE", &format!("'{zone}'"))
                ),
            );
        }
        for time in db.rows("SELECT ts FROM t") {
            db.run(&format!("BEGIN; UPDATE t SET v = 2 WHERE ts = '{time}'"));
            db.check();
            db.run("ROLLBACK");
        }
        db.change("UPDATE t SET v = 3 WHERE extract(minute FROM ts) < 10");
        db.run("DROP VIEW r0, r1, r2, r3, r4");
    }
}

#[test]
fn rollups_work_on_every_time_type_to_its_limits() {
    let temporal = "NULL, 'infinity', '-infinity', '2024-01-31', '2024-02-01', '1999-12-31', '0001-01-01 BC', '4713-06-01 BC', '294276-12-31'";
    for (time_type, values, buckets) in [
        (
            "timestamptz",
            temporal,
            &[
                "time_bucket('1 month', t)",
                "date_bin('1 day', t, '2001-01-01 05:00Z')",
                "date_trunc('year', t, 'UTC')",
            ][..],
        ),
        (
            "timestamp(0)",
            temporal,
            &[
                "time_bucket('1 week', t, interval '1 day')",
                "date_trunc('quarter', t)",
                "date_trunc('second', t)",
            ],
        ),
        (
            "date",
            temporal,
            &["time_bucket('2 days', t, date '2001-01-01')", "date_trunc('month', t::timestamp)"],
        ),
        ("moment", temporal, &["time_bucket('1 hour', t)"]),
        (
            "smallint",
            "NULL, -32760, -1, 0, 9, 10, 32767",
            &["time_bucket(10::smallint, t)", "time_bucket(1000, t, 7)"],
        ),
        (
            "integer",
            "NULL, -2147483640, -1, 0, 2147483647",
            &["time_bucket(10, t)", "time_bucket(10000000000, t)"],
        ),
        (
            "bigint",
            "NULL, -9223372036854775808, -1, 0, 9223372036854775807",
            &["time_bucket(1, t)", "time_bucket(1024, t)"],
        ),
    ] {
        let mut db = database();
        db.run(&format!("SET datestyle = 'SQL, DMY'; CREATE DOMAIN moment AS timestamptz; CREATE TABLE s (t {time_type}, v integer); CREATE INDEX ON s (t)"));
        db.run(&format!("INSERT INTO s SELECT unnest(ARRAY[{values}]::{time_type}[]), 1"));
        for (number, bucket) in buckets.iter().enumerate() {
            db.rollup(
                &format!("r{number}"),
                &format!("SELECT {bucket} AS bucket, sum(v) FROM s GROUP BY 1"),
            );
            if values == temporal {
                db.run(&format!(
                    "CALL refresh_continuous_aggregate('r{number}', '-infinity', 'infinity')"
                ));
            }
        }
        db.check();
        for time in db.rows("SELECT quote_nullable(t) FROM s") {
            db.change(&format!("UPDATE s SET v = v + 1 WHERE t IS NOT DISTINCT FROM {time}"));
        }
        db.change("DELETE FROM s");
    }
}

#[test]
fn clock_changes_follow_the_contract() {
    let mut db = database();
    for (arguments, start) in [
        ("'1 hour', '2024-11-03 05:30Z'::timestamptz, 'America/New_York'", "2024-11-03 05:00"),
        ("'1 hour', '2024-11-03 06:30Z'::timestamptz, 'America/New_York'", "2024-11-03 06:00"),
        ("'1 day', '2024-11-04 04:59Z'::timestamptz, 'America/New_York'", "2024-11-03 04:00"),
        (
            "'1 day', '2024-03-31 12:00Z'::timestamptz, 'Europe/Berlin', \"offset\" => '6 hours'",
            "2024-03-31 05:00",
        ),
    ] {
        db.expect(&format!("SELECT time_bucket({arguments})"), &format!("{start}:00+00"));
    }
}
