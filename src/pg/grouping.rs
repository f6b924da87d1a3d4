//! A plan node that takes the place of a hash aggregate, in our own queries and in those that read a rollup.
//!
//! Its child computes a column for each key, argument and FILTER. The node makes a row of the keys and
//! aggregates for each group, on which PostgreSQL evaluates HAVING and the outputs.

use super::datum::Value;
use super::expanding::{Methods, store_row};
use super::expr::{Expr, NodeKind};
use super::input_batch::InputBatch;
use super::memory::{self, Context};
use super::{foreign, list, private, routine, scoped, text};
use pgrx::pg_guard;
use pgrx::pg_sys::panic::pgrx_extern_c_guard as guard;
use pgrx::pg_sys::{self, CustomScanState, NodeTag, Oid, PlannerInfo, RelOptInfo, TupleTableSlot};
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

// SAFETY, for this file: the planner and the executor call these with live nodes of the kinds that
// pathnodes.h and execnodes.h state, and the tables of methods are never freed.

const NAME: &std::ffi::CStr = c"StrataAggregate";

/// Which of the child's columns each key and aggregate reads.
#[derive(Default, Serialize, Deserialize)]
pub struct Inputs {
    pub keys: Vec<usize>,
    pub aggregates: Vec<Arguments>,
}

#[derive(Serialize, Deserialize)]
pub struct Arguments {
    pub columns: Vec<usize>,
    pub filter: Option<usize>,
}

/// A key, and the function of its equality.
pub type GroupKey = (Expr, Oid);

pub trait Aggregator: Sized {
    /// Whether it can group by these keys, and compute these aggregates.
    fn takes(keys: &[GroupKey], aggregates: &[Expr]) -> bool;
    /// It must not outlive `memory`.
    fn begin(
        inputs: Inputs,
        aggregates: Vec<Expr>,
        batch: &mut InputBatch,
        memory: Context,
    ) -> Self;
    /// Goes on to the next group, if there is one. The values of the one before are no longer used.
    fn advance(&mut self, batch: &mut InputBatch) -> bool;
    /// Appends the group's keys and aggregates.
    fn emit(&mut self, row: &mut Vec<Option<Value>>);
    /// Starts again at the first group, if it still has them all.
    fn rewind(&mut self) -> bool;
    /// Forgets all groups, and closes its spills.
    fn reset(&mut self);
    /// Lines for EXPLAIN ANALYZE.
    fn explain(&self, batch: &InputBatch) -> Vec<(&'static str, u64)>;
}

thread_local! {
    static PREVIOUS: Cell<pg_sys::create_upper_paths_hook_type> = const { Cell::new(None) };
    static IS_OWN: Cell<bool> = const { Cell::new(false) };
    static METHODS: Cell<Option<&'static Methods>> = const { Cell::new(None) };
}

fn methods() -> &'static Methods {
    METHODS.get().expect("the hook is installed")
}

/// Runs `plan`, which plans a query of our own.
pub(super) fn as_own<R>(plan: impl FnOnce() -> R) -> R {
    scoped::with(&IS_OWN, true, plan)
}

pub fn install_hook<A: Aggregator>() {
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
            BeginCustomScan: Some(begin::<A>),
            ExecCustomScan: Some(next::<A>),
            ReScanCustomScan: Some(rescan::<A>),
            EndCustomScan: Some(end::<A>),
            ExplainCustomScan: Some(explain::<A>),
            ..Default::default()
        },
    }))));
    unsafe {
        pg_sys::RegisterCustomScanMethods(&methods().plan);
        PREVIOUS.set((&raw mut pg_sys::create_upper_paths_hook).replace(Some(hook::<A>)));
    }
}

/// As in the utility hook, others' errors must cross no guard.
unsafe extern "C-unwind" fn hook<A: Aggregator>(
    root: *mut PlannerInfo,
    stage: pg_sys::UpperRelationKind::Type,
    input: *mut RelOptInfo,
    output: *mut RelOptInfo,
    extra: *mut c_void,
) {
    unsafe {
        if let Some(previous) = PREVIOUS.get() {
            previous(root, stage, input, output, extra);
        }
        if stage == pg_sys::UpperRelationKind::UPPERREL_GROUP_AGG
            && (*output).reloptkind == pg_sys::RelOptKind::RELOPT_UPPER_REL
            && pg_sys::enable_hashagg
            && (IS_OWN.get() || foreign::is_read_by(root))
        {
            guard(|| add_paths::<A>(root, input, output));
        }
    }
}

