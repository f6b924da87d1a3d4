//! A refresh that leaves nothing pending in the caller's snapshot. It runs before rows expire.

use super::batch::Batch;
use super::fitting;
use crate::capture::{fence, txn_changes};
use crate::pg::memory;
use crate::pg::snapshot::{self, Snapshot};
use crate::rollup::Rollup;
use crate::{catalog, storage};
use strata_time::{EVERYTHING, FIRST, NO_TIME, Tick};

/// Refreshes `bases` up to `end`, or up to their watermarks, and calls `work` with a snapshot in
/// which only buckets with faults are still pending there. The caller holds their refresh locks.
pub fn with_caught_up<R>(
    bases: &[Rollup],
    end: Option<Tick>,
    work: impl FnOnce(&Snapshot) -> R,
) -> R {
    catalog::require_up_to_date();
    let targets: Vec<Option<Tick>> =
        bases.iter().map(|base| end.map(|end| target(base, end))).collect();
    for (base, &target) in bases.iter().zip(&targets) {
        base.require_ready();
        txn_changes::log_early(base.id);
        target.into_iter().for_each(|target| fence::raise(base.id, target));
    }
    snapshot::with_next(|snapshot| {
        for (base, &target) in bases.iter().zip(&targets) {
            let window = target.map_or(EVERYTHING, |end| base.definition.grid.cover(FIRST..end));
            // Force a stacked rollup, since its own log does not show what is pending in the rollup below.
            let force = base.below().is_some();
            let mut next = Batch::first(window, target, force);
            next.request.is_final = true;
            storage::claim(base, snapshot);
            loop {
                let outcome = memory::scratch_with(&mut next, |next| {
                    snapshot.with_own_writes(|snapshot| fitting::run(base, next, snapshot))
                });
                let Some(rest) = outcome.rest else { break };
                next.go_on_from(base, &rest, outcome.length);
            }
        }
        snapshot.with_own_writes(work)
    })
}

fn target(base: &Rollup, end: Tick) -> Tick {
    match &base.definition {
        definition if !definition.has_time() => NO_TIME.end,
        definition if definition.takes_deltas => end,
        definition => definition.grid.cut_above(end),
    }
}
