//! Queries that are more than a GROUP BY of joined tables.

use crate::fixtures::*;
use strata_server_tests::{Session, database, skip};

/// Sales over the last ten days, their shops and refunds.
pub const SHOPS: &str = "
    CREATE TYPE mood AS ENUM ('glad', 'sad');
    CREATE TABLE shops (id integer PRIMARY KEY, region text, rate numeric, mood mood, zone text);
    CREATE TABLE sales (id serial, at timestamptz, shop integer, amount integer, tags text[], extra jsonb);
    CREATE TABLE refunds (id serial, at timestamptz, shop integer, amount bigint, sale integer);
    CREATE INDEX ON sales (at); CREATE INDEX ON sales (shop); CREATE INDEX ON sales (id);
    CREATE INDEX ON refunds (at); CREATE INDEX ON refunds (shop); CREATE INDEX ON refunds (sale);
    INSERT INTO shops SELECT n, (ARRAY['north', 'south'])[n % 3], (ARRAY[1.0, 1.00, 2])[n % 4], (enum_range(NULL::mood))[n % 3],
        (ARRAY['UTC', 'Asia/Kolkata'])[n % 2 + 1] FROM generate_series(1, 6) AS n;
    INSERT INTO sales (at, shop, amount, tags, extra)
        SELECT now() - n * interval '73 minutes', nullif(n % 8, 0), nullif(n % 11, 3), (ARRAY['a', 'b', 'a'])[1:n % 4], jsonb_build_array(n % 2, n % 3)
        FROM generate_series(1, 200) AS n;
    INSERT INTO refunds (at, shop, amount, sale) SELECT now() - n * interval '5 hours', n % 4 + 4, n % 5, n * 3 FROM generate_series(1, 40) AS n";

pub fn shops() -> Session {
    let mut db = database();
    db.run(SHOPS);
    db
}

const CHANGES: [&str; 6] = [
    "INSERT INTO sales (at, shop, amount, tags, extra) VALUES (now() - interval '47 hours 59 minutes', 1, 50, '{c,NULL}', '[7]'), (NULL, NULL, 2, NULL, NULL), (now(), 9, 1, '{}', '[]')",
    "UPDATE sales SET amount = amount + 3, shop = shop % 5 + 1, tags = tags[2:] WHERE id % 9 = 0; DELETE FROM refunds WHERE shop = 5; UPDATE shops SET region = 'east', mood = 'sad' WHERE id = 2",
    "INSERT INTO refunds (at, shop, amount, sale) VALUES (now(), 1, 9, 1), (now(), NULL, 9, NULL); DELETE FROM shops WHERE id = 4; DELETE FROM sales WHERE id < 12",
    "DELETE FROM refunds WHERE shop IS NULL; INSERT INTO shops VALUES (7, 'north', 1.000, 'glad', 'UTC')",
    "DELETE FROM refunds",
    "TRUNCATE sales",
];

/// Each query is a rollup that equals it through all the changes, and whose row of `strata.rollups` passes `status`.
#[track_caller]
fn assert_kept(status: &str, queries: &[&str]) {
    let mut db = shops();
    for (number, query) in queries.iter().enumerate() {
        db.rollup(&format!("r{number}"), query);
        assert_eq!(db.status(&format!("r{number}"), status), "t", "{query}");
    }
    db.check();
    CHANGES.into_iter().for_each(|change| db.change(change));
    db.expect("SELECT problem FROM strata.rollups, strata.verify(rollup)", "");
    db.run(&format!(
        "DROP MATERIALIZED VIEW {}",
        Vec::from_iter((0..queries.len()).map(|it| format!("r{it}"))).join(", ")
    ));
    assert_nothing_left(&mut db);
}

pub fn assert_nothing_left(db: &mut Session) {
    db.expect(r"SELECT relname FROM pg_class WHERE relnamespace = 'strata_internal'::regnamespace AND relname ~ '_\d+$'", "");
    db.expect(r"SELECT tgname FROM pg_trigger WHERE tgname ~ '^strata_\d'", "");
}

const ONE: &str = "storage IS NOT NULL AND kept_by !~ 'in full'";
const TIMED: &str = "storage IS NOT NULL AND watermark IS NOT NULL";
const INNER: &str = "storage IS NULL AND kept_by ~ 'inner' AND kept_by !~ 'in full'";

