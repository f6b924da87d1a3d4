//! Finds the time bucket among a query's group keys.

use crate::error::{self, Error};
use crate::pg::datum::{Interval, Value};
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::{Query, Target};
use crate::pg::zone::{self, TimeZone};
use crate::pg::{Oid, routine, text};
use crate::time::buckets::{self, Temporal};
use crate::time::zones::{self, Zones};
use crate::time::{Grid, Length, TimeType};
use pgrx::pg_sys;
use strata_core::sql::Ident;
use strata_time::Tick;
use strata_time::calendar::SECOND;
use strata_time::epoch::Epoch;

/// The constant key that a query with no time bucket gets, which puts all its rows in one bucket.
pub const NO_TIME: &str = "strata_internal.no_time()";

pub struct Bucket {
    pub output: usize,
    pub grid: Grid,
    pub width: Length,
    pub result_type: TimeType,
    /// The table and the number of the time column. `None` for a rollup with no time.
    pub column: Option<(usize, i16)>,
    pub time_type: TimeType,
    /// The bucket call, with its arguments in positional order. `time` is the argument that has the time column.
    call: Expr,
    pub time: Expr,
}

impl Bucket {
    /// The range table index of the source: the table of the time column, or else the first that no outer join can leave out.
    pub fn source_in(&self, query: Query) -> usize {
        let first = || {
            query.relations().into_iter().min_by_key(|item| item.is_nullable).map(|item| item.index)
        };
        self.column
            .map(|(table, _)| table)
            .or_else(first)
            .unwrap_or_else(|| refuse("a rollup must read a table", "Name it in FROM."))
    }

    /// The arguments after the width and the time that are not NULL: a zone, an origin or an offset.
    pub fn options(&self) -> Vec<Expr> {
        self.call
            .children()
            .into_iter()
            .skip(2)
            .filter(|it| it.constant().flatten().is_some())
            .collect()
    }

    /// Returns the call with its time argument replaced by column 1 of range table entry 1.
    pub fn of_column(&self) -> Expr {
        self.call.rewrite(|node| node.same_as(self.time).then(|| node.as_column(1, 1)))
    }

