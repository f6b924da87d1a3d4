//! The ways in which a row could go past a feed, or reach it twice.

use crate::feed_sums::summing;
use crate::feeds::feed;
use crate::fixtures::*;
use strata_server_tests::{Session, database, database_on, skip};

const COUNTS: &str = "SELECT k, count(*) AS n FROM hits GROUP BY 1";

const PARTITIONED: &str = "CREATE TABLE hits (k integer PRIMARY KEY) PARTITION BY RANGE (k);
    CREATE TABLE low PARTITION OF hits FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF hits FOR VALUES FROM (10) TO (20)";

/// `counts`, fed from the table `hits` that `create` makes.
fn count_hits(db: &mut Session, create: &str) {
    db.run(&format!(
        "{create}; {}; {}",
        summing("counts", "n bigint"),
        feed("f", "counts", COUNTS)
    ));
    db.must_equal("counts", COUNTS);
}

fn counted(create: &str) -> Session {
    let mut db = database();
    count_hits(&mut db, create);
    db
}

#[test]
fn rows_that_a_rule_inserts_in_a_cascade_are_counted() {
    for (first, is_stream) in [("hits", false), ("passing", true)] {
        let mut db = counted("CREATE TABLE hits (k integer)");
        if is_stream {
            db.run("CREATE TABLE passing (k integer); SELECT strata.create_stream('passing')");
            db.run(&feed("g", "counts", &COUNTS.replace("hits", "passing")));
        }
        db.run(&format!(
            "CREATE TABLE parent (id integer PRIMARY KEY); CREATE TABLE child (id integer REFERENCES parent ON DELETE CASCADE);
             CREATE RULE log AS ON DELETE TO child DO ALSO INSERT INTO public.{first} VALUES (1);
             INSERT INTO parent SELECT generate_series(1, 4); INSERT INTO child VALUES (1), (2), (3), (4);
             DELETE FROM child WHERE id = 4; DELETE FROM parent WHERE id < 3"
        ));
        db.expect("TABLE counts", "1|3");
        db.run(&format!(
            "CREATE RULE flood AS ON DELETE TO child DO ALSO INSERT INTO public.{first} SELECT 2 FROM generate_series(1, 20000);
             SET work_mem = '64kB'; BEGIN; SAVEPOINT s; DELETE FROM parent; ROLLBACK TO s; DELETE FROM parent WHERE id = 3; COMMIT"
        ));
        db.expect("TABLE counts ORDER BY 1", "1|4\n2|20000");
        assert_eq!(db.notices(), "");
    }
}

