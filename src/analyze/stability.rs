//! Refuses expressions whose results can change while the rows do not.

use crate::error::Error;
use crate::pg::datum::Interval;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::{Oid, routine, types};
use pgrx::pg_sys;

pub fn require_immutable(query: Query) {
    let mut nodes: Vec<Expr> = query.expressions().into_iter().flat_map(Expr::nodes).collect();
    let mut expanded = Vec::new();
    while let Some(node) = nodes.pop() {
        if let NodeKind::FuncExpr { function, arguments } = node.node_kind()
            && !expanded.contains(&function)
        {
            let defaults = routine::defaults_beyond(function, arguments.len());
            expanded.extend(defaults.map(|_| function));
            nodes.extend(defaults.into_iter().flat_map(Expr::nodes));
        }
        let (functions, arguments) = match node.node_kind() {
            NodeKind::SqlValueFunction => Error::unsupported(
                "a rollup cannot use CURRENT_DATE, CURRENT_TIMESTAMP, CURRENT_USER or the like, whose value changes",
                "Use it in the query that reads the rollup.",
            )
            .raise(),
            NodeKind::XmlExpr(parts) if !parts.iter().all(|part| prints_alike(part.type_oid(), true)) => Error::unsupported(
                "a rollup cannot make XML from a value whose text depends on a setting",
                "Store the value, and make the XML in the query that reads the rollup.",
            ).raise(),
            NodeKind::Aggref { function, arguments, .. } => (routine::aggregate_steps(function), arguments),
            NodeKind::FuncExpr { arguments, .. } | NodeKind::OpExpr { arguments, .. } => (node.functions(), arguments),
            _ => (node.functions(), Vec::new()),
        };
        let changes =
            |&function: &Oid| !is_immutable(function) && !is_immutable_here(function, &arguments);
        if let Some(function) = functions.into_iter().find(changes) {
            let instead = if routine::is_builtin(function) {
                "Its result depends on the time, on chance or on a setting. Use it in the query that reads the rollup; \
                 for timestamptz, name a zone with AT TIME ZONE and compare with timestamptz literals. \
                 Make text of a float through numeric, and of bytea with encode."
            } else {
                "If its result depends on its arguments alone, declare it IMMUTABLE with ALTER FUNCTION."
            };
            let construct = format!(
                "a rollup cannot use {}, which is not immutable",
                routine::signature(function)
            );
            Error::unsupported(construct, instead).raise();
        }
    }
}

/// Whether a function is really immutable. Some output functions are marked so, but depend on a setting.
fn is_immutable(function: Oid) -> bool {
    let follow_settings =
        [pg_sys::F_FLOAT4OUT, pg_sys::F_FLOAT8OUT, pg_sys::F_BYTEAOUT, pg_sys::F_INTERVAL_OUT];
    routine::is_immutable(function) && !follow_settings.contains(&function.to_u32())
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
    if let Some(parts) = types::element_type(type_oid)
        .map(|element| vec![element])
        .or_else(|| types::field_types(type_oid))
    {
        return parts.into_iter().all(|part| prints_alike(part, in_json));
    }
    match type_oid {
        // In JSON, floats lose digits only if `extra_float_digits` is lowered, which clients no longer need.
        pg_sys::DATEOID | pg_sys::TIMESTAMPOID | pg_sys::FLOAT4OID | pg_sys::FLOAT8OID => in_json,
        _ => is_immutable(types::output_function(type_oid)),
    }
}
