//! The SQL in the README and in docs/ runs.

use std::io::Write;
use std::process::Stdio;
use strata_server_tests::{database, empty_database_on};

#[test]
fn every_sql_block_runs() {
    let (top, server) =
        (std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), database().server);
    let pages = std::fs::read_dir(top.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut blocks_run = 0;
    for page in pages.chain([top.join("README.md")]) {
        let text = std::fs::read_to_string(&page).unwrap();
        let blocks: Vec<&str> =
            text.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
        let mut db = empty_database_on(&server, "");
        if !blocks.concat().contains("CREATE EXTENSION") {
            db.run("CREATE EXTENSION pg_strata");
        }
        let mut psql = server.client("psql", &db.database);
        psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let mut running = psql.spawn().unwrap();
        running.stdin.take().unwrap().write_all(blocks.concat().as_bytes()).unwrap();
        let done = running.wait_with_output().unwrap();
        assert!(
            done.status.success(),
            "{}: {}",
            page.display(),
            String::from_utf8_lossy(&done.stderr)
        );
        blocks_run += blocks.len();
    }
    assert!(blocks_run > 5);
}
