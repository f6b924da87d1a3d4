//! Running one job, a batch at a time.

use super::step::{JobStep, run_step};
use crate::catalog::jobs::{Kind, Schedule};
use crate::catalog::runs::{self, Record};
use crate::code::clock;
use crate::expirable::Expirable;
use crate::hypertable::Hypertable;
use crate::ingest::aggregating::Aggregating;
use crate::pg::lock::Mode;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::transaction::{self, Failure};
use crate::pg::{background, relation};
use crate::refresh::{Progress, Run, Window};
use crate::rollup::{Rollup, security};
use crate::time::Length;
use crate::{citus, columnstore, error, settings, storage};
use std::collections::VecDeque;
use strata_time::schedule::{backoff, policy_pause};
use strata_time::{FIRST, Tick};

pub struct Job {
    pub schedule: Schedule,
    /// Fixed by the first step, so that the job ends however fast rows arrive or get old.
    work: Option<Work>,
    started_at: i64,
    /// As in `WorkerArgs`.
    is_quiet: bool,
}

enum Work {
    /// The refreshes left to do, bottom up. The last is that of the job's own rollup.
    Refreshes(VecDeque<Run>),
    /// What to expire or compress, and the time before which to do so.
    Before(Expirable, Tick),
}

impl Job {
    pub fn new(schedule: Schedule, is_quiet: bool) -> Self {
        Self { schedule, is_quiet, work: None, started_at: transaction::clock() }
    }

    fn rollup(&self) -> Option<Rollup> {
        Rollup::find(self.schedule.rollup?)
    }

    /// Runs one batch, in a transaction of its own.
    pub fn step(&mut self) -> JobStep {
        let work = |job: &mut Self| match job.schedule.kind {
            Kind::Refresh => job.refresh(),
            Kind::Retention | Kind::Columnstore => job.apply_policy(),
            Kind::Merge => job.merge(),
            Kind::Chunks => job.make_chunks(),
            Kind::Action if job.schedule.hold() => {
                super::action::run(&job.schedule);
                job.succeed(0)
            }
            Kind::Action => JobStep::Over,
        };
        run_step(self, work, Self::fail)
    }

    fn refresh(&mut self) -> JobStep {
        let Some(rollup) = self.rollup().filter(|rollup| rollup.base_id().is_ready()) else {
            return JobStep::Over;
        };
        let mut runs = match self.work.take() {
            Some(Work::Refreshes(runs)) => runs,
            _ => self.plan_refreshes(&rollup),
        };
        let run = runs.front_mut().expect("a job with no runs left is over");
        // Whoever holds the lock is refreshing already.
        if !storage::lock(run.id).try_acquire(Mode::AccessExclusive) || !run.id.is_ready() {
            return JobStep::Over;
        }
        background::report_activity(&format!(
            "refreshing {}",
            relation::qualified_name(Rollup::get(run.id).entry().view)
        ));
        if let Progress::Done = run.step() {
            let run = runs.pop_front().expect("it was just stepped");
            if let Some((fault, message)) =
                run.fault.as_ref().and_then(|it| Some((it, it.message.clone()?)))
            {
                error::warning(message, fault.hint());
            }
            if runs.is_empty() {
                return if run.did_work || run.is_always_recorded {
                    self.succeed(0)
                } else {
                    JobStep::Over
                };
            }
        }
        self.work = Some(Work::Refreshes(runs));
        JobStep::Unfinished
    }

    /// A policy also refreshes the rollups below, as a manual refresh does. The default schedule leaves them to their
    /// own jobs, so that it does not override their policies.
    fn plan_refreshes(&self, rollup: &Rollup) -> VecDeque<Run> {
        let levels = window(&self.schedule, rollup)
            .bottom_up(rollup)
            .into_iter()
            .filter(|&(id, _)| id == rollup.base_id() || !self.schedule.is_default);
        let run = |(id, window)| {
            let mut run = Run::new(id, window);
            run.commits = true;
            run.may_wait = self.schedule.is_default && !self.is_quiet;
            run.record.is_scheduled = true;
            run.is_always_recorded = id == rollup.base_id()
                && (!self.schedule.is_default
                    || self.schedule.is_first
                    || self.schedule.failures > 0);
            run
        };
        levels.map(run).collect()
    }