/// Returns the query's keys and its aggregates, if its outputs and HAVING need nothing else of a row.
unsafe fn parts(
    root: *mut PlannerInfo,
    output: *mut RelOptInfo,
) -> Option<(Vec<GroupKey>, Vec<Expr>)> {
    unsafe {
        let query = &*(*root).parse;
        (query.groupingSets.is_null() && !query.hasTargetSRFs).then_some(())?;
        let key = |clause: *mut pg_sys::SortGroupClause| {
            (
                Expr::of(pg_sys::get_sortgroupclause_expr(clause, (*root).processed_tlist)),
                pg_sys::get_opcode((*clause).eqop),
            )
        };
        let keys = Vec::from_iter(list::pointers(query.groupClause).into_iter().map(key));
        let is_key = |node: Expr| keys.iter().any(|key| key.0.same_as(node));
        let used =
            [Expr::all_of((*(*output).reltarget).exprs), Expr::all_of(query.havingQual.cast())]
                .concat();
        let mut aggregates: Vec<Expr> = Vec::new();
        for node in used
            .into_iter()
            .flat_map(|it| it.nodes_down_to(|node| node.is_aggregate() || is_key(node)))
        {
            match node.tag() {
                _ if is_key(node) => {}
                NodeTag::T_Aggref if aggregates.iter().any(|it| it.same_as(node)) => {}
                NodeTag::T_Aggref => aggregates.push(node),
                NodeTag::T_Var | NodeTag::T_PlaceHolderVar | NodeTag::T_GroupingFunc => {
                    return None;
                }
                _ => {}
            }
        }
        // Equal expressions become one column, and a subplan must have one place in the plan.
        let is_plain = |it: Expr| !it.is_volatile() && !pg_sys::contain_subplans(it.as_ptr());
        keys.iter()
            .map(|key| key.0)
            .chain(aggregates.iter().copied())
            .all(is_plain)
            .then_some((keys, aggregates))
    }
}

/// Planned aggregates with the same number, such as `stddev(x)` and `variance(x)`, have one state in PostgreSQL's node.
pub fn state_number(aggregate: Expr) -> i32 {
    assert!(aggregate.is_aggregate());
    unsafe { (*aggregate.as_ptr::<pg_sys::Aggref>()).aggtransno }
}

/// Returns the child's columns.
fn inputs(keys: &[Expr], aggregates: &[Expr]) -> (Vec<Expr>, Inputs) {
    let mut columns: Vec<Expr> = Vec::new();
    let mut place = |expr: Expr| {
        columns.iter().position(|it| it.same_as(expr)).unwrap_or_else(|| {
            columns.push(expr);
            columns.len() - 1
        })
    };
    let mut inputs =
        Inputs { keys: keys.iter().map(|&key| place(key)).collect(), ..Inputs::default() };
    for aggregate in aggregates {
        let NodeKind::Aggref { arguments, filter, .. } = aggregate.node_kind() else {
            unreachable!()
        };
        let argument = |it: Expr| match filter {
            // An argument may fail on a row that the FILTER leaves out.
            Some(filter) if it.column().is_none() && it.constant().is_none() => {
                only_where(filter, it)
            }
            _ => it,
        };
        inputs.aggregates.push(Arguments {
            columns: arguments.into_iter().map(|it| place(argument(it))).collect(),
            filter: filter.map(&mut place),
        });
    }
    (columns, inputs)
}

fn only_where(condition: Expr, value: Expr) -> Expr {
    let node = |type_| pg_sys::Expr { type_ };
    let arm = pg_sys::CaseWhen {
        xpr: node(NodeTag::T_CaseWhen),
        expr: condition.as_ptr(),
        result: value.as_ptr(),
        location: -1,
    };
    Expr::of(memory::boxed(pg_sys::CaseExpr {
        xpr: node(NodeTag::T_CaseExpr),
        casetype: value.type_oid(),
        casecollid: value.collation(),
        arg: null_mut(),
        args: list::of([memory::boxed(arm)]),
        defresult: value.as_constant(None).as_ptr(),
        location: -1,
    }))
}

