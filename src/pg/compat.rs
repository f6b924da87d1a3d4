//! Every difference between PostgreSQL versions. A new version takes the newest path.

// SAFETY, for this file: each function passes its arguments on, and asks what its callee asks.
#![allow(unsafe_op_in_unsafe_fn)]

use super::list;
use pgrx::pg_sys::{self, Node, Oid};
use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

macro_rules! before_16 {
    ($old:block else $new:block) => {{
        #[cfg(feature = "pg15")]
        $old
        #[cfg(not(feature = "pg15"))]
        $new
    }};
}

macro_rules! before_17 {
    ($old:block else $new:block) => {{
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        $old
        #[cfg(not(any(feature = "pg15", feature = "pg16")))]
        $new
    }};
}

macro_rules! before_18 {
    ($old:block else $new:block) => {{
        #[cfg(any(feature = "pg15", feature = "pg16", feature = "pg17"))]
        $old
        #[cfg(not(any(feature = "pg15", feature = "pg16", feature = "pg17")))]
        $new
    }};
}

pub fn decode_time_zone(name: *mut c_char) -> *mut pg_sys::pg_tz {
    unsafe {
        before_16!({
                    let length = std::ffi::CStr::from_ptr(name).count_bytes() as c_int;
                    let lower = pg_sys::downcase_truncate_identifier(name, length, false);
                    let (mut offset, mut zone) = (0, null_mut());
                    match pg_sys::DecodeTimezoneAbbrev(0, lower, &mut offset, &mut zone) as u32 {
                        pg_sys::TZ | pg_sys::DTZ => pg_sys::pg_tzset_offset((-offset).into()),
                        pg_sys::DYNTZ => zone,
                        _ => std::ptr::NonNull::new(pg_sys::pg_tzset(name)).map_or_else(
                            || {
        let message = format!("time zone \"{}\" not recognized", super::text::read(name).unwrap_or_default());
        let hint = "An untyped third argument is a time zone. Name or cast an origin or an offset.";
        super::error::raise(pgrx::PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE, message, hint)
        },
                            std::ptr::NonNull::as_ptr,
                        ),
                    }
                } else {
                    pg_sys::DecodeTimezoneNameToTz(name)
                })
    }
}

pub fn may_execute(function: Oid, role: Oid) -> bool {
    let right = pg_sys::ACL_EXECUTE as _;
    let verdict = unsafe {
        before_16!({
            pg_sys::pg_proc_aclcheck(function, role, right)
        } else {
            pg_sys::object_aclcheck(pg_sys::ProcedureRelationId, function, role, right)
        })
    };
    verdict == pg_sys::AclResult::ACLCHECK_OK
}

pub fn may_use(schema: Oid, role: Oid) -> bool {
    let right = pg_sys::ACL_USAGE as _;
    let verdict = unsafe {
        before_16!({
            pg_sys::pg_namespace_aclcheck(schema, role, right)
        } else {
            pg_sys::object_aclcheck(pg_sys::NamespaceRelationId, schema, role, right)
        })
    };
    verdict == pg_sys::AclResult::ACLCHECK_OK
}

/// Whether an abbreviation is looked up in the session's TimeZone first.
pub const HAS_OWN_ABBREVIATIONS: bool = before_18!({ false } else { true });

/// Those that come before `timezone_abbreviations` while the zone is the session's.
pub unsafe fn abbreviations(zone: *const pg_sys::pg_tz) -> Vec<String> {
    before_18!({
        let _ = zone;
        Vec::new()
    } else {
        let mut position = 0;
        std::iter::from_fn(|| super::text::read(pg_sys::pg_get_next_timezone_abbrev(&mut position, zone))).collect()
    })
}

/// From 1 for "less" to 6 for "different".
pub fn btree_strategy(operator: Oid) -> Option<usize> {
    unsafe {
        before_18!({
            let meanings = pg_sys::get_op_btree_interpretation(operator);
            Some(list::items::<pg_sys::OpBtreeInterpretation>(meanings).first()?.strategy as usize)
        } else {
            let meanings = pg_sys::get_op_index_interpretation(operator);
            Some(list::items::<pg_sys::OpIndexInterpretation>(meanings).first()?.cmptype as usize)
        })
    }
}

pub type Mutator = unsafe extern "C-unwind" fn(*mut Node, *mut c_void) -> *mut Node;

