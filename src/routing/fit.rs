//! Matches a query to one rollup, by rewriting its expressions in terms of the rollup's outputs.

use super::failing::{self, evaluated};
use super::steps::{self, StepKind};
use super::{Reason, rights};
use crate::analyze::failing::can_fail;
use crate::analyze::spelling::has_one_spelling;
use crate::analyze::{bucket, marker};
use crate::catalog::{Part, SCHEMA};
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::foreign::CARRIER;
use crate::pg::query::Query;
use crate::pg::{Oid, generated, relation, routine, types};
use crate::rollup::Rollup;
use pgrx::pg_sys;
use std::cell::{Cell, RefCell};

/// The state of that rewrite. All its source expressions use range table index 1, so that they can be compared.
pub struct Terms {
    pub rollup: Rollup,
    /// The range table index of the rollup's foreign table in the rewritten query.
    index: usize,
    pub time: Expr,
    /// Each output of the rollup's definition.
    pub outputs: Vec<Expr>,
    pub steps: RefCell<Vec<(Expr, StepKind)>>,
    /// Whether the query's groups are exactly the rollup's.
    pub has_same_groups: bool,
    /// Whether an aggregate's rewrite has relied on `has_same_groups`.
    pub needs_same_groups: Cell<bool>,
}

pub struct Fit {
    pub rollup: Rollup,
    /// The steps, and the query's conditions, as expressions of the source.
    pub steps: Vec<(Expr, StepKind)>,
    pub conditions: Vec<Expr>,
    targets: Vec<Expr>,
    filter: Vec<Expr>,
    having: Option<Expr>,
}

/// A limit on cost: the scan groups by each step, and tests each on every bucket.
const MOST_STEPS: usize = 100;

/// Copies `expr`, replacing each outermost node for which `replace` returns `Some`. Stops at the first `Err`.
pub fn try_rewrite(
    expr: Expr,
    mut replace: impl FnMut(Expr) -> Option<Result<Expr, Reason>>,
) -> Result<Expr, Reason> {
    let mut refusal = None;
    let rewritten = expr.rewrite(|node| match refusal {
        Some(_) => Some(node),
        None if node.is_list() => None,
        None => replace(node)
            .map(|outcome| outcome.map_err(|reason| refusal = Some(reason)).unwrap_or(node)),
    });
    refusal.map_or(Ok(rewritten), Err)
}

