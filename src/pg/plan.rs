//! A query in the executor: what its plan may ask for, and which of its nodes holds what.

use super::expr::Expr;
use super::memory::Context;
use super::{compat, grouping, list, routine, sys, text};
use pgrx::pg_sys::NodeTag::*;
use pgrx::pg_sys::{self, Plan, PlanState};
use std::collections::BTreeSet;
use std::ffi::c_void;
use strata_limits::advice::{Cause, Holder};

// SAFETY, for this file: the query is live, a node's tag tells its type, and a node's pointers are
// null or valid wherever PostgreSQL checks for interrupts.

#[derive(Clone, Copy, PartialEq)]
pub struct Running(pub(super) *mut pg_sys::QueryDesc);

pub fn hash_mem_multiplier() -> f64 {
    unsafe { pg_sys::hash_mem_multiplier }
}

/// The bytes that one hash table may take.
pub fn hash_memory() -> usize {
    ((work_mem_kilobytes() << 10) as f64 * hash_mem_multiplier()) as usize
}

pub fn work_mem_kilobytes() -> u64 {
    unsafe { pg_sys::work_mem as u64 }
}

impl Running {
    pub fn may_be_parallel(self) -> bool {
        unsafe { (*(*self.0).plannedstmt).parallelModeNeeded }
    }

    /// How many times `work_mem` its nodes may use together.
    pub fn demand(self) -> f64 {
        unsafe {
            let planned = &*(*self.0).plannedstmt;
            let inner =
                list::cells(planned.subplans).iter().map(|cell| demand(cell.ptr_value.cast()));
            // For transition tables.
            let writes = f64::from((*self.0).operation != pg_sys::CmdType::CMD_SELECT);
            demand(planned.planTree) + inner.sum::<f64>() + writes
        }
    }

    /// `None` until it has started.
    pub fn context(self) -> Option<Context> {
        unsafe { (*self.0).estate.as_ref() }.map(|state| Context(state.es_query_cxt))
    }

    /// What its processes share, which is mostly the tables of parallel hash joins.
    pub fn shared_bytes(self) -> u64 {
        unsafe {
            (*(*self.0).estate).es_query_dsa.as_mut().map_or(0, |area| compat::area_bytes(area))
        }
    }

    /// Once each, though the partitions of a table share its subqueries.
    pub(super) fn for_each_node(self, mut visit: impl FnMut(*mut PlanState)) {
        #[pgrx::pg_guard]
        unsafe extern "C-unwind" fn descend(node: *mut PlanState, visit: *mut c_void) -> bool {
            unsafe {
                (*visit.cast::<&mut dyn FnMut(*mut PlanState) -> bool>())(node)
                    && pg_sys::planstate_tree_walker(node, Some(descend), visit)
            }
        }
        let (has_subqueries, mut seen) =
            (unsafe { !(*(*self.0).plannedstmt).subplans.is_null() }, BTreeSet::new());
        let mut visit: &mut dyn FnMut(*mut PlanState) -> bool =
            &mut |node| (!has_subqueries || seen.insert(node)).then(|| visit(node)).is_some();
        let visit = (&raw mut visit).cast();
        unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| descend((*self.0).planstate, visit)) };
    }

    /// The number of the node that holds most, and its bytes. A buffer of rows does not tell its
    /// size, so the fullest is taken to have what no node accounts for.
    pub fn largest(self) -> Option<(u32, u64)> {
        let (mut largest, mut fullest, mut known) = (None, None, 0);
        self.for_each_node(|node| unsafe {
            let (number, bytes) = ((*(*node).plan).plan_node_id as u32, private_bytes(node));
            known += bytes;
            let is_sharing = (*node).type_ == T_HashJoinState && (*(*node).plan).parallel_aware;
            largest = largest
                .max(Some((bytes + if is_sharing { self.shared_bytes() } else { 0 }, number)));
            fullest = fullest.max(buffered_rows(node).map(|rows| (rows, number)));
        });
        let rest = self.context()?.bytes().saturating_sub(known);
        largest
            .max(fullest.map(|(_, number)| (rest, number)))
            .map(|(bytes, number)| (number, bytes))
    }

    pub fn describe(self, number: u32, bytes: u64) -> Option<Holder> {
        let mut found = None;
        self.for_each_node(|node| unsafe {
            if (*(*node).plan).plan_node_id as u32 == number {
                let (label, cause) = describe(node);
                found = Some(Holder { label, bytes, cause });
            }
        });
        found
    }
}

