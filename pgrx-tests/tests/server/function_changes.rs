//! DDL on what a rollup's functions name in their bodies.

use crate::fixtures::*;
use strata_server_tests::Session;

/// A rollup on `f(v)`, whose body follows `setup`.
fn calling(setup: &str, body: &str) -> Session {
    let mut db = events();
    db.run(&format!("CREATE SCHEMA lib; SET search_path = public, lib; {setup}; CREATE FUNCTION f(v integer) RETURNS text IMMUTABLE {body}"));
    db.rollup("r", QUERY);
    db
}

const QUERY: &str = "SELECT time_bucket('1 day', ts), max(f(v)) FROM events GROUP BY 1";
const RATE: &str =
    "CREATE FUNCTION lib.rate(numeric) RETURNS integer IMMUTABLE LANGUAGE sql AS 'SELECT 1'";
const NEW_RATE: &str = "CREATE OR REPLACE FUNCTION lib.rate(numeric) RETURNS integer IMMUTABLE LANGUAGE sql AS 'SELECT 2'";

/// Each change must give the query another answer.
#[track_caller]
fn follows(db: &mut Session, changes: &[&str]) {
    for change in changes {
        let before = db.value("SELECT max(max) FROM r");
        db.run(change);
        // PL/pgSQL keeps its plans through some of these.
        let mut fresh = db.another();
        fresh.run("SET search_path = public, lib");
        fresh.change("SELECT");
        assert_ne!(fresh.value("SELECT max(max) FROM r"), before, "{change}");
    }
}

#[test]
fn a_function_is_followed_however_a_body_calls_it() {
    for body in [
        "LANGUAGE sql AS 'SELECT (v * rate(v))::text'",
        "LANGUAGE sql AS $$ SELECT /* it's /* nested */ */ E'\\'' || $q$'$q$ || \"lib\" . RATE (v) -- it's\n $$",
        "LANGUAGE sql SET search_path = lib AS 'SELECT rate(v)::text'",
        "LANGUAGE sql AS 'SELECT (v::numeric).rate::text'",
        "LANGUAGE plpgsql AS 'DECLARE n integer := middle(v); BEGIN RETURN n; END'",
        "LANGUAGE sql AS 'SELECT (v ### -v)::text'",
        "LANGUAGE sql AS 'SELECT rate::text FROM rates'",
        "RETURN (SELECT rate::text FROM rates)",
        "LANGUAGE plpgsql AS $$ DECLARE n text; BEGIN EXECUTE 'SELECT ra' || 'te(1)' INTO n; RETURN n; END $$",
    ] {
        let setup = format!(
            "{RATE}; CREATE FUNCTION middle(integer, integer DEFAULT 0) RETURNS integer IMMUTABLE LANGUAGE sql AS 'SELECT rate($1)';
             CREATE OPERATOR ### (LEFTARG = integer, RIGHTARG = integer, FUNCTION = middle); CREATE VIEW rates AS SELECT middle(1) AS rate"
        );
        println!("{body}");
        follows(&mut calling(&setup, body), &[NEW_RATE]);
    }
}

#[test]
fn a_name_is_followed_to_whatever_it_comes_to_mean() {
    let mut db = calling(RATE, "LANGUAGE sql AS 'SELECT rate(v)::text'");
    let closer = "CREATE FUNCTION rate(integer) RETURNS integer IMMUTABLE RETURN 5";
    follows(
        &mut db,
        &[
            closer,
            "ALTER FUNCTION rate(integer) RENAME TO fee",
            "ALTER FUNCTION fee RENAME TO rate",
            "CREATE SCHEMA attic; ALTER FUNCTION rate(integer) SET SCHEMA attic",
            closer,
            "DROP FUNCTION public.rate",
        ],
    );
    let mut db =
        calling(RATE, "LANGUAGE sql SET search_path = public AS 'SELECT lib.rate(v)::text'");
    db.run(&format!("CREATE SCHEMA next; {}", NEW_RATE.replace("lib", "next")));
    follows(&mut db, &["ALTER SCHEMA lib RENAME TO old; ALTER SCHEMA next RENAME TO lib"]);
}

