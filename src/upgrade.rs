//! Converting the rollups of 0.1.0, after ALTER EXTENSION UPDATE or a restore of its dump.

use crate::capture::{self, notes};
use crate::catalog::{self, FORMAT, Rollup, RollupId};
use crate::code::{Code, path};
use crate::define::first_last;
use crate::pg::call::sql_function;
use crate::pg::lock::Mode;
use crate::pg::routine;
use crate::pg::sql::sql;
use crate::restore::recipe;
use crate::{aggregating, history, read, refresh, worker};
use strata_time::EVERYTHING;

// The last step of the upgrade script.
sql_function!(strata_convert_rollups, |_| routine::outside_script(|| {
    convert_all(|_| true);
    aggregating::release::convert_all();
}));

/// Those below come before those that are stacked on them.
pub fn convert_all(is_wanted: impl Fn(RollupId) -> bool) {
    const OLD: &str =
        "SELECT id FROM strata_internal.rollup WHERE id = base_id AND format < $1 ORDER BY id";
    if catalog::is_up_to_date() {
        sql(OLD).bind(FORMAT).column().into_iter().filter(|&id| is_wanted(id)).for_each(convert);
    }
}

fn convert(id: RollupId) {
    const IS_OLD: &str = "SELECT format < $2 FROM strata_internal.rollup WHERE id = $1";
    const MARK: &str = "UPDATE strata_internal.rollup SET format = $2 WHERE id = $1";
    let is_old = || sql(IS_OLD).bind(id).bind(FORMAT).value() == Some(true);
    refresh::lock(id).acquire(Mode::Exclusive);
    let Some(base) = Rollup::find(id).filter(|_| is_old()) else { return };
    sql(MARK).bind(id).bind(FORMAT).run();
    history::thaw_stacked(&base);
    first_last::convert(&base);
    let base = Rollup::get(id);
    if may_be_stale(&base) {
        notes::restructured(id, EVERYTHING);
    }
    capture::follow_expressions(&base);
    base.and_levels(None).iter().for_each(read::security::guard_parts);
    recipe::save(id);
    worker::wake_at_commit();
}

/// 0.1.0 ran functions' bodies under `pg_catalog` alone, missed changes to what they name and to text
/// search, and read the abbreviations of time zones as each session did.
fn may_be_stale(base: &Rollup) -> bool {
    let is_doubtful = |member: &Rollup| {
        let reach = &Code::of(member).reach;
        reach.has_bodies || reach.uses_text_search || reach.zones.may_be_ambiguous()
    };
    path::recorded(base.id).is_none() && base.and_levels(None).iter().any(is_doubtful)
}
