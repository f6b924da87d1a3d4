//! Queries on a source that are answered from its rollups.

use crate::fixtures::*;
use strata_server_tests::{Session, database, skip};

pub const MINUTES: &str = "SELECT time_bucket('15 minutes', ts) AS bucket, k, size, count(*) AS n, sum(v) AS total, count(v) AS known, min(v) AS low, max(v) AS top,
    stddev(v), uniq(v), quantile(v % 40, 0.5), count(*) FILTER (WHERE v > 25) AS high, max(note) AS note, last(v, id) FROM events GROUP BY 1, 2, 3";

/// The planner routes only where that pays. With rows this dear, it does on small tables.
pub const EAGER: &str = "SET cpu_tuple_cost = 10; SET cpu_operator_cost = 1000";

/// A row every 40 seconds around the end of summer time in Europe and America, and a rollup with two levels.
pub fn create_busy_events(db: &mut Session, partitioning: &str) {
    db.run(&format!("CREATE TABLE events (id serial, ts timestamptz, k text, size numeric, v integer, note text COLLATE \"POSIX\") {partitioning}; CREATE INDEX ON events (ts)"));
    if !partitioning.is_empty() {
        db.run(
            "CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM ('2024-10-01') TO ('2024-10-27 12:00');
             CREATE TABLE events_2 PARTITION OF events FOR VALUES FROM ('2024-10-27 12:00') TO ('2024-11-02'); CREATE TABLE events_rest PARTITION OF events DEFAULT",
        );
    }
    db.run(
        "INSERT INTO events (ts, k, size, v, note) SELECT timestamptz '2024-10-26' + n * interval '40 seconds', (ARRAY['a', 'b'])[n % 3], (ARRAY[1.0, 1.00])[n % 2 + 1], nullif(n % 50, 7), n % 11
         FROM generate_series(0, 20000) AS n; ANALYZE events",
    );
    db.run(&format!("CREATE MATERIALIZED VIEW quarters WITH (strata.continuous) AS {MINUTES}"));
    db.run("SELECT strata.add_level('hours', 'quarters', '1 hour'); SELECT strata.add_level('days', 'hours', '1 day', '{k}'); SET strata.route = on");
    db.run(EAGER);
}

fn busy() -> Session {
    let mut db = database();
    create_busy_events(&mut db, "");
    db
}

/// The rollup in the query's plan, or nothing.
pub fn routed_to(db: &mut Session, query: &str) -> String {
    let lines = db.rows(&format!("EXPLAIN {query}"));
    lines
        .iter()
        .find_map(|line| line.trim().strip_prefix("Routed to Rollup: "))
        .unwrap_or_default()
        .to_owned()
}

/// Its columns' names and types, and its sorted rows.
pub fn answer(db: &mut Session, query: &str) -> (String, Vec<String>) {
    let columns = format!(
        "{:?}",
        db.client
            .prepare(query)
            .unwrap()
            .columns()
            .iter()
            .map(|column| (column.name(), column.type_()))
            .collect::<Vec<_>>()
    );
    let mut rows = db.rows(query);
    rows.sort();
    (columns, rows)
}

#[track_caller]
pub fn same_either_way(db: &mut Session, query: &str) {
    let routed = answer(db, query);
    db.run("SET strata.route = off");
    let plain = answer(db, query);
    db.run("SET strata.route = on");
    assert_eq!(routed, plain, "{query}");
}

#[track_caller]
pub fn routes(db: &mut Session, query: &str, rollup: &str) {
    assert_eq!(
        routed_to(db, query),
        rollup,
        "{query}\n{}",
        db.value(&format!("SELECT * FROM strata.explain_routing($q${query}$q$)"))
    );
    same_either_way(db, query);
}

const RANGE: &str = "ts BETWEEN '2024-10-26T05:07:11Z' AND '2024-11-03T21:44:00Z'";

