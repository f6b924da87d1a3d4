//! Runs of rows with the same keys, as sorted input has them. A run is reduced in a loop with no branch, which the
//! compiler vectorises. Each such loop is compiled for every SIMD width, and the processor's is chosen at run time.

use crate::{Column, Group};
use std::ops::Range;

/// Neighbouring rows of one group.
pub type Run = (Group, Range<usize>);

/// Replaces `ends` with the end of each run in which all the `keys` keep their word. There must be a key and a row.
pub fn run_ends<'a>(
    keys: impl Iterator<Item = Column<'a>>,
    differs: &mut Vec<bool>,
    ends: &mut Vec<usize>,
) {
    differs.clear();
    for Column { words, nulls } in keys {
        differs.resize(words.len() - 1, false);
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                differs
                    .iter_mut()
                    .zip(words)
                    .zip(&words[1..])
                    .for_each(|((differs, one), next)| *differs |= one != next);
                differs
                    .iter_mut()
                    .zip(nulls)
                    .zip(&nulls[1..])
                    .for_each(|((differs, one), next)| *differs |= one != next);
            },
        );
    }
    differs.push(true);
    ends.clear();
    ends.extend(differs.iter().zip(1..).filter(|(differs, _)| **differs).map(|(_, end)| end));
}

/// The least and the greatest of the words, once `order` has mapped each.
#[inline]
pub(crate) fn bounds(words: &[i64], order: impl Fn(i64) -> i64) -> (i64, i64) {
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || {
            words
                .iter()
                .map(|&word| order(word))
                .fold((i64::MAX, i64::MIN), |(min, max), word| (min.min(word), max.max(word)))
        },
    )
}

/// `None` unless the words are so small that no order of adding them to `start` overflows.
pub(crate) fn sum(start: i64, words: &[i64]) -> Option<i64> {
    let (sum, bits) = pulp::Arch::new().dispatch(
        #[inline(always)]
        || {
            words.iter().fold((start, 0), |(sum, bits), &word| {
                (sum.wrapping_add(word), bits | word.unsigned_abs())
            })
        },
    );
    let reach = u128::from(bits) * words.len() as u128 + u128::from(start.unsigned_abs());
    (reach <= i64::MAX as u128).then_some(sum)
}

/// Maps the bits of a double to an integer with the same order, and back. NaNs lie past both infinities.
#[inline]
pub(crate) fn in_order(word: i64) -> i64 {
    word ^ ((word >> 63) as u64 >> 1) as i64
}
