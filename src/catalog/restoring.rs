//! Catalog changes for restoring a dump.

use super::RollupId;
use crate::pg::Oid;
use crate::pg::datum::Value;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;

/// Returns the ids that have a recipe but no catalog row yet.
pub fn orphans() -> Vec<RollupId> {
    sql("SELECT * FROM strata_internal.orphans() ORDER BY 1").column()
}

/// Adds the rows for a recipe, through one of the `adopt_*` functions of sql/restore.sql.
pub fn adopt(function: &str, id: RollupId, recipe: Value, relations: Vec<Oid>) {
    let call = format!("SELECT strata_internal.{function}($1, $2, VARIADIC $3::regclass[])");
    sql(&call).bind(id).bind_value(recipe).bind(relations).run();
}

/// Returns the condition for the rows of a catalog table that a dump's rows replace. Rollups with history are `kept`.
fn replaceable(table: &str) -> Option<&'static str> {
    Some(match table {
        "rollup" => "horizon IS NULL",
        "member" | "job" | "fault" | "departure" => "rollup_id NOT IN (SELECT id FROM kept)",
        "chore" => "relation NOT IN (SELECT view FROM kept UNION SELECT source FROM kept)",
        "integer_clock" => "source NOT IN (SELECT source FROM kept)",
        "aggregating" => "cut IS NULL",
        "feed" => "true",
        "author_path" => "id NOT IN (SELECT id FROM kept)",
        _ => return None,
    })
}

pub fn has_rows_to_replace(table: &str) -> bool {
    replaceable(table).is_some()
}

pub fn make_room_in(table: &str) {
    const KEPT: &str = "WITH kept AS (SELECT * FROM strata_internal.rollup WHERE horizon IS NOT NULL
        AND (SELECT relispopulated FROM pg_class WHERE oid = to_regclass('strata_internal.ready_' || base_id)))";
    let condition = replaceable(table).unwrap_or("false");
    sql(&format!("{KEPT} DELETE FROM strata_internal.{table} WHERE {condition}")).run();
}

/// Records that a restoring session has fed an aggregating table or, with `is_loaded`, has loaded its dumped rows.
pub struct Mark {
    pub session: i32,
    pub is_loaded: bool,
}

pub fn marks(id: RollupId, snapshot: Option<&Snapshot>) -> Vec<Mark> {
    const MARKS: &str =
        "SELECT DISTINCT session, is_loaded FROM strata_internal.restore_mark WHERE id = $1";
    sql(MARKS).bind(id).at(snapshot).rows(|row| Mark { session: row.get(0), is_loaded: row.get(1) })
}

pub fn mark(id: RollupId, Mark { session, is_loaded }: Mark) {
    sql("INSERT INTO strata_internal.restore_mark VALUES ($1, $2, $3)")
        .bind(id)
        .bind(is_loaded)
        .bind(session)
        .run();
}

/// Removes the marks that say `sessions` have fed the table. Returns the ids of the transactions that wrote them.
pub fn unmark_fed(id: RollupId, sessions: Vec<i64>) -> Vec<i64> {
    const UNMARK: &str = "DELETE FROM strata_internal.restore_mark WHERE id = $1 AND NOT is_loaded AND session = ANY ($2) RETURNING xmin::text::bigint";
    sql(UNMARK).bind(id).bind(sessions).column()
}

pub fn unmark_all(id: RollupId, snapshot: Option<&Snapshot>) {
    sql("DELETE FROM strata_internal.restore_mark WHERE id = $1").bind(id).at(snapshot).run();
}
