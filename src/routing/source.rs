//! Reads partial rows for a routed query from the source.
//!
//! The source is read as the query itself would read it: as the reader, under its conditions,
//! and computing only what it uses. So a row on which the rollup fails cannot fail the query.

use super::gather::Asked;
use super::{failing, steps};
use crate::analyze::{bucket, marker};
use crate::catalog::Part;
use crate::exec::source;
use crate::pg::edit::Output;
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::snapshot::Snapshot;
use crate::pg::{memory, role};
use crate::rollup::Rollup;
use strata_core::RANGES_PER_QUERY;
use strata_time::RangeSet;

/// `steps_hold` says that no step fails on an ordinary time.
pub fn add(
    rollup: &Rollup,
    times: &RangeSet,
    asked: Asked<'_>,
    steps_hold: bool,
    rows: &Rows,
    snapshot: &Snapshot,
) {
    for times in times.groups(RANGES_PER_QUERY) {
        memory::scratch(|| {
            let query = role::run_as(role::SYSTEM, || query(rollup, &times, asked, steps_hold));
            // `with_identity` starts a security-restricted operation, so this query is not routed again.
            let append = || {
                rows.append(
                    if rollup.below().is_some() { query.expanded() } else { query },
                    None,
                    snapshot,
                )
            };
            role::with_identity(role::current(), || role::with_settings(&[("jit", "off")], append));
        });
    }
}

/// Whether a step only compares the time with a value, which cannot fail.
pub fn is_plain_comparison(step: Expr) -> bool {
    let is_leaf = |it: Expr| matches!(it.node_kind(), NodeKind::Var { .. } | NodeKind::Const(_));
    step.type_oid() == pgrx::pg_sys::BOOLOID && step.children().into_iter().all(is_leaf)
}

/// Builds the rollup's own query, grouped by the steps and the used keys, with each group's earliest time as its
/// bucket. The routed query has already checked the privileges on the tables, and applies their policies.
fn query(rollup: &Rollup, times: &RangeSet, asked: Asked<'_>, steps_hold: bool) -> Query {
    let (definition, query) = (&rollup.definition, rollup.query(Part::Definition));
    let targets = query.targets();
    let time = bucket::find(&targets).time;
    let of_source = |output: usize| {
        if output == definition.bucket_output { time } else { targets[output].expr }.copy()
    };
    let output = |output: usize| match of_source(output) {
        time if output == definition.bucket_output => {
            Output { expr: Expr::template("min($1)", &[time]), is_key: false }
        }
        unused if asked.unused_outputs.contains(&output) => {
            Output { expr: unused.as_constant(None), is_key: false }
        }
        expr => Output { expr, is_key: targets[output].is_key },
    };

    // The query may not evaluate a step for every row, so it must not fail here. A time on which one could stands for itself.
    let varying =
        asked.steps.iter().filter(|step| !asked.conditions.iter().any(|it| it.same_as(**step)));
    let (mut keys, mut others): (Vec<Expr>, Vec<Expr>) = varying
        .map(|step| step.with_columns(of_source))
        .partition(|&step| is_plain_comparison(step) || asked.route.has_own_groups);
    let ordinary = RangeSet::from(steps::ordinary_times(definition.time_type));
    if !others.is_empty() && !steps_hold {
        others = vec![time];
    } else if !others.is_empty() && !times.without(&ordinary).is_empty() {
        let is_ordinary = source::time_condition(rollup, query, &ordinary);
        let guarded =
            |text: &str, expr: Expr| Expr::template(text, &[is_ordinary, expr]).with_collations();
        others = Vec::from_iter(
            others.into_iter().map(|step| guarded("CASE WHEN $1 THEN $2 END", step)),
        );
        others.push(guarded("CASE WHEN NOT $1 THEN $2 END", time));
    }
    keys.extend(others);
    // A series' partial row must not reach over buckets that come from storage.
    if definition.has_series {
        keys.extend(
            rollup
                .base()
                .definition
                .merging
                .iter()
                .map(|it| it.bucket.load().with_columns(|_| time.copy())),
        );
    }
    let outputs = Vec::from_iter(
        (0..targets.len())
            .map(output)
            .chain(keys.into_iter().map(|expr| Output { expr, is_key: true })),
    );

    let conditions = asked.conditions.iter().map(|condition| condition.with_columns(of_source));
    let mut filter = failing::in_safe_order(marker::split(query).1, conditions.collect());
    if *times != RangeSet::everything() {
        filter.insert(0, source::time_condition(rollup, query, times));
    }
    query.waive_rights();
    query.set_where(&filter);
    // With no keys, or only constant ones, empty input would otherwise give one group.
    query.aggregate(&outputs, Some(Expr::template("count(*) > 0", &[])));
    query.hide_outputs_from(targets.len());
    query
}
