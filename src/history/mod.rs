//! Rollups that outlive their rows.
//!
//! A bucket is *sealed* once all its time has expired: its stored rows are then its history. Any
//! other keeps what has expired of it as *remains*, so that it can be computed again.

mod admission;
mod cut;
mod forget;
pub mod guard;
mod ignored;
pub mod partitions;
mod place;
mod published;
pub mod remains;
mod retire;
mod revive;
mod shares;
mod source;
mod stacked;
pub mod verdict;

pub use admission::admit;
pub use ignored::{ignored_rows, warn_writer};
pub use published::require_unpublished;
pub use revive::{occupied, revive};
pub use source::{inherit_horizon, require_one_time_column};
pub use stacked::thaw_stacked;

use crate::aggregating::Aggregating;
use crate::catalog::{self, Entry, Rollup};
use crate::cluster;
use crate::error::Error;
use crate::pg::call::{Call, sql_function};
use crate::pg::snapshot;
use crate::pg::{Oid, datum, lock, memory, relation, role, transaction};
use crate::time::{Length, TimeType, clock};
use strata_time::{LAST, Tick};

sql_function!(strata_expire, expire);

/// How often it is tried again while others keep changing the rows.
const ATTEMPTS: usize = 8;

/// What rows can expire from.
pub enum Expirable {
    /// With one of the rollups that read it.
    Source {
        table: Oid,
        reader: Rollup,
        removal: source::Removal,
    },
    Rollup(Rollup),
    Aggregating(Aggregating),
    /// A source or a rollup, with a rollup whose time it has.
    Distributed(Oid, Rollup),
}

impl Expirable {
    pub fn of(relation: Oid) -> Self {
        let relation = catalog::successor(relation).unwrap_or(relation);
        if let Some(table) = Aggregating::of_view(relation).filter(|table| !table.is_stream()) {
            return Self::Aggregating(table.local());
        }
        if let Some(rollup) = cluster::expiry::timekeeper(relation) {
            return Self::Distributed(relation, rollup);
        }
        Rollup::of_view(relation).map(Self::Rollup).unwrap_or_else(|| {
            let reader = source::readers(relation)
                .into_iter()
                .find(|base| base.definition.source() == relation);
            let reader = reader.unwrap_or_else(|| Error::NotASource(relation).raise());
            Self::Source { table: relation, reader, removal: source::Removal::Any }
        })
    }

    /// The one that a function's first argument names, if the current role owns it.
    pub fn argument(call: &Call) -> Self {
        crate::restore::adopt();
        let target = Self::of(call.required(0, "the relation"));
        if !relation::owner(target.relation()).is_some_and(role::has_rights_of) {
            Error::NotOwner(target.relation()).raise();
        }
        target
    }

    pub fn relation(&self) -> Oid {
        match self {
            Self::Source { table, .. } | Self::Distributed(table, _) => *table,
            Self::Rollup(rollup) => rollup.entry().view,
            Self::Aggregating(table) => table.view,
        }
    }

    /// The rollup whose clock it goes by.
    pub fn rollup(&self) -> Option<&Rollup> {
        match self {
            Self::Source { reader: rollup, .. }
            | Self::Rollup(rollup)
            | Self::Distributed(_, rollup) => Some(rollup),
            Self::Aggregating(_) => None,
        }
    }

    pub fn time_type(&self) -> TimeType {
        match self {
            Self::Source { reader, .. } => reader.definition.time_type,
            Self::Distributed(table, reader) if *table == reader.definition.source() => {
                reader.definition.time_type
            }
            Self::Rollup(rollup) | Self::Distributed(_, rollup) => rollup.definition.bucket_type,
            Self::Aggregating(table) => table.required_time_key().1,
        }
    }

    pub fn before_now(&self, age: Length) -> Tick {
        match (self.rollup(), age) {
            (None, Length::Interval(age)) => self.time_type().at_instant(datum::before_now(age)),
            (rollup, _) => clock::before_now(rollup.expect("only rollups have integer time"), age),
        }
    }

    /// Nothing expires ahead of both the clock and the rows, or all that follow would be late.
    fn limit(&self, cut: Tick) -> Tick {
        let now = self.rollup().map_or_else(
            || Some(self.time_type().at_instant(transaction::started_at())),
            clock::now,
        );
        if now >= Some(cut) {
            return cut;
        }
        let after_rows = |rollup: &Rollup| {
            let (bottom, finite) = (rollup.bottom(), rollup.definition.grid.finite());
            let newest =
                snapshot::with_next(|snapshot| bottom.source_rows().last(&finite.into(), snapshot));
            let stored = Entry::stored(Some(bottom.entry()), &bottom.definition.grid).end;
            newest.map(|newest| newest + 1).max(now).map_or(stored, |end| end.max(stored))
        };
        let end = match self {
            Self::Source { reader, .. } => after_rows(reader),
            Self::Distributed(..) => cut,
            Self::Rollup(rollup) => rollup.definition.grid.cut_above(after_rows(rollup)),
            Self::Aggregating(table) => {
                table.newest().map(|newest| newest + 1).max(now).unwrap_or(cut)
            }
        };
        cut.min(end).min(LAST)
    }

    /// For a policy. It refuses one that could never run, and leaves the rows of a published table to
    /// go with their partitions.
    pub fn on_schedule(mut self) -> Self {
        if let Self::Source { table, removal, .. } = &mut self {
            *removal = source::Removal::on_schedule(*table);
        }
        self
    }

    /// Expires one batch of the rows before `cut`. Returns whether there may be more.
    pub fn step(&mut self, cut: Tick) -> bool {
        match self {
            Self::Source { table, removal, .. } => source::step(*table, cut, removal),
            Self::Aggregating(table) => table.locked().expire(cut),
            Self::Distributed(relation, _) => {
                cluster::expiry::expire(*relation, cut);
                false
            }
            Self::Rollup(rollup) => {
                cut::expire(rollup.id, cut);
                false
            }
        }
    }
}

fn expire(call: &Call) {
    transaction::require_writable(c"strata.expire");
    catalog::require_up_to_date();
    let mut target = Expirable::argument(call);
    let older_than = call.value(1).unwrap_or_else(|| Error::NullArgument("older_than").raise());
    let cut = target.limit(target.time_type().point(older_than));
    let tables = target.rollup().map(|rollup| rollup.bottom().tables()).unwrap_or_default();
    let mut all_steps =
        || lock::yielding(&tables, || while memory::scratch(|| target.step(cut)) {});
    let mut attempts_left = if transaction::is_repeatable() { 0 } else { ATTEMPTS };
    while let Err(failure) = transaction::attempt(&mut all_steps) {
        if !failure.is_conflict() || attempts_left == 0 {
            failure.raise();
        }
        attempts_left -= 1;
    }
}