pub unsafe fn mutate_children(
    node: *mut Node,
    mutator: Mutator,
    context: *mut c_void,
) -> *mut Node {
    before_16!({
        let untyped = std::mem::transmute::<Mutator, unsafe extern "C-unwind" fn() -> *mut Node>(mutator);
        pg_sys::expression_tree_mutator(node, Some(untyped), context)
    } else {
        pg_sys::expression_tree_mutator_impl(node, Some(mutator), context)
    })
}

/// Rewrites references to a join's or a grouping's columns in terms of the tables' columns.
pub unsafe fn flatten(query: *mut pg_sys::Query, node: *mut Node) -> *mut Node {
    flatten_joins(
        query,
        before_18!({ node } else { pg_sys::flatten_group_exprs(null_mut(), query, node) }),
    )
}

/// As `flatten`, for the columns of joins alone.
pub unsafe fn flatten_joins(query: *mut pg_sys::Query, node: *mut Node) -> *mut Node {
    before_16!({
        pg_sys::flatten_join_alias_vars(query, node)
    } else {
        pg_sys::flatten_join_alias_vars(null_mut(), query, node)
    })
}

pub unsafe fn run_to_completion(query: *mut pg_sys::QueryDesc) {
    let forward = pg_sys::ScanDirection::ForwardScanDirection;
    before_18!({ pg_sys::ExecutorRun(query, forward, 0, true) } else { pg_sys::ExecutorRun(query, forward, 0) })
}

pub unsafe fn foreign_path(
    root: *mut pg_sys::PlannerInfo,
    relation: *mut pg_sys::RelOptInfo,
    startup: f64,
    total: f64,
    outer: pg_sys::Relids,
) -> *mut pg_sys::ForeignPath {
    use pg_sys::create_foreignscan_path as create;
    let (target, rows, none) = (null_mut(), (*relation).rows, null_mut());
    before_17!({
        create(root, relation, target, rows, startup, total, none, outer, null_mut(), none)
    } else {
        before_18!({
            create(root, relation, target, rows, startup, total, none, outer, null_mut(), none, none)
        } else {
            create(root, relation, target, rows, 0, startup, total, none, outer, null_mut(), none, none)
        })
    })
}

/// Builds an index without asking for the right to create objects in its schema.
pub unsafe fn define_index(table: Oid, statement: *mut pg_sys::IndexStmt) {
    let none = Oid::INVALID;
    before_16!({
        pg_sys::DefineIndex(table, statement, none, none, none, false, false, true, false, false);
    } else {
        pg_sys::DefineIndex(table, statement, none, none, none, -1, false, false, true, false, false);
    })
}

pub unsafe fn set_signal_handler(signal: u32, handler: unsafe extern "C-unwind" fn(c_int)) {
    before_18!({
        pg_sys::pqsignal(signal as c_int, Some(handler));
    } else {
        pg_sys::pqsignal_be(signal as c_int, Some(handler));
    })
}

pub unsafe fn mutate_query(
    query: *mut pg_sys::Query,
    mutator: Mutator,
    context: *mut c_void,
) -> *mut pg_sys::Query {
    let flags = pg_sys::QTW_IGNORE_JOINALIASES as c_int;
    before_16!({
        let untyped = std::mem::transmute::<Mutator, unsafe extern "C-unwind" fn() -> *mut Node>(mutator);
        pg_sys::query_tree_mutator(query, Some(untyped), context, flags)
    } else {
        pg_sys::query_tree_mutator_impl(query, Some(mutator), context, flags)
    })
}

/// Has a relation that is new to the query need no rights.
pub unsafe fn need_no_rights(_query: *mut pg_sys::Query, _entry: *mut pg_sys::RangeTblEntry) {
    before_16!({} else {
        unsafe extern "C-unwind" {
            fn addRTEPermissionInfo(all: *mut *mut pg_sys::List, entry: *mut pg_sys::RangeTblEntry) -> *mut c_void;
        }
        pg_sys::ffi::pg_guard_ffi_boundary(|| addRTEPermissionInfo(&raw mut (*_query).rteperminfos, _entry));
    });
}

