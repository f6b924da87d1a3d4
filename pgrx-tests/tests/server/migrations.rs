//! History through ALTER COLUMN TYPE and `strata.replace_rollup`.

use crate::fixtures::*;
use std::sync::atomic::{AtomicBool, Ordering};
use strata_server_tests::{Session, database};

const CUT: &str = "2024-01-03 05:30";

fn replace(rollup: &str, query: &str) -> String {
    format!("SELECT strata.replace_rollup('{rollup}', $q${query}$q$)")
}

fn expired_ladder() -> Session {
    let mut db = ladder();
    db.run(&expire("events", CUT));
    db
}

fn retype(change: &str) -> String {
    format!("ALTER TABLE events {change}; ALTER TABLE archive {change}")
}

#[test]
fn wider_types_keep_every_state() {
    let query = |width: &str, table: &str| {
        format!(
            "SELECT time_bucket('{width}', ts) AS bucket, k, id % 2 AS side, sum(v), round(avg(v), 6) AS mean, round(stddev(v), 6) AS spread, min(v) FILTER (WHERE v > 5), uniq_exact(v),
                    last(v, id), arg_min(k, v * 10000 + id), top_k(v, 2) FROM {table} WHERE v <> 7 GROUP BY 1, 2, 3 HAVING sum(v) > 10"
        )
    };
    let mut db = events();
    db.run("ALTER TABLE events ALTER k TYPE varchar(3), ALTER v TYPE smallint");
    create_archive(&mut db);
    db.rollup("hourly", &query("1 hour", "events"));
    db.must_equal("hourly", &query("1 hour", "archive"));
    level(&mut db, "daily", "hourly", "'1 day'", &query("1 day", "archive"));
    db.run(&format!("{}; CREATE INDEX by_mean ON hourly (mean); SELECT strata.compress('hourly', now()), strata.add_state_view('states', 'daily')", expire("events", CUT)));
    for change in [
        "ALTER v TYPE integer, ALTER k TYPE text",
        "ALTER v TYPE bigint USING v::bigint, ALTER v SET DEFAULT 1",
        "ALTER v TYPE numeric",
    ] {
        db.change(&format!(
            "BEGIN; {}; {}; {}; COMMIT",
            insert_at("2024-01-02", "a", 3),
            retype(change),
            insert_at("2024-01-03 05:10", "b", 4)
        ));
    }
    db.change("INSERT INTO events (ts, k, v) VALUES ('2024-01-01', 'a long key', 1e30), ('2024-01-01', 'a', 0.5)");
    db.expect("SELECT pg_typeof(min(min)), count(*) > 0, to_regclass('strata_internal.by_mean') IS NOT NULL FROM states", "numeric|t|t");
    restored_copy(&db).change(&insert_at("2024-01-02", "a", 3));
    db.expect_error("ALTER TABLE events DROP v", "2BP01", "hourly");
}

#[test]
fn stacked_rollups_and_frozen_groups_follow() {
    let mut db = expired_ladder();
    let median = |table: &str| {
        format!(
            "SELECT time_bucket('1 day', ts), percentile_disc(0.5) WITHIN GROUP (ORDER BY v) FROM {table} WHERE ts >= '2024-01-04' GROUP BY 1"
        )
    };
    db.rollup("medians", &median("events"));
    db.must_equal("medians", &median("archive"));
    stack(&mut db, "above", "daily", "time_bucket('2 days', ts)");
    db.must_equal("above", &archived("above", "2 days"));
    db.run(&[expire("events", "2024-01-06"), expire("daily", "2024-01-04")].join("; "));
    db.change(&retype("ALTER v TYPE bigint"));
    db.change("INSERT INTO events (ts, k, v) VALUES ('2024-01-08', 'a', 1e15)");
}

