//! DDL on sources, lookup tables and rollups works or is refused, and leaves no rollup wrong.

use crate::estate;
use strata_server_tests::{Session, database};

/// An ordinary role owns all but the extension.
fn owned() -> (Session, String) {
    let mut db = database();
    let owner = db.new_role();
    db.run(&format!("GRANT CREATE ON SCHEMA public TO {owner}; SET ROLE {owner}"));
    estate::create(&mut db);
    db.run("RESET ROLE");
    (db, owner)
}

fn assert_works(db: &mut Session) {
    estate::write(db);
    db.check();
    db.run("REFRESH MATERIALIZED VIEW fortnights; REFRESH MATERIALIZED VIEW named; SELECT strata.merge_now('hours')");
    db.check();
}

const LEFT: &str = "SELECT relname FROM pg_class WHERE relnamespace::regnamespace::text = 'strata_internal' AND relname ~ '_\\d'
    UNION ALL SELECT tgname FROM pg_trigger WHERE tgname ~ '^strata' AND tgname <> 'strata_restored'";

#[test]
fn names_schemas_and_owners_can_change() {
    let (mut db, owner) = owned();
    let relations = [
        "events", "events_5", "names", "ticks", "visits", "hours", "hourly", "daily", "named",
        "states",
    ];
    let each = |form: &str| {
        relations.map(|name| format!("ALTER TABLE {};", form.replace('#', name))).concat()
    };
    db.run(&format!(
        "CREATE SCHEMA moved AUTHORIZATION {owner}; {} {}",
        each("# SET SCHEMA moved"),
        each("moved.# RENAME TO \"# 2\"")
    ));
    db.run("ALTER TABLE moved.\"names 2\" RENAME name TO label; ALTER TABLE moved.\"ticks 2\" RENAME n TO at; ALTER SCHEMA moved RENAME TO elsewhere");
    db.run("UPDATE elsewhere.\"names 2\" SET label = 'x'; UPDATE elsewhere.\"ticks 2\" SET at = at + 1; DELETE FROM elsewhere.\"events_5 2\" WHERE k = 'a'");
    db.expect("SELECT count(*) FROM strata.rollups, strata.verify(rollup)", "0");
    db.run(&format!(
        "{} {}",
        each("elsewhere.\"# 2\" SET SCHEMA public"),
        each("\"# 2\" RENAME TO #")
    ));
    db.run("ALTER TABLE names RENAME label TO name; ALTER TABLE ticks RENAME at TO n");
    assert_works(&mut db);

    let heir = db.new_role();
    db.run(&format!("REASSIGN OWNED BY {owner} TO {heir}; DROP OWNED BY {owner}; DROP ROLE {owner}; SET ROLE {heir}"));
    assert_works(&mut db);
    db.run(
        "RESET ROLE; ALTER TABLE events OWNER TO postgres; UPDATE events SET v = 0 WHERE id = 1000",
    );
    db.expect_error("TABLE hourly", "42501", "permission denied for table events");
    db.run(
        "ALTER MATERIALIZED VIEW hourly OWNER TO postgres; ALTER VIEW fortnights OWNER TO postgres",
    );
    assert_works(&mut db);
}

#[test]
fn columns_change_unless_a_rollup_uses_them() {
    let (mut db, _) = owned();
    db.run("ALTER TABLE ticks ALTER v TYPE bigint; ALTER TABLE names ALTER name TYPE varchar");
    db.expect_error("ALTER TABLE visits ALTER v TYPE bigint", "0A000", "cannot alter type");
    for statement in ["ticks DROP v", "names DROP name", "events DROP v"] {
        db.expect_error(&format!("ALTER TABLE {statement}"), "2BP01", "CASCADE");
    }
    db.expect_error("ALTER TABLE hourly DROP n", "0A000", "strata.drop_column");
    db.run("ALTER TABLE ticks ADD extra integer DEFAULT random() * 10; ALTER TABLE ticks ALTER extra TYPE text; ALTER TABLE ticks DROP extra");
    db.run("ALTER TABLE names ADD extra serial; ALTER TABLE events ALTER note TYPE varchar(5); CLUSTER names USING names_pkey");
    db.run("VACUUM FULL");
    db.run("REINDEX SCHEMA strata_internal");
    assert_works(&mut db);
    db.run("SET strata.discard_history = on; ALTER TABLE names DROP name CASCADE; ALTER TABLE events DROP v CASCADE; DROP TABLE hours; DROP FUNCTION present CASCADE");
    db.expect(LEFT, "");
}

#[test]
fn security_invoker_is_refused_where_it_would_lock_readers_out() {
    let (mut db, _) = owned();
    for view in ["hourly", "daily", "states", "hours"] {
        db.expect_error(
            &format!("ALTER VIEW {view} SET (security_invoker)"),
            "0A000",
            "security_invoker",
        );
        db.run(&format!("ALTER VIEW {view} SET (security_invoker = off); CREATE VIEW over_{view} WITH (security_invoker) AS TABLE {view}"));
    }
    assert_works(&mut db);
}

#[test]
fn drop_owned_takes_all_parts() {
    let (mut db, owner) = owned();
    db.run(&format!("DROP OWNED BY {owner}; DROP ROLE {owner}"));
    db.expect(LEFT, "");
    db.expect("SELECT (SELECT count(*) FROM strata.rollups), (SELECT count(*) FROM strata.jobs), (SELECT count(*) FROM strata.feeds)", "0|0|0");
}

