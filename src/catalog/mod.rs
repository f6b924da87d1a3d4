//! Finding a rollup, its parts and its state. The tables are in sql/catalog.sql.

pub mod departure;
pub mod fault;
mod id;
pub mod late;
pub mod log;
pub mod past;
pub mod relinking;
mod timeline;

pub use id::{Part, RollupId};
pub use timeline::Timeline;

use crate::definition::merging::Column;
use crate::definition::{Definition, Table};
use crate::error::Error;
use crate::pg::call::Call;
use crate::pg::datum::Row;
use crate::pg::executor::Rows;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::table::{self, Key, RowAddress};
use crate::pg::{Oid, relation, role, routine, text, transaction};
use crate::restore;
use crate::time::Grid;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use strata_time::{Span, Tick};

pub const SCHEMA: &str = "strata_internal";

/// The `format` of a base that this version has created or converted.
pub const FORMAT: i32 = 2;

/// Until this is true, the schema may be anybody's, and nothing in it can be trusted. `pg_upgrade`
/// makes the extension piece by piece, and brings its rows only afterwards.
pub fn is_installed() -> bool {
    !crate::pg::setting::is_upgrading()
        && routine::extension("pg_strata").is_some()
        && find("rollup_view_key").is_some()
}

/// Between a restart with a new library and ALTER EXTENSION UPDATE, readers and writers go on, and
/// nothing is stored or expired.
pub fn is_up_to_date() -> bool {
    find("fault").is_some()
}

pub fn require_up_to_date() {
    if !is_up_to_date() {
        Error::NotUpdated.raise();
    }
}

/// A cheap test that spares DDL the rest in a database that uses only the states.
pub fn has_had_rollups() -> bool {
    has_had_rows("rollup")
}

pub fn has_had_rows(name: &str) -> bool {
    !relation::is_empty_on_disk(table(name))
}

/// The schema that the extension is installed into, as SQL text.
pub fn extension_schema() -> String {
    text::quote(&relation::schema_name(extension_schema_oid()))
}

pub fn extension_schema_oid() -> Oid {
    let schema = sql("SELECT extnamespace FROM pg_extension WHERE extname = 'pg_strata'").value();
    schema.unwrap_or_else(|| Error::NotInstalled.raise())
}

pub fn find(name: &str) -> Option<Oid> {
    relation::find(relation::find_schema(SCHEMA)?, name)
}

pub fn table(name: &str) -> Oid {
    find(name).unwrap_or_else(|| Error::NotInstalled.raise())
}

/// Deletes rows that a scan has found.
fn delete(table: Oid, rows: Vec<RowAddress>, snapshot: &Snapshot) {
    if let Some(owner) = relation::owner(table).filter(|_| !rows.is_empty()) {
        let addresses: Vec<_> = rows.iter().map(|row| Some(row.to_string())).collect();
        let delete =
            format!("DELETE FROM {} WHERE ctid = ANY ($1::tid[])", relation::qualified_name(table));
        let delete = || sql(&delete).by(owner).bind(addresses).at(snapshot).run();
        role::with_settings(&[("enable_seqscan", "off"), ("jit", "off")], delete);
    }
}

thread_local! {
    static SUCCESSORS: RefCell<HashMap<Oid, Oid>> = RefCell::default();
}

/// For a relation that a new view has replaced. The rest of the statement still names it by its old OID.
pub fn follow_replacement(old: Oid, new: Oid) {
    for (table, column) in [
        ("rollup", "view"),
        ("rollup", "source"),
        ("chore", "relation"),
        ("aggregating", "view"),
        ("feed", "source"),
        ("feed", "target"),
    ] {
        sql(&format!("UPDATE {SCHEMA}.{table} SET {column} = $2 WHERE {column} = $1"))
            .bind(old)
            .bind(new)
            .run();
    }
    SUCCESSORS.with_borrow_mut(|all| all.insert(old, new));
}

/// The relation, or the view that this session has put in its place. `None` if it is gone.
pub fn successor(relation: Oid) -> Option<Oid> {
    let next = |old: &Oid| SUCCESSORS.with_borrow(|all| all.get(old).copied());
    std::iter::successors(Some(relation), next)
        .filter(|&relation| relation::kind(relation).is_some())
        .last()
}

/// A row of `strata_internal.rollup`.
#[derive(Clone, Copy)]
pub struct Entry {
    pub id: RollupId,
    pub view: Oid,
    pub materialized_only: bool,
    /// `None` until something is stored.
    pub watermark: Option<Tick>,
    /// Its own number, unless it is a level.
    pub base: RollupId,
    /// Before this, a level's buckets are not made of its parent's, and are always read live.
    pub first_stored: Option<Tick>,
    /// No raw row at or after it has expired.
    pub horizon: Option<Tick>,
    /// It shows nothing before this.
    pub cut: Option<Tick>,
    pub keeps_history: bool,
    pub compressed_rows: i64,
}

