//! `pg_dump`, restoring what it wrote, and copying a database, all with the worker running.

use crate::estate;
use crate::fixtures::*;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use strata_server_tests::{Session, database_on, empty_database_on, output, start_server, unique};

/// A dump of a database whose changes were pending, and what it had registered.
struct Original {
    db: Session,
    registered: String,
    archive: PathBuf,
}

static ORIGINAL: LazyLock<Mutex<Original>> = LazyLock::new(|| {
    let mut db = database_on(&start_server(&["strata.worker = off"]));
    estate::create(&mut db);
    db.expect("SELECT sum(pending_buckets) > 0 FROM strata.rollups", "t");
    let archive = dump(&db, &["--format=custom"]);
    db.run("ALTER SYSTEM SET strata.worker = on");
    db.run("SELECT pg_reload_conf()");
    Mutex::new(Original { registered: estate::registered(&mut db), db, archive })
});

/// A session on a new, empty database of the same server.
fn target() -> (Session, String, PathBuf) {
    let original = ORIGINAL.lock().unwrap();
    let name = empty_database_on(&original.db.server, "").database;
    (original.db.copy_in(&name), original.registered.clone(), original.archive.clone())
}

fn dump(db: &Session, options: &[&str]) -> PathBuf {
    let file = db.server.folder().join(unique("dump"));
    output(db.server.client("pg_dump", &db.database).args(options).arg("--file").arg(&file))
        .unwrap();
    file
}

fn restore(db: &Session, archive: &PathBuf, options: &[&str]) {
    output(
        db.server
            .client("pg_restore", &db.database)
            .args(["--exit-on-error", "--dbname", &db.database])
            .args(options)
            .arg(archive),
    )
    .unwrap();
}

fn replay(db: &Session, options: &[&str]) {
    let script = dump(&ORIGINAL.lock().unwrap().db, options);
    db.server.run_script(&db.database, &std::fs::read_to_string(script).unwrap()).unwrap();
}

fn assert_all_goes(db: &mut Session) {
    db.rollup("newer", HOURLY);
    db.run("DROP TABLE events, ticks, hours CASCADE");
    db.expect("SELECT relname FROM pg_class WHERE relnamespace = 'strata_internal'::regnamespace AND relname ~ '_\\d'", "");
}

#[test]
fn from_a_script_and_again_over_itself() {
    let (mut db, registered, _) = target();
    for options in [&[][..], &["--clean"]] {
        replay(&db, options);
        estate::assert_alive(&mut db, &registered);
    }
    assert_all_goes(&mut db);
}

#[test]
fn from_an_archive_in_parallel_and_again_over_itself() {
    let (mut db, registered, archive) = target();
    for options in
        [&["--jobs=4", "--clean", "--if-exists"][..], &["--clean", "--single-transaction"]]
    {
        restore(&db, &archive, options);
        estate::assert_alive(&mut db, &registered);
        // These parts are not in the dump.
        db.run("SELECT strata.compress('hourly', now()); DROP TABLE events_3");
        db.check();
        db.run("CREATE TABLE events_3 PARTITION OF events FOR VALUES FROM ('2024-01-03') TO ('2024-01-04')");
    }
}

#[test]
fn a_schema_with_no_data_starts_empty_and_works() {
    let (mut by_script, registered, archive) = target();
    replay(&by_script, &["--schema-only"]);
    let mut from_archive = target().0;
    restore(&from_archive, &archive, &["--schema-only", "--jobs=2"]);
    for db in [&mut by_script, &mut from_archive] {
        db.run(&format!("{FILL}; INSERT INTO names VALUES ('b', 'Beta')"));
        estate::assert_alive(db, &registered);
        db.run("SELECT strata.add_level('monthly', 'daily', '1 month'), set_integer_now_func('ticks', 'present', true)");
        assert_all_goes(db);
    }
}

#[test]
fn a_schema_with_no_data_needs_no_worker() {
    let (original, registered, archive) = target();
    let server = start_server(&["strata.worker = off"]);
    let mut db = original.copy_on(&server, "postgres");
    restore(&db, &archive, &["--schema-only"]);
    estate::write(&mut db);
    db.check();
    db.run("REFRESH MATERIALIZED VIEW fortnights");
    assert_eq!(estate::registered(&mut db), registered);
    db.check();
}

#[test]
fn the_data_can_come_after_the_schema() {
    let (mut db, registered, archive) = target();
    restore(&db, &archive, &["--schema-only"]);
    db.wait_for("SELECT count(last_refresh) FROM strata.rollups", "5");
    restore(&db, &archive, &["--data-only", "--disable-triggers"]);
    db.wait_for("SELECT count(last_error) FROM strata.rollups", "0");
    estate::assert_alive(&mut db, &registered);

    let (mut db, ..) = target();
    restore(&db, &archive, &["--schema-only"]);
    db.wait_for("SELECT count(last_refresh) FROM strata.rollups", "5");
    replay(&db, &["--data-only", "--rows-per-insert=200", "--disable-triggers"]);
    db.wait_for("SELECT count(last_error) FROM strata.rollups", "0");
    estate::assert_alive(&mut db, &registered);

    let (mut db, ..) = target();
    for section in ["pre-data", "data", "post-data"] {
        restore(&db, &archive, &["--section", section]);
    }
    estate::assert_alive(&mut db, &registered);
    let again = output(
        db.server
            .client("pg_restore", &db.database)
            .args(["-e", "-a", "-n", "strata_internal", "-d", &db.database])
            .arg(&archive),
    );
    assert!(again.is_err());
    db.check();
}

#[test]
fn rollups_follow_what_a_restore_has_left_out_or_done_twice() {
    let original = partitioned_hourly();
    for left_out in ["events_3", "events_*", "strata_internal.storage_*"] {
        let mut db = original.copy_in(&empty_database_on(&original.server, "").database);
        restore(&db, &dump(&original, &["--format=custom", "--exclude-table-data", left_out]), &[]);
        db.change("");
    }
    let (archive, mut db) = (dump(&original, &["--format=custom"]), original);
    db.run("CREATE VIEW in_the_way AS TABLE hourly");
    let again = output(
        db.server
            .client("pg_restore", &db.database)
            .args(["--clean", "--dbname", &db.database])
            .arg(archive),
    );
    assert!(again.unwrap_err().to_string().contains("have the names of some that are here"));
    db.change("");
}

#[test]
fn an_unrelated_rollup_with_history_is_left_alone() {
    let mut db = partitioned_ladder();
    db.run(&expire("events", "2024-01-04 12:25"));
    let archive = dump(&db, &["--format=custom"]);
    db.run("CREATE TABLE other AS SELECT generate_series(1, 50) AS n; SELECT strata.create_rollup('tens', 'SELECT time_bucket(10, n), count(*) FROM other GROUP BY 1')");
    db.run("SELECT strata.expire('other', 25)");
    // It keeps the extension from being dropped.
    output(
        db.server
            .client("pg_restore", &db.database)
            .args(["--clean", "--dbname", &db.database])
            .arg(archive),
    )
    .unwrap_err();
    db.change("UPDATE events SET v = 0 WHERE id % 50 = 0");
    db.expect("SELECT sum(count) FROM tens", "50");
}

#[test]
fn a_database_can_be_a_template() {
    let (mut db, registered, archive) = target();
    restore(&db, &archive, &[]);
    let (mut admin, template, name) = (db.copy_in("postgres"), db.database.clone(), unique("copy"));
    db = admin.another();
    admin.run(&format!("CREATE DATABASE {name} TEMPLATE {template}"));
    estate::assert_alive(&mut db.copy_in(&name), &registered);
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
