//! How far a refresh moves the watermark.

use super::Window;
use crate::catalog::Rollup;
use crate::pg::snapshot::Snapshot;
use crate::read::Pending;
use crate::time::clock;
use strata_time::{LAST, Tick};

/// The end of the newest row's bucket, but no further than the window or the clock. `None` if
/// that is not past `from`.
///
/// The bucket that holds the present is left out: once it was stored, every write to it would be
/// logged. Under `materialized_only` it is stored all the same, as there is no other way to see it.
pub fn find(
    rollup: &Rollup,
    materialized_only: bool,
    window: Window,
    from: Tick,
    snapshot: &Snapshot,
) -> Option<Tick> {
    let grid = &rollup.definition.grid;
    let limit = match window.end {
        Some(end) => end,
        None => clock::now(rollup)
            .map_or(LAST, |now| if materialized_only { grid.cut_above(now + 1) } else { now }),
    };
    let limit = grid.cut_below(limit.min(LAST));
    if limit <= from {
        return None;
    }
    let after_newest = |rollup: &Rollup, from| {
        rollup
            .source_rows()
            .last(&(from..grid.finite().end).into(), snapshot)
            .map(|newest| newest + 1)
    };
    let end = match rollup.below().map(|below| Pending::as_read(&below, snapshot)) {
        None => grid.cut_above(after_newest(rollup, from)?),
        Some(below) => match below.tail(snapshot).within(grid.finite()).hull() {
            None => grid.cut_above(below.watermark),
            Some(tail) if materialized_only => {
                grid.cut_above(after_newest(&rollup.base(), tail.start)?)
            }
            Some(tail) => grid.cut_above(below.watermark).min(grid.cut_below(tail.start)),
        },
    };
    Some(end.min(limit)).filter(|&target| target > from)
}
