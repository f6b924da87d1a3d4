//! One transaction's worth of a refresh.

use super::change::{Change, Tally};
use super::{faults, portion};
use crate::capture::{fence, notes};
use crate::catalog::fault::{self, Fault, Kind};
use crate::catalog::late::LateRows;
use crate::catalog::log::{self, Invalidations};
use crate::catalog::relinking::Relinkings;
use crate::catalog::{Entry, Rollup};
use crate::merge::relinked::{Relinked, Search};
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::{relation, transaction};
use crate::read::Pending;
use crate::{columnstore, history};
use strata_limits::budget::Thrift;
use strata_time::{FIRST, LAST, RangeSet, Span, Tick};

/// Readers pay for each late row, so a window leaves no more than this many behind.
const MOST_LATE_ROWS_LEFT: usize = 10_000;

pub struct Request {
    /// The buckets that may be stored.
    pub window: Span,
    /// Where the watermark is to go. The fence is there already, and was before the snapshot.
    pub target: Option<Tick>,
    /// Whether valid buckets are stored again too.
    pub force: bool,
    /// Whether rows are about to expire, so that nothing in the window may be left pending.
    pub is_final: bool,
    /// The time from the first row of the last batch to its end.
    pub last_length: Option<Tick>,
    pub thrift: Thrift,
    /// Whether the buckets that have failed are tried again though they have not changed.
    pub retries_faults: bool,
    /// The buckets in which this refresh has found a row that cannot be counted.
    pub uncountable: Vec<Fault>,
    /// Whether the states are stored first, and the values bucket by bucket, since one has failed.
    pub defers_values: bool,
    /// The times that the last batch tried to store.
    pub attempted: RangeSet,
}

#[derive(Default)]
pub struct Outcome {
    pub did_work: bool,
    pub tally: Tally,
    /// Where the next batch starts, and where the last will end.
    pub rest: Option<Span>,
    pub length: Option<Tick>,
    pub faults: Vec<Fault>,
}

impl Request {
    pub fn new(window: Span, target: Option<Tick>, force: bool) -> Self {
        Self {
            window,
            target,
            force,
            is_final: false,
            last_length: None,
            thrift: Thrift::default(),
            retries_faults: true,
            uncountable: Vec::new(),
            defers_values: false,
            attempted: RangeSet::default(),
        }
    }

    /// A window always starts on a cut, also where the last batch ended inside a bucket.
    pub fn go_on_from(&mut self, rollup: &Rollup, rest: &Span, length: Option<Tick>) {
        self.window.start = rollup.definition.grid.cut_below(rest.start);
        self.last_length = length;
        self.defers_values = false;
    }
}

