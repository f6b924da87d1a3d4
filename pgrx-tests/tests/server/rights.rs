//! Who may do what, and as whom code runs.

use crate::fixtures::*;
use strata_server_tests::{Session, database};

/// An ordinary role, which owns the table and the rollup.
fn owned_by_ordinary_role() -> (Session, String) {
    let mut db = database();
    let owner = db.new_role();
    db.run(&format!("GRANT CREATE ON SCHEMA public TO {owner}; SET ROLE {owner}"));
    create_partitioned_events(&mut db);
    db.rollup("hourly", HOURLY);
    (db, owner)
}

#[test]
fn an_ordinary_owner_can_do_everything() {
    let (mut db, _) = owned_by_ordinary_role();
    stack(&mut db, "daily", "hourly", "time_bucket('1 day', ts)");
    db.run("CREATE INDEX by_total ON hourly (total); SELECT add_continuous_aggregate_policy('daily', NULL, NULL, '1 min')");
    db.change("CREATE TABLE later PARTITION OF events FOR VALUES FROM ('2025-01-01') TO (MAXVALUE); INSERT INTO events (ts) VALUES ('2025-06-01')");
    db.change("TRUNCATE events_1; DROP TABLE events_3");
    db.expect("SELECT count(*) FROM strata.rollups, strata.verify(rollup)", "0");
    db.run("DROP INDEX by_total; DROP MATERIALIZED VIEW hourly CASCADE");
}

#[test]
fn readers_need_only_select_and_writers_nothing_new() {
    let (mut db, owner) = owned_by_ordinary_role();
    db.run("RESET ROLE");
    let (reader, writer) = (db.new_role(), db.new_role());
    db.run(&format!("ALTER DEFAULT PRIVILEGES FOR ROLE {owner}, postgres GRANT SELECT ON TABLES TO {writer}; SET ROLE {owner}"));
    stack(&mut db, "daily", "hourly", "time_bucket('1 day', ts)");
    db.run(&format!(
        "GRANT SELECT ON daily TO {reader}; GRANT INSERT, DELETE, TRUNCATE ON events TO {writer}"
    ));

    db.run(&format!("SET ROLE {writer}; DELETE FROM events; TRUNCATE events; INSERT INTO events (ts) VALUES ('2024-01-01'), (now())"));
    db.expect("SELECT relname FROM pg_class WHERE relnamespace = 'strata_internal'::regnamespace AND has_table_privilege(oid, 'SELECT')", "");
    db.run(&format!("SET ROLE {reader}"));
    db.expect("SELECT sum(n) FROM daily", "2");
    db.expect("SELECT rollup, pending_buckets > 0 FROM strata.rollups", "daily|t");
    for forbidden in [
        "TABLE hourly",
        "TABLE strata_internal.live_1",
        "REFRESH MATERIALIZED VIEW daily",
        "SELECT strata.verify('daily')",
        "CREATE INDEX ON daily (n)",
        "ALTER MATERIALIZED VIEW daily SET (strata.materialized_only)",
        "SELECT remove_continuous_aggregate_policy('daily')",
        "DROP MATERIALIZED VIEW daily",
    ] {
        db.expect_error(forbidden, "42501", "");
    }
}

#[test]
fn creating_needs_rights_on_the_source() {
    let mut db = events();
    let role = db.new_role();
    let create = format!(
        "SET ROLE {role}; CREATE MATERIALIZED VIEW mine WITH (strata.continuous) AS {HOURLY} WITH NO DATA"
    );
    db.expect_error(&create, "42501", "schema public");
    db.run(&format!("GRANT CREATE ON SCHEMA public TO {role}"));
    db.expect_error(&format!("GRANT SELECT ON events TO {role}; {create}"), "42501", "TRIGGER");
    db.expect_error(&format!("GRANT TRIGGER ON events TO {role}; {create}"), "42501", "events");
}

#[test]
fn code_runs_with_its_own_authors_rights() {
    let (mut db, owner) = owned_by_ordinary_role();
    let must_be = |role: &str, name: &str| {
        format!(
            "CREATE FUNCTION {name}(k text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN ASSERT current_user = '{role}'; RETURN k; END $$"
        )
    };
    db.run(&must_be(&owner, "owners"));
    db.run("CREATE MATERIALIZED VIEW guarded WITH (strata.continuous) AS SELECT time_bucket('1 day', ts), owners(k) AS k FROM events GROUP BY 1, 2");
    db.run("RESET ROLE; INSERT INTO events (ts, k) VALUES ('2020-01-01', 'a')");
    db.run(&must_be("postgres", "readers"));
    db.expect("SELECT count(*) FROM guarded WHERE readers(k) = 'a' AND k <> readers(current_setting('role'))", "11");
    db.run(&format!(
        "SET ROLE {owner}; CREATE INDEX ON guarded ((owners('constant') || k)); RESET ROLE"
    ));
    db.run("REFRESH MATERIALIZED VIEW guarded");
    db.expect("SELECT count(*) FROM strata.verify('guarded')", "0");
}

#[test]
fn withheld_default_privileges_stop_neither_readers_nor_writers() {
    let mut db = strata_server_tests::empty_database_on(&database().server, "");
    db.run("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC; CREATE EXTENSION pg_strata");
    create_events(&mut db);
    db.rollup("hourly", HOURLY);
    let role = db.new_role();
    db.run(&format!(
        "GRANT ALL ON events, hourly TO {role}; SET ROLE {role}; UPDATE events SET v = 0"
    ));
    db.expect("SELECT sum(total), (SELECT count(rollups) FROM strata.rollups) FROM hourly", "0|1");
}

#[test]
fn an_owner_who_has_lost_the_table_gets_no_more_of_its_rows() {
    let (mut db, _) = owned_by_ordinary_role();
    db.run("RESET ROLE; CREATE SCHEMA private; ALTER TABLE events SET SCHEMA private; INSERT INTO private.events (ts) VALUES ('2024-01-02')");
    db.expect("SELECT count(*) FROM strata_internal.late_1", "0");
    db.expect("SELECT count(*) FROM private.events", "1441");
}