#[test]
fn a_user_s_aggregate_is_not_known_by_its_name() {
    let mut db = counted("CREATE TABLE hits (k integer)");
    db.run("SELECT strata.add_merged_column('counts', 'low', 'integer', 'min'), strata.add_merged_column('counts', 'high', 'integer', 'max')");
    db.run(r#"CREATE TABLE tops (k integer, n bigint); SELECT strata.create_aggregating_table('tops', '{k}', '{"n": "any"}')"#);
    for (name, column) in
        [("minutes_total", "low"), ("max", "high"), ("summary", "n"), ("count_state", "n")]
    {
        db.run(&format!("CREATE SCHEMA {name}; CREATE AGGREGATE {name}.{name}(integer) (SFUNC = int4pl, STYPE = integer)"));
        let query = format!("SELECT k, {name}.{name}(k) AS {column} FROM hits GROUP BY 1");
        db.expect_error(&feed("bad", "counts", &query), "42804", name);
        let query = format!("SELECT k, {name}.{name}(k) AS n FROM counts GROUP BY 1");
        db.expect_error(&feed("bad", "tops", &query), "0A000", "partial rows");
    }
}

#[test]
fn virtual_columns_are_fed_and_backfilled() {
    let mut db = database();
    if db.value("SELECT current_setting('server_version_num')::integer < 180000") == "t" {
        return skip("virtual generated columns need PostgreSQL 18");
    }
    const QUERY: &str = "SELECT k, sum(double) AS n FROM hits GROUP BY 1";
    create_pause_function(&mut db);
    db.run(
        "CREATE TABLE hits (v integer, k integer GENERATED ALWAYS AS (v % 3), double integer GENERATED ALWAYS AS (v * 2)) PARTITION BY RANGE (v);
         CREATE TABLE low PARTITION OF hits FOR VALUES FROM (0) TO (100); INSERT INTO hits SELECT generate_series(1, 9)",
    );
    db.run(&format!("{}; SELECT pg_advisory_lock(1)", summing("counts", "n bigint")));
    let creating = db.another().start_blocked(&feed(
        "f",
        "counts",
        &QUERY.replace("(double)", "(pause(double))"),
    ));
    db.run("INSERT INTO hits SELECT generate_series(10, 19); SELECT pg_advisory_unlock(1)");
    creating.join().unwrap();
    db.must_equal("counts", QUERY);
    db.check();
    db.run(
        "INSERT INTO hits VALUES (20), (21); INSERT INTO low VALUES (22); COPY hits (v) FROM PROGRAM 'echo 23';
         CREATE TABLE high (LIKE hits INCLUDING GENERATED); INSERT INTO high VALUES (100);
         SET strata.attach_as_new = on; ALTER TABLE hits ATTACH PARTITION high DEFAULT",
    );
    db.check();
    db.run("CREATE TABLE before AS TABLE hits; ALTER TABLE hits ALTER double SET EXPRESSION AS (v * 3); INSERT INTO hits VALUES (30)");
    assert!(db.notices().contains("keeps the old rows"));
    db.expect("SELECT sum(n) - (SELECT sum(double) FROM before) FROM counts", "90");
}

#[test]
fn drop_owned_takes_a_role_s_feeds_and_tables() {
    let mut db = counted("CREATE TABLE hits (k integer)");
    let role = db.new_role();
    db.run(&format!(
        "GRANT CREATE ON SCHEMA public TO {role}; GRANT ALL ON hits, counts TO {role}; SET ROLE {role}; {}; {}; {};
         CREATE TABLE passing (k integer); {}; SELECT strata.create_stream('passing'); RESET ROLE; {}",
        summing("own", "n bigint"),
        feed("to_own", "own", COUNTS),
        feed("cascade", "own", "SELECT k, n FROM counts"),
        feed("to_other", "counts", &COUNTS.replace("hits", "passing")),
        feed("of_other", "own", COUNTS),
    ));
    db.run(&format!("DROP OWNED BY {role}; DROP ROLE {role}; INSERT INTO hits VALUES (1)"));
    db.check();
    db.expect(
        "SELECT name, (SELECT count(*) FROM strata_internal.aggregating) FROM strata.feeds",
        "f|1",
    );
    db.run("DROP TABLE counts");
    db.expect("SELECT relname FROM pg_class WHERE relnamespace = 'strata_internal'::regnamespace AND relname ~ '_\\d'", "");
}

#[test]
fn disabling_triggers_pauses_no_feed() {
    let mut db = counted(PARTITIONED);
    db.run("ALTER TABLE hits DISABLE TRIGGER ALL; INSERT INTO hits VALUES (1); ALTER TABLE high DISABLE TRIGGER USER; INSERT INTO hits VALUES (11)");
    db.check();
    db.expect_error("DROP TRIGGER strata_run_feeds ON counts", "2BP01", "counts");
}

#[test]
fn an_attached_partition_is_counted_only_if_it_is_said_to_be_new() {
    let mut db = counted(PARTITIONED);
    db.run("INSERT INTO hits VALUES (11); ALTER TABLE hits DETACH PARTITION high; ALTER TABLE hits ATTACH PARTITION high FOR VALUES FROM (10) TO (20)");
    assert!(db.notices().contains("does not count the rows of \"high\""));
    db.run("CREATE TABLE new (LIKE hits); INSERT INTO new VALUES (21); SET strata.attach_as_new = on; ALTER TABLE hits ATTACH PARTITION new DEFAULT");
    db.check();
}

#[test]
fn a_row_that_a_subscriber_moves_is_no_insert() {
    let mut publisher = database();
    let mut db = database_on(&publisher.server);
    count_hits(&mut db, PARTITIONED);
    let slot = db.database.clone();
    publisher.run(
        "CREATE TABLE hits (k integer PRIMARY KEY); CREATE PUBLICATION all_hits FOR TABLE hits",
    );
    publisher.run(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    let connection = publisher.value("SELECT format('port=%s user=%s dbname=%s', current_setting('port'), current_user, current_database())");
    db.run(&format!(
        "CREATE SUBSCRIPTION {slot} CONNECTION 'host={} {connection}' PUBLICATION all_hits WITH (create_slot = false, copy_data = false)",
        db.server.folder().display()
    ));
    publisher.run(
        "INSERT INTO hits VALUES (1), (2); UPDATE hits SET k = 11 WHERE k = 1; INSERT INTO hits VALUES (3);
         UPDATE hits SET k = 4 WHERE k = 3; INSERT INTO hits VALUES (5); DELETE FROM hits WHERE k = 2; INSERT INTO hits VALUES (12)",
    );
    db.wait_for("SELECT max(k) FROM hits", "12");
    db.expect(
        "SELECT string_agg(k || ':' || n, ' ' ORDER BY k) FROM counts",
        "1:1 2:1 3:1 5:1 12:1",
    );
    db.run(&format!("DROP SUBSCRIPTION {slot}"));
}

#[test]
fn a_feed_cannot_look_up_what_its_rows_change() {
    let mut db = counted(PARTITIONED);
    db.run(&format!(
        "CREATE VIEW inner_view AS TABLE hits; CREATE VIEW outer_view AS SELECT k FROM generate_series(1, 9) AS k WHERE k IN (TABLE inner_view);
         SELECT strata.create_rollup('tens', 'SELECT time_bucket(10, k) AS k, count(*) FROM hits GROUP BY 1');
         CREATE VIEW keys AS SELECT 1 AS k; {}; {}",
        summing("joined", "n bigint"),
        summing("weights", "n bigint"),
    ));
    let joining = |other: &str| {
        feed(
            other,
            "joined",
            &format!(
                "SELECT k, count(*) AS n FROM hits JOIN {other} AS other USING (k) GROUP BY 1"
            ),
        )
    };
    for other in ["hits", "low", "inner_view", "outer_view", "tens", "counts", "joined"] {
        db.expect_error(&joining(other), "0A000", &format!("cannot look up \"{other}\""));
    }
    db.run(&format!("{}; {}", joining("keys"), joining("weights")));
    db.run("CREATE OR REPLACE VIEW keys AS SELECT 2 AS k");
    db.expect_error(
        "CREATE OR REPLACE VIEW keys AS TABLE outer_view",
        "0A000",
        "cannot look up \"keys\"",
    );
    db.expect_error(&feed("late", "weights", COUNTS), "0A000", "cannot look up \"weights\"");
}

#[test]
fn a_table_is_not_changed_inside_an_insert_into_it() {
    let mut db = counted("CREATE TABLE hits (k integer)");
    db.run(&format!(
        "{}; CREATE FUNCTION run(command text) RETURNS integer LANGUAGE plpgsql AS 'BEGIN EXECUTE command; RETURN 1; END'",
        summing("copies", "n bigint")
    ));
    for command in [
        "TRUNCATE counts",
        "ALTER TABLE counts ALTER n TYPE numeric",
        "SELECT strata.drop_column('counts', 'n')",
        &feed("g", "copies", "TABLE counts"),
    ] {
        db.expect_error(
            &format!("INSERT INTO counts VALUES (1, 1), (2, run($run${command}$run$))"),
            "55006",
            "counts",
        );
    }
}

#[test]
fn a_feed_keeps_its_author_s_time_zone() {
    const QUERY: &str = "SELECT at::date AS day, at::text AS spelled, at AS local, count(*) AS n FROM hits GROUP BY 1, 2, 3";
    let mut db = database();
    db.run(&format!(
        r#"CREATE TABLE hits (at timestamptz); CREATE TABLE days (day date, spelled text, local timestamp, n bigint);
           SELECT strata.create_aggregating_table('days', '{{day, spelled, local}}', '{{"n": "sum"}}'); SET TimeZone = 'Asia/Tokyo'; {}"#,
        feed("f", "days", QUERY)
    ));
    let (mut whole, mut schema) = (restored_copy(&db), crate::feed_restores::schema_of(&db));
    for session in [&mut db, &mut whole, &mut schema] {
        session.run("SET TimeZone = 'America/Lima'; SET DateStyle = German; INSERT INTO hits VALUES ('2024-01-01 20:00Z'); RESET DateStyle");
        session.expect("TABLE days", "2024-01-02|2024-01-02 05:00:00+09|2024-01-02 05:00:00|1");
        session.expect("SHOW TimeZone", "America/Lima");
    }
}

#[test]
fn a_type_keeps_its_name_and_labels_while_states_have_it() {
    let mut db = database();
    db.run(&format!(
        "CREATE SCHEMA own; CREATE TYPE own.mood AS ENUM ('up', 'down'); CREATE TYPE pair AS (mood own.mood, n integer);
         CREATE TYPE size AS ENUM ('small'); CREATE TABLE hits (k integer, size size); {}; {};
         ALTER TYPE size RENAME VALUE 'small' TO 'tiny'; INSERT INTO hits VALUES (1, 'tiny');
         INSERT INTO states (k, latest) SELECT 1, last_state(ROW('up', 1)::pair, 1); INSERT INTO states (k, oldest) SELECT 1, first_state('up'::own.mood, 1)",
        summing("states", "latest strata.last_partial, oldest strata.first_partial, sizes strata.uniq_exact_partial"),
        feed("f", "states", "SELECT k, uniq_exact_state(size) AS sizes FROM hits GROUP BY 1"),
    ));
    for (command, column) in [
        ("ALTER TYPE pair RENAME TO couple", "latest"),
        ("ALTER TYPE pair SET SCHEMA own", "latest"),
        ("ALTER TYPE pair ADD ATTRIBUTE more text", "latest"),
        ("ALTER TYPE pair DROP ATTRIBUTE n", "latest"),
        ("ALTER TYPE own.mood RENAME VALUE 'up' TO 'high'", "latest"),
        ("ALTER SCHEMA own RENAME TO other", "oldest"),
        ("ALTER TYPE size RENAME VALUE 'tiny' TO 'small'", "sizes"),
    ] {
        db.expect_error(command, "0A000", &format!("\"{column}\""));
    }
    db.run("ALTER TYPE own.mood ADD VALUE 'flat'; ALTER TYPE pair RENAME ATTRIBUTE n TO m; ALTER TYPE size RENAME TO bulk; ALTER TABLE hits ADD more text");
    db.expect("SELECT last_value(latest, NULL::pair) FROM states", "(up,1)");
    db.run("SELECT strata.drop_column('states', 'latest'); ALTER TYPE pair RENAME TO couple");
}

#[test]
fn a_feed_passes_on_nothing_once_its_owner_may_not_read_the_source() {
    let mut db = database();
    let role = db.new_role();
    db.run(&format!("ALTER ROLE {role} LOGIN; CREATE TABLE hits (k integer); GRANT SELECT, TRIGGER ON hits TO {role}; GRANT CREATE ON SCHEMA public TO {role}"));
    db.log_in_as(&role).run(&format!(
        "{}; {}",
        summing("counts", "n bigint"),
        feed("f", "counts", COUNTS)
    ));
    db.run(&format!("INSERT INTO hits VALUES (1); REVOKE SELECT ON hits FROM {role}"));
    db.expect_error("INSERT INTO hits VALUES (2)", "42501", "feed \"f\"");
    db.run(&format!("GRANT SELECT (k) ON hits TO {role}; INSERT INTO hits VALUES (3)"));
    db.expect("SELECT count(*), sum(k) FROM counts", "2|4");
}

#[test]
fn a_grouping_feed_sums_only_aggregates() {
    let mut db = database();
    db.run(&format!(
        "CREATE TABLE hits (k integer, price integer); {}",
        summing("counts", "n bigint")
    ));
    for query in [
        "SELECT k, 1 AS n FROM hits GROUP BY k",
        "SELECT k, price AS n FROM hits GROUP BY k, price",
    ] {
        db.expect_error(&feed("f", "counts", query), "42804", "once for each statement");
    }
}
