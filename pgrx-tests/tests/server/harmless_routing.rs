//! A routed query has the rows, the errors and the refusals that it has with routing off.

use crate::routing::{EAGER, routed_to};
use strata_server_tests::{Session, database, output, start_server};

/// The sorted rows of the last statement, or the SQLSTATE and the message. All is rolled back.
pub fn outcome(db: &mut Session, route: &str, statements: &str) -> Result<Vec<String>, String> {
    db.run(&format!("SAVEPOINT attempt; SET LOCAL strata.route = {route}"));
    let result = db.try_rows(statements);
    db.run("ROLLBACK TO attempt");
    let mut rows =
        result.map_err(|error| format!("{} {}", error.code().code(), error.message()))?;
    rows.sort();
    Ok(rows)
}

/// Returns the rows or the error, which must be the same either way.
#[track_caller]
pub fn harmless(db: &mut Session, statements: &str) -> String {
    db.run("BEGIN");
    let (routed, plain) = (outcome(db, "on", statements), outcome(db, "off", statements));
    db.run("ROLLBACK");
    assert_eq!(routed, plain, "{statements}");
    routed.map_or_else(|error| error, |rows| rows.join("\n"))
}

#[track_caller]
fn gives(db: &mut Session, query: &str, rollup: &str, expected: &str) {
    let reasons = |db: &mut Session| {
        db.try_rows(&format!("SELECT reason FROM strata.explain_routing($q${query}$q$)"))
    };
    assert_eq!(routed_to(db, query), rollup, "{query}\n{:?}", reasons(db));
    assert_eq!(harmless(db, query), expected, "{query}");
}

fn create_hits(db: &mut Session) {
    db.run(EAGER);
    db.run(
        "CREATE TABLE hits (at timestamptz NOT NULL, k text, code text, v integer); CREATE INDEX ON hits (at);
         INSERT INTO hits SELECT timestamptz '2024-01-01' + n * interval '1 minute', 'a', '200', 1 FROM generate_series(1, 5000) AS n",
    );
}

fn hits(columns: &str, rest: &str) -> Session {
    let mut db = database();
    create_hits(&mut db);
    db.rollup("r", &format!("SELECT time_bucket('1 hour', at), {columns} FROM hits {rest}"));
    db
}

#[test]
fn a_rule_that_aggregates_another_table_reads_that_table() {
    let mut db = hits("sum(v)", "GROUP BY 1");
    db.run(
        "CREATE TABLE other (a integer, b integer, c integer, amount integer); INSERT INTO other (amount) VALUES (10), (20);
         CREATE TABLE log (n bigint, total bigint);
         CREATE RULE note AS ON INSERT TO hits DO ALSO (
             INSERT INTO log SELECT count(*), sum(amount) FROM other;
             INSERT INTO log SELECT count(*), 0 FROM generate_series(1, 3);
             INSERT INTO log SELECT count(*), sum(v) FROM hits)",
    );
    let logged = harmless(&mut db, "INSERT INTO hits VALUES (now(), 'a', '', 7); TABLE log");
    assert_eq!(logged, "2|30\n3|0\n5001|5007");
}

#[test]
fn the_reader_needs_the_right_to_execute_what_is_stored() {
    let mut db = database();
    create_hits(&mut db);
    let (reader, group) = (db.new_role(), db.new_role());
    db.run(&format!(
        "CREATE FUNCTION unmask(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN reverse($1); END';
         REVOKE EXECUTE ON FUNCTION unmask, avg(integer) FROM PUBLIC; GRANT EXECUTE ON FUNCTION unmask, avg(integer) TO {group};
         GRANT SELECT ON hits TO {reader}; GRANT {group} TO {reader}"
    ));
    db.rollup(
        "r",
        "SELECT time_bucket('1 hour', at), unmask(code), avg(v) FROM hits GROUP BY 1, 2",
    );
    let queries =
        ["SELECT unmask(code), count(*) FROM hits GROUP BY 1", "SELECT avg(v)::integer FROM hits"];
    db.run(&format!("SET ROLE {reader}; PREPARE a AS {}; PREPARE b AS {}", queries[0], queries[1]));
    assert_eq!(routed_to(&mut db, "EXECUTE a") + &routed_to(&mut db, "EXECUTE b"), "rr");
    db.another().run(&format!("REVOKE {group} FROM {reader}"));
    for query in ["EXECUTE a", "EXECUTE b", queries[0], queries[1]] {
        db.expect_error(query, "42501", "permission denied for");
    }
    gives(&mut db, "SELECT sum(v) FROM hits", "r", "5000");

    db.run(&format!("RESET ROLE; REVOKE EXECUTE ON FUNCTION strata_internal.merge_count FROM PUBLIC; SET ROLE {reader}"));
    gives(&mut db, "SELECT sum(v) FROM hits", "", "5000");
}

