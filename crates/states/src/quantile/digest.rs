//! A sorted digest: compressing it, and reading quantiles from it.

use super::{DEFAULT_COMPRESSION, Summary, scale};
use crate::{Error, Result};
use std::cell::OnceCell;
use tdigest::{Centroid, TDigest};

pub struct Digest {
    pub(super) summary: Summary,
    /// Sorted by mean. Unless the summary is `blurred`, each centroid is one distinct value and its count.
    pub(super) centroids: Vec<Centroid>,
    /// The `tdigest` crate's digest, used to interpolate. Built on first use.
    curve: OnceCell<TDigest>,
}

pub fn check_fraction(fraction: f64) -> Result<f64> {
    if (0.0..=1.0).contains(&fraction) { Ok(fraction) } else { Err(Error::Fraction(fraction)) }
}

/// The largest error in rank of a quantile at the default compression: about one centroid.
pub fn rank_error(fraction: f64) -> f64 {
    scale::centroid_share(fraction.min(1.0 - fraction), DEFAULT_COMPRESSION as usize) + 0.0005
}

pub(super) fn widest(one: (f64, f64), other: (f64, f64)) -> (f64, f64) {
    (one.0.min(other.0), one.1.max(other.1))
}

impl Digest {
    pub(super) fn build(
        mut summary: Summary,
        mut centroids: Vec<Centroid>,
        mut values: Vec<f64>,
        size: usize,
    ) -> Self {
        values.sort_unstable_by(f64::total_cmp);
        let runs = values.chunk_by(|one, other| one == other);
        centroids.extend(runs.map(|run| Centroid::new(run[0], run.len() as f64)));
        // The stable sort finds the runs that are in order already, and only merges them.
        centroids.sort_by(|one, other| one.mean().total_cmp(&other.mean()));
        if summary.blurred.is_none() {
            centroids.dedup_by(|later, earlier| {
                let repeats = later.mean() == earlier.mean();
                if repeats {
                    *earlier = Centroid::new(later.mean(), earlier.weight() + later.weight());
                }
                repeats
            });
            if centroids.len() <= summary.exact_limit() {
                return Self { summary, centroids, curve: OnceCell::new() };
            }
        }
        let means = (centroids[0].mean(), centroids[centroids.len() - 1].mean());
        let bounds = summary.blurred.map_or(means, |bounds| widest(bounds, means));
        summary.blurred = Some(bounds);
        scale::compress(&mut centroids, size);
        Self { summary, centroids, curve: OnceCell::new() }
    }

    /// Centroids keep the sum of their values, so this is exact but for rounding.
    pub fn mean(&self) -> Option<f64> {
        let ends = [0.0, 1.0].into_iter().filter_map(|it| self.quantile(it).ok()?);
        let infinite: f64 = ends.filter(|it| it.is_infinite()).sum();
        let total: f64 = self.centroids.iter().map(|it| it.mean() * it.weight()).sum();
        (self.count() > 0).then(|| infinite + total / self.count() as f64)
    }

    /// Returns the number of values, infinities included.
    pub fn count(&self) -> u64 {
        self.summary.count()
    }

    /// Returns the quantile as `percentile_cont` defines it, or `None` if there are no values.
    pub fn quantile(&self, fraction: f64) -> Result<Option<f64>> {
        check_fraction(fraction)?;
        let Some(last) = self.count().checked_sub(1) else { return Ok(None) };
        let position = fraction * last as f64;
        let (below, above) = (self.nth(position.floor()), self.nth(position.ceil()));
        Ok(Some(interpolate(below, above, position.fract())))
    }

    /// Whether the two digests could have come from the same values in a different order.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let at =
            |digest: &Self, fraction: f64| digest.quantile(fraction.clamp(0.0, 1.0)).ok().flatten();
        let agree_at = |fraction: f64| {
            let coarseness = (100.0 / f64::from(self.summary.compression)).max(1.0);
            let slack = if self.summary.blurred.is_some() {
                rank_error(fraction) * coarseness
            } else {
                0.0
            };
            (at(self, fraction - slack)..=at(self, fraction + slack)).contains(&at(other, fraction))
        };
        self.count() == other.count()
            && self.summary.blurred == other.summary.blurred
            && (0..=20).map(|step| f64::from(step) / 20.0).all(agree_at)
    }

    /// The value at a whole position in sorted order, counted from zero.
    fn nth(&self, position: f64) -> f64 {
        let finite = self.summary.finite as f64;
        let position = position - self.summary.negative_infinities as f64;
        if !(0.0..finite).contains(&position) {
            return f64::INFINITY.copysign(position);
        }
        match self.summary.blurred {
            Some((min, _)) if position == 0.0 => min,
            Some((_, max)) if position == finite - 1.0 => max,
            Some((min, max)) => {
                let (centroids, size) = (&self.centroids, self.centroids.len());
                let curve = self.curve.get_or_init(|| {
                    TDigest::new(centroids.clone(), 0.0, finite, Some(max), Some(min), size)
                });
                curve.estimate_quantile((position + 0.5) / finite).expect("there are finite values")
            }
            None => {
                let mut passed = 0.0;
                let holder = self.centroids.iter().find(|centroid| {
                    passed += centroid.weight();
                    position < passed
                });
                holder.expect("the weights add up to the count").mean()
            }
        }
    }
}

fn interpolate(below: f64, above: f64, share: f64) -> f64 {
    match (below.is_finite(), above.is_finite()) {
        (true, true) if (above - below).is_finite() => (below + share * (above - below)).min(above),
        (true, true) => below * (1.0 - share) + above * share,
        (true, false) => above,
        (false, false) if share >= 0.5 => above,
        (false, _) => below,
    }
}
