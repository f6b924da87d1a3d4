//! How each column of an aggregating table merges.

use crate::aggregates::{own_merger, own_states, plain_merger, state_kind};
use crate::error::{self, Error};
use crate::pg::order::Order;
use crate::pg::{Oid, transaction, types};
use pgrx::pg_sys::{
    FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID, INTERVALOID, MONEYOID, NUMERICOID,
};
use strata_core::family::PlainRule;
use strata_core::sql::{Ident, Role};
use strata_states::Kind;

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Key,
    Plain(PlainRule),
    State(Kind),
}

const PLAIN: [Rule; 4] = [
    Rule::Plain(PlainRule::Sum),
    Rule::Plain(PlainRule::Min),
    Rule::Plain(PlainRule::Max),
    Rule::Plain(PlainRule::Any),
];

impl Rule {
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Plain(PlainRule::Sum) => "sum",
            Self::Plain(PlainRule::Min) => "min",
            Self::Plain(PlainRule::Max) => "max",
            Self::Plain(PlainRule::Any) => "any",
            Self::State(kind) => kind.name(),
        }
    }

    /// Parses a rule's name from the catalog.
    pub fn named(name: &str) -> Self {
        let mut all = PLAIN
            .into_iter()
            .chain([Self::Key])
            .chain(own_states().map(|state| Self::State(state.kind)));
        all.find(|rule| rule.name() == name).unwrap_or_else(|| error::internals_altered())
    }

    pub fn plain(spelling: &str) -> Self {
        PLAIN.into_iter().find(|rule| rule.name().eq_ignore_ascii_case(spelling)).unwrap_or_else(
            || {
                Error::invalid(
                    format!("\"{spelling}\" is no rule to merge by"),
                    "Use sum, min, max or any.",
                )
                .raise()
            },
        )
    }

    /// Picks and checks the rule for a non-key column. `own` is the rule given for it, and `others` the one for `"*"`.
    pub fn choose(column: &str, type_oid: Oid, own: Option<&str>, others: Option<Self>) -> Self {
        match (state_kind(type_oid), own) {
            (Some(kind), None) => return Self::State(kind),
            (Some(_), Some(_)) => Error::invalid(
                format!("column \"{column}\" is a state, and merges by its type"),
                "Give it no rule.",
            )
            .raise(),
            (None, _) => {}
        }
        let rule = own
            .map(Self::plain)
            .or(others)
            .unwrap_or_else(|| Error::NoRule(column.to_owned()).raise());
        let base = types::base_type(type_oid);
        let fits = match rule {
            Self::Plain(PlainRule::Sum) => {
                [INT2OID, INT4OID, INT8OID, NUMERICOID, FLOAT4OID, FLOAT8OID, INTERVALOID, MONEYOID]
                    .contains(&base)
            }
            Self::Plain(PlainRule::Min) | Self::Plain(PlainRule::Max) => {
                transaction::attempt(|| Order::of(base, pgrx::pg_sys::DEFAULT_COLLATION_OID))
                    .is_ok()
            }
            _ => true,
        };
        if !fits {
            Error::TypeMismatch {
                problem: format!("column \"{column}\" of type {} cannot be merged by {}", types::name(type_oid), rule.name()),
                hint: "Make it a key, or give it another rule. To keep its latest value, use last_state or arg_max_state.".into(),
            }
            .raise();
        }
        rule
    }

    /// Returns the column's role in a merge query. `schema` is the extension's schema.
    pub fn role(self, type_oid: Oid, schema: &Ident) -> Role {
        match self {
            Self::Key => Role::Key,
            Self::Plain(rule) => Role::State(plain_merger(rule, type_oid).into()),
            Self::State(kind) => Role::State(own_merger(kind.name(), schema).into()),
        }
    }
}
