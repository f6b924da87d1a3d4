//! The table `aggregating`, which has a row for each aggregating table and each stream.

use super::{RollupId, table};
use crate::pg::Oid;
use crate::pg::datum::Row;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::table::{Key, scan};
use strata_time::Tick;

pub struct Entry {
    pub id: RollupId,
    pub view: Oid,
    /// The merge rule of each column. Empty for a stream.
    pub rules: Vec<String>,
    /// The table shows no rows before this time.
    pub cut: Option<Tick>,
}

fn read(row: &Row) -> Entry {
    Entry { id: row.get(0), view: row.get(1), rules: row.get(2), cut: row.optional(3) }
}

/// Reads the entry as `snapshot` sees it or, with `None`, as last committed.
pub fn of(id: RollupId, snapshot: Option<&Snapshot>) -> Option<Entry> {
    scan(table("aggregating"), table("aggregating_pkey"), Key::First(id.number()), snapshot, read)
        .pop()
}

pub fn of_view(view: Oid) -> Option<Entry> {
    scan(table("aggregating"), table("aggregating_view_key"), Key::Second(view), None, read).pop()
}

pub fn all() -> Vec<Entry> {
    sql("SELECT * FROM strata_internal.aggregating ORDER BY id").rows(read)
}

pub fn add(id: RollupId, view: Oid, rules: Vec<String>) {
    sql("INSERT INTO strata_internal.aggregating VALUES ($1, $2, $3)")
        .bind(id)
        .bind(view)
        .bind(rules)
        .run();
}

pub fn set_rules(id: RollupId, rules: Vec<String>) {
    sql("UPDATE strata_internal.aggregating SET rules = $2 WHERE id = $1")
        .bind(id)
        .bind(rules)
        .run();
}

/// Adds to the count of partial rows merged so far. Returns false if the snapshot does not see the table.
pub fn add_absorbed(id: RollupId, more: i64, snapshot: Option<&Snapshot>) -> bool {
    const ADD: &str =
        "UPDATE strata_internal.aggregating SET absorbed = absorbed + $2 WHERE id = $1";
    sql(ADD).bind(id).bind(more).at(snapshot).run() > 0
}

/// Reduces the count of merged partial rows in proportion, after `removed` groups were deleted and `left` remain.
pub fn scale_absorbed(id: RollupId, left: i64, removed: i64, snapshot: Option<&Snapshot>) {
    const SCALE: &str = "UPDATE strata_internal.aggregating SET absorbed = absorbed::numeric * $2 / ($2 + $3) WHERE id = $1";
    sql(SCALE).bind(id).bind(left).bind(removed).at(snapshot).run();
}

pub fn raise_cut(id: RollupId, cut: Tick, snapshot: &Snapshot) {
    const RAISE: &str =
        "UPDATE strata_internal.aggregating SET cut = greatest(cut, $2) WHERE id = $1";
    sql(RAISE).bind(id).bind(cut).at(snapshot).run();
}

pub fn remove_cut(id: RollupId) {
    sql("UPDATE strata_internal.aggregating SET cut = NULL WHERE id = $1").bind(id).run();
}

/// Deletes the entries of dropped views, and returns their ids.
pub fn delete(views: &[Oid]) -> Vec<RollupId> {
    const DELETE: &str =
        "DELETE FROM strata_internal.aggregating WHERE view = ANY ($1) RETURNING id";
    let ids: Vec<RollupId> = sql(DELETE).bind(views.to_vec()).column();
    ids.iter()
        .filter(|_| super::is_up_to_date())
        .for_each(|&id| super::restoring::unmark_all(id, None));
    ids
}
