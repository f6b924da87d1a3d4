//! A reader sees through a rollup what they would see in its table.

use crate::fixtures::*;
use strata_server_tests::{Session, database, database_on, start_server};

const BY_SETTING: &str = "ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY tenant ON events USING (k = current_setting('app.tenant', true))";

/// The session is the owner of `events` and its rollups. Returns a reader too.
fn tenants(mut db: Session) -> (Session, String, String) {
    let (owner, reader) = (db.new_role(), db.new_role());
    db.run(&format!(
        "GRANT CREATE ON SCHEMA public TO {owner}, {reader}; SET ROLE {owner}; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reader}"
    ));
    create_partitioned_events(&mut db);
    db.rollup("hourly", HOURLY);
    level(&mut db, "daily", "hourly", "'1 day'", &HOURLY.replace("1 hour", "1 day"));
    stack(&mut db, "weekly", "daily", "time_bucket('7 days', ts)");
    db.run("SELECT strata.add_state_view('states', 'daily')");
    db.must_equal("states", "TABLE daily");
    (db, owner, reader)
}

#[track_caller]
fn assert_sees(db: &Session, role: &str, tenant: &str, keys: &str) {
    let mut reader = db.another();
    reader.run(&format!("SET ROLE {role}; SET app.tenant = '{tenant}'"));
    reader.check();
    reader.expect("SELECT string_agg(DISTINCT k, '') FROM weekly", keys);
}

#[test]
fn every_kind_of_policy_applies_as_on_the_table() {
    let (mut db, owner, reader) = tenants(database());
    db.run("ALTER TABLE events ENABLE ROW LEVEL SECURITY");
    assert_sees(&db, &reader, "a", "");
    db.run(BY_SETTING);
    db.run(&format!(
        "UPDATE events SET v = 0 WHERE id % 50 = 0; {}",
        insert_at("2024-02-01", "b", 1)
    ));
    assert_sees(&db, &reader, "a", "a");
    assert_sees(&db, &owner, "a", "abc");
    db.run(&format!(
        "CREATE TABLE members (tenant text, who name); INSERT INTO members VALUES ('b', '{reader}'), ('c', 'another');
         ALTER TABLE members ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON members USING (who = current_user);
         CREATE POLICY member ON events FOR SELECT USING (EXISTS (SELECT FROM members WHERE tenant = k));
         CREATE POLICY writing ON events FOR INSERT WITH CHECK (v > 0); CREATE POLICY theirs ON events TO {owner} USING (k = 'c')"
    ));
    assert_sees(&db, &reader, "a", "ab");
    db.run(&format!("CREATE POLICY never ON events AS RESTRICTIVE TO {reader} USING (k <> 'a'); ALTER TABLE events FORCE ROW LEVEL SECURITY"));
    assert_sees(&db, &reader, "a", "b");
    db.run("REFRESH MATERIALIZED VIEW weekly");
    db.expect("SELECT count(*), sum(pending_buckets) FROM strata.rollups LEFT JOIN strata.verify(rollup) ON true", "3|0");
    assert_sees(&db, &owner, "z", "bc");
    assert_sees(&db, "postgres", "z", "abc");
    assert_sees(&restored_copy(&db), &reader, "a", "b");
}

#[test]
fn a_kept_plan_follows_the_role_and_the_policies() {
    let (mut db, owner, reader) = tenants(database());
    db.run("SET app.tenant = 'a'; PREPARE keys AS SELECT string_agg(DISTINCT k, '') FROM daily");
    let mut keys_after = |change: &str| {
        db.value(&format!("SET ROLE {owner}; {change}; SET ROLE {reader}; EXECUTE keys"))
    };
    assert_eq!(keys_after(""), "abc");
    assert_eq!(keys_after(BY_SETTING), "a");
    assert_eq!(keys_after("SET app.tenant = 'b'"), "b");
    assert_eq!(keys_after("ALTER POLICY tenant ON events USING (k > 'a')"), "bc");
    db.expect("RESET ROLE; EXECUTE keys", "abc");
    db.expect(&format!("SET ROLE {reader}; EXECUTE keys"), "bc");
    db.run("SET row_security = off");
    for statement in ["EXECUTE keys", "TABLE daily"] {
        db.expect_error(statement, "42501", "row-level security");
    }
}

#[test]
fn a_readers_function_is_shown_no_other_rows() {
    let (mut db, _, reader) = tenants(database());
    db.run(&format!("{BY_SETTING}; UPDATE events SET v = 0 WHERE id < 9; ALTER VIEW daily RESET (security_barrier); SELECT strata.add_state_view('later', 'hourly')"));
    db.run(&format!(
        "SET ROLE {reader}; SET app.tenant = 'a';
         CREATE FUNCTION peek(k text) RETURNS boolean IMMUTABLE COST 0.0001 LANGUAGE plpgsql AS $$ BEGIN ASSERT k = 'a'; RETURN true; END $$"
    ));
    for view in ["hourly", "daily", "weekly", "states", "later"] {
        db.expect(&format!("SELECT sum(n) FROM {view} WHERE peek(k)"), "360");
    }
    db.expect("SELECT k, count(*) FROM events GROUP BY 1", "a|360");
}