#[test]
fn the_coarsest_level_that_nests_is_used() {
    let mut db = busy();
    for (bucket, rollup) in [
        ("time_bucket('15 minutes', ts)", "quarters"),
        ("time_bucket('2 hours', ts)", "hours"),
        ("time_bucket('1 day', ts, timezone => 'Asia/Kolkata')", "quarters"),
        ("date_bin('3 days', ts, '2020-01-01')", "days"),
        ("date_trunc('week', ts)", "days"),
        ("date_trunc('day', ts, 'America/New_York')", "hours"),
        ("date_trunc('hour', ts AT TIME ZONE 'Europe/Berlin')", "hours"),
        ("ts::date", "days"),
        ("to_char((ts AT TIME ZONE 'Europe/Berlin')::date, 'Dy')", "hours"),
        ("floor(extract(epoch FROM ts) / 1800) * 1800", "quarters"),
        ("time_bucket('10 minutes', ts)", ""),
        ("extract(minute FROM ts)", ""),
        ("extract(hour FROM ts)", "hours"),
        ("extract(hour FROM ts AT TIME ZONE 'Asia/Kolkata')", "quarters"),
        ("date_part('isodow', ts)", "days"),
        ("to_char(ts, 'YYYY \"week\" IW')", "days"),
        ("to_char(ts, 'HH24:MI:SS')", ""),
        ("date_trunc('week', ts + interval '1 day') - interval '1 day'", "days"),
        ("(ts + interval '5 minutes')::date", ""),
        ("(ts + interval '1 month')::date", ""),
        ("ts::time BETWEEN '09:00' AND '16:59:59.999999'", "hours"),
    ] {
        routes(
            &mut db,
            &format!(
                "SELECT {bucket}, k, count(*), avg(v) FROM events WHERE {RANGE} GROUP BY 1, 2"
            ),
            rollup,
        );
    }
    db.run("SET timezone = 'America/New_York'");
    routes(&mut db, "SELECT ts::date, count(*) FROM events GROUP BY 1", "hours");
}

#[test]
fn what_follows_from_the_stored_states_is_routed() {
    let mut db = busy();
    db.run("CREATE VIEW report AS SELECT k, sum(v) FROM events GROUP BY k; INSERT INTO events (ts, k, v) VALUES (NULL, 'c', 1), ('infinity', 'a', 2), ('-infinity', 'a', 3)");
    for query in [
        "SELECT count(*), count(1), count(v), sum(v), avg(v), min(v), max(v), variance(v), stddev_pop(v), uniq(v), max(note), last(v, id) FROM events",
        "SELECT count(*), sum(v), uniq(v), avg(v), quantile(v % 40, 0.5) FROM events WHERE k = 'none'",
        "SELECT k, quantile(v % 40, ARRAY[0.1, 0.99]), count(*) FILTER (WHERE v > 25), sum(v) FILTER (WHERE k = 'a') FROM events GROUP BY k",
        "SELECT upper(k), sum(v)::float8 / count(*) AS ratio FROM events WHERE k LIKE 'a%' OR k IS NULL GROUP BY 1 HAVING max(v) > 3 ORDER BY 2 DESC LIMIT 1",
        "SELECT count(DISTINCT k), max(k || '!'), uniq(k), count(DISTINCT ts::date) FROM events",
        "SELECT k FROM events GROUP BY k",
        "SELECT ts::date, sum(count(*)) OVER (ORDER BY ts::date) FROM events GROUP BY 1",
        "WITH totals AS MATERIALIZED (SELECT k, count(*) FROM events GROUP BY 1) SELECT * FROM totals JOIN report USING (k)",
        "SELECT n, (SELECT max(v) FROM events) FROM generate_series(1, 3) AS n",
        "SELECT count(*) FROM events WHERE ts > now() - interval '100 years' AND ts <= date '2024-11-02' OR ts < timestamp '2024-10-27 03:03'",
    ] {
        routes(&mut db, query, "days");
    }
    routes(&mut db, "SELECT count(*) FROM events WHERE size = 1", "hours");
    let plan =
        db.value(&format!("EXPLAIN (ANALYZE, VERBOSE) SELECT count(*) FROM events WHERE {RANGE}"));
    assert!(
        plan.contains("21 from days, 117 from hours, 15 from quarters, 1 from the table"),
        "{plan}"
    );
}

