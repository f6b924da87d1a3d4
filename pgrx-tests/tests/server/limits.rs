//! Ceilings, their errors, and the log.

use std::sync::Arc;
use strata_server_tests::{Server, Session, database, database_on, start_server};

const MB: u64 = 1 << 20;
/// It would hold 400 MB.
const GREEDY: &str = "SELECT cardinality(array_agg(repeat(pad, 20))) FROM big";
const PARALLEL: &str = "SET max_parallel_workers_per_gather = 2; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
    SET min_parallel_table_scan_size = 0";

fn with_big(mut db: Session) -> Session {
    db.run(
        "CREATE TABLE big AS SELECT n, lpad(n::text, 100) AS pad FROM generate_series(1, 200000) AS n;
         ANALYZE big; GRANT SELECT ON big TO PUBLIC; SET max_parallel_workers_per_gather = 0; SET jit = off",
    );
    db
}

/// The log and the server's total are the whole server's, and a shared ceiling has every session measured.
fn own_server() -> Arc<Server> {
    start_server(&["strata.worker = off"])
}

fn last_logged(db: &mut Session, columns: &str) -> String {
    db.value(&format!(
        "SELECT {columns} FROM strata.query_log WHERE database = current_database() AND query !~ 'query_log' ORDER BY started_at DESC LIMIT 1"
    ))
}

fn failure(db: &mut Session, sql: &str) -> String {
    let error = db.try_rows(sql).expect_err(sql);
    assert_eq!(error.code().code(), "53200", "{error}");
    error.to_string()
}

/// Leaves about that much in an open cursor.
fn hold(db: &mut Session, megabytes: u32) {
    db.run(&format!(
        "BEGIN; SET LOCAL work_mem = '1GB';
         DECLARE held CURSOR FOR SELECT repeat(pad, 10) FROM big WHERE n <= {megabytes} * 1000 ORDER BY 1; MOVE 1 IN held"
    ));
}

#[test]
fn whatever_grows_is_stopped_and_named() {
    let mut db = with_big(database());
    db.run("SET strata.max_query_memory = '32MB'");
    for (query, words) in [
        (GREEDY, "Aggregate (array_agg)"),
        ("SELECT length(string_agg(repeat(pad, 20), '')) FROM big", "string_agg"),
        (
            "SELECT cardinality(array_agg(pad || repeat('x', 200) ORDER BY pad || repeat('x', 200))) FROM big",
            "array_agg",
        ),
        ("SELECT uniq_exact(repeat(pad, 5)) FROM big", "use uniq"),
        ("SELECT n % 10, cardinality(array_agg(repeat(pad, 20))) FROM big GROUP BY 1", "array_agg"),
        (
            "WITH RECURSIVE up (n, pad) AS (SELECT 1, '' UNION SELECT n + 1, repeat('x', 999) FROM up) SELECT count(*) FROM up",
            "Recursive Union",
        ),
        (
            "DO $$ DECLARE kept text[]; BEGIN LOOP kept := kept || repeat('x', 9999); END LOOP; END $$",
            "functions and expressions",
        ),
        (&format!("CREATE TABLE copied AS {GREEDY}"), "array_agg"),
        (&format!("PREPARE greedy AS {GREEDY}; EXECUTE greedy"), "array_agg"),
        (&format!("EXPLAIN ANALYZE {GREEDY}"), "array_agg"),
        (
            "PREPARE given (text) AS SELECT length($1); EXECUTE given (repeat('x', 500000000))",
            "functions and expressions",
        ),
    ] {
        let error = failure(&mut db, query);
        assert!(
            error.contains("strata.max_query_memory (32 MB)") && error.contains(words),
            "{query}\n{error}"
        );
        let peak: u64 = last_logged(&mut db, "peak_memory").parse().unwrap();
        assert!(peak > 32 * MB && peak < 200 * MB, "{query}: {peak}");
    }
    db.expect("SELECT count(*) FROM big", "200000");
    db.expect(
        "SELECT count(*) FROM strata.memory_usage WHERE pid = pg_backend_pid() AND memory < 1e6",
        "1",
    );
}

