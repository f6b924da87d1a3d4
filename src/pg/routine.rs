//! What the catalogs say about functions, operators and extensions.

use super::datum::{FromValue, Value};
use super::expr::Expr;
use super::table::with_cached_row;
use super::{compat, list, sys, text};
use pgrx::pg_sys::{self, Oid};
use strata_core::sql::Ident;

// SAFETY, for this file: catalog look-ups take any OID, and raise an error for an unknown one.

pub fn name(function: Oid) -> String {
    unsafe { text::read(pg_sys::get_func_name(function)) }.unwrap_or_default()
}

pub fn operator_name(operator: Oid) -> String {
    unsafe { text::read(pg_sys::get_opname(operator)) }.unwrap_or_default()
}

pub fn schema_name(function: Oid) -> String {
    super::relation::schema_name(unsafe { pg_sys::get_func_namespace(function) })
}

/// The name of the function's schema, as SQL text.
pub fn quoted_schema(function: Oid) -> Ident {
    text::quote(&schema_name(function))
}

pub fn owner(function: Oid) -> Option<Oid> {
    let (cache, column) = (pg_sys::SysCacheIdentifier::PROCOID, pg_sys::Anum_pg_proc_proowner);
    with_cached_row(cache, function, None, column, pg_sys::OIDOID, Value::get)
}

/// The name with its argument types, for messages.
pub fn signature(function: Oid) -> String {
    unsafe { text::read(pg_sys::format_procedure(function)) }.unwrap_or_default()
}

pub fn is_immutable(function: Oid) -> bool {
    unsafe { pg_sys::func_volatile(function) as u8 == pg_sys::PROVOLATILE_IMMUTABLE }
}

pub fn is_volatile(function: Oid) -> bool {
    unsafe { pg_sys::func_volatile(function) as u8 == pg_sys::PROVOLATILE_VOLATILE }
}

/// Whether it has never been replaced or altered. OR REPLACE does not tell if there was one to replace.
pub fn is_first_version(function: Oid) -> bool {
    let cache = pg_sys::SysCacheIdentifier::PROCOID as i32;
    // SAFETY: the row is pinned until it is released.
    unsafe {
        let Some(row) = pg_sys::SearchSysCache1(cache, function.into()).as_mut() else {
            return false;
        };
        let is_first = u32::from((*row.t_data).t_infomask) & pg_sys::HEAP_UPDATED == 0;
        pg_sys::ReleaseSysCache(row);
        is_first
    }
}

pub fn is_leakproof(function: Oid) -> bool {
    unsafe { pg_sys::get_func_leakproof(function) }
}

pub fn may_execute(function: Oid) -> bool {
    compat::may_execute(function, super::role::current())
}

pub fn is_builtin(object: Oid) -> bool {
    object.to_u32() < pg_sys::FirstNormalObjectId
}

/// Whether the function is part of pg_strata.
pub fn is_ours(function: Oid) -> bool {
    is_part_of("pg_strata", function)
}

pub fn is_part_of(name: &str, function: Oid) -> bool {
    !is_builtin(function)
        && extension(name)
            == Some(unsafe { pg_sys::getExtensionOfObject(pg_sys::ProcedureRelationId, function) })
}

/// During CREATE or ALTER EXTENSION pg_strata, when the catalog is not whole.
pub fn is_running_our_script() -> bool {
    unsafe {
        pg_sys::creating_extension && extension("pg_strata") == Some(pg_sys::CurrentExtensionObject)
    }
}

/// Runs `work` so that what it creates does not become a member of the extension whose script is running.
pub fn outside_script(work: impl FnOnce()) {
    struct Resume(bool);
    impl Drop for Resume {
        fn drop(&mut self) {
            unsafe { pg_sys::creating_extension = self.0 };
        }
    }
    // Only this thread reads the flag.
    let _resume = Resume(unsafe { (&raw mut pg_sys::creating_extension).replace(false) });
    work();
}

