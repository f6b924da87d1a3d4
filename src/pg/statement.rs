//! The hooks around planning and running a statement, for whoever watches it.
//!
//! As in the utility hook, others' errors must cross no guard. They jump over the frames here, which
//! have nothing to drop.

use super::memory::Context;
use super::plan::Running;
use super::{compat, list, role, text};
use NodeTag::*;
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::panic::pgrx_extern_c_guard as guard;
use pgrx::pg_sys::{self, ErrorContextCallback, NodeTag, PlannedStmt, QueryDesc};
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

// SAFETY, for this file: a hook passes on the arguments that it was given, which are live for the call.

/// The text of a statement, among the others of its query string.
#[derive(Clone, Copy)]
pub struct Source {
    all: *const c_char,
    start: c_int,
    length: c_int,
}

impl Source {
    /// In the database's encoding.
    pub fn bytes(&self) -> &[u8] {
        let all =
            if self.all.is_null() { c"" } else { unsafe { CStr::from_ptr(self.all) } }.to_bytes();
        let rest = all.get(self.start.max(0) as usize..).unwrap_or(all);
        rest.get(..self.length as usize).filter(|own| !own.is_empty()).unwrap_or(rest).trim_ascii()
    }

    unsafe fn of(all: *const c_char, planned: *const PlannedStmt) -> Self {
        unsafe { Self { all, start: (*planned).stmt_location, length: (*planned).stmt_len } }
    }
}

#[derive(Clone, Copy)]
pub enum Phase {
    Plan {
        may_hash: bool,
    },
    Start(Running),
    /// Also its AFTER triggers.
    Run(Running),
    Utility {
        is_maintenance: bool,
        is_copy: bool,
    },
}

/// Bytes that a step may use for each sort and the like.
#[derive(Clone, Copy, Default)]
pub struct Caps {
    pub work_mem: Option<u64>,
    pub maintenance_work_mem: Option<u64>,
}

pub struct Rewording {
    pub code: PgSqlErrorCode,
    pub message: String,
    pub detail: String,
    pub hint: String,
}

pub trait Watcher {
    /// These two are asked outside a guard, and must not fail.
    fn is_watching() -> bool;
    fn is_wanted() -> bool;
    /// An outermost step begins. `end` follows, whatever happens.
    fn begin(phase: Phase);
    fn begin_inner();
    /// `error` is in the database's encoding.
    fn end(phase: Phase, source: Source, error: Option<&[u8]>);
    /// Around a step at any depth.
    fn before(phase: Phase) -> Caps;
    fn after(phase: Phase);
    /// A query that has run is about to be freed.
    fn close(query: Running, source: Source);
    /// The statement is being cancelled, and its plans are still whole.
    fn reword_cancel() -> Option<Rewording>;
    /// An error that may be a limit's is passing, and the plans are still whole.
    fn on_error_of_worker();
}

/// Takes a statement, its query string, and what is to be done with it.
type Around<T> = unsafe fn(*mut T, *const c_char, &mut dyn FnMut());

thread_local! {
    /// Our one planner hook and our one utility hook run their statement through these.
pub(super) static AROUND_PLAN: Cell<Around<pg_sys::Query>> = const { Cell::new(|_, _, next| next()) };
pub(super) static AROUND_UTILITY: Cell<Around<PlannedStmt>> = const { Cell::new(|_, _, next| next()) };
    static START: Cell<pg_sys::ExecutorStart_hook_type> = const { Cell::new(None) };
    static RUN: Cell<pg_sys::ExecutorRun_hook_type> = const { Cell::new(None) };
    static FINISH: Cell<pg_sys::ExecutorFinish_hook_type> = const { Cell::new(None) };
    static END: Cell<pg_sys::ExecutorEnd_hook_type> = const { Cell::new(None) };

    static REWORD: Cell<fn() -> Option<Rewording>> = const { Cell::new(|| None) };
    static ON_ERROR_OF_WORKER: Cell<fn()> = const { Cell::new(|| ()) };
}

/// After our other hooks, so that their work is watched too.
pub fn install_hooks<W: Watcher>() {
    REWORD.set(W::reword_cancel);
    ON_ERROR_OF_WORKER.set(W::on_error_of_worker);
    AROUND_PLAN.set(plan::<W>);
    AROUND_UTILITY.set(utility::<W>);
    unsafe {
        START.set((&raw mut pg_sys::ExecutorStart_hook).replace(Some(start::<W>)));
        RUN.set((&raw mut pg_sys::ExecutorRun_hook).replace(Some(compat::run_hook::<W>)));
        FINISH.set((&raw mut pg_sys::ExecutorFinish_hook).replace(Some(finish::<W>)));
        END.set((&raw mut pg_sys::ExecutorEnd_hook).replace(Some(end::<W>)));
    }
}

