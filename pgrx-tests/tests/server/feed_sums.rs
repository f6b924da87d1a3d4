//! Sums that feeds would round, and that outgrow their columns.

use crate::feeds::feed;
use strata_server_tests::{Session, database};

pub fn summing(name: &str, columns: &str) -> String {
    format!(
        r#"CREATE TABLE {name} (k integer, {columns}); SELECT strata.create_aggregating_table('{name}', '{{k}}', '{{"*": "sum"}}')"#
    )
}

/// A thousand costs of 0.004 for the key 1 in one statement, and for the key 2 in a statement each.
pub const SMALL_COSTS: &str = "INSERT INTO sales SELECT 1, 0.004 FROM generate_series(1, 1000);
    DO $$ BEGIN FOR n IN 1..1000 LOOP INSERT INTO sales VALUES (2, 0.004); END LOOP; END $$";

fn sales() -> Session {
    let mut db = database();
    db.run("CREATE TABLE sales (k integer, cost numeric, price numeric(9, 2), weight float8, n integer)");
    db
}

#[test]
fn a_total_is_rounded_once_however_the_rows_came() {
    for query in [
        "SELECT k, sum(cost) AS cost FROM sales GROUP BY 1",
        "SELECT k, sum(cost)::numeric(12, 2) AS cost FROM sales GROUP BY 1",
        "SELECT k, cost FROM sales",
    ] {
        let mut db = sales();
        for (table, scale) in [("totals", 2), ("early", 3), ("late", 3)] {
            db.run(&summing(table, &format!("cost numeric(12, {scale})")));
            db.must_equal(
                table,
                &format!("SELECT k, round(sum(cost), {scale}) FROM sales GROUP BY 1"),
            );
        }
        let cascade = |name| feed(name, name, "SELECT k, sum(cost) AS cost FROM totals GROUP BY 1");
        db.run(&format!("{}; {}; {SMALL_COSTS}", feed("f", "totals", query), cascade("early")));
        db.expect("TABLE totals ORDER BY 1", "1|4.00\n2|4.00");
        for _ in 0..3 {
            db.run("INSERT INTO sales VALUES (3, 0.004); SELECT strata.merge_now('totals')");
        }
        db.run(&cascade("late"));
        db.check();
    }
}

#[test]
fn intervals_and_floats_are_rounded_once_too() {
    let mut db = sales();
    db.run(&summing("totals", "spent interval(0), weight numeric(9, 0)"));
    let query = "SELECT k, sum(n * interval '400 ms') AS spent, sum(weight) AS weight FROM sales GROUP BY 1";
    db.run(&feed("f", "totals", query));
    for _ in 0..10 {
        db.run("INSERT INTO sales (k, n, weight) VALUES (1, 1, 0.25); SELECT strata.merge_now('totals')");
    }
    db.expect("TABLE totals", "1|00:00:04|3");
}

#[test]
fn a_feed_that_must_round_parts_is_refused() {
    let mut db = sales();
    db.run(&summing("totals", "whole bigint, free numeric, cash money"));
    db.run("CREATE TABLE passing (k integer, cents numeric(12, 2)); SELECT strata.create_stream('passing')");
    let with = |name: &str, target: &str, output: &str| {
        feed(name, target, &format!("SELECT k, {output} FROM sales GROUP BY 1"))
    };
    for (target, output) in [
        ("totals", "sum(cost) AS whole"),
        ("totals", "sum(weight) AS whole"),
        ("totals", "count(*) * 0.5 AS whole"),
        ("totals", "sum(cost)::bigint AS free"),
        ("totals", "sum(cost)::numeric(9, 1) AS free"),
        ("totals", "sum(price::money) * 0.3 AS cash"),
        ("passing", "sum(cost) AS cents"),
    ] {
        db.expect_error(&with("bad", target, output), "42804", "would round");
    }
    for (target, output) in [
        ("totals", "sum(n::bigint) AS whole"),
        ("totals", "sum(round(cost)) AS whole"),
        ("totals", "sum(CASE WHEN n > 0 THEN n::numeric ELSE 0 END) AS whole"),
        ("totals", "sum(price * n)::numeric(12, 2) AS free"),
        ("passing", "sum(price) + sum(round(cost, 2)) AS cents"),
    ] {
        db.run(&with(output, target, output));
    }
    db.run("ALTER TABLE totals ALTER whole TYPE numeric(30, 0)");
    db.run(&format!(
        "{}; {SMALL_COSTS}",
        feed("f", "totals", "SELECT k + 10 AS k, sum(cost) AS whole FROM sales GROUP BY 1")
    ));
    db.expect("SELECT whole FROM totals WHERE k > 10", "4\n4");
}

