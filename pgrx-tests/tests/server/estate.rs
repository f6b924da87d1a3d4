//! A database that has one of everything, for the tests of what an administrator does to it.

use crate::feeds::{BY_HOUR, create_target, feed, must_count};
use crate::fixtures::*;
use strata_server_tests::Session;

const REGISTERED: &str = "SELECT rollup::text || materialized_only || keep_history FROM strata.rollups
    UNION ALL SELECT concat(rollup, kind, schedule_interval, start_offset, end_offset) FROM strata.jobs
    UNION ALL SELECT concat(relation, key, merge) FROM strata.aggregating_tables
    UNION ALL SELECT concat(name, source, target) FROM strata.feeds ORDER BY 1";

/// With history, compressed rows and changes pending.
pub fn create(db: &mut Session) {
    create_partitioned_events(db);
    create_ladder(db);
    stack(db, "fortnights", "weekly", "time_bucket('14 days', ts)");
    db.must_equal("fortnights", &archived("fortnights", "14 days"));
    db.run(&format!(
        "SELECT strata.add_state_view('states', 'daily'); CREATE INDEX ON hourly (total); {}; SELECT strata.compress('daily', now());
         SELECT add_retention_policy('events', '100 years'), add_continuous_aggregate_policy('fortnights', NULL, '1 hour', '100 ms')",
        expire("events", "2024-01-03 12:25")
    ));
    db.must_equal("states", "TABLE daily");

    db.run(
        "CREATE TABLE names (k text PRIMARY KEY, name text); INSERT INTO names VALUES ('a', 'Alpha'), ('b', 'Beta');
         CREATE TABLE ticks (n integer, k text, v numeric); CREATE INDEX ON ticks (n);
         INSERT INTO ticks SELECT n, chr(97 + n % 3), n FROM generate_series(1, 300) AS n;
         CREATE FUNCTION present() RETURNS integer RETURN 1000; SELECT set_integer_now_func('ticks', 'present');
         ALTER TABLE ticks ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON ticks USING (k = current_user)",
    );
    db.rollup("named", "SELECT time_bucket(100, n), k, name, uniq_state(v), quantile(v, 0.5), last(v, n) FROM ticks JOIN names USING (k) GROUP BY 1, 2, 3");
    db.run("SELECT add_continuous_aggregate_policy('named', NULL, 0, '100 ms')");
    db.run("ALTER MATERIALIZED VIEW named SET (strata.keep_history = false)");

    db.run("CREATE TABLE visits AS SELECT ts, k, v FROM events WHERE id % 10 = 0");
    create_target(db, "hours");
    db.run(&feed("by_hour", "hours", &BY_HOUR.replace("events", "visits")));
    must_count(db, "hours", "1 hour", "visits");
    write(db);
}

pub fn write(db: &mut Session) {
    db.run(&format!(
        "{}; {}; UPDATE events SET v = v + 1 WHERE id % 100 = 0; UPDATE names SET name = name || '!' WHERE k = 'a';
         INSERT INTO ticks VALUES (5, 'b', 1.5); INSERT INTO visits VALUES ('2024-01-05', 'a', 3), ('2024-02-01', 'z', 4)",
        insert_at("2024-01-02 03:00", "a", 7),
        insert_at("2024-01-12", "b", 8)
    ));
}

pub fn registered(db: &mut Session) -> String {
    db.value(REGISTERED)
}

pub fn wait_until_stored(db: &mut Session) {
    db.wait_for("SELECT sum(pending_buckets), max(lag), count(last_error), bool_and(watermark IS NOT NULL) FROM strata.rollups", "0|00:00:00|0|t");
    db.wait_for("SELECT sum(pending_rows) FROM strata.aggregating_tables", "0");
}

/// It is exact as it is, follows new writes, and the worker goes on with it.
#[track_caller]
pub fn assert_alive(db: &mut Session, expected: &str) {
    db.check();
    write(db);
    db.check();
    db.wait_for(REGISTERED, expected);
    wait_until_stored(db);
    db.check();
}