impl Fit {
    pub fn of(query: Query, rollup: Rollup) -> Result<Self, Reason> {
        let own = Query::of_view(rollup.id.oid(Part::Definition)).ok_or("it is being changed")?;
        if own.having().is_some() {
            return Err("its HAVING leaves groups out".into());
        }
        let mut conditions: Vec<Expr> =
            query.where_clause().map(Expr::on_table_1).map(Expr::conjuncts).unwrap_or_default();
        let implied: Vec<Expr> = marker::split(own).1.into_iter().map(Expr::on_table_1).collect();
        if !implied
            .iter()
            .all(|&implied| conditions.iter().any(|condition| condition.same_as(implied)))
        {
            return Err("the query lacks a condition that its WHERE has".into());
        }
        let spelled = |all: &[Expr]| -> Vec<Expr> {
            all.iter().map(|&one| generated::expanded(rollup.definition.source(), one)).collect()
        };
        failing::require_same_order(&spelled(&implied), &spelled(&conditions))?;
        conditions.retain(|condition| !implied.iter().any(|implied| implied.same_as(*condition)));

        let (own_targets, targets) = (own.targets(), query.targets());
        let keys: Vec<Expr> = targets
            .iter()
            .filter(|target| target.is_key)
            .map(|key| key.expr.on_table_1())
            .collect();
        let mut terms = Terms {
            index: query.next_index(),
            time: bucket::find(&own_targets).time.on_table_1(),
            outputs: own_targets.iter().map(|target| target.expr.on_table_1()).collect(),
            steps: RefCell::default(),
            has_same_groups: false,
            needs_same_groups: Cell::new(false),
            rollup,
        };
        let mut filter = conditions
            .iter()
            .map(|&condition| terms.of_rows(condition))
            .collect::<Result<Vec<_>, _>>()?;
        let new_keys = keys.iter().map(|&key| terms.of_rows(key)).collect::<Result<Vec<_>, _>>()?;
        terms.has_same_groups = terms.are_own_groups(&keys, &conditions);
        let of_groups = |expr: Expr| {
            try_rewrite(expr.on_table_1(), |node| {
                match keys.iter().position(|key| key.same_as(node)) {
                    Some(key) => Some(Ok(new_keys[key].copy())),
                    None if node.is_aggregate() => Some(terms.of_aggregate(node)),
                    None => matches!(node.node_kind(), NodeKind::Var { .. })
                        .then(|| Err("the query has a column that it does not group by".into())),
                }
            })
        };
        let new_targets =
            targets.iter().map(|target| of_groups(target.expr)).collect::<Result<Vec<_>, _>>()?;
        let having = query.having().map(of_groups).transpose()?;

        // An aggregate's FILTER may have added a step, which splits buckets.
        if terms.needs_same_groups.get() && !terms.are_own_groups(&keys, &conditions) {
            return Err("a FILTER on time splits its groups, which cannot be merged".into());
        }
        let of_rows = [&filter[..], &new_keys].concat();
        let of_groups = new_targets.iter().chain(&having);
        let aggregates = of_groups.flat_map(|expr| expr.nodes()).filter(|node| node.is_aggregate());
        terms.require_no_new_errors(&of_rows, &aggregates.collect::<Vec<_>>())?;

        let replacement = [&of_rows[..], &new_targets, having.as_slice()].concat();
        let used = replacement.iter().flat_map(|expr| expr.columns());
        let stored = used.map(|(_, column)| column as usize - 1);
        let computed: Vec<Expr> = stored
            .filter(|&output| output != terms.rollup.definition.bucket_output)
            .map(|output| terms.outputs[output])
            .chain(implied)
            .collect();
        rights::require_same_code(&terms.rollup, &computed)?;
        rights::require_executable(&[query.expressions(), replacement, computed].concat())?;

        let (bucket, steps) =
            (terms.column(terms.rollup.definition.bucket_output), terms.steps.take());
        let carried: Vec<Expr> = [bucket]
            .into_iter()
            .chain(steps.iter().map(|(step, _)| step.with_columns(|_| bucket.copy())))
            .collect();
        filter.push(Expr::test(routine::find(SCHEMA, CARRIER, &[pg_sys::ANYOID]), &carried));
        Ok(Self { rollup: terms.rollup, steps, conditions, targets: new_targets, filter, having })
    }

    pub fn apply(&self, query: Query, name: &str) {
        query.read_instead(
            self.rollup.id.oid(Part::Live),
            name,
            &self.targets,
            &self.filter,
            self.having,
        );
    }
}

impl Terms {
    pub fn column(&self, output: usize) -> Expr {
        self.outputs[output].as_column(self.index, output as i16 + 1)
    }

    /// Refuses a rewrite that could fail on rows that the query skips. `of_rows` are the new conditions and keys.
    fn require_no_new_errors(&self, of_rows: &[Expr], aggregates: &[Expr]) -> Result<(), Reason> {
        let nodes = |exprs: &[Expr]| exprs.iter().flat_map(|&expr| evaluated(expr)).collect();
        let (of_rows, of_aggregates): (Vec<_>, Vec<_>) = (nodes(of_rows), nodes(aggregates));
        let skippable = || of_rows.iter().chain(&of_aggregates).filter(|(_, is_sure)| !is_sure);
        let is_skipped = |part: Expr| {
            skippable().any(|(node, _)| node.same_as(part))
                && !of_rows.iter().any(|&(node, is_sure)| is_sure && node.same_as(part))
        };
        let bucket_output = self.rollup.definition.bucket_output;
        for &(step, _) in self.steps.borrow().iter() {
            if is_skipped(step.with_columns(|_| self.column(bucket_output)))
                && (can_fail(step) || !steps::has_safe_arguments(step))
            {
                return Err(
                    "an expression of the time could fail where the query would not evaluate it"
                        .into(),
                );
            }
        }
        let spelled = |at| generated::expanded(self.rollup.definition.source(), self.outputs[at]);
        let mut others = (0..self.outputs.len()).filter(|&output| output != bucket_output);
        match others.find(|&at| is_skipped(self.column(at)) && can_fail(spelled(at))) {
            Some(output) => Err(format!(
                "its \"{}\" could fail on rows for which the query would not evaluate it",
                self.rollup.definition.names[output]
            )),
            None => Ok(()),
        }
    }

