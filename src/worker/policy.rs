//! A rollup's schedule.

use crate::catalog::{Rollup, RollupId};
use crate::error::{self, Error};
use crate::pg::call::{Call, sql_function};
use crate::pg::datum::{Instant, Interval};
use crate::pg::lock::{Lock, Mode};
use crate::pg::sql::sql;
use crate::pg::{background, relation};
use crate::restore::recipe;
use crate::time::{Length, clock};
use strata_time::calendar::{MEAN_MONTH, SECOND, TIMESTAMPS};

sql_function!(strata_add_policy, add);
sql_function!(strata_remove_policy, remove);

pub fn add_default(id: RollupId) {
    sql("INSERT INTO strata_internal.job (rollup_id) VALUES ($1)").bind(id).run();
    super::wake_at_commit();
}

/// The rollup that the call names, with its schedule locked against other changes.
fn rollup_to_change(call: &Call) -> Rollup {
    let rollup = Rollup::argument(call);
    Lock::private(3, rollup.id.number() as u32).acquire(Mode::Exclusive);
    rollup
}

pub(super) fn checked_period(every: Interval) -> Interval {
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

pub(super) fn warn_if_no_worker() {
    if !background::is_preloaded() {
        let hint = "Add pg_strata to shared_preload_libraries and restart the server.";
        error::warning(
            "no background worker is running, so the policy will not run".into(),
            hint.into(),
        );
    }
}

fn add(call: &Call) -> Option<i32> {
    let rollup = rollup_to_change(call);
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
        clock::require(&rollup);
    }
    // An offset that leaves the calendar would fail on every run.
    for offset in
        [start, end].into_iter().flatten().filter(|offset| matches!(offset, Length::Interval(_)))
    {
        clock::before_now(&rollup, offset);
    }
    let every = checked_period(call.required(3, "schedule_interval"));
    let first_run: Option<i64> = call.optional(5);
    if first_run.is_some_and(|time| !TIMESTAMPS.contains(&time.into())) {
        Error::invalid("initial_start must be finite", "Leave it out to start now.").raise();
    }

    let view = rollup.entry().view;
    const EXISTING: &str =
        "SELECT id FROM strata_internal.job WHERE rollup_id = $1 AND schedule_interval IS NOT NULL";
    if let Some(job) = sql(EXISTING).bind(rollup.id).value() {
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
    delete(rollup.id);
    super::wake_at_commit();
    const ADD: &str = "INSERT INTO strata_internal.job (rollup_id, start_offset, end_offset, schedule_interval, schedule_start, next_run)
        VALUES ($1, $2, $3, $4, coalesce($5, now()), coalesce($5, now())) RETURNING id";
    let offsets =
        sql(ADD).bind(rollup.id).bind(start.map(Length::spelling)).bind(end.map(Length::spelling));
    let job = offsets.bind(every).bind(first_run.map(Instant)).value();
    recipe::save(rollup.id);
    job
}

/// It removes the default schedule too, which leaves the rollup to be refreshed by hand.
fn remove(call: &Call) {
    let rollup = rollup_to_change(call);
    let view = rollup.entry().view;
    match delete(rollup.id) {
        true => recipe::save(rollup.id),
        false if call.optional(1) == Some(true) => error::notice(format!(
            "rollup \"{}\" has no refresh policy, skipping",
            relation::name(view)
        )),
        false => Error::NoPolicy(view, "refresh").raise(),
    }
}

fn delete(id: RollupId) -> bool {
    sql("DELETE FROM strata_internal.job WHERE rollup_id = $1").bind(id).run() > 0
}
