//! The wrappers that run SQL, change roles and settings, and take snapshots and locks.

use super::session::{Session, error_of, session};
use crate::pg::datum::Value;
use crate::pg::lock::{self, Mode};
use crate::pg::sql::{KeptQuery, sql};
use crate::pg::{Oid, memory, relation, role, snapshot, transaction};

/// An empty table with the column `n`, by a name that a fixed `search_path` finds.
fn table(db: &Session) -> String {
    db.run("CREATE TABLE t (n integer)");
    relation::qualified_name(db.oid("regclass", "t")).to_string()
}

fn new_role(db: &Session) -> Oid {
    let name = db.value("SELECT current_schema()");
    db.run(&format!("CREATE ROLE {name}"));
    db.oid("regrole", &name)
}

#[pgrx::pg_schema]
mod tests {
    use super::*;
    use pgrx::pg_test;

    #[pg_test]
    fn parameters_are_bound_and_rows_counted() {
        let table = table(&session());
        let insert =
            format!("INSERT INTO {table} SELECT generate_series(1, $1) UNION ALL SELECT $2");
        assert_eq!(sql(&insert).bind(3).bind(None::<i32>).run(), 4);
        let rows = sql(&format!("TABLE {table} ORDER BY 1")).rows(|row| row.optional::<i32>(0));
        assert_eq!(rows, [Some(1), Some(2), Some(3), None]);
        assert_eq!(
            sql(&format!("SELECT n FROM {table} WHERE n > $1")).bind(3).value::<i32>(),
            None
        );
    }

    #[pg_test]
    fn our_statements_ignore_the_session_s_search_path() {
        let db = session();
        db.run(
            "CREATE FUNCTION length(text) RETURNS integer RETURN -1;
             SELECT set_config('search_path', current_schema() || ', pg_catalog', true)",
        );
        assert_eq!(sql("SELECT length(text 'abc')").value(), Some(3));
        db.expect("SELECT length(text 'abc')", "-1");
    }

    #[pg_test]
    fn a_statement_by_a_role_has_its_rights_and_cannot_leave_it() {
        let db = session();
        let (table, stranger, before) = (table(&db), new_role(&db), role::current());
        assert_eq!(sql("SELECT current_user").by(stranger).value(), role::name(stranger));
        for statement in
            [&*format!("TABLE {table}"), "RESET ROLE", "CREATE TEMP TABLE left_behind ()"]
        {
            let error = error_of(|| sql(statement).by(stranger).run());
            assert!(error.starts_with("42501"), "{statement}: {error}");
            assert_eq!(role::current(), before);
        }
    }

    #[pg_test]
    fn settings_come_back_after_work_and_after_an_error() {
        let db = session();
        db.run("SET work_mem = '5MB'");
        role::with_settings(&[("work_mem", "7MB")], || db.expect("SHOW work_mem", "7MB"));
        db.expect("SHOW work_mem", "5MB");
        let error =
            error_of(|| role::with_settings(&[("work_mem", "7MB")], || db.run("SELECT 1 / 0")));
        assert!(error.starts_with("22012"), "{error}");
        db.expect("SHOW work_mem", "5MB");
    }

    #[pg_test]
    fn a_failed_attempt_is_rolled_back_and_a_good_one_kept() {
        let db = session();
        table(&db);
        let failure = transaction::attempt(|| db.run("INSERT INTO t VALUES (1); SELECT 1 / 0"))
            .err()
            .unwrap();
        assert!(failure.is_about_data() && !failure.is_cancel());
        assert_eq!(failure.message(), "division by zero");
        assert!(transaction::attempt(|| db.run("INSERT INTO t VALUES (2)")).is_ok());
        db.expect("TABLE t", "2");
    }

    #[pg_test]
    fn a_hint_goes_only_on_the_errors_that_it_is_for() {
        let db = session();
        let hinted = |query| {
            error_of(|| {
                transaction::with_hint(
                    |failure| failure.is_about_data(),
                    "Mend it.",
                    || db.run(query),
                )
            })
        };
        assert_eq!(hinted("SELECT 1 / 0"), "22012 division by zero Mend it.");
        assert_eq!(hinted("TABLE nothing"), "42P01 relation \"nothing\" does not exist");
    }

    #[pg_test]
    fn a_snapshot_sees_later_writes_of_its_transaction_only_when_asked() {
        let db = session();
        let query = format!("SELECT count(*) FROM {}", table(&db));
        let count =
            |snapshot: &_| sql(&query).at(snapshot).rows_as_of_snapshot(|row| row.get::<i64>(0));
        snapshot::with_latest(|before| {
            db.run("INSERT INTO t VALUES (1)");
            assert_eq!(count(before), [0]);
            assert_eq!(
                before.with_own_writes(|after| sql(&query)
                    .at(after)
                    .rows_as_of_snapshot(|row| row.get::<i64>(0))),
                [1]
            );
        });
    }

    #[pg_test]
    fn a_kept_query_follows_its_text_and_its_table() {
        let db = session();
        let (table, kept) = (table(&db), KeptQuery::default());
        let read = |output: &str| {
            snapshot::with_latest(|snapshot| {
                kept.rows(format!("SELECT {output} FROM {table}"), role::SYSTEM, snapshot, |row| {
                    row.get::<String>(0)
                })
            })
        };
        db.run("INSERT INTO t VALUES (1)");
        assert_eq!(read("n"), ["1"]);
        db.run("DROP TABLE t; CREATE TABLE t AS SELECT 2.5 AS n");
        assert_eq!(read("n"), ["2.5"]);
        assert_eq!(read("-n"), ["-2.5"]);
    }

    #[pg_test]
    fn a_tree_s_lock_is_on_every_partition() {
        let db = session();
        db.run(
            "CREATE TABLE root (n integer) PARTITION BY LIST (n); CREATE TABLE branch PARTITION OF root DEFAULT PARTITION BY LIST (n);
             CREATE TABLE leaf PARTITION OF branch DEFAULT; CREATE TABLE other ()",
        );
        lock::tree(db.oid("regclass", "root"), Mode::ShareRowExclusive);
        db.expect("SELECT relation::regclass::text FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'ShareRowExclusiveLock' ORDER BY 1", "branch\nleaf\nroot");
    }

    #[pg_test]
    fn scratch_memory_is_freed() {
        let db = session();
        let holds_much = "SELECT sum(total_bytes) > 50e6 FROM pg_backend_memory_contexts";
        memory::scratch(|| {
            Value::of(vec![0_u8; 60_000_000]);
            db.expect(holds_much, "t");
        });
        db.expect(holds_much, "f");
    }
}