#[test]
fn a_handler_inside_the_statement_sees_the_sqlstate() {
    let mut db = with_big(database());
    db.run("SET strata.max_query_memory = '16MB'");
    db.run(&format!(
        "DO $$ BEGIN FOR turn IN 1..3 LOOP BEGIN EXECUTE '{GREEDY}'; EXCEPTION WHEN out_of_memory THEN RAISE NOTICE 'caught'; END; END LOOP; END $$"
    ));
    assert_eq!(db.notices().matches("caught").count(), 3);
    assert_eq!(last_logged(&mut db, "error ~ 'max_query_memory'"), "t");

    // One that catches it and goes on is cancelled.
    let ignoring = |work: &str| {
        format!(
            "DO $$ DECLARE kept text[]; BEGIN FOR turn IN 1..5000 LOOP BEGIN {work}; EXCEPTION WHEN OTHERS THEN END; END LOOP; END $$"
        )
    };
    let error = db
        .try_rows(&ignoring("kept[turn] := repeat('x', 99999); PERFORM FROM big LIMIT 100"))
        .unwrap_err();
    // The first error can fall outside the handler.
    assert!(
        ["57014", "53200"].contains(&error.code().code())
            && error.message().contains("max_query_memory"),
        "{error}"
    );
    db.run("SET strata.max_rows_to_read = 100");
    db.expect_error(&ignoring("PERFORM FROM big LIMIT 10"), "57014", "max_rows_to_read");
}

#[test]
fn other_errors_pass_unchanged() {
    let mut db = with_big(database());
    db.run("SET strata.max_query_memory = '1GB'; SET strata.log_min_memory = '8MB'");
    let error =
        db.try_rows("DO $$ BEGIN RAISE 'mine' USING ERRCODE = 'ZZ123'; END $$").unwrap_err();
    assert!(error.code().code() == "ZZ123" && error.where_().is_some());
    db.expect_error(
        "SELECT cardinality(array_agg(pad || 1 / (n - 200000))) FROM big",
        "22012",
        "division",
    );
    assert_eq!(
        last_logged(&mut db, "error, largest_node, rows_read"),
        "division by zero|Aggregate (array_agg)|200000"
    );
    db.run("SET statement_timeout = 50");
    db.expect_error("SELECT pg_sleep(60)", "57014", "statement timeout");
}

#[test]
fn plans_spill_under_a_ceiling_whatever_work_mem_is() {
    let mut db = with_big(database());
    db.run("SET work_mem = '1GB'; SET maintenance_work_mem = '1GB'; SET strata.max_query_memory = '16MB'; SET strata.log_min_memory = 0");
    for (off, query) in [
        ("sort", "SELECT count(*) FROM (SELECT pad FROM big GROUP BY 1) AS groups"),
        ("mergejoin", "SELECT count(*) FROM big JOIN big AS other USING (pad)"),
        (
            "hashagg",
            "SELECT count(*) FROM (SELECT * FROM big ORDER BY pad DESC OFFSET 0) AS sorted",
        ),
        (
            "hashagg",
            "SELECT least(count(DISTINCT n), count(DISTINCT n + 1), count(DISTINCT n + 2), count(DISTINCT n + 3), count(DISTINCT n + 4)) FROM big",
        ),
        ("hashagg", "WITH kept AS MATERIALIZED (TABLE big) SELECT count(pad) FROM kept"),
    ] {
        db.expect(&format!("SET LOCAL enable_{off} = off; {query}"), "200000");
        assert_eq!(
            last_logged(&mut db, "spilled_bytes > 1e6, peak_memory <= 16 << 20, error"),
            "t|t|",
            "{query}"
        );
    }
    db.run("CREATE INDEX ON big (pad)");
    db.expect(
        "SELECT current_setting('work_mem'), current_setting('maintenance_work_mem')",
        "1GB|1GB",
    );
}

