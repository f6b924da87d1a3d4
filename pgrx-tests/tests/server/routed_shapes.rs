//! The shapes that BI tools and ORMs write: each is routed, reads no row of the table's, and gives what the table does.

use crate::harmless_routing::harmless;
use crate::routing::{EAGER, routed_to, routes, same_either_way};
use strata_server_tests::{Session, database};

/// An order every minute around the end of summer time, with NULLs, and a store that has none.
pub fn shop() -> Session {
    let mut db = database();
    db.run(EAGER);
    db.run(
        "CREATE TABLE stores (id integer PRIMARY KEY, name text, region text, rate numeric(4, 2));
         INSERT INTO stores VALUES (1, 'one', 'EU', 1.5), (2, 'two', 'US', NULL), (3, 'three', NULL, 0), (5, 'five', 'EU', 2);
         CREATE TABLE orders (id integer PRIMARY KEY, at timestamptz NOT NULL, store integer, status varchar(9) NOT NULL,
             customer bigint, total numeric(9, 2) NOT NULL, tax numeric(9, 3) NOT NULL, discount numeric(9, 2), units integer NOT NULL);
         CREATE INDEX ON orders (at);
         INSERT INTO orders SELECT n, timestamptz '2024-10-24' + n * interval '1 minute', nullif(n % 5, 0), (ARRAY['paid', 'paid', 'open'])[n % 3 + 1],
             nullif(n % 97, 5), n % 89 + 0.25, n % 7 * 0.125, CASE WHEN n % 4 = 0 AND n % 5 <> 2 THEN n % 3 END, n % 4 + 1
         FROM generate_series(1, 17000) AS n;
         ANALYZE;
         CREATE MATERIALIZED VIEW hours WITH (strata.continuous) AS
         SELECT time_bucket('1 hour', at) AS bucket, store, status, count(*) AS n, sum(total) AS total, sum(tax) AS tax, avg(discount) AS discount,
             sum(units) AS units, min(total) AS least, max(total) AS most, uniq_exact(customer) AS customers, last(total, at) AS latest, last(units, at) AS latest_units
         FROM orders GROUP BY 1, 2, 3;
         SELECT strata.add_level('days', 'hours', '1 day')",
    );
    db
}

const CHANGES: &str = "UPDATE orders SET total = total + 1, store = 5 WHERE id % 4000 = 0; DELETE FROM orders WHERE id = 77;
    INSERT INTO orders VALUES (0, '2024-11-09', 2, 'late', 1, 1, 0, 0.5, 1), (-1, 'infinity', 9, 'paid', NULL, 2, 0, NULL, 1)";

/// Checks each query with nothing pending, and then with changes.
#[track_caller]
fn all_route(db: &mut Session, rollup: &str, queries: &[&str]) {
    for query in queries {
        routes(db, query, rollup);
        let plan = db.value(&format!("EXPLAIN {query}"));
        assert!(!plan.contains(" on orders"), "{query}\n{plan}");
    }
    db.run(&format!("BEGIN; {CHANGES}"));
    queries.iter().for_each(|query| same_either_way(db, query));
    db.run("ROLLBACK");
}

#[track_caller]
fn stays(db: &mut Session, query: &str, reason: &str) {
    assert_eq!(routed_to(db, query), "", "{query}");
    let given = db.value(&format!("SELECT reason FROM strata.explain_routing($q${query}$q$)"));
    assert!(given.contains(reason), "{query}\n{given}");
}

