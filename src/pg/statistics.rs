//! Column statistics that the planner lacks. A rollup's view, which is a UNION ALL, gets those of its stored branch.
//! The foreign table of a routed query borrows those of the columns that its own stand for.

use super::{list, relation};
use pgrx::pg_sys::{
    self, AppendRelInfo, AttrNumber, NodeTag, Oid, PlannerInfo, RTEKind, RangeTblEntry,
    VariableStatData,
};
use std::cell::Cell;

// SAFETY, for this file: the planner passes its live state, whose arrays have an element for each
// range table entry, and whose lists hold the node types that pathnodes.h states.

thread_local! {
    static PREVIOUS: Cell<pg_sys::get_relation_stats_hook_type> = const { Cell::new(None) };
    static LENDER: Cell<fn(Oid, i16) -> Option<Borrowed>> = const { Cell::new(|_, _| None) };
}

/// The statistics of a column, with another number of distinct values.
pub struct Borrowed {
    pub table: Oid,
    pub column: i16,
    pub distinct: f64,
}

/// A copy of what ANALYZE has recorded of a column.
fn recorded(table: Oid, column: i16) -> Option<pg_sys::HeapTuple> {
    let is_inherited = relation::kind(table) == Some(relation::Kind::Partitioned);
    let (cache, none) = (pg_sys::SysCacheIdentifier::STATRELATTINH as i32, pg_sys::Datum::null());
    let row = unsafe {
        pg_sys::SearchSysCacheCopy(cache, table.into(), column.into(), is_inherited.into(), none)
    };
    (!row.is_null()).then_some(row)
}

unsafe fn fields<'a>(row: pg_sys::HeapTuple) -> &'a mut pg_sys::FormData_pg_statistic {
    unsafe { &mut *pg_sys::heap_tuple_get_struct(row) }
}

/// How many values a column had when it was last analyzed.
pub fn distinct_values(table: Oid, column: i16) -> Option<f64> {
    let distinct = f64::from(unsafe { fields(recorded(table, column)?) }.stadistinct);
    Some(if distinct < 0.0 { -distinct * relation::row_estimate(table) } else { distinct })
        .filter(|&it| it >= 1.0)
}

unsafe fn of_added(table: Oid, column: AttrNumber, data: *mut VariableStatData) -> bool {
    unsafe extern "C-unwind" fn leave(_row: pg_sys::HeapTuple) {}
    let Some(from) = relation::is_internal(table).then(|| LENDER.get()(table, column)).flatten()
    else {
        return false;
    };
    let is_alike =
        relation::column_type(from.table, from.column) == relation::column_type(table, column);
    let Some(row) = is_alike.then(|| recorded(from.table, from.column)).flatten() else {
        return false;
    };
    unsafe {
        fields(row).stadistinct = from.distinct.max(1.0) as f32;
        // `acl_ok` stays false, so only leakproof operators see the values.
        (*data).statsTuple = row;
        (*data).freefunc = Some(leave);
    }
    true
}

/// `lender` is asked about the columns of the foreign tables that `Query::read_instead` adds.
pub fn install_hook(lender: fn(Oid, i16) -> Option<Borrowed>) {
    LENDER.set(lender);
    PREVIOUS.set(unsafe { pg_sys::get_relation_stats_hook });
    unsafe { pg_sys::get_relation_stats_hook = Some(hook) };
}

unsafe extern "C-unwind" fn hook(
    root: *mut PlannerInfo,
    entry: *mut RangeTblEntry,
    column: AttrNumber,
    data: *mut VariableStatData,
) -> bool {
    unsafe {
        let is_union = (*entry).rtekind == RTEKind::RTE_SUBQUERY && (*entry).inh && column > 0;
        let is_added = (*entry).relkind as u8 == pg_sys::RELKIND_FOREIGN_TABLE
            && !(*entry).inFromCl
            && column > 0;
        is_added && pg_sys::panic::pgrx_extern_c_guard(|| of_added((*entry).relid, column, data))
            || is_union && pg_sys::panic::pgrx_extern_c_guard(|| of_view(root, entry, column, data))
            || PREVIOUS.get().is_some_and(|previous| previous(root, entry, column, data))
    }
}

unsafe fn members<'a>(
    root: *mut PlannerInfo,
    parent: *mut RangeTblEntry,
) -> Vec<&'a mut AppendRelInfo> {
    let mut all = unsafe { list::items::<AppendRelInfo>((*root).append_rel_list) };
    all.retain(|member| unsafe { entry_at(root, member.parent_relid) } == parent);
    all
}

unsafe fn entry_at(root: *mut PlannerInfo, index: pg_sys::Index) -> *mut RangeTblEntry {
    unsafe { *(*root).simple_rte_array.add(index as usize) }
}

unsafe fn of_view(
    root: *mut PlannerInfo,
    union: *mut RangeTblEntry,
    column: AttrNumber,
    data: *mut VariableStatData,
) -> bool {
    unsafe {
        let [stored, live] = &members(root, union)[..] else { return false };
        let live = &*entry_at(root, live.child_relid);
        live.rtekind == RTEKind::RTE_RELATION
            && live.relkind == pg_sys::RELKIND_FOREIGN_TABLE as std::ffi::c_char
            && relation::is_internal(live.relid)
            && of_member(root, stored, column, data)
    }
}

/// Autovacuum analyzes only the partitions of a table, so the largest may have to stand for them all.
unsafe fn of_member(
    root: *mut PlannerInfo,
    member: &AppendRelInfo,
    column: AttrNumber,
    data: *mut VariableStatData,
) -> bool {
    unsafe {
        let planned = |member: &AppendRelInfo| {
            (*(*root).simple_rel_array.add(member.child_relid as usize)).as_ref()
        };
        let columns = list::pointers::<pg_sys::Var>(member.translated_vars);
        let own = columns
            .get(column as usize - 1)
            .filter(|it| it.as_ref().is_some_and(|it| it.xpr.type_ == NodeTag::T_Var));
        let Some((&own, _)) = own.zip(planned(member)) else { return false };
        let mut found = VariableStatData::default();
        pg_sys::examine_variable(root, own.cast(), 0, &mut found);
        if !found.statsTuple.is_null() {
            // `acl_ok` stays false, so only leakproof operators see the values.
            ((*data).statsTuple, (*data).freefunc) = (found.statsTuple, found.freefunc);
            return true;
        }
        let partitions = members(root, entry_at(root, member.child_relid));
        let largest =
            partitions.into_iter().max_by_key(|it| planned(it).map(|it| it.tuples as u64));
        largest.is_some_and(|largest| of_member(root, largest, (*own).varattno, data))
    }
}
