//! Tests a query's step functions of time, such as its buckets or its range, by evaluating them at chosen points.
//!
//! Each is monotonic, except where a time zone's offset changes.

use crate::calendar::DAY;
use crate::{Grid, Span, Tick, Zone, zone};

/// Whether `step` is constant over `span`. `zones` are the time zones that it may depend on.
pub fn is_flat<Z: Zone, T: PartialEq>(span: &Span, zones: &[Z], step: impl Fn(Tick) -> T) -> bool {
    // The step's input may be UTC or local time, so test each change in UTC and at both of its local times.
    let turns = zones.iter().flat_map(|zone| {
        let changes = zone::changes(zone, span.start - 2 * DAY, span.end + 2 * DAY);
        changes.flat_map(|at| [at, at + zone.span_at(at - 1).offset, at + zone.span_at(at).offset])
    });
    let first = step(span.start);
    let others = turns.flat_map(|at| [at - 1, at]).chain([span.end - 1]);
    others.filter(|time| span.contains(time)).all(|time| step(time) == first)
}

/// Whether the next few times in `span` at which `step` changes are all bucket boundaries of `grid`.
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
