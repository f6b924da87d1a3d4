//! The pieces that a bucket is put together from, and the search for the fewest of them.

use crate::{LevelId, Marks, Region, RollupSpec};
use strata_time::{Expiry, NULL, RangeSet, Tick, Zone};

/// Partial rows. Merging those of a plan by group gives the rollup's rows.
#[derive(Clone, Debug)]
pub enum Piece {
    /// What a base or a level has stored, compressed or not.
    Stored(LevelId, Region),
    /// What has expired of some of its buckets that are not sealed.
    Remains(LevelId, RangeSet),
    /// The copies of late rows.
    Late(Region),
    Source(Region),
}

/// What a planner looks up only when its plan needs it.
pub trait Probes {
    fn marks(&self, level: LevelId) -> Marks;
    /// The buckets whose stored rows DDL has moved out of the snapshot's sight. No more can move afterwards.
    fn moved(&self, level: LevelId) -> RangeSet;
    /// The buckets of the base that have source rows at `times`, and perhaps more.
    fn occupied(&self, times: &RangeSet) -> RangeSet;
}

/// The buckets of a level that coarser ones cannot be made from. Those with history are among them,
/// because each level keeps its own history, which would then be counted twice.
pub(crate) fn unfit<Z: Zone>(level: &RollupSpec<Z>, marks: Marks, moved: &RangeSet) -> RangeSet {
    let grid = level.grid();
    let old = marks.horizon.max(marks.cut).map(|end| grid.finite().start..end);
    grid.cover_all(&moved.union(&old.into_iter().collect()))
}

/// A search for the coarsest stored buckets that make up some times, from one level down to the base.
pub(crate) struct Descent<'a> {
    pub watermark: Tick,
    /// No bucket that has one of these times is used.
    pub stale: &'a RangeSet,
    /// The level whose rows are wanted with their history, if any. The others give raw rows only.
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
            // A bucket has nothing stored past the watermark, so it can be whole without those times.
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

/// The source's rows at `times`, from the levels finer than `rollup` where those have them. Nothing
/// may be pending there. `uncounted` is left out of what the source supplies.
pub fn row_pieces<Z: Zone>(
    rollup: &RollupSpec<Z>,
    times: &RangeSet,
    watermark: Tick,
    uncounted: &RangeSet,
    probes: &impl Probes,
) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let descent = Descent { watermark, stale: &RangeSet::default(), with_history: None };
    let rest = descent.run(rollup.parent.as_deref(), times.clone(), probes, |level, whole| {
        pieces.push(Piece::Stored(level.id, whole.clone().into()));
        whole
    });
    pieces.push(Piece::Source(rest.without(uncounted).into()));
    pieces
}

/// The expired rows that some buckets of a base or a level count. A sealed bucket counts no others.
pub fn history_pieces<Z: Zone>(
    rollup: &RollupSpec<Z>,
    expiry: &Expiry,
    buckets: &RangeSet,
) -> [Piece; 2] {
    let grid = rollup.grid();
    let (buckets, sealed) = (buckets.within(expiry.touched(&grid)), expiry.sealed(&grid));
    [
        Piece::Stored(rollup.id, buckets.intersection(&sealed).into()),
        Piece::Remains(rollup.id, buckets.without(&sealed)),
    ]
}
