//! Distinct counts by HyperLogLog.
//!
//! A sketch is a list of hash prefixes while that is small, and registers afterwards. Its stored
//! form depends only on the set of values, never on how they were split or ordered.

mod estimate;
mod format;

use crate::error::check_parameter;
use crate::{Memory, Result, State};
use allocator_api2::vec::Vec as VecIn;
use format::{Body, Stored};

pub const DEFAULT_PRECISION: i32 = 14;
const PRECISIONS: std::ops::RangeInclusive<i32> = 4..=18;

/// A code is the first 26 bits of a hash, then in 6 bits the rank of the other 38.
type Code = u32;
const PREFIX_BITS: u32 = 26;
const RANK_BITS: u32 = 6;

/// One more than the number of zeros that the first `width` bits of `bits` start with.
#[inline]
fn rank(bits: u64, width: u32) -> u8 {
    (bits.leading_zeros().min(width) + 1) as u8
}

#[inline]
fn code_of(hash: u64) -> Code {
    let prefix = (hash >> (64 - PREFIX_BITS)) as Code;
    prefix << RANK_BITS | Code::from(rank(hash << PREFIX_BITS, 64 - PREFIX_BITS))
}

/// Folds the register at `index`, of a finer sketch with `index_bits` of precision, into `registers`.
#[inline]
fn fold(registers: &mut [u8], index: u32, index_bits: u32, finer_rank: u8) {
    let dropped = index_bits - registers.len().trailing_zeros();
    let dropped_bits = index & ((1 << dropped) - 1);
    let rank = match dropped_bits {
        0 => finer_rank + dropped as u8,
        _ => (dropped - dropped_bits.ilog2()) as u8,
    };
    let register = &mut registers[(index >> dropped) as usize];
    *register = rank.max(*register);
}

/// Like `fold`, for codes. Merging small sketches spends nearly all its time here, so the loop is kept short.
#[inline]
fn fold_codes(registers: &mut [u8], codes: impl Iterator<Item = Code>) {
    pulp::Arch::new().dispatch(
        #[inline(always)]
        move || {
            let (precision, last) = (registers.len().trailing_zeros(), registers.len() - 1);
            let registers = &mut registers[..=last];
            for code in codes {
                let rest = code << precision;
                if rest >> (precision + RANK_BITS) == 0 {
                    std::hint::cold_path();
                    fold(
                        registers,
                        code >> RANK_BITS,
                        PREFIX_BITS,
                        (code % (1 << RANK_BITS)) as u8,
                    );
                } else {
                    let register = &mut registers[(code >> (32 - precision)) as usize & last];
                    *register = (rest.leading_zeros() as u8 + 1).max(*register);
                }
            }
        },
    );
}

fn fold_registers(registers: &mut [u8], finer: &[u8]) {
    for (index, &rank) in finer.iter().enumerate().filter(|&(_, &rank)| rank > 0) {
        fold(registers, index as u32, finer.len().trailing_zeros(), rank);
    }
}

/// The most codes in a stored list: as many as fit in the space of the registers, and at least 512.
fn most_codes(precision: u8) -> usize {
    ((1 << precision) / 8).max(512)
}

/// Sorts codes and keeps the highest of each prefix. Returns how many are left.
fn compact(codes: &mut [Code]) -> usize {
    codes.sort_unstable();
    let mut kept = 0;
    for index in 0..codes.len() {
        let code = codes[index];
        if codes.get(index + 1).is_none_or(|next| next >> RANK_BITS != code >> RANK_BITS) {
            codes[kept] = code;
            kept += 1;
        }
    }
    kept
}

pub struct Uniq<A: Memory> {
    precision: u8,
    contents: Contents<A>,
}

enum Contents<A: Memory> {
    /// Unsorted. Duplicates are removed only when the vector is full.
    Codes(VecIn<Code, A>),
    Registers(VecIn<u8, A>),
}

/// A sketch in the form that depends only on its set of values.
enum Canonical<'a> {
    Codes(Vec<Code>),
    Registers(std::borrow::Cow<'a, [u8]>),
}

