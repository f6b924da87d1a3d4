//! A plan node that passes a subquery's rows on in their order, with changes and with more rows between them.
//!
//! It takes the place of a condition on that subquery, the `CARRIER`. Its arguments are bytes for the node, the number of
//! the subquery's columns, a seal, each of those columns, and then any expressions that the node is to evaluate.

use super::datum::Value;
use super::expr::{Expr, NodeKind};
use super::memory::{self, Context};
use super::{list, routine};
use pgrx::pg_guard;
use pgrx::pg_sys::panic::pgrx_extern_c_guard as guard;
use pgrx::pg_sys::{self, CustomScanState, NodeTag, Oid, PlannerInfo, RelOptInfo, TupleTableSlot};
use std::cell::Cell;
use std::ptr::null_mut;

// SAFETY, for this file: the planner and the executor call these with live nodes of the kinds that
// pathnodes.h and execnodes.h state, and the tables of methods are never freed.

const CARRIER: &str = "filled";
const NAME: &std::ffi::CStr = c"StrataGapFill";

pub type Fields = Vec<Option<Value>>;

pub trait Expander: Sized {
    /// It must not outlive `memory`. Its destructor must not call PostgreSQL.
    fn begin(private: &[u8], columns: &[Expr], memory: Context) -> Self;
    fn restart(&mut self);
    fn next(&mut self, input: &Input) -> Option<Fields>;
}

/// Returns the condition that asks for the node. `columns` are all those of the subquery.
pub fn carrier(private: &[u8], columns: &[Expr], expressions: &[Expr]) -> Expr {
    let seal = Expr::of(unsafe { pg_sys::makeNullConst(pg_sys::INTERNALOID, -1, Oid::INVALID) });
    let heading = [Expr::of_bytes(private), Expr::of_bytes(&columns.len().to_ne_bytes()), seal];
    let function = routine::find(super::SCHEMA, CARRIER, &[pg_sys::ANYOID]);
    // A function takes at most 100 arguments, but this one is never called.
    Expr::test(function, &[&heading, columns, expressions].concat())
}

/// Splits a carrier's arguments into its bytes, its columns and its expressions.
fn parts(arguments: &[Expr]) -> (Expr, &[Expr], &[Expr]) {
    let count = usize::from_ne_bytes(arguments[1].bytes().try_into().expect("it is a count"));
    (arguments[0], &arguments[3..3 + count], &arguments[3 + count..])
}

pub struct Input {
    node: *mut CustomScanState,
    types: Vec<Oid>,
    expressions: Vec<(*mut pg_sys::ExprState, Oid)>,
}

impl Input {
    /// The subquery's next row, whose values last until the one after it is fetched. It must not be called again after `None`.
    pub fn fetch(&self) -> Option<Fields> {
        unsafe {
            let child = (*self.node).ss.ps.lefttree;
            if !(*child).chgParam.is_null() {
                pg_sys::ExecReScan(child);
            }
            let next = || {
                pg_sys::ffi::pg_guard_ffi_boundary(|| {
                    (*child).ExecProcNode.unwrap_unchecked()(child)
                })
            };
            let slot = Context((*(*child).state).es_query_cxt).enter(next);
            slot.as_ref().filter(|it| u32::from(it.tts_flags) & pg_sys::TTS_FLAG_EMPTY == 0)?;
            pg_sys::slot_getallattrs(slot);
            let field = |(at, &type_oid): (usize, &Oid)| {
                (!*(*slot).tts_isnull.add(at))
                    .then(|| Value { datum: *(*slot).tts_values.add(at), type_oid })
            };
            Some(self.types.iter().enumerate().map(field).collect())
        }
    }

    /// Evaluates one of the expressions on a row. The value lasts until the node has returned a row and is called again.
    pub fn evaluate(&self, expression: usize, row: &[Option<Value>]) -> Option<Value> {
        let ((state, type_oid), mut is_null) = (self.expressions[expression], true);
        self.store(row);
        let datum = unsafe {
            pg_sys::ExecEvalExprSwitchContext(
                state,
                (*self.node).ss.ps.ps_ExprContext,
                &mut is_null,
            )
        };
        (!is_null).then_some(Value { datum, type_oid })
    }

    fn store(&self, row: &[Option<Value>]) -> *mut TupleTableSlot {
        unsafe { store_row(self.node, row, &self.types) }
    }
}

