//! `Terms`: rewrites what a query computes for each row in terms of a rollup's keys and bucket.

use super::offer::Offer;
use super::reason::{FirstRefusal, Reason, Wanted, try_rewrite};
use super::steps::{Finder, Step};
use crate::analyze::spelling::has_one_spelling;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::sql::{Sql, sql};
use crate::pg::{Oid, relation, routine, snapshot, types};
use std::cell::{Cell, RefCell};

/// A limit on cost: the scan groups by each step, and tests each on every bucket.
const MOST_STEPS: usize = 100;

/// In what it gives, the source's index stands for the rollup's foreign table, whose columns are the outputs.
pub struct Terms {
    pub offer: Offer,
    finder: Option<Finder>,
    pub steps: RefCell<Vec<Step>>,
    /// Whether the query's groups are exactly the rollup's.
    pub has_same_groups: bool,
    /// Whether each of the query's groups has the rows of one value of each of the rollup's keys, once each.
    pub has_one_series: bool,
    /// Whether an aggregate's rewrite has relied on `has_same_groups`.
    pub needs_same_groups: Cell<bool>,
}

impl Terms {
    pub fn new(offer: Offer) -> Self {
        let finder = offer.time.map(|time| Finder { time });
        Self {
            offer,
            finder,
            steps: RefCell::default(),
            has_same_groups: false,
            has_one_series: false,
            needs_same_groups: Cell::new(false),
        }
    }

    pub fn column(&self, output: usize) -> Expr {
        self.offer.outputs[output].as_column(self.offer.index(), output as i16 + 1)
    }

    /// A step, or an expression of steps, on the one time that stands for all those of a partial row.
    pub fn on_bucket(&self, expr: Expr) -> Expr {
        expr.rewrite(|node| {
            self.offer
                .time
                .filter(|time| time.same_as(node))
                .map(|_| self.column(self.offer.bucket))
        })
    }

    /// Runs one of several ways to rewrite something. If it fails, the steps that it has met are forgotten.
    pub fn attempt<T>(&self, rewrite: impl FnOnce() -> Result<T, Reason>) -> Result<T, Reason> {
        let known = self.steps.borrow().len();
        rewrite().inspect_err(|_| self.steps.borrow_mut().truncate(known))
    }

    /// Whether it is NULL in the row of NULLs that an outer join of the query may put in place of the source.
    pub fn goes_null(&self, expr: Expr) -> bool {
        !self.offer.is_nullable || expr.is_strict() && expr.columns().next().is_some()
    }

    fn key(&self, node: Expr) -> Option<usize> {
        let output = self
            .offer
            .keys
            .iter()
            .copied()
            .find(|&output| self.offer.outputs[output].same_as(node))?;
        (node.columns().next().is_some() && self.goes_null(node)).then_some(output)
    }

    /// Rewrites an expression that the query evaluates for each row, to group or to filter by.
    pub fn of_rows(&self, expr: Expr) -> Result<Expr, Reason> {
        self.key(expr).map_or_else(|| self.of_rows_strictly(expr), |key| Ok(self.column(key)))
    }

    /// As `of_rows`, where a key's exact value matters, and not only what it equals.
    pub fn of_rows_strictly(&self, expr: Expr) -> Result<Expr, Reason> {
        if expr.is_volatile() {
            return Err("the query calls a volatile function for each row".into());
        }
        self.attempt(|| try_rewrite(expr, |node| self.replace(node, false)))
    }

    /// Rewrites one node. `is_compared` says that its parent only compares it, so any equal value will do.
    pub fn replace(&self, node: Expr, is_compared: bool) -> Option<Result<Expr, Reason>> {
        if let Some(key) = self.key(node) {
            let is_safe = is_compared || has_one_spelling(node);
            return Some(is_safe.then(|| self.column(key)).ok_or_else(|| {
                let (key, kind) = (self.offer.describe(node), types::name(node.type_oid()));
                format!("the query computes with its key {key}, of type {kind}, whose equal values can differ").into()
            }));
        }
        if node.as_query().is_some() {
            return Some(self.of_subquery(node, &|part| self.of_rows_strictly(part)));
        }
        let has_time =
            |finder: &&Finder| node.nodes().into_iter().any(|it| it.same_as(finder.time));
        if let Some(found) =
            self.finder.as_ref().filter(has_time).and_then(|finder| finder.steps_of(node))
        {
            let mut steps = self.steps.borrow_mut();
            for step in found {
                if !steps.iter().any(|known| known.expr.same_as(step.expr)) {
                    steps.push(step);
                }
            }
            return Some(match steps.len() > MOST_STEPS {
                true => Err(format!("the query has over {MOST_STEPS} expressions of time").into()),
                false => Ok(self.on_bucket(node)),
            });
        }
        let compares = |operator| {
            routine::is_builtin(operator)
                && ["=", "<>", "<", "<=", ">", ">="].contains(&&*routine::operator_name(operator))
        };
        match node.node_kind() {
            NodeKind::Var { .. } => self
                .offer
                .item_of(node)
                .map(|(item, column)| Err(self.lacks(node, item.relation, column))),
            NodeKind::OpExpr { operator, .. } | NodeKind::ScalarArrayOpExpr { operator, .. }
                if compares(operator) =>
            {
                self.with_compared_children(node)
            }
            NodeKind::NullTest { .. } => self.with_compared_children(node),
            _ => None,
        }
    }

