//! Plans a read: which stored buckets are out of date, and what to compute them from.

use crate::pieces::{Descent, history_pieces};
use crate::{DirtyGroups, MOST_UNINDEXED_RANGES, Marks, Piece, Probes, RollupSpec, State};
use strata_time::{Expiry, RangeSet, Span, Zone};

/// Times of the source that no log covers: past the watermark, infinite or NULL.
#[derive(Clone, Default)]
pub struct Tail {
    pub times: RangeSet,
    /// The rollup's buckets that overlap `times`.
    pub buckets: RangeSet,
}

/// Where a rollup's storage is out of date, in one snapshot.
#[derive(Default)]
pub struct Stale {
    /// The times whose rows have been stored. It ends at the watermark.
    pub stored: Span,
    /// Stored buckets whose rows have changed, in this rollup or one that it is stacked on.
    pub changed: RangeSet,
    /// `changed`, plus the buckets that the rollup below has stored and this one has not.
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
        // History cannot be read for only some groups, so a bucket with history is dirty as a whole.
        let mut dirty_groups = found.dirty_groups;
        let with_history = dirty_groups.time.within(state.expiry.touched(&grid));

        let mut dirty = found.dirty.union(&with_history);
        let mut changed_times = dirty.union(&found.late).union(&dirty_groups.time);

        dirty_groups.time = dirty_groups.time.without(&with_history).without(&closed);

        let tail_times = match below {
            Some(below) => {
                changed_times = changed_times.union(&below.changed);
                let unstored = [grid.finite().start..stored.start, stored.end..below.stored.end];
                let behind = below.buckets.union(&unstored.into_iter().collect());
                dirty = dirty.union(&base_grid.cover_all(&behind));
                base_grid.cover_all(&below.tail_bounds.buckets)
            }
            None => {
                if !is_indexed {
                    dirty.coarsen(MOST_UNINDEXED_RANGES);
                }
                RangeSet::from(stored.clone()).complement()
            }
        };
        let dirty = dirty.without(&closed);
        let changed = grid.cover_all(&changed_times.within(stored.clone()).without(&closed));
        let mut stale = Self {
            buckets: changed.union(&grid.cover_all(&dirty)),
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
}

/// Plans how to compute `buckets`, which are the pending ones among `wanted`.
pub fn plan_read<Z: Zone>(
    rollup: &RollupSpec<Z>,
    stale: &Stale,
    wanted: &RangeSet,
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
        return ReadPlan { direct, pieces: Vec::new(), from_source: raw };
    }

    // In `split`, the dirty groups come from the source and the others from storage.
    let (groups, split) = (&stale.dirty_groups, grid.cover_all(&stale.dirty_groups.time));
    let mut pieces = vec![
        Piece::Source(raw.intersection(&merged).into()),
        Piece::Source(groups.at(valid.intersection(&split))),
    ];
    // A bucket with a dirty part is put together from its history and the next finer level.
    let dirty = raw.within(stored());
    pieces.extend(history_pieces(rollup, &stale.expiry, &grid.cover_all(&dirty)));
    let descent =
        Descent { watermark: stale.stored.end, stale: &dirty, with_history: Some(rollup.id) };
    let rest = descent.run(Some(rollup), merged, probes, |level, whole| {
        let taken = if groups.show_in(level) { whole } else { whole.without(&split) };
        pieces.extend(groups.around(&taken, &split).map(|region| Piece::Stored(level.id, region)));
        taken
    });
    let unsupplied = rest.intersection(&valid);
    pieces.extend(groups.around(&unsupplied, &split).map(Piece::Source));

    let from_source = raw.union(&unsupplied);
    // Read the late rows as one long range, which is cheaper than many short ones and selects the same rows.
    if let Some(late) = stale.late.intersection(&valid).hull() {
        let times = wanted.within(late).within(stored()).without(&from_source);
        pieces.extend(groups.around(&times, &split).map(Piece::Late));
    }
    ReadPlan { direct, pieces, from_source }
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
