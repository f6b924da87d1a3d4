//! Decides when inserted rows are left to readers for a while, because storing them would write many large states again.
//!
//! One more row changes a sketch of several kilobytes in every level. Readers merge those states anyway, and a few
//! thousand rows add little to that.

use crate::catalog::log::Invalidations;
use crate::catalog::{Part, rollups};
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::transaction;
use crate::rollup::Rollup;
use crate::settings;
use crate::storage::late;
use strata_core::sql::Ident;
use strata_time::schedule::{MOST_WAITING_INTERVALS, MOST_WAITING_ROWS, rows_worth};
use strata_time::{NO_TIME, RangeSet, Span, Tick};

/// Whether the watermark stays at the start of `times`. Late rows are stored all the same, as they would slow down reads of old buckets.
pub fn new_rows_wait(base: &Rollup, times: Span, snapshot: &Snapshot) -> bool {
    let source = base.source_rows();
    let rows = || source.count_up_to(MOST_WAITING_ROWS as usize, &times.clone().into()) as i64;
    base.definition.has_time()
        && source.is_searchable()
        && is_too_few(base, times.start - 1, rows, snapshot)
}

/// Whether a rollup with no time, all of whose new rows are late, is left as it is.
pub fn late_rows_wait(base: &Rollup, snapshot: &Snapshot) -> bool {
    let rows = || match late::first_rows(base, NO_TIME, MOST_WAITING_ROWS as usize, snapshot) {
        (added, false) => added.times.len() as i64,
        (_, true) => MOST_WAITING_ROWS,
    };
    !base.definition.has_time()
        && !late::has_joined(base, snapshot)
        && Invalidations::read(base.id, Some(snapshot)).ranges().is_empty()
        && is_too_few(base, NO_TIME.start, rows, snapshot)
}

/// `last` is the latest time that is stored.
fn is_too_few(
    base: &Rollup,
    last: Tick,
    count_rows: impl FnOnce() -> i64,
    snapshot: &Snapshot,
) -> bool {
    let earliest = transaction::clock() - MOST_WAITING_INTERVALS * settings::refresh_interval();
    if !base.definition.takes_deltas
        || rollups::last_refresh(base.id).is_none_or(|at| at < earliest)
    {
        return false;
    }
    let rows = count_rows();
    let bytes = |member: &Rollup| bytes_of_groups(member, last, rows, snapshot);
    (1..MOST_WAITING_ROWS).contains(&rows)
        && rows < rows_worth(base.and_levels(Some(snapshot)).iter().map(bytes).sum())
}

/// Returns the bytes of at most `most` stored groups in the bucket of `time`. It fetches no TOAST value.
fn bytes_of_groups(member: &Rollup, time: Tick, most: i64, snapshot: &Snapshot) -> i64 {
    let (definition, columns) = (&member.definition, member.stored_columns());
    let size = |column: &Ident| format!("coalesce(pg_column_size({column}), 0)");
    let bucket = RangeSet::from(definition.grid.cover(time..time + 1));
    let query = format!(
        "SELECT sum(bytes) FROM (SELECT {} AS bytes FROM {} WHERE {} LIMIT {most}) AS sizes",
        Vec::from_iter(columns.iter().map(size)).join(" + "),
        member.id.qualified(Part::Storage),
        definition.bucket_type.condition(&columns[definition.bucket_output], &bucket),
    );
    sql(&query).by(member.owner).at(snapshot).value().unwrap_or(0)
}
