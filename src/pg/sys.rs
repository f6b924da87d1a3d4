//! What the server exports and pgrx has no fit bindings for.

use pgrx::pg_sys::{
    Datum, DestReceiver, IndexStmt, LOCKMODE, List, MemoryContext, Oid, ParseExprKind, ParseState,
    Query, TupleDesc, Tuplestorestate,
};
use std::ffi::{c_char, c_int};

pub const PG_REWRITE_EV_ACTION: u32 = 8;
pub const BTORDER_PROC: i16 = 1;
pub const PG_PARTITIONED_PARTSTRAT: u32 = 2;
pub const PG_PARTITIONED_PARTATTRS: u32 = 5;
pub const PG_PARTITIONED_PARTCLASS: u32 = 6;
pub const PG_PARTITIONED_PARTCOLLATION: u32 = 7;
pub const PG_AGGREGATE_AGGKIND: u32 = 2;
pub const PG_AGGREGATE_AGGTRANSFN: u32 = 4;
pub const PG_AGGREGATE_AGGFINALFN: u32 = 5;
pub const PG_AGGREGATE_AGGCOMBINEFN: u32 = 6;
pub const PG_AGGREGATE_AGGFINALEXTRA: u32 = 12;
pub const PG_AGGREGATE_AGGFINALMODIFY: u32 = 14;
pub const PG_AGGREGATE_AGGTRANSTYPE: u32 = 17;
pub const PG_AGGREGATE_AGGINITVAL: u32 = 21;

unsafe extern "C" {
    pub static mut row_security: bool;
}

// These cannot fail, and each statement calls them, so they go without pgrx's guard.
unsafe extern "C" {
    pub safe fn GetOuterUserId() -> Oid;
    pub safe fn GetSessionUserId() -> Oid;
    pub safe fn GetCurrentTimestamp() -> i64;
    pub safe fn GetCurrentStatementStartTimestamp() -> i64;
    pub safe fn IsInParallelMode() -> bool;
}

/// Declares each function behind the guard that turns its errors into panics.
macro_rules! guarded {
    ($(pub fn $name:ident($($argument:ident: $kind:ty),* $(,)?) $(-> $result:ty)?;)*) => {$(
        #[allow(non_snake_case)]
        pub unsafe fn $name($($argument: $kind),*) $(-> $result)? {
            unsafe extern "C-unwind" {
                fn $name($($argument: $kind),*) $(-> $result)?;
            }
            // SAFETY: the caller meets the C function's contract.
            unsafe { pgrx::pg_sys::ffi::pg_guard_ffi_boundary(|| $name($($argument),*)) }
        }
    )*};
}

guarded! {
    pub fn transformIndexStmt(table: Oid, statement: *mut IndexStmt, source: *const c_char) -> *mut IndexStmt;
    pub fn transformFromClause(state: *mut ParseState, from: *mut List);
    pub fn transformTargetList(state: *mut ParseState, targets: *mut List, kind: ParseExprKind::Type) -> *mut List;
    pub fn resolveTargetListUnknowns(state: *mut ParseState, targets: *mut List);
    pub fn assign_list_collations(state: *mut ParseState, exprs: *mut List);
    pub fn expand_grouping_sets(sets: *mut List, is_distinct: bool, most: c_int) -> *mut List;
    pub fn StoreViewQuery(view: Oid, query: *mut Query, replace: bool);
    pub fn SetTuplestoreDestReceiverParams(
        receiver: *mut DestReceiver,
        store: *mut Tuplestorestate,
        context: MemoryContext,
        detoast: bool,
        target: TupleDesc,
        mapping_failure: *const c_char,
    );
    pub fn find_all_inheritors(parent: Oid, mode: LOCKMODE, parents: *mut *mut List) -> *mut List;
    pub fn get_partition_ancestors(partition: Oid) -> *mut List;
    pub fn datum_image_eq(one: Datum, other: Datum, by_value: bool, length: c_int) -> bool;
    pub fn ExecHashAccumInstrumentation(figures: *mut pgrx::pg_sys::HashInstrumentation, table: pgrx::pg_sys::HashJoinTable);
    pub fn check_enable_rls(table: Oid, role: Oid, is_quiet: bool) -> c_int;
    pub fn get_partition_parent(partition: Oid, even_if_detached: bool) -> Oid;
    pub fn transformPartitionBound(
        state: *mut ParseState,
        parent: pgrx::pg_sys::Relation,
        bound: *mut pgrx::pg_sys::PartitionBoundSpec,
    ) -> *mut pgrx::pg_sys::PartitionBoundSpec;
    pub fn datumCopy(value: Datum, by_value: bool, length: c_int) -> Datum;
}

/// A builtin as the C function that `DirectFunctionCall` wants. pgrx's bindings add a guard, and
/// so have the wrong ABI.
macro_rules! builtin {
    ($name:ident) => {{
        unsafe extern "C-unwind" {
            fn $name(fcinfo: pgrx::pg_sys::FunctionCallInfo) -> pgrx::pg_sys::Datum;
        }
        Some($name as _)
    }};
}
pub(super) use builtin;
