//! Writers, refreshers, readers and the worker, all at once and at random.
//!
//! `STRATA_SEED` and `STRATA_TRANSACTIONS` choose another run, or a longer one.

use crate::fixtures::*;
use fastrand::Rng;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use strata_server_tests::{Session, database_on, start_server};

const ROLLUPS: [&str; 9] = [
    "hourly",
    "daily",
    "monthly",
    "weekly",
    "named",
    "named_daily",
    "totals",
    "quarters",
    "stacked_level",
];
const NAMED: &str = "SELECT time_bucket('6 hours', ts), name, avg(v), stddev(v), uniq(v) FROM events LEFT JOIN names USING (k) WHERE v <> 3
    GROUP BY 1, 2 HAVING count(*) <> 2";
pub const LEVELS: [&str; 3] = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];
/// Serialization failures and deadlocks end a transaction, and are no fault.
const RETRYABLE: [&str; 2] = ["40001", "40P01"];

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Writer,
    Refresher,
    Reader,
    /// Adds a level, compares it, and drops it.
    Leveller,
    /// Runs the scripts of a function, given the hours that the writers have reached. Each is repeated
    /// until it gets through, since on a slow machine all might lose their deadlocks.
    Other(fn(&mut Rng, u32) -> Vec<String>),
}

pub struct Scenario<'a> {
    pub roles: &'a [Role],
    /// Those to refresh, and the names of the first comparisons. The names of those with no time start with `by_`.
    pub rollups: &'static [&'static str],
}

const SCENARIO: Scenario<'_> = Scenario {
    roles: &[
        Role::Writer,
        Role::Writer,
        Role::Writer,
        Role::Refresher,
        Role::Refresher,
        Role::Reader,
        Role::Reader,
        Role::Leveller,
    ],
    rollups: &ROLLUPS,
};

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn prepare(is_partitioned: bool) -> Session {
    let mut db =
        database_on(&start_server(&["deadlock_timeout = 50ms", "strata.batch_rows = 400"]));
    if is_partitioned {
        create_partitioned_events(&mut db)
    } else {
        create_events(&mut db)
    }
    db.run(
        "CREATE TABLE names (k text, name text); INSERT INTO names VALUES ('a', 'x'), ('b', 'y'); CREATE INDEX ON events (k)",
    );
    db.rollup("hourly", HOURLY);
    stack(&mut db, "daily", "hourly", "time_bucket('1 day', ts, 'America/New_York')");
    stack(&mut db, "monthly", "daily", "time_bucket('1 month', ts, 'America/New_York')");
    db.rollup("weekly", "SELECT date_trunc('week', ts, 'UTC'), count(DISTINCT v), uniq(k), quantile(v % 50, 0.9) FROM events GROUP BY 1 HAVING count(*) > 1");
    db.rollup("named", NAMED);
    level(&mut db, "named_daily", "named", "'1 day'", &NAMED.replace("6 hours", "1 day"));
    level(
        &mut db,
        "totals",
        "named_daily",
        "'1 month', '{}'",
        &NAMED.replace("6 hours", "1 month").replace(" name,", "").replace("1, 2", "1"),
    );
    level(
        &mut db,
        "quarters",
        "monthly",
        "'3 months'",
        &HOURLY.replace("'1 hour', ts", "'3 months', ts, 'America/New_York'"),
    );
    db.rollup(
        "stacked_level",
        "SELECT time_bucket('1 week', time_bucket), max(avg), count(*) FROM named_daily GROUP BY 1",
    );
    db.must_equal("stacked_level", &format!("SELECT time_bucket('1 week', time_bucket), max(avg), count(*) FROM ({}) AS days GROUP BY 1", NAMED.replace("6 hours", "1 day")));
    // So that chunks are attached all the time, under the readers.
    db.run("SELECT strata.alter_rollup(name, '{\"chunk_interval\": \"12 hours\"}') FROM unnest('{hourly, named}'::regclass[]) AS name");
    db
}

/// One session's statements. They depend on its seed alone, not on what the server answers.
struct Script {
    rng: Rng,
    role: Role,
    rollups: &'static [&'static str],
    /// Hours since the start of 2024. It keeps moving, so that writes race the fence.
    frontier: u32,
}