#[test]
fn subqueries_that_filter_or_project_are_merged() {
    assert_kept(
        TIMED,
        &[
            "SELECT day, sum(double) FROM (SELECT time_bucket('1 day', at) AS day, amount * 2 AS double FROM sales WHERE shop > 1 ORDER BY id) AS s GROUP BY 1",
            "WITH a AS (TABLE sales), b (t, n) AS (SELECT at, 1 FROM a WHERE amount > 2), unused AS (TABLE refunds) SELECT time_bucket('1 day', t), n, count(*) FROM b GROUP BY 1, 2",
            "WITH days AS (SELECT time_bucket('1 day', at) AS day, sum(amount) AS total FROM sales GROUP BY 1) SELECT day, total + 1 FROM days WHERE total > 90",
            "SELECT time_bucket('1 day', at), s.name, count(*) FROM sales LEFT JOIN (SELECT id AS shop, upper(region) AS name FROM shops WHERE id > 2) AS s USING (shop) GROUP BY 1, 2",
            "SELECT time_bucket('1 day', at), half, sum(more) FROM sales CROSS JOIN LATERAL (SELECT amount / 2 AS half) AS h
             LEFT JOIN LATERAL (SELECT coalesce(half, 1) AS more) AS m ON true GROUP BY 1, 2",
            r#"SELECT time_bucket('1 day', at), "it's $1", count(*) FROM (SELECT at, shop || '$1 ''$2"' AS "it's $1" FROM sales) AS s GROUP BY 1, 2"#,
        ],
    );
}

#[test]
fn set_returning_functions_are_joined() {
    assert_kept(
        ONE,
        &[
            "SELECT time_bucket('1 day', at), unnest(tags) AS tag, sum(amount) FROM sales GROUP BY 1, 2",
            "SELECT unnest(tags), jsonb_array_elements_text(extra), count(*) FROM sales GROUP BY 1, 2",
            "SELECT time_bucket('1 day', at), e, max(amount) FROM sales, jsonb_array_elements(extra) AS e GROUP BY 1, 2",
            "SELECT tag, place, count(*) FROM sales LEFT JOIN unnest(tags) WITH ORDINALITY AS t (tag, place) ON true GROUP BY 1, 2",
            "SELECT region, count(DISTINCT amount) FROM sales, jsonb_array_elements_text(extra) AS e JOIN shops ON shops.id = e::integer GROUP BY 1",
            "SELECT sum(r.n) FROM sales, unnest(ARRAY[ROW(amount, 'x'::text)]) AS r (n integer, x text)",
            "SELECT name, sum(value) FROM sales, LATERAL (VALUES ('shop', shop), ('amount', amount)) AS v (name, value) GROUP BY 1",
            "SELECT tag, count(*) FROM (SELECT unnest(tags) AS tag FROM sales WHERE amount > 4) AS s GROUP BY 1",
        ],
    );
}

#[test]
fn exists_and_in_are_followed_as_joins() {
    assert_kept(
        ONE,
        &[
            "SELECT time_bucket('1 day', at), sum(amount) FROM sales WHERE EXISTS (SELECT 1 FROM refunds WHERE sale = sales.id AND amount > 0 LIMIT 1) GROUP BY 1",
            "SELECT shop, max(amount) FROM sales WHERE NOT EXISTS (SELECT FROM refunds WHERE refunds.shop = sales.shop AND sales.amount > 5) GROUP BY 1",
            "SELECT count(*) FROM sales WHERE shop IN (SELECT id FROM shops WHERE region = 'north') AND (shop, amount) IN (SELECT shop, amount FROM refunds)",
            "SELECT shop, count(*) FROM sales WHERE shop NOT IN (SELECT shop FROM refunds) GROUP BY 1",
            "SELECT shop, count(*) FROM sales AS s WHERE EXISTS (SELECT FROM sales WHERE id = s.id + 1 AND amount > 5) GROUP BY 1",
            "SELECT region, count(sales.id) FROM sales RIGHT JOIN shops ON shops.id = shop WHERE EXISTS (TABLE refunds) GROUP BY 1",
            "SELECT time_bucket('1 day', at), count(*) FROM shops LEFT JOIN sales ON shops.id = shop GROUP BY 1",
        ],
    );
}

