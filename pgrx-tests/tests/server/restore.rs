//! `pg_dump`, and restoring what it wrote.

use crate::fixtures::*;
use strata_server_tests::{Session, database_on, empty_database_on, output, start_server};

fn with_changes_pending(db: &mut Session) {
    create_partitioned_events(db);
    db.run("CREATE TABLE names (k text PRIMARY KEY, name text); INSERT INTO names VALUES ('a', 'Alpha')");
    db.rollup("hourly", HOURLY);
    stack(db, "daily", "hourly", "time_bucket('1 day', ts, 'Europe/Berlin')");
    db.rollup("named", "SELECT date_trunc('day', ts, 'UTC'), name, uniq_state(v), quantile_state(v) FROM events JOIN names USING (k) GROUP BY 1, names.k");
    level(
        db,
        "totals",
        "hourly",
        "'1 week', '{}'",
        &HOURLY.replace("1 hour", "1 week").replace(" k,", "").replace("1, 2", "1"),
    );
    db.run("SELECT strata.add_state_view('states', 'totals')");
    db.must_equal("states", "TABLE totals");
    db.run("UPDATE names SET name = 'A'; INSERT INTO events (ts, k, v) VALUES ('2024-01-03 10:30', 'a', 7)");
    db.run("CREATE INDEX ON hourly (total); SELECT add_continuous_aggregate_policy('daily', NULL, '1 hour', '100 ms')");
    db.run("UPDATE events SET v = 0 WHERE id % 100 = 0; INSERT INTO events (ts, k) VALUES ('2024-01-12', 'a')");
}

#[test]
fn a_restored_rollup_is_exact_and_keeps_refreshing() {
    let server = start_server(&["strata.worker = off"]);
    let mut original = database_on(&server);
    with_changes_pending(&mut original);
    let state = "SELECT rollup, watermark, pending_buckets, last_error FROM strata.rollups ORDER BY rollup::text";
    let expected_state = original.value(state);
    let [script, archive] = ["plain", "custom"].map(|format| {
        let file = server.folder().join(format);
        output(
            server
                .client("pg_dump", &original.database)
                .args(["--format", format, "--file"])
                .arg(&file),
        )
        .unwrap();
        file
    });
    let from_script = |name: &str| {
        output(
            server
                .client("psql", name)
                .args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file"])
                .arg(&script),
        )
    };
    let from_archive = |name: &str| {
        output(
            server
                .client("pg_restore", name)
                .args(["--exit-on-error", "--jobs=4", "--dbname", name])
                .arg(&archive),
        )
    };
    let restore = |run: &dyn Fn(&str) -> _| {
        let name = empty_database_on(&server, "").database;
        Result::<String, _>::unwrap(run(&name));
        original.copy_in(&name)
    };

    let mut quiet_copy = restore(&from_script);
    quiet_copy.expect(state, &expected_state);
    quiet_copy.check();
    quiet_copy.run("ALTER SYSTEM SET strata.worker = on");
    quiet_copy.run("SELECT pg_reload_conf()");
    for mut copy in [quiet_copy, restore(&from_script), restore(&from_archive)] {
        for change in [
            "",
            "DELETE FROM events WHERE id < 9",
            "DROP TABLE events_3",
            "TRUNCATE events_4",
            "UPDATE names SET name = 'First'",
        ] {
            copy.run(change);
            copy.check();
            copy.wait_for(
                "SELECT sum(pending_buckets), max(lag) FROM strata.rollups",
                "0|00:00:00",
            );
            copy.check();
        }
        copy.rollup("newer", HOURLY);
        copy.run("DROP TABLE events CASCADE");
        copy.expect("SELECT count(*) FROM pg_class WHERE relnamespace = 'strata_internal'::regnamespace AND relname ~ '_\\d'", "0");
    }
}

#[test]
fn history_changed_columns_and_segments_are_restored() {
    let mut db = partitioned_ladder();
    db.run(&format!(
        "{}; {}",
        expire("events", "2024-01-04 12:25"),
        expire("hourly", "2024-01-02")
    ));
    db.run("SELECT strata.add_column('hourly', 'mean', 'avg(v)'), strata.add_column('hourly', 'parity', 'v % 2')");
    db.run("SELECT strata.add_state_view('states', 'daily'), strata.drop_column('hourly', 'mean'), strata.drop_column('hourly', 'parity')");
    db.change("SELECT add_retention_policy('events', '100 years')");
    db.run(&format!(
        "SELECT strata.compress('hourly', now()); {}",
        insert_at("2024-01-03", "a", 1)
    ));
    let mut copy = restored_copy(&db);
    let state = "SELECT rollup, horizon, cut, compressed_rows, last_error, (SELECT count(*) FROM strata.jobs) FROM strata.rollups ORDER BY rollup::text";
    copy.expect(state, &db.value(state));
    copy.change("UPDATE events SET v = 0 WHERE ts < '2024-01-05'");
    copy.change("DROP TABLE events_4");
    force(&mut copy, "hourly");
}
