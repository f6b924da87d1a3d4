//! Plans one batch of a refresh: what to store, what stays logged, and where the watermark goes.

use crate::{Probes, RollupSpec, State, Write, Writer};
use strata_time::{Expiry, FIRST, RangeSet, Span, Tick, Zone};

/// Late rows slow readers down, so past this many, those outside the window are merged too.
const MOST_LATE_ROWS_LEFT: usize = 10_000;

pub struct Request {
    /// The buckets that may be stored.
    pub window: Span,
    /// The watermark to reach. The fence must have been raised to it before the snapshot was taken.
    pub target: Option<Tick>,
    /// Whether valid buckets are rewritten too, which repairs any damage.
    pub force: bool,
    /// Whether rows are about to expire, so that nothing in the window may be left pending.
    pub is_final: bool,
    /// Whether readers see only what is stored.
    pub is_materialized_only: bool,
    /// Whether buckets with faults are retried even if they have not changed.
    pub retries_faults: bool,
    /// The buckets in which this refresh has found a row that cannot be aggregated.
    pub uncountable: RangeSet,
}

pub trait RefreshProbes {
    fn probes(&self) -> &impl Probes;
    /// For a stacked rollup, the buckets in which the one below has rows past its watermark.
    fn tail_below(&self) -> RangeSet;
    /// Returns the first part of `work`, sized for one batch. Below the watermark it must be whole buckets.
    fn batch(&self, work: &RangeSet, watermark: Tick) -> RangeSet;
    /// Trims `times` to run from the bucket of its first source row to the bucket of its last.
    fn extent(&self, times: &RangeSet) -> RangeSet;
}

#[derive(Debug)]
pub struct RefreshPlan {
    /// From the old watermark to the new one.
    pub advance: Span,
    /// The new expiry state, if new rows have appeared in an expired range.
    pub expiry: Option<Expiry>,
    pub writes: Vec<Write>,
    /// The times whose stored rows may change.
    pub changed: RangeSet,
    /// What to log for the rollups that are stacked on this one.
    pub changed_for_above: RangeSet,
    /// The new contents of the invalidation log.
    pub still_dirty: RangeSet,
    /// The times whose late rows are kept. The others are deleted, having been merged or read from the source.
    pub late_left: RangeSet,
    /// The buckets whose recorded faults are deleted, because they are retried or are in `Request::uncountable`.
    pub cleared_faults: RangeSet,
    /// The remaining work: from the start of the next batch to the end of the last.
    pub rest: Option<Span>,
}

/// Plans one batch. `members` are a base and its levels, each after its parent.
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

    // Changes to joined tables are applied even outside the window. Under `materialized_only` that
    // would change what readers see, so there they stay logged, as dirty times.
    let joined = state.changes.late_rows.joined.clone().unwrap_or_default();
    let postponed = match request.is_materialized_only {
        true => state.changes.dirty_groups.time.union(&joined).without(&window),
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
    // The rollup below logs no changes past its watermark, so buckets built on its tail stay dirty.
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
    let late_buckets = found.late.intersection(&valid).without(&late_left);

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
    // Add before recomputing: a level's recomputed bucket may include the added rows, and must not get them twice.
    let mut groups = found.dirty_groups;
    let late = if base.takes_deltas { late_buckets } else { RangeSet::default() };
    writer.add(
        members,
        old,
        &batch.without(&replaced),
        groups.around(&late, &groups.time),
        &replaced,
    );
    for member in members.iter().filter(|_| request.force) {
        writer.writes.push(Write::Clear(member.id, member.grid().cover_all(&replaced)));
    }
    writer.recompute(members, &replaced);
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

/// Returns the whole span of each fault that overlaps `asked`, or that a change may have fixed.
fn retried_faults<Z: Zone>(base: &RollupSpec<Z>, state: &State, asked: &RangeSet) -> RangeSet {
    if state.faults.is_empty() || state.changes.late_rows.joined.is_some() {
        return state.faults.iter().cloned().collect();
    }
    let (grid, changes) = (base.grid(), &state.changes);
    let changed = changes.dirty.union(&changes.late_rows.buckets(&grid));
    let tried = grid.cover_all(&changed.union(&changes.dirty_groups.time).union(asked));
    state.faults.iter().filter(|&fault| !tried.within(fault.clone()).is_empty()).cloned().collect()
}

/// Returns the times whose late rows stay unmerged: `outside` the window, or none if they must be merged anyway.
fn late_rows_left<Z>(
    members: &[RollupSpec<Z>],
    state: &State,
    request: &Request,
    outside: RangeSet,
    probes: &impl Probes,
) -> RangeSet {
    // After any expiry, a level may be recomputed from the source, which would count leftover late rows twice.
    let has_expired = || {
        state.expiry.horizon.is_some()
            || members.iter().any(|member| probes.marks(member.id).cut.is_some())
    };
    match state.changes.late_rows.count_in(&outside) {
        // The rows of joined tables are all consumed, and were joined with these.
        _ if state.changes.late_rows.joined.is_some() => RangeSet::default(),
        0 => outside,
        count if count > MOST_LATE_ROWS_LEFT || request.is_final || has_expired() => {
            RangeSet::default()
        }
        _ => outside,
    }
}