unsafe extern "C-unwind" {
    fn standard_ExecutorFinish(query: *mut QueryDesc);
    fn standard_ExecutorEnd(query: *mut QueryDesc);
    fn pg_re_throw() -> !;
    fn geterrcode() -> c_int;
    fn errcode(code: c_int) -> c_int;
    fn errmsg_internal(format: *const c_char, ...) -> c_int;
    fn errdetail_internal(format: *const c_char, ...) -> c_int;
    fn errhint(format: *const c_char, ...) -> c_int;
}

const OURS: &str = "our other hooks are installed first";

unsafe fn plan<W: Watcher>(
    query: *mut pg_sys::Query,
    source: *const c_char,
    next: &mut dyn FnMut(),
) {
    if !W::is_wanted() {
        return next();
    }
    unsafe {
        let tree = &*query;
        let is_table = |cell: &pg_sys::ListCell| {
            (*cell.ptr_value.cast::<pg_sys::RangeTblEntry>()).rtekind
                == pg_sys::RTEKind::RTE_RELATION
        };
        let is_lookup = matches!(list::cells(tree.rtable), [only] if is_table(only))
            && !tree.hasSubLinks
            && tree.groupClause.is_null()
            && tree.groupingSets.is_null()
            && tree.distinctClause.is_null();
        let source = Source { all: source, start: tree.stmt_location, length: tree.stmt_len };
        watched::<W>(Phase::Plan { may_hash: !is_lookup }, source, next);
    }
}

unsafe extern "C-unwind" fn start<W: Watcher>(query: *mut QueryDesc, flags: c_int) {
    unsafe { executing::<W>(Phase::Start, query, &mut || START.get().expect(OURS)(query, flags)) }
}

/// The hook's arguments differ between versions, so `next` is given the previous one to call.
pub(super) unsafe fn run<W: Watcher>(
    query: *mut QueryDesc,
    next: impl Fn(pg_sys::ExecutorRun_hook_type),
) {
    unsafe { executing::<W>(Phase::Run, query, &mut || next(RUN.get())) }
}

unsafe extern "C-unwind" fn finish<W: Watcher>(query: *mut QueryDesc) {
    unsafe {
        let mut next = || FINISH.get().unwrap_or(standard_ExecutorFinish)(query);
        if (*query).operation == pg_sys::CmdType::CMD_SELECT
            && !(*(*query).plannedstmt).hasModifyingCTE
        {
            return next();
        }
        executing::<W>(Phase::Run, query, &mut next);
    }
}

unsafe extern "C-unwind" fn end<W: Watcher>(query: *mut QueryDesc) {
    unsafe {
        if W::is_wanted() {
            guard(|| {
                W::close(Running(query), Source::of((*query).sourceText, (*query).plannedstmt))
            });
        }
        END.get().unwrap_or(standard_ExecutorEnd)(query);
    }
}

#[inline]
unsafe fn executing<W: Watcher>(
    phase: fn(Running) -> Phase,
    query: *mut QueryDesc,
    next: &mut dyn FnMut(),
) {
    if !W::is_wanted() {
        return next();
    }
    unsafe {
        watched::<W>(
            phase(Running(query)),
            Source::of((*query).sourceText, (*query).plannedstmt),
            next,
        )
    }
}

unsafe fn utility<W: Watcher>(
    planned: *mut PlannedStmt,
    source: *const c_char,
    next: &mut dyn FnMut(),
) {
    let tag = unsafe { (*(*planned).utilityStmt).type_ };
    // These hold nothing themselves, and the query of a cursor is one statement however it is fetched.
    let is_passed = matches!(
        tag,
        T_TransactionStmt
            | T_VariableSetStmt
            | T_VariableShowStmt
            | T_DeclareCursorStmt
            | T_FetchStmt
            | T_ClosePortalStmt
    );
    if is_passed || !W::is_wanted() {
        return next();
    }
    let is_maintenance = matches!(
        tag,
        T_IndexStmt
            | T_ReindexStmt
            | T_ClusterStmt
            | T_VacuumStmt
            | T_AlterTableStmt
            | T_RefreshMatViewStmt
    );
    unsafe {
        watched::<W>(
            Phase::Utility { is_maintenance, is_copy: tag == T_CopyStmt },
            Source::of(source, planned),
            next,
        )
    }
}