/// Everything is read under the one snapshot, so a log row is consumed only with its change.
pub fn run(rollup: &Rollup, entry: Entry, request: &mut Request, snapshot: &Snapshot) -> Outcome {
    let (grid, window) = (&rollup.definition.grid, RangeSet::from(request.window.clone()));
    let stored = Entry::stored(Some(entry), grid);
    let (old, target) = (stored.end, request.target.unwrap_or(stored.end).max(stored.end));
    crate::read::security::require_owner_sees_all(rollup);
    relation::learn_partitions(rollup.source_rows().table);
    let (log, relinkings) =
        (Invalidations::read(rollup.id, Some(snapshot)), Relinkings::read(rollup.id, snapshot));
    let (mut relinked, mut invalid) =
        Relinked::of(rollup, &relinkings.versions, stored.clone(), Search::Always, snapshot);
    // Elsewhere a window is about cost, and these cost little. Here it decides what readers see.
    if entry.materialized_only {
        invalid = invalid.union(&relinked.ranges.without(&window));
    }
    let late_rows = LateRows::read(rollup, LAST, Some(snapshot));
    invalid = invalid.union(&log.ranges());
    let mut retried = fault::buckets(rollup.id, Kind::Row, snapshot);
    if !retried.is_empty() {
        let asked = if request.retries_faults { window.clone() } else { (old..target).into() };
        let changed = invalid.union(&late_rows.buckets(rollup)).union(&relinked.ranges);
        retried = fault::touched(rollup.id, &grid.cover_all(&changed.union(&asked)), snapshot);
    }
    let uncountable: RangeSet =
        request.uncountable.iter().map(|fault| fault.buckets.clone()).collect();
    invalid = invalid.union(&retried).union(&uncountable);
    let invalid = grid.cover_all(&invalid.within(stored.clone())).within(stored.clone());
    let past = history::revive(rollup, entry, &invalid, &late_rows, snapshot);
    let sealed = past.sealed(grid);
    let invalid = invalid.without(&sealed);
    relinked.ranges = relinked.ranges.without(&grid.cover_all(&invalid)).without(&sealed);

    let mut work = invalid
        .union(&(if request.force { stored.start } else { old }..target).into())
        .intersection(&window)
        .without(&sealed)
        .without(&uncountable);
    // Changes past the bottom's watermark are logged nowhere, so what is built on them stays invalid.
    let unsettled = match rollup.below().filter(|_| !work.is_empty() || target > old) {
        Some(below) => grid.cover_all(Pending::under(rollup, &below, snapshot).tail(snapshot)),
        None => RangeSet::default(),
    };
    if !entry.materialized_only && !request.is_final {
        work = work.without(&unsettled);
    }
    if !invalid.is_empty() || target > old {
        fence::settle(rollup.id);
    }
    let (batch, length) = portion::first(rollup, &work, request, old, snapshot);
    let batch = batch.without(&sealed).without(&uncountable);
    let rest = work.without(&batch).hull();
    let new = match rest {
        Some(_) => batch.hull().map_or(old, |done| done.end.clamp(old, target)),
        None => target,
    };
    let mergeable_from = if rollup.definition.takes_deltas { old } else { grid.cut_above(old) };
    let replaced = grid.cover_all(&batch.within(FIRST..mergeable_from)).within(FIRST..new);

    let members = rollup.and_levels(Some(snapshot));
    let mut late = RangeSet::from(stored).without(&invalid).without(&replaced);
    let mut left = late.without(&window).without(&relinked.ranges);
    // A level may then be made from the source, which has the late rows too.
    let has_expired = || {
        past.horizon.is_some()
            || members.iter().any(|member| member.entry_at(snapshot).cut.is_some())
    };
    let count = late_rows.count_in(&left);
    if count > MOST_LATE_ROWS_LEFT || count > 0 && (request.is_final || has_expired()) {
        left = RangeSet::default();
    }
    late = late.without(&left);
    let late_buckets = late_rows.buckets(rollup).intersection(&late);

    let advance = RangeSet::from(old..new);
    let covered = batch.union(&advance);
    let skipped = occupied(rollup, &advance.without(&batch), snapshot);
    let still_invalid =
        invalid.without(&batch).union(&covered.intersection(&unsettled)).union(&skipped);
    let still_invalid = still_invalid.without(&uncountable);
    let has_logs = !relinkings.versions.is_empty() || late_rows.count_in(&left.complement()) > 0;
    let asked = if request.retries_faults { window } else { RangeSet::default() };
    let has_faults = !retried.union(&uncountable).is_empty()
        || members.iter().any(|member| !unvalued(member, &asked, snapshot).is_empty());
    if covered.is_empty() && !has_logs && !has_faults && log.are(&still_invalid) {
        return Outcome::default();
    }
    if transaction::is_repeatable() {
        // The snapshot is older than the fence, and may have missed changes that were not logged.
        notes::doubted(rollup.id, old..new);
    }
    notes::advanced(rollup.id, old..new);

    // First, because in an old snapshot this is what fails if another refresh has committed since.
    set_watermark(rollup, if new > old { Some(new) } else { entry.watermark }, snapshot);
    let changed = covered.union(&late_buckets).union(&relinked.ranges);
    let for_above = changed.union(&invalid.intersection(&uncountable));
    let late = late_buckets.hull().map(|hull| late.within(hull)).unwrap_or_default();
    let change = Change {
        added: batch.without(&replaced),
        late,
        replaced,
        relinked,
        is_forced: request.force,
        is_large: length.or(request.last_length).is_some() && !request.thrift.is_on(),
        old,
        watermark: new,
    };
    request.attempted = changed.within(FIRST..new);
    fault::clear(rollup.id, Kind::Row, &retried.union(&uncountable), snapshot);
    let mut found = request.uncountable.clone();
    found.retain(|fault| fault.buckets.start < new);
    found.iter().for_each(|fault| faults::record(rollup, fault));

    let as_stored =
        |member: &Rollup| Rollup { omits_values: request.defers_values, ..member.clone() };
    let tally = change.apply(&Vec::from_iter(members.iter().map(as_stored)), &changed, snapshot);
    for member in &members {
        let mut buckets = unvalued(member, &changed.union(&asked), snapshot);
        if request.defers_values {
            buckets = buckets.union(&member.definition.grid.cover_all(&changed));
        }
        if !buckets.is_empty() {
            let of_values = faults::fill_values(member, &buckets, snapshot);
            of_values.iter().for_each(|fault| faults::record(member, fault));
            found.extend(of_values);
        }
    }
    log.replace(&still_invalid, snapshot);
    relinkings.consume(snapshot);
    late_rows.consume(rollup, &left, snapshot);
    for (above, read) in rollup.above() {
        log::invalidate(above, &Rollup::get(read).definition.grid.cover_all(&for_above));
    }
    Outcome { did_work: !changed.is_empty() || has_faults, tally, rest, length, faults: found }
}

