//! One refresh of one rollup, as a series of batches between which the caller may commit.

use super::batch::{Batch, Outcome};
use super::{Window, fitting, target, waiting, zone_rules};
use crate::capture::{fence, txn_changes};
use crate::catalog::fault::{self, Fault, Kind};
use crate::catalog::runs::{self, Record};
use crate::catalog::{RollupId, log, rollups};
use crate::columnstore;
use crate::exec::writes;
use crate::pg::memory;
use crate::pg::snapshot::{self, Snapshot};
use crate::rollup::{Rollup, security};
use crate::storage::late;
use strata_time::{RangeSet, Span, Tick};

pub enum Progress {
    /// The fraction of the time span that is done.
    Partial(f64),
    Done,
}

pub struct Run {
    pub id: RollupId,
    pub force: bool,
    /// Whether each step has a transaction to itself.
    pub commits: bool,
    /// Whether new rows may be left for a later run, if they are few for the states that they would change.
    pub may_wait: bool,
    /// Whether the run is recorded even if there was nothing to do.
    pub is_always_recorded: bool,
    pub record: Record,
    pub did_work: bool,
    /// The first bucket that could not be stored, and why.
    pub fault: Option<Fault>,
    window: Window,
    /// The next batch. Its target is fixed by the first step, so that the run ends however fast rows arrive.
    next: Option<Batch>,
    /// The time of the first row, which progress is measured from.
    origin: Option<Tick>,
}

impl Run {
    pub fn new(id: RollupId, window: Window) -> Self {
        Self {
            id,
            force: false,
            commits: false,
            may_wait: false,
            is_always_recorded: true,
            record: Record::starting_now(id),
            did_work: false,
            fault: None,
            window,
            next: None,
            origin: None,
        }
    }

    /// Runs the next batch. The caller holds the refresh lock, and capture is ready.
    pub fn step(&mut self) -> Progress {
        memory::scratch_with(self, |run| run.step_in(&Rollup::get(run.id)))
    }

    fn step_in(&mut self, rollup: &Rollup) -> Progress {
        if self.next.is_none() {
            zone_rules::follow(rollup);
        }
        txn_changes::log_early(self.id);
        let mut next = match self.next.take() {
            Some(next) => next,
            None if self.force && self.window.end.is_none() && self.rewind(rollup) => {
                return Progress::Partial(0.0);
            }
            None => match snapshot::with_next(|snapshot| self.plan(rollup, snapshot)) {
                Some(first) => first,
                None => return Progress::Done,
            },
        };
        let watermark = rollup.entry().stored(&rollup.definition.grid).end;
        // Lower the fence only in a transaction of our own, where the watermark is known to be committed.
        if self.commits {
            fence::lower(self.id, next.request.target.unwrap_or(watermark).max(watermark));
        }
        if let Some(target) = next.request.target {
            fence::raise(self.id, target);
        } else if fence::position(self.id) < watermark {
            fence::raise(self.id, watermark);
        }
        snapshot::with_next(|snapshot| {
            let Outcome { did_work, rows_read, rows_written, rest, length, faults } =
                fitting::run(rollup, &mut next, snapshot);
            self.did_work |= did_work;
            self.fault =
                self.fault.take().into_iter().chain(faults).find(|it| it.message.is_some());
            self.record.rows_read += rows_read;
            self.record.rows_written += rows_written;
            let Some(rest) = rest else { return self.finish(rollup, snapshot) };
            let share = self.share_done(rollup, next.request.window.start, &rest, snapshot);
            rollups::set_progress(self.id, share);
            next.go_on_from(rollup, &rest, length);
            self.next = Some(next);
            Progress::Partial(share)
        })
    }

    /// Returns the first batch, or `None` if all that is pending is to wait.
    fn plan(&self, rollup: &Rollup, snapshot: &Snapshot) -> Option<Batch> {
        let entry = rollup.entry_at(snapshot);
        let from = entry.stored(&rollup.definition.grid).end;
        let target = target::find(rollup, entry.materialized_only, self.window, from, snapshot);
        let may_wait = self.may_wait && !self.is_always_recorded && !entry.materialized_only;
        if may_wait && waiting::late_rows_wait(rollup, snapshot) {
            return None;
        }
        let target = target
            .filter(|&end| !(may_wait && waiting::new_rows_wait(rollup, from..end, snapshot)));
        let mut first = Batch::first(self.window.buckets(rollup), target, self.force);
        first.request.retries_faults = !self.record.is_scheduled;
        Some(first)
    }

    /// Lowers a watermark that a since-deleted outlier has carried past the newest row. Returns whether it did.
    fn rewind(&self, rollup: &Rollup) -> bool {
        snapshot::with_next(|snapshot| {
            let (entry, start) = (rollup.entry_at(snapshot), rollup.definition.grid.finite().start);
            let proper =
                target::find(rollup, entry.materialized_only, Window::default(), start, snapshot);
            let grid = &rollup.definition.grid;
            // History cannot be recomputed, so the watermark stays at or above the end of the horizon's bucket.
            let floor = entry.horizon.map(|horizon| grid.cut_above(horizon));
            let proper = proper.max(floor);
            let Some(watermark) = entry.watermark.filter(|_| proper < entry.watermark) else {
                return false;
            };
            let proper = proper.map(|proper| grid.cut_below(proper)).filter(|&cut| cut > start);
            let released = RangeSet::from(proper.unwrap_or(start)..watermark);
            rollups::set_watermark(rollup.id, proper, snapshot);

            let members = rollup.and_levels(Some(snapshot));
            fault::clear(rollup.id, Kind::Row, &released, snapshot);
            // A level may be recomputed from the source, which would count the late rows twice.
            late::invalidate(rollup, snapshot);
            columnstore::thaw_all(&members, &released, snapshot);
            let specs = Vec::from_iter(members.iter().map(Rollup::spec));
            writes::plan_and_apply(rollup, snapshot, |writer| writer.recompute(&specs, &released));
            let widest = members
                .iter()
                .fold(released, |ranges, level| level.definition.grid.cover_all(&ranges));
            rollup.all_above().into_iter().for_each(|above| log::invalidate(above, &widest));
            true
        })
    }

    fn share_done(&mut self, rollup: &Rollup, from: Tick, rest: &Span, snapshot: &Snapshot) -> f64 {
        let from = from.max(rollup.definition.grid.finite().start);
        let first_row = || {
            rollup.source_rows().first(&(from..rest.start).into(), snapshot).unwrap_or(rest.start)
        };
        let origin = *self.origin.get_or_insert_with(first_row);
        (rest.start - origin) as f64 / (rest.end - origin) as f64
    }

    fn finish(&self, rollup: &Rollup, snapshot: &Snapshot) -> Progress {
        if self.did_work || self.is_always_recorded {
            rollups::finish_refresh(self.id, snapshot);
            let error = self.fault.as_ref().and_then(|fault| fault.message.as_deref());
            runs::add(&self.record, error.map(|it| security::redacted(rollup, it)).as_deref());
            log::trim_ddl_log(self.id);
        }
        Progress::Done
    }
}
