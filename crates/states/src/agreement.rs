//! Whether two results of the same aggregate, given as SQL text, count as the same.

use crate::quantile::Quantile;
use crate::{Kind, State, external};
use allocator_api2::alloc::Global;

#[derive(Clone, Copy)]
pub enum Tolerance {
    Exact,
    /// Exact numbers, whose trailing zeros may differ.
    Numeric,
    /// Numbers or arrays of numbers, rounded as floats are.
    Relative(f64),
    /// The text of a `quantile` state.
    Digest,
}

/// Whether `actual` is one of `candidates`, or lies among them. `None` is SQL's NULL.
pub fn agrees(tolerance: Tolerance, actual: Option<&str>, candidates: &[Option<&str>]) -> bool {
    if candidates.contains(&actual) {
        return true;
    }
    let (Some(actual), mut candidates) = (actual, candidates.iter().flatten().copied()) else {
        return false;
    };
    match tolerance {
        Tolerance::Exact => false,
        Tolerance::Numeric => {
            candidates.any(|candidate| significant(candidate) == significant(actual))
        }
        Tolerance::Relative(share) => {
            lies_among(share, &elements(actual), &candidates.map(elements).collect::<Vec<_>>())
        }
        Tolerance::Digest => {
            let digest = |text| {
                Quantile::load(&external::from_text(Kind::Quantile, text).ok()?, Global)
                    .ok()
                    .map(|state| state.digest())
            };
            candidates.any(|candidate| {
                digest(candidate)
                    .zip(digest(actual))
                    .is_some_and(|(one, other)| one.agrees_with(&other))
            })
        }
    }
}

fn significant(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

fn elements(text: &str) -> Vec<&str> {
    text.split(',').map(|element| element.trim_matches(['{', '}'])).collect()
}

fn lies_among(share: f64, actual: &[&str], candidates: &[Vec<&str>]) -> bool {
    let element_fits = |(position, text): (usize, &&str)| {
        let others = || candidates.iter().map(|candidate| candidate[position]);
        let numbers = || others().filter_map(|other| other.parse::<f64>().ok());
        let is_close = |number: f64| {
            // A sum that cancels to nearly nothing keeps the rounding of its larger terms.
            let slack = if number.is_finite() { share * number.abs() + 1e-9 } else { 0.0 };
            numbers().any(|other| other <= number + slack)
                && numbers().any(|other| other >= number - slack)
        };
        others().any(|other| other == *text) || text.parse().is_ok_and(is_close)
    };
    candidates.iter().all(|candidate| candidate.len() == actual.len())
        && actual.iter().enumerate().all(element_fits)
}
