//! Random queries, routable and nearly so, with routing on and off over changing rows,
//! and under changing roles, rights and rules, with rows that fail.

use crate::harmless_routing::outcome;
use crate::random::setting;
use crate::routing::{create_busy_events, routed_to, same_either_way};
use fastrand::Rng;
use strata_server_tests::database;

const ZONES: [&str; 6] =
    ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "America/Havana", "UTC+0:07"];

struct Generator(Rng);

impl Generator {
    fn one(&mut self, choices: &[&str]) -> String {
        choices[self.0.usize(..choices.len())].to_owned()
    }

    /// One in twelve is from `nearly`.
    fn mostly(&mut self, routable: &[&str], nearly: &[&str]) -> String {
        let chosen = if self.0.u8(..12) == 0 { self.one(nearly) } else { self.one(routable) };
        let (zone, unit) = (self.one(&ZONES[..5]), self.one(&["hour", "day", "week", "month"]));
        chosen
            .replace("ZONE_", &format!("'{zone}'"))
            .replace("UNIT_", &format!("'{unit}'"))
            .replace("EARLY_", &self.time(0..4))
            .replace("LATE_", &self.time(6..11))
    }

    fn time(&mut self, days: std::ops::Range<u32>) -> String {
        let grain = self.0.choice([1, 900, 3600, 86_400]).unwrap();
        let seconds = self.0.u32(days.start * 86_400..days.end * 86_400) / grain * grain;
        format!(
            "(timestamptz '2024-10-26Z' + interval '{seconds} s'){}",
            self.one(&["", "", "", "::timestamp", "::date"])
        )
    }

    fn query(&mut self) -> String {
        let buckets = [
            "date_trunc(UNIT_, ts)",
            "date_trunc(UNIT_, ts, ZONE_)",
            "date_trunc(UNIT_, ts AT TIME ZONE ZONE_)",
            "time_bucket('1 day', ts, ZONE_)",
            "time_bucket('90 minutes', ts)",
            "time_bucket('6 hours', ts, \"offset\" => '15 minutes')",
            "date_bin('2 days', ts, '2024-01-01')",
            "ts::date",
            "extract(dow FROM (ts AT TIME ZONE ZONE_)::date)",
            "floor(extract(epoch FROM ts) / 7200) * 7200",
            "ts >= EARLY_",
        ];
        let bucket = self.mostly(
            &buckets,
            &[
                "time_bucket('7 minutes', ts)",
                "extract(hour FROM ts)",
                "(ts + interval '5 minutes')::date",
                "ts::time < '12:05'",
            ],
        );
        let key = self.mostly(
            &["k", "k IS NULL", "coalesce(upper(k), '-')", "size > 0"],
            &["size::text", "v % 2", "note"],
        );
        let keys: Vec<String> = [bucket, key].into_iter().filter(|_| self.0.u8(..3) > 0).collect();
        let aggregates = [
            "count(*)",
            "count(v)",
            "sum(v)",
            "avg(v)",
            "min(v)",
            "max(v) - min(v)",
            "stddev(v)",
            "var_pop(v)",
            "uniq(v)",
            "quantile(v % 40, 0)",
            "max(note)",
            "last(v, id)",
            "count(*) FILTER (WHERE v > 25)",
            "avg(v) FILTER (WHERE k = 'a')",
            "sum(v) FILTER (WHERE ts < LATE_)",
            "count(DISTINCT k)",
        ];
        let nearly = [
            "count(DISTINCT v)",
            "sum(v * 2)",
            "count(*) FILTER (WHERE v > 26)",
            "min(note)",
            "min(ts)",
            "sum(length(k))",
            "count(k)",
        ];
        let outputs: Vec<String> = keys
            .iter()
            .cloned()
            .chain((0..self.0.u8(1..3)).map(|_| self.mostly(&aggregates, &nearly)))
            .collect();
        let ranges = [
            "true",
            "ts >= EARLY_",
            "ts BETWEEN EARLY_ AND LATE_",
            "EARLY_ < ts AND ts < LATE_",
            "(ts < EARLY_ OR ts > LATE_)",
            "NOT ts <= EARLY_",
            "ts::date <> EARLY_",
            "ts < now()",
        ];
        let range = self.mostly(&ranges, &["ts <> EARLY_", "ts IS NOT NULL"]);
        let filter = self.mostly(
            &["true", "true", "k = 'a'", "k IN ('b', 'c')", "k IS DISTINCT FROM 'a'", "size = 1"],
            &["v > 3", "scale(size) = 1"],
        );
        let numbers: Vec<String> = (1..=keys.len()).map(|number| number.to_string()).collect();
        let grouping = if keys.is_empty() {
            String::new()
        } else {
            format!("GROUP BY {}", numbers.join(", "))
        };
        let query = format!(
            "SELECT {} FROM events WHERE {range} AND {filter} {grouping} {}",
            outputs.join(", "),
            self.one(&["", "", "HAVING count(*) % 2 = 0"])
        );
        self.one(&[
            "@",
            "@",
            "SELECT q::text FROM (@) AS q",
            "WITH q AS MATERIALIZED (@) SELECT q::text FROM q",
        ])
        .replace('@', &query)
    }

