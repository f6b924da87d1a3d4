//! The table of late rows, those inserted below the fence. Each has a tick, then the columns that the query uses.
//! Domains are stored as their base types, since a row already deleted from the source could fail a new constraint.

use super::RANGES_PER_QUERY;
use crate::catalog::{self, Part, RollupId, log};
use crate::error;
use crate::pg::datum::Value;
use crate::pg::role;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::table::{self, Key};
use crate::rollup::Rollup;
use crate::time::TimeType;
use strata_core::LateRows;
use strata_core::sql::Ident;
use strata_time::{LAST, RangeSet, Tick};

pub fn index_name(id: RollupId) -> String {
    format!("{}_tick", id.name(Part::Late))
}

/// Appends late rows. This waits for no lock, and needs no snapshot or privileges.
pub fn append(
    id: RollupId,
    rows: impl Iterator<Item = (Tick, impl Iterator<Item = Option<Value>>)>,
) {
    let rows = rows.map(|(tick, fields)| {
        std::iter::once(Some(Value::of(tick as i64)))
            .chain(fields.map(|field| field.map(Value::as_base_type)))
            .collect()
    });
    table::append(id.oid(Part::Late), rows);
}

/// Reads the late rows before `before`. Only their times are loaded, since a backlog can be long.
pub fn read(base: &Rollup, before: Tick, snapshot: &Snapshot) -> LateRows {
    if !base.definition.buffers_late_rows() {
        return LateRows::default();
    }
    let index = catalog::find(&index_name(base.id)).unwrap_or_else(|| error::internals_altered());
    let key = Key::FirstBelow(before.min(LAST) as i64);
    LateRows(table::scan(base.id.oid(Part::Late), index, key, Some(snapshot), |row| row.get(0)))
}

/// Invalidates the buckets of all late rows, so that the source supplies those rows instead.
pub fn invalidate(base: &Rollup, snapshot: &Snapshot) {
    log::invalidate(base.id, &read(base, LAST, snapshot).buckets(&base.definition.grid));
}

/// Deletes the late rows that were read under `snapshot`, except those at the times `kept`.
pub fn consume(base: &Rollup, rows: &LateRows, kept: &RangeSet, snapshot: &Snapshot) {
    let mut consumed = rows.ticks().filter(|&tick| !kept.contains(tick));
    let Some(first) = consumed.next() else { return };
    let hull = RangeSet::from(first..consumed.last().unwrap_or(first) + 1);
    for times in hull.without(kept).groups(RANGES_PER_QUERY) {
        let delete = format!("DELETE FROM {}", rows_at(base, &times));
        role::with_settings(&[("enable_seqscan", "off"), ("jit", "off")], || {
            sql(&delete).by(base.owner).at(snapshot).run()
        });
    }
}

/// Returns `table WHERE ...` for the late rows at `times`, to follow FROM.
pub fn rows_at(base: &Rollup, times: &RangeSet) -> String {
    format!(
        "{} WHERE {}",
        base.id.qualified(Part::Late),
        TimeType::BigInt.condition(&Ident::from_sql("tick"), times)
    )
}
