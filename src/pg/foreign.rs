//! A foreign data wrapper that gives the rows that it computes when they are first wanted, and then a stream.

use super::call::Opaque;
use super::columnar::{Batch, Vector};
use super::datum::Value;
use super::executor::Rows;
use super::expr::{Expr, NodeKind};
use super::memory::{self, Context};
use super::relation::{self, Bounds};
use super::{compat, list, routine, text};
use pgrx::pg_guard;
use pgrx::pg_sys::{self, ForeignScanState, NodeTag, Oid, PlannerInfo, RelOptInfo, TupleTableSlot};
use std::ptr::null_mut;

// SAFETY, for this file: PostgreSQL calls each callback with the live structures that
// fdwapi.h states, and `fdw_private` and `fdw_state` hold only what we put there.

/// The function, always true, whose arguments a table that `Query::read_instead` has added gets.
pub const CARRIER: &str = "routed";

pub trait Scanner: Sized + 'static {
    /// `carried` is as in `Request`.
    fn estimate(table: Oid, carried: Option<Vec<Expr>>, selectivity: Selectivity<'_>) -> Size;

    fn plan(table: Oid, request: Request) -> Plan;

    /// The state's destructor must not call PostgreSQL.
    fn begin(table: Oid, private: &[u8], filters: Vec<Expr>) -> Self;

    /// May refuse the role whose rights on the table have been checked.
    fn admit(&self, _reader: Oid) {}

    /// Called before the first row, and again after each rescan, with the plan's values.
    fn open(&mut self, values: &[Option<Value>], query: QueryMemory) -> Option<&Rows>;

    fn rows(&self) -> Option<&Rows>;

    /// Puts the next rows in place of `rows`, if there are any.
    fn refill(&mut self, _query: QueryMemory) -> Option<&Rows> {
        None
    }

    /// Some of the rows that follow those, and at least one.
    ///
    /// # Safety
    /// The values that it returned before must not be used again.
    unsafe fn next(&mut self) -> Option<Batch>;

    fn explain(&self) -> Vec<(&'static str, String)>;

    fn end(&mut self);
}

/// Estimates the share of so many rows that passes those of a scan's conditions that are picked.
pub type Selectivity<'a> = &'a mut dyn FnMut(&dyn Fn(Expr) -> bool, f64) -> f64;

pub struct Size {
    /// The rows before any condition, and the share of them that passes.
    pub rows: f64,
    pub selectivity: f64,
    /// The cost of all that comes before the first row.
    pub startup_cost: f64,
    /// The column, counted from one, by which it can sort its first rows without reading the others.
    pub ordered_by: Option<i16>,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Direction {
    Ascending,
    Descending,
}

pub struct Request {
    /// The arguments of its `CARRIER`, if it has been added. That condition is not checked.
    pub carried: Option<Vec<Expr>>,
    /// The conditions that the scan checks. In them, a parameter stands for each column of a nested loop's outer side.
    pub conditions: Vec<Expr>,
    /// The columns that are used, counted from one, with zero for the whole row.
    pub columns: Vec<i16>,
    /// For each table in the same UNION ALL, the partitions that the planner knows of.
    pub siblings: Vec<(Oid, Vec<Bounds>)>,
    /// How the rows must be sorted by `Size::ordered_by`, in which NULL is the greatest.
    pub order: Option<Direction>,
}

impl Request {
    /// From zero.
    pub fn unused_outputs(&self, count: usize) -> Vec<usize> {
        (0..count)
            .filter(|&output| {
                self.columns.iter().all(|&column| column != 0 && column != output as i16 + 1)
            })
            .collect()
    }
}

pub struct Plan {
    pub private: Vec<u8>,
    /// Handed to `begin` as they are.
    pub filters: Vec<Expr>,
    /// Evaluated, with the reader's rights, for each `open`.
    pub values: Vec<Expr>,
    /// Locked before the plan gets its snapshot, as the tables that a query names are.
    pub locks: Vec<Oid>,
}

/// The memory that lasts for the whole query.
#[derive(Clone, Copy)]
pub struct QueryMemory(pub Context);

impl QueryMemory {
    pub fn keep(self, expr: Expr) -> Expr {
        self.0.enter(|| expr.copy())
    }

    pub fn rows_like(self, relation: Oid) -> Rows {
        self.0.enter(|| Rows::like(relation))
    }
}

/// What the wrapper's handler function returns.
pub fn handler<S: Scanner>() -> Opaque {
    let routine = memory::boxed(pg_sys::FdwRoutine {
        type_: NodeTag::T_FdwRoutine,
        GetForeignRelSize: Some(size::<S>),
        GetForeignPaths: Some(paths),
        GetForeignPlan: Some(plan::<S>),
        BeginForeignScan: Some(begin::<S>),
        IterateForeignScan: Some(iterate::<S>),
        ReScanForeignScan: Some(rescan::<S>),
        EndForeignScan: Some(end::<S>),
        ExplainForeignScan: Some(explain::<S>),
        ..Default::default()
    });
    Opaque(Some(routine.into()))
}

unsafe fn is_added(root: *mut PlannerInfo, table: *mut RelOptInfo) -> bool {
    unsafe {
        (*table).reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL
            && !(**(*root).simple_rte_array.add((*table).relid as usize)).inFromCl
    }
}

/// The arguments of a condition, if it is the `CARRIER` of an added table.
unsafe fn carried(
    root: *mut PlannerInfo,
    table: *mut RelOptInfo,
    condition: Expr,
) -> Option<Vec<Expr>> {
    let NodeKind::FuncExpr { function, arguments } = condition.node_kind() else { return None };
    let is_carrier = unsafe { is_added(root, table) }
        && routine::name(function) == CARRIER
        && routine::is_ours(function);
    is_carrier.then_some(arguments)
}

unsafe fn siblings<'a>(
    root: *mut PlannerInfo,
    table: *mut RelOptInfo,
) -> Vec<(Oid, &'a RelOptInfo)> {
    unsafe {
        let members = list::items::<pg_sys::AppendRelInfo>((*root).append_rel_list);
        let own = (*table).relid;
        let parent = members
            .iter()
            .find(|member| member.child_relid == own)
            .map(|member| member.parent_relid);
        let others = members
            .iter()
            .filter(|member| Some(member.parent_relid) == parent && member.child_relid != own);
        others
            .filter_map(|member| {
                let index = member.child_relid as usize;
                Some((
                    (**(*root).simple_rte_array.add(index)).relid,
                    (*(*root).simple_rel_array.add(index)).as_ref()?,
                ))
            })
            .collect()
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn size<S: Scanner>(
    root: *mut PlannerInfo,
    table: *mut RelOptInfo,
    oid: Oid,
) {
    unsafe {
        let clauses = list::pointers::<pg_sys::RestrictInfo>((*table).baserestrictinfo);
        let carried =
            |clause: &*mut pg_sys::RestrictInfo| carried(root, table, Expr::of((**clause).clause));
        let selectivity = |clauses: &[*mut pg_sys::RestrictInfo]| {
            pg_sys::clauselist_selectivity(
                root,
                list::of(clauses.to_vec()),
                0,
                pg_sys::JoinType::JOIN_INNER,
                null_mut(),
            )
        };
        let size = S::estimate(oid, clauses.iter().find_map(carried), &mut |is_picked, rows| {
            (*table).tuples = rows;
            let mut picked = clauses.clone();
            picked.retain(|&clause| is_picked(Expr::of((*clause).clause)));
            selectivity(&picked)
        });
        (*table).tuples = size.rows;
        pg_sys::set_baserel_size_estimates(root, table);
        (*table).rows = pg_sys::clamp_row_est(size.rows * size.selectivity);
        (*table).fdw_private = memory::boxed(size).cast();
    }
}

/// What the first row of a sorted scan costs, in rows of a plain one.
const FIRST_SORTED_ROWS: f64 = 5_000.0;

/// The query's first sort key, if it is one of the two usual orders of a column, and not all rows are wanted.
unsafe fn first_sort_key(
    root: *mut PlannerInfo,
    table: *mut RelOptInfo,
    column: i16,
) -> Option<*mut pg_sys::PathKey> {
    unsafe {
        let key = *list::pointers::<pg_sys::PathKey>((*root).query_pathkeys)
            .first()
            .filter(|_| (*root).tuple_fraction > 0.0)?;
        let is_column = |it: &Expr| it.column() == Some(((*table).relid as usize, column));
        let column = Expr::all_of((*(*table).reltarget).exprs).into_iter().find(is_column)?;
        let family = (*pg_sys::lookup_type_cache(
            column.type_oid(),
            pg_sys::TYPECACHE_BTREE_OPFAMILY as i32,
        ))
        .btree_opf;
        let is_usual =
            (*key).pk_opfamily == family && (*key).pk_nulls_first == compat::is_descending(&*key);
        (is_usual
            && !pg_sys::find_ec_member_matching_expr(
                (*key).pk_eclass,
                column.as_ptr(),
                (*table).relids,
            )
            .is_null())
        .then_some(key)
    }
}

/// A join can probe the siblings' indexes only if every member has a path for the same outer tables.
#[pg_guard]
unsafe extern "C-unwind" fn paths(root: *mut PlannerInfo, table: *mut RelOptInfo, _oid: Oid) {
    unsafe {
        let Size { startup_cost: startup, ordered_by, .. } = *(*table).fdw_private.cast();
        let cost = startup + (*table).rows * pg_sys::cpu_tuple_cost;
        let add = |outer| {
            let path = &mut (*compat::foreign_path(root, table, startup, cost, outer)).path;
            path.rows = path.param_info.as_ref().map_or(path.rows, |joined| joined.ppi_rows);
            // A path that is no better than the plain one is discarded, so it must have fewer rows.
            path.rows = path
                .rows
                .min((*table).rows - if outer == (*table).lateral_relids { 0.0 } else { 0.5 });
            pg_sys::add_path(table, path);
        };
        add((*table).lateral_relids);
        if let Some(key) = ordered_by.and_then(|column| first_sort_key(root, table, column)) {
            // Sorting in steps costs more in all, so this pays only under a LIMIT.
            let first = startup + (*table).rows.min(FIRST_SORTED_ROWS) * pg_sys::cpu_tuple_cost;
            let path = &mut (*compat::foreign_path(
                root,
                table,
                first,
                20.0 * cost,
                (*table).lateral_relids,
            ))
            .path;
            path.pathkeys = list::of([key]);
            pg_sys::add_path(table, path);
        }
        for (_, sibling) in siblings(root, table) {
            for path in list::items::<pg_sys::Path>(sibling.pathlist) {
                if let Some(parameters) = path.param_info.as_ref() {
                    add(pg_sys::bms_union(parameters.ppi_req_outer, (*table).lateral_relids));
                }
            }
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn plan<S: Scanner>(
    root: *mut PlannerInfo,
    table: *mut RelOptInfo,
    oid: Oid,
    path: *mut pg_sys::ForeignPath,
    targets: *mut pg_sys::List,
    clauses: *mut pg_sys::List,
    outer: *mut pg_sys::Plan,
) -> *mut pg_sys::ForeignScan {
    unsafe {
        let index = (*table).relid;
        let carries = |condition: &Expr| carried(root, table, *condition).is_some();
        let (carriers, checked): (Vec<Expr>, Vec<Expr>) =
            Expr::all_of(pg_sys::extract_actual_clauses(clauses, false))
                .into_iter()
                .partition(carries);
        let checked = Expr::list(&checked);
        let used = [Expr::all_of((*(*table).reltarget).exprs), Expr::all_of(checked)].concat();
        let columns =
            used.into_iter().flat_map(Expr::columns).filter(|&(table, _)| table == index as usize);
        // PostgreSQL turns a nested loop's outer columns into parameters only after this. Ours stand in until `values` gets the columns back.
        const FIRST_OUTER: usize = 1 << 20;
        let mut of_outer = Vec::new();
        let mut with_parameters = |condition: Expr| {
            condition.rewrite(|node| {
                matches!(node.node_kind(), NodeKind::Var { table, .. } if table != index as usize)
                    .then_some(())?;
                of_outer.push(node);
                Some(node.as_parameter(FIRST_OUTER + of_outer.len() - 1))
            })
        };
        let request = Request {
            order: list::items::<pg_sys::PathKey>((*path).path.pathkeys).first().map(|key| {
                match compat::is_descending(key) {
                    true => Direction::Descending,
                    false => Direction::Ascending,
                }
            }),
            carried: carriers.first().map(|carrier| carrier.children()),
            conditions: Expr::all_of(checked)
                .into_iter()
                .map(|it| with_parameters(unwrapped(it, index as usize)))
                .collect(),
            columns: columns.map(|(_, column)| column).collect(),
            siblings: siblings(root, table)
                .iter()
                .map(|(oid, sibling)| (*oid, relation::bounds_of(sibling.boundinfo)))
                .collect(),
        };
        let Plan { private, filters, values, locks } = S::plan(oid, request);
        let with_columns = |value: Expr| {
            value.rewrite(|node| match node.node_kind() {
                NodeKind::Param(number) => Some(of_outer[number.checked_sub(FIRST_OUTER)?].copy()),
                _ => None,
            })
        };
        let values = Vec::from_iter(values.into_iter().map(with_columns));
        for locked in locks {
            lock_with_plan(root, locked);
        }
        let private = Expr::list(&[vec![Expr::of_bytes(&private)], filters].concat());
        pg_sys::make_foreignscan(
            targets,
            checked,
            index,
            Expr::list(&values),
            private,
            null_mut(),
            null_mut(),
            outer,
        )
    }
}

/// Removes the placeholders around a table's own columns, which mean nothing in its scan. Grouping sets bring them.
fn unwrapped(condition: Expr, index: usize) -> Expr {
    condition.rewrite(|node| {
        let is_own = node.tag() == NodeTag::T_PlaceHolderVar
            && node.columns().any(|(table, _)| table == index);
        is_own.then(|| {
            unwrapped(Expr::of(unsafe { (*node.as_ptr::<pg_sys::PlaceHolderVar>()).phexpr }), index)
        })
    })
}

/// A cached plan locks every relation in its range table, scanned or not.
unsafe fn lock_with_plan(root: *mut PlannerInfo, table: Oid) {
    super::lock::relation(table, super::lock::Mode::AccessShare);
    unsafe {
        let entry = memory::boxed(pg_sys::RangeTblEntry {
            type_: NodeTag::T_RangeTblEntry,
            rtekind: pg_sys::RTEKind::RTE_RELATION,
            relid: table,
            relkind: pg_sys::get_rel_relkind(table),
            rellockmode: pg_sys::AccessShareLock as i32,
            eref: pg_sys::makeAlias(pg_sys::get_rel_name(table), null_mut()),
            ..Default::default()
        });
        let query = (*root).parse;
        (*query).rtable = pg_sys::lappend((*query).rtable, entry.cast());
    }
}

/// The part of a running scan that `Decoded` takes rows from.
pub(super) struct Decoding {
    pub(super) batch: Batch,
    /// The node's function and its filter as the executor made them. Limits put their own in place of these.
    unwatched: (pg_sys::ExecProcNodeMtd, *mut pg_sys::ExprState),
}

impl Decoding {
    /// # Safety
    /// `node` must be its scan.
    pub(super) unsafe fn is_unwatched(&self, node: *mut ForeignScanState) -> bool {
        let (plan, address) =
            (unsafe { &(*node).ss.ps }, |it: pg_sys::ExecProcNodeMtd| it.map(|it| it as usize));
        address(plan.ExecProcNodeReal) == address(self.unwatched.0) && plan.qual == self.unwatched.1
    }
}

unsafe fn is_ours(routine: *mut pg_sys::FdwRoutine) -> bool {
    let own: unsafe extern "C-unwind" fn(_, _, _) = paths;
    unsafe { routine.as_ref() }
        .and_then(|it| it.GetForeignPaths)
        .is_some_and(|it| std::ptr::fn_addr_eq(it, own))
}

/// Whether a query scans one of our foreign tables itself, once its views are merged into it.
pub(super) unsafe fn is_read_by(root: *mut PlannerInfo) -> bool {
    unsafe {
        let mut tables = (1..(*root).simple_rel_array_size as usize)
            .filter_map(|at| (*(*root).simple_rel_array.add(at)).as_ref());
        tables.any(|table| is_ours(table.fdwroutine))
    }
}

/// `None` for another wrapper's scan.
pub(super) unsafe fn decoding(node: *mut ForeignScanState) -> Option<*mut Decoding> {
    unsafe { is_ours((*node).fdwroutine).then(|| (*node).fdw_state.cast()) }
}

/// Evaluates the scan's filter on one of its decoded rows.
pub(super) unsafe fn passes(node: *mut ForeignScanState, columns: &[Vector], row: usize) -> bool {
    unsafe {
        let (slot, context) = ((*node).ss.ss_ScanTupleSlot, (*node).ss.ps.ps_ExprContext);
        store(columns, row, slot);
        (*context).ecxt_scantuple = slot;
        pg_sys::MemoryContextReset((*context).ecxt_per_tuple_memory);
        pg_sys::ExecQual((*node).ss.ps.qual, context)
    }
}

/// Evaluates an expression on some decoded rows, and gives `put` each one's place and result. It must be passed by value,
/// and read only the columns `inputs`. `put` must neither panic nor have anything to drop, as an error jumps over it.
pub(super) unsafe fn compute(
    node: *mut ForeignScanState,
    expression: *mut pg_sys::ExprState,
    columns: &[Vector],
    inputs: &[usize],
    rows: &[usize],
    mut put: impl FnMut(usize, i64, bool),
) {
    unsafe {
        let (slot, context) = ((*node).ss.ss_ScanTupleSlot, (*node).ss.ps.ps_ExprContext);
        rows.iter().take(1).for_each(|&first| store(columns, first, slot));
        (*context).ecxt_scantuple = slot;
        let evaluate_all = || {
            for (at, &row) in rows.iter().enumerate() {
                inputs.iter().for_each(|&input| store_field(columns, input, row, slot));
                let mut is_null = true;
                let result =
                    (*expression).evalfunc.unwrap_unchecked()(expression, context, &mut is_null);
                put(at, result.value() as i64, is_null);
            }
        };
        Context((*context).ecxt_per_tuple_memory)
            .refill(|| pg_sys::ffi::pg_guard_ffi_boundary(evaluate_all));
    }
}

/// `decoding` comes first, so that it can be found without knowing `S`.
#[repr(C)]
struct Running<S> {
    decoding: Decoding,
    scanner: S,
    values: Vec<(*mut pg_sys::ExprState, Oid)>,
    is_admitted: bool,
    is_open: bool,
    types: Vec<Oid>,
    /// The store yields minimal tuples, and the scan's own slot takes only heap tuples.
    slot: *mut TupleTableSlot,
}

unsafe fn running<'a, S>(node: *mut ForeignScanState) -> &'a mut Running<S> {
    unsafe { &mut *(*node).fdw_state.cast() }
}

#[pg_guard]
unsafe extern "C-unwind" fn begin<S: Scanner>(node: *mut ForeignScanState, _flags: i32) {
    unsafe {
        let plan = &*(*node).ss.ps.plan.cast::<pg_sys::ForeignScan>();
        let table = &*(*node).ss.ss_currentRelation;
        let mut filters = Expr::all_of(plan.fdw_private);
        let private = filters.remove(0).bytes();
        let prepare =
            |value: Expr| (pg_sys::ExecInitExpr(value.as_ptr(), node.cast()), value.type_oid());
        let running = Running {
            scanner: S::begin(table.rd_id, &private, filters),
            values: Expr::all_of(plan.fdw_exprs).into_iter().map(prepare).collect(),
            is_admitted: false,
            is_open: false,
            decoding: Decoding {
                batch: Batch::default(),
                unwatched: ((*node).ss.ps.ExecProcNode, (*node).ss.ps.qual),
            },
            types: (1..=(*table.rd_att).natts)
                .map(|at| pg_sys::SPI_gettypeid(table.rd_att, at))
                .collect(),
            slot: pg_sys::ExecInitExtraTupleSlot(
                (*node).ss.ps.state,
                table.rd_att,
                &pg_sys::TTSOpsMinimalTuple,
            ),
        };
        (*node).fdw_state = Context((*(*node).ss.ps.state).es_query_cxt).keep(running).cast();
    }
}

/// As `ExecStoreVirtualTuple`, into a slot that owns no tuple and has these columns.
#[inline]
unsafe fn store(columns: &[Vector], row: usize, slot: *mut TupleTableSlot) {
    unsafe {
        (0..columns.len()).for_each(|at| store_field(columns, at, row, slot));
        (*slot).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
        (*slot).tts_nvalid = columns.len() as i16;
    }
}

#[inline]
unsafe fn store_field(columns: &[Vector], at: usize, row: usize, slot: *mut TupleTableSlot) {
    let field = columns[at].get(row);
    unsafe {
        *(*slot).tts_isnull.add(at) = field.is_none();
        *(*slot).tts_values.add(at) = field.map_or(pg_sys::Datum::null(), |field| field.datum);
    }
}

#[inline]
unsafe fn store_next(batch: &mut Batch, slot: *mut TupleTableSlot) -> bool {
    batch.rows.next().map(|row| unsafe { store(&batch.columns, row, slot) }).is_some()
}

/// A row of a batch needs no call of PostgreSQL, and a guard would cost more than the row.
unsafe extern "C-unwind" fn iterate<S: Scanner>(
    node: *mut ForeignScanState,
) -> *mut TupleTableSlot {
    unsafe {
        let output = (*node).ss.ss_ScanTupleSlot;
        let owns_tuple = u32::from((*output).tts_flags) & pg_sys::TTS_FLAG_SHOULDFREE != 0;
        if !owns_tuple && store_next(&mut running::<S>(node).decoding.batch, output) {
            output
        } else {
            fetch::<S>(node)
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn fetch<S: Scanner>(node: *mut ForeignScanState) -> *mut TupleTableSlot {
    unsafe {
        let (scan, output) = (running::<S>(node), (*node).ss.ss_ScanTupleSlot);
        let query = QueryMemory(Context((*(*node).ss.ps.state).es_query_cxt));
        if !scan.is_open {
            let evaluate = |&(state, type_oid): &(*mut pg_sys::ExprState, Oid)| {
                let mut is_null = true;
                let datum = pg_sys::ExecEvalExpr(state, (*node).ss.ps.ps_ExprContext, &mut is_null);
                (!is_null).then_some(Value { datum, type_oid })
            };
            let values: Vec<_> = scan.values.iter().map(evaluate).collect();
            if !scan.is_admitted {
                scan.scanner.admit(compat::role_of_scan(node));
                scan.is_admitted = true;
            }
            pg_sys::ExecClearTuple(scan.slot);
            if let Some(rows) = scan.scanner.open(&values, query) {
                rows.rewind_for(scan.slot);
            }
            scan.is_open = true;
        }
        pg_sys::ExecClearTuple(output);
        let first = |rows: &Rows| {
            rows.rewind_for(scan.slot);
            rows.next_into(scan.slot)
        };
        if scan.scanner.rows().is_some_and(|rows| rows.next_into(scan.slot))
            || scan.scanner.refill(query).is_some_and(first)
        {
            let tuple = &raw mut (*scan.slot.cast::<pg_sys::MinimalTupleTableSlot>()).minhdr;
            pg_sys::heap_deform_tuple(
                tuple,
                (*output).tts_tupleDescriptor,
                (*output).tts_values,
                (*output).tts_isnull,
            );
            pg_sys::ExecStoreVirtualTuple(output);
        } else {
            if scan.decoding.batch.rows.as_slice().is_empty() {
                scan.decoding.batch = scan.scanner.next().unwrap_or_default();
                let fits = |(column, &wanted): (&Vector, &Oid)| {
                    column.is_empty() || column.type_oid == wanted
                };
                let columns = &scan.decoding.batch.columns;
                assert!(
                    columns.is_empty()
                        || columns.len() == scan.types.len()
                            && columns.iter().zip(&scan.types).all(fits)
                );
            }
            store_next(&mut scan.decoding.batch, output);
        }
        output
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn rescan<S: Scanner>(node: *mut ForeignScanState) {
    let scan = unsafe { running::<S>(node) };
    (scan.is_open, scan.decoding.batch) = (false, Batch::default());
}

#[pg_guard]
unsafe extern "C-unwind" fn end<S: Scanner>(node: *mut ForeignScanState) {
    unsafe { running::<S>(node) }.scanner.end();
}

#[pg_guard]
unsafe extern "C-unwind" fn explain<S: Scanner>(
    node: *mut ForeignScanState,
    output: *mut pg_sys::ExplainState,
) {
    for (label, value) in unsafe { running::<S>(node) }.scanner.explain() {
        unsafe {
            pg_sys::ExplainPropertyText(text::c_string(label), text::c_string(&value), output)
        };
    }
}
