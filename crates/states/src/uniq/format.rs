//! The stored form of a `uniq` sketch.

use super::{Code, PRECISIONS, PREFIX_BITS, RANK_BITS, most_codes};
use crate::envelope::Bytes;
use crate::{Kind, Result};
use serde::{Deserialize, Serialize};

const KIND: Kind = Kind::Uniq;
const NIBBLE: u8 = 15;

#[derive(Serialize, Deserialize)]
pub(super) struct Stored<'a> {
    pub precision: u8,
    #[serde(borrow)]
    pub body: Body<'a>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Body<'a> {
    Codes(#[serde(borrow)] Bytes<'a>),
    Registers(Packed<'a>),
}

/// Registers stored in four bits each, as offsets from the lowest. The few that do not fit are in `overflows`.
#[derive(Serialize, Deserialize)]
pub(super) struct Packed<'a> {
    base: u8,
    /// The first half of the registers is in the low nibbles, so both halves unpack in order.
    #[serde(borrow)]
    nibbles: Bytes<'a>,
    /// Words of `index << 8 | rank`.
    overflows: Bytes<'a>,
}

pub(super) fn words(bytes: Bytes<'_>) -> impl ExactSizeIterator<Item = u32> + Clone {
    bytes.0.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word))
}

impl<'a> Stored<'a> {
    pub fn read(stored: &'a [u8]) -> Result<Self> {
        let sketch: Self = KIND.open(stored)?;
        let precision = sketch.precision;
        KIND.require(PRECISIONS.contains(&precision.into()), "its precision is out of range")?;
        match &sketch.body {
            Body::Codes(codes) => check_codes(*codes, precision)?,
            Body::Registers(packed) => packed.check(precision)?,
        }
        Ok(sketch)
    }
}

fn check_codes(bytes: Bytes<'_>, precision: u8) -> Result<()> {
    let fits = bytes.0.len().is_multiple_of(4) && bytes.0.len() / 4 <= most_codes(precision);
    KIND.require(fits, "its list has the wrong length")
}

/// Checks the ranks of the codes on input. A merge skips this second pass, since it is safe with any rank.
pub(super) fn check_ranks(stored: &[u8]) -> Result<()> {
    let Body::Codes(codes) = Stored::read(stored)?.body else { return Ok(()) };
    let is_ranked = |code: Code| (1..=64 - PREFIX_BITS + 1).contains(&(code % (1 << RANK_BITS)));
    KIND.require(words(codes).all(is_ranked), "a rank is out of range")
}

impl Packed<'_> {
    fn check(&self, precision: u8) -> Result<()> {
        let count = 1 << precision;
        let fits = self.nibbles.0.len() == count / 2 && self.overflows.0.len().is_multiple_of(4);
        KIND.require(fits, "its registers have the wrong length")?;
        let highest = 64 - precision + 1;
        let in_range = match highest.checked_sub(self.base) {
            Some(room) if room >= NIBBLE => true,
            Some(room) => self.nibbles.0.iter().all(|&two| (two & NIBBLE).max(two >> 4) <= room),
            None => false,
        };
        let listed = |word: u32| ((word >> 8) as usize) < count && word as u8 <= highest;
        KIND.require(in_range && words(self.overflows).all(listed), "a rank is out of range")
    }

    /// Raises each of `registers`, which have the same precision, to its stored rank.
    pub fn raise(&self, registers: &mut [u8]) {
        let (low, high) = registers.split_at_mut(self.nibbles.0.len());
        let (base, nibbles) = (self.base, self.nibbles.0);
        // The loop is compiled for each SIMD width, and the one that the processor supports is chosen at run time.
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for ((low, high), &two) in low.iter_mut().zip(high).zip(nibbles) {
                    *low = (*low).max(base + (two & NIBBLE));
                    *high = (*high).max(base + (two >> 4));
                }
            },
        );
        for word in words(self.overflows) {
            let register = &mut registers[(word >> 8) as usize];
            *register = (*register).max(word as u8);
        }
    }
}

pub(super) fn write_codes(precision: u8, codes: &[Code]) -> Vec<u8> {
    let bytes: Vec<u8> = codes.iter().flat_map(|code| code.to_le_bytes()).collect();
    KIND.seal(&Stored { precision, body: Body::Codes(Bytes(&bytes)) })
}

pub(super) fn write_registers(precision: u8, registers: &[u8]) -> Vec<u8> {
    let base = registers.iter().copied().fold(u8::MAX, u8::min);
    let nibble = |rank: u8| (rank - base).min(NIBBLE);
    let (low, high) = registers.split_at(registers.len() / 2);
    let nibbles: Vec<u8> =
        low.iter().zip(high).map(|(&low, &high)| nibble(low) | nibble(high) << 4).collect();
    let overflows: Vec<u8> = (0u32..)
        .zip(registers)
        .filter(|&(_, &rank)| rank - base > NIBBLE)
        .flat_map(|(index, &rank)| (index << 8 | u32::from(rank)).to_le_bytes())
        .collect();
    let packed = Packed { base, nibbles: Bytes(&nibbles), overflows: Bytes(&overflows) };
    KIND.seal(&Stored { precision, body: Body::Registers(packed) })
}
