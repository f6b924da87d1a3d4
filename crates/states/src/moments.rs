//! Means and variances.

use crate::error::add_rows;
use crate::{Error, Kind, Memory, Result, State};
use serde::{Deserialize, Serialize};

/// A compensated sum: it carries its rounding error, so that the order of its terms hardly matters.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Sum {
    rounded: f64,
    lost: f64,
}

impl Sum {
    #[inline]
    pub fn of(value: f64) -> Self {
        Self { rounded: value, lost: 0.0 }
    }

    #[inline]
    pub fn add(&mut self, other: Self, kind: Kind) -> Result<()> {
        let (one, two) = (self.rounded, other.rounded);
        self.rounded = one + two;
        if self.rounded.is_finite() {
            let taken_from_two = self.rounded - one;
            self.lost +=
                other.lost + ((one - (self.rounded - taken_from_two)) + (two - taken_from_two));
        } else if one.is_finite() && two.is_finite() {
            return Err(Error::FloatOverflow(kind));
        }
        Ok(())
    }

    pub fn parts(self) -> [f64; 2] {
        [self.rounded, self.lost]
    }

    pub fn of_parts([rounded, lost]: [f64; 2]) -> Self {
        Self { rounded, lost }
    }

    pub fn value(self) -> f64 {
        self.rounded + self.lost
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Average {
    count: u64,
    sum: Sum,
}

impl Average {
    /// Returns `None` for a count of zero.
    pub fn of(count: i64, total: f64) -> Option<Self> {
        (count > 0).then(|| Self { count: count as u64, sum: Sum::of(total) })
    }

    #[inline]
    pub fn add(&mut self, value: f64) -> Result<()> {
        self.count += 1;
        self.sum.add(Sum::of(value), Kind::Avg)
    }

    pub fn count_and_total(&self) -> [f64; 2] {
        [self.count as f64, self.sum.value()]
    }

    pub fn value(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum.value() / self.count as f64)
    }
}

impl<A: Memory> State<A> for Average {
    fn empty(_: A) -> Self {
        Self::default()
    }

    fn merge(&mut self, stored: &[u8]) -> Result<()> {
        let other: Self = Kind::Avg.open(stored)?;
        Kind::Avg.require(other.count > 0, "it counts no rows")?;
        self.count = add_rows(Kind::Avg, self.count, other.count)?;
        self.sum.add(other.sum, Kind::Avg)
    }

    fn store(&self) -> Vec<u8> {
        Kind::Avg.seal(self)
    }
}

/// Count, mean and variance. The mean is one of the inputs plus an offset, so that large values that lie close together
/// subtract exactly. The error of a rounded mean would swamp their variance.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Stats {
    count: u64,
    /// One of the inputs. Once any input is infinite or NaN, the sum of the non-finite inputs.
    pivot: f64,
    offset: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
}

impl Stats {
    /// Builds a state from a mean in two parts and a population variance. `None` if no rows could have those.
    pub fn of(count: i64, [pivot, offset]: [f64; 2], variance: f64) -> Option<Self> {
        let (offset, squares) =
            if pivot.is_finite() { (offset, variance * count as f64) } else { (0.0, 0.0) };
        let stats = Self { count: count.try_into().ok()?, pivot, offset, squares };
        stats.is_possible().then_some(stats)
    }

    pub(crate) fn is_possible(&self) -> bool {
        self.count > 0 && self.offset.is_finite() && (0.0..f64::INFINITY).contains(&self.squares)
    }

    #[inline]
    pub fn add(&mut self, value: f64) -> Result<()> {
        self.absorb(Self::single(value))
    }

    #[inline]
    pub(crate) fn single(value: f64) -> Self {
        Self { count: 1, pivot: value, offset: 0.0, squares: 0.0 }
    }

    /// From this mean to the other.
    #[inline]
    pub(crate) fn distance_to(&self, other: &Self) -> f64 {
        (other.pivot - self.pivot) + (other.offset - self.offset)
    }

    /// The sum of the squared distances from the mean.
    pub(crate) fn squares(&self) -> f64 {
        if self.pivot.is_finite() { self.squares } else { f64::NAN }
    }

    #[inline]
    pub(crate) fn absorb(&mut self, other: Self) -> Result<()> {
        let count = add_rows(Kind::Stats, self.count, other.count)?;
        if self.count == 0 {
            *self = other;
        } else if self.pivot.is_finite() && other.pivot.is_finite() {
            let distance = self.distance_to(&other);
            let step = distance * (other.count as f64 / count as f64);
            self.squares += other.squares + distance * step * self.count as f64;
            self.offset += step;
            if !self.squares.is_finite() {
                return Err(Error::FloatOverflow(Kind::Stats));
            }
        } else {
            self.pivot += other.pivot;
        }
        self.count = count;
        Ok(())
    }

    pub fn count(&self) -> i64 {
        self.count as i64
    }

    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then_some(self.pivot + self.offset)
    }

    /// The correction is 1 for a sample, and 0 for a whole population.
    pub fn variance(&self, correction: u64) -> Option<f64> {
        (self.count > correction).then(|| self.squares() / (self.count - correction) as f64)
    }
}

impl<A: Memory> State<A> for Stats {
    fn empty(_: A) -> Self {
        Self::default()
    }

    fn merge(&mut self, stored: &[u8]) -> Result<()> {
        let other: Self = Kind::Stats.open(stored)?;
        Kind::Stats.require(other.is_possible(), "no values have its moments")?;
        self.absorb(other)
    }

    fn store(&self) -> Vec<u8> {
        Kind::Stats.seal(self)
    }
}
