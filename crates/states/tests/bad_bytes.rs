//! A seeded fuzzer for every decoder. `STRATA_SEED` and `STRATA_ROUNDS` choose another run.

use allocator_api2::alloc::Global;
use fastrand::Rng;
use strata_states::arg::Extreme;
use strata_states::histogram::Histogram;
use strata_states::key::{self, Class, Key};
use strata_states::moments::{Average, Stats};
use strata_states::ohlc::{Ohlc, TimeType};
use strata_states::quantile::Quantile;
use strata_states::regression::Regression;
use strata_states::series::{Method, Series};
use strata_states::top_k::TopK;
use strata_states::uniq::Uniq;
use strata_states::uniq_exact::UniqExact;
use strata_states::{Bytes, Error, Kind, State, external};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn build<S: State<Global>>(rows: i64, mut add: impl FnMut(&mut S, i64)) -> Vec<u8> {
    let mut state = S::empty(Global);
    (0..rows).for_each(|row| add(&mut state, row));
    state.store()
}

fn series<const IS_COUNTER: bool>(rows: i64, method: Method) -> Vec<u8> {
    let mut state = Series::<_, IS_COUNTER>::empty(Global);
    (0..rows)
        .for_each(|row| state.add((row, (row % 7) as f64), TimeType::Integer, method).unwrap());
    state.finish(1).unwrap()
}

fn valid_states() -> Vec<(Kind, Vec<u8>)> {
    let mut states = Vec::new();
    for rows in [1, 20, 3_000] {
        let float = |row: i64| (row % 700) as f64 / 3.0;
        states.extend([
            (
                Kind::Uniq,
                build(rows, |state: &mut Uniq<_>, row| {
                    state.limit_precision(6).unwrap();
                    state.add(key::integer(row, |key| key.hash()));
                }),
            ),
            (
                Kind::Quantile,
                build(rows, |state: &mut Quantile<_>, row| {
                    state.limit_compression(10).unwrap();
                    state.add(if row == 7 { f64::INFINITY } else { float(row) });
                }),
            ),
            (
                Kind::UniqExact,
                build(rows.min(40), |state: &mut UniqExact<_>, row| {
                    state.add(Key(Class::Text, &vec![b'x'; 5 * row as usize])).unwrap()
                }),
            ),
            (Kind::Avg, build(rows, |state: &mut Average, row| state.add(float(row)).unwrap())),
            (Kind::Stats, build(rows, |state: &mut Stats, row| state.add(float(row)).unwrap())),
            (
                Kind::Ohlc,
                build(rows, |state: &mut Ohlc, row| {
                    state.add(row, float(row), Some(1.0), None).unwrap()
                }),
            ),
            (
                Kind::Histogram,
                build(rows, |state: &mut Histogram<_>, row| {
                    state.add(float(row), (1.0, 99.0), 5).unwrap()
                }),
            ),
            (
                Kind::Regression,
                build(rows, |state: &mut Regression, row| {
                    state.add(float(row), row as f64).unwrap()
                }),
            ),
            (Kind::Counter, series::<true>(rows, Method::Counter)),
            (Kind::TimeAvg, series::<false>(rows, Method::Locf)),
        ]);
    }
    let mut typed = Ohlc::new(Some(TimeType::Timestamp));
    for sequence in [None, Some(4)] {
        typed.add(1, 2.0, None, sequence).unwrap();
        states.push((Kind::Ohlc, State::<Global>::store(&typed)));
    }
    let mut frequent = TopK::of_type("text", Global);
    frequent.limit_k(2).unwrap();
    (0..300_u16).for_each(|row| {
        frequent.add(&(row % 290).to_le_bytes(), || (row % 9 == 0).then(|| vec![1])).unwrap()
    });
    states.push((Kind::TopK, frequent.store()));
    for (kind, value) in [
        (Kind::ArgMin, Some(Bytes(b"x"))),
        (Kind::ArgMax, Some(Bytes(b"x"))),
        (Kind::First, Some(Bytes(b""))),
        (Kind::Last, None),
    ] {
        let extreme = Extreme {
            value_type: "text",
            by_type: "int2",
            collation: "",
            value,
            by: Bytes(&[0, 1]),
        };
        states.push((kind, extreme.store(kind)));
    }
    states
}

fn mutate(rng: &mut Rng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.u8(1..4) {
        // Headers and lengths are at the front.
        let reach = if rng.bool() { bytes.len().min(24) } else { bytes.len() };
        let at = rng.usize(..=reach);
        let end = (at + rng.usize(..9)).min(bytes.len());
        let floats = [f64::NAN, f64::INFINITY, f64::MAX, f64::MIN, -0.0, 1e-310]
            .map(|float| float.to_le_bytes().to_vec());
        let (replaced, with) = match rng.u8(..7) {
            0 => (at..bytes.len(), vec![]),
            1 => (at..end, vec![]),
            2 => (at..end, [vec![253], rng.u64(..).to_le_bytes().to_vec()].concat()),
            3 => (at..(at + 8).min(bytes.len()), rng.choice(floats).unwrap()),
            4 => (at..end, vec![*rng.choice(&[0, 1, 127, 128, 255]).unwrap(); end - at]),
            _ => (at..(at + 1).min(bytes.len()), vec![rng.u8(..)]),
        };
        bytes.splice(replaced, with);
    }
    bytes
}

