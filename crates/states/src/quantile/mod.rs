//! Quantiles by t-digest, exact while there are few distinct values.

mod digest;
mod format;
mod nearest;
mod scale;

pub use digest::{Digest, check_fraction, rank_error};

use crate::error::{add_rows, check_parameter};
use crate::{Kind, Memory, Result, State};
use allocator_api2::vec::Vec as VecIn;
use nearest::{Nearest, left_over};
use tdigest::Centroid;

pub const DEFAULT_COMPRESSION: i32 = 100;
const COMPRESSIONS: std::ops::RangeInclusive<i32> = 10..=10_000;

/// How many times more centroids a digest keeps while aggregating than when stored. Each compression loses a little
/// accuracy, and this keeps all those losses together below that of the final one.
const WORKING_DETAIL: usize = 4;

/// How many values or centroids are buffered before compressing, for each unit of the compression setting. Longer
/// batches are faster, but only a state with many rows gets the memory for them.
const BATCH: std::ops::RangeInclusive<usize> = 10..=100;
const ROWS_FOR_EACH_WAITING: u64 = 8;

#[derive(Clone, Copy)]
struct Summary {
    compression: u16,
    negative_infinities: u64,
    positive_infinities: u64,
    finite: u64,
    /// `None` while the digest is exact. Afterwards, the least and the greatest finite value.
    blurred: Option<(f64, f64)>,
}

impl Summary {
    fn count(&self) -> u64 {
        self.negative_infinities + self.finite + self.positive_infinities
    }

    /// Up to this many distinct values are kept exactly.
    fn exact_limit(&self) -> usize {
        usize::from(self.compression).max(100)
    }
}

pub struct Quantile<A: Memory> {
    summary: Summary,
    /// The first `settled` are the sorted result of the last compression. The rest come from states merged since.
    centroids: VecIn<Centroid, A>,
    settled: usize,
    /// The finite values added since the last compression.
    values: VecIn<f64, A>,
}

impl<A: Memory> Quantile<A> {
    /// Lowers the compression to `compression`, if it is higher.
    #[inline]
    pub fn limit_compression(&mut self, compression: i32) -> Result<()> {
        let compression = check_parameter("compression", compression, COMPRESSIONS)? as u16;
        self.summary.compression = self.summary.compression.min(compression);
        Ok(())
    }

    #[inline]
    pub fn add(&mut self, value: f64) {
        if value.is_finite() {
            self.summary.finite += 1;
            // Adding zero turns -0 into 0.
            self.values.push(value + 0.0);
            self.compress_if_full();
        } else if value == f64::INFINITY {
            self.summary.positive_infinities += 1;
        } else if value == f64::NEG_INFINITY {
            self.summary.negative_infinities += 1;
        }
    }

    /// Returns a digest of everything added so far, compressed as it would be stored.
    pub fn digest(&self) -> Digest {
        self.compressed(self.summary.compression.into())
    }

    fn working_size(&self) -> usize {
        usize::from(self.summary.compression) * WORKING_DETAIL
    }

    fn compressed(&self, size: usize) -> Digest {
        let (mut summary, (settled, merged)) =
            (self.summary, self.centroids.split_at(self.settled));
        let Some(bounds) = summary.blurred.filter(|_| !settled.is_empty()) else {
            return Digest::build(
                summary,
                self.centroids[..].to_owned(),
                self.values[..].to_owned(),
                size,
            );
        };
        let mut nearest = Nearest::new(settled);
        let merged_homes = nearest.offer(merged, |&centroid| centroid);
        let value_homes = nearest.offer(&self.values, |&value| Centroid::new(value, 1.0));
        let (mut centroids, declined) = nearest.settle(summary.finite as f64, self.working_size());
        // Values kept exactly until an approximate state was merged in may lie outside that state's bounds.
        let settled_range = (settled[0].mean(), settled[settled.len() - 1].mean());
        summary.blurred = [bounds, nearest.range, settled_range].into_iter().reduce(digest::widest);
        centroids.extend(left_over(merged, &merged_homes, &declined));
        Digest::build(
            summary,
            centroids,
            left_over(&self.values, &value_homes, &declined).collect(),
            size,
        )
    }

    #[inline]
    fn compress_if_full(&mut self) {
        let (unit, earned) =
            (self.summary.exact_limit(), self.summary.finite / ROWS_FOR_EACH_WAITING);
        let batch = (earned as usize).clamp(unit * BATCH.start(), unit * BATCH.end());
        if self.values.len().max(self.centroids.len()) >= batch {
            self.compress();
        }
    }

    #[cold]
    fn compress(&mut self) {
        let Digest { summary, centroids, .. } = self.compressed(self.working_size());
        self.settled = centroids.len();
        self.summary = summary;
        self.values.clear();
        self.centroids.clear();
        self.centroids.extend_from_slice(&centroids);
    }
}

impl<A: Memory> State<A> for Quantile<A> {
    fn empty(memory: A) -> Self {
        let summary = Summary {
            compression: *COMPRESSIONS.end() as u16,
            negative_infinities: 0,
            positive_infinities: 0,
            finite: 0,
            blurred: None,
        };
        Self {
            summary,
            centroids: VecIn::new_in(memory.clone()),
            settled: 0,
            values: VecIn::new_in(memory),
        }
    }

    fn merge(&mut self, stored: &[u8]) -> Result<()> {
        let (theirs, stored) = format::read(stored)?;
        let mine = &mut self.summary;
        add_rows(Kind::Quantile, mine.count(), theirs.count())?;
        mine.compression = mine.compression.min(theirs.compression);
        mine.negative_infinities += theirs.negative_infinities;
        mine.positive_infinities += theirs.positive_infinities;
        mine.finite += theirs.finite;
        mine.blurred = mine.blurred.into_iter().chain(theirs.blurred).reduce(digest::widest);
        if stored.is_unweighted() {
            self.values.extend(stored.means());
        } else {
            stored.append_centroids(&mut self.centroids);
        }
        self.compress_if_full();
        Ok(())
    }

    fn store(&self) -> Vec<u8> {
        format::write(&self.digest())
    }
}
