//! The table `distributed`: the Citus coordinator's list of distributed rollups and aggregating tables.

use super::{Part, RollupId};
use crate::pg::Oid;
use crate::pg::datum::Row;
use crate::pg::sql::sql;
use strata_time::Tick;

/// A row of `strata_internal.distributed`.
#[derive(Clone)]
pub struct Distributed {
    pub id: RollupId,
    pub view: Oid,
    pub storage: Oid,
    /// A rollup's view of its shards' rows, or an aggregating table's partial rows.
    pub partial: Oid,
    /// The query that each shard maintains as a rollup. `None` for an aggregating table.
    pub states: Option<Oid>,
    pub source: Option<Oid>,
    pub keeps_history: bool,
    pub horizon: Option<Tick>,
    pub cut: Option<Tick>,
}

impl Distributed {
    fn select(condition: &str, relations: Vec<Oid>) -> Vec<Self> {
        if !super::has_had_rows("distributed") {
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
            horizon: row.optional(7),
            cut: row.optional(8),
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

    /// Returns the rollups on `source`, including their levels.
    pub fn reading(source: Oid) -> Vec<Self> {
        Self::select("source = ANY ($1)", vec![source])
    }

    /// Returns a part of a distributed aggregating table.
    pub(super) fn part(&self, part: Part) -> Option<Oid> {
        match part {
            Part::Storage => Some(self.storage),
            Part::Late => Some(self.partial),
            _ => None,
        }
    }

    /// Raises the horizon of all the rollups on `source`.
    pub fn raise_horizon(source: Oid, horizon: Tick) {
        const RAISE: &str = "UPDATE strata_internal.distributed SET horizon = greatest(horizon, $2) WHERE source = $1";
        sql(RAISE).bind(source).bind(horizon).run();
    }

    pub fn set_cut(&self, cut: Tick) {
        sql("UPDATE strata_internal.distributed SET cut = $2 WHERE id = $1")
            .bind(self.id)
            .bind(cut)
            .run();
    }

    pub fn delete(&self) {
        sql("DELETE FROM strata_internal.distributed WHERE id = $1").bind(self.id).run();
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
        insert.bind(self.keeps_history).bind(self.horizon).bind(self.cut).run();
    }
}
