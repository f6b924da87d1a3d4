//! `strata.suggest`: each statement that it gives, when run, routes its query.

use crate::routing::{routed_to, same_either_way};
use strata_server_tests::{Session, database, database_on, start_server};

fn create_sales(db: &mut Session) {
    db.run(
        "CREATE TABLE shops (id integer PRIMARY KEY, region text); INSERT INTO shops SELECT n, 'r' || n % 2 FROM generate_series(0, 3) AS n;
         CREATE TABLE \"Sales\" (id integer PRIMARY KEY, at timestamptz NOT NULL, shop integer, \"the status\" text, buyer integer, url text, total numeric(9, 2) NOT NULL, units integer);
         INSERT INTO \"Sales\" SELECT n, timestamptz '2024-01-01' + n * interval '43 s', n % 4, (ARRAY['paid', 'open'])[n / 4 % 2 + 1], n * 7 % 501, '/' || n % 3 || '/' || n, n % 89, n % 5
         FROM generate_series(1, 60000) AS n;
         CREATE INDEX ON \"Sales\" (at); ANALYZE",
    );
}

fn sales() -> Session {
    let mut db = database();
    create_sales(&mut db);
    db
}

/// Runs the one suggestion for a query, checks that it then is routed, and returns the statement and the reduction.
#[track_caller]
fn follow(db: &mut Session, query: &str) -> (String, f64) {
    let suggest = format!("SELECT statement, row_reduction FROM strata.suggest($q${query}$q$)");
    let rows = db.rows(&suggest);
    assert_eq!(rows.len(), 1, "{query}\n{rows:?}\n{}", db.notices());
    let (statement, reduction) = rows[0].rsplit_once('|').unwrap();
    assert_eq!(routed_to(db, query), "", "{query}");
    db.run(statement);
    assert_ne!(
        routed_to(db, query),
        "",
        "{query}\n{statement}\n{}",
        db.value(&format!("SELECT * FROM strata.explain_routing($q${query}$q$)"))
    );
    same_either_way(db, query);
    db.expect(&suggest, "");
    assert!(db.notices().contains("it is routed already"));
    (statement.into(), reduction.parse().unwrap())
}

#[test]
fn a_new_rollup_has_the_keys_the_buckets_and_the_aggregates_of_the_query() {
    let mut db = sales();
    for (query, words) in [
        (
            "SELECT date_trunc('month', at), shop, avg(total) FROM \"Sales\" GROUP BY 1, 2",
            "time_bucket('1 day', at) AS bucket, shop, count(*) AS n, avg(total) AS avg_total",
        ),
        (
            "SELECT extract(hour FROM at), count(DISTINCT buyer) FROM \"Sales\" WHERE \"the status\" = 'paid' GROUP BY 1",
            "'1 hour'",
        ),
        (
            "SELECT (at AT TIME ZONE 'Asia/Kolkata')::date, max(units) FROM \"Sales\" GROUP BY 1",
            "'15 minutes'",
        ),
        (
            "SELECT region, sum(total * units) FROM shops LEFT JOIN (TABLE \"Sales\") AS s ON shop = shops.id GROUP BY 1",
            "SELECT shop, count(*)",
        ),
        ("SELECT split_part(url, '/', 2), count(*) FROM \"Sales\" GROUP BY 1", "split_part(url"),
        (
            "SELECT DISTINCT ON (shop) shop, total FROM \"Sales\" ORDER BY shop, at DESC",
            "last(total, at)",
        ),
    ] {
        db.run("BEGIN");
        let (statement, predicted) = follow(&mut db, query);
        assert!(
            statement.starts_with("CREATE MATERIALIZED VIEW") && statement.contains(words),
            "{statement}"
        );
        let actual: f64 = db.value("SELECT row_reduction FROM strata.rollups").parse().unwrap();
        assert!(
            (0.7..1.4).contains(&(predicted / actual)),
            "{statement}: {predicted} for {actual}"
        );
        db.run("ROLLBACK");
    }
}

#[test]
fn a_rollup_that_is_there_gets_a_column_or_a_level() {
    let mut db = sales();
    db.run("CREATE MATERIALIZED VIEW daily WITH (strata.continuous) AS SELECT time_bucket('1 day', at), shop, sum(total) AS max_units FROM \"Sales\" GROUP BY 1, 2");
    let (statement, _) = follow(
        &mut db,
        "SELECT shop, sum(total), max(units), count(DISTINCT buyer) FROM \"Sales\" GROUP BY 1",
    );
    assert_eq!(statement.matches("strata.add_column(").count(), 2, "{statement}");
    db.run("DROP VIEW daily; CREATE MATERIALIZED VIEW fine WITH (strata.continuous) AS SELECT time_bucket('1 minute', at), shop, buyer, sum(total) FROM \"Sales\" GROUP BY 1, 2, 3");
    let (statement, _) =
        follow(&mut db, "SELECT at::date, shop, sum(total) FROM \"Sales\" GROUP BY 1, 2");
    assert!(
        statement.contains("strata.add_level(") && statement.contains("ARRAY['shop']"),
        "{statement}"
    );
}

