//! Derives a state that a rollup does not store from those that it does, for each partial row.
//!
//! Only exact arithmetic is rearranged, and only where no row could overflow, since the query would then have to fail.

use super::aggregates::State;
use super::reason::{Reason, Wanted};
use super::terms::Terms;
use super::{cast, template};
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::{Oid, routine, types};
use pgrx::pg_sys::{FLOAT8OID, INT2OID, INT4OID, INT8OID, NUMERICOID};

type Derived = Result<Expr, Reason>;

fn is_null(expr: Expr) -> bool {
    expr.constant().is_some_and(|value| value.is_none())
}

fn builtin_call(expr: Expr) -> Option<(String, Vec<Expr>)> {
    let (NodeKind::FuncExpr { arguments, .. } | NodeKind::OpExpr { arguments, .. }) =
        expr.node_kind()
    else {
        return None;
    };
    Some((routine::name(expr.functions().pop().filter(|&it| routine::is_builtin(it))?), arguments))
}

/// What is under a cast that changes no value.
fn uncast(expr: Expr) -> Option<Expr> {
    match (expr.node_kind(), builtin_call(expr)) {
        (NodeKind::RelabelType(inner), _) if inner.type_oid() == expr.type_oid() => Some(inner),
        (_, Some((name, arguments))) => match (&*name, &arguments[..]) {
            ("numeric", &[inner]) if [INT2OID, INT4OID, INT8OID].contains(&inner.type_oid()) => {
                Some(inner)
            }
            ("int8" | "int4", &[inner]) if [INT2OID, INT4OID].contains(&inner.type_oid()) => {
                Some(inner)
            }
            _ => None,
        },
        _ => None,
    }
}

/// The operator and the operands of a sum, a difference or a product.
fn arithmetic(expr: Expr) -> Option<(String, Vec<Expr>)> {
    let NodeKind::OpExpr { operator, arguments } = expr.node_kind() else { return None };
    let name = routine::operator_name(operator);
    let is_exact =
        arguments.iter().all(|it| [INT2OID, INT4OID, INT8OID, NUMERICOID].contains(&it.type_oid()));
    (routine::is_builtin(operator) && is_exact && ["+", "-", "*"].contains(&&*name))
        .then_some((name, arguments))
}

/// Whether an exact number cannot be infinite. An infinite factor makes NaN of a row's zero, which a sum hides.
fn is_finite(expr: Expr) -> bool {
    let all = |parts: Vec<Expr>| !parts.is_empty() && parts.into_iter().all(is_finite);
    let results = |(arms, otherwise): (Vec<(Expr, Expr)>, Expr)| {
        arms.into_iter().map(|arm| arm.1).chain([otherwise]).collect()
    };
    expr.type_oid() != NUMERICOID
        || expr.modifier() >= 0
        || expr.constant().is_some_and(|value| value.is_none_or(|it| !it.print().contains("Inf")))
        || uncast(expr).is_some_and(is_finite)
        || all(expr.coalesced())
        || arithmetic(expr).is_some_and(|(_, operands)| all(operands))
        || expr.case_arms().is_some_and(|case| all(results(case)))
}

/// Whether it is a zero that leaves a sum of `others` with the digits that it has.
fn is_plain_zero(constant: Expr, others: Expr) -> bool {
    const HEADER: i32 = 4;
    let digits = constant.constant().flatten().map(|value| value.print()).unwrap_or_default();
    let scale = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
    let least_scale = if others.modifier() < HEADER {
        0
    } else {
        ((others.modifier() - HEADER) & 0x7ff ^ 1024) - 1024
    };
    digits.starts_with('0')
        && digits.trim_matches(['0', '.']).is_empty()
        && scale <= least_scale.max(0)
}

impl Terms {
    /// Returns a state of type `kind` for each partial row.
    pub fn derived(&self, state: &State, kind: Oid) -> Derived {
        match (&*state.name, &state.arguments[..]) {
            ("count", []) => Ok(self.weight()),
            ("count", &[argument]) => self.count_of(argument),
            ("sum", &[argument]) => self.sum_of(argument, kind),
            _ => self.stored(state, &[]).map_or_else(|| self.of_cases(state), Ok),
        }
    }

    /// How many joined rows a partial row stands for.
    fn weight(&self) -> Expr {
        let count = self.column(self.offer.row_count);
        if self.offer.is_nullable { template("coalesce($1, 1)", &[count]) } else { count }
    }

