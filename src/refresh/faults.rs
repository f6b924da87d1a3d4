//! Finds faults, the buckets on which a rollup's query raises an error, so that a refresh can store the others.

use crate::catalog::fault::{self, Fault, Kind};
use crate::columnstore;
use crate::exec::{PartialRows, source};
use crate::pg::datum::Row;
use crate::pg::executor::Rows;
use crate::pg::snapshot::Snapshot;
use crate::pg::transaction::{self, Failure};
use crate::pg::{memory, relation, text};
use crate::rollup::{Rollup, security};
use crate::storage::{Pushdown, groups};
use std::panic::{RefUnwindSafe, UnwindSafe};
use strata_core::Piece;
use strata_time::{RangeSet, Span};

/// Past this many faults in one search, a range that fails is not narrowed any further.
const MOST_SOUGHT: usize = 1_000;
/// The same limit for a source with no index, where each try scans the whole table.
const MOST_SOUGHT_UNINDEXED: usize = 8;

/// Runs `work`, and returns its error if the data caused it. Any other error is rethrown.
fn failure_of(work: impl FnOnce() + UnwindSafe) -> Option<Failure> {
    let failure = transaction::attempt(|| memory::scratch(work)).err()?;
    if failure.is_about_rows() { Some(failure) } else { failure.raise() }
}

/// Bisects `times` to find the buckets on which `work` fails. `extent` returns the span of the rows in a range.
fn bisect(
    rollup: &Rollup,
    times: &RangeSet,
    most: usize,
    extent: impl Fn(&RangeSet) -> Option<Span>,
    work: impl Fn(&RangeSet) + RefUnwindSafe,
) -> Vec<(Span, Failure)> {
    let grid = &rollup.definition.grid;
    let (mut found, mut untried) = (Vec::new(), vec![times.clone()]);
    while let Some(times) = untried.pop() {
        let Some(hull) = times.hull() else { continue };
        let Some(failure) = failure_of(|| work(&times)) else { continue };
        let span = grid.cover(extent(&times).unwrap_or(hull));
        let middle = span.start + (span.end - span.start) / 2;
        let mut cuts = [grid.cut_below(middle), grid.cut_above(middle + 1)].into_iter();
        match cuts.find(|&cut| span.start < cut && cut < span.end) {
            Some(cut) if found.len() < most => {
                untried.extend([cut..span.end, span.start..cut].map(|half| times.within(half)));
            }
            _ => found.push((span, failure)),
        }
    }
    found
}

/// Finds the buckets of a base, at `times`, that have a row which cannot be aggregated.
pub fn of_rows(base: &Rollup, times: &RangeSet, snapshot: &Snapshot) -> Vec<Fault> {
    let values = base.value_outputs();
    let count = |times: &RangeSet| {
        let (counted, pushdown) =
            (base.no_rows(), Pushdown { filters: &[], unused_outputs: &values });
        source::compute(base, &times.clone().into(), pushdown, snapshot, &counted);
        counted.close();
    };
    let extent = |times: &RangeSet| extent(base, times, snapshot);
    let fault = |(buckets, failure): (Span, Failure)| Fault {
        id: base.id,
        kind: Kind::Row,
        code: failure.code(),
        message: Some(format!(
            "rollup \"{}\" cannot count a row in the bucket {}: {}",
            base.view_name(),
            base.definition.bucket_type.display(buckets.start),
            failure.message()
        )),
        buckets,
    };
    bisect(base, times, most_sought(base), extent, count).into_iter().map(fault).collect()
}

/// Finds the buckets of a level, at `times`, whose rows fail only when merged, as when a sum overflows. The
/// faults are recorded on the base, since a level is always stored together with its base.
pub fn of_states(level: &Rollup, times: &RangeSet, snapshot: &Snapshot) -> Vec<Fault> {
    let (base, level) = (level.base(), &level.without_values());
    let merge = |buckets: &RangeSet| {
        let partial = PartialRows::of(level);
        partial
            .add_piece(&Piece::ExpiredStates(level.id.number(), buckets.clone().into()), snapshot);
        partial.add_piece(&Piece::Source(buckets.clone().into()), snapshot);
        partial.merged(snapshot).close();
    };
    let fault = |(buckets, failure): (Span, Failure)| Fault {
        id: base.id,
        kind: Kind::Row,
        code: failure.code(),
        message: Some(format!(
            "rollup \"{}\" cannot count all the rows in the bucket {}: {}",
            level.view_name(),
            level.definition.bucket_type.display(buckets.start),
            failure.message()
        )),
        buckets,
    };
    let extent = |times: &RangeSet| extent(&base, times, snapshot);
    bisect(level, times, most_sought(&base), extent, merge).into_iter().map(fault).collect()
}

