//! The coordinator's record of what is distributed.

use crate::catalog::{Rollup, RollupId};
use crate::error::Error;
use crate::pg::datum::Row;
use crate::pg::lock::{self, Mode};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role};
use strata_time::Tick;

/// A row of `strata_internal.distributed`.
#[derive(Clone)]
pub struct Distributed {
    pub id: RollupId,
    pub view: Oid,
    pub storage: Oid,
    /// A rollup's view of its shards' rows, or an aggregating table's partial rows.
    pub partial: Oid,
    /// The query that each shard keeps. `None` for an aggregating table.
    pub states: Option<Oid>,
    pub source: Option<Oid>,
    pub keeps_history: bool,
    pub horizon: Option<Tick>,
    pub cut: Option<Tick>,
}

impl Distributed {
    fn select(condition: &str, relations: Vec<Oid>) -> Vec<Self> {
        if !super::is_installed() {
            return Vec::new();
        }
        let read = |row: &Row| Self {
            id: row.get(0),
            view: row.get(1),
            storage: row.get(2),
            partial: row.get(3),
            states: row.optional(4),
            source: row.optional(5),
            keeps_history: row.get(6),
            horizon: row.optional::<i64>(7).map(Tick::from),
            cut: row.optional::<i64>(8).map(Tick::from),
        };
        sql(&format!("SELECT * FROM strata_internal.distributed WHERE {condition} ORDER BY id"))
            .bind(relations)
            .rows(read)
    }

    pub fn all() -> Vec<Self> {
        Self::select("true", Vec::new())
    }

    pub fn of(id: RollupId) -> Option<Self> {
        Self::select(&format!("id = {id}"), Vec::new()).pop()
    }

    pub fn of_views(views: &[Oid]) -> Vec<Self> {
        Self::select("view = ANY ($1)", views.to_vec())
    }

    pub fn rollup_of_view(view: Oid) -> Option<Self> {
        Self::of_views(&[view]).pop().filter(|found| found.states.is_some())
    }

    pub fn stored_in(table: Oid) -> Option<Self> {
        Self::select("storage = ANY ($1)", vec![table]).pop()
    }

    /// Levels too.
    pub fn reading(source: Oid) -> Vec<Self> {
        Self::select("source = ANY ($1)", vec![source])
    }

    /// `None` unless it is a distributed rollup, which the current role must then own.
    pub fn owned(view: Oid) -> Option<Self> {
        let found = Self::rollup_of_view(view)?;
        if !relation::owner(view).is_some_and(role::has_rights_of) {
            Error::NotOwner(view).raise();
        }
        lock::relation(view, Mode::Read);
        Some(found)
    }

    /// It has a definition on the coordinator, and none of the other parts.
    pub fn rollup(&self) -> Rollup {
        Rollup::get(self.id)
    }

    pub fn register(&self) {
        let insert = sql(
            "INSERT INTO strata_internal.distributed VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
        );
        let insert = insert
            .bind(self.id)
            .bind(self.view)
            .bind(self.storage)
            .bind(self.partial)
            .bind(self.states)
            .bind(self.source);
        insert
            .bind(self.keeps_history)
            .bind(self.horizon.map(|tick| tick as i64))
            .bind(self.cut.map(|tick| tick as i64))
            .run();
    }
}

/// Citus holds this lock on all colocated tables while it moves or splits a shard. Rows that go from
/// one table to another must not do so meanwhile.
pub fn hold_shards_still(table: Oid) {
    lock::relation(table, Mode::Maintenance);
}
