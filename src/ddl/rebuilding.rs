//! Giving a base or a level new tables for its new definition, and copying its history into them.

use super::carrying;
use crate::catalog::{self, Part, rollups};
use crate::columnstore;
use crate::error;
use crate::exec::PartialRows;
use crate::own_ddl::{ddl, ddl_by, hand_over};
use crate::pg::expr::Expr;
use crate::pg::modifier::Declared;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, snapshot, text, transaction};
use crate::rollup::Rollup;
use crate::storage::{expired_states, groups, parts, views};
use pgrx::PgSqlErrorCode::ERRCODE_UNDEFINED_COLUMN;
use strata_core::sql::{Ident, list};
use strata_time::RangeSet;

/// What a rollup had before the change.
pub struct Rebuilding {
    names: Vec<String>,
    stored_columns: Vec<Ident>,
    outputs: Vec<Expr>,
    storage: Oid,
    expired_states: Option<Oid>,
    /// The name of each index but that of the groups, and its CREATE INDEX.
    indexes: Vec<(String, String)>,
    has_key_indexes: bool,
    compressed: RangeSet,
}

impl Rebuilding {
    /// Thaws the rollup's rows, and sets its tables aside.
    pub fn start(rollup: &Rollup) -> Self {
        const INDEXES: &str = "SELECT indexrelid, relname::text, replace(pg_get_indexdef(indexrelid), ' ON ONLY strata_internal.', ' ON strata_internal.')
            FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = $1 ORDER BY 1";
        let indexes = |table: Oid| {
            sql(INDEXES)
                .bind(table)
                .rows(|row| (row.get::<Oid>(0), row.get::<String>(1), row.get::<String>(2)))
        };
        let (storage, definition) = (rollup.id.oid(Part::Storage), &rollup.definition);
        let old = Self {
            compressed: snapshot::with_latest(|snapshot| {
                columnstore::thaw_chunks(rollup, &RangeSet::everything(), snapshot)
            }),
            names: definition.names.clone(),
            stored_columns: rollup.stored_columns(),
            outputs: rollup.query(Part::Definition).targets().iter().map(|it| it.expr).collect(),
            storage,
            expired_states: rollup.id.find(Part::ExpiredStates),
            indexes: indexes(storage)
                .into_iter()
                .filter(|it| it.1 != parts::groups_index(rollup))
                .map(|it| (it.1, it.2))
                .collect(),
            has_key_indexes: definition.keys.is_empty()
                || definition
                    .keys
                    .iter()
                    .any(|key| relation::has_index_on(storage, rollup.stored_number(key.output))),
        };
        ddl(&format!("DROP TABLE IF EXISTS {}", rollup.id.qualified(Part::Segments)));
        for table in [storage].into_iter().chain(old.expired_states) {
            indexes(table).into_iter().map(|it| it.0).chain([table]).for_each(views::set_aside);
        }
        old
    }

    pub fn create_tables(new: &Rollup) {
        parts::build_storage(new, |_| false);
        // Handing the fence over too would hold writers up before they are locked out.
        hand_over(&new.id.qualified(Part::Storage), new.owner);
        hand_over(&new.id.qualified(Part::Live), new.owner);
        rollups::follow_storage(new.id);
    }

    /// Copies the rows, and drops the old tables. `inherited` has the names of each new output and of its predecessor.
    pub fn copy(&self, new: &Rollup, inherited: &[(String, String)]) {
        let select = |table: Oid, column: &dyn Fn(usize) -> Ident| {
            let value = |(name, target): (&String, Expr)| {
                let from = inherited
                    .iter()
                    .find(|it| it.0 == *name)
                    .and_then(|it| self.names.iter().position(|old| *old == it.1));
                from.map_or_else(
                    || format!("NULL::{}", Declared::of(target).base().spelling()),
                    |at| carrying::converted(&column(at), self.outputs[at], target),
                )
            };
            let targets = new.query(Part::Definition).targets().into_iter().map(|it| it.expr);
            format!(
                "SELECT {} FROM {}",
                list(new.definition.names.iter().zip(targets).map(value)),
                relation::qualified_name(table)
            )
        };
        relation::learn_partitions(self.storage);
        snapshot::with_latest(|snapshot| {
            let merged = |target: &Rollup, query: String| {
                let rows = PartialRows::of(target);
                rows.add_query(target, &query, snapshot);
                rows.merged_history(snapshot)
            };
            let stored = merged(new, select(self.storage, &|at| self.stored_columns[at].clone()));
            groups::insert(new, &stored, snapshot);
            stored.close();
            if let Some(table) = self.expired_states {
                let remains = merged(
                    &new.without_values(),
                    select(table, &|at| text::quote(&self.names[at])),
                );
                expired_states::insert(new, &remains, snapshot);
                remains.close();
            }
        });
        ddl(&format!(
            "DROP TABLE {}",
            list(
                [self.storage].into_iter().chain(self.expired_states).map(relation::qualified_name)
            )
        ));
    }

    /// Restores the indexes and the compression. The new storage table has its columns' final names by now.
    pub fn finish(&self, new: &Rollup) {
        for (name, statement) in self.indexes.iter().filter(|it| catalog::find(&it.0).is_none()) {
            match transaction::attempt(|| ddl_by(role::SYSTEM, statement)) {
                Err(failure) if failure.code() == ERRCODE_UNDEFINED_COLUMN => {
                    error::notice(format!("index \"{name}\" is dropped with its column"))
                }
                result => result.unwrap_or_else(|failure| failure.raise()),
            }
        }
        for key in new.definition.keys.iter().filter(|key| key.is_sortable && self.has_key_indexes)
        {
            if !self.names.contains(&new.definition.names[key.output])
                || self.indexes.iter().any(|it| catalog::find(&it.0).is_none())
                    && !relation::has_index_on(
                        new.id.oid(Part::Storage),
                        new.stored_number(key.output),
                    )
            {
                parts::index_key(new, key.output);
            }
        }
        if !self.compressed.is_empty() {
            columnstore::compress(new.id, &self.compressed, usize::MAX);
        }
    }
}
