//! Retries a failed batch: smaller if it ran out of memory, or without the buckets on which the query fails.

use super::batch::{self, Batch, Outcome};
use super::faults;
use crate::pg::snapshot::Snapshot;
use crate::pg::{memory, relation, role};
use crate::rollup::Rollup;
use crate::{limits, settings};
use strata_time::RangeSet;

/// Forces sorted aggregation. A hash aggregate spills new groups, but the states already in memory keep growing.
const ONE_GROUP_AT_A_TIME: &[(&str, &str)] =
    &[("enable_hashagg", "off"), ("max_parallel_workers_per_gather", "0")];

/// Runs a batch, with retries. The adjustments that it makes to `next` apply to later batches too.
pub fn run(rollup: &Rollup, next: &mut Batch, snapshot: &Snapshot) -> Outcome {
    let entry = rollup.entry_at(snapshot);
    loop {
        let purpose =
            || format!("REFRESH MATERIALIZED VIEW {}", relation::qualified_name(entry.view));
        let settings = if next.backoff.is_on() { ONE_GROUP_AT_A_TIME } else { &[] };
        let work = || {
            memory::scratch_with(next, |next| {
                role::with_settings(settings, || batch::run(rollup, entry, next, snapshot))
            })
        };
        let failure = match limits::within_refresh_memory(purpose, work) {
            Ok(outcome) => return outcome,
            Err(failure) => failure,
        };
        let tighter = next.backoff.tighter(settings::BATCH_ROWS.get().into());
        match tighter.filter(|_| failure.is_out_of_memory()) {
            Some(backoff) => next.backoff = backoff,
            None if failure.is_about_rows() && isolate_fault(rollup, next, snapshot) => {}
            None => failure.raise(),
        }
    }
}

/// After a batch has failed, finds the buckets to leave out, or else tries another way. Returns whether to retry.
fn isolate_fault(rollup: &Rollup, next: &mut Batch, snapshot: &Snapshot) -> bool {
    let known = next.request.uncountable.clone();
    let search = |times: &RangeSet| faults::of_rows(rollup, &times.without(&known), snapshot);
    let mut found = search(&next.attempted);
    if found.is_empty() && !next.defers_values && !rollup.value_outputs().is_empty() {
        next.defers_values = true;
        return true;
    }
    if found.is_empty() {
        // Where rows have expired, a level reads its whole, wider bucket from the source, so search there too.
        let widen = |times: RangeSet, level: &Rollup| level.definition.grid.cover_all(&times);
        let widest = rollup.and_levels(Some(snapshot)).iter().fold(next.attempted.clone(), widen);
        found = search(&widest.without(&next.attempted));
    }
    for level in rollup.levels(Some(snapshot)) {
        if found.is_empty() {
            let buckets = level.definition.grid.cover_all(&next.attempted);
            found = faults::of_states(&level, &buckets.without(&known), snapshot);
        }
    }
    let is_retried = !found.is_empty() || !std::mem::replace(&mut next.skips_late_rows, true);
    next.request.uncountable =
        known.iter().chain(found.iter().map(|it| it.buckets.clone())).collect();
    next.faults.extend(found);
    is_retried
}
