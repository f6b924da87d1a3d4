//! Rollups and aggregating tables on Citus.
//!
//! Each node keeps an ordinary rollup on each of its shards. The user's view reads a table that is
//! colocated with the source, and a node adds that rollup's rows to its shard when it plans the read.
//! The table itself holds only expired history, which so moves with the shard; all else can be computed again.

pub mod aggregating;
mod catalog;
pub mod define;
pub mod expiry;
pub mod follow;
pub mod nodes;
mod planning;
pub mod shard;

pub use catalog::Distributed;
pub use planning::on_plan;

use crate::error::Error;
use crate::pg::sql::sql;
use crate::pg::table::{Key, scan};
use crate::pg::{Oid, background, relation, role, setting};
use pgrx::pg_sys::PG_CATALOG_NAMESPACE;
use std::cell::Cell;

/// What Citus has made of a table.
#[derive(Clone, Copy, PartialEq)]
pub enum Spread {
    Hashed,
    Reference,
    Other,
}

fn citus_table(name: &str) -> Option<Oid> {
    setting::has_citus().then(|| relation::find(PG_CATALOG_NAMESPACE.into(), name))?
}

/// In this database.
pub fn is_installed() -> bool {
    citus_table("pg_dist_partition").is_some()
}

/// `None` for a local table, and for a shard.
pub fn spread_of(table: Oid) -> Option<Spread> {
    let (tables, index) =
        (citus_table("pg_dist_partition")?, citus_table("pg_dist_partition_logical_relid_index")?);
    let read = |row: &crate::pg::datum::Row| match [1, 4]
        .map(|column| row.value(column).map(|code| code.word() as u8))
    {
        [Some(b'h'), _] => Spread::Hashed,
        [_, Some(b't')] => Spread::Reference,
        _ => Spread::Other,
    };
    scan(tables, index, Key::FirstOid(table), None, read).pop()
}

fn distribution_column(table: Oid) -> String {
    const COLUMN: &str = "SELECT column_to_column_name(logicalrelid, partkey) FROM pg_dist_partition WHERE logicalrelid = $1";
    sql(COLUMN).bind(table).value().unwrap_or_else(|| Error::InternalsAltered.raise())
}

/// Triggers on the coordinator see none of its rows.
pub fn require_local(table: Oid, reader: &str) {
    if spread_of(table).is_some() {
        Error::unsupported(
            format!("{reader} cannot follow \"{}\", whose rows Citus keeps in shards", relation::name(table)),
            "A rollup that is created on a hash-distributed table can, with reference tables as its lookups.",
        )
        .raise();
    }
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

thread_local! {
    static IS_SPREADING: Cell<bool> = const { Cell::new(false) };
}

/// Whether our DDL is for all nodes. Otherwise Citus is told to leave it alone.
pub fn is_spreading() -> bool {
    IS_SPREADING.get()
}

/// Our DDL then runs as the current role, since Citus has one connection to a node for each role,
/// and two would wait for each other.
fn spreading<R>(work: impl FnOnce() -> R) -> R {
    with_spreading(true, work)
}

/// For our DDL that Citus could not send on, and that only the coordinator needs.
pub fn locally<R>(work: impl FnOnce() -> R) -> R {
    with_spreading(false, work)
}

fn with_spreading<R>(is_on: bool, work: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_SPREADING.set(self.0);
        }
    }
    let _restore = Restore(IS_SPREADING.replace(is_on));
    work()
}

/// On what is distributed already, it must be one statement, as Citus sends its text on.
fn ddl(statement: &str) {
    spreading(|| crate::define::ddl(statement));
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
    crate::define::as_own_ddl(run);
}
