//! Planning one batch of a refresh: what to store, what stays logged, and where the watermark goes.

use crate::{Probes, RollupSpec, State, Write, Writer};
use strata_time::{Expiry, FIRST, RangeSet, Span, Tick, Zone};

/// Readers pay for each late row, so a window leaves no more than this many behind.
const MOST_LATE_ROWS_LEFT: usize = 10_000;

pub struct Request {
    /// The buckets that may be stored.
    pub window: Span,
    /// Where the watermark is to go. The fence is there already, and was before the snapshot.
    pub target: Option<Tick>,
    /// Whether valid buckets are written anew too, which repairs any damage.
    pub force: bool,
    /// Whether rows are about to expire, so that nothing in the window may be left pending.
    pub is_final: bool,
    /// Whether readers see only what is stored.
    pub is_materialized_only: bool,
    /// Whether the buckets that have failed are tried again though they have not changed.
    pub retries_faults: bool,
    /// The buckets in which this refresh has found a row that cannot be counted.
    pub uncountable: RangeSet,
}

pub trait RefreshProbes {
    fn probes(&self) -> &impl Probes;
    /// For a stacked rollup, the buckets in which the one below has rows past its watermark.
    fn tail_below(&self) -> RangeSet;
    /// The start of `work`, as much as one batch should take. Below the watermark it has whole buckets.
    fn batch(&self, work: &RangeSet, watermark: Tick) -> RangeSet;
    /// The part of `times` from the bucket of its first row to that of its last.
    fn extent(&self, times: &RangeSet) -> RangeSet;
}

#[derive(Debug)]
pub struct RefreshPlan {
    /// From the old watermark to the new one.
    pub advance: Span,
    /// The new expiry, if rows have turned up where all had expired.
    pub expiry: Option<Expiry>,
    pub writes: Vec<Write>,
    /// The times whose stored rows may change.
    pub changed: RangeSet,
    /// What to log for the rollups that are stacked on this one.
    pub changed_for_above: RangeSet,
    /// What replaces the log of dirty times. The log of dirty groups is always used up.
    pub still_dirty: RangeSet,
    /// The times whose late rows stay. All others are merged, or have come from the source.
    pub late_left: RangeSet,
    /// The buckets whose recorded faults no longer hold, or give way to `Request::uncountable`.
    pub cleared_faults: RangeSet,
    /// Where the next batch starts, and where the last will end.
    pub rest: Option<Span>,
}

