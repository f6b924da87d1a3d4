//! What the worker writes while rows trickle in, and the space that it gives back.

use crate::fixtures::*;
use strata_server_tests::{Session, database_on, start_server, wait_until};

/// 50 keys with 2,000 values each, in one hour.
fn with_sketches(settings: &[&str]) -> Session {
    let mut db = database_on(&start_server(&[settings, &["autovacuum = off"]].concat()));
    db.run(
        "CREATE TABLE events (ts timestamptz, k integer, v integer); CREATE INDEX ON events (ts);
         INSERT INTO events SELECT timestamptz '2024-01-01' + n * interval '1 ms', n % 50, n FROM generate_series(1, 100000) AS n",
    );
    db.rollup(
        "sketches",
        "SELECT time_bucket('1 hour', ts), k, count(*), uniq(v) FROM events GROUP BY 1, 2",
    );
    db
}

const ONE_FOR_EACH_KEY: &str = "INSERT INTO events SELECT (SELECT max(ts) FROM events) + interval '1 ms', k, random() * 1e9 FROM generate_series(0, 49) AS k";

#[test]
fn a_few_rows_wait_for_large_states_until_the_writes_stop() {
    let mut db = with_sketches(&["strata.refresh_interval = 2s"]);
    db.rollup("timeless", "SELECT k, uniq(v) FROM events GROUP BY 1");
    db.rollup("counts", "SELECT time_bucket('1 hour', ts), k, count(*) FROM events GROUP BY 1, 2");
    let mut seen = Vec::new();
    let (stored, refreshed) =
        (db.status("sketches", "watermark"), db.status("timeless", "last_refresh"));
    db.run("INSERT INTO events VALUES ('2023-01-01', 1, 1)");
    wait_until("two refreshes of small states", || {
        db.run(&format!(
            "INSERT INTO events SELECT max(ts) + interval '1 ms', 1, 1 FROM events; {}",
            if seen.is_empty() { ONE_FOR_EACH_KEY } else { "" }
        ));
        seen.push(db.status("counts", "watermark"));
        seen.dedup();
        std::thread::sleep(std::time::Duration::from_millis(100));
        seen.len() > 2
    });
    assert_eq!(db.status("sketches", "watermark"), stored);
    assert_eq!(db.status("timeless", "last_refresh"), refreshed);
    assert_eq!(db.status("sketches", "pending_buckets"), "0", "the late row is stored");
    db.check();
    db.wait_for(
        "SELECT bool_and(pending_buckets = 0 AND coalesce(lag, '0') = '0') FROM strata.rollups",
        "t",
    );
    db.check();
}

#[test]
fn the_space_that_an_old_transaction_has_held_is_given_back() {
    const BYTES: &str = "SELECT total_bytes FROM strata.rollups";
    let mut db = with_sketches(&[]);
    let (built, mut holder) = (db.value(BYTES).parse::<u64>().unwrap(), db.another());
    holder.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
    let seen = holder.value("SELECT sum(count), sum(uniq) FROM sketches");
    for _ in 0..12 {
        db.run(&format!("{ONE_FOR_EACH_KEY}; REFRESH MATERIALIZED VIEW sketches"));
    }
    db.expect(&format!("SELECT ({BYTES}) > 8 * {built}"), "t");
    holder.expect("SELECT sum(count), sum(uniq) FROM sketches", &seen);
    holder.run("COMMIT");
    wait_until("the rollup to shrink", || {
        db.run("INSERT INTO events SELECT max(ts) + interval '1 ms', 1, 1 FROM events");
        db.value(BYTES).parse::<u64>().unwrap() < 2 * built
    });
    db.check();
    db.expect("SELECT count(*) FROM pg_index WHERE indisclustered", "0");
}

#[test]
fn updates_of_an_open_bucket_stay_off_the_indexes() {
    let mut db = events();
    db.rollup(
        "daily",
        "SELECT time_bucket('1 day', ts), id % 500, count(*) FROM events GROUP BY 1, 2",
    );
    db.run("BEGIN; INSERT INTO events (ts, id) SELECT '2024-01-10 23:59', id FROM events WHERE ts >= '2024-01-10'; REFRESH MATERIALIZED VIEW daily");
    db.expect("SELECT sum(n_tup_upd), sum(n_tup_hot_upd) FROM pg_stat_xact_user_tables WHERE relname LIKE 'storage%'", "144|144");
}
