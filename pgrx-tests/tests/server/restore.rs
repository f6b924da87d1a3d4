//! `pg_dump`, restoring what it wrote, and copying a database, all with the worker running.

use crate::estate;
use crate::fixtures::*;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use strata_server_tests::{
    Session, database, database_on, empty_database_on, output, start_server, unique,
};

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
    Mutex::new(Original { registered: estate::registered(&mut db), db, archive })
});

/// A session on an empty database. Its server ends with the test, so that its worker does too.
fn target() -> (Session, String, PathBuf) {
    let empty = empty_database_on(&start_server(&[]), "");
    let original = ORIGINAL.lock().unwrap();
    let db = original.db.copy_on(&empty.server, &empty.database);
    (db, original.registered.clone(), original.archive.clone())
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
    // Unlike the original, this one is dumped while its worker stores changes.
    estate::write(&mut db);
    let script = std::fs::read_to_string(dump(&db, &[])).unwrap();
    let mut copy = target().0;
    copy.server.run_script(&copy.database, &script).unwrap();
    estate::assert_alive(&mut copy, &registered);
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
        db.run("SET strata.attach_as_new = on; CREATE TABLE events_3 PARTITION OF events FOR VALUES FROM ('2024-01-03') TO ('2024-01-04')");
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

    db = target().0;
    restore(&db, &archive, &["--schema-only"]);
    db.wait_for("SELECT count(last_refresh) FROM strata.rollups", "5");
    replay(&db, &["--data-only", "--rows-per-insert=200", "--disable-triggers"]);
    db.wait_for("SELECT count(last_error) FROM strata.rollups", "0");
    estate::assert_alive(&mut db, &registered);

    db = target().0;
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

#[test]
fn a_dump_fails_if_rows_move_between_its_snapshot_and_its_locks() {
    let (mut db, _, archive) = target();
    restore(&db, &archive, &[]);
    estate::wait_until_stored(&mut db);
    let mut exporter = db.another();
    for (change, is_whole) in [
        ("UPDATE events SET v = 1; REFRESH MATERIALIZED VIEW hourly", true),
        ("SELECT strata.compress('hourly', now())", false),
        ("SELECT strata.drop_column('named', 'name')", false),
        ("TRUNCATE events_5", false),
    ] {
        exporter.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
        let snapshot = exporter.value("SELECT pg_export_snapshot()");
        db.run(change);
        let mut pg_dump = db.server.client("pg_dump", &db.database);
        match output(pg_dump.args(["--snapshot", &snapshot])) {
            Ok(_) => assert!(is_whole, "{change}"),
            Err(error) => assert!(
                !is_whole && error.to_string().contains("after this dump took its snapshot"),
                "{change}: {error}"
            ),
        }
        exporter.run("COMMIT");
        dump(&db, &["--format=directory", "--jobs=2"]);
    }
}

#[test]
fn clean_takes_the_sequences_of_an_aggregating_table_along() {
    let mut db = database();
    db.run(
        r#"CREATE TABLE totals (k integer, n bigint, id serial); SELECT strata.create_aggregating_table('totals', '{k}', '{"n": "sum", "id": "min"}');
           INSERT INTO totals (k, n) VALUES (1, 1)"#,
    );
    let archive = dump(&db, &["--format=custom"]);
    for options in [&["--clean", "--single-transaction"][..], &["--clean", "--if-exists"]] {
        restore(&db, &archive, options);
        db.run("INSERT INTO totals (k, n) VALUES (1, 2), (2, 5)");
        db.expect(
            "SELECT string_agg(concat_ws(' ', k, n, id), ', ' ORDER BY k) FROM totals",
            "1 3 1, 2 5 3",
        );
    }
}

#[test]
fn a_dump_fails_while_a_partition_that_has_expired_is_half_detached() {
    let mut db = partitioned_ladder();
    db.change("DROP TABLE events_rest");
    let mut reader = db.another();
    reader.run("BEGIN; SELECT count(*) FROM events");
    let detach = "ALTER TABLE events DETACH PARTITION events_1";
    let detaching = db.another().start_blocked(&format!("{detach} CONCURRENTLY"));
    db.wait_for("SELECT count(*) FROM pg_inherits WHERE inhdetachpending", "1");
    let error = output(&mut db.server.client("pg_dump", &db.database)).unwrap_err().to_string();
    assert!(error.contains("while \"events_1\" is being detached"), "{error}");
    reader.run("COMMIT");
    detaching.join().unwrap();
    dump(&db, &[]);
}

#[test]
fn default_privileges_give_no_rights_on_internals() {
    const GRANTED: &str = "SELECT oid::regclass::text FROM pg_class, aclexplode(relacl)
            WHERE grantee <> relowner AND (relnamespace = 'strata_internal'::regnamespace OR relnamespace = 'strata'::regnamespace AND privilege_type <> 'SELECT')
        UNION SELECT nspname FROM pg_namespace, aclexplode(nspacl) WHERE nspname ~ '^strata' AND grantee <> nspowner AND privilege_type <> 'USAGE'
        UNION SELECT proname FROM pg_proc, aclexplode(proacl) WHERE grantee <> proowner AND proname IN ('note_truncate', 'refresh_shards')";
    let (mut db, _, archive) = target();
    let role = db.new_role();
    let everything = ["TABLES", "SEQUENCES", "FUNCTIONS", "SCHEMAS"]
        .map(|kind| format!("ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO PUBLIC, {role};"))
        .concat();
    db.run(&everything);
    restore(&db, &archive, &[]);
    db.expect(GRANTED, "");

    let mut fresh = empty_database_on(&db.server, "");
    fresh.run(&format!("{everything} CREATE EXTENSION pg_strata"));
    estate::create(&mut fresh);
    fresh.expect(GRANTED, "");
}