unsafe fn demand(plan: *const Plan) -> f64 {
    let Some(node) = (unsafe { plan.as_ref() }) else { return 0.0 };
    unsafe {
        let all = |plans| list::cells(plans).iter().map(|cell| demand(cell.ptr_value.cast()));
        if !node.lefttree.is_null() {
            pg_sys::check_stack_depth();
        }
        let below = demand(node.lefttree) + demand(node.righttree);
        let with_workers = |workers: i32| below * f64::from(workers + 1);
        match node.type_ {
            T_Gather => with_workers((*plan.cast::<pg_sys::Gather>()).num_workers),
            T_GatherMerge => with_workers((*plan.cast::<pg_sys::GatherMerge>()).num_workers),
            T_Append => all((*plan.cast::<pg_sys::Append>()).appendplans).sum(),
            T_MergeAppend => all((*plan.cast::<pg_sys::MergeAppend>()).mergeplans).sum(),
            T_CustomScan if grouping::is_ours(plan.cast()) => below + hash_mem_multiplier(),
            T_CustomScan => {
                below + 1.0 + all((*plan.cast::<pg_sys::CustomScan>()).custom_plans).sum::<f64>()
            }
            T_SubqueryScan => demand((*plan.cast::<pg_sys::SubqueryScan>()).subplan),
            T_Agg
                if (*plan.cast::<pg_sys::Agg>()).aggstrategy >= pg_sys::AggStrategy::AGG_HASHED =>
            {
                below + hash_mem_multiplier()
            }
            // The blocks of a small sort can be twice what it counts.
            T_Agg => below + (2 * sorting_aggregates(node)).max(1) as f64,
            T_Hash | T_Memoize | T_SetOp | T_RecursiveUnion => below + hash_mem_multiplier(),
            // A rollup's live part keeps rows in buffers.
            T_ForeignScan | T_Sort | T_IncrementalSort | T_Material | T_WindowAgg | T_CteScan
            | T_FunctionScan | T_TableFuncScan | T_ProjectSet => below + 1.0,
            // Most bitmaps are small, and there may be one for each of a thousand partitions.
            T_BitmapHeapScan => 0.1,
            _ => below,
        }
    }
}

unsafe fn sorting_aggregates(node: &Plan) -> usize {
    let sorts = |expr: &Expr| {
        let call = expr.is_aggregate().then(|| unsafe { &*expr.as_ptr::<pg_sys::Aggref>() });
        call.is_some_and(|call| !call.aggorder.is_null() || !call.aggdistinct.is_null())
    };
    [node.targetlist, node.qual]
        .into_iter()
        .filter_map(Expr::new)
        .flat_map(Expr::nodes)
        .filter(sorts)
        .count()
}

unsafe fn bytes_in(context: pg_sys::MemoryContext) -> u64 {
    if context.is_null() { 0 } else { Context(context).bytes() }
}

unsafe fn bytes_for_row(context: *mut pg_sys::ExprContext) -> u64 {
    unsafe { context.as_ref().map_or(0, |context| bytes_in(context.ecxt_per_tuple_memory)) }
}

unsafe fn bytes_to_sort(sort: *mut pg_sys::Tuplesortstate) -> u64 {
    let mut figures = pg_sys::TuplesortInstrumentation::default();
    unsafe {
        if !sort.is_null() {
            pg_sys::tuplesort_get_stats(sort, &mut figures);
        }
        let has_spilled = !sort.is_null()
            && figures.spaceType == pg_sys::TuplesortSpaceType::SORT_SPACE_TYPE_DISK;
        (if has_spilled { pg_sys::work_mem.into() } else { figures.spaceUsed } as u64) << 10
    }
}

