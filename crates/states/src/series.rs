//! Aggregates of the steps between a series' rows in time: what a counter has gained, and an average weighted by time.
//!
//! Rows are kept until their order is known, and are then reduced to a *span*. Spans merge by counting the step between
//! them, which is right only if no other row lies there. So all of a merge's spans are kept until its end too.

use crate::envelope::Bytes;
use crate::error::{MOST_ROWS, add_rows};
use crate::moments::Sum;
use crate::ohlc::TimeType;
use crate::{Error, Kind, Memory, Result, State};
use allocator_api2::vec::Vec as VecIn;
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;

/// The most rows in one state while it is built. They have to fit in one value, to leave a parallel worker.
pub const MOST_POINTS: usize = 50_000_000;
/// A merged state keeps up to this many spans apart, so that a later merge can still put another between them.
pub const MOST_SPANS: usize = 32;

/// A time and a value.
pub type Point = (i64, f64);

#[inline]
fn by_time(one: &Point, other: &Point) -> Ordering {
    one.0.cmp(&other.0).then_with(|| one.1.total_cmp(&other.1))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Method {
    Counter,
    /// The value moves in a straight line to the next row's.
    Linear,
    /// The value holds until the next row.
    Locf,
}

#[derive(Clone, Copy)]
pub struct Span {
    pub first: Point,
    pub last: Point,
    /// For a counter, the sum of its values before each reset. Otherwise the area under the values.
    total: Sum,
    pub resets: u64,
}

impl Span {
    const BYTES: usize = 56;

    #[inline]
    fn of(point: Point) -> Self {
        Self { first: point, last: point, total: Sum::default(), resets: 0 }
    }

    /// Goes on to a later point.
    #[inline]
    fn step(&mut self, to: Point, method: Method, kind: Kind) -> Result<()> {
        let from = std::mem::replace(&mut self.last, to);
        let height = match method {
            Method::Counter if to.1 < from.1 => {
                self.resets += 1;
                return self.total.add(Sum::of(from.1), kind);
            }
            Method::Counter => return Ok(()),
            _ if from.0 == to.0 => return Ok(()),
            Method::Linear => from.1.midpoint(to.1),
            Method::Locf => from.1,
        };
        let area = height * to.0.abs_diff(from.0) as f64;
        if area.is_infinite() && height.is_finite() {
            Err(Error::FloatOverflow(kind))
        } else {
            self.total.add(Sum::of(area), kind)
        }
    }

    fn join(&mut self, later: &Self, method: Method, kind: Kind) -> Result<()> {
        self.step(later.first, method, kind)?;
        (self.last, self.resets) = (later.last, add_rows(kind, self.resets, later.resets)?);
        self.total.add(later.total, kind)
    }

    /// In the unit of its times.
    pub fn duration(&self) -> f64 {
        self.last.0.abs_diff(self.first.0) as f64
    }

    /// What a counter has gained.
    pub fn delta(&self) -> f64 {
        self.last.1 - self.first.1 + self.total.value()
    }

    pub fn area(&self) -> f64 {
        self.total.value()
    }

    pub fn average(&self) -> Option<f64> {
        (self.duration() > 0.0).then(|| self.area() / self.duration())
    }

    fn words(&self) -> [u64; 7] {
        let [rounded, lost] = self.total.parts().map(f64::to_bits);
        [
            self.first.0 as u64,
            self.first.1.to_bits(),
            self.last.0 as u64,
            self.last.1.to_bits(),
            rounded,
            lost,
            self.resets,
        ]
    }

    fn read(bytes: &[u8; Self::BYTES]) -> Self {
        let word = |at: usize| u64::from_le_bytes(bytes.as_chunks().0[at]);
        let point = |at: usize| (word(at) as i64, f64::from_bits(word(at + 1)));
        Self {
            first: point(0),
            last: point(2),
            total: Sum::of_parts([4, 5].map(word).map(f64::from_bits)),
            resets: word(6),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    time_type: TimeType,
    method: Method,
    #[serde(borrow)]
    spans: Bytes<'a>,
    /// Empty, except on the way from a parallel worker.
    points: Bytes<'a>,
}

pub type Counter<A> = Series<A, true>;
pub type TimeAvg<A> = Series<A, false>;

pub struct Series<A: Memory, const IS_COUNTER: bool> {
    /// `None` until the first row or state.
    shape: Option<(TimeType, Method)>,
    points: VecIn<Point, A>,
    /// The span of the points, for as long as they have come in order.
    in_order: Option<Span>,
    spans: VecIn<Span, A>,
}

impl<A: Memory, const IS_COUNTER: bool> Series<A, IS_COUNTER> {
    const KIND: Kind = if IS_COUNTER { Kind::Counter } else { Kind::TimeAvg };

    #[inline]
    pub fn add(&mut self, (time, value): Point, time_type: TimeType, method: Method) -> Result<()> {
        self.require_shape(time_type, method)?;
        // Adding zero turns -0 into 0, and every NaN sorts last.
        self.push((time, if value.is_nan() { f64::NAN } else { value + 0.0 }), method)
    }

    #[inline]
    fn push(&mut self, point: Point, method: Method) -> Result<()> {
        if self.points.len() >= MOST_POINTS {
            return Err(Error::TooLarge(Self::KIND));
        }
        match &mut self.in_order {
            None if self.points.is_empty() => self.in_order = Some(Span::of(point)),
            None => {}
            // A step that overflows now may not be one of the series at the end.
            Some(span) => {
                let goes_on = by_time(&span.last, &point).is_le()
                    && span.step(point, method, Self::KIND).is_ok();
                if !goes_on {
                    self.in_order = None;
                }
            }
        }
        self.points.push(point);
        Ok(())
    }

    #[inline]
    fn require_shape(&mut self, time_type: TimeType, method: Method) -> Result<()> {
        match *self.shape.get_or_insert((time_type, method)) {
            (own, _) if own != time_type => {
                Err(Error::Mismatch { kind: Self::KIND, what: "type of time" })
            }
            (_, own) if own != method => Err(Error::Mismatch { kind: Self::KIND, what: "method" }),
            _ => Ok(()),
        }
    }

    /// Returns the spans in order, with the narrowest gaps between them closed until at most `most` are left.
    fn joined(&self, most: usize) -> Result<Vec<Span>> {
        let Some((_, method)) = self.shape else { return Ok(Vec::new()) };
        let mut spans = self.spans[..].to_vec();
        if self.in_order.is_some() {
            spans.extend(self.in_order);
        } else if !self.points.is_empty() {
            let mut points = self.points[..].to_vec();
            // The stable sort merges the runs that are in order already, as those of parallel workers are.
            points.sort_by(by_time);
            let mut span = Span::of(points[0]);
            points[1..].iter().try_for_each(|&point| span.step(point, method, Self::KIND))?;
            spans.push(span);
        }
        spans.sort_by(|one, other| {
            by_time(&one.first, &other.first).then_with(|| by_time(&one.last, &other.last))
        });
        if spans.windows(2).any(|two| by_time(&two[0].last, &two[1].first).is_gt()) {
            return Err(Error::Overlap(Self::KIND));
        }
        let mut starts = Vec::from_iter((1..spans.len()).filter(|_| most > 1));
        if starts.len() >= most {
            starts.select_nth_unstable_by_key(most - 1, |&at| {
                std::cmp::Reverse((spans[at].first.0.abs_diff(spans[at - 1].last.0), at))
            });
            starts.truncate(most - 1);
        }
        let mut joined: Vec<Span> = Vec::new();
        for (at, span) in spans.iter().enumerate() {
            match joined.last_mut().filter(|_| !starts.contains(&at)) {
                Some(earlier) => earlier.join(span, method, Self::KIND)?,
                None => joined.push(*span),
            }
        }
        Ok(joined)
    }

    /// The one span of all its rows, and the type of their times.
    pub fn whole(&self) -> Result<Option<(Span, TimeType)>> {
        Ok(self.joined(1)?.pop().zip(self.shape.map(|(time_type, _)| time_type)))
    }

    /// Returns the form for a table, which has no points and at most `most` spans.
    pub fn finish(&self, most: usize) -> Result<Vec<u8>> {
        Ok(self.seal(&self.joined(most)?, &[]))
    }

    /// Loads the form that `finish` gives, and no other.
    pub fn load_finished(stored: &[u8], memory: A) -> Result<Self> {
        let state = Self::load(stored, memory)?;
        Self::KIND.require(
            state.points.is_empty() && state.spans.len() <= MOST_SPANS && state.whole().is_ok(),
            "no rows make its spans",
        )?;
        Ok(state)
    }

    fn seal(&self, spans: &[Span], points: &[Point]) -> Vec<u8> {
        let (time_type, method) = self.shape.expect("a state is made for a row or a state");
        let spans = Vec::from_iter(spans.iter().map(|span| span.words().map(u64::to_le_bytes)));
        let points = Vec::from_iter(
            points.iter().map(|(time, value)| [time.to_le_bytes(), value.to_le_bytes()]),
        );
        let [spans, points] =
            [spans.as_flattened(), points.as_flattened()].map(|words| Bytes(words.as_flattened()));
        Self::KIND.seal(&Stored { time_type, method, spans, points })
    }
}

impl<A: Memory, const IS_COUNTER: bool> State<A> for Series<A, IS_COUNTER> {
    fn empty(memory: A) -> Self {
        Self {
            shape: None,
            points: VecIn::new_in(memory.clone()),
            in_order: None,
            spans: VecIn::new_in(memory),
        }
    }

    fn merge(&mut self, stored: &[u8]) -> Result<()> {
        let Stored { time_type, method, spans, points } = Self::KIND.open(stored)?;
        let ((spans, odd_spans), (points, odd_points)) =
            (spans.0.as_chunks(), points.0.as_chunks::<16>());
        let fits = odd_spans.is_empty() && odd_points.is_empty() && spans.len() + points.len() > 0;
        Self::KIND.require(
            fits && (method == Method::Counter) == IS_COUNTER,
            "its spans are malformed",
        )?;
        self.require_shape(time_type, method)?;
        for span in spans.iter().map(Span::read) {
            Self::KIND.require(
                by_time(&span.first, &span.last).is_le() && span.resets <= MOST_ROWS,
                "no rows make its spans",
            )?;
            self.spans.push(span);
        }
        points.iter().map(|point| point.as_chunks().0).try_for_each(|two| {
            self.push((i64::from_le_bytes(two[0]), f64::from_le_bytes(two[1])), method)
        })
    }

    /// With its points, as a parallel worker hands it on. See `finish`.
    fn store(&self) -> Vec<u8> {
        self.seal(&self.spans, &self.points)
    }
}