    fn stored_as(&self, name: &str, argument: Expr) -> Option<Expr> {
        self.stored(&State { name: name.into(), arguments: vec![argument] }, &[])
    }

    /// For a CASE whose conditions are on keys: the same CASE, with what `of_result` gives for each result.
    fn by_case(&self, expr: Expr, of_result: &dyn Fn(Expr) -> Derived) -> Option<Derived> {
        let (arms, otherwise) = expr.case_arms()?;
        let build = || {
            let (mut text, mut parts) = ("CASE".to_owned(), Vec::new());
            let mut add = |word: &str, part: Option<Expr>| {
                parts.extend(part);
                text +=
                    &part.map_or(format!(" {word} NULL"), |_| format!(" {word} ${}", parts.len()));
            };
            let result = |it: Expr| if is_null(it) { Ok(None) } else { of_result(it).map(Some) };
            if arms.iter().all(|&(_, it)| is_null(it)) && is_null(otherwise) {
                return Err("".into());
            }
            for &(condition, then) in &arms {
                add("WHEN", Some(self.of_rows(condition)?));
                add("THEN", result(then)?);
            }
            add("ELSE", result(otherwise)?);
            Ok(template(&(text + " END"), &parts))
        };
        Some(build())
    }

    /// For any other aggregate that skips a NULL, and has no second input.
    fn of_cases(&self, state: &State) -> Derived {
        let skips = [
            "min",
            "max",
            "bool_and",
            "bool_or",
            "every",
            "uniq_state",
            "uniq_exact_state",
            "quantile_state",
            "stats_state",
        ];
        let (true, &[argument]) = (skips.contains(&&*state.name), &state.arguments[..]) else {
            return Err("".into());
        };
        let of_result = |result: Expr| {
            let inner = State { name: state.name.clone(), arguments: vec![result] };
            // The least of some equal values is that value.
            let of_keys =
                || self.of_rows_strictly(result).ok().filter(|_| !state.name.ends_with("_state"));
            self.stored(&inner, &[]).or_else(of_keys).map_or_else(|| self.of_cases(&inner), Ok)
        };
        self.by_case(argument, &of_result).unwrap_or(Err("".into()))
    }

    /// NULL stands for zero.
    fn count_of(&self, expr: Expr) -> Derived {
        if let Some(stored) = self.stored_as("count", expr) {
            return Ok(stored);
        }
        if self.counts_rows(expr) {
            return Ok(self.column(self.offer.row_count));
        }
        let is_time = self.offer.time.is_some_and(|time| time.same_as(expr));
        match if is_time {
            self.of_rows(template("$1 IS NOT NULL", &[expr]))
        } else {
            self.of_rows(expr)
        } {
            Ok(is_there) if is_time => {
                return Ok(template("CASE WHEN $1 THEN $2 END", &[is_there, self.weight()]));
            }
            Ok(value) if value.constant().flatten().is_some() => return Ok(self.weight()),
            Ok(value) => return Ok(template("num_nonnulls($1) * $2", &[value, self.weight()])),
            Err(_) => {}
        }
        if let Some(counted) = self.by_case(expr, &|result| self.count_of(result)) {
            return counted;
        }
        match uncast(expr) {
            Some(inner) => self.count_of(inner),
            None if self.is_null_for_all_or_none(expr) => Ok(template(
                "num_nonnulls($1) * $2",
                &[self.sum_of(expr, NUMERICOID)?, self.weight()],
            )),
            None => Err(self.lacks_state("count", expr)),
        }
    }

    fn lacks_state(&self, name: &str, argument: Expr) -> Reason {
        let call = template(&format!("{name}($1)"), &[argument]);
        Reason::wanting(format!("it has no {}", self.offer.describe(call)), Wanted::Aggregate(call))
    }

    /// Whether a number is NULL in all the rows of a partial row, or in none.
    fn is_null_for_all_or_none(&self, expr: Expr) -> bool {
        let all = |parts: Vec<Expr>| parts.into_iter().all(|it| self.is_null_for_all_or_none(it));
        self.is_required(expr)
            || self.of_rows(expr).is_ok()
            || uncast(expr).is_some_and(|inner| all(vec![inner]))
            || expr.coalesced().pop().is_some_and(|last| constant(last).is_some())
            || arithmetic(expr).is_some_and(|(_, operands)| all(operands))
            || expr.case_arms().is_some_and(|(arms, otherwise)| {
                arms.iter().all(|&(condition, _)| self.of_rows(condition).is_ok())
                    && all(arms.into_iter().map(|arm| arm.1).chain([otherwise]).collect())
            })
    }