#[test]
fn the_reason_is_given_where_it_is_not() {
    let mut db = busy();
    for (query, reason) in [
        ("SELECT note, count(*) FROM events GROUP BY 1", "column \"note\" is not one of its keys"),
        ("SELECT count(*) FROM events WHERE v > 5", "column \"v\""),
        ("SELECT count(DISTINCT v) FROM events", "it has no uniq_exact(v)"),
        (
            "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY v % 40) FROM events",
            "percentile_cont",
        ),
        (
            "SELECT sum(v + 1) FROM events",
            "(v + 1) is of type integer, so only the table can tell whether it overflows",
        ),
        ("SELECT sum(CASE WHEN k = 'a' THEN id END) FROM events", "it has no sum(id)"),
        ("SELECT size::text, count(*) FROM events GROUP BY 1", "equal values can differ"),
        ("SELECT count(*) FROM events WHERE random() < 2", "volatile"),
        (
            "SELECT count(*) FROM events WHERE ts = '2024-10-27'",
            "other than in a bucket or a range",
        ),
        (
            "SELECT count(*) FROM events WHERE ts BETWEEN '2024-10-27 00:01' AND '2024-10-27 00:09'",
            "no whole bucket",
        ),
        (
            "SELECT time_bucket('20 minutes', ts), count(*) FROM events GROUP BY 1",
            "whole buckets of 00:15:00",
        ),
        (
            "SELECT count(*) FROM events JOIN generate_series(1, 2) AS n ON n = v",
            "column \"v\" is not one of its keys",
        ),
        (
            "SELECT count(*) FROM (TABLE events LIMIT 9) AS few",
            "through a subquery, which groups, limits",
        ),
        ("SELECT max(ts) FROM events", "it does not store max(ts)"),
        ("SELECT DISTINCT ON (k) k, v FROM events ORDER BY k, ts DESC", "ts can be NULL"),
        ("SELECT k FROM events WHERE id < 5", "does not aggregate"),
        ("SELECT count(*) FROM pg_am", "does not read \"events\""),
    ] {
        routes(&mut db, query, "");
        let given = db.value(&format!("SELECT used, reason FROM strata.explain_routing($${query}$$) WHERE rollup = 'quarters'::regclass"));
        assert!(given.starts_with("f|") && given.contains(reason), "{query}: {given}");
    }
    db.expect(
        "SELECT rollup, used FROM strata.explain_routing('SELECT count(*) FROM events')",
        "quarters|f\nhours|f\ndays|t",
    );
    let mut db = hourly();
    db.expect("SET strata.route = on; SELECT reason FROM strata.explain_routing('SELECT count(*) FROM events')", "the table is cheaper: the rollup would save too few rows");
}

#[test]
fn a_rollup_with_a_filter_or_no_states_answers_only_its_own_questions() {
    let mut db = busy();
    db.run(
        "DROP VIEW days, hours, quarters; ALTER TABLE events ALTER id SET NOT NULL;
         CREATE MATERIALIZED VIEW errors WITH (strata.continuous) AS SELECT time_bucket('1 hour', ts), sum(id), count(*) FROM events WHERE v > 10 GROUP BY 1 HAVING count(*) > 68;
         CREATE MATERIALIZED VIEW kinds WITH (strata.continuous) AS SELECT time_bucket('1 day', ts), k, count(DISTINCT v), max(v) FROM events GROUP BY 1, 2",
    );
    routes(&mut db, "SELECT avg(id) FROM events WHERE v > 10", "errors");
    routes(&mut db, "SELECT avg(id) FROM events WHERE v > 11", "");
    routes(&mut db, "SELECT avg(id) FROM events", "");
    routes(
        &mut db,
        &format!(
            "SELECT time_bucket('1 day', ts), k, count(DISTINCT v) FROM events WHERE {RANGE} GROUP BY 1, 2"
        ),
        "kinds",
    );
    routes(&mut db, "SELECT max(v), count(*) FROM events", "kinds");
    routes(
        &mut db,
        "SELECT time_bucket('1 day', ts), count(DISTINCT v) FROM events GROUP BY 1",
        "",
    );
    routes(
        &mut db,
        "SELECT time_bucket('1 day', ts), k, count(DISTINCT v) FROM events WHERE ts < '2024-10-27 01:00' OR ts > '2024-10-27 23:50' GROUP BY 1, 2",
        "",
    );
}

