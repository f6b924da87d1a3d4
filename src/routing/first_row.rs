//! Rewrites a query for the first row in some order, such as the latest for each key, with the states of `first` and `last`.
//!
//! Each partial row stands in for the first of its own rows. The query then picks the first of those, as it would.

use super::aggregates::State;
use super::reason::{Reason, Wanted, try_rewrite};
use super::template;
use super::terms::{Terms, holds_in_snapshot};
use crate::analyze::spelling::has_one_spelling;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::{Query, Target};
use crate::pg::routine::{self, Comparison};
use crate::pg::sql::sql;
use std::cell::RefCell;

struct FirstRow<'a> {
    terms: &'a Terms,
    /// The first item of ORDER BY that can differ within a partial row.
    by: Expr,
    /// `first` or `last`.
    family: &'static str,
    /// The outputs that have a state of that family by `by`, each with the value that it keeps and its aggregate's schema.
    states: Vec<(usize, Expr, String)>,
    used: RefCell<Vec<usize>>,
}

/// Returns the query's outputs for a partial row. `restrictions` are the conditions that each row has passed.
pub fn outputs(terms: &Terms, query: Query, restrictions: &[Expr]) -> Result<Vec<Expr>, Reason> {
    let (targets, orders) = (query.targets(), query.order_by());
    let distinct = query.distinct_on().unwrap_or_default();
    let is_time = |expr: Expr| terms.offer.time.is_some_and(|time| time.same_as(expr));
    let varies = |at: usize| {
        !distinct.contains(&at)
            && (is_time(targets[at].expr) || terms.of_rows_strictly(targets[at].expr).is_err())
    };
    let Some(position) = orders.iter().position(|order| varies(order.target)) else {
        return targets.iter().map(|target| terms.of_rows_strictly(target.expr)).collect();
    };
    let by = targets[orders[position].target].expr;
    let shown = terms.offer.describe(by);
    if terms.offer.is_nullable || terms.offer.items.len() > 1 {
        return Err(
            "the query asks for the first row of an outer join, or of a join that it has".into()
        );
    }
    let family = match orders[position].is_descending {
        Some(true) => "last",
        Some(false) => "first",
        None => return Err("the query sorts with USING".into()),
    };
    if !terms.is_required(by) && !restrictions.iter().any(|&it| rejects_null(it, by)) {
        return Err(format!("{shown} can be NULL, and {family} skips such a row").into());
    }
    let first_row = FirstRow::new(terms, by, family);
    let output = |(at, target): (usize, &Target)| match distinct.contains(&at) {
        true => terms.of_rows_strictly(target.expr),
        false => first_row.rewrite(target.expr),
    };
    let outputs = targets.iter().enumerate().map(output).collect::<Result<Vec<_>, _>>()?;
    // Of rows that tie, each state picks its own, and none sorts by what follows in ORDER BY.
    let has_later_order = orders[position + 1..].iter().any(|order| varies(order.target));
    let keys = || {
        distinct
            .iter()
            .map(|&at| outputs[at])
            .chain(restrictions.iter().filter_map(|&it| terms.of_rows(it).ok()))
    };
    if (first_row.used.borrow().len() > 1 || has_later_order)
        && !first_row.has_no_ties(&Vec::from_iter(keys()))
    {
        return Err(format!("rows can tie on {shown}, as no unique index says otherwise, and its columns could then be those of different rows").into());
    }
    Ok(outputs)
}

fn rejects_null(condition: Expr, value: Expr) -> bool {
    match condition.node_kind() {
        NodeKind::NullTest { argument, is_null } => !is_null && argument.same_as(value),
        NodeKind::OpExpr { operator, arguments } => {
            Comparison::of(operator).is_some() && arguments.iter().any(|it| it.same_as(value))
        }
        _ => false,
    }
}