    fn lacks(&self, node: Expr, table: Oid, column: i16) -> Reason {
        if column <= 0 {
            return "the query uses a whole row or a system column".into();
        }
        let name = relation::column_name(table, column);
        let text = match self.offer.time.is_some_and(|time| time.same_as(node)) {
            true => format!("the query uses \"{name}\" other than in a bucket or a range"),
            false => format!("column \"{name}\" is not one of its keys"),
        };
        Reason::wanting(text, Wanted::Key(node))
    }

    fn with_compared_children(&self, parent: Expr) -> Option<Result<Expr, Reason>> {
        let children = parent.children();
        let is_direct = |node: Expr| {
            children.iter().any(|child| child.is(node))
                && [node.collation(), Oid::INVALID].contains(&parent.input_collation())
        };
        Some(try_rewrite(parent, |node| {
            if node.is(parent) { None } else { self.replace(node, is_direct(node)) }
        }))
    }

    /// Applies `rewrite` to each largest part of a subquery that is computed from the rollup's tables alone.
    pub fn of_subquery(
        &self,
        subquery: Expr,
        rewrite: &dyn Fn(Expr) -> Result<Expr, Reason>,
    ) -> Result<Expr, Reason> {
        let mut refusal = FirstRefusal::default();
        let rewritten = subquery.rewrite_at_any_depth(0, &mut |node, depth| {
            let is_ours = |it: Expr| match it.node_kind() {
                NodeKind::Var { table, .. } => Some(
                    it.levels_up() == depth
                        && self.offer.items.iter().any(|item| item.index == table),
                ),
                _ if it.as_query().is_some()
                    || it.is_aggregate()
                    || it.is_grouping_call()
                    || it.is_window_call() =>
                {
                    Some(false)
                }
                _ if it.returns_set() => Some(false),
                _ => None,
            };
            if (node.is_aggregate() || node.is_grouping_call()) && node.levels_up() == depth {
                return Some(
                    refusal
                        .or(Err("a subquery has an aggregate of the query around it".into()), node),
                );
            }
            let parts = Vec::from_iter(node.nodes().into_iter().filter_map(is_ours));
            (node.is_value() && !parts.is_empty() && parts.into_iter().all(|is_ours| is_ours)).then(
                || refusal.or(rewrite(node.lifted(depth)).map(|it| it.seen_from(depth)), node),
            )
        });
        refusal.check().map(|()| rewritten)
    }

    /// Whether it is a column that is NULL in no row that the query counts.
    pub fn is_required(&self, expr: Expr) -> bool {
        const WAS_REQUIRED: &str = "SELECT true FROM pg_attribute WHERE (attrelid, attnum) = ($1, $2) AND attnotnull
            AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = $1 AND contype = 'n' AND NOT convalidated)";
        // A row with no time never expires.
        let is_time = self.offer.time.is_some_and(|time| time.same_as(expr));
        (is_time || !self.offer.has_history)
            && self.required_column(expr).is_some_and(|(table, column)| {
                holds_in_snapshot(sql(WAS_REQUIRED).bind(table).bind(i32::from(column)))
            })
    }

    /// Whether counting it is a way to count rows, as ORMs do with a primary key. That holds for expired rows too.
    pub fn counts_rows(&self, expr: Expr) -> bool {
        const IS_KEY: &str = "SELECT true FROM pg_index WHERE indrelid = $1 AND indisprimary AND $2::smallint = ANY (indkey)";
        self.is_required(expr)
            || self.required_column(expr).is_some_and(|(table, column)| {
                holds_in_snapshot(sql(IS_KEY).bind(table).bind(i32::from(column)))
            })
    }

    fn required_column(&self, expr: Expr) -> Option<(Oid, i16)> {
        let column = if let NodeKind::RelabelType(inner) = expr.node_kind() { inner } else { expr };
        let (item, number) = self.offer.item_of(column)?;
        (!item.is_nullable && relation::is_required(item.relation, number))
            .then_some((item.relation, number))
    }
}

/// Runs a test of the catalogs as the query sees them. A constraint that is newer says nothing of the rows that it sees.
pub fn holds_in_snapshot(test: Sql<'_>) -> bool {
    snapshot::with_active(|snapshot| test.at(snapshot).value() == Some(true))
}
