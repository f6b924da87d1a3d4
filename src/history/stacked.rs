//! The history of a rollup that is stacked on another.
//!
//! Below its cut, the rollup underneath is computed from its source for those above. So a bucket is
//! lost to them only once it is below both its cut and its horizon, and is history from then on.

use super::retire::{Leaving, add_to_history};
use crate::catalog::{Rollup, RollupId};
use crate::columnstore;
use crate::pg::lock::Mode;
use crate::pg::snapshot::Snapshot;
use crate::refresh;
use strata_time::{RangeSet, Tick};

/// The bases on a rollup or a level that its cut and horizon would cost more buckets, and where those end.
fn losers(below: &Rollup, cut: Option<Tick>, horizon: Option<Tick>) -> Vec<(Rollup, Tick)> {
    let Some(end) = cut.min(horizon.map(|horizon| below.definition.grid.cut_above(horizon))) else {
        return Vec::new();
    };
    let own = below.above().into_iter().filter(|&(_, read)| read == below.id);
    let mut above: Vec<RollupId> = own.map(|(above, _)| above).collect();
    above.sort_by_key(|above| above.number());
    let above = above.into_iter().filter_map(Rollup::find);
    above.filter(|above| above.entry().horizon < Some(end)).map(|above| (above, end)).collect()
}

/// The bases that have to be settled before a rollup or a level gets this cut and horizon, from
/// the bottom up. It takes their refresh locks.
pub fn at_risk_above(below: &Rollup, cut: Option<Tick>, horizon: Option<Tick>) -> Vec<Rollup> {
    let with_those_above = |(above, end): (Rollup, Tick)| {
        refresh::lock(above.id).acquire(Mode::Exclusive);
        [vec![above.clone()], at_risk(&above, Some(end))].concat()
    };
    losers(below, cut, horizon).into_iter().flat_map(with_those_above).collect()
}

/// As `at_risk_above`, for a base and its levels whose rows expire up to `end`.
pub fn at_risk(base: &Rollup, end: Option<Tick>) -> Vec<Rollup> {
    let members = base.and_levels(None).into_iter();
    members.flat_map(|member| at_risk_above(&member, member.entry().cut, end)).collect()
}

/// Before a rollup or a level gets this cut and horizon, gives those above the history that it loses.
pub fn retire_above(below: &Rollup, cut: Option<Tick>, horizon: Option<Tick>, snapshot: &Snapshot) {
    for (above, end) in losers(below, cut, horizon) {
        let grid = &above.definition.grid;
        let times = RangeSet::from(grid.finite().start..end);
        let buckets = grid.cover_all(&times);
        let has_rows = |member: &Rollup| {
            member.stored_rows().has_any(
                &member.definition.grid.cover_all(&buckets),
                "true",
                snapshot,
            ) || !columnstore::spans(member, &buckets, snapshot).is_empty()
                || member.entry().cut.is_some()
        };
        if above.and_levels(Some(snapshot)).iter().any(has_rows) {
            add_to_history(&above, Leaving { times: &times, partition: None }, None, snapshot);
        }
    }
}
