//! The random test with feeds, merges and backfills. The oracle is a copy of every inserted row.

use crate::feeds::{BY_HOUR, cascade, create_target, feed, must_count};
use crate::fixtures::*;
use crate::random::{LEVELS, Role, Scenario};
use fastrand::Rng;
use strata_server_tests::{database_on, start_server};

fn merge(rng: &mut Rng, _: u32) -> Vec<String> {
    let merge = format!(
        "DO $$ BEGIN PERFORM strata.merge_now('{}'); END $$",
        rng.choice(["hours", "days"]).unwrap()
    );
    let end = if rng.u8(..5) == 0 { "ROLLBACK" } else { "COMMIT" };
    vec![format!("BEGIN ISOLATION LEVEL {}", rng.choice(LEVELS).unwrap()), merge, end.into()]
}

/// Builds a table from `hours` while that is being fed and merged, and compares the two.
fn backfill(rng: &mut Rng, _: u32) -> Vec<String> {
    let create = format!(
        "DO $do$ BEGIN DROP TABLE IF EXISTS passing; CREATE TABLE passing (k text, n bigint);
             PERFORM strata.create_aggregating_table('passing', '{{k}}', '{{\"n\": \"sum\"}}'); {}; END $do$",
        feed("passing", "passing", "SELECT k, sum(n) AS n FROM hours GROUP BY 1").replace("SELECT strata", "PERFORM strata")
    );
    let compare = "SELECT FROM passing HAVING sum(n) IS DISTINCT FROM (SELECT sum(n) FROM hours)";
    vec![
        format!("BEGIN ISOLATION LEVEL {}", rng.choice(LEVELS).unwrap()),
        create,
        "COMMIT".into(),
        compare.into(),
        "DO $$ BEGIN PERFORM pg_sleep(0.05); END $$".into(),
        compare.into(),
    ]
}

#[test]
fn on_a_partitioned_table() {
    use Role::{Other, Reader, Writer};
    let mut db = database_on(&start_server(&["deadlock_timeout = 50ms", "strata.batch_rows = 50"]));
    create_partitioned_events(&mut db);
    // A row that moves between partitions fires insert triggers, and has an id that is known already.
    db.run(
        "CREATE TABLE names (k text, name text); CREATE TABLE inserted AS TABLE events; CREATE UNIQUE INDEX ON inserted (id);
         CREATE FUNCTION mirror() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO inserted SELECT NEW.* ON CONFLICT DO NOTHING; RETURN NULL; END $$;
         CREATE TRIGGER mirror AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION mirror()",
    );
    db.rollup("hourly", HOURLY);
    for (target, width, query) in
        [("hours", "1 hour", BY_HOUR.into()), ("days", "1 day", cascade("hours", "1 day"))]
    {
        create_target(&mut db, target);
        db.run(&feed(target, target, &query));
        must_count(&mut db, target, width, "inserted");
    }
    let roles = [Writer, Writer, Writer, Reader, Other(merge), Other(merge), Other(backfill)];
    Scenario { roles: &roles, rollups: &["hourly"] }.assert_exact(&mut db);
    db.wait_for("SELECT sum(pending_rows) FROM strata.aggregating_tables", "0");
    db.check();
}