impl Script {
    fn time(&mut self) -> String {
        let hours = match self.rng.u8(..20) {
            0 => {
                return (*self
                    .rng
                    .choice(&[
                        "NULL::timestamptz",
                        "timestamptz 'infinity'",
                        "timestamptz '-infinity'",
                    ])
                    .unwrap())
                .into();
            }
            1..=10 => self.frontier + self.rng.u32(..6),
            _ => self.rng.u32(..self.frontier),
        };
        format!(
            "(timestamptz '2024-01-01' + interval '{hours} hours {} minutes')",
            self.rng.u8(..3) * 25
        )
    }

    fn write(&mut self) -> String {
        let (time, other, value) = (self.time(), self.time(), self.rng.u8(..100));
        let key = self.rng.choice(["'a'", "'b'", "'c'", "NULL", "'rare'"]).unwrap();
        let near = format!("ts BETWEEN {time} AND {time} + interval '40 minutes'");
        match self.rng.u8(..34) {
            0..=13 => format!(
                "INSERT INTO events (ts, k, v) VALUES ({time}, {key}, {value}), ({other}, 'a', 1)"
            ),
            // A late row that is deleted while it is still a delta, by this session or another.
            30 => format!("INSERT INTO events (ts, k, v) VALUES ({time}, {key}, 100)"),
            31 => "DELETE FROM events WHERE v = 100".into(),
            32 => format!(
                "INSERT INTO names SELECT {key}, 'extra' WHERE (SELECT count(*) FROM names) < 4"
            ),
            33 => format!("DELETE FROM names WHERE k = {key}"),
            14..=18 => format!("UPDATE events SET v = {value}, k = {key} WHERE {near}"),
            19..=21 => format!("UPDATE events SET ts = {other} WHERE {near}"),
            22..=26 => format!("DELETE FROM events WHERE {near}"),
            27..=28 => format!(
                "MERGE INTO events USING (SELECT) AS one ON {near} WHEN MATCHED THEN UPDATE SET v = {value} WHEN NOT MATCHED THEN INSERT (ts) VALUES ({other})"
            ),
            _ => format!("UPDATE names SET name = 'name {}' WHERE k = {key}", value % 3),
        }
    }

    fn refresh(&mut self) -> String {
        let (rollup, start) =
            (self.rng.choice(self.rollups).unwrap(), self.rng.u32(..self.frontier));
        let at = |hours| format!("timestamptz '2024-01-01' + interval '{hours} hours'");
        let window = match self.rng.u8(..5) {
            _ if rollup.starts_with("by_") => "NULL, NULL".into(),
            0 => format!("{}, {}", at(start), at(start + self.rng.u32(1..200))),
            1 => format!("{}, NULL", at(start)),
            _ => "NULL, NULL".into(),
        };
        format!(
            "CALL refresh_continuous_aggregate('{rollup}', {window}, {})",
            self.rng.u8(..12) == 0
        )
    }

    fn short_lived_level(&mut self) -> Vec<String> {
        let parent = self.rng.choice(["hourly", "named", "named_daily", "daily"]).unwrap();
        let verify = "SELECT * FROM strata.verify('passing')";
        let add = format!(
            "DO $$ BEGIN PERFORM strata.add_level('passing', '{parent}', '{} days'); END $$",
            self.rng.u8(1..9)
        );
        let begin = format!("BEGIN ISOLATION LEVEL {}", self.rng.choice(LEVELS).unwrap());
        [
            "DROP VIEW IF EXISTS passing",
            &begin,
            &add,
            verify,
            "COMMIT",
            &self.write(),
            verify,
            &self.refresh(),
            verify,
        ]
        .map(String::from)
        .into()
    }

