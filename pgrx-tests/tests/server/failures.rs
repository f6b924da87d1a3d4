//! Kills under load, a full disk, and no free worker slot.
//!
//! `STRATA_KILLS=100` makes the long run.

use crate::estate;
use crate::fixtures::*;
use crate::random::setting;
use fastrand::Rng;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use strata_server_tests::{
    Server, Session, database_on, empty_database_on, output, skip, start_server, wait_until,
};

fn statement(rng: &mut Rng) -> String {
    let time = format!("timestamptz '2024-01-01' + interval '{} minutes'", rng.u32(..20_000));
    match rng.u8(..14) {
        0..=3 => format!(
            "INSERT INTO events (ts, k, v) SELECT {time} + n * interval '7 minutes', chr(97 + n % 3), n FROM generate_series(1, 20) AS n"
        ),
        4..=5 => {
            format!("UPDATE events SET v = v + 1 WHERE ts BETWEEN {time} AND {time} + '1 hour'")
        }
        6..=8 => format!("DELETE FROM events WHERE ts BETWEEN {time} AND {time} + '3 hours'"),
        9..=10 => format!(
            "INSERT INTO visits VALUES ({time}, 'a', 1); INSERT INTO ticks VALUES ({}, 'a', 1)",
            rng.u32(..1000)
        ),
        11 => "REFRESH MATERIALIZED VIEW fortnights".into(),
        12 => "SELECT strata.compress('daily', now())".into(),
        _ => expire("events", "2024-01-04 12:25"),
    }
}

fn kill(server: &Server, rng: &mut Rng) {
    let Ok(mut client) = server.connect("postgres") else { return };
    let (signal, victims) = match rng.u8(..5) {
        0 => {
            server.stop("immediate").unwrap();
            return server.start().unwrap();
        }
        1 => ("-KILL", "client backend"),
        2 => ("-TERM", "pg_strata %"),
        _ => ("-KILL", "pg_strata worker"),
    };
    const FIND: &str = "SELECT pid FROM pg_stat_activity WHERE backend_type LIKE $1 AND pid <> pg_backend_pid() ORDER BY random() LIMIT 1";
    // A worker may have ended by itself when the signal comes, so SIGKILL is sent until the server restarts.
    wait_until("a victim", || {
        let Ok(found) = client.query_opt(FIND, &[&victims]) else { return true };
        let send = |row: postgres::Row| {
            output(
                Command::new("sh").args(["-c", &format!("kill {signal} {}", row.get::<_, i32>(0))]),
            )
        };
        found.map(send).is_some_and(|sent| sent.is_ok()) && signal == "-TERM"
    });
}

#[test]
fn kills_at_random_moments_lose_nothing() {
    let mut db = database_on(&start_server(&[
        "strata.batch_rows = 100",
        "strata.refresh_interval = 10ms",
        "deadlock_timeout = 100ms",
    ]));
    estate::create(&mut db);
    db.run("ALTER TABLE ticks DISABLE ROW LEVEL SECURITY");
    let (registered, seed) = (estate::registered(&mut db), setting("STRATA_SEED", 1));
    let (server, name, is_over, committed) =
        (&*db.server, &db.database, AtomicBool::new(false), AtomicU32::new(0));
    std::thread::scope(|scope| {
        for writer in 1..=2 {
            let (is_over, committed, mut rng) =
                (&is_over, &committed, Rng::with_seed(seed * 10 + writer));
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    std::thread::sleep(Duration::from_millis(20));
                    let Ok(mut client) = server.connect(name) else { continue };
                    while !is_over.load(Relaxed)
                        && client.batch_execute(&statement(&mut rng)).is_ok()
                    {
                        committed.fetch_add(1, Relaxed);
                    }
                }
            });
        }
        let killer = scope.spawn(|| {
            let mut rng = Rng::with_seed(seed);
            for _ in 0..setting("STRATA_KILLS", 5) {
                let before = committed.load(Relaxed);
                wait_until("writes", || committed.load(Relaxed) > before + 5);
                std::thread::sleep(Duration::from_millis(rng.u64(..400)));
                kill(server, &mut rng);
            }
            wait_until("the server", || server.connect(name).is_ok());
        });
        let outcome = killer.join();
        is_over.store(true, Relaxed);
        outcome.unwrap();
    });
    let mut db = db.another();
    db.expect("SELECT count(*) FROM strata.rollups, strata.verify(rollup)", "0");
    estate::assert_alive(&mut db, &registered);
    assert!(!db.server.log().contains("signal 11") && !db.server.log().contains("signal 6"));
}

