//! Exact numbers of up to about 38 digits, read from and written as the bytes of PostgreSQL's `numeric`.
//!
//! Those are a header, and then digits in base 10,000. `pg_upgrade` keeps them, so every version has the same.

const BASE: i128 = 10_000;
const MOST_SCALE: u16 = 36;

/// The header's two highest bits. With neither or only `LONG_NEGATIVE`, the weight follows in its own two bytes.
const SHORT: u16 = 0x8000;
const LONG_NEGATIVE: u16 = 0x4000;
const SHORT_NEGATIVE: u16 = 0x2000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Decimal {
    /// In units of the last base-10,000 digit that the scale reaches into.
    units: i128,
    /// The decimal digits that are shown after the point.
    scale: u16,
}

impl From<i64> for Decimal {
    #[inline]
    fn from(integer: i64) -> Self {
        Self { units: integer.into(), scale: 0 }
    }
}

#[inline]
fn shifted(units: i128, digits: u32) -> Option<i128> {
    if digits == 0 || units == 0 {
        Some(units)
    } else {
        units.checked_mul(BASE.checked_pow(digits)?)
    }
}

impl Decimal {
    /// How many base-10,000 digits follow the point.
    #[inline]
    fn places(self) -> u32 {
        self.scale.div_ceil(4).into()
    }

    /// `None` for NaN, an infinity, or a number with too many digits.
    #[inline]
    pub fn of_numeric(bytes: &[u8]) -> Option<Self> {
        let mut parts = bytes.as_chunks().0.iter().map(|&part| u16::from_ne_bytes(part));
        let header = parts.next()?;
        let (is_negative, scale, weight) = match header & (SHORT | LONG_NEGATIVE) {
            // The weight is the lowest seven bits, with their sign.
            SHORT => (header & SHORT_NEGATIVE != 0, header >> 7 & 0x3f, (header << 9) as i16 >> 9),
            sign @ (0 | LONG_NEGATIVE) => (sign != 0, header & 0x3fff, parts.next()? as i16),
            _ => return None,
        };
        // Nine digits in base 10,000 cannot overflow.
        (scale <= MOST_SCALE && parts.len() <= 9).then_some(())?;
        let last = i32::from(weight) + 1 - parts.len() as i32;
        let digits = parts.fold(0, |digits, digit| digits * BASE + i128::from(digit));
        let units = shifted(digits, u32::try_from(last + i32::from(scale.div_ceil(4))).ok()?)?;
        Some(Self { units: if is_negative { -units } else { units }, scale })
    }

    /// With the larger scale of the two, as in SQL. `None` if that has too many digits.
    #[inline]
    pub fn plus(self, other: Self) -> Option<Self> {
        let places = self.places().max(other.places());
        let units = |of: Self| shifted(of.units, places - of.places());
        Some(Self {
            units: units(self)?.checked_add(units(other)?)?,
            scale: self.scale.max(other.scale),
        })
    }

    /// In the one form that PostgreSQL would give it: short, and with no zero digit at either end.
    pub fn to_numeric(self) -> Vec<u8> {
        let (mut rest, mut digits, mut count) = (self.units.unsigned_abs(), Vec::new(), 0);
        while rest > 0 {
            let digit = (rest % BASE as u128) as u16;
            digits.extend((digit != 0 || !digits.is_empty()).then_some(digit));
            (rest, count) = (rest / BASE as u128, count + 1);
        }
        let weight = if count == 0 { 0 } else { count - 1 - self.places() as i16 };
        let sign = if self.units < 0 { SHORT_NEGATIVE } else { 0 };
        digits.push(SHORT | sign | self.scale << 7 | weight as u16 & 0x7f);
        digits.into_iter().rev().flat_map(u16::to_ne_bytes).collect()
    }
}
