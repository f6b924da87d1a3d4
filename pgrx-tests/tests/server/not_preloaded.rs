//! What works without `shared_preload_libraries`.

use crate::fixtures::*;
use strata_server_tests::{database_on, start_server};

#[test]
fn states_and_functions_work_and_rollups_stay_exact() {
    let mut db = database_on(&start_server(&["shared_preload_libraries = ''"]));
    db.expect(
        "SELECT uniq(n % 300), quantile(n % 11, 0.5) FROM generate_series(1, 3300) AS n",
        "300|5",
    );
    create_events(&mut db);
    db.run(&format!("SELECT strata.create_rollup('hourly', $${HOURLY}$$)"));
    db.must_equal("hourly", HOURLY);
    db.another().run("CALL refresh_continuous_aggregate('hourly')");
    db.another().run("UPDATE events SET v = 5 WHERE id = 42");
    db.another().check();
    assert_eq!(db.status("hourly", "pending_buckets"), "1");
    db.run("CALL refresh_continuous_aggregate('hourly'); SELECT strata.alter_rollup('hourly', '{\"materialized_only\": true}')");
    db.check();
    db.expect_error("TABLE strata.query_log", "55000", "shared_preload_libraries");
    db.another().run("DROP VIEW hourly");
    db.expect("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'events'::regclass", "0");
}