#[test]
fn history_and_staleness_never_show() {
    let mut db = busy();
    let query = "SELECT date_trunc('week', ts), count(*), sum(v) FROM events GROUP BY 1";
    for change in [
        "ALTER MATERIALIZED VIEW quarters SET (strata.materialized_only); ALTER MATERIALIZED VIEW days SET (strata.materialized_only)",
        "DELETE FROM events WHERE id % 500 = 0; INSERT INTO events (ts, v) VALUES ('2024-10-30', 1), ('2024-12-01', 2)",
        &expire("events", "2024-10-27 12:07"),
        &insert_at("2024-10-26", "a", 1),
        "REFRESH MATERIALIZED VIEW days",
        &expire("quarters", "2024-10-31 05:00"),
        "DELETE FROM events WHERE ts::date = '2024-10-29' AND v = 3",
        &expire("hours", "2024-10-30 05:00"),
        &expire("days", "2024-10-29"),
        "SELECT strata.compress(rollup, now()) FROM strata.rollups",
        "UPDATE events SET v = 0 WHERE id % 1001 = 0",
    ] {
        db.run(change);
        assert_ne!(routed_to(&mut db, query), "", "{change}");
        same_either_way(&mut db, query);
    }
    // The check is the plain query still, or it would find nothing.
    let storage = db.status("quarters", "storage");
    db.run(&format!("ALTER MATERIALIZED VIEW quarters SET (strata.columnstore = false, strata.materialized_only = false); UPDATE {storage} SET n = 0 WHERE bucket = '2024-11-01' AND k = 'a'"));
    db.expect("SELECT count(*) FROM strata.verify('quarters')", "1");
}

#[test]
fn a_cached_plan_stays_right() {
    let mut db = busy();
    let query = "SELECT date_trunc($1, ts), count(*) FROM events WHERE ts >= $2 AND k = ANY ($3) GROUP BY 1 ORDER BY 1";
    db.run(&format!(
        "SET plan_cache_mode = force_generic_plan; PREPARE q (text, timestamptz, text[]) AS {query}"
    ));
    let role = db.new_role();
    let execute = "EXECUTE q ('day', '2024-10-27 03:03', '{a, c}')";
    for (change, rollup) in [
        ("SELECT", "days"),
        ("INSERT INTO events (ts, k) VALUES ('2024-10-28', 'c')", "days"),
        ("SET timezone = 'Asia/Kathmandu'", "quarters"),
        ("SET timezone = 'UTC+0:07'", ""),
        ("RESET timezone; DROP VIEW days", "hours"),
        ("SELECT strata.drop_column('quarters', 'high')", "hours"),
        (&format!("GRANT SELECT ON events TO {role}; SET ROLE {role}"), "hours"),
        ("SET strata.route = off", ""),
        ("RESET ROLE; SET strata.route = on; DROP VIEW hours, quarters", ""),
    ] {
        db.run(change);
        assert_eq!(routed_to(&mut db, execute), rollup, "{change}");
        for unit in ["day", "minute"] {
            let plain = query
                .replace("$1", &format!("'{unit}'"))
                .replace("$2", "'2024-10-27 03:03'")
                .replace("$3", "'{a, c}'")
                .replace("FROM events", "FROM (TABLE events LIMIT 1e9) AS events");
            assert_eq!(db.value(&execute.replace("day", unit)), db.value(&plain), "{change}");
        }
    }
}

