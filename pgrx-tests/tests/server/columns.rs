//! `strata.add_column` and `strata.drop_column`.

use crate::fixtures::*;
use strata_server_tests::Session;

const WIDTHS: [(&str, &str); 3] = [("hourly", "1 hour"), ("daily", "1 day"), ("weekly", "7 days")];

/// In `columns`, `@` stands for the bucket.
fn must_have(db: &mut Session, columns: &str, keys: &str) {
    for (name, width) in WIDTHS {
        let bucket = format!("time_bucket('{width}', ts)");
        db.must_equal(
            name,
            &format!(
                "SELECT {bucket}, {} FROM archive GROUP BY 1{keys}",
                columns.replace('@', &bucket)
            ),
        );
    }
}

fn add(name: &str, expression: &str) -> String {
    format!("SELECT strata.add_column('hourly', $${name}$$, $${expression}$$)")
}

fn remove(name: &str) -> String {
    format!("SELECT strata.drop_column('hourly', $${name}$$)")
}

fn churn(db: &mut Session) {
    db.change("INSERT INTO events (ts, k, v, note) VALUES ('2024-01-02', 'a', 7, 'x'), ('2024-01-04 12:40', 'b', 8, 'yy'), ('2024-01-12', 'c', 9, 'z')");
    db.change("UPDATE events SET note = 'changed', v = v + 1 WHERE ts IN ('2024-01-04 12:30', '2024-01-08')");
    force(db, "hourly");
    WIDTHS
        .iter()
        .for_each(|(name, _)| db.expect(&format!("SELECT * FROM strata.verify('{name}')"), ""));
}

#[test]
fn a_new_column_is_exact_at_once_on_every_level() {
    for mut db in [ladder(), partitioned_ladder()] {
        db.run(&insert_at("2024-01-03", "late", 5));
        must_have(&mut db, "k, count(*), sum(v), max(v), avg(length(note))", ", 2");
        db.change(&add("Mean \"length\"", "avg(length(events.note)) -- of notes"));
        churn(&mut db);
        db.expect("SELECT count(\"Mean \"\"length\"\"\") FROM weekly", "5");
        must_have(&mut db, "k, count(*), sum(v), max(v), avg(length(note)), v % 2", ", 2, 7");
        db.change(&add("parity", "v % 2"));
        churn(&mut db);
    }
}

#[test]
fn below_the_horizon_a_new_column_is_null_and_never_partial() {
    let mut db = ladder();
    db.run("SELECT strata.add_state_view('states', 'daily')");
    db.change(&expire("events", "2024-01-04 12:25"));
    db.run("SELECT strata.compress('hourly', now())");
    let columns = "k, count(*), sum(v), max(v), CASE WHEN @ >= '2024-01-04 12:25' THEN count(note) END, CASE WHEN @ >= '2024-01-04 12:25' THEN avg(v) END";
    must_have(&mut db, columns, ", 2");
    db.change(&format!("{}; {}", add("notes", "count(note)"), add("mean", "avg(v)")));
    churn(&mut db);
    db.expect(
        "SELECT min(bucket) FROM states WHERE notes IS NOT NULL OR mean IS NOT NULL",
        "2024-01-05 00:00:00+00",
    );
    db.change(&expire("events", "2024-01-09 03:00"));
    churn(&mut db);
    must_have(
        &mut db,
        &format!("{columns}, CASE WHEN ts >= '2024-01-09 03:00' THEN v > 25 END"),
        ", 2, 8",
    );
    db.change(&add("is_high", "v > 25"));
    churn(&mut db);
}

#[test]
fn dropping_a_column_keeps_the_rest_of_the_history() {
    let mut db = ladder();
    must_have(&mut db, "k, count(*), sum(v), max(v), avg(v)", ", 2");
    db.change(&add("mean", "avg(v)"));
    db.change(&expire("events", "2024-01-04 12:25"));
    db.run(&format!(
        "SELECT strata.compress('hourly', now()); {}",
        insert_at("2024-01-03", "late", 5)
    ));
    must_have(&mut db, "k, count(*), max(v), avg(v)", ", 2");
    db.change(&remove("total"));
    churn(&mut db);
    db.run("SELECT strata.compress('daily', now())");
    must_have(&mut db, "count(*), max(v), avg(v)", "");
    db.change(&remove("k"));
    churn(&mut db);
    must_have(&mut db, "avg(v), CASE WHEN @ >= '2024-01-04 12:25' THEN min(v) END", "");
    db.change(&format!("{}; {}; {}", remove("n"), remove("top"), add("n", "min(v)")));
    churn(&mut db);
}

