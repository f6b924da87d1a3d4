//! Moving windows, such as `t > now() - interval '2 days'`.
//!
//! The inner rollup has all times. A read takes from it the buckets that lie wholly in the window, and computes those at
//! its edges from the table.

use super::tree::{Tree, all, is_immutable};
use crate::analyze::bucket::{self, Bucket};
use crate::analyze::check::refuse;
use crate::pg::datum::Interval;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::routine::{self, Comparison};
use crate::pg::{Oid, relation};
use crate::time::{Length, TimeType};
use pgrx::pg_sys::{INTERVALOID, TEXTOID};
use strata_core::sql::Predicate;
use strata_time::Tick;
use strata_time::calendar::{DAY, SECOND};

const HOUR: Tick = 3_600 * SECOND;

/// `time comparison limit`, where the limit can change while no row of the table does.
#[derive(Clone, Copy)]
pub struct Bound {
    pub time: Expr,
    comparison: Comparison,
    limit: Expr,
}

pub fn is_timestamp(expr: Expr) -> bool {
    expr.is_value()
        && matches!(
            TimeType::of(expr.type_oid()),
            Some(TimeType::Timestamp | TimeType::Timestamptz)
        )
}

/// The first of `keys` that is a bucket of `time`, or of the times that it counts, with its position.
pub fn bucket_of(time: Expr, keys: &[Expr]) -> Option<(usize, Bucket)> {
    let (table, column, kind) = bucket::time_column(time)?;
    let is_of_it = |it: &Bucket| {
        it.column == Some((table, column)) && (it.time_type == kind || kind.is_integer())
    };
    keys.iter()
        .enumerate()
        .find_map(|(at, &key)| Some((at, bucket::of_call(key).filter(is_of_it)?)))
}

impl Bound {
    /// A date or an integer is bounded only if it has a bucket among `keys`.
    pub fn of(tree: &Tree, conjunct: Expr, keys: &[Expr]) -> Option<Self> {
        let NodeKind::OpExpr { operator, arguments } = conjunct.node_kind() else { return None };
        let comparison = Comparison::of(operator).filter(|it| {
            routine::is_builtin(operator)
                && ![Comparison::Equal, Comparison::Different].contains(it)
        })?;
        let [left, right] = arguments.try_into().ok()?;
        let sides = [
            (bucket::unwidened(left), comparison, right),
            (bucket::unwidened(right), comparison.commuted(), left),
        ];
        let (time, comparison, limit) = sides.into_iter().find(|&(time, _, limit)| {
            bucket::time_column(time).is_some() && tree.columns(limit).is_empty()
        })?;
        (!is_immutable(conjunct) && (is_timestamp(time) || bucket_of(time, keys).is_some()))
            .then_some(Self { time, comparison, limit })
    }

    fn operator(self) -> &'static str {
        match self.comparison {
            Comparison::Less => "<",
            Comparison::AtMost => "<=",
            Comparison::Greater => ">",
            _ => ">=",
        }
    }

    fn is_lower(self) -> bool {
        [Comparison::Greater, Comparison::AtLeast].contains(&self.comparison)
    }
}

/// A bucket for a window whose query has none: wide enough that a read merges few, and narrow enough that its edges have few rows.
pub fn default_bucket(bounds: &[Bound]) -> Expr {
    let constants = bounds.iter().flat_map(|it| it.limit.nodes()).filter_map(|it| it.constant()?);
    let lengths = constants
        .filter(|it| it.type_oid() == INTERVALOID)
        .map(|it| Length::Interval(it.get::<Interval>()).ticks().abs());
    let width = match lengths.max().unwrap_or(DAY) {
        length if length <= 6 * HOUR => "1 minute",
        length if length <= 14 * DAY => "1 hour",
        _ => "1 day",
    };
    Expr::template(
        &format!("{}.time_bucket(interval '{width}', $1)", crate::catalog::extension_schema()),
        &[bounds[0].time],
    )
}

/// The edges of a window are read from its tables with the rights of the rollup's owner, and so under no reader's policies.
pub fn require_no_row_security(table: Oid) {
    if relation::has_row_security(table) {
        refuse(
            format!(
                "a moving window on \"{}\", which has row-level security",
                relation::name(table)
            ),
            "Leave the condition out, and apply it to the buckets when you read the rollup.",
        );
    }
}

