//! Rollups that have no time bucket.

use crate::fixtures::*;
use strata_server_tests::{Session, database, database_on, output, start_server};

const BY_KEY: &str = "SELECT k, v % 2 AS parity, count(*) AS n, sum(v) AS total, max(ts) AS latest FROM events GROUP BY 1, 2";
const TOTAL: &str = "SELECT count(*) AS n, sum(v) AS total, max(ts) AS latest FROM events";

fn add_rollups(db: &mut Session) {
    db.rollup("by_key", BY_KEY);
    level(
        db,
        "by_k",
        "by_key",
        "keys => '{k}'",
        "SELECT k, count(*), sum(v), max(ts) FROM events GROUP BY 1",
    );
    level(db, "level_total", "by_k", "keys => '{}'", TOTAL);
    db.rollup("total", TOTAL);
}

fn timeless() -> Session {
    let mut db = events();
    db.run("CREATE INDEX ON events (k)");
    add_rollups(&mut db);
    db
}

const CHANGES: [&str; 7] = [
    "INSERT INTO events (ts, k, v) VALUES (NULL, 'new', 1), ('infinity', NULL, NULL)",
    "UPDATE events SET v = v + 1, k = 'b' WHERE id % 97 = 0",
    "DELETE FROM events WHERE k = 'new' OR id > 1400",
    "DELETE FROM events",
    FILL,
    "TRUNCATE events",
    "INSERT INTO events (k, v) VALUES ('a', 1)",
];

#[test]
fn they_follow_every_change() {
    let mut db = timeless();
    db.rollup("rows", "SELECT count(*) FROM events");
    db.rollup("kinds", "SELECT k, count(DISTINCT v) FROM events GROUP BY k");
    db.rollup("keys", "SELECT k FROM events GROUP BY k");
    db.rollup("few", "SELECT coalesce(sum(v), -1) FROM events WHERE k = 'a' HAVING count(*) < 5");
    db.rollup("few_kinds", "SELECT count(DISTINCT v) FROM events HAVING count(*) < 5");
    db.rollup("never", "SELECT count(*) FROM events HAVING 1 = 0");
    for change in CHANGES {
        db.run(&format!("BEGIN; {change}"));
        db.check();
        db.change("COMMIT");
        db.expect("SELECT problem FROM strata.rollups, strata.verify(rollup)", "");
        db.expect("SELECT (SELECT count(*) FROM total WHERE n = 0) = (NOT EXISTS (TABLE events))::integer", "t");
    }
}

#[test]
fn a_change_costs_its_rows() {
    let mut db = timeless();
    db.run("UPDATE events SET v = v + 2 WHERE id < 4");
    assert!(source_rows_read(&mut db, "TABLE by_key; TABLE by_k; TABLE total") < 5);
    assert_eq!(
        db.status("by_key", "bucket_width, watermark, integer_lag, pending_buckets"),
        "|||1"
    );
    assert_eq!(refresh_cost(&mut db, "by_key"), "6|7");
    db.check();
}

#[test]
fn queries_are_routed_to_them_with_changes_pending() {
    let mut db = timeless();
    db.run(crate::routing::EAGER);
    db.rollup("failing", "SELECT note, sum(100 / v) FROM events GROUP BY 1");
    db.run("UPDATE events SET v = v - 1 WHERE id IN (1, 7)");
    for query in [
        "SELECT k, sum(v), count(*) FROM events GROUP BY 1 ORDER BY 1",
        "SELECT sum(v) FROM events WHERE k = 'b'",
    ] {
        let expected = db.plain_value(query);
        db.expect(query, &expected);
        assert!(source_rows_read(&mut db, query) < 5, "{query}");
    }
    db.expect("SELECT note, count(*) FROM events GROUP BY 1", "|1440");
}

#[test]
fn they_have_state_views_indexes_columns_and_dumps() {
    let mut db = timeless();
    db.run("SELECT strata.add_state_view('states', 'by_key'); CREATE INDEX ON by_key (total); UPDATE events SET v = 0 WHERE id = 9");
    db.must_equal("(SELECT sum(n), sum(total), max(latest) FROM states)", TOTAL);
    db.check();
    db.forget_oracle("(SELECT sum(n), sum(total), max(latest) FROM states)");
    db.run("SELECT strata.add_column('total', 'k', 'k')");
    db.must_equal("total", &format!("{} GROUP BY k", TOTAL.replace(" FROM", ", k FROM")));
    db.change("");
    db.run("SELECT strata.drop_column('total', 'k'); DELETE FROM events WHERE id = 1440");
    db.must_equal("total", TOTAL);
    let mut copy = restored_copy(&db);
    copy.check();
    copy.change(CHANGES[1]);
}

#[test]
fn row_security_applies_to_their_keys() {
    let mut db = events();
    let role = db.new_role();
    db.run(&format!("GRANT SELECT ON events TO {role}; ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON events USING (k = 'a')"));
    db.rollup("by_key", BY_KEY);
    db.run(&format!("GRANT SELECT ON by_key TO {role}; {}; SET ROLE {role}", CHANGES[1]));
    db.check();
    db.expect("SELECT DISTINCT k FROM by_key", "a");
}