#[test]
fn a_level_with_fewer_keys_does_not_get_a_new_one() {
    let mut db = hourly();
    let totals = "SELECT time_bucket('1 day', ts), count(*), sum(v), max(v) FROM events GROUP BY 1";
    level(&mut db, "totals", "hourly", "'1 day', '{}'", totals);
    db.must_equal("hourly", &HOURLY.replace(" FROM", ", note FROM").replace("1, 2", "1, 2, 6"));
    db.change(&add("note", "note"));
    db.must_equal(
        "hourly",
        &HOURLY.replace(" FROM", ", note, min(v) FROM").replace("1, 2", "1, 2, 6"),
    );
    db.must_equal("totals", &totals.replace(" FROM", ", min(v) FROM"));
    db.change(&add("least", "min(v)"));
    db.change("UPDATE events SET note = 'x' WHERE v = 3");
}

#[test]
fn rights_comments_indexes_and_readers_outlive_a_dropped_column() {
    let mut db = hourly();
    let role = db.new_role();
    stack(&mut db, "stacked", "hourly", "time_bucket('1 day', ts)");
    db.run(&format!(
        "{}; {}; GRANT SELECT (bucket, last) ON hourly TO {role}; COMMENT ON COLUMN hourly.last IS 'kept'; CREATE INDEX by_top ON hourly (top);
         CREATE VIEW report WITH (security_barrier) AS SELECT max(last) FROM hourly; SELECT strata.add_state_view('states', 'hourly');
         ALTER VIEW states RENAME last TO renamed; SELECT add_retention_policy('hourly', '100 years')",
        add("first", "min(id)"),
        add("last", "max(id)")
    ));
    db.expect_error(&remove("total"), "2BP01", "rollup public.stacked");
    db.expect_error(&remove("last"), "2BP01", "view public.report");
    db.run("CREATE VIEW by_position AS SELECT g FROM hourly AS aliased (a, b, c, d, e, f, g)");
    assert!(db.try_rows(&remove("first")).is_err());
    db.must_equal("hourly", &HOURLY.replace(" FROM", ", max(id) FROM"));
    db.change(&format!("DROP VIEW by_position; {}", remove("first")));
    db.change(&insert_at("2024-01-03", "a", 5));
    db.expect(
        "SELECT max(renamed), (TABLE report), col_description('hourly'::regclass, 6) FROM states",
        "1441|1441|kept",
    );
    db.expect(
        "SELECT reloptions FROM pg_class WHERE relname = 'report'",
        "{security_barrier=true}",
    );
    db.expect("SELECT rollup FROM strata.jobs WHERE kind = 'retention'", "hourly");
    db.expect(&format!("DROP INDEX by_top; SET ROLE {role}; SELECT max(last) FROM hourly"), "1441");
    db.run("RESET ROLE; DROP TABLE events CASCADE");
    db.expect("SELECT relname FROM pg_class WHERE relname ~ '^strata_replaced|^(storage|live|late|segments|remains)_'", "");
}

#[test]
fn a_rollup_can_stop_and_start_being_mergeable() {
    let mut db = hourly();
    db.must_equal("hourly", &HOURLY.replace(" FROM", ", count(DISTINCT v) FROM"));
    db.change(&add("kinds", "count(DISTINCT v)"));
    assert!(db.notices().contains("not mergeable"));
    db.change(&insert_at("2024-01-03", "a", 5));
    db.must_equal("hourly", "SELECT time_bucket('1 hour', ts), count(*), sum(v), max(v), count(DISTINCT v) FROM events GROUP BY 1");
    db.change(&remove("k"));
    db.must_equal(
        "hourly",
        "SELECT time_bucket('1 hour', ts), count(*), sum(v), max(v) FROM events GROUP BY 1",
    );
    db.change(&remove("kinds"));
    assert_eq!(db.status("hourly", "mergeable"), "t");
    db.change(&insert_at("2024-01-03", "a", 5));
}

#[test]
fn joins_having_and_unselected_keys_stay_as_they_were() {
    let mut db = events();
    db.run("CREATE TABLE names (k text, name text, weight integer); INSERT INTO names VALUES ('a', 'x', 2), ('b', 'y', 3)");
    let query = "SELECT time_bucket('1 day', ts), avg(v) FROM events AS e LEFT JOIN names AS n USING (k) WHERE v > 2 GROUP BY 1, name HAVING sum(v) > 850";
    db.rollup("hourly", query);
    db.run("UPDATE names SET name = 'z' WHERE k = 'a'");
    db.must_equal("hourly", &query.replace(" FROM", ", sum(e.v * n.weight), max(k) FROM"));
    db.change(&format!("{}; {}", add("weighted", "sum(e.v * n.weight)"), add("key", "max(k)")));
    db.change("UPDATE names SET weight = 10");
    db.run("UPDATE names SET name = 'w' WHERE k = 'a'");
    db.must_equal("hourly", &query.replace("avg(v)", "sum(e.v * n.weight), max(k)"));
    db.change(&remove("avg"));
}

