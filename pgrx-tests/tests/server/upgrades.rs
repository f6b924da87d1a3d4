//! New versions of PostgreSQL and of the extension.

use crate::estate;
use crate::fixtures::*;
use std::process::Command;
use std::sync::Arc;
use strata_server_tests::{
    Session, assert_objects_as_new, database_on, output, place_for_server, skip, upgrade,
    with_common,
};

#[test]
fn pg_upgrade_carries_everything() {
    if std::env::var_os("STRATA_OLDER_PG_CONFIG").is_none() {
        return skip("it needs an older PostgreSQL too, as in `cargo xtask test --pg 15,18`");
    }
    let (old, new) =
        (place_for_server("STRATA_OLDER_PG_CONFIG"), place_for_server("STRATA_PG_CONFIG"));
    old.create(&with_common(&["strata.worker = off"])).unwrap();
    new.initialize(&with_common(&[])).unwrap();
    let (old, new) = (Arc::new(old), Arc::new(new));
    let mut db = database_on(&old);
    estate::create(&mut db);
    let registered = estate::registered(&mut db);
    // 15.20 gives columns an option that releases of other branches from before it refuse.
    db.run("UPDATE pg_attribute SET attoptions = NULL WHERE attoptions::text ~ 'pg_attver'");
    old.stop("fast").unwrap();
    let mut upgrade = new.as_server("pg_upgrade").unwrap();
    upgrade.current_dir(new.folder()).args(["--no-sync", "--username=postgres"]);
    upgrade.arg("-b").arg(old.programs()).arg("-d").arg(old.data()).arg("-D").arg(new.data());
    if let Err(error) = output(&mut upgrade) {
        let logs = output(
            Command::new("sh")
                .args(["-c", "grep -A 3 error: pg_upgrade_output.d/*/log/pg_upgrade_dump_*"])
                .current_dir(new.data()),
        );
        panic!("{error}\n{logs:?}");
    }
    new.start().unwrap();
    estate::assert_alive(&mut db.copy_on(&new, &db.database), &registered);
}

const UPDATE: &str = "ALTER EXTENSION pg_strata UPDATE";

/// The estate under the release, and what it has registered.
fn released_estate() -> Option<(Session, String)> {
    let mut db = upgrade::released_database()?;
    estate::create(&mut db);
    db.check();
    db.expect("SELECT sum(pending_buckets) > 0, count(horizon) > 0, sum(compressed_rows) > 0 FROM strata.rollups", "t|t|t");
    db.expect("SELECT sum(pending_rows) > 0 FROM strata.aggregating_tables", "t");
    let registered = estate::registered(&mut db);
    Some((db, registered))
}

/// It is exact with the release's changes pending and once they are stored, and what it has can change and go.
fn assert_usable(db: &mut Session, registered: &str) {
    assert_eq!(upgrade::version(db), env!("CARGO_PKG_VERSION"));
    db.check();
    upgrade::start_worker(db);
    estate::assert_alive(db, registered);
    level(db, "monthly", "daily", "'1 month'", &archived("monthly", "1 month"));
    db.rollup("newer", "SELECT time_bucket(10, n), k, sum(v) FROM ticks GROUP BY 1, 2");
    db.run(&format!(
        "{}; SELECT strata.compress('hourly', now())",
        expire("events", "2024-01-05 06:10")
    ));
    estate::write(db);
    force(db, "hourly");
    db.run("DROP TABLE events, ticks, hours CASCADE");
    db.expect("SELECT relname FROM pg_class WHERE relnamespace = 'strata_internal'::regnamespace AND relname ~ '_\\d'", "");
}

#[test]
fn an_update_gives_the_objects_of_a_new_installation() {
    let Some((old, _)) = released_estate() else { return };
    let mut db = upgrade::restart_with_new_files(&old);
    db.run(UPDATE);
    assert_objects_as_new(&mut db);
}

/// Runs `writes` on the new library before the update, with the worker on as it is by default.
fn write_before_the_update(writes: &[&str]) {
    let Some((old, registered)) = released_estate() else { return };
    let mut writer = upgrade::restart_with_new_files(&old);
    upgrade::start_worker(&mut writer);
    for write in writes {
        writer.run(write);
    }
    let by_day =
        "SELECT time_bucket('1 day', ts), count(*), sum(v) FROM events GROUP BY 1 ORDER BY 1";
    let expected = writer.plain_value(by_day);
    writer.expect(by_day, &expected);
    assert_ne!(upgrade::version(&mut writer), env!("CARGO_PKG_VERSION"));
    // The writer stays connected, with whatever it has cached of the old catalog.
    writer.another().run(UPDATE);
    assert_usable(&mut writer, &registered);
}

