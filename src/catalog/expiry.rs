//! Reads and stores a base's expiry state: its horizon and expired ranges. Its levels' catalog rows have a copy.

use super::{Entry, RollupId, table};
use crate::pg::datum::Row;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::sql;
use crate::pg::table::{Key, scan};
use strata_time::{Expiry, RangeSet, Tick};

/// Reads a rollup's expiry state. `entry` must have been read under the same snapshot.
pub fn of(entry: Entry, snapshot: &Snapshot) -> Expiry {
    const EXPIRED_RANGES: usize = 10;
    if entry.horizon.is_none() {
        return Expiry::default();
    }
    let key = Key::First(entry.id.number());
    let expired_ranges = scan(table("rollup"), table("rollup_pkey"), key, Some(snapshot), |row| {
        ranges(row, EXPIRED_RANGES)
    })
    .pop();
    Expiry { horizon: entry.horizon, expired_ranges: expired_ranges.unwrap_or_default() }
}

pub fn store(base: RollupId, expiry: &Expiry, snapshot: &Snapshot) {
    const STORE: &str =
        "UPDATE strata_internal.rollup SET horizon = $2, gone = $3 WHERE base_id = $1";
    let store = sql(STORE).at(snapshot).bind(base).bind(expiry.horizon);
    store.bind(ticks(&expiry.expired_ranges)).run();
}

/// The fields of a base's catalog row that a committing writer needs.
pub struct Progress {
    pub watermark: Option<Tick>,
    pub has_history: bool,
}

/// Reads the row under SnapshotSelf, which takes no predicate lock. `None` if a concurrent update briefly hides it.
pub fn progress(id: RollupId) -> Option<Progress> {
    let read =
        |row: &Row| Progress { watermark: row.optional(3), has_history: row.field(6).is_some() };
    let key = Key::First(id.number());
    let versions =
        snapshot::with_self(|it| scan(table("rollup"), table("rollup_pkey"), key, Some(it), read));
    versions.into_iter().max_by_key(|version| version.watermark)
}

/// Encodes ranges as the catalog stores them: the first and the last tick of each. `pairs` decodes them.
pub fn ticks(ranges: &RangeSet) -> Vec<i64> {
    ranges.iter().flat_map(|span| [span.start as i64, (span.end - 1) as i64]).collect()
}

pub fn pairs(ticks: Vec<Option<i64>>) -> RangeSet {
    let ticks: Vec<Tick> = ticks.into_iter().flatten().map(Tick::from).collect();
    ticks.chunks_exact(2).map(|pair| pair[0]..pair[1] + 1).collect()
}

pub fn ranges(row: &Row, column: usize) -> RangeSet {
    pairs(row.get(column))
}
