//! Runs a rollup's defining query over part of its source.
//!
//! The query is planned each time, with its ranges and filters as constants. A join to the pending
//! ranges would get far too high row estimates, and would plan every partition.

use crate::catalog::{Entry, Part, expiry};
use crate::code::as_owner;
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::snapshot::Snapshot;
use crate::rollup::Rollup;
use crate::storage::{Pushdown, is_in_groups};
use std::panic::UnwindSafe;
use strata_core::RANGES_PER_QUERY;
use strata_core::sql::Ident;
use strata_core::{Groups, Region};
use strata_time::{RangeSet, Span, Tick};

/// Few enough that the sketches of a slice's groups fit in memory.
const SLICE_ROWS: f64 = 80_000.0;
pub(super) const FEWEST_SLICES: Tick = 12;
pub(super) const MOST_SLICES: Tick = 64;

/// Returns the `times` at which the source's rows count. A row among the expired ones of a series would lie inside its history's span.
pub(super) fn counted(rollup: &Rollup, times: &RangeSet, snapshot: &Snapshot) -> RangeSet {
    let is_guarded =
        rollup.definition.has_series && rollup.definition.takes_deltas && !times.is_empty();
    let entry = is_guarded.then(|| Entry::of(rollup.base_id(), Some(snapshot))).flatten();
    entry.map_or_else(
        || times.clone(),
        |entry| times.without(&expiry::of(entry, snapshot).expired_ranges),
    )
}

/// Aggregates the source's rows in a region, and appends the groups to `rows`.
pub fn compute(
    rollup: &Rollup,
    Region { time, groups }: &Region,
    pushdown: Pushdown<'_>,
    snapshot: &Snapshot,
    rows: &Rows,
) {
    for ranges in counted(rollup, time, snapshot).groups(RANGES_PER_QUERY) {
        as_owner(rollup, &[], || {
            let (outer, _) = definition_over(rollup, &ranges, groups);
            pushdown.filters.iter().for_each(|filter| outer.add_condition(filter.copy()));
            pushdown.unused_outputs.iter().for_each(|&output| outer.blank_output(output));
            rows.append(outer, None, snapshot);
        });
    }
}

/// As `compute` for all groups, but in parallel, for large inputs.
///
/// The planner expects a group for each distinct time, and so never aggregates in parallel. We split the range into
/// UNION ALL arms of whole buckets, which share no groups, so each worker can finish some by itself.
pub fn compute_many(rollup: &Rollup, ranges: &RangeSet, snapshot: &Snapshot, rows: &Rows) {
    let (source, grid, ranges) =
        (rollup.source_rows(), &rollup.definition.grid, &counted(rollup, ranges, snapshot));
    let is_fit = ranges.len() == 1 && rollup.below().is_none() && source.is_searchable();
    let extent = || Some(grid.cut_below(source.first(ranges, snapshot)?)..ranges.hull()?.end);
    let count =
        || ((source.estimate(ranges, &[]) / SLICE_ROWS) as Tick).clamp(FEWEST_SLICES, MOST_SLICES);
    let slices =
        is_fit.then(extent).flatten().map(|extent| grid.split(extent, count())).unwrap_or_default();
    if slices.len() < 2 {
        return compute(rollup, &ranges.clone().into(), Pushdown::default(), snapshot, rows);
    }
    in_parallel(rollup, &slices, snapshot, rows, |slice| {
        definition_over(rollup, &ranges.within(slice), &Groups::All).0
    });
}

/// Appends the rows of a query for each slice. Each has the rollup's columns, and one worker runs all of it.
pub(super) fn in_parallel(
    rollup: &Rollup,
    slices: &[Span],
    snapshot: &Snapshot,
    rows: &Rows,
    query_for: impl Fn(Span) -> Query + UnwindSafe,
) {
    as_owner(rollup, &[("parallel_tuple_cost", "0"), ("parallel_setup_cost", "0")], move || {
        let arms = Vec::from_iter(slices.iter().cloned().map(query_for));
        rows.append(Query::union_all(rollup.id.oid(Part::Live), &arms), None, snapshot);
    });
}

/// Runs the user's original query, after `adjust` has changed it, and appends the result to `rows`.
pub fn run_query(
    rollup: &Rollup,
    snapshot: &Snapshot,
    rows: &Rows,
    adjust: impl FnOnce(Query) + UnwindSafe,
) {
    as_owner(rollup, &[], || {
        let query = Query::of(&format!("TABLE {}", rollup.id.qualified(rollup.query_part())), None)
            .expanded();
        adjust(query.subquery(1));
        rows.append(query, None, snapshot);
    });
}

/// Returns `SELECT * FROM definition`, restricted to `ranges` and `groups`, and the subquery inside it.
pub(super) fn definition_over(
    rollup: &Rollup,
    ranges: &RangeSet,
    groups: &Groups,
) -> (Query, Query) {
    let text = format!(
        "SELECT * FROM {} AS computed ({}) WHERE {}",
        rollup.id.qualified(Part::Definition),
        Ident::outputs(rollup.definition.output_count()),
        is_in_groups(groups, &rollup.definition, Ident::output),
    );
    let outer = Query::of(&text, None).expanded();
    let inner = outer.subquery(1);
    if *ranges != RangeSet::everything() {
        inner.add_condition(time_condition(rollup, inner, ranges));
    }
    (outer, inner)
}

pub fn time_condition(rollup: &Rollup, query: Query, ranges: &RangeSet) -> Expr {
    let is_column = |node: &Expr| matches!(node.node_kind(), NodeKind::Var { .. });
    let bucket = query.targets()[rollup.definition.bucket_output].expr;
    let time = bucket.nodes().into_iter().find(is_column).unwrap_or(bucket);
    let time_type = rollup.definition.time_type;
    let template = format!(
        "SELECT FROM (SELECT NULL::{}) AS source (t) WHERE {}",
        time_type.sql_name(),
        time_type.condition(&Ident::from_sql("t"), ranges)
    );
    let condition =
        Query::of(&template, None).where_clause().expect("the template has a WHERE clause");
    condition.rewrite(|node| is_column(&node).then(|| time.copy()))
}
