//! `Premise`: what a choice of plan has assumed, and a cached plan checks before each run.

use super::backlog::Backlog;
use super::candidates;
use crate::catalog::RollupId;
use crate::pg::zone::TimeZone;
use crate::pg::{private, snapshot, transaction, trial};
use serde::{Deserialize, Serialize};
use strata_time::Span;

#[derive(Default, Serialize, Deserialize)]
pub struct Premise {
    /// Each base that fits, the times that the statement reads, and whether the backlog was heavy there.
    backlogs: Vec<(i32, Span, bool)>,
    /// When it was planned. `None` for a plan that must never run as it is.
    planned_at: Option<i64>,
    /// The session's time zone and the parameters of a bucket decide which rollups are of use.
    zone: String,
    pub has_unknown_buckets: bool,
}

impl Premise {
    pub fn add(&mut self, base: RollupId, times: Span, is_heavy: bool) {
        let backlog = (base.number(), times, is_heavy);
        if !self.backlogs.contains(&backlog) {
            self.backlogs.push(backlog);
        }
    }

    /// Whether a backlog has played a part in the choice.
    pub fn has_heavy_backlog(&self) -> bool {
        self.backlogs.iter().any(|&(.., is_heavy)| is_heavy)
    }

    pub fn dated(self) -> Vec<u8> {
        let planned_at = (!self.has_unknown_buckets).then(transaction::clock);
        private::encode(&Self { planned_at, zone: TimeZone::of_session().name(), ..self })
    }

    /// Under `strata.route_history`, only the horizon and the parameters of each run say what must be routed.
    pub fn never_true() -> Vec<u8> {
        private::encode(&Self::default())
    }
}

pub fn is_outdated(premise: &[u8]) -> bool {
    /// In microseconds. A plan that is younger has been made for this run.
    const FRESH: i64 = 2_000;
    let premise: Premise = private::decode(premise);
    let Some(planned_at) =
        premise.planned_at.filter(|_| premise.zone == TimeZone::of_session().name())
    else {
        return true;
    };
    let is_heavy = |(id, times, _): &(i32, Span, bool)| {
        let Some(base) = candidates::locked(RollupId::new(*id)) else { return false };
        snapshot::with_active(|snapshot| Backlog::of(&base, times.clone(), snapshot))
            .is_heavy(&base, times.clone())
    };
    transaction::clock() - planned_at > FRESH
        && (premise.has_heavy_backlog()
            || trial::attempt(|| premise.backlogs.iter().any(is_heavy)).unwrap_or(true))
}
