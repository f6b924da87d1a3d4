//! Runs a manual refresh of a rollup and of those that it is stacked on.

use super::{Progress, Run, Window};
use crate::catalog::{self, RollupId};
use crate::pg::lock::Mode;

use crate::pg::transaction::{self, Control, Failure};
use crate::rollup::Rollup;
use crate::{capture, error, storage};

/// Refreshes `rollup` within `window`. `on_repair` is called for each base whose capture had to be restarted.
pub fn refresh(
    rollup: &Rollup,
    window: Window,
    force: bool,
    may_commit: bool,
    on_repair: fn(RollupId),
) {
    refresh_all(&[(rollup, window)], force, may_commit, on_repair);
}

pub fn refresh_all(
    all: &[(&Rollup, Window)],
    force: bool,
    may_commit: bool,
    on_repair: fn(RollupId),
) {
    transaction::require_writable(c"REFRESH MATERIALIZED VIEW");
    let levels = Vec::from_iter(all.iter().flat_map(|(rollup, window)| window.bottom_up(rollup)));
    let forced = Vec::from_iter(all.iter().filter(|_| force).map(|(rollup, _)| rollup.base_id()));
    if may_commit {
        Control::take(|control| {
            run_levels(&levels, &forced, Some(control), on_repair)
                .unwrap_or_else(|failure| failure.raise())
        });
    } else if let Err(failure) = run_levels(&levels, &forced, None, on_repair) {
        failure.raise();
    }
}

/// Refreshes each of `levels` in turn, and those that are `forced` in full. Given `control`, each
/// batch commits, and an error is returned with the transaction still usable. Otherwise errors are
/// raised. A bucket on which the query fails is reported only after all the others are stored.
pub fn run_levels(
    levels: &[(RollupId, Window)],
    forced: &[RollupId],
    control: Option<&Control>,
    on_repair: fn(RollupId),
) -> Result<(), Failure> {
    catalog::require_up_to_date();
    let mut fault = None;
    for &(id, window) in levels {
        let mut run = Run::new(id, window);
        (run.force, run.commits) = (forced.contains(&id), control.is_some());
        let mut reported = 0.0;
        loop {
            let progress = match control {
                Some(control) => transaction::attempt(|| step(&mut run, on_repair))
                    .inspect(|_| control.commit())?,
                None => step(&mut run, on_repair),
            };
            let Progress::Partial(share) = progress else { break };
            if share >= reported + 0.1 {
                let name = Rollup::get(id).view_name();
                error::notice(format!("rollup \"{name}\" is {:.0}% refreshed", share * 100.0));
                reported = share;
            }
        }
        fault = fault.or(run.fault);
    }
    fault.map_or(Ok(()), |fault| transaction::attempt(|| fault.raise()))
}

fn step(run: &mut Run, on_repair: fn(RollupId)) -> Progress {
    storage::lock(run.id).acquire(Mode::AccessExclusive);
    if run.id.is_ready() {
        return run.step();
    }
    // The repair blocks writers, so it gets its own step and does not hold its locks through a batch.
    capture::repair(&Rollup::get(run.id));
    on_repair(run.id);
    Progress::Partial(0.0)
}
