//! Runs one batch of a refresh: reads the logs, plans, applies the writes, and moves the watermark.

use super::{batch_size, faults};
use crate::capture::{fence, txn_changes};
use crate::catalog::fault::{self, Fault, Kind};
use crate::catalog::log::{self, Invalidations};

use crate::catalog::{Entry, expiry, rollups};
use crate::columnstore;

use crate::exec::writes::Applier;
use crate::exec::{ChangedRows, Deltas, Pending, Prober};
use crate::pg::snapshot::Snapshot;
use crate::pg::{relation, transaction};
use crate::rollup::{Rollup, security};
use crate::storage::{Pushdown, late};
use std::cell::Cell;
use strata_core::{Changes, Probes, RefreshProbes, Request, State, plan_refresh};
use strata_limits::budget::MemoryBackoff;
use strata_time::{FIRST, RangeSet, Span, Tick};

/// The request for the next batch, and the state that carries over from earlier batches and retries.
pub struct Batch {
    pub request: Request,
    /// The time span of the previous batch, measured from its first row.
    pub last_length: Option<Tick>,
    pub backoff: MemoryBackoff,
    /// The errors behind `request.uncountable`.
    pub faults: Vec<Fault>,
    /// Set after a value has failed to compute. States are then stored first, and values are filled in separately.
    pub defers_values: bool,
    /// Set after a failure that no row of the source explains. The buckets of late rows are then computed from the source.
    pub skips_late_rows: bool,
    /// The times that the last attempt tried to store.
    pub attempted: RangeSet,
}

#[derive(Default)]
pub struct Outcome {
    pub did_work: bool,
    pub rows_read: i64,
    pub rows_written: i64,
    /// The remaining work: from the start of the next batch to the end of the last.
    pub rest: Option<Span>,
    pub length: Option<Tick>,
    pub faults: Vec<Fault>,
}

impl Batch {
    pub fn first(window: Span, target: Option<Tick>, force: bool) -> Self {
        let request = Request {
            window,
            target,
            force,
            is_final: false,
            is_materialized_only: false,
            retries_faults: true,
            uncountable: RangeSet::default(),
        };
        Self {
            request,
            last_length: None,
            backoff: MemoryBackoff::default(),
            faults: Vec::new(),
            defers_values: false,
            skips_late_rows: false,
            attempted: RangeSet::default(),
        }
    }

    /// Moves the window on to `rest`. It starts on a bucket boundary, even if the last batch ended inside a bucket.
    pub fn go_on_from(&mut self, base: &Rollup, rest: &Span, length: Option<Tick>) {
        self.request.window.start = base.definition.grid.cut_below(rest.start);
        (self.last_length, self.defers_values) = (length, false);
    }
}

