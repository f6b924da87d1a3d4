//! The limits' settings, and the ceilings that they make.

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};
use std::ffi::CStr;
use strata_limits::KB;
use strata_limits::ledger::Gauge;
use strata_limits::verdict::Ceilings;

static QUERY_KB: GucSetting<i32> = GucSetting::<i32>::new(0);
static USER_KB: GucSetting<i32> = GucSetting::<i32>::new(0);
static SERVER_KB: GucSetting<i32> = GucSetting::<i32>::new(0);
static REFRESH_KB: GucSetting<i32> = GucSetting::<i32>::new(256 << 10);
static LOGGED_KB: GucSetting<i32> = GucSetting::<i32>::new(-1);
/// A float, because an integer setting ends at two billion.
static ROWS: GucSetting<f64> = GucSetting::<f64>::new(0.0);

static IS_EXEMPT: Gauge = Gauge::zero();

/// For the worker, which the limits on users' statements must not keep from its work.
pub fn exempt_this_process() {
    IS_EXEMPT.set(1);
}

pub fn is_exempt() -> bool {
    IS_EXEMPT.is_set()
}

fn bytes(setting: &GucSetting<i32>) -> u64 {
    setting.get() as u64 * KB
}

pub fn refresh_memory() -> u64 {
    bytes(&REFRESH_KB)
}

pub fn ceilings() -> Ceilings {
    let logged_from = u64::try_from(LOGGED_KB.get()).map_or(0, |kilobytes| kilobytes * KB + 1);
    let for_all = Ceilings { server: bytes(&SERVER_KB), logged_from, ..Ceilings::default() };
    if is_exempt() {
        return for_all;
    }
    Ceilings {
        query: bytes(&QUERY_KB),
        user: bytes(&USER_KB),
        rows: ROWS.get().ceil() as u64,
        ..for_all
    }
}

pub fn define() {
    let size = |name: &'static CStr, short: &'static CStr, long: &'static CStr, setting, least| {
        GucRegistry::define_int_guc(
            name,
            short,
            long,
            setting,
            least,
            i32::MAX,
            GucContext::Suset,
            GucFlags::UNIT_KB,
        );
    };
    let off = c"0 is off.";
    size(
        c"strata.max_query_memory",
        c"Stops a statement that holds more, with its parallel workers.",
        off,
        &QUERY_KB,
        0,
    );
    size(
        c"strata.max_user_memory",
        c"Stops a growing statement when all those of its role hold more.",
        off,
        &USER_KB,
        0,
    );
    size(
        c"strata.max_server_memory",
        c"Stops a growing statement when all statements hold more.",
        off,
        &SERVER_KB,
        0,
    );
    size(
        c"strata.refresh_memory",
        c"Memory within which a refresh spills or takes smaller batches.",
        off,
        &REFRESH_KB,
        0,
    );
    size(
        c"strata.log_min_memory",
        c"Puts statements that use more into strata.query_log.",
        c"-1 is off, and 0 logs all.",
        &LOGGED_KB,
        -1,
    );
    crate::pg::setting::define_count(
        c"strata.max_rows_to_read",
        c"Stops a statement whose scans have read more rows.",
        off,
        &ROWS,
    );
}
