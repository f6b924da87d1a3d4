//! Random queries in the shapes of `routed_shapes`, with routing on and off: their rows, types and errors must be the same.

use crate::harmless_routing::outcome;
use crate::random::setting;
use crate::routed_shapes::shop;
use crate::routing::routed_to;
use fastrand::Rng;
use std::collections::BTreeSet;

/// Each has `o` for the orders. Those from `JOINED` on also have `s` for the stores.
const SOURCES: [&str; 17] = [
    "orders AS o",
    "paid AS o",
    "fenced AS o",
    "(SELECT * FROM orders WHERE FILTER_ OFFSET 0) AS o",
    "(SELECT * FROM (TABLE paid) AS a WHERE FILTER_ ORDER BY id) AS o",
    "orders AS o JOIN stores AS s ON o.store = s.id",
    "orders AS o LEFT JOIN stores AS s ON o.store = s.id",
    "orders AS o LEFT JOIN stores AS s ON s.id = o.store",
    "stores AS s LEFT JOIN orders AS o ON o.store = s.id",
    "stores AS s LEFT JOIN orders AS o ON o.store = s.id AND FILTER_",
    "stores AS s LEFT JOIN paid AS o ON o.store >= s.id",
    "stores AS s RIGHT JOIN fenced AS o ON o.store = s.id",
    "stores AS s FULL JOIN orders AS o ON o.store = s.id",
    "stores AS s FULL JOIN (SELECT * FROM orders WHERE FILTER_) AS o ON o.store = s.id",
    "(stores AS t JOIN orders AS o ON o.store = t.id) RIGHT JOIN stores AS s ON s.region = t.region",
    "orders AS o LEFT JOIN stores AS s ON o.store = s.id LEFT JOIN stores AS t ON t.region = s.region",
    "orders AS o, LATERAL (SELECT * FROM stores WHERE id <= o.store ORDER BY id DESC LIMIT 1) AS s",
];
const JOINED: usize = 5;

struct Generator(Rng);

impl Generator {
    fn one(&mut self, choices: &[&str]) -> String {
        let mut text = choices[self.0.usize(..choices.len())].to_owned();
        if text.contains("FILTER_") {
            let filters = [
                "status = 'paid'",
                "store <> 3",
                "at > TIME_",
                "store IS NULL OR at < TIME_",
                "extract(isodow FROM at) < 6",
            ];
            text = text.replace("FILTER_", &format!("({})", self.one(&filters)));
        }
        if text.contains("ZONE_") {
            text = text.replace(
                "ZONE_",
                &self.one(&[
                    "'UTC'",
                    "'Europe/Berlin'",
                    "'America/New_York'",
                    "'America/Havana'",
                    "'America/Nuuk'",
                ]),
            );
        }
        let grain = self.0.choice([1, 3_600, 86_400]).unwrap();
        text.replace(
            "TIME_",
            &format!(
                "(timestamptz '2024-10-24Z' + interval '{} s')",
                self.0.u32(..12 * 86_400) / grain * grain
            ),
        )
    }

    fn key(&mut self, is_joined: bool) -> String {
        let own = [
            "o.store",
            "o.status",
            "coalesce(o.store, 0)",
            "o.at::date",
            "date_trunc('week', o.at + interval '1 day') + interval '-1 day'",
            "(o.at - interval '2 days')::date",
            "extract(hour FROM o.at AT TIME ZONE ZONE_)",
            "extract(dow FROM o.at)",
            "to_char(o.at, 'Dy HH24')",
            "to_char(o.at AT TIME ZONE ZONE_, 'YYYY-MM')",
            "o.at IS NOT NULL",
            "o.at::time < '12:00'",
            "(SELECT name FROM stores WHERE id = o.store)",
            "o.units",
        ];
        if is_joined && self.0.u8(..3) == 0 {
            self.one(&["s.region", "s.id", "s.rate > 1"])
        } else {
            self.one(&own)
        }
    }

