//! Rewrites each aggregate in terms of mergeable states, such as `avg` in terms of `sum` and `count`.

use crate::aggregates::Aggregate;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::{routine, types};
use pgrx::pg_sys::{FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INTERVALOID};
use strata_core::family::{Family, Input, Reading, Verb};
use strata_core::sql::{Ident, list};

/// Why a query is not mergeable.
pub struct Obstacle {
    pub what: String,
    pub instead: &'static str,
}

const ANY_OTHER: &str = "Mergeable are count, sum, min, max, avg, the variance family, the boolean and bit \
                         aggregates, and those of pg_strata.";

/// Returns an expression with the same value and type as `call`, whose aggregates are all states.
/// `schema` returns the extension's schema.
pub fn from_states(call: Expr, schema: impl Fn() -> Ident) -> Result<Expr, Obstacle> {
    let NodeKind::Aggref { function, mut arguments, filter, is_distinct_or_ordered } =
        call.node_kind()
    else {
        return Ok(call);
    };
    let (name, known) = (routine::name(function), Aggregate::of(function));
    let obstacle = |what: String, instead| Err(Obstacle { what, instead });
    if is_distinct_or_ordered {
        return match known {
            Some(it) if it.is_builtin("count") => {
                obstacle("count(DISTINCT ...)".into(), "Use uniq for an estimate, or uniq_exact.")
            }
            None if routine::is_builtin(function) && name.starts_with("percentile_") => {
                obstacle(name, "Use quantile for an estimate.")
            }
            _ => obstacle(
                format!("{name} with DISTINCT or ORDER BY"),
                "Leave that out, or use first, last, uniq or quantile.",
            ),
        };
    }
    let Some(aggregate) = known else { return obstacle(name, ANY_OTHER) };
    let state = aggregate.family.own_state();
    let template = match state.and_then(|state| state.builtin_recipe) {
        Some(recipe) if routine::is_builtin(function) => recipe(&name, input_kind(arguments[0])),
        _ if routine::is_builtin(function)
            || matches!(aggregate.verb, Verb::State | Verb::MergeState) =>
        {
            return Ok(call);
        }
        _ if state.is_some_and(|it| it.reading == Reading::WithArgument)
            && arguments[1].columns().next().is_some() =>
        {
            return obstacle(
                format!("{name} with a {} that is not constant", aggregate.family.name),
                "Use a constant.",
            );
        }
        _ if types::base_type(call.type_oid()) != call.type_oid() => {
            return obstacle(format!("{name} of a domain"), "Cast its argument to the base type.");
        }
        _ => own_recipe(aggregate, arguments.len()),
    };
    let null = format!("${}", arguments.len() + 1);
    let clause =
        filter.map(|_| format!(" FILTER (WHERE ${})", arguments.len() + 2)).unwrap_or_default();
    arguments.push(call.as_constant(None));
    arguments.extend(filter);
    let text = template.replace('#', &clause).replace('?', &null);
    // Looking up the schema runs a query, so do it only when needed: routing calls this while planning.
    let text = if text.contains('@') { text.replace('@', &format!("{}.", schema())) } else { text };
    Ok(Expr::template(&text, &arguments))
}

fn input_kind(argument: Expr) -> Input {
    match types::base_type(argument.type_oid()) {
        INT2OID | INT4OID => Input::Narrow,
        FLOAT4OID | FLOAT8OID => Input::Float,
        INTERVALOID => Input::Interval,
        _ => Input::Other,
    }
}

/// As `OwnState::builtin_recipe`, with `?` for a NULL of the result's type.
fn own_recipe(mut aggregate: Aggregate, argument_count: usize) -> String {
    // Until the extension is updated from 0.1.0, `first` and `last` use other families' transition functions.
    let step = routine::name(routine::aggregate_steps(aggregate.function)[0]);
    if let Some((family, reader, _)) = step.strip_suffix("_add").and_then(Family::of_own) {
        (aggregate.family, aggregate.reader) = (family, reader);
    }
    let (Aggregate { family, reader, .. }, reading) =
        (aggregate, aggregate.family.own_state().map(|it| it.reading));
    let (verb, inputs) = match reading {
        _ if !aggregate.takes_rows() => ("merge_state", 1),
        Some(Reading::WithArgument) => ("state", argument_count - 1),
        _ => ("state", argument_count),
    };
    let state =
        format!("@{}_{verb}({})#", family.name, list((1..=inputs).map(|at| format!("${at}"))));
    match reading {
        None => state,
        Some(Reading::Plain(_)) => format!("@{reader}_value({state})"),
        Some(Reading::OfAnyType) => format!("@{reader}_value({state}, ?)"),
        Some(Reading::WithArgument) => format!("@{reader}_value({state}, ${argument_count})"),
    }
}

/// Whether the aggregate keeps in its state the name of a type or a collation that can be renamed.
pub fn keeps_names(call: Expr) -> bool {
    let NodeKind::Aggref { function, arguments, .. } = call.node_kind() else { return false };
    let can_change = |argument: &Expr| {
        !routine::is_builtin(types::base_type(argument.type_oid()))
            || !routine::is_builtin(argument.collation())
    };
    let state = Aggregate::of(function).and_then(|it| it.family.own_state());
    state.is_some_and(|it| it.reading == Reading::OfAnyType) && arguments.iter().any(can_change)
}
