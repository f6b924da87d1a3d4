//! New versions of PostgreSQL and of the extension.

use crate::estate;
use std::process::Command;
use std::sync::Arc;
use strata_server_tests::{
    Session, database, database_on, empty_database_on, output, place_for_server, skip,
    start_server, unique, with_common,
};

/// Every object of the extension with its definition, rights and comment.
const SURFACE: &str = "SELECT concat_ws(' ', pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name),
        (SELECT concat(CASE WHEN prokind <> 'a' THEN pg_get_functiondef(oid) END, proacl) FROM pg_proc WHERE oid = objid),
        (SELECT concat(aggtransfn, aggfinalfn, aggcombinefn) FROM pg_aggregate WHERE aggfnoid = objid),
        (SELECT concat(pg_get_viewdef(oid), relacl, reloptions) FROM pg_class WHERE oid = objid),
        (SELECT string_agg(attname || ' ' || atttypid::regtype, ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = objid AND attnum > 0),
        (SELECT string_agg(pg_get_indexdef(indexrelid), ', ' ORDER BY indexrelid::regclass::text) FROM pg_index WHERE indrelid = objid))
    FROM pg_depend JOIN pg_extension ON oid = refobjid WHERE extname = 'pg_strata' AND deptype = 'e' ORDER BY 1";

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

fn extension_file(name: &str) -> std::path::PathBuf {
    let shared =
        output(Command::new(std::env::var_os("STRATA_PG_CONFIG").unwrap()).arg("--sharedir"))
            .unwrap();
    [&shared, "extension", name].iter().collect()
}

fn update_from(db: &mut Session, version: &str) {
    db.run(&format!("CREATE EXTENSION pg_strata VERSION '{version}'"));
    estate::create(db);
    let registered = estate::registered(db);
    db.run("ALTER EXTENSION pg_strata UPDATE");
    estate::assert_alive(db, &registered);
    assert_eq!(
        db.rows(SURFACE),
        database().rows(SURFACE),
        "an update from {version} differs from a new installation"
    );
}

/// Besides the real ones, there is a made-up release with an older function, and no view of percentiles.
#[test]
fn each_earlier_release_updates_to_what_a_new_installation_has() {
    let (current, made_up) = (env!("CARGO_PKG_VERSION"), unique("test"));
    let script =
        std::fs::read_to_string(extension_file(&format!("pg_strata--{current}.sql"))).unwrap();
    let since = "CREATE OR REPLACE FUNCTION strata_internal.since(\"time\" anyelement, horizon anyelement) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE AS";
    let view = &script[script.find("CREATE VIEW strata.query_memory").unwrap()..];
    let files =
        [format!("pg_strata--{made_up}.sql"), format!("pg_strata--{made_up}--{current}.sql")]
            .map(|name| extension_file(&name));
    std::fs::write(
        &files[0],
        format!("{script}; DROP VIEW strata.query_memory; {since} 'SELECT NOT $1 < $2'"),
    )
    .unwrap();
    let comments =
        &script[script.find("DO $comments$").unwrap()..script.rfind("$comments$").unwrap()];
    let view = &view[..view.find(';').unwrap()];
    let update = format!(
        "{since} 'SELECT $1 OPERATOR(pg_catalog.>=) $2'; {view}; GRANT SELECT ON strata.query_memory TO PUBLIC; {comments}$comments$"
    );
    std::fs::write(&files[1], update).unwrap();

    let server = start_server(&[]);
    let released =
        include_str!("../../../sql/versions.txt").lines().filter_map(|line| line.split(' ').next());
    for version in released.filter(|&version| version != current).chain([&*made_up]) {
        update_from(&mut empty_database_on(&server, ""), version);
    }
    files.iter().for_each(|file| std::fs::remove_file(file).unwrap());
}
