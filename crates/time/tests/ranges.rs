//! Range sets against sets of single ticks.

use std::collections::BTreeSet;
use strata_time::{RangeSet, Tick};

fn random_set(rng: &mut fastrand::Rng) -> (RangeSet, BTreeSet<Tick>) {
    let (mut set, mut model) = (RangeSet::default(), BTreeSet::new());
    for _ in 0..rng.usize(..8) {
        let start = rng.i128(-40..40);
        let span = start..start + rng.i128(0..9);
        model.extend(span.clone());
        set.insert(span);
    }
    (set, model)
}

fn from_ticks<'a>(ticks: impl IntoIterator<Item = &'a Tick>) -> RangeSet {
    ticks.into_iter().map(|&tick| tick..tick + 1).collect()
}

#[test]
fn operations_match_the_model() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2_000 {
        let (left, left_model) = random_set(&mut rng);
        let (right, right_model) = random_set(&mut rng);
        assert_eq!(left, from_ticks(&left_model));
        assert_eq!(left.union(&right), from_ticks(left_model.union(&right_model)));
        assert_eq!(left.intersection(&right), from_ticks(left_model.intersection(&right_model)));
        assert_eq!(left.without(&right), from_ticks(left_model.difference(&right_model)));
        assert!((-50..50).all(|tick| left.contains(tick) == left_model.contains(&tick)));
    }
}

#[test]
fn coarsening_fills_the_narrowest_gaps() {
    let mut set: RangeSet = [0..1, 2..3, 50..51, 54..55, 100..101].into_iter().collect();
    set.coarsen(3);
    assert_eq!(set.iter().collect::<Vec<_>>(), [0..3, 50..55, 100..101]);
}
