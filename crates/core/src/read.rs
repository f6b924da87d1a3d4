//! Plans a read: which stored buckets are out of date, and what to compute them from.

use crate::pieces::{Descent, history_pieces};
use crate::{
    Dirty, DirtyGroups, MOST_UNINDEXED_RANGES, Marks, Piece, Probes, RANGES_PER_QUERY, RollupSpec,
    State,
};
use strata_time::{Expiry, Grid, RangeSet, Span, Zone};

/// Times of the source that no log covers: past the watermark, infinite or NULL.
#[derive(Clone, Default)]
pub struct Tail {
    pub times: RangeSet,
    /// The rollup's buckets that overlap `times`.
    pub buckets: RangeSet,
}

/// Where a rollup's storage is out of date, in one snapshot.
#[derive(Clone, Default)]
pub struct Stale {
    /// The times whose rows have been stored. It ends at the watermark.
    pub stored: Span,
    /// Stored buckets whose rows have changed, in this rollup or one that it is stacked on.
    pub changed: RangeSet,
    /// The buckets to compute: `changed`, short gaps in that, and what the rollup below has stored and this one has not.
    pub buckets: RangeSet,
    /// Where the tail can have rows.
    pub tail_bounds: Tail,
    /// Buckets that ignore changes to the source: those that are cut off or frozen.
    pub closed: RangeSet,
    pub dirty_groups: DirtyGroups,
    /// The buckets of the base that have to be read from the source whole.
    dirty: RangeSet,
    /// The buckets of the base that have late rows.
    late: RangeSet,
    /// As `changed`, but not rounded to this rollup's buckets, and including changes below the cut.
    changed_times: RangeSet,
    expiry: Expiry,
}

/// Joins ranges of buckets that are too many for one query, where that is cheaper than reading them one by one.
fn in_few_queries<Z: Zone>(mut buckets: RangeSet, grid: &Grid<Z>, is_indexed: bool) -> RangeSet {
    const WIDEST_GAP: i128 = 4;
    if !is_indexed {
        buckets.coarsen(MOST_UNINDEXED_RANGES);
    } else if buckets.len() > RANGES_PER_QUERY {
        buckets.bridge(WIDEST_GAP * grid.step().mean_width());
    }
    buckets
}

impl Stale {
    /// Reports nothing as stale, for a reader who wants only what is stored.
    pub fn nothing<Z: Zone>(rollup: &RollupSpec<Z>, marks: Marks) -> Self {
        Self { stored: marks.stored(&rollup.grid()), ..Self::default() }
    }

    /// Works out what is stale. `below` is the result for the rollup that this one is stacked on, if any.
    /// `is_indexed` says whether a short range of the source can be read without a full scan.
    pub fn of<Z: Zone>(
        rollup: &RollupSpec<Z>,
        state: State,
        below: Option<&Self>,
        is_indexed: bool,
        probes: &impl Probes,
    ) -> Self {
        let (grid, base_grid) = (rollup.grid(), rollup.base().grid());
        let stored = state.marks.stored(&grid);
        let mut closed = RangeSet::from(state.marks.cut_off(&grid));
        if !rollup.is_mergeable {
            closed = closed.union(&state.expiry.sealed(&grid));
        }
        let faults = state.faults.iter().cloned().collect();
        let found = state.changed_buckets(rollup.base(), stored.clone(), &faults, probes);
        let (mut dirty, mut dirty_groups) = (found.dirty, found.dirty_groups);
        let mut changed_times = dirty.union(&found.late).union(&dirty_groups.time);
        dirty_groups.time = dirty_groups.time.without(&closed);

        let tail_times = match below {
            Some(below) => {
                changed_times = changed_times.union(&below.changed);
                let unstored = [grid.finite().start..stored.start, stored.end..below.stored.end];
                let behind = below.buckets.union(&unstored.into_iter().collect());
                dirty = dirty.union(&base_grid.cover_all(&behind));
                base_grid.cover_all(&below.tail_bounds.buckets)
            }
            None => {
                dirty = in_few_queries(dirty, &base_grid, is_indexed);
                RangeSet::from(stored.clone()).complement()
            }
        };
        let dirty = dirty.without(&closed);
        let changed = grid.cover_all(&changed_times.within(stored.clone()).without(&closed));
        let mut stale = Self {
            buckets: in_few_queries(
                changed.union(&grid.cover_all(&dirty)),
                &grid,
                is_indexed || below.is_some(),
            )
            .without(&closed),
            tail_bounds: Tail::default(),
            late: found.late,
            expiry: state.expiry,
            stored,
            changed,
            closed,
            dirty_groups,
            dirty,
            changed_times,
        };
        stale.tail_bounds = stale.tail(rollup, &tail_times);
        stale
    }

    /// The tail, given the times at which it may have rows.
    pub fn tail<Z: Zone>(&self, rollup: &RollupSpec<Z>, times: &RangeSet) -> Tail {
        let times = times.without(&self.closed);
        Tail { buckets: rollup.grid().cover_all(&times), times }
    }

    /// Marks more buckets to be read from the source.
    pub fn add_dirty(&mut self, buckets: &RangeSet) {
        self.dirty = self.dirty.union(buckets);
        self.buckets = self.buckets.union(buckets);
    }

