//! Rewrites a query's aggregates as merges of the states that a rollup stores.

use super::reason::{Reason, Wanted, try_rewrite};
use super::template;
use super::terms::Terms;
use crate::aggregates::{Aggregate, plain_merger};
use crate::analyze::from_states;
use crate::analyze::spelling::has_plain_text;
use crate::catalog;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::{Oid, role, routine, types};
use strata_core::family::PlainRule;

/// A state that the query needs for each partial row, whether or not the rollup stores it.
#[derive(Clone)]
pub struct State {
    /// The aggregate that makes it, one of PostgreSQL's or of ours.
    pub name: String,
    pub arguments: Vec<Expr>,
}

impl Terms {
    pub fn of_aggregate(&self, aggregate: Expr) -> Result<Expr, Reason> {
        if aggregate.is_outer() || aggregate.is_volatile() {
            return Err(
                "an aggregate calls a volatile function, or belongs to an outer query".into()
            );
        }
        let found = self.attempt(|| self.of_states(aggregate)).or_else(|cause| {
            let others = self
                .attempt(|| self.of_keys(aggregate))
                .ok()
                .or_else(|| self.of_own_group(aggregate));
            others.ok_or(cause)
        });
        let is_alike = |found: &Expr| {
            found.type_oid() == aggregate.type_oid() && found.collation() == aggregate.collation()
        };
        let cause = match found {
            Ok(found) if is_alike(&found) => return Ok(found),
            Ok(_) => Reason::from(""),
            Err(cause) => cause,
        };
        let shown = self.offer.describe(aggregate);
        Err(match self.offer.outputs.iter().any(|output| output.same_as(aggregate)) {
            true if cause.text.is_empty() => format!(
                "its {shown} cannot be merged, and the query's groups are not exactly its own"
            )
            .into(),
            true => cause,
            false => Reason {
                text: format!(
                    "it does not store {shown}{}{}",
                    if cause.text.is_empty() { "" } else { ", and " },
                    cause.text
                ),
                wanted: [vec![Wanted::Aggregate(aggregate)], cause.wanted].concat(),
            },
        })
    }

    /// For an aggregate to which a row that comes twice makes no difference, and which is of keys alone.
    fn of_keys(&self, aggregate: Expr) -> Result<Expr, Reason> {
        if !aggregate.is_distinct()
            && !Aggregate::called_by(aggregate).is_some_and(|it| it.family.ignores_duplicates)
        {
            return Err("".into());
        }
        try_rewrite(
            aggregate,
            |node| if node.is(aggregate) { None } else { self.replace(node, false) },
        )
    }

    fn of_own_group(&self, aggregate: Expr) -> Option<Expr> {
        let output = self
            .offer
            .outputs
            .iter()
            .position(|output| output.same_as(aggregate))
            .filter(|_| self.has_same_groups)?;
        self.needs_same_groups.set(true);
        let merger = plain_merger(PlainRule::Any, aggregate.type_oid());
        Some(template(&format!("{merger}($1)"), &[self.column(output)]).with_collations())
    }

    fn of_states(&self, aggregate: Expr) -> Result<Expr, Reason> {
        if let Some(counted) = self.of_distinct_count(aggregate) {
            return counted;
        }
        let schema = || match Aggregate::called_by(aggregate)
            .filter(|it| !routine::is_builtin(it.function))
        {
            Some(own) => routine::quoted_schema(own.function),
            None => catalog::extension_schema(),
        };
        let recipe =
            role::run_as(role::SYSTEM, || from_states(aggregate, schema)).map_err(|_| "")?;
        let merged = try_rewrite(recipe, |node| match node.node_kind() {
            NodeKind::Aggref { function, arguments, filter, .. } => {
                let known = Aggregate::called_by(node).expect("a recipe has only states");
                if known.family.is_series() && !self.has_one_series {
                    return Some(Err(
                        "the states of several series cannot be merged: group by all its keys"
                            .into(),
                    ));
                }
                let state = State { name: routine::name(function), arguments };
                let merged = self.merged(
                    &state,
                    node.type_oid(),
                    filter,
                    &known.merger(node.type_oid()).of("$1"),
                );
                Some(merged.map(|it| {
                    if known.is_builtin("count") { template("coalesce($1, 0)", &[it]) } else { it }
                }))
            }
            NodeKind::Var { .. } if !node.is_outer() => Some(Err("".into())),
            _ => None,
        });
        Ok(merged?.with_collations())
    }

