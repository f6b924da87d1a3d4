//! Where a base's raw rows have expired. Its levels have the same in their rows.

use super::{Entry, RollupId, table};
use crate::pg::datum::Row;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::sql;
use crate::pg::table::{Key, scan};
use strata_time::{Expiry, RangeSet, Tick};

/// `entry` is as the snapshot sees it.
pub fn of(entry: Entry, snapshot: &Snapshot) -> Expiry {
    const GONE: usize = 10;
    if entry.horizon.is_none() {
        return Expiry::default();
    }
    let key = Key::First(entry.id.number());
    let expired_ranges =
        scan(table("rollup"), table("rollup_pkey"), key, Some(snapshot), |row| ranges(row, GONE))
            .pop();
    Expiry { horizon: entry.horizon, expired_ranges: expired_ranges.unwrap_or_default() }
}

pub fn store(base: RollupId, expiry: &Expiry, snapshot: &Snapshot) {
    const STORE: &str =
        "UPDATE strata_internal.rollup SET horizon = $2, gone = $3 WHERE base_id = $1";
    let store = sql(STORE).at(snapshot).bind(base).bind(expiry.horizon);
    store.bind(ticks(&expiry.expired_ranges)).run();
}

/// What a committing writer needs of a base's row.
pub struct Progress {
    pub watermark: Option<Tick>,
    pub has_history: bool,
}

/// As it is this instant, and with no predicate lock. `None` if an update has hidden the row for a moment.
pub fn progress(id: RollupId) -> Option<Progress> {
    let read =
        |row: &Row| Progress { watermark: row.optional(3), has_history: row.field(6).is_some() };
    let key = Key::First(id.number());
    let versions =
        snapshot::with_self(|it| scan(table("rollup"), table("rollup_pkey"), key, Some(it), read));
    versions.into_iter().max_by_key(|version| version.watermark)
}

/// As the catalog keeps ranges: the first and the last tick of each.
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
