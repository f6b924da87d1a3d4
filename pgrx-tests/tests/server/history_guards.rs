//! Commands that would lose history, and the warnings where a rollup lacks rows.

use crate::fixtures::*;
use strata_server_tests::{Session, database, output};

fn with_history() -> Session {
    let mut db = ladder();
    db.run(&expire("events", "2024-01-04"));
    db
}

#[track_caller]
fn expect_warning(db: &mut Session, sql: &str, words: &str) {
    db.notices();
    db.run(sql);
    let notices = db.notices();
    assert!(notices.contains(words), "{notices}");
}

#[test]
fn a_rollup_with_history_is_dropped_only_if_asked() {
    let mut db = with_history();
    db.run(
        "CREATE DOMAIN amount AS integer; CREATE FUNCTION twice(integer) RETURNS amount IMMUTABLE RETURN $1 * 2;
         SELECT strata.add_column('hourly', 'double', 'sum(twice(v))')",
    );
    for command in [
        "DROP MATERIALIZED VIEW hourly CASCADE",
        "DROP VIEW weekly, daily, hourly",
        "ALTER TABLE events DROP COLUMN v CASCADE",
        "DROP FUNCTION twice CASCADE",
        "DROP DOMAIN amount CASCADE",
    ] {
        db.expect_error(command, "55000", "SET strata.discard_history = on");
        db.run(&format!("BEGIN; SET LOCAL strata.discard_history = on; {command}"));
        db.expect("SELECT count(*) FROM strata.rollups", "0");
        db.run("ROLLBACK");
    }
    db.run("SELECT strata.drop_column('hourly', 'double')");
    db.check();
}

#[test]
fn what_plainly_takes_the_history_along_warns() {
    let mut db = with_history();
    let role = db.new_role();
    db.run(&format!(
        "CREATE SCHEMA reports; ALTER VIEW hourly SET SCHEMA reports; ALTER VIEW daily SET SCHEMA reports; ALTER VIEW weekly SET SCHEMA reports;
         GRANT SELECT ON events TO {role}; ALTER VIEW reports.hourly OWNER TO {role}"
    ));
    for command in [
        "DROP TABLE events CASCADE",
        "DROP SCHEMA reports CASCADE",
        "DROP EXTENSION pg_strata CASCADE",
        &format!("DROP OWNED BY {role}"),
    ] {
        expect_warning(
            &mut db,
            &format!("BEGIN; {command}"),
            "history of rollup \"hourly\" is dropped",
        );
        db.run("ROLLBACK");
    }
}

#[test]
fn a_level_can_go_while_a_finer_one_has_its_history() {
    let mut db = with_history();
    db.run("BEGIN; DROP VIEW weekly, daily; ROLLBACK");
    db.run(&expire("hourly", "2024-01-03"));
    db.run("BEGIN; DROP VIEW weekly; ROLLBACK");
    db.expect_error("DROP VIEW daily CASCADE", "55000", "\"daily\"");
    db.rollup("young", HOURLY);
    db.run("DROP VIEW young");
}

#[test]
fn a_restore_that_cleans_goes_through() {
    let mut db = with_history();
    let script = output(db.server.client("pg_dump", &db.database).arg("--clean")).unwrap();
    db.server.run_script(&db.database, &script).unwrap();
    db.change(&insert_at("2024-01-02", "a", 1));
}

#[test]
fn a_rollup_made_after_expiry_says_what_it_lacks() {
    let mut db = ladder();
    db.run(&expire("events", "2024-01-04 12:00"));
    let query = HOURLY.replace("1 hour", "1 day");
    db.notices();
    db.rollup("later", &query);
    let notices = db.notices();
    assert!(notices.contains("bucket 2024-01-04 00:00:00+00 has only a part"), "{notices}");
    assert_eq!(db.status("later", "horizon"), db.status("hourly", "horizon"));
    db.change(&insert_at("2024-01-02", "a", 1));
    // It has no history of its own, and hands on what it knows.
    db.run(
        "SET strata.discard_history = on; DROP VIEW hourly CASCADE; RESET strata.discard_history",
    );
    let create = format!("CREATE MATERIALIZED VIEW latest WITH (strata.continuous) AS {query}");
    expect_warning(&mut db, &create, "lacks the rows");
    db.run("DROP VIEW later, latest");
}

#[test]
fn a_writer_hears_of_a_row_that_is_ignored() {
    let mut db = database();
    create_events(&mut db);
    db.rollup("hourly", HOURLY);
    db.rollup("kinds", "SELECT time_bucket('1 day', ts), count(DISTINCT v) FROM events GROUP BY 1");
    db.run(&expire("events", "2024-01-04"));
    db.notices();
    db.run(&insert_at("2024-01-04", "a", 1));
    assert_eq!(db.notices(), "");
    db.run(&insert_at("2024-01-02", "a", 1));
    let notices = db.notices();
    assert!(notices.contains("\"kinds\" ignores") && !notices.contains("hourly"), "{notices}");
    assert_eq!(db.status("kinds", "ignored_rows"), "1");
}