    /// NULL where the number is NULL in all rows.
    fn sum_of(&self, expr: Expr, kind: Oid) -> Derived {
        if let Some(stored) = self.stored_as("sum", expr) {
            return Ok(cast(stored, kind));
        }
        let is_exact = [INT8OID, NUMERICOID].contains(&kind);
        if let Some(value) =
            self.of_rows_strictly(expr).ok().filter(|_| is_exact || kind == FLOAT8OID)
        {
            return Ok(template("$1 * $2", &[cast(value, kind), self.weight()]));
        }
        if let Some(summed) = self.by_case(expr, &|result| self.sum_of(result, kind)) {
            return summed;
        }
        if let Some(inner) = uncast(expr).filter(|_| is_exact) {
            return self.sum_of(inner, kind);
        }
        if let (&[value, otherwise], true) = (&expr.coalesced()[..], is_exact || kind == FLOAT8OID)
            && let Some(otherwise) = constant(otherwise)
        {
            let (sum, filling) = (self.sum_of(value, kind)?, cast(otherwise, kind));
            if is_plain_zero(otherwise, value) {
                return Ok(template("coalesce($1, $2)", &[sum, filling]));
            }
            let missing = template("$1 - coalesce($2, 0)", &[self.weight(), self.count_of(value)?]);
            return Ok(template(
                "coalesce($1, 0) + CASE WHEN $3 > 0 THEN $2 * $3 ELSE 0 END",
                &[sum, filling, missing],
            ));
        }
        match arithmetic(expr).filter(|_| is_exact) {
            Some((operator, operands)) => {
                self.sum_of_arithmetic(expr, &operator, &operands).map(|sum| cast(sum, kind))
            }
            None => Err(self.lacks_state("sum", expr)),
        }
    }

    fn sum_of_arithmetic(&self, whole: Expr, operator: &str, operands: &[Expr]) -> Derived {
        let is_narrow =
            |it: &Expr| [INT2OID, INT4OID].contains(&uncast(*it).unwrap_or(*it).type_oid());
        if whole.type_oid() != NUMERICOID
            && !(whole.type_oid() == INT8OID && operands.iter().all(is_narrow))
        {
            let (shown, kind) = (self.offer.describe(whole), types::name(whole.type_oid()));
            return Err(format!("{shown} is of type {kind}, so only the table can tell whether it overflows in some row").into());
        }
        let sum = |operand: Expr| self.sum_of(operand, NUMERICOID);
        let &[left, right] = operands else {
            return Ok(template(&format!("{operator} $1"), &[sum(operands[0])?]));
        };
        let of_keys =
            [left, right].map(|it| self.of_rows_strictly(it).ok().map(|it| cast(it, NUMERICOID)));
        let sides = match (operator, of_keys) {
            ("*", [Some(factor), _]) if is_finite(left) => [factor, sum(right)?],
            ("*", [_, Some(factor)]) if is_finite(right) => [sum(left)?, factor],
            ("*", _) => return Err(self.lacks_state("sum", whole)),
            _ if operands.iter().all(|&it| self.is_null_for_all_or_none(it)) => {
                [sum(left)?, sum(right)?]
            }
            // A value of the keys is added once for each row that has the other.
            (_, [Some(value), _]) => {
                [template("$1 * $2", &[value, self.count_of(right)?]), sum(right)?]
            }
            (_, [_, Some(value)]) => {
                [sum(left)?, template("$1 * $2", &[value, self.count_of(left)?])]
            }
            _ => {
                let unsure = operands
                    .iter()
                    .find(|&&it| !self.is_null_for_all_or_none(it))
                    .map(|&it| self.offer.describe(it));
                return Err(format!(
                    "{} can be NULL, which leaves the whole row out of that sum",
                    unsure.unwrap_or_default()
                )
                .into());
            }
        };
        Ok(template(&format!("$1 {operator} $2"), &sides))
    }
}

/// The value of a constant that is not NULL, under any casts.
fn constant(expr: Expr) -> Option<Expr> {
    let is_plain = |node: Expr| node.constant().is_some() || builtin_call(node).is_some();
    expr.nodes()
        .into_iter()
        .all(is_plain)
        .then(|| expr.simplified())
        .filter(|it| it.constant().flatten().is_some())
}
