//! The hook on the planner, and changing what a query reads before it is planned.

use super::expr::Expr;
use super::query::Query;
use super::{compat, list, memory, relation, text};
use pgrx::pg_sys::{self, Node, NodeTag, Oid, PlannedStmt, RTEKind};
use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

// SAFETY, for this file: the planner may change the tree that it is given, whose lists hold the node
// types that parsenodes.h states.

/// The values of a query's parameters, where the plan is made for them.
#[derive(Clone, Copy)]
pub struct Parameters(pg_sys::ParamListInfo);

impl Parameters {
    pub const UNKNOWN: Self = Self(null_mut());

    /// With parameters and stable functions as they are now. It is good for estimates only.
    pub fn estimate(self, expr: Expr) -> Expr {
        let glob = memory::boxed(pg_sys::PlannerGlobal {
            type_: NodeTag::T_PlannerGlobal,
            boundParams: self.0,
            ..Default::default()
        });
        let parse = memory::boxed(pg_sys::Query { type_: NodeTag::T_Query, ..Default::default() });
        let root = memory::boxed(pg_sys::PlannerInfo {
            type_: NodeTag::T_PlannerInfo,
            glob,
            parse,
            ..Default::default()
        });
        Expr::of(unsafe { pg_sys::estimate_expression_value(root, expr.as_ptr()) })
    }
}

/// A statement that is about to be planned.
pub struct Planning {
    pub query: Query,
    pub parameters: Parameters,
    source: *const c_char,
}

impl Planning {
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

    /// Whether it may aggregate, and is neither in a restricted operation, as all our own are, nor in a parallel one.
    pub fn is_free_aggregate(&self) -> bool {
        (self.query.is_aggregating() || self.query.has_inner_queries())
            && unsafe { !pg_sys::InSecurityRestrictedOperation() && !pg_sys::IsInParallelMode() }
    }
}

thread_local! {
    static HANDLER: Cell<fn(&Planning) -> bool> = const { Cell::new(|_| false) };
    static PREVIOUS: Cell<pg_sys::planner_hook_type> = const { Cell::new(None) };
}

/// The handler returns whether the plan holds only for the current role and its present rights.
pub fn install_hook(handler: fn(&Planning) -> bool) {
    HANDLER.set(handler);
    PREVIOUS.set(unsafe { pg_sys::planner_hook });
    unsafe { pg_sys::planner_hook = Some(hook) };
}

/// As in the utility hook, others' errors must cross no guard.
unsafe extern "C-unwind" fn hook(
    query: *mut pg_sys::Query,
    source: *const c_char,
    options: c_int,
    parameters: pg_sys::ParamListInfo,
) -> *mut PlannedStmt {
    unsafe extern "C-unwind" {
        fn standard_planner(
            _: *mut pg_sys::Query,
            _: *const c_char,
            _: c_int,
            _: pg_sys::ParamListInfo,
        ) -> *mut PlannedStmt;
    }
    let mut plan = null_mut();
    let mut run = || unsafe {
        let planning = Planning { query: Query(query), parameters: Parameters(parameters), source };
        let depends_on_role = pg_sys::panic::pgrx_extern_c_guard(|| HANDLER.get()(&planning));
        plan = PREVIOUS.get().unwrap_or(standard_planner)(query, source, options, parameters);
        if depends_on_role {
            (*plan).dependsOnRole = true;
            super::caches::replan_at_next_change();
        }
    };
    unsafe { super::statement::AROUND_PLAN.get()(query, source, &mut run) };
    plan
}

impl Query {
    pub fn is_aggregating(self) -> bool {
        self.tree().hasAggs || !self.tree().groupClause.is_null()
    }

