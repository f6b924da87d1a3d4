//! How each column of an aggregating table merges.

use crate::definition::Merge;
use crate::error::Error;
use crate::pg::order::Order;
use crate::pg::{Oid, types, wire};
use pgrx::pg_sys::{
    FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID, INTERVALOID, MONEYOID, NUMERICOID,
};
use strata_states::Kind;

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Key,
    Sum,
    Min,
    Max,
    Any,
    State(Kind),
}

const PLAIN: [Rule; 4] = [Rule::Sum, Rule::Min, Rule::Max, Rule::Any];

pub fn state_kind(type_oid: Oid) -> Option<Kind> {
    let name = wire::type_name(types::base_type(type_oid));
    Kind::ALL.into_iter().find(|kind| name == format!("strata.{}_partial", kind.name()))
}

impl Rule {
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
            Self::Any => "any",
            Self::State(kind) => kind.name(),
        }
    }

    /// From the catalog.
    pub fn named(name: &str) -> Self {
        let mut all = PLAIN.into_iter().chain([Self::Key]).chain(Kind::ALL.map(Self::State));
        all.find(|rule| rule.name() == name).unwrap_or_else(|| Error::InternalsAltered.raise())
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

    /// For a column that is no key: `own` is given for it by name, and `others` for the rest.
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
            Self::Sum => {
                [INT2OID, INT4OID, INT8OID, NUMERICOID, FLOAT4OID, FLOAT8OID, INTERVALOID, MONEYOID]
                    .contains(&base)
            }
            Self::Min | Self::Max => crate::pg::transaction::attempt(|| {
                Order::of(base, pgrx::pg_sys::DEFAULT_COLLATION_OID)
            })
            .is_ok(),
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

    /// The merge of a column, as SQL. `schema` is the extension's.
    pub fn spelling(self, column: &str, type_oid: Oid, schema: &str) -> String {
        match self {
            Self::Key => column.to_owned(),
            Self::Sum if types::base_type(type_oid) == INT8OID => {
                Merge::of_family("count", schema, column)
            }
            Self::Sum => format!("sum({column})"),
            _ => Merge::of_family(self.name(), schema, column),
        }
    }
}
