//! Upgrading a rollup from version 0.1.0, in which `first` and `last` skipped NULL values.
//!
//! That version stored them as `arg_min` and `arg_max` states. Each becomes a `first` or `last` state with the same
//! row, so history keeps its values. Buckets that still have their source rows are computed again.

use super::redefine::{Revision, redefine};
use crate::analyze::forms;
use crate::capture::txn_changes;
use crate::catalog::Part;
use crate::error;
use crate::pg::edit::Output;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::{role, routine};
use crate::rollup::Rollup;
use strata_time::EVERYTHING;

/// Each state aggregate, with the one that version 0.1.0 used in its place.
const STATES: [(&str, &str); 2] =
    [("first_state", "arg_min_state"), ("last_state", "arg_max_state")];

/// The caller holds the base's refresh lock.
pub fn convert(base: &Rollup) {
    let query = base.query(base.query_part());
    if !calls_any(query, &["first", "last"]) {
        return;
    }
    if base.definition.merging.is_none() {
        txn_changes::changed_by_ddl(base.id, EVERYTHING);
    } else if !calls_any(base.query(Part::Definition), &STATES.map(|(state, _)| state)) {
        redefine(
            base,
            role::run_as(base.owner, || forms::reparsed(query)),
            Revision::Convert,
            None,
        );
    }
}

fn calls_any(query: Query, names: &[&str]) -> bool {
    let mut nodes = query.expressions().into_iter().flat_map(Expr::nodes);
    nodes.any(|node| Call::of(node).is_some_and(|call| names.contains(&&*call.name)))
}

/// If `state` is a `first` or `last` state, returns the old output that stored it.
pub(super) fn predecessor(state: Expr, before: &[Output]) -> Option<usize> {
    let new = Call::of(state)?;
    let (_, former) = STATES.into_iter().find(|(name, _)| new.name == *name)?;
    let is_it = |output: &Output| {
        Call::of(output.expr).is_some_and(|old| old.name == former && old.has_inputs_of(&new))
    };
    Some(before.iter().position(is_it).unwrap_or_else(|| error::internals_altered()))
}

/// A call of one of the extension's aggregates.
struct Call {
    name: String,
    /// The arguments, and then the filter.
    inputs: Vec<Expr>,
}

impl Call {
    fn of(node: Expr) -> Option<Self> {
        let NodeKind::Aggref { function, mut arguments, filter, .. } = node.node_kind() else {
            return None;
        };
        arguments.extend(filter);
        routine::is_ours(function)
            .then(|| Self { name: routine::name(function), inputs: arguments })
    }

    fn has_inputs_of(&self, other: &Self) -> bool {
        self.inputs.len() == other.inputs.len()
            && self.inputs.iter().zip(&other.inputs).all(|(one, other)| one.same_as(*other))
    }
}
