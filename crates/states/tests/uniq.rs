//! The `uniq` sketch against true counts and against the `hyperloglogplus` crate.

use allocator_api2::alloc::Global;
use hyperloglogplus::{HyperLogLog, HyperLogLogPlus};
use std::hash::{BuildHasherDefault, Hasher};
use strata_states::State;
use strata_states::key;
use strata_states::uniq::Uniq;

fn hash(value: i64) -> u64 {
    key::integer(value, |key| key.hash())
}

fn sketch(precision: i32, values: impl IntoIterator<Item = i64>) -> Uniq<Global> {
    let mut sketch = Uniq::empty(Global);
    sketch.limit_precision(precision).unwrap();
    values.into_iter().for_each(|value| sketch.add(hash(value)));
    sketch
}

#[test]
fn estimates_stay_within_four_standard_errors() {
    for precision in [8, 11, 14, 16, 18] {
        let allowed = 4.0 * 1.04 / f64::from(1 << precision).sqrt();
        let mut sketch = sketch(precision, []);
        let mut next_check = 1;
        for count in 1..=1_500_000 {
            sketch.add(hash(count));
            if count == next_check {
                let error = (sketch.estimate() - count).abs();
                assert!(error as f64 <= allowed * count as f64, "{count} at precision {precision}");
                assert!(count > 500 || error == 0, "{count} at precision {precision}");
                next_check += 1 + count / 10;
            }
        }
    }
}

/// With so few registers the error is skewed, and single sketches do stray past four.
#[test]
fn tiny_precisions_have_their_standard_error() {
    for precision in 4..8 {
        let errors = (0..400).map(|stream| {
            sketch(precision, stream * 1_000..(stream + 1) * 1_000).estimate() as f64 / 1e3 - 1.0
        });
        let measured = (errors.map(|error| error * error).sum::<f64>() / 400.0).sqrt();
        assert!(measured < 1.2 * 1.04 / f64::from(1 << precision).sqrt(), "{measured}");
    }
}

#[test]
fn any_split_merges_to_the_direct_sketch_of_the_lowest_precision() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..200 {
        let scale = 1 << rng.u32(2..14);
        let parts: Vec<(i32, Vec<i64>)> = (0..rng.usize(1..6))
            .map(|_| {
                let precision = if rng.bool() { 14 } else { rng.i32(4..=18) };
                (precision, (0..rng.i64(0..scale)).map(|_| rng.i64(0..4 * scale)).collect())
            })
            .collect();
        let lowest = parts.iter().map(|(precision, _)| *precision).min().unwrap();
        let direct = sketch(lowest, parts.iter().flat_map(|(_, values)| values.clone()));
        let mut stored: Vec<_> = parts
            .into_iter()
            .map(|(precision, values)| sketch(precision, values).store())
            .collect();
        while stored.len() > 1 {
            rng.shuffle(&mut stored);
            let mut merged = Uniq::load(&stored.pop().unwrap(), Global).unwrap();
            merged.merge(&stored.pop().unwrap()).unwrap();
            stored.push(merged.store());
        }
        assert_eq!(stored[0], direct.store());
    }
}

#[derive(Default)]
struct AlreadyHashed(u64);

impl Hasher for AlreadyHashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = u64::from_ne_bytes(bytes.try_into().unwrap());
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[test]
fn registers_give_the_estimate_of_the_crate() {
    for (precision, count) in [(10, 3_000), (14, 20_000), (14, 300_000)] {
        let hasher = BuildHasherDefault::<AlreadyHashed>::default();
        let mut oracle = HyperLogLogPlus::<u64, _>::new(precision, hasher).unwrap();
        (0..count).for_each(|value| oracle.insert(&hash(value)));
        assert_eq!(sketch(precision.into(), 0..count).estimate(), oracle.count().round() as i64);
    }
}

#[test]
fn equal_numbers_hash_alike() {
    let (float, decimal) = (
        |value| key::float(value, |key| key.hash()),
        |digits: &str| key::decimal(digits, |key| key.hash()),
    );
    assert_eq!(float(-0.0), hash(0));
    assert_eq!(decimal("42"), float(42.0));
    assert_eq!(decimal("0.1"), float(0.1));
    assert_eq!(decimal("-Infinity"), float(f64::NEG_INFINITY));
    assert_eq!(decimal("NaN"), float(-f64::NAN));
    assert_ne!(decimal("0.10000000000000000001"), decimal("0.1"));
    assert_ne!(decimal(&"9".repeat(400)), float(f64::INFINITY));
}