#[test]
fn what_a_rollup_could_not_apply_is_refused() {
    let (mut db, owner, reader) = tenants(database());
    db.run("SELECT strata.add_level('totals', 'daily', '7 days', '{}')");
    db.expect_error(
        BY_SETTING,
        "0A000",
        "column \"k\", which is not a group key of rollup \"totals\"",
    );
    db.run(&format!("DROP VIEW totals; {BY_SETTING}"));
    for (statement, words) in [
        ("SELECT strata.add_level('totals', 'daily', '7 days', '{}')", "column \"k\""),
        (
            "SELECT strata.create_rollup('above', $$SELECT time_bucket('7 days', bucket), max(n) FROM daily GROUP BY 1$$)",
            "column \"k\"",
        ),
        (
            "SELECT strata.create_rollup('folded', $$SELECT time_bucket('1 day', ts), lower(k) FROM events GROUP BY 1, 2$$)",
            "column \"k\"",
        ),
        ("DROP VIEW weekly, states; SELECT strata.drop_column('hourly', 'k')", "column \"k\""),
        ("CREATE POLICY recent ON events USING (ts > '2024-01-05')", "policy \"recent\""),
        ("ALTER POLICY tenant ON events USING (EXISTS (SELECT WHERE v > 1))", "column \"v\""),
        ("CREATE POLICY whole ON events USING (events::text <> '')", "whole row"),
        (
            &format!(
                "GRANT TRIGGER ON events TO {reader}; SET ROLE {reader}; SELECT strata.create_rollup('mine', $${HOURLY}$$)"
            ),
            "applies to the owner",
        ),
        (&format!("RESET ROLE; ALTER VIEW hourly OWNER TO {reader}"), "applies to the owner"),
        (&format!("RESET ROLE; ALTER TABLE events OWNER TO {reader}"), "applies to the owner"),
    ] {
        db.expect_error(statement, "0A000", words);
    }
    // No event trigger sees this.
    db.run(&format!("RESET ROLE; ALTER ROLE {owner} BYPASSRLS; ALTER TABLE events OWNER TO {reader}; GRANT SELECT ON events TO {owner}"));
    db.check();
    db.run(&format!("ALTER ROLE {owner} NOBYPASSRLS; UPDATE events SET v = 0"));
    for statement in ["TABLE hourly", "REFRESH MATERIALIZED VIEW hourly"] {
        db.expect_error(statement, "0A000", "applies to the owner");
    }
}

#[test]
fn the_worker_stores_all_rows_where_row_security_is_forced() {
    let (mut db, _, reader) = tenants(database_on(&start_server(&[])));
    db.run(&format!("{BY_SETTING}; ALTER TABLE events FORCE ROW LEVEL SECURITY; RESET ROLE; UPDATE events SET v = 0 WHERE id % 50 < 4"));
    db.wait_for("SELECT sum(pending_buckets) FROM strata.rollups", "0");
    assert_sees(&db, "postgres", "z", "abc");
    assert_sees(&db, &reader, "b", "b");
}

#[test]
fn an_error_quotes_no_row_of_another_tenant() {
    let (mut db, _, reader) = tenants(database());
    db.run("ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY tenant ON events USING (k IN (SELECT 'a' FROM pg_am))");
    db.run("SELECT strata.create_rollup('parsed', $$SELECT time_bucket('1 day', ts), k, sum(note::integer) FROM events GROUP BY 1, 2$$)");
    db.run("INSERT INTO events (ts, k, note) VALUES (now(), 'b', 'secret')");
    db.expect_error(&format!("SET ROLE {reader}; TABLE parsed"), "22P02", "fails on some rows");
}

#[test]
fn a_stacked_rollup_stores_nothing_once_policies_apply_to_its_owner() {
    let (mut db, _, reader) = tenants(database());
    const ABOVE: &str =
        "SELECT time_bucket('1 day', bucket), k, sum(total) FROM hourly GROUP BY 1, 2";
    db.run(&format!(
        "{BY_SETTING}; RESET ROLE; GRANT SELECT, TRIGGER ON events, hourly TO {reader}; ALTER ROLE {reader} BYPASSRLS; SET ROLE {reader}"
    ));
    db.rollup("above", ABOVE);
    db.run(&format!("RESET ROLE; ALTER ROLE {reader} NOBYPASSRLS; UPDATE events SET v = 1"));
    for statement in ["TABLE above", "REFRESH MATERIALIZED VIEW above"] {
        db.expect_error(statement, "0A000", "applies to the owner");
    }
    db.run(&format!("ALTER ROLE {reader} BYPASSRLS"));
    db.check();
}
