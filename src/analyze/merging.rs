//! Classifies a mergeable rollup's columns as keys, states and values, which decides how its rows merge.

use super::gaps::{self, Gap};
use crate::aggregates::Aggregate;
use crate::pg::Oid;
use crate::pg::expr::{Expr, SavedExpr};
use crate::pg::query::{Query, Target};
use strata_core::sql::{Ident, MergeColumn, Role};

pub enum Column {
    /// A group key, or the bucket.
    Key,
    /// A state: the aggregate that produces it, and its type.
    State(Aggregate, Oid),
    /// A final value, computed from keys and states as Vars of range table entry 1. It is stored so
    /// that reading it costs nothing, and so that it can be indexed.
    Value { expr: SavedExpr, inputs: Vec<usize> },
}

pub struct Merging {
    pub columns: Vec<Column>,
    /// How many of `columns` are also outputs of the user's query. They come first.
    pub query_outputs: usize,
    /// The bucket expression, whose only Var is the time.
    pub bucket: SavedExpr,
}

impl Merging {
    pub fn of(targets: &[Target], query_outputs: usize, bucket: Expr) -> Self {
        let as_column = |node: Expr| {
            let is_it = |target: &Target| {
                (target.is_key || target.expr.is_aggregate()) && target.expr.same_as(node)
            };
            Some(node.as_column(1, targets.iter().position(is_it)? as i16 + 1))
        };
        let column = |target: &Target| match Aggregate::called_by(target.expr) {
            _ if target.is_key => Column::Key,
            Some(aggregate) => Column::State(aggregate, target.expr.type_oid()),
            None => {
                let expr = target.expr.rewrite(as_column);
                let inputs = expr.columns().map(|(_, column)| column as usize - 1).collect();
                Column::Value { expr: SavedExpr::of(expr), inputs }
            }
        };
        Self {
            columns: targets.iter().map(column).collect(),
            query_outputs,
            bucket: SavedExpr::of(bucket),
        }
    }

    pub fn has_series(&self) -> bool {
        self.columns
            .iter()
            .any(|it| matches!(it, Column::State(aggregate, _) if aggregate.family.is_series()))
    }

    /// The column that says whether HAVING holds.
    pub fn shown_output(&self) -> Option<usize> {
        matches!(self.columns.get(self.query_outputs), Some(Column::Value { .. }))
            .then_some(self.query_outputs)
    }

    /// A value output as its author wrote it, over the keys and the states, and what history lacks of it.
    pub fn written(&self, output: usize) -> Option<(Expr, Gap)> {
        let Column::Value { expr, .. } = &self.columns[output] else { return None };
        // With HAVING, the value is wrapped in `CASE WHEN having THEN value END`.
        let is_wrapped = self.shown_output().is_some_and(|shown| shown != output);
        Some(gaps::unwrap(if is_wrapped { expr.load().children()[1] } else { expr.load() }))
    }

    /// Describes the columns for `merge_query`, under their positional names.
    pub fn merge_columns(&self) -> Vec<MergeColumn> {
        let role = |column: &Column| match *column {
            Column::Key => Role::Key,
            Column::State(aggregate, state_type) => Role::State(aggregate.merger(state_type)),
            Column::Value { .. } => Role::Value,
        };
        let column = |(output, column)| MergeColumn {
            input: Ident::output(output),
            role: role(column),
            cast: None,
        };
        self.columns.iter().enumerate().map(column).collect()
    }

    /// Sets the value outputs of a query that already has the keys and the merged states.
    pub fn fill_in_values(&self, query: Query) {
        for (output, column) in self.columns.iter().enumerate() {
            if let Column::Value { expr, .. } = column {
                query.set_output(output, query.over_outputs(expr.load()));
            }
        }
    }

    /// Whether a column must be merged for a reader that does not need the outputs `unused`.
    pub fn is_needed(&self, output: usize, unused: &[usize]) -> bool {
        let feeds = |(at, column): (usize, &Column)| matches!(column, Column::Value { inputs, .. } if inputs.contains(&output) && !unused.contains(&at));
        match self.columns[output] {
            Column::Key => true,
            Column::State(..) => {
                !unused.contains(&output) || self.columns.iter().enumerate().any(feeds)
            }
            Column::Value { .. } => false,
        }
    }
}
