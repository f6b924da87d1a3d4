//! Making stored buckets anew from finer ones.

use super::storage;
use crate::catalog::fault::{self, Kind};
use crate::catalog::{Entry, Rollup, past};
use crate::columnstore;
use crate::history::remains;
use crate::merge::relinked::Groups;
use crate::merge::{Gathering, Narrowing, pieces};
use crate::pg::snapshot::Snapshot;
use strata_time::{NULL, RangeSet};

/// The buckets that a rollup or a level stores, once the watermark is past them.
pub fn storable(rollup: &Rollup, snapshot: &Snapshot) -> RangeSet {
    let (entry, grid) = (rollup.entry_at(snapshot), &rollup.definition.grid);
    (Entry::stored(Some(entry), grid).start.max(entry.cut_off(grid).end)..NULL).into()
}

/// Makes a level's buckets at some times from what its parent has stored by now.
pub fn rebuild(level: &Rollup, times: &RangeSet, groups: Groups<'_>, snapshot: &Snapshot) -> i64 {
    let (parent, grid) = (level.parent().expect("a level has a parent"), &level.definition.grid);
    snapshot.with_own_writes(|snapshot| {
        let buckets = grid.cover_all(times).intersection(&storable(level, snapshot));
        let unfit = buckets.intersection(&grid.cover_all(&pieces::unfit(&parent, snapshot)));
        regroup(level, &parent, &buckets.without(&unfit), groups, snapshot)
            + assemble(level, &unfit, snapshot)
    })
}

/// Gives a level's buckets the rows and the history of its parent's, which has not cut them off.
pub fn refill(level: &Rollup, buckets: &RangeSet, snapshot: &Snapshot) {
    let (parent, grid) = (level.parent().expect("a level has a parent"), &level.definition.grid);
    snapshot.with_own_writes(|snapshot| columnstore::thaw(level, buckets, &[], snapshot));
    snapshot.with_own_writes(|snapshot| {
        regroup(level, &parent, buckets, Groups::All, snapshot);
        let past = past::of(level.entry_at(snapshot), snapshot);
        let open = buckets.within(past.touched(grid)).without(&past.sealed(grid));
        remains::replace(level, &open, snapshot, |expired| {
            expired.add_history(&parent, &past, &open, snapshot)
        });
    });
}

fn regroup(
    level: &Rollup,
    parent: &Rollup,
    buckets: &RangeSet,
    groups: Groups<'_>,
    snapshot: &Snapshot,
) -> i64 {
    let merged = level.no_rows();
    Gathering::new(level, Narrowing::default())
        .regroup_into(parent, buckets, groups, &merged, snapshot);
    let written = storage::replace(level, buckets, groups, &merged, snapshot);
    merged.close();
    written
}

/// Makes buckets that are not sealed from their remains, the finer levels and the source. No late
/// row may be left to merge into them.
pub fn assemble(rollup: &Rollup, buckets: &RangeSet, snapshot: &Snapshot) -> i64 {
    if buckets.is_empty() {
        return 0;
    }
    let stored = Entry::stored(Some(rollup.entry_at(snapshot)), &rollup.definition.grid);
    let (gathering, merged) = (Gathering::new(rollup, Narrowing::default()), rollup.no_rows());
    gathering.add_remains(rollup, buckets, snapshot);
    // The bucket is made anew once the row that cannot be counted has been corrected.
    let uncounted = fault::buckets(rollup.base_id(), Kind::Row, snapshot);
    let rest = gathering.add_finer(buckets, snapshot).without(&uncounted);
    gathering.add_source(&rollup.base(), &rest.within(stored), Groups::All, snapshot);
    gathering.merge_into(&merged, snapshot);
    let written = storage::replace(rollup, buckets, Groups::All, &merged, snapshot);
    merged.close();
    written
}
