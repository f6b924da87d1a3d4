//! Copies of rows that were inserted below the fence: a tick, and then the columns that the query uses.
//! They have no domains, whose new checks a copy of a deleted row would fail.
//!
//! A copy counts only if it is below the watermark and its bucket is valid. Otherwise the source
//! supplies the row.

use super::{Part, Rollup, RollupId};
use crate::error::Error;
use crate::pg::datum::Value;
use crate::pg::snapshot::Snapshot;
use crate::pg::table::{self, Key};
use crate::pg::{role, sql::sql};
use crate::time::TimeType;
use strata_time::{LAST, RangeSet, Tick};

pub fn index_name(id: RollupId) -> String {
    format!("{}_tick", id.name(Part::Late))
}

/// It takes no lock that anyone holds, and needs no snapshot and no rights.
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

/// Only their ticks, since a backlog can be long.
pub struct LateRows(Vec<i64>);

impl LateRows {
    /// In the order of time.
    pub fn read(rollup: &Rollup, before: Tick, snapshot: Option<&Snapshot>) -> Self {
        if !rollup.definition.copies_late_rows() {
            return Self(Vec::new());
        }
        let index =
            super::find(&index_name(rollup.id)).unwrap_or_else(|| Error::InternalsAltered.raise());
        Self(table::scan(
            rollup.id.oid(Part::Late),
            index,
            Key::FirstBelow(before.min(LAST) as i64),
            snapshot,
            |row| row.get(0),
        ))
    }

    fn ticks(&self) -> impl Iterator<Item = Tick> {
        self.0.iter().map(|&tick| tick.into())
    }

    pub fn count_in(&self, ranges: &RangeSet) -> usize {
        self.ticks().filter(|&tick| ranges.contains(tick)).count()
    }

    pub fn buckets(&self, rollup: &Rollup) -> RangeSet {
        let mut buckets = RangeSet::default();
        for tick in self.ticks() {
            if !buckets.contains(tick) {
                buckets.insert(rollup.definition.grid.cover(tick..tick + 1));
            }
        }
        buckets
    }

    /// Leaves the rows to the source, so that no copy counts any more.
    pub fn invalidate(rollup: &Rollup, snapshot: &Snapshot) {
        super::log::invalidate(
            rollup.id,
            &Self::read(rollup, LAST, Some(snapshot)).buckets(rollup),
        );
    }

    /// Deletes the rows that were read under `snapshot`, but for those in `kept`.
    pub fn consume(self, rollup: &Rollup, kept: &RangeSet, snapshot: &Snapshot) {
        let mut consumed = self.ticks().filter(|&tick| !kept.contains(tick));
        let Some(first) = consumed.next() else { return };
        let hull = RangeSet::from(first..consumed.last().unwrap_or(first) + 1);
        for times in hull.without(kept).groups(crate::merge::RANGES_PER_QUERY) {
            let delete = format!(
                "DELETE FROM {} WHERE {}",
                rollup.id.qualified(Part::Late),
                TimeType::BigInt.condition("tick", &times)
            );
            role::with_settings(&[("enable_seqscan", "off"), ("jit", "off")], || {
                sql(&delete).by(rollup.owner).at(snapshot).run()
            });
        }
    }
}
