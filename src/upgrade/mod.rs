//! Converting the rollups of 0.1.0, after ALTER EXTENSION UPDATE or a restore of its dump.

pub mod aggregating;

use crate::capture::{self, txn_changes};
use crate::catalog::{self, RollupId, log, paths, recipe, rollups};
use crate::code::Code;
use crate::ddl::first_last;
use crate::history;
use crate::pg::call::sql_function;
use crate::pg::lock::Mode;
use crate::pg::{routine, wakeup};
use crate::rollup::Rollup;
use crate::storage::{self, guards, late};
use strata_time::EVERYTHING;

// The last step of the upgrade script.
sql_function!(strata_convert_rollups, |_| routine::outside_script(|| {
    convert_all(|_| true);
    aggregating::convert_all();
}));

/// Converts the selected rollups, each before those that are stacked on it.
pub fn convert_all(is_wanted: impl Fn(RollupId) -> bool) {
    if catalog::is_up_to_date() {
        rollups::in_old_format().into_iter().filter(|&id| is_wanted(id)).for_each(convert);
    }
}

pub fn convert_one(id: RollupId) {
    convert_all(|other| other == id);
}

fn convert(id: RollupId) {
    let is_old = || rollups::in_old_format().contains(&id);
    storage::lock(id).acquire(Mode::AccessExclusive);
    let Some(base) = Rollup::find(id).filter(|_| is_old()) else { return };
    rollups::set_converted(id);
    log::convert_lookup_changes(id);
    history::unfreeze_stacked(&base);
    first_last::convert(&base);
    let base = Rollup::get(id);
    if may_be_stale(&base) {
        txn_changes::changed_by_ddl(id, EVERYTHING);
    }
    if !late::is_signed(id) {
        txn_changes::log_early(id);
        capture::rebuild(&base, &base);
    }
    capture::follow_expressions(&base);
    base.and_levels(None).iter().for_each(guards::guard_parts);
    recipe::save(id);
    wakeup::wake_at_commit();
}

/// Whether 0.1.0 may have stored wrong rows. It ran function bodies with only `pg_catalog` on the path, missed changes
/// to what they name and to text search, and read time zone abbreviations as each session did.
fn may_be_stale(base: &Rollup) -> bool {
    let is_doubtful = |member: &Rollup| {
        let reach = &Code::of(member).reach;
        reach.has_bodies || reach.uses_text_search || reach.zones.may_be_ambiguous()
    };
    paths::recorded(base.id).is_none() && base.and_levels(None).iter().any(is_doubtful)
}