#[test]
fn unions_and_full_joins_have_a_rollup_for_each_arm() {
    assert_kept(INNER, &[
        "SELECT time_bucket('1 day', at), kind, avg(amount), count(DISTINCT shop), uniq(shop)
         FROM (SELECT at, 'sale' AS kind, shop, amount FROM sales UNION ALL SELECT at, 'refund', shop, -amount FROM refunds WHERE shop > 4) AS moves GROUP BY 1, 2",
        "SELECT region, sum(amount) FROM (SELECT shop, amount FROM sales UNION ALL SELECT shop, amount FROM refunds) AS moves JOIN shops ON id = shop GROUP BY 1",
        "SELECT 'sales', count(*) FROM sales UNION ALL SELECT 'refunds', count(*) FROM refunds ORDER BY 2",
        "SELECT count(*) FROM (SELECT shop FROM sales UNION SELECT shop FROM refunds EXCEPT SELECT id FROM shops) AS unknown",
        "SELECT shop, count(*), sum(sales.amount), max(refunds.amount) FROM sales FULL JOIN refunds USING (shop) GROUP BY 1",
    ]);
}

#[test]
fn subqueries_that_aggregate_are_rollups() {
    assert_kept(
        INNER,
        &[
            "SELECT n, count(*) FROM (SELECT shop, count(*) AS n FROM sales GROUP BY 1) AS s GROUP BY 1",
            "SELECT shop, sum(amount) FROM sales GROUP BY 1 HAVING sum(amount) > (SELECT sum(amount) / 8 FROM sales)",
            "SELECT rate, rate::text AS spelled, total FROM shops LEFT JOIN (SELECT shop, sum(amount) AS total FROM sales GROUP BY 1) AS s ON shop = id",
            "SELECT region, sum(total), count(*) FROM shops JOIN (SELECT shop, sum(amount) AS total FROM sales GROUP BY 1) AS s ON shop = id GROUP BY 1",
            "SELECT count(*), sum(amount) FROM sales AS s WHERE amount > (SELECT avg(amount) FROM sales WHERE shop = s.shop)",
            "SELECT shops.id, region, (SELECT count(*) FROM refunds WHERE shop = shops.id) AS n, sum(amount) FROM shops JOIN sales ON shop = shops.id GROUP BY 1",
            "SELECT shop, percentile_disc(0.5) WITHIN GROUP (ORDER BY amount) FROM sales WHERE shop IN (SELECT shop FROM refunds GROUP BY 1 HAVING count(*) > 2) GROUP BY 1",
            "SELECT shop, count(*) FROM sales AS s WHERE amount = 1 OR EXISTS (SELECT FROM refunds WHERE shop <> s.shop AND amount = s.amount) GROUP BY 1",
            "SELECT count(*) FROM sales WHERE amount > ALL (SELECT amount FROM refunds) AND shop NOT IN (SELECT shop FROM refunds JOIN shops ON shops.id = shop)",
            "SELECT size, sum(amount) FROM sales JOIN (VALUES (1, '{1}'::integer[]), (2, '{1}'), (2, '{2}')) AS sizes (shop, size) USING (shop) GROUP BY 1",
            "SELECT half, count(*), (SELECT count(*) FROM refunds WHERE shop = half) AS n FROM (SELECT shop / 2 AS half FROM sales) AS s GROUP BY ROLLUP (half)",
            "SELECT one, count(*), (SELECT max(shop) + one FROM refunds) AS n FROM (SELECT 1 AS one FROM sales) AS s GROUP BY ROLLUP (one)",
            "SELECT (SELECT max(id) FROM shops WHERE id < shop) + 1, count(*) FROM sales GROUP BY (SELECT max(id) FROM shops WHERE id < shop)",
            "SELECT g, count(*) AS n, count(id), avg(amount), count(*) FILTER (WHERE amount IS NULL) AS blank FROM generate_series(0, 9) AS g LEFT JOIN sales ON shop + 1 = g AND id > 3 GROUP BY 1",
            "SELECT region, count(*), sum(amount) FROM shops LEFT JOIN sales ON shop = shops.id AND at > now() - interval '1 day' GROUP BY 1",
            "SELECT sum(amount) FILTER (WHERE shop IN (SELECT max(id) FROM shops)), count(*) FROM sales",
            r#"SELECT max(region COLLATE "C") < (SELECT max(zone COLLATE "POSIX") FROM (TABLE shops) AS s LIMIT 1) FROM shops"#,
            "SELECT known, sum(amount) FROM sales LEFT JOIN (SELECT id AS shop, true AS known FROM shops) AS s USING (shop) GROUP BY 1",
            "SELECT id, top FROM shops, LATERAL (SELECT max(amount) AS top FROM sales WHERE shop = shops.id) AS s",
        ],
    );
}

