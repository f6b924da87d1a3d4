//! The limits' settings, and the ceilings that they make.

use crate::pg::background;
use crate::pg::setting::{Count, Size};
use strata_limits::KB;
use strata_limits::verdict::Ceilings;

static QUERY: Size = Size::new(0);
static USER: Size = Size::new(0);
static SERVER: Size = Size::new(0);
static REFRESH: Size = Size::new(256 << 10);
static LOGGED: Size = Size::new(-1);
static ROWS: Count = Count::zero();

fn bytes(setting: &Size) -> u64 {
    setting.kilobytes() as u64 * KB
}

pub fn refresh_memory() -> u64 {
    bytes(&REFRESH)
}

pub fn ceilings() -> Ceilings {
    let logged_from = u64::try_from(LOGGED.kilobytes()).map_or(0, |kilobytes| kilobytes * KB + 1);
    let for_all = Ceilings { server: bytes(&SERVER), logged_from, ..Ceilings::default() };
    // Our worker is exempt from the limits that are meant for users' statements.
    if background::is_our_worker() {
        return for_all;
    }
    Ceilings { query: bytes(&QUERY), user: bytes(&USER), rows: ROWS.get(), ..for_all }
}

pub fn define() {
    let off = c"0 is off.";
    QUERY.define(
        c"strata.max_query_memory",
        c"Stops a statement that holds more, with its parallel workers.",
        off,
        0,
    );
    USER.define(
        c"strata.max_user_memory",
        c"Stops a growing statement when all those of its role hold more.",
        off,
        0,
    );
    SERVER.define(
        c"strata.max_server_memory",
        c"Stops a growing statement when all statements hold more.",
        off,
        0,
    );
    REFRESH.define(
        c"strata.refresh_memory",
        c"Memory within which a refresh spills or takes smaller batches.",
        off,
        0,
    );
    LOGGED.define(
        c"strata.log_min_memory",
        c"Puts statements that use more into strata.query_log.",
        c"-1 is off, and 0 logs all.",
        -1,
    );
    ROWS.define(
        c"strata.max_rows_to_read",
        c"Stops a statement whose scans have read more rows.",
        off,
    );
}
