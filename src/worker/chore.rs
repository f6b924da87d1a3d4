//! Running a policy for retention or for the columnstore, and merging an aggregating table.

use super::turn::{Turn, run_turn};
use crate::aggregating::Aggregating;
use crate::capture::members;
use crate::columnstore;
use crate::error;
use crate::history::Expirable;
use crate::pg::datum::{Instant, Row};
use crate::pg::lock::Mode;
use crate::pg::sql::sql;
use crate::pg::transaction::{self, Failure};
use crate::pg::{Oid, background, relation, snapshot};
use crate::read::security;
use crate::refresh;
use crate::settings;
use crate::time::Length;
use strata_time::Tick;
use strata_time::schedule::{backoff, chore_pause};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Retention,
    Columnstore,
    Merge,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Retention => "retention",
            Self::Columnstore => "columnstore",
            Self::Merge => "merge",
        }
    }
}

pub struct Chore {
    pub id: i32,
    kind: Kind,
    relation: Oid,
    age: String,
    failures: i32,
    /// Fixed by the first turn, so that the run ends however fast rows get old.
    work: Option<(Expirable, Tick)>,
}

impl Chore {
    /// Early, that is all merges too, but those that are failing.
    pub fn due(is_early: bool) -> Vec<Self> {
        const DUE: &str = "SELECT id, kind, relation, age, failures FROM strata_internal.chore
            WHERE next_run <= now() OR $1 AND kind = 'merge' AND failures = 0 ORDER BY id";
        let kinds = [Kind::Retention, Kind::Columnstore, Kind::Merge];
        sql(DUE).bind(is_early).rows(|row: &Row| Self {
            id: row.get(0),
            kind: kinds
                .into_iter()
                .find(|kind| kind.name() == row.get::<String>(1))
                .expect("the catalog checks it"),
            relation: row.get(2),
            age: row.get(3),
            failures: row.get(4),
            work: None,
        })
    }

    /// One batch, in a transaction of its own.
    pub fn take_turn(&mut self) -> Turn {
        run_turn(self, Self::step, Self::fail)
    }

    fn step(&mut self) -> Turn {
        if self.kind == Kind::Merge {
            return self.merge();
        }
        // Once its removal has committed, a policy removes nothing more.
        const HOLD: &str =
            "SELECT true FROM strata_internal.chore WHERE (id, relation) = ($1, $2) FOR KEY SHARE";
        if sql(HOLD).bind(self.id).bind(self.relation).value() != Some(true) {
            return Turn::Over;
        }
        let name = relation::qualified_name(self.relation);
        background::report_activity(&format!("running the {} policy of {name}", self.kind.name()));
        let (mut target, cut) = self.work.take().unwrap_or_else(|| {
            let target = Expirable::of(self.relation).on_schedule();
            let cut = target.before_now(Length::parse(&self.age, target.time_type()));
            (target, cut)
        });
        let has_more = match &target {
            Expirable::Rollup(rollup) if self.kind == Kind::Columnstore => {
                columnstore::compress(rollup.id, cut, 1) > 0
            }
            _ => target.step(cut),
        };
        if has_more {
            self.work = Some((target, cut));
            return Turn::Unfinished;
        }
        self.succeed(self.pause(&target, cut))
    }

    /// With nothing to merge it writes nothing, and so stays due.
    fn merge(&self) -> Turn {
        let Some(table) = Aggregating::of_view(self.relation) else { return Turn::Over };
        // Until then, a restore may still be loading its rows.
        if !table.has_triggers() || !refresh::lock(table.id).try_acquire(Mode::Exclusive) {
            return Turn::Over;
        }
        background::report_activity(&format!("merging {}", relation::qualified_name(table.view)));
        let table = table.locked();
        match snapshot::with_next(|snapshot| table.merge_batch(snapshot)) {
            0 if self.failures == 0 => Turn::Over,
            rows if rows >= settings::BATCH_ROWS.get().into() => Turn::Unfinished,
            _ => self.succeed(0),
        }
    }

    fn succeed(&self, pause: i64) -> Turn {
        const SUCCEED: &str = "UPDATE strata_internal.chore SET failures = 0, last_error = NULL,
            next_run = coalesce(now() + schedule_interval, $2) WHERE id = $1";
        let pause = pause.max(settings::refresh_interval());
        sql(SUCCEED).bind(self.id).bind(Instant(transaction::clock().saturating_add(pause))).run();
        Turn::Over
    }

    fn pause(&self, target: &Expirable, cut: Tick) -> i64 {
        let age @ Length::Interval(_) = Length::parse(&self.age, target.time_type()) else {
            return chore_pause(None, None);
        };
        let partitions = match target {
            Expirable::Source { reader, .. } => members::time_partitions(reader),
            _ => Vec::new(),
        };
        let ends = partitions
            .iter()
            .filter(|partition| partition.span.contains(&cut))
            .map(|partition| partition.span.end - cut);
        chore_pause(Some(age.ticks()), ends.min())
    }

    fn fail(&mut self, failure: &Failure) -> Turn {
        const FAIL: &str = "UPDATE strata_internal.chore SET failures = failures + 1, last_error = $2, next_run = $3 WHERE id = $1";
        let retry = Instant(transaction::clock() + backoff(self.failures as u32 + 1) as i64);
        let message = match failure.is_about_rows() {
            true => security::redacted_for(self.relation, failure.message()),
            false => failure.message().into(),
        };
        if sql(FAIL).bind(self.id).bind(message).bind(retry).run() > 0 {
            let name = relation::qualified_name(self.relation);
            error::warning(
                format!("the {} job of {name} failed: {}", self.kind.name(), failure.message()),
                "Nothing is lost, and it will be tried again.".into(),
            );
        }
        Turn::Over
    }
}
