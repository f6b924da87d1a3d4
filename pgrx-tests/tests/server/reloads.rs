//! Expired rows that come back, by a partition or by a restore, are never counted twice.

use crate::fixtures::restored;
use strata_server_tests::{Session, database, database_on, start_server};

const JANUARY: &str = "FOR VALUES FROM ('2024-01-01') TO ('2024-02-01')";
const FEBRUARY: &str = "FOR VALUES FROM ('2024-02-01') TO ('2024-03-01')";
const ROWS: &str = "SELECT month + n * interval '1 hour', 1
    FROM generate_series(1, 100) AS n, unnest('{2024-01-01, 2024-02-01}'::timestamptz[]) AS month";
const ROLLUP: &str = "CREATE MATERIALIZED VIEW daily WITH (strata.continuous) AS
    SELECT time_bucket('1 day', at) AS day, count(*) AS n FROM hits GROUP BY 1";
const IN_JANUARY: &str = "SELECT sum(n) FROM daily WHERE day < '2024-02-01'";

/// `hits` has 100 rows in each of `january` and `february`. `archive` is a copy of the first.
fn two_months(mut db: Session) -> Session {
    db.run(&format!(
        "CREATE TABLE hits (at timestamptz, tenant integer) PARTITION BY RANGE (at); CREATE INDEX ON hits (at);
         CREATE TABLE january PARTITION OF hits {JANUARY}; CREATE TABLE february PARTITION OF hits {FEBRUARY};
         INSERT INTO hits {ROWS}; CREATE TABLE archive AS TABLE january"
    ));
    db.run(ROLLUP);
    db
}

fn attach_archive() -> String {
    format!("ALTER TABLE hits ATTACH PARTITION archive {JANUARY}")
}

#[test]
fn a_default_partition_vouches_only_for_the_rows_that_left_it() {
    let mut db = two_months(database());
    db.run("CREATE TABLE rest PARTITION OF hits DEFAULT; INSERT INTO hits VALUES ('2030-01-01')");
    db.run("DROP TABLE january");
    let around = format!(
        "ALTER TABLE hits DETACH PARTITION rest; {}; ALTER TABLE hits ATTACH PARTITION rest DEFAULT",
        attach_archive()
    );
    db.expect_error(&around, "55000", "archive");

    db.run("INSERT INTO hits VALUES ('2024-01-20')");
    let move_late_row = "WITH moved AS (DELETE FROM rest WHERE at < '2025-01-01' RETURNING *) INSERT INTO archive TABLE moved";
    db.expect_error(&format!("{move_late_row}; {}", attach_archive()), "55000", "archive");
    db.run(&format!("TRUNCATE archive; {move_late_row}; {}", attach_archive()));
    db.expect(IN_JANUARY, "101");
}

#[test]
fn a_parent_from_minvalue_does_not_make_its_partition_a_catch_all() {
    let mut db = two_months(database());
    db.run("DROP TABLE january");
    db.run("CREATE TABLE old PARTITION OF hits FOR VALUES FROM (MINVALUE) TO ('2024-02-01') PARTITION BY RANGE (at)");
    db.expect_error(
        &format!("ALTER TABLE old ATTACH PARTITION archive {JANUARY}"),
        "55000",
        "archive",
    );
    db.expect(IN_JANUARY, "100");
}

#[test]
fn a_backup_of_a_tenant_does_not_bring_its_expired_rows_again() {
    let mut db = database();
    db.run(&format!(
        "CREATE TABLE hits (at timestamptz, tenant integer) PARTITION BY LIST (tenant); CREATE INDEX ON hits (at);
         CREATE TABLE one PARTITION OF hits FOR VALUES IN (1) PARTITION BY RANGE (at); CREATE TABLE two PARTITION OF hits FOR VALUES IN (2);
         CREATE TABLE january PARTITION OF one {JANUARY}; CREATE TABLE february PARTITION OF one {FEBRUARY};
         INSERT INTO hits {ROWS}; INSERT INTO hits SELECT at, 2 FROM hits; CREATE TABLE backup AS TABLE one"
    ));
    for statement in [ROLLUP, "DROP TABLE january", "DROP TABLE one"] {
        db.run(statement);
    }
    db.expect_error(
        "ALTER TABLE hits ATTACH PARTITION backup FOR VALUES IN (1)",
        "55000",
        "backup",
    );
    db.expect(IN_JANUARY, "200");
}

#[test]
fn a_range_is_not_filled_again_once_its_transaction_has_made_it_history() {
    let mut db = two_months(database());
    db.run("CREATE TABLE rest PARTITION OF hits DEFAULT");
    for concluding in [
        "strata.expire('hits', timestamptz '2020-01-01')",
        "strata.add_level('monthly', 'daily', '1 month')",
    ] {
        let reload = format!(
            "ALTER TABLE hits DETACH PARTITION january; SELECT {concluding}; INSERT INTO hits TABLE january"
        );
        db.expect_error(&reload, "55000", "has rows again");
        db.expect(IN_JANUARY, "100");
    }
}

#[test]
fn a_dump_may_leave_out_a_detached_partition() {
    let mut db = two_months(database());
    db.run("ALTER TABLE hits DETACH PARTITION january");
    restored(&db, &["--exclude-table=january"], &[&["--single-transaction"]])
        .expect("SELECT sum(n) FROM daily", "200");
}

#[test]
fn a_dump_without_the_rows_of_a_partition_keeps_only_those_that_had_expired() {
    let mut db = two_months(database());
    db.run("SELECT strata.add_level('monthly', 'daily', '1 month')");
    db.run("SELECT strata.expire('hits', timestamptz '2024-02-02 12:00')");
    let mut copy = restored(&db, &["--exclude-table-data=february"], &[&[]]);
    for _ in 0..2 {
        copy.expect("SELECT (SELECT sum(n) FROM daily), (SELECT sum(n) FROM monthly)", "135|135");
        copy.run("REFRESH MATERIALIZED VIEW daily");
    }
}

#[test]
fn data_is_restored_right_after_its_schema() {
    // With the worker on, it may or may not have registered the rollup in between.
    for mut db in [database(), database_on(&start_server(&[]))].map(two_months) {
        db.run("DROP TABLE january");
        let mut copy = restored(&db, &[], &[&["--schema-only"], &["--data-only"]]);
        copy.run("REFRESH MATERIALIZED VIEW daily");
        copy.expect("SELECT sum(n) FROM daily", "200");
    }
}