impl Entry {
    fn scan(index: &str, key: Key, snapshot: Option<&Snapshot>) -> Option<Self> {
        let read = |row: &Row| Self {
            id: row.get(0),
            view: row.get(1),
            materialized_only: row.get(2),
            watermark: row.optional::<i64>(3).map(Tick::from),
            base: row.get(4),
            first_stored: row.optional::<i64>(5).map(Tick::from),
            horizon: row.optional::<i64>(6).map(Tick::from),
            cut: row.optional::<i64>(7).map(Tick::from),
            keeps_history: row.get(8),
            compressed_rows: row.get(9),
        };
        table::scan(table("rollup"), table(index), key, snapshot, read).pop()
    }

    /// With no snapshot, as last committed.
    pub fn of(id: RollupId, snapshot: Option<&Snapshot>) -> Option<Self> {
        Self::scan("rollup_pkey", Key::First(id.number()), snapshot)
    }

    /// The time whose rows have been stored. A snapshot from before the rollup sees no entry, and none.
    pub fn stored(entry: Option<Self>, grid: &Grid) -> Span {
        let start = grid.finite().start;
        entry.and_then(|entry| entry.first_stored).unwrap_or(start)
            ..entry.and_then(|entry| entry.watermark).unwrap_or(start)
    }

    /// The buckets that have expired from the rollup itself.
    pub fn cut_off(self, grid: &Grid) -> Span {
        let start = grid.finite().start;
        start..self.cut.unwrap_or(start)
    }

    pub fn of_view(view: Oid) -> Option<Self> {
        let is_view = relation::kind(view) == Some(relation::Kind::View);
        is_view.then(|| Self::scan("rollup_view_key", Key::Second(view), None))?
    }
}

/// A base and then its levels, each after its parent, as last committed.
pub fn members(base: RollupId) -> Vec<RollupId> {
    members_at(base, None)
}

fn members_at(base: RollupId, snapshot: Option<&Snapshot>) -> Vec<RollupId> {
    let mut ids: Vec<RollupId> = table::scan(
        table("rollup"),
        table("rollup_base"),
        Key::Fifth(base.number()),
        snapshot,
        |row| row.get(0),
    );
    ids.sort_by_key(|id| id.number());
    ids
}

#[derive(Clone)]
pub struct Rollup {
    pub id: RollupId,
    pub owner: Oid,
    pub definition: Rc<Definition>,
    /// Whether the rows that are made for it have states only, and NULL for the values that those give.
    pub omits_values: bool,
}