/// Makes `row` the node's scan tuple. `types` are those of its columns.
pub(super) unsafe fn store_row(
    node: *mut CustomScanState,
    row: &[Option<Value>],
    types: &[Oid],
) -> *mut TupleTableSlot {
    assert!(row.len() == types.len());
    unsafe {
        let slot = pg_sys::ExecClearTuple((*node).ss.ss_ScanTupleSlot);
        for (at, (field, &type_oid)) in row.iter().zip(types).enumerate() {
            assert!(field.is_none_or(|it| it.type_oid == type_oid));
            *(*slot).tts_isnull.add(at) = field.is_none();
            *(*slot).tts_values.add(at) = field.map_or(pg_sys::Datum::null(), |it| it.datum);
        }
        (*(*node).ss.ps.ps_ExprContext).ecxt_scantuple = slot;
        pg_sys::ExecStoreVirtualTuple(slot)
    }
}

thread_local! {
    static PREVIOUS: Cell<pg_sys::set_rel_pathlist_hook_type> = const { Cell::new(None) };
    static METHODS: Cell<Option<&'static Methods>> = const { Cell::new(None) };
}

pub(super) struct Methods {
    pub(super) path: pg_sys::CustomPathMethods,
    pub(super) plan: pg_sys::CustomScanMethods,
    pub(super) run: pg_sys::CustomExecMethods,
}

fn methods() -> &'static Methods {
    METHODS.get().expect("the hook is installed")
}

pub fn install_hook<E: Expander>() {
    let name = NAME.as_ptr();
    METHODS.set(Some(Box::leak(Box::new(Methods {
        path: pg_sys::CustomPathMethods {
            CustomName: name,
            PlanCustomPath: Some(plan),
            ..Default::default()
        },
        plan: pg_sys::CustomScanMethods { CustomName: name, CreateCustomScanState: Some(create) },
        run: pg_sys::CustomExecMethods {
            CustomName: name,
            BeginCustomScan: Some(begin::<E>),
            ExecCustomScan: Some(next::<E>),
            ReScanCustomScan: Some(rescan::<E>),
            EndCustomScan: Some(end),
            ..Default::default()
        },
    }))));
    unsafe {
        pg_sys::RegisterCustomScanMethods(&methods().plan);
        PREVIOUS.set((&raw mut pg_sys::set_rel_pathlist_hook).replace(Some(hook)));
    }
}

/// As in the utility hook, others' errors must cross no guard.
unsafe extern "C-unwind" fn hook(
    root: *mut PlannerInfo,
    table: *mut RelOptInfo,
    index: pg_sys::Index,
    entry: *mut pg_sys::RangeTblEntry,
) {
    unsafe {
        if let Some(previous) = PREVIOUS.get() {
            previous(root, table, index, entry);
        }
        if (*entry).rtekind == pg_sys::RTEKind::RTE_SUBQUERY && !(*table).baserestrictinfo.is_null()
        {
            guard(|| replace_paths(root, table));
        }
    }
}

unsafe fn replace_paths(root: *mut PlannerInfo, table: *mut RelOptInfo) -> Option<()> {
    /// Nothing tells how many rows the node adds.
    const LEAST_ROWS: f64 = 1_000.0;
    unsafe {
        let [ref condition] = list::items::<pg_sys::RestrictInfo>((*table).baserestrictinfo)[..]
        else {
            return None;
        };
        let NodeKind::FuncExpr { function, arguments } = Expr::of(condition.clause).node_kind()
        else {
            return None;
        };
        // A query can name the function too, but cannot give it a constant of this type.
        let is_made = arguments.len() > 2
            && arguments[2].constant().is_some()
            && arguments[2].type_oid() == pg_sys::INTERNALOID;
        (is_made && routine::is_ours(function) && routine::name(function) == CARRIER)
            .then_some(())?;
        let target = pg_sys::create_empty_pathtarget();
        (*target).exprs = Expr::list(parts(&arguments).1);
        pg_sys::set_pathtarget_cost_width(root, target);
        let children = list::pointers::<pg_sys::Path>((*table).pathlist);
        ((*table).baserestrictinfo, (*table).pathlist, (*table).partial_pathlist) =
            (null_mut(), null_mut(), null_mut());
        ((*table).rows, (*table).consider_parallel) = ((*table).tuples.max(LEAST_ROWS), false);
        for child in children {
            let child =
                pg_sys::create_projection_path(root, table, child, target).cast::<pg_sys::Path>();
            let path = pg_sys::Path {
                type_: NodeTag::T_CustomPath,
                pathtype: NodeTag::T_CustomScan,
                pathtarget: (*table).reltarget,
                parallel_safe: false,
                rows: (*table).rows,
                total_cost: (*child).total_cost + (*table).rows * pg_sys::cpu_tuple_cost,
                ..*child
            };
            let path = pg_sys::CustomPath {
                path,
                custom_paths: list::of([child]),
                custom_private: Expr::list(&arguments),
                methods: &methods().path,
                ..Default::default()
            };
            pg_sys::add_path(table, memory::boxed(path).cast());
        }
    }
    Some(())
}

