//! Rollups whose queries read views.

use crate::fixtures::*;
use crate::shapes::assert_nothing_left;
use strata_server_tests::Session;

fn on_view(width: &str) -> String {
    HOURLY.replace("events", "shown").replace("1 hour", width)
}

fn replace(query: &str) -> String {
    format!("CREATE OR REPLACE VIEW picked AS {query}")
}

const PICKED: &str = "SELECT ts, k, v FROM events WHERE v > 3";

fn viewed() -> Session {
    let mut db = events();
    db.run(&format!("{}; CREATE VIEW shown AS TABLE picked", replace(PICKED)));
    db.run("CREATE TABLE others AS SELECT v * 2 AS v, 'x' || k AS k, ts + interval '3 days' AS ts FROM events; CREATE INDEX ON others (ts)");
    db.rollup("hourly", &on_view("1 hour"));
    db
}

const WRITES: &str = "UPDATE events SET v = v + 1 WHERE id % 100 = 0; DELETE FROM others WHERE ctid IN (SELECT ctid FROM others LIMIT 3)";

#[test]
fn a_replaced_view_is_followed_with_levels_and_stacks() {
    let mut db = viewed();
    level(&mut db, "daily", "hourly", "'1 day'", &on_view("1 day"));
    stack(&mut db, "weekly", "daily", "time_bucket('7 days', ts)");
    db.must_equal("weekly", &on_view("7 days"));
    db.rollup("top", "SELECT k, sum(v) FROM shown GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 2");
    db.rollup("dates", "SELECT (ts AT TIME ZONE 'UTC')::date, count(*) FROM shown GROUP BY 1, k");
    db.run("CREATE INDEX by_total ON hourly (total); SELECT strata.add_state_view('states', 'hourly'); SELECT strata.compress('hourly', timestamptz '2024-01-05')");
    let mut old = db.another();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");
    for query in [
        "SELECT ts, upper(k) AS k, v + 1 AS v FROM events",
        "SELECT others.ts, others.k, events.v FROM events JOIN others ON others.v = id",
        "SELECT ts, k, v FROM others",
    ] {
        db.change(&replace(query));
        db.change(WRITES);
    }
    old.check();
    old.run("COMMIT");
    db.expect("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'events'::regclass", "0");
    db.expect("SELECT source, to_regclass('strata_internal.by_total') IS NOT NULL FROM strata.rollups WHERE rollup = 'hourly'::regclass", "others|t");
    db.expect_error(
        &replace("SELECT ts, k, v FROM others UNION ALL SELECT ts, k, v FROM events"),
        "0A000",
        "its levels",
    );
}

#[test]
fn a_view_can_change_the_shape_of_its_rollup() {
    let mut db = viewed();
    for query in [
        "SELECT ts, k, v FROM others UNION ALL SELECT ts, k, v FROM events",
        PICKED,
        "SELECT max(ts) AS ts, k, v FROM events GROUP BY 2, 3",
    ] {
        db.change(&replace(query));
        db.change(WRITES);
    }
    db.expect_error(
        &replace("SELECT ts, k, (random() * v)::integer AS v FROM events"),
        "0A000",
        "random",
    );
    db.expect_error("DROP VIEW shown", "2BP01", "rollup hourly depends on view shown");
    db.run("DROP VIEW picked CASCADE");
    assert_nothing_left(&mut db);
}

#[test]
fn history_allows_only_a_replacement_that_changes_nothing() {
    let mut db = viewed();
    db.run(&expire("events", "2024-01-05"));
    let before = db.value("SELECT sum(n) FROM hourly");
    db.run("ALTER TABLE events RENAME TO readings; ALTER VIEW picked RENAME v TO w");
    db.run(&replace("SELECT ts, k, v AS w, note FROM readings WHERE v > 3"));
    db.expect_error(&replace("SELECT ts, k, v AS w, note FROM readings"), "0A000", "history");
    db.expect("SELECT sum(n) FROM hourly", &before);
}

#[test]
fn columns_are_those_of_the_view() {
    let mut db = viewed();
    db.change(&replace("SELECT ts, k, v * 10 AS v FROM events"));
    db.run("SELECT strata.add_column('hourly', 'least', 'min(v)'); SELECT strata.drop_column('hourly', 'top')");
    db.change_oracles(|query| query.replace("max(v)", "min(v)"));
    db.change(WRITES);
    db.change(&replace(PICKED));
    db.run("DROP VIEW hourly");
    assert_nothing_left(&mut db);
}

#[test]
fn a_view_lends_no_rights_and_hides_no_policy() {
    let mut db = viewed();
    let (author, other) = (db.new_role(), db.new_role());
    let create = format!(
        "SET ROLE {author}; SELECT strata.create_rollup('own', 'SELECT k, count(*) FROM shown GROUP BY 1')"
    );
    db.run(&format!("GRANT CREATE ON SCHEMA public TO {author}"));
    db.expect_error(&create, "42501", "shown");
    db.expect_error(&format!("GRANT SELECT ON shown TO {author}; {create}"), "42501", "events");
    db.run(&format!(
        "ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON events USING (k = 'a');
         ALTER VIEW picked SET (security_invoker); GRANT SELECT ON events, picked, shown, hourly TO {other}; ALTER VIEW picked OWNER TO {other}"
    ));
    db.expect_error("ALTER VIEW picked RESET (security_invoker)", "0A000", "security_invoker");
    db.run(&format!("SET ROLE {other}"));
    db.expect("SELECT DISTINCT k FROM hourly", "a");
    db.check();
}
