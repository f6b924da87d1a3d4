//! The tests of what fits in one transaction, which `cargo pgrx test` runs inside a server.
//!
//! pgrx calls each as a function of the schema `tests`, so their names must differ across files.

mod analysis;
mod buckets;
mod catalogs;
mod families;
mod golden;
mod refusals;
mod session;
mod sketches;
mod statements;
mod values;

/// What pgrx's harness looks for as `pg_test`.
#[cfg(test)]
pub mod harness {
    pub fn setup(_options: Vec<&str>) {}

    pub fn postgresql_conf_options() -> Vec<&'static str> {
        // The worker sees nothing, as no test commits.
        vec![
            "shared_preload_libraries = 'pg_strata'",
            "strata.worker = off",
            "timezone = 'UTC'",
            "datestyle = 'ISO'",
            "jit = off",
            "fsync = off",
            "statement_timeout = 120s",
        ]
    }
}
