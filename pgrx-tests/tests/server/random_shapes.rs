//! Random queries of all shapes, under random writes to every table that they read.

use crate::random::setting;
use crate::shapes::{assert_nothing_left, shops};
use fastrand::Rng;

struct Generator(Rng);

impl Generator {
    fn one(&mut self, choices: &[&str]) -> String {
        choices[self.0.usize(..choices.len())].to_owned()
    }

    fn some(&mut self, counts: std::ops::RangeInclusive<usize>, choices: &[&str]) -> Vec<String> {
        let count = self.0.usize(counts);
        self.0.choose_multiple(choices, count).into_iter().map(|it| it.to_string()).collect()
    }

    /// Something with the columns `at`, `shop`, `amount` and `tags`.
    fn rows(&mut self, depth: usize) -> String {
        match self.0.u8(..if depth == 0 { 3 } else { 6 }) {
            0 => "sales".into(),
            1 => "large_sales".into(),
            2 => "(SELECT at, shop, amount, '{r}'::text[] AS tags FROM refunds)".into(),
            3 => format!(
                "(SELECT at, shop, amount + 1 AS amount, tags FROM {} AS s WHERE {})",
                self.rows(depth - 1),
                self.condition()
            ),
            4 => format!(
                "(WITH w AS (SELECT * FROM {} AS s) SELECT at, shop % 3 AS shop, amount, tags FROM w)",
                self.rows(depth - 1)
            ),
            _ => {
                let [one, other] = [(); 2].map(|()| {
                    format!("SELECT at, shop, amount, tags FROM {} AS s", self.rows(depth - 1))
                });
                format!("({one} UNION ALL {other})")
            }
        }
    }

    fn condition(&mut self) -> String {
        let condition = self.one(&[
            "s.amount > 2",
            "s.shop IS DISTINCT FROM 3",
            "#EXISTS (SELECT FROM refunds WHERE shop = s.shop AND amount > 2)",
            "#EXISTS (SELECT FROM shops WHERE id > s.shop AND region = 'north')",
            "s.shop #IN (SELECT id FROM shops WHERE region = 'south')",
            "s.amount #IN (SELECT amount FROM refunds WHERE shop = 6)",
            "s.shop #IN (SELECT shop FROM refunds GROUP BY 1 HAVING sum(amount) > 18)",
            "(s.amount < 2 OR s.shop #IN (SELECT shop FROM refunds JOIN shops ON shops.id = shop))",
            "s.amount >= (SELECT avg(amount) FROM refunds WHERE shop = s.shop)",
            "s.amount < (SELECT count(*) FROM shops)",
            "s.at > now() - interval '5 days 7 minutes'",
            "s.at <= now() - interval '100 minutes'",
        ]);
        condition.replace('#', &self.one(&["", "NOT "]))
    }

    /// A join, and a key from it.
    fn join(&mut self) -> (String, &'static str) {
        let kind = self.one(&["", "LEFT", "RIGHT", "FULL"]);
        match self.0.u8(..9) {
            5 => (format!("{kind} JOIN generate_series(2, 9) AS g ON g = s.shop"), "g"),
            6 => (
                format!(
                    "{kind} JOIN shops ON shops.id = s.shop AND s.amount > 1 {} JOIN refunds AS r ON r.sale = s.amount",
                    self.one(&["", "LEFT", "FULL"])
                ),
                "r.shop",
            ),
            0 | 1 => (format!("{kind} JOIN shops ON shops.id = s.shop"), "region"),
            2 => (
                format!(
                    "{kind} JOIN (SELECT id, mood::text FROM shops WHERE rate < 2) AS j ON j.id = s.shop"
                ),
                "mood",
            ),
            3 => (
                format!(
                    "{kind} JOIN (SELECT shop, count(*) AS n FROM refunds GROUP BY 1) AS j ON j.shop = s.shop"
                ),
                "n",
            ),
            4 => (format!("{} JOIN unnest(tags) AS tag ON true", self.one(&["", "LEFT"])), "tag"),
            _ => (String::new(), "s.amount % 2"),
        }
    }

