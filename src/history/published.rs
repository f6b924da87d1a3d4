//! Expiry from a table that is replicated.
//!
//! A subscriber would take the expiring DELETE for any other, and its rollups would lose their
//! history. So a row of `strata.expiring` is inserted before it and deleted after it. Where that
//! table is replicated too, the subscriber expires the same times.

use super::source::Source;
use crate::catalog::{Timeline, past};
use crate::error::Error;
use crate::pg::call::{Call, sql_function};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation};
use crate::settings;
use strata_time::RangeSet;

sql_function!(strata_follow_expiry, follow_expiry);

/// A publication that would send the table's expiry as plain deletes, unless the user has accepted that.
pub fn obstacle(table: Oid) -> Option<String> {
    const UNMARKED: &str = "SELECT pubname::text FROM pg_publication WHERE pubdelete
          AND EXISTS (SELECT FROM pg_get_publication_tables(pubname::text) AS published
                      WHERE relid = ANY ($2) OR relid IN (SELECT relation FROM strata_internal.family($1, NULL)))
          AND NOT (pubinsert AND oid IN (SELECT prpubid FROM pg_publication_rel WHERE prrelid = 'strata.expiring'::regclass))
        ORDER BY 1";
    let query = (!settings::EXPIRE_PUBLISHED.get()).then(|| sql(UNMARKED))?;
    query.bind(table).bind(relation::ancestors(table)).value()
}

pub fn require_no_obstacle(table: Oid) {
    if let Some(publication) = obstacle(table) {
        Error::ExpiryPublished { table, publication }.raise();
    }
}

/// Runs the DELETE of all rows at `times`, between the marks.
pub fn marked(rows: &Timeline, times: &RangeSet, delete: impl FnOnce()) {
    const MARK: &str = "INSERT INTO strata.expiring VALUES ($1, $2, $3)";
    const IS_REPLICATED: &str =
        "SELECT true FROM pg_publication_rel WHERE prrelid = 'strata.expiring'::regclass";
    if sql(IS_REPLICATED).value() != Some(true) {
        return delete();
    }
    let (name, column) =
        (relation::qualified_name(rows.table), relation::column_name(rows.table, rows.column));
    sql(MARK).bind(name.as_str()).bind(column).bind(past::ticks(times)).run();
    delete();
    sql("DELETE FROM strata.expiring WHERE relation = $1").bind(name).run();
}

/// The arguments are whether the mark is inserted, and its columns. Only a subscription's trigger calls this.
fn follow_expiry(call: &Call) {
    const SUBSCRIBED: &str = "SELECT root FROM to_regclass($1) AS root, strata_internal.family(root, NULL)
        JOIN pg_subscription_rel ON srrelid = relation WHERE root IN (SELECT source FROM strata_internal.rollup)";
    let name: String = call.required(1, "the relation");
    let Some(table) = sql(SUBSCRIBED).bind(name).value() else { return };
    let (column, times) =
        (call.required::<String>(2, "the column"), past::pairs(call.required(3, "the times")));
    let source = Source::locked(table);
    if call.required(0, "the kind of mark") {
        source.await_deletes(&column, &times);
    } else {
        source.finish_deletes(&times);
    }
}