/// The conditions of a window, as SQL.
pub struct Window<'a> {
    bounds: &'a [Bound],
    limits: Vec<String>,
    is_integer: bool,
    /// The units in a second, if the column counts from 1970.
    per_second: Option<i64>,
    /// No row is this far after the start of its bucket.
    reach: Tick,
    /// Nor this far before it, as a row can be around a change of the clocks.
    margin: Tick,
}

impl<'a> Window<'a> {
    pub fn of(bounds: &'a [Bound], bucket: &Bucket, limit: impl Fn(Expr) -> String) -> Self {
        let is_zoned = bucket.options().iter().any(|it| it.type_oid() == TEXTOID);
        let per_second = match bucket.time_type {
            TimeType::Count { epoch, .. } => Some(epoch.per_second),
            _ => None,
        };
        let is_converted =
            |it: &Bound| per_second.is_none() && it.time.type_oid() != it.limit.type_oid();
        let width = match bucket.width {
            Length::Integer(width) => width.into(),
            Length::Interval(width) => Tick::from(width.months) * 31 * DAY + width.elapsed(),
        };
        let is_integer = bucket.result_type.is_integer();
        let is_shifted = !is_integer && (is_zoned || bounds.iter().any(is_converted));
        // An instant keeps its order in any zone, so only a local time or a zoned bucket needs the margin.
        let margin = if is_shifted && (is_zoned || bucket.time_type == TimeType::Timestamp) {
            3 * HOUR
        } else {
            per_second.map_or(0, |_| 2 * SECOND)
        };
        let slack = match is_shifted {
            false => 0,
            true if width >= DAY => DAY,
            true => 3 * HOUR,
        };
        Self {
            bounds,
            limits: bounds.iter().map(|it| limit(it.limit)).collect(),
            is_integer,
            per_second,
            reach: width + slack,
            margin,
        }
    }

    /// A limit as a time like the bucket's, moved by some ticks.
    fn moved(&self, bound: Bound, limit: &str, by: Tick) -> String {
        let limit = match self.per_second {
            Some(per_second) if !is_timestamp(bound.time) => {
                format!("to_timestamp(({limit})::float8 / {per_second})")
            }
            Some(_) => format!("({limit})::timestamptz"),
            None => format!("({limit})"),
        };
        match (by, self.is_integer) {
            (0, _) => limit,
            (_, true) => format!("({limit} + '{by}'::bigint)"),
            (_, false) => format!("({limit} + interval '{by} microseconds')"),
        }
    }

    fn each(&self, condition: impl Fn(Bound, &str) -> String) -> Vec<String> {
        self.bounds
            .iter()
            .zip(&self.limits)
            .map(|(&bound, limit)| condition(bound, limit))
            .collect()
    }

    /// Holds for a bucket only if all its rows are in the window.
    pub fn covers(&self, bucket: &str) -> String {
        all(self.each(|bound, limit| {
            let by = if bound.is_lower() { self.margin } else { -self.reach - self.margin };
            format!("{bucket} {} {}", bound.operator(), self.moved(bound, limit, by))
        }))
    }

    /// Selects the other rows of the window. The last condition follows from the others, and lets an index find them.
    pub fn edges(&self, time: &str, column: &str, bucket: &str) -> Vec<String> {
        let far = 2 * (self.reach + self.margin) + 1;
        // An index on an integer cannot be searched by a fraction.
        let between = |ends: [String; 2]| {
            let [start, end] = ends.map(|it| {
                format!("least(greatest({it}, -9223372036854774784), 9223372036854774784)::bigint")
            });
            format!("{column} BETWEEN {start} AND {end}")
        };
        let near = self.each(|bound, limit| {
            let [start, end] = [-far, far].map(|by| self.moved(bound, limit, by));
            match (self.per_second, bound.is_lower()) {
                (Some(unit), _) => {
                    between([start, end].map(|it| format!("extract(epoch FROM {it}) * {unit}")))
                }
                _ if self.is_integer => between([start, end]),
                (_, true) => format!(
                    "{column} <= {}",
                    self.moved(bound, limit, self.reach + 2 * self.margin)
                ),
                (_, false) => format!("{column} >= {start}"),
            }
        });
        let inside = self.each(|bound, limit| format!("{time} {} ({limit})", bound.operator()));
        [inside, vec![format!("NOT ({})", self.covers(bucket)), Predicate::any(near).to_string()]]
            .concat()
    }
}
