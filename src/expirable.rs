//! Expiring rows from whatever can have a retention policy: a source, a rollup, an aggregating table, or
//! one of those on Citus.

use crate::catalog::jobs;
use crate::citus::aggregating::local;
use crate::code::clock;
use crate::error::Error;
use crate::history::{cut, source};
use crate::hypertable::Hypertable;
use crate::ingest::aggregating::Aggregating;
use crate::pg::{Oid, lock, memory, snapshot, transaction};
use crate::rollup::{Rollup, Timeline, outer};
use crate::time::{Length, TimeType};
use crate::{catalog, citus};
use strata_time::{LAST, Tick};

/// How many times expiry is retried when concurrent changes conflict with it.
const ATTEMPTS: usize = 8;

pub enum Expirable {
    /// A table. `reader` is one of its rollups with a time bucket, if it has rollups.
    Source {
        rows: Timeline,
        reader: Option<Rollup>,
        removal: source::Removal,
    },
    Rollup(Rollup),
    Aggregating(Aggregating),
    /// A distributed source or rollup, with the rollup that defines its time column.
    Distributed(Oid, Rollup),
}

impl Expirable {
    pub fn of(relation: Oid) -> Self {
        let relation = catalog::successor(relation).unwrap_or(relation);
        if let Some(table) = Aggregating::of_view(relation).filter(|table| !table.is_stream()) {
            return Self::Aggregating(local(table));
        }
        if let Some(rollup) = citus::expiry::timekeeper(relation) {
            return Self::Distributed(relation, rollup);
        }
        if let Some(rollup) = Rollup::of_view(relation) {
            rollup.require_time(
                "expiring old groups",
                "Delete their rows from the source, or use strata.forget.",
            );
            return Self::Rollup(rollup);
        }
        if !outer::inner_rollups(relation).is_empty() {
            outer::refuse(relation);
        }
        let (rows, has_rollups) =
            (source::timeline(relation), !source::readers(relation).is_empty());
        Self::Source {
            rows,
            reader: has_rollups.then(|| source::timekeeper(relation)),
            removal: source::Removal::Any,
        }
    }

    /// For a run of a policy. One that went by a table's rollups stops when they are gone, unless that is a hypertable.
    pub fn of_policy(relation: Oid) -> Self {
        let target = Self::of(relation);
        let has_own_time = || {
            jobs::retention(relation).time_column.is_some() || Hypertable::of(relation).is_some()
        };
        if matches!(target, Self::Source { reader: None, .. }) && !has_own_time() {
            Error::NotASource(relation).raise();
        }
        target.on_schedule()
    }

    pub fn relation(&self) -> Oid {
        match self {
            Self::Source { rows, .. } => rows.table,
            Self::Distributed(table, _) => *table,
            Self::Rollup(rollup) => rollup.entry().view,
            Self::Aggregating(table) => table.view,
        }
    }

    /// Returns the rollup whose clock gives the current time.
    pub fn rollup(&self) -> Option<&Rollup> {
        match self {
            Self::Source { reader, .. } => reader.as_ref(),
            Self::Rollup(rollup) | Self::Distributed(_, rollup) => Some(rollup),
            Self::Aggregating(_) => None,
        }
    }

    pub fn time_type(&self) -> TimeType {
        match self {
            Self::Source { rows, .. } => rows.time_type.decoded(),
            Self::Distributed(table, reader) if *table == reader.definition.source() => {
                reader.definition.time_type
            }
            Self::Rollup(rollup) | Self::Distributed(_, rollup) => rollup.definition.bucket_type,
            Self::Aggregating(table) => table.required_time_key().1,
        }
    }

    /// The table whose `integer_now` function gives the present.
    pub fn clocked_table(&self) -> Oid {
        self.rollup().map_or_else(|| self.relation(), |rollup| rollup.bottom().definition.source())
    }

    pub fn before_now(&self, age: Length) -> Tick {
        let time_type =
            self.rollup().map_or_else(|| self.time_type(), |it| it.definition.bucket_type);
        clock::before_now_of(self.clocked_table(), time_type, age)
    }

    /// Limits `cut` to now or the newest row, whichever is later. Otherwise every future row would arrive as expired.
    fn limit(&self, cut: Tick) -> Tick {
        let now = self
            .rollup()
            .map_or_else(|| clock::now_of(self.relation(), self.time_type()), clock::now);
        if now >= Some(cut) {
            return cut;
        }
        let after_rows = |rollup: &Rollup| {
            let (bottom, finite) = (rollup.bottom(), rollup.definition.grid.finite());
            let newest =
                snapshot::with_next(|snapshot| bottom.source_rows().last(&finite.into(), snapshot));
            let stored = bottom.entry().stored(&bottom.definition.grid).end;
            newest.map(|newest| newest + 1).max(now).map_or(stored, |end| end.max(stored))
        };
        let end = match self {
            Self::Source { reader: Some(reader), .. } => after_rows(reader),
            Self::Source { reader: None, .. } | Self::Distributed(..) => cut,
            Self::Rollup(rollup) => rollup.definition.grid.cut_above(after_rows(rollup)),
            Self::Aggregating(table) => {
                table.newest().map(|newest| newest + 1).max(now).unwrap_or(cut)
            }
        };
        cut.min(end).min(LAST)
    }

    /// Prepares for a retention policy. Refuses one that could never run, and expires a published table only by
    /// dropping whole partitions.
    pub fn on_schedule(mut self) -> Self {
        if let Self::Source { rows, removal, .. } = &mut self {
            *removal = source::Removal::on_schedule(rows.table);
        }
        self
    }

    /// Expires all rows before `cut` in this transaction, for `strata.expire`.
    pub fn expire(mut self, cut: Tick) {
        let cut = self.limit(cut);
        let tables = self.rollup().map(|rollup| rollup.bottom().tables()).unwrap_or_default();
        let mut all_steps = || lock::retry_on_lock_timeout(&tables, || while self.step(cut) {});
        let mut attempts_left = if transaction::is_repeatable() { 0 } else { ATTEMPTS };
        while let Err(failure) = transaction::attempt(&mut all_steps) {
            if !failure.is_conflict() || attempts_left == 0 {
                failure.raise();
            }
            attempts_left -= 1;
        }
    }

    /// Expires one batch of the rows before `cut`. Returns whether there may be more.
    pub fn step(&mut self, cut: Tick) -> bool {
        match self {
            Self::Source { rows, removal, .. } => {
                let table = rows.table;
                memory::scratch_with(removal, |removal| source::step(table, cut, removal))
            }
            Self::Aggregating(table) => {
                let table = &*table;
                memory::scratch(|| table.locked().expire(cut))
            }
            Self::Distributed(relation, _) => {
                citus::expiry::expire(*relation, cut);
                false
            }
            Self::Rollup(rollup) => {
                cut::expire(rollup.id, cut);
                false
            }
        }
    }
}
