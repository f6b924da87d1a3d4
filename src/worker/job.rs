//! Running one rollup's scheduled refresh.

use super::turn::{Turn, run_turn};
use crate::catalog::{Rollup, RollupId};
use crate::error;
use crate::pg::datum::{Instant, Row};
use crate::pg::lock::Mode;
use crate::pg::sql::sql;
use crate::pg::transaction::{self, Failure};
use crate::pg::{background, relation};
use crate::read::security;
use crate::refresh::{self, Progress, Run, Window};
use crate::settings;
use crate::status::history::{self, Record};
use crate::time::{Length, clock};
use std::collections::VecDeque;

pub struct Job {
    pub id: RollupId,
    pub below: Option<RollupId>,
    pub is_default: bool,
    offsets: [Option<String>; 2],
    failures: i32,
    is_first: bool,
    /// `None` until the first turn. The last run is the job's own rollup's.
    runs: Option<VecDeque<Run>>,
    record: Record,
}

impl Job {
    /// Early, that is all on the default schedule but those that are failing.
    pub fn due(is_early: bool) -> Vec<Self> {
        const DUE: &str = "SELECT rollup.id, below.base_id, schedule_interval IS NULL, start_offset, end_offset, failures, rollup.last_refresh IS NULL
            FROM strata_internal.job JOIN strata_internal.rollup ON rollup.id = rollup_id
            LEFT JOIN strata_internal.rollup AS below ON below.view = rollup.source
            WHERE next_run <= now() OR $1 AND schedule_interval IS NULL AND failures = 0";
        let read = |row: &Row| Self {
            id: row.get(0),
            below: row.optional(1),
            is_default: row.get(2),
            offsets: [row.optional(3), row.optional(4)],
            failures: row.get(5),
            is_first: row.get(6),
            runs: None,
            record: Record::starting_now(row.get(0)),
        };
        sql(DUE).bind(is_early).rows(read)
    }

    /// A job that is due just after a visit was idle or blocked, and is looked at again in a while.
    pub fn next_due(idle_pause: i64) -> Option<i64> {
        const NEXT: &str = "SELECT min(CASE WHEN next_run > now() THEN next_run ELSE least($1, now() + schedule_interval) END)
            FROM (SELECT next_run, schedule_interval FROM strata_internal.job
                  UNION ALL SELECT next_run, schedule_interval FROM strata_internal.chore) AS scheduled";
        sql(NEXT).bind(Instant(transaction::clock() + idle_pause)).value()
    }

    /// One batch, in a transaction of its own.
    pub fn take_turn(&mut self) -> Turn {
        run_turn(self, Self::step, Self::fail)
    }

    fn step(&mut self) -> Turn {
        let Some(rollup) = Rollup::find(self.id).filter(|rollup| rollup.base_id().is_ready())
        else {
            return Turn::Over;
        };
        let mut runs = self.runs.take().unwrap_or_else(|| self.plan(&rollup));
        let run = runs.front_mut().expect("a job with no runs left is over");
        // Whoever holds the lock is refreshing already.
        if !refresh::lock(run.id).try_acquire(Mode::Exclusive) || !run.id.is_ready() {
            return Turn::Over;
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
                if run.did_work || run.is_always_recorded {
                    self.succeed();
                }
                return Turn::Over;
            }
        }
        self.runs = Some(runs);
        Turn::Unfinished
    }

    /// A policy brings the rollups below up to date, as any refresh does. The default schedule
    /// leaves them to their own, so that it does not override their policies.
    fn plan(&self, rollup: &Rollup) -> VecDeque<Run> {
        let point = |offset: &String| {
            clock::before_now(rollup, Length::parse(offset, rollup.definition.bucket_type))
        };
        let [start, end] = self.offsets.each_ref().map(|offset| offset.as_ref().map(point));
        let levels = Window { start, end }
            .bottom_up(rollup)
            .into_iter()
            .filter(|&(id, _)| id == rollup.base_id() || !self.is_default);
        let run = |(id, window)| {
            let mut run = Run::new(id, window);
            run.commits = true;
            run.record.is_scheduled = true;
            run.is_always_recorded =
                id == rollup.base_id() && (!self.is_default || self.is_first || self.failures > 0);
            run
        };
        levels.map(run).collect()
    }

    fn succeed(&self) {
        const SUCCEED: &str = "UPDATE strata_internal.job SET failures = 0, last_error = NULL, failed_at = NULL,
                next_run = coalesce(strata_internal.next_on_schedule(schedule_start, schedule_interval), $2)
            WHERE rollup_id = $1 AND (schedule_interval IS NULL) = $3 AND next_run <= now()";
        let next_by_default = Instant(transaction::clock() + settings::refresh_interval());
        sql(SUCCEED).bind(self.id).bind(next_by_default).bind(self.is_default).run();
    }

    fn fail(&mut self, failure: &Failure) -> Turn {
        const FAIL: &str = "UPDATE strata_internal.job SET failures = failures + 1, last_error = $2, failed_at = clock_timestamp(), next_run = $3
            WHERE rollup_id = $1";
        let retry =
            transaction::clock() + strata_time::schedule::backoff(self.failures as u32 + 1) as i64;
        let mut message = failure.message().to_owned();
        if let Some(rollup) = Rollup::find(self.id).filter(|_| !failure.is_about_rights()) {
            message = security::redacted(&rollup, &message);
        }
        if sql(FAIL).bind(self.id).bind(message.as_str()).bind(Instant(retry)).run() > 0 {
            self.record.is_scheduled = true;
            history::add(&self.record, Some(&message));
            error::warning(
                format!(
                    "could not refresh rollup {}: {}",
                    relation::qualified_name(Rollup::get(self.id).entry().view),
                    failure.message()
                ),
                "It stays exact, and will be tried again.".into(),
            );
        }
        Turn::Over
    }
}
