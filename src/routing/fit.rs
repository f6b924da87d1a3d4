//! Matches a site to one rollup, by rewriting a copy of it in terms of the rollup's outputs.

use super::offer::{Offer, are_same};
use super::reason::{FirstRefusal, Reason, try_rewrite};
use super::site::{Site, SiteKind};
use super::steps::Step;
use super::terms::Terms;
use super::{failing, first_row};
use crate::catalog::SCHEMA;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::foreign::CARRIER;
use crate::pg::query::{Clause, Query};
use crate::pg::routine::Comparison;
use crate::pg::{Oid, routine, types};
use pgrx::pg_sys;

pub struct Fit {
    query: Query,
    terms: Terms,
    /// The conditions that the source's rows must pass, as the site has them.
    pub restrictions: Vec<Expr>,
    /// The outputs that the rewritten query reads, besides the bucket.
    pub used: Vec<usize>,
    /// Whether the query may never look at a row that passes the scan's own conditions, as with a join or a policy.
    /// Then nothing that the scan computes may be able to fail.
    pub is_guarded: bool,
}

/// Returns the conditions that restrict the times of an item's rows: its restrictions, and comparisons in WHERE, which
/// no row of NULLs passes.
pub fn time_conditions(query: Query, index: usize) -> Vec<Expr> {
    let above = query.where_clause().into_iter().flat_map(Expr::conjuncts).filter(|it| {
        it.is_strict_operator()
            && it
                .children()
                .into_iter()
                .all(|side| side.is_strict() || side.columns().next().is_none())
    });
    let all = Site::restrictions(query, index).into_iter().map(|(it, _)| it).chain(above);
    let is_own =
        |node: Expr| node.column().is_none_or(|(table, _)| table == index) && !node.is_outer();
    all.filter(|it| it.nodes().into_iter().all(is_own)).collect()
}

impl Fit {
    pub fn of(site: &Site, offer: Offer) -> Result<Self, Reason> {
        let index = offer.index();
        if offer.is_nullable && site.query.has_lateral() {
            return Err("the query has the table on the side of an outer join that can be NULL, beside a LATERAL item".into());
        }
        // What an outer join says of a column would keep it from being equal to the rollup's.
        let query = site.query.rewritten(0, &mut |node, depth| match node.node_kind() {
            NodeKind::Var { table, column }
                if node.levels_up() == depth && offer.items.iter().any(|it| it.index == table) =>
            {
                Some(node.as_column(table, column).seen_from(depth))
            }
            _ => None,
        });
        let restrictions = Site::restrictions(query, index);
        let has_subquery = |it: Expr| it.nodes().into_iter().any(|node| node.sublink().is_some());
        let is_guarded = query.from().len() > offer.items.len()
            || !query.security_conditions(index).is_empty()
            || query.has(Clause::SetFunction)
            || query.conditions().iter().any(|it| has_subquery(it.expr))
            || !matches!(site.kind, SiteKind::Groups | SiteKind::Distinct);
        let written = Vec::from_iter(restrictions.iter().map(|&(it, _)| it));
        if let Some(&lacking) =
            offer.conditions.iter().find(|&&own| !written.iter().any(|&it| are_same(it, own)))
        {
            return Err(format!(
                "it has only the rows where {}, and the query lacks that condition",
                offer.describe(lacking)
            )
            .into());
        }
        failing::require_same_order(&offer, &written, is_guarded)?;

        let mut fit = Self {
            query,
            terms: Terms::new(offer),
            restrictions: time_conditions(query, index),
            used: Vec::new(),
            is_guarded,
        };
        let of_rows = fit.rewrite(site.kind, &restrictions)?;
        let nodes = query.nodes_at_any_depth();
        let is_read = |output: &usize| {
            let is_it = |&(node, depth): &(Expr, usize)| {
                matches!(node.node_kind(), NodeKind::Var { table, column } if table == index && column as usize == output + 1)
                    && node.levels_up() == depth
            };
            *output != fit.terms.offer.bucket && nodes.iter().any(is_it)
        };
        let used = Vec::from_iter((0..fit.terms.offer.outputs.len()).filter(is_read));
        let aggregates = Vec::from_iter(
            nodes.iter().filter(|(node, depth)| *depth == 0 && node.is_aggregate()).map(|it| it.0),
        );
        failing::require_no_new_errors(&fit.terms, &used, (&of_rows, &aggregates), is_guarded)?;
        fit.used = used;
        Ok(fit)
    }

