//! Thaws segments: decompresses them back into rows of the storage table.

use super::segments;
use super::stream::Stream;
use crate::pg::expr::Expr;
use crate::pg::memory::{self, Context};
use crate::pg::snapshot::Snapshot;
use crate::rollup::Rollup;
use crate::storage::{Pushdown, groups};
use strata_time::{FIRST, RangeSet, Tick};

/// Thaws every segment that may have a group in `buckets` that passes `filters`.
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

/// Removes the compressed rows before `cut`. The rollup's cut must be there already, so that thawing drops them.
pub fn discard_before(rollup: &Rollup, cut: Tick, snapshot: &Snapshot) {
    let buckets = RangeSet::from(FIRST..cut);
    let mut whole = segments::overlapping(rollup, &buckets, snapshot);
    whole.retain(|segment| segment.span.end <= cut);
    segments::delete(rollup, &whole, snapshot);
    snapshot.with_own_writes(|snapshot| thaw(rollup, &buckets, &[], snapshot));
}

/// Thaws `times` in a base and its levels, before they are written.
pub fn thaw_all(members: &[Rollup], times: &RangeSet, snapshot: &Snapshot) {
    for member in members {
        thaw(member, &member.definition.grid.cover_all(times), &[], snapshot);
    }
}
