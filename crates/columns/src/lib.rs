//! One column of a compressed segment: 64-bit words, any of which may be NULL.
//!
//! docs/formats.md gives the bytes.

use pco::ChunkConfig;
use pco::data_types::Number;
use pco::standalone::{simple_compress, simple_decompress_into};

const VERSION: u8 = 1;

/// What the words stand for, which the codec can make use of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Integer = 0,
    /// The bits of an `f32`, as an `i32` that is widened.
    Float = 1,
    /// The bits of an `f64`.
    Double = 2,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Damaged;

fn compress<T: Number>(numbers: impl Iterator<Item = T>) -> Vec<u8> {
    simple_compress(&numbers.collect::<Vec<_>>(), &ChunkConfig::default())
        .expect("the configuration is valid")
}

fn decompress<T: Number>(bytes: &[u8], count: usize) -> Result<Vec<T>, Damaged> {
    let mut numbers = vec![T::default(); count];
    let progress = simple_decompress_into(bytes, &mut numbers).map_err(|_| Damaged)?;
    if progress.finished && progress.n_processed == count { Ok(numbers) } else { Err(Damaged) }
}

pub fn encode(kind: Kind, words: &[Option<i64>]) -> Vec<u8> {
    let presence = match words.contains(&None) {
        true => compress(words.iter().map(|word| u16::from(word.is_some()))),
        false => Vec::new(),
    };
    let present = words.iter().flatten().copied();
    let values = match kind {
        Kind::Integer => compress(present),
        Kind::Float => compress(present.map(|word| f32::from_bits(word as u32))),
        Kind::Double => compress(present.map(|word| f64::from_bits(word as u64))),
    };
    [&[VERSION, kind as u8], &(presence.len() as u32).to_le_bytes()[..], &presence, &values]
        .concat()
}

/// The words, with 0 for NULL, and which are NULL. That list is empty if none is.
pub fn decode(kind: Kind, bytes: &[u8], count: usize) -> Result<(Vec<i64>, Vec<bool>), Damaged> {
    let rest = bytes.strip_prefix(&[VERSION, kind as u8]).ok_or(Damaged)?;
    let (length, rest) = rest.split_first_chunk().ok_or(Damaged)?;
    let (presence, values) =
        rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or(Damaged)?;
    let words = |count: usize| -> Result<Vec<i64>, Damaged> {
        Ok(match kind {
            Kind::Integer => decompress(values, count)?,
            Kind::Float => decompress(values, count)?
                .into_iter()
                .map(|number: f32| (number.to_bits() as i32).into())
                .collect(),
            Kind::Double => decompress(values, count)?
                .into_iter()
                .map(|number: f64| number.to_bits() as i64)
                .collect(),
        })
    };
    if presence.is_empty() {
        return Ok((words(count)?, Vec::new()));
    }
    let nulls: Vec<bool> =
        decompress(presence, count)?.into_iter().map(|flag: u16| flag == 0).collect();
    let mut present = words(nulls.iter().filter(|&&is_null| !is_null).count())?.into_iter();
    Ok((
        nulls
            .iter()
            .map(|&is_null| if is_null { 0 } else { present.next().unwrap_or(0) })
            .collect(),
        nulls,
    ))
}
