//! Chooses how far a refresh moves the watermark.

use super::Window;
use crate::code::clock;
use crate::exec::Pending;
use crate::pg::snapshot::Snapshot;
use crate::rollup::Rollup;
use strata_time::{LAST, Tick};

/// Returns the new watermark: just past the newest row, but no further than the window's end or the
/// current time. `None` if that is not past `from`.
///
/// A rollup that cannot merge new rows into a stored bucket (`takes_deltas` is false) advances by whole buckets. It
/// leaves out the current one, which every write would invalidate, unless readers see only what is stored.
pub fn find(
    rollup: &Rollup,
    materialized_only: bool,
    window: Window,
    from: Tick,
    snapshot: &Snapshot,
) -> Option<Tick> {
    let grid = &rollup.definition.grid;
    let takes_deltas = rollup.definition.takes_deltas;
    let limit = match window
        .end
        .is_none()
        .then(|| clock::now(rollup))
        .flatten()
        .filter(|&now| now < LAST)
    {
        Some(now) if materialized_only => grid.cut_above(now + 1).min(LAST),
        Some(now) if takes_deltas => now + 1,
        now => grid.cut_below(window.end.or(now).unwrap_or(LAST).min(LAST)),
    };
    let limit = if takes_deltas { limit } else { grid.cut_below(limit) };
    if limit <= from {
        return None;
    }
    let after_newest = |rollup: &Rollup, from| {
        rollup
            .source_rows()
            .last(&(from..grid.finite().end).into(), snapshot)
            .map(|newest| newest + 1)
    };
    let end = match rollup.below().map(|below| Pending::under(rollup, &below, snapshot)) {
        None if takes_deltas => after_newest(rollup, from)?,
        None => grid.cut_above(after_newest(rollup, from)?),
        Some(below) => {
            match below.tail(snapshot).within(below.stale.stored.start..grid.finite().end).hull() {
                None => grid.cut_above(below.stale.stored.end),
                Some(tail) if materialized_only => {
                    grid.cut_above(after_newest(&rollup.bottom(), tail.start)?)
                }
                Some(tail) => {
                    grid.cut_above(below.stale.stored.end).min(grid.cut_below(tail.start))
                }
            }
        }
    };
    Some(end.min(limit)).filter(|&target| target > from)
}