impl Rollup {
    pub fn find(id: RollupId) -> Option<Self> {
        // A column change replaces the view, and its commit is visible a moment before we hear of it.
        const PATIENCE_MS: u32 = 2000;
        for _ in 0..PATIENCE_MS {
            let view = id.find(Part::Definition)?;
            if let Some((owner, definition)) = relation::owner(view).zip(Definition::load(view)) {
                return Some(Self { id, owner, definition, omits_values: false });
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
            relation::hear_of_ddl();
        }
        Error::InternalsAltered.raise()
    }

    pub fn get(id: RollupId) -> Self {
        Self::find(id).unwrap_or_else(|| Error::RollupDropped.raise())
    }

    pub fn of_view(view: Oid) -> Option<Self> {
        Self::find(Entry::of_view(view)?.id)
    }

    /// From the view's query, and not from the catalog.
    pub fn shown_by(view: Oid) -> Option<Self> {
        const READ: &str = "SELECT DISTINCT refobjid FROM pg_rewrite JOIN pg_depend ON (classid, objid) = ('pg_rewrite'::regclass, pg_rewrite.oid)
            WHERE ev_class = $1 AND refclassid = 'pg_class'::regclass";
        let read: Vec<Oid> = (relation::kind(view)? == relation::Kind::View)
            .then(|| sql(READ).bind(view).column())?;
        Self::find(read.into_iter().find_map(|part| RollupId::of_part(part, Part::Live))?)
    }

    pub fn view_name(&self) -> String {
        Entry::of(self.id, None)
            .map_or_else(|| self.id.to_string(), |entry| relation::name(entry.view))
    }

    /// The rollup that one of its parts belongs to.
    pub fn of_part(relation: Oid, part: Part) -> Self {
        Self::get(
            RollupId::of_part(relation, part)
                .unwrap_or_else(|| Error::NotARollup(relation).raise()),
        )
    }

    /// The rollup of a view that the current role owns.
    pub fn owned(view: Oid) -> Self {
        let view = successor(view).unwrap_or_else(|| Error::RollupDropped.raise());
        let rollup = restore::or_adopted(|| Self::of_view(view)).unwrap_or_else(|| {
            match crate::cluster::Distributed::rollup_of_view(view) {
                Some(_) => Error::NotForDistributed(view).raise(),
                None => Error::NotARollup(view).raise(),
            }
        });
        if !role::has_rights_of(rollup.owner) {
            Error::NotOwner(view).raise();
        }
        rollup
    }

    /// The owned rollup that a function's first argument names.
    pub fn argument(call: &Call) -> Self {
        Self::owned(call.required(0, "the rollup"))
    }

    pub fn entry(&self) -> Entry {
        Entry::of(self.id, None).unwrap_or_else(|| Error::RollupDropped.raise())
    }

    /// For whoever holds the refresh lock, and is to change what the snapshot sees.
    pub fn entry_at(&self, snapshot: &Snapshot) -> Entry {
        Entry::of(self.id, Some(snapshot)).unwrap_or_else(|| match transaction::is_repeatable() {
            true => Error::Conflict("the rollup is newer than this transaction").raise(),
            false => Error::RollupDropped.raise(),
        })
    }

    /// The hypertable's name for an output. Its columns are in the order in which they were added,
    /// so the foreign table, which has the definition's order, keeps the same names.
    pub fn stored_name(&self, output: usize) -> String {
        relation::column_name(self.id.oid(Part::Live), output as i16 + 1)
    }

    /// The hypertable's columns in the order of the outputs, as SQL text.
    pub fn stored_columns(&self) -> Vec<String> {
        let live = self.id.oid(Part::Live);
        let numbers = 1..=self.definition.output_count() as i16;
        numbers.map(|number| text::quote(&relation::column_name(live, number))).collect()
    }

    pub fn stored_number(&self, output: usize) -> i16 {
        relation::column_number(self.id.oid(Part::Storage), &self.stored_name(output))
            .unwrap_or_else(|| Error::InternalsAltered.raise())
    }

    /// For work that must not run on a rollup whose changes may have been missed.
    pub fn require_ready(&self) {
        if !self.base_id().is_ready() {
            Error::NotReady(self.entry().view).raise();
        }
    }

    /// The view that has the query as it was written.
    pub fn query_part(&self) -> Part {
        if self.definition.merging.is_some() { Part::Query } else { Part::Definition }
    }

    /// An empty buffer for rows of its definition.
    pub fn no_rows(&self) -> Rows {
        Rows::like(self.id.oid(Part::Definition))
    }

    /// The outputs that are made from its states. One such as `1 / sum(x)` can fail where they are sound.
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

    /// Whether its owner still may.
    pub fn may_read_source(&self) -> bool {
        let source = self.definition.source_table();
        self.may_read(source)
            && role::with_identity(self.owner, || relation::may_use_schema_of(source.oid))
    }

    /// Whether its owner may select what its query uses of a table.
    pub fn may_read(&self, table: &Table) -> bool {
        let columns = table.used_columns.iter().map(|&(column, _)| column);
        role::with_identity(self.owner, || relation::may_select_all(table.oid, columns))
    }

    pub fn has_lookups(&self) -> bool {
        self.definition.tables.len() > 1
    }

    pub fn is_level(&self) -> bool {
        !self.definition.ancestors.is_empty()
    }

    /// The rollup whose capture, watermark and refreshes it shares: itself, unless it is a level.
    pub fn base_id(&self) -> RollupId {
        self.definition.ancestors.first().copied().unwrap_or(self.id)
    }

    pub fn base(&self) -> Self {
        if self.is_level() { Self::get(self.base_id()) } else { self.clone() }
    }

    /// What it is a level of.
    pub fn parent(&self) -> Option<Self> {
        self.definition.ancestors.last().map(|&id| Self::get(id))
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

    /// The rollup that its query reads, if it reads one.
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

    /// The real tables that it reads itself: all but a rollup below.
    pub fn tables(&self) -> Vec<Oid> {
        let all = self.definition.tables.iter().map(|table| table.oid);
        all.filter(|&table| relation::kind(table) != Some(relation::Kind::View)).collect()
    }

    /// The rollups whose queries read this one or a level of it, each with the one that it reads.
    pub fn above(&self) -> Vec<(RollupId, RollupId)> {
        const ABOVE: &str = "SELECT above.id, below.id FROM strata_internal.rollup AS below
            JOIN strata_internal.rollup AS above ON above.source = below.view AND above.base_id = above.id
            WHERE $1 IN (below.id, below.base_id)";
        sql(ABOVE).bind(self.id).rows(|row| (row.get(0), row.get(1)))
    }

    /// Those, the ones above them, and so on.
    pub fn all_above(&self) -> Vec<RollupId> {
        let (mut found, mut visited) = (self.above(), 0);
        while let Some(&(id, _)) = found.get(visited) {
            found.extend(Self::find(id).iter().flat_map(Self::above));
            visited += 1;
        }
        found.into_iter().map(|(id, _)| id).collect()
    }
}
