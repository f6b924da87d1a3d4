//! The hooks that let us choose among plans: around the planner, and before a plan starts to run.

use super::expr::{Expr, NodeKind};
use super::query::Query;
use super::{compat, list, memory};
use pgrx::pg_sys::panic::pgrx_extern_c_guard as guard;
use pgrx::pg_sys::{self, NodeTag, Oid, PlannedStmt, QueryDesc, RTEKind};
use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

// SAFETY, for this file: the planner may change the tree that it is given, whose lists hold the node
// types that parsenodes.h and plannodes.h state.

/// The values of a query's parameters, where the plan is made for them.
#[derive(Clone, Copy)]
pub struct Parameters(pg_sys::ParamListInfo);

impl Parameters {
    pub const UNKNOWN: Self = Self(null_mut());

    /// With parameters and stable functions as they are now. It is good for estimates only.
    pub fn estimate(self, expr: Expr) -> Expr {
        Expr::of(unsafe { pg_sys::estimate_expression_value(self.planner(), expr.as_ptr()) })
    }

    /// A copy of a statement with constants for the parameters that its plan is made for, as the planner will put in.
    pub fn bind(self, statement: Query) -> Query {
        if self.0.is_null() {
            return statement.copy();
        }
        let planner = self.planner();
        statement.copy().rewritten(0, &mut |node, _| {
            let inner =
                if let NodeKind::RelabelType(inner) = node.node_kind() { inner } else { node };
            (matches!(inner.node_kind(), NodeKind::Param(_)) && !inner.is_placeholder()).then(
                || Expr::of(unsafe { pg_sys::eval_const_expressions(planner, node.as_ptr()) }),
            )
        })
    }

    /// As much of a planner's state as simplifying needs.
    pub(super) fn planner(self) -> *mut pg_sys::PlannerInfo {
        let glob = memory::boxed(pg_sys::PlannerGlobal {
            type_: NodeTag::T_PlannerGlobal,
            boundParams: self.0,
            ..Default::default()
        });
        memory::boxed(pg_sys::PlannerInfo {
            type_: NodeTag::T_PlannerInfo,
            glob,
            parse: Query::empty().0,
            ..Default::default()
        })
    }
}

/// A statement that is being planned.
pub struct Planning {
    pub query: Query,
    pub parameters: Parameters,
    /// Whether the plan is for one run, which is about to start.
    pub is_starting: bool,
    source: *const c_char,
    options: c_int,
}

impl Planning {
    /// For a query that will not be run.
    pub fn of(query: Query) -> Self {
        let options = pg_sys::CURSOR_OPT_PARALLEL_OK as c_int;
        Self {
            query,
            parameters: Parameters::UNKNOWN,
            is_starting: true,
            source: c"".as_ptr(),
            options,
        }
    }

    /// The query string, which may have other statements too.
    pub fn text(&self) -> &[u8] {
        if self.source.is_null() {
            &[]
        } else {
            unsafe { std::ffi::CStr::from_ptr(self.source) }.to_bytes()
        }
    }

    pub fn inserted_table(&self) -> Option<Oid> {
        let tree = self.query.tree();
        (tree.commandType == pg_sys::CmdType::CMD_INSERT)
            .then(|| self.query.range_entry(tree.resultRelation as usize).relid)
    }

    /// Whether it may sum rows up, or pick the first of them.
    pub fn may_summarize(&self) -> bool {
        let tree = self.query.tree();
        let picks = !tree.distinctClause.is_null()
            || !tree.sortClause.is_null() && !tree.limitCount.is_null();
        picks || tree.hasWindowFuncs || self.query.has_groups() || self.query.has_inner_queries()
    }

    /// Whether it is neither in a restricted operation, as all our own statements are, nor in a parallel one.
    pub fn is_free(&self) -> bool {
        unsafe { !pg_sys::InSecurityRestrictedOperation() && !pg_sys::IsInParallelMode() }
    }

    /// Plans another form of the statement, and spoils that tree.
    pub fn plan(&self, query: Query) -> Planned {
        Planned(unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| self.plan_unguarded(query)) })
    }

    unsafe fn plan_unguarded(&self, query: Query) -> *mut PlannedStmt {
        unsafe extern "C-unwind" {
            fn standard_planner(
                _: *mut pg_sys::Query,
                _: *const c_char,
                _: c_int,
                _: pg_sys::ParamListInfo,
            ) -> *mut PlannedStmt;
        }
        unsafe {
            PREVIOUS.get().unwrap_or(standard_planner)(
                query.0,
                self.source,
                self.options,
                self.parameters.0,
            )
        }
    }
}

