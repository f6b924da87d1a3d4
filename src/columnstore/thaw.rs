//! Making rows of segments again.

use super::segments;
use super::stream::Stream;
use crate::pg::expr::Expr;
use crate::pg::memory::{self, Context};
use crate::pg::snapshot::Snapshot;
use crate::rollup::Rollup;
use crate::storage::{Pushdown, groups};
use strata_time::{FIRST, RangeSet, Tick};

/// Afterwards, every group in `buckets` that passes `filters` is a row of the hypertable.
pub fn thaw(rollup: &Rollup, buckets: &RangeSet, filters: &[Expr], snapshot: &Snapshot) {
    let found = segments::overlapping(rollup, buckets, snapshot);
    if found.is_empty() {
        return;
    }
    memory::scratch(|| {
        let (rows, pushdown) = (rollup.no_rows(), Pushdown { filters, unused_outputs: &[] });
        let mut stream =
            Stream::of(rollup, found, RangeSet::everything(), pushdown, Context::current());
        stream.for_each(snapshot, |fields| rows.push_fields(fields));
        groups::insert(rollup, &rows, snapshot);
        rows.close();
        segments::delete(rollup, &stream.read, snapshot);
    });
}

/// For a rollup whose cut has just moved to `cut`, which keeps earlier rows out of the hypertable.
pub fn discard_before(rollup: &Rollup, cut: Tick, snapshot: &Snapshot) {
    let buckets = RangeSet::from(FIRST..cut);
    let mut whole = segments::overlapping(rollup, &buckets, snapshot);
    whole.retain(|segment| segment.span.end <= cut);
    segments::delete(rollup, &whole, snapshot);
    snapshot.with_own_writes(|snapshot| thaw(rollup, &buckets, &[], snapshot));
}

/// Before a base and its levels are written at some times.
pub fn thaw_all(members: &[Rollup], times: &RangeSet, snapshot: &Snapshot) {
    for member in members {
        thaw(member, &member.definition.grid.cover_all(times), &[], snapshot);
    }
}
