//! Copies of rows that were inserted below the fence: a tick, and then the columns that the query uses.
//! They have no domains, whose new checks a copy of a deleted row would fail.
//!
//! A copy counts only if it is below the watermark and its bucket is valid. Otherwise the source
//! supplies the row.

use super::{Part, Rollup, RollupId};
use crate::error::Error;
use crate::pg::datum::Value;
use crate::pg::snapshot::Snapshot;
use crate::pg::table::{self, Key, RowAddress};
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

pub struct LateRows(Vec<(RowAddress, Tick)>);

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
            |row| (row.address(), row.get::<i64>(0).into()),
        ))
    }

    pub fn count_in(&self, ranges: &RangeSet) -> usize {
        self.0.iter().filter(|&&(_, tick)| ranges.contains(tick)).count()
    }

    pub fn buckets(&self, rollup: &Rollup) -> RangeSet {
        let mut buckets = RangeSet::default();
        for &(_, tick) in &self.0 {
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

    /// Deletes the rows that were read, but for those in `kept`.
    pub fn consume(self, rollup: &Rollup, kept: &RangeSet, snapshot: &Snapshot) {
        let rows: Vec<RowAddress> = self
            .0
            .into_iter()
            .filter(|&(_, tick)| !kept.contains(tick))
            .map(|(row, _)| row)
            .collect();
        if !rows.is_empty() {
            super::delete(rollup.id.oid(Part::Late), rows, snapshot);
        }
    }
}