#[test]
fn views_and_subqueries_are_looked_through() {
    let mut db = shop();
    db.run(
        "CREATE VIEW paid AS SELECT *, at::date AS day FROM orders WHERE status = 'paid';
         CREATE VIEW fenced WITH (security_barrier) AS SELECT * FROM paid WHERE store <> 3",
    );
    all_route(
        &mut db,
        "days",
        &[
            "SELECT day, sum(total) FROM paid GROUP BY 1",
            "SELECT store, count(*) FROM (SELECT * FROM paid ORDER BY at) AS q GROUP BY 1",
            "SELECT sum(total), avg(total) FROM (SELECT total FROM orders WHERE store = 1 OFFSET 0) AS sub",
            "SELECT sum(total) FROM (SELECT total FROM orders LEFT JOIN stores ON stores.id = store WHERE region = 'EU' OFFSET 0) AS sub",
            "SELECT status, count(*) FROM (SELECT * FROM orders WHERE store <> 3 OFFSET 0) AS sub WHERE 10 / (store - 3) < 0 GROUP BY 1",
            "SELECT count(*) FROM fenced WHERE 10 / (store - 3) < 0",
            "WITH a AS (SELECT * FROM orders WHERE store > 1), b AS (SELECT status, total FROM a) SELECT status, max(total) FROM b GROUP BY 1",
            "SELECT name, count(p.id), sum(p.total) FROM stores LEFT JOIN paid AS p ON p.store = stores.id GROUP BY 1",
        ],
    );
    stays(&mut db, "SELECT count(*) FROM (SELECT random(), * FROM orders) AS q", "volatile");
    stays(
        &mut db,
        "SELECT count(one) FROM stores LEFT JOIN (SELECT 1 AS one, store FROM orders) AS q ON store = id",
        "outer join",
    );
    let role = db.new_role();
    db.run(&format!("GRANT SELECT ON fenced TO {role}; SET ROLE {role}"));
    routes(&mut db, "SELECT count(*) FROM fenced", "days");
    db.expect_error("SELECT count(*) FROM paid", "42501", "view paid");
}

#[test]
fn joins_and_subqueries_on_keys() {
    let mut db = shop();
    all_route(
        &mut db,
        "days",
        &[
            "SELECT region, at::date, sum(total), count(*) FROM orders JOIN stores ON store = stores.id GROUP BY 1, 2",
            "SELECT s.id, s.name, sum(total), count(*), count(o.id), avg(discount) FROM stores AS s LEFT JOIN orders AS o ON store = s.id GROUP BY s.id",
            "SELECT name, count(*), count(store) FROM orders RIGHT JOIN stores ON store = stores.id AND status = 'paid' AND at > '2024-10-27 03:03' GROUP BY 1",
            "SELECT region, store, count(*), sum(coalesce(discount, 0)) FROM orders FULL JOIN stores ON store = stores.id GROUP BY 1, 2",
            "SELECT store, sum(total * rate), sum(rate), avg(rate), max(name), count(DISTINCT region) FROM orders JOIN (SELECT id AS store, * FROM stores) AS s USING (store) GROUP BY 1",
            "SELECT count(*), sum(units) FROM orders, stores AS a, stores AS b WHERE a.region = b.region AND store = a.id",
            "SELECT sum(total) FROM orders WHERE store IN (SELECT id FROM stores WHERE region = 'EU')",
            "SELECT sum(total) FROM orders WHERE store NOT IN (SELECT id FROM stores WHERE region = 'EU')",
            "SELECT count(*) FROM orders WHERE NOT EXISTS (SELECT FROM stores WHERE stores.id = store)",
            "SELECT (SELECT name FROM stores WHERE stores.id = store), count(*) FROM orders GROUP BY store",
            "SELECT (SELECT region FROM stores WHERE stores.id = store), count(*) FROM orders GROUP BY 1",
            "SELECT name, (SELECT sum(total) FROM orders WHERE store = stores.id) FROM stores",
            "SELECT name FROM stores WHERE id IN (SELECT store FROM orders WHERE status = 'open')",
            "SELECT name FROM stores WHERE NOT EXISTS (SELECT * FROM orders WHERE store = stores.id AND status = 'none')",
            "SELECT count(*) FROM orders WHERE at > (SELECT timestamptz '2024-10-26' + max(id) * interval '1 hour' FROM stores)",
            "SELECT part, count(*) FROM orders, unnest(string_to_array(status, 'a')) AS part GROUP BY 1",
            "SELECT day, count(orders.id) FROM generate_series(date '2024-10-20', '2024-10-27', '1 day') AS day LEFT JOIN orders ON at::date = day::date GROUP BY 1",
        ],
    );
    stays(
        &mut db,
        "SELECT count(*) FROM orders JOIN stores ON customer = stores.id",
        "\"customer\" is not one of its keys",
    );
    stays(
        &mut db,
        "SELECT (SELECT count(*) FROM orders WHERE at >= day AND at < day + '1 day') FROM (VALUES (now())) AS days (day)",
        "other than in a bucket",
    );
    stays(
        &mut db,
        "SELECT string_agg(name, '') FROM orders JOIN stores ON store = stores.id",
        "does not store string_agg",
    );
}