    fn key(&self, node: Expr) -> Option<usize> {
        self.rollup
            .definition
            .keys
            .iter()
            .map(|key| key.output)
            .find(|&output| self.outputs[output].same_as(node))
    }

    /// Rewrites an expression that the query evaluates for each row, to group or to filter by.
    pub fn of_rows(&self, expr: Expr) -> Result<Expr, Reason> {
        if let Some(key) = self.key(expr) {
            return Ok(self.column(key));
        }
        self.of_rows_strictly(expr)
    }

    /// As `of_rows`, where a key's exact value matters, and not only what it equals.
    pub fn of_rows_strictly(&self, expr: Expr) -> Result<Expr, Reason> {
        if !expr.is_steady() {
            return Err("the query calls a volatile function for each row".into());
        }
        try_rewrite(expr, |node| self.replace(node, false))
    }

    /// Rewrites one node. `is_compared` says that its parent only compares it, so any equal value will do.
    fn replace(&self, node: Expr, is_compared: bool) -> Option<Result<Expr, Reason>> {
        if let Some(key) = self.key(node) {
            let is_safe = is_compared || has_one_spelling(node);
            return Some(is_safe.then(|| self.column(key)).ok_or_else(|| {
                format!(
                    "the query computes with a key of type {}, whose equal values can differ",
                    types::name(node.type_oid())
                )
            }));
        }
        if let Some(kind) = steps::kind(node, self.time) {
            let mut steps = self.steps.borrow_mut();
            if !steps.iter().any(|(known, _)| known.same_as(node)) {
                steps.push((node, kind));
            }
            if steps.len() > MOST_STEPS {
                return Some(Err(format!("the query has over {MOST_STEPS} expressions of time")));
            }
            return Some(Ok(
                node.with_columns(|_| self.column(self.rollup.definition.bucket_output))
            ));
        }
        let compares = |operator| {
            routine::is_builtin(operator)
                && ["=", "<>", "<", "<=", ">", ">="].contains(&&*routine::operator_name(operator))
        };
        match node.node_kind() {
            NodeKind::Var { .. } if node.same_as(self.time) => {
                Some(Err("the query uses the time other than in a bucket or a range".into()))
            }
            NodeKind::Var { column, .. } if column > 0 => Some(Err(format!(
                "column \"{}\" is not one of its keys",
                relation::column_name(self.rollup.definition.source(), column)
            ))),
            NodeKind::Var { .. } => {
                Some(Err("the query uses a whole row or a system column".into()))
            }
            NodeKind::OpExpr { operator, .. } | NodeKind::ScalarArrayOpExpr { operator, .. }
                if compares(operator) =>
            {
                self.with_compared_children(node)
            }
            NodeKind::NullTest { .. } => self.with_compared_children(node),
            _ => None,
        }
    }

    fn with_compared_children(&self, parent: Expr) -> Option<Result<Expr, Reason>> {
        let children = parent.children();
        let is_direct = |node: Expr| {
            let has_own_collation =
                [node.collation(), Oid::INVALID].contains(&parent.input_collation());
            has_own_collation && children.iter().any(|child| child.is(node))
        };
        Some(try_rewrite(parent, |node| {
            if node.is(parent) { None } else { self.replace(node, is_direct(node)) }
        }))
    }

    /// Whether the query's groups are exactly the rollup's, so each has one partial row that passes the conditions.
    fn are_own_groups(&self, keys: &[Expr], conditions: &[Expr]) -> bool {
        let bucket = self.outputs[self.rollup.definition.bucket_output];
        let is_grouped = |output: usize| keys.iter().any(|key| key.same_as(self.outputs[output]));
        let cuts_once = |&(step, kind): &(Expr, StepKind)| {
            let uses = conditions
                .iter()
                .chain(keys)
                .flat_map(|expr| expr.nodes())
                .filter(|node| node.same_as(step))
                .count();
            step.same_as(bucket)
                || kind == StepKind::Comparison
                    && uses > 0
                    && uses == conditions.iter().filter(|condition| condition.same_as(step)).count()
        };
        !self.rollup.is_level()
            && self.rollup.definition.keys.iter().all(|key| is_grouped(key.output))
            && (is_grouped(self.rollup.definition.bucket_output)
                || !self.rollup.definition.has_time())
            && self.steps.borrow().iter().all(cuts_once)
    }
}
