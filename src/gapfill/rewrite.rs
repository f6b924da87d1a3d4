//! Splits a query that groups by `time_bucket_gapfill`.

use super::{Bound, Role, Spec};
use crate::error::Error;
use crate::pg::edit::Output;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::routine::{self, Comparison};
use crate::pg::{expanding, private, types};
use crate::time::TimeType;

/// Rewrites, in place, each query in a statement that fills gaps.
pub fn rewrite_all(statement: Query) {
    let fills = |query: &Query| {
        query.may_group_by_extension()
            && query.targets().iter().any(|it| it.is_key && is_gapfill(it.expr))
    };
    let mut queries =
        if statement.has_inner_queries() { statement.and_inner() } else { vec![statement] };
    // The planner would inline these functions after our hook.
    if queries.iter().any(|it| it.may_inline_functions()) {
        let inlined = statement.with_functions_inlined();
        if inlined.and_inner().iter().any(fills) {
            statement.assign(inlined);
            crate::pg::caches::replan_at_next_change();
            queries = statement.and_inner();
        }
    }
    // Splitting a query copies those inside it, so they go first.
    queries.into_iter().rev().filter(fills).for_each(rewrite);
}

fn calls(node: Expr, name: &str) -> bool {
    matches!(node.node_kind(), NodeKind::FuncExpr { function, .. } if !routine::is_builtin(function) && routine::name(function) == name && routine::is_ours(function))
}

fn is_gapfill(node: Expr) -> bool {
    calls(node, "time_bucket_gapfill")
}

fn is_fill(node: Expr) -> bool {
    calls(node, "locf") || calls(node, "interpolate")
}

fn refuse(construct: &str, instead: &str) -> ! {
    Error::unsupported(construct, instead).raise()
}

/// Whether an expression has one value for all the query's rows.
fn is_fixed(expr: Expr) -> bool {
    let is_of_row = |(node, depth): (Expr, usize)| {
        matches!(node.node_kind(), NodeKind::Var { .. }) && node.levels_up() == depth
    };
    !expr.is_volatile() && !expr.nodes_at_any_depth().into_iter().any(is_of_row)
}

/// Returns the conditions of a query, and of the subqueries that its `time` comes from, each with that time in its own terms.
fn conditions_on(query: Query, time: Expr) -> Vec<(Expr, Expr)> {
    let own = query
        .conditions()
        .into_iter()
        .filter(|it| it.nullable.is_empty())
        .flat_map(|it| it.expr.conjuncts());
    let inner = time.column().filter(|_| time.levels_up() == 0).and_then(|(index, column)| {
        let inner = query.inner_select(index)?;
        Some(conditions_on(inner, inner.targets().get(usize::try_from(column - 1).ok()?)?.expr))
    });
    // What refers to other queries cannot be moved out of its own.
    let stands_alone = |(_, condition): &(Expr, Expr)| {
        condition
            .nodes_at_any_depth()
            .into_iter()
            .all(|(node, _)| node.as_query().is_none() && node.levels_up() == 0)
    };
    own.map(|it| (time, it)).chain(inner.into_iter().flatten().filter(stands_alone)).collect()
}

/// The columns of the lower half, and the expressions of the node above it.
struct Split {
    call: Expr,
    /// The same buckets, from `time_bucket`.
    bucket: Expr,
    columns: Vec<(Expr, Role)>,
    expressions: Vec<Expr>,
}