#[test]
fn an_old_snapshot_reads_the_new_column_exactly() {
    let mut db = hourly();
    db.run(&insert_at("2024-01-03", "late", 5));
    db.must_equal("hourly", &HOURLY.replace(" FROM", ", min(id) FROM"));
    let mut old = db.another();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.change(&format!("{}; DELETE FROM events WHERE v < 9", add("least", "min(id)")));
    old.check();
}

#[test]
fn bad_columns_change_nothing() {
    let mut db = ladder();
    for (expression, code, words) in [
        ("sum(missing)", "42703", "missing"),
        ("1) FROM archive WHERE (true", "42601", "syntax"),
        ("1 FROM archive", "42601", "one expression"),
        ("1; DROP TABLE archive", "42601", "one expression"),
        ("*", "42601", "one expression"),
        ("", "42601", "one expression"),
        ("sum(v) + v", "42803", "GROUP BY"),
        ("sum(random())", "0A000", "immutable"),
        ("(SELECT 1)", "0A000", "subquery"),
        ("rank() OVER ()", "0A000", "window"),
        ("generate_series(1, 2)", "0A000", "set-returning"),
        ("count(DISTINCT v)", "0A000", "uniq"),
    ] {
        db.expect_error(&add("extra", expression), code, words);
    }
    db.expect_error(&add("n", "min(v)"), "42701", "already exists");
    db.expect_error(&add("", "min(v)"), "22023", "name");
    db.expect_error(
        "SELECT strata.add_column('daily', 'least', 'min(v)')",
        "0A000",
        "public.hourly",
    );
    db.expect_error(&remove("missing"), "42703", "missing");
    db.expect_error(&remove("bucket"), "0A000", "bucket");
    db.expect_error(
        &format!("{}; {}", add("labelled", "k || sum(v)"), remove("k")),
        "2BP01",
        "column labelled",
    );
    churn(&mut db);
}

#[test]
fn literals_and_domains_can_be_added() {
    let mut db = hourly();
    db.run("CREATE DOMAIN required AS integer NOT NULL; ALTER TABLE events ADD extra required DEFAULT 1");
    db.run(&format!(
        "{}; {}; {}",
        add("extra", "extra"),
        expire("events", "2024-01-10"),
        add("label", "'x'")
    ));
    db.expect(
        "SELECT sum(n), count(extra) = count(*), sum(n) FILTER (WHERE label = 'x') FROM hourly",
        "1440|t|144",
    );
}

#[test]
fn a_rollup_above_follows_one_that_starts_over() {
    let mut db = hourly();
    stack(&mut db, "stacked", "hourly", "time_bucket('1 day', ts)");
    db.forget_oracle("hourly");
    db.run(&add("kinds", "count(DISTINCT v)"));
    db.change("DELETE FROM events WHERE ts > '2024-01-05'");
}

#[test]
fn a_new_average_survives_a_row_with_no_value_before_its_bucket_is_computed() {
    let mut db = hourly();
    db.run("SELECT strata.add_level('monthly', 'hourly', '1 month'); SELECT strata.add_column('hourly', 'mean', 'avg(v)')");
    db.run("INSERT INTO events (ts, k) VALUES ('2024-01-20', 'a')");
    db.run("CALL refresh_continuous_aggregate('hourly', '2024-01-15', NULL)");
    db.expect(
        "SELECT watermark FROM strata.rollups WHERE rollup = 'monthly'::regclass",
        "2024-01-20 00:00:00.000001+00",
    );
    db.expect("SELECT count(*) FROM strata.verify('monthly')", "0");
}

#[test]
fn a_value_is_not_computed_from_states_that_are_about_to_be_replaced() {
    let mut db = strata_server_tests::database();
    db.run(
        "CREATE TABLE t (at integer, v integer); INSERT INTO t VALUES (1, 5), (11, 1), (500, 1)",
    );
    let query = "SELECT time_bucket(10, at) AS bucket, 100 / sum(v) AS share FROM t GROUP BY 1";
    db.rollup("tens", query);
    level(&mut db, "hundreds", "tens", "100", &query.replace("(10,", "(100,"));
    db.change("UPDATE t SET v = 50 WHERE at = 1; INSERT INTO t VALUES (21, -6)");
}
