//! Adding and removing the policies for refreshes, retention and the columnstore.

use super::resolve;
use crate::catalog::jobs::{self, Kind, Retention, Timing};
use crate::catalog::{self, inner, recipe};
use crate::code::clock;
use crate::error::{self, Error};
use crate::expirable::Expirable;
use crate::pg::call::{Call, sql_function};
use crate::pg::datum::{Interval, Value};
use crate::pg::lock::{Lock, Mode};
use crate::pg::{Oid, background, relation, role, transaction};
use crate::rollup::Rollup;
use crate::time::Length;
use crate::{columnstore, restore};
use strata_time::Tick;
use strata_time::calendar::{MEAN_MONTH, SECOND, TIMESTAMPS};

sql_function!(strata_add_policy, add_refresh);
sql_function!(strata_remove_policy, remove_refresh);
sql_function!(strata_add_retention_policy, |call| add(call, Kind::Retention));
sql_function!(strata_remove_retention_policy, |call| remove(call, Kind::Retention));
sql_function!(strata_add_columnstore_policy, |call| {
    if resolve::is_raw_table(call.required(0, "the rollup")) {
        return None;
    }
    let rollup = resolve::rollup_argument(call);
    columnstore::require_time(&rollup);
    let job = add(call, Kind::Columnstore);
    columnstore::enable(&rollup);
    recipe::save(rollup.id);
    job
});
sql_function!(strata_remove_columnstore_policy, |call| !resolve::is_raw_table(
    call.required(0, "the rollup")
) && remove(call, Kind::Columnstore));

/// Returns the rollups behind the view that the call names, after locking their schedules against concurrent changes.
pub(super) fn rollups_to_change(view: Oid) -> Vec<Rollup> {
    transaction::require_writable(c"changing a policy");
    let all = resolve::rollups(view);
    all.iter()
        .for_each(|it| Lock::private(3, it.id.number() as u32).acquire(Mode::AccessExclusive));
    all
}