/// Whatever is accepted must merge with itself and with a good state, into one that is accepted.
fn exercise<S: State<Global>>(kind: Kind, odd: &[u8], good: &[u8]) {
    let mut state = S::load(odd, Global).unwrap();
    match [odd, good].into_iter().try_for_each(|more| state.merge(more)) {
        Ok(()) => drop(
            external::to_text(kind, &state.store())
                .unwrap_or_else(|error| panic!("{error:?} after merging {odd:?}")),
        ),
        Err(
            Error::Damaged { fault: "its time is of another type", .. } | Error::Mismatch { .. },
        ) => {}
        Err(error) => {
            assert!(matches!(error, Error::Overflow(_) | Error::FloatOverflow(_)), "{error:?}")
        }
    }
}

/// A series may overlap the good one, and does overlap itself.
fn exercise_series<const IS_COUNTER: bool>(kind: Kind, odd: &[u8], good: &[u8]) {
    let mut state = Series::<_, IS_COUNTER>::load(odd, Global).unwrap();
    external::to_text(kind, &state.finish(1).unwrap()).unwrap();
    match state.merge(good).and_then(|()| state.finish(1)) {
        Ok(merged) => drop(external::to_text(kind, &merged).unwrap()),
        Err(error) => assert!(!matches!(error, Error::Damaged { .. }), "{error:?}"),
    }
}

/// These carry a right checksum, as only deliberately made input does, and so reach the decoders.
#[test]
fn forged_states_are_refused_or_harmless() {
    let (mut rng, mut accepted, mut refused) = (Rng::with_seed(setting("STRATA_SEED", 6)), 0, 0);
    for (kind, good) in valid_states() {
        for _ in 0..setting("STRATA_ROUNDS", 5_000) {
            let odd = mutate(&mut rng, &good);
            let is_valid = external::from_binary(kind, &external::to_binary(&odd)).is_ok();
            assert_eq!(
                external::from_text(kind, &external::to_text_as(kind, "", &odd)).is_ok(),
                is_valid
            );
            *(if is_valid { &mut accepted } else { &mut refused }) += 1;
            match kind {
                _ if !is_valid => {}
                Kind::Uniq => exercise::<Uniq<_>>(kind, &odd, &good),
                Kind::Quantile => exercise::<Quantile<_>>(kind, &odd, &good),
                Kind::UniqExact => exercise::<UniqExact<_>>(kind, &odd, &good),
                Kind::Avg => exercise::<Average>(kind, &odd, &good),
                Kind::Stats => exercise::<Stats>(kind, &odd, &good),
                Kind::Ohlc => exercise::<Ohlc>(kind, &odd, &good),
                Kind::Histogram => exercise::<Histogram<_>>(kind, &odd, &good),
                Kind::TopK => exercise::<TopK<_>>(kind, &odd, &good),
                Kind::Counter => exercise_series::<true>(kind, &odd, &good),
                Kind::TimeAvg => exercise_series::<false>(kind, &odd, &good),
                Kind::Regression => exercise::<Regression>(kind, &odd, &good),
                Kind::ArgMin | Kind::ArgMax | Kind::First | Kind::Last => {}
            }
        }
    }
    assert!(
        accepted > refused / 50 && refused > accepted / 50,
        "{accepted} accepted, {refused} refused"
    );
}

#[test]
fn any_accidental_change_is_refused() {
    let mut rng = Rng::with_seed(setting("STRATA_SEED", 7));
    for (kind, stored) in valid_states() {
        let (text, binary) =
            (external::to_text(kind, &stored).unwrap(), external::to_binary(&stored));
        assert_eq!(external::from_text(kind, &format!(" {text}\r\n")).unwrap(), stored);
        assert_eq!(external::from_binary(kind, &binary).unwrap(), stored);
        assert!((0..text.len()).all(|end| external::from_text(kind, &text[..end]).is_err()));
        assert!((0..binary.len()).all(|end| external::from_binary(kind, &binary[..end]).is_err()));
        for _ in 0..500 {
            let altered = mutate(&mut rng, &binary);
            assert!(altered == binary || external::from_binary(kind, &altered).is_err());
            let altered = String::from_utf8_lossy(&mutate(&mut rng, text.as_bytes())).into_owned();
            assert!(altered.trim_ascii() == text || external::from_text(kind, &altered).is_err());
        }
        for other in Kind::ALL.into_iter().filter(|&other| other != kind) {
            let wrong_kind = Error::WrongKind { expected: other, found: Some(kind) };
            assert_eq!(external::from_binary(other, &binary), Err(wrong_kind.clone()));
            assert_eq!(external::from_text(other, &text), Err(wrong_kind));
        }
    }
}
