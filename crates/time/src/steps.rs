//! Functions of time that go in steps, known only by asking them: a query's buckets, or its range.
//!
//! Each goes one way, except where a clock is set.

use crate::calendar::DAY;
use crate::{Grid, Span, Tick, Zone, zone};

/// Whether `step` gives one value in all of `span`, where the clocks that it may follow are `zones`.
pub fn is_flat<Z: Zone, T: PartialEq>(span: &Span, zones: &[Z], step: impl Fn(Tick) -> T) -> bool {
    // The time may be in UTC, or on the clock before or after the change.
    let turns = zones.iter().flat_map(|zone| {
        let changes = zone::changes(zone, span.start - 2 * DAY, span.end + 2 * DAY);
        changes.flat_map(|at| [at, at + zone.span_at(at - 1).offset, at + zone.span_at(at).offset])
    });
    let first = step(span.start);
    let others = turns.flat_map(|at| [at - 1, at]).chain([span.end - 1]);
    others.filter(|time| span.contains(time)).all(|time| step(time) == first)
}

/// Whether the next few steps in `span` all fall between buckets.
pub fn follow<Z: Zone, T: PartialEq>(grid: &Grid<Z>, span: Span, step: impl Fn(Tick) -> T) -> bool {
    const STEPS: usize = 4;
    let next = |&from: &Tick| {
        let value = step(from);
        let further = std::iter::successors(Some(1), |distance| Some(distance * 2))
            .map(|distance: Tick| from + distance);
        let (mut same, mut other) =
            (from, further.take_while(|&time| time < span.end).find(|&time| step(time) != value)?);
        while other - same > 1 {
            let middle = same + (other - same) / 2;
            *(if step(middle) == value { &mut same } else { &mut other }) = middle;
        }
        Some(other)
    };
    std::iter::successors(Some(span.start), next)
        .skip(1)
        .take(STEPS)
        .all(|at| grid.cut_below(at) == at)
}
