//! A change to a lookup table costs in proportion to the rows that it touches.

use crate::fixtures::*;
use strata_server_tests::Session;

/// Tenants `a`, `b` and `c` have 360 rows each, `small` has three, and `early` has two but no name yet.
fn with_tenants() -> Session {
    let mut db = events();
    db.run(
        "CREATE INDEX ON events (k);
         INSERT INTO events (ts, k, v) VALUES ('2024-01-02', 'small', 1), ('2024-01-05', 'small', 2), ('2024-01-10 23:00', 'small', 3),
                                              ('2024-01-03', 'early', 4), ('2024-01-04', 'early', 5);
         CREATE TABLE tenants (k varchar PRIMARY KEY, name text, plan integer, rate numeric DEFAULT 1);
         INSERT INTO tenants VALUES ('a', 'A', 1), ('b', 'B', 1), ('c', NULL, 2), ('small', 'Small', 2);
         CREATE TABLE plans (plan bigint, title text); INSERT INTO plans VALUES (1, 'free'), (2, 'paid'); ANALYZE",
    );
    db
}

fn query(width: &str, keys: &str, from: &str) -> String {
    format!(
        "SELECT time_bucket('{width}', ts) AS bucket, {keys} count(*), avg(v * rate) FROM {from} GROUP BY {keys} 1"
    )
}

#[test]
fn a_small_tenant_costs_its_own_rows() {
    for (keys, join) in
        [("name,", "JOIN"), ("name,", "LEFT JOIN"), ("events.k, name,", "LEFT JOIN")]
    {
        let (mut db, from) =
            (with_tenants(), format!("events {join} tenants ON tenants.k = events.k"));
        db.run("INSERT INTO tenants SELECT n, n FROM generate_series(1, 1000) AS n; ALTER TABLE events ALTER k SET (n_distinct = 1000)");
        db.run("INSERT INTO events (ts, k, v) SELECT timestamptz '2024-01-01' + n * interval '1 minute', n % 1000, 1 FROM generate_series(1, 14000) AS n; ANALYZE");
        db.rollup("hourly", &query("1 hour", keys, &from));
        level(&mut db, "daily", "hourly", "'1 day'", &query("1 day", keys, &from));
        for (change, cost) in [
            ("INSERT INTO tenants VALUES ('new', 'New')", "0|0"),
            ("UPDATE tenants SET name = 'It''s' WHERE k = 'small'", "3|12"),
        ] {
            db.run(change);
            let read = source_rows_read(&mut db, "SELECT * FROM daily");
            assert!(read < 25, "{keys} {join} {change}: {read}");
            db.check();
            assert_eq!(refresh_cost(&mut db, "hourly"), cost, "{keys} {join} {change}");
            db.check();
        }
        db.expect("SELECT count(*) FROM strata_internal.late_1", "0");
    }
}

#[test]
fn every_shape_of_join_stays_exact() {
    let mut db = with_tenants();
    let shapes = [
        ("name,", "events JOIN tenants USING (k)"),
        ("name,", "events LEFT JOIN tenants USING (k)"),
        ("tenants.k,", "events LEFT JOIN tenants ON tenants.k = events.k AND plan = 2"),
        ("events.k,", "events, tenants WHERE events.k = tenants.k AND plan = 1"),
        ("upper(name),", "tenants RIGHT JOIN events USING (k)"),
        ("", "events LEFT JOIN tenants USING (k) WHERE name IS NULL"),
        ("title,", "events JOIN tenants USING (k) LEFT JOIN plans USING (plan)"),
        ("title, name,", "events LEFT JOIN (tenants JOIN plans USING (plan)) USING (k)"),
        ("name,", "events JOIN tenants ON tenants.k = events.k OR v = plan"),
        (
            "name,",
            "events CROSS JOIN tenants LEFT JOIN plans ON tenants.k = events.k AND plans.plan = v",
        ),
    ];
    for (number, (keys, from)) in shapes.into_iter().enumerate() {
        let name = format!("shape_{number}");
        db.rollup(&name, &query("6 hours", keys, from));
        level(
            &mut db,
            &format!("{name}_total"),
            &name,
            "'1 week', '{}'",
            &query("1 week", "", from),
        );
    }
    db.rollup("dependent", "SELECT time_bucket('1 day', ts), tenants.k, name, lower(name), sum(v) FROM events JOIN tenants ON tenants.k = events.k GROUP BY 1, 2");
    level(
        &mut db,
        "by_name",
        "dependent",
        "'1 day', '{name}'",
        "SELECT time_bucket('1 day', ts), name, lower(name), sum(v) FROM events JOIN tenants USING (k) GROUP BY 1, 2",
    );
    db.rollup("distinct_values", "SELECT time_bucket('1 day', ts), name, count(DISTINCT v) FROM events LEFT JOIN tenants USING (k) GROUP BY 1, 2");
    for change in [
        "UPDATE tenants SET name = 'A' WHERE k = 'small'",
        "INSERT INTO tenants VALUES ('early', 'Early', 3); INSERT INTO events (ts, k, v) VALUES ('2024-01-03', 'early', 1), ('2024-01-10 23:59', 'early', 1)",
        "UPDATE tenants SET name = 'C', plan = 1, rate = 2 WHERE k = 'c'; INSERT INTO plans VALUES (3, 'new'), (1, 'twice')",
        "UPDATE tenants SET k = 'gone' WHERE k = 'small'; DELETE FROM events WHERE ts = '2024-01-02'; UPDATE plans SET title = NULL WHERE plan = 1",
        "DELETE FROM tenants WHERE k = 'early'; DELETE FROM plans WHERE plan = 2; UPDATE tenants SET name = repeat('long', 200) WHERE k = 'b'",
    ] {
        db.run(&format!("BEGIN; {change}"));
        db.check();
        db.change("COMMIT");
    }
}

#[test]
fn a_window_or_a_flood_of_changes_loses_none() {
    let mut db = with_tenants();
    db.rollup("hourly", &query("1 hour", "name,", "events JOIN tenants USING (k)"));
    db.rollup(
        "stacked",
        "SELECT time_bucket('1 day', bucket), name, sum(count) FROM hourly GROUP BY 1, 2",
    );
    db.run("UPDATE tenants SET name = 'Tiny' WHERE k = 'small'; INSERT INTO events (ts, k, v) VALUES ('2024-01-02', 'small', 9)");
    db.run("CALL refresh_continuous_aggregate('hourly', '2024-01-04', '2024-01-06')");
    db.change("");
    db.change("INSERT INTO tenants SELECT CASE n WHEN 2500 THEN 'early' ELSE n::text END, 'Many' FROM generate_series(1, 2500) AS n");
    db.change("BEGIN; UPDATE tenants SET name = 'Own' WHERE k = 'small'; REFRESH MATERIALIZED VIEW hourly; COMMIT");
}
