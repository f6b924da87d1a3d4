//! Refuses expressions whose results can change while the rows do not.

use crate::error::Error;
use crate::pg::datum::Interval;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::{Oid, routine, types};
use pgrx::pg_sys;

/// Extensions whose aggregates are immutable in fact, though their support functions are not all marked so.
const VOUCHED: [&str; 2] = ["hll", "tdigest"];

/// With `trusts_aggregates`, the owner vouches for the support functions of aggregates that are not built in.
pub fn require_immutable(query: Query, trusts_aggregates: bool) {
    let nodes = query.expressions().into_iter().flat_map(Expr::nodes);
    let is_users =
        |node: &Expr| node.is_aggregate() && !node.functions().into_iter().any(routine::is_builtin);
    let mut checked = nodes.filter(|node| !(trusts_aggregates && is_users(node)));
    if let Some(error) = checked.find_map(fault) {
        error.raise();
    }
}

/// Why this node, leaving aside its arguments, is not immutable.
pub fn fault(node: Expr) -> Option<Error> {
    let (mut nodes, mut expanded) = (vec![node], Vec::new());
    while let Some(node) = nodes.pop() {
        if let NodeKind::FuncExpr { function, arguments } = node.node_kind()
            && !expanded.contains(&function)
        {
            let defaults = routine::defaults_beyond(function, arguments.len());
            expanded.extend(defaults.map(|_| function));
            nodes.extend(defaults.into_iter().flat_map(Expr::nodes));
        }
        let (functions, arguments) = match node.node_kind() {
            NodeKind::SqlValueFunction => {
                return Some(Error::unsupported(
                    "a rollup cannot store what depends on CURRENT_DATE, CURRENT_TIMESTAMP, CURRENT_USER or the like",
                    "Use it in WHERE, or on the result of an aggregate.",
                ));
            }
            NodeKind::XmlExpr(parts)
                if !parts.iter().all(|part| prints_alike(part.type_oid(), true)) =>
            {
                return Some(Error::unsupported(
                    "a rollup cannot make XML from a value whose text depends on a setting",
                    "Store the value, and make the XML in the query that reads the rollup.",
                ));
            }
            NodeKind::Aggref { function, .. }
                if VOUCHED.iter().any(|name| routine::is_part_of(name, function)) =>
            {
                continue;
            }
            NodeKind::Aggref { function, arguments, .. } => {
                (routine::aggregate_steps(function), arguments)
            }
            NodeKind::FuncExpr { arguments, .. } | NodeKind::OpExpr { arguments, .. } => {
                (node.functions(), arguments)
            }
            _ => (node.functions(), Vec::new()),
        };
        let changes =
            |&function: &Oid| !is_immutable(function) && !is_immutable_here(function, &arguments);
        if let Some(function) = functions.into_iter().find(changes) {
            return Some(not_immutable(function, node.is_aggregate()));
        }
    }
    None
}

pub fn not_immutable(function: Oid, is_of_aggregate: bool) -> Error {
    let instead = if routine::is_builtin(function) {
        "Its result depends on the time, on chance or on a setting. Use it in the query that reads the rollup; \
         for timestamptz, name a zone with AT TIME ZONE and compare with timestamptz literals. \
         Make text of a float through numeric, and of bytea with encode."
    } else if is_of_aggregate {
        "If the aggregate's result depends on its rows alone, add the option strata.immutable_aggregates, or declare the function IMMUTABLE with ALTER FUNCTION."
    } else {
        "If its result depends on its arguments alone, declare it IMMUTABLE with ALTER FUNCTION."
    };
    Error::unsupported(
        format!("a rollup cannot use {}, which is not immutable", routine::signature(function)),
        instead,
    )
}

/// Whether the node may turn an enum into text.
pub fn uses_labels(node: Expr) -> bool {
    fn has_enum(type_oid: Oid) -> bool {
        parts_of(type_oid).map_or_else(
            || types::is_enum(types::base_type(type_oid)),
            |parts| parts.into_iter().any(has_enum),
        )
    }
    match node.node_kind() {
        NodeKind::Aggref { function, arguments, .. } => {
            arguments.iter().any(|it| has_enum(it.type_oid()))
                && !routine::aggregate_steps(function).into_iter().all(routine::is_immutable)
        }
        NodeKind::FuncExpr { arguments, .. }
        | NodeKind::OpExpr { arguments, .. }
        | NodeKind::XmlExpr(arguments) => {
            let is_xml = matches!(node.node_kind(), NodeKind::XmlExpr(_));
            (is_xml || !node.functions().into_iter().all(routine::is_immutable))
                && arguments.iter().any(|it| has_enum(it.type_oid()))
        }
        _ => node.functions().into_iter().any(|function| function.to_u32() == pg_sys::F_ENUM_OUT),
    }
}

/// The element type of an array, or the field types of a row.
fn parts_of(type_oid: Oid) -> Option<Vec<Oid>> {
    let type_oid = types::base_type(type_oid);
    types::element_type(type_oid)
        .map(|element| vec![element])
        .or_else(|| types::field_types(type_oid))
}

/// Whether a function is really immutable. Some output functions are marked so, but depend on a setting.
fn is_immutable(function: Oid) -> bool {
    let follow_settings =
        [pg_sys::F_FLOAT4OUT, pg_sys::F_FLOAT8OUT, pg_sys::F_BYTEAOUT, pg_sys::F_INTERVAL_OUT];
    // A label changes only through ALTER TYPE, which invalidates the rollup.
    function.to_u32() == pg_sys::F_ENUM_OUT
        || routine::is_immutable(function) && !follow_settings.contains(&function.to_u32())
}

/// Whether a STABLE built-in is immutable with these particular arguments.
fn is_immutable_here(function: Oid, arguments: &[Expr]) -> bool {
    let constant =
        |index: usize| arguments.get(index).and_then(|argument| argument.constant()).flatten();
    let all_print_alike =
        |in_json| arguments.iter().all(|argument| prints_alike(argument.type_oid(), in_json));
    routine::is_builtin(function)
        && match &*routine::name(function) {
            "date_trunc" => arguments.len() == 3,
            "extract" | "date_part" => {
                constant(0).is_some_and(|field| field.print().eq_ignore_ascii_case("epoch"))
            }
            "timestamptz_pl_interval" | "timestamptz_mi_interval" => constant(1)
                .map(|length| length.get::<Interval>())
                .is_some_and(|length| length.months == 0 && length.days == 0),
            "concat" | "concat_ws" | "format" | "textanycat" | "anytextcat" | "array_to_string" => {
                all_print_alike(false)
            }
            name if name.contains("json")
                && ["_agg", "_build_", "to_json"].iter().any(|part| name.contains(part)) =>
            {
                all_print_alike(true)
            }
            _ => false,
        }
}

/// Whether the type's text output is the same under all settings.
fn prints_alike(type_oid: Oid, in_json: bool) -> bool {
    let type_oid = types::base_type(type_oid);
    if let Some(parts) = parts_of(type_oid) {
        return parts.into_iter().all(|part| prints_alike(part, in_json));
    }
    match type_oid {
        // In JSON, floats lose digits only if `extra_float_digits` is lowered, which clients no longer need.
        pg_sys::DATEOID | pg_sys::TIMESTAMPOID | pg_sys::FLOAT4OID | pg_sys::FLOAT8OID => in_json,
        _ => is_immutable(types::output_function(type_oid)),
    }
}
