//! PostgreSQL's reports on dependencies name what the user made, and never its parts.

use crate::feed_sums::summing;
use crate::feeds::feed;
use crate::fixtures::*;

#[test]
fn errors_and_notices_name_rollups_and_feeds() {
    let mut db = hourly();
    let role = db.new_role();
    db.run(&format!(
        "SELECT strata.add_level('daily', 'hourly', '1 day'); {}; {}; ALTER VIEW counts OWNER TO {role}",
        summing("counts", "n bigint"),
        feed("counting", "counts", "SELECT length(k) AS k, count(*) AS n FROM events GROUP BY 1")
    ));
    for (statement, expected) in [
        ("ALTER TABLE events DROP COLUMN v", "rollup hourly depends on column v of table events"),
        ("ALTER TABLE events ALTER k TYPE varchar", "feed counting depends on column \"k\""),
        ("DROP TABLE events", "feed counting depends on table events"),
        ("DROP MATERIALIZED VIEW hourly", "rollup daily depends on"),
        (&format!("DROP ROLE {role}"), "owner of aggregating table counts"),
    ] {
        let error = db.try_rows(statement).unwrap_err();
        let detail = error.detail().unwrap();
        assert!(detail.contains(expected) && !detail.contains("strata_"), "{statement}: {detail}");
    }
    db.notices();
    db.run("DROP TABLE events CASCADE");
    assert!(db.notices().starts_with("drop cascades to 3 other objects"));
}

#[test]
fn an_index_is_named_after_its_rollup() {
    let mut db = hourly();
    db.run("CREATE INDEX ON hourly (n); DROP INDEX hourly_n_idx");
    db.expect("SELECT count(*) FROM pg_class WHERE relname = 'hourly_n_idx'", "0");
}

#[test]
fn an_index_is_not_taken_for_a_part() {
    let mut db = hourly();
    db.run("CREATE FUNCTION f(text) RETURNS text IMMUTABLE LANGUAGE sql RETURN lower($1); CREATE INDEX ix_1 ON hourly (f(k))");
    db.notices();
    db.run("DROP FUNCTION f CASCADE");
    assert!(db.notices().starts_with("drop cascades to index"));
}

#[test]
fn a_change_of_columns_is_pointed_to_its_function() {
    let mut db = hourly();
    db.run(&summing("counts", "n bigint"));
    db.expect_error(
        "ALTER MATERIALIZED VIEW hourly ADD more integer",
        "0A000",
        "strata.add_column",
    );
    db.expect_error("ALTER TABLE counts ADD more integer", "0A000", "strata.add_merged_column");
    db.expect_error("ALTER TABLE counts DROP n", "0A000", "strata.drop_column");
}
