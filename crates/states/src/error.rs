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