#[test]
fn the_rights_are_those_on_the_table() {
    let mut db = busy();
    let role = db.new_role();
    db.run(&format!(
        "GRANT SELECT ON days TO {role}; GRANT SELECT (ts, k) ON events TO {role}; SET ROLE {role}"
    ));
    routes(&mut db, "SELECT k, count(*) FROM events GROUP BY 1", "days");
    db.expect_error("SELECT sum(v) FROM events", "42501", "events");
    db.run(&format!("RESET ROLE; ALTER MATERIALIZED VIEW quarters OWNER TO {role}"));
    routes(&mut db, "SELECT sum(v) FROM events", "");
}

#[test]
fn it_waits_for_no_change_to_a_rollup_and_sees_dropped_partitions_as_the_table_does() {
    let mut db = database();
    create_busy_events(&mut db, "PARTITION BY RANGE (ts)");
    let (mut other, query) = (db.another(), "SELECT count(*) FROM events");
    other.run("BEGIN; SELECT strata.compress('days', now())");
    routes(&mut db, query, "hours");
    other.run("COMMIT");
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    other.run("DROP TABLE events_1; TRUNCATE events_rest");
    routes(&mut db, query, "days");
}

#[test]
fn integer_date_and_local_time_are_routed() {
    for (kind, time, width, bucket, range) in [
        ("bigint", "n", "10", "at / 100", "at > 17 AND at <= 8003"),
        ("integer", "n - 5000", "10", "time_bucket(50, at)", "at >= -3333::bigint"),
        (
            "date",
            "date '1999-01-01' + n / 10",
            "'1 month'",
            "date_trunc('quarter', at)",
            "at > '1999-03-15'",
        ),
        (
            "timestamp",
            "timestamp '2024-03-30' + n * interval '1 minute'",
            "'1 hour'",
            "at::date",
            "at >= timestamptz '2024-03-31 01:30Z'",
        ),
    ] {
        let mut db = database();
        db.run(&format!("SET strata.route = on; SET timezone = 'Europe/Berlin'; CREATE TABLE t (at {kind}); CREATE INDEX ON t (at); INSERT INTO t SELECT {time} FROM generate_series(0, 9999) AS n"));
        db.run(&format!("CREATE MATERIALIZED VIEW r WITH (strata.continuous) AS SELECT time_bucket({width}, at), count(*) FROM t GROUP BY 1"));
        // Around a skipped hour, PostgreSQL's own index scan and its operator disagree.
        db.run(EAGER);
        db.run("SET enable_indexscan = off; SET enable_bitmapscan = off");
        routes(&mut db, &format!("SELECT {bucket}, count(*) FROM t WHERE {range} GROUP BY 1"), "r");
    }
}

#[test]
fn conditions_that_come_from_outside_or_may_be_skipped_are_right() {
    let mut db = busy();
    db.run("CREATE VIEW by_key AS SELECT k, count(*) AS n FROM events GROUP BY k");
    routes(
        &mut db,
        "SELECT wanted, (SELECT n FROM by_key WHERE k = wanted) FROM unnest('{none, a, a, b}'::text[]) AS wanted",
        "days",
    );
    routes(
        &mut db,
        "SELECT count(*) FROM events WHERE CASE WHEN current_user = '' THEN ts > current_user::text::timestamptz ELSE true END",
        "",
    );

    if !has_icu(&mut db) {
        return skip("its part on collations, as this PostgreSQL has no ICU");
    }
    db.run(
        "DROP VIEW days, hours, quarters; CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         ALTER TABLE events ADD word text COLLATE any_case; UPDATE events SET word = (ARRAY['a', 'A'])[id % 2 + 1];
         CREATE MATERIALIZED VIEW kinds WITH (strata.continuous) AS SELECT time_bucket('1 day', ts), word, count(DISTINCT v) FROM events GROUP BY 1, 2",
    );
    routes(&mut db, "SELECT count(*) FROM events WHERE word = 'A'", "kinds");
    routes(&mut db, "SELECT count(*) FROM events WHERE word ~<~ 'a'", "");
    routes(
        &mut db,
        "SELECT count(DISTINCT v), count(*) FILTER (WHERE ts > '2024-10-26 00:03') FROM events GROUP BY time_bucket('1 day', ts), word",
        "",
    );
}