    fn transaction(&mut self, comparisons: &[String]) -> Vec<String> {
        self.frontier += self.rng.u32(..5);
        match self.role {
            Role::Leveller => return self.short_lived_level(),
            Role::Other(script) => return script(&mut self.rng, self.frontier),
            _ => {}
        }
        let action = |script: &mut Self| match (script.role, script.rng.u8(..10)) {
            (Role::Writer, 0..=7) | (Role::Refresher, 0) => script.write(),
            (Role::Writer, 8) | (Role::Refresher, 1..=7) => script.refresh(),
            _ => script.rng.choice(comparisons).unwrap().clone(),
        };
        if self.rng.u8(..3) == 0 {
            return vec![action(self)];
        }
        let mut statements = vec![
            format!("BEGIN ISOLATION LEVEL {}", self.rng.choice(LEVELS).unwrap()),
            "SAVEPOINT here".into(),
        ];
        for _ in 0..self.rng.u8(1..5) {
            statements.push(action(self));
            statements.extend(
                ["SAVEPOINT here", "ROLLBACK TO here"]
                    .get(self.rng.usize(..8))
                    .map(|&statement| statement.into()),
            );
        }
        let (ending, name) = (self.rng.u8(..10), self.rng.u64(..));
        match ending {
            0..2 => statements.push("ROLLBACK".into()),
            2 => statements.extend([
                format!("PREPARE TRANSACTION '{name}'"),
                format!("COMMIT PREPARED '{name}'"),
            ]),
            _ => statements.push("COMMIT".into()),
        }
        statements
    }
}

/// Returns every session's statements in the order they ended; on a mismatch, after what differed.
fn run(db: &mut Session, scenario: &Scenario<'_>, seed: u64) -> Result<String, String> {
    let (comparisons, replay, has_failed, compared) =
        (db.comparisons(), Mutex::new(Vec::new()), AtomicBool::new(false), AtomicU32::new(0));
    let transactions = setting("STRATA_TRANSACTIONS", 96);
    let play = |number: u64, role: Role, mut session: Session| -> Result<(), String> {
        let mut script = Script {
            rng: Rng::with_seed(seed * 100 + number),
            role,
            rollups: scenario.rollups,
            frontier: 240,
        };
        let mut turns = if let Role::Leveller | Role::Other(_) = role {
            transactions / 8
        } else {
            transactions
        };
        let mut unfinished = None;
        while turns > 0 && !has_failed.load(Relaxed) {
            let statements = unfinished.take().unwrap_or_else(|| script.transaction(&comparisons));
            for statement in statements.clone() {
                let outcome = session.try_rows(&statement);
                let comparison = comparisons.iter().position(|known| *known == statement);
                let name = comparison.and_then(|position| scenario.rollups.get(position));
                let shown =
                    name.map_or(statement, |name| format!("SELECT * FROM strata.verify('{name}')"));
                let failure = outcome
                    .as_ref()
                    .err()
                    .map(|error| format!(", failed with {} and rolled back", error.code().code()));
                replay
                    .lock()
                    .unwrap()
                    .push(format!("{shown}; -- {role:?} {number}{}", failure.unwrap_or_default()));
                match outcome {
                    Ok(rows) if rows.is_empty() => {
                        compared.fetch_add(comparison.is_some().into(), Relaxed);
                    }
                    Err(error) if RETRYABLE.contains(&error.code().code()) => {
                        unfinished = matches!(role, Role::Other(_)).then_some(statements);
                        break;
                    }
                    wrong => {
                        has_failed.store(true, Relaxed);
                        return Err(format!("mismatch in {role:?} {number} at {shown}: {wrong:?}"));
                    }
                }
            }
            session.run("ROLLBACK");
            turns -= u64::from(unfinished.is_none());
        }
        Ok(())
    };
    let outcome: Result<(), String> = std::thread::scope(|scope| {
        let start = |(number, role)| {
            let (play, session) = (&play, db.another());
            scope.spawn(move || play(number, role, session))
        };
        (1..)
            .zip(scenario.roles.iter().copied())
            .map(start)
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    });
    let replay = replay.into_inner().unwrap().join("\n");
    // The fault comes first, as a log that is cut short keeps its start.
    outcome.map_err(|fault| {
        format!("{fault}\nRepeat with STRATA_SEED={seed}. The statements were:\n{replay}")
    })?;
    assert!(u64::from(compared.into_inner()) > transactions, "too few comparisons were made");
    Ok(replay)
}