pub(super) unsafe fn transitions<'a>(
    node: *mut PlanState,
) -> &'a mut [pg_sys::AggStatePerTransData] {
    unsafe {
        let node = &*node.cast::<pg_sys::AggState>();
        if node.numtrans == 0 {
            &mut []
        } else {
            std::slice::from_raw_parts_mut(node.pertrans, node.numtrans as usize)
        }
    }
}

unsafe fn bytes_in_subqueries(node: *mut PlanState) -> u64 {
    unsafe {
        list::items::<pg_sys::SubPlanState>((*node).subPlan)
            .iter()
            .map(|inner| bytes_in(inner.hashtablecxt))
            .sum()
    }
}

unsafe fn private_bytes(node: *mut PlanState) -> u64 {
    unsafe {
        let own = match (*node).type_ {
            T_AggState => {
                let state = &*node.cast::<pg_sys::AggState>();
                let sets = (0..state.maxsets as usize)
                    .map(|set| bytes_for_row(*state.aggcontexts.add(set)));
                let sorts = transitions(node)
                    .iter()
                    .filter_map(|one| one.sortstates.as_ref())
                    .map(|&sort| bytes_to_sort(sort));
                let tables = compat::hash_table_contexts(state).map(|context| bytes_in(context));
                sets.chain(sorts).chain(tables).sum::<u64>() + bytes_for_row(state.hashcontext)
            }
            T_HashJoinState => {
                let (table, mut figures) = (
                    (*node.cast::<pg_sys::HashJoinState>()).hj_HashTable,
                    pg_sys::HashInstrumentation::default(),
                );
                if !table.is_null() {
                    sys::ExecHashAccumInstrumentation(&mut figures, table);
                }
                figures.space_peak as u64
            }
            T_SortState => bytes_to_sort((*node.cast::<pg_sys::SortState>()).tuplesortstate.cast()),
            T_IncrementalSortState => {
                let state = &*node.cast::<pg_sys::IncrementalSortState>();
                bytes_to_sort(state.fullsort_state) + bytes_to_sort(state.prefixsort_state)
            }
            T_WindowAggState => {
                let state = &*node.cast::<pg_sys::WindowAggState>();
                bytes_in(state.aggcontext) + bytes_in(state.partcontext)
            }
            T_CustomScanState => grouping::holdings(node).map_or(0, |(memory, _)| memory.bytes()),
            T_MemoizeState => (*node.cast::<pg_sys::MemoizeState>()).mem_used,
            T_SetOpState => bytes_in((*node.cast::<pg_sys::SetOpState>()).tableContext),
            T_RecursiveUnionState => {
                bytes_in((*node.cast::<pg_sys::RecursiveUnionState>()).tableContext)
            }
            _ => 0,
        };
        own + bytes_for_row((*node).ps_ExprContext) + bytes_in_subqueries(node)
    }
}

unsafe fn buffered_rows(node: *mut PlanState) -> Option<i64> {
    unsafe {
        let store = match (*node).type_ {
            T_MaterialState => (*node.cast::<pg_sys::MaterialState>()).tuplestorestate,
            T_CteScanState => (*node.cast::<pg_sys::CteScanState>()).cte_table,
            T_WindowAggState => (*node.cast::<pg_sys::WindowAggState>()).buffer,
            T_RecursiveUnionState => {
                (*node.cast::<pg_sys::RecursiveUnionState>()).intermediate_table
            }
            T_FunctionScanState | T_ForeignScanState => return Some(0),
            _ => return None,
        };
        (!store.is_null()).then(|| pg_sys::tuplestore_tuple_count(store))
    }
}

