//! The current time, in the units of a rollup's time column.

use super::{as_owner_of, claims};
use crate::catalog::{self, clocks, recipe};
use crate::error::Error;
use crate::own_ddl::{ddl, hand_over};
use crate::pg::executor::Rows;
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::{Oid, datum, relation, role, snapshot, transaction};
use crate::rollup::Rollup;
use crate::time::{Length, TimeType};
use strata_time::Tick;

/// Returns `None` for integer time with no `integer_now` function, or if that returns NULL.
pub fn now(rollup: &Rollup) -> Option<Tick> {
    let time_type = rollup.definition.bucket_type;
    match () {
        _ if !rollup.definition.has_time() => Some(strata_time::NO_TIME.end),
        _ if time_type.is_integer() => now_of(rollup.bottom().definition.source(), time_type),
        _ => now_of(Oid::INVALID, time_type),
    }
}

/// As `now`, for a table. Only integer time needs one.
pub fn now_of(table: Oid, time_type: TimeType) -> Option<Tick> {
    if !time_type.is_integer() {
        return Some(time_type.at_instant(transaction::started_at()));
    }
    let clock = clocks::of(table)?;
    let query = format!("SELECT * FROM {}", relation::qualified_name(clock));
    let (rows, mut now) = (Rows::like(clock), None);
    snapshot::with_latest(|snapshot| {
        as_owner_of(clock, || rows.append(Query::of(&query, None).expanded(), None, snapshot))
    });
    rows.for_each(|row| now = row.optional::<i64>(0));
    rows.close();
    now.map(Tick::from)
}

pub fn before_now(rollup: &Rollup, length: Length) -> Tick {
    before_now_of(rollup.bottom().definition.source(), rollup.definition.bucket_type, length)
}

pub fn before_now_of(table: Oid, time_type: TimeType, length: Length) -> Tick {
    match length {
        Length::Interval(interval) => time_type.at_instant(datum::before_now(interval)),
        Length::Integer(length) => {
            let now = now_of(table, time_type).unwrap_or_else(|| Error::NoClock(table).raise());
            (now - Tick::from(length)).clamp(strata_time::FIRST, strata_time::LAST)
        }
    }
}

/// Checks that integer time has a clock, as a policy needs. It is not called, since it may still return NULL.
pub fn require(table: Oid, time_type: TimeType) {
    if time_type.is_integer() && clocks::of(table).is_none() {
        Error::NoClock(table).raise();
    }
}

/// Makes a function the `integer_now` clock of a source. `named` is the source, or a rollup on it.
pub fn set(named: Oid, function: Oid, may_replace: bool) {
    let named = catalog::successor(named).unwrap_or(named);
    let source = Rollup::of_view(named).map_or(named, |rollup| rollup.bottom().definition.source());
    role::require_owner(source);
    let owner = relation::owner(source).unwrap_or_else(role::current);
    const FUNCTION: &str =
        "SELECT format('%s.%I', pronamespace::regnamespace, proname), prorettype FROM pg_proc
        WHERE oid = $1 AND pronargs = 0 AND prokind = 'f' AND NOT proretset";
    let function = sql(FUNCTION).bind(function).first(|row| (row.get::<String>(0), row.get(1)));
    let Some((function, _)) =
        function.filter(|&(_, result)| TimeType::of(result).is_some_and(TimeType::is_integer))
    else {
        let problem =
            "an integer_now function must take no arguments and return smallint, integer or bigint";
        Error::invalid(problem, "It should return the present in the unit of the time column.")
            .raise()
    };
    if let Some(old) = clocks::of(source) {
        if !may_replace {
            Error::ClockExists(source).raise();
        }
        clocks::forget(&[old]);
    }
    let name = format!("clock_{}", catalog::fresh_id());
    let view = catalog::qualified(&name);
    ddl(&format!("CREATE VIEW {view} AS SELECT {function}()::bigint AS now"));
    hand_over(&view, owner);
    claims::record_path(catalog::table(&name));
    clocks::add(source, catalog::table(&name));
    recipe::save_for(source);
}
