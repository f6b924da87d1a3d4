//! DDL on tables that have no rollup runs none of our SQL, and takes none of our locks.

use crate::fixtures::*;
use strata_server_tests::{Session, empty_database_on};

const COMMANDS: [&str; 16] = [
    "CREATE TABLE other (id serial PRIMARY KEY, note text DEFAULT '')",
    "CREATE INDEX by_note ON other (note)",
    "ALTER TABLE other ADD COLUMN more integer",
    "ALTER TABLE other ALTER more TYPE bigint",
    "ALTER TABLE other DROP COLUMN more",
    "COMMENT ON TABLE other IS 'none of ours'",
    "GRANT SELECT ON other TO PUBLIC",
    "TRUNCATE other",
    "DROP INDEX by_note",
    "ALTER TABLE other RENAME TO another",
    "DROP TABLE another",
    "CREATE TABLE tree (at date) PARTITION BY RANGE (at)",
    "CREATE TABLE leaf PARTITION OF tree DEFAULT",
    "ALTER TABLE tree DETACH PARTITION leaf",
    "ALTER TABLE tree ATTACH PARTITION leaf DEFAULT",
    "DROP TABLE leaf",
];

/// How many locks the transaction holds after each command.
fn locks(db: &mut Session) -> Vec<(&'static str, String)> {
    let count = |command| {
        db.run(&format!("BEGIN; {command}"));
        let held = db.value("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()");
        db.run("COMMIT");
        (command, held)
    };
    COMMANDS.map(count).into()
}

#[test]
fn it_holds_the_locks_that_it_would_without_the_extension() {
    let mut db = partitioned_ladder();
    // The first DDL of a session looks for rollups that call users' functions.
    db.run("CREATE TABLE first ()");
    assert_eq!(locks(&mut db), locks(&mut empty_database_on(&db.server, "")));
}

#[test]
fn a_table_that_a_function_of_a_later_rollup_names_is_not_unrelated() {
    let mut db = events();
    db.run("CREATE TABLE pair (a integer, b integer)");
    let mut other = db.another();
    other.run("CREATE FUNCTION one() RETURNS integer IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN length(ROW(1, 2)::pair::text); END $$");
    other.rollup(
        "sized",
        "SELECT time_bucket('1 day', ts) AS day, sum(one()) AS n FROM events GROUP BY 1",
    );
    db.run("DROP TABLE pair; CREATE TABLE pair (a numeric(3, 1), b integer)");
    other.check();
}

#[test]
fn a_table_whose_rows_are_held_in_states_is_not_unrelated() {
    let mut db = events();
    db.run(
        "CREATE TABLE pair (a integer, b integer); CREATE TABLE best (k integer, s strata.arg_max_partial);
         SELECT strata.create_aggregating_table('best', '{k}'); INSERT INTO best SELECT 1, arg_max_state(ROW(1, 2)::pair, 1)",
    );
    for change in [
        "ALTER TABLE pair DROP a, ADD c integer",
        "ALTER TABLE pair RENAME TO two",
        "DROP TABLE pair",
    ] {
        db.expect_error(change, "0A000", "would not survive");
    }
    db.run("CREATE TABLE air (); DROP TABLE air");
    db.expect("SELECT (arg_max_value(s, NULL::pair)).b FROM best", "2");
    db.run("DROP TABLE best");
    db.run("DROP TABLE pair");
}
