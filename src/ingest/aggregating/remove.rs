//! Removing rows from an aggregating table: all of them, some keys, or those that are old.

use super::Aggregating;
use crate::catalog::{self, Part};
use crate::code::as_role;
use crate::error::{self, Error};
use crate::ingest::feed::Feed;
use crate::own_ddl::ddl_by;
use crate::pg::executor::Rows;
use crate::pg::expr::Expr;
use crate::pg::lock::{self, Mode};
use crate::pg::query::Query;
use crate::pg::relation;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::sql;
use crate::settings;
use crate::time::TimeType;
use strata_core::sql::list;
use strata_time::{FIRST, LAST, Tick};

impl Aggregating {
    /// Removes all rows, and the cut too, so that old rows can be inserted again.
    pub fn truncate(&self) {
        relation::require_not_in_use(self.view, c"TRUNCATE");
        lock::relation(self.view, Mode::AccessExclusive);
        let tables = [Part::Storage, Part::Late].map(|part| self.id.qualified(part));
        ddl_by(self.owner(), &format!("TRUNCATE {}", list(tables)));
        catalog::aggregating::remove_cut(self.id);
        catalog::aggregating::scale_absorbed(self.id, 0, 1, None);
    }

    /// Deletes the keys that satisfy a condition on the view's columns, and returns how many.
    pub fn forget(&self, predicate: Expr) -> i64 {
        let (owner, found) = (self.owner(), Rows::like(self.view));
        snapshot::with_next(|snapshot| {
            self.claim(0, snapshot);
            as_role(owner, &[], || {
                let query =
                    Query::of(&format!("TABLE {}", relation::qualified_name(self.view)), None);
                query.add_condition(predicate.copy());
                // Skip the merged values, so that a key whose sum overflows can still be forgotten.
                (0..self.rules.len())
                    .filter(|output| !self.keys().contains(output))
                    .for_each(|output| query.blank_output(output));
                found.append(query.expanded(), None, snapshot);
            });
            self.group_table(Part::Late).remove(&found, snapshot);
            self.scale_absorbed(self.group_table(Part::Storage).remove(&found, snapshot), snapshot);
        });
        for feed in Feed::reading(self.view) {
            let message = format!("\"{}\" keeps what it has been fed", relation::name(feed.target));
            error::advice(message, "Call strata.forget on it too.");
        }
        let count = found.count();
        found.close();
        count
    }

    /// Scales down the count of merged partial rows, assuming that the removed rows were of average weight.
    fn scale_absorbed(&self, removed: i64, snapshot: &Snapshot) {
        if removed > 0 {
            let count = format!("SELECT count(*) FROM {}", self.id.qualified(Part::Storage));
            let left: i64 = sql(&count).by(self.owner()).at(snapshot).value().unwrap_or(0);
            catalog::aggregating::scale_absorbed(self.id, left, removed, Some(snapshot));
        }
    }

    pub fn required_time_key(&self) -> (usize, TimeType) {
        self.time_key().unwrap_or_else(|| {
            let construct = format!(
                "rows cannot expire from \"{}\", because its key has no date or timestamp",
                relation::name(self.view)
            );
            Error::unsupported(construct, "Remove keys with strata.forget.").raise()
        })
    }

    pub fn newest(&self) -> Option<Tick> {
        let (key, time_type) = self.required_time_key();
        let column = &self.columns()[key];
        let is_finite = time_type.condition(column, &(FIRST + 1..LAST).into());
        let query = format!(
            "SELECT max({column}) FROM {} WHERE {is_finite}",
            relation::qualified_name(self.view)
        );
        sql(&query).by(self.owner()).first(|row| row.word(0).map(|word| time_type.tick(word)))?
    }

    /// Hides the rows before `cut`, and deletes a batch of them. Returns whether there may be more.
    pub fn expire(&self, cut: Tick) -> bool {
        let (key, time_type) = self.required_time_key();
        let is_old = time_type.condition(&self.columns()[key], &(FIRST + 1..cut).into());
        let batch = i64::from(settings::BATCH_ROWS.get());
        snapshot::with_next(|snapshot| {
            self.claim(0, snapshot);
            catalog::aggregating::raise_cut(self.id, cut, snapshot);
            let [stored, partial] = [Part::Storage, Part::Late].map(|part| {
                let table = self.id.qualified(part);
                let delete = format!("DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT ctid FROM {table} WHERE {is_old} LIMIT $1))");
                sql(&delete).by(self.owner()).at(snapshot).bind(batch).run() as i64
            });
            self.scale_absorbed(stored, snapshot);
            stored.max(partial) == batch
        })
    }
}
