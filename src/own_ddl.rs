//! Running the DDL that makes and changes our own relations. Our hooks and event triggers ignore it.

use crate::pg::sql::sql;
use crate::pg::{Oid, role, routine, scoped};
use std::cell::Cell;
use strata_core::sql::Ident;

type Settings = &'static [(&'static str, &'static str)];

thread_local! {
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
    static IS_FOR_ALL_NODES: Cell<bool> = const { Cell::new(false) };
    static LOCAL_SETTINGS: Cell<Settings> = const { Cell::new(&[]) };
}

pub fn is_running() -> bool {
    IS_RUNNING.get() || routine::is_running_our_script()
}

/// Runs DDL as the system role.
pub fn ddl(statement: &str) {
    ddl_by(role::SYSTEM, statement);
}

pub fn ddl_by(role: Oid, statement: &str) {
    let (role, local) = match IS_FOR_ALL_NODES.get() {
        true => (role::current(), &[][..]),
        false => (role, LOCAL_SETTINGS.get()),
    };
    let settings = [&[("client_min_messages", "warning"), ("default_tablespace", "")], local];
    as_own_ddl(|| role::with_settings(&settings.concat(), || sql(statement).by(role).run()));
}

pub fn as_own_ddl<R>(work: impl FnOnce() -> R) -> R {
    scoped::with(&IS_RUNNING, true, work)
}

/// Registers the settings that keep our DDL from reaching the other nodes of a cluster.
pub fn keep_local_with(settings: Settings) {
    LOCAL_SETTINGS.set(settings);
}

/// Runs `work` so that its DDL reaches the other nodes. That DDL runs as the current role: Citus has one connection to
/// a node for each role, and two connections would wait for each other.
pub fn on_all_nodes<R>(work: impl FnOnce() -> R) -> R {
    scoped::with(&IS_FOR_ALL_NODES, true, work)
}

/// Inside `on_all_nodes`, runs `work` with its DDL on this node only.
pub fn locally<R>(work: impl FnOnce() -> R) -> R {
    scoped::with(&IS_FOR_ALL_NODES, false, work)
}

/// Gives an internal relation to `owner`, and takes away what default privileges gave to others.
pub fn hand_over(relation: &Ident, owner: Oid) {
    ddl(&format!("ALTER TABLE {relation} OWNER TO {}", role::quoted_name(owner)));
    make_private(relation);
}

pub fn make_private(relation: &Ident) {
    const OTHERS: &str = "SELECT string_agg(DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, ', ')
        FROM pg_class, LATERAL (SELECT relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = oid) AS lists (rights),
             aclexplode(rights)
        WHERE oid = $1::regclass AND grantee <> relowner";
    if let Some(others) = sql(OTHERS).bind(relation.clone()).value::<String>() {
        ddl(&format!("REVOKE ALL ON {relation} FROM {others} CASCADE"));
    }
}
