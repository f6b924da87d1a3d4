//! Counting the rows that a running query's scans read.
//!
//! A scan that filters may return nothing for a long time, so its rows are counted at its filter.

use super::plan::{self, Running};
use pgrx::pg_sys::NodeTag::*;
use pgrx::pg_sys::{self, Datum, ExprContext, ExprState, FmgrInfo, PlanState, TupleTableSlot};
use std::cell::Cell;
use strata_limits::ledger::Gauge;

// SAFETY, for this file: each stand-in passes its call on to what it replaced, lives in the query's
// memory, and has nothing to drop when an error jumps over it.

static ROWS: Gauge = Gauge::zero();
static DUE_AT: Gauge = Gauge::zero();

thread_local! {
    static ON_DUE: Cell<fn()> = const { Cell::new(|| ()) };
}

/// `on_due` is called at each row from the count that `call_after` has named.
pub fn listen(on_due: fn()) {
    ON_DUE.set(on_due);
}

/// The rows since the last call.
pub fn take_rows() -> u64 {
    ROWS.take()
}

pub fn call_after(rows: u64) {
    DUE_AT.set(rows);
}

#[inline(always)]
fn count_rows(more: u64) {
    #[cold]
    fn call() {
        unsafe { pg_sys::panic::pgrx_extern_c_guard(ON_DUE.get()) }
    }
    let rows = ROWS.get() + more;
    ROWS.set(rows);
    if rows >= DUE_AT.get() {
        call();
    }
}

/// Those that bring rows into a query, and not from another part of it.
pub(super) unsafe fn is_scan(node: *mut PlanState) -> bool {
    matches!(
        unsafe { (*node).type_ },
        T_SeqScanState
            | T_SampleScanState
            | T_IndexScanState
            | T_IndexOnlyScanState
            | T_BitmapHeapScanState
            | T_TidScanState
            | T_TidRangeScanState
            | T_ForeignScanState
            | T_FunctionScanState
            | T_TableFuncScanState
    )
}

/// Memory can grow above these while no scan runs, so they call `on_due` too, and count nothing.
unsafe fn gives_kept_rows(node: *mut PlanState) -> bool {
    matches!(
        unsafe { (*node).type_ },
        T_SortState
            | T_MaterialState
            | T_CteScanState
            | T_NamedTuplestoreScanState
            | T_GatherState
            | T_GatherMergeState
    )
}

impl Running {
    /// Once, before it runs.
    pub fn count_rows(self) {
        let Some(context) = self.context() else { return };
        self.for_each_node(|node| unsafe {
            let stand_in = |filter: &mut *mut ExprState, evaluate: Evaluate| {
                if let Some(&inner) = filter.as_ref() {
                    *filter = context
                        .boxed(Filter {
                            shell: ExprState { evalfunc: Some(evaluate), ..inner },
                            inner: *filter,
                        })
                        .cast();
                }
            };
            match (*node).type_ {
                T_AggState => plan::transitions(node)
                    .iter_mut()
                    .filter(|one| one.numSortCols > 0)
                    .for_each(|one| {
                        let inner = (*one.transfn_fcinfo).flinfo;
                        let shell = FmgrInfo { fn_addr: Some(transition), ..*inner };
                        (*one.transfn_fcinfo).flinfo =
                            context.boxed(Transition { shell, inner }).cast();
                    }),
                T_BitmapHeapScanState => stand_in(
                    &mut (*node.cast::<pg_sys::BitmapHeapScanState>()).bitmapqualorig,
                    filter::<false>,
                ),
                T_IndexScanState => stand_in(
                    &mut (*node.cast::<pg_sys::IndexScanState>()).indexqualorig,
                    filter::<false>,
                ),
                _ => {}
            }
            if is_scan(node) && (*node).qual.is_null() || gives_kept_rows(node) {
                let first = if is_scan(node) { 0 } else { COUNTED };
                (*node).ExecProcNodeReal =
                    (*node).ExecProcNodeReal.map(|next| watching(next, first));
            } else if is_scan(node) {
                stand_in(&mut (*node).qual, filter::<true>);
            }
        });
    }
}

type Evaluate = unsafe extern "C-unwind" fn(*mut ExprState, *mut ExprContext, *mut bool) -> Datum;

#[repr(C)]
struct Filter {
    shell: ExprState,
    inner: *mut ExprState,
}

/// A row that passes an index's recheck is counted further on.
unsafe extern "C-unwind" fn filter<const COUNTS_ALL: bool>(
    shell: *mut ExprState,
    row: *mut ExprContext,
    is_null: *mut bool,
) -> Datum {
    unsafe {
        let inner = (*shell.cast::<Filter>()).inner;
        let passes = (*inner).evalfunc.unwrap_unchecked()(inner, row, is_null);
        if COUNTS_ALL || passes.value() == 0 {
            count_rows(1);
        }
        passes
    }
}

#[repr(C)]
struct Transition {
    shell: FmgrInfo,
    inner: *mut FmgrInfo,
}

/// PostgreSQL feeds an aggregate its sorted input in a loop that it does not interrupt.
unsafe extern "C-unwind" fn transition(call: pg_sys::FunctionCallInfo) -> Datum {
    unsafe extern "C-unwind" {
        fn ProcessInterrupts();
    }
    unsafe {
        if (&raw const pg_sys::InterruptPending).read_volatile() != 0 {
            ProcessInterrupts();
        }
        count_rows(0);
        let shell = (*call).flinfo;
        let inner = (*shell.cast::<Transition>()).inner;
        (*call).flinfo = inner;
        let result = (*inner).fn_addr.unwrap_unchecked()(call);
        (*call).flinfo = shell;
        result
    }
}

type Next = unsafe extern "C-unwind" fn(*mut PlanState) -> *mut TupleTableSlot;

/// A node has no room for the function that was replaced, so each such function gets a stand-in of
/// its own. There is one for each kind of scan, and a few for sequential ones.
static REPLACED: [Gauge; 32] = [const { Gauge::zero() }; 32];
/// The stand-ins before this one count their rows.
const COUNTED: usize = 16;

fn watching(next: Next, first: usize) -> Next {
    macro_rules! stand_ins {
        ($($number:literal)*) => { [$(count_results::<$number> as Next),*] };
    }
    let address = next as usize as u64;
    let place = (first..first + COUNTED).find(|&at| [address, 0].contains(&REPLACED[at].get()));
    place.map_or(next, |place| {
        REPLACED[place].set(address);
        stand_ins!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)[place]
    })
}

unsafe extern "C-unwind" fn count_results<const PLACE: usize>(
    node: *mut PlanState,
) -> *mut TupleTableSlot {
    unsafe {
        let row = std::mem::transmute::<usize, Next>(REPLACED[PLACE].get() as usize)(node);
        if !row.is_null() && u32::from((*row).tts_flags) & pg_sys::TTS_FLAG_EMPTY == 0 {
            count_rows((PLACE < COUNTED).into());
        }
        row
    }
}
