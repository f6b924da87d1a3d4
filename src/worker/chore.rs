//! Running a policy for retention or for the columnstore.

use super::job::{Turn, politely};
use crate::capture::members;
use crate::columnstore;
use crate::error;
use crate::history::Expirable;
use crate::pg::datum::{Instant, Row};
use crate::pg::sql::sql;
use crate::pg::transaction::{self, Failure};
use crate::pg::{Oid, background, relation};
use crate::settings;
use crate::time::{Length, clock};
use strata_time::Tick;
use strata_time::schedule::{backoff, chore_pause};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Retention,
    Columnstore,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Retention => "retention",
            Self::Columnstore => "columnstore",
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
    pub fn due() -> Vec<Self> {
        const DUE: &str = "SELECT id, kind = 'retention', relation, age, failures FROM strata_internal.chore WHERE next_run <= now() ORDER BY id";
        sql(DUE).rows(|row: &Row| Self {
            id: row.get(0),
            kind: if row.get(1) { Kind::Retention } else { Kind::Columnstore },
            relation: row.get(2),
            age: row.get(3),
            failures: row.get(4),
            work: None,
        })
    }

    /// One batch, in a transaction of its own.
    pub fn take_turn(&mut self) -> Turn {
        match politely(&mut || self.step()) {
            Ok(turn) => turn,
            Err(failure) if failure.is_lock_timeout() => Turn::Over,
            Err(failure) => politely(&mut || self.fail(&failure)).unwrap_or(Turn::Over),
        }
    }

    fn step(&mut self) -> Turn {
        // Once its removal has committed, a policy removes nothing more.
        const HOLD: &str =
            "SELECT true FROM strata_internal.chore WHERE (id, relation) = ($1, $2) FOR KEY SHARE";
        if sql(HOLD).bind(self.id).bind(self.relation).value() != Some(true) {
            return Turn::Over;
        }
        let name = relation::qualified_name(self.relation);
        background::report_activity(&format!("running the {} policy of {name}", self.kind.name()));
        let (mut target, cut) = self.work.take().unwrap_or_else(|| {
            let target = Expirable::of(self.relation);
            let cut =
                clock::before_now(&target.rollup, Length::parse(&self.age, target.time_type()));
            (target, cut)
        });
        let has_more = match self.kind {
            Kind::Retention => target.step(cut),
            Kind::Columnstore => columnstore::compress(target.rollup.id, cut, 1) > 0,
        };
        if has_more {
            self.work = Some((target, cut));
            return Turn::Unfinished;
        }
        const SUCCEED: &str = "UPDATE strata_internal.chore SET failures = 0, last_error = NULL,
            next_run = coalesce(now() + schedule_interval, $2) WHERE id = $1";
        let pause = self.pause(&target, cut).max(settings::refresh_interval());
        sql(SUCCEED).bind(self.id).bind(Instant(transaction::clock().saturating_add(pause))).run();
        Turn::Over
    }

    fn pause(&self, target: &Expirable, cut: Tick) -> i64 {
        let Length::Interval(_) = Length::parse(&self.age, target.time_type()) else {
            return chore_pause(None, None);
        };
        let partitions =
            if target.is_source { members::time_partitions(&target.rollup) } else { Vec::new() };
        let ends = partitions
            .iter()
            .filter(|partition| partition.span.contains(&cut))
            .map(|partition| partition.span.end - cut);
        chore_pause(Some(Length::parse(&self.age, target.time_type()).ticks()), ends.min())
    }

    fn fail(&self, failure: &Failure) -> Turn {
        const FAIL: &str = "UPDATE strata_internal.chore SET failures = failures + 1, last_error = $2, next_run = $3 WHERE id = $1";
        let retry = Instant(transaction::clock() + backoff(self.failures as u32 + 1) as i64);
        if sql(FAIL).bind(self.id).bind(failure.message()).bind(retry).run() > 0 {
            let name = relation::qualified_name(self.relation);
            error::warning(
                format!("the {} policy of {name} failed: {}", self.kind.name(), failure.message()),
                "Nothing is lost, and it will be tried again.".into(),
            );
        }
        Turn::Over
    }
}