#[pg_guard]
unsafe extern "C-unwind" fn plan(
    _root: *mut PlannerInfo,
    _table: *mut RelOptInfo,
    path: *mut pg_sys::CustomPath,
    targets: *mut pg_sys::List,
    _clauses: *mut pg_sys::List,
    children: *mut pg_sys::List,
) -> *mut pg_sys::Plan {
    unsafe {
        let arguments = Expr::all_of((*path).custom_private);
        let (private, columns, expressions) = parts(&arguments);
        let entry = |(expr, number): (&Expr, i16)| {
            pg_sys::makeTargetEntry(expr.copy().as_ptr(), number, null_mut(), false)
        };
        let mut node = pg_sys::CustomScan {
            custom_private: Expr::list(&[private]),
            custom_exprs: Expr::list(expressions),
            custom_scan_tlist: list::of(columns.iter().zip(1..).map(entry)),
            methods: &methods().plan,
            ..Default::default()
        };
        let plan = &mut node.scan.plan;
        (plan.type_, plan.lefttree, plan.targetlist) =
            (NodeTag::T_CustomScan, list::pointers(children)[0], targets);
        memory::boxed(node).cast()
    }
}

#[repr(C)]
struct State {
    scan: CustomScanState,
    running: *mut std::ffi::c_void,
}

unsafe fn running<'a, E>(node: *mut CustomScanState) -> &'a mut (E, Input) {
    unsafe { &mut *(*node.cast::<State>()).running.cast() }
}

#[pg_guard]
unsafe extern "C-unwind" fn create(_plan: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    let mut scan = CustomScanState { methods: &methods().run, ..Default::default() };
    scan.ss.ps.type_ = NodeTag::T_CustomScanState;
    memory::boxed(State { scan, running: null_mut() }).cast()
}

#[pg_guard]
unsafe extern "C-unwind" fn begin<E: Expander>(
    node: *mut CustomScanState,
    state: *mut pg_sys::EState,
    flags: i32,
) {
    unsafe {
        let (plan, memory) =
            (&*(*node).ss.ps.plan.cast::<pg_sys::CustomScan>(), Context((*state).es_query_cxt));
        (*node).ss.ps.lefttree = pg_sys::ExecInitNode(plan.scan.plan.lefttree, state, flags);
        let columns = Vec::from_iter(
            list::items::<pg_sys::TargetEntry>(plan.custom_scan_tlist)
                .into_iter()
                .map(|it| Expr::of(it.expr)),
        );
        let prepare = |it: Expr| (pg_sys::ExecInitExpr(it.as_ptr(), node.cast()), it.type_oid());
        let input = Input {
            node,
            types: columns.iter().map(|it| it.type_oid()).collect(),
            expressions: Expr::all_of(plan.custom_exprs).into_iter().map(prepare).collect(),
        };
        let expander = E::begin(&Expr::all_of(plan.custom_private)[0].bytes(), &columns, memory);
        (*node.cast::<State>()).running = memory.keep((expander, input)).cast();
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn next<E: Expander>(node: *mut CustomScanState) -> *mut TupleTableSlot {
    super::transaction::check_for_cancel();
    unsafe {
        let ((expander, input), plan) = (running::<E>(node), &(*node).ss.ps);
        let per_row = Context((*plan.ps_ExprContext).ecxt_per_tuple_memory);
        let Some(row) = per_row.refill(|| expander.next(input)) else { return null_mut() };
        let slot = input.store(&row);
        if plan.ps_ProjInfo.is_null() { slot } else { pg_sys::ExecProject(plan.ps_ProjInfo) }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn rescan<E: Expander>(node: *mut CustomScanState) {
    unsafe {
        running::<E>(node).0.restart();
        // With a changed parameter, the child is rescanned at its next row.
        if (*(*node).ss.ps.lefttree).chgParam.is_null() {
            pg_sys::ExecReScan((*node).ss.ps.lefttree);
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn end(node: *mut CustomScanState) {
    unsafe { pg_sys::ExecEndNode((*node).ss.ps.lefttree) }
}