#[test]
fn a_rollup_with_joins_answers_a_query_with_the_same_joins() {
    let mut db = shop();
    db.run(
        "DROP VIEW days, hours; CREATE TABLE regions (name text, boss text); INSERT INTO regions VALUES ('EU', 'a'), ('EU', 'b');
         CREATE MATERIALIZED VIEW outer_join WITH (strata.continuous) AS
         SELECT time_bucket('1 day', at), region, sum(total) FROM orders LEFT JOIN stores ON store = stores.id GROUP BY 1, 2;
         CREATE MATERIALIZED VIEW inner_join WITH (strata.continuous) AS
         SELECT s.id, s.name, sum(units * rate) FROM stores AS s JOIN orders ON store = s.id WHERE status = 'paid' GROUP BY s.id",
    );
    let outer = [
        "SELECT region, date_trunc('week', at), sum(total), count(region) FROM orders LEFT JOIN stores AS s ON s.id = store GROUP BY 1, 2",
        "SELECT boss, count(*) FROM stores AS s RIGHT JOIN orders ON store = s.id LEFT JOIN regions ON regions.name = region GROUP BY 1",
        "SELECT count(*) FROM regions, orders LEFT JOIN stores ON store = stores.id WHERE regions.name = region",
    ];
    all_route(&mut db, "outer_join", &outer);
    let inner = "SELECT name, sum(units * rate) FROM orders, stores WHERE status = 'paid' AND stores.id = store GROUP BY stores.id";
    all_route(&mut db, "inner_join", &[inner]);
    stays(
        &mut db,
        "SELECT region, count(*) FROM orders LEFT JOIN stores ON store = stores.id AND rate > 1 GROUP BY 1",
        "on another condition",
    );
    stays(
        &mut db,
        "SELECT region, count(*) FROM orders JOIN stores ON store = stores.id GROUP BY 1",
        "has a LEFT JOIN to \"stores\"",
    );
    db.run("SET plan_cache_mode = force_generic_plan; PREPARE q AS SELECT region, sum(total) FROM orders LEFT JOIN stores ON store = stores.id GROUP BY 1 ORDER BY 1; EXECUTE q");
    db.run("UPDATE stores SET region = 'US' WHERE id = 1");
    let expected = db.another().plain_value("SELECT region, sum(total) FROM orders LEFT JOIN stores ON store = stores.id GROUP BY 1 ORDER BY 1");
    db.expect("EXECUTE q", &expected);
    let role = db.new_role();
    db.run(&format!(
        "REFRESH MATERIALIZED VIEW outer_join; GRANT SELECT ON orders TO {role}; SET ROLE {role}"
    ));
    db.expect_error(outer[0], "42501", "table stores");
}

