//! A member of `pg_read_all_data` may select from any relation, and must find no other tenant's rows in ours.

use crate::fixtures::*;
use strata_server_tests::{Session, database, database_on, output, start_server, upgrade};

const PROTECT: &str =
    "ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY tenant ON events USING (k = 'a')";

/// The session is the owner of `events`, in which tenant `b` is called `secret`. Returns an auditor too.
fn tenants(mut db: Session) -> (Session, String) {
    let (owner, auditor) = (db.new_role(), db.new_role());
    db.run(&format!(
        "ALTER ROLE {auditor} LOGIN; GRANT pg_read_all_data TO {auditor}; GRANT CREATE ON SCHEMA public TO {owner}; SET ROLE {owner}"
    ));
    create_partitioned_events(&mut db);
    db.run("UPDATE events SET k = 'secret' WHERE k = 'b'");
    (db, auditor)
}

/// Leaves rows in every kind of part.
fn create_rollups(db: &mut Session) {
    db.rollup("hourly", HOURLY);
    level(db, "weekly", "hourly", "'7 days'", "");
    stack(db, "daily", "hourly", "time_bucket('1 day', ts)");
    db.run("SELECT strata.add_column('hourly', 'least', 'min(v)'), strata.add_state_view('states', 'weekly')");
    db.run("ALTER TABLE events DETACH PARTITION events_1");
    db.run(&insert_at("2025-01-01", "secret", 1));
    db.run("REFRESH MATERIALIZED VIEW daily; SELECT strata.compress('hourly', timestamptz '2024-06-01')");
    db.run(&insert_at("2024-01-05", "secret", 1));
}

/// The relations of ours, and the rollups, in which the role can find the secret, or learn that it is there.
fn leaks(db: &Session, role: &str) -> Vec<String> {
    let mut reader = db.log_in_as(role);
    let mut relations = reader.rows(
        "SELECT oid::regclass FROM pg_class WHERE relnamespace IN ('strata'::regnamespace, 'strata_internal'::regnamespace)
             AND relkind IN ('r', 'p', 'v', 'f', 'm') OR relname IN ('hourly', 'daily', 'weekly', 'states') ORDER BY relname",
    );
    relations.retain(|name| {
        let is_guarded = ["storage", "late", "remains", "shares", "segments", "live"]
            .iter()
            .any(|part| name.starts_with(&format!("strata_internal.{part}_")));
        let condition = if is_guarded { "tableoid = 0" } else { "row::text ~ 'secret'" };
        match reader.try_rows(&format!("SELECT 1 FROM {name} AS row WHERE {condition}")) {
            Ok(rows) => is_guarded || !rows.is_empty(),
            Err(error) => error.to_string().contains("secret"),
        }
    });
    relations
}

#[test]
fn no_part_shows_another_tenant_whichever_came_first() {
    for is_protected_first in [true, false] {
        let (mut db, auditor) = tenants(database());
        if is_protected_first {
            db.run(PROTECT);
        }
        create_rollups(&mut db);
        if !is_protected_first {
            let open = leaks(&db, &auditor).join(" ");
            for part in
                ["chunk", "late", "remains", "shares", "segments", "live", "definition", "query"]
            {
                assert!(open.contains(part), "{part} is not among {open}");
            }
            db.run(PROTECT);
        }
        for db in [&db, &restored_copy(&db)] {
            assert_eq!(leaks(db, &auditor), [""; 0]);
            db.log_in_as(&auditor).expect("SELECT k, sum(n) FROM daily GROUP BY 1", "a|360");
        }
        db.expect("SELECT count(*) FROM strata.rollups, strata.verify(rollup)", "0");
        db.run("ALTER TABLE events DISABLE ROW LEVEL SECURITY");
        output(db.server.client("pg_dump", &db.database).args(["--username", &auditor])).unwrap();
    }
}

#[test]
fn a_dump_is_whole_or_fails() {
    let (mut db, auditor) = tenants(database());
    db.run(PROTECT);
    create_rollups(&mut db);
    let (server, name) = (db.server.clone(), db.database.clone());
    let dump = |options: &[&str]| {
        output(server.client("pg_dump", &name).args(["--username", &auditor]).args(options))
    };
    for options in [
        &["--schema=strata_internal"][..],
        &["--enable-row-security"],
        &["--enable-row-security", "--inserts"],
    ] {
        let error = format!("{:#}", dump(options).unwrap_err());
        assert!(error.contains("row-level security"), "{error}");
    }
    db.run(&format!("RESET ROLE; ALTER ROLE {auditor} BYPASSRLS"));
    assert!(dump(&[]).unwrap().contains("secret"));
}

#[test]
fn no_recorded_error_quotes_another_tenant() {
    let (mut db, auditor) = tenants(database_on(&start_server(&[])));
    let failing = |name: &str, value: &str| {
        format!(
            "SELECT strata.create_rollup('{name}', $$SELECT time_bucket('1 day', ts), k, {value} FROM events GROUP BY 1, 2$$)"
        )
    };
    db.run(&failing("hourly", "sum(note::integer)"));
    db.run(&failing("daily", "sum(numnode(note::tsquery))"));
    let mut count = 0;
    for (step, time) in [("", "2024-01-02"), (PROTECT, "2024-01-03")] {
        db.run(&format!(
            "{step}; INSERT INTO events (ts, k, note) VALUES ('{time}', 'c', 'secret words')"
        ));
        count += 2;
        db.another().wait_for("SELECT count(*) FROM strata_internal.fault", &count.to_string());
    }
    assert_eq!(leaks(&db, &auditor), [""; 0]);
    db.expect_error("REFRESH MATERIALIZED VIEW hourly", "22P02", "secret words");
}

#[test]
fn an_upgrade_guards_the_parts_that_are_there() {
    let set_up = |old: &mut Session| {
        create_events(old);
        old.run(PROTECT);
        old.rollup("hourly", HOURLY);
    };
    upgrade::by_each_path(set_up, |new| {
        let auditor = new.new_role();
        new.run(&format!("ALTER ROLE {auditor} LOGIN; GRANT pg_read_all_data TO {auditor}"));
        new.run("UPDATE events SET k = 'secret' WHERE id = 2");
        assert_eq!(leaks(new, &auditor), [""; 0]);
    });
}