pub fn extension(name: &str) -> Option<Oid> {
    Some(unsafe { pg_sys::get_extension_oid(text::c_string(name), true) })
        .filter(|&oid| oid != Oid::INVALID)
}

pub fn find(schema: &str, name: &str, arguments: &[Oid]) -> Oid {
    let path =
        list::of([schema, name].map(|part| unsafe { pg_sys::makeString(text::c_string(part)) }));
    unsafe { pg_sys::LookupFuncName(path, arguments.len() as i32, arguments.as_ptr(), false) }
}

/// The list of the function's default arguments, if a call with `given` arguments uses any.
pub fn defaults_beyond(function: Oid, given: usize) -> Option<Expr> {
    let (cache, column) =
        (pg_sys::SysCacheIdentifier::PROCOID, pg_sys::Anum_pg_proc_proargdefaults);
    let tree: String = with_cached_row(cache, function, None, column, pg_sys::TEXTOID, Value::get)?;
    let is_short = given < unsafe { pg_sys::get_func_nargs(function) } as usize;
    is_short.then(|| Expr::of(unsafe { pg_sys::stringToNode(text::c_string(&tree)) }))
}

pub(super) struct Aggregate {
    pub transition: Oid,
    pub finish: Option<Oid>,
    /// Whether `finish` also takes a NULL for each of the aggregate's arguments.
    pub finish_takes_inputs: bool,
    /// The text of the first state.
    pub initial: Option<String>,
}

pub(super) fn aggregate_column<T: FromValue>(
    aggregate: Oid,
    column: u32,
    type_oid: Oid,
) -> Option<T> {
    with_cached_row(
        pg_sys::SysCacheIdentifier::AGGFNOID,
        aggregate,
        None,
        column,
        type_oid,
        Value::get,
    )
}

pub(super) fn aggregate(aggregate: Oid) -> Aggregate {
    let steps = aggregate_steps(aggregate);
    Aggregate {
        transition: steps[0],
        finish: steps.get(1).copied(),
        finish_takes_inputs: aggregate_column(
            aggregate,
            sys::PG_AGGREGATE_AGGFINALEXTRA,
            pg_sys::BOOLOID,
        ) == Some(true),
        initial: aggregate_column(aggregate, sys::PG_AGGREGATE_AGGINITVAL, pg_sys::TEXTOID),
    }
}

/// The transition and final functions of an aggregate.
pub fn aggregate_steps(aggregate: Oid) -> Vec<Oid> {
    let columns = [sys::PG_AGGREGATE_AGGTRANSFN, sys::PG_AGGREGATE_AGGFINALFN];
    let steps = columns
        .into_iter()
        .filter_map(|column| aggregate_column(aggregate, column, pg_sys::REGPROCOID));
    steps.filter(|&step| step != Oid::INVALID).collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Less,
    AtMost,
    Equal,
    AtLeast,
    Greater,
    Different,
}

impl Comparison {
    /// What the operator means to a B-tree, if anything. Only a superuser can make it mean something.
    pub fn of(operator: Oid) -> Option<Self> {
        const STRATEGIES: [Comparison; 6] = {
            use Comparison::*;
            [Less, AtMost, Equal, AtLeast, Greater, Different]
        };
        STRATEGIES.get(compat::btree_strategy(operator)?.checked_sub(1)?).copied()
    }

    /// The same comparison with its sides swapped.
    pub fn commuted(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::AtLeast => Self::AtMost,
            Self::Greater => Self::Less,
            symmetric => symmetric,
        }
    }
}

/// Raises PostgreSQL's own error unless the current role may call an aggregate.
pub fn require_execute(aggregate: Oid) {
    if !may_execute(aggregate) {
        unsafe {
            pg_sys::aclcheck_error(
                pg_sys::AclResult::ACLCHECK_NO_PRIV,
                pg_sys::ObjectType::OBJECT_AGGREGATE,
                pg_sys::get_func_name(aggregate),
            )
        };
    }
}
