//! Estimates whether routing a query to a rollup is worthwhile. Nothing here affects the query's result.

use super::Reason;
use super::fit::Fit;
use super::steps::StepKind;
use crate::aggregates::Aggregate;
use crate::catalog::{Entry, Part, RollupId};
use crate::columnstore;
use crate::pg::columnar::Test;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::planner::Parameters;
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::zone::TimeZone;
use crate::pg::{relation, snapshot, text, transaction};
use crate::rollup::Rollup;
use crate::scan::filters::BucketColumn;
use crate::storage::chunks;
use std::cell::RefCell;
use std::collections::HashMap;
use strata_core::{LevelId, Marks, Probes, RollupSpec, Stale, plan_routed};
use strata_time::calendar::{DAY, SECOND};
use strata_time::{RangeSet, Tick};

/// Route only below this fraction, since a partial row costs about twice as much as a row of the table.
const MOST_SHARE: f64 = 0.5;

/// Estimates the rows that the routed query would read, as a fraction of those that it would read from the table.
pub fn share(query: Query, fit: &Fit, parameters: Parameters) -> Result<f64, Reason> {
    let (rollup, definition) = (&fit.rollup, &fit.rollup.definition);
    let entry = rollup.entry();
    let watermark = entry.watermark.ok_or("it has stored nothing yet")?;
    if is_index_lookup(query, rollup) {
        return Err("the table's index answers that faster".into());
    }
    let estimated = |expr: Expr| parameters.estimate(expr);
    if !fit
        .steps
        .iter()
        .filter(|(_, kind)| *kind == StepKind::Bucket)
        .all(|&(step, _)| nests(rollup, estimated(step), watermark))
    {
        return Err(format!(
            "the query's buckets are not made of whole buckets of {}",
            definition.width.spelling()
        ));
    }

    let conditions: Vec<Expr> = fit.conditions.iter().copied().map(estimated).collect();
    let column = definition
        .time_column
        .map(|number| BucketColumn { number, time_type: definition.time_type });
    let asked = column.map_or(RangeSet::everything(), |column| column.passing(&conditions));
    let first = chunks::of(rollup).hull().ok_or("it has stored nothing yet")?.start;
    let wanted = asked.within(entry.horizon.unwrap_or(first).max(first)..watermark);
    let length = |times: &RangeSet| times.length() as f64;
    let (spec, mut rows, mut is_used) = (rollup.spec(), 0.0, false);
    let take = |level: &RollupSpec<TimeZone>, whole: RangeSet| {
        is_used |= level.id == spec.id;
        let used = length(&whole.intersection(&wanted));
        rows +=
            if is_used { used / reduction(&Rollup::get(RollupId::new(level.id))) } else { used };
        whole
    };
    let stale = Stale::nothing(&spec, entry.marks());
    // Buckets in which nothing can be stored do not make the rollup worth using.
    let reach = asked.within(definition.grid.cut_below(first)..watermark);
    let rest = plan_routed(&spec, &stale, &reach, &RangeSet::default(), &AsCommitted, take);
    if !is_used || wanted.is_empty() {
        return Err("the query's range has no whole bucket that it has stored".into());
    }
    let share = (rows + length(&rest.intersection(&wanted))) / length(&wanted);
    if share < MOST_SHARE {
        Ok(share)
    } else {
        Err("the table is cheaper: the rollup would save too few rows".into())
    }
}

/// Probes for an estimate. They read the last committed state, with no snapshot and no locks.
struct AsCommitted;

impl Probes for AsCommitted {
    fn marks(&self, level: LevelId) -> Marks {
        Entry::of(RollupId::new(level), None).map(Entry::marks).unwrap_or_default()
    }

    fn moved(&self, _: LevelId) -> RangeSet {
        RangeSet::default()
    }

    fn occupied(&self, times: &RangeSet) -> RangeSet {
        times.clone()
    }
}

/// Whether the query has only `min` and `max` of indexed columns, with no GROUP BY.
fn is_index_lookup(query: Query, rollup: &Rollup) -> bool {
    let is_lookup = |aggregate: Expr| match aggregate.node_kind() {
        NodeKind::Aggref { function, arguments, filter: None, .. }
            if Aggregate::of(function)
                .is_some_and(|it| it.is_builtin("min") || it.is_builtin("max")) =>
        {
            arguments[0].column().is_some_and(|(_, column)| {
                relation::has_index_on(rollup.definition.source(), column)
            })
        }
        _ => false,
    };
    let targets = query.targets();
    targets.iter().all(|target| {
        !target.is_key
            && target.expr.nodes().into_iter().filter(|node| node.is_aggregate()).all(is_lookup)
    })
}

/// Whether the next few boundaries of `step` fall between the rollup's buckets. True if it has an unknown parameter.
fn nests(rollup: &Rollup, step: Expr, watermark: Tick) -> bool {
    let (definition, nodes) = (&rollup.definition, step.nodes());
    if nodes.iter().any(|node| matches!(node.node_kind(), NodeKind::Param(_)))
        || step.columns().next().is_none()
    {
        return true;
    }
    let (time_type, test) = (definition.bucket_type, Test::new(step));
    let reach = if time_type.is_integer() {
        (time_type.range().end - watermark) / 2
    } else {
        50 * 366 * DAY
    };
    let span = watermark
        ..(watermark + reach).min(
            time_type.range().end - if time_type.is_integer() { 0 } else { 1_000 * 366 * DAY },
        );
    strata_time::steps::follow(&definition.grid, span, |time| test.image(time_type.value(time)))
}

thread_local! {
    /// Cached results of `reduction`, each with the time when it was measured.
    static REDUCTIONS: RefCell<HashMap<RollupId, (f64, i64)>> = RefCell::default();
}

/// Estimates the source rows for each stored row, from a sample of the oldest and newest.
fn reduction(rollup: &Rollup) -> f64 {
    const KEPT_FOR: i64 = 10 * SECOND as i64;
    let now = transaction::clock();
    if let Some((known, _)) = REDUCTIONS
        .with_borrow(|all| all.get(&rollup.id).copied())
        .filter(|&(known, at)| now - at < KEPT_FOR && known * MOST_SHARE > 1.0)
    {
        return known;
    }
    let definition = &rollup.definition;
    let [count, bucket] = [definition.row_count_output, definition.bucket_output]
        .map(|output| text::quote(&rollup.stored_name(output)));
    let end = |order: &str| {
        format!(
            "(SELECT {count} FROM {} ORDER BY {bucket} {order} LIMIT 200)",
            rollup.id.qualified(Part::Storage)
        )
    };
    let query = format!(
        "SELECT avg(rows)::float8 FROM ({} UNION ALL {}) AS sample (rows)",
        end("ASC"),
        end("DESC")
    );
    let of_segments = || {
        let (groups, rows) =
            snapshot::with_latest(|snapshot| columnstore::counts(rollup, 2, snapshot));
        (groups > 0).then(|| rows as f64 / groups as f64)
    };
    let measured = sql(&query).by(rollup.owner).value().or_else(of_segments).unwrap_or(1.0);
    REDUCTIONS.with_borrow_mut(|all| all.insert(rollup.id, (measured, now)));
    measured
}
