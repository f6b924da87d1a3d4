//! The `strata.*` settings.

use crate::pg::setting;
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

pub static WORKER: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static MAX_WORKERS: GucSetting<i32> = GucSetting::<i32>::new(4);
static REFRESH_INTERVAL_MS: GucSetting<i32> = GucSetting::<i32>::new(5_000);
pub static BATCH_ROWS: GucSetting<i32> = GucSetting::<i32>::new(5_000_000);
pub static ATTACH_AS_NEW: GucSetting<bool> = GucSetting::<bool>::new(false);
pub static DISCARD_HISTORY: GucSetting<bool> = GucSetting::<bool>::new(false);
pub static EXPIRE_PUBLISHED: GucSetting<bool> = GucSetting::<bool>::new(false);
pub static ROUTE: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ROUTE_HISTORY: GucSetting<bool> = GucSetting::<bool>::new(false);

/// In microseconds.
pub fn refresh_interval() -> i64 {
    i64::from(REFRESH_INTERVAL_MS.get()) * 1_000
}

pub fn define() {
    setting::define_switch(
        c"strata.route",
        c"Answers queries on a source from its rollups.",
        c"The answer is the same either way.",
        &ROUTE,
    );
    setting::define_switch(
        c"strata.route_history",
        c"Lets a routed query count expired rows too.",
        c"A query on a range that the rollups cannot answer whole then fails.",
        &ROUTE_HISTORY,
    );
    for (name, short, long, setting) in [
        (
            c"strata.attach_as_new",
            c"Lets a partition be created or attached over a range whose rows have expired.",
            c"Its rows are added to the history, so they must not have been counted before.",
            &ATTACH_AS_NEW,
        ),
        (
            c"strata.discard_history",
            c"Lets a rollup with history be dropped, and a time partition under one that is not the oldest.",
            c"What they counted cannot be computed again.",
            &DISCARD_HISTORY,
        ),
        (
            c"strata.expire_published",
            c"Lets rows expire from a table whose deletes are published.",
            c"Subscribers get plain deletes, which take the rows out of their own rollups.",
            &EXPIRE_PUBLISHED,
        ),
    ] {
        let (context, flags) = (GucContext::Userset, GucFlags::default());
        GucRegistry::define_bool_guc(name, short, long, setting, context, flags);
    }
    GucRegistry::define_bool_guc(
        c"strata.worker",
        c"Runs scheduled refreshes.",
        c"Rollups stay exact while it is off, and get slower to read.",
        &WORKER,
        GucContext::Sighup,
        GucFlags::default(),
    );
    GucRegistry::define_int_guc(
        c"strata.max_workers",
        c"How many databases are refreshed at once.",
        c"Each takes one of max_worker_processes while it runs.",
        &MAX_WORKERS,
        1,
        64,
        GucContext::Sighup,
        GucFlags::default(),
    );
    GucRegistry::define_int_guc(
        c"strata.refresh_interval",
        c"Time between refreshes of a rollup on the default schedule.",
        c"A policy replaces it for one rollup.",
        &REFRESH_INTERVAL_MS,
        10,
        i32::MAX,
        GucContext::Sighup,
        GucFlags::UNIT_MS,
    );
    GucRegistry::define_int_guc(
        c"strata.batch_rows",
        c"Source rows in one batch of a refresh.",
        c"A batch holds whole buckets while they fit in memory, so it may be larger.",
        &BATCH_ROWS,
        1,
        i32::MAX,
        GucContext::Userset,
        GucFlags::default(),
    );
}
