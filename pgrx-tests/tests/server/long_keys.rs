//! Keys that are too long for a B-tree.

use crate::fixtures::*;
use strata_server_tests::{Session, database};

/// Text of 32 bytes for each of `pieces`, which does not compress.
fn long(pieces: u32) -> String {
    format!("(SELECT string_agg(md5(n::text), '') FROM generate_series(1, {pieces}) AS n)")
}

#[track_caller]
fn assert_found_by_index(db: &mut Session, relation: &str, key: &str) {
    let plan = db.value(&format!(
        "BEGIN; SET LOCAL enable_seqscan = off; EXPLAIN SELECT * FROM {relation} WHERE {key} = 'a'"
    ));
    db.run("COMMIT");
    assert!(
        plan.lines().any(|line| line.contains("Index Cond:") && line.ends_with(" = 'a'::text)")),
        "{plan}"
    );
}

#[test]
fn a_long_key_stops_no_refresh_expiry_level_or_thaw() {
    let mut db = partitioned_ladder();
    db.change(&format!(
        "INSERT INTO events (ts, k, v) VALUES ('2024-01-02', {}, 1), ('2024-01-08', {}, 1)",
        long(100),
        long(9000)
    ));
    level(&mut db, "halves", "hourly", "'12 hours'", &archived("halves", "12 hours"));
    for rollup in ["hourly", "daily", "halves"] {
        assert_found_by_index(&mut db, rollup, "k");
    }
    db.change(&expire("events", "2024-01-04"));
    db.run("SELECT strata.compress('hourly', now()); CREATE INDEX ON hourly (k, bucket)");
    db.change(&insert_at("2024-01-08", "a", 1));
    assert_found_by_index(&mut db, "hourly", "k");
    restored_copy(&db)
        .change(&format!("INSERT INTO events (ts, k, v) VALUES ('2024-01-09', {}, 1)", long(200)));
}

#[test]
fn a_rollup_is_created_over_long_keys_and_gets_new_ones() {
    let mut db = events();
    db.run(&format!("UPDATE events SET note = {} WHERE id = 9", long(100)));
    // Bit strings can be sorted and not hashed.
    let others = "SELECT time_bucket('1 day', ts), ARRAY[note], ('x' || note)::varbit, count(*) FROM events GROUP BY 1, 2, 3";
    db.rollup("others", others);
    db.rollup("hourly", HOURLY);
    db.must_equal("hourly", &HOURLY.replace(" FROM", ", note FROM").replace("1, 2", "1, 2, note"));
    db.change("SELECT strata.add_column('hourly', 'note', 'note')");
    assert_found_by_index(&mut db, "hourly", "note");
    let plan = db.value("SET enable_seqscan = off; EXPLAIN SELECT * FROM hourly WHERE k > 'b'");
    assert!(plan.contains("Index Cond: (k > 'b'::text)"), "{plan}");
}

#[test]
fn an_aggregating_table_takes_long_keys() {
    let rows = format!(
        "INSERT INTO sent VALUES (1, 'a', 'a', 1), (1, {0}, 'a', 2), (1, {0}, 'a', 3), (2, {1}, {1}, 4)",
        long(100),
        long(50)
    );
    let send = format!("WITH new AS ({rows} RETURNING *) INSERT INTO stats TABLE new");
    for (constraint, has_rows) in
        [("", false), ("", true), (", PRIMARY KEY (day, page, via)", false)]
    {
        let mut db = database();
        db.run(&format!("CREATE TABLE stats (day integer, page text, via text, n bigint {constraint}); CREATE TABLE sent (LIKE stats)"));
        if has_rows {
            db.run(&send);
        }
        db.run(r#"SELECT strata.create_aggregating_table('stats', '{day, page, via}', '{"n": "sum"}')"#);
        db.must_equal("stats", "SELECT day, page, via, sum(n) FROM sent GROUP BY 1, 2, 3");
        db.expect(&format!("{send}; SELECT strata.merge_now('stats')"), "4");
        db.check();
        assert_found_by_index(&mut db, "stats", "page");
        db.run("SELECT strata.drop_column('stats', 'day')");
        db.must_equal("stats", "SELECT page, via, sum(n) FROM sent GROUP BY 1, 2");
        let send = send.replace("TABLE new", "SELECT page, via, n FROM new");
        db.expect(&format!("{send}; SELECT strata.merge_now('stats')"), "4");
        db.check();
    }
}

#[test]
fn a_user_s_own_index_fails_with_a_hint_that_works() {
    let mut db = hourly();
    db.run(&format!("CREATE INDEX own ON hourly (k, total); INSERT INTO events (ts, k) VALUES ('2024-01-02', {})", long(100)));
    db.expect_error("REFRESH MATERIALIZED VIEW hourly", "54000", "DROP INDEX");
    db.change("DROP INDEX own");
}