#[test]
fn types_views_casts_and_collations_are_followed() {
    let mut db = calling(
        "CREATE TYPE mood AS ENUM ('sad')",
        "LANGUAGE sql AS 'SELECT enum_first(NULL::mood)::text'",
    );
    follows(
        &mut db,
        &[
            "ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'",
            "DROP TYPE mood; CREATE TYPE mood AS ENUM ('calm')",
        ],
    );
    for body in ["LANGUAGE sql AS 'SELECT n::text FROM one'", "RETURN (SELECT n::text FROM one)"] {
        follows(
            &mut calling("CREATE VIEW one AS SELECT 1 AS n", body),
            &["CREATE OR REPLACE VIEW one AS SELECT 2 AS n"],
        );
    }
    let mut db = calling(
        "CREATE TYPE pair AS (a integer, b integer)",
        "LANGUAGE sql AS 'SELECT (v, v)::pair::varchar::text'",
    );
    let show = "CREATE OR REPLACE FUNCTION show(pair) RETURNS varchar IMMUTABLE RETURN";
    follows(
        &mut db,
        &[
            &format!("{show} 'x'; CREATE CAST (pair AS varchar) WITH FUNCTION show"),
            &format!("{show} 'y'"),
            "DROP CAST (pair AS varchar)",
        ],
    );
    let mut db = calling(
        "CREATE COLLATION mine FROM \"C\"",
        "LANGUAGE sql AS $$ SELECT upper('é' COLLATE mine) $$",
    );
    if has_icu(&mut db) {
        follows(&mut db, &["DROP COLLATION mine; CREATE COLLATION mine FROM \"und-x-icu\""]);
    }
}

#[test]
fn text_search_is_followed() {
    let setup = "CREATE TEXT SEARCH DICTIONARY stems (TEMPLATE = snowball, LANGUAGE = english); CREATE TEXT SEARCH CONFIGURATION cfg (COPY = english)";
    let changes = [
        "ALTER TEXT SEARCH CONFIGURATION cfg ALTER MAPPING FOR asciiword WITH stems",
        "ALTER TEXT SEARCH DICTIONARY stems (STOPWORDS = english)",
        "ALTER TEXT SEARCH CONFIGURATION cfg DROP MAPPING FOR asciiword",
    ];
    follows(
        &mut calling(setup, "LANGUAGE sql AS $$ SELECT to_tsvector('cfg', 'the cats')::text $$"),
        &changes,
    );
    for configuration in ["'cfg'", "language"] {
        let mut db = events();
        db.run(&format!("{setup}; ALTER TABLE events ADD language regconfig DEFAULT 'cfg'; UPDATE events SET note = 'the cats'"));
        db.rollup("r", &format!("SELECT time_bucket('1 day', ts), max(to_tsvector({configuration}, note)::text) FROM events GROUP BY 1"));
        follows(&mut db, &changes);
    }
}

#[test]
fn other_ddl_recomputes_nothing() {
    for body in [
        "LANGUAGE sql AS 'SELECT (SELECT rate(v) WHERE v = v)::text AS events'",
        "LANGUAGE plpgsql AS $$ DECLARE n text; BEGIN EXECUTE 'SELECT rate(1)' INTO n; RETURN n; END $$",
    ] {
        let mut db = calling(RATE, body);
        let other = db.new_role();
        for ddl in [
            "CREATE TABLE unrelated (n integer); ALTER TABLE unrelated RENAME TO still; DROP TABLE still",
            "CREATE TEMP TABLE rate (); CREATE FUNCTION pg_temp.rate(integer) RETURNS integer RETURN 1; DROP FUNCTION pg_temp.rate",
            "CREATE INDEX ON events (k); ALTER TABLE events ADD more integer; CREATE VIEW shown AS SELECT 1",
            "COMMENT ON FUNCTION rate IS 'the rate'; GRANT EXECUTE ON FUNCTION rate TO PUBLIC",
            "CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN END'; CREATE OR REPLACE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NULL; END'",
            &format!(
                "CREATE SCHEMA theirs AUTHORIZATION {other}; SET ROLE {other}; CREATE OR REPLACE FUNCTION theirs.rate(integer) RETURNS integer RETURN 3; RESET ROLE"
            ),
        ] {
            db.run(ddl);
            assert_eq!(db.status("r", "pending_buckets"), "0", "{ddl}");
        }
        db.run("CREATE EXTENSION citext; CREATE FUNCTION fee() RETURNS integer RETURN 1; CREATE TEXT SEARCH CONFIGURATION cfg (COPY = english)");
        assert_eq!(db.status("r", "pending_buckets") != "0", body.contains("EXECUTE"));
    }
}

#[test]
fn a_new_rollup_and_ddl_on_a_name_in_its_bodies_wait_for_each_other() {
    let create =
        format!("SET search_path = public, lib; SELECT strata.create_rollup('r', $${QUERY}$$)");
    for ddl in [NEW_RATE, "CREATE FUNCTION public.rate(integer) RETURNS integer IMMUTABLE RETURN 5"]
    {
        for (first, second) in [(ddl, &*create), (&*create, ddl)] {
            let mut db = calling(RATE, "LANGUAGE sql AS 'SELECT rate(v)::text'");
            db.run(&format!("DROP VIEW r; COMMIT; BEGIN; {first}"));
            let waiting = db.another().start_blocked(second);
            db.run("COMMIT");
            waiting.join().unwrap();
            db.check();
        }
    }
}
