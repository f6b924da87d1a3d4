//! The stored form of a `quantile` digest.

use super::{COMPRESSIONS, Digest, Summary};
use crate::envelope::Bytes;
use crate::error::MOST_ROWS;
use crate::{Kind, Memory, Result};
use allocator_api2::vec::Vec as VecIn;
use serde::{Deserialize, Serialize};
use tdigest::Centroid;

const KIND: Kind = Kind::Quantile;

#[derive(Serialize, Deserialize)]
pub(super) struct Stored<'a> {
    compression: u16,
    negative_infinities: u64,
    positive_infinities: u64,
    blurred: Option<(f64, f64)>,
    #[serde(borrow)]
    means: Bytes<'a>,
    /// Bytes in each weight: the fewest that hold the heaviest, and none if all are 1.
    weight_size: u8,
    weights: Bytes<'a>,
}

impl Stored<'_> {
    pub fn is_unweighted(&self) -> bool {
        self.weight_size == 0
    }

    pub fn means(&self) -> impl ExactSizeIterator<Item = f64> + Clone {
        self.means.0.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes))
    }

    /// Visits each mean with its weight. Each size of weight gets a loop of its own.
    #[inline]
    fn for_each_weighted(&self, visit: impl FnMut(f64, u64)) {
        #[inline(always)]
        fn sized<const SIZE: usize>(stored: &Stored<'_>, mut visit: impl FnMut(f64, u64)) {
            for (mean, weight) in stored.means().zip(stored.weights.0.as_chunks::<SIZE>().0) {
                let mut wide = [0; 8];
                wide[..SIZE].copy_from_slice(weight);
                visit(mean, u64::from_le_bytes(wide));
            }
        }
        match self.weight_size {
            1 => sized::<1>(self, visit),
            2 => sized::<2>(self, visit),
            3 => sized::<3>(self, visit),
            4 => sized::<4>(self, visit),
            5 => sized::<5>(self, visit),
            6 => sized::<6>(self, visit),
            _ => sized::<7>(self, visit),
        }
    }

    pub fn append_centroids<A: Memory>(&self, centroids: &mut VecIn<Centroid, A>) {
        centroids.reserve(self.means().len());
        self.for_each_weighted(|mean, weight| {
            centroids.push(Centroid::new(mean, weight as i64 as f64))
        });
    }
}

pub(super) fn read(bytes: &[u8]) -> Result<(Summary, Stored<'_>)> {
    let stored: Stored<'_> = KIND.open(bytes)?;
    let Stored { compression, negative_infinities, positive_infinities, blurred, .. } = stored;
    KIND.require(COMPRESSIONS.contains(&compression.into()), "its compression is out of range")?;
    let mut summary =
        Summary { compression, negative_infinities, positive_infinities, finite: 0, blurred };

    let count = stored.means().len();
    let fits = stored.means.0.len().is_multiple_of(8)
        && (usize::from(blurred.is_some())..=summary.exact_limit()).contains(&count)
        && stored.weight_size < 8
        && stored.weights.0.len() == count * usize::from(stored.weight_size);
    KIND.require(fits, "its centroids have the wrong length")?;

    let (min, max) = blurred.unwrap_or((f64::MIN, f64::MAX));
    let bounded = stored.means().fold(true, |ok, mean| ok & (min <= mean) & (mean <= max));
    KIND.require(min.is_finite() && max.is_finite() && bounded, "a centroid is out of range")?;

    summary.finite = if stored.is_unweighted() { count as u64 } else { 0 };
    stored.for_each_weighted(|_, weight| {
        summary.finite = summary.finite.saturating_add(if weight == 0 { u64::MAX } else { weight });
    });
    let total =
        summary.finite.saturating_add(negative_infinities).saturating_add(positive_infinities);
    KIND.require(total <= MOST_ROWS, "a weight is out of range")?;
    Ok((summary, stored))
}

pub(super) fn write(digest: &Digest) -> Vec<u8> {
    let Summary { compression, negative_infinities, positive_infinities, blurred, .. } =
        digest.summary;
    let means: Vec<u8> =
        digest.centroids.iter().flat_map(|centroid| centroid.mean().to_le_bytes()).collect();
    let weights = digest.centroids.iter().map(|centroid| centroid.weight() as u64);
    let weight_size = match weights.clone().max() {
        None | Some(1) => 0,
        Some(heaviest) => heaviest.ilog2() as u8 / 8 + 1,
    };
    let weights: Vec<u8> = weights
        .flat_map(|weight| weight.to_le_bytes().into_iter().take(weight_size.into()))
        .collect();
    KIND.seal(&Stored {
        compression,
        negative_infinities,
        positive_infinities,
        blurred,
        means: Bytes(&means),
        weight_size,
        weights: Bytes(&weights),
    })
}
