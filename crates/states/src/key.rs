//! The canonical form of a value, and its hash. Changing either would invalidate stored states.
//!
//! Equal values have the same key, whatever their type. Keys are passed to a closure, so that the common ones can live
//! on the stack.

use allocator_api2::alloc::Allocator;
use allocator_api2::vec::Vec as VecIn;

/// What a key's bytes mean. Numbers in them are little-endian.
#[derive(Clone, Copy)]
pub enum Class {
    /// An `i64`, for any number that equals one.
    Integer = 1,
    /// An `f64`, for any other number that equals one or prints like one.
    Float = 2,
    /// The digits of any other decimal.
    Decimal = 3,
    /// UTF-8.
    Text = 4,
    Binary = 5,
    Uuid = 6,
    /// The prefix length in a byte, then the 4 or 16 bytes of the address.
    Inet = 7,
    Boolean = 8,
    /// An `i128` of microseconds since 2000-01-01. The infinities are the ends of `i64`.
    Instant = 9,
    /// An `i64` of microseconds.
    TimeOfDay = 10,
    /// An `i64` of microseconds, then an `i32` of seconds west of UTC.
    ZonedTimeOfDay = 11,
    /// An `i128` of microseconds, with months of 30 days, which is how SQL compares intervals.
    Interval = 12,
    /// The entries of the row's fields, as `write_entry` writes them.
    Row = 13,
    /// A NULL field of a row.
    Null = 14,
}

#[derive(Clone, Copy)]
pub struct Key<'a>(pub Class, pub &'a [u8]);

impl Key<'_> {
    #[inline]
    pub fn hash(self) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(self.1, self.0 as u64)
    }

    /// Appends the key as an entry: its class, its length in groups of 7 bits, and its bytes.
    /// An integer leaves off its high zero bytes.
    #[inline]
    pub fn write_entry<A: Allocator>(self, out: &mut VecIn<u8, A>) {
        let Self(class, mut bytes) = self;
        if let Class::Integer = class {
            bytes = &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
        }
        out.push(class as u8);
        let mut length = bytes.len();
        while length >= 0x80 {
            out.push(length as u8 | 0x80);
            length >>= 7;
        }
        out.push(length as u8);
        out.extend_from_slice(bytes);
    }
}

/// Returns the entry at the start of `bytes`, or `None` if it is malformed.
#[inline]
pub(crate) fn first_entry(bytes: &[u8]) -> Option<&[u8]> {
    let (class, rest) = bytes.split_first()?;
    let groups = rest.iter().take(5).position(|&group| group < 0x80)? + 1;
    let length =
        rest[..groups].iter().rfold(0, |length, &group| length << 7 | usize::from(group & 0x7f));
    bytes
        .get(..1 + groups + length)
        .filter(|_| (Class::Integer as u8..=Class::Row as u8).contains(class))
}

#[inline]
pub fn integer<R>(value: i64, with: impl FnOnce(Key<'_>) -> R) -> R {
    with(Key(Class::Integer, &value.to_le_bytes()))
}

#[inline]
pub fn float<R>(value: f64, with: impl FnOnce(Key<'_>) -> R) -> R {
    const INTEGERS: std::ops::Range<f64> = i64::MIN as f64..i64::MAX as f64;
    const NAN_BITS: u64 = 0x7ff8 << 48;
    if INTEGERS.contains(&value) && value as i64 as f64 == value {
        return integer(value as i64, with);
    }
    with(Key(Class::Float, &if value.is_nan() { NAN_BITS } else { value.to_bits() }.to_le_bytes()))
}

/// Makes the key of a decimal that has no exponent and no trailing zeros, or is `NaN`, `Infinity` or `-Infinity`.
pub fn decimal<R>(digits: &str, with: impl FnOnce(Key<'_>) -> R) -> R {
    if let Ok(value) = digits.parse() {
        return integer(value, with);
    }
    let is_word = !digits.ends_with(|last: char| last.is_ascii_digit());
    // A decimal just below `i64::MIN` can round to that float, and must not get the key of that integer.
    match digits.parse::<f64>() {
        Ok(value) if is_word || value != i64::MIN as f64 && value.to_string() == digits => {
            float(value, with)
        }
        _ => with(Key(Class::Decimal, digits.as_bytes())),
    }
}

impl Key<'_> {
    /// Its class and its bytes, as `write_entry` gives them.
    pub fn entry(self) -> Vec<u8> {
        let mut entry = allocator_api2::vec::Vec::new();
        self.write_entry(&mut entry);
        entry[..].to_vec()
    }
}
