//! Rollups and aggregating tables on Citus.
//!
//! Each node keeps an ordinary rollup on each of its shards. The user's view reads a table that is
//! colocated with the source, and a node adds that rollup's rows to its shard when it plans the read.
//! The table itself holds only expired history, which so moves with the shard; all else can be computed again.

pub mod aggregating;

pub mod define;
pub mod expiry;
pub mod follow;
pub mod nodes;
mod planning;
pub mod shard;

pub use planning::on_plan;

use crate::analyze::check;
use crate::catalog::distributed::Distributed;
use crate::error::{self, Error};
use crate::own_ddl;
use crate::pg::lock::{self, Mode};
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::{Oid, background, relation, role, setting};

fn distribution_column(table: Oid) -> String {
    const COLUMN: &str = "SELECT column_to_column_name(logicalrelid, partkey) FROM pg_dist_partition WHERE logicalrelid = $1";
    sql(COLUMN).bind(table).value().unwrap_or_else(|| error::internals_altered())
}

/// Who works on a table's shards: the worker as its owner, and a user on the connections that they have.
fn acting_role(table: Oid) -> Oid {
    relation::owner(table).filter(|_| background::is_background()).unwrap_or_else(role::current)
}

fn require_coordinator() {
    if sql("SELECT citus_is_coordinator()").value() != Some(true) {
        Error::unsupported(
            "this can be done only on the coordinator",
            "Connect to it, and try again.",
        )
        .raise();
    }
}

/// On what is distributed already, it must be one statement, as Citus sends its text on.
fn ddl(statement: &str) {
    own_ddl::on_all_nodes(|| own_ddl::ddl(statement));
}

/// As `ddl`, for a statement that may drop shards on this node, which our event triggers must see.
fn with_events(statement: &str) {
    let run = || sql(statement).by(role::current()).run();
    role::with_settings(&[("client_min_messages", "warning")], run);
}

fn colocate(table: Oid, column: &str, with: Oid) {
    let call = "SELECT create_distributed_table($1::regclass, $2, colocate_with => $3)";
    let run = || {
        sql(call)
            .by(role::current())
            .bind(table)
            .bind(column)
            .bind(relation::qualified_name(with))
            .run()
    };
    own_ddl::as_own_ddl(run);
}

/// Citus holds this lock on all colocated tables while it moves or splits a shard. Rows that go from
/// one table to another must not do so meanwhile.
pub fn hold_shards_still(table: Oid) {
    lock::relation(table, Mode::ShareUpdateExclusive);
}

/// `None` unless it is a distributed rollup, which the current role must then own.
pub fn owned(view: Oid) -> Option<Distributed> {
    let found = Distributed::rollup_of_view(view)?;
    role::require_owner(view);
    lock::relation(view, Mode::AccessShare);
    Some(found)
}

/// At the start of the server.
pub fn install() {
    if setting::has_citus() {
        own_ddl::keep_local_with(&[("citus.enable_ddl_propagation", "off")]);
    }
}

/// For the query of a new rollup.
pub fn require_no_distributed_rollup(query: Query) {
    for table in query.from().into_iter().filter_map(|item| item.relation) {
        let name = relation::name(table);
        if Distributed::rollup_of_view(table).is_some() {
            check::refuse(
                format!("the distributed rollup \"{name}\""),
                "Add a level with strata.add_level, or read the table.",
            );
        }
    }
}
