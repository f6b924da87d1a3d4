//! Whether two results of the same aggregate, given as SQL text, count as the same.

use crate::moments::{Average, Stats};
use crate::ohlc::{Candle, Ohlc};
use crate::quantile::Quantile;
use crate::regression::Regression;
use crate::series::{Counter, Span, TimeAvg};
use crate::top_k::TopK;

use crate::{Kind, Result, State, external};
use allocator_api2::alloc::Global;

#[derive(Clone, Copy)]
pub enum Tolerance {
    Exact,
    /// Exact numbers, whose trailing zeros may differ.
    Numeric,
    /// Numbers, or arrays or rows of numbers, that may differ by this fraction.
    Relative(f64),
    State(Kind),
    /// Exact, unless a candidate is NULL to say that the value is an estimate with no bounds to compare.
    Ranking,
}

/// The relative error that adding its terms in another order can cause in a sum of `float8`.
pub const ROUNDING: f64 = 1e-9;

/// Whether `actual` equals one of `candidates` or, within the tolerance, lies between them. `None` is NULL.
pub fn agrees(tolerance: Tolerance, actual: Option<&str>, candidates: &[Option<&str>]) -> bool {
    if candidates.contains(&actual) && !matches!(tolerance, Tolerance::Ranking) {
        return true;
    }
    if let Tolerance::Ranking = tolerance {
        return candidates[0] == actual
            || candidates[0].is_some() && actual.is_some() && candidates.contains(&None);
    }
    let (Some(actual), mut candidates) = (actual, candidates.iter().flatten().copied()) else {
        return false;
    };
    match tolerance {
        Tolerance::Exact | Tolerance::Ranking => false,
        Tolerance::Numeric => {
            candidates.any(|candidate| significant(candidate) == significant(actual))
        }
        Tolerance::Relative(share) => {
            lies_among(share, &elements(actual), &candidates.map(elements).collect::<Vec<_>>())
        }
        Tolerance::State(kind) => {
            candidates.any(|candidate| states_agree(kind, candidate, actual) == Ok(true))
        }
    }
}

fn states_agree(kind: Kind, one: &str, other: &str) -> Result<bool> {
    let (one, other) = (external::from_text(kind, one)?, external::from_text(kind, other)?);
    let of_span = |span: &Span| {
        [span.first.1, span.last.1, span.duration(), span.area(), span.resets as f64].map(Some)
    };
    let figures = |stored: &[u8]| -> Result<Vec<Option<f64>>> {
        Ok(match kind {
            Kind::Avg => vec![Average::load(stored, Global)?.value()],
            Kind::Stats => {
                let stats = Stats::load(stored, Global)?;
                vec![Some(stats.count() as f64), stats.mean(), stats.variance(0)]
            }
            Kind::Regression => Regression::load(stored, Global)?.figures().into(),
            Kind::Counter => Counter::load(stored, Global)?
                .whole()?
                .iter()
                .flat_map(|(span, _)| of_span(span))
                .collect(),
            Kind::TimeAvg => TimeAvg::load(stored, Global)?
                .whole()?
                .iter()
                .flat_map(|(span, _)| of_span(span))
                .collect(),
            _ => Ohlc::load(stored, Global)?.candle().iter().flat_map(Candle::fields).collect(),
        })
    };
    let is_close = |(one, other): (Option<f64>, Option<f64>)| match one.zip(other) {
        Some((one, other)) if one.is_finite() => (one - other).abs() <= slack(ROUNDING, one),
        Some((one, other)) => one == other || one.is_nan() && other.is_nan(),
        None => one == other,
    };
    Ok(match kind {
        Kind::Quantile => Quantile::load(&one, Global)?
            .digest()
            .agrees_with(&Quantile::load(&other, Global)?.digest()),
        Kind::TopK => TopK::load(&one, Global)?.agrees_with(&TopK::load(&other, Global)?),
        Kind::Avg | Kind::Stats | Kind::Ohlc | Kind::Regression | Kind::Counter | Kind::TimeAvg => {
            figures(&one)?.into_iter().zip(figures(&other)?).all(is_close)
        }
        Kind::Uniq
        | Kind::UniqExact
        | Kind::Histogram
        | Kind::ArgMin
        | Kind::ArgMax
        | Kind::First
        | Kind::Last => one == other,
    })
}

/// The allowed error. It has a fixed part, as a sum that cancels to near zero keeps its terms' rounding errors.
fn slack(share: f64, number: f64) -> f64 {
    if number.is_finite() { share * number.abs() + 1e-9 } else { 0.0 }
}

fn significant(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

fn elements(text: &str) -> Vec<&str> {
    text.split(',').map(|element| element.trim_matches(['{', '}', '(', ')'])).collect()
}

fn lies_among(share: f64, actual: &[&str], candidates: &[Vec<&str>]) -> bool {
    let element_fits = |(position, text): (usize, &&str)| {
        let others = || candidates.iter().map(|candidate| candidate[position]);
        let numbers = || others().filter_map(|other| other.parse::<f64>().ok());
        let is_close = |number: f64| {
            let slack = slack(share, number);
            numbers().any(|other| other <= number + slack)
                && numbers().any(|other| other >= number - slack)
        };
        others().any(|other| other == *text) || text.parse().is_ok_and(is_close)
    };
    candidates.iter().all(|candidate| candidate.len() == actual.len())
        && actual.iter().enumerate().all(element_fits)
}