/// Runs one batch. Logs and source are read under one snapshot, so a log row is consumed only with its change.
pub fn run(base: &Rollup, entry: Entry, batch: &mut Batch, snapshot: &Snapshot) -> Outcome {
    security::require_owner_sees_all(base);
    relation::learn_partitions(base.source_rows().table);
    batch.request.is_materialized_only = entry.materialized_only;
    let log = Invalidations::read(base.id, Some(snapshot));
    let (grid, stored) = (&base.definition.grid, entry.stored(&base.definition.grid));
    let late_rows = late::read(base, snapshot);
    let mut state = State {
        marks: entry.marks(),
        expiry: expiry::of(entry, snapshot),
        changes: Changes { dirty: log.ranges(), late_rows, ..Changes::default() },
        faults: fault::spans(base.id, Kind::Row, snapshot),
    };
    if !state.changes.dirty.is_empty()
        || !state.faults.is_empty()
        || !state.changes.late_rows.times.is_empty()
        || state.changes.late_rows.joined.is_some()
        || batch.request.target > Some(stored.end)
    {
        fence::await_invalidations();
    }
    let members = base.and_levels(Some(snapshot));
    state.changes.add(&batch.request.uncountable.clone().into());
    if batch.skips_late_rows {
        state.changes.add(&state.late_times(&base.spec(), stored.clone()).into());
    }
    batch.attempted = state.late_times(&base.spec(), stored.clone());
    let changed = ChangedRows::complete(base, &mut state, stored.clone(), snapshot);
    batch.attempted = changed.buckets(base);
    let alone = Deltas::alone(base, members.len() > 1, stored.end);
    let deltas = Deltas::of(base, &changed, Pushdown::default(), &alone, snapshot);
    // Groups outside the window are not computed now, and the log has only times.
    let (mut dirty, request) = (deltas.dirty.clone(), &batch.request);
    let outside = dirty.groups.time.without(&grid.cover(request.window.clone()).into());
    (dirty.whole, dirty.groups.time) =
        (dirty.whole.union(&outside), dirty.groups.time.without(&outside));
    state.changes.add(&dirty);

    let probes = BatchProber { prober: Prober { base, snapshot }, batch, length: Cell::new(None) };
    let plan =
        plan_refresh(&Vec::from_iter(members.iter().map(Rollup::spec)), &state, request, &probes);
    let (length, late_rows) = (probes.length.get(), &state.changes.late_rows);

    let asked =
        if request.retries_faults { request.window.clone().into() } else { RangeSet::default() };
    let has_logs =
        late_rows.joined.is_some() || late_rows.count_in(&plan.late_left.complement()) > 0;
    let has_faults = !plan.cleared_faults.is_empty()
        || members.iter().any(|member| !unvalued(member, &asked, snapshot).is_empty());
    if plan.changed.is_empty() && !has_logs && !has_faults && log.are(&plan.still_dirty) {
        deltas.close();
        return Outcome::default();
    }
    if transaction::is_repeatable() {
        // The snapshot is older than the fence, and may have missed changes that were not logged.
        txn_changes::invalidate_at_commit(base.id, plan.advance.clone());
    }
    txn_changes::advanced(base.id, plan.advance.clone());

    // Update the catalog row first: under an old snapshot, this is what fails if another refresh has committed since.
    let watermark = plan.advance.end;
    rollups::set_watermark(
        base.id,
        if plan.advance.is_empty() { entry.watermark } else { Some(watermark) },
        snapshot,
    );
    plan.expiry.iter().for_each(|expiry| expiry::store(base.id, expiry, snapshot));
    batch.attempted = plan.changed.within(FIRST..watermark);
    fault::clear(base.id, Kind::Row, &plan.cleared_faults, snapshot);
    let mut found = batch.faults.clone();
    found.retain(|fault| fault.buckets.start < watermark);
    found.iter().for_each(|fault| faults::record(base, fault));

    columnstore::thaw_all(&members, &plan.changed, snapshot);
    let is_large = length.or(batch.last_length).is_some() && !batch.backoff.is_on();
    let mut applier = Applier {
        deltas: Some(&deltas),
        omits_values: batch.defers_values,
        is_large,
        ..Applier::default()
    };
    applier.apply(base, &plan.writes, snapshot);
    for member in &members {
        let mut buckets = unvalued(member, &plan.changed.union(&asked), snapshot);
        if batch.defers_values {
            buckets = buckets.union(&member.definition.grid.cover_all(&plan.changed));
        }
        if !buckets.is_empty() {
            let of_values = faults::fill_values(member, &buckets, snapshot);
            of_values.iter().for_each(|fault| faults::record(member, fault));
            found.extend(of_values);
        }
    }
    log.replace(&plan.still_dirty, snapshot);

    late::consume(base, late_rows, &plan.late_left, snapshot);
    for (above, read) in base.above() {
        log::invalidate(
            above,
            &Rollup::get(read).definition.grid.cover_all(&plan.changed_for_above),
        );
    }
    let Applier { rows_read, rows_written, .. } = applier;
    deltas.close();
    Outcome {
        did_work: !plan.changed.is_empty() || has_faults,
        rows_read,
        rows_written,
        rest: plan.rest,
        length,
        faults: found,
    }
}

/// Returns the buckets at `times` whose values have failed to compute.
fn unvalued(member: &Rollup, times: &RangeSet, snapshot: &Snapshot) -> RangeSet {
    if times.is_empty() {
        return RangeSet::default();
    }
    let buckets = fault::buckets(member.id, Kind::Value, snapshot);
    buckets.intersection(&member.definition.grid.cover_all(times))
}

struct BatchProber<'a> {
    prober: Prober<'a>,
    batch: &'a Batch,
    /// The batch length that `batch_size::choose` found, to reuse for the next batch.
    length: Cell<Option<Tick>>,
}

impl RefreshProbes for BatchProber<'_> {
    fn probes(&self) -> &impl Probes {
        &self.prober
    }

    fn tail_below(&self) -> RangeSet {
        let Prober { base, snapshot } = self.prober;
        let tail = |below| Pending::under(base, &below, snapshot).tail(snapshot).clone();
        base.below().map(tail).unwrap_or_default()
    }

    fn batch(&self, work: &RangeSet, watermark: Tick) -> RangeSet {
        let Prober { base, snapshot } = self.prober;
        let (taken, length) = batch_size::choose(base, work, self.batch, watermark, snapshot);
        self.length.set(length);
        taken
    }

    fn extent(&self, times: &RangeSet) -> RangeSet {
        let Prober { base, snapshot } = self.prober;
        if times.is_empty() {
            return RangeSet::default();
        }
        let not_in_chunks = base.below().map(|below| {
            let cut_off = times.within(below.entry_at(snapshot).cut_off(&below.definition.grid));
            let raw = (!cut_off.is_empty())
                .then(|| base.bottom().source_rows().extent(&cut_off, snapshot));
            columnstore::spans(&below, times, snapshot).union(&raw.flatten().into_iter().collect())
        });
        let rows = base.source_rows().extent(times, snapshot).into_iter().collect();
        times.intersection(
            &base.definition.grid.cover_all(&not_in_chunks.unwrap_or_default().union(&rows)),
        )
    }
}
