//! The computed columns of `strata.rollups`. Each is a function, so that a query pays only for those it selects.

use crate::catalog::distributed::Distributed;
use crate::catalog::{self, Entry, Part, inner, rollups};
use crate::ddl::{costs, replace};
use crate::exec::Pending;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::datum::Interval;
use crate::pg::lock::{self, Mode};
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, text, transaction};
use crate::rollup::{Rollup, outer, security};
use crate::{columnstore, history};
use strata_time::{NO_TIME, RangeSet, Tick};

sql_function!(strata_bucket_width, |call| Some(timed(call)?.definition.width.spelling()));
sql_function!(strata_is_mergeable, |call| Some(readable(call)?.definition.merging.is_some()));
sql_function!(strata_watermark, |call| point(call, |entry| entry.watermark, |_| None));
sql_function!(strata_lag, |call| figure(call, |rollup, snapshot| lag(rollup, false, snapshot)
    .map(Interval::from_microseconds)));
sql_function!(strata_integer_lag, |call| figure(call, |rollup, snapshot| lag(
    rollup, true, snapshot
)));
sql_function!(strata_pending_buckets, |call| figure(call, pending_buckets));
sql_function!(strata_total_bytes, |call| figure(call, total_bytes));
sql_function!(strata_row_reduction, |call| figure(call, row_reduction));
sql_function!(strata_horizon, |call| point(call, horizon, |entry| entry.horizon));
sql_function!(strata_cut, |call| point(call, |entry| entry.cut, |entry| entry.cut));
sql_function!(strata_ignored_rows, |call| figure(call, history::ignored_rows));
sql_function!(strata_kept_by, |call| readable(call).map(|rollup| costs::kept_by(&rollup)));
sql_function!(strata_definition, |call| {
    let (view, rollup) = (call.optional(0)?, readable(call));
    let written = rollup.as_ref().map_or_else(|| outer::written_query(view), Rollup::written_query);
    replace::definition(view, written, rollup.as_ref())
});
sql_function!(strata_outer_view, |call| Opaque::of(call.optional(0).and_then(inner::outer_view)));
sql_function!(strata_is_readable_by_owner, |call| readable(call)
    .map(|rollup| security::is_readable_by_owner(&rollup)));

/// Returns the rollup in the first argument, or `None` if the caller may not read it or it was just dropped.
fn readable(call: &Call) -> Option<Rollup> {
    let view: Oid = call.optional(0)?;
    lock::relation(view, Mode::AccessShare);
    let rollup = Rollup::of_view(view)
        .or_else(|| Some(Rollup::get(Distributed::rollup_of_view(view)?.id)))?;
    (relation::may_select(inner::shown_view(view)) || role::has_rights_of(rollup.owner))
        .then_some(rollup)
}

fn timed(call: &Call) -> Option<Rollup> {
    readable(call).filter(|rollup| rollup.definition.has_time())
}

/// Computes one column. An error about rights or data gives NULL, so that one broken rollup does not fail the view.
fn figure<T>(call: &Call, compute: impl FnOnce(&Rollup, &Snapshot) -> Option<T>) -> Option<T> {
    let rollup = readable(call).filter(|rollup| rollup.id.find(Part::Storage).is_some())?;
    let compute = || snapshot::with_active(|snapshot| compute(&rollup, snapshot));
    transaction::attempt(compute).unwrap_or_else(|failure| {
        if failure.is_about_rights() || failure.is_about_rows() { None } else { failure.raise() }
    })
}

fn saturate(count: Tick) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

fn point(
    call: &Call,
    of_local: fn(Entry) -> Option<Tick>,
    of_distributed: fn(Distributed) -> Option<Tick>,
) -> Option<String> {
    let rollup = timed(call)?;
    let local = snapshot::with_active(|snapshot| Entry::of(rollup.id, Some(snapshot)));
    let tick = local.map_or_else(|| of_distributed(Distributed::of(rollup.id)?), of_local)?;
    Some(rollup.definition.bucket_type.display(tick))
}