/// Returns the span of the source's rows. `None` for a stacked base, whose source shows more than it has stored.
fn extent(base: &Rollup, times: &RangeSet, snapshot: &Snapshot) -> Option<Span> {
    base.below().is_none().then(|| base.source_rows().extent(times, snapshot))?
}

fn most_sought(base: &Rollup) -> usize {
    if base.source_rows().is_searchable() { MOST_SOUGHT } else { MOST_SOUGHT_UNINDEXED }
}

/// Computes the values of `buckets` from their stored states. Returns a fault for each bucket where that fails.
pub fn fill_values(rollup: &Rollup, buckets: &RangeSet, snapshot: &Snapshot) -> Vec<Fault> {
    fault::clear(rollup.id, Kind::Value, buckets, snapshot);
    snapshot.with_own_writes(|snapshot| columnstore::thaw(rollup, buckets, &[], snapshot));
    snapshot.with_own_writes(|snapshot| {
        let fill = |buckets: &RangeSet| {
            let rows = PartialRows::of(rollup).regrouped(rollup, &buckets.clone().into(), snapshot);
            groups::upsert(rollup, &rows, snapshot);
            rows.close();
        };
        let extent = |buckets: &RangeSet| rollup.stored_rows().extent(buckets, snapshot);
        let fault = |(buckets, failure): (Span, Failure)| Fault {
            id: rollup.id,
            kind: Kind::Value,
            code: failure.code(),
            message: is_whole(rollup, &buckets, snapshot).then(|| {
                let (name, group) = (rollup.view_name(), failing_group(rollup, &buckets, snapshot));
                format!("rollup \"{name}\" cannot compute the group {group}: {}", failure.message())
            }),
            buckets,
        };
        let buckets = buckets.intersection(&rollup.storable(snapshot));
        bisect(rollup, &buckets, MOST_SOUGHT, extent, fill).into_iter().map(fault).collect()
    })
}

/// Whether `buckets` are complete: the source has no row in them past the watermark.
fn is_whole(rollup: &Rollup, buckets: &Span, snapshot: &Snapshot) -> bool {
    let stored = rollup.entry_at(snapshot).stored(&rollup.definition.grid);
    let rest = RangeSet::from(stored.end..buckets.end);
    !rollup.bottom().source_rows().has_any(&rest, snapshot)
}

/// Describes the first stored group whose values fail, as in `(day, shop) = (2024-01-01, 7)`.
fn failing_group(rollup: &Rollup, buckets: &Span, snapshot: &Snapshot) -> String {
    let stored = PartialRows::of(rollup);
    stored.add_stored(rollup, &RangeSet::from(buckets.clone()).into(), snapshot);
    let stored = stored.rows;
    let (mut first, mut end) = (0, stored.count());
    while end - first > 1 {
        let middle = first.midpoint(end);
        let compute = || {
            let half = PartialRows::of(rollup);
            let mut places = 0..;
            half.rows
                .extend(&stored, |_| places.next().is_some_and(|at| (first..middle).contains(&at)));
            half.merged(snapshot).close();
        };
        if failure_of(compute).is_some() { end = middle } else { first = middle }
    }
    describe(rollup, stored, first)
}

fn describe(rollup: &Rollup, rows: Rows, place: i64) -> String {
    const LONGEST_KEY: usize = 64;
    let view = rollup.entry().view;
    let shown = || rollup.definition.grouping().filter(|&key| key < relation::column_count(view));
    let print = |row: &Row, key: usize| {
        row.field(key)
            .map_or("null".into(), |value| value.print().chars().take(LONGEST_KEY).collect())
    };
    let (mut places, mut values) = (0.., Vec::<String>::new());
    rows.for_each(|row| {
        if places.next() == Some(place) {
            values = shown().map(|key| print(row, key)).collect();
        }
    });
    rows.close();
    let names = text::quote_all(shown().map(|key| relation::column_name(view, key as i16 + 1)));
    format!("({names}) = ({})", values.join(", "))
}

/// Records a fault. Other roles can read the catalog, so the message is redacted if row security hides rows.
pub fn record(rollup: &Rollup, fault: &Fault) {
    let message = fault.message.as_deref().map(|message| security::redacted(rollup, message));
    Fault { message, ..fault.clone() }.record();
}
