//! Works out which expressions can raise an error.

use crate::pg::expr::{Expr, NodeKind};
use crate::pg::routine::{self, Comparison};
use crate::pg::{Oid, types};
use pgrx::pg_sys::{INT2OID, INT4OID, INT8OID};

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
