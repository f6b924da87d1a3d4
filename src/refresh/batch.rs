//! One transaction's worth of a refresh.

use super::storage;
use crate::capture::{fence, notes};
use crate::catalog::log::{self, Invalidations};
use crate::catalog::{Entry, Rollup};
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::{relation, transaction};
use crate::read::{MOST_UNINDEXED_RANGES, Pending};
use crate::settings;
use strata_time::{RangeSet, Span, Tick};

const MOST_RANGES: usize = 128;

/// With no index each batch reads the whole table, so a build has no more than about this many.
const UNINDEXED_BATCHES: i64 = 8;

pub struct Request {
    /// The buckets that may be stored.
    pub window: Span,
    /// Where the watermark is to go. The fence is there already, and was before the snapshot.
    pub target: Option<Tick>,
    /// Whether valid buckets are stored again too.
    pub force: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub did_work: bool,
    pub rows_read: i64,
    pub rows_written: i64,
    /// Where the next batch starts, and where the last will end.
    pub rest: Option<Span>,
}

/// Everything is read under the one snapshot, so a log row is consumed only with its change.
pub fn run(rollup: &Rollup, entry: Entry, request: &Request, snapshot: &Snapshot) -> Outcome {
    let grid = &rollup.definition.grid;
    let old = entry.watermark.unwrap_or(grid.finite().start);
    let target = request.target.unwrap_or(old).max(old);
    relation::learn_partitions(rollup.source_rows().table);
    let log = Invalidations::read(rollup.id, Some(snapshot));
    let invalid = grid.cover_all(&log.ranges().within(grid.finite().start..old));

    let mut work =
        invalid.union(&(if request.force { grid.finite().start } else { old }..target).into());
    work = work.within(request.window.clone());
    // Changes past the base's watermark are logged nowhere, so what is built on them stays invalid.
    let unsettled = match rollup.below().filter(|_| !work.is_empty() || target > old) {
        Some(below) => grid.cover_all(Pending::as_read(&below, snapshot).tail(snapshot)),
        None => RangeSet::default(),
    };
    if !entry.materialized_only {
        work = work.without(&unsettled);
    }
    if !invalid.is_empty() || target > old {
        fence::settle(rollup.id);
    }
    let batch = first_batch(rollup, &work, snapshot);
    let rest = work.without(&batch).hull();
    let new = if rest.is_some() {
        batch.hull().map_or(old, |done| done.end.clamp(old, target))
    } else {
        target
    };

    let advance = RangeSet::from(old..new);
    let covered = batch.union(&advance);
    let skipped = occupied(rollup, &advance.without(&batch), snapshot);
    let still_invalid =
        invalid.without(&batch).union(&covered.intersection(&unsettled)).union(&skipped);
    if transaction::is_repeatable() {
        // The snapshot is older than the fence, and may have missed changes that were not logged.
        notes::doubted(rollup.id, old..new);
    }
    if covered.is_empty() && log.are(&still_invalid) {
        return Outcome::default();
    }

    // First, because in an old snapshot this is what fails if another refresh has committed since.
    set_watermark(rollup, if new > old { Some(new) } else { entry.watermark }, snapshot);
    log.replace(&still_invalid, snapshot);
    let (rows_read, rows_written) = storage::recompute(rollup, &batch, snapshot);
    rollup.above().into_iter().for_each(|above| log::invalidate(above, &covered));
    Outcome { did_work: !covered.is_empty(), rows_read, rows_written, rest }
}

pub fn set_watermark(rollup: &Rollup, watermark: Option<Tick>, snapshot: &Snapshot) {
    let update = sql("UPDATE strata_internal.rollup SET watermark = $2 WHERE id = $1").at(snapshot);
    update.bind(rollup.id).bind(watermark.map(|tick| tick as i64)).run();
}

/// The start of `work`, up to the bucket in which about `strata.batch_rows` rows are reached.
fn first_batch(rollup: &Rollup, work: &RangeSet, snapshot: &Snapshot) -> RangeSet {
    let grid = &rollup.definition.grid;
    let Some(mut batch) = work.groups(MOST_RANGES).next() else { return RangeSet::default() };
    let is_one_bucket = |hull: Span| grid.cut_above(hull.start + 1) >= hull.end;
    if work.hull().is_some_and(is_one_bucket) {
        return batch;
    }
    let (source, mut rows) = (rollup.source_rows(), i64::from(settings::BATCH_ROWS.get()));
    if !source.is_searchable() {
        const ESTIMATE: &str = "SELECT reltuples::bigint FROM pg_class WHERE oid = $1";
        rows = rows.max(sql(ESTIMATE).bind(source.table).value().unwrap_or(0) / UNINDEXED_BATCHES);
        batch = work.clone();
        batch.coarsen(MOST_UNINDEXED_RANGES);
    }
    match source.nth(&batch, rows - 1, snapshot) {
        Some(last) => batch.within(strata_time::FIRST..grid.cut_above(last + 1)),
        None => batch,
    }
}

/// The part of `ranges` from its first row to its last.
fn occupied(rollup: &Rollup, ranges: &RangeSet, snapshot: &Snapshot) -> RangeSet {
    let extent = || {
        let source = Some(rollup.source_rows()).filter(|_| !ranges.is_empty())?;
        Some(source.first(ranges, snapshot)?..source.last(ranges, snapshot)? + 1)
    };
    extent().map(|extent| ranges.within(rollup.definition.grid.cover(extent))).unwrap_or_default()
}
