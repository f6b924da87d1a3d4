//! Streaming standbys and logical replication.

use crate::estate;
use crate::fixtures::*;
use std::sync::Arc;
use strata_server_tests::{Session, database_on, output, place_for_server, start_server};

fn wait_for_replay(primary: &mut Session, standby: &mut Session) {
    let position = primary.value("SELECT txid_current(); SELECT pg_current_wal_flush_lsn()");
    standby.wait_for(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'"), "t");
}

#[test]
fn a_standby_reads_exactly_and_takes_over() {
    let mut primary =
        database_on(&start_server(&["strata.worker = off", "hot_standby_feedback = on"]));
    estate::create(&mut primary);
    let registered = estate::registered(&mut primary);
    let server = place_for_server("STRATA_PG_CONFIG");
    server.create_standby_of(&primary.server).unwrap();
    let mut standby = primary.copy_on(&Arc::new(server), &primary.database);
    standby.run("ALTER SYSTEM SET strata.worker = on");
    standby.run("SELECT pg_reload_conf()");
    for change in [
        "",
        "REFRESH MATERIALIZED VIEW fortnights",
        "DROP TABLE events_3",
        "SELECT strata.compress('hourly', now())",
    ] {
        primary.run(change);
        estate::write(&mut primary);
        wait_for_replay(&mut primary, &mut standby);
        standby.check();
    }
    standby.expect("SELECT count(*) FROM strata.rollups, strata.verify(rollup)", "0");
    standby.expect("SELECT count(rollups), sum(pending_buckets) > 0 FROM strata.rollups", "5|t");
    let daily = "SELECT time_bucket('1 day', ts), count(*) FROM events GROUP BY 1 ORDER BY 1";
    standby.expect(daily, &primary.plain_value(daily));
    standby.expect_error("REFRESH MATERIALIZED VIEW hourly", "25006", "read-only");

    primary.server.stop("immediate").unwrap();
    output(standby.server.as_server("pg_ctl").unwrap().args(["promote", "--wait"])).unwrap();
    estate::wait_until_stored(&mut standby);
    estate::assert_alive(&mut standby, &registered);
}

fn subscribe(subscriber: &mut Session, publisher: &Session) {
    let place = format!(
        "host={} dbname={} user=postgres",
        publisher.server.folder().display(),
        publisher.database
    );
    subscriber
        .run(&format!("CREATE SUBSCRIPTION copied CONNECTION '{place}' PUBLICATION everything"));
}

fn wait_for_copy(publisher: &mut Session, subscriber: &mut Session) {
    const DIGEST: &str = "SELECT count(*), sum(hashtext(events::text)) FROM events";
    subscriber.wait_for(DIGEST, &publisher.value(DIGEST));
    subscriber.check();
    subscriber.wait_for("SELECT sum(pending_buckets) FROM strata.rollups", "0");
    subscriber.check();
}

#[test]
fn a_rollup_on_a_subscriber_stays_exact() {
    let mut publisher = database_on(&start_server(&["wal_level = logical"]));
    let mut subscriber = database_on(&start_server(&[
        "wal_retrieve_retry_interval = 100ms",
        "max_worker_processes = 16",
    ]));
    for db in [&mut publisher, &mut subscriber] {
        create_partitioned_events(db);
        db.run("ALTER TABLE events ADD PRIMARY KEY (id, ts)");
        db.rollup("hourly", HOURLY);
        db.rollup(
            "exact",
            "SELECT time_bucket('1 day', ts), count(DISTINCT v) FROM events GROUP BY 1",
        );
    }
    // The first copy then lands below the watermark.
    subscriber.change("DELETE FROM events");
    publisher.run("CREATE PUBLICATION everything FOR ALL TABLES");
    subscribe(&mut subscriber, &publisher);
    assert!(subscriber.notices().contains("leaves out the tables in strata_internal"));
    wait_for_copy(&mut publisher, &mut subscriber);
    for change in [
        &insert_at("2024-01-02 03:00", "late", 1),
        "UPDATE events SET v = 0, ts = ts + '1 day' WHERE id % 50 = 0 AND ts < '2024-01-09'",
        "DELETE FROM events WHERE k = 'a'",
        "TRUNCATE events_5",
    ] {
        publisher.change(change);
        wait_for_copy(&mut publisher, &mut subscriber);
    }
}

#[test]
fn a_publisher_of_all_tables_keeps_working() {
    let mut db = database_on(&start_server(&["wal_level = logical"]));
    db.run("CREATE PUBLICATION everything FOR ALL TABLES");
    db.run(
        "CREATE FUNCTION identify() RETURNS event_trigger LANGUAGE plpgsql AS $$ DECLARE name text; BEGIN
             FOR name IN SELECT object_identity FROM pg_event_trigger_ddl_commands() WHERE object_type = 'table' AND schema_name = 'public'
             LOOP EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', name); END LOOP; END $$;
         CREATE EVENT TRIGGER identify ON ddl_command_end WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS') EXECUTE FUNCTION identify()",
    );
    db.run(&format!(
        "ALTER DATABASE {} SET strata.expire_published = on; SET strata.expire_published = on",
        db.database
    ));
    estate::create(&mut db);
    let registered = estate::registered(&mut db);
    estate::assert_alive(&mut db, &registered);
    db.run(&format!(
        "{}; {}; SELECT strata.forget('hours', $$k = 'a'$$)",
        expire("events", "2024-01-05 01:30"),
        expire("daily", "2024-01-03")
    ));
    db.run("SELECT strata.drop_feed('by_hour'), remove_retention_policy('events'); DROP TABLE events, ticks, hours CASCADE");
}
