//! Finds the time bucket among a query's group keys.

use crate::error::{self, Error};
use crate::pg::datum::Value;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::{Query, Target};
use crate::pg::zone::{self, TimeZone};
use crate::pg::{Oid, routine, text};
use crate::time::buckets::{self, Temporal};
use crate::time::zones::{self, Zones};
use crate::time::{Grid, Length, TimeType};
use pgrx::pg_sys;
use strata_core::sql::Ident;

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
        let first =
            || query.from().into_iter().min_by_key(|item| item.is_nullable).map(|item| item.index);
        self.column
            .map(|(table, _)| table)
            .or_else(first)
            .unwrap_or_else(|| refuse("a rollup must read a table", "Name it in FROM."))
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

/// Returns the key that buckets a date or a timestamp. An integer bucket is used only if there is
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
    let candidates = |integers: bool| -> Vec<(usize, Function, TimeType)> {
        let keys = targets.iter().enumerate().filter(|(_, target)| target.is_key);
        keys.filter_map(|(output, target)| {
            let NodeKind::FuncExpr { function, .. } = target.expr.node_kind() else { return None };
            let result_type = TimeType::of(target.expr.type_oid())
                .filter(|time| time.is_integer() == integers)?;
            Some((output, bucket_function(function)?, result_type))
        })
        .collect()
    };
    let mut found = candidates(false);
    if found.is_empty() {
        found = candidates(true);
    }
    match found[..] {
        [(output, function, result_type)] => {
            Some(read(output, targets[output].expr, function, result_type))
        }
        [] => None,
        _ => refuse(
            "a rollup cannot group by more than one time bucket",
            "Group by the finest bucket, and define a second rollup on this one for the coarser.",
        ),
    }
}

fn read(output: usize, call: Expr, function: Function, result_type: TimeType) -> Bucket {
    let not_constant = || -> ! {
        refuse(
            "the width, origin, offset and time zone of a rollup's bucket must be constants",
            "Write each as a literal of the right type that is not NULL, such as timestamptz '2000-01-01 00:00Z'.",
        )
    };
    let not_a_column = || -> ! {
        refuse(
            "a rollup must bucket a time column as it is, not an expression or a cast that depends on the time zone",
            "Pass a zone as the third argument of time_bucket or date_trunc, in place of AT TIME ZONE. \
             Bucket a date with time_bucket. For any other expression, add a generated column.",
        )
    };
    // Simplifying evaluates constant calls, so refuse user-defined functions first.
    let is_trusted = |called| routine::is_builtin(called) || routine::is_ours(called);
    if !call.nodes().into_iter().flat_map(Expr::functions).all(is_trusted) {
        refuse(
            "a rollup's bucket cannot call a user-defined function",
            "Write its arguments as literals, or add a generated column.",
        );
    }
    let written = call;
    let call = written.simplified();
    let NodeKind::FuncExpr { arguments, .. } = call.node_kind() else {
        if written.columns().next().is_some() { not_constant() } else { not_a_column() }
    };
    let (table, column, time_type) = time_column(arguments[1]).unwrap_or_else(|| not_a_column());
    let constant = |index: usize| {
        arguments
            .get(index)
            .and_then(|argument| argument.constant().unwrap_or_else(|| not_constant()))
    };
    let required = |index: usize| constant(index).unwrap_or_else(|| not_constant());
    let zone = |index: usize| zones::resolve(&required(index).get::<String>());

    let (grid, width) = if function == Function::DateTrunc {
        let zone = (arguments.len() > 2).then(|| zone(2));
        truncation(&required(0).get::<String>(), result_type, zone)
    } else if result_type.is_integer() {
        let width = required(0).get();
        (buckets::integer(width, constant(2).map_or(0, Value::get)), Length::Integer(width))
    } else {
        let mut bucket = Temporal::new(result_type, required(0).get());
        for (index, argument) in arguments.iter().enumerate().skip(2) {
            match argument.type_oid() {
                pg_sys::TEXTOID => bucket.zone = Some(zone(index)),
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
            refuse(
                "a rollup cannot offset buckets of a fixed width by months",
                "Give the offset in days, or use an origin.",
            );
        }
        (bucket.grid(), Length::Interval(bucket.width))
    };
    let column = Some((table, column));
    Bucket { output, grid, width, result_type, column, time_type, call, time: arguments[1] }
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

/// Returns the table, column and type of a plain time column, looking through casts that keep its ticks.
fn time_column(expr: Expr) -> Option<(usize, i16, TimeType)> {
    match expr.node_kind() {
        NodeKind::Var { table, column } => Some((table, column, TimeType::of(expr.type_oid())?)),
        NodeKind::RelabelType(inner) => time_column(inner),
        NodeKind::FuncExpr { function, arguments } => {
            let widening = [
                pg_sys::F_INT4_INT2,
                pg_sys::F_INT8_INT2,
                pg_sys::F_INT8_INT4,
                pg_sys::F_TIMESTAMP_DATE,
            ];
            widening.contains(&function.to_u32()).then(|| time_column(arguments[0]))?
        }
        _ => None,
    }
}