#[test]
fn what_stands_above_the_groups_runs_in_the_view() {
    assert_kept(
        INNER,
        &[
            "SELECT time_bucket('1 day', at) AS day, sum(sum(amount)) OVER (ORDER BY time_bucket('1 day', at) ROWS 2 PRECEDING) FROM sales GROUP BY 1",
            "SELECT DISTINCT count(*) FROM sales GROUP BY shop",
            "SELECT shop, count(DISTINCT amount) AS n FROM sales GROUP BY 1 ORDER BY sum(amount) DESC, 1 LIMIT 3 OFFSET 1",
            "SELECT DISTINCT ON (shop) shop, amount, count(*) FROM sales GROUP BY 1, 2 ORDER BY 1, 3 DESC, 2",
            "SELECT region, shop, GROUPING(region, shop), count(*), stddev(amount), count(DISTINCT amount) AS kinds FROM sales JOIN shops ON shops.id = shop GROUP BY CUBE (1, 2) HAVING count(*) <> 25",
            "SELECT to_char(time_bucket('1 day', at), 'Dy'), now() - max(at) AS age, generate_series(1, 2) FROM sales GROUP BY time_bucket('1 day', at)",
        ],
    );
}

#[test]
fn distinct_rows_are_groups() {
    assert_kept(
        ONE,
        &[
            "SELECT DISTINCT shop, amount > 5 FROM sales",
            "SELECT DISTINCT ON (shop) shop, at, amount * 2, tags, extra FROM sales ORDER BY shop, at DESC, id DESC",
            "SELECT DISTINCT ON (rate) rate, id FROM shops ORDER BY rate, id DESC",
            "SELECT DISTINCT ON (shop) amount FROM sales ORDER BY shop, amount DESC NULLS LAST",
            "SELECT DISTINCT ON (time_bucket('1 day', at)) sales.id, region FROM sales JOIN shops ON shops.id = shop ORDER BY time_bucket('1 day', at), amount, sales.id",
        ],
    );
}

const SPELLED: [&str; 8] = [
    "(time_bucket('1 day', at) AT TIME ZONE 'UTC')::date",
    "time_bucket('1 hour', at) + interval '1 hour'",
    "(at AT TIME ZONE 'UTC')::date",
    "(at AT TIME ZONE 'America/Havana')::date",
    "time_bucket('1 hour', at AT TIME ZONE 'UTC')",
    "date_trunc('week', at AT TIME ZONE 'America/Sao_Paulo')::date",
    "(time_bucket('1 day', at, 'Europe/Berlin') AT TIME ZONE 'Europe/Berlin')::date + 1",
    "extract(epoch FROM time_bucket('6 hours', at))",
];

