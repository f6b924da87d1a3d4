//! What each stored column of a mergeable rollup is, and so how its rows merge.

use crate::aggregates::Aggregate;
use crate::pg::Oid;
use crate::pg::expr::{Expr, SavedExpr};
use crate::pg::query::{Query, Target};
use strata_core::sql::{Ident, MergeColumn, Role};

pub enum Column {
    /// The bucket too.
    Key,
    /// The aggregate that makes it, and its type.
    State(Aggregate, Oid),
    /// Made from keys and states, as the columns of table 1. It is stored so that reading it costs
    /// nothing, and so that it can be indexed.
    Value { expr: SavedExpr, inputs: Vec<usize> },
}

pub struct Merging {
    pub columns: Vec<Column>,
    /// How many of them the user's query has too.
    pub query_outputs: usize,
    /// The bucket of a time, which stands as its only column.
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

    /// The column that says whether HAVING holds.
    pub fn shown_output(&self) -> Option<usize> {
        matches!(self.columns.get(self.query_outputs), Some(Column::Value { .. }))
            .then_some(self.query_outputs)
    }

    /// For partial rows whose columns have the names of `Ident::output`.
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

    /// Gives its values to a query that has the keys and the merged states among its outputs.
    pub fn fill_in_values(&self, query: Query) {
        for (output, column) in self.columns.iter().enumerate() {
            if let Column::Value { expr, .. } = column {
                query.set_output(output, query.over_outputs(expr.load()));
            }
        }
    }

    /// Whether a column must be merged for a reader that does without `unused`.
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
