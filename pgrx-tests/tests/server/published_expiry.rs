//! A publisher's expiry is expiry on its subscribers too, or is refused.

use crate::fixtures::*;
use std::sync::{Arc, LazyLock};
use strata_server_tests::{Server, Session, database_on, start_server, unique, wait_until};

const MARKED: &str = "CREATE PUBLICATION changes FOR TABLE events, strata.expiring";
const EXACT: &str =
    "SELECT time_bucket('1 day', ts), k, count(DISTINCT v) FROM events GROUP BY 1, 2";

fn node(create: fn(&mut Session)) -> Session {
    static SERVER: LazyLock<Arc<Server>> = LazyLock::new(|| {
        start_server(&[
            "wal_level = logical",
            "wal_retrieve_retry_interval = 100ms",
            "max_worker_processes = 48",
            "max_logical_replication_workers = 32",
            "max_replication_slots = 32",
            "max_wal_senders = 32",
            "logical_decoding_work_mem = 64kB",
            "strata.worker = off",
        ])
    });
    let mut db = database_on(&SERVER);
    create(&mut db);
    db.run("ALTER TABLE events ADD PRIMARY KEY (id, ts); CREATE TABLE archive AS TABLE events");
    db.rollup("hourly", HOURLY);
    db.must_equal("hourly", &archived("hourly", "1 hour"));
    level(&mut db, "weekly", "hourly", "'7 days'", &archived("weekly", "7 days"));
    db
}

/// Both have the same rows already.
fn subscribe(subscriber: &mut Session, publisher: &mut Session, publication: &str) {
    let (name, folder) = (unique("subscription"), publisher.server.folder().display().to_string());
    publisher.run(&format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"));
    subscriber.run(&format!(
        "CREATE SUBSCRIPTION {name} CONNECTION 'host={folder} dbname={} user=postgres' PUBLICATION {publication}
         WITH (create_slot = false, copy_data = false)",
        publisher.database
    ));
}

fn wait_for_copy(publisher: &mut Session, subscriber: &mut Session) {
    const DIGEST: &str = "SELECT count(*), sum(hashtext(events::text)) FROM events";
    subscriber.wait_for(DIGEST, &publisher.value(DIGEST));
}

#[test]
fn it_is_refused_until_the_user_has_chosen() {
    let mut db = node(create_events);
    let (expiry, policy) =
        (expire("events", "2024-01-03"), "SELECT add_retention_policy('events', interval '1 day')");
    for (tables, step) in [
        ("TABLE events", "ALTER PUBLICATION changes ADD TABLE strata.expiring"),
        ("TABLES IN SCHEMA public", "ALTER PUBLICATION changes ADD TABLE strata.expiring"),
        ("ALL TABLES", "in place of ALL TABLES"),
    ] {
        for statement in [&*expiry, policy] {
            db.expect_error(
                &format!("CREATE PUBLICATION changes FOR {tables}; {statement}"),
                "55000",
                step,
            );
        }
    }
    db.run("CREATE PUBLICATION changes FOR TABLE events WITH (publish = 'insert')");
    db.change(&expiry);
    db.run("ALTER PUBLICATION changes SET (publish = 'insert, delete'); SET strata.expire_published = on");
    db.change(&expire("events", "2024-01-04"));
    db.expect("SELECT min(ts)::date FROM events", "2024-01-04");
}

#[test]
fn subscribers_keep_their_history_down_a_chain() {
    for create in [create_events, create_partitioned_events] {
        let [mut first, mut second, mut third] = [(); 3].map(|_| node(create));
        third.rollup("exact", EXACT);
        third.must_equal("exact", &EXACT.replace("events", "archive"));
        first.run(MARKED);
        second.run(MARKED);
        subscribe(&mut second, &mut first, "changes");
        subscribe(&mut third, &mut second, "changes");
        first.run("SET strata.batch_rows = 100");
        for (change, cut) in [
            ("DELETE FROM events WHERE id = 5", "2024-01-03 05:30"),
            (
                "UPDATE events SET v = 0 WHERE ts BETWEEN '2024-01-04' AND '2024-01-06'",
                "2024-01-05",
            ),
        ] {
            // In one transaction, so that the delete after the marks is seen to be a plain one.
            let later = "DELETE FROM events WHERE id = (SELECT max(id) FROM events)";
            first.run(&format!("{change}; {}; {later}", expire("events", cut)));
            wait_for_copy(&mut first, &mut third);
            for db in [&mut first, &mut second, &mut third] {
                db.run(&format!("{change}; {later}").replace("events", "archive"));
                db.change("");
                db.expect("TABLE strata.expiring", "");
                db.expect("SELECT sum(ignored_rows) FROM strata.rollups", "0");
            }
        }
    }
}

#[test]
fn a_subscriber_that_gets_no_deletes_keeps_its_rows() {
    let [mut publisher, mut subscriber] = [(); 2].map(|_| node(create_events));
    publisher.run(&format!("{MARKED}; CREATE PUBLICATION inserts FOR TABLE events, strata.expiring WITH (publish = 'insert')"));
    subscribe(&mut subscriber, &mut publisher, "inserts");
    publisher.run(&format!(
        "{}; {}",
        expire("events", "2024-01-03"),
        expire("events", "2024-01-04")
    ));
    publisher.run(&insert_at("2024-02-01", "new", 1));
    subscriber.wait_for("SELECT count(*) FROM events", "1441");
    subscriber.run("INSERT INTO archive SELECT * FROM events WHERE k = 'new'");
    force(&mut subscriber, "hourly");
}

#[test]
fn one_publisher_does_not_remove_anothers_rows() {
    let [mut one, mut other, mut subscriber] = [(); 3].map(|_| node(create_events));
    for publisher in [&mut one, &mut other] {
        publisher.run(MARKED);
        subscribe(&mut subscriber, publisher, "changes");
    }
    other.run("INSERT INTO events (id, ts, k) VALUES (0, '2024-01-02', 'other')");
    subscriber.wait_for("SELECT count(*) FROM events", "1441");
    subscriber.run("INSERT INTO archive SELECT * FROM events WHERE id = 0");
    one.run(&format!("{}; {}", expire("events", "2024-01-03"), insert_at("2024-02-01", "new", 1)));
    const HINT: &str = "SELECT strata.expire('public.events', '2024-01-03 00:00:00+00')";
    wait_until("the refusal", || subscriber.server.log().contains(HINT));
    subscriber.expect("SELECT count(*) FROM events", "1441");
    subscriber.run(HINT);
    subscriber.wait_for("SELECT count(*) FROM events WHERE k = 'new'", "1");
    subscriber.run("INSERT INTO archive SELECT * FROM events WHERE k = 'new'");
    subscriber.change("");
}

#[test]
fn a_policy_drops_partitions_and_leaves_the_rest() {
    let mut db = database_on(&start_server(&["wal_level = logical"]));
    create_partitioned_events(&mut db);
    create_ladder(&mut db);
    db.run("CREATE PUBLICATION changes FOR TABLE events");
    db.run("SELECT add_retention_policy('events', now() - '2024-01-03 12:00')");
    db.wait_for("SELECT min(ts) FROM events", "2024-01-03 00:00:00+00");
    db.wait_for(
        "SELECT next_run > now(), failures FROM strata.jobs WHERE kind = 'retention'",
        "t|0",
    );
    db.check();
}