    fn query(&mut self) -> String {
        let (rows, (join, joined)) = (self.rows(2), self.join());
        let conditions =
            Vec::from_iter((0..self.0.usize(..3)).map(|_| format!(" AND {}", self.condition())))
                .concat();
        let from = format!("FROM {rows} AS s {join} WHERE true{conditions}");
        let time = self.one(&[
            "time_bucket('1 day', s.at)",
            "(s.at AT TIME ZONE 'Asia/Kolkata')::date",
            "time_bucket('12 hours', s.at) + interval '1 hour'",
        ]);
        let keys = self.some(1..=2, &[&time, "s.shop", joined]);
        let values = [
            "count(*)",
            "sum(s.amount)",
            "avg(s.amount)",
            "max(s.amount)",
            "count(DISTINCT s.amount)",
            "uniq_exact(s.shop)",
            "count(*) FILTER (WHERE s.amount > 4)",
        ];
        let values = self.some(1..=3, &values);
        let named = |all: &[String], prefix: &str| {
            Vec::from_iter(all.iter().enumerate().map(|(at, it)| format!("{it} AS {prefix}{at}")))
                .join(", ")
        };
        let (select, value, keys) = (
            format!("SELECT {}, {}", named(&keys, "k"), named(&values, "v")),
            &values[0],
            keys.join(", "),
        );
        match self.0.u8(..10) {
            0 => format!("SELECT {} {from}", named(&values, "v")),
            1 => format!("{select} {from} GROUP BY {} ({keys})", self.one(&["ROLLUP", "CUBE"])),
            2 => format!("{select} {from} GROUP BY {keys} ORDER BY {value} DESC, {keys} LIMIT 4"),
            3 => format!("{select}, rank() OVER (ORDER BY {value}) {from} GROUP BY {keys}"),
            4 => format!(
                "SELECT DISTINCT ON ({keys}) s.at, s.amount {from} ORDER BY {keys}, s.at DESC, s.amount DESC"
            ),
            5 => format!(
                "SELECT k0, max(v0), count(*) FROM ({select} {from} GROUP BY {keys}) AS g GROUP BY 1"
            ),
            6 => format!(
                "{select} {from} GROUP BY {keys} HAVING {value} > {}",
                self.one(&["3", "(SELECT min(amount) + 2 FROM refunds)"])
            ),
            _ => format!("{select} {from} GROUP BY {keys}"),
        }
    }

    fn write(&mut self) -> String {
        let mut write = self.one(&[
            "INSERT INTO sales (at, shop, amount, tags) VALUES (now() - ? * interval '27 hours', nullif(?, 0), nullif(?, 0), '{b,c}')",
            "UPDATE sales SET shop = nullif(?, 0), at = at - ? * interval '5 hours' WHERE id % 40 = ?",
            "UPDATE sales SET amount = ?, tags = tags[2:] WHERE id % 30 = ?",
            "DELETE FROM sales WHERE id % 50 = ? OR shop = ? AND amount > ?",
            "INSERT INTO refunds (at, shop, amount) VALUES (now() - ? * interval '1 day', nullif(?, 0), nullif(?, 0))",
            "UPDATE refunds SET amount = nullif(?, 0), shop = ? WHERE id % 10 = ?",
            "DELETE FROM refunds WHERE shop = ? OR amount IS NULL",
            "INSERT INTO shops VALUES (?, 'north', ? / 4, 'sad') ON CONFLICT (id) DO UPDATE SET region = 'south', mood = 'glad'",
            "DELETE FROM shops WHERE id = ?",
        ]);
        while write.contains('?') {
            write = write.replacen('?', &self.0.u8(..9).to_string(), 1);
        }
        write
    }
}

#[test]
fn each_equals_its_query() {
    let (first, mut accepted, mut refused) = (setting("STRATA_SEED", 0), 0, 0);
    for seed in first..first + setting("STRATA_TRANSACTIONS", 16).div_ceil(4) {
        let (mut db, mut generator) = (shops(), Generator(Rng::with_seed(seed)));
        db.run("CREATE VIEW large_sales AS SELECT * FROM sales WHERE amount > 1");
        for number in 0..10 {
            let (name, query) = (format!("r{number}"), generator.query());
            println!("seed {seed}, {name}: {query}");
            match db.try_rows(&format!(
                "CREATE MATERIALIZED VIEW {name} WITH (strata.continuous) AS {query}"
            )) {
                Ok(_) => {
                    db.must_equal(&name, &query);
                    accepted += 1;
                }
                Err(error) => {
                    assert!(error.code().code() == "0A000" && error.hint().is_some(), "{error}");
                    println!("refused: {}", error.message());
                    refused += 1;
                }
            }
        }
        for _ in 0..4 {
            let writes =
                Vec::from_iter((0..generator.0.usize(1..7)).map(|_| generator.write())).join("; ");
            println!("{writes}");
            if generator.0.bool() {
                db.change(&writes);
            } else {
                db.run(&writes);
                db.check();
            }
        }
        db.run("DROP TABLE sales, refunds, shops CASCADE");
        assert_nothing_left(&mut db);
    }
    assert!(accepted > 2 * refused, "{accepted} accepted, {refused} refused");
}