/// Appends the range table of `inner`, with the rights that it needs.
pub unsafe fn append_range_table(query: *mut pg_sys::Query, inner: *mut pg_sys::Query) {
    before_16!({
        (*query).rtable = pg_sys::list_concat((*query).rtable, (*inner).rtable);
    } else {
        let (tables, rights) = (&raw mut (*query).rtable, &raw mut (*query).rteperminfos);
        pg_sys::CombineRangeTables(tables, rights, (*inner).rtable, (*inner).rteperminfos);
    })
}

/// The view that a subquery in the range table was expanded from.
pub unsafe fn expanded_view(entry: &pg_sys::RangeTblEntry) -> Option<Oid> {
    before_16!({
        let old = list::items::<pg_sys::RangeTblEntry>((*entry.subquery).rtable).into_iter().next()?;
        let is_view = old.rtekind == pg_sys::RTEKind::RTE_RELATION && old.relkind as u8 == pg_sys::RELKIND_VIEW;
        is_view.then_some(old.relid)
    } else {
        Some(entry.relid).filter(|&view| view != Oid::INVALID)
    })
}

/// Whether each column says which outer joins can null it.
pub const MARKS_NULLABLE: bool = before_16!({ false } else { true });

/// `joins` are range table indexes.
pub unsafe fn set_nulling_joins(_column: *mut pg_sys::Var, _joins: &[usize]) {
    before_16!({} else {
        let add = |all, &join: &usize| pg_sys::bms_add_member(all, join as c_int);
        (*_column).varnullingrels = _joins.iter().fold(null_mut(), add);
    })
}

/// Replaces the keys, if this is the entry that stands for a query's groups.
pub fn set_group_expressions(_entry: &mut pg_sys::RangeTblEntry, _keys: *mut pg_sys::List) {
    before_18!({} else { _entry.groupexprs = _keys })
}

/// For a query whose range table has lost the entry for its groups.
pub fn forget_groups(_query: &mut pg_sys::Query) {
    before_18!({} else { _query.hasGroupRTE = false });
}

/// The keys, if this is the entry that stands for a query's groups.
pub fn group_expressions(_entry: &pg_sys::RangeTblEntry) -> *mut pg_sys::List {
    before_18!({ null_mut() } else { _entry.groupexprs })
}

/// The first of the timeouts that extensions may register.
pub const USER_TIMEOUT: c_int = if cfg!(any(feature = "pg15", feature = "pg16")) { 12 } else { 13 };

pub unsafe extern "C-unwind" fn run_hook<W: super::statement::Watcher>(
    query: *mut pg_sys::QueryDesc,
    direction: pg_sys::ScanDirection::Type,
    count: u64,
    #[cfg(any(feature = "pg15", feature = "pg16", feature = "pg17"))] is_once: bool,
) {
    before_18!({
        unsafe extern "C-unwind" {
            fn standard_ExecutorRun(_: *mut pg_sys::QueryDesc, _: pg_sys::ScanDirection::Type, _: u64, _: bool);
        }
        super::statement::run::<W>(query, |next| next.unwrap_or(standard_ExecutorRun)(query, direction, count, is_once));
    } else {
        unsafe extern "C-unwind" {
            fn standard_ExecutorRun(_: *mut pg_sys::QueryDesc, _: pg_sys::ScanDirection::Type, _: u64);
        }
        super::statement::run::<W>(query, |next| next.unwrap_or(standard_ExecutorRun)(query, direction, count));
    })
}

pub fn hash_table_contexts(node: &pg_sys::AggState) -> [pg_sys::MemoryContext; 2] {
    [node.hash_metacxt, before_18!({ null_mut() } else { node.hash_tablecxt })]
}

/// The size of the segments of a dynamic shared area.
pub unsafe fn area_bytes(area: *mut pg_sys::dsa_area) -> u64 {
    before_17!({
        /// The start of `dsa_area_control`, which these versions give no function to read.
        #[repr(C)]
        struct Control {
            header: [usize; 7],
            handles: [u32; 1 + 1_024],
            bins: [usize; 16],
            pools: [Pool; 38],
            total_segment_size: usize,
        }
        #[repr(C)]
        struct Pool(pg_sys::LWLock, [u64; 4]);
        (&raw const (**area.cast::<*const Control>()).total_segment_size).read_volatile() as u64
    } else {
        pg_sys::dsa_get_total_size(area) as u64
    })
}