    /// Rewrites the query's expressions. Returns its new conditions and keys.
    fn rewrite(
        &mut self,
        kind: SiteKind,
        restrictions: &[(Expr, Option<usize>)],
    ) -> Result<Vec<Expr>, Reason> {
        let (query, mut refusal, mut of_rows) = (self.query, FirstRefusal::default(), Vec::new());
        let (targets, clauses) = (query.targets(), query.conditions());
        let keys =
            Vec::from_iter(targets.iter().filter(|target| target.is_key).map(|key| key.expr));
        let (terms, mut conditions) = (&self.terms, Vec::new());
        let offer = &terms.offer;
        query.change_conditions(offer.index(), |condition, clause| {
            let is_own_join = |at: usize| {
                offer.items[1..].iter().any(|item| clauses[at].nullable == [item.index])
            };
            let is_implied =
                restrictions.iter().any(|&(it, at)| at == clause && it.same_as(condition))
                    && offer.conditions.iter().any(|&own| are_same(condition, own));
            if clause.is_some_and(is_own_join) || is_implied {
                return None;
            }
            conditions.push(condition);
            of_rows.push(refusal.or(terms.of_rows(condition), condition));
            of_rows.last().copied()
        });
        query.change_lateral_items(|item| refusal.or(terms.of_rows_strictly(item), item));
        refusal.check()?;

        if kind != SiteKind::Groups {
            let outputs = match kind {
                SiteKind::FirstRow => first_row::outputs(
                    terms,
                    query,
                    &Vec::from_iter(restrictions.iter().map(|it| it.0)),
                )?,
                SiteKind::Distinct => {
                    targets.iter().map(|it| terms.of_rows(it.expr)).collect::<Result<_, _>>()?
                }
                _ => targets
                    .iter()
                    .map(|it| terms.of_rows_strictly(it.expr))
                    .collect::<Result<_, _>>()?,
            };
            outputs.iter().enumerate().for_each(|(at, &output)| query.set_output(at, output));
            return Ok([of_rows, outputs].concat());
        }

        let new_keys = keys.iter().map(|&key| terms.of_rows(key)).collect::<Result<Vec<_>, _>>()?;
        self.terms.has_same_groups = self.are_own_groups(&keys, &conditions);
        self.terms.has_one_series = self.has_one_series(&keys, &conditions);
        let mut of_groups = |expr: Expr| refusal.or(self.of_groups(expr, &keys, &new_keys), expr);
        query.change_keys(&mut of_groups);
        query.change_outputs(of_groups);
        refusal.check()?;
        // An aggregate's FILTER may have added a step, which splits buckets.
        if self.has_own_groups() && !self.are_own_groups(&keys, &conditions) {
            return Err("a FILTER on time splits its groups, which cannot be merged".into());
        }
        Ok([of_rows, new_keys].concat())
    }

    /// Rewrites an expression that the query evaluates for each group.
    fn of_groups(&self, expr: Expr, keys: &[Expr], new_keys: &[Expr]) -> Result<Expr, Reason> {
        try_rewrite(expr, |node| match keys.iter().position(|key| key.same_as(node)) {
            Some(key) => Some(Ok(new_keys[key].copy())),
            None if node.is_aggregate() => Some(self.terms.of_aggregate(node)),
            None if node.as_query().is_some() => {
                Some(self.terms.of_subquery(node, &|part| self.of_groups(part, keys, new_keys)))
            }
            // The query groups by the primary key of this column's table.
            None => self.terms.offer.item_of(node).map(|_| self.terms.of_rows(node)),
        })
    }