#[test]
fn no_row_is_missed_between_the_restart_and_the_update() {
    write_before_the_update(&[
        &insert_at("2024-03-01", "new", 1),
        &insert_at("2024-01-06 05:00", "late", 2),
        &insert_at("2024-01-01 05:00", "expired", 3),
        "INSERT INTO events (ts, k, v) SELECT ts, 'many', v FROM events WHERE id % 3 = 0",
        "INSERT INTO events_7 (id, ts, k, v) VALUES (-1, '2024-01-07 01:00', 'direct', 4), (-2, '2024-01-07 02:00', NULL, NULL)",
        "UPDATE events SET v = 99 WHERE id = 700",
        "UPDATE events SET ts = '2024-01-09 09:00' WHERE id = 500",
        "DELETE FROM events WHERE id IN (440, 1100)",
        "BEGIN ISOLATION LEVEL REPEATABLE READ; DELETE FROM events WHERE id = 1300; SAVEPOINT here; DELETE FROM events; ROLLBACK TO here; COMMIT",
        "BEGIN; DELETE FROM events WHERE id = 1400; PREPARE TRANSACTION 'between'",
        "COMMIT PREPARED 'between'",
        "UPDATE names SET name = 'Other' WHERE k = 'b'; INSERT INTO names VALUES ('c', 'Gamma')",
        "INSERT INTO ticks VALUES (150, 'c', 0.5); DELETE FROM ticks WHERE n = 297",
        "INSERT INTO visits VALUES ('2024-01-06 06:00', 'fed', 5), ('2024-01-05', 'a', 6)",
        // A row goes straight into the aggregating table. The UPDATE, which feeds ignore, tells the oracle of it.
        "INSERT INTO visits VALUES ('2024-04-01', 'direct', NULL);
         INSERT INTO hours (bucket, k, n, total, top, kinds) SELECT '2024-04-01', 'direct', 0, 7, 7, uniq_state(7);
         UPDATE visits SET v = 7 WHERE k = 'direct'",
    ]);
}

#[test]
fn no_truncation_is_missed_between_the_restart_and_the_update() {
    write_before_the_update(&[
        "DELETE FROM archive WHERE id IN (SELECT id FROM events_8); TRUNCATE events_8",
        &insert_at("2024-01-08 08:00", "after", 1),
        "TRUNCATE ticks; INSERT INTO ticks VALUES (250, 'a', 2)",
        "TRUNCATE visits, hours; INSERT INTO visits VALUES ('2024-01-05', 'a', 6)",
    ]);
}

#[test]
fn the_release_s_dump_restores() {
    let Some((old, registered)) = released_estate() else { return };
    let mut db = upgrade::restore(&old, &[]);
    assert_objects_as_new(&mut db);
    assert_usable(&mut db, &registered);
}

#[test]
fn the_release_s_schema_restores_empty_and_works() {
    let Some((old, registered)) = released_estate() else { return };
    let mut db = upgrade::restore(&old, &["--schema-only"]);
    db.run(&format!("{FILL}; INSERT INTO names VALUES ('b', 'Beta')"));
    assert_usable(&mut db, &registered);
}

#[test]
fn history_of_every_kind_of_state_keeps_its_values() {
    const QUERY: &str = "SELECT time_bucket('1 day', ts), k, count(v), sum(v), min(v), avg(v), round(stddev(v), 9), uniq(v), uniq_exact(v), quantile(v, 0.5),
        first(v, id), last(v, id), arg_max(id, v * 10000 + id), ohlc(ts, v, 1) FROM events GROUP BY 1, 2";
    let set_up = |db: &mut Session| {
        create_events(db);
        create_archive(db);
        db.rollup("daily", QUERY);
        db.must_equal("daily", &QUERY.replace("events", "archive"));
        db.run(&format!(
            "{}; SELECT strata.compress('daily', now())",
            expire("events", "2024-01-06 12:05")
        ));
        db.run(&insert_at("2024-01-02 03:04", "a", 77));
        db.check();
    };
    upgrade::by_each_path(set_up, |db| {
        db.check();
        db.change(&format!(
            "{}; DELETE FROM events WHERE id = 800",
            insert_at("2024-01-03 03:04", "b", 88)
        ));
        force(db, "daily");
    });
}