impl<'a> FirstRow<'a> {
    fn new(terms: &'a Terms, by: Expr, family: &'static str) -> Self {
        let state = |(output, call): (usize, &Expr)| match call.node_kind() {
            NodeKind::Aggref {
                function,
                arguments,
                filter: None,
                is_distinct_or_ordered: false,
            } => {
                let is_it = arguments.len() == 2
                    && arguments[1].same_as(by)
                    && routine::name(function) == format!("{family}_state");
                (is_it && routine::is_ours(function))
                    .then(|| (output, arguments[0], routine::quoted_schema(function).to_string()))
            }
            _ => None,
        };
        let states = terms.offer.outputs.iter().enumerate().filter_map(state).collect();
        Self { terms, by, family, states, used: RefCell::default() }
    }

    fn rewrite(&self, expr: Expr) -> Result<Expr, Reason> {
        if expr.is_volatile() {
            return Err("the query calls a volatile function for each row".into());
        }
        let lacks = |value: Expr| {
            let text = format!(
                "it has no {}({}, {})",
                self.family,
                self.terms.offer.describe(value),
                self.terms.offer.describe(self.by)
            );
            Reason::wanting(text, Wanted::Call(self.family, value, Some(self.by)))
        };
        try_rewrite(expr, |node| {
            if node.same_as(self.by) {
                return Some(self.first_by().ok_or_else(|| lacks(node)));
            }
            if let Some(rewritten) =
                node.is_value().then(|| self.terms.of_rows_strictly(node).ok()).flatten()
            {
                return Some(Ok(rewritten));
            }
            if let Some((output, _, schema)) =
                self.states.iter().find(|(_, value, _)| value.same_as(node))
            {
                let mut used = self.used.borrow_mut();
                used.retain(|known| known != output);
                used.push(*output);
                return Some(Ok(self.read(
                    &format!("{schema}.{}_value", self.family),
                    *output,
                    node,
                )));
            }
            match node.as_query() {
                Some(_) => self.terms.replace(node, false),
                None => self.terms.offer.item_of(node).map(|_| Err(lacks(node))),
            }
        })
    }

    fn first_by(&self) -> Option<Expr> {
        let extreme = State {
            name: if self.family == "last" { "max" } else { "min" }.into(),
            arguments: vec![self.by],
        };
        let stored = self.terms.stored(&extreme, &[]).filter(|_| has_one_spelling(self.by));
        let of_state =
            || Some(self.read("strata_internal.routed_by", self.states.first()?.0, self.by));
        stored.map(|it| it.declared_like(self.by)).or_else(of_state)
    }

    fn read(&self, function: &str, output: usize, like: Expr) -> Expr {
        template(
            &format!("{function}($1, $2)"),
            &[self.terms.column(output), like.as_constant(None)],
        )
        .declared_like(like)
    }

    /// Whether a unique index is on `by` and on keys that the query uses, by which the scan keeps partial rows apart.
    fn has_no_ties(&self, rewritten: &[Expr]) -> bool {
        const UNIQUE: &str = "SELECT true FROM pg_index WHERE indrelid = $1 AND indisunique AND indisvalid AND indimmediate
            AND indpred IS NULL AND (indkey::smallint[])[:indnkeyatts - 1]::bigint[] <@ $2 LIMIT 1";
        let offer = &self.terms.offer;
        let is_used = |&key: &usize| {
            rewritten
                .iter()
                .flat_map(|it| it.nodes())
                .any(|node| node.same_as(self.terms.column(key)))
        };
        let keys = offer.keys.iter().copied().filter(is_used).map(|key| offer.outputs[key]);
        let known = keys.filter(|&key| self.terms.is_required(key)).chain([self.by]);
        let columns = Vec::from_iter(
            known.filter_map(|it| offer.item_of(it)).map(|(_, column)| i64::from(column)),
        );
        let test = || sql(UNIQUE).bind(offer.items[0].relation).bind(columns.clone());
        !offer.has_history && test().value() == Some(true) && holds_in_snapshot(test())
    }
}