/// Reads the arguments at these positions: the period, the first run and the time zone.
pub(super) fn timing(call: &Call, [every, first_run, zone]: [usize; 3]) -> Timing {
    let timing = Timing {
        every: call.optional(every).map(checked_period),
        first_run: call.optional(first_run),
        zone: call.optional(zone),
    };
    if timing.first_run.is_some_and(|time| !TIMESTAMPS.contains(&time.into())) {
        Error::invalid("initial_start must be finite", "Leave it out to start now.").raise();
    }
    // PostgreSQL refuses a zone that it does not know.
    timing.zone.iter().for_each(|zone| role::with_settings(&[("TimeZone", zone)], || ()));
    timing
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
pub(super) fn offsets(given: [Option<Value>; 2], rollup: &Rollup) -> [Option<String>; 2] {
    if given[0].or(given[1]).is_some() {
        rollup.require_time("a policy's offset", "Pass NULL for start_offset and end_offset.");
    }
    let [start, end] =
        given.map(|it| it.map(|offset| Length::of(offset, rollup.definition.bucket_type)));
    if start.zip(end).is_some_and(|(start, end)| start.ticks() <= end.ticks()) {
        Error::invalid(
            "start_offset must be greater than end_offset",
            "Both count back from now, as in '1 day' and '1 hour'.",
        )
        .raise();
    }
    if start.or(end).is_some() {
        clock::require(rollup.bottom().definition.source(), rollup.definition.bucket_type);
    }
    // Try each offset now, since one that is out of the timestamp range would fail on every run.
    for offset in
        [start, end].into_iter().flatten().filter(|offset| matches!(offset, Length::Interval(_)))
    {
        clock::before_now(rollup, offset);
    }
    [start, end].map(|offset| offset.map(Length::spelling))
}

/// Returns a refresh policy, other than `own`, whose window overlaps that of `offsets`.
pub(super) fn overlapping(
    rollup: &Rollup,
    offsets: &[Option<String>; 2],
    own: Option<i32>,
) -> Option<i32> {
    let ages = |[start, end]: &[Option<String>; 2]| {
        let age = |offset: &String| Length::parse(offset, rollup.definition.bucket_type).ticks();
        end.as_ref().map_or(Tick::MIN, age)..start.as_ref().map_or(Tick::MAX, age)
    };
    let (wanted, policies) = (ages(offsets), jobs::refresh_policies(rollup.id));
    let mut others =
        policies.iter().filter(|it| Some(it.id) != own).map(|it| (it.id, ages(&it.offsets)));
    others.find(|(_, other)| other.start < wanted.end && wanted.start < other.end).map(|(id, _)| id)
}

/// Returns the first rollup's job.
fn add_refresh(call: &Call) -> Option<i32> {
    catalog::require_up_to_date();
    let all = rollups_to_change(call.required(0, "the rollup"));
    let own = |it: &Rollup| {
        if resolve::takes_times(it, &all) {
            offsets([call.value(1), call.value(2)], it)
        } else {
            [None, None]
        }
    };
    let offsets = Vec::from_iter(all.iter().map(own));
    call.required_value(3, "schedule_interval");
    let timing = timing(call, [3, 5, 6]);

    let view = inner::shown_view(all[0].entry().view);
    if let Some(job) =
        all.iter().zip(&offsets).find_map(|(rollup, offsets)| overlapping(rollup, offsets, None))
    {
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
        let job = jobs::add_refresh_policy(rollup.id, offsets, &timing);
        recipe::save(rollup.id);
        job
    };
    Vec::from_iter(all.iter().zip(offsets).map(add))[0]
}

/// Also removes the default schedule, so the rollup is then refreshed only by hand.
fn remove_refresh(call: &Call) {
    let mut all = rollups_to_change(call.required(0, "the rollup"));
    let view = inner::shown_view(all[0].entry().view);
    all.retain(|rollup| jobs::remove_refresh(rollup.id));
    match !all.is_empty() {
        true => all.iter().for_each(|rollup| recipe::save(rollup.id)),
        false if call.optional(2).or(call.optional(1)) == Some(true) => error::notice(format!(
            "rollup \"{}\" has no refresh policy, skipping",
            relation::name(view)
        )),
        false => Error::NoPolicy(view, "refresh").raise(),
    }
}

/// The age of a retention or columnstore policy, as text.
pub(super) fn age(given: Value, target: &Expirable) -> String {
    let age = Length::of(given, target.time_type());
    if age.ticks() < 0 {
        Error::invalid("the age must not be negative", "It counts back from now, as in '7 days'.")
            .raise();
    }
    clock::require(target.clocked_table(), target.time_type());
    // Try the age now, since one that is out of the timestamp range would fail on every run.
    if let Length::Interval(_) = age {
        target.before_now(age);
    }
    age.spelling()
}

fn add(call: &Call, kind: Kind) -> Option<i32> {
    transaction::require_writable(c"adding a policy");
    catalog::require_up_to_date();
    let target = resolve::expirable(call).on_schedule();
    let (relation, by_creation) = (target.relation(), call.value(6));
    if by_creation.is_some() && call.value(1).is_some() {
        Error::invalid(
            "a policy has one age",
            "Give it either by the rows' time or by the chunks' creation.",
        )
        .raise();
    }
    let (age, timing) = (
        age(by_creation.unwrap_or_else(|| call.required_value(1, "the age")), &target),
        timing(call, [3, 4, 5]),
    );
    if let Some(job) = jobs::add(relation, kind, &age, timing.every) {
        jobs::numbered(job)?.reschedule(timing, None, None, None);
        if let Expirable::Source { rows, reader, .. } = target {
            let time_column = rows.column_name().filter(|_| reader.is_none());
            jobs::set_retention(job, Retention { time_column, drops_only: by_creation.is_some() });
        }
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

/// Returns whether there was one.
fn remove(call: &Call, kind: Kind) -> bool {
    transaction::require_writable(c"removing a policy");
    let relation: Oid = call.required(0, "the relation");
    if relation::kind(relation).is_some() {
        role::require_owner(relation);
    }
    restore::adopt();
    if jobs::remove(relation, kind) {
        recipe::save_for(relation);
        return true;
    }
    if call.optional(1) != Some(true) {
        Error::NoPolicy(relation, kind.name()).raise();
    }
    error::notice(format!(
        "\"{}\" has no {} policy, skipping",
        relation::name(relation),
        kind.name()
    ));
    false
}
