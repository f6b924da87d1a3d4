//! How each state follows a removed row, and the SQL that finds the groups in which it cannot.
//!
//! That SQL runs over the partial rows of one group, which the `Side`s tell apart.

use super::spelling::has_fixed_scale;
use crate::aggregates::Aggregate;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::{routine, types};
use pgrx::pg_sys::{FLOAT8OID, INT8OID, INTERVALOID, NUMERICOID};
use strata_core::family::Removal;
use strata_core::sql::{Ident, Merger};

/// A float sum is computed again if a row that goes is this many times larger than what is left.
const MOST_CANCELLATION: u32 = 16;
/// Floats from here on could overflow while they are subtracted. NaN sorts above it too.
const HUGE: &str = "1e300";
/// The same for intervals, in seconds.
const HUGE_INTERVAL: &str = "3e12";

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Count,
    Sum(Total),
    /// Its state is NULL again once it counts nothing.
    Histogram,
    /// `min`, `max` and their like.
    Extreme,
    /// `first`, `last` and their like, whose states have no equality.
    Row,
    Recompute,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Total {
    Integer,
    Numeric { has_fixed_scale: bool },
    Interval,
    Float,
}

/// Conditions for the kinds of partial row. `removed` rows have their sums negated. `gone` rows have the
/// states of removed rows that do not subtract, and are not part of the merge.
pub struct Side {
    pub stored: String,
    pub added: String,
    pub removed: String,
    pub gone: String,
}

impl Rule {
    /// The rule for a call of `aggregate` that makes a state.
    pub fn of(aggregate: Aggregate, call: Expr) -> Self {
        let NodeKind::Aggref { arguments, .. } = call.node_kind() else { return Self::Recompute };
        match (aggregate.family.removal, types::base_type(call.type_oid())) {
            _ if aggregate.is_builtin("count") => Self::Count,
            (Removal::IfShown, _) if aggregate.family.own_state().is_some() => Self::Row,
            (Removal::IfShown, _) => Self::Extreme,
            // Rows with other bounds do not merge, though they may never have been in the group together.
            (Removal::Subtracts, _)
                if aggregate.family.own_state().is_some()
                    && aggregate.takes_rows()
                    && arguments[1..].iter().all(|it| it.columns().next().is_none()) =>
            {
                Self::Histogram
            }
            _ if !routine::is_builtin(aggregate.function) => Self::Recompute,
            (Removal::Subtracts, INT8OID) => Self::Sum(Total::Integer),
            (Removal::Subtracts, NUMERICOID) => {
                Self::Sum(Total::Numeric { has_fixed_scale: has_fixed_scale(arguments[0]) })
            }
            (Removal::Subtracts, INTERVALOID) => Self::Sum(Total::Interval),
            (Removal::Subtracts, FLOAT8OID) => Self::Sum(Total::Float),
            _ => Self::Recompute,
        }
    }

    pub fn subtracts(self) -> bool {
        matches!(self, Self::Count | Self::Sum(_) | Self::Histogram)
    }

    /// What a `removed` row has for a state that subtracts.
    pub fn negated(self, call: Expr) -> Expr {
        Expr::template(
            if self == Self::Histogram { "strata_internal.histogram_negated($1)" } else { "-$1" },
            &[call],
        )
    }

    /// What a `gone` row has for a float sum: the size of its largest input.
    pub fn magnitude(call: Expr) -> Expr {
        let NodeKind::Aggref { mut arguments, filter, .. } = call.node_kind() else {
            panic!("a state is an aggregate")
        };
        arguments.extend(filter);
        let clause = if filter.is_some() { " FILTER (WHERE $2)" } else { "" };
        Expr::template(&format!("max(abs($1)){clause}"), &arguments)
    }

    /// Returns a condition, for HAVING, that merging the column `state` may not give what the source does.
    pub fn doubt(self, state: &Ident, merger: &Merger, side: &Side) -> Option<String> {
        let Side { gone, .. } = side;
        let [all, of_gone] = [format!("NOT {gone}"), gone.clone()]
            .map(|rows| format!("{} FILTER (WHERE {rows})", merger.of(state)));
        let has_gone = format!("count({state}) FILTER (WHERE {gone}) > 0");
        Some(match self {
            Self::Count | Self::Histogram => return None,
            Self::Sum(total) => total.doubt(state, side),
            Self::Extreme => format!("{has_gone} AND record_eq(ROW({of_gone}), ROW({all}))"),
            // A tie goes to the earlier state, so the result differs only if the row that is shown beats all that go.
            Self::Row => format!(
                "{has_gone} AND NOT strata_internal.differ({of_gone}, (SELECT {} FROM (VALUES ({of_gone}), ({all})) AS two (one)))",
                merger.of("one")
            ),
            Self::Recompute => has_gone,
        })
    }
}

impl Total {
    fn doubt(self, state: &Ident, Side { stored, added, removed, gone }: &Side) -> String {
        let is_finite = match self {
            Self::Integer => "true".into(),
            Self::Numeric { .. } => format!("{state} NOT IN ('NaN', 'Infinity', '-Infinity')"),
            Self::Interval => format!("abs(extract(epoch FROM {state})) < {HUGE_INTERVAL}"),
            Self::Float => format!("abs({state}) < {HUGE}::float8"),
        };
        let net = format!("sum({state}) FILTER (WHERE NOT {gone} AND {is_finite})");
        // A sum that is not zero still has an input, and so has one with an added input. Any other may be NULL.
        let mut causes = vec![
            format!("{net} = '0' AND count({state}) FILTER (WHERE {added}) = 0"),
            format!("bool_or(NOT {is_finite}) FILTER (WHERE {removed})"),
        ];
        if self == (Self::Numeric { has_fixed_scale: false }) {
            // A sum has the scale of its longest input, which may be the one that goes.
            let longest = |rows: &str| format!("max(scale({state})) FILTER (WHERE {rows})");
            causes.push(format!(
                "{} = scale({net}) AND greatest(min_scale({net}), {}) < scale({net})",
                longest(removed),
                longest(added)
            ));
        }
        if matches!(self, Self::Interval | Self::Float) {
            causes.push(format!("bool_or(NOT {is_finite})"));
        }
        if self == Self::Float {
            // Rounding errors are as large as the sum once was. It cannot shrink a thousandfold without changing its band.
            let band = |sum: &str| format!("floor(log(greatest(abs({sum}), 1e-300)) / 3 + 0.5)");
            causes.extend([
                format!("max({state}) FILTER (WHERE {gone}) > {MOST_CANCELLATION} * abs({net})"),
                format!(
                    "{} < {}",
                    band(&net),
                    band(&format!("max(abs({state})) FILTER (WHERE {stored})"))
                ),
            ]);
        }
        format!("count({state}) FILTER (WHERE {removed}) > 0 AND ({})", causes.join(" OR "))
    }
}