#[test]
fn a_row_that_the_rollup_fails_on_fails_only_the_queries_that_compute_the_same() {
    let mut db = hits("k, code::integer, sum(10 / v) AS tenths", "GROUP BY 1, 2, 3");
    db.run("INSERT INTO hits VALUES ('2024-01-02', 'b', 'secret', 0), ('2025-01-01', 'b', 'secret', 0)");
    let (bad_code, by_zero) =
        ("22P02 invalid input syntax for type integer: \"secret\"", "22012 division by zero");
    for (query, rollup, expected) in [
        ("SELECT count(*) FROM hits", "r", "5002"),
        ("SELECT k, count(*) FROM hits GROUP BY 1", "r", "a|5000\nb|2"),
        ("SELECT code::integer, count(*) FROM hits GROUP BY 1", "r", bad_code),
        ("SELECT code::integer, count(*) FROM hits WHERE k = 'a' GROUP BY 1", "r", "200|5000"),
        ("SELECT code::integer FROM hits WHERE k::name::char = 'a' GROUP BY 1", "r", "200"),
        ("SELECT sum(10 / v) FROM hits", "r", by_zero),
        (
            "SELECT * FROM (SELECT k, sum(10 / v) FROM hits GROUP BY 1) AS q WHERE k = 'a'",
            "r",
            "a|50000",
        ),
        ("SELECT n FROM (SELECT count(*) AS n, sum(10 / v) FROM hits) AS q", "r", "5002"),
        ("SELECT sum(10 / v) FILTER (WHERE k = 'a') FROM hits", "", "50000"),
        ("SELECT max(code::integer) FILTER (WHERE k = 'a') FROM hits", "", "200"),
        ("SELECT count(*) FROM hits WHERE k = 'b' OR code::integer = 200", "", "5002"),
        ("SELECT CASE WHEN k = 'a' THEN code::integer END FROM hits GROUP BY 1", "", "\n200"),
        ("SELECT 'x'::text, count(*) FROM hits WHERE k = 'none' GROUP BY 1", "r", ""),
    ] {
        gives(&mut db, query, rollup, expected);
    }
    let reader = db.new_role();
    db.run(&format!("GRANT SELECT (at) ON hits TO {reader}; SET ROLE {reader}"));
    gives(&mut db, "SELECT count(*) FROM hits", "r", "5002");
}

#[test]
fn conditions_that_guard_each_other_keep_their_order() {
    let mut db = hits("code, count(*)", "WHERE 10 / v > 0 GROUP BY 1, 2");
    db.run("INSERT INTO hits VALUES ('2024-01-02', 'a', '0', 0)");
    let query = "SELECT count(*) FROM hits WHERE";
    gives(&mut db, &format!("{query} ascii(code) > 48 AND 10 / v > 0"), "", "5000");
    gives(&mut db, &format!("{query} length(code) > 1 AND 10 / v > 0"), "r", "5000");
    gives(&mut db, &format!("{query} 10 / v > 0"), "r", "22012 division by zero");
}