    pub(super) fn has_inner_queries(self) -> bool {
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

    pub fn has_row_security(self, index: usize) -> bool {
        !self.range_entry(index).securityQuals.is_null()
    }

    pub fn has_subqueries_in_expressions(self) -> bool {
        self.tree().hasSubLinks
    }

    pub fn has_grouping_sets_or_set_functions(self) -> bool {
        !self.tree().groupingSets.is_null() || self.tree().hasTargetSRFs
    }

    /// What expressions will call the table that `read_instead` adds.
    pub fn next_index(self) -> usize {
        compat::range_table_without_groups(self.0).len() + 1
    }

    /// Reads a foreign table in place of all FROM, with no rights on it. The old tables stay in the
    /// range table, where they are still locked and their rights checked.
    pub fn read_instead(
        self,
        table: Oid,
        alias: &str,
        outputs: &[Expr],
        filter: &[Expr],
        having: Option<Expr>,
    ) {
        let index = self.next_index();
        let name = |number: usize| unsafe {
            pg_sys::makeString(text::c_string(&relation::column_name(table, number as i16)))
        };
        let entry = memory::boxed(pg_sys::RangeTblEntry {
            type_: NodeTag::T_RangeTblEntry,
            rtekind: RTEKind::RTE_RELATION,
            relid: table,
            relkind: pg_sys::RELKIND_FOREIGN_TABLE as _,
            rellockmode: pg_sys::AccessShareLock as i32,
            alias: unsafe { pg_sys::makeAlias(text::c_string(alias), null_mut()) },
            eref: unsafe {
                pg_sys::makeAlias(
                    text::c_string(alias),
                    list::of((1..=relation::column_count(table)).map(name)),
                )
            },
            ..Default::default()
        });
        unsafe { compat::add_to_range_table(self.0, entry) };
        let reference = memory::boxed(pg_sys::RangeTblRef {
            type_: NodeTag::T_RangeTblRef,
            rtindex: index as i32,
        });
        let jointree = unsafe {
            pg_sys::makeFromExpr(
                list::of([reference]),
                Expr::all(filter).map_or(null_mut(), Expr::as_ptr),
            )
        };
        self.set_tree(pg_sys::Query {
            jointree,
            havingQual: having.map_or(null_mut(), Expr::as_ptr),
            ..self.tree()
        });
        (0..self.entries().len())
            .zip(outputs)
            .for_each(|(column, &output)| self.set_output(column, output));
    }

    /// Leaves the outputs from `first` on to GROUP BY.
    pub fn hide_outputs_from(self, first: usize) {
        self.entry_pointers()
            .into_iter()
            .skip(first)
            .for_each(|entry| unsafe { (*entry).resjunk = true });
    }
}

impl Expr {
    /// Whether it is a column or an aggregate of an enclosing query.
    pub fn is_outer(self) -> bool {
        unsafe {
            match (*self.as_ptr::<Node>()).type_ {
                NodeTag::T_Var => (*self.as_ptr::<pg_sys::Var>()).varlevelsup > 0,
                NodeTag::T_Aggref => (*self.as_ptr::<pg_sys::Aggref>()).agglevelsup > 0,
                _ => false,
            }
        }
    }

    pub fn is_target_entry(self) -> bool {
        unsafe { (*self.as_ptr::<Node>()).type_ == NodeTag::T_TargetEntry }
    }

    /// Whether it is an aggregate with DISTINCT.
    pub fn is_distinct(self) -> bool {
        self.is_aggregate() && unsafe { !(*self.as_ptr::<pg_sys::Aggref>()).aggdistinct.is_null() }
    }

    /// Works out the collations of what `Expr::template` has made.
    pub fn with_collations(self) -> Self {
        unsafe { super::sys::assign_list_collations(null_mut(), Self::list(&[self])) };
        self
    }

    /// A call of a function that takes anything, and returns a boolean.
    pub fn test(function: Oid, arguments: &[Self]) -> Self {
        let form = pg_sys::CoercionForm::COERCE_EXPLICIT_CALL;
        Self::of(unsafe {
            pg_sys::makeFuncExpr(
                function,
                pg_sys::BOOLOID,
                Self::list(arguments),
                Oid::INVALID,
                Oid::INVALID,
                form,
            )
        })
    }
}
