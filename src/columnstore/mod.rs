//! The columnstore: old chunks, compressed by column into segments.
//!
//! Each group is either a row of the storage table or in one segment. Segments are never updated.
//! Before a bucket is written, its segments are *thawed*: decompressed back into rows.

mod column;
mod compress;
mod scan;
pub mod segments;
mod stream;
mod thaw;

pub use compress::compress;
pub use scan::SegmentScan;
pub use stream::Stream;
pub use thaw::{discard_before, thaw, thaw_all};

use crate::catalog::{jobs, rollups};
use crate::pg::executor::Rows;
use crate::pg::lock::Mode;
use crate::pg::memory::Context;
use crate::pg::snapshot::{self, Snapshot};
use crate::rollup::Rollup;
use crate::storage::{self, Pushdown};
use strata_time::RangeSet;

pub fn require_time(rollup: &Rollup) {
    rollup.require_time(
        "the columnstore",
        "It compresses old buckets. Leave this rollup's groups as rows.",
    );
}

pub fn enable(rollup: &Rollup) {
    require_time(rollup);
    storage::lock(rollup.base_id()).acquire(Mode::AccessExclusive);
    rollups::set_columnstore(rollup.id, true);
}

/// Thaws all of a rollup's segments, and removes its columnstore policy. The caller holds the refresh lock.
pub fn disable(rollup: &Rollup) {
    snapshot::with_next(|snapshot| {
        storage::claim(&rollup.base(), snapshot);
        thaw(rollup, &RangeSet::everything(), &[], snapshot);
    });
    rollups::set_columnstore(rollup.id, false);
    jobs::remove(rollup.entry().view, jobs::Kind::Columnstore);
}

/// Thaws the chunks that have compressed rows in `buckets`, and returns their times, for `compress`. The caller holds the refresh lock.
pub fn thaw_chunks(rollup: &Rollup, buckets: &RangeSet, snapshot: &Snapshot) -> RangeSet {
    let compressed = spans(rollup, buckets, snapshot);
    thaw(rollup, &compressed, &[], snapshot);
    chunks_at(rollup, &compressed)
}

/// Returns the times of the chunks that overlap `times`.
pub fn chunks_at(rollup: &Rollup, times: &RangeSet) -> RangeSet {
    let all = storage::chunks::before(rollup, strata_time::NULL).into_iter().map(|(_, span)| span);
    all.filter(|span| !times.within(span.clone()).is_empty()).collect()
}

/// Returns the parts of `buckets` that may have compressed rows.
pub fn spans(rollup: &Rollup, buckets: &RangeSet, snapshot: &Snapshot) -> RangeSet {
    let spans: RangeSet = segments::overlapping(rollup, buckets, snapshot)
        .into_iter()
        .map(|segment| segment.span)
        .collect();
    spans.intersection(buckets)
}

/// Decodes the compressed rows in `buckets`. `None` if no segment overlaps them. The caller must still apply the filters.
pub fn rows_in(
    rollup: &Rollup,
    buckets: &RangeSet,
    pushdown: Pushdown<'_>,
    snapshot: &Snapshot,
) -> Option<Rows> {
    let segments = Some(segments::overlapping(rollup, buckets, snapshot))
        .filter(|segments| !segments.is_empty())?;
    let rows = rollup.no_rows();
    Stream::of(rollup, segments, buckets.clone(), pushdown, Context::current())
        .for_each(snapshot, |fields| rows.push_fields(fields));
    Some(rows)
}

/// Samples at most `most` segments. Returns their number of groups, and of source rows in those groups.
pub fn counts(rollup: &Rollup, most: usize, snapshot: &Snapshot) -> (i64, i64) {
    let (all, counted) = (RangeSet::everything(), rollup.definition.row_count_output);
    let unused: Vec<usize> =
        (0..rollup.definition.output_count()).filter(|&output| output != counted).collect();
    let pushdown = Pushdown { filters: &[], unused_outputs: &unused };
    let mut stream = Stream::of(
        rollup,
        segments::overlapping(rollup, &all, snapshot).into_iter().take(most).collect(),
        all,
        pushdown,
        Context::current(),
    );
    let (mut groups, mut rows) = (0, 0);
    stream.for_each(snapshot, |fields| {
        groups += 1;
        rows += fields[counted].map_or(0, |count| count.get::<i64>());
    });
    (groups, rows)
}
