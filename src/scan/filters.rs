//! Pushes a reader's conditions down to the live query, and works out which buckets they select.

use crate::analyze::failing::can_fail;
use crate::pg::datum::Value;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::routine::{self, Comparison};
use crate::pg::zone::TimeZone;
use crate::time::TimeType;
use crate::time::zones::Zones;
use strata_time::calendar::{DAY, TIMESTAMPS};
use strata_time::{FIRST, NULL, RangeSet, Span, Tick, Zone, ZoneSpan};

pub fn has_columns(expr: Expr) -> bool {
    expr.columns().next().is_some()
}

fn cannot_fail(expr: Expr) -> bool {
    expr.nodes().into_iter().all(|node| {
        matches!(
            node.node_kind(),
            NodeKind::Const(_) | NodeKind::Param(_) | NodeKind::RelabelType(_)
        )
    })
}

/// Whether `expr` can be pushed down. The live query runs as the rollup's owner, so it must not run the reader's code.
///
/// Subexpressions without columns are evaluated up front, so any that an OR might skip must be unable to fail.
fn is_safe(expr: Expr, may_be_skipped: bool) -> bool {
    if !has_columns(expr) && !expr.is_list() {
        return expr.is_steady() && (!may_be_skipped || cannot_fail(expr));
    }
    let is_harmless = |function| routine::is_builtin(function) && routine::is_immutable(function);
    let is_known = match expr.node_kind() {
        NodeKind::Var { column, .. } => column > 0,
        NodeKind::OpExpr { operator, .. } | NodeKind::ScalarArrayOpExpr { operator, .. }
            if Comparison::of(operator).is_some() =>
        {
            true
        }
        NodeKind::OpExpr { .. }
        | NodeKind::ScalarArrayOpExpr { .. }
        | NodeKind::FuncExpr { .. } => expr.functions().into_iter().all(is_harmless),
        NodeKind::RelabelType(_)
        | NodeKind::And(_)
        | NodeKind::Or(_)
        | NodeKind::NullTest { .. }
        | NodeKind::Logic => true,
        _ => false,
    };
    let may_be_skipped = may_be_skipped || matches!(expr.node_kind(), NodeKind::Or(_));
    is_known && expr.children().into_iter().all(|child| is_safe(child, may_be_skipped))
}

/// Returns the conditions to push down. None of them can fail: its guard might stay behind, and it would
/// also see the keys of removed rows.
pub fn safe(conditions: &[Expr]) -> Vec<Expr> {
    let is_passed = |&condition: &Expr| {
        // A time zone abbreviation may mean something else in the live query than in the reader's session.
        !can_fail(condition)
            && is_safe(condition, false)
            && Zones::of(&[condition]).are_full_names()
    };
    conditions.iter().copied().filter(is_passed).collect()
}

/// Replaces the column-free subexpressions with parameters. Returns the resulting templates, and
/// those subexpressions, which the reader's own executor evaluates.
pub fn templates(exprs: &[Expr]) -> (Vec<Expr>, Vec<Expr>) {
    let mut values = Vec::new();
    let is_value = |node: Expr| node.constant().is_none() && !node.is_list() && !has_columns(node);
    (exprs.iter().map(|&expr| template(expr, is_value, &mut values)).collect(), values)
}

/// Rewrites `expr` to refer to range table entry 1, with a parameter for each outermost
/// subexpression that `is_value` accepts. Those subexpressions are appended to `values`.
pub fn template(expr: Expr, is_value: impl Fn(Expr) -> bool, values: &mut Vec<Expr>) -> Expr {
    expr.rewrite(|node| match node.node_kind() {
        NodeKind::Var { column, .. } => Some(node.as_column(1, column)),
        _ if is_value(node) => {
            values.push(node);
            Some(node.as_parameter(values.len()))
        }
        _ => None,
    })
}

