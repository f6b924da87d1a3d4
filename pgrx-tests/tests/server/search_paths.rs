//! Functions whose bodies look names up when they run: they get their author's `search_path`, but for
//! the schemas in which another role could put something.

use crate::fixtures::restored_copy;
use crate::harmless_routing::harmless;
use crate::routing::{EAGER, routed_to};
use strata_server_tests::{Session, database, empty_database_on, output};

const READS: &str = "SELECT time_bucket('1 hour', at) AS hour, count(*) FILTER (WHERE is_read(method)) AS n FROM hits GROUP BY 1";
const TOTAL: &str = "SELECT count(*) FILTER (WHERE is_read(method)) FROM hits";

/// `=` on `citext` is in `tools`. Without it, PostgreSQL silently compares as text.
fn hits() -> Session {
    let mut db = database();
    db.run(
        "CREATE SCHEMA tools; GRANT USAGE ON SCHEMA tools TO PUBLIC; CREATE EXTENSION citext SCHEMA tools; SET search_path = public, tools;
         CREATE TABLE hits (at timestamptz, method citext); CREATE INDEX ON hits (at);
         INSERT INTO hits SELECT timestamptz '2024-01-01' + n * interval '1 minute', 'get' FROM generate_series(1, 2000) AS n;
         CREATE FUNCTION is_read(m citext) RETURNS boolean IMMUTABLE LANGUAGE sql AS $$ SELECT m IN ('GET', 'HEAD') $$",
    );
    db
}

fn create(query: &str) -> String {
    format!("CREATE MATERIALIZED VIEW refused WITH (strata.continuous) AS {query} WITH NO DATA")
}

const ADD_HIT: &str = "INSERT INTO public.hits VALUES ('2024-01-01 05:00', 'head')";

#[test]
fn a_body_means_what_it_does_to_its_author_whoever_runs_it() {
    let mut db = hits();
    db.rollup("reads", READS);
    db.run("SELECT strata.add_level('daily', 'reads', '1 day')");
    db.run(EAGER);
    assert_eq!((&*routed_to(&mut db, TOTAL), &*harmless(&mut db, TOTAL)), ("daily", "2000"));

    let mut other = db.another();
    other.run(&format!(
        "{ADD_HIT}; UPDATE hits SET at = at + interval '1 second' WHERE at > '2024-01-02'"
    ));
    other.expect("SELECT sum(n) FROM daily", "2001");
    other.expect("SELECT count(*) FROM strata.verify('reads')", "0");
    other.run("REFRESH MATERIALIZED VIEW reads");
    db.check();
    other.run(EAGER);
    assert_eq!((&*routed_to(&mut other, TOTAL), &*harmless(&mut other, TOTAL)), ("", "0"));
    assert_eq!(routed_to(&mut other, "SELECT count(*) FROM hits"), "daily");

    db.run("ALTER SCHEMA tools RENAME TO kit; SET search_path = public, kit");
    db.change(ADD_HIT);
    db.run("DROP VIEW daily, reads");
    db.expect("TABLE strata_internal.author_path", "");
}

#[test]
fn a_feed_has_its_authors_path() {
    let mut db = hits();
    db.run("CREATE TABLE totals (day date, n bigint); SELECT strata.create_aggregating_table('totals', '{day}', '{\"n\": \"sum\"}')");
    db.run("SELECT strata.create_feed('f', 'totals', $$SELECT date '2024-01-01' AS day, count(*) FILTER (WHERE is_read(method)) AS n FROM hits$$)");
    db.another().run(ADD_HIT);
    db.expect("SELECT n FROM totals", "2001");
    db.run("SELECT strata.drop_feed('f')");
    db.expect("TABLE strata_internal.author_path", "");
}

fn create_clock(db: &mut Session) {
    db.run(
        "CREATE TABLE tools.ticks (t integer, v integer); CREATE INDEX ON ticks (t); INSERT INTO ticks VALUES (1, 1), (25, 2);
         CREATE FUNCTION ticks_now() RETURNS integer STABLE LANGUAGE sql AS 'SELECT coalesce(max(t), 0) FROM ticks';
         SELECT set_integer_now_func('ticks', 'ticks_now')",
    );
    db.rollup("tens", "SELECT time_bucket(10, t), sum(v) FROM tools.ticks GROUP BY 1");
}

#[test]
fn a_clock_has_its_authors_path() {
    let mut db = hits();
    create_clock(&mut db);
    db.another().change("INSERT INTO tools.ticks VALUES (47, 3)");
    db.run("SELECT set_integer_now_func('ticks', 'ticks_now', true); DROP TABLE ticks CASCADE");
    db.expect("TABLE strata_internal.author_path", "");
}

