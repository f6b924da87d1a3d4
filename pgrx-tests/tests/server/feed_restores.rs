//! Restoring data into a schema whose feeds are at work, and the tables and feeds of the first release.

use crate::feed_sums::{SMALL_COSTS, summing};
use crate::feeds::feed;
use strata_server_tests::{Session, database, empty_database_on, output, unique, upgrade};

const INSERT: &str =
    "INSERT INTO public.early VALUES (1), (2); INSERT INTO zone.late VALUES (2), (3)";

/// Sources that are dumped before and after `strata_internal`, a stream, and a cascade.
fn original() -> Session {
    let mut db = database();
    db.run(&format!(
        "CREATE TABLE early (k integer); CREATE SCHEMA zone; CREATE TABLE zone.late (k integer); CREATE TABLE passing (k integer);
         CREATE TABLE passed (k integer); SELECT strata.create_stream('passing'); {}; {}; {}",
        summing("counts", "n bigint"),
        summing("halves", "n bigint"),
        feed("halves", "halves", "SELECT k / 2 AS k, n FROM counts"),
    ));
    for source in ["early", "zone.late", "passing"] {
        db.run(&feed(
            source,
            "counts",
            &format!("SELECT k, count(*) AS n FROM {source} GROUP BY 1"),
        ));
    }
    db.run(&format!(
        "{INSERT}; INSERT INTO passing VALUES (9); INSERT INTO passed VALUES (9); SELECT strata.merge_now('counts'), strata.merge_now('halves'); {INSERT}"
    ));
    let rows = "(TABLE early UNION ALL TABLE zone.late UNION ALL TABLE passed) AS rows";
    db.must_equal("counts", &format!("SELECT k, count(*) FROM {rows} GROUP BY 1"));
    db.must_equal("halves", &format!("SELECT k / 2, count(*) FROM {rows} GROUP BY 1"));
    db
}

fn dump(db: &Session, options: &[&str]) -> String {
    output(db.server.client("pg_dump", &db.database).args(options)).unwrap()
}

pub fn schema_of(db: &Session) -> Session {
    let name = empty_database_on(&db.server, "").database;
    db.server.run_script(&name, &dump(db, &["--schema-only"])).unwrap();
    db.copy_in(&name)
}

#[track_caller]
fn assert_goes_on(db: &mut Session) {
    db.check();
    db.run(INSERT);
    db.wait_for("SELECT strata.merge_now('counts') + strata.merge_now('halves') + sum(pending_rows) FROM strata.aggregating_tables", "0");
    db.check();
    db.expect("SELECT stored_rows = (SELECT count(*) FROM counts) FROM strata.aggregating_tables WHERE relation = 'counts'::regclass", "t");
}

#[test]
fn a_script_of_the_data_counts_nothing_twice() {
    let original = original();
    for options in [&["-a"][..], &["-a", "--inserts"], &["-a", "--disable-triggers"]] {
        let script = dump(&original, options);
        // The last is a seed file, which has rows of its own after those of the dump.
        for (before, after) in [("", ""), ("BEGIN;", "COMMIT"), ("", INSERT)] {
            let mut db = schema_of(&original);
            db.server.run_script(&db.database, &format!("{before}\n{script}\n{after}")).unwrap();
            assert_goes_on(&mut db);
        }
    }
}

#[test]
fn an_archive_of_the_data_counts_nothing_twice_beside_rows_that_are_there() {
    let original = original();
    let archive = original.server.folder().join(unique("dump"));
    dump(&original, &["--format=custom", "--file", archive.to_str().unwrap()]);
    for (jobs, has_rows) in [("1", true), ("4", true), ("4", false), ("9", false)] {
        let mut db = schema_of(&original);
        if has_rows {
            db.run(&format!("{INSERT}; SELECT strata.merge_now('counts'); {INSERT}"));
        }
        let mut restore = db.server.client("pg_restore", &db.database);
        output(restore.args(["-e", "-a", "-j", jobs, "-d", &db.database]).arg(&archive)).unwrap();
        assert_goes_on(&mut db);
    }
}

#[test]
fn sources_that_come_alone_are_fed() {
    let original = original();
    let mut db = schema_of(&original);
    let script = dump(&original, &["-a", "--inserts", "-t", "early", "-t", "zone.late"]);
    let statements: Vec<&str> = script.lines().filter(|line| !line.starts_with('\\')).collect();
    db.run(&statements.join("\n"));
    // The session stays, and holds up no merge.
    db.run("RESET ALL");
    assert_goes_on(&mut db.another());
}

fn create_released(db: &mut Session) {
    db.run(&format!(
        "CREATE TABLE sales (k integer, cost numeric, at timestamptz); {}; {}; {}; {}; {}; {};
         CREATE VIEW report AS SELECT cost FROM totals; INSERT INTO sales VALUES (0, 1.5); SELECT strata.merge_now('totals');
         INSERT INTO narrow VALUES (9, 2e9), (9, 2e9)",
        summing("totals", "cost numeric(12, 2)"),
        summing("narrow", "n integer"),
        summing("doubtful", "n bigint"),
        feed("rounds_total", "totals", "SELECT k, sum(cost) AS cost FROM sales GROUP BY 1"),
        feed("rounds_parts", "doubtful", "SELECT k, sum(cost) AS n FROM sales GROUP BY 1"),
        feed("zoned", "doubtful", "SELECT extract(day FROM at) AS k, count(*) AS n FROM sales GROUP BY 1"),
    ));
    db.must_equal("totals", "SELECT k, round(sum(cost), 2) FROM sales GROUP BY 1");
}

#[test]
fn the_release_s_tables_stop_rounding_and_can_be_widened() {
    upgrade::by_each_path(create_released, |db| {
        db.run(&format!("{SMALL_COSTS}; SELECT strata.merge_now('totals')"));
        db.check();
        db.expect("SELECT sum(cost) FROM report", "9.50");
        db.expect("ALTER TABLE narrow ALTER n TYPE bigint; SELECT strata.merge_now('narrow'); TABLE narrow", "9|4000000000");
        db.run("DROP TABLE totals, narrow, doubtful CASCADE");
    });
}

#[test]
fn the_release_s_schema_stops_rounding_and_takes_its_data() {
    let Some(mut old) = upgrade::released_database() else { return };
    create_released(&mut old);
    let mut db = upgrade::restore(&old, &["--schema-only"]);
    db.server.run_script(&db.database, &dump(&old, &["--data-only"])).unwrap();
    db.run(SMALL_COSTS);
    db.check();
}

#[test]
fn the_update_names_what_only_an_owner_can_mend() {
    let Some(mut old) = upgrade::released_database() else { return };
    create_released(&mut old);
    let mut db = upgrade::restart_with_new_files(&old);
    db.run("INSERT INTO sales VALUES (5, 2); ALTER EXTENSION pg_strata UPDATE");
    let warnings = db.notices();
    for words in ["public.narrow", "\"rounds_parts\"", "\"zoned\""] {
        assert!(warnings.contains(words), "{warnings}");
    }
    assert!(!warnings.contains("rounds_total"), "{warnings}");
    db.check();
}