/// `members` are a base and its levels, each after its parent.
pub fn plan_refresh<Z: Zone>(
    members: &[RollupSpec<Z>],
    state: &State,
    request: &Request,
    asker: &impl RefreshProbes,
) -> RefreshPlan {
    let probes = asker.probes();
    let (base, grid, uncountable) = (&members[0], members[0].grid(), &request.uncountable);
    let (stored, window) = (state.marks.stored(&grid), RangeSet::from(request.window.clone()));
    let (old, target) = (stored.end, request.target.unwrap_or(stored.end).max(stored.end));

    // Lookup changes are cheap, so we apply them even outside the window. Under `materialized_only`
    // that would change what readers see, so there they stay logged, as dirty times.
    let postponed = match request.is_materialized_only {
        true => state.changes.dirty_groups.time.without(&window),
        false => RangeSet::default(),
    };
    let asked = if request.retries_faults { window.clone() } else { (old..target).into() };
    let cleared_faults = retried_faults(base, state, &asked).union(uncountable);
    let found =
        state.changed_buckets(base, stored.clone(), &cleared_faults.union(&postponed), probes);
    let dirty = found.dirty.within(stored.clone());
    let skipped = found.expiry.sealed(&grid).union(uncountable);

    let unstored = RangeSet::from(if request.force { stored.start } else { old }..target);
    let mut work = dirty.union(&unstored).intersection(&window).without(&skipped);
    // Changes past the watermark below are logged nowhere, so what is built on them stays dirty.
    let unsettled = match !work.is_empty() || target > old {
        true => grid.cover_all(&asker.tail_below()),
        false => RangeSet::default(),
    };
    if !request.is_materialized_only && !request.is_final {
        work = work.without(&unsettled);
    }
    let batch = asker.batch(&work, old).without(&skipped);
    let rest = work.without(&batch).hull();
    let new = match rest {
        Some(_) => batch.hull().map_or(old, |done| done.end.clamp(old, target)),
        None => target,
    };
    let merged_from = if base.takes_deltas { old } else { grid.cut_above(old) };
    let replaced = grid.cover_all(&batch.within(FIRST..merged_from)).within(FIRST..new);

    let valid = RangeSet::from(stored).without(&dirty).without(&replaced);
    let outside = valid.without(&window).without(&found.dirty_groups.time);
    let late_left = late_rows_left(members, state, request, outside, probes);
    let late = valid.without(&late_left);
    let late_buckets = found.late.intersection(&late);

    let advance = RangeSet::from(old..new);
    let covered = batch.union(&advance);
    let still_dirty = (dirty.without(&batch).union(&covered.intersection(&unsettled)))
        .union(&asker.extent(&advance.without(&batch)))
        .without(uncountable);
    let changed = covered.union(&late_buckets).union(&found.dirty_groups.time);

    let faults: RangeSet = state.faults.iter().cloned().collect();
    let uncounted = faults.without(&cleared_faults).union(uncountable);
    let is_unsealing = found.expiry != state.expiry;
    let mut writer = Writer::new(new, &found.expiry, &uncounted, probes);
    members.iter().filter(|_| is_unsealing).for_each(|it| writer.unseal(it, &state.expiry));
    // In this order, since a level's bucket that is computed again may include what is added.
    let late = late_buckets.hull().map(|hull| late.within(hull)).unwrap_or_default();
    writer.add(members, old, &batch.without(&replaced), late, &replaced);
    for member in members.iter().filter(|_| request.force) {
        writer.writes.push(Write::Clear(member.id, member.grid().cover_all(&replaced)));
    }
    writer.recompute(members, &replaced);
    let mut groups = found.dirty_groups;
    groups.time = groups.time.without(&grid.cover_all(&replaced));
    writer.recompute_groups(members, &groups);

    RefreshPlan {
        advance: old..new,
        writes: writer.writes,
        expiry: is_unsealing.then_some(found.expiry),
        changed_for_above: changed.union(&dirty.intersection(uncountable)),
        changed,
        still_dirty,
        late_left,
        cleared_faults,
        rest,
    }
}

/// The whole of each fault that is asked for, or that a change may have mended.
fn retried_faults<Z: Zone>(base: &RollupSpec<Z>, state: &State, asked: &RangeSet) -> RangeSet {
    if state.faults.is_empty() {
        return RangeSet::default();
    }
    let (grid, changes) = (base.grid(), &state.changes);
    let changed = changes.dirty.union(&changes.late_rows.buckets(&grid));
    let tried = grid.cover_all(&changed.union(&changes.dirty_groups.time).union(asked));
    state.faults.iter().filter(|&fault| !tried.within(fault.clone()).is_empty()).cloned().collect()
}

/// `outside` the window, or nothing if the late rows there have to be merged all the same.
fn late_rows_left<Z>(
    members: &[RollupSpec<Z>],
    state: &State,
    request: &Request,
    outside: RangeSet,
    probes: &impl Probes,
) -> RangeSet {
    // A level may then be made from the source, which has the late rows too.
    let has_expired = || {
        state.expiry.horizon.is_some()
            || members.iter().any(|member| probes.marks(member.id).cut.is_some())
    };
    match state.changes.late_rows.count_in(&outside) {
        0 => outside,
        count if count > MOST_LATE_ROWS_LEFT || request.is_final || has_expired() => {
            RangeSet::default()
        }
        _ => outside,
    }
}
