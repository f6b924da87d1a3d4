//! Columns that history has only in part. Each is wrapped in a CASE, so that the engine needs to know nothing of it.
//!
//! | the column | is |
//! |---|---|
//! | was added after rows had expired | `CASE WHEN since(bucket, horizon) THEN column END` |
//! | was imported without its states | `CASE WHEN since(bucket, end) OR mark IS NULL THEN column ELSE imported(value) END` |
//!
//! The mark and the value are the states of a numbered *slot*. No source row fills them, and levels show NULL for `imported`.

use super::bucket;
use crate::catalog::{self, SCHEMA};
use crate::error::Error;
use crate::pg::datum::Value;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::routine;
use crate::time::TimeType;
use strata_time::Tick;

#[derive(Clone, Copy, Default)]
pub struct Gap {
    /// The horizon when the column was added.
    pub since: Option<Tick>,
    /// Where the imported values end.
    pub imported: Option<Tick>,
    /// It is not known once the states have been replaced by columns.
    pub slot: Option<i32>,
}

fn arguments_of(node: Expr, name: &str) -> Option<Vec<Expr>> {
    let NodeKind::FuncExpr { function, arguments } = node.node_kind() else { return None };
    (!routine::is_builtin(function)
        && routine::name(function) == name
        && routine::is_ours(function))
    .then_some(arguments)
}

pub fn is_imported_value(node: Expr) -> bool {
    arguments_of(node, "imported").is_some()
}

/// The number of the slot that an expression has a state of.
pub fn slot_in(expr: Expr) -> Option<i32> {
    expr.nodes()
        .into_iter()
        .find_map(|node| arguments_of(node, "slot")?[0].constant()?)
        .map(Value::get)
}

fn horizon_in(node: Expr) -> Option<Tick> {
    let time = arguments_of(node, "since")?[1].constant()??;
    Some(TimeType::of(time.type_oid())?.tick(time.word()))
}

/// Returns the time from which a column's states count every row, if they did not always.
pub fn first_known(column: Expr) -> Option<Tick> {
    column.nodes().into_iter().filter_map(horizon_in).max()
}

/// Returns a column as its author wrote it, and what history lacks of it.
pub fn unwrap(column: Expr) -> (Expr, Gap) {
    let (true, &[condition, inner, _]) = (column.is_conditional(), &column.children()[..]) else {
        return (column, Gap::default());
    };
    let (test, is_imported) = match condition.node_kind() {
        NodeKind::Or(arms) => (arms[0], true),
        _ => (condition, false),
    };
    let Some(horizon) = test.children().into_iter().find_map(horizon_in) else {
        return (column, Gap::default());
    };
    let (written, gap) = unwrap(inner);
    match is_imported {
        true => (written, Gap { imported: Some(horizon), slot: slot_in(condition), ..gap }),
        false => (written, Gap { since: gap.since.max(Some(horizon)), ..gap }),
    }
}

impl Gap {
    /// Wraps a column of `query`: a key by each row's time, and anything else by its bucket.
    pub fn wrap(self, query: Query, mut column: Expr, is_key: bool) -> Expr {
        let targets = query.targets();
        let bucket = bucket::find(&targets);
        let time = if is_key { bucket.time } else { targets[bucket.output].expr };
        let is_since = |horizon: Tick| {
            let first = bucket.result_type.least_from(horizon).unwrap_or_else(|| {
                Error::unsupported(
                    "no column can be added, because all time has expired",
                    "Create a new rollup.",
                )
                .raise()
            });
            format!("{SCHEMA}.since($1::{}, {first}) IS NOT FALSE", bucket.result_type.sql_name())
        };
        if let Some(horizon) = self.since {
            column = Expr::template(
                &format!("CASE WHEN {} THEN $2 END", is_since(horizon)),
                &[time, column],
            );
        }
        if let Some((end, slot)) = self.imported.zip(self.slot) {
            let text = format!(
                "CASE WHEN {} OR bool_or({SCHEMA}.slot({slot}, NULL::boolean)) IS NULL THEN $2 ELSE {SCHEMA}.imported({}.any_state({SCHEMA}.slot({slot}, $3))) END",
                is_since(end),
                catalog::extension_schema()
            );
            let kind = crate::pg::types::spelling(crate::pg::types::base_type(column.type_oid()));
            column = Expr::template(
                &text,
                &[time, column, Expr::template(&format!("NULL::{kind}"), &[])],
            );
        }
        column
    }
}
