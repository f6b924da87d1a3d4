//! The `quantile` digest against sorted values.

use allocator_api2::alloc::Global;
use strata_states::State;
use strata_states::quantile::{Quantile, rank_error};

fn stored(values: &[f64]) -> Vec<u8> {
    let mut state = Quantile::empty(Global);
    state.limit_compression(100).unwrap();
    values.iter().for_each(|&value| state.add(value));
    state.store()
}

fn merged(states: &[Vec<u8>]) -> Vec<u8> {
    let mut state = Quantile::load(&states[0], Global).unwrap();
    states[1..].iter().for_each(|other| state.merge(other).unwrap());
    state.store()
}

fn quantile(stored: &[u8], fraction: f64) -> f64 {
    Quantile::load(stored, Global).unwrap().digest().quantile(fraction).unwrap().unwrap()
}

fn percentile_cont(sorted: &[f64], fraction: f64) -> f64 {
    let position = fraction * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + position.fract() * (above - below)
}

fn log_normal(rng: &mut fastrand::Rng) -> f64 {
    let radius = (-2.0 * (1.0 - rng.f64()).ln()).sqrt();
    (3.0 + radius * (std::f64::consts::TAU * rng.f64()).cos()).exp()
}

#[test]
fn few_distinct_values_are_exact_after_any_split() {
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..200 {
        let choices: Vec<f64> = (0..rng.usize(1..=100)).map(|_| log_normal(&mut rng)).collect();
        let count = 1 << rng.u32(0..14);
        let mut values: Vec<f64> = (0..count).map(|_| *rng.choice(&choices).unwrap()).collect();
        let parts: Vec<_> = values.chunks(rng.usize(1..=count)).map(stored).collect();
        let whole = merged(&parts);
        assert_eq!(whole, stored(&values));
        values.sort_by(f64::total_cmp);
        for fraction in [0.0, rng.f64(), 0.5, 1.0] {
            assert_eq!(quantile(&whole, fraction), percentile_cont(&values, fraction));
        }
    }
}

#[test]
fn tails_survive_minute_hour_and_day_merges() {
    for (seed, per_minute) in [(1, 100), (2, 100), (3, 150), (4, 700)] {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut values: Vec<f64> = (0..1_440 * per_minute).map(|_| log_normal(&mut rng)).collect();
        let minutes: Vec<_> = values.chunks(per_minute).map(stored).collect();
        let hours: Vec<_> = minutes.chunks(60).map(merged).collect();
        let day = merged(&hours);
        values.sort_by(f64::total_cmp);
        for (fraction, allowed) in [(0.5, 0.01), (0.99, 0.01), (0.999, 0.02)] {
            let error = quantile(&day, fraction) / percentile_cont(&values, fraction) - 1.0;
            assert!(error.abs() < allowed, "{error} at {fraction}, {per_minute} a minute");
        }
    }
}

#[test]
fn quantiles_rise_from_the_minimum_to_the_maximum() {
    let mut rng = fastrand::Rng::with_seed(5);
    let shapes: [fn(&mut fastrand::Rng) -> f64; 4] = [
        log_normal,
        |rng| if rng.u8(..10) == 0 { rng.f64() } else { 0.0 },
        |rng| (rng.f64() * 2.0 - 1.0) * f64::MAX,
        |rng| 1e15 + f64::from(rng.u16(..400)) / 8.0,
    ];
    for shape in shapes {
        for count in [101, 500, 60_000] {
            let values: Vec<f64> = (0..count).map(|_| shape(&mut rng)).collect();
            let whole = merged(&values.chunks(130).map(stored).collect::<Vec<_>>());
            let curve: Vec<f64> =
                (0..=1_000).map(|step| quantile(&whole, f64::from(step) / 1_000.0)).collect();
            assert!(curve.is_sorted());
            assert_eq!(curve[0], values.iter().copied().fold(f64::MAX, f64::min));
            assert_eq!(curve[1_000], values.iter().copied().fold(f64::MIN, f64::max));
        }
    }
}

#[test]
fn infinities_count_and_nan_does_not() {
    let mut values: Vec<f64> = (1..=999).map(f64::from).collect();
    values.extend([f64::NEG_INFINITY, f64::INFINITY, f64::NAN].repeat(100));
    let state = stored(&values);
    assert_eq!(quantile(&state, 0.05), f64::NEG_INFINITY);
    assert!((quantile(&state, 0.5) - 500.0).abs() < 1.0);
    assert_eq!(quantile(&state, 0.95), f64::INFINITY);
}

/// Orders that send whole batches to one centroid, which must then decline them.
#[test]
fn drifting_input_is_ranked_as_well_as_the_crate_ranks_it() {
    let shapes: [fn(f64, f64) -> f64; 4] = [
        |time, _| time,
        |time, noise| noise / 100.0 - time,
        |time, noise| if time < 0.5 { noise - 0.5 } else { 0.25 + noise / 1e6 },
        |time, noise| (time * 20.0).floor() + noise,
    ];
    let mut rng = fastrand::Rng::with_seed(6);
    for (number, shape) in shapes.into_iter().enumerate() {
        let mut values: Vec<f64> =
            (0..200_000).map(|row| shape(f64::from(row) / 2e5, rng.f64())).collect();
        let oracle: tdigest::TDigest = values.iter().copied().collect();
        let states = [stored(&values), merged(&values.chunks(500).map(stored).collect::<Vec<_>>())];
        values.sort_by(f64::total_cmp);
        for fraction in [0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999] {
            let miss = |value: f64| {
                (values.partition_point(|&other| other < value) as f64 / 2e5 - fraction).abs()
            };
            let allowed = miss(oracle.estimate_quantile(fraction).unwrap()) + rank_error(fraction);
            assert!(
                states.iter().all(|state| miss(quantile(state, fraction)) <= allowed),
                "shape {number} at {fraction}"
            );
        }
    }
}
