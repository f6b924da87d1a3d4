//! Rollups and aggregating tables on Citus.
//!
//! Each node keeps an ordinary rollup on each of its shards. The user's view reads a table that is colocated with the
//! source, and a node adds the rows of its own rollup when it plans the read of a shard. That table holds only expired
//! history, so history moves with the shard. Everything else can be computed again.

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

/// The role that works on a table's shards: its owner in our worker, else the current role, on its own connections.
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

/// Runs DDL on all nodes. On a distributed object it must be a single statement, as Citus forwards the text.
fn ddl(statement: &str) {
    own_ddl::on_all_nodes(|| own_ddl::ddl(statement));
}

/// Like `ddl`, but our event triggers see it. For a statement that may drop shards on this node.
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

/// Blocks shard moves and splits, during which Citus holds this lock on all colocated tables. Take it before moving
/// rows from one colocated table to another.
pub fn hold_shards_still(table: Oid) {
    lock::relation(table, Mode::ShareUpdateExclusive);
}

/// Returns the distributed rollup of a view, if it has one, after checking that the current role owns it.
pub fn owned(view: Oid) -> Option<Distributed> {
    let found = Distributed::rollup_of_view(view)?;
    role::require_owner(view);
    lock::relation(view, Mode::AccessShare);
    Some(found)
}

/// Called at server start. Keeps Citus from sending our own DDL to the other nodes.
pub fn install() {
    if setting::has_citus() {
        own_ddl::keep_local_with(&[("citus.enable_ddl_propagation", "off")]);
    }
}

/// Refuses a new rollup whose query reads a distributed rollup.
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