pub fn bind(template: Expr, values: &[Option<Value>]) -> Expr {
    template.rewrite(|node| match node.node_kind() {
        NodeKind::Param(number) => Some(node.as_constant(values[number - 1])),
        _ => None,
    })
}

#[derive(Clone, Copy)]
pub struct BucketColumn {
    pub number: i16,
    pub time_type: TimeType,
}

impl BucketColumn {
    /// Returns a superset of the buckets that can satisfy all of `conditions`.
    pub fn passing(self, conditions: &[Expr]) -> RangeSet {
        conditions.iter().fold(RangeSet::everything(), |so_far, &condition| {
            self.passing_one(condition)
                .map_or_else(|| so_far.clone(), |passing| so_far.intersection(&passing))
        })
    }

    fn is(self, expr: Expr) -> bool {
        matches!(expr.node_kind(), NodeKind::Var { column, .. } if column == self.number)
    }

    /// As `passing`, for one condition. `None` if it does not restrict the bucket.
    fn passing_one(self, condition: Expr) -> Option<RangeSet> {
        let builtin = |operator| Comparison::of(operator).filter(|_| routine::is_builtin(operator));
        Some(match condition.node_kind() {
            NodeKind::And(parts) => self.passing(&parts),
            NodeKind::Or(parts) => {
                let parts: Option<Vec<RangeSet>> =
                    parts.into_iter().map(|part| self.passing_one(part)).collect();
                parts?.iter().flat_map(RangeSet::iter).collect()
            }
            NodeKind::NullTest { argument, is_null } if self.is(argument) => {
                if is_null { NULL..NULL + 1 } else { FIRST..NULL }.into()
            }
            NodeKind::OpExpr { operator, arguments } => match arguments[..] {
                [left, right] if self.is(left) => {
                    self.compared(builtin(operator)?, right.constant()?)?.into()
                }
                [left, right] if self.is(right) => {
                    self.compared(builtin(operator)?.commuted(), left.constant()?)?.into()
                }
                _ => return None,
            },
            NodeKind::ScalarArrayOpExpr { operator, is_any: true, left, array }
                if self.is(left) =>
            {
                let (comparison, elements) = (
                    builtin(operator)?,
                    array.constant()?.map(Value::elements).unwrap_or_default(),
                );
                elements
                    .into_iter()
                    .map(|element| self.compared(comparison, element))
                    .collect::<Option<RangeSet>>()?
            }
            _ => return None,
        })
    }

    fn compared(self, comparison: Comparison, value: Option<Value>) -> Option<Span> {
        let Some(value) = value else { return Some(FIRST..FIRST) };
        let (lowest, highest) = self.equivalents(value)?;
        Some(match comparison {
            Comparison::Less => FIRST..highest,
            Comparison::AtMost => FIRST..highest + 1,
            Comparison::Equal => lowest..highest + 1,
            Comparison::AtLeast => lowest..NULL,
            Comparison::Greater => lowest + 1..NULL,
            Comparison::Different => return None,
        })
    }

    /// Returns the lowest and highest bucket value that can equal `value`, which may be of another time type.
    fn equivalents(self, value: Value) -> Option<(Tick, Tick)> {
        let given = TimeType::of(value.type_oid())?;
        let tick = given.tick(value.word());
        let is_zoned = |time_type| time_type == TimeType::Timestamptz;
        if is_zoned(given) == is_zoned(self.time_type) {
            return Some((tick, tick));
        }
        let near = Some(tick).filter(|tick| TIMESTAMPS.contains(tick))? - 2 * DAY;
        let ZoneSpan { offset, until } = TimeZone::of_session().span_at(near);
        let shifted = if is_zoned(given) { tick + offset } else { tick - offset };
        // Widen the bounds for a change of UTC offset, which is never more than a day.
        let margin = if until.is_some_and(|change| change <= tick + 2 * DAY) { 2 * DAY } else { 0 };
        Some((shifted - margin, shifted + margin))
    }
}
