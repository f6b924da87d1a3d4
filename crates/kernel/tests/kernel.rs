//! The kernel against plain maps. The server tests compare it with PostgreSQL's own aggregates.

use allocator_api2::alloc::Global;
use std::collections::HashMap;
use strata_kernel::{
    Column, Decimal, Groups, Key, Number, Operation, Overflow, SKIP, States, Totals,
};

#[test]
fn each_key_has_one_group_and_reads_back() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut groups, mut known, mut key) = (Groups::new(Global), HashMap::new(), Key::default());
    for _ in 0..50_000 {
        let mut bytes = || {
            (random.u8(..9) > 0)
                .then(|| Vec::from_iter((0..random.usize(..11)).map(|_| random.u8(..5) / 4)))
        };
        let row = (bytes(), bytes(), (random.u8(..9) > 0).then(|| random.i64(-1..2)));
        key.clear();
        for bytes in [&row.0, &row.1] {
            match bytes {
                Some(bytes) => key.push_bytes(bytes),
                None => key.push_null(),
            }
        }
        match row.2 {
            Some(word) => key.push_word(word),
            None => key.push_null(),
        }
        assert_eq!(groups.find(&key, false), known.get(&row).copied());
        let next = known.len() as u32;
        assert_eq!(groups.find(&key, true), Some(*known.entry(row).or_insert(next)));
    }
    assert!(groups.count() == known.len() && known.len() > 10_000);
    for (row, group) in known {
        let mut reader = groups.keys(group);
        let mut bytes = || reader.bytes(&mut Vec::new()).map(<[u8]>::to_vec);
        assert_eq!((bytes(), bytes(), reader.word()), row);
    }
}

fn of_doubles(operation: Operation, values: &[f64]) -> Result<u64, Overflow> {
    let (words, nulls) =
        (Vec::from_iter(values.iter().map(|it| it.to_bits() as i64)), vec![false; values.len()]);
    let mut states = States::new(operation, Global);
    states.update(1, &vec![0; values.len()], Column { words: &words, nulls: &nulls })?;
    Ok(states.get(0).unwrap() as u64)
}

#[test]
fn floats_have_postgresqls_order_and_errors() {
    let [sum, min, max] =
        [Operation::Sum, Operation::Min, Operation::Max].map(|it| it(Number::Double));
    assert_eq!(of_doubles(sum, &[-0.0, -0.0]), Ok((-0.0f64).to_bits()));
    assert_eq!(of_doubles(sum, &[f64::MAX, f64::MAX]), Err(Overflow));
    assert_eq!(of_doubles(sum, &[f64::INFINITY, f64::MAX]), Ok(f64::INFINITY.to_bits()));
    assert_eq!(of_doubles(min, &[f64::NAN, 0.0, -0.0, f64::NAN]), Ok((-0.0f64).to_bits()));
    assert_eq!(of_doubles(max, &[f64::NAN, f64::INFINITY]), Ok(f64::NAN.to_bits()));
}

#[test]
fn a_total_leaves_the_rows_that_it_cannot_hold() {
    let numeric = |parts: &[u16]| Vec::from_iter(parts.iter().flat_map(|part| part.to_ne_bytes()));
    // 1.50, NaN, 10^36 in the long form, and -0.00007.
    let rows = [&[0x8100, 1, 5000][..], &[0xc000], &[0, 9, 1], &[0xa2fe, 7000]].map(numeric);
    let (mut totals, mut groups) = (Totals::new(Global), [0; 4]);
    totals.update(2, &mut groups, &[false; 4], |row| Decimal::of_numeric(&rows[row]));
    assert_eq!(groups, [SKIP, 0, 0, SKIP]);
    // 1.49993
    assert_eq!(totals.get(0).unwrap().to_numeric(), numeric(&[0x8280, 1, 4999, 3000]));
    assert_eq!(totals.get(1), None);
}

#[test]
fn a_run_gives_what_its_rows_give_one_by_one() {
    let mut random = fastrand::Rng::with_seed(2);
    let doubles = [
        0.0,
        -0.0,
        1.5,
        -1.5,
        0.1,
        1e308,
        -1e308,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
        -f64::NAN,
    ];
    let integers = [0, 1, -1, 1 << 58, -(1 << 58), i64::MAX, i64::MIN];
    for _ in 0..20_000 {
        let (number, pool) = match random.bool() {
            true => (Number::Double, doubles.map(|it| it.to_bits() as i64).to_vec()),
            false => (Number::Integer, integers.to_vec()),
        };
        let pool = random.choose_multiple(pool, 3);
        let words = Vec::from_iter((0..random.usize(1..70)).map(|_| pool[random.usize(..3)]));
        let keys = Vec::from_iter((0..words.len() as i64).map(|row| row / 20 % 2));
        let (nulls, groups) =
            (vec![false; words.len()], Vec::from_iter(keys.iter().map(|&it| it as u32)));
        let mut ends = Vec::new();
        strata_kernel::run_ends(
            [Column { words: &keys, nulls: &nulls }].into_iter(),
            &mut Vec::new(),
            &mut ends,
        );
        let runs = Vec::from_iter(
            [0].iter().chain(&ends).zip(&ends).map(|(&start, &end)| (groups[start], start..end)),
        );
        assert_eq!(runs.len(), words.len().div_ceil(20));
        for operation in [
            Operation::Count,
            Operation::Sum(number),
            Operation::Min(number),
            Operation::Max(number),
        ] {
            let (mut by_row, mut by_run) =
                (States::new(operation, Global), States::new(operation, Global));
            let expected = by_row
                .update(2, &groups, Column { words: &words, nulls: &nulls })
                .map(|()| [by_row.get(0), by_row.get(1)]);
            let found =
                by_run.update_runs(2, &runs, &words).map(|()| [by_run.get(0), by_run.get(1)]);
            assert_eq!(found, expected, "{operation:?} of {words:?}");
        }
    }
}
