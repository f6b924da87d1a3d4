//! The two logs of ranges: stored buckets that are out of date, and DDL that ignores snapshots.

use super::{RollupId, table};
use crate::pg::datum::Row;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::sql;
use crate::pg::table::{Key, RowAddress, append, scan};
use crate::pg::transaction;
use std::collections::HashSet;
use strata_time::{FIRST, NULL, RangeSet, Span, Tick};

/// The first and last tick of each range, which both fit a `bigint`.
fn bounds(ranges: &RangeSet) -> Vec<[i64; 2]> {
    ranges
        .within(FIRST..NULL)
        .iter()
        .map(|span| [span.start as i64, (span.end - 1) as i64])
        .collect()
}

fn read(row: &Row) -> (RowAddress, Span) {
    (row.address(), row.get::<i64>(1).into()..Tick::from(row.get::<i64>(2)) + 1)
}

/// It takes no lock that anyone holds, and needs no snapshot and no rights.
pub fn invalidate(id: RollupId, ranges: &RangeSet) {
    if !ranges.is_empty() {
        append(table("invalidation"), id.number(), bounds(ranges));
    }
}

pub struct Invalidations {
    id: RollupId,
    rows: Vec<(RowAddress, Span)>,
}

impl Invalidations {
    pub fn read(id: RollupId, snapshot: Option<&Snapshot>) -> Self {
        Self {
            id,
            rows: scan(
                table("invalidation"),
                table("invalidation_rollup"),
                Key::First(id.number()),
                snapshot,
                read,
            ),
        }
    }

    pub fn ranges(&self) -> RangeSet {
        self.rows.iter().map(|(_, span)| span.clone()).collect()
    }

    /// Whether the rows are these ranges already, one each.
    pub fn are(&self, ranges: &RangeSet) -> bool {
        self.rows.len() == ranges.len() && self.ranges() == *ranges
    }

    /// Replaces the rows that were read, and no others, leaving those that would not change.
    pub fn replace(self, ranges: &RangeSet, snapshot: &Snapshot) {
        let mut kept = RangeSet::default();
        let mut outdated = Vec::new();
        for (address, span) in self.rows {
            if ranges.range_at(span.start) == Some(&span) && !kept.contains(span.start) {
                kept.insert(span);
            } else {
                outdated.push(Some(address.to_string()));
            }
        }
        if !outdated.is_empty() {
            sql("DELETE FROM strata_internal.invalidation WHERE ctid = ANY ($1::tid[])")
                .bind(outdated)
                .at(snapshot)
                .run();
        }
        invalidate(self.id, &ranges.without(&kept));
    }
}

/// Records that this transaction changes what older snapshots see in `ranges`.
pub fn restructure(id: RollupId, ranges: &RangeSet) {
    if !ranges.is_empty() {
        let rows =
            bounds(ranges).into_iter().map(|[first, last]| [first, last, transaction::clock()]);
        append(table("restructuring"), id.number(), rows);
    }
}

/// Where DDL that the snapshot does not see has changed the rows that it does see.
pub fn restructured_since(id: RollupId, snapshot: &Snapshot) -> RangeSet {
    let (table, index) = (table("restructuring"), table("restructuring_rollup"));
    let rows = |snapshot| scan(table, index, Key::First(id.number()), snapshot, read);
    let committed = rows(None);
    if committed.is_empty() {
        return RangeSet::default();
    }
    let seen: HashSet<_> = rows(Some(snapshot)).into_iter().collect();
    committed.into_iter().filter(|row| !seen.contains(row)).map(|(_, span)| span).collect()
}

/// Drops what every snapshot sees. The hour is for those on a standby, which are not known here.
pub fn forget_old_restructuring(id: RollupId) {
    const FORGET: &str = "DELETE FROM strata_internal.restructuring
        WHERE rollup_id = $1 AND recorded_at < now() - interval '1 hour' AND age(xmin) > age($2::text::xid)";
    sql(FORGET).bind(id).bind(i64::from(snapshot::oldest_running_transaction())).run();
}
