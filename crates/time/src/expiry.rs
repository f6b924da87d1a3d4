//! `Expiry`: the times at which a source's rows have expired.

use crate::{Grid, RangeSet, Span, Tick, Zone};

/// Past this many live ranges, the narrowest expired ranges between them are treated as live again.
const MOST_LIVE_RANGES: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Expiry {
    /// No row at or after this time has expired.
    pub horizon: Option<Tick>,
    /// The times below the horizon at which the source has no rows that a rollup has counted.
    pub expired_ranges: RangeSet,
}

impl Expiry {
    /// The buckets that may count expired rows.
    pub fn touched<Z: Zone>(&self, grid: &Grid<Z>) -> Span {
        let start = grid.finite().start;
        start..self.horizon.map_or(start, |horizon| grid.cut_above(horizon))
    }

    /// The buckets that count nothing but expired rows.
    pub fn sealed<Z: Zone>(&self, grid: &Grid<Z>) -> RangeSet {
        if self.expired_ranges.is_empty() {
            return RangeSet::default();
        }
        self.expired_ranges.without(&grid.cover_all(&self.expired_ranges.complement()))
    }

    /// Returns the state after some of the rows at `times` have expired.
    pub fn thinned(&self, times: &RangeSet) -> Self {
        Self { horizon: self.horizon.max(times.hull().map(|hull| hull.end)), ..self.clone() }
    }

    /// Returns the state after all the rows at `times` have expired.
    pub fn emptied(&self, times: &RangeSet) -> Self {
        Self { expired_ranges: self.expired_ranges.union(times), ..self.thinned(times) }
    }

    /// Returns the state after the expiry at `times` is undone. `end` is where the remaining history ends, if any.
    pub fn restored(&self, times: &RangeSet, end: Option<Tick>) -> Self {
        let expired_ranges = self.expired_ranges.without(times);
        let horizon = end.max(expired_ranges.hull().map(|hull| hull.end));
        end.map_or_else(Self::default, |_| Self { horizon, expired_ranges })
    }

    /// Returns the state after new rows have appeared at `times`.
    pub fn unsealed(&self, times: &RangeSet) -> Self {
        let mut live = self.expired_ranges.complement().union(times);
        live.coarsen(MOST_LIVE_RANGES);
        Self { expired_ranges: live.complement(), horizon: self.horizon }
    }
}