#[test]
fn what_would_not_pay_is_not_suggested_and_nothing_is_changed() {
    let mut db = sales();
    db.run("BEGIN READ ONLY");
    for (query, words) in [
        ("SELECT url, count(*) FROM \"Sales\" GROUP BY 1", "would not pay"),
        ("SELECT date_trunc('minute', at), count(*) FROM \"Sales\" GROUP BY 1", "would not pay"),
        (
            "SELECT count(*) FROM \"Sales\" WHERE at >= '2024-01-02' AND at < '2024-01-02 01:00'",
            "about as fast",
        ),
        ("SELECT shop, string_agg(url, '') FROM \"Sales\" GROUP BY 1", "no rollup can answer it"),
        ("SELECT * FROM \"Sales\"", "does not aggregate"),
    ] {
        db.expect(&format!("SELECT * FROM strata.suggest($${query}$$)"), "");
        let notices = db.notices();
        assert!(notices.contains(words), "{query}: {notices}");
    }
    db.run("COMMIT");
    db.expect_error("SELECT strata.suggest('DELETE FROM shops')", "0A000", "one SELECT");
    db.expect_error("SELECT strata.suggest()", "55000", "CREATE EXTENSION pg_stat_statements");
    let (role, suggest) = (
        db.new_role(),
        "SELECT count(*) FROM strata.suggest('SELECT shop, count(*) FROM \"Sales\" GROUP BY 1')",
    );
    db.run(&format!("SET ROLE {role}"));
    db.expect_error(suggest, "42501", "Sales");
    db.expect(
        &format!(
            "RESET ROLE; GRANT SELECT (shop) ON \"Sales\" TO {role}; SET ROLE {role}; {suggest}"
        ),
        "1",
    );
}

#[test]
fn the_costliest_statements_share_rollups() {
    let server = start_server(&[
        "strata.worker = off",
        "shared_preload_libraries = 'pg_strata, pg_stat_statements'",
    ]);
    let mut db = database_on(&server);
    create_sales(&mut db);
    db.run("CREATE EXTENSION pg_stat_statements; CREATE FUNCTION planted(integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RAISE NOTICE ''ran''; RETURN $1; END'");
    let queries = [
        "-- a tool's remark\nSELECT DATE_TRUNC('day', at), SUM(CASE WHEN \"the status\" = 'paid' THEN total ELSE 0.0 END) FROM \"Sales\" WHERE at > now() - INTERVAL '100 years' GROUP BY DATE_TRUNC('day', at) LIMIT 100",
        "SELECT floor(extract(epoch from at)/7200)*7200, shop, avg(units) FROM \"Sales\" WHERE at BETWEEN '2024-01-02T03:04:05Z' AND '2024-02-01T00:00:00Z' GROUP BY 1, 2",
        "SELECT shop, count(1), sum(total - COALESCE(units, 0)) FROM \"Sales\" WHERE shop IN (1, 2) GROUP BY shop",
    ];
    queries.iter().for_each(|query| db.run(query));
    db.run("SELECT url, count(*) FROM \"Sales\" GROUP BY 1");
    db.run("SELECT CASE WHEN shop > 9 THEN planted(shop) END, count(*) FROM \"Sales\" GROUP BY 1");
    let role = db.new_role();
    db.run(&format!(
        "ALTER FUNCTION planted OWNER TO {role}; CREATE TABLE theirs AS TABLE \"Sales\"; CREATE INDEX ON theirs (id) WHERE shop > planted(0);
         ANALYZE theirs; SELECT shop, sum(total) FROM theirs GROUP BY 1"
    ));
    let mut db = db.another();
    let rows = db.rows(
        "SELECT statement, queries, total_time > 0 AND row_reduction > 8 FROM strata.suggest()",
    );
    assert!(rows.len() == 1 && rows[0].ends_with("|3|t") && db.notices().is_empty(), "{rows:#?}");
    db.run(rows[0].split('|').next().unwrap());
    for query in queries {
        assert_ne!(routed_to(&mut db, query), "", "{query}\n{rows:?}");
        same_either_way(&mut db, query);
    }
    db.expect("SELECT statement FROM strata.suggest()", "");
}

#[test]
fn what_the_index_on_the_time_answers_is_not_suggested() {
    let mut db = sales();
    db.run("DROP INDEX \"Sales_at_idx\"");
    for query in
        ["SELECT total FROM \"Sales\" ORDER BY at DESC LIMIT 1", "SELECT max(at) FROM \"Sales\""]
    {
        for statement in db.rows(&format!("SELECT statement FROM strata.suggest($q${query}$q$)")) {
            assert!(!statement.contains("CREATE INDEX"), "{statement}");
        }
    }
}
