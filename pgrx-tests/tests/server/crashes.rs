//! The server is killed in the middle of changes to history.

use crate::fixtures::*;
use strata_server_tests::{Session, database_on, start_server};

fn crash(db: &Session) -> Session {
    db.server.stop("immediate").unwrap();
    db.server.start().unwrap();
    db.another()
}

#[test]
fn each_change_is_undone_whole_and_can_be_made_again() {
    let mut db = database_on(&start_server(&["strata.worker = off", "strata.batch_rows = 20"]));
    create_partitioned_events(&mut db);
    create_ladder(&mut db);
    db.run("SELECT strata.add_column('hourly', 'parity', 'v % 2')");
    db.rollup("by_key", "SELECT k, sum(v), max(v) FROM events GROUP BY 1");
    db.must_equal("by_key", "SELECT k, sum(v), max(v) FROM archive GROUP BY 1");
    for (name, width) in [("hourly", "1 hour"), ("daily", "1 day"), ("weekly", "7 days")] {
        let regrouped =
            format!("(SELECT bucket, k, sum(n), sum(total), max(top) FROM {name} GROUP BY 1, 2)");
        db.forget_oracle(name);
        db.must_equal(&regrouped, &archived(name, width));
    }
    // Each obstacle holds a lock that the change needs only after it has done most of its work.
    let writer = "LOCK events IN ROW EXCLUSIVE MODE";
    for (obstacle, change) in [
        (
            "SELECT FROM events WHERE ts = '2024-01-02 12:00' FOR UPDATE",
            expire("events", "2024-01-02 12:25"),
        ),
        ("LOCK events_3 IN ACCESS SHARE MODE", expire("events", "2024-01-04 12:25")),
        ("LOCK events_4 IN ACCESS SHARE MODE", "DROP TABLE events_4".into()),
        ("TABLE daily", "SELECT strata.compress('daily', now())".into()),
        (writer, "SELECT strata.add_column('hourly', 'least', 'min(id)')".into()),
        (writer, "SELECT strata.drop_column('hourly', 'parity')".into()),
        ("TABLE hourly", expire("hourly", "2024-06-01")),
    ] {
        db.run(&format!(
            "{}; UPDATE events SET v = v + 1 WHERE k = 'a'",
            insert_at("2024-01-01 03:00", "b", 1)
        ));
        db.run(&format!("BEGIN; {obstacle}"));
        let (mut victim, statement) = (db.another(), change.clone());
        let running = std::thread::spawn(move || victim.client.simple_query(&statement).is_err());
        db.wait_for("SELECT count(*) FROM pg_locks WHERE NOT granted", "1");
        db = crash(&db);
        assert!(running.join().unwrap(), "{change}");
        db.check();
        db.run(&change);
        db.check();
        db = crash(&db);
        db.run("REFRESH MATERIALIZED VIEW hourly");
        db.check();
    }
}

#[test]
fn a_policy_goes_on_from_its_last_batch() {
    let mut db = database_on(&start_server(&["strata.batch_rows = 20"]));
    create_events(&mut db);
    create_ladder(&mut db);
    db.run("SELECT add_retention_policy('events', '1 day'); CALL add_columnstore_policy('hourly', '1 day')");
    for left in [1300, 900, 500, 0] {
        db.wait_for(&format!("SELECT count(*) <= {left} FROM events"), "t");
        db = crash(&db);
        db.check();
    }
    db.expect("SELECT sum(n) FROM weekly", "1440");
}