#[test]
fn parallel_workers_count_toward_their_statement() {
    let mut db = with_big(database_on(&own_server()));
    db.run(PARALLEL);
    db.run("SET parallel_leader_participation = off; SET strata.max_query_memory = '32MB'");
    let error = failure(&mut db, "SELECT uniq_exact(repeat(pad, 5)) FROM big");
    assert!(
        error.contains("parallel worker") && error.contains("fewer parallel workers"),
        "{error}"
    );
    assert_eq!(
        last_logged(&mut db, "largest_node, peak_memory > 32 << 20"),
        "Aggregate (uniq_exact)|t"
    );

    // Its table is in shared memory.
    db.run("RESET strata.max_query_memory; SET strata.max_user_memory = '16MB'; SET work_mem = '1GB'; SET enable_mergejoin = off");
    let error = failure(&mut db, "SELECT count(*) FROM big JOIN big AS other USING (pad)");
    assert!(
        error.contains("Parallel Hash Join (build side: ") && error.contains("so that it spills"),
        "{error}"
    );

    db.run("RESET strata.max_user_memory; SET strata.max_rows_to_read = 150000");
    db.expect_error("SELECT count(*) FROM big WHERE n < 0", "54000", "max_rows_to_read (150000)");
    db.run("SET strata.max_rows_to_read = 200000; SET strata.log_min_memory = 0; SELECT count(*) FROM big");
    assert_eq!(last_logged(&mut db, "rows_read"), "200000");
    db.run("SET work_mem = '4MB'; SELECT count(*) FROM (SELECT * FROM big ORDER BY pad OFFSET 0) AS sorted");
    assert_eq!(last_logged(&mut db, "largest_node, spilled_bytes > 1e7"), "Sort|t");
}

#[test]
fn rows_count_as_they_are_scanned() {
    let mut db = with_big(database());
    db.run("CREATE INDEX ON big (n); SET strata.max_rows_to_read = 1000");
    db.expect("SELECT count(*) FROM big WHERE n <= 1000", "1000");
    db.expect("SELECT count(*) FROM (TABLE big LIMIT 10) AS some_rows", "10");
    for query in [
        "SELECT count(*) FROM big WHERE n <= 1001",
        "SELECT FROM big WHERE pad = ''",
        "UPDATE big SET pad = '' WHERE pad = ''",
        "DO $$ BEGIN FOR turn IN 1..11 LOOP PERFORM FROM big WHERE n <= 100; END LOOP; END $$",
        "BEGIN; DECLARE few CURSOR FOR TABLE big; MOVE 600 IN few; MOVE 600 IN few",
    ] {
        db.expect_error(query, "54000", "read 1001 rows");
    }
    db.run(
        "ROLLBACK; CREATE TABLE parts (n integer) PARTITION BY LIST (n); CREATE TABLE one PARTITION OF parts FOR VALUES IN (1);
         CREATE TABLE others PARTITION OF parts DEFAULT; INSERT INTO parts VALUES (1), (2); SET strata.log_min_memory = 0;
         SELECT FROM parts WHERE n NOT IN (SELECT n FROM big LIMIT 100)",
    );
    assert_eq!(last_logged(&mut db, "rows_read"), "202");
    db.expect("SET strata.max_rows_to_read = 1e10; SHOW strata.max_rows_to_read", "10000000000");
}