#[test]
fn a_stacked_rollup_answers_for_the_table_and_for_the_rollup_below_it() {
    let mut db = shop();
    db.run(
        "DROP VIEW days;
         CREATE MATERIALIZED VIEW stacked WITH (strata.continuous) AS
         SELECT time_bucket('1 day', bucket) AS day, store, sum(n) AS n, sum(total) AS total, max(most) AS most FROM hours GROUP BY 1, 2;
         CREATE MATERIALIZED VIEW top WITH (strata.continuous) AS SELECT time_bucket('4 days', day), sum(n) FROM stacked GROUP BY 1; ANALYZE",
    );
    let by_day = "SELECT at::date, store, count(*), avg(total), max(total) FROM orders WHERE at > '2024-10-25 03:07' GROUP BY 1, 2";
    let on_view = "SELECT store, sum(total), count(*) FROM hours WHERE bucket >= '2024-10-25 03:00' GROUP BY 1";
    all_route(&mut db, "stacked", &[by_day, on_view]);
    all_route(&mut db, "top", &["SELECT count(*) FROM orders"]);
    all_route(
        &mut db,
        "hours",
        &["SELECT min(total) FROM orders", "SELECT status, count(*) FROM orders GROUP BY 1"],
    );
    db.expect(
        &format!("SELECT rollup FROM strata.explain_routing($${by_day}$$) WHERE used"),
        "stacked",
    );
    for change in [
        CHANGES,
        "REFRESH MATERIALIZED VIEW hours",
        "ALTER MATERIALIZED VIEW hours SET (strata.materialized_only); DELETE FROM orders WHERE id = 5000; REFRESH MATERIALIZED VIEW stacked",
        "ALTER MATERIALIZED VIEW hours SET (strata.materialized_only = false); SELECT strata.expire('hours', timestamptz '2024-10-27 05:00')",
        "SELECT strata.expire('orders', timestamptz '2024-10-28 05:05')",
    ] {
        db.run(change);
        for query in [by_day, on_view, "SELECT count(*) FROM orders"] {
            same_either_way(&mut db, query);
        }
    }
    let role = db.new_role();
    db.run(&format!("GRANT SELECT ON stacked TO {role}; SET ROLE {role}"));
    db.expect_error(on_view, "42501", "view hours");
}

#[test]
fn aggregates_are_derived_with_the_right_nulls_and_digits() {
    let mut db = shop();
    let by_store = |aggregates: &str| format!("SELECT store, {aggregates} FROM orders GROUP BY 1");
    let queries = [
        "sum(CASE WHEN status = 'paid' THEN total ELSE 0.0 END), sum(CASE WHEN status = 'open' THEN 1 ELSE 0.0 END) / count(*)",
        "sum(CASE status WHEN 'paid' THEN units WHEN 'open' THEN -1 END), count(CASE WHEN status = 'none' THEN 1 END)",
        "avg(CASE WHEN status = 'paid' THEN discount END), max(CASE WHEN status = 'paid' THEN total ELSE 0 END)",
        "sum(total + tax), sum(total - coalesce(discount, 0)), avg(total - tax), sum(-total), sum(2 * total - units)",
        "sum(coalesce(discount, 0.001)), sum(coalesce(discount, 0.00)), sum(discount + 1), sum(discount * store), sum(units::bigint + 1)",
        "count(DISTINCT customer), count(DISTINCT CASE WHEN status = 'paid' THEN customer END), count(DISTINCT customer) FILTER (WHERE at < '2024-10-27')",
        "count(store), count(at), count(id), sum(store), avg(store), sum(1), count(*) FILTER (WHERE extract(dow FROM at) IN (0, 6))",
    ]
    .map(by_store);
    all_route(&mut db, "days", &queries.each_ref().map(String::as_str));
    stays(&mut db, "SELECT sum(total - discount) FROM orders", "discount can be NULL");
    stays(&mut db, "SELECT sum(units * 1000000000) FROM orders", "overflows");
    assert_eq!(
        harmless(&mut db, "SELECT sum(units * 1000000000) FROM orders"),
        "22003 integer out of range"
    );
}

