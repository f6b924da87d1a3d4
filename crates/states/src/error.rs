//! The errors that building, merging or reading a state can return.

use crate::Kind;

#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    /// The input is not a state at all, or one of another family.
    WrongKind {
        expected: Kind,
        found: Option<Kind>,
    },
    UnknownVersion {
        kind: Kind,
        version: u8,
    },
    Damaged {
        kind: Kind,
        fault: &'static str,
    },
    Parameter {
        name: &'static str,
        value: i32,
        allowed: std::ops::RangeInclusive<i32>,
    },
    Fraction(f64),
    /// More rows than a state can count.
    Overflow(Kind),
    /// A sum of finite values that is not finite.
    FloatOverflow(Kind),
    /// More values than a state can hold.
    TooLarge(Kind),
    /// Two rows or states that differ in something that all must share.
    Mismatch {
        kind: Kind,
        what: &'static str,
    },
    /// A histogram's bounds that are not finite, or not in order.
    Bounds,
    /// Two states of a series, each with a row between two of the other's.
    Overlap(Kind),
}

pub type Result<T> = std::result::Result<T, Error>;

#[inline]
pub(crate) fn check_parameter(
    name: &'static str,
    value: i32,
    allowed: std::ops::RangeInclusive<i32>,
) -> Result<i32> {
    if allowed.contains(&value) {
        Ok(value)
    } else {
        Err(Error::Parameter { name, value, allowed })
    }
}

/// The most rows in a state. Weights and counts become `f64`, which is exact up to here.
pub(crate) const MOST_ROWS: u64 = 1 << 53;

pub(crate) fn add_rows(kind: Kind, one: u64, other: u64) -> Result<u64> {
    one.checked_add(other).filter(|&sum| sum <= MOST_ROWS).ok_or(Error::Overflow(kind))
}
