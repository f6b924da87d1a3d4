//! Finding where a feed would round a part of a sum, so that the total would depend on how the rows
//! were split into statements. Floating-point sums do that anyway, and count as exact here.

use super::Feed;
use super::check::plain_rule;
use crate::error::Error;
use crate::ingest::aggregating::Aggregating;
use crate::ingest::aggregating::rules::Rule;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::modifier::Declared;
use crate::pg::{Oid, relation, routine, text, types};
use pgrx::pg_sys::{
    FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID, INTERVALOID, MONEYOID, NUMERICOID,
};
use strata_core::family::PlainRule;

const INTEGERS: [Oid; 3] = [INT2OID, INT4OID, INT8OID];

/// Strips a cast that only applies a type modifier, as `::numeric(12, 2)` does to a `numeric`.
pub fn without_modifier(expr: Expr) -> Expr {
    match expr.node_kind() {
        NodeKind::FuncExpr { function, arguments }
            if routine::is_builtin(function)
                && arguments.len() == 2
                && ["numeric", "interval"].contains(&&*routine::name(function)) =>
        {
            arguments[0]
        }
        _ => expr,
    }
}

/// If the expression is a cast between numeric types, returns its argument.
pub fn cast_input(expr: Expr) -> Option<Expr> {
    match expr.node_kind() {
        NodeKind::RelabelType(inner) => Some(inner),
        NodeKind::FuncExpr { function, arguments }
            if routine::is_builtin(function)
                && ["int2", "int4", "int8", "numeric", "float4", "float8"]
                    .contains(&&*routine::name(function)) =>
        {
            Some(arguments[0])
        }
        _ => None,
    }
}

/// Refuses a feed that would round a part of a sum. The feed's view must exist.
pub fn require_none(feed: &Feed) {
    if let Some((problem, hint)) = find(feed) {
        Error::TypeMismatch { problem, hint }.raise();
    }
}

/// Returns a message and a hint for the first output that would be rounded.
fn find(feed: &Feed) -> Option<(String, String)> {
    let (query, target) = (feed.query(), Aggregating::of_view(feed.target)?);
    let source = Aggregating::of_view(feed.source).map(|source| source.rules).unwrap_or_default();
    let sums = Sums { source_index: query.from()[0].index, source };
    let fault = |(output, name): (Expr, String)| {
        let at = relation::column_number(target.view, &name)? as usize - 1;
        (target.rules.get(at).is_none_or(|&rule| rule == Rule::Plain(PlainRule::Sum))
            && sums.has_part(output))
        .then_some(())?;
        let (shown, stored) =
            (Declared::of_column(target.view, at as i16 + 1), target.stored_type(at));
        let scale = |declared: Declared| declared.precision_and_scale().map(|(_, scale)| scale);
        // The feed leaves this cast to the target's view, which applies it to the total.
        let is_left_out = shown != stored
            && scale(shown) == scale(Declared::of(output))
            && query.is_aggregating();
        let output = if is_left_out { without_modifier(output) } else { output };
        let problem = format!(
            "feed \"{}\" would round each statement's part of the sum in column \"{name}\"",
            feed.name
        );
        if output.nodes().into_iter().any(|node| sums.rounds_part(node)) {
            return Some((problem, "Cast or scale each row, inside the aggregate. A numeric column rounds the total by itself.".into()));
        }
        let hint = match target.is_stream() {
            true => {
                "Give the stream a column of type numeric, or round each row, inside the aggregate."
                    .into()
            }
            false => format!(
                "Round each row, inside the aggregate. Or give the column a type that rounds the total, as with ALTER TABLE {} ALTER {} TYPE numeric(30, 0).",
                relation::qualified_name(target.view),
                text::quote(&name)
            ),
        };
        (!sums.fits(output, stored.base())).then_some((problem, hint))
    };
    feed.outputs().into_iter().find_map(fault)
}

struct Sums {
    source_index: usize,
    /// The source's rules, if it is an aggregating table.
    source: Vec<Rule>,
}