unsafe fn add_paths<A: Aggregator>(
    root: *mut PlannerInfo,
    input: *mut RelOptInfo,
    output: *mut RelOptInfo,
) -> Option<()> {
    /// The cost of a key or an aggregate for each row, as a share of what it is in PostgreSQL's own node.
    const SHARE: f64 = 0.4;
    unsafe {
        let (keys, aggregates) =
            parts(root, output).filter(|(keys, aggregates)| A::takes(keys, aggregates))?;
        let keys = Vec::from_iter(keys.into_iter().map(|key| key.0));
        let (columns, inputs) = inputs(&keys, &aggregates);
        let (groups, outputs) =
            (list::items::<pg_sys::Path>((*output).pathlist).first()?.rows, &*(*output).reltarget);
        // Sorted input may do better than spilling. In our own queries the planner takes each time for a group, so this says nothing.
        let group_bytes = f64::from(outputs.width) + 32.0 * (1 + aggregates.len()) as f64;
        let all_groups = || {
            pg_sys::estimate_num_groups(
                root,
                Expr::list(&keys),
                (*input).rows,
                null_mut(),
                null_mut(),
            )
        };
        (IS_OWN.get() || all_groups() * group_bytes < super::plan::hash_memory() as f64)
            .then_some(())?;
        let encoded = private::encode(&inputs);
        let (steps, row) = ((keys.len() + aggregates.len()) as f64, [keys, aggregates].concat());
        let target = pg_sys::create_empty_pathtarget();
        (*target).exprs = Expr::list(&columns);
        pg_sys::set_pathtarget_cost_width(root, target);
        let cheapest = (*input).cheapest_total_path;
        let in_worker = pg_sys::get_cheapest_parallel_safe_total_inner((*input).pathlist);
        for child in [cheapest]
            .into_iter()
            .chain(Some(in_worker).filter(|&it| !it.is_null() && it != cheapest))
        {
            let child =
                pg_sys::create_projection_path(root, input, child, target).cast::<pg_sys::Path>();
            let startup_cost = (*child).total_cost
                + (*child).rows * steps * SHARE * pg_sys::cpu_operator_cost
                + outputs.cost.startup;
            let path = pg_sys::Path {
                type_: NodeTag::T_CustomPath,
                pathtype: NodeTag::T_CustomScan,
                parent: output,
                pathtarget: (*output).reltarget,
                parallel_safe: (*output).consider_parallel && (*child).parallel_safe,
                rows: groups,
                startup_cost,
                total_cost: startup_cost
                    + groups * (pg_sys::cpu_tuple_cost + outputs.cost.per_tuple),
                pathkeys: null_mut(),
                ..*child
            };
            let path = pg_sys::CustomPath {
                path,
                custom_paths: list::of([child]),
                custom_private: Expr::list(&[&[Expr::of_bytes(&encoded)], &row[..]].concat()),
                methods: &methods().path,
                ..Default::default()
            };
            pg_sys::add_path(output, memory::boxed(path).cast());
        }
    }
    Some(())
}

#[pg_guard]
unsafe extern "C-unwind" fn plan(
    root: *mut PlannerInfo,
    _output: *mut RelOptInfo,
    path: *mut pg_sys::CustomPath,
    targets: *mut pg_sys::List,
    _clauses: *mut pg_sys::List,
    children: *mut pg_sys::List,
) -> *mut pg_sys::Plan {
    unsafe {
        let private = Expr::all_of((*path).custom_private);
        let entry = |(expr, number): (&Expr, i16)| {
            pg_sys::makeTargetEntry(expr.copy().as_ptr(), number, null_mut(), false)
        };
        let mut node = pg_sys::CustomScan {
            custom_private: Expr::list(&private[..1]),
            custom_scan_tlist: list::of(private[1..].iter().zip(1..).map(entry)),
            methods: &methods().plan,
            ..Default::default()
        };
        let plan = &mut node.scan.plan;
        // As the left child, it is rescanned, explained and shut down like any other.
        (plan.type_, plan.lefttree) = (NodeTag::T_CustomScan, list::pointers(children)[0]);
        (plan.targetlist, plan.qual) = (targets, (*(*root).parse).havingQual.cast());
        memory::boxed(node).cast()
    }
}

struct Running<A> {
    aggregator: A,
    batch: InputBatch,
    types: Vec<Oid>,
    row: Vec<Option<Value>>,
}

#[repr(C)]
struct State {
    scan: CustomScanState,
    running: *mut c_void,
    /// Holds the groups.
    memory: pg_sys::MemoryContext,
}

/// Returns the memory of a node's groups and its row of keys and aggregates. `None` for any other kind of node.
pub(super) unsafe fn holdings(
    node: *mut pg_sys::PlanState,
) -> Option<(Context, *mut pg_sys::List)> {
    unsafe {
        let state = &*((*node).type_ == NodeTag::T_CustomScanState)
            .then(|| node.cast::<CustomScanState>())?;
        std::ptr::eq(state.methods, &methods().run).then(|| {
            (
                Context((*node.cast::<State>()).memory),
                (*(*node).plan.cast::<pg_sys::CustomScan>()).custom_scan_tlist,
            )
        })
    }
}