#[test]
fn only_the_privileged_change_a_limit_or_see_the_statements_of_others() {
    let mut db = with_big(database());
    let (role, other) = (db.new_role(), db.new_role());
    db.run(&format!(
        "ALTER ROLE {role} LOGIN; ALTER ROLE {role} SET strata.max_query_memory = '16MB'"
    ));
    let mut own = db.log_in_as(&role);
    for setting in [
        "max_query_memory",
        "max_user_memory",
        "max_server_memory",
        "max_rows_to_read",
        "refresh_memory",
        "log_min_memory",
    ] {
        own.expect_error(&format!("SET strata.{setting} = 0"), "42501", "permission denied");
    }
    own.run(&format!("RESET ALL; DISCARD PLANS; ALTER ROLE {role} RESET ALL"));
    failure(&mut db.log_in_as(&role), GREEDY);
    let count = format!("SELECT count(*) FROM strata.query_log WHERE role = '{role}'");
    own.expect(&count, "1");
    db.expect(&format!("SET ROLE {other}; {count}"), "0");
    db.expect(
        &format!("RESET ROLE; GRANT pg_read_all_stats TO {other}; SET ROLE {other}; {count}"),
        "1",
    );
    db.run(&format!("RESET ROLE; GRANT SET ON PARAMETER strata.max_query_memory TO {role}"));
    own.run("SET strata.max_query_memory = 0");
}

#[test]
fn shared_ceilings_say_how_many_share_and_outlive_any_end() {
    let mut db = with_big(database_on(&own_server()));
    let modest = "SELECT cardinality(array_agg(repeat(pad, 10))) FROM big WHERE n <= 18000";
    let role = db.new_role();
    db.run(&format!(
        "ALTER ROLE {role} LOGIN; ALTER ROLE {role} SET strata.max_user_memory = '80MB';
         ALTER ROLE {role} SET max_parallel_workers_per_gather = 0"
    ));
    let (mut first, mut second) = (db.log_in_as(&role), db.log_in_as(&role));
    hold(&mut first, 65);
    let error = failure(&mut second, modest);
    assert!(
        error.contains(&format!("2 statements of role \"{role}\""))
            && error.contains("First, run fewer statements at once"),
        "{error}"
    );
    db.run(modest);

    db.run("SET strata.max_server_memory = '80MB'");
    assert!(failure(&mut db, modest).contains("2 statements on this server"));
    db.expect("SELECT count(*) FROM big", "200000");
    let total = "SELECT sum(memory) < 1e6 FROM strata.memory_usage";
    db.expect(total, "f");
    first.expect_error("SELECT 1 / 0", "22012", "");
    first.run("ROLLBACK");
    db.expect(total, "t");

    first.run("SET work_mem = '1GB'; DECLARE kept CURSOR WITH HOLD FOR TABLE big");
    db.expect(total, "f");
    first.run("CLOSE kept");
    db.expect(total, "t");

    for ending in ["cancel", "terminate"] {
        let mut victim = db.another();
        let pid = victim.value("SELECT pg_backend_pid()");
        let running = std::thread::spawn(move || {
            victim
                .client
                .batch_execute("SELECT cardinality(array_agg(pad)), pg_sleep(100) FROM big")
                .unwrap_err();
            victim
        });
        db.wait_for(&format!("SELECT memory > 2e7 AND query ~ 'array_agg' FROM strata.memory_usage WHERE pid = {pid}"), "t");
        db.run(&format!("SELECT pg_{ending}_backend({pid})"));
        let _still_connected = running.join().unwrap();
        db.wait_for(total, "t");
    }
    second.expect(modest, "18000");
}

#[test]
fn the_log_is_bounded_and_has_percentiles() {
    let mut db = with_big(database_on(&own_server()));
    db.run("SET strata.log_min_memory = '1MB'");
    for rows in [10, 20000, 40000, 80000] {
        db.run(&format!("SELECT cardinality(array_agg(pad)) FROM big WHERE n <= {rows}"));
    }
    db.expect("SELECT calls, failures, p50 BETWEEN 4e6 AND 1.5e7, p99 = max AND max > p50 FROM strata.query_memory WHERE query ~ 'array_agg'", "3|0|t|t");
    db.run("SET strata.log_min_memory = 0");
    db.run(&format!("{} SELECT '{}'", "SELECT 1;".repeat(1100), "é".repeat(3000)));
    db.expect("SELECT count(*), max(octet_length(query)), min(query) FILTER (WHERE length(query) < 20) FROM strata.query_log", "1024|2048|SELECT 1");
}
