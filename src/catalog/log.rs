//! The invalidation log of stale buckets, and the DDL log (table `restructuring`) of changes that are not MVCC-safe.

use super::{RollupId, table};
use crate::pg::datum::{Instant, Row, Value};
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::sql;
use crate::pg::table::{Key, RowAddress, append, scan};
use crate::pg::{transaction, wakeup};
use std::collections::HashSet;
use strata_time::{FIRST, NULL, RangeSet, Span, Tick};

/// Makes a log row for each range: the rollup, the first and last tick, which both fit a `bigint`, and `more`.
fn rows(id: RollupId, ranges: &RangeSet, more: &[Value]) -> Vec<Vec<Option<Value>>> {
    let row = |span: Span| {
        let [first, last] = [span.start, span.end - 1].map(|tick| Value::of(tick as i64));
        [Value::of(id), first, last].into_iter().chain(more.iter().copied()).map(Some).collect()
    };
    ranges.within(FIRST..NULL).iter().map(row).collect()
}

/// Reads the span whose first and last tick are the row's second and third columns.
pub fn span(row: &Row) -> Span {
    row.get::<i64>(1).into()..Tick::from(row.get::<i64>(2)) + 1
}

fn read(row: &Row) -> (RowAddress, Span) {
    (row.address(), span(row))
}

/// Appends `ranges` to the invalidation log. This waits for no lock, and needs no privileges.
pub fn invalidate(id: RollupId, ranges: &RangeSet) {
    if !ranges.is_empty() {
        append(table("invalidation"), rows(id, ranges, &[]));
        wakeup::report_pending_rows(1);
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

    /// Whether the log has exactly these ranges, one in each row.
    pub fn are(&self, ranges: &RangeSet) -> bool {
        self.rows.len() == ranges.len() && self.ranges() == *ranges
    }

    /// Replaces the rows that were read, and no others, with `ranges`. Rows that would not change are left in place.
    pub fn replace(self, ranges: &RangeSet, snapshot: &Snapshot) {
        let mut kept = RangeSet::default();
        let mut outdated = Vec::new();
        for (address, span) in self.rows {
            if ranges.range_at(span.start) == Some(&span) && !kept.contains(span.start) {
                kept.insert(span);
            } else {
                outdated.push(address);
            }
        }
        super::delete(table("invalidation"), outdated, snapshot);
        invalidate(self.id, &ranges.without(&kept));
    }
}

/// Whether version 0.1.0 has logged changes to a rollup's lookup tables, in the table `relinking`. They make all of it dirty.
pub fn has_released_lookup_changes(id: RollupId, snapshot: &Snapshot) -> bool {
    !scan(
        table("relinking"),
        table("relinking_rollup"),
        Key::First(id.number()),
        Some(snapshot),
        |_| (),
    )
    .is_empty()
}

/// Moves those changes to the invalidation log.
pub fn convert_lookup_changes(id: RollupId) {
    if sql("DELETE FROM strata_internal.relinking WHERE rollup_id = $1").bind(id).run() > 0 {
        invalidate(id, &RangeSet::everything());
    }
}

/// What DDL has done to a range.
#[derive(Clone, Copy)]
pub enum DdlKind {
    /// The source's rows are no longer those that were stored.
    Changed = 0,
    /// The source's rows have been removed, and are kept as history.
    Expired = 1,
    /// The stored rows of this one rollup or level were dropped or compressed.
    Moved = 2,
}

/// Records that this transaction changes what older snapshots see in `ranges`.
pub fn log_ddl(id: RollupId, kind: DdlKind, ranges: &RangeSet) {
    if !ranges.is_empty() {
        let more = [Value::of(kind as i32), Value::of(Instant(transaction::clock()))];
        append(table("restructuring"), rows(id, ranges, &more));
    }
}

/// The ranges changed by DDL that committed after a snapshot, but that affects what the snapshot reads.
#[derive(Default)]
pub struct InvisibleDdl {
    pub changed: RangeSet,
    pub expired: RangeSet,
    pub moved: RangeSet,
}

impl InvisibleDdl {
    pub fn by(id: RollupId, snapshot: &Snapshot) -> Self {
        let (table, index) = (table("restructuring"), table("restructuring_rollup"));
        let read = |row: &Row| (read(row), row.get::<i32>(3));
        let scan = |snapshot| scan(table, index, Key::First(id.number()), snapshot, read);
        let mut rows = scan(None);
        if !rows.is_empty() {
            let seen: HashSet<_> = scan(Some(snapshot)).into_iter().collect();
            rows.retain(|row| !seen.contains(row));
        }
        let of = |wanted: DdlKind| {
            let rows = rows.iter().filter(|&&(_, kind)| kind == wanted as i32);
            rows.map(|((_, span), _)| span.clone()).collect()
        };
        Self {
            changed: of(DdlKind::Changed),
            expired: of(DdlKind::Expired),
            moved: of(DdlKind::Moved),
        }
    }

    pub fn is_empty(&self) -> bool {
        [&self.changed, &self.expired, &self.moved].into_iter().all(RangeSet::is_empty)
    }
}

/// Deletes the DDL log rows that every snapshot sees, after an hour's grace for snapshots on standbys.
pub fn trim_ddl_log(id: RollupId) {
    const FORGET: &str = "DELETE FROM strata_internal.restructuring
        WHERE rollup_id IN (SELECT id FROM strata_internal.rollup WHERE base_id = $1)
          AND recorded_at < now() - interval '1 hour' AND age(xmin) > age($2::text::xid)";
    sql(FORGET).bind(id).bind(i64::from(snapshot::oldest_running_transaction())).run();
}