#[derive(Clone, Copy)]
pub struct Planned(*mut PlannedStmt);

impl Planned {
    pub fn cost(self) -> f64 {
        unsafe { (*(*self.0).planTree).total_cost }
    }

    /// Whether it has an index scan that costs more than `most` for each row, as reading scattered pages from disk does.
    pub fn has_random_reads(self, most: f64) -> bool {
        use NodeTag::*;
        let statement = unsafe { &*self.0 };
        let mut unvisited =
            [vec![statement.planTree], unsafe { list::pointers(statement.subplans) }].concat();
        while let Some(plan) = unvisited.pop() {
            let Some(node) = (unsafe { plan.as_ref() }) else { continue };
            unvisited.extend([node.lefttree, node.righttree]);
            match node.type_ {
                T_IndexScan | T_IndexOnlyScan | T_BitmapHeapScan
                    if node.total_cost > most * node.plan_rows =>
                {
                    return true;
                }
                T_Append => unvisited.extend(unsafe {
                    list::pointers((*plan.cast::<pg_sys::Append>()).appendplans)
                }),
                T_MergeAppend => unvisited.extend(unsafe {
                    list::pointers((*plan.cast::<pg_sys::MergeAppend>()).mergeplans)
                }),
                T_SubqueryScan => {
                    unvisited.push(unsafe { (*plan.cast::<pg_sys::SubqueryScan>()).subplan })
                }
                _ => {}
            }
        }
        false
    }

    /// Has it be used only by the current role, and only while that keeps its rights.
    pub fn depend_on_role(self) {
        unsafe { (*self.0).dependsOnRole = true };
        super::caches::replan_at_next_change();
    }

    /// Has `Chooser::is_outdated` be asked about `premise` before each run, which may then get a new plan for `statement`.
    ///
    /// Both are kept in a last entry of the range table. PostgreSQL leaves no subquery in those, and copies it with the plan.
    pub fn keep_premise(self, planning: &Planning, statement: Query, premise: &[u8]) {
        let kept = [Expr::of_bytes(premise), Expr::of_bytes(&planning.options.to_ne_bytes())];
        let entry = memory::boxed(pg_sys::RangeTblEntry {
            type_: NodeTag::T_RangeTblEntry,
            rtekind: RTEKind::RTE_SUBQUERY,
            subquery: statement.0,
            eref: unsafe { pg_sys::makeAlias(PREMISE.as_ptr(), null_mut()) },
            securityQuals: Expr::list(&kept),
            ..Default::default()
        });
        unsafe { (*self.0).rtable = pg_sys::lappend((*self.0).rtable, entry.cast()) };
    }
}

const PREMISE: &std::ffi::CStr = c"*PG_STRATA PREMISE*";

/// The cost of processing one row, in the planner's units.
pub fn row_cost() -> f64 {
    unsafe { pg_sys::cpu_tuple_cost }
}

pub trait Chooser {
    /// What is kept from before the planner runs.
    type Saved: Copy;

    /// Sees each statement before it is planned. Returns `None` to leave it to the planner, or a plan to do without that.
    fn before(planning: &Planning) -> Option<Result<Planned, Self::Saved>>;

    /// Returns the plan to use in place of the planner's, or that one.
    fn after(planning: &Planning, saved: Self::Saved, plain: Planned) -> Planned;

    fn is_outdated(premise: &[u8]) -> bool;
}

thread_local! {
    static PREVIOUS: Cell<pg_sys::planner_hook_type> = const { Cell::new(None) };
    static PREVIOUS_START: Cell<pg_sys::ExecutorStart_hook_type> = const { Cell::new(None) };
    /// The statement that `start` is having planned again.
    static STARTING: Cell<*mut pg_sys::Query> = const { Cell::new(null_mut()) };
}

/// After our other hooks, so that they see the plan that will run.
pub fn install_hooks<C: Chooser>() {
    unsafe {
        PREVIOUS.set((&raw mut pg_sys::planner_hook).replace(Some(hook::<C>)));
        PREVIOUS_START.set((&raw mut pg_sys::ExecutorStart_hook).replace(Some(start::<C>)));
    }
}

