//! Plans the writes that apply a change to a base and all its levels.
//!
//! After them, each level's rows are again the merge of its parent's.

use crate::pieces::{history_pieces, row_pieces, unfit};
use crate::{DirtyGroups, LevelId, Piece, Probes, Region, RollupSpec};
use strata_time::{Expiry, FIRST, NULL, RangeSet, Tick, Zone};

/// One change to storage. Each write sees the result of those before it.
#[derive(Debug)]
pub enum Write {
    /// Merges rows that were not stored before into the base, and into some buckets of each level.
    Add {
        /// Times to read from the source, in buckets of the base that have nothing stored yet.
        new: RangeSet,
        /// Rows to merge into buckets that may have stored rows already.
        deltas: Vec<Piece>,
        levels: Vec<(LevelId, RangeSet)>,
    },
    /// Deletes all the stored rows in some buckets.
    Clear(LevelId, RangeSet),
    /// Replaces the stored rows in the region with the merge of the pieces.
    Replace { level: LevelId, region: Region, pieces: Vec<Piece> },
    /// Replaces the expired states of the buckets with the merge of the pieces.
    ReplaceExpiredStates { level: LevelId, buckets: RangeSet, pieces: Vec<Piece> },
}

/// Builds a list of writes, given the state of the base that they will run against.
pub struct Writer<'a, P> {
    pub writes: Vec<Write>,
    watermark: Tick,
    expiry: &'a Expiry,
    /// Buckets with a row that cannot be aggregated. They are recomputed once the row is corrected.
    uncounted: &'a RangeSet,
    probes: &'a P,
}

impl<'a, P: Probes> Writer<'a, P> {
    pub fn new(
        watermark: Tick,
        expiry: &'a Expiry,
        uncounted: &'a RangeSet,
        probes: &'a P,
    ) -> Self {
        Self { writes: Vec::new(), watermark, expiry, uncounted, probes }
    }

    fn storable<Z: Zone>(&self, level: &RollupSpec<Z>) -> RangeSet {
        self.probes.marks(level.id).storable(&level.grid())
    }

    /// Copies the stored rows of buckets that are no longer sealed to the expired states, so that they can change.
    pub(crate) fn unseal<Z: Zone>(&mut self, level: &RollupSpec<Z>, before: &Expiry) {
        let buckets = before.sealed(&level.grid()).without(&self.expiry.sealed(&level.grid()));
        let pieces = vec![Piece::Stored(level.id, buckets.clone().into())];
        self.writes.push(Write::ReplaceExpiredStates { level: level.id, buckets, pieces });
    }

    /// Merges in the source's rows at `added`, which lie past the `old` watermark, and the late rows
    /// in `late`. `members` are a base and its levels, and `replaced` is to be computed again afterwards.
    pub(crate) fn add<Z: Zone>(
        &mut self,
        members: &[RollupSpec<Z>],
        old: Tick,
        added: &RangeSet,
        late: [Region; 2],
        replaced: &RangeSet,
    ) {
        if added.is_empty() && late.iter().all(|region| region.time.is_empty()) {
            return;
        }
        let next_bucket = members[0].grid().cut_above(old);
        // Skip buckets that will be recomputed: computing a value from their stale states could raise an error.
        let buckets = |level: &RollupSpec<Z>| {
            (level.id, self.storable(level).without(&level.grid().cover_all(replaced)))
        };
        let levels = members[1..].iter().map(buckets).collect();
        let first_bucket = Piece::Source(added.within(FIRST..next_bucket).into());
        let deltas = std::iter::once(first_bucket).chain(late.map(Piece::Late)).collect();
        self.writes.push(Write::Add { new: added.within(next_bucket..NULL), deltas, levels });
    }

    /// Recomputes all groups at `times`, in a base and then in its levels.
    pub fn recompute<Z: Zone>(&mut self, members: &[RollupSpec<Z>], times: &RangeSet) {
        for member in members.iter().filter(|_| !times.is_empty()) {
            self.recompute_in(member, times.clone().into());
        }
    }

    /// As `recompute`, for some groups, and for the groups of each level that they are a part of.
    pub(crate) fn recompute_groups<Z: Zone>(
        &mut self,
        members: &[RollupSpec<Z>],
        groups: &DirtyGroups,
    ) {
        for member in members.iter().filter(|_| !groups.time.is_empty()) {
            self.recompute_in(member, groups.in_level(member));
        }
    }

    fn recompute_in<Z: Zone>(&mut self, level: &RollupSpec<Z>, changed: Region) {
        let grid = level.grid();
        let buckets = grid.cover_all(&changed.time).intersection(&self.storable(level));
        let mixed = match level.parent.as_deref() {
            None => buckets.within(self.expiry.touched(&grid)),
            Some(parent) => {
                let (moved, marks) = (self.probes.moved(parent.id), self.probes.marks(parent.id));
                buckets.intersection(&grid.cover_all(&unfit(parent, marks, &moved)))
            }
        };
        self.regroup(level, changed.at(buckets.without(&mixed)));
        self.assemble(level, changed.at(mixed));
    }

    /// Rebuilds a region from the parent's stored rows or, in a base, from the source.
    fn regroup<Z: Zone>(&mut self, level: &RollupSpec<Z>, region: Region) {
        let piece = match &level.parent {
            Some(parent) => Piece::Stored(parent.id, region.clone()),
            None => Piece::Source(region.at(region.time.within(FIRST..self.watermark))),
        };
        self.replace(level, region, vec![piece]);
    }

    /// Rebuilds unsealed buckets from their expired states, the finer levels and the source. No
    /// late row may be left to merge into them, as it would be counted twice.
    fn assemble<Z: Zone>(&mut self, level: &RollupSpec<Z>, region: Region) {
        let rows = region.at(region.time.within(FIRST..self.watermark));
        let mut pieces = row_pieces(level, &rows, self.watermark, self.uncounted, self.probes);
        pieces.insert(0, Piece::ExpiredStates(level.id, region.clone()));
        self.replace(level, region, pieces);
    }

    /// Rebuilds a level's rows and history in `buckets` from its parent's. The parent must not have cut them off.
    pub fn refill<Z: Zone>(&mut self, level: &RollupSpec<Z>, buckets: &RangeSet) {
        let (grid, parent) = (level.grid(), level.parent.as_deref().expect("it is a level"));
        self.regroup(level, buckets.clone().into());
        let open = buckets.within(self.expiry.touched(&grid)).without(&self.expiry.sealed(&grid));
        let pieces = history_pieces(parent, self.expiry, &open.clone().into()).into();
        self.writes.push(Write::ReplaceExpiredStates { level: level.id, buckets: open, pieces });
    }

    /// Fills a new level. Returns whether that reads the source, in which case the caller must discard the late rows.
    pub fn fill<Z: Zone>(&mut self, level: &RollupSpec<Z>) -> bool {
        let (grid, parent) = (level.grid(), level.parent.as_deref().expect("it is a level"));
        let buckets = self.storable(level).within(grid.finite());
        let cut_off = grid.cover(self.probes.marks(parent.id).cut_off(&grid));
        let from_source = buckets.within(cut_off);
        self.refill(level, &buckets.without(&from_source));
        let reads_source = !from_source.is_empty();
        self.assemble(level, from_source.into());
        reads_source
    }

    fn replace<Z>(&mut self, level: &RollupSpec<Z>, region: Region, pieces: Vec<Piece>) {
        if !region.time.is_empty() {
            self.writes.push(Write::Replace { level: level.id, region, pieces });
        }
    }
}
