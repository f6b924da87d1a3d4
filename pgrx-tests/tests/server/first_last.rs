//! `first` and `last` keep a NULL value, wherever their states go.

use crate::feeds::feed;
use crate::fixtures::*;
use strata_server_tests::{Session, database};

/// The oracle, in core's aggregates, for the value at the greatest or least `id`.
fn plain(direction: &str, filter: &str) -> String {
    format!("(array_agg(v ORDER BY id {direction}) FILTER (WHERE {filter}))[1]")
}

fn with_nulls() -> Session {
    let mut db = events();
    db.run("UPDATE events SET v = NULL WHERE id % 7 < 3");
    db
}

#[test]
fn all_five_verbs_keep_a_null_value_and_skip_a_null_time() {
    let mut db = with_nulls();
    db.run("CREATE TABLE states AS SELECT k, ts::date AS day, first_state(v, id) AS f, last_state(v, id) AS l FROM events GROUP BY 1, 2, id % 5");
    let expected = db.value(&format!(
        "SELECT {}, {} FROM events GROUP BY k, ts::date ORDER BY k, ts::date",
        plain("ASC", "true"),
        plain("DESC", "true")
    ));
    assert!(expected.contains("\n|") && expected.contains("|\n"), "{expected}");
    let read_back = "(SELECT k, day, f::text::strata.first_partial AS f, l::text::strata.last_partial AS l FROM states) AS states";
    for query in [
        "SELECT first(v, id), last(v, id) FROM events GROUP BY k, ts::date ORDER BY k, ts::date",
        &format!(
            "SELECT first_merge(f, NULL::integer), last_merge(l, NULL::integer) FROM {read_back} GROUP BY k, day ORDER BY k, day"
        ),
        "SELECT first_value(first_merge_state(f), NULL::integer), last_value(last_merge_state(l), NULL::integer) FROM states GROUP BY k, day ORDER BY k, day",
    ] {
        db.expect(query, &expected);
    }
    db.expect("SELECT first(v, t), last(v, t), last(v, NULL::integer) FROM (VALUES (1, NULL), (2, 1), (3, NULL)) AS rows (v, t)", "2|2|");
    db.expect("SELECT last(v, t) OVER (ORDER BY t) FROM (VALUES ('a', 1), (NULL, 2), ('', 3)) AS rows (v, t)", "a\n\n");
    db.expect("SELECT split_part(last_state(NULL::text, 1)::text, ':', 1), last_value(last_state(text '', 1), NULL::text) IS NULL", "last(NULL)|f");
    db.expect_error(
        "SELECT last_value(last_state(NULL::integer, 1), NULL::text)",
        "42804",
        "NULL::integer",
    );
    db.expect_error("SELECT arg_max_state(1, 1)::text::strata.last_partial", "22P02", "last_state");
    db.expect("SELECT last_value(arg_max_state(7, 1)::strata.last_partial, NULL::integer)", "7");
}

#[test]
fn a_value_wins_a_tie_with_a_null_in_any_order() {
    let mut db = database();
    for rows in ["(NULL), (2), (1)", "(1), (2), (NULL)"] {
        let rows = format!("(VALUES {rows}) AS rows (v)");
        db.expect(&format!("SELECT first(v, 0), last(v, 0) FROM {rows}"), "1|2");
        db.expect(&format!("SELECT first_merge((SELECT first_state(x, 0) FROM (SELECT v) AS one (x)), 0) FROM {rows}"), "1");
    }
}

