//! Keeps the WHEN clauses of our triggers prepared from one statement to the next.
//!
//! PostgreSQL reads and plans a clause again for each statement, and its functions then look their rollup up again. That
//! is most of what a rollup would cost a one-row write. A clause that is not prepared here is prepared by it as usual.

use super::expr::{Expr, NodeKind};
use super::memory::Context;
use super::{caches, generated, list, routine};
use pgrx::pg_sys::{self, CmdType, ExprState, NodeTag, Oid, QueryDesc};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::rc::Rc;

/// The clauses that have been prepared since the catalogs last changed. Each statement that uses one holds them all.
struct Prepared {
    changes: [u64; 2],
    memory: Context,
    /// By trigger. Null for one that is left to PostgreSQL.
    clauses: RefCell<BTreeMap<u32, *mut ExprState>>,
}

thread_local! {
    static PREVIOUS: Cell<pg_sys::ExecutorStart_hook_type> = const { Cell::new(None) };
    /// The last is the current one.
    static ALL: RefCell<Vec<Rc<Prepared>>> = const { RefCell::new(Vec::new()) };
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
        let event = match (*query).operation {
            CmdType::CMD_INSERT => pg_sys::TRIGGER_TYPE_INSERT,
            CmdType::CMD_UPDATE => pg_sys::TRIGGER_TYPE_UPDATE,
            CmdType::CMD_DELETE => pg_sys::TRIGGER_TYPE_DELETE,
            _ => return,
        };
        pg_sys::panic::pgrx_extern_c_guard(|| provide(&*(*query).estate, event));
    }
}

/// # Safety
/// The executor must have started.
unsafe fn provide(state: &pg_sys::EState, event: u32) {
    let mut held = None;
    // SAFETY: a result relation has a place for the prepared clause of each of its triggers.
    unsafe {
        for cell in list::cells(state.es_opened_result_relations) {
            let target = &*cell.ptr_value.cast::<pg_sys::ResultRelInfo>();
            let Some(triggers) = target.ri_TrigDesc.as_ref() else { continue };
            for at in 0..triggers.numtriggers as usize {
                let trigger = &*triggers.triggers.add(at);
                if trigger.tgtype as u32 & event != 0
                    && !trigger.tgqual.is_null()
                    && CStr::from_ptr(trigger.tgname).to_bytes().starts_with(b"strata_")
                {
                    let prepared: &Rc<Prepared> = held.get_or_insert_with(|| {
                        let prepared = Prepared::current();
                        Context(state.es_query_cxt).drop_at_reset(Rc::clone(&prepared));
                        prepared
                    });
                    *target.ri_TrigWhenExprs.add(at) =
                        prepared.clause(trigger, (*target.ri_RelationDesc).rd_id);
                }
            }
        }
    }
}

impl Prepared {
    fn current() -> Rc<Self> {
        let changes = [caches::changes(), caches::relation_changes()];
        ALL.with_borrow_mut(|all| {
            if all.last().is_none_or(|it| it.changes != changes) {
                // SAFETY: no statement holds these, and a backend has one thread.
                let memory = unsafe {
                    all.extract_if(.., |it| Rc::strong_count(it) == 1)
                        .for_each(|it| pg_sys::MemoryContextDelete(it.memory.0));
                    Context(pg_sys::TopMemoryContext).child()
                };
                all.push(Rc::new(Self { changes, memory, clauses: RefCell::default() }));
            }
            Rc::clone(&all[all.len() - 1])
        })
    }

    /// # Safety
    /// `trigger` must be live, and have a clause.
    unsafe fn clause(&self, trigger: &pg_sys::Trigger, table: Oid) -> *mut ExprState {
        let known = self.clauses.borrow().get(&trigger.tgoid.to_u32()).copied();
        known.unwrap_or_else(|| {
            // SAFETY: the text is a stored expression, and its rows are renamed as the executor renames them.
            let prepared = self.memory.enter(|| unsafe {
                let clause = Expr::of(pg_sys::stringToNode(trigger.tgqual));
                if !clause.nodes().into_iter().all(|node| is_plain(node, table)) {
                    return null_mut();
                }
                pg_sys::ChangeVarNodes(
                    clause.as_ptr(),
                    pg_sys::PRS2_OLD_VARNO as c_int,
                    pg_sys::INNER_VAR,
                    0,
                );
                pg_sys::ChangeVarNodes(
                    clause.as_ptr(),
                    pg_sys::PRS2_NEW_VARNO as c_int,
                    pg_sys::OUTER_VAR,
                    0,
                );
                pg_sys::ExecInitQual(Expr::list(&[clause]), null_mut())
            });
            self.clauses.borrow_mut().insert(trigger.tgoid.to_u32(), prepared);
            prepared
        })
    }
}

/// Whether a node needs no planning, and runs no user's code, which could start the same clause again within it.
fn is_plain(node: Expr, table: Oid) -> bool {
    match node.node_kind() {
        NodeKind::Var { column, .. } => column != 0 && !generated::is_virtual(table, column),
        NodeKind::FuncExpr { function, .. } => {
            routine::is_ours(function)
                && ["note_signed", "note_row", "note_lookup", "differ"]
                    .contains(&&*routine::name(function))
        }
        _ => matches!(
            node.tag(),
            NodeTag::T_Const
                | NodeTag::T_BoolExpr
                | NodeTag::T_CaseExpr
                | NodeTag::T_CaseWhen
                | NodeTag::T_List
        ),
    }
}
