//! Answering a query on a source from one of its rollups.
//!
//! The query keeps its shape. Its table gives way to a scan of partial rows (`read::routed`), its
//! keys to their columns, and its aggregates to merges of their states.

mod aggregates;
mod cost;
mod explain;
mod fit;
pub mod steps;

use crate::catalog::{Part, Rollup, RollupId};
use crate::pg::expr::Expr;
use crate::pg::planner::Parameters;
use crate::pg::query::Query;
use crate::pg::{Oid, lock, relation, transaction};
use crate::read::routed::and_finer;
use crate::{catalog, settings};
use fit::Fit;

/// Why a rollup cannot answer, in plain words.
type Reason = String;

/// Each rollup of a query's tables, and why it was not used, if it was not.
type Verdicts = Vec<(RollupId, Option<Reason>)>;

pub fn on_plan(statement: Query, parameters: Parameters) {
    if settings::ROUTE.get() {
        for query in statement.and_inner().into_iter().filter(|query| query.is_aggregating()) {
            route(query, parameters);
        }
    }
}

/// The bases that have triggers on a table. Most tables have none, and cost no more than this.
fn bases_of(table: Oid) -> Vec<RollupId> {
    let names = relation::trigger_names(table)
        .into_iter()
        .filter(|name| name.starts_with("strata_") && name.contains("_insert_"));
    let mut ids: Vec<RollupId> = names.filter_map(|name| RollupId::in_name(&name)).collect();
    ids.dedup();
    ids.retain(|_| catalog::is_installed());
    ids
}

/// It waits for no DDL: the table can answer meanwhile.
fn available(id: RollupId) -> Option<Rollup> {
    let is_locked = |id: RollupId| {
        [Part::Live, Part::Storage].into_iter().all(|part| {
            id.find(part)
                .is_some_and(|table| lock::try_relation(table) && id.find(part) == Some(table))
        })
    };
    let rollup = is_locked(id).then(|| Rollup::find(id))??;
    rollup.definition.ancestors.iter().all(|&finer| is_locked(finer)).then_some(rollup)
}

fn route(query: Query, parameters: Parameters) -> Verdicts {
    let mut verdicts = Verdicts::new();
    let mut best: Option<(f64, Fit)> = None;
    for table in query.tables() {
        for id in bases_of(table).into_iter().flat_map(catalog::members) {
            let Some(rollup) = available(id) else {
                verdicts.push((id, Some("it is being changed".into())));
                continue;
            };
            if rollup.definition.source() != table {
                continue;
            }
            let outcome = only_table(query).and_then(|()| {
                require_usable(&rollup)?;
                let fit = Fit::of(query, rollup)?;
                Ok((cost::share(query, &fit, parameters)?, fit))
            });
            verdicts.push((id, outcome.as_ref().err().cloned()));
            best =
                best.into_iter().chain(outcome).min_by(|(one, _), (other, _)| one.total_cmp(other));
        }
    }
    let Some((_, fit)) = best else { return verdicts };
    let name = relation::name(fit.rollup.entry().view);
    for (id, reason) in
        verdicts.iter_mut().filter(|(id, reason)| reason.is_none() && *id != fit.rollup.id)
    {
        let is_finer = and_finer(&fit.rollup).any(|level| level.id == *id);
        *reason = Some(format!(
            "\"{name}\" is cheaper{}",
            if is_finer { ", and this one supplies what its buckets cannot" } else { "" }
        ));
    }
    fit.apply(query, &name);
    verdicts
}

/// What is required of the query whatever the rollup.
fn only_table(query: Query) -> Result<(), Reason> {
    let refusal = match &query.from()[..] {
        [_, _, ..] => "the query joins tables",
        [item] if item.is_sampled || item.is_only => "the query has TABLESAMPLE or ONLY",
        [item] if query.has_row_security(item.index) => "the table has row security",
        _ if query.has_subqueries_in_expressions() => "the query has a subquery in an expression",
        _ if query.has_grouping_sets_or_set_functions() => {
            "the query has grouping sets or a set-returning function"
        }
        _ if query.expressions().into_iter().flat_map(Expr::nodes).any(Expr::is_outer) => {
            "the query refers to an outer one"
        }
        _ if transaction::is_serializable() => "the transaction is SERIALIZABLE",
        [_] => return Ok(()),
        [] => "the query has no FROM",
    };
    Err(refusal.into())
}

fn require_usable(rollup: &Rollup) -> Result<(), Reason> {
    let definition = &rollup.definition;
    let columns = &definition.source_table().used_columns;
    Err(match () {
        _ if rollup.has_lookups() => "it joins other tables",
        _ if !rollup.base_id().is_ready() => "its capture is incomplete",
        _ if columns[0].1.type_oid() != definition.bucket_type.oid() => {
            "its bucket is not of the time column's type"
        }
        _ if !rollup.may_read_source() => "its owner may no longer read the table",
        _ => return Ok(()),
    }
    .into())
}
