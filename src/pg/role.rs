//! Running as another role, or with other settings.

use super::{sys, text};
use pgrx::pg_sys::{self, Oid};
use strata_core::sql::Ident;

// SAFETY, for this file: an aborting transaction or subtransaction restores the role and settings.

/// The bootstrap superuser. Nothing that runs as it may evaluate a user's expression.
pub const SYSTEM: Oid = Oid::from_u32(10);

pub fn current() -> Oid {
    unsafe { pg_sys::GetUserId() }
}

pub fn is_superuser() -> bool {
    unsafe { pg_sys::superuser() }
}

/// As `is_superuser`, for any role.
pub fn has_superuser(role: Oid) -> bool {
    unsafe { pg_sys::superuser_arg(role) }
}

/// Whether `member` is `role`, can become it, or is a superuser.
pub fn is_member(member: Oid, role: Oid) -> bool {
    unsafe { pg_sys::is_member_of_role(member, role) }
}

pub fn has_rights_of(role: Oid) -> bool {
    unsafe { pg_sys::has_privs_of_role(current(), role) }
}

/// The role that the session has logged in as or has set, whatever function it is in.
pub fn of_session() -> Oid {
    sys::GetOuterUserId()
}

/// The role that has logged in, or the one that it has set if it is a superuser.
pub fn accountable() -> Oid {
    let (login, set) = (sys::GetSessionUserId(), of_session());
    if login == set || unsafe { pg_sys::superuser_arg(login) } { set } else { login }
}

/// `None` once it has been dropped.
pub fn name(role: Oid) -> Option<String> {
    unsafe { text::read(pg_sys::GetUserNameFromId(role, true)) }
}

/// The role's name as SQL text.
pub fn quoted_name(role: Oid) -> Ident {
    text::quote(&unsafe { text::read(pg_sys::GetUserNameFromId(role, false)) }.unwrap_or_default())
}

/// Runs `work` as `role`, in a security-restricted operation with a fixed `search_path`.
pub fn run_as<R>(role: Oid, work: impl FnOnce() -> R) -> R {
    with_identity(role, || with_fixed_path(work))
}

pub fn with_fixed_path<R>(work: impl FnOnce() -> R) -> R {
    // Citus would hide its shards from our queries on the catalogs.
    let settings =
        [("search_path", "pg_catalog, pg_temp"), ("citus.override_table_visibility", "off")];
    with_settings(&settings[..1 + usize::from(super::setting::has_citus())], work)
}

/// As `run_as`, for work that resolves no names.
pub fn with_identity<R>(role: Oid, work: impl FnOnce() -> R) -> R {
    let outer = become_role(role);
    let result = work();
    restore_role(outer);
    result
}

/// As in the check of a foreign key, a table's owner sees all its rows even where row security is forced.
const RESTRICTED: u32 = pg_sys::SECURITY_LOCAL_USERID_CHANGE
    | pg_sys::SECURITY_RESTRICTED_OPERATION
    | pg_sys::SECURITY_NOFORCE_RLS;

#[inline(never)]
fn become_role(role: Oid) -> (Oid, i32) {
    let (mut outer_role, mut outer_flags) = (Oid::INVALID, 0);
    unsafe { pg_sys::GetUserIdAndSecContext(&mut outer_role, &mut outer_flags) };
    restore_role((role, outer_flags | RESTRICTED as i32));
    (outer_role, outer_flags)
}

#[inline(never)]
fn restore_role((role, flags): (Oid, i32)) {
    unsafe { pg_sys::SetUserIdAndSecContext(role, flags) };
}

/// Runs `work` with the given settings, and undoes any that it changes.
pub fn with_settings<R>(settings: &[(&str, &str)], work: impl FnOnce() -> R) -> R {
    let level = set(settings);
    let result = work();
    unset(level);
    result
}

#[inline(never)]
pub(super) fn set(settings: &[(&str, &str)]) -> i32 {
    let level = unsafe { pg_sys::NewGUCNestLevel() };
    for (name, value) in settings {
        unsafe {
            pg_sys::set_config_option(
                text::c_string(name),
                text::c_string(value),
                pg_sys::GucContext::PGC_USERSET,
                pg_sys::GucSource::PGC_S_SESSION,
                pg_sys::GucAction::GUC_ACTION_SAVE,
                true,
                0,
                false,
            )
        };
    }
    level
}

#[inline(never)]
fn unset(level: i32) {
    unsafe { pg_sys::AtEOXact_GUC(false, level) };
}

pub fn owns(relation: Oid) -> bool {
    super::relation::owner(relation).is_some_and(has_rights_of)
}

pub fn require_owner(relation: Oid) {
    if !owns(relation) {
        let message = format!("must be owner of \"{}\"", super::relation::name(relation));
        let hint = "Run this as its owner, or as a member of that role.";
        super::error::raise(pgrx::PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE, message, hint);
    }
}