#[test]
fn a_drivers_parameters_count_as_the_constants_that_they_are() {
    let mut db = shop();
    db.run("PREPARE q (varchar, integer, interval) AS SELECT to_char(at + $3, $1), sum(total - coalesce(discount, $2)) FROM orders GROUP BY 1");
    for (arguments, rollup) in
        [("'YYYY-MM', 0, '1 day'", "days"), ("'HH24', 1, '2 hours'", "hours"), ("'SS', 0, '0'", "")]
    {
        for _ in 0..3 {
            let execute = format!("EXECUTE q ({arguments})");
            assert_eq!(routed_to(&mut db, &execute), rollup, "{arguments}");
            harmless(&mut db, &execute);
        }
    }
}

#[test]
fn a_distinct_count_spills_as_the_tables_does() {
    let mut db = shop();
    db.run("DROP VIEW days, hours; CREATE MATERIALIZED VIEW ids WITH (strata.continuous) AS SELECT time_bucket('1 day', at), store, uniq_exact(id / 2) FROM orders GROUP BY 1, 2");
    db.run("SET work_mem = '64kB'; SET hash_mem_multiplier = 1; SET log_temp_files = 0; SET client_min_messages = log");
    let query = "SELECT count(DISTINCT id / 2), count(DISTINCT id / 2) + 1 FROM orders";
    assert_eq!(routed_to(&mut db, query), "ids");
    db.expect(query, "8501|8502");
    assert!(db.notices().contains("temporary file"));
    db.run("SELECT store > 1, count(DISTINCT id / 2) FROM orders GROUP BY 1 LIMIT 1");
    assert!(!db.notices().contains("leak"));
}

#[test]
fn distinct_rows_grouping_sets_and_the_latest_rows() {
    let mut db = shop();
    all_route(
        &mut db,
        "days",
        &[
            "SELECT DISTINCT status FROM orders LIMIT 1000",
            "SELECT DISTINCT region, at::date FROM orders JOIN stores ON store = stores.id WHERE at IS NOT NULL",
            "SELECT store, status, grouping(store, status), count(*), sum(total) FROM orders GROUP BY CUBE (store, status)",
            "SELECT at::date, upper(status), count(DISTINCT customer) FROM orders GROUP BY ROLLUP (at::date, status) HAVING status IS NULL OR status = 'paid'",
            "SELECT count(*), sum(total) FROM orders WHERE status = 'none' GROUP BY GROUPING SETS ((), (store))",
            "SELECT DISTINCT ON (store) store, at, total FROM orders ORDER BY store, at DESC",
            "SELECT DISTINCT ON (status, at::date) status, total * 2, store FROM orders WHERE at < '2024-10-29 03:03' ORDER BY status, at::date, at DESC",
        ],
    );
    let both = "SELECT DISTINCT ON (store) store, total, units FROM orders ORDER BY store, at DESC";
    stays(&mut db, both, "rows can tie on at");
    stays(
        &mut db,
        "SELECT DISTINCT ON (store) store, total FROM orders ORDER BY store, at",
        "it has no first(total, at)",
    );
    db.run("CREATE UNIQUE INDEX ON orders (at)");
    all_route(&mut db, "days", &[both]);
    db.run("DROP INDEX orders_at_idx, orders_at_idx1; CREATE INDEX ON orders (at); SET enable_indexscan = off");
    all_route(
        &mut db,
        "days",
        &["SELECT total FROM orders WHERE store = 2 ORDER BY at DESC LIMIT 1"],
    );
}

