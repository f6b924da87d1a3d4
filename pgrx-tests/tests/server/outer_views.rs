//! Managing a rollup that is read from inner rollups.

use crate::fixtures::*;
use crate::shapes::assert_nothing_left;
use strata_server_tests::{Session, database_on, start_server};

const SHARES: &str = "SELECT k, sum(v) AS total, rank() OVER (ORDER BY sum(v)) FROM events
    WHERE k IN (SELECT k FROM events GROUP BY time_bucket('1 day', ts), k HAVING max(v) > 1) GROUP BY 1";
const LATEST: &str = "SELECT DISTINCT ON (k) k, ts, v FROM events ORDER BY k, ts DESC";
const WRITE: &str = "UPDATE events SET v = v + 7 WHERE id % 50 = 39";

fn shares() -> Session {
    let mut db = events();
    db.rollup("shares", SHARES);
    db.rollup("latest", LATEST);
    db
}

#[test]
fn it_is_listed_scheduled_and_altered_as_one() {
    let mut db = shares();
    db.expect(
        "SELECT rollup, kept_by ~ '^2 inner' FROM strata.rollups ORDER BY 1",
        "shares|t\nlatest|f",
    );
    db.expect("SELECT count(*) FROM strata.inner_rollups WHERE rollup = 'shares'::regclass AND query ~ 'FROM events'", "2");
    db.run("SELECT add_continuous_aggregate_policy('shares', '30 days', NULL, '1 hour')");
    db.expect("SELECT count(*), count(start_offset) FROM strata.jobs WHERE rollup = 'shares'::regclass AND NOT is_default", "2|1");
    db.run("SELECT remove_continuous_aggregate_policy('shares')");
    db.expect("SELECT rollup FROM strata.jobs", "latest");
    db.run(&format!(
        "ALTER MATERIALIZED VIEW shares SET (strata.materialized_only = true); {WRITE}"
    ));
    assert_ne!(
        db.value("SELECT sum(total) FROM shares"),
        db.plain_value("SELECT sum(v) FROM events WHERE k IS NOT NULL")
    );
    db.run(
        "CALL refresh_continuous_aggregate('shares', '2024-01-01', '2024-02-01', force => true)",
    );
    db.check();
    for statement in [
        "CREATE INDEX ON shares (k)",
        "SELECT strata.add_level('l', 'shares', '1 day')",
        "SELECT strata.add_column('shares', 'n', 'count(*)')",
        "SELECT add_retention_policy('shares', '1 day')",
    ] {
        db.expect_error(statement, "0A000", "GROUP BY alone");
    }
    db.expect_error(
        "SELECT strata.create_rollup('r', 'SELECT count(*) FROM shares')",
        "0A000",
        "as a subquery",
    );
    db.expect_error(
        &format!("CREATE OR REPLACE VIEW shares AS {SHARES}"),
        "0A000",
        "cannot be replaced",
    );
    db.expect_error("ALTER VIEW shares SET (security_invoker)", "0A000", "security_invoker");
}

#[test]
fn the_worker_keeps_it() {
    let mut db = database_on(&start_server(&[]));
    create_events(&mut db);
    db.rollup("shares", SHARES);
    db.run(WRITE);
    db.wait_for("SELECT pending_buckets FROM strata.rollups", "0");
    db.check();
}

#[test]
fn it_outlives_renames() {
    let mut db = shares();
    db.run("CREATE SCHEMA other; ALTER MATERIALIZED VIEW shares RENAME total TO whole; ALTER MATERIALIZED VIEW shares RENAME TO parts");
    db.run("ALTER MATERIALIZED VIEW parts SET SCHEMA other; ALTER TABLE events RENAME note TO remark; ALTER TABLE events RENAME TO readings");
    db.forget_oracle("shares");
    db.must_equal("other.parts", SHARES);
    db.change_oracles(|query| query.replace("events", "readings"));
    db.change(&WRITE.replace("events", "readings"));
}

