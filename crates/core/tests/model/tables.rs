//! A source, a lookup table and a rollup's storage, all in memory, and an executor for plans.

use std::collections::BTreeMap;
use strata_core::{
    GroupSet, Groups, KeyTest, LevelId, Marks, Piece, Probes, Region, RollupSpec, Write,
};
use strata_time::{RangeSet, Tick, Zone, ZoneSpan};

#[derive(Clone, Copy)]
pub struct Utc;

impl Zone for Utc {
    fn span_at(&self, _: Tick) -> ZoneSpan {
        unreachable!("integer time has no zones")
    }
}

pub type Spec = RollupSpec<Utc>;

/// The rollup groups by `shop` and by the `kind` that the lookup table gives for `item`.
#[derive(Clone, Copy)]
pub struct Row {
    pub time: Tick,
    pub shop: u8,
    pub item: usize,
    pub value: i64,
}

/// A bucket, a shop and a kind. A level has `None` for a key that it lacks.
pub type Key = (Tick, Option<u8>, Option<u8>);
/// A count, a sum and a maximum. A removed row subtracts from the first two, and has no maximum.
pub type Totals = (i64, i64, Option<i64>);
pub type Rows = BTreeMap<Key, Totals>;
pub type Partial = Vec<(Key, Totals)>;

pub struct Level {
    pub spec: Spec,
    pub cut: Option<Tick>,
    pub stored: Rows,
    pub expired_states: Rows,
}

#[derive(Default)]
pub struct Tables {
    pub source: Vec<Row>,
    pub kinds: [u8; 6],
    /// What the kinds were before the lookup table's late rows. `None` if it has none.
    pub old_kinds: Option<[u8; 6]>,
    pub late: Vec<(Row, i64)>,
    /// The times at which the current read or refresh has fetched the late rows.
    pub fetched: RangeSet,
    /// The base is first, and each has its position as its number.
    pub levels: Vec<Level>,
    pub watermark: Option<Tick>,
    pub horizon: Option<Tick>,
}

pub fn merge(target: &Spec, partial: Partial) -> Rows {
    let has = |name: &str| target.keys.iter().any(|key| key == name);
    let mut merged = Rows::new();
    for ((time, shop, kind), (count, sum, max)) in partial {
        assert!(!has("shop") || shop.is_some(), "a piece lacks a key");
        let bucket = target.grid().cut_below(time);
        let key = (bucket, shop.filter(|_| has("shop")), kind.filter(|_| has("kind")));
        let state = merged.entry(key).or_default();
        *state = (state.0 + count, state.1 + sum, state.2.max(max));
    }
    merged.retain(|_, state| state.0 != 0);
    merged
}

fn is_in(region: &Region, (time, shop, kind): Key) -> bool {
    let passes = |test: &KeyTest| {
        let value = if test.key == "shop" { shop } else { kind };
        test.values.contains(&Some(value.expect("the level shows the groups").to_string()))
    };
    let is_in_set = |set: &GroupSet| set.iter().all(passes);
    region.time.contains(time)
        && match &region.groups {
            Groups::All => true,
            Groups::Only(set) => is_in_set(set),
            Groups::Except(set) => !is_in_set(set),
        }
}

fn select(rows: impl IntoIterator<Item = (Key, Totals)>, region: &Region) -> Partial {
    rows.into_iter().filter(|&(key, _)| is_in(region, key)).collect()
}

impl Tables {
    pub fn level(&self, id: LevelId) -> &Level {
        &self.levels[id as usize]
    }

    pub fn specs(&self) -> Vec<Spec> {
        self.levels.iter().map(|level| level.spec.clone()).collect()
    }

    /// Each row with the kind that its item has now.
    pub fn joined(&self, rows: &[Row]) -> Partial {
        let join = |row: &Row| {
            (
                (row.time, Some(row.shop), Some(self.kinds[row.item])),
                (1, row.value, Some(row.value)),
            )
        };
        rows.iter().map(join).collect()
    }

