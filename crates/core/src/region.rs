//! Regions of a rollup: a set of groups over a set of times.

use crate::RollupSpec;
use std::collections::BTreeSet;
use std::rc::Rc;
use strata_time::RangeSet;

#[derive(Clone, Debug, Default)]
pub struct Region {
    pub time: RangeSet,
    pub groups: Groups,
}

impl Region {
    /// The same groups at other times.
    pub fn at(&self, time: RangeSet) -> Self {
        Self { time, groups: self.groups.clone() }
    }
}

/// All the groups at some times.
impl From<RangeSet> for Region {
    fn from(time: RangeSet) -> Self {
        Self { time, groups: Groups::All }
    }
}

#[derive(Clone, Debug, Default)]
pub enum Groups {
    #[default]
    All,
    Only(Rc<GroupSet>),
    Except(Rc<GroupSet>),
}

/// The groups that pass all the tests.
pub type GroupSet = Vec<KeyTest>;

/// Matches the groups whose `key` is one of `values`.
#[derive(Clone, Debug)]
pub struct KeyTest {
    pub key: String,
    /// The key's type, as SQL.
    pub type_name: String,
    /// The values as text. `None` is NULL.
    pub values: BTreeSet<Option<String>>,
}

/// Groups that are out of date at `time`, while the other groups there are still valid.
#[derive(Clone, Debug, Default)]
pub struct DirtyGroups {
    pub time: RangeSet,
    pub set: Rc<GroupSet>,
}

impl DirtyGroups {
    /// A superset of both: the groups of either, at the times of either.
    pub fn union(&self, other: &Self) -> Self {
        if self.time.is_empty() || other.time.is_empty() {
            return if other.time.is_empty() { self } else { other }.clone();
        }
        let widened = |test: &KeyTest| {
            let twin = other.set.iter().find(|twin| twin.key == test.key)?;
            Some(KeyTest { values: &test.values | &twin.values, ..test.clone() })
        };
        Self {
            time: self.time.union(&other.time),
            set: Rc::new(self.set.iter().filter_map(widened).collect()),
        }
    }

    /// Whether a level still has the keys that tell these groups from the others.
    pub(crate) fn show_in<Z>(&self, level: &RollupSpec<Z>) -> bool {
        self.set.iter().all(|test| level.keys.contains(&test.key))
    }

    /// The groups of `level` that these are a part of.
    pub(crate) fn in_level<Z>(&self, level: &RollupSpec<Z>) -> Region {
        let shown = self.set.iter().filter(|test| level.keys.contains(&test.key));
        let groups = Groups::Only(Rc::new(shown.cloned().collect()));
        Region { time: self.time.clone(), groups }
    }

    pub(crate) fn at(&self, time: RangeSet) -> Region {
        Region { time, groups: Groups::Only(Rc::clone(&self.set)) }
    }

    /// All of `time`, except that these groups are left out in `split`.
    pub(crate) fn around(&self, time: &RangeSet, split: &RangeSet) -> [Region; 2] {
        let others = Groups::Except(Rc::clone(&self.set));
        [time.without(split).into(), Region { time: time.intersection(split), groups: others }]
    }
}

/// What has to be computed from the source again: some buckets as a whole, and some groups in others.
#[derive(Clone, Debug, Default)]
pub struct Dirty {
    pub whole: RangeSet,
    pub groups: DirtyGroups,
}

impl Dirty {
    pub fn union(&self, other: &Self) -> Self {
        Self { whole: self.whole.union(&other.whole), groups: self.groups.union(&other.groups) }
    }
}

impl From<RangeSet> for Dirty {
    fn from(whole: RangeSet) -> Self {
        Self { whole, groups: DirtyGroups::default() }
    }
}
