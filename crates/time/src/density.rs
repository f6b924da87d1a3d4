//! `Density`: an estimate of how a table's rows are spread over time.

use crate::{RangeSet, Span};

/// Spans that do not overlap, each with the rows that are evenly spread over it.
#[derive(Clone, Default)]
pub struct Density(pub Vec<(Span, f64)>);

impl Density {
    pub fn rows_in(&self, times: &RangeSet) -> f64 {
        let Some(hull) = times.hull() else { return 0.0 };
        let near = self.0.iter().filter(|(span, _)| span.start < hull.end && hull.start < span.end);
        near.map(|(span, rows)| {
            rows * times.within(span.clone()).length() as f64
                / (span.end - span.start).max(1) as f64
        })
        .sum()
    }

    pub fn total(&self) -> f64 {
        self.0.iter().map(|(_, rows)| rows).sum()
    }

    /// The times that have rows.
    pub fn times(&self) -> RangeSet {
        self.0.iter().filter(|(_, rows)| *rows > 0.0).map(|(span, _)| span.clone()).collect()
    }
}

#[test]
fn a_range_gets_its_share_of_each_span() {
    let density = Density(vec![(0..10, 100.0), (10..20, 0.0), (20..120, 50.0)]);
    assert_eq!(density.rows_in(&[5..15, 70..900].into_iter().collect()), 75.0);
    assert_eq!((density.total(), density.times().length()), (150.0, 110));
}
