//! Estimating a distinct count from a sketch.

use super::PREFIX_BITS;
use hyperloglogplus::{HyperLogLog, HyperLogLogPlus};
use serde::{Deserialize, Serialize};
use std::hash::{BuildHasher, DefaultHasher};

/// Linear counting, which corrects for the few values whose hash prefixes collide.
pub(super) fn from_prefixes(prefixes: usize) -> i64 {
    let slots = f64::from(1 << PREFIX_BITS);
    (-slots * (-(prefixes as f64) / slots).ln_1p()).round() as i64
}

/// The bias-corrected HyperLogLog++ estimate.
pub(super) fn from_registers(registers: &[u8]) -> i64 {
    let layout = Layout {
        precision: registers.len().trailing_zeros() as u8,
        counts: (registers.len(), 0, 0),
        unsorted: Vec::new(),
        sparse: (0, 0, Vec::new()),
        registers: Some(Registers {
            words: registers
                .chunks(5)
                .map(|five| five.iter().rfold(0, |word, &rank| word << 6 | u32::from(rank)))
                .collect(),
            count: registers.len(),
            zeros: registers.iter().filter(|&&rank| rank == 0).count(),
        }),
    };
    let config = bincode::config::legacy();
    let bytes = bincode::serde::encode_to_vec(&layout, config).expect("the layout is plain data");
    let (mut sketch, _): (HyperLogLogPlus<u64, NoHashing>, _) =
        bincode::serde::decode_from_slice(&bytes, config)
            .expect("the layout is the pinned crate's");
    sketch.count().round() as i64
}

/// The serialized layout of `HyperLogLogPlus`. Deserializing is the only way to give it our registers.
#[derive(Serialize)]
struct Layout {
    precision: u8,
    counts: (usize, usize, usize),
    unsorted: Vec<u32>,
    sparse: (usize, u32, Vec<u8>),
    registers: Option<Registers>,
}

#[derive(Serialize)]
struct Registers {
    words: Vec<u32>,
    count: usize,
    zeros: usize,
}

/// The crate's type asks for a hasher, though nothing is inserted.
#[derive(Deserialize)]
struct NoHashing;

impl BuildHasher for NoHashing {
    type Hasher = DefaultHasher;

    fn build_hasher(&self) -> DefaultHasher {
        DefaultHasher::new()
    }
}
