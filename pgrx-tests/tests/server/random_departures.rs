//! Random transactions that drop, detach, reload and attach partitions. A model gives the verdicts,
//! and the oracle is the source together with the rows that the model has seen expire.

use crate::fixtures::*;
use crate::random::setting;
use fastrand::Rng;
use strata_server_tests::{Session, database};

const STEPS: usize = 7;
const ROWS: usize = 40;

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Days,
    /// Each of two tenants has its own days.
    Tenants,
    /// Neighbours overlap in time.
    Ids,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Attached,
    /// In the open transaction.
    Leaving {
        is_detached: bool,
    },
    /// Detached and expired, so it can come back.
    Away,
    Gone,
}

#[derive(Clone)]
struct Model {
    layout: Layout,
    /// The partitions of the first tenant in order, and then those of the second. All have rows.
    states: Vec<State>,
}

impl Model {
    fn parent(&self, at: usize) -> String {
        if self.layout == Layout::Tenants {
            format!("tenant_{}", at / STEPS)
        } else {
            "events".into()
        }
    }

    fn bounds(&self, at: usize) -> String {
        let bound = |step: usize| match self.layout {
            Layout::Ids => (step * ROWS).to_string(),
            _ => format!("'2024-01-{}'", step + 3),
        };
        format!("FOR VALUES FROM ({}) TO ({})", bound(at % STEPS), bound(at % STEPS + 1))
    }

    /// Inserts a partition's first rows, with values from `seed`.
    fn fill(&self, at: usize, count: usize, seed: u32) -> String {
        let (step, minutes) = (at % STEPS, if self.layout == Layout::Ids { 47 } else { 35 });
        let key =
            if self.layout == Layout::Tenants { (at / STEPS).to_string() } else { "n % 2".into() };
        format!(
            "INSERT INTO events SELECT {step} * {ROWS} + n, timestamptz '2024-01-{}' + n * interval '{minutes} minutes', {key}, (n * {seed}) % 23
             FROM generate_series(0, {count} - 1) AS n",
            step + 3
        )
    }

    fn create(&self, at: usize, count: usize, seed: u32) -> String {
        let (parent, bounds, fill) = (self.parent(at), self.bounds(at), self.fill(at, count, seed));
        format!("CREATE TABLE part_{at} PARTITION OF {parent} {bounds}; {fill}")
    }

    fn step(&mut self, rng: &mut Rng) -> String {
        let at = rng.usize(..self.states.len() / STEPS) * STEPS
            + rng.usize(..STEPS).min(rng.usize(..STEPS));
        let (parent, seed) = (self.parent(at), rng.u32(1..99));
        let keep = format!("INSERT INTO expired SELECT {at}, * FROM part_{at}");
        let forget = format!("DELETE FROM expired WHERE part = {at}");
        let attach = format!(
            "{forget}; ALTER TABLE {parent} ATTACH PARTITION part_{at} {}",
            self.bounds(at)
        );
        let (state, statement) = match (self.states[at], rng.u8(..10)) {
            (State::Attached, 0) => {
                (State::Leaving { is_detached: false }, format!("{keep}; DROP TABLE part_{at}"))
            }
            (State::Attached, 1..=4) => (
                State::Leaving { is_detached: true },
                format!("{keep}; ALTER TABLE {parent} DETACH PARTITION part_{at}"),
            ),
            (State::Attached, 5) => (
                State::Attached,
                format!("DROP TABLE part_{at}; {}", self.create(at, rng.usize(1..ROWS), seed)),
            ),
            (State::Attached, 6 | 7) => (State::Attached, self.fill(at, rng.usize(1..ROWS), seed)),
            (State::Attached, _) => {
                (State::Attached, format!("UPDATE part_{at} SET v = {seed} WHERE id % 3 = 0"))
            }
            (State::Leaving { is_detached: true } | State::Away, _) => (State::Attached, attach),
            (State::Leaving { .. }, _) => {
                (State::Attached, format!("{forget}; {}", self.create(at, ROWS, seed)))
            }
            (State::Gone, _) => (
                State::Gone,
                format!("REFRESH MATERIALIZED VIEW {}", rng.choice(["hourly", "odd"]).unwrap()),
            ),
        };
        self.states[at] = state;
        statement
    }

