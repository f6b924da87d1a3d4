//! Where a base's raw rows have expired. Its levels have the same in their rows.

use super::{Entry, RollupId, table};
use crate::pg::datum::Row;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::table::{Key, scan};
use strata_time::{Past, RangeSet, Tick};

/// `entry` is as the snapshot sees it.
pub fn of(entry: Entry, snapshot: &Snapshot) -> Past {
    const GONE: usize = 10;
    if entry.horizon.is_none() {
        return Past::default();
    }
    let read = |row: &Row| -> RangeSet {
        let ticks: Vec<Tick> =
            row.get::<Vec<Option<i64>>>(GONE).into_iter().flatten().map(Tick::from).collect();
        ticks.chunks_exact(2).map(|pair| pair[0]..pair[1] + 1).collect()
    };
    let key = Key::First(entry.id.number());
    let gone = scan(table("rollup"), table("rollup_pkey"), key, Some(snapshot), read).pop();
    Past { horizon: entry.horizon, gone: gone.unwrap_or_default() }
}

pub fn store(base: RollupId, past: &Past, snapshot: &Snapshot) {
    const STORE: &str =
        "UPDATE strata_internal.rollup SET horizon = $2, gone = $3 WHERE base_id = $1";
    let ticks = past.gone.iter().flat_map(|span| [span.start as i64, (span.end - 1) as i64]);
    let store = sql(STORE).at(snapshot).bind(base).bind(past.horizon.map(|tick| tick as i64));
    store.bind(ticks.collect::<Vec<_>>()).run();
}
