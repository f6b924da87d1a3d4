//! Aggregating tables and streams.

use crate::fixtures::restored_copy;
use strata_server_tests::{Session, database, database_on, start_server};

const TOTALS: &str =
    "SELECT day, k, sum(n)::bigint, min(least), max(most), uniq(who) FROM sent GROUP BY 1, 2";
const SHOWN: &str = "(SELECT day, k, n, least, most, uniq_value(users) FROM stats)";

/// `stats`, and `sent`, which has each row that `send` has put into it.
fn create_stats(db: &mut Session) {
    db.run(
        "CREATE TABLE sent (day date, k text, n bigint, least integer, most text, who integer);
         CREATE TABLE stats (day date NOT NULL, gone integer, k text, n bigint DEFAULT 1, least integer, most text, users strata.uniq_partial);
         ALTER TABLE stats DROP gone",
    );
    send(db, 1, 50);
    db.run(r#"SELECT strata.create_aggregating_table('stats', '{day, k}', '{"least": "min", "most": "MAX", "*": "sum"}')"#);
    db.must_equal(SHOWN, TOTALS);
}

fn send(db: &mut Session, from: u32, to: u32) {
    db.run(&format!(
        "WITH rows AS (INSERT INTO sent SELECT date '2024-01-01' + n % 5, nullif(n % 3, 0), n, nullif(n % 7, 0), n, n % 11 FROM generate_series({from}, {to}) AS n RETURNING *)
         INSERT INTO stats SELECT day, k, n, least, most, (SELECT uniq_state(who)) FROM rows GROUP BY 1, 2, 3, 4, 5"
    ));
}

fn stats() -> Session {
    let mut db = database();
    create_stats(&mut db);
    db
}

const COUNTS: &str = "SELECT stored_rows, pending_rows FROM strata.aggregating_tables";

#[test]
fn it_shows_one_merged_row_for_each_key_at_all_times() {
    let mut db = stats();
    db.check();
    db.expect(COUNTS, "15|0");
    send(&mut db, 51, 300);
    db.expect(COUNTS, "15|250");
    db.check();
    db.expect("SET strata.batch_rows = 7; SELECT strata.merge_now('stats')", "250");
    db.expect("SELECT stored_rows, pending_rows, row_reduction, key, merge FROM strata.aggregating_tables", r#"15|0|20|{day,k}|{"n": "sum", "most": "max", "least": "min", "users": "uniq"}"#);
    db.check();
}

#[test]
fn it_takes_insert_and_copy_as_the_table_did() {
    let mut db = database();
    let role = db.new_role();
    db.run(&format!(
        "CREATE TABLE \"Odd t\" (\"k ey\" varchar(9) COLLATE \"POSIX\" PRIMARY KEY, n numeric(9, 2) NOT NULL DEFAULT 1, note text);
         GRANT SELECT, INSERT ON \"Odd t\" TO {role}; COMMENT ON TABLE \"Odd t\" IS 'kept';
         SELECT strata.create_aggregating_table('\"Odd t\"', '{{k ey}}', '{{\"n\": \"sum\", \"note\": \"any\"}}'); SET ROLE {role}"
    ));
    db.expect("INSERT INTO \"Odd t\" VALUES ('a') RETURNING *", "a|1.00|");
    let mut copy = db.client.copy_in("COPY \"Odd t\" (\"k ey\", note) FROM STDIN").unwrap();
    std::io::Write::write_all(
        &mut copy,
        format!("a\t{}\nb\t\\N\n", "long ".repeat(100_000)).as_bytes(),
    )
    .unwrap();
    assert_eq!(copy.finish().unwrap(), 2);
    db.expect_error("INSERT INTO \"Odd t\" VALUES ('a', NULL)", "23502", "\"n\"");
    db.expect_error("SELECT strata.merge_now('\"Odd t\"')", "42501", "owner");
    db.expect_error("TRUNCATE \"Odd t\"", "42501", "TRUNCATE");
    db.run("RESET ROLE; SET session_replication_role = replica; INSERT INTO \"Odd t\" VALUES ('b'); SELECT strata.merge_now('\"Odd t\"')");
    db.expect("SELECT \"k ey\", n, length(note), obj_description('\"Odd t\"'::regclass) FROM \"Odd t\" ORDER BY 1", "a|2.00|500000|kept\nb|2.00||kept");
    db.expect("SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '\"Odd t\"'::regclass ORDER BY attnum", "character varying(9)\nnumeric(9,2)\ntext");
}

#[test]
fn writers_of_one_key_wait_neither_for_each_other_nor_for_a_merge() {
    let mut db = stats();
    let (mut other, mut merging) = (db.another(), db.another());
    send(&mut db, 1, 9);
    merging.run("BEGIN; SELECT strata.merge_now('stats')");
    for session in [&mut db, &mut other] {
        session.run("BEGIN; SET LOCAL lock_timeout = 1");
        send(session, 1, 9);
        session.check();
    }
    for session in [&mut merging, &mut db, &mut other] {
        session.run("COMMIT");
        session.check();
    }
}

#[test]
fn a_merge_in_an_old_snapshot_fails_and_counts_nothing_twice() {
    let mut db = stats();
    let mut old = db.another();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run("INSERT INTO stats VALUES ('2030-01-01'); SELECT strata.merge_now('stats')");
    old.expect_error(
        "INSERT INTO stats VALUES ('2030-01-01'); SELECT strata.merge_now('stats')",
        "40001",
        "",
    );
}

#[test]
fn a_filter_on_the_key_reaches_the_index() {
    let mut db = stats();
    let plan = db.value("SET enable_seqscan = off; EXPLAIN SELECT n FROM stats WHERE day = '2024-01-02' AND k = '1'");
    assert!(
        plan.contains("Index Cond: ((day = '2024-01-02'::date) AND (k = '1'::text))"),
        "{plan}"
    );
    let plan =
        db.value("CREATE INDEX by_k ON stats (k); EXPLAIN SELECT n FROM stats WHERE k = '1'");
    assert!(plan.contains("by_k"), "{plan}");
    db.run("DROP INDEX by_k");
}

#[test]
fn columns_come_and_go() {
    let mut db = stats();
    send(&mut db, 51, 60);
    db.run("CREATE VIEW report AS SELECT sum(n) FROM stats; SELECT strata.add_merged_column('stats', 'p', 'strata.quantile_partial'), strata.add_merged_column('stats', 'x', 'float8', 'sum')");
    db.check();
    db.expect_error("SELECT strata.add_merged_column('stats', 'y', 'text')", "22023", "arg_max");
    db.expect_error(
        "SELECT strata.add_merged_column('stats', 'x', 'text', 'max')",
        "42701",
        "already",
    );
    db.expect_error("SELECT strata.drop_column('stats', 'n')", "2BP01", "report");
    db.run("SELECT strata.drop_column('stats', name) FROM unnest('{least, k}'::text[]) AS name; ALTER TABLE stats RENAME most TO top");
    db.run(
        "INSERT INTO stats (day, top, x) VALUES ('2024-01-01', 'z', 2.5), ('2024-01-01', 'a', 1)",
    );
    db.expect(COUNTS, "5|2");
    db.expect("SELECT strata.merge_now('stats'); SELECT n, top, x, (TABLE report) FROM stats WHERE day = '2024-01-01'", "392|z|3.5|1832");
    db.expect_error("SELECT strata.drop_column('stats', 'day')", "0A000", "key");
}

#[test]
fn keys_are_forgotten_old_rows_expire_and_truncate_empties_it() {
    let mut db = stats();
    send(&mut db, 51, 90);
    db.expect("DELETE FROM sent WHERE k IS NULL; SELECT strata.forget('stats', 'k IS NULL')", "5");
    db.check();
    db.expect_error("SELECT strata.forget('stats', 'n > 1')", "22023", "keys");
    db.run("SELECT strata.expire('stats', date '2024-01-03')");
    send(&mut db, 91, 120);
    db.run("DELETE FROM sent WHERE day < '2024-01-03'");
    db.check();
    db.expect(&format!("SELECT strata.merge_now('stats'); {COUNTS}"), "9|0");
    db.run("TRUNCATE sent, stats");
    db.expect(COUNTS, "0|0");
    send(&mut db, 1, 9);
    db.check();
}

#[test]
fn it_follows_its_view_and_leaves_nothing_behind() {
    for drop in
        ["DROP TABLE other.renamed, sent", "DROP VIEW other.renamed", "DROP SCHEMA other CASCADE"]
    {
        let mut db = stats();
        let role = db.new_role();
        db.run(&format!("CREATE SCHEMA other AUTHORIZATION {role}; ALTER TABLE stats OWNER TO {role}; ALTER TABLE stats RENAME TO renamed; ALTER TABLE renamed SET SCHEMA other"));
        db.expect(&format!("SET ROLE {role}; INSERT INTO other.renamed VALUES ('2024-01-01'); SELECT strata.merge_now('other.renamed')"), "1");
        db.run(&format!("RESET ROLE; {drop}"));
        db.expect("SELECT relname FROM pg_class WHERE relname ~ '^(storage|late)_' UNION ALL SELECT kind FROM strata_internal.chore", "");
    }
}

#[test]
fn what_a_view_cannot_take_over_is_refused() {
    let mut db = database();
    let create =
        |arguments: &str| format!("SELECT strata.create_aggregating_table('t', {arguments})");
    let sum = r#"'{k}', '{"*": "sum"}'"#;
    for (table, arguments, code, words) in [
        ("(k text, status text)", "'{k}'", "22023", "\"status\""),
        ("(k text, status text)", sum, "42804", "arg_max"),
        ("(k text, j json)", r#"'{k}', '{"j": "max"}'"#, "42804", "\"j\""),
        ("(k text, n bigint)", r#"'{k}', '{"n": "avg"}'"#, "22023", "sum, min"),
        ("(k text, n bigint)", r#"'{k}', '{"m": "sum"}'"#, "42703", "\"m\""),
        ("(k text, n bigint)", r#"'{k}', '{"k": "sum"}'"#, "22023", "a key"),
        ("(k text, n bigint)", "'{k}', '[]'", "22023", "JSON object"),
        ("(k text, n bigint)", "'{}'", "22023", "at least one"),
        ("(k json, n bigint)", sum, "42804", "cannot be a key"),
        ("(k text, n bigint UNIQUE)", sum, "0A000", "t_n_key"),
        ("(k text, n bigint CHECK (n < 9))", sum, "0A000", "check"),
        ("(k text, n bigint) PARTITION BY LIST (k)", sum, "42809", "plain table"),
        ("(k text, n bigint); CREATE VIEW v AS TABLE t", sum, "2BP01", "view public.v"),
        (
            "(k text PRIMARY KEY, n bigint); CREATE TABLE u (k text REFERENCES t)",
            sum,
            "2BP01",
            "u_k_fkey",
        ),
        ("(k text, n bigint); CREATE TABLE u (rows t[])", sum, "2BP01", "column rows"),
    ] {
        db.expect_error(&format!("CREATE TABLE t {table}; {}", create(arguments)), code, words);
    }
    db.expect_error(
        "CREATE TABLE t AS SELECT 1; SELECT strata.create_stream('t')",
        "55000",
        "TRUNCATE",
    );
    db.expect_error(
        &format!(
            "CREATE TABLE t (k text, n bigint); {}; SELECT strata.expire('t', now())",
            create(sum)
        ),
        "0A000",
        "no date",
    );
}

#[test]
fn the_worker_merges_expires_and_survives_a_crash_in_mid_merge() {
    let mut db = database_on(&start_server(&["strata.batch_rows = 20"]));
    create_stats(&mut db);
    send(&mut db, 1, 3000);
    db.wait_for("SELECT pending_rows < 2900 FROM strata.aggregating_tables", "t");
    db.server.stop("immediate").unwrap();
    db.server.start().unwrap();
    let mut db = db.another();
    db.check();
    db.wait_for(COUNTS, "15|0");
    db.check();
    db.run(
        "INSERT INTO stats VALUES (current_date); SELECT add_retention_policy('stats', '30 days')",
    );
    db.wait_for(COUNTS, "1|0");
}

#[test]
fn it_is_restored_with_its_feeds_and_pending_rows() {
    let mut db = stats();
    db.run(
        "CREATE TABLE hits (day date, k text); CREATE TABLE clicks (LIKE hits);
         SELECT strata.create_feed(name, 'stats', format('SELECT day, k, count(*) AS n FROM %s GROUP BY 1, 2', name)) FROM unnest('{hits, clicks}'::text[]) AS name;
         SELECT strata.create_stream('clicks'); INSERT INTO hits VALUES ('2024-01-01', '1'); SELECT strata.drop_column('stats', 'least')",
    );
    let all = "SELECT day, k, n, most, uniq_value(users) FROM stats ORDER BY 1, 2";
    let mut copy = restored_copy(&db);
    for session in [&mut db, &mut copy] {
        session.run("SET session_replication_role = replica; INSERT INTO clicks VALUES ('2024-01-02', '1'); INSERT INTO hits VALUES ('2024-01-03', '1')");
        session.expect("SELECT strata.merge_now('stats')", "3");
    }
    copy.expect(all, &db.value(all));
}
