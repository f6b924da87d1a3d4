//! Which pieces make up a bucket, where rows have expired from the source or from a finer level.

use super::Gathering;
use super::relinked::Groups;
use crate::catalog::log::Unseen;
use crate::catalog::{Entry, Part, Rollup};
use crate::pg::lock::{self, Mode};
use crate::pg::snapshot::Snapshot;
use strata_time::{Past, RangeSet};

/// The buckets of a rollup that its levels cannot be made from. Those that touch the past are among
/// them, since each level keeps its own history, which would then be counted twice.
pub fn unfit(finer: &Rollup, snapshot: &Snapshot) -> RangeSet {
    // From here on, nothing more can move.
    lock::relation(finer.id.oid(Part::Storage), Mode::Read);
    let grid = &finer.definition.grid;
    let end = Entry::of(finer.id, Some(snapshot)).and_then(|entry| entry.horizon.max(entry.cut));
    let old: RangeSet = end.map(|end| grid.finite().start..end).into_iter().collect();
    grid.cover_all(&old.union(&Unseen::by(finer.id, snapshot).moved))
}

impl Gathering<'_> {
    /// What has expired of the rows that some buckets of `from` count.
    pub fn add_history(&self, from: &Rollup, past: &Past, buckets: &RangeSet, snapshot: &Snapshot) {
        let grid = &from.definition.grid;
        let (buckets, sealed) = (buckets.within(past.touched(grid)), past.sealed(grid));
        self.add_stored(from, &buckets.intersection(&sealed), Groups::All, snapshot);
        self.add_remains(from, &buckets.without(&sealed), snapshot);
    }

    /// What the finer levels have stored of the source's rows at `times`. Returns the other times.
    pub fn add_finer(&self, times: &RangeSet, snapshot: &Snapshot) -> RangeSet {
        let mut rest = times.clone();
        for finer in std::iter::successors(self.target.parent(), Rollup::parent) {
            let partial = finer.definition.grid.cover_all(&rest.complement());
            let whole = rest.without(&partial).without(&unfit(&finer, snapshot));
            self.add_stored(&finer, &whole, Groups::All, snapshot);
            rest = rest.without(&whole);
        }
        rest
    }
}
