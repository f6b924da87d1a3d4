//! Handles group keys that are too long for a B-tree.
//!
//! A B-tree entry holds about 2,700 bytes. Before a longer key is stored, each B-tree on it is
//! replaced by a hash index, which takes any length and still finds a key by equality. The index
//! that refreshes use to find groups is not affected, as it has only a hash of the keys.

use crate::error;
use crate::own_ddl::ddl;
use crate::pg::executor::Rows;
use crate::pg::lock::{self, Mode};
use crate::pg::sql::sql;
use crate::pg::types::Layout;
use crate::pg::{Oid, relation, text};

/// The limit on the total size of an entry's variable-length keys. It leaves room for the other columns.
const MOST_BYTES: usize = 2_048;

pub struct Key {
    pub name: String,
    /// The key's largest size in the rows to be stored, or 0 if its length is fixed.
    pub longest: usize,
    pub is_hashable: bool,
}

/// Returns the `Key::longest` of each of `columns`, given as output and type. `None` if they all fit in one entry.
pub fn measure(rows: &Rows, columns: impl Iterator<Item = (usize, Oid)>) -> Option<Vec<usize>> {
    let columns: Vec<(usize, Layout)> =
        columns.map(|(output, kind)| (output, Layout::of(kind))).collect();
    let mut longest = vec![0; columns.len()];
    columns.iter().any(|(_, layout)| layout.is_variable()).then_some(())?;
    rows.for_each(|row| {
        for (longest, &(output, layout)) in longest.iter_mut().zip(&columns) {
            if let Some(value) = layout.is_variable().then(|| row.field(output)).flatten() {
                *longest = value.raw_size(layout).max(*longest);
            }
        }
    });
    (longest.iter().sum::<usize>() > MOST_BYTES).then_some(longest)
}

/// A table of groups.
pub struct Table {
    pub oid: Oid,
    pub keys: Vec<Key>,
    /// The name of the bucket column. `None` for an aggregating table.
    pub bucket: Option<String>,
}

/// A B-tree on plain columns.
struct Index {
    oid: Oid,
    columns: Vec<String>,
    is_unique: bool,
    constraint: Option<String>,
}

/// Replaces the indexes that the keys do not fit. `tables` must be in the order in which readers lock them.
pub fn make_room(tables: &[Table]) {
    let mut replaced: Vec<(Oid, Index)> = Vec::new();
    for table in tables {
        for index in table.b_trees().into_iter().filter(|index| table.must_replace(index)) {
            table.index(&index.columns);
            replaced.push((table.oid, index));
        }
    }
    if replaced.is_empty() {
        return;
    }
    // Drop the old indexes last, since that blocks readers until the commit.
    lock::trees_without_queueing(
        &replaced.iter().map(|&(table, _)| table).collect::<Vec<_>>(),
        Mode::AccessExclusive,
    );
    for (table, index) in replaced {
        error::notice(format!(
            "a key is too long for index \"{}\", which gives way to one that finds it by equality only",
            relation::name(index.oid)
        ));
        ddl(&match index.constraint {
            Some(name) => format!(
                "ALTER TABLE {} DROP CONSTRAINT {}",
                relation::qualified_name(table),
                text::quote(&name)
            ),
            None => format!("DROP INDEX {}", relation::qualified_name(index.oid)),
        });
    }
}

impl Table {
    fn b_trees(&self) -> Vec<Index> {
        const INDEXES: &str = "SELECT indexrelid, indisunique, conname::text, ARRAY(
                SELECT attname::text FROM unnest(indkey) WITH ORDINALITY AS indexed (number, place)
                JOIN pg_attribute ON (attrelid, attnum) = (indrelid, number) ORDER BY place)
            FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
            LEFT JOIN pg_constraint ON (conrelid, conindid) = (indrelid, indexrelid)
            WHERE indrelid = $1 AND amname = 'btree' AND indexprs IS NULL AND indpred IS NULL ORDER BY 1";
        sql(INDEXES).bind(self.oid).rows(|row| Index {
            oid: row.get(0),
            is_unique: row.get(1),
            constraint: row.optional(2),
            columns: row.get::<Vec<Option<String>>>(3).into_iter().flatten().collect(),
        })
    }

    fn keys_among(&self, columns: &[String]) -> Vec<&Key> {
        columns.iter().filter_map(|name| self.keys.iter().find(|key| key.name == *name)).collect()
    }

    /// Whether the keys overflow an index that we may replace. On a rollup, that is only our own index for each key. An
    /// aggregating table keeps the original table's indexes, and its owner cannot drop one that backs a constraint.
    fn must_replace(&self, index: &Index) -> bool {
        let keys = self.keys_among(&index.columns);
        let is_ours = match (&self.bucket, &index.columns[..]) {
            (Some(bucket), [_, second]) => second == bucket && !index.is_unique,
            (Some(_), _) => false,
            (None, columns) => keys.len() == columns.len() || index.constraint.is_some(),
        };
        is_ours && !fit(&keys)
    }

    /// Indexes the keys among `columns`. The longest get hash indexes, until the rest fit in one B-tree.
    pub fn index(&self, columns: &[String]) {
        const HAS_HASH: &str = "SELECT true FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
            JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
            WHERE (indrelid, attname, amname) = ($1, $2::name, 'hash') AND indpred IS NULL";
        let (table, mut keys) = (relation::qualified_name(self.oid), self.keys_among(columns));
        while let Some(longest) =
            (0..keys.len()).max_by_key(|&at| keys[at].longest).filter(|_| !fit(&keys))
        {
            let key = keys.remove(longest);
            if key.is_hashable
                && sql(HAS_HASH).bind(self.oid).bind(key.name.as_str()).value() != Some(true)
            {
                ddl(&format!("CREATE INDEX ON {table} USING hash ({})", text::quote(&key.name)));
            }
        }
        if !keys.is_empty() {
            ddl(&format!(
                "CREATE INDEX ON {table} ({})",
                text::quote_all(keys.iter().map(|key| &key.name))
            ));
        }
    }
}

fn fit(keys: &[&Key]) -> bool {
    keys.iter().map(|key| key.longest).sum::<usize>() <= MOST_BYTES
}