fn rewrite(query: Query) {
    let targets = query.targets();
    let (calls, keys): (Vec<Expr>, Vec<Expr>) =
        targets.iter().filter(|it| it.is_key).map(|it| it.expr).partition(|&it| is_gapfill(it));
    let (call, arguments) = (calls[0], calls[0].positional_arguments());
    if calls.iter().any(|it| !it.same_as(call)) {
        refuse(
            "a query cannot group by two different calls of time_bucket_gapfill",
            "Use time_bucket for the coarser one, in an outer query.",
        );
    }
    if query.grouping_sets().is_some() {
        refuse(
            "time_bucket_gapfill cannot be used with grouping sets",
            "Fill the gaps in a subquery, and group that.",
        );
    }
    if let Some(key) = keys.iter().find(|it| !types::is_sortable(it.type_oid())) {
        refuse(
            &format!(
                "time_bucket_gapfill cannot sort by a key of type {}",
                types::name(key.type_oid())
            ),
            "Cast that key to text.",
        );
    }
    let (of_bucket, [start, finish]) =
        arguments.split_last_chunk().map(|(first, &last)| (first, last)).expect("it has bounds");
    if !arguments.iter().enumerate().all(|(at, &it)| at == 1 || is_fixed(it)) {
        refuse(
            "the width, the zone and the bounds of time_bucket_gapfill must be the same for every row",
            "Give constants, parameters or values of an outer query.",
        );
    }
    let NodeKind::FuncExpr { function, .. } = call.node_kind() else { unreachable!() };
    let text = format!(
        "{}.time_bucket({})",
        routine::quoted_schema(function),
        ["$1", "$2", "$3"][..of_bucket.len()].join(", ")
    );
    let bucket = Expr::template(&text, of_bucket).with_collations();

    let columns = keys
        .into_iter()
        .map(|key| (key, Role::Carried { is_key: true }))
        .chain([(bucket, Role::Bucket)])
        .collect();
    let mut split = Split { call, bucket, columns, expressions: Vec::new() };
    let (width, zone) =
        (split.evaluated(arguments[0]), of_bucket.get(2).map(|&it| split.evaluated(it)));
    let [starts, finishes] = [(start, true), (finish, false)]
        .map(|(given, is_start)| split.bounds(query, arguments[1], given, is_start));
    let outputs = Vec::from_iter(targets.iter().map(|it| split.above(it.expr)));
    let having = query.having().map(|it| split.below(it));

    let spec = Spec {
        roles: split.columns.iter().map(|&(_, role)| role).collect(),
        width,
        zone,
        starts,
        finishes,
    };
    let read = Vec::from_iter(
        split.columns.iter().zip(1..).map(|((expr, _), number)| expr.as_column(1, number)),
    );
    let output = |&(expr, role): &(Expr, Role)| Output {
        expr,
        is_key: matches!(role, Role::Bucket | Role::Carried { is_key: true }),
    };
    let columns = Vec::from_iter(split.columns.iter().map(output));
    query.split_at_groups(
        &columns,
        having,
        &outputs,
        expanding::carrier(&private::encode(&spec), &read, &split.expressions),
    );
}

impl Split {
    fn evaluated(&mut self, expr: Expr) -> usize {
        self.expressions.push(expr.copy());
        self.expressions.len() - 1
    }

