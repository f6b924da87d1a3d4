//! Databases that the first release made, and the ways to bring them to this version.
//!
//! Every server here starts with its worker off, so that changes stay pending until a test says otherwise.

use crate::{
    Session, database_on, empty_database_on, output, place_for_server, skip, start_server,
    with_common,
};
use std::sync::Arc;

/// Names the `pg_config` of a PostgreSQL that has the release installed.
const RELEASED: &str = "STRATA_RELEASED_PG_CONFIG";

/// Runs `set_up` under the release, and then `check` on this version twice: after a restore of its
/// dump, and after an update in place. Both know the oracles that `set_up` added.
pub fn by_each_path(set_up: impl FnOnce(&mut Session), mut check: impl FnMut(&mut Session)) {
    let Some(mut old) = released_database() else { return };
    set_up(&mut old);
    println!("Checking a restore of the release's dump.");
    check(&mut restore(&old, &[]));
    println!("Checking an update in place.");
    let mut new = restart_with_new_files(&old);
    new.run("ALTER EXTENSION pg_strata UPDATE");
    check(&mut new);
}

/// A session on a server of its own, or `None` once it has said that the test is skipped.
pub fn released_database() -> Option<Session> {
    if std::env::var_os(RELEASED).is_none() {
        skip("it needs the release, which `cargo xtask test` builds if the clone has its commit");
        return None;
    }
    let server = place_for_server(RELEASED);
    server.create(&with_common(&["strata.worker = off"])).unwrap();
    let mut db = database_on(&Arc::new(server));
    assert_ne!(version(&mut db), env!("CARGO_PKG_VERSION"), "{RELEASED} has this very version");
    Some(db)
}

/// The version of the database's SQL objects, whichever library is loaded.
pub fn version(db: &mut Session) -> String {
    db.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_strata'")
}

/// The same database with this version's library, before `ALTER EXTENSION UPDATE`. `old` is disconnected.
pub fn restart_with_new_files(old: &Session) -> Session {
    old.server.stop("fast").unwrap();
    let server = old.server.under(crate::pg_config("STRATA_PG_CONFIG").as_ref()).unwrap();
    server.start().unwrap();
    old.copy_on(&Arc::new(server), &old.database)
}

/// A database on a new server with this version, into which psql has run `pg_dump`'s script.
pub fn restore(old: &Session, dump_options: &[&str]) -> Session {
    let script = output(old.server.client("pg_dump", &old.database).args(dump_options)).unwrap();
    let empty = empty_database_on(&start_server(&["strata.worker = off"]), "");
    let roles = "SELECT format('CREATE ROLE %I', rolname) FROM pg_roles WHERE oid >= 16384";
    let mut new = old.copy_on(&empty.server, &empty.database);
    new.run(&old.another().rows(roles).join(";"));
    new.server.run_script(&new.database, &script).unwrap();
    new
}

/// Turns on the worker of a server that is the test's own.
pub fn start_worker(db: &mut Session) {
    db.run("ALTER SYSTEM SET strata.worker = on");
    db.run("SELECT pg_reload_conf()");
    db.wait_for("SHOW strata.worker", "on");
}
