//! The stored form of a `quantile` digest.

use super::{COMPRESSIONS, Digest, Summary};
use crate::envelope::Bytes;
use crate::error::MOST_ROWS;
use crate::{Kind, Result};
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

    fn weights(&self) -> impl Iterator<Item = u64> {
        self.weights
            .0
            .chunks_exact(usize::from(self.weight_size).max(1))
            .map(|bytes| bytes.iter().rfold(0, |weight, &byte| weight << 8 | u64::from(byte)))
    }

    pub fn centroids(&self) -> impl Iterator<Item = Centroid> {
        self.means().zip(self.weights()).map(|(mean, weight)| Centroid::new(mean, weight as f64))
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

    let weigh =
        |total: u64, weight| total.saturating_add(if weight == 0 { u64::MAX } else { weight });
    summary.finite =
        if stored.is_unweighted() { count as u64 } else { stored.weights().fold(0, weigh) };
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
