//! Removing rows from an aggregating table: all of them, some keys, or those that are old.

use super::Aggregating;
use crate::catalog::Part;
use crate::define::ddl_by;
use crate::error::{self, Error};
use crate::feed::Feed;
use crate::merge::as_role;
use crate::pg::executor::Rows;
use crate::pg::expr::Expr;
use crate::pg::lock::{self, Mode};
use crate::pg::query::Query;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, transaction};
use crate::settings;
use crate::time::TimeType;
use strata_time::{FIRST, LAST, Tick};

/// For TRUNCATE. It takes old rows again afterwards.
pub fn truncate(view: Oid) {
    transaction::require_writable(c"TRUNCATE");
    if sql("SELECT has_table_privilege($1, 'TRUNCATE')").by(role::current()).bind(view).value()
        != Some(true)
    {
        Error::MissingPrivilege {
            privilege: "TRUNCATE",
            object: format!("table {}", relation::name(view)),
        }
        .raise();
    }
    let Some(table) = Aggregating::of_view(view)
        .filter(|table| !table.is_stream())
        .map(|table| table.local().locked())
    else {
        return;
    };
    relation::require_not_in_use(table.view, c"TRUNCATE");
    lock::relation(table.view, Mode::Exclusive);
    ddl_by(
        table.owner(),
        &format!(
            "TRUNCATE {}, {}",
            table.id.qualified(Part::Storage),
            table.id.qualified(Part::Late)
        ),
    );
    sql("UPDATE strata_internal.aggregating SET cut = NULL, absorbed = 0 WHERE id = $1")
        .bind(table.id)
        .run();
}

impl Aggregating {
    /// Erases the keys for which a condition on the view's columns holds, and returns how many.
    pub fn forget(&self, predicate: Expr) -> i64 {
        let (owner, found) = (self.owner(), Rows::like(self.view));
        snapshot::with_next(|snapshot| {
            self.claim(0, snapshot);
            as_role(owner, &[], || {
                let query =
                    Query::of(&format!("TABLE {}", relation::qualified_name(self.view)), None);
                query.add_condition(predicate.copy());
                // A key whose sum does not fit can still be forgotten.
                (0..self.rules.len())
                    .filter(|output| !self.keys().contains(output))
                    .for_each(|output| query.blank_output(output));
                found.append(query.expanded(), None, snapshot);
            });
            self.keyed(Part::Late).remove(&found, snapshot);
            self.scale_absorbed(self.keyed(Part::Storage).remove(&found, snapshot), snapshot);
        });
        for feed in Feed::reading(self.view) {
            let message = format!("\"{}\" keeps what it has been fed", relation::name(feed.target));
            error::advice(message, "Call strata.forget on it too.");
        }
        let count = found.count();
        found.close();
        count
    }

    /// The removed rows are taken to have stood for as many as the others.
    fn scale_absorbed(&self, removed: i64, snapshot: &Snapshot) {
        if removed > 0 {
            let count = format!("SELECT count(*) FROM {}", self.id.qualified(Part::Storage));
            let left: i64 = sql(&count).by(self.owner()).at(snapshot).value().unwrap_or(0);
            const SCALE: &str = "UPDATE strata_internal.aggregating SET absorbed = absorbed::numeric * $2 / ($2 + $3) WHERE id = $1";
            sql(SCALE).bind(self.id).bind(left).bind(removed).at(snapshot).run();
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
        sql(&query)
            .by(self.owner())
            .first(|row| row.value(0).map(|time| time_type.tick(time.word())))?
    }

    /// Hides the rows before `cut`, and deletes a batch of them. Returns whether there may be more.
    pub fn expire(&self, cut: Tick) -> bool {
        let (key, time_type) = self.required_time_key();
        let is_old = time_type.condition(&self.columns()[key], &(FIRST + 1..cut).into());
        let batch = i64::from(settings::BATCH_ROWS.get());
        snapshot::with_next(|snapshot| {
            self.claim(0, snapshot);
            const CUT: &str =
                "UPDATE strata_internal.aggregating SET cut = greatest(cut, $2) WHERE id = $1";
            sql(CUT).bind(self.id).bind(cut as i64).at(snapshot).run();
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