struct Mounted(std::path::PathBuf);

impl Drop for Mounted {
    fn drop(&mut self) {
        output(Command::new("umount").arg("--lazy").arg(&self.0)).ok();
    }
}

#[test]
fn a_full_disk_fails_refreshes_until_there_is_room() {
    let server = start_server(&[]);
    let disk = server.folder().join("disk");
    strata_devserver::fresh_private_folder(&disk).unwrap();
    let owner = std::os::unix::fs::MetadataExt::uid(&disk.metadata().unwrap());
    let options = format!("size=32m,mode=700,uid={owner}");
    if output(Command::new("mount").args(["-t", "tmpfs", "-o", &options, "tmpfs"]).arg(&disk))
        .is_err()
    {
        return skip("it needs the right to mount a small file system");
    }
    let disk = Mounted(disk);
    Session::open(&server, "postgres")
        .run(&format!("CREATE TABLESPACE small LOCATION '{}'", disk.0.display()));
    let mut db = empty_database_on(&server, "TABLESPACE small");
    db.run("CREATE EXTENSION pg_strata");
    estate::create(&mut db);
    let registered = estate::registered(&mut db);
    estate::wait_until_stored(&mut db);

    // The refresh lock keeps the worker from these rows until the disk is full.
    let mut holder = db.another();
    holder.run("BEGIN; REFRESH MATERIALIZED VIEW hourly");
    db.run("INSERT INTO events (ts, k) SELECT timestamptz '2024-02-01' + n * interval '1 hour', 'new' FROM generate_series(1, 1000) AS n");
    let ballast = disk.0.join("ballast");
    std::fs::write(&ballast, vec![1; 32 << 20]).unwrap_err();
    holder.run("ROLLBACK");
    wait_until("a refresh to fail", || server.log().contains("No space left on device"));
    db.expect_error(FILL, "53100", "No space left");
    db.check();
    std::fs::remove_file(ballast).unwrap();
    db.expect("SELECT count(*) FROM strata.rollups, strata.verify(rollup)", "0");
    estate::assert_alive(&mut db, &registered);
}

#[test]
fn the_schedule_goes_on_once_a_worker_slot_is_free() {
    let settings = ["max_worker_processes = 2", "max_logical_replication_workers = 0"];
    let mut db = database_on(&start_server(&settings));
    create_events(&mut db);
    db.rollup("hourly", HOURLY);
    create_pause_function(&mut db);
    db.run("ALTER FUNCTION pause PARALLEL SAFE; SELECT pg_advisory_lock(1)");
    let mut hog = db.another();
    let hogging = std::thread::spawn(move || {
        hog.run("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off; SET statement_timeout = 0");
        // It runs by itself if the worker had the slot at that moment, and is then cancelled.
        while hog.try_rows("SELECT sum(pause(v)) FROM events").is_err() {}
    });
    const WAITING: &str = "FROM pg_stat_activity WHERE wait_event = 'advisory' AND backend_type";
    wait_until("the slot to be taken", || {
        db.run(&format!("SELECT pg_cancel_backend(pid) {WAITING} = 'client backend'"));
        db.value(&format!("SELECT count(*) {WAITING} = 'parallel worker'")) == "1"
    });
    db.run("UPDATE events SET v = 0 WHERE id < 100");
    wait_until("the launcher to say so", || db.server.log().contains("max_worker_processes"));
    assert_ne!(db.status("hourly", "pending_buckets"), "0");
    db.check();
    db.run("SELECT pg_advisory_unlock(1)");
    hogging.join().unwrap();
    db.wait_for("SELECT pending_buckets FROM strata.rollups", "0");
    db.expect("SELECT count(*) FROM strata.verify('hourly')", "0");
}
