//! Chooses the bounds of a storage table's chunks.

use crate::calendar::{DAY, DEFAULT_ORIGIN, HOUR, MINUTE};
use crate::{Grid, RangeSet, Span, Step, Tick, Zone};

/// With no `chunk_interval`, chunks are widened rather than adding more than this many at once for sparse data.
const MOST_DEFAULT_CHUNKS: usize = 128;

/// Returns the chunks to add so that each of `buckets` has one. `existing` is the time that has chunks already.
pub fn missing<Z: Zone>(
    grid: &Grid<Z>,
    interval: Option<Step>,
    existing: &RangeSet,
    buckets: &[Tick],
) -> Vec<Span> {
    if let Some(interval) = interval {
        return lay_out(grid, interval, existing, buckets);
    }
    let origin = if grid.is_integer() { 0 } else { DEFAULT_ORIGIN };
    let mut width = default_width(grid);
    loop {
        let chunks = lay_out(grid, Step::Fixed { width, origin }, existing, buckets);
        if chunks.len() <= MOST_DEFAULT_CHUNKS || width > Tick::from(u64::MAX) {
            return chunks;
        }
        width *= 4;
    }
}

fn default_width<Z: Zone>(grid: &Grid<Z>) -> Tick {
    match grid.step().mean_width() {
        width if grid.is_integer() => width * 10_000,
        width if width < MINUTE => DAY,
        width if width < HOUR => 7 * DAY,
        width if width < DAY => 91 * DAY,
        width if width < 28 * DAY => 364 * DAY,
        width => width * 120,
    }
}

fn lay_out<Z: Zone>(
    grid: &Grid<Z>,
    interval: Step,
    existing: &RangeSet,
    buckets: &[Tick],
) -> Vec<Span> {
    let mut free = existing.complement().within(grid.finite());
    let mut chunks = Vec::new();
    for &bucket in buckets {
        let Some(gap) = free.range_at(bucket) else { continue };
        let cut = grid.cut_below(bucket);
        let start = grid.cut_above(interval.floor(cut)).max(gap.start);
        let end = grid.cut_above(interval.next(cut)).min(gap.end);
        free = free.without(&(start..end).into());
        chunks.push(start..end);
    }
    chunks
}
