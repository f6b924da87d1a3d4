//! Covariance, correlation and a least-squares line.

use crate::moments::Stats;
use crate::{Error, Kind, Memory, Result, State};
use serde::{Deserialize, Serialize};

const KIND: Kind = Kind::Regression;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Regression {
    y: Stats,
    x: Stats,
    /// The sum of the products of the two distances from the means. It is zero once an input is not finite.
    products: f64,
}

impl Regression {
    #[inline]
    pub fn add(&mut self, y: f64, x: f64) -> Result<()> {
        self.absorb(Self { y: Stats::single(y), x: Stats::single(x), products: 0.0 })
    }

    #[inline]
    fn absorb(&mut self, other: Self) -> Result<()> {
        let (own_count, distances) =
            (self.count() as f64, [self.x.distance_to(&other.x), self.y.distance_to(&other.y)]);
        self.x.absorb(other.x)?;
        self.y.absorb(other.y)?;
        self.products += other.products;
        if !self.is_finite() {
            self.products = 0.0;
        } else if own_count > 0.0 {
            self.products += distances[0]
                * (other.count() as f64 / self.count() as f64)
                * distances[1]
                * own_count;
        }
        if self.products.is_finite() { Ok(()) } else { Err(Error::FloatOverflow(KIND)) }
    }

    fn is_finite(&self) -> bool {
        !self.x.squares().is_nan() && !self.y.squares().is_nan()
    }

    pub fn count(&self) -> i64 {
        self.x.count()
    }

    /// What `regr_avgx`, `regr_avgy`, `regr_sxx`, `regr_syy`, `regr_sxy`, `covar_pop`, `covar_samp`, `corr`, `regr_slope`,
    /// `regr_intercept` and `regr_r2` give.
    pub fn figures(&self) -> [Option<f64>; 11] {
        let (count, [sxx, syy]) = (self.count() as f64, [self.x.squares(), self.y.squares()]);
        let sxy = if self.is_finite() { self.products } else { f64::NAN };
        let slope = (sxx != 0.0).then(|| sxy / sxx);
        let root =
            Some(sxx * syy).filter(|it| it.is_normal()).map_or(sxx.sqrt() * syy.sqrt(), f64::sqrt);
        let corr = (sxx != 0.0 && syy != 0.0).then(|| sxy / root);
        [
            self.x.mean(),
            self.y.mean(),
            Some(sxx),
            Some(syy),
            Some(sxy),
            Some(sxy / count),
            (count > 1.0).then(|| sxy / (count - 1.0)),
            corr,
            slope,
            slope.and_then(|slope| Some(self.y.mean()? - self.x.mean()? * slope)),
            slope.map(|_| corr.map_or(1.0, |corr| corr * corr)),
        ]
    }
}

impl<A: Memory> State<A> for Regression {
    fn empty(_: A) -> Self {
        Self::default()
    }

    fn merge(&mut self, stored: &[u8]) -> Result<()> {
        let other: Self = KIND.open(stored)?;
        let is_possible = other.x.is_possible()
            && other.y.is_possible()
            && other.x.count() == other.y.count()
            && other.products.is_finite();
        KIND.require(is_possible, "no values have its moments")?;
        self.absorb(other)
    }

    fn store(&self) -> Vec<u8> {
        KIND.seal(self)
    }
}