/// Replaces the columns of table 1 with the targets of the same numbers, also in subqueries.
pub unsafe fn replace_columns(
    node: *mut Node,
    table: *mut pg_sys::RangeTblEntry,
    targets: *mut pg_sys::List,
) -> *mut Node {
    let (missing, mut has_subqueries) =
        (pg_sys::ReplaceVarsNoMatchOption::REPLACEVARS_REPORT_ERROR, false);
    before_18!({
        pg_sys::ReplaceVarsFromTargetList(node, 1, 0, table, targets, missing, 0, &mut has_subqueries)
    } else {
        pg_sys::ReplaceVarsFromTargetList(node, 1, 0, table, targets, 0, missing, 0, &mut has_subqueries)
    })
}

pub unsafe fn waive_rights(query: *mut pg_sys::Query) {
    before_16!({
        list::items::<pg_sys::RangeTblEntry>((*query).rtable).into_iter().for_each(|entry| entry.requiredPerms = 0);
    } else {
        list::items::<pg_sys::RTEPermissionInfo>((*query).rteperminfos).into_iter().for_each(|entry| entry.requiredPerms = 0);
    })
}

/// The setting `event_triggers`.
pub fn are_event_triggers_on() -> bool {
    before_17!({ true } else {
        unsafe extern "C" {
            static mut event_triggers: bool;
        }
        unsafe { event_triggers }
    })
}

pub const SET_EXPRESSION: Option<pg_sys::AlterTableType::Type> =
    before_17!({ None } else { Some(pg_sys::AlterTableType::AT_SetExpression) });

/// The role whose rights reach a foreign table: a view's owner, or else the current one.
pub unsafe fn role_of_scan(node: *mut pg_sys::ForeignScanState) -> Oid {
    let plan = &*(*node).ss.ps.plan.cast::<pg_sys::ForeignScan>();
    let named = before_16!({
        let entries = list::cells((*(*node).ss.ps.state).es_range_table);
        (*entries[plan.scan.scanrelid as usize - 1].ptr_value.cast::<pg_sys::RangeTblEntry>()).checkAsUser
    } else {
        plan.checkAsUser
    });
    if named == Oid::INVALID { pg_sys::GetUserId() } else { named }
}

pub const HAS_PARALLEL_SUBTRANSACTIONS: bool = pg_sys::PG_MAJORVERSION_NUM >= 17;

/// Has the outer joins that can null `model` null `column` too.
///
/// # Safety
/// Both must be live.
pub unsafe fn null_like(_column: *mut pg_sys::Var, _model: *mut pg_sys::Var) {
    // SAFETY: as the caller vouches.
    #[cfg(not(feature = "pg15"))]
    unsafe {
        (*_column).varnullingrels = pg_sys::bms_copy((*_model).varnullingrels);
    }
}

/// A copy of the next value of a sort of datums that has no NULL.
pub unsafe fn next_sorted(sort: *mut pg_sys::Tuplesortstate) -> Option<pg_sys::Datum> {
    let (mut value, mut is_null) = (pg_sys::Datum::null(), false);
    let is_found = before_16!({
        pg_sys::tuplesort_getdatum(sort, true, &mut value, &mut is_null, null_mut())
    } else {
        pg_sys::tuplesort_getdatum(sort, true, true, &mut value, &mut is_null, null_mut())
    });
    is_found.then_some(value)
}

/// From PostgreSQL 18, a NOT NULL constraint may be NOT VALID. `column` counts from zero.
pub unsafe fn is_never_null(columns: pg_sys::TupleDesc, column: usize) -> bool {
    before_18!({
        (*(*columns).attrs.as_ptr().add(column)).attnotnull
    } else {
        (*(*columns).compact_attrs.as_ptr().add(column)).attnullability as u8 == pg_sys::ATTNULLABLE_VALID
    })
}

pub(super) fn is_descending(key: &pg_sys::PathKey) -> bool {
    #[cfg(feature = "pg18")]
    return key.pk_cmptype == pg_sys::CompareType::COMPARE_GT;
    #[cfg(not(feature = "pg18"))]
    return key.pk_strategy == pg_sys::BTGreaterStrategyNumber as i32;
}

/// For a query that has been given a range table with no relation in it.
pub fn forget_rights(_query: &mut pg_sys::Query) {
    before_16!({} else { _query.rteperminfos = null_mut() });
}
