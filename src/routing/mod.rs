//! Routing: answers an aggregate query on a source table from one of its rollups.
//!
//! The query keeps its structure. Its table is replaced by a scan of partial rows (`scan`), its
//! keys by that scan's columns, and its aggregates by merges of their states.

mod aggregates;
mod cost;
mod explain;
mod failing;
mod fit;
mod rights;
pub mod scan;
mod steps;

use crate::analyze::failing::DEEPEST;
use crate::catalog::{self, Part, RollupId, rollups};
use crate::pg::expr::Expr;
use crate::pg::planner::Parameters;
use crate::pg::query::Query;
use crate::pg::{Oid, generated, lock, relation, transaction, trial};
use crate::rollup::Rollup;
use crate::settings;
use fit::Fit;

/// Why a rollup cannot answer, in plain words.
type Reason = String;

/// Each rollup of a query's tables, and why it was not used, if it was not.
type Verdicts = Vec<(RollupId, Option<Reason>)>;

/// Routes the statement and its subqueries in place, before planning. Returns whether any of them was routed.
pub fn on_plan(statement: Query, parameters: Parameters) -> bool {
    let queries = if settings::ROUTE.get() { statement.and_inner() } else { Vec::new() };
    let aggregating = queries.into_iter().filter(|query| query.is_aggregating());
    let verdicts: Verdicts = aggregating.flat_map(|query| route(query, parameters)).collect();
    verdicts.iter().any(|(_, reason)| reason.is_none())
}

/// Finds the bases that read a table, from its trigger names. This is all that routing costs a table with no rollup.
fn bases_of(table: Oid) -> Vec<RollupId> {
    let names = relation::trigger_names(table)
        .into_iter()
        .filter(|name| name.starts_with("strata_") && name.contains("_insert_"));
    let mut ids: Vec<RollupId> = names.filter_map(|name| RollupId::in_name(&name)).collect();
    ids.dedup();
    ids.retain(|_| catalog::is_installed());
    ids
}

/// Locks a rollup and its finer levels, or returns `None` rather than wait for DDL, as the table can answer instead.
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
        for id in bases_of(table).into_iter().flat_map(rollups::members) {
            // Catch errors: matching evaluates parts of the query, at times that no row may have.
            let outcome = trial::attempt(|| consider(query, table, id, parameters));
            let outcome =
                outcome.unwrap_or_else(|error| Some(Err(format!("trying it failed: {error}"))));
            let Some(outcome) = outcome else { continue };
            verdicts.push((id, outcome.as_ref().err().cloned()));
            best =
                best.into_iter().chain(outcome).min_by(|(one, _), (other, _)| one.total_cmp(other));
        }
    }
    let Some((_, fit)) = best else { return verdicts };
    let name = fit.rollup.view_name();
    for (id, reason) in
        verdicts.iter_mut().filter(|(id, reason)| reason.is_none() && *id != fit.rollup.id)
    {
        let is_finer = fit.rollup.and_finer().any(|level| level.id == *id);
        *reason = Some(format!(
            "\"{name}\" is cheaper{}",
            if is_finer { ", and this one supplies what its buckets cannot" } else { "" }
        ));
    }
    fit.apply(query, &name);
    verdicts
}

/// Matches the query to one rollup, and returns the match with its `cost::share`. `None` if `table` is only a lookup.
fn consider(
    query: Query,
    table: Oid,
    id: RollupId,
    parameters: Parameters,
) -> Option<Result<(f64, Fit), Reason>> {
    let Some(rollup) = available(id) else { return Some(Err("it is being changed".into())) };
    (rollup.definition.source() == table).then(|| {
        only_table(query, table)?;
        require_plain(&rollup)?;
        rights::require_usable(&rollup)?;
        let fit = Fit::of(query, rollup)?;
        Ok((cost::share(query, &fit, parameters)?, fit))
    })
}

/// Checks the conditions that the query must meet for any rollup to answer it.
fn only_table(query: Query, table: Oid) -> Result<(), Reason> {
    if query.depth() > DEEPEST {
        return Err(format!("the query is nested more than {DEEPEST} deep"));
    }
    let refusal = match &query.from()[..] {
        [_, _, ..] => "the query joins tables",
        // A rule's query also names the table that the rule is on.
        [item] if item.relation != Some(table) => "the query does not read the table itself",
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

fn require_plain(rollup: &Rollup) -> Result<(), Reason> {
    let definition = &rollup.definition;
    let columns = &definition.source_table().used_columns;
    Err(match () {
        _ if rollup.has_lookups() => "it joins other tables",
        // Finding the pending rows would compute the virtual column for every row, which may fail.
        _ if definition
            .time_column
            .is_some_and(|time| generated::is_virtual(definition.source(), time)) =>
        {
            "its time column is virtual"
        }
        _ if definition.has_time() && columns[0].1.type_oid() != definition.bucket_type.oid() => {
            "its bucket is not of the time column's type"
        }
        _ => return Ok(()),
    }
    .into())
}
