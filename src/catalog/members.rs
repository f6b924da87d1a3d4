//! The table `member`: the leaf tables that each base reads, with the times that each can hold.

use super::{RollupId, log};
use crate::pg::Oid;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use strata_time::{FIRST, Span};

pub struct Leaf {
    pub table: Oid,
    pub span: Span,
    /// How many items in FROM this table is a leaf of.
    pub roots: usize,
}

/// Reads a base's leaves as `snapshot` sees them or, with `None`, as last committed.
pub fn of(id: RollupId, snapshot: Option<&Snapshot>) -> Vec<Leaf> {
    const ALL: &str =
        "SELECT relation, first, last, roots FROM strata_internal.member WHERE rollup_id = $1";
    sql(ALL).bind(id).at(snapshot).rows(|row| Leaf {
        table: row.get(0),
        span: log::span(row),
        roots: row.get::<i32>(3) as usize,
    })
}

pub fn span_of(id: RollupId, table: Oid) -> Option<Span> {
    const SPAN: &str = "SELECT rollup_id, first, last FROM strata_internal.member WHERE (rollup_id, relation) = ($1, $2)";
    sql(SPAN).bind(id).bind(table).first(log::span)
}

/// The span of each leaf under a table, for each base that reads it.
pub fn spans_under(table: Oid) -> Vec<(RollupId, Span)> {
    const SPANS: &str = "SELECT rollup_id, first, last FROM strata_internal.member
        WHERE relation IN (SELECT relation FROM strata_internal.family($1, NULL))";
    sql(SPANS).bind(table).rows(|row| (row.get(0), log::span(row)))
}

/// Returns `table` and its partitions, except those recorded as leaves of base `id`.
pub fn others_under(id: RollupId, table: Oid) -> Vec<Oid> {
    const OTHERS: &str = "SELECT relation FROM strata_internal.family($2, NULL)
        EXCEPT SELECT relation FROM strata_internal.member WHERE rollup_id = $1";
    sql(OTHERS).bind(id).bind(table).column()
}

pub fn add(id: RollupId, Leaf { table, span, roots }: &Leaf) {
    let add =
        sql("INSERT INTO strata_internal.member VALUES ($1, $2, $3, $4, $5)").bind(id).bind(*table);
    add.bind(span.start).bind((span.end - 1).max(FIRST)).bind(*roots as i32).run();
}

pub fn remove(id: RollupId, table: Oid) {
    const REMOVE: &str =
        "DELETE FROM strata_internal.member WHERE (rollup_id, relation) = ($1, $2)";
    sql(REMOVE).bind(id).bind(table).run();
}

/// Forgets a partition that is about to expire, so that its removal invalidates nothing.
pub fn release(id: RollupId, partition: Oid) {
    const RELEASE: &str = "DELETE FROM strata_internal.member
        WHERE rollup_id = $1 AND roots = 1 AND relation IN (SELECT relation FROM strata_internal.family($2, NULL))";
    sql(RELEASE).bind(id).bind(partition).run();
}

pub fn forget_all(id: RollupId) {
    sql("DELETE FROM strata_internal.member WHERE rollup_id = $1").bind(id).run();
}
