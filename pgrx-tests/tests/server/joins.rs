//! A change to any table of an inner join costs the joined rows that it touches.

use crate::fixtures::*;
use crate::random::setting;
use fastrand::Rng;
use strata_server_tests::{Session, database};

const FROM: &str =
    "orders JOIN items ON order_id = orders.id JOIN products ON products.id = product
    JOIN customers ON customers.id = customer";

/// 1,000 orders with three items each, of 100 products and 50 customers.
fn shop() -> Session {
    let mut db = database();
    db.run(
        "CREATE TABLE orders (id integer PRIMARY KEY, at timestamptz, customer integer); CREATE TABLE items (order_id integer, product integer, amount integer);
         CREATE TABLE products (id integer PRIMARY KEY, category text, price numeric(8, 2)); CREATE TABLE customers (id integer PRIMARY KEY, country text);
         INSERT INTO orders SELECT n, timestamptz '2024-01-01' + n * interval '1 hour', n % 50 FROM generate_series(0, 999) AS n;
         INSERT INTO items SELECT n / 3, n % 100, 1 + n % 7 FROM generate_series(0, 2999) AS n;
         INSERT INTO products SELECT n, 'category ' || n % 3, 1 + n FROM generate_series(0, 99) AS n;
         INSERT INTO customers SELECT n, 'country ' || n % 4 FROM generate_series(0, 49) AS n;
         CREATE INDEX ON orders (at); CREATE INDEX ON orders (customer); CREATE INDEX ON items (order_id); CREATE INDEX ON items (product); ANALYZE",
    );
    db
}

const NEW_ORDER: &str = "INSERT INTO orders VALUES (1000, '2024-01-05', 3); INSERT INTO items VALUES (1000, 1, 1), (1000, 2, 1)";

#[test]
fn each_change_reads_only_its_joined_rows() {
    for (bucket, join) in
        [("time_bucket('1 month', at), ", "JOIN"), ("", "JOIN"), ("", "LEFT JOIN")]
    {
        let (mut db, from) = (shop(), FROM.replace("JOIN", join));
        db.rollup("revenue", &format!("SELECT {bucket}country, category, count(*), sum(amount * price) FROM {from} GROUP BY {bucket}country, category"));
        assert_eq!(db.notices(), "");
        for (change, rows) in [
            (NEW_ORDER, 2),
            ("UPDATE products SET price = price + 1 WHERE id = 50", 2 * 30),
            ("UPDATE customers SET country = 'new' WHERE id = 7", 2 * 60),
            ("DELETE FROM items WHERE order_id = 1000; DELETE FROM orders WHERE id = 1000", 2),
            ("INSERT INTO products SELECT n, 'unsold', 1 FROM generate_series(100, 3000) AS n", 0),
            (
                "UPDATE items SET product = 100 WHERE order_id = 5; UPDATE products SET price = 9 WHERE id = 100; UPDATE orders SET customer = 7 WHERE id = 5",
                6,
            ),
        ] {
            db.run(change);
            db.check();
            let cost = refresh_cost(&mut db, "revenue");
            assert!(cost.starts_with(&format!("{rows}|")), "{bucket}{join} {change}: {cost}");
            db.check();
        }
    }
}

#[test]
fn all_sides_can_change_at_once() {
    let mut db = shop();
    let weekly = format!(
        "SELECT time_bucket('1 week', at), category, max(price), avg(amount), uniq_exact(country) FROM {FROM} WHERE price / (amount - 9) < 0 GROUP BY 1, 2"
    );
    db.rollup("weekly", &weekly);
    level(
        &mut db,
        "total",
        "weekly",
        "'28 days', '{}'",
        &weekly.replace("1 week", "28 days").replace(" category,", "").replace("1, 2", "1"),
    );
    db.rollup("kinds", &format!("SELECT country, count(DISTINCT category), sum(price / amount) FILTER (WHERE price > 10) FROM {FROM} GROUP BY 1"));
    db.rollup("pairs", "SELECT one.customer, count(*), min(other.id) FROM orders AS one JOIN orders AS other ON other.id = one.customer GROUP BY 1");
    db.rollup("mixed", "SELECT time_bucket('1 week', at), country, sum(amount) FROM orders JOIN items ON order_id = id LEFT JOIN customers ON customers.id = customer GROUP BY 1, 2");
    let changes = [
        NEW_ORDER,
        "UPDATE items SET amount = 1 WHERE product = 98; UPDATE products SET price = 50.5 WHERE id = 98",
        "UPDATE orders SET customer = 60, at = at + interval '8 days' WHERE id < 3; INSERT INTO customers VALUES (60, 'new'); DELETE FROM customers WHERE id = 0",
        "DELETE FROM products WHERE id = 99; DELETE FROM items WHERE product = 99 AND amount < 3; DELETE FROM orders WHERE id % 100 = 33",
        "UPDATE customers SET country = NULL WHERE id < 9; UPDATE items SET order_id = order_id + 1 WHERE product < 3",
    ];
    for change in changes {
        db.run(&format!("BEGIN; {change}"));
        db.check();
        db.change("COMMIT");
    }
}

#[test]
fn a_missing_index_is_named() {
    let mut db = shop();
    db.run("DROP INDEX items_product_idx");
    db.rollup(
        "revenue",
        &format!("SELECT time_bucket('1 month', at), sum(amount * price) FROM {FROM} GROUP BY 1"),
    );
    let notices = db.notices();
    assert!(
        notices.contains("CREATE INDEX ON public.items (product);")
            && notices.matches("CREATE INDEX").count() == 1,
        "{notices}"
    );
}