    /// For `count(DISTINCT x)`, where `uniq_exact` tells values apart as that does.
    fn of_distinct_count(&self, aggregate: Expr) -> Option<Result<Expr, Reason>> {
        let NodeKind::Aggref { arguments, filter, .. } = aggregate.node_kind() else { return None };
        let is_count =
            aggregate.is_distinct() && Aggregate::called_by(aggregate)?.is_builtin("count");
        let (&argument, kind) = arguments
            .first()
            .filter(|_| is_count)
            .map(|it| (it, types::base_type(it.type_oid())))?;
        ((has_plain_text(kind) || types::is_enum(kind))
            && types::compares_bytes(argument.collation()))
        .then_some(())?;
        let state = State { name: "uniq_exact_state".into(), arguments };
        Some(
            self.merged(&state, Oid::INVALID, filter, "strata_internal.routed_distinct($1)")
                .map(Expr::with_collations)
                .map_err(|cause| {
                    let counted = argument
                        .case_arms()
                        .and_then(|(arms, _)| arms.first().map(|arm| arm.1))
                        .unwrap_or(argument);
                    match cause.text.is_empty() {
                        true => Reason::wanting(
                            format!("it has no uniq_exact({})", self.offer.describe(counted)),
                            Wanted::Call("uniq_exact", counted, None),
                        ),
                        false => cause,
                    }
                }),
        )
    }

    /// Merges a state of type `kind` over the partial rows that pass `filter`. `merger` is a call on `$1`.
    fn merged(
        &self,
        state: &State,
        kind: Oid,
        filter: Option<Expr>,
        merger: &str,
    ) -> Result<Expr, Reason> {
        let conditions = filter.map(Expr::conjuncts).unwrap_or_default();
        if let Some(stored) = self.stored(state, &conditions).filter(|_| filter.is_some()) {
            return Ok(template(merger, &[stored]));
        }
        // Conditions on the keys are applied to the partial rows. A state must have the others as its own FILTER.
        let (mut on_keys, mut others, mut cause) = (Vec::new(), Vec::new(), None);
        for condition in conditions {
            match self.of_rows(condition) {
                Ok(rewritten) => on_keys.push(rewritten),
                Err(reason) => {
                    others.push(condition);
                    cause.get_or_insert(reason);
                }
            }
        }
        let partial = match cause {
            Some(cause) => self.stored(state, &others).ok_or(cause)?,
            None => self.derived(state, kind)?,
        };
        let clause = if on_keys.is_empty() { "" } else { " FILTER (WHERE $2)" };
        Ok(template(
            &format!("{merger}{clause}"),
            &Vec::from_iter([partial].into_iter().chain(Expr::all(&on_keys))),
        ))
    }

    /// The column that has a state, with exactly these conditions as its FILTER.
    pub fn stored(&self, state: &State, conditions: &[Expr]) -> Option<Expr> {
        let are_same = |one: &[Expr], other: &[Expr]| {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| a.same_as(*b))
        };
        let is_it = |output: &Expr| match output.node_kind() {
            NodeKind::Aggref { function, arguments, filter, is_distinct_or_ordered: false } => {
                are_same(&arguments, &state.arguments)
                    && are_same(&filter.map(Expr::conjuncts).unwrap_or_default(), conditions)
                    && routine::name(function) == state.name
                    && Aggregate::of(function).is_some()
            }
            _ => false,
        };
        // In an outer join's row of NULLs the state is NULL, so the aggregate must be one that skips that row.
        let decisive =
            if state.name.starts_with("first") || state.name.starts_with("last") { 1 } else { 0 };
        let skips_nulls = !self.offer.is_nullable
            || state
                .arguments
                .get(decisive)
                .into_iter()
                .chain(conditions)
                .any(|&it| self.goes_null(it));
        self.offer
            .outputs
            .iter()
            .position(is_it)
            .filter(|_| skips_nulls)
            .map(|output| self.column(output))
    }
}
