//! A value on the straight line between two others. Each one's weight is the distance to the time of the other.

use crate::Tick;

/// Rounds a half away from zero. `None` if the result is out of range, which takes a time outside the two.
pub fn of_integers([first, last]: [i64; 2], [of_first, of_last]: [Tick; 2]) -> Option<i64> {
    let (total, span) = (
        Tick::from(first)
            .checked_mul(of_first)?
            .checked_add(Tick::from(last).checked_mul(of_last)?)?,
        of_first + of_last,
    );
    if span == 0 {
        return Some(first);
    }
    let rounds_away = 2 * (total % span).abs() >= span.abs();
    (total / span + Tick::from(rounds_away) * total.signum() * span.signum()).try_into().ok()
}

macro_rules! of_floats {
    ($name:ident, $float:ty) => {
        pub fn $name([first, last]: [$float; 2], [of_first, of_last]: [Tick; 2]) -> $float {
            if first == last || of_first + of_last == 0 {
                return first;
            }
            (first * of_first as $float + last * of_last as $float) / (of_first + of_last) as $float
        }
    };
}

of_floats!(of_floats, f32);
of_floats!(of_doubles, f64);
