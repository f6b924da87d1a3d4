//! Finds the time bucket behind a key such as `(t AT TIME ZONE 'UTC')::date`, so that the rollup can have a time axis.

use crate::analyze::bucket;
use crate::catalog;
use crate::pg::datum::Interval;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::{role, routine};
use crate::time::{Length, TimeType};
use pgrx::pg_sys::{INTERVALOID, TEXTOID};
use strata_time::Tick;
use strata_time::calendar::DAY;

/// A key that has one value for each bucket, and another for each other bucket.
pub struct Hidden {
    pub position: usize,
    pub bucket: Expr,
    /// The key, computed from the bucket.
    pub key: Expr,
}

/// What is known of the values that an expression has for different buckets.
struct Spacing {
    /// They are at least this far apart.
    gap: Tick,
    /// The zone in which that holds exactly.
    zone: Option<String>,
}

/// `None` if a key is a bucket already.
pub fn hidden_in(keys: &[Expr]) -> Option<Hidden> {
    if keys.iter().any(|&key| bucket::of_call(key).is_some()) {
        return None;
    }
    keys.iter().enumerate().find_map(|(position, &key)| {
        let (bucket, key, _) =
            (key.columns().count() == 1 && key.depth() < 16).then(|| behind(key))??;
        Some(Hidden { position, bucket, key })
    })
}

fn call(node: Expr) -> Option<(String, Vec<Expr>)> {
    let (NodeKind::FuncExpr { arguments, .. } | NodeKind::OpExpr { arguments, .. }) =
        node.node_kind()
    else {
        return None;
    };
    let function =
        node.functions().pop().filter(|&it| routine::is_builtin(it) || routine::is_ours(it))?;
    Some((routine::name(function), arguments))
}

fn text_of(constant: Expr) -> Option<String> {
    constant.constant()?.filter(|it| it.type_oid() == TEXTOID).map(|it| it.print())
}

fn is_utc(zone: &str) -> bool {
    ["UTC", "Etc/UTC", "GMT"].iter().any(|name| name.eq_ignore_ascii_case(zone))
}

fn shortest(width: Length) -> Tick {
    match width {
        Length::Interval(width) => Tick::from(width.months) * 28 * DAY + width.elapsed(),
        Length::Integer(width) => width.into(),
    }
}

/// Returns the bucket, `node` as a function of it, and the spacing of that function's values.
fn behind(node: Expr) -> Option<(Expr, Expr, Spacing)> {
    if let Some(found) = bucket::of_call(node) {
        let zone = match found.options()[..] {
            [only] => text_of(only),
            _ => None,
        };
        let is_zoned = found.options().iter().any(|it| it.type_oid() == TEXTOID)
            && !zone.as_deref().is_some_and(is_utc);
        let gap = shortest(found.width) - if is_zoned && zone.is_none() { DAY } else { 0 };
        return Some((node, node, Spacing { gap, zone: zone.filter(|_| is_zoned) }));
    }
    let (name, arguments) = call(node)?;
    let time = *arguments.iter().find(|it| it.columns().next().is_some())?;
    let replaced = |with: Expr| node.rewrite(|it| it.same_as(time).then_some(with));
    if let Some((bucket, local, spacing)) = of_local_time(&name, &arguments, time) {
        return Some((bucket, replaced(local), spacing));
    }
    let (bucket, inner, Spacing { gap, zone }) = behind(time)?;
    let other = arguments.iter().find(|it| !it.is(time)).map(|it| it.constant().flatten());
    let interval =
        other.flatten().filter(|it| it.type_oid() == INTERVALOID).map(|it| it.get::<Interval>());
    // Away from its own zone, a bucket can be up to a day shorter.
    let elsewhere = gap - if zone.is_some() { DAY } else { 0 };
    let gap = match &*name {
        "timezone" => match text_of(arguments[0])? {
            to if Some(&to) == zone.as_ref()
                && gap >= DAY
                && TimeType::of(time.type_oid()) == Some(TimeType::Timestamptz) =>
            {
                gap
            }
            to if is_utc(&to) => elsewhere,
            _ => elsewhere - DAY,
        },
        "date" if TimeType::of(time.type_oid()) == Some(TimeType::Timestamp) && gap >= DAY => DAY,
        "timestamp" if TimeType::of(time.type_oid()) == Some(TimeType::Date) => gap,
        "timestamp_pl_interval"
        | "timestamp_mi_interval"
        | "date_pl_interval"
        | "date_mi_interval"
            if interval?.months == 0 =>
        {
            gap
        }
        "timestamptz_pl_interval" | "timestamptz_mi_interval"
            if interval?.months == 0 && interval?.days == 0 =>
        {
            elsewhere
        }
        "date_pli" | "date_mii" | "int4pl" | "int4mi" | "int8pl" | "int8mi" | "int84pl"
        | "int84mi"
            if other?.is_some() =>
        {
            gap
        }
        "extract" if text_of(arguments[0])?.eq_ignore_ascii_case("epoch") => 1,
        _ => return None,
    };
    (gap > 0).then(|| (bucket, replaced(inner), Spacing { gap, zone: None }))
}

/// For the date or a bucket of `local`, which is a `timestamp` column or `column AT TIME ZONE zone`. Returns the bucket
/// of the column, and `local` computed from that.
fn of_local_time(name: &str, arguments: &[Expr], local: Expr) -> Option<(Expr, Expr, Spacing)> {
    let (zone, column) = match call(local) {
        Some((name, arguments)) if name == "timezone" => (Some(arguments[0]), *arguments.get(1)?),
        _ => (None, local),
    };
    let wanted = if zone.is_some() { TimeType::Timestamptz } else { TimeType::Timestamp };
    if bucket::time_column(column).is_none() || TimeType::of(column.type_oid()) != Some(wanted) {
        return None;
    }
    let zone_name = zone.map_or(Some(None), |it| text_of(it).map(Some))?;
    let function = match (name, arguments.len()) {
        ("date", 1) => "@.time_bucket(interval '1 day', $1#)",
        ("time_bucket", 2) if arguments[1].is(local) => "@.time_bucket($2, $1#)",
        ("date_trunc", 2) if arguments[1].is(local) => "date_trunc($2, $1#)",
        _ => return None,
    };
    let text = function
        .replace('#', if zone.is_some() { ", $3" } else { "" })
        .replace('@', &catalog::extension_schema().to_string());
    let bucket = role::with_fixed_path(|| {
        Expr::template(&text, &[column, arguments[0], zone.unwrap_or(column)])
    });
    let gap = shortest(bucket::of_call(bucket)?.width);
    // A shorter bucket can start in an hour that the zone skips or repeats.
    (gap >= DAY && gap % DAY == 0 || zone_name.as_deref().is_none_or(is_utc)).then(|| {
        (
            bucket,
            local.rewrite(|it| it.same_as(column).then_some(bucket)),
            Spacing { gap, zone: None },
        )
    })
}
