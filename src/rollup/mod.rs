//! `Rollup`, the handle that the rest of the extension uses: a rollup's id, owner and definition.

pub mod outer;
pub mod security;
mod timeline;

pub use timeline::{TimePartition, Timeline};

use crate::analyze::merging::Column;
use crate::analyze::{Definition, Table};
use crate::catalog::rollups::{self, members_at};
use crate::catalog::{Entry, Part, RollupId, inner};
use crate::error::{self, Error};
use crate::pg::executor::Rows;
use crate::pg::query::Query;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::zone::TimeZone;
use crate::pg::{Oid, relation, role, sharding, text, transaction};
use std::rc::Rc;
use strata_core::RollupSpec;
use strata_core::sql::Ident;
use strata_time::RangeSet;

/// Refuses a table whose rows are on other nodes, where our triggers would not see them.
pub fn require_local(table: Oid, reader: &str) {
    if sharding::spread_of(table).is_some() {
        Error::unsupported(
            format!("{reader} cannot follow \"{}\", whose rows Citus keeps in shards", relation::name(table)),
            "A rollup that is created on a hash-distributed table can, with reference tables as its lookups.",
        )
        .raise();
    }
}

#[derive(Clone)]
pub struct Rollup {
    pub id: RollupId,
    pub owner: Oid,
    pub definition: Rc<Definition>,
    /// Whether rows computed through this handle have only states, with NULL for the final values.
    pub omits_values: bool,
}

