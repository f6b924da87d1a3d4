//! How each aggregate is made from states, and how states merge.

use crate::pg::expr::{Expr, Shape};
use crate::pg::{Oid, routine, types};
use pgrx::pg_sys::{FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID, INTERVALOID};

/// Why a query is not mergeable.
pub struct Obstacle {
    pub what: String,
    pub instead: &'static str,
}

const ANY_OTHER: &str = "Mergeable are count, sum, min, max, avg, the variance family, the boolean and bit \
                         aggregates, and those of pg_strata.";

/// Core's aggregates whose value is their own state.
const OWN_STATES: [&str; 11] = [
    "count",
    "sum",
    "min",
    "max",
    "any_value",
    "bool_and",
    "bool_or",
    "every",
    "bit_and",
    "bit_or",
    "bit_xor",
];

/// An expression with the aggregate's value and type, whose own aggregates are all states.
/// `schema` is the extension's.
pub fn from_states(aggregate: Expr, schema: &str) -> Result<Expr, Obstacle> {
    let Shape::Aggregate { function, mut arguments, filter, is_distinct_or_ordered } =
        aggregate.shape()
    else {
        return Ok(aggregate);
    };
    let (name, is_core) = (routine::name(function), routine::is_builtin(function));
    let obstacle = |what: String, instead| Err(Obstacle { what, instead });
    let template = match &*name {
        "count" if is_core && is_distinct_or_ordered => {
            return obstacle(
                "count(DISTINCT ...)".into(),
                "Use uniq for an estimate, or uniq_exact.",
            );
        }
        "percentile_cont" | "percentile_disc" if is_core => {
            return obstacle(name, "Use quantile for an estimate.");
        }
        _ if is_distinct_or_ordered => {
            return obstacle(
                format!("{name} with DISTINCT or ORDER BY"),
                "Leave that out, or use first, last, uniq or quantile.",
            );
        }
        _ if is_core && OWN_STATES.contains(&&*name) => return Ok(aggregate),
        _ if is_core => {
            arguments.first().and_then(|value| of_core(&name, types::base_type(value.type_oid())))
        }
        _ if !routine::is_ours(function) => None,
        _ if name.ends_with("_state") => return Ok(aggregate),
        "quantile" | "quantile_merge" if arguments[1].columns().next().is_some() => {
            return obstacle(
                format!("{name} with a quantile that is not constant"),
                "Use a constant.",
            );
        }
        _ if types::base_type(aggregate.type_oid()) != aggregate.type_oid() => {
            return obstacle(format!("{name} of a domain"), "Cast its argument to the base type.");
        }
        _ => Some(of_ours(function, &name, arguments.len())),
    };
    let Some(template) = template else { return obstacle(name, ANY_OTHER) };
    let null = format!("${}", arguments.len() + 1);
    let clause =
        filter.map(|_| format!(" FILTER (WHERE ${})", arguments.len() + 2)).unwrap_or_default();
    arguments.push(aggregate.as_constant(None));
    arguments.extend(filter);
    let text =
        template.replace('#', &clause).replace('?', &null).replace('@', &format!("{schema}."));
    Ok(Expr::template(&text, &arguments))
}

/// In a template, `@` stands for the extension's schema, `#` for the FILTER clause, and `?` for a
/// NULL of the result's type.
fn of_core(name: &str, input: Oid) -> Option<String> {
    let is_float = [FLOAT4OID, FLOAT8OID].contains(&input);
    let (is_root, correction) = match name {
        "avg" => {
            let total = match input {
                _ if is_float => "sum($1::float8)#",
                INTERVALOID => "sum($1)#",
                _ => "(sum($1)#)::numeric",
            };
            return Some(format!("strata_internal.mean({total}, count($1)#)"));
        }
        "variance" | "var_samp" => (false, 1),
        "var_pop" => (false, 0),
        "stddev" | "stddev_samp" => (true, 1),
        "stddev_pop" => (true, 0),
        _ => return None,
    };
    if is_float {
        let field =
            [["var_pop", "variance"], ["stddev_pop", "stddev"]][usize::from(is_root)][correction];
        return Some(format!("(@stats_value(@stats_state($1::float8)#)).{field}"));
    }
    let wide = if [INT2OID, INT4OID].contains(&input) { "bigint" } else { "numeric" };
    let variance = format!(
        "strata_internal.exact_variance(count($1)#, sum($1)#, sum($1::{wide} * $1::{wide})#, {correction})"
    );
    Some(if is_root { format!("strata_internal.exact_root({variance})") } else { variance })
}

