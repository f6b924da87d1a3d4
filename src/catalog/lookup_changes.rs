//! The log of changed lookup rows, which is the table `relinking`.

use super::{RollupId, table};
use crate::pg::datum::{Row, Value};
use crate::pg::snapshot::Snapshot;
use crate::pg::table::{Key, RowAddress, append, scan};
use std::collections::BTreeSet;

/// The old or new version of a lookup row, reduced to the columns that its table's `Link` names.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// The position of the row's table in FROM.
    pub position: usize,
    pub joined: Option<String>,
    pub group_key: Option<String>,
    /// Whether the change can alter which source rows have a match in the join.
    pub rematches: bool,
}

/// Appends `versions` to the log. This waits for no lock, and needs no snapshot or privileges.
pub fn record(id: RollupId, versions: BTreeSet<Version>) {
    let row = |Version { position, joined, group_key, rematches }| {
        let [joined, group_key] =
            [joined, group_key].map(|text: Option<String>| text.map(Value::of));
        vec![
            Some(Value::of(id)),
            Some(Value::of(position as i32)),
            joined,
            group_key,
            Some(Value::of(rematches)),
        ]
    };
    if !versions.is_empty() {
        append(table("relinking"), versions.into_iter().map(row));
    }
}

pub struct LookupChanges {
    pub versions: BTreeSet<Version>,
    addresses: Vec<RowAddress>,
}

impl LookupChanges {
    pub fn read(id: RollupId, snapshot: &Snapshot) -> Self {
        let read = |row: &Row| {
            let position = row.get::<i32>(1) as usize;
            (
                Version {
                    position,
                    joined: row.optional(2),
                    group_key: row.optional(3),
                    rematches: row.get(4),
                },
                row.address(),
            )
        };
        let rows = scan(
            table("relinking"),
            table("relinking_rollup"),
            Key::First(id.number()),
            Some(snapshot),
            read,
        );
        let (versions, addresses) = rows.into_iter().unzip();
        Self { versions, addresses }
    }

    pub fn consume(self, snapshot: &Snapshot) {
        super::delete(table("relinking"), self.addresses, snapshot);
    }
}
