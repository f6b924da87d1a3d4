//! A connection pooler, many rollups and many databases.

use crate::fixtures::*;
use std::process::Stdio;
use strata_server_tests::{
    Session, database_on, empty_database_on, skip, start_server, wait_until,
};

#[test]
fn transaction_pooling_changes_nothing() {
    const PROGRAM: &str = "/usr/sbin/pgbouncer";
    if !std::path::Path::new(PROGRAM).exists() {
        return skip("PgBouncer is not installed");
    }
    let mut db = database_on(&start_server(&[]));
    create_events(&mut db);
    let (folder, name) = (db.server.folder().to_owned(), db.database.clone());
    let settings = format!(
        "[databases]\n{name} = host={0} port=5432 user=postgres\n[pgbouncer]\nunix_socket_dir = {0}\nlisten_port = 6432\n\
         auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n",
        folder.display()
    );
    std::fs::write(folder.join("pgbouncer.ini"), settings).unwrap();
    let mut start = db.server.as_server("/usr/bin/timeout").unwrap();
    let mut pooler = start
        .args(["120", PROGRAM])
        .arg(folder.join("pgbouncer.ini"))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let connect = || {
        postgres::Config::new()
            .host_path(&folder)
            .port(6432)
            .user("postgres")
            .dbname(&name)
            .connect(postgres::NoTls)
    };
    wait_until("PgBouncer", || connect().is_ok());
    let mut pooled = |()| {
        let mut session = db.another();
        session.client = connect().unwrap();
        session.must_equal("hourly", HOURLY);
        session
    };
    let mut clients = [(); 4].map(&mut pooled);
    clients[0].rollup("hourly", HOURLY);
    std::thread::scope(|scope| {
        for (client, key) in clients.iter_mut().zip(["a", "b", "c", "d"]) {
            scope.spawn(move || {
                for day in 1..=8 {
                    client.run(&format!("BEGIN; {}; UPDATE events SET v = {day} WHERE k = '{key}' AND id % 97 = {day}", insert_at(&format!("2024-01-0{day}"), key, 1)));
                    client.check();
                    client.run(if day % 3 == 0 { "ROLLBACK" } else { "COMMIT" });
                    client.run("CALL refresh_continuous_aggregate('hourly')");
                    client.check();
                }
            });
        }
    });
    db.expect(
        "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE state = 'idle'",
        "0",
    );
    // `timeout` passes the signal on.
    strata_server_tests::output(
        std::process::Command::new("sh").args(["-c", &format!("kill {}", pooler.id())]),
    )
    .unwrap();
    pooler.wait().unwrap();
}

#[test]
fn five_hundred_rollups_in_one_database() {
    let mut db = database_on(&start_server(&[
        "strata.refresh_interval = 5s",
        "max_locks_per_transaction = 64",
    ]));
    let query = |table: u32, width: u32| {
        format!(
            "SELECT time_bucket({width}, n) AS bucket, count(*), sum(v) FROM t{table} GROUP BY 1"
        )
    };
    for table in 0..100 {
        db.run(&format!("CREATE TABLE t{table} AS SELECT n, n AS v FROM generate_series(1, 20) AS n; CREATE INDEX ON t{table} (n)"));
        for width in 1..=5 {
            db.run(&format!("CREATE MATERIALIZED VIEW r{table}_{width} WITH (strata.continuous) AS {} WITH NO DATA", query(table, width)));
        }
        db.must_equal(&format!("r{table}_3"), &query(table, 3));
    }
    db.wait_for("SELECT count(last_refresh) FROM strata.rollups", "500");
    (0..100)
        .step_by(10)
        .for_each(|table| db.run(&format!("UPDATE t{table} SET v = 0 WHERE n = 7")));
    db.check();
    db.wait_for("SELECT sum(pending_buckets), count(last_error) FROM strata.rollups", "0|0");
    db.check();
}

#[test]
fn twenty_databases_share_the_workers() {
    let first = database_on(&start_server(&["strata.refresh_interval = 1s"]));
    let (server, template) = (first.server.clone(), first.database.clone());
    let mut admin = {
        let mut first = first;
        create_events(&mut first);
        first.rollup("hourly", HOURLY);
        first.copy_in("postgres")
    };
    let mut copy = |number: u32| -> Session {
        admin.run(&format!("CREATE DATABASE copy_{number} TEMPLATE {template}"));
        let mut db = admin.copy_in(&format!("copy_{number}"));
        db.run(&format!("UPDATE events SET v = 0 WHERE id = {number}"));
        db
    };
    empty_database_on(&server, "");
    for mut db in (1..=20).map(&mut copy).collect::<Vec<_>>() {
        db.wait_for("SELECT pending_buckets FROM strata.rollups", "0");
        db.check();
    }
}
