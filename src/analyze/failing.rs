//! Works out which expressions can raise an error.

use crate::pg::expr::{Expr, NodeKind};
use crate::pg::routine::{self, Comparison};
use crate::pg::{Oid, types};
use pgrx::pg_sys::{INT2OID, INT4OID, INT8OID, NUMERICOID};

/// The deepest nesting of expressions or joins that is pushed down or routed. Matching a query to a
/// rollup is recursive, and takes more than linear time.
pub const DEEPEST: usize = 100;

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
    let is_fixed = |node: Expr| node.columns().next().is_none();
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
                "numeric" | "float8" if arguments.len() == 1 && is_integer(arguments[0]) => true,
                "float8" => precision(arguments[0]).is_some_and(|digits| digits <= 300),
                "int8mul" => arguments.iter().all(is_widened),
                "numeric_add" | "numeric_sub" | "numeric_mul" | "numeric_uminus" => {
                    arguments.iter().all(|&it| is_short(it))
                }
                "int2mod" | "int4mod" | "int8mod" | "int2div" | "int4div" | "int8div"
                | "int84div" => second().is_some_and(|divisor| divisor.get::<i64>() > 0),
                "textlike" | "textnlike" | "texticlike" | "texticnlike" => {
                    types::compares_bytes(arguments[0].collation())
                        && second().is_some_and(|pattern| !pattern.print().ends_with('\\'))
                }
                name => TOTAL.contains(&name),
            }
}

/// The digits that a `numeric` is declared to have, if its scale is not negative or beyond them.
fn precision(number: Expr) -> Option<i32> {
    let declared =
        Some(number.modifier() - 4).filter(|&it| number.type_oid() == NUMERICOID && it >= 0)?;
    Some(declared >> 16).filter(|&digits| declared & 0x7ff <= digits)
}

/// Whether a `numeric` is made of so few short numbers that arithmetic on it stays far below the type's 131,072 digits.
fn is_short(number: Expr) -> bool {
    const MOST_NODES: usize = 50;
    let is_leaf = |node: Expr| node.type_oid() != NUMERICOID || precision(node).is_some();
    let is_short = |node: Expr| match node.node_kind() {
        _ if is_leaf(node) => {
            precision(node).is_some() || [INT2OID, INT4OID, INT8OID].contains(&node.type_oid())
        }
        NodeKind::Const(value) => value.is_none_or(|value| value.print().len() <= 1_000),
        NodeKind::FuncExpr { .. } | NodeKind::OpExpr { .. } => {
            node.functions().into_iter().all(|function| {
                let keeping =
                    ["numeric", "numeric_add", "numeric_sub", "numeric_mul", "numeric_uminus"];
                routine::is_builtin(function) && keeping.contains(&&*routine::name(function))
            })
        }
        _ => !node.coalesced().is_empty(),
    };
    let nodes = number.nodes_down_to(|node| {
        is_leaf(node) || node.is_conditional() && node.coalesced().is_empty()
    });
    nodes.len() <= MOST_NODES && nodes.into_iter().all(is_short)
}
