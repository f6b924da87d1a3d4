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

const MEMBERS: &str = "pg_depend JOIN pg_extension ON (oid, extname, deptype) = (refobjid, 'pg_strata', 'e'), pg_identify_object(classid, objid, 0)";

/// An array type and a table's row type go with what they are made from.
#[test]
fn every_object_has_a_comment() {
    let is_derived = "SELECT FROM pg_type LEFT JOIN pg_class ON pg_class.oid = typrelid WHERE pg_type.oid = objid AND (typelem <> 0 OR relkind <> 'c')";
    database().expect(&format!("SELECT identity FROM {MEMBERS} WHERE obj_description(objid, classid::regclass::name) IS NULL AND NOT EXISTS ({is_derived})"), "");
}

#[test]
fn the_reference_names_every_function_view_and_setting() {
    let names = database().rows(&format!(
        "SELECT substring(identity FROM '\\.\"?(\\w+)') FROM {MEMBERS} WHERE schema <> 'strata_internal' AND type IN ('function', 'procedure', 'view') AND identity !~ '_value\\('
         UNION SELECT name FROM pg_settings WHERE name ~ '^strata\\.'"
    ));
    let missing: Vec<_> = names
        .iter()
        .filter(|&name| !include_str!("../../../docs/reference.md").contains(name))
        .collect();
    assert!(names.len() > 40 && missing.is_empty(), "{missing:?}");
}