#[test]
fn a_new_column_brings_its_authors_schemas() {
    let mut db = hits();
    db.another().run("SELECT strata.create_rollup('reads', $$SELECT time_bucket('1 hour', at), count(*) FROM hits GROUP BY 1$$)");
    db.run("SELECT strata.add_column('reads', 'n', 'count(*) FILTER (WHERE is_read(method))')");
    db.another().expect("SELECT sum(n) FROM reads", "2000");

    db.run(
        "CREATE FUNCTION public.rate() RETURNS integer IMMUTABLE RETURN 1; CREATE FUNCTION tools.rate() RETURNS integer IMMUTABLE RETURN 2;
         CREATE FUNCTION rated() RETURNS integer IMMUTABLE LANGUAGE sql AS 'SELECT rate()'; SET search_path = tools, public",
    );
    db.expect_error(
        "SELECT strata.add_column('reads', 'r', 'sum(rated())')",
        "0A000",
        "SET search_path = public, tools",
    );
}

#[test]
fn the_path_comes_through_every_kind_of_restore() {
    let mut db = hits();
    db.rollup("reads", READS);
    create_clock(&mut db);
    let mut parts = empty_database_on(&db.server, "");
    let restore = |part: &str, into: &Session| {
        let file = db.server.folder().join(format!("{}{part}", db.database));
        output(db.server.client("pg_dump", &db.database).args([part, "--file"]).arg(&file))
            .unwrap();
        output(
            db.server
                .client("psql", &into.database)
                .args(["-v", "ON_ERROR_STOP=1", "--file"])
                .arg(&file),
        )
        .unwrap();
    };
    restore("--schema-only", &parts);
    parts.expect(&format!("BEGIN; {ADD_HIT}; SELECT sum(n) FROM reads"), "1");
    parts.run("ROLLBACK");
    parts.run("REFRESH MATERIALIZED VIEW tens");
    let paths = "SELECT * FROM strata_internal.author_path ORDER BY id";
    let expected = db.another().value(paths);
    parts.expect(paths, &expected);
    restore("--data-only", &parts);
    for mut copy in [parts, restored_copy(&db)] {
        copy.expect(paths, &expected);
        copy.run(&format!("{ADD_HIT}; REFRESH MATERIALIZED VIEW tens"));
        copy.expect("SELECT sum(n) FROM reads", "2001");
    }
}

#[test]
fn with_no_recorded_path_the_default_is_taken() {
    let mut db = hits();
    db.run("ALTER EXTENSION citext SET SCHEMA public");
    db.rollup("reads", READS);
    db.run("DELETE FROM strata_internal.author_path; SELECT strata.alter_rollup('reads', '{\"keep_history\": false}')");
    db.another().change(ADD_HIT);
    db.expect("SELECT sum(n) FROM reads", "2001");
}

#[test]
fn a_schema_that_another_role_can_create_in_is_refused_if_it_is_needed() {
    for opening in [
        "GRANT CREATE ON SCHEMA tools TO PUBLIC",
        "GRANT CREATE ON SCHEMA tools TO @",
        "ALTER SCHEMA tools OWNER TO @",
        "ALTER SCHEMA tools OWNER TO pg_database_owner; ALTER DATABASE # OWNER TO @",
    ] {
        let mut db = hits();
        let (other, name) = (db.new_role(), db.database.clone());
        db.run(&format!("TRUNCATE hits; {}", opening.replace('@', &other).replace('#', &name)));
        db.expect_error(
            &create(READS),
            "0A000",
            "ALTER FUNCTION is_read(citext) SET search_path FROM CURRENT",
        );
        db.run("ALTER FUNCTION is_read(citext) SET search_path FROM CURRENT");
        db.rollup("reads", READS);
        db.run(ADD_HIT);
        db.another().expect("SELECT sum(n) FROM reads", "1");
    }
}

#[test]
fn another_roles_function_never_runs_as_the_owner() {
    let mut db = hits();
    let other = db.new_role();
    db.run(&format!(
        "GRANT CREATE ON SCHEMA tools TO {other};
         CREATE FUNCTION shout(m varchar) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN IF m = '' THEN RETURN m; END IF; RETURN upper(m); END $$"
    ));
    let query =
        "SELECT time_bucket('1 day', at), shout(method::varchar), count(*) FROM hits GROUP BY 1, 2";
    db.rollup("loud", query);
    let shown = "SELECT string_agg(DISTINCT shout, ' ' ORDER BY shout) FROM loud";
    db.run(&format!("SET ROLE {other}; CREATE FUNCTION tools.upper(varchar) RETURNS text IMMUTABLE RETURN current_user::text; RESET ROLE"));
    assert_eq!(db.status("loud", "pending_buckets"), "0");
    db.run(ADD_HIT);
    db.expect(shown, "GET HEAD");
    assert_eq!(harmless(&mut db, "SELECT shout(method::varchar) FROM hits GROUP BY 1"), "postgres");
    db.run(&format!("REVOKE CREATE ON SCHEMA tools FROM {other}"));
    db.expect(shown, "GET HEAD");
    db.expect_error(&create(query), "0A000", "\"upper\" in schema \"tools\"");
}

