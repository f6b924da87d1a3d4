//! Rollups on every form of bucket.

use strata_server_tests::database;

const ZONES: [&str; 9] = [
    "America/New_York",
    "Australia/Lord_Howe",
    "America/Havana",
    "America/St_Johns",
    "America/Sao_Paulo",
    "Pacific/Apia",
    "Asia/Kathmandu",
    "AEST",
    "<+14>-14",
];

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
