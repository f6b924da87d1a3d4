//! Implements `strata_core::Probes`: the catalog and source lookups that the planners ask for.

use crate::catalog::log::InvisibleDdl;
use crate::catalog::{Entry, Part, RollupId};
use crate::pg::lock::{self, Mode};
use crate::pg::snapshot::Snapshot;
use crate::rollup::Rollup;
use strata_core::sql::Predicate;
use strata_core::{LevelId, MOST_UNINDEXED_RANGES, Marks, Probes};
use strata_time::RangeSet;

/// With this many rows, `occupied` reports the whole span from the first row to the last.
const MOST_ROWS: usize = 20_000;

/// Probes a base and its levels under one snapshot.
#[derive(Clone, Copy)]
pub struct Prober<'a> {
    pub base: &'a Rollup,
    pub snapshot: &'a Snapshot,
}

impl Probes for Prober<'_> {
    /// A snapshot older than the level gets the default marks, which say that nothing is stored.
    fn marks(&self, level: LevelId) -> Marks {
        Entry::of(RollupId::new(level), Some(self.snapshot)).map(Entry::marks).unwrap_or_default()
    }

    fn moved(&self, level: LevelId) -> RangeSet {
        lock::relation(RollupId::new(level).oid(Part::Storage), Mode::AccessShare);
        InvisibleDdl::by(RollupId::new(level), self.snapshot).moved
    }

    fn occupied(&self, times: &RangeSet) -> RangeSet {
        let of_group = |times: RangeSet| -> RangeSet {
            let (source, all) = (self.base.source_rows(), Predicate::always());
            let rows = source.times_where(&times, &all, MOST_ROWS, self.snapshot);
            if rows.len() < MOST_ROWS {
                return rows.into_iter().map(|time| time..time + 1).collect();
            }
            source
                .extent(&times, self.snapshot)
                .map(|extent| times.within(extent))
                .unwrap_or_default()
        };
        let found = times.groups(MOST_UNINDEXED_RANGES).map(of_group);
        self.base
            .definition
            .grid
            .cover_all(&found.fold(RangeSet::default(), |all, more| all.union(&more)))
    }
}