/// The buckets at `times` whose values have failed.
fn unvalued(member: &Rollup, times: &RangeSet, snapshot: &Snapshot) -> RangeSet {
    if times.is_empty() {
        return RangeSet::default();
    }
    let buckets = fault::buckets(member.id, Kind::Value, snapshot);
    buckets.intersection(&member.definition.grid.cover_all(times))
}

/// For a base and its levels.
pub fn set_watermark(base: &Rollup, watermark: Option<Tick>, snapshot: &Snapshot) {
    let update =
        sql("UPDATE strata_internal.rollup SET watermark = $2 WHERE base_id = $1").at(snapshot);
    update.bind(base.id).bind(watermark.map(|tick| tick as i64)).run();
}

/// In an old snapshot this fails if the storage of a base or its levels has changed since, and it
/// makes others fail whose snapshots do not see this transaction.
pub fn claim(base: &Rollup, snapshot: &Snapshot) {
    base.entry_at(snapshot);
    sql("UPDATE strata_internal.rollup SET watermark = watermark WHERE base_id = $1")
        .bind(base.id)
        .at(snapshot)
        .run();
}

/// The part of `ranges` from its first row to its last.
fn occupied(rollup: &Rollup, ranges: &RangeSet, snapshot: &Snapshot) -> RangeSet {
    let extent = || {
        let source = Some(rollup.source_rows()).filter(|_| !ranges.is_empty())?;
        Some(source.first(ranges, snapshot)?..source.last(ranges, snapshot)? + 1)
    };
    let compressed = rollup.below().map(|below| {
        let cut_off = ranges.within(below.entry_at(snapshot).cut_off(&below.definition.grid));
        let raw = (!cut_off.is_empty())
            .then(|| rollup.bottom().source_rows().extent(&cut_off, "true", snapshot));
        columnstore::spans(&below, ranges, snapshot).union(&raw.flatten().into_iter().collect())
    });
    let all = compressed.unwrap_or_default().union(&extent().into_iter().collect());
    ranges.intersection(&rollup.definition.grid.cover_all(&all))
}
