//! Recognizes *steps*, the step functions of time in a query: buckets, casts to date, and comparisons.
//!
//! A step is monotonic between daylight-saving changes. If it has the same value at both ends of a bucket,
//! and at each change inside it, it is constant in that bucket. So is anything computed from it.

use crate::pg::datum::Interval;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::routine::{self, Comparison};
use crate::pg::zone::TimeZone;
use crate::scan::filters::has_columns;
use pgrx::pg_sys::{
    DATEOID, INT2OID, INT4OID, INT8OID, INTERVALOID, NUMERICOID, TEXTOID, TIMESTAMPOID,
    TIMESTAMPTZOID,
};

#[derive(Clone, Copy, PartialEq)]
pub enum StepKind {
    Bucket,
    Comparison,
}

/// For a call of a built-in or pg_strata function in which exactly one argument varies by row,
/// returns the function's name, the arguments, and that argument's position.
fn call(node: Expr) -> Option<(String, Vec<Expr>, usize)> {
    let (NodeKind::FuncExpr { arguments, .. } | NodeKind::OpExpr { arguments, .. }) =
        node.node_kind()
    else {
        return None;
    };
    let function = node
        .functions()
        .pop()
        .filter(|&function| routine::is_builtin(function) || routine::is_ours(function))?;
    let varying: Vec<usize> = (0..arguments.len())
        .filter(|&at| has_columns(arguments[at]) || !arguments[at].is_steady())
        .collect();
    let [at] = varying[..] else { return None };
    Some((routine::name(function), arguments, at))
}

/// `None` unless `node` is monotonic in `time`. Otherwise, whether it includes a time zone conversion.
fn follows(node: Expr, time: Expr) -> Option<bool> {
    if node.same_as(time) {
        return Some(false);
    }
    let (name, arguments, at) = call(node)?;
    let is_epoch = || {
        arguments[0]
            .constant()
            .flatten()
            .is_some_and(|field| field.print().eq_ignore_ascii_case("epoch"))
    };
    let converts = match (&*name, at, arguments[at].type_oid()) {
        ("timezone", 1, TIMESTAMPTZOID)
        | ("timestamp", 0, TIMESTAMPTZOID)
        | ("timestamptz", 0, DATEOID) => true,
        ("timestamp", 0, DATEOID)
        | ("int8" | "numeric" | "float8", 0, INT2OID | INT4OID | INT8OID)
        | ("float8", 0, NUMERICOID) => false,
        ("numeric_div" | "float8div", 0, _) => false,
        ("extract" | "date_part", 1, _) if is_epoch() => false,
        _ => return None,
    };
    let has_converted = follows(arguments[at], time)?;
    (!(converts && has_converted)).then_some(converts || has_converted)
}

pub fn kind(node: Expr, time: Expr) -> Option<StepKind> {
    let (name, arguments, at) = call(node)?;
    let has_converted = follows(arguments[at], time)?;
    if let NodeKind::OpExpr { operator, .. } = node.node_kind()
        && let Some(comparison) = Comparison::of(operator)
    {
        let converts_again = has_converted
            && arguments[at].type_oid() == TIMESTAMPOID
            && arguments[1 - at].type_oid() == TIMESTAMPTZOID;
        return (![Comparison::Equal, Comparison::Different].contains(&comparison)
            && !converts_again)
            .then_some(StepKind::Comparison);
    }
    // An offset of months can put a later time in an earlier bucket.
    let is_even = |argument: &Expr| {
        let value = argument
            .nodes()
            .pop()
            .filter(|_| argument.nodes().len() <= 1 + usize::from(argument.is_named_argument()))
            .and_then(Expr::constant);
        argument.type_oid() != INTERVALOID
            || value.is_some_and(|offset| {
                offset.is_none_or(|offset| offset.get::<Interval>().months == 0)
            })
    };
    let is_bucket = match (&*name, at) {
        ("time_bucket", 1) => arguments[2..].iter().all(is_even),
        ("date_bin" | "date_trunc", 1) | ("date" | "floor", 0) => true,
        ("int8div" | "int4div" | "int84div" | "int48div", 0) => true,
        _ => false,
    };
    is_bucket.then_some(StepKind::Bucket)
}

/// Whether the step's column-free arguments can be evaluated up front: constants, parameters or time arithmetic.
pub fn has_safe_arguments(step: Expr) -> bool {
    let is_temporal = |node: &Expr| {
        [DATEOID, INTERVALOID, TIMESTAMPOID, TIMESTAMPTZOID].contains(&node.type_oid())
    };
    let is_safe = |node: Expr| match node.node_kind() {
        NodeKind::Const(_)
        | NodeKind::Param(_)
        | NodeKind::RelabelType(_)
        | NodeKind::SqlValueFunction => true,
        NodeKind::FuncExpr { arguments, .. } | NodeKind::OpExpr { arguments, .. } => {
            node.functions().into_iter().all(routine::is_builtin)
                && arguments.iter().chain([&node]).all(is_temporal)
        }
        _ => node.is_named_argument(),
    };
    let arguments = step
        .nodes_down_to(|node| !has_columns(node))
        .into_iter()
        .filter(|&node| !has_columns(node));
    arguments.flat_map(|argument| argument.simplified().nodes()).all(is_safe)
}

/// Returns the time zones that the bound `steps` may depend on. An unknown zone is skipped, as its step fails anyway.
pub fn zones(steps: &[Expr]) -> Vec<TimeZone> {
    let named = |node: Expr| {
        let (name, arguments, at) = call(node)?;
        let zone = match &*name {
            "timezone" => arguments.first(),
            "time_bucket" | "date_trunc" => arguments.get(at + 1),
            _ => None,
        };
        TimeZone::find(
            &zone?.constant()?.filter(|zone| zone.type_oid() == TEXTOID)?.get::<String>(),
        )
    };
    let nodes = || steps.iter().flat_map(|step| step.nodes());
    let is_temporal =
        nodes().any(|node| [DATEOID, TIMESTAMPOID, TIMESTAMPTZOID].contains(&node.type_oid()));
    nodes().filter_map(named).chain(is_temporal.then(TimeZone::of_session)).collect()
}
