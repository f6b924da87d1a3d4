//! Rollups that outlive their rows.
//!
//! A bucket is *sealed* once all its time has expired: its stored rows are then its history. Any
//! other keeps what has expired of it as *remains*, so that it can be computed again.

mod cut;
mod forget;
pub mod partitions;
pub mod remains;
mod retire;
mod revive;
mod source;

pub use retire::ignored_rows;
pub use revive::revive;

use crate::catalog::{Entry, Rollup};
use crate::error::Error;
use crate::pg::call::{Call, sql_function};
use crate::pg::snapshot;
use crate::pg::{Oid, relation, role, transaction};
use crate::time::{TimeType, clock};
use strata_time::{LAST, Tick};

sql_function!(strata_expire, expire);

/// What rows can expire from.
pub struct Expirable {
    pub relation: Oid,
    /// The relation itself, or a rollup that reads it.
    pub rollup: Rollup,
    pub is_source: bool,
    may_drop: bool,
}

impl Expirable {
    pub fn of(relation: Oid) -> Self {
        let own = Rollup::of_view(relation);
        let is_source = own.is_none();
        let rollup = own.or_else(|| {
            source::readers(relation).into_iter().find(|base| base.definition.source() == relation)
        });
        let rollup = rollup.unwrap_or_else(|| Error::NotASource(relation).raise());
        Self { relation, rollup, is_source, may_drop: true }
    }

    /// The one that a function's first argument names, if the current role owns it.
    pub fn argument(call: &Call) -> Self {
        let relation = call.required(0, "the relation");
        if relation::owner(relation).is_some_and(|owner| !role::has_rights_of(owner)) {
            Error::NotOwner(relation).raise();
        }
        Self::of(relation)
    }

    pub fn time_type(&self) -> TimeType {
        let definition = &self.rollup.definition;
        if self.is_source { definition.time_type } else { definition.bucket_type }
    }

    /// Nothing expires ahead of both the clock and the rows, or all that follow would be late.
    pub fn limit(&self, cut: Tick) -> Tick {
        let now = clock::now(&self.rollup);
        if now >= Some(cut) {
            return cut;
        }
        let (bottom, finite) = (self.rollup.bottom(), self.rollup.definition.grid.finite());
        let newest = snapshot::with_next(|snapshot| {
            bottom.source_rows().last(&finite.clone().into(), snapshot)
        });
        let stored = Entry::stored(Some(bottom.entry()), &bottom.definition.grid).end;
        let end = newest.map(|newest| newest + 1).max(now).unwrap_or(finite.start).max(stored);
        let end = if self.is_source { end } else { self.rollup.definition.grid.cut_above(end) };
        cut.min(end).min(LAST)
    }

    /// Expires one batch of the rows before `cut`. Returns whether there may be more.
    pub fn step(&mut self, cut: Tick) -> bool {
        if self.is_source {
            return source::step(self.relation, cut, &mut self.may_drop);
        }
        cut::expire(self.rollup.id, cut);
        false
    }
}

fn expire(call: &Call) {
    transaction::require_writable(c"strata.expire");
    let mut target = Expirable::argument(call);
    let older_than = call.value(1).unwrap_or_else(|| Error::NullArgument("older_than").raise());
    let cut = target.limit(target.time_type().point(older_than));
    while crate::pg::memory::scratch(|| target.step(cut)) {}
}
