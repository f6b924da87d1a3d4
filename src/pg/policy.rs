//! Row security, and putting a table's policies into the plan of a query that does not name it.

use super::call::{Call, Opaque};
use super::expr::Expr;
use super::query::Query;
use super::{compat, list, sys, text};
use pgrx::pg_sys::{self, NodeTag, Oid};

// SAFETY, for this file: the planner gives a support function a live request, and lets it change the plan's state.

/// Whether the policies of a table apply to the current role.
pub fn applies(table: Oid) -> bool {
    const RLS_ENABLED: i32 = 2;
    unsafe { sys::check_enable_rls(table, Oid::INVALID, true) == RLS_ENABLED }
}

/// The columns of its own table that a stored policy expression uses, also in its subqueries.
pub fn columns_in(stored: &str) -> Vec<i16> {
    unsafe { columns(pg_sys::stringToNode(text::c_string(stored)).cast()) }
}

unsafe fn columns(expr: *mut pg_sys::Node) -> Vec<i16> {
    unsafe {
        list::items::<pg_sys::Var>(pg_sys::pull_vars_of_level(expr, 0))
            .iter()
            .map(|column| column.varattno)
            .collect()
    }
}

/// The planner's offer to replace a call with something else.
pub struct Simplification<'a>(&'a mut pg_sys::PlannerInfo, Vec<Expr>);

impl Call {
    /// For a support function. `None` for any other request, and outside a query.
    pub fn simplification(&self) -> Option<Simplification<'_>> {
        unsafe {
            let request = self.datum(0)?.cast_mut_ptr::<pg_sys::SupportRequestSimplify>();
            let root = ((*request).type_ == NodeTag::T_SupportRequestSimplify)
                .then(|| (*request).root.as_mut())??;
            (!root.glob.is_null() && !root.parse.is_null())
                .then(|| Simplification(root, Expr::all_of((*(*request).fcall).args)))
        }
    }
}

impl Simplification<'_> {
    pub fn arguments(&self) -> &[Expr] {
        &self.1
    }

    /// The plan is made again when the table changes.
    pub fn depend_on(&mut self, table: Oid) {
        unsafe {
            (*self.0.glob).relationOids = pg_sys::lappend_oid((*self.0.glob).relationOids, table)
        }
    }

    /// The table that an expression is a column of.
    pub fn table_of(&self, column: Expr) -> Option<Oid> {
        let entries = unsafe { list::items::<pg_sys::RangeTblEntry>((*self.0.parse).rtable) };
        let entry =
            entries.get(column.column().filter(|_| !column.is_outer())?.0.checked_sub(1)?)?;
        (entry.rtekind == pg_sys::RTEKind::RTE_RELATION).then_some(entry.relid)
    }

    pub fn replace_with(self, simplified: Expr) -> Opaque {
        Opaque(Some(simplified.as_ptr::<pg_sys::Node>().into()))
    }

    pub fn always_true(self) -> Opaque {
        Opaque(Some(unsafe { pg_sys::makeBoolConst(true, false) }.into()))
    }

    /// What the current role's policies add to `query`, which reads one table, with `stand_in` for each of its columns.
    pub fn policies_of(self, query: Query, stand_in: impl Fn(i16) -> Expr) -> Opaque {
        unsafe {
            (*self.0.glob).dependsOnRole = true;
            let entry = query.expanded().range_pointer(1);
            if (*entry).securityQuals.is_null() {
                return self.always_true();
            }
            let condition = pg_sys::make_ands_explicit((*entry).securityQuals).cast();
            let target = |column| {
                pg_sys::makeTargetEntry(
                    stand_in(column).as_ptr(),
                    column,
                    std::ptr::null_mut(),
                    false,
                )
            };
            let condition = compat::replace_columns(
                condition,
                entry,
                list::of(columns(condition).into_iter().map(target)),
            );
            (*self.0.parse).hasSubLinks |= pg_sys::checkExprHasSubLink(condition);
            // Whether the query can run in parallel was decided without the policies' functions.
            (*self.0.glob).parallelModeOK = false;
            Opaque(Some(pg_sys::eval_const_expressions(self.0, condition).into()))
        }
    }
}
