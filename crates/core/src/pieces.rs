//! The pieces that a bucket is merged from, and the search for the coarsest stored ones.

use crate::{LevelId, Marks, Region, RollupSpec};
use strata_time::{Expiry, NULL, RangeSet, Tick, Zone};

/// A source of partial rows. Merging a plan's pieces by group gives the rollup's rows.
#[derive(Clone, Debug)]
pub enum Piece {
    /// What a base or a level has stored, compressed or not.
    Stored(LevelId, Region),
    /// The expired states of a base or a level, in buckets that are not sealed.
    ExpiredStates(LevelId, Region),
    /// What the late rows add and subtract.
    Late(Region),
    Source(Region),
}

/// Lookups that a planner makes only when its plan needs them.
pub trait Probes {
    fn marks(&self, level: LevelId) -> Marks;
    /// Returns the buckets whose stored rows DDL has moved since the snapshot, and blocks further moves.
    fn moved(&self, level: LevelId) -> RangeSet;
    /// Returns a superset of the base's buckets that have source rows at `times`.
    fn occupied(&self, times: &RangeSet) -> RangeSet;
}

/// Returns the buckets of a level that coarser levels cannot be built from: moved, cut off, or with
/// history. Each level keeps its own history, which would otherwise be counted twice.
pub(crate) fn unfit<Z: Zone>(level: &RollupSpec<Z>, marks: Marks, moved: &RangeSet) -> RangeSet {
    let grid = level.grid();
    let old = marks.horizon.max(marks.cut).map(|end| grid.finite().start..end);
    grid.cover_all(&moved.union(&old.into_iter().collect()))
}

/// A search for the coarsest stored buckets that cover a set of times, from one level down to the base.
pub(crate) struct Descent<'a> {
    pub watermark: Tick,
    /// A bucket that overlaps these times is not used.
    pub stale: &'a RangeSet,
    /// The level whose rows are wanted with their history, if any. Other levels supply only buckets with none.
    pub with_history: Option<LevelId>,
}

impl Descent<'_> {
    /// Offers each level's usable buckets to `take`, which returns those that it has taken.
    /// Returns the times that are left for the source.
    pub fn run<Z: Zone>(
        &self,
        coarsest: Option<&RollupSpec<Z>>,
        mut rest: RangeSet,
        probes: &impl Probes,
        mut take: impl FnMut(&RollupSpec<Z>, RangeSet) -> RangeSet,
    ) -> RangeSet {
        for level in coarsest.into_iter().flat_map(RollupSpec::and_finer) {
            if rest.is_empty() {
                break;
            }
            // Nothing is stored past the watermark, so a bucket is usable even if its times there are not wanted.
            let unwanted = rest.complement().without(&(self.watermark..NULL).into());
            let mut whole = rest.without(&level.grid().cover_all(&unwanted.union(self.stale)));
            if self.with_history != Some(level.id) && !whole.is_empty() {
                let (moved, marks) = (probes.moved(level.id), probes.marks(level.id));
                let stored = marks.stored(&level.grid()).start..self.watermark;
                whole = whole.within(stored).without(&unfit(level, marks, &moved));
            }
            if !whole.is_empty() {
                rest = rest.without(&take(level, whole));
            }
        }
        rest
    }
}

/// Returns pieces for the source's rows in `region`, using levels finer than `rollup` where possible. Nothing
/// may be pending there. `uncounted` is left out of what the source supplies.
pub fn row_pieces<Z: Zone>(
    rollup: &RollupSpec<Z>,
    region: &Region,
    watermark: Tick,
    uncounted: &RangeSet,
    probes: &impl Probes,
) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let descent = Descent { watermark, stale: &RangeSet::default(), with_history: None };
    let rest =
        descent.run(rollup.parent.as_deref(), region.time.clone(), probes, |level, whole| {
            pieces.push(Piece::Stored(level.id, region.at(whole.clone())));
            whole
        });
    pieces.push(Piece::Source(region.at(rest.without(uncounted))));
    pieces
}

/// Returns pieces for the history in `region`: stored rows for sealed buckets, and expired states for the others.
pub fn history_pieces<Z: Zone>(
    rollup: &RollupSpec<Z>,
    expiry: &Expiry,
    region: &Region,
) -> [Piece; 2] {
    let grid = rollup.grid();
    let (buckets, sealed) = (region.time.within(expiry.touched(&grid)), expiry.sealed(&grid));
    [
        Piece::Stored(rollup.id, region.at(buckets.intersection(&sealed))),
        Piece::ExpiredStates(rollup.id, region.at(buckets.without(&sealed))),
    ]
}