    fn change(&mut self) -> String {
        let changes = [
            "INSERT INTO events (ts, k, size, v) VALUES (EARLY_, 'c', 2, 1), (LATE_, 'a', 1, 99)",
            "INSERT INTO events (ts, k, v) SELECT max(ts) + interval '50 minutes', 'b', 3 FROM events WHERE isfinite(ts)",
            "UPDATE events SET v = 60, k = 'b' WHERE ts BETWEEN LATE_ AND LATE_ + interval '1 hour'",
            "DELETE FROM events WHERE ts BETWEEN EARLY_ AND EARLY_ + interval '1 hour'",
            "REFRESH MATERIALIZED VIEW days",
            "SET timezone = ZONE_",
        ];
        let rare = [
            "INSERT INTO events (ts, v) VALUES (NULL, 1), ('infinity', 2), ('-infinity', 3)",
            "SELECT strata.expire('events', least(EARLY_, '2024-10-27 20:00'))",
            "SELECT strata.expire('hours', EARLY_)",
            "SELECT strata.expire('quarters', EARLY_)",
            "SELECT strata.compress('quarters', now())",
            "SET timezone = 'UTC+0:07'",
        ];
        if self.0.u8(..5) == 0 { self.mostly(&rare, &rare) } else { self.mostly(&changes, &rare) }
    }

    /// Outputs, and all that follows the table. Every failure is a division by zero, so that it does
    /// not matter which row comes first.
    fn risky_query(&mut self) -> (String, String) {
        let key = self.mostly(
            &["k", "ts::date", "100 / length(note)", "tag(k)", "'all'::text"],
            &[
                "CASE WHEN k = 'a' THEN 100 / length(note) END",
                "coalesce(length(k), 100 / length(note))",
            ],
        );
        let aggregate = self.mostly(
            &[
                "count(*)",
                "sum(v)",
                "sum(100 / (v + 1))",
                "sum(v) FILTER (WHERE k = 'a')",
                "max(100 / length(note))",
            ],
            &[
                "sum(100 / (v + 1)) FILTER (WHERE k = 'a')",
                "max(100 / length(note)) FILTER (WHERE k = 'b')",
            ],
        );
        let filter = self.mostly(
            &[
                "true",
                "k = 'a'",
                "k <> 'c'",
                "ts >= EARLY_",
                "ts < LATE_ AND k = 'b'",
                "100 / length(note) > 60",
                "tag(k) = 'A'",
            ],
            &["k = 'c' OR 100 / length(note) > 60"],
        );
        match self.0.u8(..3) {
            0 => (aggregate, format!("WHERE {filter}")),
            _ => (format!("{key}, {aggregate}"), format!("WHERE {filter} GROUP BY {key}")),
        }
    }

    fn risky_change(&mut self) -> String {
        let changes = [
            "INSERT INTO events (ts, k, v, note) VALUES (LATE_, 'c', -1, 'x')",
            "INSERT INTO events (ts, k, v, note) VALUES (EARLY_, 'c', 1, '')",
            "UPDATE events SET note = '' WHERE id = (SELECT min(id) FROM events WHERE ts > LATE_ AND k = 'b')",
            "DELETE FROM events WHERE note = '' OR v = -1; REFRESH MATERIALIZED VIEW risky",
            "ALTER MATERIALIZED VIEW risky OWNER TO OWNER_",
            "ALTER MATERIALIZED VIEW risky OWNER TO postgres",
            "ALTER TABLE events OWNER TO OWNER_",
            "ALTER TABLE events OWNER TO postgres",
            "REVOKE SELECT ON events FROM ROLE_; GRANT SELECT (ts, k, v) ON events TO ROLE_",
            "GRANT SELECT ON events TO READER_, OWNER_",
            "GRANT SELECT ON events TO READER_, OWNER_; GRANT EXECUTE ON FUNCTION tag TO PUBLIC",
            "REVOKE EXECUTE ON FUNCTION tag FROM PUBLIC; GRANT EXECUTE ON FUNCTION tag TO OWNER_",
        ];
        // The owner must be able to refresh.
        let change = self
            .mostly(&changes, &changes)
            .replace("REFRESH", "GRANT SELECT ON events TO OWNER_; REFRESH");
        change.replace("ROLE_", &self.one(&["READER_", "OWNER_"]))
    }
}

