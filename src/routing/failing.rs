//! Works out which expressions can raise an error, and which a query evaluates for only some rows.
//!
//! The scan computes every key, step and state that a routed query uses, for each of the table's
//! rows that passes the conditions. That must not raise an error that the original query would not.

use super::Reason;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::routine::{self, Comparison};
use crate::pg::{Oid, types};
use crate::scan::filters::{DEEPEST, has_columns};
use pgrx::pg_sys::{INT2OID, INT4OID, INT8OID};

/// Built-in functions that cannot fail on any value, but are not marked leakproof.
const TOTAL: [&str; 16] = [
    "lower",
    "upper",
    "length",
    "char_length",
    "btrim",
    "ltrim",
    "rtrim",
    "left",
    "right",
    "textcat",
    "text",
    "starts_with",
    "jsonb_object_field",
    "jsonb_object_field_text",
    "jsonb_extract_path",
    "jsonb_extract_path_text",
];

/// Whether `expr` can fail on some row. Column-free parts are evaluated once, before any row, and do not count.
pub fn can_fail(expr: Expr) -> bool {
    let is_fixed = |node: Expr| !has_columns(node);
    expr.depth() > DEEPEST
        || expr.nodes_down_to(is_fixed).into_iter().any(|node| !is_fixed(node) && !is_total(node))
}

/// Whether this node, ignoring its children, succeeds for any column values.
fn is_total(node: Expr) -> bool {
    match node.node_kind() {
        NodeKind::OpExpr { operator, .. } | NodeKind::ScalarArrayOpExpr { operator, .. }
            if Comparison::of(operator).is_some() =>
        {
            true
        }
        NodeKind::FuncExpr { arguments, .. } | NodeKind::OpExpr { arguments, .. } => {
            node.functions().into_iter().all(|function| is_total_call(function, &arguments))
        }
        NodeKind::Other => {
            node.is_conditional() || node.is_wrapper() || node.is_distinctness_test()
        }
        NodeKind::ScalarArrayOpExpr { .. } | NodeKind::XmlExpr(_) => false,
        _ => true,
    }
}

fn is_total_call(function: Oid, arguments: &[Expr]) -> bool {
    let is_integer = |expr: Expr| [INT2OID, INT4OID, INT8OID].contains(&expr.type_oid());
    let is_widened = |expr: &Expr| match expr.node_kind() {
        NodeKind::FuncExpr { function, arguments } => {
            routine::is_builtin(function)
                && ["int8", "numeric"].contains(&&*routine::name(function))
                && is_integer(arguments[0])
        }
        _ => false,
    };
    let second = || arguments.get(1)?.constant()?;
    routine::is_leakproof(function)
        || routine::is_builtin(function)
            && match &*routine::name(function) {
                "numeric" | "float8" if arguments.len() == 1 => is_integer(arguments[0]),
                "int8mul" | "numeric_mul" => arguments.iter().all(is_widened),
                "int2mod" | "int4mod" | "int8mod" | "int2div" | "int4div" | "int8div"
                | "int84div" => second().is_some_and(|divisor| divisor.get::<i64>() > 0),
                "textlike" | "textnlike" | "texticlike" | "texticnlike" => {
                    types::compares_bytes(arguments[0].collation())
                        && second().is_some_and(|pattern| !pattern.print().ends_with('\\'))
                }
                name => TOTAL.contains(&name),
            }
}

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