/// The rollup's horizon, or its source's if that is later: rows may have expired before the rollup was created.
fn horizon(entry: Entry) -> Option<Tick> {
    entry.horizon.max(rollups::source_horizon(entry.base))
}

/// How far the newest row is past the watermark, or past the oldest row if nothing is stored.
fn lag(rollup: &Rollup, is_integer: bool, snapshot: &Snapshot) -> Option<i64> {
    let (finite, rows) = (rollup.definition.grid.finite(), rollup.bottom().source_rows());
    let watermark = Entry::of(rollup.id, Some(snapshot))
        .filter(|_| {
            rollup.definition.has_time() && rollup.definition.grid.is_integer() == is_integer
        })?
        .watermark;
    let lag = || {
        let from = watermark.or_else(|| rows.first(&finite.clone().into(), snapshot))?;
        // Inside a bucket, the watermark stands one tick past the newest stored row.
        let extra_tick = Tick::from(
            watermark.is_some_and(|at| rollup.bottom().definition.grid.cut_below(at) != at),
        );
        Some(rows.last(&(from..finite.end).into(), snapshot)? - from + extra_tick)
    };
    Some(saturate(lag().unwrap_or(0)))
}

/// Counts the stored buckets that have changed since their refresh. The tail is left to `lag`.
fn pending_buckets(rollup: &Rollup, snapshot: &Snapshot) -> Option<i64> {
    let (grid, pending) = (&rollup.definition.grid, Pending::in_full(rollup, snapshot));
    let mut invalid = pending.stale.changed.clone();
    if !rollup.definition.has_time() {
        return Some(invalid.contains(NO_TIME.start).into());
    }
    if !invalid.is_empty() && rollup.below().is_some() {
        invalid = invalid.without(pending.tail(snapshot));
    }
    let count = |span: strata_time::Span| {
        let oldest = || {
            let buckets = RangeSet::from(span.clone());
            let compressed =
                columnstore::spans(rollup, &buckets, snapshot).hull().map(|hull| hull.start);
            rollup
                .stored_rows()
                .first(&buckets, snapshot)
                .into_iter()
                .chain(compressed)
                .min()
                .unwrap_or(span.end)
        };
        grid.count_buckets(
            if span.start == grid.finite().start { oldest() } else { span.start }..span.end,
        )
    };
    Some(saturate(invalid.iter().map(count).sum()))
}

fn total_bytes(rollup: &Rollup, _: &Snapshot) -> Option<i64> {
    const BYTES: &str = "SELECT sum(pg_total_relation_size(relation))::bigint FROM unnest($1) AS part, strata_internal.family(part, NULL)";
    let parts = Vec::from_iter(Part::WITH_ROWS.into_iter().filter_map(|part| rollup.id.find(part)));
    Some(sql(BYTES).bind(parts).value::<i64>()? + catalog::log_bytes(rollup.id))
}

/// Source rows for each stored row, from a sample of the pages if there are many.
fn row_reduction(rollup: &Rollup, snapshot: &Snapshot) -> Option<f64> {
    const SAMPLE_BYTES: f64 = 32e6;
    let percent = (100.0 * SAMPLE_BYTES / total_bytes(rollup, snapshot)? as f64).min(100.0);
    let query = format!(
        "SELECT count(*)::float8, coalesce(sum({}), 0)::float8 FROM {} TABLESAMPLE SYSTEM ($1) REPEATABLE (0)",
        text::quote(&rollup.stored_name(rollup.definition.row_count_output)),
        rollup.id.qualified(Part::Storage),
    );
    let sample = sql(&query).by(rollup.owner).at(snapshot).bind(percent);
    let (groups, rows) = sample.first(|row| (row.get::<f64>(0), row.get::<f64>(1)))?;
    let (compressed_groups, compressed_rows) = columnstore::counts(rollup, usize::MAX, snapshot);
    let scale = 100.0 / percent;
    Some((rows * scale + compressed_rows as f64) / (groups * scale + compressed_groups as f64))
        .filter(|ratio| ratio.is_finite())
}