#[test]
fn first_and_last_get_their_null_values_above_the_horizon() {
    const QUERY: &str = "SELECT time_bucket('1 day', ts) AS bucket, first(v, id), last(v, id), arg_max(v, id) FROM events GROUP BY 1";
    let set_up = |db: &mut Session| {
        create_events(db);
        db.run("UPDATE events SET v = NULL WHERE ts::time IN ('00:00', '23:50')");
        db.rollup("daily", QUERY);
        db.rollup("whole", &QUERY.replace("arg_max(v, id)", "count(DISTINCT v)"));
        db.run("SELECT strata.add_level('weekly', 'daily', '7 days'), strata.add_state_view('states', 'daily')");
        db.run(&format!(
            "{}; SELECT strata.compress('daily', now())",
            expire("events", "2024-01-03")
        ));
        db.run("CREATE VIEW report AS TABLE daily; CREATE TABLE kept AS SELECT * FROM daily WHERE bucket < '2024-01-03'");
        db.expect("SELECT count(first), count(last) FROM daily", "10|10");
    };
    upgrade::by_each_path(set_up, |db| {
        db.forget_oracle("whole");
        db.must_equal("daily", &format!("TABLE kept UNION ALL {QUERY}"));
        for step in ["", "REFRESH MATERIALIZED VIEW daily; REFRESH MATERIALIZED VIEW whole"] {
            db.run(step);
            db.check();
            for rollup in ["report", "whole"] {
                db.expect(
                    &format!("SELECT count(first), count(last), count(*) FROM {rollup}"),
                    "2|2|10",
                );
            }
            db.expect("SELECT count(first), count(last) FROM weekly", "1|0");
        }
        db.expect("SELECT last_value(last, 0) FROM states ORDER BY bucket LIMIT 1", "43");
        assert_objects_as_new(db);
        db.run("SET strata.discard_history = on; DROP VIEW daily CASCADE");
    });
}

#[test]
fn what_was_stored_under_another_search_path_is_computed_again() {
    const QUERY: &str =
        "SELECT time_bucket('1 day', ts), count(*) FILTER (WHERE is_a(k)) FROM events GROUP BY 1";
    let set_up = |db: &mut Session| {
        create_events(db);
        db.run(
            "CREATE EXTENSION citext;
             CREATE FUNCTION is_a(text) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN $1::public.citext = 'A'; END $$",
        );
        db.rollup("daily", QUERY);
        db.expect("SELECT sum(count) FROM daily", "0");
    };
    upgrade::by_each_path(set_up, |db| db.change(""));
}

#[test]
fn a_stacked_rollup_gets_back_the_buckets_whose_rows_are_there() {
    for expired in [None, Some("2024-01-03")] {
        let set_up = |db: &mut Session| {
            stack_on_cut(db);
            expired.into_iter().for_each(|cut| db.run(&expire("events", cut)));
            // The release ignores it.
            db.run(&insert_at("2024-01-08 03:00", "a", 1000));
        };
        upgrade::by_each_path(set_up, |db| {
            db.change("");
            db.change("DELETE FROM events WHERE id BETWEEN 1010 AND 1020");
            assert_eq!(
                db.status("daily", "horizon IS NULL"),
                if expired.is_some() { "f" } else { "t" }
            );
            force(db, "daily");
        });
    }
}

#[test]
fn nothing_is_stored_or_lost_before_the_update() {
    let Some((old, registered)) = released_estate() else { return };
    let mut db = upgrade::restart_with_new_files(&old);
    for command in
        ["REFRESH MATERIALIZED VIEW hourly", "DROP TABLE events_6", &expire("events", "2024-01-07")]
    {
        db.expect_error(command, "55000", UPDATE);
    }
    db.check();
    db.run(UPDATE);
    assert_usable(&mut db, &registered);
}

#[test]
fn a_released_rollup_subtracts_once_it_is_updated() {
    let set_up = |db: &mut Session| {
        create_events(db);
        create_ladder(db);
        db.run(&format!(
            "{}; {}",
            expire("events", "2024-01-03 12:30"),
            insert_at("2024-01-02", "a", 1)
        ));
    };
    upgrade::by_each_path(set_up, |db| {
        db.change("");
        db.run("UPDATE events SET v = 99 WHERE id = 700");
        db.check();
        assert_eq!(refresh_cost(db, "hourly"), "2|3");
        db.check();
    });
}