    /// Whether the query's groups are exactly the rollup's, so each has one partial row that passes the conditions.
    fn are_own_groups(&self, keys: &[Expr], conditions: &[Expr]) -> bool {
        let offer = &self.terms.offer;
        let is_grouped = |output: usize| keys.iter().any(|key| key.same_as(offer.outputs[output]));
        let cuts_once = |step: &Step| {
            let uses = conditions
                .iter()
                .chain(keys)
                .flat_map(|expr| expr.nodes())
                .filter(|node| node.same_as(step.expr))
                .count();
            step.expr.same_as(offer.outputs[offer.bucket])
                || step.is_comparison
                    && uses > 0
                    && uses == conditions.iter().filter(|it| it.same_as(step.expr)).count()
        };
        !self.is_guarded
            && !self.query.has(Clause::GroupingSets)
            && offer.keys.iter().all(|&key| is_grouped(key))
            && (is_grouped(offer.bucket) || offer.time.is_none())
            && self.terms.steps.borrow().iter().all(cuts_once)
    }

    fn has_one_series(&self, keys: &[Expr], conditions: &[Expr]) -> bool {
        let offer = &self.terms.offer;
        let is_fixed = |key: Expr| {
            let fixes = |condition: Expr| match condition.node_kind() {
                NodeKind::OpExpr { operator, arguments }
                    if Comparison::of(operator) == Some(Comparison::Equal) =>
                {
                    let is_key = |it: &Expr| {
                        it.same_as(key)
                            || matches!(it.node_kind(), NodeKind::RelabelType(inner) if inner.same_as(key))
                    };
                    let is_value = |it: &Expr| it.columns().next().is_none() && !it.is_volatile();
                    arguments.iter().any(is_key)
                        && arguments.iter().any(is_value)
                        && types::compares_bytes(condition.input_collation())
                }
                _ => false,
            };
            keys.iter().any(|it| it.same_as(key))
                || conditions.iter().flat_map(|it| it.conjuncts()).any(fixes)
        };
        !self.is_guarded
            && !self.query.has(Clause::GroupingSets)
            && offer.keys.iter().all(|&key| is_fixed(offer.outputs[key]))
    }

    /// Whether each group of the query must come as one partial row.
    pub fn has_own_groups(&self) -> bool {
        self.terms.needs_same_groups.get()
    }

    pub fn offer(&self) -> &Offer {
        &self.terms.offer
    }

    /// As expressions of the source.
    pub fn steps(&self) -> Vec<Step> {
        self.terms.steps.borrow().clone()
    }

    /// The rewritten query's own expressions.
    pub fn nodes(&self) -> Vec<Expr> {
        self.query
            .nodes_at_any_depth()
            .into_iter()
            .filter(|&(_, depth)| depth == 0)
            .map(|(node, _)| node)
            .collect()
    }

    /// Returns the query, which reads the foreign table `live` under `name`. `route` is handed to its scan.
    pub fn finish(self, live: Oid, name: &str, route: &[u8]) -> Query {
        let (query, offer) = (self.query, &self.terms.offer);
        if offer.items.len() > 1 {
            query.remove_items(&Vec::from_iter(offer.items[1..].iter().map(|item| item.index)));
        }
        let steps = self.steps().into_iter().map(|step| self.terms.on_bucket(step.expr));
        let carried = Vec::from_iter(
            [self.terms.column(offer.bucket), Expr::of_bytes(route)].into_iter().chain(steps),
        );
        query.read_instead(
            offer.index(),
            live,
            name,
            Expr::test(routine::find(SCHEMA, CARRIER, &[pg_sys::ANYOID]), &carried),
        );
        if offer.is_nullable {
            query.mark_nullable();
        }
        query
    }
}