    /// Returns the bound that is `given`, or else those that the query's conditions put on its `time`.
    fn bounds(&mut self, query: Query, time: Expr, given: Expr, is_start: bool) -> Vec<Bound> {
        if given.constant().is_none_or(|it| it.is_some()) {
            return vec![Bound { expression: self.evaluated(given), is_past: false }];
        }
        let bare = |expr: Expr| {
            if let NodeKind::RelabelType(inner) = expr.node_kind() { inner } else { expr }
        };
        let is_integer =
            |expr: Expr| TimeType::of(types::base_type(expr.type_oid())).map(TimeType::is_integer);
        // An integer may have been widened to fit the width.
        let time = match time.node_kind() {
            NodeKind::FuncExpr { function, arguments }
                if routine::is_builtin(function)
                    && ["int4", "int8"].contains(&&*routine::name(function))
                    && is_integer(arguments[0]) == Some(true) =>
            {
                arguments[0]
            }
            _ => time,
        };
        let bound = |(time, condition): (Expr, Expr)| {
            let NodeKind::OpExpr { operator, arguments } = condition.node_kind() else {
                return None;
            };
            let (comparison, value) = match (Comparison::of(operator)?, &arguments[..]) {
                (comparison, &[left, right]) if bare(left).same_as(bare(time)) => {
                    (comparison, right)
                }
                (comparison, &[left, right]) if bare(right).same_as(bare(time)) => {
                    (comparison.commuted(), left)
                }
                _ => return None,
            };
            let is_past = match (comparison, is_start) {
                (Comparison::AtLeast | Comparison::Equal, true) | (Comparison::Less, false) => {
                    false
                }
                (Comparison::Greater, true) | (Comparison::AtMost | Comparison::Equal, false) => {
                    true
                }
                _ => return None,
            };
            (is_fixed(value) && is_integer(value) == is_integer(time)).then_some((value, is_past))
        };
        let conditions = conditions_on(query, bare(time)).into_iter();
        let found = Vec::from_iter(
            conditions
                .filter_map(bound)
                .map(|(value, is_past)| Bound { expression: self.evaluated(value), is_past }),
        );
        if found.is_empty() {
            let problem = format!(
                "time_bucket_gapfill has no {}, and none follows from WHERE",
                if is_start { "start" } else { "finish" }
            );
            Error::invalid(problem, "Give start and finish as arguments, or compare its time with both bounds in WHERE, as in ts >= … AND ts < ….").raise();
        }
        found
    }

    /// Rewrites an expression for the lower half.
    fn below(&self, expr: Expr) -> Expr {
        expr.rewrite(|node| {
            if is_fill(node) || node.is_window_call() {
                refuse("locf and interpolate cannot have one another or a window function inside them, nor be in HAVING or an aggregate", "Put the outer one in an outer query.");
            }
            node.same_as(self.call).then(|| self.bucket.copy())
        })
    }

    fn add(&mut self, expr: Expr, role: Role) -> Expr {
        self.columns.push((self.below(expr), role));
        expr.as_column(1, self.columns.len() as i16)
    }

    /// Rewrites an expression for the upper half, and adds the columns that it needs.
    fn above(&mut self, expr: Expr) -> Expr {
        expr.rewrite_at_any_depth(0, &mut |node, depth| {
            let is_own = (node.is_aggregate() || matches!(node.node_kind(), NodeKind::Var { .. }))
                && node.levels_up() == depth;
            let own = match () {
                _ if depth == 0 && node.same_as(self.call) => self.bucket,
                _ if is_own => node.lifted(depth),
                _ if depth == 0 => node,
                _ => return None,
            };
            let is_it = |(column, role): &(Expr, Role)| {
                !matches!(role, Role::Locf { .. } | Role::Interpolated { .. })
                    && column.same_as(own)
            };
            let column = match self.columns.iter().position(is_it) {
                Some(at) => own.as_column(1, at as i16 + 1),
                None if is_own && own.is_aggregate() || own.is_grouping_call() => {
                    self.add(own, Role::Null)
                }
                None if is_own => self.add(own, Role::Carried { is_key: false }),
                None if is_fill(own) => self.filled(own),
                None => return None,
            };
            Some(column.seen_from(depth))
        })
    }

    fn filled(&mut self, call: Expr) -> Expr {
        let arguments = call.positional_arguments();
        let mut lookup = |expr: Expr| {
            let expr = self.above(self.below(expr));
            self.evaluated(expr)
        };
        let role = match (calls(call, "locf"), lookup(arguments[1])) {
            (true, before) => {
                let given = arguments[2].constant().unwrap_or_else(|| {
                    refuse("treat_null_as_missing must be a constant", "Write true or false.")
                });
                Role::Locf { before, treats_null_as_missing: given.is_some_and(|it| it.get()) }
            }
            (false, before) => Role::Interpolated { before, after: lookup(arguments[2]) },
        };
        self.add(arguments[0], role)
    }
}