/// As in the utility hook, others' errors must cross no guard.
unsafe extern "C-unwind" fn hook<C: Chooser>(
    query: *mut pg_sys::Query,
    source: *const c_char,
    options: c_int,
    parameters: pg_sys::ParamListInfo,
) -> *mut PlannedStmt {
    let is_starting = STARTING.get() == query && !STARTING.replace(null_mut()).is_null();
    let planning = Planning {
        query: Query(query),
        parameters: Parameters(parameters),
        is_starting,
        source,
        options,
    };
    let mut plan = null_mut();
    let mut run = || unsafe {
        plan = match guard(|| C::before(&planning)) {
            None => planning.plan_unguarded(planning.query),
            Some(Ok(planned)) => planned.0,
            Some(Err(saved)) => {
                let plain = Planned(planning.plan_unguarded(planning.query));
                guard(|| C::after(&planning, saved, plain)).0
            }
        };
    };
    unsafe { super::statement::AROUND_PLAN.get()(query, source, &mut run) };
    plan
}

unsafe extern "C-unwind" fn start<C: Chooser>(running: *mut QueryDesc, flags: c_int) {
    unsafe extern "C-unwind" {
        fn pg_plan_query(
            _: *mut pg_sys::Query,
            _: *const c_char,
            _: c_int,
            _: pg_sys::ParamListInfo,
        ) -> *mut PlannedStmt;
    }
    unsafe {
        let last = list::cells((*(*running).plannedstmt).rtable).last();
        if let Some(entry) = last.map(|cell| &*cell.ptr_value.cast::<pg_sys::RangeTblEntry>())
            && !entry.subquery.is_null()
            && let Some((statement, mut options)) = guard(|| if_outdated::<C>(entry))
        {
            if flags as u32 & pg_sys::EXEC_FLAG_BACKWARD != 0 {
                options |= pg_sys::CURSOR_OPT_SCROLL as c_int;
            }
            STARTING.set(statement.0);
            (*running).plannedstmt =
                pg_plan_query(statement.0, (*running).sourceText, options, (*running).params);
        }
        PREVIOUS_START.get().expect("our other hooks are installed first")(running, flags);
    }
}

/// Returns a copy of the statement that `Planned::keep_premise` has kept, and the options that it was planned with.
unsafe fn if_outdated<C: Chooser>(entry: &pg_sys::RangeTblEntry) -> Option<(Query, c_int)> {
    let is_ours = unsafe { std::ffi::CStr::from_ptr(entry.eref.as_ref()?.aliasname) } == PREMISE;
    let [premise, options] = unsafe { Expr::all_of(entry.securityQuals) }[..] else { return None };
    (is_ours && !super::transaction::is_parallel() && C::is_outdated(&premise.bytes())).then(
        || {
            Some((
                Query(entry.subquery).copy(),
                c_int::from_ne_bytes(options.bytes().try_into().ok()?),
            ))
        },
    )?
}

impl Query {
    pub fn is_aggregating(self) -> bool {
        self.tree().hasAggs || !self.tree().groupClause.is_null()
    }

    pub fn has_inner_queries(self) -> bool {
        let query = self.tree();
        let is_subquery = |cell: &pg_sys::ListCell| unsafe {
            (*cell.ptr_value.cast::<pg_sys::RangeTblEntry>()).rtekind == RTEKind::RTE_SUBQUERY
        };
        query.hasSubLinks
            || !query.cteList.is_null()
            || unsafe { list::cells(query.rtable) }.iter().any(is_subquery)
    }

    /// The tables that it names itself.
    pub fn tables(self) -> Vec<Oid> {
        let entries = unsafe { list::items::<pg_sys::RangeTblEntry>(self.tree().rtable) };
        entries
            .into_iter()
            .filter(|entry| entry.rtekind == RTEKind::RTE_RELATION)
            .map(|entry| entry.relid)
            .collect()
    }

    /// Whether it names a relation of our own schema, at any depth.
    pub fn reads_internal(self) -> bool {
        self.and_inner().into_iter().flat_map(Self::tables).any(super::relation::is_internal)
    }

    /// The views that it names itself, once they are expanded.
    pub fn views(self) -> Vec<Oid> {
        let entries =
            unsafe { list::items::<pg_sys::RangeTblEntry>(self.tree().rtable) }.into_iter();
        let subqueries = entries.filter(|entry| entry.rtekind == RTEKind::RTE_SUBQUERY);
        subqueries.filter_map(|entry| unsafe { compat::expanded_view(entry) }).collect()
    }
}
