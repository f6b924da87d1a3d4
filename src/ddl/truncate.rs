//! TRUNCATE of a rollup. It empties the storage, and the view still equals its query.

use super::redefine::start_over;
use crate::capture::txn_changes;
use crate::catalog::departure::Departure;
use crate::catalog::{expiry, log, rollups};
use crate::error::Error;
use crate::history::{guard, verdict};
use crate::pg::lock::Mode;
use crate::pg::{relation, snapshot};
use crate::rollup::Rollup;
use crate::storage::{self, expired_states};
use strata_time::{EVERYTHING, Expiry, RangeSet};

pub fn truncate(named: &Rollup) {
    if named.is_level() {
        let hint = format!(
            "Truncate {}, and its levels are emptied too.",
            relation::qualified_name(named.base().entry().view)
        );
        Error::unsupported("a level is stored together with its base", hint).raise();
    }
    storage::lock(named.id).acquire(Mode::AccessExclusive);
    let base = Rollup::get(named.id);
    base.require_ready();
    verdict::make_final(&base);
    let (members, everything) = (base.and_levels(None), RangeSet::everything());
    let views = Vec::from_iter(members.iter().map(|it| it.entry().view));
    members
        .iter()
        .filter(|it| guard::has_own_history(it.entry(), &views))
        .for_each(|it| guard::discard(&it.view_name(), false));
    txn_changes::log_early(base.id);
    snapshot::with_next(|snapshot| {
        storage::claim(&base, snapshot);
        members.iter().for_each(|member| expired_states::discard(member, &everything, snapshot));
        let horizon = base.entry_at(snapshot).horizon;
        expiry::store(base.id, &Expiry::default(), snapshot);
        horizon
            .max(rollups::source_horizon(base.id))
            .into_iter()
            .for_each(|it| rollups::set_source_horizon(base.id, it));
    });
    Departure::all(base.id).iter().for_each(Departure::delete);
    start_over(&base);
    txn_changes::changed(base.id, EVERYTHING);
    base.all_above().into_iter().for_each(|above| log::invalidate(above, &everything));
}
