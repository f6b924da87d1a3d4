//! The present, in the terms of a rollup's time column.

use super::{Length, TimeType};
use crate::catalog::{self, Rollup, SCHEMA};
use crate::code::path;
use crate::define::{ddl, dependencies, hand_over};
use crate::error::Error;
use crate::merge::as_owner_of;
use crate::pg::call::{Call, sql_function};
use crate::pg::executor::Rows;
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::{Oid, datum, relation, role, snapshot, transaction};
use strata_time::Tick;

sql_function!(strata_set_integer_now_func, set_integer_now_func);

/// An integer clock is a view that calls the user's function, so renames and drops follow it.
fn clock_of(source: Oid) -> Option<Oid> {
    sql("SELECT view FROM strata_internal.integer_clock WHERE source = $1").bind(source).value()
}

/// `None` for integer time with no clock.
pub fn now(rollup: &Rollup) -> Option<Tick> {
    let time_type = rollup.definition.bucket_type;
    if !time_type.is_integer() {
        return Some(time_type.at_instant(transaction::started_at()));
    }
    let clock = clock_of(rollup.bottom().definition.source())?;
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
    match length {
        Length::Interval(interval) => {
            rollup.definition.bucket_type.at_instant(datum::before_now(interval))
        }
        Length::Integer(length) => {
            let now = now(rollup)
                .unwrap_or_else(|| Error::NoClock(rollup.bottom().definition.source()).raise());
            (now - Tick::from(length)).clamp(strata_time::FIRST, strata_time::LAST)
        }
    }
}

/// For a policy. It does not call the clock, which may have nothing to say yet.
pub fn require(rollup: &Rollup) {
    let source = rollup.bottom().definition.source();
    if rollup.definition.bucket_type.is_integer() && clock_of(source).is_none() {
        Error::NoClock(source).raise();
    }
}

fn set_integer_now_func(call: &Call) {
    let named: Oid = call.required(0, "the source");
    let source = Rollup::of_view(named).map_or(named, |rollup| rollup.bottom().definition.source());
    let owner = relation::owner(source)
        .filter(|&owner| role::has_rights_of(owner))
        .unwrap_or_else(|| Error::NotOwner(source).raise());
    const FUNCTION: &str =
        "SELECT format('%s.%I', pronamespace::regnamespace, proname), prorettype FROM pg_proc
        WHERE oid = $1 AND pronargs = 0 AND prokind = 'f' AND NOT proretset";
    let function = sql(FUNCTION)
        .bind(call.required::<Oid>(1, "integer_now_func"))
        .first(|row| (row.get::<String>(0), row.get(1)));
    let Some((function, _)) =
        function.filter(|&(_, result)| TimeType::of(result).is_some_and(TimeType::is_integer))
    else {
        let problem =
            "an integer_now function must take no arguments and return smallint, integer or bigint";
        Error::invalid(problem, "It should return the present in the unit of the time column.")
            .raise()
    };
    if let Some(old) = clock_of(source) {
        if call.optional(2) != Some(true) {
            Error::ClockExists(source).raise();
        }
        forget(&[old]);
    }
    let number: i64 = sql("SELECT nextval('strata_internal.serial')").value().unwrap_or_default();
    let name = format!("clock_{number}");
    let view = format!("{SCHEMA}.{name}");
    ddl(&format!("CREATE VIEW {view} AS SELECT {function}()::bigint AS now"));
    hand_over(&view, owner);
    dependencies::record_path(catalog::table(&name));
    sql("INSERT INTO strata_internal.integer_clock VALUES ($1, $2::regclass)")
        .bind(source)
        .bind(view)
        .run();
    crate::restore::recipe::save_for(source);
}

/// Removes the clocks that are among `relations`, or whose source is.
pub fn forget(relations: &[Oid]) {
    const FORGET: &str = "DELETE FROM strata_internal.integer_clock WHERE source = ANY ($1) OR view = ANY ($1) RETURNING view";
    let views: Vec<Oid> = sql(FORGET).bind(relations.to_vec()).column();
    for view in views.iter().copied().filter(|&view| relation::kind(view).is_some()) {
        ddl(&format!("DROP VIEW {}", relation::qualified_name(view)));
    }
    if !views.is_empty() {
        path::remove_orphans();
    }
}
