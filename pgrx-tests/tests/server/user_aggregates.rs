//! Users' aggregates that have a combine function.

use crate::fixtures::*;
use crate::routing::{EAGER, routes};
use strata_server_tests::Session;

fn with_aggregates() -> Session {
    let mut db = events();
    db.run(
        r#"CREATE FUNCTION times(a numeric, b numeric) RETURNS numeric IMMUTABLE RETURN a * b % 1000003;
           CREATE AGGREGATE product(numeric) (SFUNC = times, COMBINEFUNC = times, STYPE = numeric, INITCOND = 1);
           CREATE TYPE "?#@% $1)" AS (n bigint, total numeric);
           CREATE FUNCTION step(s "?#@% $1)", x integer, w bigint) RETURNS "?#@% $1)" IMMUTABLE STRICT RETURN ((s).n + w, (s).total + x * w)::"?#@% $1)";
           CREATE FUNCTION both_of(a "?#@% $1)", b "?#@% $1)") RETURNS "?#@% $1)" IMMUTABLE STRICT RETURN ((a).n + (b).n, (a).total + (b).total)::"?#@% $1)";
           CREATE FUNCTION mean(s "?#@% $1)") RETURNS numeric IMMUTABLE RETURN coalesce((s).total / nullif((s).n, 0), -1);
           CREATE AGGREGATE weighted(integer, bigint) (SFUNC = step, COMBINEFUNC = both_of, FINALFUNC = mean, STYPE = "?#@% $1)", INITCOND = '(0,0)');
           CREATE FUNCTION larger(a anyelement, b anyelement) RETURNS anyelement IMMUTABLE STRICT LANGUAGE sql AS 'SELECT greatest(a, b)';
           CREATE AGGREGATE largest(anyelement) (SFUNC = larger, COMBINEFUNC = larger, STYPE = anyelement);
           CREATE AGGREGATE from_ten(integer) (SFUNC = int4pl, COMBINEFUNC = int4pl, STYPE = integer, INITCOND = 10)"#,
    );
    db
}

fn query(width: &str) -> String {
    format!(
        "SELECT time_bucket('{width}', ts), k, product(v), weighted(v, id) FILTER (WHERE v > 45), largest(note) AS note, largest(v) FROM events GROUP BY 1, 2"
    )
}

#[test]
fn they_have_levels_and_routes_and_survive_a_dump() {
    let mut db = with_aggregates();
    db.rollup("hourly", &query("1 hour"));
    level(&mut db, "daily", "hourly", "'1 day'", &query("1 day"));
    db.change(&format!(
        "UPDATE events SET v = NULL, note = id WHERE id % 400 = 0; {}; {}",
        insert_at("2024-01-02", "a", 46),
        insert_at("2024-01-10 23:59", "c", 3)
    ));
    db.run(&format!("ANALYZE; {EAGER}"));
    routes(
        &mut db,
        "SELECT k, largest(v), weighted(v, id) FILTER (WHERE v > 45) FROM events WHERE ts > '2024-01-02 00:05' GROUP BY 1",
        "daily",
    );
    restored_copy(&db).change("DELETE FROM events WHERE id % 9 = 0");
    db.change("CREATE OR REPLACE FUNCTION times(a numeric, b numeric) RETURNS numeric IMMUTABLE RETURN a * b % 101");
}

#[test]
fn an_initial_condition_that_adds_something_is_not_merged() {
    let mut db = with_aggregates();
    db.rollup("r", "SELECT time_bucket('1 day', ts), from_ten(v) FROM events GROUP BY 1");
    assert_eq!(db.status("r", "mergeable"), "f");
    db.change(&insert_at("2024-01-02", "a", 46));
}

#[test]
fn an_aggregate_cannot_be_replaced_by_one_whose_states_do_not_merge() {
    let mut db = with_aggregates();
    db.rollup("r", "SELECT time_bucket('1 day', ts), product(v) FROM events GROUP BY 1");
    for rest in ["INITCOND = 1", "INITCOND = 10, COMBINEFUNC = times"] {
        db.expect_error(&format!("CREATE OR REPLACE AGGREGATE product(numeric) (SFUNC = times, STYPE = numeric, {rest})"), "0A000", "no longer merge");
    }
    db.change("CREATE OR REPLACE AGGREGATE product(numeric) (SFUNC = numeric_add, COMBINEFUNC = numeric_add, STYPE = numeric)");
}

#[test]
fn the_helpers_take_only_the_types_that_the_aggregate_does() {
    let mut db = with_aggregates();
    for call in [
        "user_state('product(numeric)', NULL::numeric, 1)",
        "user_state('product(numeric)', NULL::text, 1.0)",
        "user_state('largest(anyelement)', NULL::text, 1)",
        "user_state('sum(numeric)', NULL::numeric, 1.0)",
        "user_state('abs(integer)', NULL::integer, 1)",
        "user_value('product(numeric)', NULL::numeric, NULL, NULL::text)",
    ] {
        db.expect_error(&format!("SELECT strata_internal.{call}"), "0A000", "does not combine");
    }
}