    /// The joined rows that have been added and removed, without those that cancel: each with its value and its count.
    pub fn changed_rows(&self) -> BTreeMap<(Key, i64), i64> {
        let (old, mut counts) = (self.old_kinds.unwrap_or(self.kinds), BTreeMap::new());
        let relinked = self.source.iter().filter(|row| old[row.item] != self.kinds[row.item]);
        let relinked = relinked.flat_map(|&row| [(row, self.kinds, 1), (row, old, -1)]);
        for (row, kinds, sign) in
            relinked.chain(self.late.iter().map(|&(row, sign)| (row, old, sign)))
        {
            *counts
                .entry(((row.time, Some(row.shop), Some(kinds[row.item])), row.value))
                .or_default() += sign;
        }
        counts.retain(|_, count| *count != 0);
        counts
    }

    pub fn deltas(&self) -> Partial {
        let delta = |((key, value), count): ((Key, i64), i64)| {
            (key, (count, count * value, (count > 0).then_some(value)))
        };
        self.changed_rows().into_iter().map(delta).collect()
    }

    pub fn gather(&self, pieces: &[Piece]) -> Partial {
        let rows = |piece: &Piece| match piece {
            Piece::Stored(level, region) => select(self.level(*level).stored.clone(), region),
            Piece::ExpiredStates(level, region) => {
                select(self.level(*level).expired_states.clone(), region)
            }
            Piece::Late(region) => {
                select(self.deltas(), &region.at(region.time.intersection(&self.fetched)))
            }
            Piece::Source(region) => select(self.joined(&self.source), region),
        };
        pieces.iter().flat_map(rows).collect()
    }

    /// As the storage table does, it takes no rows before the cut.
    fn store(&mut self, id: LevelId, partial: Partial) {
        let level = &mut self.levels[id as usize];
        let old = std::mem::take(&mut level.stored).into_iter();
        level.stored = merge(&level.spec, old.chain(partial).collect());
        level.stored.retain(|key, _| level.cut.is_none_or(|cut| key.0 >= cut));
    }

    pub fn apply(&mut self, writes: &[Write]) {
        for write in writes {
            match write {
                Write::Add { new, deltas, levels } => {
                    let new = self.gather(&[Piece::Source(new.clone().into())]);
                    let is_stored = |key: &Key| self.levels[0].stored.contains_key(key);
                    assert!(
                        !merge(&self.levels[0].spec, new.clone()).keys().any(is_stored),
                        "a new group is stored"
                    );
                    let added = [new, self.gather(deltas)].concat();
                    for (level, buckets) in levels {
                        self.store(*level, select(added.clone(), &buckets.clone().into()));
                    }
                    self.store(0, added);
                }
                Write::Clear(level, buckets) => {
                    self.levels[*level as usize].stored.retain(|key, _| !buckets.contains(key.0))
                }
                Write::Replace { level, region, pieces } => {
                    let rows = self.gather(pieces);
                    self.levels[*level as usize].stored.retain(|&key, _| !is_in(region, key));
                    self.store(*level, rows);
                }
                Write::ReplaceExpiredStates { level, buckets, pieces } => {
                    let rows = merge(&self.level(*level).spec, self.gather(pieces));
                    let expired_states = &mut self.levels[*level as usize].expired_states;
                    expired_states.retain(|key, _| !buckets.contains(key.0));
                    expired_states.extend(rows);
                }
            }
        }
    }

    /// The buckets of the base that have rows at `times`.
    pub fn buckets_with_rows(&self, times: &RangeSet) -> RangeSet {
        let rows = self.source.iter().filter(|row| times.contains(row.time));
        self.levels[0].spec.grid().cover_all(&rows.map(|row| row.time..row.time + 1).collect())
    }
}

impl Probes for Tables {
    fn marks(&self, level: LevelId) -> Marks {
        let (watermark, horizon) = (self.watermark, self.horizon);
        Marks { first_stored: None, watermark, horizon, cut: self.level(level).cut }
    }

    fn moved(&self, _: LevelId) -> RangeSet {
        RangeSet::default()
    }

    fn occupied(&self, times: &RangeSet) -> RangeSet {
        self.buckets_with_rows(times)
    }
}
