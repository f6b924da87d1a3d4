//! Aggregating tables and streams.
//!
//! Writers append partial rows to one table, and the worker moves them into another that has one row
//! for each key. The view merges both, so what it shows never depends on how far the worker is.

mod columns;
mod create;
pub mod follow;
pub mod held_types;
mod indexes;
mod merge;
pub mod release;
mod remove;
pub mod restoring;
pub mod rules;
pub mod sums;
pub mod triggers;
pub mod view;

pub use columns::{drop_column, widen};
pub use remove::truncate;

use crate::catalog::{self, Part, RollupId};
use crate::define::views;
use crate::error::Error;
use crate::pg::call::Call;
use crate::pg::datum::Row;
use crate::pg::lock::{self, Mode};
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::table::{Key, scan};
use crate::pg::{Oid, relation, role, text};
use crate::refresh;
use crate::time::TimeType;
use rules::Rule;
use strata_time::Tick;

/// A row of `strata_internal.aggregating`.
pub struct Aggregating {
    pub id: RollupId,
    pub view: Oid,
    /// One for each column, and none for a stream.
    pub rules: Vec<Rule>,
    /// It shows no rows before this.
    cut: Option<Tick>,
}

impl Aggregating {
    fn scan(index: &str, key: Key, snapshot: Option<&Snapshot>) -> Option<Self> {
        let read = |row: &Row| Self {
            id: row.get(0),
            view: row.get(1),
            rules: row
                .get::<Vec<Option<String>>>(2)
                .iter()
                .flatten()
                .map(|name| Rule::named(name))
                .collect(),
            cut: row.optional::<i64>(3).map(Tick::from),
        };
        scan(catalog::table("aggregating"), catalog::table(index), key, snapshot, read).pop()
    }

    /// With no snapshot, as last committed.
    pub fn of(id: RollupId, snapshot: Option<&Snapshot>) -> Option<Self> {
        Self::scan("aggregating_pkey", Key::First(id.number()), snapshot)
    }

    /// Streams too, and none that is distributed.
    fn all_local() -> Vec<Self> {
        let ids = sql("SELECT id FROM strata_internal.aggregating ORDER BY 1").column::<RollupId>();
        let local = ids.into_iter().filter(|id| !id.is_distributed_table());
        local.filter_map(|id| Self::of(id, None)).collect()
    }

    /// A stream too.
    pub fn of_view(view: Oid) -> Option<Self> {
        Self::scan("aggregating_view_key", Key::Second(catalog::successor(view)?), None)
    }

    /// An aggregating table, and no stream, that the current role owns.
    pub fn owned(view: Oid) -> Self {
        Self::owned_anywhere(view).local()
    }

    /// Refuses one that is distributed.
    pub fn local(self) -> Self {
        if self.id.is_distributed_table() {
            Error::NotForDistributed(self.view).raise();
        }
        self
    }

    pub fn register(id: RollupId, view: Oid, rules: Vec<Rule>) -> Self {
        let spelled: Vec<Option<String>> =
            rules.iter().map(|rule| Some(rule.name().to_owned())).collect();
        sql("INSERT INTO strata_internal.aggregating VALUES ($1, $2, $3)")
            .bind(id)
            .bind(view)
            .bind(spelled)
            .run();
        Self { id, view, rules, cut: None }
    }

    fn owned_anywhere(view: Oid) -> Self {
        let table =
            crate::restore::or_adopted(|| Self::of_view(view)).filter(|table| !table.is_stream());
        let table = table.unwrap_or_else(|| Error::NotAggregating(view).raise());
        if !role::has_rights_of(table.owner()) {
            Error::NotOwner(table.view).raise();
        }
        table
    }

    /// The one that a function's first argument names, locked against merges and changes.
    fn argument(call: &Call) -> Self {
        Self::owned(call.required(0, "the relation")).locked()
    }

    /// As it is once nobody else can merge or change it.
    pub fn locked(&self) -> Self {
        refresh::lock(self.id).acquire(Mode::Exclusive);
        let table =
            Self::of(self.id, None).unwrap_or_else(|| Error::NotAggregating(self.view).raise());
        lock::relation(table.view, Mode::Read);
        table
    }

    /// In an old snapshot this fails if its merged rows have changed since.
    fn claim(&self, more_absorbed: i64, snapshot: &Snapshot) {
        const CLAIM: &str =
            "UPDATE strata_internal.aggregating SET absorbed = absorbed + $2 WHERE id = $1";
        if sql(CLAIM).bind(self.id).bind(more_absorbed).at(snapshot).run() == 0 {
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

    /// The view and both tables have the same names.
    fn columns(&self) -> Vec<String> {
        views::column_names(self.view).iter().map(|name| text::quote(name)).collect()
    }

    /// Its first key that is a date or a timestamp.
    pub fn time_key(&self) -> Option<(usize, TimeType)> {
        view::time_key(&self.rules, &view::columns_of(self.id.oid(Part::Storage)))
    }
}