#[test]
fn an_expression_of_time_fails_only_on_the_rows_that_are_there() {
    let mut db = database();
    db.run(EAGER);
    db.run("CREATE TABLE t (at bigint, k text); CREATE INDEX ON t (at); INSERT INTO t SELECT n, 'a' FROM generate_series(0, 4999) AS n");
    db.rollup("r", "SELECT time_bucket(10, at), k, count(*) FROM t GROUP BY 1, 2");
    db.run("INSERT INTO t VALUES (-9223372036854775808, 'b')");
    gives(&mut db, "SELECT count(*) FROM t", "r", "5001");
    gives(&mut db, "SELECT count(DISTINCT at / 100) FROM t", "r", "51");
    gives(
        &mut db,
        "SELECT count(DISTINCT CASE WHEN at >= 0 THEN time_bucket(100, at) END) FROM t",
        "r",
        "50",
    );
    gives(&mut db, "SELECT at / 0 FROM t WHERE k = 'none' GROUP BY 1", "", "");
    gives(
        &mut db,
        "SELECT count(*) FROM t WHERE CASE WHEN false THEN at > 1 / 0 ELSE true END",
        "",
        "5001",
    );
    db.run("SET plan_cache_mode = force_generic_plan; PREPARE q (bigint, text) AS SELECT at / $1 FROM t WHERE k = $2 OR k IS NULL GROUP BY 1");
    db.run(
        "PREPARE lazy (bigint, text) AS SELECT at / $1 FROM t WHERE md5(k)::name = $2 GROUP BY 1",
    );
    gives(&mut db, "EXECUTE q (5000, 'a')", "r", "0");
    gives(&mut db, "EXECUTE q (0, 'none')", "", "");
    gives(&mut db, "EXECUTE lazy (0, 'none')", "", "");
    gives(&mut db, "EXECUTE q (0, 'a')", "", "22012 division by zero");
}

#[test]
fn only_a_trusted_owner_answers_for_others() {
    let mut db = hits("sum(v) AS total", "GROUP BY 1");
    let (analyst, storage) = (db.new_role(), db.status("r", "storage"));
    db.run(&format!("GRANT SELECT ON hits TO {analyst}; ALTER MATERIALIZED VIEW r OWNER TO {analyst}; SET ROLE {analyst}"));
    db.run("PREPARE q AS SELECT sum(v) FROM hits");
    assert_eq!(routed_to(&mut db, "EXECUTE q"), "r");
    db.run(&format!("BEGIN; DECLARE c CURSOR FOR SELECT sum(v) FROM hits; RESET ROLE; SAVEPOINT s; UPDATE {storage} SET total = 0"));
    db.expect("EXECUTE q", "5000");
    db.expect("FETCH c", "5000");
    db.run("COMMIT");
    gives(&mut db, "SELECT sum(v) FROM hits", "", "5000");
    db.run(&format!("UPDATE {storage} SET total = 60; ALTER TABLE hits OWNER TO {analyst}"));
    assert_eq!(routed_to(&mut db, "EXECUTE q"), "r");
}

#[test]
fn the_table_answers_when_the_owner_loses_a_right() {
    for loss in [
        "REVOKE USAGE ON SCHEMA public FROM PUBLIC",
        "REVOKE SELECT ON hits FROM @",
        "REVOKE SELECT ON strata_internal.storage_1 FROM @",
        "ALTER TABLE hits OWNER TO postgres; GRANT SELECT ON hits TO @",
    ] {
        let mut db = hits("sum(v)", "GROUP BY 1");
        let owner = db.new_role();
        db.run(&format!("ALTER TABLE hits OWNER TO {owner}; ALTER MATERIALIZED VIEW r OWNER TO {owner}; PREPARE q AS SELECT sum(v) FROM hits"));
        assert_eq!(routed_to(&mut db, "EXECUTE q"), "r");
        db.another().run(&format!(
            "{}; INSERT INTO hits (at, v) VALUES ('2024-01-02', 1)",
            loss.replace('@', &owner)
        ));
        db.expect("EXECUTE q", "5001");
        gives(&mut db, "SELECT sum(v) FROM hits", "", "5001");
    }
}

#[test]
fn row_security_is_the_querys_own() {
    let mut db = hits("k, sum(v)", "GROUP BY 1, 2");
    let (owner, reader) = (db.new_role(), db.new_role());
    db.run(&format!(
        "ALTER ROLE {owner} SUPERUSER; ALTER MATERIALIZED VIEW r OWNER TO {owner}; ALTER TABLE hits ENABLE ROW LEVEL SECURITY;
         CREATE VIEW total AS SELECT sum(v) FROM hits; GRANT SELECT ON total, hits TO {reader};
         INSERT INTO hits (at, v) VALUES ('2024-01-02', 1); SET ROLE {reader}"
    ));
    gives(&mut db, "TABLE total", "r", "5001");
    gives(&mut db, "SELECT count(*) FROM hits", "", "0");
    db.run("RESET ROLE; BEGIN; DECLARE c CURSOR FOR TABLE total");
    db.run(&format!("ALTER ROLE {owner} NOSUPERUSER"));
    db.expect("FETCH c", "5001");
}

