//! Running a batch again in other ways, until it fits its memory and its values can be computed.

use super::batch::{self, Outcome, Request};
use crate::catalog::Rollup;
use crate::definition::merging::Merging;
use crate::pg::snapshot::Snapshot;
use crate::pg::{memory, relation, role};
use crate::{limits, settings};

/// A hash table admits no new groups once it is full, but the states of those that it has go on growing.
const ONE_GROUP_AT_A_TIME: &[(&str, &str)] =
    &[("enable_hashagg", "off"), ("max_parallel_workers_per_gather", "0")];

/// What it changes in `request` holds for the later batches too.
pub fn run(rollup: &Rollup, request: &mut Request, snapshot: &Snapshot) -> Outcome {
    let entry = rollup.entry_at(snapshot);
    loop {
        let purpose =
            || format!("REFRESH MATERIALIZED VIEW {}", relation::qualified_name(entry.view));
        let settings = if request.thrift.is_on() { ONE_GROUP_AT_A_TIME } else { &[] };
        let work = || {
            memory::scratch(|| {
                role::with_settings(settings, || batch::run(rollup, entry, request, snapshot))
            })
        };
        let failure = match limits::within_refresh_memory(purpose, work) {
            Ok(outcome) => return outcome,
            Err(failure) => failure,
        };
        let tighter = request.thrift.tighter(settings::BATCH_ROWS.get().into());
        match tighter.filter(|_| failure.is_out_of_memory()) {
            Some(thrift) => request.thrift = thrift,
            None if failure.is_about_data() && keep_buckets_whole(rollup, request, snapshot) => {}
            None => failure.raise(),
        }
    }
}

/// A value such as `1 / sum(x)` can fail on the stored part of a bucket, and not on the whole. The
/// watermark then stops before that bucket, on every level. Returns whether that changes anything.
fn keep_buckets_whole(rollup: &Rollup, request: &mut Request, snapshot: &Snapshot) -> bool {
    if !rollup.definition.merging.as_ref().is_some_and(Merging::has_values) {
        return false;
    }
    if request.thrift.is_on() && std::mem::take(&mut request.may_split) {
        return true;
    }
    let Some(target) = request.target.filter(|_| !request.is_final && !request.has_retreated)
    else {
        return false;
    };
    let members = rollup.and_levels(Some(snapshot));
    request.target = members.iter().map(|member| member.definition.grid.cut_below(target)).min();
    request.has_retreated = true;
    request.target < Some(target)
}
