//! Adding and removing the policies for retention and for the columnstore.

use super::chore::Kind;
use super::policy::{checked_period, warn_if_no_worker};
use crate::catalog::Rollup;
use crate::columnstore;
use crate::error::{self, Error};
use crate::history::Expirable;
use crate::pg::call::{Call, sql_function};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, transaction};
use crate::restore::{self, recipe};
use crate::time::{Length, clock};

sql_function!(strata_add_retention_policy, |call| add(call, Kind::Retention));
sql_function!(strata_remove_retention_policy, |call| remove(call, Kind::Retention));
sql_function!(strata_add_columnstore_policy, |call| {
    let rollup = Rollup::argument(call);
    add(call, Kind::Columnstore);
    columnstore::enable(&rollup);
    recipe::save(rollup.id);
});
sql_function!(strata_remove_columnstore_policy, |call| remove(call, Kind::Columnstore));

fn add(call: &Call, kind: Kind) -> Option<i32> {
    transaction::require_writable(c"adding a policy");
    crate::catalog::require_up_to_date();
    let target = Expirable::argument(call).on_schedule();
    let relation = target.relation();
    let age = call.value(1).unwrap_or_else(|| Error::NullArgument("the age").raise());
    let age = Length::of(age, target.time_type());
    if age.ticks() < 0 {
        Error::invalid("the age must not be negative", "It counts back from now, as in '7 days'.")
            .raise();
    }
    target.rollup().into_iter().for_each(clock::require);
    // An age that leaves the calendar would fail on every run.
    if let Length::Interval(_) = age {
        target.before_now(age);
    }
    const ADD: &str = "INSERT INTO strata_internal.chore (relation, kind, age, schedule_interval) VALUES ($1, $2, $3, $4)
        ON CONFLICT DO NOTHING RETURNING id";
    let add = sql(ADD).bind(relation).bind(kind.name()).bind(age.spelling());
    if let Some(job) = add.bind(call.optional(3).map(checked_period)).value() {
        warn_if_no_worker();
        recipe::save_for(relation);
        super::wake_at_commit();
        return Some(job);
    }
    if call.optional(2) != Some(true) {
        Error::PolicyExists(relation, kind.name()).raise();
    }
    error::notice(format!(
        "\"{}\" already has a {} policy, skipping",
        relation::name(relation),
        kind.name()
    ));
    const EXISTING: &str = "SELECT id FROM strata_internal.chore WHERE (relation, kind) = ($1, $2)";
    sql(EXISTING).bind(relation).bind(kind.name()).value()
}

fn remove(call: &Call, kind: Kind) {
    transaction::require_writable(c"removing a policy");
    let relation: Oid = call.required(0, "the relation");
    if relation::owner(relation).is_some_and(|owner| !role::has_rights_of(owner)) {
        Error::NotOwner(relation).raise();
    }
    const REMOVE: &str = "DELETE FROM strata_internal.chore WHERE (relation, kind) = ($1, $2)";
    restore::adopt();
    if sql(REMOVE).bind(relation).bind(kind.name()).run() > 0 {
        recipe::save_for(relation);
    } else {
        if call.optional(1) != Some(true) {
            Error::NoPolicy(relation, kind.name()).raise();
        }
        error::notice(format!(
            "\"{}\" has no {} policy, skipping",
            relation::name(relation),
            kind.name()
        ));
    }
}