#[test]
fn a_bucket_inside_an_expression_is_the_time() {
    let mut db = database();
    db.run("CREATE TABLE sales (at timestamptz, amount integer); CREATE INDEX ON sales (at)");
    // Midnight is skipped or repeated on these days.
    let around = |day: &str| {
        format!(
            "INSERT INTO sales SELECT timestamptz '{day}Z' + n * interval '29 minutes', n FROM generate_series(-100, 100) AS n"
        )
    };
    db.run(&around("2018-11-04"));
    for (number, key) in SPELLED.iter().enumerate() {
        db.rollup(
            &format!("r{number}"),
            &format!("SELECT {key} AS key, sum(amount) FROM sales GROUP BY 1"),
        );
        assert_eq!(db.status(&format!("r{number}"), TIMED), "t", "{key}");
    }
    level(
        &mut db,
        "months",
        "r3",
        "'1 month'",
        "SELECT date_trunc('month', at AT TIME ZONE 'America/Havana')::date, sum(amount) FROM sales GROUP BY 1",
    );
    db.change(&format!(
        "{}; {}; INSERT INTO sales VALUES (NULL, 1), ('infinity', 2)",
        around("2018-02-18"),
        around("2018-03-11")
    ));
    db.run(&expire("sales", "2018-06-01"));
    db.expect("SELECT sum(sum), (SELECT sum(amount) FROM sales) FROM r2", "3|3");
    db.expect("SELECT count(*) FROM r2 WHERE key < '2018-06-01'", "12");
}

#[test]
fn any_other_time_is_a_key() {
    assert_kept(
        ONE,
        &[
            "SELECT time_bucket('1 hour', at AT TIME ZONE 'Europe/Berlin'), count(*) FROM sales GROUP BY 1",
            "SELECT (time_bucket('1 hour', at) AT TIME ZONE 'UTC')::date, count(*) FROM sales GROUP BY 1",
            "SELECT time_bucket('1 day', at, zone), count(*) FROM sales JOIN shops ON shops.id = shop GROUP BY 1",
            "SELECT time_bucket('1 day', sales.at) AS day, date_trunc('month', refunds.at, 'UTC'), count(*) FROM sales JOIN refunds ON sale = sales.id GROUP BY 1, 2",
        ],
    );
    let mut db = shops();
    db.rollup(
        "shadowed",
        "SELECT time_bucket('1 day', at) AS at, sum(amount) FROM sales GROUP BY at",
    );
    assert!(db.notices().contains("write GROUP BY 1"));
    db.check();
}

#[test]
fn a_window_moves_with_each_read() {
    assert_kept(
        INNER,
        &[
            "SELECT time_bucket('1 hour', at), count(*) FROM sales WHERE at > now() - interval '2 days' GROUP BY 1",
            "SELECT time_bucket('1 day', at, 'Asia/Kolkata'), percentile_disc(0.5) WITHIN GROUP (ORDER BY amount) FROM sales WHERE at BETWEEN now() - interval '8 days' AND now() - interval '1 day' GROUP BY 1",
            "SELECT shop, avg(amount) FROM sales WHERE current_date - 3 <= at AND shop IN (SELECT id FROM shops) GROUP BY 1",
            "WITH p AS (SELECT now() - interval '3 days' AS since) SELECT region, count(*) FROM shops LEFT JOIN sales ON shop = shops.id CROSS JOIN p WHERE at > since GROUP BY 1",
            "SELECT time_bucket(5, amount), count(*) FROM sales WHERE amount < coalesce((SELECT max(amount)::float8 FROM refunds), 'infinity') GROUP BY 1",
            "SELECT count(*) FROM sales WHERE at >= (SELECT max(at) - interval '30 days' FROM refunds)",
            "SELECT count(*) FROM (SELECT at FROM sales UNION ALL SELECT at FROM refunds) AS moves WHERE at < now() - interval '3 hours'",
            "SELECT DISTINCT ON (shop) shop, id FROM sales WHERE at > now() - interval '1 day' ORDER BY shop, id",
            "SELECT (at AT TIME ZONE 'UTC')::date, count(*) FROM sales WHERE (at AT TIME ZONE 'UTC')::date > current_date - 4 AND shop::text <> current_user GROUP BY 1",
        ],
    );
    let mut db = hourly();
    db.run("CREATE TABLE ticks AS SELECT n AS ms FROM generate_series(-500, 500) AS n");
    let limit = "current_setting('test.edge')";
    db.run("SET test.edge = '2024-01-05'");
    db.rollup(
        "recent",
        &format!("SELECT k, sum(v) FROM events WHERE ts >= {limit}::timestamptz GROUP BY 1"),
    );
    db.rollup("early", &format!("SELECT time_bucket(100, ms), count(*) FROM ticks WHERE ms <= extract(hour FROM {limit}::timestamptz) * 25 - 200 GROUP BY 1"));
    for time in
        ["2024-01-02 03:00", "2024-01-02 04:10", "2024-01-03 08:00:01", "2030-01-01", "-infinity"]
    {
        db.run(&format!("SET test.edge = '{time}'"));
        db.check();
    }
    db.run("SET test.edge = '2024-01-02 03:25'");
    assert!(source_rows_read(&mut db, "TABLE recent") < 12);
}

