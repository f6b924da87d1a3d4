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

/// The groups that pass at least one of the tests.
#[derive(Debug, Default)]
pub struct GroupSet {
    pub tests: Vec<KeyTest>,
    /// Whether an index on the source finds these groups' rows. It affects only the cost, never the result.
    pub is_indexed: bool,
}

/// Matches the groups whose `key` is one of `values`.
#[derive(Debug)]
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
    /// Whether a level still has the keys that tell these groups from the others.
    pub(crate) fn show_in<Z>(&self, level: &RollupSpec<Z>) -> bool {
        self.set.tests.iter().all(|test| level.keys.contains(&test.key))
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
