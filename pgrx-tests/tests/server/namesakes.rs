//! CREATE EXTENSION beside routines of the user's that have the same names.

use crate::fixtures::*;
use strata_server_tests::{Session, database, empty_database_on};

fn without_the_extension(routines: &str) -> Session {
    let mut db = empty_database_on(&database().server, "");
    db.run("CREATE FUNCTION keep(anyelement, anyelement) RETURNS anyelement LANGUAGE sql IMMUTABLE STRICT AS 'SELECT greatest($1, $2)'");
    db.run(routines);
    db
}

#[test]
fn a_user_s_any_value_stays_and_is_restored() {
    let mut db = without_the_extension(
        "CREATE AGGREGATE any_value(anyelement) (sfunc = keep, stype = anyelement);
         CREATE AGGREGATE first(anyelement) (sfunc = keep, stype = anyelement);
         CREATE VIEW own AS SELECT public.any_value(n), first(n) FROM generate_series(1, 3) AS n",
    );
    db.run("CREATE EXTENSION pg_strata");
    create_events(&mut db);
    db.rollup(
        "daily",
        "SELECT time_bucket('1 day', ts), public.any_value(v), first(v, id) FROM events GROUP BY 1",
    );
    for mut db in [restored_copy(&db), db] {
        db.expect("SELECT *, (SELECT any_merge(7)) FROM own", "3|3|7");
        db.change(&insert_at("2024-01-02 03:00", "a", 99));
        db.expect("DROP EXTENSION pg_strata CASCADE; TABLE own", "3|3");
    }
}

#[test]
fn any_other_clash_fails_with_hints_that_work() {
    let step = "CREATE FUNCTION step(anyelement, anyelement, anyelement) RETURNS anyelement LANGUAGE sql AS 'SELECT $2'";
    for (routine, call) in [
        (
            "CREATE FUNCTION time_bucket(interval, timestamptz) RETURNS integer RETURN 5",
            "time_bucket('1 day', now())",
        ),
        (
            "CREATE AGGREGATE last(anyelement, anyelement) (sfunc = step, stype = anyelement)",
            "last(5, 1)",
        ),
        ("CREATE AGGREGATE uniq(anyelement) (sfunc = keep, stype = anyelement)", "uniq(5)"),
    ] {
        let mut db =
            without_the_extension(&format!("{step}; {routine}; CREATE VIEW own AS SELECT {call}"));
        let error = db.try_rows("CREATE EXTENSION pg_strata").unwrap_err();
        assert_eq!(error.code().code(), "42723");
        db.expect(
            &format!(
                "BEGIN; CREATE SCHEMA apart; CREATE EXTENSION pg_strata SCHEMA apart; SELECT {call}"
            ),
            "5",
        );
        let rename =
            error.hint().unwrap().strip_prefix("Run ").unwrap().split_once(" first;").unwrap().0;
        db.expect(&format!("ROLLBACK; {rename}; CREATE EXTENSION pg_strata; TABLE own"), "5");
    }
}