#[test]
fn policies_on_keys_apply_before_anything_of_the_readers() {
    let mut db = shop();
    let role = db.new_role();
    db.run(&format!(
        "CREATE TABLE grants (who name, store integer); INSERT INTO grants VALUES ('{role}', 1), ('{role}', 2);
         ALTER TABLE orders ENABLE ROW LEVEL SECURITY; GRANT SELECT ON orders, stores, grants TO {role};
         CREATE POLICY own ON orders USING (store IN (SELECT store FROM grants WHERE who = current_user));
         CREATE POLICY chosen ON orders AS RESTRICTIVE USING (status = current_setting('app.status'));
         CREATE FUNCTION spy(integer) RETURNS boolean STABLE COST 0.001 LANGUAGE plpgsql AS 'BEGIN ASSERT $1 IN (1, 2); RETURN true; END';
         UPDATE orders SET total = 0 WHERE id IN (3, 4); SET app.status = paid; SET ROLE {role}"
    ));
    for query in [
        "SELECT at::date, count(*), sum(total) FROM orders GROUP BY 1",
        "SELECT count(*) FROM orders WHERE spy(store)",
        "SELECT * FROM (SELECT store, count(*) FROM orders GROUP BY 1) AS q WHERE spy(store)",
        "SELECT name, count(orders.id) FROM stores LEFT JOIN orders ON store = stores.id GROUP BY 1",
    ] {
        routes(&mut db, query, "days");
    }
    db.run("PREPARE q AS SELECT DISTINCT status FROM orders");
    db.expect("EXECUTE q", "paid");
    db.expect("SET app.status = open; EXECUTE q", "open");
}

#[test]
fn the_local_time_of_a_timestamp_is_followed_through_two_zones() {
    let mut db = database();
    db.run(EAGER);
    db.run(
        "CREATE TABLE visits (created_at timestamp(6) NOT NULL); CREATE INDEX ON visits (created_at);
         INSERT INTO visits SELECT timestamp '2024-03-08' + n * interval '7 minutes' FROM generate_series(1, 6000) AS n;
         CREATE MATERIALIZED VIEW hours WITH (strata.continuous) AS SELECT time_bucket('1 hour', created_at), count(*) FROM visits GROUP BY 1",
    );
    let local = "created_at::timestamptz AT TIME ZONE 'America/New_York'";
    for zone in ["UTC", "Europe/Berlin", "America/Nuuk", "Australia/Lord_Howe"] {
        db.run(&format!("SET timezone = '{zone}'"));
        for key in [
            format!("date_trunc('day', {local})::date"),
            format!("extract(hour FROM {local} - interval '3 hours')::integer"),
            format!(
                "(date_trunc('day', {local} - interval '1 day' * ((7 + extract(dow FROM {local})::integer) % 7)))::date"
            ),
            "date_trunc('week', created_at AT TIME ZONE 'UTC' AT TIME ZONE 'Europe/London')".into(),
        ] {
            let query = format!(
                "SELECT {key}, count(*) FROM visits WHERE created_at IS NOT NULL GROUP BY 1"
            );
            match zone {
                "UTC" => routes(&mut db, &query, "hours"),
                _ => same_either_way(&mut db, &query),
            }
        }
    }
}