impl<A: Memory> Uniq<A> {
    #[inline]
    pub fn add(&mut self, hash: u64) {
        match &mut self.contents {
            Contents::Registers(registers) => {
                let precision = u32::from(self.precision);
                let register = &mut registers[(hash >> (64 - precision)) as usize];
                *register = rank(hash << precision, 64 - precision).max(*register);
            }
            Contents::Codes(_) => self.add_codes(std::iter::once(code_of(hash))),
        }
    }

    /// Lowers the precision to `precision`, if it is higher.
    #[inline]
    pub fn limit_precision(&mut self, precision: i32) -> Result<()> {
        let precision = check_parameter("precision", precision, PRECISIONS)? as u8;
        if precision < self.precision {
            self.precision = precision;
            if let Contents::Registers(finer) = &self.contents {
                let mut registers =
                    allocator_api2::vec![in finer.allocator().clone(); 0; 1 << precision];
                fold_registers(&mut registers, finer);
                self.contents = Contents::Registers(registers);
            }
        }
        Ok(())
    }

    pub fn estimate(&self) -> i64 {
        match self.canonical() {
            Canonical::Codes(codes) => estimate::from_prefixes(codes.len()),
            Canonical::Registers(registers) => estimate::from_registers(&registers),
        }
    }

    #[inline]
    fn add_codes(&mut self, new: impl ExactSizeIterator<Item = Code>) {
        if let Contents::Codes(codes) = &mut self.contents {
            if codes.capacity() - codes.len() >= new.len() {
                return codes.extend(new);
            }
            let kept = compact(codes);
            codes.truncate(kept);
            if kept <= most_codes(self.precision) {
                // Doubling the capacity keeps the amortized cost of sorting low.
                codes.reserve(new.len().max(kept));
                return codes.extend(new);
            }
        }
        fold_codes(self.registers(), new);
    }

    /// Returns the registers, converting the codes to registers first if needed.
    fn registers(&mut self) -> &mut [u8] {
        if let Contents::Codes(codes) = &self.contents {
            let mut registers =
                allocator_api2::vec![in codes.allocator().clone(); 0; 1 << self.precision];
            fold_codes(&mut registers, codes.iter().copied());
            self.contents = Contents::Registers(registers);
        }
        match &mut self.contents {
            Contents::Registers(registers) => registers,
            Contents::Codes(_) => unreachable!("the codes were just converted"),
        }
    }

    fn canonical(&self) -> Canonical<'_> {
        let mut codes = match &self.contents {
            Contents::Registers(registers) => return Canonical::Registers(registers[..].into()),
            Contents::Codes(codes) => codes[..].to_owned(),
        };
        let kept = compact(&mut codes);
        codes.truncate(kept);
        if kept <= most_codes(self.precision) {
            return Canonical::Codes(codes);
        }
        let mut registers = vec![0; 1 << self.precision];
        fold_codes(&mut registers, codes.into_iter());
        Canonical::Registers(registers.into())
    }
}

impl<A: Memory> State<A> for Uniq<A> {
    fn empty(memory: A) -> Self {
        Self {
            precision: *PRECISIONS.end() as u8,
            contents: Contents::Codes(VecIn::new_in(memory)),
        }
    }

    fn load(stored: &[u8], memory: A) -> Result<Self> {
        format::check_ranks(stored)?;
        let mut sketch = Self::empty(memory);
        sketch.merge(stored)?;
        Ok(sketch)
    }

    fn merge(&mut self, stored: &[u8]) -> Result<()> {
        let Stored { precision, body } = Stored::read(stored)?;
        self.limit_precision(precision.into())?;
        match body {
            Body::Codes(codes) => self.add_codes(format::words(codes)),
            Body::Registers(packed) if precision == self.precision => {
                packed.raise(self.registers())
            }
            Body::Registers(packed) => {
                let mut finer = vec![0; 1 << precision];
                packed.raise(&mut finer);
                fold_registers(self.registers(), &finer);
            }
        }
        Ok(())
    }

    fn store(&self) -> Vec<u8> {
        match self.canonical() {
            Canonical::Codes(codes) => format::write_codes(self.precision, &codes),
            Canonical::Registers(registers) => format::write_registers(self.precision, &registers),
        }
    }
}