/// Whether a plan node is one of these.
pub(super) unsafe fn is_ours(plan: *const pg_sys::CustomScan) -> bool {
    std::ptr::eq(unsafe { (*plan).methods }, &methods().plan)
}

unsafe fn running<'a, A>(node: *mut CustomScanState) -> &'a mut Running<A> {
    unsafe { &mut *(*node.cast::<State>()).running.cast() }
}

#[pg_guard]
unsafe extern "C-unwind" fn create(_plan: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    let mut scan = CustomScanState { methods: &methods().run, ..Default::default() };
    scan.ss.ps.type_ = NodeTag::T_CustomScanState;
    memory::boxed(State { scan, running: null_mut(), memory: null_mut() }).cast()
}

#[pg_guard]
unsafe extern "C-unwind" fn begin<A: Aggregator>(
    node: *mut CustomScanState,
    state: *mut pg_sys::EState,
    flags: i32,
) {
    unsafe {
        let plan = &*(*node).ss.ps.plan.cast::<pg_sys::CustomScan>();
        let flags = flags & !(pg_sys::EXEC_FLAG_REWIND as i32);
        (*node).ss.ps.lefttree = pg_sys::ExecInitNode(plan.scan.plan.lefttree, state, flags);
        let inputs: Inputs = private::decode(&Expr::all_of(plan.custom_private)[0].bytes());
        let row = Vec::from_iter(
            list::items::<pg_sys::TargetEntry>(plan.custom_scan_tlist)
                .into_iter()
                .map(|it| Expr::of(it.expr)),
        );
        let aggregates = row[inputs.keys.len()..].to_vec();
        aggregates
            .iter()
            .for_each(|it| routine::require_execute((*it.as_ptr::<pg_sys::Aggref>()).aggfnoid));
        let (mut batch, memory) =
            (InputBatch::of((*node).ss.ps.lefttree), Context((*state).es_query_cxt));
        let own = memory.child();
        (*node.cast::<State>()).memory = own.0;
        let aggregator = A::begin(inputs, aggregates, &mut batch, own);
        let types = row.into_iter().map(Expr::type_oid).collect();
        (*node.cast::<State>()).running =
            memory.keep(Running { aggregator, batch, types, row: Vec::new() }).cast();
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn next<A: Aggregator>(node: *mut CustomScanState) -> *mut TupleTableSlot {
    unsafe {
        let (Running { aggregator, batch, types, row }, plan) =
            (running::<A>(node), &raw mut (*node).ss.ps);
        let (slot, context) = ((*node).ss.ss_ScanTupleSlot, (*plan).ps_ExprContext);
        let per_group = Context((*context).ecxt_per_tuple_memory);
        loop {
            super::transaction::check_for_cancel();
            pg_sys::ExecClearTuple(slot);
            if !aggregator.advance(batch) {
                return null_mut();
            }
            row.clear();
            per_group.refill(|| aggregator.emit(row));
            store_row(node, row, types);
            if (*plan).qual.is_null() || pg_sys::ExecQual((*plan).qual, context) {
                return if (*plan).ps_ProjInfo.is_null() {
                    slot
                } else {
                    pg_sys::ExecProject((*plan).ps_ProjInfo)
                };
            }
            if let Some(figures) = (*plan).instrument.as_mut() {
                figures.nfiltered1 += 1.0;
            }
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn rescan<A: Aggregator>(node: *mut CustomScanState) {
    unsafe {
        let (Running { aggregator, batch, .. }, child) =
            (running::<A>(node), (*node).ss.ps.lefttree);
        if (*child).chgParam.is_null() && aggregator.rewind() {
            return;
        }
        aggregator.reset();
        batch.has_ended = false;
        // With a changed parameter, it is rescanned at its next row.
        if (*child).chgParam.is_null() {
            pg_sys::ExecReScan(child);
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn end<A: Aggregator>(node: *mut CustomScanState) {
    unsafe {
        running::<A>(node).aggregator.reset();
        pg_sys::ExecEndNode((*node).ss.ps.lefttree);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn explain<A: Aggregator>(
    node: *mut CustomScanState,
    _ancestors: *mut pg_sys::List,
    output: *mut pg_sys::ExplainState,
) {
    unsafe {
        let Running { aggregator, batch, .. } = running::<A>(node);
        for (label, value) in aggregator.explain(batch).into_iter().filter(|_| (*output).analyze) {
            pg_sys::ExplainPropertyUInteger(text::c_string(label), std::ptr::null(), value, output);
        }
    }
}