#[test]
fn a_condition_fails_only_where_the_query_does() {
    let mut db = database();
    db.run("CREATE TABLE t (code text, v integer); CREATE TABLE d (k integer, w integer); INSERT INTO t VALUES ('1', 1), ('3', 5); INSERT INTO d VALUES (1, 1), (2, 0), (3, 4)");
    db.rollup(
        "cast_",
        "SELECT count(*) FROM t JOIN d ON code::integer = k WHERE code ~ '^[0-9]+$'",
    );
    db.rollup(
        "guarded",
        "SELECT count(*) FROM t JOIN d ON code = k::text WHERE v / w >= 0 AND abs(w) > 0",
    );
    db.rollup("apart", "SELECT count(*), sum(100 / (v - w)) FROM t, d WHERE code = k::text AND k = 3 AND 100 / (v - w) > 0");
    db.change("INSERT INTO t VALUES ('n/a', 1), ('2', 1)");
    // The old row of `t` and the new one of `d` are equal.
    db.change("UPDATE t SET v = 6 WHERE code = '3'; UPDATE d SET w = 5 WHERE k = 3");
}

#[test]
fn random_changes_under_outer_joins() {
    let mut rng = Rng::with_seed(setting("STRATA_SEED", 1));
    let mut db = database();
    db.run("CREATE TABLE a (x integer, y integer); CREATE TABLE b (x bigint, z integer); CREATE TABLE c (z integer, y integer)");
    for (number, from) in [
        "a LEFT JOIN b USING (x) LEFT JOIN c USING (z)",
        "b RIGHT JOIN a USING (x) JOIN c ON c.z = coalesce(b.z, x)",
        "a LEFT JOIN b ON b.x = a.x + 1 AND b.z > 0 AND a.y < 2 LEFT JOIN c ON c.z = b.z AND c.y = a.y WHERE b.x IS DISTINCT FROM 2",
        "a LEFT JOIN b ON b.z = 1 LEFT JOIN c ON c.y = a.y WHERE c.z IS NULL",
        "a LEFT JOIN (b JOIN c USING (z)) ON b.x = a.x",
        "a LEFT JOIN b ON b.x < a.x CROSS JOIN c",
    ].into_iter().enumerate() {
        db.rollup(&format!("shape_{number}"), &format!("SELECT a.y, b.z, count(*), count(b.x) AS matched, sum(coalesce(c.y, 7)), max(c.z) FROM {from} GROUP BY 1, 2"));
    }
    for _ in 0..setting("STRATA_TRANSACTIONS", 60) {
        let (table, column) =
            rng.choice([("a", "x"), ("b", "x"), ("b", "z"), ("c", "z"), ("c", "y")]).unwrap();
        let [one, other] = [(); 2].map(|()| rng.choice(["0", "1", "2", "NULL"]).unwrap());
        db.run(&match rng.u8(..6) {
            0 => format!("DELETE FROM {table} WHERE {column} IS NOT DISTINCT FROM {one}"),
            1 => format!("UPDATE {table} SET {column} = {other} WHERE {column} = {one}"),
            _ => format!("INSERT INTO {table} VALUES ({one}, {other})"),
        });
        db.check();
        if rng.u8(..5) == 0 {
            db.refresh_all();
        }
    }
}

#[test]
fn an_outer_join_matches_by_its_own_equality() {
    for (outer, nullable, on, [one, other]) in [
        ("char(3)", "varchar", "a.k = b.k", ["x", "x "]),
        ("text", "varchar", "a.k = b.k", ["x", "x "]),
        ("numeric", "numeric", "a.k = b.k", ["1", "1.0"]),
        ("amount", "amount", "a.k *= b.k", ["(1)", "(1.0)"]),
        ("mood", "mood", "a.k = b.k", ["sad", "glad"]),
        ("interval", "interval", "a.k = b.k", ["1 day", "24 hours"]),
        ("json", "json", "a.k::text = b.k::text", ["1", " 1"]),
    ] {
        let mut db = database();
        db.run(&format!(
            "CREATE TYPE amount AS (x numeric); CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TABLE a (k {outer}); CREATE TABLE b (k {nullable}, v integer);
             INSERT INTO a VALUES ('{one}'), ('{other}'); INSERT INTO b VALUES ('{one}', 1)"
        ));
        db.rollup("counts", &format!("SELECT v, count(*) FROM a LEFT JOIN b ON {on} GROUP BY 1"));
        db.change(&format!("INSERT INTO b VALUES ('{other}', 2)"));
        db.change("DELETE FROM b WHERE v = 1");
    }
}

#[test]
fn two_large_changes_are_not_joined_by_a_nested_loop() {
    let mut db = shop();
    db.rollup("revenue", &format!("SELECT country, sum(amount) FROM {FROM} WHERE amount = 1 AND extract(year FROM at AT TIME ZONE 'UTC') = 2024 GROUP BY 1"));
    db.run(
        "INSERT INTO orders SELECT n, '2024-01-05', 3 FROM generate_series(1000, 2999) AS n; INSERT INTO items SELECT n, 1, 1 FROM generate_series(1000, 2999) AS n;
         LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0; SET auto_explain.log_level = notice;
         SET auto_explain.log_nested_statements = on; SET auto_explain.log_analyze = on",
    );
    db.notices();
    db.run("TABLE revenue");
    let plans = db.notices();
    let scans = Vec::from_iter(
        plans
            .lines()
            .filter(|line| line.contains("Named Tuplestore Scan") && line.contains("rows=2000")),
    );
    assert!(scans.len() >= 4 && scans.iter().all(|line| line.contains("loops=1)")), "{plans}");
    db.check();
}
