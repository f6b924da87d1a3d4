//! Adding and removing the policies for refreshes, retention and the columnstore.

use super::resolve;
use crate::catalog::jobs::{self, Kind};
use crate::catalog::{self, inner, recipe};
use crate::code::clock;
use crate::error::{self, Error};
use crate::pg::call::{Call, sql_function};
use crate::pg::datum::Interval;
use crate::pg::lock::{Lock, Mode};
use crate::pg::{Oid, background, relation, role, transaction};
use crate::rollup::Rollup;
use crate::time::Length;
use crate::{columnstore, restore};
use strata_time::calendar::{MEAN_MONTH, SECOND, TIMESTAMPS};

sql_function!(strata_add_policy, add_refresh);
sql_function!(strata_remove_policy, remove_refresh);
sql_function!(strata_add_retention_policy, |call| add(call, Kind::Retention));
sql_function!(strata_remove_retention_policy, |call| remove(call, Kind::Retention));
sql_function!(strata_add_columnstore_policy, |call| {
    let rollup = resolve::rollup_argument(call);
    columnstore::require_time(&rollup);
    add(call, Kind::Columnstore);
    columnstore::enable(&rollup);
    recipe::save(rollup.id);
});
sql_function!(strata_remove_columnstore_policy, |call| remove(call, Kind::Columnstore));

/// Returns the rollups behind the view that the call names, after locking their schedules against concurrent changes.
fn rollups_to_change(call: &Call) -> Vec<Rollup> {
    let all = resolve::rollups(call.required(0, "the rollup"));
    all.iter()
        .for_each(|it| Lock::private(3, it.id.number() as u32).acquire(Mode::AccessExclusive));
    all
}

fn checked_period(every: Interval) -> Interval {
    let goes_back = every.months < 0 || every.elapsed() < 0;
    if goes_back
        || !(SECOND / 1_000..=12_000 * MEAN_MONTH).contains(&Length::Interval(every).ticks())
    {
        Error::invalid(
            "schedule_interval is out of range",
            "Use an interval from 1 millisecond to 1000 years, with no negative part.",
        )
        .raise();
    }
    every
}

fn warn_if_no_worker() {
    if !background::is_preloaded() {
        let hint = "Add pg_strata to shared_preload_libraries and restart the server.";
        error::warning(
            "no background worker is running, so the policy will not run".into(),
            hint.into(),
        );
    }
}

/// The offsets of a refresh policy, as text.
fn offsets(call: &Call, rollup: &Rollup) -> [Option<String>; 2] {
    if call.value(1).or(call.value(2)).is_some() {
        rollup.require_time("a policy's offset", "Pass NULL for start_offset and end_offset.");
    }
    let [start, end] = [1, 2].map(|index| {
        call.value(index).map(|offset| Length::of(offset, rollup.definition.bucket_type))
    });
    if start.zip(end).is_some_and(|(start, end)| start.ticks() <= end.ticks()) {
        Error::invalid(
            "start_offset must be greater than end_offset",
            "Both count back from now, as in '1 day' and '1 hour'.",
        )
        .raise();
    }
    if start.or(end).is_some() {
        clock::require(rollup);
    }
    // Try each offset now, since one that is out of the timestamp range would fail on every run.
    for offset in
        [start, end].into_iter().flatten().filter(|offset| matches!(offset, Length::Interval(_)))
    {
        clock::before_now(rollup, offset);
    }
    [start, end].map(|offset| offset.map(Length::spelling))
}

/// Returns the first rollup's job.
fn add_refresh(call: &Call) -> Option<i32> {
    let all = rollups_to_change(call);
    let own =
        |it: &Rollup| if resolve::takes_times(it, &all) { offsets(call, it) } else { [None, None] };
    let offsets = Vec::from_iter(all.iter().map(own));
    let every = checked_period(call.required(3, "schedule_interval"));
    let first_run: Option<i64> = call.optional(5);
    if first_run.is_some_and(|time| !TIMESTAMPS.contains(&time.into())) {
        Error::invalid("initial_start must be finite", "Leave it out to start now.").raise();
    }

    let view = inner::shown_view(all[0].entry().view);
    if let Some(job) = jobs::refresh_policy(all[0].id) {
        if call.optional(4) != Some(true) {
            Error::PolicyExists(view, "refresh").raise();
        }
        error::notice(format!(
            "rollup \"{}\" already has a refresh policy, skipping",
            relation::name(view)
        ));
        return Some(job);
    }
    warn_if_no_worker();
    let add = |(rollup, offsets): (&Rollup, _)| {
        let job = jobs::add_refresh_policy(rollup.id, offsets, every, first_run);
        recipe::save(rollup.id);
        job
    };
    Vec::from_iter(all.iter().zip(offsets).map(add))[0]
}

/// Also removes the default schedule, so the rollup is then refreshed only by hand.
fn remove_refresh(call: &Call) {
    let mut all = rollups_to_change(call);
    let view = inner::shown_view(all[0].entry().view);
    all.retain(|rollup| jobs::remove_refresh(rollup.id));
    match !all.is_empty() {
        true => all.iter().for_each(|rollup| recipe::save(rollup.id)),
        false if call.optional(1) == Some(true) => error::notice(format!(
            "rollup \"{}\" has no refresh policy, skipping",
            relation::name(view)
        )),
        false => Error::NoPolicy(view, "refresh").raise(),
    }
}

fn add(call: &Call, kind: Kind) -> Option<i32> {
    transaction::require_writable(c"adding a policy");
    catalog::require_up_to_date();
    let target = resolve::expirable(call).on_schedule();
    let relation = target.relation();
    let age = call.required_value(1, "the age");
    let age = Length::of(age, target.time_type());
    if age.ticks() < 0 {
        Error::invalid("the age must not be negative", "It counts back from now, as in '7 days'.")
            .raise();
    }
    target.rollup().into_iter().for_each(clock::require);
    // Try the age now, since one that is out of the timestamp range would fail on every run.
    if let Length::Interval(_) = age {
        target.before_now(age);
    }
    if let Some(job) =
        jobs::add(relation, kind, &age.spelling(), call.optional(3).map(checked_period))
    {
        warn_if_no_worker();
        recipe::save_for(relation);

        return Some(job);
    }
    if call.optional(2) != Some(true) {
        Error::PolicyExists(relation, kind.name()).raise();
    }
    error::notice(format!(
        "\"{}\" already has a {} policy, skipping",
        relation::name(relation),
        kind.name()
    ));
    jobs::find(relation, kind)
}

fn remove(call: &Call, kind: Kind) {
    transaction::require_writable(c"removing a policy");
    let relation: Oid = call.required(0, "the relation");
    if relation::kind(relation).is_some() {
        role::require_owner(relation);
    }
    restore::adopt();
    if jobs::remove(relation, kind) {
        recipe::save_for(relation);
    } else {
        if call.optional(1) != Some(true) {
            Error::NoPolicy(relation, kind.name()).raise();
        }
        error::notice(format!(
            "\"{}\" has no {} policy, skipping",
            relation::name(relation),
            kind.name()
        ));
    }
}
