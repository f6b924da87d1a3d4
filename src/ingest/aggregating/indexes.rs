//! The indexes on an aggregating table's merged rows.

use super::Aggregating;
use crate::catalog::{Part, SCHEMA};
use crate::own_ddl::ddl;
use crate::pg::executor::Rows;
use crate::pg::sql::sql;
use crate::pg::types::Layout;
use crate::pg::{relation, text};
use crate::storage::long_keys::{self, Key, Table};
use crate::storage::views;

impl Aggregating {
    /// Creates the index by which a merge finds a group, and one on `key` for readers unless there is one already.
    pub(super) fn index(&self, key: &[String]) {
        let (stored, index) =
            (self.group_table(Part::Storage), format!("{}_groups", self.id.name(Part::Storage)));
        let indexed = stored.indexed(&|output| stored.columns[output].clone()).join(", ");
        ddl(&format!(
            "DROP INDEX IF EXISTS {SCHEMA}.{index}; CREATE INDEX {index} ON {} ({indexed})",
            stored.table
        ));

        let storage = self.id.oid(Part::Storage);
        let number =
            |name: &str| relation::column_number(storage, name).expect("the key is a column");
        let longest = |name: &String| {
            let size =
                format!("SELECT max(pg_column_size({})) FROM {}", text::quote(name), stored.table);
            let is_variable =
                Layout::of(relation::column_type(storage, number(name))).is_variable();
            is_variable.then(|| sql(&size).by(stored.owner).value::<i32>()).flatten().unwrap_or(0)
                as usize
        };
        if !relation::has_index_on(storage, number(&key[0])) {
            self.with_lengths(self.key_names().iter().map(longest)).index(key);
        }
    }

    /// Adapts the indexes if a key in `rows` is too long for a B-tree entry.
    pub(super) fn make_room(&self, rows: &Rows) {
        let typed = |output: usize| (output, relation::column_type(self.view, output as i16 + 1));
        if let Some(longest) = long_keys::measure(rows, self.keys().into_iter().map(typed)) {
            long_keys::make_room(&[self.with_lengths(longest.into_iter())]);
        }
    }

    pub(super) fn key_names(&self) -> Vec<String> {
        let names = views::column_names(self.view);
        self.keys().into_iter().map(|key| names[key].clone()).collect()
    }

    fn with_lengths(&self, longest: impl Iterator<Item = usize>) -> Table {
        let key = |(name, longest)| Key { name, longest, is_hashable: true };
        let keys = self.key_names().into_iter().zip(longest).map(key).collect();
        Table { oid: self.id.oid(Part::Storage), keys, bucket: None }
    }
}
