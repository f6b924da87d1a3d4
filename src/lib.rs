//! Continuous and hierarchical aggregates that always equal their query.
//!
//! docs/architecture.md gives the invariants, and why each race is safe.

#![deny(unsafe_code)]

mod aggregating;
mod capture;
mod catalog;
mod cluster;
mod code;
mod columnstore;
mod define;
mod definition;
mod error;
mod feed;
mod history;
mod limits;
mod merge;
#[allow(unsafe_code)]
mod pg;
mod read;
mod refresh;
mod restore;
mod route;
mod settings;
mod states;
mod status;
#[cfg(feature = "pg_test")]
#[allow(unsafe_code)]
mod tests;
mod time;
mod upgrade;
mod worker;

use pgrx::{extension_sql_file, pg_guard};
#[cfg(all(test, feature = "pg_test"))]
use tests::harness as pg_test;

pgrx::pg_module_magic!(name, version);

extension_sql_file!("../sql/catalog.sql", name = "catalog", bootstrap);
extension_sql_file!("../sql/namesakes.sql", name = "namesakes");
extension_sql_file!("../sql/buckets.sql", name = "buckets", requires = ["namesakes"]);
extension_sql_file!("../sql/states/common.sql", name = "states", requires = ["namesakes"]);
extension_sql_file!("../sql/states/plain.sql", name = "plain_states", requires = ["states"]);
extension_sql_file!("../sql/states/moments.sql", name = "moments_states", requires = ["states"]);
extension_sql_file!("../sql/states/uniq.sql", name = "uniq_states", requires = ["states"]);
extension_sql_file!("../sql/states/quantile.sql", name = "quantile_states", requires = ["states"]);
extension_sql_file!("../sql/states/arg.sql", name = "arg_states", requires = ["states"]);
extension_sql_file!(
    "../sql/states/first_last.sql",
    name = "first_last_states",
    requires = ["arg_states"]
);
extension_sql_file!("../sql/states/ohlc.sql", name = "ohlc_states", requires = ["states"]);
extension_sql_file!(
    "../sql/merging.sql",
    name = "merging",
    requires = ["plain_states", "moments_states"]
);
extension_sql_file!("../sql/rollups.sql", name = "rollups", requires = ["namesakes"]);
extension_sql_file!("../sql/history.sql", name = "history", requires = ["namesakes"]);
extension_sql_file!("../sql/aggregating.sql", name = "aggregating", requires = ["rollups"]);
extension_sql_file!("../sql/routing.sql", name = "routing", requires = ["rollups"]);
extension_sql_file!("../sql/cluster.sql", name = "cluster");
extension_sql_file!("../sql/status.sql", name = "status", requires = ["cluster"]);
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
        "uniq_states",
        "quantile_states",
        "arg_states",
        "ohlc_states"
    ]
);
extension_sql_file!("../sql/comments.sql", name = "comments", finalize);

#[pg_guard]
#[allow(unsafe_code)]
pub extern "C-unwind" fn _PG_init() {
    pg::backtrace::disable();
    settings::define();
    pg::caches::listen();
    pg::relation::listen(definition::forget);
    pg::transaction::listen(|event| {
        history::verdict::on_transaction(event);
        capture::on_transaction(event);
        feed::on_transaction(event);
        worker::on_transaction(event);
        limits::on_transaction(event);
    });
    pg::utility::install_hook(define::on_utility);
    pg::planner::install_hook(route::on_plan, cluster::on_plan, restore::on_insert);
    pg::planner::on_end_of_data(aggregating::restoring::on_end_of_data);
    pg::when::install_hook();
    worker::preload();
    limits::install();
}
