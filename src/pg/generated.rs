//! Virtual generated columns, which a stored row does not have.

use super::expr::Expr;
use super::query::Query;
use super::relation;
use pgrx::pg_sys::{self, Oid};
use std::collections::BTreeSet;

pub fn is_virtual(table: Oid, column: i16) -> bool {
    // SAFETY: the look-up raises an error for an unknown column.
    column > 0 && unsafe { pg_sys::get_attgenerated(table, column) as u8 == b'v' }
}

/// What a virtual column stands for, over the columns of table 1.
pub fn expression(table: Oid, column: i16) -> Option<Expr> {
    // SAFETY: the relation is open, and has that column.
    let build = |open| Expr::new(unsafe { pg_sys::build_column_default(open, column.into()) });
    is_virtual(table, column).then(|| relation::with_open(table, build))?
}

/// The stored columns that a column's value comes from: itself, unless it is virtual.
pub fn inputs(table: Oid, column: i16) -> Vec<i16> {
    let Some(expr) = expression(table, column) else { return vec![column] };
    let mut inputs: Vec<i16> = Vec::new();
    for (_, input) in expr.columns() {
        if !inputs.contains(&input) {
            inputs.push(input);
        }
    }
    inputs
}

/// The expressions of the virtual columns that a query uses.
pub fn used_by(query: Query) -> Vec<Expr> {
    let (from, exprs) = (query.relations(), query.expressions());
    let columns: BTreeSet<(usize, i16)> = exprs.into_iter().flat_map(Expr::columns).collect();
    let of_column = |(index, column)| {
        expression(from.iter().find(|item| item.index == index)?.relation?, column)
    };
    columns.into_iter().filter_map(of_column).collect()
}