#[test]
fn narrow_sums_get_a_type_that_holds_them() {
    let mut db = database();
    let owner = db.new_role();
    db.run(&format!(
        r#"GRANT CREATE ON SCHEMA public TO {owner}; SET ROLE {owner};
           CREATE TABLE totals (k integer PRIMARY KEY, n integer DEFAULT 7, top integer); INSERT INTO totals VALUES (1, 2e9, 1);
           SELECT strata.create_aggregating_table('totals', '{{k}}', '{{"n": "sum", "top": "max"}}'),
                  strata.add_merged_column('totals', 'small', 'smallint', 'sum')"#
    ));
    assert!(db.notices().contains("\"n\" becomes bigint"));
    db.run("INSERT INTO totals VALUES (1, 2e9, 2, 30000), (1, DEFAULT, 3, 30000)");
    db.expect(
        "SELECT strata.merge_now('totals'); SELECT *, pg_typeof(top) FROM totals",
        "1|4000000007|3|60000|integer",
    );
}

#[test]
fn a_column_is_widened_with_its_feeds_and_readers() {
    let mut db = sales();
    let (owner, reader) = (db.new_role(), db.new_role());
    db.run(&format!(
        "GRANT CREATE ON SCHEMA public TO {owner}; GRANT ALL ON sales TO {owner}; SET ROLE {owner}"
    ));
    db.run(&format!(
        "{}; {}",
        summing("totals", "n bigint DEFAULT 1, cost numeric(3, 2)"),
        summing("copies", "n numeric")
    ));
    db.run(&feed(
        "f",
        "totals",
        "SELECT k, sum(n) * 4e9::bigint AS n, sum(cost) AS cost FROM sales GROUP BY 1",
    ));
    db.run(&feed("g", "copies", "SELECT k, sum(n) AS n FROM totals GROUP BY 1"));
    db.run(&format!("GRANT SELECT ON totals TO {reader}; CREATE VIEW keys AS SELECT k::text FROM totals; CREATE VIEW costs AS SELECT cost FROM totals"));
    let insert = "INSERT INTO sales (k, n, cost) VALUES (1, 2e9, 6)";
    db.run(&format!("{insert}; SELECT strata.merge_now('totals'); {insert}"));
    db.expect_error("SELECT strata.merge_now('totals')", "22003", "ALTER COLUMN");

    let widen = "ALTER TABLE totals ALTER n TYPE numeric USING n::numeric, ALTER cost TYPE numeric(9, 3), ALTER k TYPE bigint";
    db.expect_error(widen, "2BP01", "costs");
    db.expect_error("ALTER TABLE totals ALTER n TYPE integer", "42804", "cannot be widened");
    db.expect_error("ALTER TABLE totals ALTER n TYPE numeric USING n + 1", "0A000", "USING");
    db.expect_error("ALTER TABLE totals ALTER other TYPE numeric", "42703", "other");
    db.expect_error(&format!("SET ROLE {reader}; {widen}"), "42501", "owner");
    db.run(&format!("DROP VIEW costs; {widen}; {insert}; SELECT strata.merge_now('totals')"));
    db.must_equal("totals", "SELECT k, sum(n) * 4e9, round(sum(cost), 3) FROM sales GROUP BY 1");
    db.must_equal("copies", "SELECT k, sum(n) * 4e9 FROM sales GROUP BY 1");
    db.check();
    db.run("SELECT strata.drop_feed('g')");
    db.expect("INSERT INTO totals VALUES (5e9) RETURNING n", "1");
    db.expect(&format!("SET ROLE {reader}; SELECT count(*) FROM totals"), "2");
}
