//! Works out which expressions a query evaluates for only some rows.
//!
//! The scan computes every key, step and state that a routed query uses, for each of the table's
//! rows that passes the conditions. That must not raise an error that the original query would not.

use super::Reason;
use crate::analyze::failing::can_fail;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::routine;

/// Returns each node of `expr`, with whether it is always evaluated when `expr` is. A user's
/// function may be inlined, and then skip any argument.
pub fn evaluated(expr: Expr) -> Vec<(Expr, bool)> {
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

/// Requires the conditions that can fail to be in the same order in both, since an earlier one may guard a later.
pub fn require_same_order(own: &[Expr], written: &[Expr]) -> Result<(), Reason> {
    let failing = |all: &[Expr]| all.iter().copied().filter(|&one| can_fail(one)).collect();
    let own: Vec<Expr> = failing(own);
    if own.is_empty() || own.iter().zip::<Vec<_>>(failing(written)).all(|(a, b)| a.same_as(b)) {
        return Ok(());
    }
    Err("a condition of its WHERE could fail on rows that an earlier one of the query skips".into())
}
