//! Split anywhere and merged in any order, the exact families give the direct answer.

use allocator_api2::alloc::Global;
use fastrand::Rng;
use std::collections::HashSet;
use strata_states::key::{Class, Key};
use strata_states::moments::{Average, Stats};
use strata_states::ohlc::Ohlc;
use strata_states::uniq_exact::{MOST_BYTES, UniqExact};
use strata_states::{Error, State, key};

/// The state of `rows`, by way of a random tree of stored states.
fn through_a_tree<S: State<Global>, Row: Clone>(
    rng: &mut Rng,
    rows: &[Row],
    add: impl Fn(&mut S, &Row),
) -> S {
    let mut rows = rows.to_vec();
    rng.shuffle(&mut rows);
    let leaf = |part: &[Row]| {
        let mut state = S::empty(Global);
        part.iter().for_each(|row| add(&mut state, row));
        state.store()
    };
    let mut stored: Vec<Vec<u8>> = rows.chunks(rng.usize(1..=rows.len())).map(leaf).collect();
    loop {
        rng.shuffle(&mut stored);
        let mut merged = S::empty(Global);
        stored
            .drain(..rng.usize(2..6).min(stored.len()))
            .for_each(|part| merged.merge(&part).unwrap());
        if stored.is_empty() {
            return merged;
        }
        stored.push(merged.store());
    }
}

#[test]
fn moments_are_accurate_on_large_close_values() {
    let mut rng = Rng::with_seed(8);
    for base in [0, 1_000_000_000, 4_000_000_000_000_000_i64] {
        for _ in 0..100 {
            let offsets: Vec<i64> = (0..rng.usize(2..300)).map(|_| rng.i64(-50..50)).collect();
            let (count, sum, squares) = (
                offsets.len() as i64,
                offsets.iter().sum::<i64>(),
                offsets.iter().map(|x| x * x).sum::<i64>(),
            );
            let (mean, variance) = (
                base as f64 + sum as f64 / count as f64,
                (count * squares - sum * sum) as f64 / (count * (count - 1)) as f64,
            );

            let stats = through_a_tree(&mut rng, &offsets, |state: &mut Stats, offset| {
                state.add((base + offset) as f64).unwrap()
            });
            assert!((stats.variance(1).unwrap() - variance).abs() <= 1e-12 * variance);
            let average = through_a_tree(&mut rng, &offsets, |state: &mut Average, offset| {
                state.add((base + offset) as f64).unwrap()
            });
            for found in [stats.mean(), average.value()] {
                assert!((found.unwrap() - mean).abs() <= 1e-13 + 3e-16 * mean.abs());
            }
        }
    }
}

#[test]
fn a_mean_survives_cancellation() {
    let average = through_a_tree(
        &mut Rng::with_seed(9),
        &[1e300, 1.0, -1e300, 2.0],
        |state: &mut Average, &x| state.add(x).unwrap(),
    );
    assert_eq!(average.value(), Some(0.75));
}

#[test]
fn candles_do_not_depend_on_the_order_of_ties() {
    let mut rng = Rng::with_seed(10);
    for _ in 0..300 {
        let trades: Vec<(i64, i32, i32)> =
            (0..rng.usize(1..40)).map(|_| (rng.i64(0..4), rng.i32(1..50), rng.i32(1..9))).collect();
        let add = |state: &mut Ohlc, &(time, price, volume): &(i64, i32, i32)| {
            state.add(time, price.into(), Some(volume.into()), None).unwrap()
        };
        let candle = through_a_tree(&mut rng, &trades, add).candle().unwrap();
        let prices = || trades.iter().map(|trade| trade.1);
        let expected = [
            trades.iter().min().unwrap().1,
            prices().max().unwrap(),
            prices().min().unwrap(),
            trades.iter().max().unwrap().1,
        ];
        assert_eq!([candle.open, candle.high, candle.low, candle.close], expected.map(f64::from));
        let (volume, turnover) = trades.iter().fold((0, 0), |(volume, turnover), trade| {
            (volume + trade.2, turnover + trade.1 * trade.2)
        });
        assert_eq!(
            (candle.volume, candle.vwap),
            (Some(volume.into()), Some(f64::from(turnover) / f64::from(volume)))
        );
    }
}

#[test]
fn equal_sets_have_equal_bytes() {
    let mut rng = Rng::with_seed(11);
    for _ in 0..100 {
        let values: Vec<(bool, i64)> =
            (0..rng.usize(1..600)).map(|_| (rng.bool(), rng.i64(-20..300))).collect();
        let add = |state: &mut UniqExact<_>, &(is_text, value): &(bool, i64)| match is_text {
            true => state.add(Key(Class::Text, &vec![0; (value + 20) as usize])).unwrap(),
            false => key::integer(value, |key| state.add(key)).unwrap(),
        };
        let [one, other] = [(); 2].map(|()| through_a_tree(&mut rng, &values, add));
        assert_eq!(one.count() as usize, values.iter().collect::<HashSet<_>>().len());
        assert_eq!(one.store(), other.store());
    }
}

#[test]
fn an_exact_set_has_a_limit() {
    let mut set = UniqExact::empty(Global);
    let mut add = |byte| set.add(Key(Class::Binary, &vec![byte; MOST_BYTES / 2]));
    assert_eq!([add(0), add(1)], [Ok(()), Err(Error::TooLarge(strata_states::Kind::UniqExact))]);
}

#[test]
fn moments_made_from_totals_go_on_as_if_from_rows() {
    let mut average = Average::of(3, 12.0).unwrap();
    average.add(0.0).unwrap();
    assert_eq!(average.value(), Some(3.0));
    assert!(Average::of(0, 0.0).is_none());

    let (mut made, mut direct) = (Stats::of(2, [2.0, 0.0], 1.0).unwrap(), Stats::empty(Global));
    made.add(8.0).unwrap();
    [1.0, 3.0, 8.0].into_iter().for_each(|value| direct.add(value).unwrap());
    assert_eq!(made.variance(1), direct.variance(1));
    assert!(Stats::of(0, [0.0, 0.0], 0.0).is_none() && Stats::of(2, [0.0, 0.0], -1.0).is_none());
}