#[test]
fn distinct_on_leaves_a_domain_free_to_change() {
    let mut db = database();
    db.run("CREATE DOMAIN small AS integer; CREATE TABLE readings (device integer, value small); INSERT INTO readings VALUES (1, 2), (1, 3)");
    db.rollup(
        "latest",
        "SELECT DISTINCT ON (device) device, value FROM readings ORDER BY device, value DESC",
    );
    db.change("ALTER DOMAIN small ADD CHECK (VALUE < 100); INSERT INTO readings VALUES (1, 4)");
    db.expect("SELECT pg_typeof(value) FROM latest", "small");
}

fn most_rows_removed(plan: &str) -> u32 {
    let counts = plan.split("Rows Removed by Filter: ").skip(1);
    counts.map(|it| it.split_whitespace().next().unwrap().parse().unwrap()).max().unwrap_or(0)
}

#[test]
fn a_correlated_subquery_finds_pending_groups_by_their_key() {
    let mut db = events();
    db.run("CREATE INDEX ON events (id); CREATE TABLE wanted AS SELECT n FROM generate_series(1, 300) AS n; ANALYZE");
    db.rollup("r", "SELECT n, (SELECT sum(v) FROM events WHERE id = n) FROM wanted");
    db.run("UPDATE events SET v = 0 WHERE id IN (2, 250)");
    let plan = db.value("EXPLAIN (ANALYZE, COSTS off, TIMING off) TABLE r");
    assert!(most_rows_removed(&plan) < 1_000, "{plan}");
    db.check();
}

#[test]
fn a_nested_loop_finds_pending_groups_by_their_key() {
    let mut db = events();
    db.run("CREATE INDEX ON events (id); CREATE TABLE wanted AS SELECT n FROM generate_series(1, 300) AS n; ANALYZE");
    db.rollup("r", "SELECT id % 2 AS half, id, sum(v) FROM events GROUP BY 1, 2");
    db.run("UPDATE events SET v = 0 WHERE id IN (2, 250); DELETE FROM events WHERE id IN (3, 251)");
    db.run("SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_material = off");
    for from in [
        "wanted LEFT JOIN r ON id = n",
        "wanted LEFT JOIN r ON half = n % 2 AND id = n",
        "wanted LEFT JOIN r ON id = n + 1 AND sum > n % 7",
        "(SELECT coalesce(b.n, 2) AS n FROM wanted AS a LEFT JOIN wanted AS b ON a.n = b.n + 5) AS w LEFT JOIN r ON id = n",
    ] {
        let query = format!("SELECT count(id), sum(sum) FROM {from}");
        let plan = db.value(&format!("EXPLAIN (ANALYZE, COSTS off, TIMING off) {query}"));
        let live = plan.split_once("Foreign Scan").unwrap().1;
        assert!(live.contains("loops=300") && most_rows_removed(live) < 100, "{plan}");
        let plain = query.replace(
            "JOIN r ",
            "JOIN (SELECT id % 2 AS half, id, sum(v) FROM events GROUP BY 1, 2) AS r ",
        );
        let expected = db.plain_value(&plain);
        db.expect(&query, &expected);
    }
}

#[test]
fn the_planner_knows_the_columns_of_a_rollup() {
    let mut db = events();
    db.rollup("r", "SELECT id % 1000 AS a, id / 1000 AS b, count(*) FROM events GROUP BY 1, 2");
    db.run("ANALYZE strata_internal.storage_1_chunk_1");
    let plan = db.value("EXPLAIN SELECT DISTINCT a FROM r");
    let groups: u32 =
        plan.split("rows=").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    assert!((900..1_100).contains(&groups), "{plan}");
}

