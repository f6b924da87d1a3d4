//! Works out which expressions a query evaluates for only some rows.
//!
//! The scan computes every key, step and state that a routed query uses, for each of the table's
//! rows that passes the conditions. That must not raise an error that the original query would not.

use super::offer::{Offer, are_same};
use super::reason::Reason;
use super::steps;
use super::terms::Terms;
use crate::analyze::failing::can_fail;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::routine;

/// Returns each node of `expr`, with whether it is always evaluated when `expr` is. A user's
/// function may be inlined, and then skip any argument.
fn evaluated(expr: Expr) -> Vec<(Expr, bool)> {
    let (mut nodes, mut unvisited) = (Vec::new(), vec![(expr, true)]);
    while let Some((node, is_sure)) = unvisited.pop() {
        nodes.push((node, is_sure));
        let is_known = |function| routine::is_builtin(function) || routine::is_ours(function);
        let sure_children = match node.node_kind() {
            NodeKind::Aggref { filter: Some(filter), .. } => {
                let children = node.children().into_iter();
                unvisited.extend(children.map(|child| (child, is_sure && child.is(filter))));
                continue;
            }
            NodeKind::Aggref { .. } => usize::MAX,
            _ if node.is_conditional() => 1,
            _ if node.functions().into_iter().all(is_known) => usize::MAX,
            _ => 0,
        };
        let children = node.children().into_iter().enumerate();
        unvisited.extend(children.map(|(at, child)| (child, is_sure && at < sure_children)));
    }
    nodes
}

/// Orders a rollup's own conditions and the query's other ones, so that those that can fail are tested last.
pub fn in_safe_order(own: Vec<Expr>, others: Vec<Expr>) -> Vec<Expr> {
    let mut all = [own, others].concat();
    all.sort_by_cached_key(|&condition| can_fail(condition));
    all
}

/// Requires the conditions that can fail to be in the same order in the rollup and the query, since an earlier one may guard a later.
pub fn require_same_order(offer: &Offer, written: &[Expr], is_guarded: bool) -> Result<(), Reason> {
    let failing = |all: &[Expr]| {
        Vec::from_iter(all.iter().copied().filter(|&one| can_fail(offer.spelled(one))))
    };
    let own = failing(&offer.conditions);
    if own.is_empty()
        || !is_guarded && own.iter().zip(failing(written)).all(|(a, b)| are_same(*a, b))
    {
        return Ok(());
    }
    Err(format!("its condition {} could fail on rows that the query skips", offer.describe(own[0]))
        .into())
}

/// Refuses a rewrite that could fail on rows that the query skips. `of_rows` are the new conditions and keys.
pub fn require_no_new_errors(
    terms: &Terms,
    used: &[usize],
    (of_rows, aggregates): (&[Expr], &[Expr]),
    is_guarded: bool,
) -> Result<(), Reason> {
    let nodes = |exprs: &[Expr]| Vec::from_iter(exprs.iter().flat_map(|&expr| evaluated(expr)));
    let (in_rows, in_aggregates) = (nodes(of_rows), nodes(aggregates));
    let is_sure = |part: Expr| {
        !is_guarded && in_rows.iter().any(|&(node, is_sure)| is_sure && node.same_as(part))
    };
    for step in terms.steps.borrow().iter().map(|step| terms.on_bucket(step.expr)) {
        // The planner itself evaluates the arguments of a condition, for its estimates.
        let is_condition = of_rows.iter().any(|it| it.same_as(step));
        if !is_condition && !is_sure(step) && !steps::has_safe_arguments(step) {
            return Err(
                "an expression of the time could fail where the query would not evaluate it".into(),
            );
        }
    }
    let is_skipped = |part: Expr| {
        let mut all = in_rows.iter().chain(&in_aggregates);
        !is_sure(part) && (is_guarded || all.any(|&(node, is_sure)| !is_sure && node.same_as(part)))
    };
    let offer = &terms.offer;
    match used
        .iter()
        .find(|&&at| is_skipped(terms.column(at)) && can_fail(offer.spelled(offer.outputs[at])))
    {
        Some(&output) => {
            let shown = offer.describe(offer.outputs[output]);
            Err(format!("its {shown} could fail on rows for which the query would not evaluate it")
                .into())
        }
        None => Ok(()),
    }
}