impl Scenario<'_> {
    /// Returns the statements that were run.
    pub fn assert_exact(&self, db: &mut Session) -> String {
        let replay =
            run(db, self, setting("STRATA_SEED", 1)).unwrap_or_else(|fault| panic!("{fault}"));
        db.check();
        db.expect("SELECT error FROM strata.job_history WHERE error !~ 'deadlock'", "");
        replay
    }
}

#[test]
fn on_a_plain_table() {
    SCENARIO.assert_exact(&mut prepare(false));
}

#[test]
fn on_a_partitioned_table() {
    SCENARIO.assert_exact(&mut prepare(true));
}

const SIGNED: [&str; 7] =
    ["by_key", "by_none", "joined", "joined_weekly", "by_title", "by_name", "mixed"];

fn change_titles(rng: &mut Rng, _: u32) -> Vec<String> {
    let (name, title) = (rng.u8(..3), rng.u8(..3));
    let change = match rng.u8(..4) {
        0 => format!("DELETE FROM titles WHERE name = 'name {name}'"),
        1 => format!(
            "UPDATE titles SET title = {title}, rate = rate + 0.25 WHERE name = 'name {name}'"
        ),
        _ => format!("INSERT INTO titles VALUES ('name {name}', {title}, {name}.5)"),
    };
    vec![format!("{change}; UPDATE names SET name = 'name {name}' WHERE k = 'b'")]
}

#[test]
fn with_joins_and_with_no_time() {
    use Role::{Other, Reader, Refresher, Writer};
    let mut db =
        database_on(&start_server(&["deadlock_timeout = 50ms", "strata.batch_rows = 400"]));
    create_partitioned_events(&mut db);
    db.run(
        "CREATE INDEX ON events (k); CREATE TABLE names (k text, name text); INSERT INTO names VALUES ('a', 'name 0'), ('b', 'name 1');
         CREATE TABLE titles (name text, title integer, rate numeric); INSERT INTO titles VALUES ('name 0', 0, 1), ('name 1', 1, 2.0)",
    );
    let (measures, from) = (
        "count(v), sum(v * rate), min(v), first(v, id)",
        "events JOIN names USING (k) JOIN titles USING (name)",
    );
    db.rollup("by_key", "SELECT k, v % 3 AS rest, count(*), avg(v), sum(v / 4::float8), max(ts) FROM events GROUP BY 1, 2");
    level(
        &mut db,
        "by_none",
        "by_key",
        "keys => '{}'",
        "SELECT count(*), avg(v), sum(v / 4::float8), max(ts) FROM events",
    );
    db.rollup(
        "joined",
        &format!(
            "SELECT time_bucket('1 day', ts), k, title, {measures} FROM {from} GROUP BY 1, 2, 3"
        ),
    );
    level(
        &mut db,
        "joined_weekly",
        "joined",
        "'7 days', '{title}'",
        &format!("SELECT time_bucket('7 days', ts), title, {measures} FROM {from} GROUP BY 1, 2"),
    );
    db.rollup("by_title", &format!("SELECT title, {measures} FROM {from} GROUP BY 1"));
    db.rollup(
        "by_name",
        "SELECT name, count(DISTINCT v) FROM events JOIN names USING (k) GROUP BY 1",
    );
    db.rollup("mixed", "SELECT time_bucket('1 day', ts), title, sum(v) FROM events JOIN names USING (k) LEFT JOIN titles USING (name) GROUP BY 1, 2");
    let roles =
        [Writer, Writer, Writer, Refresher, Reader, Other(change_titles), Other(change_titles)];
    Scenario { roles: &roles, rollups: &SIGNED }.assert_exact(&mut db);
}

#[test]
fn it_fails_when_capture_is_broken() {
    let mut db = prepare(false);
    db.run("CREATE OR REPLACE FUNCTION strata_internal.differ(old anyelement, new anyelement) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT false'");
    let replay = run(&mut db, &SCENARIO, 1).unwrap_err();
    assert!(
        replay.contains("UPDATE events")
            && replay.contains("mismatch")
            && (replay.contains("|has|") || replay.contains("|lacks|")),
        "{replay}"
    );
}
