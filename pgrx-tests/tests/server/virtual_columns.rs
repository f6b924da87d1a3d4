//! Virtual generated columns, which PostgreSQL has from 18 on.

use crate::fixtures::*;
use strata_server_tests::{Session, database, skip};

const SALES: &str = "SELECT time_bucket('1 hour', ts) AS bucket, upper_k, count(*) AS n, sum(share) AS total FROM events GROUP BY 1, 2";

fn with_virtual_columns(create: fn(&mut Session)) -> Option<Session> {
    let mut db = database();
    if db.value("SELECT current_setting('server_version_num')::integer < 180000") == "t" {
        skip("virtual columns need PostgreSQL 18");
        return None;
    }
    create(&mut db);
    db.run(
        "ALTER TABLE events ADD share integer GENERATED ALWAYS AS (1000 / v), ADD upper_k text GENERATED ALWAYS AS (upper(k)),
             ADD at timestamptz GENERATED ALWAYS AS (to_timestamp(1704067200 + 1e6 / v))",
    );
    Some(db)
}

#[test]
fn as_values_keys_times_and_conditions_they_follow_their_inputs_and_expressions() {
    for create in [create_events, create_partitioned_events] {
        let Some(mut db) = with_virtual_columns(create) else { return };
        db.rollup("sales", SALES);
        level(&mut db, "daily", "sales", "'1 day'", &SALES.replace("1 hour", "1 day"));
        db.rollup("timed", "SELECT time_bucket('1 hour', at), count(*) FROM events WHERE upper_k <> 'B' GROUP BY 1");
        assert!(db.notices().contains("STORED"));
        for change in [
            &insert_at("2024-01-02 03:00", "late", 77),
            "INSERT INTO events (ts) VALUES ('2024-01-03')",
            "UPDATE events SET v = v + 60 WHERE id % 100 = 1",
            "UPDATE events SET k = 'b', ts = ts + '1 day' WHERE id % 100 = 2",
            "DELETE FROM events WHERE v = 7",
            "ALTER TABLE events ALTER share SET EXPRESSION AS (length(note)), ALTER at SET EXPRESSION AS (ts)",
            "UPDATE events SET note = 'four' WHERE id % 100 = 3",
            "ALTER TABLE events RENAME note TO remark; UPDATE events SET remark = 'x', ts = ts - interval '1 hour' WHERE id % 100 = 3",
            "MERGE INTO events USING (VALUES ('a'), ('b')) AS kept (key) ON k = key WHEN NOT MATCHED BY SOURCE THEN DELETE",
        ] {
            db.change(change);
            let query = "SELECT upper_k, sum(share) FROM events GROUP BY 1 ORDER BY 1";
            let expected = db.plain_value(query);
            db.expect(query, &expected);
        }
        restored_copy(&db).change("UPDATE events SET remark = 'longer' WHERE id < 50");
    }
}

#[test]
fn those_of_a_lookup_table_do_too() {
    let Some(mut db) = with_virtual_columns(create_events) else { return };
    db.run(
        "CREATE TABLE names (k text PRIMARY KEY, name text, initial text GENERATED ALWAYS AS (left(name, 1)));
         INSERT INTO names VALUES ('A', 'xa'), ('B', 'yb')",
    );
    db.rollup("named", "SELECT time_bucket('1 day', ts), initial, count(*) FROM events JOIN names ON names.k = upper_k GROUP BY 1, 2");
    db.change("UPDATE names SET name = 'z' WHERE k = 'A'");
    db.change("INSERT INTO names VALUES ('C', 'y')");
    db.change("ALTER TABLE names ALTER initial SET EXPRESSION AS (right(name, 1))");
}

#[test]
fn one_that_fails_harms_no_writer_and_no_other_query() {
    let Some(mut db) = with_virtual_columns(create_events) else { return };
    db.rollup(
        "keyed",
        "SELECT time_bucket('7 days', ts), share, count(*) FROM events GROUP BY 1, 2",
    );
    db.rollup("timed", "SELECT time_bucket('1 month', at), count(*) FROM events GROUP BY 1");
    db.run(&insert_at("2024-01-02", "zero", 0));
    db.run("UPDATE events SET v = 0 WHERE id = 9");
    db.expect("SELECT count(*) FROM events", "1441");
    db.expect("SELECT count(CASE WHEN ts > '2024-01-08' THEN share END) FROM events", "431");
    db.expect_error("REFRESH MATERIALIZED VIEW keyed", "22012", "cannot count a row");
    db.expect_error(&expire("events", "2024-01-05"), "0A000", "different time columns");
    db.change("DELETE FROM events WHERE v = 0");
}

#[test]
fn history_has_them_as_the_query_does() {
    let Some(mut db) = with_virtual_columns(create_partitioned_events) else { return };
    db.run("CREATE TABLE archive AS TABLE events");
    db.rollup("sales", &SALES.replace("1 hour", "7 days"));
    db.must_equal("sales", &SALES.replace("1 hour", "7 days").replace("events", "archive"));
    db.expect_error(
        "ALTER TABLE events_1 ALTER share SET EXPRESSION AS (1)",
        "0A000",
        "otherwise than its parent",
    );
    db.change("ALTER TABLE events DETACH PARTITION events_1");
    db.change(&expire("events", "2024-01-03 12:00"));
    force(&mut db, "sales");
}

#[test]
fn a_policy_may_use_one_that_is_a_key() {
    let Some(mut db) = with_virtual_columns(create_events) else { return };
    db.rollup("sales", SALES);
    let reader = db.new_role();
    db.run(&format!(
        "ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY tenant ON events USING (upper_k = 'A');
         GRANT SELECT ON events, sales TO {reader}; {}; SET ROLE {reader}",
        insert_at("2024-01-02", "a", 1)
    ));
    db.check();
    db.expect("SELECT sum(n) FROM sales", "361");
}

#[test]
fn what_their_expressions_depend_on_is_followed() {
    let Some(mut db) = with_virtual_columns(create_events) else { return };
    db.run(
        "CREATE TEXT SEARCH CONFIGURATION own (COPY = simple);
         ALTER TABLE events ADD words integer GENERATED ALWAYS AS (length(to_tsvector('own', k)))",
    );
    db.rollup("worded", "SELECT time_bucket('1 day', ts), sum(words) FROM events GROUP BY 1");
    db.change("ALTER TEXT SEARCH CONFIGURATION own ALTER MAPPING FOR asciiword WITH english_stem");
}