#[test]
fn expired_rows_stay_counted() {
    for mut db in [ladder(), partitioned_ladder()] {
        db.run("CREATE INDEX ON events (k)");
        add_rollups(&mut db);
        db.change_oracles(|query| query.replace("events", "archive"));
        db.run(&format!(
            "UPDATE events SET v = 9 WHERE id < 3; {}",
            expire("events", "2024-01-03 12:00")
        ));
        db.expect("SELECT count(*) FROM events", "1080");
        assert_eq!(db.status("by_key", "pending_buckets"), "0");
        db.change("");
        db.change("DELETE FROM events WHERE id > 1430");
        db.change(&expire("events", "2024-02-01"));
        db.change(&insert_at("2024-02-02", "a", 3));
        force(&mut db, "by_key");
    }
}

#[test]
fn a_row_that_a_trigger_deletes_during_expiry_is_no_history() {
    let mut db = hourly();
    db.rollup("total", TOTAL);
    db.run(
        "CREATE FUNCTION also() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN DELETE FROM public.events WHERE id = 1000; RETURN NULL; END $$;
         CREATE TRIGGER also AFTER DELETE ON events FOR EACH ROW WHEN (OLD.id = 1) EXECUTE FUNCTION also()",
    );
    db.run(&expire("events", "2024-01-02"));
    db.expect("SELECT n FROM total", "1439");
}

#[test]
fn only_the_oldest_partition_expires() {
    for (key, bound) in [
        ("RANGE (day)", "FROM ('2024-01-0#') TO ('2024-01-0# 12:00')"),
        ("LIST (day)", "IN ('2024-01-0#')"),
    ] {
        let mut db = database();
        db.run(&format!("CREATE TABLE t (day timestamp, v integer) PARTITION BY {key}"));
        for day in ["1", "2", "3"] {
            db.run(&format!("CREATE TABLE t_# PARTITION OF t FOR VALUES {bound}; INSERT INTO t VALUES ('2024-01-0#', #)").replace('#', day));
        }
        db.rollup("total", "SELECT sum(v), max(v) FROM t");
        db.run("DROP TABLE t_2");
        db.expect("TABLE total", "4|3");
        db.run("ALTER TABLE t DETACH PARTITION t_1");
        db.run("UPDATE t SET v = 0");
        db.expect("TABLE total", "1|1");
        db.run(&format!(
            "ALTER TABLE t ATTACH PARTITION t_1 FOR VALUES {}",
            bound.replace('#', "1")
        ));
        db.change("UPDATE t SET v = v + 5");
        db.expect_error("SELECT strata.expire('t', now())", "0A000", "drop old partitions");
    }
}

#[test]
fn what_needs_a_time_says_so() {
    let mut db = timeless();
    for statement in [
        "CALL refresh_continuous_aggregate('by_key', now(), NULL)",
        "SELECT add_continuous_aggregate_policy('by_key', interval '1 day', NULL, '1 minute')",
        "SELECT add_retention_policy('by_key', interval '1 day')",
        "SELECT add_retention_policy('events', interval '1 day')",
        "SELECT strata.compress('by_key', now())",
        "CALL add_columnstore_policy('by_key', interval '1 day')",
        "SELECT strata.add_level('other', 'by_key', '1 day')",
    ] {
        db.expect_error(statement, "0A000", "needs a time bucket");
    }
    let create = |query: &str| format!("SELECT strata.create_rollup('other', '{query}')");
    db.expect_error(&create("SELECT sum(n) FROM by_key"), "0A000", "add a level");
    db.expect_error(&create("SELECT k FROM events"), "0A000", "must aggregate");
    db.expect_error(&create("SELECT count(*)"), "0A000", "must read a table");
}

#[test]
fn the_balances_example_holds_under_pgbench() {
    let mut db = database_on(&start_server(&[]));
    let program = |name: &str| db.server.client(name, &db.database);
    output(program("pgbench").arg("--initialize")).unwrap();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/balances.sql");
    output(program("psql").args(["--no-psqlrc", "--file", example])).unwrap();
    let mut pgbench = program("pgbench");
    let running = std::thread::spawn(move || {
        output(pgbench.args(["--client=3", "--transactions=300"])).unwrap()
    });
    let mut is_done = false;
    while !is_done {
        is_done = running.is_finished();
        db.expect(
            "SELECT by_accounts = by_history, by_history = by_branches, wrong_accounts FROM audit",
            "t|t|0",
        );
    }
    running.join().unwrap();
    db.expect("SELECT sum(transfers) FROM account_balances", "900");
}

#[test]
fn the_order_of_a_join_does_not_decide_silently_what_is_history() {
    let mut db = hourly();
    db.run("CREATE TABLE names AS SELECT 'a' AS k");
    db.rollup("named", "SELECT count(*) FROM names JOIN events USING (k)");
    db.expect_error(&expire("events", "2024-01-02"), "0A000", "with this table first");
    db.run("ALTER MATERIALIZED VIEW named SET (strata.keep_history = false)");
    db.forget_oracle("hourly");
    db.change(&expire("events", "2024-01-02"));
}
