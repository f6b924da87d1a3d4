//! How one bucket function divides time.
//!
//! A *cut* is a point that no bucket straddles: a time is below it exactly when that time's bucket
//! is. A range between two cuts therefore selects the same groups whether it is applied to the
//! source's time column or to the rollup's bucket column.

use crate::calendar::{TIMESTAMPS, month_start};
use crate::{FIRST, LAST, NULL, RangeSet, Span, Step, Tick, Zone, zone};

#[derive(Clone, Copy, Debug)]
pub struct Grid<Z> {
    step: Step,
    clock: Clock<Z>,
    /// Elapsed time by which every bucket starts later.
    shift: Tick,
}

#[derive(Clone, Copy, Debug)]
enum Clock<Z> {
    Integer,
    Steady,
    Zoned(Z),
    Truncating(Z),
}

impl<Z: Zone> Grid<Z> {
    pub fn integer(width: i64, origin: i64) -> Self {
        let step = Step::Fixed { width: width.into(), origin: origin.into() };
        Self { step, clock: Clock::Integer, shift: 0 }
    }

    /// The buckets of `time_bucket`, `date_bin`, and `date_trunc` without a zone.
    pub fn temporal(step: Step, zone: Option<Z>, shift: Tick) -> Self {
        Self { step, clock: zone.map_or(Clock::Steady, Clock::Zoned), shift }
    }

    /// The buckets of `date_trunc` in a zone.
    pub fn truncating(step: Step, zone: Z) -> Self {
        Self { step, clock: Clock::Truncating(zone), shift: 0 }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.clock, Clock::Integer)
    }

    pub fn step(&self) -> Step {
        self.step
    }

    /// The ticks that are neither NULL nor infinite. Only these are ever stored.
    pub fn finite(&self) -> Span {
        if self.is_integer() { FIRST..NULL } else { FIRST + 1..LAST }
    }

    fn calculable(&self) -> Span {
        if self.is_integer() { FIRST..NULL } else { TIMESTAMPS }
    }

    fn zone(&self) -> Option<&Z> {
        match &self.clock {
            Clock::Integer | Clock::Steady => None,
            Clock::Zoned(zone) | Clock::Truncating(zone) => Some(zone),
        }
    }

    /// The start of the bucket of a finite time. It may lie outside the column's range.
    #[inline(always)]
    pub fn bucket_start(&self, time: Tick) -> Tick {
        let time = time - self.shift;
        self.shift
            + match self.zone() {
                None => self.step.floor(time),
                Some(zone) => zone::floor(zone, self.step, time),
            }
    }

    /// The start of the following bucket.
    pub fn bucket_end(&self, time: Tick) -> Tick {
        let time = time - self.shift;
        self.shift
            + match self.zone() {
                None => self.step.next(time),
                Some(zone) => zone::next(zone, self.step, time),
            }
    }

    fn is_cut(&self, boundary: Tick) -> bool {
        match &self.clock {
            Clock::Truncating(zone) => zone::truncation_respects(zone, self.step, boundary),
            _ => true,
        }
    }

    /// The last cut at or before any tick.
    pub fn cut_below(&self, tick: Tick) -> Tick {
        let (finite, calculable) = (self.finite(), self.calculable());
        if !finite.contains(&tick) {
            return tick;
        }
        let mut candidate = tick.min(calculable.end - 1);
        while candidate >= calculable.start {
            let cut = self.bucket_start(candidate);
            if cut >= calculable.start && self.is_cut(cut) {
                return cut;
            }
            candidate = cut - 1;
        }
        finite.start
    }

    /// The first cut at or after any tick.
    pub fn cut_above(&self, tick: Tick) -> Tick {
        if self.cut_below(tick) == tick {
            return tick;
        }
        let calculable = self.calculable();
        let mut cut = self.bucket_end(tick.clamp(calculable.start - 1, calculable.end));
        while cut < calculable.end {
            if self.is_cut(cut) {
                return cut;
            }
            cut = self.bucket_end(cut);
        }
        self.finite().end
    }

    /// The smallest range between cuts that holds `span`.
    pub fn cover(&self, span: Span) -> Span {
        self.cut_below(span.start)..self.cut_above(span.end)
    }

    pub fn cover_all(&self, spans: &RangeSet) -> RangeSet {
        spans.iter().map(|span| self.cover(span)).collect()
    }

    /// Splits a span between cuts into at most `count` parts of whole buckets, of about equal length.
    pub fn split(&self, span: Span, count: Tick) -> Vec<Span> {
        let inner = (1..count)
            .map(|part| self.cut_below(span.start + (span.end - span.start) / count * part));
        let mut cuts: Vec<Tick> = [span.start]
            .into_iter()
            .chain(inner.filter(|&cut| cut > span.start))
            .chain([span.end])
            .collect();
        cuts.dedup();
        cuts.windows(2).map(|two| two[0]..two[1]).collect()
    }

    /// How many buckets lie between two cuts.
    pub fn count_buckets(&self, span: Span) -> Tick {
        let width = self.step.mean_width();
        ((span.end - span.start + width / 2) / width).max(1)
    }

    /// Whether each of these buckets is made of whole buckets of `finer`.
    ///
    /// Zones are judged by their rules from 2020 on. Nearly all once had offsets in odd seconds,
    /// which would rule out days in any zone over hours in UTC.
    pub fn nests(&self, finer: &Self) -> bool {
        // Enough buckets in a row to meet every length of month, and a leap year.
        const RUN: usize = 60;
        let years = month_start(20 * 12)..month_start(40 * 12);
        let clock_changes = [self.zone(), finer.zone()]
            .into_iter()
            .flatten()
            .flat_map(|zone| zone::changes(zone, years.start, years.end));
        let first = if self.is_integer() { 0 } else { years.start };
        clock_changes.chain([first]).all(|from| {
            std::iter::successors(Some(self.bucket_start(from)), |&at| Some(self.bucket_end(at)))
                .take(RUN)
                .filter(|boundary| self.calculable().contains(boundary))
                .all(|boundary| finer.bucket_start(boundary) == boundary)
        })
    }

    /// Returns the cut from which every later cut is also a cut of `finer`. `None` unless that is before 2020.
    pub fn nests_since(&self, finer: &Self) -> Option<Tick> {
        // Between two clock changes, a few boundaries show how the rest fall.
        const RUN: usize = 4;
        let [first, recent, last] = [-200, 20, 40].map(|year| month_start(year * 12));
        let zones = [self.zone(), finer.zone()].into_iter().flatten();
        let mut changes: Vec<Tick> =
            zones.flat_map(|zone| zone::changes(zone, first, last)).collect();
        changes.extend([first, last]);
        changes.sort_unstable();
        let misfits = |era: &&[Tick]| {
            let from_start =
                std::iter::successors(Some(era[0]), |&at| Some(self.bucket_end(at))).skip(1);
            let boundaries = from_start.take(RUN).chain([self.bucket_start(era[1])]);
            boundaries
                .filter(|&at| at <= era[1] && self.cut_below(at) == at)
                .any(|at| finer.cut_below(at) != at)
        };
        let has_zones = self.zone().or(finer.zone()).is_some();
        match changes.windows(2).filter(|_| has_zones).rfind(misfits) {
            _ if !self.nests(finer) => None,
            None => Some(self.finite().start),
            Some(era) => (era[1] < recent).then(|| self.cut_above(era[1] + 1)),
        }
    }
}