impl Rollup {
    pub fn find(id: RollupId) -> Option<Self> {
        // Retry: a column change replaces the view, and its commit is visible just before its cache invalidation.
        const PATIENCE_MS: u32 = 2000;
        for _ in 0..PATIENCE_MS {
            let view = id.find(Part::Definition)?;
            if let Some((owner, definition)) = relation::owner(view).zip(Definition::load(view)) {
                return Some(Self { id, owner, definition, omits_values: false });
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
            relation::hear_of_ddl();
        }
        error::internals_altered()
    }

    pub fn get(id: RollupId) -> Self {
        Self::find(id).unwrap_or_else(|| Error::RollupDropped.raise())
    }

    pub fn of_view(view: Oid) -> Option<Self> {
        Self::find(Entry::of_view(view)?.id)
    }

    /// Finds the rollup that a view reads, from the view's dependencies. This works without a catalog row.
    pub fn shown_by(view: Oid) -> Option<Self> {
        const READ: &str = "SELECT DISTINCT refobjid FROM pg_rewrite JOIN pg_depend ON (classid, objid) = ('pg_rewrite'::regclass, pg_rewrite.oid)
            WHERE ev_class = $1 AND refclassid = 'pg_class'::regclass";
        let read: Vec<Oid> = (relation::kind(view)? == relation::Kind::View)
            .then(|| sql(READ).bind(view).column())?;
        Self::find(read.into_iter().find_map(|part| RollupId::of_part(part, Part::Live))?)
    }

    /// The name by which the user knows it.
    pub fn view_name(&self) -> String {
        Entry::of(self.id, None).map_or_else(
            || self.id.to_string(),
            |entry| relation::name(inner::shown_view(entry.view)),
        )
    }

    /// The rollup that one of its parts belongs to.
    pub fn of_part(relation: Oid, part: Part) -> Self {
        Self::get(
            RollupId::of_part(relation, part)
                .unwrap_or_else(|| Error::NotARollup(relation).raise()),
        )
    }

    pub fn entry(&self) -> Entry {
        Entry::of(self.id, None).unwrap_or_else(|| Error::RollupDropped.raise())
    }

    /// Returns the catalog row as `snapshot` sees it, for a caller that holds the refresh lock and is about to write.
    pub fn entry_at(&self, snapshot: &Snapshot) -> Entry {
        Entry::of(self.id, Some(snapshot)).unwrap_or_else(|| match transaction::is_repeatable() {
            true => Error::Conflict("the rollup is newer than this transaction").raise(),
            false => Error::RollupDropped.raise(),
        })
    }

    /// Returns the buckets that this rollup stores once the watermark has passed them.
    pub fn storable(&self, snapshot: &Snapshot) -> RangeSet {
        self.entry_at(snapshot).marks().storable(&self.definition.grid)
    }

    /// Returns the storage table's column name for an output. Its columns are in the order in which they were
    /// added, so the name comes from the foreign table, which has the same names in the definition's order.
    pub fn stored_name(&self, output: usize) -> String {
        relation::column_name(self.id.oid(Part::Live), output as i16 + 1)
    }

    /// The storage table's columns in the order of the outputs, as SQL text.
    pub fn stored_columns(&self) -> Vec<Ident> {
        let live = self.id.oid(Part::Live);
        let numbers = 1..=self.definition.output_count() as i16;
        numbers.map(|number| text::quote(&relation::column_name(live, number))).collect()
    }

    pub fn stored_number(&self, output: usize) -> i16 {
        relation::column_number(self.id.oid(Part::Storage), &self.stored_name(output))
            .unwrap_or_else(|| error::internals_altered())
    }

    /// Raises an error unless capture is complete, since changes may otherwise have been missed.
    pub fn require_ready(&self) {
        if !self.base_id().is_ready() {
            Error::NotReady(self.entry().view).raise();
        }
    }

    /// Refuses `what` on a rollup that has no time bucket.
    pub fn require_time(&self, what: &str, instead: &str) {
        if !self.definition.has_time() {
            let name = self.view_name();
            Error::unsupported(
                format!("{what} needs a time bucket, and rollup \"{name}\" has none"),
                instead,
            )
            .raise();
        }
    }

    /// The view that has its query with values, and not states.
    pub fn query_part(&self) -> Part {
        if self.definition.merging.is_some() { Part::Query } else { Part::Definition }
    }

    /// Returns an empty row buffer with the definition's columns.
    pub fn no_rows(&self) -> Rows {
        Rows::like(self.id.oid(Part::Definition))
    }

    /// Returns the outputs computed from states. One such as `1 / sum(x)` can fail even if its states are valid.
    pub fn value_outputs(&self) -> Vec<usize> {
        let columns = self.definition.merging.iter().flat_map(|merging| &merging.columns);
        let values =
            columns.enumerate().filter(|(_, column)| matches!(column, Column::Value { .. }));
        values.map(|(output, _)| output).collect()
    }

    pub fn omitted_outputs(&self) -> Vec<usize> {
        if self.omits_values { self.value_outputs() } else { Vec::new() }
    }

    pub fn without_values(&self) -> Self {
        Self { omits_values: true, ..self.clone() }
    }

    /// Whether the owner still has the privileges to read the source.
    pub fn may_read_source(&self) -> bool {
        let source = self.definition.source_table();
        self.may_read(source)
            && role::with_identity(self.owner, || relation::may_use_schema_of(source.oid))
    }

    /// Whether the owner may select the columns of `table` that the query uses.
    pub fn may_read(&self, table: &Table) -> bool {
        let columns = table.used_columns.iter().map(|&(column, _)| column);
        role::with_identity(self.owner, || relation::may_select_all(table.oid, columns))
    }

    /// Whether it reads more than its source: other tables, or functions in FROM.
    pub fn has_lookups(&self) -> bool {
        self.definition.tables.len() + self.definition.functions.len() > 1
    }

    pub fn is_level(&self) -> bool {
        !self.definition.ancestors.is_empty()
    }

    /// The base whose capture, watermark and refreshes this rollup shares: itself, unless it is a level.
    pub fn base_id(&self) -> RollupId {
        self.definition.ancestors.first().copied().unwrap_or(self.id)
    }

    pub fn base(&self) -> Self {
        if self.is_level() { Self::get(self.base_id()) } else { self.clone() }
    }

    /// The rollup that this level is computed from. `None` for a base.
    pub fn parent(&self) -> Option<Self> {
        self.definition.ancestors.last().map(|&id| Self::get(id))
    }

    /// This rollup, its parent, and so on down to the base.
    pub fn and_finer(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// Describes this rollup for the planners in `strata_core`.
    pub fn spec(&self) -> RollupSpec<TimeZone> {
        let definition = &self.definition;
        RollupSpec {
            id: self.id.number(),
            time: definition.has_time().then_some(definition.grid),
            keys: definition.keys.iter().map(|key| definition.names[key.output].clone()).collect(),
            is_mergeable: definition.merging.is_some(),
            takes_deltas: definition.takes_deltas,
            adds_to_history: definition.adds_to_history(),
            parent: self.parent().map(|parent| Rc::new(parent.spec())),
        }
    }

    /// Returns the query of one of this rollup's internal views.
    pub fn query(&self, part: Part) -> Query {
        Query::of_view(self.id.oid(part)).unwrap_or_else(|| Error::RollupDropped.raise())
    }

    /// The levels of a base, each after its parent.
    pub fn levels(&self, snapshot: Option<&Snapshot>) -> Vec<Self> {
        members_at(self.id, snapshot)
            .into_iter()
            .filter(|&id| id != self.id)
            .filter_map(Self::find)
            .collect()
    }

    /// A base, and then its levels.
    pub fn and_levels(&self, snapshot: Option<&Snapshot>) -> Vec<Self> {
        [vec![self.clone()], self.levels(snapshot)].concat()
    }

    /// The rollup that this one is stacked on, if its source is a rollup's view.
    pub fn below(&self) -> Option<Self> {
        Self::of_view(self.definition.source())
    }

    /// This rollup, and those under it down to the one that reads the raw rows.
    pub fn and_below(&self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self.clone()), Self::below)
    }

    pub fn bottom(&self) -> Self {
        self.and_below().last().expect("the rollup itself is there")
    }

    /// The tables in FROM, without a rollup that this one is stacked on.
    pub fn tables(&self) -> Vec<Oid> {
        let all = self.definition.tables.iter().map(|table| table.oid);
        all.filter(|&table| relation::kind(table) != Some(relation::Kind::View)).collect()
    }

    /// The rollups whose queries read this one or a level of it, each with the one that it reads.
    pub fn above(&self) -> Vec<(RollupId, RollupId)> {
        rollups::above(self.id)
    }

    /// All the rollups stacked on this one, directly or indirectly.
    pub fn all_above(&self) -> Vec<RollupId> {
        let (mut found, mut visited) = (self.above(), 0);
        while let Some(&(id, _)) = found.get(visited) {
            found.extend(Self::find(id).iter().flat_map(Self::above));
            visited += 1;
        }
        found.into_iter().map(|(id, _)| id).collect()
    }
}
