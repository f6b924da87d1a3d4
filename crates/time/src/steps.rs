//! Tests a query's step functions of time, such as its buckets or its range, by evaluating them at chosen points.
//!
//! Each is monotonic, except where a time zone's offset changes.

use crate::calendar::DAY;
use crate::{Grid, Span, Tick, Zone, zone};

/// Returns the times in `span` at which to evaluate a step: if it has one value at all of them, it is constant there.
///
/// On its way to a change of offset, a time may be moved by one of `shifts`, and converted twice between UTC and one of `zones`.
pub fn test_points<Z: Zone>(span: &Span, zones: &[Z], shifts: &[Tick]) -> Vec<Tick> {
    let near = |shift: Tick| span.start + shift - 2 * DAY..span.end + shift + 2 * DAY;
    let moves = || std::iter::once(0).chain(shifts.iter().copied());
    let (mut turns, mut offsets) = (Vec::new(), vec![0]);
    for (zone, shift) in zones.iter().flat_map(|zone| moves().map(move |shift| (zone, shift))) {
        let Span { start, end } = near(shift);
        offsets.push(zone.span_at(start).offset);
        for change in zone::changes(zone, start, end) {
            let [before, after] = [change - 1, change].map(|at| zone.span_at(at).offset);
            turns.extend([0, before, after].map(|offset| change + offset - shift));
            offsets.push(after);
        }
    }
    offsets.sort_unstable();
    offsets.dedup();
    let conversions = || offsets.iter().flat_map(|to| offsets.iter().map(move |from| to - from));
    let turns = turns.into_iter().flat_map(|turn| conversions().map(move |by| turn + by));
    let mut points: Vec<Tick> =
        turns.flat_map(|at| [at - 1, at]).chain([span.start, span.end - 1]).collect();
    points.retain(|time| span.contains(time));
    points.sort_unstable();
    points.dedup();
    points
}

/// Whether `step` has one value at all of `points`.
pub fn is_flat<T: PartialEq>(points: &[Tick], step: impl Fn(Tick) -> T) -> bool {
    let mut values = points.iter().map(|&time| step(time));
    values.next().is_none_or(|first| values.all(|value| value == first))
}

/// Whether the next few times in `span` at which `step` changes are all bucket boundaries of `grid`.
pub fn follow<Z: Zone, T: PartialEq>(grid: &Grid<Z>, span: Span, step: impl Fn(Tick) -> T) -> bool {
    const STEPS: usize = 4;
    let mut from = grid.cut_above(span.start);
    for _ in 0..STEPS {
        let value = step(from);
        let distances = std::iter::successors(Some(grid.step().mean_width()), |it| Some(it * 2));
        let cuts = distances.map(|distance| grid.cut_above(from + distance));
        let Some(mut other) =
            cuts.take_while(|&cut| cut < span.end).find(|&cut| step(cut) != value)
        else {
            return true;
        };
        // Narrow down to the one bucket at whose start the step still has its value.
        while grid.cut_above(from + 1) < other {
            let middle = grid.cut_below(from + (other - from) / 2).max(grid.cut_above(from + 1));
            *(if step(middle) == value { &mut from } else { &mut other }) = middle;
        }
        if step(other - 1) != value {
            return false;
        }
        from = other;
    }
    true
}

/// Returns the unit of `date_trunc` within which a field of `extract` is constant.
pub fn unit_of_field(field: &str) -> Option<&'static str> {
    Some(match &*field.to_ascii_lowercase() {
        "minute" | "minutes" | "min" | "mins" | "m" => "minute",
        "hour" | "hours" | "hr" | "hrs" | "h" => "hour",
        "day" | "days" | "d" | "dow" | "isodow" | "doy" => "day",
        "week" | "weeks" | "w" | "isoyear" => "week",
        "month" | "months" | "mon" | "mons" => "month",
        "quarter" | "qtr" => "quarter",
        "year" | "years" | "yr" | "yrs" | "y" | "decade" | "century" | "millennium" => "year",
        _ => return None,
    })
}

/// The same for a format of `to_char`. It looks for the letters of each pattern, so it may give a finer unit than is needed.
pub fn unit_of_format(format: &str) -> Option<&'static str> {
    let upper = format.to_ascii_uppercase();
    // A backslash can escape a quote, and then quoted text is searched too.
    let parts: Vec<&str> =
        upper.split('"').step_by(if upper.contains('\\') { 1 } else { 2 }).collect();
    let has = |patterns: &[&str]| {
        parts.iter().any(|part| patterns.iter().any(|pattern| part.contains(pattern)))
    };
    let units: [(&[&str], _); 6] = [
        (&["SS", "MS", "US", "FF", "TZ", "OF"], None),
        (&["MI"], Some("minute")),
        (&["HH", "AM", "PM", "A.M.", "P.M."], Some("hour")),
        (&["D", "W", "J", "I"], Some("day")),
        (&["M"], Some("month")),
        (&["Q"], Some("quarter")),
    ];
    units.into_iter().find(|(patterns, _)| has(patterns)).map_or(Some("year"), |(_, unit)| unit)
}