    fn aggregate(&mut self, is_joined: bool) -> String {
        let own = [
            "count(*)",
            "count(o.id)",
            "count(o.at)",
            "count(o.discount)",
            "count(coalesce(o.discount, 0))",
            "sum(o.total)",
            "sum(1)",
            "avg(o.store)",
            "max(o.total)",
            "max(coalesce(o.total, 0))",
            "sum(CASE WHEN o.status = 'paid' THEN o.total ELSE 0.0 END)",
            "sum(CASE WHEN o.store IS NULL THEN 1 WHEN o.at > TIME_ THEN o.units END)",
            "min(CASE WHEN o.store = 2 THEN o.total END)",
            "sum(o.total - o.tax)",
            "sum(o.total - o.discount)",
            "avg(o.total + coalesce(o.discount, 1.5))",
            "sum(coalesce(o.discount, 0))",
            "sum(o.discount + o.store)",
            "count(DISTINCT o.customer)",
            "count(DISTINCT o.customer) FILTER (WHERE o.status = 'open')",
            "count(DISTINCT o.status)",
            "last(o.total, o.at)",
            "sum(100 / (o.store - 3))",
        ];
        let joined = [
            "sum(s.rate)",
            "sum(o.total * s.rate)",
            "count(s.region)",
            "min(s.name)",
            "sum(o.total) FILTER (WHERE s.region = 'EU')",
        ];
        if is_joined && self.0.u8(..4) == 0 { self.one(&joined) } else { self.one(&own) }
    }

    fn query(&mut self) -> String {
        let at = self.0.usize(..SOURCES.len());
        let (source, is_joined) = (self.one(&SOURCES[at..=at]), at >= JOINED);
        let filter = self.one(&[
            "true",
            "true",
            "FILTER_",
            "o.at >= TIME_",
            "o.store IN (SELECT id FROM stores WHERE rate > 0)",
            "NOT EXISTS (SELECT FROM stores WHERE id = o.store AND region = 'EU')",
            "o.at > (SELECT TIME_ - max(id) * interval '1 day' FROM stores)",
        ]);
        let mut keys = Vec::from_iter((0..self.0.u8(..3)).map(|_| self.key(is_joined)));
        keys.dedup();
        let aggregates = Vec::from_iter((0..self.0.u8(1..3)).map(|_| self.aggregate(is_joined)));
        let (outputs, rows) = (
            [keys.clone(), aggregates].concat().join(", "),
            format!("FROM {source} WHERE {filter}"),
        );
        let numbers = Vec::from_iter((1..=keys.len()).map(|number| number.to_string())).join(", ");
        match (self.0.u8(..10), keys.join(", ")) {
            (0, _) => format!(
                "SELECT name, (SELECT {} {rows} AND o.store = r.id) FROM stores AS r",
                self.aggregate(is_joined)
            ),
            (1, _) => format!(
                "SELECT name FROM stores AS r WHERE {}",
                self.one(&[
                    "EXISTS (SELECT @ AND o.store = r.id)",
                    "id NOT IN (SELECT coalesce(o.store, 0) @)"
                ])
                .replace('@', &rows)
            ),
            (_, keys) if keys.is_empty() => format!("SELECT {outputs} {rows}"),
            (2, keys) => format!("SELECT DISTINCT {keys} {rows}"),
            // A join can repeat the latest row, so only its own columns are selected.
            (3, keys) => format!(
                "SELECT DISTINCT ON ({numbers}) {keys}, o.at, o.total {rows} ORDER BY {numbers}, o.at DESC"
            ),
            (4, _) => format!(
                "SELECT {outputs} {rows} GROUP BY {} ({numbers})",
                self.one(&["ROLLUP", "CUBE"])
            ),
            _ => format!("SELECT {outputs} {rows} GROUP BY {numbers}"),
        }
    }

