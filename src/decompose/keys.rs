//! Chooses the keys of each input: what the rest of its block needs to know of its rows.

use super::inputs::Input;
use super::tree::{From, Source, Tree, is_column, is_immutable, is_stored, push_new};
use super::window::is_timestamp;
use crate::analyze::bucket;
use crate::analyze::check::refuse;
use crate::analyze::failing::can_fail;
use crate::analyze::spelling::has_one_spelling;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::routine::{self, Comparison};
use crate::pg::{relation, types};
use pgrx::pg_sys::{DATEOID, FLOAT4OID, FLOAT8OID, INT4OID, INT8OID, INTERVALOID};

pub struct Keys<'a> {
    tree: &'a Tree,
    inputs: &'a [Input],
    /// For each input.
    pub all: Vec<Vec<Expr>>,
    /// The columns in those that the block does not group by, as the user would name them, each with its input.
    pub added: Vec<(usize, String)>,
}

pub fn is_null_with_its_row(expr: Expr) -> bool {
    expr.columns().next().is_some()
        && (expr.is_strict()
            || bucket::is_call(expr)
                && expr.children().into_iter().all(|it| is_column(it) || it.constant().is_some())
                && bucket::of_call(expr).is_some())
}

impl<'a> Keys<'a> {
    pub fn new(tree: &'a Tree, inputs: &'a [Input]) -> Self {
        Self { tree, inputs, all: vec![Vec::new(); inputs.len()], added: Vec::new() }
    }

    /// The input that can compute an expression. One that can be nulled has only what is then NULL too.
    pub fn home(&self, expr: Expr) -> Option<usize> {
        let items = self.tree.items(expr);
        let is_home = |input: &Input| {
            input.has_all(&items) && (!input.is_nullable || is_null_with_its_row(expr))
        };
        self.inputs
            .iter()
            .position(is_home)
            .filter(|_| is_stored(expr) && (!items.is_empty() || self.inputs.len() == 1))
    }

    /// Adds a key of the block's GROUP BY. Returns whether an input computes it as a whole.
    pub fn add_group_key(&mut self, key: Expr) -> bool {
        match self.home(key) {
            Some(input) => drop(push_new(&mut self.all[input], key)),
            None => self.add_used_by(key, !is_stored(key)),
        }
        self.home(key).is_some()
    }

    /// Whether a part of an expression is worth computing in its input, and safe to compute for rows that the query skips.
    fn is_liftable(&self, node: Expr) -> bool {
        let is_plain = |it: Expr| {
            matches!(
                it.node_kind(),
                NodeKind::Var { .. }
                    | NodeKind::Const(_)
                    | NodeKind::FuncExpr { .. }
                    | NodeKind::OpExpr { .. }
                    | NodeKind::RelabelType(_)
            ) && !it.returns_set()
                && it
                    .functions()
                    .into_iter()
                    .all(|it| routine::is_builtin(it) || routine::is_ours(it))
        };
        let coarsens_time = || {
            bucket::is_call(node)
                || node.type_oid() == DATEOID && node.children().into_iter().any(is_timestamp)
        };
        matches!(node.node_kind(), NodeKind::FuncExpr { .. } | NodeKind::OpExpr { .. })
            && node.columns().next().is_some()
            && node.nodes().into_iter().all(is_plain)
            && types::is_groupable(node.type_oid())
            && is_immutable(node)
            && (!can_fail(node) || coarsens_time())
            && self.home(node).is_some()
    }

    /// Adds what the outer query needs for an expression of rows. With `selects`, it decides which rows count or in which group.
    pub fn add_used_by(&mut self, expr: Expr, selects: bool) {
        let is_known = |node: Expr| {
            self.all.iter().flatten().any(|key| key.same_as(node) && has_one_spelling(node))
        };
        let is_part = |node: Expr| is_column(node) || is_known(node) || self.is_liftable(node);
        let parts =
            expr.nodes_down_to(is_part).into_iter().flat_map(|node| match node.subquery_number() {
                Some(_) => self.tree.columns(node),
                None => Vec::from_iter(is_part(node).then_some(node)),
            });
        for part in Vec::from_iter(parts) {
            let Some(input) = self.home(part) else { continue };
            if !self.all[input].iter().any(|key| key.same_as(part)) {
                self.require_fit(part, selects.then_some(expr));
                let names = Vec::from_iter(
                    self.tree.columns(part).into_iter().filter_map(|it| self.name(it)),
                );
                self.added.extend(names.into_iter().map(|name| (input, name)));
                self.all[input].push(part);
            }
            // The outer query may tell apart values that are equal, such as 1.0 and 1.00.
            if !has_one_spelling(part) {
                let spelling = match types::base_type(part.type_oid()) {
                    FLOAT4OID | FLOAT8OID => "float8send($1)",
                    INTERVALOID => "interval_send($1)",
                    _ => "concat($1) COLLATE \"C\"",
                };
                push_new(&mut self.all[input], Expr::template(spelling, &[part]));
            }
        }
    }

    fn name(&self, column: Expr) -> Option<String> {
        let (item, number) = column.column()?;
        let items = self.inputs.iter().flat_map(|input| &input.from).flat_map(From::items);
        items.into_iter().find_map(|(own, source, _)| match source {
            Source::Table { oid, .. } if own == item => {
                Some(format!("{}.{}", relation::name(*oid), relation::column_name(*oid, number)))
            }
            _ => None,
        })
    }

    /// Refuses a key that cannot be grouped, or that would leave a group for each row of a time series.
    fn require_fit(&self, key: Expr, condition: Option<Expr>) {
        let name = || {
            self.tree
                .columns(key)
                .first()
                .and_then(|&it| self.name(it))
                .map_or("a column".into(), |it| format!("\"{it}\""))
        };
        if !types::is_sortable(key.type_oid()) {
            refuse(
                format!(
                    "{} beside a subquery, as its type {} cannot be grouped",
                    name(),
                    types::name(key.type_oid())
                ),
                "Join it in when you read the rollup, or use jsonb in place of json.",
            );
        }
        let is_range = |node: Expr| match node.node_kind() {
            NodeKind::OpExpr { operator, arguments } => {
                Comparison::of(operator)
                    .is_some_and(|it| ![Comparison::Equal, Comparison::Different].contains(&it))
                    && arguments.iter().any(|it| it.nodes().into_iter().any(|it| it.same_as(key)))
                    && arguments.iter().any(|it| {
                        it.nodes()
                            .into_iter()
                            .any(|it| is_timestamp(it) && it.columns().next().is_none())
                    })
            }
            _ => false,
        };
        let is_time = |condition: Expr| {
            is_timestamp(key) && !key.nodes().into_iter().any(bucket::is_call)
                || [INT4OID, INT8OID].contains(&types::base_type(bucket::unwidened(key).type_oid()))
                    && condition.nodes().into_iter().any(is_range)
        };
        if condition.is_some_and(is_time) {
            refuse(
                format!(
                    "the time {} in this way, as each read would go through all its values",
                    name()
                ),
                "Compare the column itself with now() in WHERE, and group by a bucket of it if it is an integer. \
                 Give each window a subquery of its own. For the latest row of each key, use DISTINCT ON.",
            );
        }
    }
}
