//! The SQL functions that add an action, and that change, run and remove a job by its number.

use super::{policies, resolve, rollups};
use crate::catalog::jobs::{self, Kind, Schedule, Timing};
use crate::catalog::{self, inner, recipe};
use crate::error::{self, Error};
use crate::expirable::Expirable;
use crate::hypertable::Hypertable;
use crate::ingest::aggregating::Aggregating;
use crate::jobs::action;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::datum::{Row, Value};
use crate::pg::sql::sql;
use crate::pg::{role, transaction};
use crate::rollup::Rollup;
use crate::time::Length;
use crate::{columnstore, restore};
use strata_time::FIRST;

sql_function!(strata_add_job, |call| {
    transaction::require_writable(c"add_job");
    call.required_value(1, "schedule_interval");
    let job = action::add(
        call.required(0, "proc"),
        call.value(2).map(Value::print),
        policies::timing(call, [1, 3, 7]),
    )?;
    job.reschedule(
        Timing::default(),
        call.optional(6),
        None,
        Some(call.optional(4) == Some(false)),
    );
    Some(job.id)
});
sql_function!(strata_alter_job, alter);
sql_function!(strata_run_job, run);
sql_function!(strata_delete_job, delete);

/// Returns a job of the current role.
fn owned(id: i32) -> Option<Schedule> {
    transaction::require_writable(c"changing or running a job");
    catalog::require_up_to_date();
    restore::adopt();
    let job = jobs::numbered(id)?;
    role::require_owner(job.relation);
    if job.kind == Kind::Refresh {
        policies::rollups_to_change(inner::shown_view(job.relation));
    }
    jobs::numbered(id)
}

fn required(call: &Call) -> Schedule {
    let id = call.required(0, "job_id");
    owned(id).unwrap_or_else(|| Error::NoSuchJob(id).raise())
}

/// A job, and those that were added with it for the other inner rollups of its view.
fn with_siblings(job: Schedule) -> Vec<Schedule> {
    let all =
        (job.kind == Kind::Refresh).then(|| resolve::rollups(inner::shown_view(job.relation)));
    let others = all.into_iter().flatten().filter(|it| Some(it.id) != job.rollup);
    let is_sibling = |it: &Schedule| it.offsets == job.offsets || it.offsets == [None, None];
    let siblings =
        Vec::from_iter(others.flat_map(|it| jobs::refresh_policies(it.id)).filter(is_sibling));
    [job].into_iter().chain(siblings).collect()
}

fn alter(call: &Call) -> Opaque {
    // A policy that was not added, such as the compression of raw rows, has no job.
    let Some(id) = call.optional::<i32>(0) else { return call.return_rows([]) };
    let Some(job) = owned(id) else {
        if call.optional(8) != Some(true) {
            Error::NoSuchJob(id).raise();
        }
        error::notice(format!("job {id} does not exist, skipping"));
        return call.return_rows([]);
    };
    if [2, 3, 4, 9, 13].into_iter().any(|index| call.value(index).is_some()) {
        error::warning(
            "max_runtime, max_retries, retry_period, check_config and job_name have no effect"
                .into(),
            "A job runs to its end, and is tried again at least once a minute.".into(),
        );
    }
    for job in with_siblings(job) {
        call.value(6).into_iter().for_each(|config| configure(&job, config));
        let is_paused = call.optional(5).map(|is_scheduled: bool| !is_scheduled);
        job.reschedule(
            policies::timing(call, [1, 11, 12]),
            call.optional(10),
            call.optional(7),
            is_paused,
        );
        recipe::save_for(job.relation);
    }
    // The view shows a role its own jobs.
    const SETTINGS: &str = "SELECT * FROM strata_internal.job_settings WHERE job_id = $1";
    let printed =
        |row: &Row| (0..13).map(|column| row.field(column).map(|it| it.print())).collect();
    call.return_rows(sql(SETTINGS).bind(id).rows(printed))
}

/// Sets the offsets or the age that `config` has.
fn configure(job: &Schedule, config: Value) {
    // A number is for integer time. As text, it would be an interval of so many seconds.
    let entry = |name: &str| {
        let read = |row: &Row| Some((row.optional::<String>(0)?, row.get::<bool>(1)));
        let (text, is_number) = sql("SELECT $1 ->> $2, jsonb_typeof($1 -> $2) = 'number'")
            .bind_value(config)
            .bind(name)
            .first(read)??;
        Some(if is_number { Value::parse(&text, pgrx::pg_sys::INT8OID) } else { Value::of(text) })
    };
    if let Some(rollup) = job.rollup.map(Rollup::get) {
        let given = if rollup.definition.has_time() {
            ["start_offset", "end_offset"].map(entry)
        } else {
            [None, None]
        };
        let offsets = policies::offsets(given, &rollup);
        if job.is_default || policies::overlapping(&rollup, &offsets, Some(job.id)).is_some() {
            let hint = "Give each policy its own window, with add_continuous_aggregate_policy.";
            Error::invalid("that job cannot have this window", hint).raise();
        }
        return job.set_offsets(offsets);
    }
    let names = match job.kind {
        Kind::Action => return job.set_offsets([None, Some(config.print())]),
        Kind::Retention if jobs::retention(job.relation).drops_only => &["drop_created_before"][..],
        Kind::Retention => &["drop_after"],
        Kind::Columnstore => &["compress_after", "compress_created_before"],
        _ => Error::invalid("that job has no configuration", "Leave config out.").raise(),
    };
    let age = names.iter().find_map(|name| entry(name)).unwrap_or_else(|| {
        Error::invalid(
            format!("the configuration needs \"{}\"", names[0]),
            "It is the policy's age, as in '7 days'.",
        )
        .raise()
    });
    job.set_offsets([None, Some(policies::age(age, &Expirable::of(job.relation)))]);
}

fn run(call: &Call) {
    let job = required(call);
    let policy = || {
        let target = Expirable::of_policy(job.relation);
        let age = Length::parse(job.offsets[1].as_deref().unwrap_or_default(), target.time_type());
        (target.before_now(age), target)
    };
    match job.kind {
        Kind::Refresh => {
            let window = |rollup: &Rollup| crate::jobs::window(&job, rollup);
            rollups::refresh_view(inner::shown_view(job.relation), window, false, call.may_commit())
        }
        Kind::Retention => {
            let (cut, target) = policy();
            target.expire(cut)
        }
        Kind::Columnstore => {
            _ = columnstore::compress(
                resolve::rollup(job.relation).id,
                &(FIRST..policy().0).into(),
                usize::MAX,
            )
        }
        Kind::Merge => {
            _ = crate::jobs::merge(
                &resolve::aggregating_anywhere(job.relation).locked(),
                Aggregating::merge_all,
            )
        }
        Kind::Action => action::run(&job),
        Kind::Chunks => Hypertable::of(job.relation).iter().for_each(Hypertable::keep_up),
    }
}

fn delete(call: &Call) {
    let job = required(call);
    if [Kind::Merge, Kind::Chunks].contains(&job.kind) {
        Error::unsupported(
            "an aggregating table or a hypertable needs its job",
            "Pause it with alter_job(…, scheduled => false).",
        )
        .raise();
    }
    for job in with_siblings(job) {
        job.delete();
        if job.kind == Kind::Action {
            action::remove(&job);
        }
        recipe::save_for(job.relation);
    }
}
