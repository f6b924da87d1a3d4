//! The history of a rollup that is stacked on another.
//!
//! Below its cut, the lower rollup is computed from its source for the rollups above. So they lose a bucket only once
//! it is below both the lower rollup's cut and its horizon, and must then keep it as their own history.

use super::preserve::{Leaving, add_to_history};
use crate::capture::txn_changes;
use crate::catalog::{RollupId, expiry};
use crate::columnstore;
use crate::pg::lock::Mode;
use crate::pg::snapshot::{self, Snapshot};
use crate::rollup::Rollup;
use crate::storage::{self, expired_states};
use strata_time::{LAST, RangeSet, Tick};

/// Returns the time before which `below`, with this cut and horizon, can no longer supply buckets to rollups above.
fn end_of_loss(below: &Rollup, cut: Option<Tick>, horizon: Option<Tick>) -> Option<Tick> {
    cut.min(horizon.map(|horizon| below.definition.grid.cut_above(horizon)))
}

/// Returns the bases stacked on `below` that would lose more buckets to this cut and horizon, and where the loss ends.
fn losers(below: &Rollup, cut: Option<Tick>, horizon: Option<Tick>) -> Vec<(Rollup, Tick)> {
    let Some(end) = end_of_loss(below, cut, horizon) else {
        return Vec::new();
    };
    let own = below.above().into_iter().filter(|&(_, read)| read == below.id);
    let mut above: Vec<RollupId> = own.map(|(above, _)| above).collect();
    above.sort_by_key(|above| above.number());
    let above = above.into_iter().filter_map(Rollup::find);
    above.filter(|above| above.entry().horizon < Some(end)).map(|above| (above, end)).collect()
}

/// Returns the bases that must catch up before `below` gets this cut and horizon, from the bottom
/// up. Takes their refresh locks.
pub fn at_risk_above(below: &Rollup, cut: Option<Tick>, horizon: Option<Tick>) -> Vec<Rollup> {
    let with_those_above = |(above, end): (Rollup, Tick)| {
        storage::lock(above.id).acquire(Mode::AccessExclusive);
        [vec![above.clone()], at_risk(&above, Some(end))].concat()
    };
    losers(below, cut, horizon).into_iter().flat_map(with_those_above).collect()
}

/// As `at_risk_above`, for a base and its levels whose rows expire up to `end`.
pub fn at_risk(base: &Rollup, end: Option<Tick>) -> Vec<Rollup> {
    let members = base.and_levels(None).into_iter();
    members.flat_map(|member| at_risk_above(&member, member.entry().cut, end)).collect()
}

/// Before `below` gets this cut and horizon, moves the buckets that it will lose into the history of those above.
pub fn preserve_history_above(
    below: &Rollup,
    cut: Option<Tick>,
    horizon: Option<Tick>,
    snapshot: &Snapshot,
) {
    for (above, end) in losers(below, cut, horizon) {
        let grid = &above.definition.grid;
        let times = RangeSet::from(grid.finite().start..end);
        let buckets = grid.cover_all(&times);
        let has_rows = |member: &Rollup| {
            member.stored_rows().has_any(&member.definition.grid.cover_all(&buckets), snapshot)
                || !columnstore::spans(member, &buckets, snapshot).is_empty()
                || member.entry().cut.is_some()
        };
        if above.and_levels(Some(snapshot)).iter().any(has_rows) {
            add_to_history(&above, Leaving::all(&times), None, snapshot);
        }
    }
}

/// Upgrades from 0.1.0, which treated every bucket cut from the rollup below as history. Makes the
/// buckets whose source rows still exist live again. The caller holds the base's refresh lock.
pub fn unfreeze_stacked(base: &Rollup) {
    let Some((below, horizon)) = base.below().zip(base.entry().horizon) else { return };
    let members = base.and_levels(None);
    let mut end = end_of_loss(&below, below.entry().cut, below.entry().horizon);
    // Round up until `end` is a boundary on every level: a bucket that has lost any row stays history as a whole.
    let next = |end: Tick| members.iter().map(|it| it.definition.grid.cut_above(end)).max();
    while let Some(later) = end.and_then(next).filter(|&it| Some(it) > end && end < Some(horizon)) {
        end = Some(later);
    }
    if end >= Some(horizon) {
        return;
    }
    let times = end.unwrap_or(base.definition.grid.finite().start)..LAST;
    let thawed = RangeSet::from(times.clone());
    snapshot::with_next(|snapshot| {
        let after = expiry::of(base.entry_at(snapshot), snapshot).restored(&thawed, end);
        members.iter().for_each(|member| expired_states::discard(member, &thawed, snapshot));
        expiry::store(base.id, &after, snapshot);
    });
    txn_changes::changed_by_ddl(base.id, times);
}
