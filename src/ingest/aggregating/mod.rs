//! Aggregating tables and streams.
//!
//! Writers append partial rows to one table, and the worker merges them into another that has one row for each key. The
//! view merges both tables, so its result never depends on the worker's progress.

pub mod columns;
pub mod create;
mod indexes;
mod merge;
mod remove;
pub mod rules;
pub mod sums;
pub mod triggers;
pub mod view;

use crate::catalog::aggregating::Entry;
use crate::catalog::{self, Part, RollupId};
use crate::error::Error;
use crate::pg::lock::{self, Mode};
use crate::pg::snapshot::Snapshot;
use crate::pg::{Oid, relation, text};
use crate::storage::{self, views};
use crate::time::TimeType;
use rules::Rule;
use strata_core::sql::Ident;
use strata_time::Tick;

/// An aggregating table or a stream.
pub struct Aggregating {
    pub id: RollupId,
    pub view: Oid,
    /// One rule for each column. Empty for a stream.
    pub rules: Vec<Rule>,
    /// The view hides rows before this time, which have expired.
    pub cut: Option<Tick>,
}

impl Aggregating {
    fn from_entry(Entry { id, view, rules, cut }: Entry) -> Self {
        Self { id, view, rules: rules.iter().map(|name| Rule::named(name)).collect(), cut }
    }

    /// Reads the catalog under `snapshot`, or as last committed if that is `None`.
    pub fn of(id: RollupId, snapshot: Option<&Snapshot>) -> Option<Self> {
        catalog::aggregating::of(id, snapshot).map(Self::from_entry)
    }

    /// Finds the aggregating table or the stream behind a view.
    pub fn of_view(view: Oid) -> Option<Self> {
        catalog::aggregating::of_view(catalog::successor(view)?).map(Self::from_entry)
    }

    /// Returns all aggregating tables and streams, except those that Citus distributes.
    pub fn all_local() -> Vec<Self> {
        let all = catalog::aggregating::all().into_iter();
        all.filter(|entry| !entry.id.is_distributed_table()).map(Self::from_entry).collect()
    }

    pub fn register(id: RollupId, view: Oid, rules: Vec<Rule>) -> Self {
        let new = Self { id, view, rules, cut: None };
        catalog::aggregating::add(id, view, new.rule_names());
        new
    }

    fn rule_names(&self) -> Vec<String> {
        self.rules.iter().map(|rule| rule.name().to_owned()).collect()
    }

    /// Locks the table against other merges and changes, and reads its catalog row again.
    pub fn locked(&self) -> Self {
        storage::lock(self.id).acquire(Mode::AccessExclusive);
        let table =
            Self::of(self.id, None).unwrap_or_else(|| Error::NotAggregating(self.view).raise());
        lock::relation(table.view, Mode::AccessShare);
        table
    }

    /// Updates the table's catalog row. In an old snapshot, that fails if the merged rows have changed since.
    pub fn claim(&self, more_absorbed: i64, snapshot: &Snapshot) {
        if !catalog::aggregating::add_absorbed(self.id, more_absorbed, Some(snapshot)) {
            Error::Conflict("the aggregating table is newer than this transaction").raise();
        }
    }

    pub fn is_stream(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn owner(&self) -> Oid {
        relation::owner(self.id.oid(Part::Storage))
            .unwrap_or_else(|| Error::NotAggregating(self.view).raise())
    }

    pub fn keys(&self) -> Vec<usize> {
        (0..self.rules.len()).filter(|&output| self.rules[output] == Rule::Key).collect()
    }

    /// Returns the quoted column names, which are the same in the view and both tables.
    pub fn columns(&self) -> Vec<Ident> {
        views::column_names(self.view).iter().map(|name| text::quote(name)).collect()
    }

    /// Returns the first key column that is a date or a timestamp.
    pub fn time_key(&self) -> Option<(usize, TimeType)> {
        view::time_key(&self.rules, &view::columns_of(self.id.oid(Part::Storage)))
    }
}
