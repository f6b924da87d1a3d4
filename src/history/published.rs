//! Expiry from a table that is published for logical replication.
//!
//! A subscriber would treat the expiring DELETE like any other, and its rollups would lose their
//! history. So a *mark*, a row of `strata.expiring`, is inserted before the DELETE and deleted
//! after it. If that table is published too, the subscriber expires the same times.

use super::source::{Source, readers};
use crate::capture::expiring;
use crate::catalog::expiry;
use crate::error::Error;
use crate::pg::call::{Call, sql_function};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, text};
use crate::rollup::Timeline;
use crate::settings;
use strata_time::RangeSet;

sql_function!(strata_follow_expiry, follow_expiry);

/// A publication that sends a table's deletes.
pub struct Publication {
    name: String,
    is_of_all_tables: bool,
    /// Whether it lists `strata.expiring` by name. ALL TABLES is not enough, since marks remove subscribers' rows.
    has_marks: bool,
}

fn publications(table: Oid) -> Vec<Publication> {
    const ALL: &str = "SELECT pubname::text, puballtables,
               pubinsert AND oid IN (SELECT prpubid FROM pg_publication_rel WHERE prrelid = 'strata.expiring'::regclass)
        FROM pg_publication WHERE pubdelete AND EXISTS (
            SELECT FROM pg_get_publication_tables(pubname::text) AS published
            WHERE relid = ANY ($2) OR relid IN (SELECT relation FROM strata_internal.family($1, NULL)))
        ORDER BY 1";
    sql(ALL).bind(table).bind(relation::ancestors(table)).rows(|row| Publication {
        name: row.get(0),
        is_of_all_tables: row.get(1),
        has_marks: row.get(2),
    })
}

/// Returns a publication that would send the table's expiry as plain deletes, unless the user has accepted that.
pub fn obstacle(table: Oid) -> Option<Publication> {
    publications(table).into_iter().find(|it| !it.has_marks && !settings::EXPIRE_PUBLISHED.get())
}

pub fn require_no_obstacle(table: Oid) {
    let Some(Publication { name, is_of_all_tables, .. }) = obstacle(table) else { return };
    let step = match is_of_all_tables {
        true => "publish a list of tables that has strata.expiring, in place of ALL TABLES".into(),
        false => format!("run ALTER PUBLICATION {} ADD TABLE strata.expiring", text::quote(&name)),
    };
    let remedy =
        format!("If all subscribers have pg_strata, {step}, and REFRESH PUBLICATION on each. ");
    Error::ExpiryPublished { table, publication: name, remedy }.raise();
}

/// Refuses expiry from a published distributed table. Each node sends its own deletes, with no marks.
pub fn require_unpublished(table: Oid) {
    if let Some(Publication { name, .. }) = publications(table).pop()
        && !settings::EXPIRE_PUBLISHED.get()
    {
        Error::ExpiryPublished { table, publication: name, remedy: String::new() }.raise();
    }
}

/// Runs `delete`, which removes all rows at `times`, between inserting and deleting the mark.
pub fn marked(rows: &Timeline, times: &RangeSet, delete: impl FnOnce()) {
    mark(rows, times);
    delete();
    unmark(rows.table);
}

pub fn mark(rows: &Timeline, times: &RangeSet) {
    const MARK: &str = "INSERT INTO strata.expiring VALUES ($1, $2, $3, $4)";
    let marked = publications(rows.table).into_iter().filter(|it| it.has_marks);
    let names: Vec<Option<String>> = marked.map(|it| Some(it.name)).collect();
    if !names.is_empty() {
        let column = rows.description();
        let mark = sql(MARK).bind(relation::qualified_name(rows.table)).bind(column);
        mark.bind(expiry::ticks(times)).bind(names).run();
    }
}

pub fn unmark(table: Oid) {
    const UNMARK: &str = "DELETE FROM strata.expiring WHERE relation = $1";
    sql(UNMARK).bind(relation::qualified_name(table)).run();
}

/// Applies a mark on a subscriber. The arguments are the subscription, whether it is an INSERT, and the mark's columns.
fn follow_expiry(call: &Call) {
    // Skip a table that is still in its initial sync, since the sync worker applies its deletes.
    const SUBSCRIBERS: &str = "SELECT root::oid, count(DISTINCT srsubid) > 1
        FROM to_regclass($1) AS root, strata_internal.family(root, NULL) JOIN pg_subscription_rel ON srrelid = relation
        GROUP BY 1 HAVING bool_or(srsubid = $2) AND bool_and(srsubid <> $2 OR srsubstate IN ('r', 's'))";
    let is_start: bool = call.required(1, "the kind of mark");
    // In cascading replication, a publisher's own marks arrive nested in those that it forwards. Ignore one pair.
    if is_start == expiring::is_expiring() {
        return;
    }
    let found = sql(SUBSCRIBERS).bind(call.required::<String>(2, "the relation"));
    let found = found.bind(call.required::<Oid>(0, "the subscription"));
    let Some((table, is_shared)) = found.first(|row| (row.get(0), row.get(1))) else { return };
    if readers(table).iter().all(|base| base.definition.source() != table) {
        return;
    }
    let (source, times) = (Source::locked(table), expiry::pairs(call.required(4, "the times")));
    if is_start {
        source.await_deletes(&call.required::<String>(3, "the column"), &times);
    } else {
        source.finish_deletes(&times, is_shared);
    }
}