    /// Returns the times in `buckets` at which late rows count.
    pub fn late_within(&self, buckets: &RangeSet) -> RangeSet {
        self.late.intersection(buckets).within(self.stored.clone()).without(&self.dirty)
    }

    /// Returns this, with `more` to be read from the source where it lies in the pending buckets.
    pub fn with<Z: Zone>(&self, base: &RollupSpec<Z>, more: &Dirty, is_indexed: bool) -> Self {
        let dirty = in_few_queries(self.dirty.union(&more.whole), &base.grid(), is_indexed);
        let dirty_groups = self.dirty_groups.union(&more.groups);
        Self { dirty: dirty.without(&self.closed), dirty_groups, ..self.clone() }
    }

    /// Returns the times in `buckets` that must be read from the source.
    pub fn raw_within(&self, buckets: &RangeSet, tail: &Tail) -> RangeSet {
        self.dirty.union(&tail.times).intersection(buckets)
    }
}

#[derive(Debug, Default)]
pub struct ReadPlan {
    /// Buckets that come entirely from the source. The rollup's own query gives their rows, with no merge.
    pub direct: RangeSet,
    /// What the other buckets are merged from.
    pub pieces: Vec<Piece>,
    /// The times at which the plan reads all groups from the source.
    pub from_source: RangeSet,
    /// The times at which it reads only the dirty groups from there.
    pub groups_from_source: RangeSet,
}

/// Plans how to compute `buckets`, which are pending.
pub fn plan_read<Z: Zone>(
    rollup: &RollupSpec<Z>,
    stale: &Stale,
    buckets: &RangeSet,
    tail: &Tail,
    probes: &impl Probes,
) -> ReadPlan {
    let (grid, stored) = (rollup.grid(), || stale.stored.clone());
    let raw = stale.raw_within(buckets, tail);
    let valid = buckets.within(stored()).without(&raw);
    let merged = grid.cover_all(&valid).union(&buckets.within(stale.expiry.touched(&grid)));
    let direct = buckets.without(&merged);
    if merged.is_empty() {
        return ReadPlan { direct, from_source: raw, ..ReadPlan::default() };
    }

    // A bucket with a dirty part is put together from its history and the next finer level.
    let (dirty, watermark, groups) = (raw.within(stored()), stale.stored.end, &stale.dirty_groups);
    let group_times = groups.time.intersection(&valid);
    let (mut whole, mut split) = (grid.cover_all(&dirty), grid.cover_all(&group_times));
    if !groups.show_in(rollup) {
        whole = whole.union(&split);
    }
    let mut pieces = vec![Piece::Source(raw.intersection(&merged).into())];
    for region in [groups.at(split.without(&whole)), whole.into()] {
        pieces.extend(history_pieces(rollup, &stale.expiry, &region));
    }

    // The first search finds all but the dirty groups, and collects in `split` where it leaves those out.
    split = RangeSet::default();
    let descent = Descent { watermark, stale: &dirty, with_history: Some(rollup.id) };
    let rest = descent.run(Some(rollup), merged, probes, |level, usable| {
        let mixed = level.grid().cover_all(&group_times).intersection(&usable);
        let taken = if groups.show_in(level) { usable } else { usable.without(&mixed) };
        split = split.union(&mixed.intersection(&taken));
        pieces.extend(groups.around(&taken, &mixed).map(|region| Piece::Stored(level.id, region)));
        taken
    });
    let unsupplied = rest.intersection(&valid);
    pieces.push(Piece::Source(unsupplied.clone().into()));

    // The second finds the dirty groups, which are still valid at other times in finer levels.
    let descent = Descent { watermark, stale: &group_times, with_history: None };
    let rest = descent.run(rollup.parent.as_deref(), split, probes, |level, usable| {
        pieces.push(Piece::Stored(level.id, groups.at(usable.clone())));
        usable
    });
    let groups_from_source = rest.intersection(&valid);
    pieces.push(Piece::Source(groups.at(groups_from_source.clone())));

    let late = stale.late.intersection(&valid).without(&unsupplied);
    pieces.extend(groups.around(&late, &groups_from_source).map(Piece::Late));
    ReadPlan { direct, pieces, from_source: raw.union(&unsupplied), groups_from_source }
}

/// Plans a routed query: one on the source, for its rows at `wanted` below the watermark. `stale`
/// is the base's. No stored bucket that overlaps `excluded` is used.
///
/// `take` gets each level's usable buckets, coarsest first, and returns those that the query can
/// use too. Returns the times that are left for the source.
pub fn plan_routed<Z: Zone>(
    rollup: &RollupSpec<Z>,
    stale: &Stale,
    wanted: &RangeSet,
    excluded: &RangeSet,
    probes: &impl Probes,
    take: impl FnMut(&RollupSpec<Z>, RangeSet) -> RangeSet,
) -> RangeSet {
    let stale_times = stale.changed_times.union(excluded);
    let descent = Descent { watermark: stale.stored.end, stale: &stale_times, with_history: None };
    descent.run(Some(rollup), wanted.within(stale.stored.clone()), probes, take)
}