unsafe fn watched<W: Watcher>(phase: Phase, source: Source, next: &mut dyn FnMut()) {
    unsafe {
        let is_outermost = !W::is_watching();
        let (handler, outer_frame, context) =
            (pg_sys::PG_exception_stack, pg_sys::error_context_stack, Context::current());
        let maintenance_work_mem = pg_sys::maintenance_work_mem;
        let mut frame = frame_for(if let Phase::Run(query) = phase { query.0 } else { null_mut() });
        let has_failed = cee_scape::call_with_sigsetjmp(false, |buffer| {
            pg_sys::PG_exception_stack = std::ptr::from_ref(buffer).cast_mut().cast();
            pg_sys::error_context_stack = &raw mut frame;
            let level = guard(|| {
                if is_outermost {
                    W::begin(phase)
                } else {
                    W::begin_inner()
                }
                apply(W::before(phase))
            });
            next();
            guard(|| {
                // As at the end of a function with a SET clause.
                level.inspect(|&level| pg_sys::AtEOXact_GUC(true, level));
                W::after(phase);
            });
            0
        }) != 0;
        (pg_sys::PG_exception_stack, pg_sys::error_context_stack) = (handler, outer_frame);
        if let Phase::Utility { is_maintenance: true, .. } = phase {
            pg_sys::maintenance_work_mem = maintenance_work_mem;
        }
        if is_outermost {
            guard(|| match has_failed {
                true => context.enter(|| {
                    let message = (*pg_sys::CopyErrorData()).message;
                    W::end(
                        phase,
                        source,
                        Some(Source { all: message, start: 0, length: 0 }.bytes()),
                    );
                }),
                false => W::end(phase, source, None),
            });
        }
        if has_failed {
            pg_re_throw();
        }
    }
}

/// Returns the level of settings to leave afterwards. Maintenance may commit, which no level
/// survives, so its variable is changed directly.
fn apply(caps: Caps) -> Option<i32> {
    let lower = |cap: Option<u64>, current: c_int| {
        cap.map(|bytes| bytes >> 10).filter(|&cap| cap < current as u64)
    };
    unsafe {
        if let Some(kilobytes) = lower(caps.maintenance_work_mem, pg_sys::maintenance_work_mem) {
            pg_sys::maintenance_work_mem = (kilobytes as c_int).max(1_024);
        }
        lower(caps.work_mem, pg_sys::work_mem)
            .map(|kilobytes| role::set(&[("work_mem", &kilobytes.to_string())]))
    }
}

fn frame_for(query: *mut QueryDesc) -> ErrorContextCallback {
    ErrorContextCallback {
        previous: unsafe { pg_sys::error_context_stack },
        callback: Some(on_report),
        arg: query.cast(),
    }
}

/// Runs before an error is thrown, so that even a handler inside the statement sees the new wording.
unsafe extern "C-unwind" fn on_report(_query: *mut c_void) {
    unsafe {
        if geterrcode() == PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY as c_int {
            guard(ON_ERROR_OF_WORKER.get());
        }
        if geterrcode() != PgSqlErrorCode::ERRCODE_QUERY_CANCELED as c_int {
            return;
        }
        let reword = || {
            let new = REWORD.get()()?;
            Some((new.code, [new.message, new.detail, new.hint].map(|part| text::c_string(&part))))
        };
        if let Some((code, [message, detail, hint])) = guard(reword) {
            errcode(code as c_int);
            errmsg_internal(c"%s".as_ptr(), message);
            errdetail_internal(c"%s".as_ptr(), detail);
            errhint(c"%s".as_ptr(), hint);
        }
    }
}

/// Has a cancel reworded during `work`, which is no step and must not fail.
pub fn with_rewording<R>(work: impl FnOnce() -> R) -> R {
    let mut frame = frame_for(null_mut());
    unsafe { pg_sys::error_context_stack = &raw mut frame };
    let result = work();
    unsafe { pg_sys::error_context_stack = frame.previous };
    result
}

/// The queries that are running, innermost first. Their frames come and go with PostgreSQL's own.
pub fn running() -> Vec<Running> {
    let ours = on_report as unsafe extern "C-unwind" fn(*mut c_void);
    std::iter::successors(unsafe { pg_sys::error_context_stack.as_ref() }, |frame| unsafe {
        frame.previous.as_ref()
    })
    .filter(|frame| {
        frame.callback.is_some_and(|callback| std::ptr::fn_addr_eq(callback, ours))
            && !frame.arg.is_null()
    })
    .map(|frame| Running(frame.arg.cast()))
    .collect()
}

pub fn started_at() -> i64 {
    super::sys::GetCurrentStatementStartTimestamp()
}
