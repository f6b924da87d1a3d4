//! Continuous and hierarchical aggregates that always equal their query.
//!
//! docs/architecture.md gives the invariants, and why each race is safe.

#![deny(unsafe_code)]

// A module imports only those above it in this list, and `cargo xtask lint` holds them to that.
#[allow(unsafe_code)]
mod pg;

mod error;

mod settings;

mod limits;

mod time;

mod own_ddl;

mod catalog;

mod aggregates;

mod kernel;

mod gapfill;

mod analyze;

mod decompose;
mod rollup;

mod code;

mod storage;

mod columnstore;

mod capture;

mod exec;

mod scan;

mod refresh;

mod routing;

mod verify;

mod history;

mod ingest;

mod ddl;

mod hypertable;

mod suggest;

mod upgrade;

mod citus;

mod restore;

mod expirable;

mod jobs;

mod api;

mod events;

#[cfg(feature = "pg_test")]
#[allow(unsafe_code)]
mod tests;

use pgrx::{extension_sql_file, pg_guard};
#[cfg(all(test, feature = "pg_test"))]
use tests::harness as pg_test;

pgrx::pg_module_magic!(name, version);

extension_sql_file!("../sql/catalog.sql", name = "catalog", bootstrap);
extension_sql_file!("../sql/namesakes.sql", name = "namesakes");
extension_sql_file!("../sql/buckets.sql", name = "buckets", requires = ["namesakes"]);
extension_sql_file!("../sql/states/common.sql", name = "states", requires = ["namesakes"]);
extension_sql_file!("../sql/states/plain.sql", name = "plain_states", requires = ["states"]);
extension_sql_file!("../sql/states/families.sql", name = "families", requires = ["states"]);
extension_sql_file!("../sql/states/quantile.sql", name = "quantiles", requires = ["families"]);
extension_sql_file!("../sql/states/first_last.sql", name = "first_last", requires = ["families"]);
extension_sql_file!(
    "../sql/merging.sql",
    name = "merging",
    requires = ["plain_states", "families"]
);
extension_sql_file!("../sql/states/extras.sql", name = "extras", requires = ["families"]);
extension_sql_file!("../sql/gapfill.sql", name = "gapfill", requires = ["namesakes"]);
extension_sql_file!("../sql/rollups.sql", name = "rollups", requires = ["namesakes"]);
extension_sql_file!("../sql/history.sql", name = "history", requires = ["namesakes"]);
extension_sql_file!("../sql/aggregating.sql", name = "aggregating", requires = ["rollups"]);
extension_sql_file!("../sql/routing.sql", name = "routing", requires = ["rollups", "families"]);
extension_sql_file!("../sql/cluster.sql", name = "cluster");
extension_sql_file!("../sql/status.sql", name = "status", requires = ["cluster"]);
extension_sql_file!(
    "../sql/hypertables.sql",
    name = "hypertables",
    requires = ["namesakes", "status"]
);
extension_sql_file!("../sql/migrations.sql", name = "migrations");
extension_sql_file!("../sql/limits.sql", name = "limits");
extension_sql_file!("../sql/paths.sql", name = "paths");
extension_sql_file!("../sql/restore.sql", name = "restore", requires = ["paths"]);
extension_sql_file!("../sql/dependencies.sql", name = "dependencies", requires = ["cluster"]);
extension_sql_file!("../sql/ddl.sql", name = "ddl", requires = ["restore", "dependencies"]);
extension_sql_file!(
    "../sql/privileges.sql",
    name = "privileges",
    requires = [
        "ddl",
        "status",
        "limits",
        "aggregating",
        "routing",
        "history",
        "merging",
        "buckets",
        "quantiles",
        "extras",
        "gapfill",
        "hypertables",
        "migrations",
        "first_last"
    ]
);
extension_sql_file!("../sql/comments.sql", name = "comments", finalize);

#[pg_guard]
#[allow(unsafe_code)]
pub extern "C-unwind" fn _PG_init() {
    pg::backtrace::disable();
    settings::define();
    pg::caches::listen();
    pg::relation::listen(|relation| {
        analyze::forget(relation);
        code::forget(relation);
        routing::forget(relation);
    });
    pg::transaction::listen(|event| {
        history::on_transaction(event);
        capture::on_transaction(event);
        ingest::feed::intake::on_transaction(event);
        citus::aggregating::Outbox::on_transaction(event);
        restore::aggregating::on_transaction(event);
        pg::wakeup::on_transaction(event);
    });
    pg::utility::install_hook(events::on_utility);
    pg::when::install_hook();
    pg::statistics::install_hook(routing::statistics);
    pg::grouping::install_hook::<kernel::Kernel>();
    pg::expanding::install_hook::<gapfill::Filler>();
    citus::install();
    jobs::preload();
    limits::install();
    pg::planner::install_hooks::<events::Planner>();
}
