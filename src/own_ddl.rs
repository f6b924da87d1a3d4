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

/// For a server in a cluster: the settings that keep our DDL from reaching the other nodes.
pub fn keep_local_with(settings: Settings) {
    LOCAL_SETTINGS.set(settings);
}

/// The DDL in `work` reaches the other nodes. It runs as the current role, since there is one
/// connection to a node for each role, and two would wait for each other.
pub fn on_all_nodes<R>(work: impl FnOnce() -> R) -> R {
    scoped::with(&IS_FOR_ALL_NODES, true, work)
}

/// Within `on_all_nodes`, for DDL that only this node needs.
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
