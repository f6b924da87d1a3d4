//! The SQL in the README and in docs/ runs.

use strata_server_tests::{database, empty_database_on};

#[test]
fn every_sql_block_runs() {
    let (top, server) =
        (std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), database().server);
    let pages = std::fs::read_dir(top.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut blocks_run = 0;
    for page in pages.chain([top.join("README.md")]) {
        let text = std::fs::read_to_string(&page).unwrap();
        let blocks = strata_devserver::sql_blocks(&text);
        let mut db = empty_database_on(&server, "");
        if !blocks.concat().contains("CREATE EXTENSION") {
            db.run("CREATE EXTENSION pg_strata");
        }
        server
            .run_script(&db.database, &blocks.concat())
            .unwrap_or_else(|error| panic!("{}: {error}", page.display()));
        blocks_run += blocks.len();
    }
    assert!(blocks_run > 5);
}