#[test]
fn rollups_levels_history_segments_and_routing_keep_a_null_value() {
    let mut db = with_nulls();
    create_archive(&mut db);
    let query = |width: &str| {
        format!(
            "SELECT time_bucket('{width}', ts) AS bucket, k, first(v, id), last(v, id), arg_max(v, id) FROM events GROUP BY 1, 2"
        )
    };
    let oracle = |width: &str, table: &str| {
        let columns = [plain("ASC", "true"), plain("DESC", "true"), plain("DESC", "v IS NOT NULL")];
        format!(
            "SELECT time_bucket('{width}', ts), k, {} FROM {table} GROUP BY 1, 2",
            columns.join(", ")
        )
    };
    db.rollup("hourly", &query("1 hour"));
    db.must_equal("hourly", &oracle("1 hour", "archive"));
    level(&mut db, "daily", "hourly", "'1 day'", &oracle("1 day", "archive"));
    db.run("SELECT strata.add_state_view('states', 'hourly')");
    db.change("INSERT INTO events (ts, k) VALUES ('2024-01-03 04:05', 'a')");
    db.expect("SELECT * FROM strata.verify('daily')", "");

    db.run(crate::routing::EAGER);
    let routed = query("2 days") + " ORDER BY 1, 2";
    let plan = db.value(&format!("SET strata.route = on; EXPLAIN {routed}"));
    assert!(plan.contains("live_"), "{plan}");
    let expected = db.plain_value(&(oracle("2 days", "events") + " ORDER BY 1, 2"));
    db.expect(&routed, &expected);

    db.change(&format!(
        "{}; SELECT strata.compress('hourly', now())",
        expire("events", "2024-01-06 12:05")
    ));
    db.change(
        "INSERT INTO events (ts, k) VALUES ('2024-01-02 04:05', 'b'), ('2024-01-06 12:06', 'c')",
    );
    let expected =
        db.value(&format!("SELECT {} FROM archive GROUP BY k ORDER BY k", plain("DESC", "true")));
    db.expect(
        "SELECT last_merge(last, NULL::integer) FROM states GROUP BY k ORDER BY k",
        &expected,
    );
}

#[test]
fn feeds_and_aggregating_tables_keep_a_null_value() {
    let mut db = with_nulls();
    for (table, query) in [
        (
            "keys",
            "SELECT k, first_state(v, id) AS f, last_state(v, id) AS l FROM events GROUP BY 1",
        ),
        (
            "copied",
            "SELECT k, first_merge_state(f) AS f, last_merge_state(l) AS l FROM keys GROUP BY 1",
        ),
    ] {
        db.run(&format!(
            "CREATE TABLE {table} (k text, f strata.first_partial, l strata.last_partial);
             SELECT strata.create_aggregating_table('{table}', '{{k}}'); {}",
            feed(table, table, query)
        ));
        db.must_equal(
            &format!("(SELECT k, first_value(f, 0), last_value(l, 0) FROM {table})"),
            &format!(
                "SELECT k, {}, {} FROM events GROUP BY 1",
                plain("ASC", "true"),
                plain("DESC", "true")
            ),
        );
    }
    for step in [
        "INSERT INTO events (k, v) VALUES ('a', NULL), ('b', 9)",
        "SELECT strata.merge_now('keys')",
    ] {
        db.run(step);
        db.check();
    }
    db.expect_error(
        &feed("other", "keys", "SELECT k, last_state(k, id) AS l FROM events GROUP BY 1"),
        "42804",
        "other types",
    );
}

#[test]
fn ohlc_states_merge_only_with_those_of_their_time_type() {
    let mut db = database();
    let merge = |one: &str, other: &str| {
        format!(
            "SELECT (ohlc_merge(s)).high FROM (SELECT {one} UNION ALL SELECT {other}) AS two (s)"
        )
    };
    let states = ["now()", "localtimestamp", "1"].map(|time| format!("ohlc_state({time}, 5, 1)"));
    // As version 0.1.0 stored it, with no time type.
    let old = "'ohlc(open=2.0 high=2.0 low=2.0 close=2.0):CAEBAgAAAAAAAABAAgAAAAAAAABAAAAAAAAAAEAAAAAAAAAAQAEAAAAAAADwPwAAAAAAAAAAAAAAAAAAAEAAAAAAAAAAAHCHk/k='::strata.ohlc_partial";
    for one in &states {
        db.expect(&merge(old, one), "5");
        for other in &states {
            if one == other {
                db.expect(&merge(one, other), "5");
            } else {
                db.expect_error(&merge(one, other), "42804", "Cast the time");
                let merged = format!(
                    "ohlc_merge_state(s) FROM (SELECT {old} UNION ALL SELECT {one}) AS both_ages (s)"
                );
                db.expect_error(&merge(&merged, other), "42804", "Cast the time");
            }
        }
    }
}
