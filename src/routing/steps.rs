//! Recognizes *steps*, the step functions of time in a query: buckets, casts to date, and comparisons.
//!
//! A step is monotonic between daylight-saving changes. If it has the same value at both ends of a bucket,
//! and at each change inside it, it is constant in that bucket. So is anything computed from it. What comes round
//! again, as the hour of the day does, is constant where the step that truncates to its unit is.

use super::template;
use crate::pg::columnar::Test;
use crate::pg::datum::Interval;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Clause;
use crate::pg::routine::{self, Comparison};
use crate::pg::zone::TimeZone;
use crate::scan::filters::has_columns;
use crate::time::{Grid, TimeType};
use pgrx::pg_sys::{
    DATEOID, INT2OID, INT4OID, INT8OID, INTERVALOID, NUMERICOID, TEXTOID, TIMESTAMPOID,
    TIMESTAMPTZOID,
};
use strata_time::calendar::DAY;
use strata_time::steps::{follow, unit_of_field, unit_of_format};
use strata_time::{Span, Tick};

#[derive(Clone, Copy)]
pub struct Step {
    pub expr: Expr,
    /// Whether it cuts time in two, and not into buckets.
    pub is_comparison: bool,
}

/// What a monotonic expression has done to the time. `test_points` covers one shift and two conversions.
#[derive(Clone, Copy, Default)]
struct Chain {
    conversions: u8,
    shifts: u8,
    /// Whether it was shifted by an amount that is not constant, after which no change of offset can be found.
    is_adrift: bool,
}

pub struct Finder {
    pub time: Expr,
}

fn function_name(node: Expr) -> Option<(String, Vec<Expr>)> {
    let (NodeKind::FuncExpr { arguments, .. } | NodeKind::OpExpr { arguments, .. }) =
        node.node_kind()
    else {
        return None;
    };
    let function =
        node.functions().pop().filter(|&it| routine::is_builtin(it) || routine::is_ours(it))?;
    Some((routine::name(function), arguments))
}

fn constant_text(argument: Expr) -> Option<String> {
    argument.simplified().constant()?.filter(|it| it.type_oid() == TEXTOID).map(|it| it.get())
}

/// An interval with no months, which can put a later time before an earlier one. NULL counts as zero.
fn even_interval(argument: Expr) -> Option<Interval> {
    let value =
        argument.simplified().nodes_down_to(|node| !node.is_named_argument()).pop()?.constant()?;
    Some(value.map(|it| it.get::<Interval>()).unwrap_or_default()).filter(|it| it.months == 0)
}

impl Finder {
    /// Whether it has one value for a whole scan, also when a copy of it is evaluated.
    fn is_fixed(&self, expr: Expr) -> bool {
        let varies = |(node, depth): (Expr, usize)| match node.node_kind() {
            // A range that an outer row gives may be far shorter than the planner thinks, and is scanned once for each such row.
            NodeKind::Var { .. } | NodeKind::Aggref { .. } => node.levels_up() >= depth,
            _ => match node.as_query() {
                Some(query) => query.unusual_clauses().any(|it| !matches!(it, Clause::Subquery)),
                None => depth == 0 && (node.is_placeholder() || node.returns_set()),
            },
        };
        !expr.nodes_at_any_depth().into_iter().any(varies) && !expr.is_volatile()
    }

    /// For a call of a built-in or pg_strata function in which exactly one argument varies by row,
    /// returns the function's name, the arguments, and that argument's position.
    fn call(&self, node: Expr) -> Option<(String, Vec<Expr>, usize)> {
        let (name, arguments) = function_name(node)?;
        let [at] =
            Vec::from_iter((0..arguments.len()).filter(|&at| !self.is_fixed(arguments[at])))[..]
        else {
            return None;
        };
        Some((name, arguments, at))
    }