    /// Returns what takes the rows that have not expired out of the oracle.
    fn commit(&mut self) -> String {
        let mut statements = String::new();
        for at in 0..self.states.len() {
            let State::Leaving { is_detached } = self.states[at] else { continue };
            let is_oldest = !self.states[at - at % STEPS..at].contains(&State::Attached);
            self.states[at] = if is_oldest && is_detached { State::Away } else { State::Gone };
            if !is_oldest {
                statements += &format!("DELETE FROM expired WHERE part = {at}; ");
            }
        }
        statements
    }
}

fn prepare(model: &Model) -> Session {
    let mut db = database();
    let key = match model.layout {
        Layout::Days => "RANGE (ts)",
        Layout::Tenants => "LIST (k)",
        Layout::Ids => "RANGE (id)",
    };
    db.run(&format!(
        "CREATE TABLE events (id integer, ts timestamptz, k text, v integer) PARTITION BY {key}; CREATE INDEX ON events (ts);
         CREATE TABLE expired (part integer, LIKE events); CREATE VIEW archive AS TABLE events UNION ALL SELECT id, ts, k, v FROM expired;
         SET strata.discard_history = on"
    ));
    for at in 0..model.states.len() {
        if model.layout == Layout::Tenants && at % STEPS == 0 {
            let parent = model.parent(at);
            db.run(&format!("CREATE TABLE {parent} PARTITION OF events FOR VALUES IN ('{}') PARTITION BY RANGE (ts)", at / STEPS));
        }
        db.run(&model.create(at, ROWS, 5));
    }
    db.rollup("hourly", HOURLY);
    level(&mut db, "weekly", "hourly", "'7 days'", &HOURLY.replace("1 hour", "7 days"));
    db.rollup("odd", "SELECT time_bucket('700 minutes', ts), avg(v), uniq_exact(v) FROM events GROUP BY 1 HAVING count(*) % 5 > 0");
    db.rollup("by_key", "SELECT k, count(*), sum(v), max(v) FROM events GROUP BY 1");
    // It is frozen where it has lost a row, so each of its groups must lie in one partition.
    if model.layout != Layout::Ids {
        db.rollup(
            "kinds",
            "SELECT time_bucket('6 hours', ts), k, count(DISTINCT v) FROM events GROUP BY 1, 2",
        );
    }
    db.change_oracles(|query| query.replace("events", "archive"));
    db
}

fn assert_exact(layout: Layout) {
    let mut rng = Rng::with_seed(setting("STRATA_SEED", 1) * 10 + layout as u64);
    let tenants = if layout == Layout::Tenants { 2 } else { 1 };
    for _ in 0..setting("STRATA_TRANSACTIONS", 32).div_ceil(16) {
        let mut model = Model { layout, states: vec![State::Attached; STEPS * tenants] };
        let mut db = prepare(&model);
        for _ in 0..16 {
            let mut script = String::from("BEGIN;\n");
            for _ in 0..rng.usize(1..5) {
                script += &match rng.u8(..8) {
                    0 => format!(
                        "SAVEPOINT here; {}; ROLLBACK TO here;\n",
                        model.clone().step(&mut rng)
                    ),
                    _ => model.step(&mut rng) + ";\n",
                };
            }
            script += &(model.commit() + "COMMIT;");
            println!("{script}");
            db.run(&script);
            db.check();
            if rng.bool() {
                println!("-- Refreshed.");
                db.change("");
            }
        }
        force(&mut db, "hourly");
        force(&mut db, "odd");
    }
}

#[test]
fn by_days() {
    assert_exact(Layout::Days);
}

#[test]
fn by_tenants_and_days() {
    assert_exact(Layout::Tenants);
}

#[test]
fn by_ids() {
    assert_exact(Layout::Ids);
}
