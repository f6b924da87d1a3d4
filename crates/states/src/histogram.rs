//! Counts of values in buckets of equal width, with one more at each end for the values outside.

use crate::error::{MOST_ROWS, check_parameter};
use crate::{Error, Kind, Memory, Result, State};
use allocator_api2::vec::Vec as VecIn;

const KIND: Kind = Kind::Histogram;
const BUCKETS: std::ops::RangeInclusive<i32> = 1..=100_000;

pub struct Histogram<A: Memory> {
    bounds: (f64, f64),
    /// Empty until the first row or state. A count is negative only in a state that is to be subtracted.
    counts: VecIn<i64, A>,
}

impl<A: Memory> Histogram<A> {
    #[inline]
    pub fn add(&mut self, value: f64, bounds: (f64, f64), buckets: i32) -> Result<()> {
        self.require_shape(bounds, buckets)?;
        let ((min, max), count) = (bounds, f64::from(buckets));
        let at = match value {
            _ if value < min => 0,
            _ if value < max => {
                // Multiplying first keeps a value on a bound in its bucket, as 29 is of 0 to 100.
                let exact = count * (value - min) / (max - min);
                let place = if exact.is_finite() && (max - min).is_finite() {
                    exact
                } else {
                    count * ((value / 2.0 - min / 2.0) / (max / 2.0 - min / 2.0))
                };
                (place as i32).min(buckets - 1) + 1
            }
            _ => buckets + 1,
        };
        self.counts[at as usize] += 1;
        Ok(())
    }

    #[inline]
    fn require_shape(&mut self, bounds: (f64, f64), buckets: i32) -> Result<()> {
        if bounds == self.bounds
            && self.counts.len() as i64 == i64::from(buckets) + 2
            && buckets > 0
        {
            return Ok(());
        }
        check_parameter("buckets", buckets, BUCKETS)?;
        if !(bounds.0.is_finite() && bounds.1.is_finite() && bounds.0 < bounds.1) {
            return Err(Error::Bounds);
        }
        if !self.counts.is_empty() {
            return Err(Error::Mismatch { kind: KIND, what: "bounds and number of buckets" });
        }
        // Adding zero turns -0 into 0.
        self.bounds = (bounds.0 + 0.0, bounds.1 + 0.0);
        self.counts.resize(buckets as usize + 2, 0);
        Ok(())
    }

    /// `None` if it counts nothing, as when all its rows have been subtracted.
    pub fn counts(&self) -> Option<&[i64]> {
        self.counts.iter().any(|&count| count != 0).then_some(&self.counts)
    }

    pub fn negate(&mut self) {
        self.counts.iter_mut().for_each(|count| *count = -*count);
    }
}

impl<A: Memory> State<A> for Histogram<A> {
    fn empty(memory: A) -> Self {
        Self { bounds: (0.0, 0.0), counts: VecIn::new_in(memory) }
    }

    fn merge(&mut self, stored: &[u8]) -> Result<()> {
        let (bounds, counts): ((f64, f64), Vec<i64>) = KIND.open(stored)?;
        self.require_shape(bounds, counts.len() as i32 - 2).map_err(|error| match error {
            Error::Mismatch { .. } => error,
            _ => KIND.damaged("its bounds or its buckets are out of range"),
        })?;
        let mut largest = 0;
        for (own, count) in self.counts.iter_mut().zip(counts) {
            *own = own.saturating_add(count);
            largest = largest.max(own.unsigned_abs());
        }
        if largest <= MOST_ROWS { Ok(()) } else { Err(Error::Overflow(KIND)) }
    }

    fn store(&self) -> Vec<u8> {
        KIND.seal(&(self.bounds, &self.counts[..]))
    }
}
