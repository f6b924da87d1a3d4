//! Looking up an aggregate's family. Only this module identifies aggregates by name, so a user's aggregate is never
//! mistaken for one of ours.

use crate::pg::expr::{Expr, NodeKind};
use crate::pg::{Oid, routine, text, types, wire};
use pgrx::pg_sys::INT8OID;
use strata_core::family::{FAMILIES, Family, OwnState, PlainRule, USER, Verb};
use strata_core::sql::{Ident, Literal, Merger};
use strata_states::Kind;

/// An aggregate of PostgreSQL's or of ours that belongs to a family.
#[derive(Clone, Copy)]
pub struct Aggregate {
    pub function: Oid,
    pub family: &'static Family,
    pub verb: Verb,
    /// The name under which its value is read from a state, such as `stddev` in the family `stats`.
    pub reader: &'static str,
    /// In a call of the family `USER`, the user's aggregate and the type of its state.
    user: Option<(Oid, Oid)>,
}

impl Aggregate {
    pub fn of(function: Oid) -> Option<Self> {
        let (family, reader, verb) = match routine::is_builtin(function) {
            true => Family::of_builtin(&routine::name(function))
                .map(|it| (it, it.name, Verb::Compute))?,
            false if routine::is_ours(function) => Family::of_own(&routine::name(function))?,
            false if routine::is_part_of("pg_strata_timescale", function) => {
                Self::of_two_steps(function)?
            }
            false => return None,
        };
        Some(Self { function, family, verb, reader, user: None })
    }

    /// An aggregate with a name of the Toolkit's makes one of our states, and its functions tell which and from what.
    fn of_two_steps(function: Oid) -> Option<(&'static Family, &'static str, Verb)> {
        let [step, last] = routine::aggregate_steps(function)[..] else { return None };
        let (family, reader, _) = Family::of_own(routine::name(last).strip_suffix("_store")?)?;
        Some((
            family,
            reader,
            if routine::name(step).ends_with("_add_state") {
                Verb::MergeState
            } else {
                Verb::State
            },
        ))
    }

    pub fn called_by(node: Expr) -> Option<Self> {
        let NodeKind::Aggref { function, arguments, .. } = node.node_kind() else { return None };
        match Self::of(function)? {
            found if found.family.name == USER => {
                let aggregate = Oid::from(arguments[0].constant()??.word() as u32);
                Some(Self { user: Some((aggregate, arguments[1].type_oid())), ..found })
            }
            found => Some(found),
        }
    }

    pub fn user_state_type(self) -> Option<Oid> {
        self.user.map(|(_, state_type)| state_type)
    }

    /// Whether it is PostgreSQL's own aggregate of this family.
    pub fn is_builtin(self, family: &str) -> bool {
        routine::is_builtin(self.function) && self.family.name == family
    }

    /// Whether the aggregate takes raw values, and not states.
    pub fn takes_rows(self) -> bool {
        matches!(self.verb, Verb::Compute | Verb::State)
    }

    /// Returns the aggregate that merges this one's results, which must be states of type `state_type`.
    pub fn merger(self, state_type: Oid) -> Merger {
        // The Toolkit's names may be in another schema than ours.
        let schema = match routine::is_builtin(self.function) || routine::is_ours(self.function) {
            true => routine::quoted_schema(self.function),
            false => crate::catalog::extension_schema(),
        };
        let name = match self.family.plain_rule() {
            _ if self.family.is_series() => {
                Ident::from_sql(format!("strata_internal.merge_{}", self.family.name))
            }
            Some(PlainRule::Sum) if routine::is_builtin(self.function) => {
                plain_merger(PlainRule::Sum, state_type)
            }
            _ if routine::is_builtin(self.function) => text::quote(&routine::name(self.function)),
            Some(rule) if rule != PlainRule::Sum => plain_merger(rule, state_type),
            _ => own_merger(self.family.name, &schema),
        };
        Merger {
            name,
            constants: self
                .user
                .into_iter()
                .flat_map(|(aggregate, state_type)| user_arguments(aggregate, state_type))
                .collect(),
        }
    }
}

/// The arguments by which the family `USER` knows an aggregate, and the type of its state.
pub fn user_arguments(aggregate: Oid, state_type: Oid) -> [Literal; 2] {
    [
        format!("'{}'::pg_catalog.regprocedure", aggregate.to_u32()),
        format!("NULL::{}", types::spelling(state_type)),
    ]
    .map(Literal::from_sql)
}

/// Returns the aggregate that merges values by `rule` and keeps their type.
///
/// These are polymorphic, so they live in `strata_internal`, where no other role can add a closer match.
pub fn plain_merger(rule: PlainRule, type_oid: Oid) -> Ident {
    Ident::from_sql(match rule {
        PlainRule::Sum if types::base_type(type_oid) == INT8OID => "strata_internal.merge_count",
        PlainRule::Sum => "sum",
        PlainRule::Min => "strata_internal.merge_min",
        PlainRule::Max => "strata_internal.merge_max",
        PlainRule::Any => "strata_internal.merge_any",
    })
}

/// Returns the `*_merge_state` aggregate of one of our families. `schema` is the extension's schema.
pub fn own_merger(family: &str, schema: &Ident) -> Ident {
    Ident::from_sql(format!("{schema}.{family}_merge_state"))
}

pub fn own_states() -> impl Iterator<Item = &'static OwnState> {
    FAMILIES.iter().filter_map(Family::own_state)
}

/// The family whose states have this type.
pub fn state_kind(type_oid: Oid) -> Option<Kind> {
    let name = wire::type_name(types::base_type(type_oid));
    own_states()
        .map(|state| state.kind)
        .find(|kind| name == format!("strata.{}_partial", kind.name()))
}