    /// `None` unless `node` is monotonic in the time, wherever the steps that this adds to `found` are constant.
    fn follows(&self, node: Expr, found: &mut Vec<Step>) -> Option<Chain> {
        if node.same_as(self.time) {
            return Some(Chain::default());
        }
        if let NodeKind::RelabelType(inner) = node.node_kind() {
            return self.follows(inner, found);
        }
        let Some((name, arguments, at)) = self.call(node) else {
            return self.follows_adrift(node, found);
        };
        let kind = arguments[at].type_oid();
        let (conversions, shifts) = match (&*name, at, kind) {
            ("timezone", 1, TIMESTAMPTZOID | TIMESTAMPOID)
            | ("timestamp", 0, TIMESTAMPTZOID)
            | ("timestamptz", 0, DATEOID | TIMESTAMPOID) => (1, 0),
            ("timestamp", 0, DATEOID | TIMESTAMPOID)
            | ("timestamptz", 0, TIMESTAMPTZOID)
            | ("int8" | "numeric" | "float8", 0, INT2OID | INT4OID | INT8OID)
            | ("float8", 0, NUMERICOID)
            | ("numeric_div" | "float8div", 0, _) => (0, 0),
            ("extract" | "date_part", 1, _)
                if constant_text(arguments[0])?.eq_ignore_ascii_case("epoch") =>
            {
                (0, 0)
            }
            (_, 0, DATEOID | TIMESTAMPOID | TIMESTAMPTZOID) if is_shift(&name) => {
                match even_interval(arguments[1])? {
                    // Days are added to the local time.
                    by if kind == TIMESTAMPTZOID && by.days != 0 => {
                        (2, 1 + u8::from(by.microseconds != 0))
                    }
                    _ => (0, 1),
                }
            }
            _ => return None,
        };
        // A second argument is another shift: a time of day, or a precision to round to.
        (name != "timestamptz" && name != "timestamp" || arguments.len() == 1).then_some(())?;
        let before = self.follows(arguments[at], found)?;
        let chain = Chain {
            conversions: before.conversions + conversions,
            shifts: before.shifts + shifts,
            ..before
        };
        (chain.conversions <= 2 && chain.shifts <= 1 && !(chain.is_adrift && conversions > 0))
            .then_some(chain)
    }

    /// For a local time less a number of days that is itself a step, as in going back to the start of a week.
    fn follows_adrift(&self, node: Expr, found: &mut Vec<Step>) -> Option<Chain> {
        let (_, sides) = function_name(node)
            .filter(|(name, _)| is_shift(name) && name.starts_with("timestamp_"))?;
        let (_, factors, at) = self
            .call(sides[1])
            .filter(|(name, ..)| name == "interval_mul" || name == "mul_d_interval")?;
        even_interval(Some(factors[1 - at]).filter(|it| it.type_oid() == INTERVALOID)?)?;
        let mut unvisited = vec![factors[at]];
        while let Some(part) = unvisited.pop() {
            match self.steps_of(part) {
                Some(steps) => found.extend(steps),
                None if self.is_fixed(part) => {}
                None => unvisited.extend(
                    function_name(part).filter(|_| !part.is_volatile() && !part.returns_set())?.1,
                ),
            }
        }
        Some(Chain { is_adrift: true, ..self.follows(sides[0], found)? })
    }

    /// Returns steps such that `node` is constant wherever they all are. `None` if there are none, though its parts may have some.
    pub fn steps_of(&self, node: Expr) -> Option<Vec<Step>> {
        let mut found = Vec::new();
        let bucket = |expr| Step { expr, is_comparison: false };
        let truncated = |unit: &str, time| {
            bucket(template(&format!("date_trunc('{unit}', $1::timestamp)"), &[time]))
        };
        let step = match node.node_kind() {
            // A bucket of one day has one date, and so on.
            NodeKind::Var { .. } if node.same_as(self.time) => [DATEOID, INT2OID, INT4OID, INT8OID]
                .contains(&node.type_oid())
                .then(|| bucket(node))?,
            NodeKind::NullTest { argument, .. } if argument.same_as(self.time) => {
                Step { expr: node, is_comparison: true }
            }
            NodeKind::OpExpr { operator, .. } if Comparison::of(operator).is_some() => {
                let ((_, sides, at), comparison) = (self.call(node)?, Comparison::of(operator)?);
                (![Comparison::Equal, Comparison::Different].contains(&comparison)).then_some(())?;
                let chain = match self.call(sides[at]) {
                    // A time of day rises within each hour, and no wider bucket is likely to be on one side of it.
                    Some((name, arguments, 0))
                        if name == "time"
                            && [TIMESTAMPOID, TIMESTAMPTZOID]
                                .contains(&arguments[0].type_oid()) =>
                    {
                        found.push(truncated("hour", arguments[0]));
                        self.follows(arguments[0], &mut found)?
                    }
                    _ => self.follows(sides[at], &mut found)?,
                };
                (!chain.is_adrift || sides[1 - at].type_oid() != TIMESTAMPTZOID)
                    .then_some(Step { expr: node, is_comparison: true })?
            }
            _ => {
                let (name, arguments, at) = self.call(node)?;
                let (time, chain) = (arguments[at], self.follows(arguments[at], &mut found)?);
                let is_even = |argument: &Expr| {
                    argument.type_oid() != INTERVALOID || even_interval(*argument).is_some()
                };
                let is_temporal =
                    [DATEOID, TIMESTAMPOID, TIMESTAMPTZOID].contains(&time.type_oid());
                match (&*name, at) {
                    ("time_bucket", 1)
                        if arguments[2..].iter().all(is_even) && !chain.is_adrift =>
                    {
                        bucket(node)
                    }
                    ("date_bin" | "date_trunc", 1) | ("date" | "floor", 0) => bucket(node),
                    ("int8div" | "int4div" | "int84div" | "int48div", 0) => bucket(node),
                    ("extract" | "date_part", 1) if is_temporal => {
                        truncated(unit_of_field(&constant_text(arguments[0])?)?, time)
                    }
                    ("to_char", 0) if is_temporal => {
                        truncated(unit_of_format(&constant_text(arguments[1])?)?, time)
                    }
                    _ => return None,
                }
            }
        };
        found.push(step);
        Some(found)
    }
}

