//! The table `departure`: partitions that were dropped or detached from a source, with their rows kept as history.

use super::{RollupId, expiry};
use crate::pg::Oid;
use crate::pg::call::sql_function;
use crate::pg::datum::Row;
use crate::pg::sql::sql;
use strata_time::{RangeSet, Tick};

sql_function!(strata_optional_relation_in, |call| {
    let name = call.typed(0, pgrx::pg_sys::CSTRINGOID)?.print();
    Some(sql("SELECT to_regclass($1)").bind(name).value().unwrap_or(Oid::INVALID))
});

/// A row of `strata_internal.departure`.
#[derive(Clone)]
pub struct Departure {
    pub id: i32,
    pub base: RollupId,
    /// The former parent, or `None` if that has been dropped. `bound` is the partition's bound in it.
    pub parent: Option<Oid>,
    pub bound: String,
    /// The times at which the partition has added to the history.
    pub times: RangeSet,
    /// Whether its rows are in the history. False only before the commit, while they count as deleted.
    pub is_counted: bool,
    /// Whether its share of the history can still be separated from the rest.
    pub is_undoable: bool,
    /// The table, if it was detached and still exists. `digest` is a hash of its rows when it was detached.
    pub detached: Option<Oid>,
    pub digest: Option<String>,
    /// The horizon that would remain if every departure were undone.
    pub floor: Option<Tick>,
}

impl Departure {
    fn select(condition: &str, base: RollupId) -> Vec<Self> {
        if !super::is_up_to_date() {
            return Vec::new();
        }
        let read = |row: &Row| Self {
            id: row.get(0),
            base: row.get(1),
            parent: row.optional(2),
            bound: row.get(3),
            times: expiry::ranges(row, 4),
            is_counted: row.get(5),
            is_undoable: row.get(6),
            detached: row.optional(7),
            digest: row.optional(8),
            floor: row.optional(9),
        };
        let query = format!(
            "SELECT id, rollup_id, nullif(parent::oid, 0), bound, times, is_counted, is_undoable, nullif(detached::oid, 0), digest, floor
             FROM strata_internal.departure WHERE rollup_id = $1 AND {condition} ORDER BY id"
        );
        sql(&query).bind(base).rows(read)
    }

    pub fn all(base: RollupId) -> Vec<Self> {
        Self::select("true", base)
    }

    pub fn undoable(base: RollupId) -> Vec<Self> {
        Self::select("is_undoable", base)
    }

    pub fn find(base: RollupId, id: i32) -> Option<Self> {
        Self::select(&format!("id = {id}"), base).pop()
    }

    pub fn of_table(base: RollupId, detached: Oid) -> Option<Self> {
        Self::select(&format!("detached::oid = {}", detached.to_u32()), base).pop()
    }

    /// Inserts a counted departure with no times yet. `horizon` is the base's.
    pub fn begin(base: RollupId, parent: Oid, bound: &str, horizon: Option<Tick>) -> Self {
        const BEGIN: &str = "INSERT INTO strata_internal.departure (rollup_id, parent, bound, floor)
            SELECT $1, $2, $3, floor FROM (
                SELECT floor FROM strata_internal.departure WHERE rollup_id = $1 UNION ALL SELECT $4 LIMIT 1
            ) AS known RETURNING id";
        let insert = sql(BEGIN).bind(base).bind(parent).bind(bound);
        let id = insert.bind(horizon).value();
        id.and_then(|id| Self::find(base, id)).expect("it was just inserted")
    }

    pub fn save(&self) {
        const SAVE: &str = "UPDATE strata_internal.departure
            SET (times, is_counted, is_undoable, detached, digest) = ($2, $3, $4, $5, $6) WHERE id = $1";
        let update = sql(SAVE).bind(self.id).bind(expiry::ticks(&self.times)).bind(self.is_counted);
        update.bind(self.is_undoable).bind(self.detached).bind(self.digest.clone()).run();
    }

    pub fn delete(&self) {
        sql("DELETE FROM strata_internal.departure WHERE id = $1").bind(self.id).run();
    }
}

/// Raises the `floor` of a base's departures to `end`, for an expiry that cannot be undone.
pub fn raise_floor(base: RollupId, end: Tick) {
    const RAISE: &str = "UPDATE strata_internal.departure SET floor = $2 WHERE rollup_id = $1 AND (floor < $2) IS NOT FALSE";
    sql(RAISE).bind(base).bind(end as i64).run();
}

/// Clears the references to dropped relations. Returns the departures whose detached table was among them.
pub fn forget_tables(dropped: &[Oid]) -> Vec<(RollupId, i32)> {
    const PARENTS: &str =
        "UPDATE strata_internal.departure SET parent = NULL WHERE parent::oid = ANY ($1)";
    const DETACHED: &str = "UPDATE strata_internal.departure SET detached = NULL, digest = NULL WHERE detached::oid = ANY ($1) RETURNING rollup_id, id";
    if !super::is_up_to_date() || !super::has_had_rows("departure") {
        return Vec::new();
    }
    sql(PARENTS).bind(dropped.to_vec()).run();
    sql(DETACHED).bind(dropped.to_vec()).rows(|row| (row.get(0), row.get(1)))
}