fn of_ours(function: Oid, name: &str, argument_count: usize) -> String {
    // Until the extension is updated from 0.1.0, `first` and `last` are `arg_min` and `arg_max`.
    let step = || routine::name(routine::aggregate_steps(function)[0]);
    let (reader, verb) = match name {
        "first" if step() == "arg_min_add" => ("arg_min", "state"),
        "last" if step() == "arg_max_add" => ("arg_max", "state"),
        "any_value" => ("any", "state"),
        _ => name.strip_suffix("_merge").map_or((name, "state"), |reader| (reader, "merge_state")),
    };
    let family = if ["stddev", "variance"].contains(&reader) { "stats" } else { reader };
    let inputs = if verb == "merge_state" || family == "quantile" { 1 } else { argument_count };
    let inputs: Vec<String> = (1..=inputs).map(|number| format!("${number}")).collect();
    let state = format!("@{family}_{verb}({})#", inputs.join(", "));
    match family {
        "count" | "sum" | "min" | "max" | "any" => state,
        "quantile" => format!("@quantile_value({state}, $2)"),
        "arg_min" | "arg_max" | "first" | "last" => format!("@{family}_value({state}, ?)"),
        _ => format!("@{reader}_value({state})"),
    }
}

/// The aggregate that makes one state of many.
pub struct Merge {
    function: Oid,
    is_bigint: bool,
}

impl Merge {
    pub fn of(state: Expr) -> Option<Self> {
        let Shape::Aggregate { function, .. } = state.shape() else { return None };
        Some(Self { function, is_bigint: state.type_oid() == INT8OID })
    }

    /// The same for Citus, which cannot EXPLAIN ANALYZE its own way of splitting an aggregate that is
    /// not built in, and does not know `min` and `max` of an enum or an array.
    pub fn spelling_across_shards(&self, column: &str, state_type: Oid) -> String {
        let is_polymorphic =
            !routine::is_builtin(state_type) || types::element_type(state_type).is_some();
        match &*routine::name(self.function) {
            "count" | "sum" if self.is_bigint => format!("sum({column})::bigint"),
            extreme @ ("min" | "max") if is_polymorphic => Self::of_family(extreme, "", column),
            _ => self.spelling(column),
        }
    }

    pub fn spelling(&self, column: &str) -> String {
        let name = routine::name(self.function);
        let family = name.strip_suffix("_state").map(|stem| stem.trim_end_matches("_merge"));
        match family {
            None if self.is_bigint && ["count", "sum"].contains(&&*name) => {
                Self::of_family("count", "", column)
            }
            None => format!("{name}({column})"),
            // Of nothing but NULLs it makes 0.
            Some("count") => {
                format!("{}.count_merge_state({column})", routine::quoted_schema(self.function))
            }
            Some(family) => Self::of_family(family, &routine::quoted_schema(self.function), column),
        }
    }

    /// The merge of a column of states. `schema` is the extension's.
    pub fn of_family(family: &str, schema: &str, column: &str) -> String {
        match family {
            // Where they take any type, in a shared schema a closer match could be put before them.
            "count" | "min" | "max" | "any" => format!("strata_internal.merge_{family}({column})"),
            _ => format!("{schema}.{family}_merge_state({column})"),
        }
    }
}

/// Whether the aggregate keeps in its state the name of a type or a collation that can be renamed.
pub fn keeps_names(aggregate: Expr) -> bool {
    let Shape::Aggregate { function, arguments, .. } = aggregate.shape() else { return false };
    let can_change = |argument: &Expr| {
        !routine::is_builtin(types::base_type(argument.type_oid()))
            || !routine::is_builtin(argument.collation())
    };
    !routine::is_builtin(function)
        && ["arg_m", "first_", "last_"]
            .iter()
            .any(|start| routine::name(function).starts_with(start))
        && arguments.iter().any(can_change)
}