fn is_shift(function: &str) -> bool {
    function.ends_with("_pl_interval") || function.ends_with("_mi_interval")
}

/// Whether the step's fixed arguments can be evaluated up front: constants, parameters or time arithmetic.
pub fn has_safe_arguments(step: Expr) -> bool {
    let is_temporal = |node: &Expr| {
        [DATEOID, INTERVALOID, TIMESTAMPOID, TIMESTAMPTZOID].contains(&node.type_oid())
    };
    let is_safe = |node: Expr| match node.node_kind() {
        NodeKind::Const(_)
        | NodeKind::Param(_)
        | NodeKind::RelabelType(_)
        | NodeKind::SqlValueFunction => true,
        NodeKind::FuncExpr { arguments, .. } | NodeKind::OpExpr { arguments, .. } => {
            let is_bucket = function_name(node)
                .is_some_and(|(name, _)| name == "date_trunc" || name == "timezone");
            node.functions().into_iter().all(routine::is_builtin)
                && arguments
                    .iter()
                    .chain([&node])
                    .all(|it| is_temporal(it) || is_bucket && it.constant().is_some())
        }
        _ => node.is_named_argument(),
    };
    let is_fixed = |node: Expr| !has_columns(node);
    let arguments = step.nodes_down_to(is_fixed).into_iter().filter(|&node| is_fixed(node));
    arguments.flat_map(|argument| argument.simplified().nodes()).all(is_safe)
}

/// Whether the next few boundaries of a step after `from` fall between buckets. True if it has an argument that is not known yet.
pub fn nests(step: Expr, grid: &Grid, time_type: TimeType, from: Tick) -> bool {
    let is_unknown =
        |node: Expr| matches!(node.node_kind(), NodeKind::Param(_)) || node.sublink().is_some();
    if step.nodes().into_iter().any(is_unknown) || !has_columns(step) {
        return true;
    }
    let (test, ordinary) = (Test::new(step), ordinary_times(time_type));
    let end =
        if time_type.is_integer() { ordinary.end } else { ordinary.end.min(from + 50 * 366 * DAY) };
    follow(grid, from.min(end)..end, |time| test.image(time_type.value(time)))
}

/// Times so far from the ends of their type that no usual step overflows.
pub fn ordinary_times(time_type: TimeType) -> Span {
    let Span { start, end } = time_type.range();
    if time_type.is_integer() { start / 2..end / 2 } else { -1_900 * 365 * DAY..7_000 * 365 * DAY }
}

/// Returns the time zones that the bound `steps` may depend on, and how far they shift the time. An unknown zone is
/// skipped, as its step fails anyway.
pub fn zones_and_shifts(steps: &[Expr]) -> (Vec<TimeZone>, Vec<Tick>) {
    let nodes = Vec::from_iter(steps.iter().flat_map(|step| step.nodes()));
    let is_temporal = nodes.iter().any(|node| {
        node.is_value() && [DATEOID, TIMESTAMPOID, TIMESTAMPTZOID].contains(&node.type_oid())
    });
    let (mut zones, mut shifts) =
        (Vec::from_iter(is_temporal.then(TimeZone::of_session)), Vec::new());
    for (name, arguments) in nodes.into_iter().filter_map(function_name) {
        let constant =
            |at: usize, kind| arguments.get(at)?.constant()?.filter(|it| it.type_oid() == kind);
        let zone = match &*name {
            "timezone" => constant(0, TEXTOID),
            "time_bucket" | "date_trunc" => constant(2, TEXTOID),
            _ => None,
        };
        zones.extend(zone.and_then(|zone| TimeZone::find(&zone.get::<String>())));
        let shift = constant(1, INTERVALOID)
            .filter(|_| is_shift(&name))
            .map(|it| it.get::<Interval>().elapsed());
        shifts.extend(shift.map(|it| if name.contains("_mi_") { -it } else { it }));
    }
    (zones, shifts)
}
