//! Moving partial rows into the merged ones.

use super::{Aggregating, view};
use crate::catalog::Part;
use crate::code::as_role;
use crate::pg::executor::Rows;
use crate::pg::query::Query;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::transaction::{self, Failure};
use crate::pg::{memory, role, text};
use crate::settings;
use crate::storage::group_table::{BY_INDEX, GroupTable};
use pgrx::PgSqlErrorCode::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE;
use strata_core::sql::{Predicate, list};

impl Aggregating {
    pub(super) fn group_table(&self, part: Part) -> GroupTable {
        GroupTable {
            row_count: None,
            table: self.id.qualified(part),
            owner: self.owner(),
            columns: self.columns(),
            bucket: None,
            keys: self.keys(),
            hashed: self.keys(),
            input_filter: Predicate::always(),
            scope: Predicate::always(),
        }
    }

    /// Moves merged rows that share a key back to the partial rows, so that the next merge combines them.
    pub fn unmerge_repeated_keys(&self, snapshot: &Snapshot) {
        let (stored, columns) = (self.id.qualified(Part::Storage), list(self.columns()));
        let move_back = format!(
            "WITH moved AS (
                 DELETE FROM {stored} WHERE ctid IN (
                     SELECT place FROM (SELECT ctid, count(*) OVER (PARTITION BY {}) FROM {stored}) AS counted (place, rows) WHERE rows > 1)
                 RETURNING {columns})
             INSERT INTO {} ({columns}) TABLE moved",
            text::quote_all(self.key_names()),
            self.id.qualified(Part::Late)
        );
        let moved = sql(&move_back).by(self.owner()).at(snapshot).run() as i64;
        self.claim(-moved, snapshot);
    }

    pub fn merge_all(&self, snapshot: &Snapshot) -> i64 {
        let batches = std::iter::repeat_with(|| {
            snapshot.with_own_writes(|snapshot| self.merge_batch(snapshot))
        });
        batches.take_while(|&rows| rows > 0).sum()
    }

    /// Merges about `strata.batch_rows` partial rows, and returns how many. The caller has called `locked`.
    pub fn merge_batch(&self, snapshot: &Snapshot) -> i64 {
        let hint = "If a sum has outgrown its column, widen that with ALTER TABLE ... ALTER COLUMN ... TYPE.";
        let overflows = |failure: &Failure| failure.code() == ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE;
        transaction::with_hint(overflows, hint, || {
            snapshot.with_own_writes(|snapshot| self.move_batch(snapshot))
        })
    }

    fn move_batch(&self, snapshot: &Snapshot) -> i64 {
        let (late, owner) = (self.id.qualified(Part::Late), self.owner());
        let last =
            format!("SELECT max(ctid)::text FROM (SELECT ctid FROM {late} LIMIT $1) AS first_rows");
        let last = || {
            sql(&last)
                .by(owner)
                .at(snapshot)
                .bind(i64::from(settings::BATCH_ROWS.get()))
                .value::<String>()
        };
        let Some(last) = role::with_settings(&[("synchronize_seqscans", "off")], last) else {
            return 0;
        };
        self.claim(0, snapshot);

        let (columns, stored) =
            (view::columns_of(self.id.oid(Part::Storage)), self.group_table(Part::Storage));
        let merging = |partial: &str| view::merging(&self.rules, &columns, partial, Some(self.id));
        let of_batch = merging(&format!(
            "{} WHERE ctid <= '{last}'",
            view::select(self.id, Part::Late, &columns)
        ));
        let with_stored = merging(&stored.input_and_stored());
        memory::scratch(|| {
            let (partial, merged) = (Rows::like(self.view), Rows::like(self.view));
            as_role(owner, &[], || partial.append(Query::of(&of_batch, None), None, snapshot));
            as_role(owner, BY_INDEX, || {
                merged.append(Query::of(&with_stored, Some(&partial)), Some(&partial), snapshot)
            });
            self.make_room(&merged);
            stored.upsert(&merged, snapshot);
            [partial, merged].into_iter().for_each(Rows::close);
        });
        let rows =
            sql(&format!("DELETE FROM {late} WHERE ctid <= '{last}'")).by(owner).at(snapshot).run()
                as i64;
        self.claim(rows, snapshot);
        rows
    }
}