#[test]
fn the_outputs_of_exists_are_not_stored() {
    let mut db = events();
    db.rollup("r", "SELECT k, count(*) FROM events AS a WHERE EXISTS (SELECT * FROM events AS b WHERE b.k = a.k AND b.v > a.v ORDER BY ts LIMIT 1) GROUP BY 1");
    db.expect("SELECT bool_or(query ~ '[.]ts') FROM strata.inner_rollups", "f");
    db.check();
}

#[test]
fn a_readers_condition_is_not_run_without_its_guard() {
    let mut db = events();
    db.rollup("r", "SELECT id % 5 AS rest, sum(v) FROM events GROUP BY 1");
    db.run("UPDATE events SET v = 0 WHERE id < 10");
    db.expect("SELECT count(*) FROM r WHERE rest IS DISTINCT FROM 0 AND 10 / rest > 2", "3");
}

#[test]
fn an_enum_as_text_follows_its_labels() {
    let mut db = shops();
    db.rollup("moods", "SELECT mood::text, count(*), max(format('%s!', mood)) FROM sales JOIN shops ON shops.id = shop GROUP BY 1");
    db.change("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'");
}

#[test]
fn the_owner_can_vouch_for_an_aggregate() {
    let mut db = shops();
    db.run("CREATE FUNCTION step(integer, integer) RETURNS integer STRICT RETURN $1 + $2; CREATE AGGREGATE total(integer) (SFUNC = step, STYPE = integer)");
    let query = "SELECT shop, total(amount) FROM sales GROUP BY 1";
    db.expect_error(
        &format!("CREATE MATERIALIZED VIEW r WITH (strata.continuous) AS {query}"),
        "0A000",
        "strata.immutable_aggregates",
    );
    db.run(&format!("CREATE MATERIALIZED VIEW r WITH (strata.continuous, strata.immutable_aggregates) AS {query}"));
    db.must_equal("r", query);
    let mut copy = restored(&db, &["--schema-only"], &[&[]]);
    for db in [&mut db, &mut copy] {
        db.change(CHANGES[0]);
        db.change("CREATE OR REPLACE FUNCTION step(integer, integer) RETURNS integer STRICT RETURN greatest($1, $2)");
    }
}

#[test]
fn the_aggregates_of_hll_and_tdigest_need_no_vouching() {
    let mut db = shops();
    if db.value("SELECT count(*) FROM pg_available_extensions WHERE name IN ('hll', 'tdigest')")
        != "2"
    {
        return skip("hll and tdigest are not installed");
    }
    db.run("CREATE EXTENSION hll; CREATE EXTENSION tdigest");
    db.rollup("r", "SELECT shop, hll_cardinality(hll_add_agg(hll_hash_integer(amount))), tdigest_percentile(amount, 100, 1.0) FROM sales GROUP BY 1");
    db.change(CHANGES[1]);
}

#[test]
fn a_change_to_a_tested_table_costs_its_matches() {
    let mut db = events();
    db.run("CREATE INDEX ON events (id); CREATE TABLE flags (event bigint); CREATE INDEX ON flags (event); ANALYZE");
    db.rollup(
        "flagged",
        "SELECT k, count(*) FROM events WHERE id IN (SELECT event FROM flags) GROUP BY 1",
    );
    db.rollup("latest", "SELECT DISTINCT ON (k) k, ts, v FROM events ORDER BY k, ts DESC");
    db.run(&format!("INSERT INTO flags VALUES (5), (5), (9); {}", insert_at("2024-02-01", "a", 1)));
    for rollup in ["flagged", "latest"] {
        assert!(source_rows_read(&mut db, &format!("TABLE {rollup}")) < 10, "{rollup}");
    }
    db.check();
}

#[test]
fn create_says_what_will_cost_much() {
    let mut db = shops();
    db.rollup(
        "unequal",
        "SELECT region, count(*) FROM sales LEFT JOIN shops ON shops.id < shop GROUP BY 1",
    );
    assert!(
        db.notices().contains("any change to shops has rollup \"unequal\" computed again in full")
    );
    assert_eq!(db.status("unequal", "kept_by"), "changed rows; in full after a change to shops");
    db.rollup("above", "SELECT count(*) FROM sales WHERE amount > (SELECT avg(amount) FROM sales)");
    assert!(db.notices().contains("go through each value of sales.amount"));
}

