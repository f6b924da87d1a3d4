//! The hints of errors that a rollup brings about. src/tests has the refusals that fit in one transaction.

use crate::fixtures::*;

const DAY: &str = "time_bucket('1 day', ts)";

#[test]
fn errors_that_a_rollup_brings_about_say_what_to_do() {
    let mut db = hourly();
    db.run("CREATE FUNCTION unqualified(integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN two(); END $$");
    db.expect_error(&format!("SELECT strata.create_rollup('r', $$SELECT {DAY}, sum(unqualified(v)) FROM events GROUP BY 1$$)"), "42883", "SET search_path");
}