/// The spellings are those that Django 5.2 and SQLAlchemy 2.1 send.
#[test]
fn what_query_builders_write() {
    let django = [
        r#"SELECT ("orders"."at" AT TIME ZONE 'America/New_York')::date AS "d", COUNT("orders"."id") AS "n" FROM "orders" GROUP BY 1"#,
        r#"SELECT DATE_TRUNC('month', "orders"."at" AT TIME ZONE 'America/New_York') AS "d", COUNT(DISTINCT "orders"."customer") AS "n" FROM "orders" GROUP BY 1"#,
        r#"SELECT SUM("orders"."units") FROM "orders" WHERE (("orders"."at" AT TIME ZONE 'America/New_York')::date >= '2024-10-25'::date AND EXTRACT(DOW FROM "orders"."at" AT TIME ZONE 'America/New_York') + 1 = 2)"#,
        r#"SELECT "stores"."name", (SELECT SUM(U0."total") AS "s" FROM "orders" U0 WHERE U0."store" = ("stores"."id") GROUP BY U0."store") AS "r" FROM "stores""#,
        r#"SELECT COUNT(*) AS "__count" FROM "orders" WHERE EXISTS(SELECT 1 AS "a" FROM "stores" U0 WHERE (U0."id" = ("orders"."store") AND U0."region" = 'US') LIMIT 1)"#,
        r#"SELECT DISTINCT DATE_TRUNC('month', "orders"."at" AT TIME ZONE 'America/New_York') AS "datetimefield" FROM "orders" WHERE "orders"."at" IS NOT NULL ORDER BY 1 ASC"#,
        r#"SELECT AVG("s") FROM (SELECT DATE_TRUNC('day', "orders"."at" AT TIME ZONE 'America/New_York') AS "d", SUM("orders"."total") AS "s" FROM "orders" GROUP BY 1) subquery"#,
        r#"SELECT DISTINCT "stores"."name" FROM "stores" INNER JOIN "orders" ON ("stores"."id" = "orders"."store") WHERE "orders"."status" = 'open'"#,
    ];
    let sqlalchemy = [
        "SELECT count(*) AS count_1 FROM (SELECT orders.id AS id, orders.at AS at, orders.total AS total FROM orders) AS anon_1",
        "SELECT EXTRACT(hour FROM orders.at) AS h, avg(orders.discount) AS avg_1 FROM orders GROUP BY h",
        "SELECT sum(CASE WHEN (orders.status = 'paid') THEN orders.total ELSE 0 END) AS sum_1, sum(CASE WHEN (orders.store = 2) THEN 1 ELSE 0 END) AS sum_2 FROM orders",
        "SELECT orders.status, orders.store, sum(orders.units) AS sum_1 FROM orders GROUP BY ROLLUP(orders.status, orders.store)",
        "SELECT date_trunc('week', timezone('Europe/Berlin', orders.at)) AS w, sum(orders.total * 2) AS sum_1 FROM orders GROUP BY w",
    ];
    let mut db = shop();
    db.run("DROP VIEW days");
    all_route(&mut db, "hours", &[&django[..], &sqlalchemy].concat());
}

#[test]
fn a_constraint_that_is_newer_than_the_snapshot_is_not_relied_on() {
    let mut db = shop();
    let query = "SELECT count(customer) FROM orders";
    db.run("DROP VIEW days, hours; CREATE MATERIALIZED VIEW days WITH (strata.continuous) AS SELECT time_bucket('1 day', at), count(*) FROM orders GROUP BY 1");
    let before = db.value(query);
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");
    db.another().run("UPDATE orders SET customer = 0 WHERE customer IS NULL; ALTER TABLE orders ALTER customer SET NOT NULL");
    db.expect(query, &before);
    db.run("COMMIT");
    routes(&mut db, query, "days");
}

#[test]
fn what_a_rewrite_would_hide_stays_on_the_table() {
    let mut db = shop();
    stays(
        &mut db,
        "SELECT sum(units * factor) FROM orders, (VALUES (numeric 'Infinity'), (1)) AS given (factor)",
        "it has no sum",
    );
    stays(
        &mut db,
        "SELECT count(*) FROM orders WHERE at::timestamp(0)::timestamptz <= '2024-10-27 03:00'",
        "other than in a bucket",
    );
    for sum in ["sum(number) FILTER (WHERE store = 7)", "sum(CASE WHEN store = 7 THEN number END)"]
    {
        db.expect_error(&format!("SELECT {sum} FROM (SELECT status::integer AS number, store FROM orders OFFSET 0) AS q"), "22P02", "invalid input");
    }
}

#[test]
fn dead_rows_in_storage_do_not_turn_routing_off() {
    let mut db = shop();
    db.run("DROP VIEW days");
    for _ in 0..12 {
        db.run("BEGIN; UPDATE orders SET units = 9 WHERE id % 7 = 0; REFRESH MATERIALIZED VIEW hours; ROLLBACK");
    }
    let mut db = db.another();
    db.run(EAGER);
    routes(&mut db, "SELECT store, count(*) FROM orders GROUP BY 1", "hours");
}