impl Sums {
    fn is_partial_column(&self, node: Expr) -> bool {
        matches!(node.node_kind(), NodeKind::Var { table, column }
            if table == self.source_index && self.source.get(column as usize - 1) == Some(&Rule::Plain(PlainRule::Sum)))
    }

    /// Whether the expression uses a part of a sum: one statement's sum, or a partial row's.
    fn has_part(&self, expr: Expr) -> bool {
        expr.nodes().into_iter().any(|node| {
            self.is_partial_column(node) || plain_rule(node) == Some(Rule::Plain(PlainRule::Sum))
        })
    }

    fn rounds_part(&self, node: Expr) -> bool {
        match (node.node_kind(), cast_input(node)) {
            (NodeKind::FuncExpr { .. }, Some(input)) => {
                self.has_part(input) && !self.fits(input, Declared::of(node))
            }
            (NodeKind::OpExpr { arguments, .. }, _)
                if [MONEYOID, INTERVALOID].contains(&node.type_oid()) =>
            {
                let is_fraction = |factor: &Expr| {
                    types::base_type(factor.type_oid()) != node.type_oid()
                        && self.decimals(*factor) != Some(0)
                };
                self.has_part(node) && arguments.iter().any(is_fraction)
            }
            _ => false,
        }
    }

    /// Whether casting the expression to `kind` keeps all its digits after the point.
    fn fits(&self, expr: Expr, kind: Declared) -> bool {
        let has_at_most = |scale: i32| self.decimals(expr).is_some_and(|own| own <= scale);
        match kind.type_oid {
            NUMERICOID => kind.precision_and_scale().is_none_or(|(_, scale)| has_at_most(scale)),
            INTERVALOID => !kind.has_modifier(),
            MONEYOID => types::base_type(expr.type_oid()) == MONEYOID || has_at_most(0),
            other => !INTEGERS.contains(&other) || has_at_most(0),
        }
    }

    /// Returns the most digits that the expression can have after the point, if that is known.
    fn decimals(&self, expr: Expr) -> Option<i32> {
        let declared = Declared::of(expr).base();
        if INTEGERS.contains(&declared.type_oid) {
            return Some(0);
        }
        [NUMERICOID, FLOAT4OID, FLOAT8OID].contains(&declared.type_oid).then_some(())?;
        // Partial rows have more decimals than their column shows.
        let own = declared.precision_and_scale().filter(|_| !self.is_partial_column(expr));
        let each = |parts: &[Expr]| -> Option<Vec<i32>> {
            parts.iter().map(|&part| self.decimals(part)).collect()
        };
        let most = |parts: &[Expr]| each(parts)?.into_iter().max();
        let inner = || match (expr.node_kind(), cast_input(expr)) {
            (_, Some(input)) => self.decimals(input),
            (NodeKind::Const(None), _) => Some(0),
            (NodeKind::Const(Some(value)), _) => {
                let text = Some(value.print()).filter(|text| !text.contains('e'))?;
                Some(text.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32))
            }
            (NodeKind::Aggref { arguments, .. }, _) => plain_rule(expr).and(most(&arguments)),
            (NodeKind::OpExpr { operator, arguments }, _) if routine::is_builtin(operator) => {
                match &*routine::operator_name(operator) {
                    "+" | "-" => most(&arguments),
                    "*" => Some(each(&arguments)?.into_iter().sum()),
                    _ => None,
                }
            }
            (NodeKind::FuncExpr { function, arguments }, _) if routine::is_builtin(function) => {
                match (&*routine::name(function), &arguments[..]) {
                    ("round" | "trunc" | "floor" | "ceil" | "ceiling", [_]) => Some(0),
                    ("round" | "trunc", [_, scale]) => Some(scale.constant()??.get::<i32>().max(0)),
                    ("abs", _) => most(&arguments),
                    _ => None,
                }
            }
            _ => most(&expr.branches()),
        };
        own.map(|(_, scale)| scale.max(0)).into_iter().chain(inner()).min()
    }
}
