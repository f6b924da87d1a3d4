//! Rewrites a query's aggregates as merges of the states that a rollup stores.

use super::Reason;
use super::fit::{Terms, try_rewrite};
use crate::aggregates::{Aggregate, plain_merger};
use crate::analyze::from_states;
use crate::catalog;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::sql::sql;
use crate::pg::{Oid, role, routine};
use strata_core::family::PlainRule;

/// Parses an expression as the system role, so that the reader's `search_path` and privileges do not affect it.
fn template(text: &str, arguments: &[Expr]) -> Expr {
    role::run_as(role::SYSTEM, || Expr::template(text, arguments))
}

impl Terms {
    pub fn of_aggregate(&self, aggregate: Expr) -> Result<Expr, Reason> {
        let NodeKind::Aggref { function, .. } = aggregate.node_kind() else {
            panic!("it is an aggregate")
        };
        let name = routine::name(function);
        let is_blind = aggregate.is_distinct()
            || Aggregate::of(function).is_some_and(|it| it.family.ignores_duplicates);
        let of_keys = || {
            try_rewrite(aggregate, |node| {
                aggregate
                    .children()
                    .iter()
                    .any(|child| child.is(node))
                    .then(|| self.of_argument(node))
            })
            .ok()
        };
        let found = self
            .of_states(aggregate)
            .or_else(|| is_blind.then(of_keys)?)
            .or_else(|| self.of_own_group(aggregate));
        found.filter(|found| found.type_oid() == aggregate.type_oid() && found.collation() == aggregate.collation()).ok_or_else(|| {
            let is_stored = self.outputs.iter().any(|output| output.same_as(aggregate));
            match is_stored {
                true => format!("its {name} cannot be merged, and the query's groups are not exactly its own"),
                false => format!("it stores nothing that this {name} follows from"),
            }
        })
    }

    /// Rewrites one child of an Aggref: its FILTER, or a TargetEntry that holds an argument.
    fn of_argument(&self, child: Expr) -> Result<Expr, Reason> {
        match child.is_target_entry() {
            true => {
                try_rewrite(child, |node| (!node.is(child)).then(|| self.of_rows_strictly(node)))
            }
            false => self.of_rows(child),
        }
    }

    fn of_own_group(&self, aggregate: Expr) -> Option<Expr> {
        let output = self
            .outputs
            .iter()
            .position(|output| output.same_as(aggregate))
            .filter(|_| self.has_same_groups)?;
        self.needs_same_groups.set(true);
        Some(
            template(
                &format!("{}($1)", plain_merger(PlainRule::Any, aggregate.type_oid())),
                &[self.column(output)],
            )
            .with_collations(),
        )
    }

    fn of_states(&self, aggregate: Expr) -> Option<Expr> {
        let recipe =
            role::run_as(role::SYSTEM, || from_states(aggregate, catalog::extension_schema))
                .ok()?;
        let merged = try_rewrite(recipe, |node| match node.node_kind() {
            NodeKind::Aggref { .. } => Some(self.merge_of(node).ok_or_else(Reason::new)),
            NodeKind::Var { .. } => Some(Err(Reason::new())),
            _ => None,
        });
        Some(merged.ok()?.with_collations())
    }

    fn merge_of(&self, state: Expr) -> Option<Expr> {
        let NodeKind::Aggref { function, filter, .. } = state.node_kind() else { return None };
        let stored = |filter: Option<Expr>| {
            let is_same = |output: &usize| self.is_state(*output, state, filter, false);
            (0..self.outputs.len()).find(is_same).or_else(|| {
                (0..self.outputs.len()).find(|&output| self.is_state(output, state, filter, true))
            })
        };
        // If no state has this FILTER, one on the keys can be applied to the stored rows instead.
        let (output, filter) = match stored(filter) {
            Some(output) => (output, None),
            None => (stored(None)?, Some(self.of_rows(filter?).ok()?)),
        };
        let merge = format!(
            "{}($1)",
            Aggregate::called_by(self.outputs[output])?.merger(self.outputs[output].type_oid())
        ) + if filter.is_some() { " FILTER (WHERE $2)" } else { "" };
        let is_count = Aggregate::of(function).is_some_and(|it| it.is_builtin("count"));
        let arguments: Vec<Expr> = [self.column(output)].into_iter().chain(filter).collect();
        Some(template(&if is_count { format!("coalesce({merge}, 0)") } else { merge }, &arguments))
    }

    /// Whether `output` is the aggregate `wanted` with `filter` as its FILTER. With `as_row_count`,
    /// tests instead whether the output is `count(*)` and `wanted` is equivalent to that.
    fn is_state(
        &self,
        output: usize,
        wanted: Expr,
        filter: Option<Expr>,
        as_row_count: bool,
    ) -> bool {
        let (
            NodeKind::Aggref { function, arguments, .. },
            NodeKind::Aggref {
                function: own,
                arguments: own_arguments,
                filter: own_filter,
                is_distinct_or_ordered: false,
            },
        ) = (wanted.node_kind(), self.outputs[output].node_kind())
        else {
            return false;
        };
        let are_same = |one: &[Expr], other: &[Expr]| {
            one.len() == other.len()
                && one.iter().zip(other).all(|(one, other)| one.same_as(*other))
        };
        are_same(filter.as_slice(), own_filter.as_slice())
            && if as_row_count {
                own_arguments.is_empty()
                    && self.counts_rows(own, &[])
                    && self.counts_rows(function, &arguments)
            } else {
                function == own && are_same(&arguments, &own_arguments)
            }
    }

    /// Whether the call is `count(*)`, or `count` of something that is never NULL.
    fn counts_rows(&self, function: Oid, arguments: &[Expr]) -> bool {
        const REQUIRED: &str = "SELECT attnotnull AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = $1 AND contype = 'n' AND NOT convalidated)
            FROM pg_attribute WHERE (attrelid, attnum) = ($1, $2)";
        let is_required = |number: i16| {
            sql(REQUIRED).bind(self.rollup.definition.source()).bind(i32::from(number)).value()
                == Some(true)
        };
        Aggregate::of(function).is_some_and(|it| it.is_builtin("count"))
            && arguments.iter().all(|argument| {
                argument.constant().flatten().is_some()
                    || argument.column().is_some_and(|(_, number)| is_required(number))
            })
    }
}