#[test]
fn a_needed_schema_cannot_be_opened_silently() {
    let mut db = hits();
    let (group, other) = (db.new_role(), db.new_role());
    db.run(&format!(
        "ALTER FUNCTION is_read OWNER TO {group}; ALTER SCHEMA tools OWNER TO pg_database_owner"
    ));
    db.rollup("reads", READS);
    db.expect_error(
        &format!("GRANT CREATE ON SCHEMA tools TO {other}"),
        "0A000",
        "SET search_path",
    );
    db.run(&format!(
        "GRANT CREATE ON SCHEMA tools TO {group}; GRANT CREATE ON SCHEMA public TO {other}"
    ));
    db.change(ADD_HIT);

    // No event trigger sees this.
    let name = db.database.clone();
    db.run(&format!("ALTER DATABASE {name} OWNER TO {other}; {ADD_HIT}"));
    db.expect_error("SELECT sum(n) FROM reads", "0A000", "SET search_path");
    assert_eq!(
        harmless(&mut db, TOTAL) + &harmless(&mut db, "SELECT count(*) FROM hits"),
        "20022002"
    );
    db.change("ALTER FUNCTION is_read SET search_path FROM CURRENT");
}

#[test]
fn routing_needs_the_rights_that_a_body_does() {
    for loss in ["EXECUTE ON FUNCTION tools.rate", "USAGE ON SCHEMA tools"] {
        let mut db = hits();
        let reader = db.new_role();
        db.run(&format!(
            "CREATE FUNCTION tools.rate() RETURNS integer IMMUTABLE RETURN 2; GRANT SELECT ON hits TO {reader}; RESET search_path;
             CREATE FUNCTION rated() RETURNS integer IMMUTABLE LANGUAGE sql AS 'SELECT tools.rate()';
             CREATE FUNCTION weigh(timestamptz) RETURNS integer IMMUTABLE LANGUAGE sql AS 'SELECT rated()'"
        ));
        db.rollup("r", "SELECT time_bucket('1 hour', at), sum(weigh(at)) FROM hits GROUP BY 1");
        db.run(&format!("SET ROLE {reader}"));
        db.run(crate::routing::EAGER);
        let query = "SELECT sum(weigh(at)) FROM hits";
        assert_eq!(routed_to(&mut db, query), "r");
        db.another().run(&format!("REVOKE {loss} FROM PUBLIC"));
        assert!(harmless(&mut db, query).starts_with("42501"));
    }
}

#[test]
fn an_operator_that_cannot_be_named_is_refused() {
    let mut db = database();
    db.run("CREATE EXTENSION citext; CREATE TABLE t (k citext, v integer); CREATE TABLE d (k citext); INSERT INTO t VALUES ('a', 1), ('A', 2), (NULL, 4); INSERT INTO d VALUES ('a')");
    for (number, (implied, named)) in [
        ("sum(v) FROM t JOIN d USING (k)", "sum(v) FROM t JOIN d ON t.k = d.k"),
        ("sum(v) FROM t NATURAL JOIN d", "sum(v) FROM t, d WHERE t.k IN (d.k, 'b')"),
        ("count(nullif(k, 'a')) FROM t", "count(CASE WHEN k = 'a' THEN NULL ELSE k END) FROM t"),
        (
            "sum(v) FROM t WHERE k IS DISTINCT FROM 'a'",
            "sum(v) FROM t WHERE coalesce(k <> 'a', num_nulls(k, 'a') = 1)",
        ),
        ("sum(CASE k WHEN 'a' THEN v END) FROM t", "sum(CASE WHEN k = 'a' THEN v END) FROM t"),
        (
            "sum(v) FROM t WHERE (v, k) >= (2, 'a')",
            "sum(v) FROM t WHERE v > 2 OR v = 2 AND k >= 'a'",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let create =
            format!("CREATE MATERIALIZED VIEW r WITH (strata.continuous) AS SELECT {implied}");
        db.expect_error(&create, "0A000", "such as citext");
        db.rollup(&format!("r{number}"), &format!("SELECT {named}"));
        db.must_equal(&format!("r{number}"), &format!("SELECT {implied}"));
    }
    db.change("INSERT INTO t VALUES ('A', 8)");
    db.expect_error(
        "SELECT strata.add_column('r2', 'more', 'count(nullif(k, ''b''))')",
        "0A000",
        "NULLIF",
    );
}
