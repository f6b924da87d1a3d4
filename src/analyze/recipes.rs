//! Rewrites each aggregate in terms of mergeable states, such as `avg` in terms of `sum` and `count`.

use crate::aggregates::{Aggregate, user_arguments};
use crate::catalog;
use crate::pg::combining::Combinable;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::{Oid, routine, types};
use pgrx::pg_sys::{DEFAULT_COLLATION_OID, FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INTERVALOID};
use strata_core::family::{Family, Input, Reading, USER, Verb};
use strata_core::sql::{Ident, list};

/// Why a query is not mergeable.
pub struct Obstacle {
    pub what: String,
    pub instead: &'static str,
}

const ANY_OTHER: &str = "Mergeable are PostgreSQL's counts, sums, extremes and statistics, its boolean and bit aggregates, those of pg_strata, \
                         and your own that take arguments, and have an IMMUTABLE combine function, a state that is not internal and no INITCOND that counts.";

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
    let user = known.is_none().then(|| naming_arguments(call, function, &arguments)).flatten();
    let state = known.and_then(|it| it.family.own_state());
    let template = match (known, state.and_then(|state| state.builtin_recipe)) {
        (None, _) if user.is_none() => return obstacle(name, ANY_OTHER),
        (None, _) => format!(
            "strata_internal.user_value(%, strata_internal.user_state(%, {})#, ?)",
            list((1..=arguments.len()).map(|at| format!("${at}")))
        ),
        (_, Some(recipe)) if routine::is_builtin(function) => {
            recipe(&name, input_kind(arguments[0]))
        }
        (Some(aggregate), _)
            if routine::is_builtin(function)
                || matches!(aggregate.verb, Verb::State | Verb::MergeState) =>
        {
            return Ok(call);
        }
        (Some(aggregate), _)
            if state.is_some_and(|it| it.reading == Reading::WithArgument)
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
        (Some(aggregate), _) => own_recipe(aggregate, arguments.len()),
    };
    let null = format!("${}", arguments.len() + 1);
    let clause =
        filter.map(|_| format!(" FILTER (WHERE ${})", arguments.len() + 2)).unwrap_or_default();
    let typed = match known {
        Some(it) if state.is_some_and(|it| it.reading == Reading::ArrayOfAnyType) => {
            arguments[usize::from(!it.takes_rows())]
        }
        _ => call,
    };
    arguments.push(typed.as_constant(None));
    arguments.extend(filter);
    let text = template.replace('#', &clause).replace('?', &null);
    // Looking up the schema runs a query, so do it only when needed: routing calls this while planning.
    let text = if text.contains('@') { text.replace('@', &format!("{}.", schema())) } else { text };
    // A type's name may have any of the marks in it, so it goes in last.
    Ok(Expr::template(&user.map_or(text.clone(), |user| text.replace('%', &user)), &arguments))
}

/// Returns the arguments that name a user's aggregate, if its states can be combined and stored.
fn naming_arguments(call: Expr, function: Oid, arguments: &[Expr]) -> Option<String> {
    let has_usual_collation =
        [Oid::INVALID, DEFAULT_COLLATION_OID].contains(&call.input_collation());
    (!routine::is_builtin(function) && has_usual_collation && catalog::is_up_to_date())
        .then_some(())?;
    let inputs = Vec::from_iter(arguments.iter().map(|it| it.type_oid()));
    Some(list(user_arguments(
        function,
        Combinable::of(function, &inputs, call.type_oid())?.state_type,
    )))
}

/// Refuses a series whose states could overlap where a rollup merges them. `time` is what its buckets are made from.
pub fn require_in_order(state: Expr, time: Option<Expr>, is_stacked: bool) -> Result<(), Obstacle> {
    let Some(aggregate) = Aggregate::called_by(state).filter(|it| it.family.is_series()) else {
        return Ok(());
    };
    let NodeKind::Aggref { arguments, .. } = state.node_kind() else { return Ok(()) };
    let is_time = |given: Expr| {
        let widened = match given.node_kind() {
            NodeKind::FuncExpr { function, arguments }
                if routine::is_builtin(function) && routine::name(function) == "int8" =>
            {
                arguments[0]
            }
            NodeKind::RelabelType(inner) => inner,
            _ => given,
        };
        let is_integer = [INT2OID, INT4OID].contains(&widened.type_oid());
        time.is_some_and(|time| {
            time.same_as(given)
                || time.same_as(widened)
                    && (is_integer
                        || widened.column().is_some() && !types::is_number(widened.type_oid()))
        })
    };
    // The Toolkit's method comes before the time.
    let time = arguments[usize::from(arguments[0].type_oid() == pgrx::pg_sys::TEXTOID)];
    match if aggregate.takes_rows() { is_time(time) } else { is_stacked } {
        true => Ok(()),
        false => Err(Obstacle {
            what: format!("{} by another time than that of the buckets", aggregate.family.name),
            instead: "Give it the column that time_bucket takes.",
        }),
    }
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
        Some(Reading::OfAnyType | Reading::ArrayOfAnyType) => {
            format!("@{reader}_value({state}, ?)")
        }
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
    match Aggregate::of(function).map(|it| it.family) {
        Some(family) if family.name == USER => !routine::is_builtin(arguments[1].type_oid()),
        family => {
            family.and_then(Family::own_state).is_some_and(|it| it.reading.holds_values())
                && arguments.iter().any(can_change)
        }
    }
}