#[test]
fn a_query_that_would_run_in_full_is_refused() {
    let mut db = shops();
    db.run(r#"CREATE TEMP VIEW fleeting AS TABLE sales; ALTER TABLE shops ALTER zone TYPE text COLLATE "C""#);
    for (query, words) in [
        (
            "SELECT * FROM (TABLE sales) AS s WHERE shop IN (SELECT shop FROM refunds)",
            "must aggregate",
        ),
        ("SELECT count(*) FROM generate_series(1, 3)", "must read a table"),
        (
            "SELECT count(*) FROM (SELECT row_number() OVER (PARTITION BY shop) AS n FROM sales) AS s WHERE n = 1",
            "DISTINCT ON",
        ),
        ("SELECT sum(amount) FROM (SELECT amount FROM sales LIMIT 5) AS s", "LIMIT"),
        (
            "SELECT array_agg(amount) FROM (SELECT amount FROM sales ORDER BY id) AS s",
            "move that into the aggregate",
        ),
        ("SELECT count(*) FILTER (WHERE at > now() - interval '1 day') FROM sales", "each window"),
        ("SELECT count(*) FROM sales WHERE at::date = current_date", "column itself"),
        ("SELECT count(*) FROM sales WHERE id > extract(epoch FROM now())", "a bucket of it"),
        (
            "SELECT id FROM sales AS s WHERE at = (SELECT max(at) FROM sales WHERE shop = s.shop)",
            "DISTINCT ON",
        ),
        ("SELECT sum(amount + (SELECT max(id) FROM shops)) FROM sales", "all its rows"),
        (
            "SELECT (SELECT count(DISTINCT y) FROM (SELECT region AS y FROM sales) AS s) FROM shops",
            "a query around it",
        ),
        ("SELECT DISTINCT ON (shop) id FROM sales ORDER BY shop, (at, id) DESC", "single columns"),
        (
            r#"SELECT count(*) FROM (SELECT region COLLATE "default" AS x, zone FROM shops) AS s WHERE x < zone"#,
            "COLLATE",
        ),
        (
            "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY amount) FROM sales GROUP BY ROLLUP (shop)",
            "quantile",
        ),
        ("SELECT DISTINCT ON (shop) id FROM sales ORDER BY shop, at DESC, id", "same way"),
        (
            "SELECT a, count(*) FROM (SELECT shop AS a, shop AS b FROM sales) AS s GROUP BY ROLLUP (a, b)",
            "same expression",
        ),
        (
            "WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT n + 1 FROM r WHERE n < 3) SELECT count(*) FROM r, sales",
            "recursive",
        ),
        ("SELECT count(*) FROM (SELECT random() AS r FROM sales) AS s", "random"),
        ("SELECT count(*) FROM fleeting", "temporary"),
    ] {
        db.expect_error(
            &format!("CREATE MATERIALIZED VIEW r WITH (strata.continuous) AS {query}"),
            "0A000",
            words,
        );
    }
    assert_nothing_left(&mut db);
}

#[test]
fn size_and_nesting_have_limits() {
    let mut db = shops();
    let chain = |count: usize, step: &str| {
        let steps: String = (1..=count)
            .map(|at| format!(", c{at} AS ({})", step.replace('#', &format!("c{}", at - 1))))
            .collect();
        format!("WITH c0 AS (SELECT amount AS x FROM sales){steps} SELECT sum(x) FROM c{count}")
    };
    db.rollup("deep", &chain(30, "SELECT x + 1 AS x FROM #"));
    db.check();
    let arms = Vec::from_iter((0..65).map(|it| format!("SELECT {it} AS x FROM sales")))
        .join(" UNION ALL ");
    for (query, words) in [
        (chain(40, "TABLE #"), "32 deep"),
        (chain(25, "SELECT a.x FROM # AS a, # AS b"), "256 tables"),
        (chain(25, "SELECT x + x AS x FROM #"), "50000 terms"),
        (format!("SELECT sum(x) FROM ({arms}) AS arms"), "64 inner rollups"),
    ] {
        db.expect_error(
            &format!("CREATE MATERIALIZED VIEW r WITH (strata.continuous) AS {query}"),
            "54001",
            words,
        );
    }
}