    /// Returns a call of `time_bucket`, in `schema`, with another width. Unless `zone` is given, it
    /// keeps this bucket's zone, origin and offset.
    pub fn resized(&self, width: Length, zone: Option<&str>, schema: &Ident) -> Expr {
        let NodeKind::FuncExpr { arguments, .. } = self.call.node_kind() else {
            panic!("a bucket is a call")
        };
        let is_given = |(_, argument): &(usize, &Expr)| argument.constant().flatten().is_some();
        let kept = arguments.iter().enumerate().skip(2).filter(is_given).map(|(at, argument)| {
            let name = match argument.type_oid() {
                pg_sys::TEXTOID => "timezone",
                pg_sys::INTERVALOID => "\"offset\"",
                _ if self.result_type.is_integer() => "\"offset\"",
                _ => "origin",
            };
            format!(", {name} => ${}", at + 1)
        });
        let rest: String = match zone {
            None => kept.collect(),
            Some(zone) if self.result_type == TimeType::Timestamptz => {
                format!(", timezone => {}", text::literal(zone))
            }
            Some(_) => Error::invalid(
                "only buckets of timestamptz can have a time zone",
                "Leave the zone out.",
            )
            .raise(),
        };
        let unit =
            if self.result_type.is_integer() { self.result_type.sql_name() } else { "interval" };
        let width = text::literal(&width.spelling());
        let call =
            Expr::template(&format!("{schema}.time_bucket({width}::{unit}, $2{rest})"), &arguments);
        if zone.is_some() {
            Zones::of(&[call]).require_one_meaning();
        }
        call
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Function {
    TimeBucket,
    DateBin,
    DateTrunc,
}

fn bucket_function(function: Oid) -> Option<Function> {
    match &*routine::name(function) {
        "time_bucket" if routine::is_ours(function) => Some(Function::TimeBucket),
        "date_bin" if routine::is_builtin(function) => Some(Function::DateBin),
        "date_trunc" if routine::is_builtin(function) => Some(Function::DateTrunc),
        _ => None,
    }
}

fn is_no_time(key: Expr) -> bool {
    let NodeKind::FuncExpr { function, .. } = key.node_kind() else { return false };
    routine::is_ours(function) && routine::name(function) == "no_time"
}

fn refuse(construct: impl Into<String>, instead: &str) -> ! {
    Error::unsupported(construct, instead).raise()
}

/// The bucket of a query that has been through `forms::completed`.
pub fn find(targets: &[Target]) -> Bucket {
    search(targets).unwrap_or_else(|| error::internals_altered())
}

/// Returns the first key that buckets a date or a timestamp column. An integer bucket is used only if there is
/// no such key, so that a histogram bin can be a key beside the time.
pub fn search(targets: &[Target]) -> Option<Bucket> {
    if let Some(output) = targets.iter().position(|key| key.is_key && is_no_time(key.expr)) {
        let (call, result_type) = (targets[output].expr, TimeType::BigInt);
        let (grid, width) = (buckets::integer(1, 0), Length::Integer(1));
        return Some(Bucket {
            output,
            grid,
            width,
            result_type,
            column: None,
            time_type: result_type,
            call,
            time: call,
        });
    }
    let first = |integers: bool| {
        let is_fit = |key: &Target| {
            key.is_key
                && TimeType::of(key.expr.type_oid()).is_some_and(|it| it.is_integer() == integers)
        };
        let mut keys = targets.iter().enumerate().filter(|(_, key)| is_fit(key));
        keys.find_map(|(output, key)| Some(Bucket { output, ..of_call(key.expr)? }))
    };
    first(false).or_else(|| first(true))
}

/// Whether the node is a call of `time_bucket`, `date_bin` or `date_trunc`, of whatever.
pub fn is_call(node: Expr) -> bool {
    matches!(node.node_kind(), NodeKind::FuncExpr { function, .. } if bucket_function(function).is_some())
}

/// `None` unless `call` buckets a column as it is, and its other arguments are constants.
pub fn of_call(call: Expr) -> Option<Bucket> {
    let NodeKind::FuncExpr { function, .. } = call.node_kind() else { return None };
    let (function, result_type) = (bucket_function(function)?, TimeType::of(call.type_oid())?);
    // Simplifying evaluates constant calls, which must not be the user's.
    let is_trusted = |called| routine::is_builtin(called) || routine::is_ours(called);
    let nodes = call.nodes();
    if !nodes.iter().flat_map(|node| node.functions()).all(is_trusted)
        || nodes.iter().any(|node| node.sublink().is_some())
    {
        return None;
    }
    let call = call.simplified();
    let NodeKind::FuncExpr { arguments, .. } = call.node_kind() else { return None };
    let (table, column, time_type) = time_column(*arguments.get(1)?)?;
    if arguments
        .iter()
        .enumerate()
        .any(|(index, argument)| index != 1 && argument.constant().is_none())
    {
        return None;
    }
    let constant = |index: usize| arguments.get(index)?.constant()?;
    let zone = |index: usize| Some(zones::resolve(&constant(index)?.get::<String>()));
    let (grid, width) = if function == Function::DateTrunc {
        truncation(&constant(0)?.get::<String>(), result_type, zone(2))
    } else if result_type.is_integer() {
        let width = constant(0)?.get();
        (buckets::integer(width, constant(2).map_or(0, Value::get)), Length::Integer(width))
    } else {
        let mut bucket = Temporal::new(result_type, constant(0)?.get());
        for (index, argument) in arguments.iter().enumerate().skip(2) {
            match argument.type_oid() {
                pg_sys::TEXTOID => bucket.zone = Some(zone(index)?),
                pg_sys::INTERVALOID => {
                    bucket.offset = constant(index).map(Value::get).unwrap_or_default()
                }
                _ => bucket.origin = constant(index).map(|origin| result_type.tick(origin.word())),
            }
        }
        if function == Function::DateBin && bucket.width.months != 0 {
            refuse("date_bin cannot make buckets of months", "Use time_bucket or date_trunc.");
        }
        if bucket.uneven_months() != 0 {
            return None;
        }
        (bucket.grid(), Length::Interval(bucket.width))
    };
    // A count has a tick in the right second, and `to_timestamp` of a huge one is exact only on whole minutes.
    let is_on_minutes = |length: Tick| length % (60 * SECOND) == 0;
    let is_shifted = |argument: &Expr| match argument.constant().flatten() {
        Some(offset) if offset.type_oid() == pg_sys::INTERVALOID => {
            !is_on_minutes(offset.get::<Interval>().elapsed())
        }
        Some(origin) if origin.type_oid() == pg_sys::TIMESTAMPTZOID => {
            !is_on_minutes(origin.word().into())
        }
        _ => false,
    };
    let is_uneven = matches!(width, Length::Interval(width) if !is_on_minutes(width.elapsed()));
    if matches!(time_type, TimeType::Count { .. })
        && (is_uneven || arguments.iter().any(is_shifted))
    {
        return None;
    }
    let column = Some((table, column));
    Some(Bucket {
        output: 0,
        grid,
        width,
        result_type,
        column,
        time_type,
        call,
        time: arguments[1],
    })
}

fn truncation(unit: &str, result_type: TimeType, zone: Option<TimeZone>) -> (Grid, Length) {
    let (step, width) =
        zone::decode_unit(unit).and_then(buckets::truncation_step).unwrap_or_else(|| {
            Error::invalid(
                format!("date_trunc has no unit \"{unit}\""),
                "Use a unit such as 'hour', 'day' or 'month'.",
            )
            .raise()
        });
    let grid = match zone {
        Some(zone) => Grid::truncating(step, zone),
        None if result_type == TimeType::Timestamp => Grid::temporal(step, None, 0),
        None => refuse(
            "date_trunc on timestamptz with no time zone depends on the session's time zone",
            &format!(
                "Name the zone, as in date_trunc('{unit}', time_column, 'UTC'), or use time_bucket."
            ),
        ),
    };
    (grid, Length::parse(width, result_type))
}

/// Returns the table, column and type of a time column, looking through casts that keep its ticks, and through what decodes it.
pub fn time_column(expr: Expr) -> Option<(usize, i16, TimeType)> {
    match expr.node_kind() {
        NodeKind::Var { table, column } => Some((table, column, TimeType::of(expr.type_oid())?)),
        NodeKind::RelabelType(inner) => time_column(inner),
        NodeKind::FuncExpr { function, arguments } => match function.to_u32() {
            pg_sys::F_INT4_INT2
            | pg_sys::F_INT8_INT2
            | pg_sys::F_INT8_INT4
            | pg_sys::F_TIMESTAMP_DATE => time_column(arguments[0]),
            pg_sys::F_TO_TIMESTAMP_FLOAT8 => counted_column(arguments[0]),
            _ if routine::is_ours(function) && routine::name(function) == "timed_uuid_time" => {
                let NodeKind::FuncExpr { function, arguments } = arguments[0].node_kind() else {
                    return None;
                };
                let (table, column) = (routine::is_ours(function)
                    && routine::name(function) == "timed_uuid_send")
                    .then(|| arguments[0].column())??;
                Some((table, column, TimeType::Uuid))
            }
            _ => None,
        },
        _ => None,
    }
}

/// Looks through casts from an integer to a wider type, and from `numeric` to `float8`.
pub fn unwidened(mut number: Expr) -> Expr {
    use pg_sys::{
        F_FLOAT8_INT4, F_FLOAT8_INT8, F_FLOAT8_NUMERIC, F_INT8_INT4, F_NUMERIC_INT4, F_NUMERIC_INT8,
    };
    const CASTS: [u32; 6] = [
        F_INT8_INT4,
        F_NUMERIC_INT4,
        F_NUMERIC_INT8,
        F_FLOAT8_INT4,
        F_FLOAT8_INT8,
        F_FLOAT8_NUMERIC,
    ];
    while let NodeKind::FuncExpr { function, arguments } = number.node_kind()
        && CASTS.contains(&function.to_u32())
    {
        number = arguments[0];
    }
    number
}

/// For the argument of `to_timestamp`: an integer column of seconds, or one of a finer unit that is divided by a constant.
fn counted_column(seconds: Expr) -> Option<(usize, i16, TimeType)> {
    let seconds = unwidened(seconds);
    let (count, epoch) = match seconds.node_kind() {
        NodeKind::OpExpr { operator, arguments }
            if routine::is_builtin(operator) && routine::operator_name(operator) == "/" =>
        {
            let truncates = TimeType::of(seconds.type_oid()).is_some();
            let divisor: f64 = unwidened(arguments[1]).constant()??.print().parse().ok()?;
            // Below a millisecond, a float can round a time into the next second.
            let units: &[i64] =
                if truncates { &[1_000, 1_000_000, 1_000_000_000] } else { &[1_000] };
            (
                unwidened(arguments[0]),
                Epoch {
                    per_second: *units.iter().find(|&&unit| unit as f64 == divisor)?,
                    truncates,
                },
            )
        }
        _ => (seconds, Epoch { per_second: 1, truncates: false }),
    };
    let ((table, column), kind) = count.column().zip(TimeType::of(count.type_oid()))?;
    [TimeType::Integer, TimeType::BigInt].contains(&kind).then_some((
        table,
        column,
        TimeType::Count { epoch, is_bigint: kind == TimeType::BigInt },
    ))
}