#[test]
fn every_way_of_dropping_it_leaves_nothing() {
    for drop in [
        "DROP VIEW shares, latest",
        "DROP TABLE events CASCADE",
        "ALTER TABLE events DROP v CASCADE",
        "ALTER TABLE events DROP ts CASCADE",
    ] {
        let mut db = shares();
        db.expect_error("DROP TABLE events", "2BP01", "rollup shares depends on table events");
        db.run(drop);
        assert!(!db.notices().contains("strata_internal"), "{drop}");
        assert_nothing_left(&mut db);
    }
    let mut db = events();
    let failing =
        "SELECT k, sum(1 / (v - 1)) FROM events WHERE k IN (SELECT max(k) FROM events) GROUP BY 1";
    db.expect_error(
        &format!("CREATE MATERIALIZED VIEW r WITH (strata.continuous) AS {failing}"),
        "22012",
        "\"r\"",
    );
    assert_nothing_left(&mut db);
}

#[test]
fn its_history_is_guarded() {
    let mut db = events();
    db.rollup("shares", SHARES);
    let before = db.value("TABLE shares");
    db.run(&expire("events", "2024-01-05"));
    db.expect("TABLE shares", &before);
    db.expect_error("DROP VIEW shares", "55000", "\"shares\"");
    db.run("SET strata.discard_history = on; DROP VIEW shares");
    assert_nothing_left(&mut db);
}

#[test]
fn a_dump_restores_it() {
    let mut db = shares();
    db.run("CREATE VIEW recent AS SELECT * FROM events WHERE ts > now() - interval '100 years'");
    db.rollup("counts", "SELECT k, count(*) FROM recent GROUP BY 1");
    db.run(WRITE);
    let ways: [&[&[&str]]; 3] =
        [&[&["--jobs=2"]], &[&["--schema-only"]], &[&[], &["--clean", "--if-exists"]]];
    for passes in ways {
        let mut copy = restored(&db, &[], passes);
        copy.check();
        copy.change(&insert_at("2024-01-03", "z", 5));
        copy.change("CREATE OR REPLACE VIEW recent AS SELECT * FROM events WHERE v > 9");
        copy.run("DROP VIEW shares, latest, counts");
        assert_nothing_left(&mut copy);
    }
}

#[test]
fn readers_need_only_the_view_and_get_their_own_policies() {
    let mut db = shares();
    let (owner, reader) = (db.new_role(), db.new_role());
    db.run(&format!(
        "ALTER TABLE events OWNER TO {owner}; ALTER MATERIALIZED VIEW shares OWNER TO {owner}; ALTER MATERIALIZED VIEW latest OWNER TO {owner};
         GRANT SELECT ON shares, latest TO {reader}"
    ));
    db.expect(&format!(r"SELECT relname FROM pg_class WHERE relname ~ '^(inner|written|row|storage)_\d+$' AND relowner <> '{owner}'::regrole"), "");
    db.run(&format!("SET ROLE {reader}"));
    db.expect(
        "SELECT count(*), (SELECT count(total_bytes) FROM strata.rollups) FROM shares",
        "3|2",
    );
    db.expect_error("REFRESH MATERIALIZED VIEW shares", "42501", "\"shares\"");
    db.run(&format!("RESET ROLE; ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON events USING (k <> 'a'); GRANT pg_read_all_data TO {reader}; {WRITE}"));
    let written = db.value("SELECT min(relname) FROM pg_class WHERE relname ~ '^written_'");
    db.run(&format!("SET ROLE {reader}"));
    db.check();
    db.expect(&format!("SELECT k FROM strata_internal.{written} WHERE k = 'a'"), "");
    db.run("RESET ROLE");
    db.expect_error("CREATE POLICY other ON events USING (v > 1)", "0A000", "\"shares\"");
    db.run(&format!("DROP OWNED BY {owner}"));
    assert_nothing_left(&mut db);
}

#[test]
fn a_moving_window_and_row_security_exclude_each_other() {
    let mut db = events();
    let create = "SELECT strata.create_rollup('r', $$SELECT k, count(*) FROM events WHERE ts < now() GROUP BY 1$$)";
    let enable = "ALTER TABLE events ENABLE ROW LEVEL SECURITY";
    db.expect_error(&format!("{create}; {enable}"), "0A000", "moving window");
    db.expect_error(&format!("{enable}; {create}"), "0A000", "moving window");
}