#[test]
fn the_time_and_the_keys_can_change_type() {
    let mut db = database();
    db.run("CREATE TABLE e (t integer, tenant integer, v integer); CREATE INDEX ON e (t); INSERT INTO e SELECT n, n % 2, 1 FROM generate_series(1, 1000) AS n");
    db.run("CREATE MATERIALIZED VIEW r WITH (strata.continuous) AS SELECT time_bucket(10, t) AS b, tenant, sum(v) FROM e GROUP BY 1, 2;
            SELECT strata.add_level('l', 'r', 100); SELECT strata.expire('e', 555)");
    db.run("ALTER TABLE e ALTER t TYPE bigint, ALTER tenant TYPE text; INSERT INTO e VALUES (1e12, 'x', 1), (551, '1', 1); REFRESH MATERIALIZED VIEW r");
    db.expect(
        "SELECT sum(sum), max(b), count(DISTINCT tenant), count(*) FROM l",
        "1002|1000000000000|3|22",
    );
}

#[test]
fn a_change_that_history_cannot_follow_is_refused() {
    let mut db = expired_ladder();
    for change in ["v TYPE smallint", "v TYPE bigint USING v * 100"] {
        db.expect_error(
            &format!("ALTER TABLE events ALTER {change}"),
            "55000",
            "history of column \"total\"",
        );
    }
    db.expect_error("ALTER TABLE events ALTER k TYPE text USING upper(k)", "0A000", "other groups");
    db.change(&insert_at("2024-01-02", "a", 3));
    db.run("SET strata.discard_history = on; ALTER TABLE events ALTER v TYPE bigint USING v * 100");
    db.expect(
        "SELECT sum(n), min(bucket) FILTER (WHERE total > 0) FROM daily",
        "1441|2024-01-04 00:00:00+00",
    );

    let mut db = hourly();
    db.change("ALTER TABLE events ALTER v TYPE float8 USING v / 2.0, ALTER ts TYPE timestamp");
    db.run("ALTER TABLE events ADD w integer");
    db.rollup("r", "SELECT time_bucket('1 day', ts), sum(coalesce(w, id)) FROM events GROUP BY 1");
    db.expect_error("ALTER TABLE events ALTER w TYPE numeric", "0A000", "narrower");
}

#[test]
fn a_new_query_keeps_the_history_that_matches() {
    let mut db = expired_ladder();
    let reader = db.new_role();
    db.run(&format!("GRANT SELECT ON hourly, daily TO {reader}; ALTER MATERIALIZED VIEW daily RENAME n TO own; SELECT add_continuous_aggregate_policy('hourly', NULL, NULL, '1 hour')"));
    db.expect_error(
        &replace("hourly", &HOURLY.replace("max(v)", "min(v)")),
        "55000",
        "column \"top\"",
    );
    db.expect_error(
        &replace("hourly", &HOURLY.replace("1 hour", "2 hours")),
        "0A000",
        "other buckets",
    );
    db.expect_error(&replace("daily", HOURLY), "0A000", "level");
    let query = |width: &str, table: &str, low: &str| {
        format!(
            "SELECT k AS key, time_bucket('{width}', e.ts) AS bucket, max(v), sum(v) / 2 AS half, count(*) AS n, {low} AS low FROM {table} AS e GROUP BY 1, 2"
        )
    };
    for (name, width) in [("hourly", "1 hour"), ("daily", "1 day"), ("weekly", "7 days")] {
        db.must_equal(
            name,
            &query(
                width,
                "archive",
                &format!("CASE WHEN time_bucket('{width}', min(ts)) >= '{CUT}' THEN min(v) END"),
            ),
        );
    }
    db.change(&replace("hourly", &query("1 hour", "events", "min(v)")));
    db.run(&expire("events", "2024-01-05"));
    db.change("SELECT strata.replace_rollup(rollup, definition) FROM strata.rollups WHERE rollup = 'hourly'::regclass");
    assert!(!db.status("hourly", "definition").contains("strata_internal"));
    db.expect(&format!("SET ROLE {reader}; SELECT sum(own), count(key) > 0, (SELECT count(*) FROM strata.jobs WHERE NOT is_default) FROM daily"), "1440|t|1");
}

#[test]
fn a_key_goes_only_with_consent() {
    let mut db = expired_ladder();
    let without = |query: &str| query.replace(" k,", "").replace("1, 2", "1");
    db.expect_error(&replace("hourly", &without(HOURLY)), "55000", "column \"k\"");
    db.change_oracles(without);
    db.change(&format!("SET strata.discard_history = on; {}", replace("hourly", &without(HOURLY))));
}

#[test]
fn a_swapped_table_takes_over() {
    let mut db = expired_ladder();
    db.run("SELECT add_retention_policy('events', '50 years'); ALTER TABLE events RENAME TO former; CREATE TABLE events AS SELECT v::bigint, k, ts FROM archive; CREATE INDEX ON events (ts)");
    db.expect_error(&replace("hourly", HOURLY), "55000", "expired into the history");
    db.change(&format!(
        "DELETE FROM events WHERE ts < '{CUT}'; {}; DROP TABLE former",
        replace("hourly", HOURLY)
    ));
    db.change(&format!(
        "{0}; {1}",
        insert_at("2024-01-02", "a", 3),
        insert_at("2024-01-02", "a", 3).replace("events", "archive")
    ));
    db.expect("SELECT rollup FROM strata.jobs WHERE kind = 'retention'", "events");
}

#[test]
fn history_is_not_carried_to_an_expression_that_means_something_else() {
    let with_history = |query: &str| {
        let mut db = database();
        db.run("CREATE TABLE w (id integer, x integer); INSERT INTO w VALUES (1, 1), (2, 100); CREATE TABLE e (at date, a integer, b integer, n numeric, c char(5))");
        db.run(&format!("INSERT INTO e VALUES ('2024-01-01', 1, 2, 1.0, 'a'); SELECT strata.create_rollup('r', $${query}$$); SELECT strata.expire('e', date '2024-01-02')"));
        db
    };
    let mut db = with_history(
        "SELECT time_bucket('1 day', at), n, sum(a / 2), count(*) FILTER (WHERE b::text = '2'), first(c, at), top_k(c, 2) FROM e GROUP BY 1, 2",
    );
    for change in ["a TYPE numeric", "b TYPE numeric(5, 1)", "n TYPE text"] {
        db.expect_error(&format!("ALTER TABLE e ALTER {change}"), "55000", "would lose");
    }
    db.expect("ALTER TABLE e ALTER a TYPE bigint, ALTER c TYPE text; INSERT INTO e VALUES ('2024-01-01', 4, 2, 1, 'a'); SELECT sum, count, first, top_k FROM r", "2|2|a|{a}");

    let joined = |joins: &str| {
        format!(
            "SELECT time_bucket('1 day', at), sum(one.x) AS a, sum(other.x) AS b FROM e {joins} GROUP BY 1"
        )
    };
    let mut db =
        with_history(&joined("JOIN w AS one ON one.id = a JOIN w AS other ON other.id = b"));
    db.expect_error(
        &replace("r", &joined("JOIN w AS other ON other.id = b JOIN w AS one ON one.id = a")),
        "55000",
        "would lose",
    );
    db.expect("ALTER TABLE w ALTER x TYPE bigint; SELECT a, b FROM r", "1|100");
}

#[test]
fn readers_and_writers_only_wait() {
    let mut db = expired_ladder();
    // The archive's trigger would keep the old type in its plan.
    db.run("DROP TRIGGER mirror ON events");
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for statement in [
            insert_at("2024-01-09", "a", 1),
            "SELECT sum(n) FROM weekly".into(),
            "SELECT k, sum(v) FROM events GROUP BY 1".into(),
        ] {
            let (mut session, is_over) = (db.another(), &is_over);
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    if let Err(error) = session.try_rows(&statement) {
                        assert_eq!(error.code().code(), "40001", "{statement}: {error}");
                    }
                    std::thread::sleep(std::time::Duration::from_millis(20));
                }
            });
        }
        let changes = [
            "ALTER TABLE events ALTER v TYPE bigint".into(),
            replace("hourly", HOURLY),
            "SELECT create_hypertable('events', 'ts')".into(),
        ];
        let results = changes.map(|change| db.try_rows(&change));
        is_over.store(true, Ordering::Relaxed);
        results.into_iter().for_each(|result| drop(result.unwrap()));
    });
    db.change("ALTER TABLE archive ALTER v TYPE bigint; INSERT INTO archive SELECT * FROM events WHERE id > 1440");
}