fn assert_same(partitioning: &str) {
    let (mut db, seed, count) =
        (database(), setting("STRATA_SEED", 1), setting("STRATA_TRANSACTIONS", 96));
    create_busy_events(&mut db, partitioning);
    let (mut generator, mut routed) =
        (Generator(Rng::with_seed(seed + partitioning.len() as u64)), 0);
    for _ in 0..count {
        let (change, query) = (generator.change(), generator.query());
        println!("{change};\n{query};");
        db.run(&format!("BEGIN; {change}"));
        if generator.0.bool() {
            db.run("COMMIT; BEGIN");
        }
        routed += u64::from(!routed_to(&mut db, &query).is_empty());
        same_either_way(&mut db, &query);
        db.run("COMMIT");
    }
    assert!((count / 2..count * 9 / 10).contains(&routed), "{routed} of {count} were routed");
}

#[test]
fn on_a_plain_table() {
    assert_same("");
}

#[test]
fn on_a_partitioned_table() {
    assert_same("PARTITION BY RANGE (ts)");
}

#[test]
fn under_any_role_rights_and_rules_with_rows_that_fail() {
    let (mut db, count) = (database(), setting("STRATA_TRANSACTIONS", 96));
    create_busy_events(&mut db, "");
    let (owner, reader) = (db.new_role(), db.new_role());
    let named = |text: &str| text.replace("OWNER_", &owner).replace("READER_", &reader);
    db.run(&named(
        "DROP VIEW days, hours, quarters; DELETE FROM events WHERE id % 4 > 0;
         CREATE FUNCTION tag(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN upper($1); END';
         CREATE TABLE twin AS SELECT * FROM events WHERE id % 7 = 0; CREATE TABLE log (line text);
         GRANT SELECT, INSERT ON events, twin, log TO OWNER_, READER_; GRANT INSERT ON events TO PUBLIC",
    ));
    db.rollup("risky", "SELECT time_bucket('1 day', ts), k, tag(k), 100 / length(note) AS share, sum(v) AS total, sum(100 / (v + 1)) FROM events GROUP BY 1, 2, 3, 4");
    let mut generator = Generator(Rng::with_seed(setting("STRATA_SEED", 1)));
    let (mut routed, mut errors) = (0, std::collections::BTreeSet::new());
    for _ in 0..count * 2 {
        let (change, (outputs, rest)) = (named(&generator.risky_change()), generator.risky_query());
        let role = named(&generator.one(&["postgres", "OWNER_", "READER_"]));
        let query = format!("SELECT {outputs} FROM events {rest}");
        let statements = match generator.0.u8(..5) {
            0 => format!("CREATE VIEW shown (a) AS SELECT ROW({outputs})::text FROM events {rest}; GRANT SELECT ON shown TO {role}; SET ROLE {role}; TABLE shown"),
            1 => format!(
                "CREATE RULE note AS ON INSERT TO events DO ALSO INSERT INTO log SELECT ROW({outputs})::text FROM {} {rest};
                 SET ROLE {role}; INSERT INTO events (id, ts, k, v, note) VALUES (0, '2024-10-27', 'a', 1, 'x'); TABLE log",
                generator.one(&["events", "twin"])
            ),
            _ => format!("SET ROLE {role}; {query}"),
        };
        println!("{change};\n{statements};");
        db.run(&change);
        db.run("BEGIN");
        let plan = outcome(&mut db, "on", &format!("SET ROLE {role}; EXPLAIN {query}"));
        routed += u64::from(plan.is_ok_and(|lines| lines.concat().contains("Routed to Rollup")));
        let plain = outcome(&mut db, "off", &statements);
        assert_eq!(outcome(&mut db, "on", &statements), plain, "{statements}");
        errors.extend(plain.err());
        db.run("COMMIT");
    }
    assert!(routed > count / 2 && errors.len() >= 3, "{routed} were routed, with {errors:?}");
}
