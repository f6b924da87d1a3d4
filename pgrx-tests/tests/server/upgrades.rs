//! New versions of PostgreSQL and of the extension.

use crate::estate;
use std::process::Command;
use std::sync::Arc;
use strata_server_tests::{database_on, output, place_for_server, skip, with_common};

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