unsafe fn describe(node: *mut PlanState) -> (String, Cause) {
    unsafe {
        let (name, cause) = match (*node).type_ {
            _ if bytes_in_subqueries(node) > private_bytes(node) / 2 => {
                ("hashed SubPlan", Cause::Table)
            }
            T_AggState => return describe_aggregate(node),
            T_CustomScanState if let Some((_, row)) = grouping::holdings(node) => {
                let calls = Expr::of(row).nodes().into_iter().filter(|it| it.is_aggregate());
                return describe_calls("StrataAggregate", true, calls.map(Expr::as_ptr));
            }
            T_HashJoinState => {
                let kind =
                    if (*(*node).plan).parallel_aware { "Parallel Hash Join" } else { "Hash Join" };
                let side =
                    first_table((*node).righttree).map(|table| format!(" (build side: {table})"));
                return (format!("{kind}{}", side.unwrap_or_default()), Cause::BuildSide);
            }
            T_SortState => ("Sort", Cause::Spillable),
            T_IncrementalSortState => ("Incremental Sort", Cause::Spillable),
            T_MaterialState => ("Materialize", Cause::Spillable),
            T_MemoizeState => ("Memoize", Cause::Spillable),
            T_CteScanState => ("CTE Scan", Cause::Spillable),
            T_WindowAggState if private_bytes(node) > (pg_sys::work_mem as u64) << 10 => (
                "WindowAgg",
                Cause::Grouping { is_hashed: false, counts_distinct: false, collector: None },
            ),
            T_WindowAggState => ("WindowAgg", Cause::Spillable),
            T_SetOpState => ("HashSetOp", Cause::Table),
            T_RecursiveUnionState => ("Recursive Union", Cause::Table),
            T_FunctionScanState => ("Function Scan", Cause::Expressions),
            T_ForeignScanState => ("Foreign Scan", Cause::Expressions),
            _ => return (Holder::outside_plan(0).label, Cause::Expressions),
        };
        (name.into(), cause)
    }
}

unsafe fn describe_aggregate(node: *mut PlanState) -> (String, Cause) {
    use pg_sys::AggStrategy::*;
    let (strategy, calls) =
        unsafe { ((*node.cast::<pg_sys::AggState>()).aggstrategy, transitions(node)) };
    let kind = match strategy {
        AGG_PLAIN => "Aggregate",
        AGG_SORTED => "GroupAggregate",
        AGG_HASHED => "HashAggregate",
        _ => "MixedAggregate",
    };
    unsafe { describe_calls(kind, strategy >= AGG_HASHED, calls.iter().map(|one| one.aggref)) }
}

unsafe fn describe_calls(
    kind: &str,
    is_hashed: bool,
    calls: impl Iterator<Item = *mut pg_sys::Aggref>,
) -> (String, Cause) {
    let spelling = |call: *mut pg_sys::Aggref| {
        let call = unsafe { &*call };
        routine::name(call.aggfnoid) + if call.aggdistinct.is_null() { "" } else { "(DISTINCT)" }
    };
    let mut names: Vec<String> = calls.map(spelling).collect();
    names.sort();
    names.dedup();
    let cause = Cause::Grouping {
        is_hashed,
        counts_distinct: names
            .iter()
            .any(|name| name == "count(DISTINCT)" || name.starts_with("uniq_exact")),
        collector: names
            .iter()
            .find(|name| name.contains("_agg") || name.starts_with("xmlagg"))
            .cloned(),
    };
    (if names.is_empty() { kind.into() } else { format!("{kind} ({})", names.join(", ")) }, cause)
}

/// What the query calls the first table at or below a node.
unsafe fn first_table(node: *mut PlanState) -> Option<String> {
    unsafe {
        let mut node = node;
        while !(*node).lefttree.is_null() && (*node).type_ != T_BitmapHeapScanState {
            node = (*node).lefttree;
        }
        if (*node).type_ == T_AppendState && (*node.cast::<pg_sys::AppendState>()).as_nplans > 0 {
            return first_table(*(*node.cast::<pg_sys::AppendState>()).appendplans);
        }
        let index = super::scans::is_scan(node)
            .then(|| (*(*node).plan.cast::<pg_sys::Scan>()).scanrelid)?;
        let entry =
            list::cells((*(*node).state).es_range_table).get((index as usize).checked_sub(1)?)?;
        text::read((*entry.ptr_value.cast::<pg_sys::RangeTblEntry>()).eref.as_ref()?.aliasname)
    }
}