    fn apply_policy(&mut self) -> JobStep {
        let Schedule { kind, relation, offsets: [_, age], .. } = &self.schedule;
        // Lock the policy's row, so that a policy whose removal has committed deletes nothing more.
        let Some(age) = age.as_deref().filter(|_| self.schedule.hold()) else {
            return JobStep::Over;
        };
        background::report_activity(&format!(
            "running the {} policy of {}",
            kind.name(),
            relation::qualified_name(*relation)
        ));
        let (mut target, cut) = match self.work.take() {
            Some(Work::Before(target, cut)) => (target, cut),
            _ => {
                let target = Expirable::of_policy(*relation);
                let cut = target.before_now(Length::parse(age, target.time_type()));
                (target, cut)
            }
        };
        let has_more = match &target {
            Expirable::Rollup(rollup) if *kind == Kind::Columnstore => {
                columnstore::compress(rollup.id, &(FIRST..cut).into(), 1) > 0
            }
            _ => target.step(cut),
        };
        if has_more {
            self.work = Some(Work::Before(target, cut));
            return JobStep::Unfinished;
        }
        self.succeed(pause(&target, Length::parse(age, target.time_type()), cut))
    }

    fn make_chunks(&self) -> JobStep {
        let Some(table) = Hypertable::of(self.schedule.relation) else { return JobStep::Over };
        table.keep_up();
        self.succeed(table.pause())
    }

    /// Merges one batch of partial rows. With nothing to merge it records no run, so the job stays due.
    fn merge(&self) -> JobStep {
        let Some(table) = Aggregating::of_view(self.schedule.relation) else {
            return JobStep::Over;
        };
        // A table without its triggers may still be being loaded by a restore.
        if !table.has_triggers() || !storage::lock(table.id).try_acquire(Mode::AccessExclusive) {
            return JobStep::Over;
        }
        background::report_activity(&format!("merging {}", relation::qualified_name(table.view)));
        match merge(&table.locked(), Aggregating::merge_batch) {
            0 if self.schedule.failures == 0 => JobStep::Over,
            rows if rows >= settings::BATCH_ROWS.get().into() => JobStep::Unfinished,
            _ => self.succeed(0),
        }
    }

    fn succeed(&self, pause: i64) -> JobStep {
        self.schedule.record_success(
            transaction::clock().saturating_add(pause.max(settings::refresh_interval())),
        );
        JobStep::Over
    }

    fn fail(&mut self, failure: &Failure) -> JobStep {
        let (Schedule { kind, relation, failures, .. }, rollup) = (&self.schedule, self.rollup());
        let message = match &rollup {
            Some(rollup) if !failure.is_about_rights() => {
                security::redacted(rollup, failure.message())
            }
            None if failure.is_about_rows() => security::redacted_for(*relation, failure.message()),
            _ => failure.message().into(),
        };
        let retry = transaction::clock() + backoff(*failures as u32 + 1) as i64;
        if self.schedule.record_failure(&message, retry) {
            if let Some(rollup) = rollup {
                let record = Record {
                    started_at: self.started_at,
                    is_scheduled: true,
                    ..Record::starting_now(rollup.id)
                };
                runs::add(&record, Some(&message));
            }
            error::warning(
                format!(
                    "the {} job of {} failed: {}",
                    kind.name(),
                    relation::qualified_name(*relation),
                    failure.message()
                ),
                "Nothing is lost, and it will be tried again.".into(),
            );
        }
        JobStep::Over
    }
}

/// The window that a refresh job has now.
pub fn window(schedule: &Schedule, rollup: &Rollup) -> Window {
    let point = |offset: &String| {
        clock::before_now(rollup, Length::parse(offset, rollup.definition.bucket_type))
    };
    let [start, end] = schedule.offsets.each_ref().map(|offset| offset.as_ref().map(point));
    Window { start, end }
}

/// Merges a locked table's partial rows, on its shards or else with `here`, and returns how many.
pub fn merge(table: &Aggregating, here: fn(&Aggregating, &Snapshot) -> i64) -> i64 {
    if table.id.is_distributed_table() {
        return citus::aggregating::merge(table);
    }
    snapshot::with_next(
        |snapshot| if table.finish_restore(snapshot) { here(table, snapshot) } else { 0 },
    )
}

/// Returns the time until a policy's next run: a share of its age, or until the next partition is old enough.
fn pause(target: &Expirable, age: Length, cut: Tick) -> i64 {
    let Length::Interval(_) = age else { return policy_pause(None, None) };
    let partitions = match target {
        Expirable::Source { rows, .. } => rows.time_partitions(),
        _ => Vec::new(),
    };
    let ends = partitions.iter().filter(|it| it.span.contains(&cut)).map(|it| it.span.end - cut);
    policy_pause(Some(age.ticks()), ends.min())
}
