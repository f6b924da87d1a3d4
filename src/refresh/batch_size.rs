//! Chooses how much of a refresh's work goes into one batch.

use super::batch::Batch;
use crate::pg::relation;
use crate::pg::snapshot::Snapshot;
use crate::rollup::Rollup;
use crate::settings;
use strata_core::MOST_UNINDEXED_RANGES;
use strata_time::{FIRST, RangeSet, Span, Tick};

const MOST_RANGES: usize = 128;

/// With no index each batch scans the whole table, so a full build is limited to about this many batches.
const UNINDEXED_BATCHES: i64 = 8;

/// From this many rows, parallel workers pay for their start.
const MANY_ROWS: i64 = 200_000;

/// Returns the first part of `work`, up to the bucket where it reaches about `strata.batch_rows` rows. If it
/// has that many, or `MANY_ROWS`, also returns the batch's time span from its first row, as a guess for the next batch.
pub fn choose(
    rollup: &Rollup,
    work: &RangeSet,
    next: &Batch,
    watermark: Tick,
    snapshot: &Snapshot,
) -> (RangeSet, Option<Tick>) {
    let grid = &rollup.definition.grid;
    let mut batch = work.groups(MOST_RANGES).next().unwrap_or_default();
    let is_one_bucket = |hull: Span| grid.cut_above(hull.start + 1) >= hull.end;
    let may_split = next.backoff.is_on() && !next.request.force && rollup.definition.takes_deltas;
    if work.hull().is_none_or(|hull| is_one_bucket(hull) && !may_split) {
        return (batch, None);
    }
    let (source, mut rows) =
        (rollup.source_rows(), next.backoff.batch_rows(settings::BATCH_ROWS.get().into()));
    let last_length = next.last_length.filter(|_| !next.backoff.is_on());
    if !source.is_searchable() {
        let all = relation::row_estimate(source.table) as i64;
        rows = rows.max(next.backoff.batch_rows(all / UNINDEXED_BATCHES));
        batch = work.clone();
        batch.coarsen(MOST_UNINDEXED_RANGES);
    }
    if let [first, _, ..] = &source.stretches(&batch)[..] {
        batch = first
            .hull()
            .map_or(batch.clone(), |first| batch.within(FIRST..grid.cut_above(first.end)));
    }
    // Counting rows costs a fifth of aggregating them, so reuse the last length if the planner's estimate agrees.
    if let Some((length, hull)) = last_length.zip(batch.hull()) {
        let guess = batch.within(FIRST..grid.cut_above(hull.start + length));
        if (0.7..1.4).contains(&(source.estimate(&guess, &[]) / rows as f64)) {
            return (guess, last_length);
        }
    }
    let length_to = |end: Tick| {
        let first =
            source.is_searchable().then(|| source.first(&batch.hull()?.into(), snapshot))??;
        Some(end - grid.cut_below(first))
    };
    let whole = || (batch.clone(), batch.hull().and_then(|hull| length_to(hull.end)));
    let may_skip_count = rows > MANY_ROWS && source.is_searchable();
    if may_skip_count {
        if source.nth(&batch, MANY_ROWS, snapshot).is_none() {
            return (batch, None);
        }
        if !next.backoff.is_on()
            && (MANY_ROWS as f64..1.4 * rows as f64).contains(&source.estimate(&batch, &[]))
        {
            return whole();
        }
    }
    let Some(last) = source.nth(&batch, rows - 1, snapshot) else {
        return if may_skip_count { whole() } else { (batch, None) };
    };
    // A batch can end inside a bucket only past the watermark, where rows are merged in rather than recomputed.
    let end = if may_split && last >= watermark { last + 1 } else { grid.cut_above(last + 1) };
    (batch.within(FIRST..end), length_to(end))
}
