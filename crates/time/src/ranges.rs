//! Sets of ticks.

use crate::{EVERYTHING, Span, Tick};

/// Sorted half-open ranges, none empty and no two touching.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RangeSet(Vec<Span>);

impl RangeSet {
    pub fn everything() -> Self {
        EVERYTHING.into()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of ranges.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Span> + '_ {
        self.0.iter().cloned()
    }

    /// From the first tick to the last.
    pub fn hull(&self) -> Option<Span> {
        Some(self.0.first()?.start..self.0.last()?.end)
    }

    #[inline]
    pub fn range_at(&self, tick: Tick) -> Option<&Span> {
        let index = self.0.partition_point(|span| span.end <= tick);
        self.0.get(index).filter(|span| span.start <= tick)
    }

    #[inline]
    pub fn contains(&self, tick: Tick) -> bool {
        self.range_at(tick).is_some()
    }

    pub fn insert(&mut self, new: Span) {
        if new.is_empty() {
            return;
        }
        let from = self.0.partition_point(|span| span.end < new.start);
        let to = self.0.partition_point(|span| span.start <= new.end);
        let touched = &self.0[from..to];
        let start = touched.first().map_or(new.start, |span| span.start.min(new.start));
        let end = touched.last().map_or(new.end, |span| span.end.max(new.end));
        self.0.splice(from..to, std::iter::once(start..end));
    }

    pub fn union(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let overlaps = self.0.iter().flat_map(|mine| {
            let from = other.0.partition_point(|span| span.end <= mine.start);
            other.0[from..]
                .iter()
                .take_while(|theirs| theirs.start < mine.end)
                .map(|theirs| mine.start.max(theirs.start)..mine.end.min(theirs.end))
        });
        Self(overlaps.collect())
    }

    pub fn within(&self, span: Span) -> Self {
        self.intersection(&span.into())
    }

    pub fn complement(&self) -> Self {
        let starts = std::iter::once(EVERYTHING.start).chain(self.0.iter().map(|span| span.end));
        let ends = self.0.iter().map(|span| span.start).chain([EVERYTHING.end]);
        starts.zip(ends).map(|(start, end)| start..end).collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        self.intersection(&other.complement())
    }

    /// Consecutive subsets of at most `size` ranges each.
    pub fn groups(&self, size: usize) -> impl Iterator<Item = Self> + '_ {
        self.0.chunks(size).map(|group| Self(group.to_vec()))
    }

    /// Fills the narrowest gaps until at most `limit` ranges are left. `limit` must be positive.
    pub fn coarsen(&mut self, limit: usize) {
        if self.len() <= limit {
            return;
        }
        let mut gaps: Vec<Span> = self.0.windows(2).map(|two| two[0].end..two[1].start).collect();
        gaps.sort_by_key(|gap| gap.end - gap.start);
        gaps.truncate(self.len() - limit);
        *self = self.iter().chain(gaps).collect();
    }

    /// Fills the gaps that are at most `widest` long.
    pub fn bridge(&mut self, widest: Tick) {
        let gaps = self.0.windows(2).map(|two| two[0].end..two[1].start);
        *self = self.iter().chain(gaps.filter(|gap| gap.end - gap.start <= widest)).collect();
    }

    /// The number of ticks.
    pub fn length(&self) -> Tick {
        self.iter().map(|span| span.end - span.start).sum()
    }
}

impl From<Span> for RangeSet {
    fn from(span: Span) -> Self {
        std::iter::once(span).collect()
    }
}

impl FromIterator<Span> for RangeSet {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans: Vec<Span> = spans.into_iter().filter(|span| !span.is_empty()).collect();
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
        Self(spans)
    }
}
