//! Keeps the WHEN clauses of our insert triggers parsed.
//!
//! PostgreSQL reads and plans a clause again for each statement, which is most of what a rollup
//! costs a one-row INSERT. A clause that is not prepared here is prepared by it as usual.

use super::expr::{Expr, NodeKind};
use super::memory::{self, Context};
use super::{generated, list, routine};
use pgrx::pg_sys::{self, Oid, QueryDesc};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int};

thread_local! {
    static PREVIOUS: Cell<pg_sys::ExecutorStart_hook_type> = const { Cell::new(None) };
    /// For each trigger, its stored clause and the tree. A tree is never freed, as it may be running.
    static PARSED: RefCell<HashMap<Oid, (CString, Option<Expr>)>> = RefCell::default();
}

pub fn install_hook() {
    // SAFETY: a backend has one thread.
    unsafe {
        PREVIOUS.set(pg_sys::ExecutorStart_hook);
        pg_sys::ExecutorStart_hook = Some(hook);
    }
}

/// As in the utility hook, others' errors must cross no guard.
unsafe extern "C-unwind" fn hook(query: *mut QueryDesc, flags: c_int) {
    unsafe extern "C-unwind" {
        fn standard_ExecutorStart(_: *mut QueryDesc, _: c_int);
    }
    // SAFETY: once the executor has started, the query has its state and its result relations.
    unsafe {
        PREVIOUS.get().unwrap_or(standard_ExecutorStart)(query, flags);
        if (*query).operation == pg_sys::CmdType::CMD_INSERT {
            pg_sys::panic::pgrx_extern_c_guard(|| prepare(&*(*query).estate));
        }
    }
}

/// # Safety
/// The executor must have started.
unsafe fn prepare(state: &pg_sys::EState) {
    // SAFETY: a result relation has a place for the prepared clause of each of its triggers.
    unsafe {
        for target in list::items::<pg_sys::ResultRelInfo>(state.es_opened_result_relations) {
            let Some(triggers) = target.ri_TrigDesc.as_ref() else { continue };
            let table = (*target.ri_RelationDesc).rd_id;
            for at in 0..triggers.numtriggers as usize {
                if let Some(clause) = parsed(&*triggers.triggers.add(at), table) {
                    *target.ri_TrigWhenExprs.add(at) = Context(state.es_query_cxt).enter(|| {
                        pg_sys::ExecInitQual(Expr::list(&[clause]), std::ptr::null_mut())
                    });
                }
            }
        }
    }
}

/// # Safety
/// `trigger` must be live.
unsafe fn parsed(trigger: &pg_sys::Trigger, table: Oid) -> Option<Expr> {
    let is_for_insert = trigger.tgtype as u32 & pg_sys::TRIGGER_TYPE_INSERT != 0;
    // SAFETY: both are terminated strings.
    let stored = unsafe {
        let is_ours = CStr::from_ptr(trigger.tgname).to_bytes().starts_with(b"strata_");
        (is_for_insert && is_ours && !trigger.tgqual.is_null())
            .then(|| CStr::from_ptr(trigger.tgqual))?
    };
    let known = |all: &HashMap<Oid, (CString, Option<Expr>)>| {
        all.get(&trigger.tgoid).filter(|(text, _)| **text == *stored).map(|&(_, tree)| tree)
    };
    PARSED.with_borrow(known).unwrap_or_else(|| {
        // SAFETY: `parse` copies its result to memory that lasts.
        let tree = unsafe { memory::scratch_unchecked(|| parse(stored, table)) };
        PARSED.with_borrow_mut(|all| all.insert(trigger.tgoid, (stored.into(), tree)));
        tree
    })
}

/// `None` unless it is a call of ours on stored columns and constants, which planning would leave as it is.
fn parse(stored: &CStr, table: Oid) -> Option<Expr> {
    // SAFETY: the text is a stored expression.
    let clause = Expr::of(unsafe { pg_sys::stringToNode(stored.as_ptr()) });
    let NodeKind::FuncExpr { function, arguments } = clause.node_kind() else { return None };
    let is_plain = |argument: &Expr| match argument.node_kind() {
        NodeKind::Var { table: 2, column } => !generated::is_virtual(table, column),
        node_kind => matches!(node_kind, NodeKind::Const(_)),
    };
    let is_fit = routine::is_ours(function)
        && routine::name(function).starts_with("note_")
        && arguments.iter().all(is_plain);
    // SAFETY: this renames NEW as the executor does.
    is_fit.then(|| unsafe {
        pg_sys::ChangeVarNodes(
            clause.as_ptr(),
            pg_sys::PRS2_NEW_VARNO as c_int,
            pg_sys::OUTER_VAR,
            0,
        );
        Context(pg_sys::TopMemoryContext).enter(|| clause.copy())
    })
}
