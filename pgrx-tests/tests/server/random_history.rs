//! The random test with expiry, column changes and compression. The oracle is a copy of the source
//! from which nothing expires.

use crate::fixtures::*;
use crate::random::{LEVELS, Role, Scenario};
use fastrand::Rng;
use strata_server_tests::{Session, database_on, start_server};

const ROLLUPS: [&str; 6] = ["hourly", "daily", "weekly", "odd", "stacked", "by_key"];

fn prepare(is_partitioned: bool) -> Session {
    let mut db =
        database_on(&start_server(&["deadlock_timeout = 50ms", "strata.batch_rows = 400"]));
    if is_partitioned {
        create_partitioned_events(&mut db)
    } else {
        create_events(&mut db)
    }
    db.run("CREATE TABLE names (k text, name text)");
    create_ladder(&mut db);
    db.run("SELECT strata.alter_rollup('hourly', '{\"chunk_interval\": \"1 day\"}')");
    let odd = "SELECT time_bucket('100 minutes', ts) AS bucket, avg(v), uniq(v) FROM events GROUP BY 1 HAVING count(*) <> 3";
    db.rollup("odd", odd);
    db.must_equal("odd", &from_cut("odd", &odd.replace("events", "archive")));
    stack(&mut db, "stacked", "weekly", "time_bucket('14 days', ts)");
    db.must_equal("stacked", &archived("stacked", "14 days"));

    let by_key = "SELECT k, count(*), sum(v), max(v) FROM events GROUP BY 1";
    db.rollup("by_key", by_key);
    db.must_equal("by_key", &by_key.replace("events", "archive"));

    // Their columns come and go, so they are compared in those that stay.
    db.rollup("changing", &HOURLY.replace("1 hour", "3 hours"));
    db.run("SELECT strata.add_level('changing_daily', 'changing', '1 day')");
    db.forget_oracle("changing");
    for (name, width) in [("changing", "3 hours"), ("changing_daily", "1 day")] {
        db.must_equal(
            &format!("(SELECT bucket, k, sum(n), sum(total), max(top) FROM {name} GROUP BY 1, 2)"),
            &archived(name, width),
        );
    }
    db
}

fn in_transaction(rng: &mut Rng, call: &str, check: &str) -> Vec<String> {
    let begin = format!("BEGIN ISOLATION LEVEL {}", LEVELS[rng.usize(..8).saturating_sub(5)]);
    let end = if rng.u8(..6) == 0 { "ROLLBACK" } else { "COMMIT" };
    let verify = format!("SELECT * FROM strata.verify('{check}')");
    vec![begin, format!("DO $$ BEGIN {call}; END $$"), verify.clone(), end.into(), verify]
}

/// The cuts follow the writers from afar, so that there are rows on both sides.
fn cut(rng: &mut Rng, frontier: u32) -> String {
    let minutes = (frontier - 236) * 60 * 3 + rng.u32(..3000);
    format!("timestamptz '2024-01-01' + interval '{} minutes'", minutes.min(frontier * 50))
}

fn expiry(rng: &mut Rng, frontier: u32) -> Vec<String> {
    let relation = rng.choice(["events", "events", "events", "hourly", "daily", "odd"]).unwrap();
    let call = format!("PERFORM strata.expire('{relation}', {})", cut(rng, frontier));
    in_transaction(rng, &call, "weekly")
}

fn compression(rng: &mut Rng, _: u32) -> Vec<String> {
    let rollup = rng.choice(&ROLLUPS[..5]).unwrap();
    in_transaction(rng, &format!("PERFORM strata.compress('{rollup}', now())"), rollup)
}

fn column_change(rng: &mut Rng, _: u32) -> Vec<String> {
    let (name, expression) =
        rng.choice([("mean", "avg(v)"), ("ids", "sum(id)"), ("parity", "v % 2")]).unwrap();
    let call = format!(
        "IF EXISTS (SELECT FROM pg_attribute WHERE (attrelid, attname) = ('changing'::regclass, '{name}'))
         THEN PERFORM strata.drop_column('changing', '{name}'); ELSE PERFORM strata.add_column('changing', '{name}', '{expression}'); END IF"
    );
    let mut statements = in_transaction(rng, &call, "changing_daily");
    statements.extend(
        rng.bool().then(|| "DO $$ BEGIN PERFORM strata.compress('changing', now()); END $$".into()),
    );
    statements
}

fn assert_exact(is_partitioned: bool) {
    use Role::{Other, Reader, Refresher, Writer};
    let roles = [
        Writer,
        Writer,
        Refresher,
        Reader,
        Other(expiry),
        Other(expiry),
        Other(compression),
        Other(column_change),
    ];
    let mut db = prepare(is_partitioned);
    let replay = Scenario { roles: &roles, rollups: &ROLLUPS }.assert_exact(&mut db);
    let unexpired = db.value(
        "SELECT rollup FROM strata.rollups WHERE horizon IS NULL AND bucket_width IS NOT NULL",
    );
    assert!(unexpired == "stacked", "no rows have expired:\n{replay}");
}

#[test]
fn on_a_plain_table() {
    assert_exact(false);
}

#[test]
fn on_a_partitioned_table() {
    assert_exact(true);
}
