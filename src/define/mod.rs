//! Creating, altering and dropping rollups, and following DDL on what they read.

mod code_changes;
mod columns;
mod commands;
pub mod create;
pub mod dependencies;
pub mod dropping;
mod events;
pub mod first_last;
pub mod internals;
pub mod level;
mod namesakes;
pub mod options;
pub mod parts;
mod redefine;
mod relayout;
mod remove;
mod state_view;
mod unheard;
pub mod views;

pub use commands::on_utility;

use crate::pg::sql::sql;
use crate::pg::{Oid, role, routine, setting};
use std::cell::Cell;

thread_local! {
    static OWN_DDL_DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// Our event triggers and our hook ignore our own statements.
fn is_own_ddl() -> bool {
    OWN_DDL_DEPTH.get() > 0 || routine::is_running_our_script()
}

/// Runs DDL as the system role.
pub fn ddl(statement: &str) {
    ddl_by(role::SYSTEM, statement);
}

pub fn ddl_by(role: Oid, statement: &str) {
    let is_spreading = crate::cluster::is_spreading();
    let role = if is_spreading { role::current() } else { role };
    let settings = [
        ("client_min_messages", "warning"),
        ("default_tablespace", ""),
        ("citus.enable_ddl_propagation", "off"),
    ];
    let settings = &settings[..2 + usize::from(setting::has_citus() && !is_spreading)];
    as_own_ddl(|| role::with_settings(settings, || sql(statement).by(role).run()));
}

pub fn as_own_ddl<R>(work: impl FnOnce() -> R) -> R {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            OWN_DDL_DEPTH.set(OWN_DDL_DEPTH.get() - 1);
        }
    }
    OWN_DDL_DEPTH.set(OWN_DDL_DEPTH.get() + 1);
    let _leave = Leave;
    work()
}

/// Gives an internal relation to `owner`, and takes away what default privileges gave to others.
pub fn hand_over(relation: &str, owner: Oid) {
    ddl(&format!("ALTER TABLE {relation} OWNER TO {}", role::quoted_name(owner)));
    make_private(relation);
}

pub fn make_private(relation: &str) {
    const OTHERS: &str = "SELECT string_agg(DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, ', ')
        FROM pg_class, LATERAL (SELECT relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = oid) AS lists (rights),
             aclexplode(rights)
        WHERE oid = $1::regclass AND grantee <> relowner";
    if let Some(others) = sql(OTHERS).bind(relation).value::<String>() {
        ddl(&format!("REVOKE ALL ON {relation} FROM {others} CASCADE"));
    }
}
