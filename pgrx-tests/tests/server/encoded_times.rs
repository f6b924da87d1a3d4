//! Time that is kept as a count since 1970, in an integer or a version 7 UUID.

use crate::fixtures::*;
use strata_server_tests::{Session, database};

/// A column's type, its value for the time `t`, and the argument by which it is bucketed.
const ENCODINGS: [(&str, &str, &str); 6] = [
    ("integer", "extract(epoch FROM t)", "to_timestamp(at)"),
    ("bigint", "extract(epoch FROM t) * 1000", "to_timestamp(at / 1000)"),
    ("bigint", "extract(epoch FROM t) * 1000", "to_timestamp(at / 1000.0)"),
    ("bigint", "extract(epoch FROM t) * 1000", "to_timestamp(at::float8 / 1000)"),
    ("bigint", "extract(epoch FROM t) * 1e9", "to_timestamp(at / 1000000000)"),
    (
        "uuid",
        "(lpad(to_hex(greatest(extract(epoch FROM t) * 1000, 0)::bigint), 12, '0') || '7abc8def000000000000')::uuid",
        "at",
    ),
];

fn hits(kind: &str, value: &str, layout: &str) -> Session {
    let mut db = database();
    db.run(&format!(
        "CREATE FUNCTION encoded(t timestamptz) RETURNS {kind} IMMUTABLE RETURN {value};
         CREATE TABLE hits (at {kind}, v integer) {layout}; CREATE INDEX ON hits (at)"
    ));
    db
}

/// Rows at each hour around a time, and just before and after it.
fn around(time: &str) -> String {
    format!(
        "INSERT INTO hits SELECT encoded({time} + hour * interval '1 hour' + ms * interval '1 millisecond'), 1
         FROM generate_series(-30, 30) AS hour, unnest('{{-1001,-1000,-999,-1,0,1}}'::integer[]) AS ms"
    )
}

#[test]
fn it_is_a_time_axis() {
    for (kind, value, time) in ENCODINGS {
        let mut db = hits(kind, value, "");
        let query = |bucket: &str| {
            format!(
                "SELECT time_bucket({}) AS bucket, count(*), sum(v) FROM hits GROUP BY 1",
                bucket.replace('#', time)
            )
        };
        db.run(&format!(
            "{}; {}",
            around("timestamptz '1970-01-01Z'"),
            around("timestamptz '2024-01-10Z'")
        ));
        db.rollup("hourly", &query("'1 hour', #"));
        level(
            &mut db,
            "daily",
            "hourly",
            "'1 day', timezone => 'Asia/Tokyo'",
            &query("'1 day', #, 'Asia/Tokyo'"),
        );
        assert_eq!(
            db.status("hourly", "bucket_width, watermark::timestamptz > '2024-01-11'"),
            "01:00:00|t",
            "{time}"
        );
        db.run(&around("timestamptz '2024-01-12Z'"));
        assert!(db.value("EXPLAIN ANALYZE TABLE hourly").contains("Read Live: (at >= "), "{time}");
        db.change("UPDATE hits SET v = 5 WHERE at < encoded('1970-01-01 02:00Z'); INSERT INTO hits VALUES (NULL, 1)");
        force(&mut db, "hourly");
        let before = db.value("TABLE daily ORDER BY 1");
        db.run(&expire("hits", "2024-01-10 12:00Z"));
        db.expect("SELECT count(*) FROM hits WHERE at < encoded('2024-01-10 11:59:59Z')", "0");
        db.expect("TABLE daily ORDER BY 1", &before);
    }
}

#[test]
fn its_partitions_expire_and_are_followed() {
    for (kind, value, time) in ENCODINGS {
        let mut db = hits(kind, value, "PARTITION BY RANGE (at)");
        for day in 8..12 {
            db.run(&format!("CREATE TABLE hits_{day} PARTITION OF hits FOR VALUES FROM (encoded('2024-01-{day}')) TO (encoded('2024-01-{}'))", day + 1));
        }
        db.run(&around("timestamptz '2024-01-10Z'"));
        db.rollup(
            "daily",
            &format!("SELECT time_bucket('1 day', {time}), count(*) FROM hits GROUP BY 1"),
        );
        db.change("TRUNCATE hits_10");
        let before = db.value("TABLE daily ORDER BY 1");
        db.run("DROP TABLE hits_8; REFRESH MATERIALIZED VIEW daily");
        db.expect("TABLE daily ORDER BY 1", &before);
    }
}

#[test]
fn a_window_moves_over_a_count() {
    let mut db = hits("bigint", ENCODINGS[1].1, "");
    db.run(&format!("SET test.edge = '2024-01-10Z'; {}", around("timestamptz '2024-01-10Z'")));
    let (edge, time) = ("current_setting('test.edge')::timestamptz", ENCODINGS[1].2);
    db.rollup("by_count", &format!("SELECT time_bucket('1 hour', {time}), count(*) FROM hits WHERE at > extract(epoch FROM {edge}) * 1000 GROUP BY 1"));
    db.rollup("by_time", &format!("SELECT count(*) FROM hits WHERE {time} <= {edge}"));
    db.rollup("dates", &format!("SELECT ({time} AT TIME ZONE 'UTC')::date, count(*) FROM hits WHERE {time} >= {edge} GROUP BY 1"));
    for time in ["09 23:59:59", "09 23:59:59.999", "10 00:00", "10 00:00:00.001", "10 00:30"] {
        db.run(&format!("SET test.edge = '2024-01-{time}Z'"));
        db.check();
    }
}

#[test]
fn rows_expire_by_only_one_reading_of_a_count() {
    let mut db = hits("bigint", ENCODINGS[1].1, "");
    db.rollup(
        "decoded",
        "SELECT time_bucket('1 hour', to_timestamp(at / 1000)), count(*) FROM hits GROUP BY 1",
    );
    db.rollup("raw", "SELECT time_bucket(1000, at), count(*) FROM hits GROUP BY 1");
    db.expect_error(&expire("hits", "2024-01-01"), "0A000", "different time columns");
}

#[test]
fn time_bucket_takes_a_uuid_of_version_7() {
    let mut db = database();
    db.expect(
        "SELECT time_bucket('1 second', id), time_bucket('1 day', id, 'Asia/Tokyo'), time_bucket('1 day', id, interval '1 hour')
         FROM CAST('017f22e2-79b0-7cc3-98c4-dc0c0c07398f' AS uuid) AS id",
        "2022-02-22 19:22:22+00|2022-02-22 15:00:00+00|2022-02-22 01:00:00+00",
    );
    db.expect("SELECT time_bucket(interval '1 day', '2024-01-01 10:00')", "2024-01-01 00:00:00+00");
    db.expect_error("SELECT time_bucket('1 day', gen_random_uuid())", "22023", "version 7");
}