#[test]
fn a_deep_query_runs_as_it_would() {
    let mut db = hits("k, sum(v)", "GROUP BY 1, 2");
    let chain = |start: &str, terms: usize| format!("{start}{}", " + 1".repeat(terms));
    gives(&mut db, &format!("SELECT {} FROM hits", chain("sum(v)", 50)), "r", "5050");
    gives(&mut db, &format!("SELECT {} FROM hits", chain("sum(v)", 3000)), "", "8000");
    let outside = format!(
        "SELECT s FROM (SELECT k, sum(v) AS s FROM hits GROUP BY 1) AS q WHERE {} > 0",
        chain("length(k)", 1500)
    );
    gives(&mut db, &outside, "r", "5000");
    let nested =
        format!("{}SELECT sum(v) FROM hits{}", "SELECT * FROM (".repeat(500), ") AS q".repeat(500));
    assert_eq!(harmless(&mut db, &nested), "5000");
    let bounds: Vec<String> =
        (0..1700).map(|n| format!("at > '2024-01-01 00:00:00.{n:04}Z'")).collect();
    gives(&mut db, &format!("SELECT sum(v) FROM hits WHERE {}", bounds.join(" OR ")), "", "5000");
    db.expect(&format!("SELECT sum(sum) FROM r WHERE {} > 0", chain("length(k)", 1500)), "5000");
}

#[test]
fn a_rollup_may_be_nested_a_thousand_deep() {
    let mut db = database();
    create_hits(&mut db);
    let query = |terms: usize| {
        format!(
            "SELECT time_bucket('1 day', at), sum(v{}) FROM hits GROUP BY 1",
            " + 1".repeat(terms)
        )
    };
    db.rollup("deep", &query(990));
    db.change("UPDATE hits SET v = 2 WHERE at < '2024-01-01 01:00'");
    gives(&mut db, "SELECT count(*) FROM hits", "deep", "5000");
    db.expect_error(
        &format!("SELECT strata.create_rollup('deeper', $${}$$)", query(3000)),
        "54001",
        "1000 deep",
    );
    db.expect_error(
        &format!("SELECT strata.add_column('deep', 'c', 'max(v{})')", " + 1".repeat(1100)),
        "54001",
        "1000 deep",
    );
}

#[test]
fn errors_have_no_backtrace_whatever_the_environment() {
    let server = start_server(&["strata.worker = off"]);
    let mut restart = server.as_server("pg_ctl").unwrap();
    restart.env("RUST_BACKTRACE", "1").args(["restart", "--wait", "--log"]);
    output(restart.arg(server.folder().join("restarted.log"))).unwrap();
    let mut db = strata_server_tests::database_on(&server);
    db.run("CREATE TEMP TABLE seen (line text); COPY seen FROM PROGRAM 'env | grep ^RUST_'");
    db.expect("TABLE seen", "RUST_BACKTRACE=1");
    let error = db.try_rows("SELECT strata.create_rollup('r', 'SELECT nothing')").unwrap_err();
    assert_eq!((error.code().code(), error.detail()), ("42703", None));
}

#[test]
fn a_key_is_spelled_as_in_one_of_the_rows_that_the_query_reads() {
    let mut db = crate::fixtures::events();
    db.run(EAGER);
    db.run("ALTER TABLE events ADD price numeric DEFAULT 1.0");
    db.rollup(
        "priced",
        "SELECT time_bucket('1 day', ts), price, count(*) FROM events GROUP BY 1, 2",
    );
    db.run("SELECT strata.add_level('weekly', 'priced', '7 days')");
    const LATER: &str =
        "SELECT price, count(*) FROM events WHERE ts > '2024-01-02 12:00' GROUP BY 1";
    db.run("UPDATE events SET price = 1.00 WHERE ts > '2024-01-02 12:00'");
    db.expect(LATER, "1.00|1223");
    db.run("REFRESH MATERIALIZED VIEW priced");
    db.expect(&format!("SELECT bool_or(used) FROM strata.explain_routing($${LATER}$$)"), "t");
    db.expect(LATER, "1.00|1223");
}
