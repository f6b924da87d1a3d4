//! The frozen hash of a value. Stored sketches depend on every bit of it.
//!
//! It is XXH3 over a canonical little-endian form, seeded with the value's class, so that equal
//! values hash alike whatever their type.

use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Clone, Copy)]
enum Class {
    Integer = 1,
    Float = 2,
    Decimal = 3,
    Text = 4,
    Binary = 5,
    Uuid = 6,
    Inet = 7,
    Boolean = 8,
    Instant = 9,
    TimeOfDay = 10,
    ZonedTimeOfDay = 11,
    Interval = 12,
    Row = 13,
    Null = 14,
}

#[inline]
fn hash(class: Class, canonical: &[u8]) -> u64 {
    xxh3_64_with_seed(canonical, class as u64)
}

#[inline]
pub fn integer(value: i64) -> u64 {
    hash(Class::Integer, &value.to_le_bytes())
}

#[inline]
pub fn float(value: f64) -> u64 {
    const INTEGERS: std::ops::Range<f64> = i64::MIN as f64..i64::MAX as f64;
    const NAN_BITS: u64 = 0x7ff8 << 48;
    if INTEGERS.contains(&value) && value as i64 as f64 == value {
        return integer(value as i64);
    }
    hash(Class::Float, &if value.is_nan() { NAN_BITS } else { value.to_bits() }.to_le_bytes())
}

/// A decimal written with no exponent and no trailing zeros, or `NaN`, `Infinity` or `-Infinity`.
pub fn decimal(digits: &str) -> u64 {
    if let Ok(value) = digits.parse() {
        return integer(value);
    }
    let is_word = !digits.ends_with(|last: char| last.is_ascii_digit());
    match digits.parse::<f64>() {
        Ok(value) if is_word || value.to_string() == digits => float(value),
        _ => hash(Class::Decimal, digits.as_bytes()),
    }
}

#[inline]
pub fn text(utf8: &[u8]) -> u64 {
    hash(Class::Text, utf8)
}

pub fn binary(bytes: &[u8]) -> u64 {
    hash(Class::Binary, bytes)
}

pub fn uuid(bytes: &[u8]) -> u64 {
    hash(Class::Uuid, bytes)
}

/// The prefix length in a byte, then the 4 or 16 bytes of the address.
pub fn inet(prefix_and_address: &[u8]) -> u64 {
    hash(Class::Inet, prefix_and_address)
}

pub fn boolean(value: bool) -> u64 {
    hash(Class::Boolean, &[value.into()])
}

/// A date or timestamp in microseconds since 2000-01-01; infinities are the ends of `i64`.
pub fn instant(microseconds: i128) -> u64 {
    hash(Class::Instant, &microseconds.to_le_bytes())
}

pub fn time_of_day(microseconds: i64) -> u64 {
    hash(Class::TimeOfDay, &microseconds.to_le_bytes())
}

pub fn zoned_time_of_day(microseconds: i64, seconds_west: i32) -> u64 {
    hash(Class::ZonedTimeOfDay, &pair(microseconds as u64, seconds_west as u64))
}

/// An interval in microseconds, with months of 30 days, which is how SQL compares them.
pub fn interval(microseconds: i128) -> u64 {
    hash(Class::Interval, &microseconds.to_le_bytes())
}

/// A row, from the hashes of its fields.
pub fn row(fields: impl Iterator<Item = Option<u64>>) -> u64 {
    fields.fold(hash(Class::Row, &[]), |so_far, field| {
        hash(Class::Row, &pair(so_far, field.unwrap_or_else(|| hash(Class::Null, &[]))))
    })
}

fn pair(first: u64, second: u64) -> [u8; 16] {
    (u128::from(second) << 64 | u128::from(first)).to_le_bytes()
}