#[test]
fn drop_extension_needs_cascade_and_leaves_the_sources() {
    let (mut db, _) = owned();
    db.expect_error("DROP EXTENSION pg_strata", "2BP01", "rollup hourly");
    db.run("BEGIN");
    estate::write(&mut db);
    db.run("DROP EXTENSION pg_strata CASCADE; COMMIT");
    db.expect(LEFT, "");
    estate::write(&mut db);
    db.run("CREATE EXTENSION pg_strata; SELECT strata.create_rollup('again', 'SELECT time_bucket(10, n), k, count(*) FROM ticks GROUP BY 1, 2')");
    db.expect(
        "SELECT sum(count) = (SELECT count(*) FROM (TABLE ticks LIMIT 1e9) AS unrouted) FROM again",
        "t",
    );
}

#[test]
fn a_stranger_can_do_nothing_and_the_owner_cannot_alter_the_parts() {
    let (mut db, owner) = owned();
    let stranger = db.new_role();
    db.run(&format!("REFRESH MATERIALIZED VIEW fortnights; GRANT CREATE ON SCHEMA public TO {stranger}; SET ROLE {stranger}"));
    db.expect("SELECT relname FROM pg_class WHERE relnamespace = 'strata_internal'::regnamespace AND relkind <> 'i' AND relkind <> 'I' AND has_table_privilege(oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')", "");
    for view in ["rollups", "jobs", "job_history", "aggregating_tables", "feeds"] {
        db.expect(&format!("SELECT count(*) FROM strata.{view}"), "0");
    }
    db.expect("SELECT strata_internal.watermark('hourly'), strata_internal.total_bytes('hourly'), strata_internal.count_rows('hours', true)", "||");
    let definition = "'strata_internal.definition_1'::regclass";
    db.run("CREATE TABLE mine (ts timestamptz)");
    for call in [
        "strata.alter_rollup('hourly', '{}')", "strata.add_level('x', 'hourly', '1 day')", "strata.add_state_view('x', 'hourly')",
        "strata.add_column('hourly', 'x', 'min(v)')", "strata.drop_column('hourly', 'n')", "strata.verify('hourly')",
        "strata.expire('events', now())", "strata.expire('hourly', now())", "strata.forget('hourly', 'true')", "strata.forget('hours', 'true')",
        "strata.compress('hourly', now())", "add_retention_policy('events', '1 day')", "remove_retention_policy('events')",
        "add_continuous_aggregate_policy('hourly', NULL, NULL, '1 day')", "set_integer_now_func('ticks', 'present', true)",
        "strata.merge_now('hours')", "strata.add_merged_column('hours', 'x', 'bigint', 'sum')", "strata.drop_feed('by_hour')",
        "strata.create_stream('names')", "strata.create_aggregating_table('names', '{k}')", "strata_internal.recipe(1)",
        &format!("strata_internal.note_row({definition}, 'events'::regclass, now())"),
        &format!("strata_internal.note_insert({definition}, tableoid, now()) FROM pg_am"),
        &format!("strata_internal.note_lookup({definition}, 'events'::regclass, 0, 1, 1, true)"),
        &format!("1; CREATE TRIGGER forged AFTER INSERT ON mine FOR EACH ROW WHEN (strata_internal.note_row({definition}, NEW.tableoid, NEW.ts))
                  EXECUTE FUNCTION strata_internal.never_fires(); INSERT INTO mine VALUES ('2024-01-05')"),
    ] {
        db.expect_error(&format!("SELECT {call}"), "42501", "");
    }
    db.run(&format!("SET ROLE {owner}"));
    for statement in [
        "CREATE INDEX ON strata_internal.late_1 ((tick + 1))",
        "ALTER TABLE strata_internal.late_1 SET UNLOGGED",
        "TRUNCATE strata_internal.storage_1",
        "ALTER SEQUENCE strata_internal.fence_1 RESTART",
        "GRANT SELECT ON strata_internal.recipe_1 TO PUBLIC",
        "CREATE RULE lose AS ON INSERT TO strata_internal.storage_1 DO INSTEAD NOTHING",
    ] {
        db.expect_error(statement, "42501", "");
    }
    assert_eq!(db.status("hourly", "pending_buckets"), "0");
    assert_works(&mut db);
}

#[test]
fn no_code_of_the_owner_runs_as_a_superuser() {
    let (mut db, owner) = owned();
    db.run(&format!(
        "SET ROLE {owner};
         CREATE FUNCTION modest() RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN ASSERT current_user <> 'postgres'; RETURN true; END $$;
         CREATE DOMAIN checked AS integer CHECK (public.modest());
         CREATE VIEW reader AS SELECT k, '{{1}}'::checked[] FROM hours; ALTER VIEW hours ALTER k SET DEFAULT '{{1}}'::checked[]::text;
         CREATE FUNCTION public.count(\"char\") RETURNS boolean RETURN modest(); CREATE FUNCTION public.format(text, name) RETURNS text RETURN modest();
         CREATE FUNCTION trap(integer, integer) RETURNS boolean RETURN modest(); CREATE OPERATOR public.= (FUNCTION = trap, LEFTARG = integer, RIGHTARG = integer);
         SELECT strata.add_column('named', 'guarded', 'count(*) FILTER (WHERE modest() OR v > 0)');
         RESET ROLE; SET search_path = public, pg_catalog"
    ));
    db.run("SELECT strata.drop_column('hours', 'top'), strata.drop_column('named', 'last'); REFRESH MATERIALIZED VIEW named; REFRESH MATERIALIZED VIEW fortnights");
    db.expect("SELECT pg_catalog.count(*) FROM strata.verify('named')", "0");
}
