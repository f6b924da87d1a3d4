use fastrand::Rng;
use strata_columns::{Damaged, Kind, decode, encode};

const KINDS: [Kind; 3] = [Kind::Integer, Kind::Float, Kind::Double];

fn column(rng: &mut Rng, kind: Kind) -> Vec<Option<i64>> {
    let (style, nulls) = (rng.u8(..4), rng.choice([0, 0, 10, 100]).unwrap());
    let word = |at: usize| {
        let number = match style {
            0 => at as f64 * 60.0,
            1 => f64::from(rng.u16(..)) / 100.0,
            _ => rng.choice([0.0, -0.0, f64::NAN, f64::INFINITY, f64::MIN, 5e-324]).unwrap(),
        };
        let word = match kind {
            Kind::Float if style == 3 => rng.i32(..).into(),
            _ if style == 3 => rng.i64(..),
            Kind::Integer => number as i64,
            Kind::Float => ((number as f32).to_bits() as i32).into(),
            Kind::Double => number.to_bits() as i64,
        };
        (rng.u8(..100) >= nulls).then_some(word)
    };
    (0..[0, 1, 7, 256, 2048][style as usize + usize::from(nulls == 0)]).map(word).collect()
}

#[test]
fn every_bit_comes_back() {
    let mut rng = Rng::with_seed(1);
    for kind in KINDS.repeat(100) {
        let words = column(&mut rng, kind);
        let (decoded, nulls) = decode(kind, &encode(kind, &words), words.len()).unwrap();
        let present = |(at, word): (usize, i64)| (nulls.get(at) != Some(&true)).then_some(word);
        assert_eq!(decoded.into_iter().enumerate().map(present).collect::<Vec<_>>(), words);
    }
}

#[test]
fn another_kind_count_or_version_is_refused() {
    let mut bytes = encode(Kind::Integer, &[Some(1), None, Some(3)]);
    assert_eq!(decode(Kind::Double, &bytes, 3), Err(Damaged));
    assert_eq!(decode(Kind::Integer, &bytes, 2), Err(Damaged));
    assert_eq!(decode(Kind::Integer, &bytes, 4), Err(Damaged));
    assert_eq!(decode(Kind::Integer, &bytes[..bytes.len() / 2], 3), Err(Damaged));
    bytes[0] = 2;
    assert_eq!(decode(Kind::Integer, &bytes, 3), Err(Damaged));
}
