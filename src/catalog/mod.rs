//! Finding a rollup, its parts and its state. The tables are in sql/catalog.sql.

mod id;
pub mod log;
mod timeline;

pub use id::{Part, RollupId};

use crate::definition::Definition;
use crate::error::Error;
use crate::pg::call::Call;
use crate::pg::datum::Row;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::table::{self, Key};
use crate::pg::{Oid, relation, role, routine};
use std::rc::Rc;
use strata_time::Tick;

pub const SCHEMA: &str = "strata_internal";

/// Until this is true, the schema may be anybody's, and nothing in it can be trusted.
pub fn is_installed() -> bool {
    routine::extension("pg_strata").is_some() && find("rollup_view_key").is_some()
}

/// A cheap test that spares DDL the rest in a database that uses only the states.
pub fn has_had_rollups() -> bool {
    !relation::is_empty_on_disk(table("rollup"))
}

pub fn find(name: &str) -> Option<Oid> {
    relation::find(relation::find_schema(SCHEMA)?, name)
}

fn table(name: &str) -> Oid {
    find(name).unwrap_or_else(|| Error::NotInstalled.raise())
}

/// A row of `strata_internal.rollup`.
#[derive(Clone, Copy)]
pub struct Entry {
    pub id: RollupId,
    pub view: Oid,
    pub materialized_only: bool,
    /// `None` until something is stored.
    pub watermark: Option<Tick>,
}

impl Entry {
    fn scan(index: &str, key: Key, snapshot: Option<&Snapshot>) -> Option<Self> {
        let read = |row: &Row| Self {
            id: row.get(0),
            view: row.get(1),
            materialized_only: row.get(2),
            watermark: row.optional::<i64>(3).map(Tick::from),
        };
        table::scan(table("rollup"), table(index), key, snapshot, read).pop()
    }

    /// With no snapshot, as last committed.
    pub fn of(id: RollupId, snapshot: Option<&Snapshot>) -> Option<Self> {
        Self::scan("rollup_pkey", Key::First(id.number()), snapshot)
    }

    pub fn of_view(view: Oid) -> Option<Self> {
        let is_view = relation::kind(view) == Some(relation::Kind::View);
        is_view.then(|| Self::scan("rollup_view_key", Key::Second(view), None))?
    }
}

#[derive(Clone)]
pub struct Rollup {
    pub id: RollupId,
    pub owner: Oid,
    pub definition: Rc<Definition>,
}

impl Rollup {
    pub fn find(id: RollupId) -> Option<Self> {
        let view = id.find(Part::Definition)?;
        Some(Self { id, owner: relation::owner(view)?, definition: Definition::load(view) })
    }

    pub fn get(id: RollupId) -> Self {
        Self::find(id).unwrap_or_else(|| Error::RollupDropped.raise())
    }

    pub fn of_view(view: Oid) -> Option<Self> {
        Self::find(Entry::of_view(view)?.id)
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
        let rollup = Self::of_view(view).unwrap_or_else(|| Error::NotARollup(view).raise());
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

    pub fn below(&self) -> Option<Self> {
        Self::of_view(self.definition.source())
    }

    /// This rollup, and those under it down to the one that reads the raw rows.
    pub fn and_below(&self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self.clone()), Self::below)
    }

    pub fn base(&self) -> Self {
        self.and_below().last().expect("the rollup itself is there")
    }

    /// The real tables that it reads itself: all but a rollup below.
    pub fn tables(&self) -> Vec<Oid> {
        let all = self.definition.tables.iter().map(|table| table.oid);
        all.filter(|&table| relation::kind(table) != Some(relation::Kind::View)).collect()
    }

    /// The rollups that read this one.
    pub fn above(&self) -> Vec<RollupId> {
        sql("SELECT id FROM strata_internal.rollup WHERE source = $1")
            .bind(self.entry().view)
            .column()
    }

    /// Those that read this one, those that read them, and so on.
    pub fn all_above(&self) -> Vec<RollupId> {
        let mut found = self.above();
        let mut visited = 0;
        while let Some(&id) = found.get(visited) {
            found.extend(Self::find(id).iter().flat_map(Self::above));
            visited += 1;
        }
        found
    }
}