    fn change(&mut self) -> String {
        self.one(&[
            "UPDATE orders SET total = total + 1, store = 5 WHERE at BETWEEN TIME_ AND TIME_ + '5 minutes'",
            "UPDATE orders SET discount = NULL WHERE id % 2500 = 0",
            "DELETE FROM orders WHERE at BETWEEN TIME_ AND TIME_ + '1 hour'",
            "INSERT INTO orders SELECT max(id) + 1, max(at) + '5 hours', 2, 'new', 1, 1, 0, 0.5, 1 FROM orders",
            "UPDATE stores SET region = CASE region WHEN 'EU' THEN 'US' ELSE 'EU' END WHERE id = 2",
            "REFRESH MATERIALIZED VIEW days; REFRESH MATERIALIZED VIEW stacked; REFRESH MATERIALIZED VIEW joined",
            "REFRESH MATERIALIZED VIEW days; REFRESH MATERIALIZED VIEW stacked; REFRESH MATERIALIZED VIEW joined",
            "REFRESH MATERIALIZED VIEW hours",
            "SELECT strata.compress('days', now())",
            "SET timezone = ZONE_",
        ])
    }
}

#[test]
fn each_shape_gives_the_rows_types_and_errors_of_the_table() {
    let (mut db, count) = (shop(), setting("STRATA_TRANSACTIONS", 96) * 2);
    let role = db.new_role();
    db.run(&format!(
        "DELETE FROM orders WHERE id % 3 > 0 AND id % 7 > 0;
         CREATE VIEW paid AS SELECT * FROM orders WHERE status = 'paid';
         CREATE VIEW fenced WITH (security_barrier) AS SELECT * FROM orders WHERE store <> 3;
         CREATE MATERIALIZED VIEW stacked WITH (strata.continuous) AS SELECT time_bucket('1 day', bucket), store, sum(n) AS n, sum(total) FROM hours GROUP BY 1, 2;
         CREATE MATERIALIZED VIEW joined WITH (strata.continuous) AS
         SELECT time_bucket('1 day', at), store, status, region, sum(total), sum(total * rate) AS weighted FROM orders LEFT JOIN stores ON store = stores.id GROUP BY 1, 2, 3, 4;
         GRANT SELECT ON orders, stores, paid, fenced TO {role}; REFRESH MATERIALIZED VIEW days"
    ));
    let secured = format!(
        "ALTER TABLE orders ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON orders USING (store IN (1, 2, 3)); SET LOCAL ROLE {role}"
    );
    let (mut generator, mut rollups, mut routed) =
        (Generator(Rng::with_seed(setting("STRATA_SEED", 1))), BTreeSet::new(), 0);
    for turn in 0..count {
        let (change, query) =
            (if turn % 3 == 0 { generator.change() } else { String::new() }, generator.query());
        println!("{change};\n{query};");
        db.run(&change);
        db.run(&format!("BEGIN; {}", if generator.0.u8(..6) == 0 { &secured } else { "" }));
        let rollup = routed_to(&mut db, &query);
        routed += u64::from(!rollup.is_empty());
        rollups.insert(rollup);
        let typed =
            format!("CREATE TEMP TABLE result AS SELECT q::text FROM ({query}) AS q; TABLE result");
        let statements = if generator.0.u8(..8) == 0 { typed } else { query.clone() };
        assert_eq!(
            outcome(&mut db, "on", &statements),
            outcome(&mut db, "off", &statements),
            "{query}"
        );
        let [on, off] = ["on", "off"].map(|route| {
            db.run(&format!("SET LOCAL strata.route = {route}"));
            format!("{:?}", db.client.prepare(&query).unwrap().columns())
        });
        assert_eq!(on, off, "{query}");
        db.run("ROLLBACK");
    }
    assert!(
        routed > count / 2 && rollups.len() >= 4,
        "{routed} of {count} were routed, to {rollups:?}"
    );
}
