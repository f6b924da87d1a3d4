//! Resolving a function's argument to an object that the caller owns. A restored object is registered first.

use crate::analyze::{Obstacle, forms};
use crate::catalog::distributed::Distributed;
use crate::catalog::{self, Part};
use crate::citus::aggregating::local;
use crate::error::Error;
use crate::expirable::Expirable;
use crate::ingest::aggregating::Aggregating;
use crate::pg::call::Call;
use crate::pg::lock::{self, Mode};
use crate::pg::query::Query;
use crate::pg::relation::{self, Kind};
use crate::pg::sql::sql;
use crate::pg::{Oid, role};
use crate::rollup::{Rollup, outer};
use crate::{citus, hypertable, restore};

/// Returns the rollup of a view. Refuses a distributed rollup.
pub fn rollup(view: Oid) -> Rollup {
    let view = catalog::successor(view).unwrap_or_else(|| Error::RollupDropped.raise());
    let rollup = restore::or_adopted(|| Rollup::of_view(view)).unwrap_or_else(|| {
        match Distributed::rollup_of_view(view) {
            Some(_) => Error::NotForDistributed(view).raise(),
            None if !outer::inner_rollups(view).is_empty() => outer::refuse(view),
            None => Error::NotARollup(view).raise(),
        }
    });
    role::require_owner(view);
    rollup
}

/// As `rollup`, but gives the inner rollups of an outer view.
pub fn rollups(view: Oid) -> Vec<Rollup> {
    let inner = outer::inner_rollups(view);
    if inner.is_empty() {
        return vec![rollup(view)];
    }
    role::require_owner(view);
    inner.into_iter().map(|it| rollup(it.id.oid(Part::Inner))).collect()
}

/// Whether the times and offsets that are given for `all` apply to this one of them: they are of the type of the first time bucket.
pub fn takes_times(rollup: &Rollup, all: &[Rollup]) -> bool {
    let kind =
        |it: &Rollup| it.definition.has_time().then(|| it.definition.bucket_type.is_integer());
    kind(rollup) == all.iter().find_map(kind)
}

pub fn rollup_argument(call: &Call) -> Rollup {
    rollup(call.required(0, "the rollup"))
}

/// Whether something that compresses was asked of a table of raw rows. It warns if so, as that does nothing.
pub fn is_raw_table(relation: Oid) -> bool {
    let is_table = matches!(relation::kind(relation), Some(Kind::Table | Kind::Partitioned));
    let is_raw = is_table && !catalog::is_internal(relation);
    if is_raw {
        role::require_owner(relation);
        hypertable::warn_of_no_compression(relation);
    }
    is_raw
}

/// Returns the aggregating table of a view, local or distributed. Refuses a stream.
pub fn aggregating_anywhere(view: Oid) -> Aggregating {
    let table =
        restore::or_adopted(|| Aggregating::of_view(view)).filter(|table| !table.is_stream());
    let table = table.unwrap_or_else(|| Error::NotAggregating(view).raise());
    role::require_owner(table.view);
    table
}

pub fn aggregating(view: Oid) -> Aggregating {
    local(aggregating_anywhere(view))
}

pub fn expirable(call: &Call) -> Expirable {
    restore::adopt();
    let target = Expirable::of(call.required(0, "the relation"));
    role::require_owner(target.relation());
    target
}

/// Returns the column name in the second argument, truncated as PostgreSQL truncates identifiers.
pub fn column_argument(call: &Call) -> String {
    sql("SELECT $1::name::text")
        .bind(call.required::<String>(1, "the name"))
        .value()
        .unwrap_or_default()
}

/// The mergeable rollup that the second argument names, locked against being dropped or altered.
pub fn mergeable_argument(call: &Call) -> (Rollup, Oid) {
    let view: Oid = call.required(1, "the rollup");
    let owned = || {
        citus::owned(view).map_or_else(|| rollup(view), |distributed| Rollup::get(distributed.id))
    };
    owned();
    lock::relation(view, Mode::AccessShare);
    let rollup = owned();
    if rollup.definition.merging.is_none() {
        let query = Query::of_view(rollup.id.oid(Part::Definition))
            .unwrap_or_else(|| Error::RollupDropped.raise());
        let found = role::run_as(rollup.owner, || forms::with_states(query)).err();
        let dropped = || Obstacle {
            what: "a column that it had when its rows expired".into(),
            instead: "Create a new rollup.",
        };
        let Obstacle { what, instead } = found.unwrap_or_else(dropped);
        Error::NotMergeable { view, cause: what, instead }.raise();
    }
    (rollup, view)
}
