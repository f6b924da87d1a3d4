//! A refresh that a user asks for.

use super::{Progress, Run, Window, lock};
use crate::capture;
use crate::catalog::{self, Rollup, RollupId};
use crate::cluster::{self, Distributed};
use crate::error::{self, Error};
use crate::pg::call::{Call, sql_function};
use crate::pg::lock::Mode;
use crate::pg::transaction::{self, Control, Failure};
use crate::pg::{Oid, relation};

sql_function!(strata_refresh, procedure);

fn procedure(call: &Call) {
    let window = |rollup: &Rollup| {
        let [start, end] = [1, 2].map(|index| {
            call.value(index).map(|argument| rollup.definition.bucket_type.point(argument))
        });
        if start.zip(end).is_some_and(|(start, end)| start >= end) {
            Error::invalid(
                "the refresh window must start before it ends",
                "Give window_start first, then window_end.",
            )
            .raise();
        }
        Window { start, end }
    };
    refresh_view(
        call.required(0, "the rollup"),
        window,
        call.optional(3) == Some(true),
        call.may_commit(),
    );
}

/// For a view that the current role must own.
pub fn refresh_view(
    view: Oid,
    window: impl FnOnce(&Rollup) -> Window,
    force: bool,
    may_commit: bool,
) {
    if let Some(distributed) = Distributed::owned(view) {
        return cluster::nodes::refresh_if_free(
            &distributed,
            window(&distributed.rollup()),
            force,
            may_commit,
        );
    }
    let rollup = Rollup::owned(view);
    refresh(&rollup, window(&rollup), force, may_commit);
}

pub fn refresh(rollup: &Rollup, window: Window, force: bool, may_commit: bool) {
    transaction::require_writable(c"REFRESH MATERIALIZED VIEW");
    let levels = window.bottom_up(rollup);
    if may_commit {
        Control::take(|control| {
            run_levels(&levels, force, Some(control)).unwrap_or_else(|failure| failure.raise())
        });
    } else if let Err(failure) = run_levels(&levels, force, None) {
        failure.raise();
    }
}

/// Refreshes each level in turn, and forces only the last. Given `control`, each batch commits,
/// and an error is returned with the transaction still usable. Otherwise errors are raised.
/// A bucket on which the query fails is an error only once all the others are stored.
pub fn run_levels(
    levels: &[(RollupId, Window)],
    force: bool,
    control: Option<&Control>,
) -> Result<(), Failure> {
    catalog::require_up_to_date();
    let mut fault = None;
    for (position, &(id, window)) in levels.iter().enumerate() {
        let mut run = Run::new(id, window);
        (run.force, run.commits) = (force && position + 1 == levels.len(), control.is_some());
        let mut reported = 0.0;
        loop {
            let progress = match control {
                Some(control) => {
                    transaction::attempt(|| step(&mut run)).inspect(|_| control.commit())?
                }
                None => step(&mut run),
            };
            let Progress::Partial(share) = progress else { break };
            if share >= reported + 0.1 {
                let name = relation::name(Rollup::get(id).entry().view);
                error::notice(format!("rollup \"{name}\" is {:.0}% refreshed", share * 100.0));
                reported = share;
            }
        }
        fault = fault.or(run.fault);
    }
    fault.map_or(Ok(()), |fault| transaction::attempt(|| fault.raise()))
}

fn step(run: &mut Run) -> Progress {
    lock(run.id).acquire(Mode::Exclusive);
    if run.id.is_ready() {
        return run.step();
    }
    // A step of its own, so that writers are not held up for a batch.
    capture::repair(&Rollup::get(run.id));
    crate::upgrade::convert_all(|id| id == run.id);
    Progress::Partial(0.0)
}
