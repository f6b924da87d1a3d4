//! Taking the rows that a foreign scan has decoded as columns, past the plan nodes that would only hand each one on.

use super::expr::Expr;
use super::foreign::{self, Decoding};
use super::input_batch::{Cells, MOST_ROWS};
use super::list;
use super::types::Layout;
use pgrx::pg_sys::{self, ForeignScanState, NodeTag, PlanState};

// SAFETY, for this file: the nodes last as long as the query, and their tags tell their types.

/// Where one of the plan's columns comes from.
enum Output {
    Column(usize),
    /// An expression whose result is passed by value, and the scan's columns that it reads.
    Computed(*mut pg_sys::ExprState, Vec<usize>),
}

/// The scan's columns in some expressions. `None` if one is a system column or the whole row.
fn columns_of(all: &[Expr]) -> Option<Vec<usize>> {
    all.iter()
        .flat_map(|it| it.columns())
        .map(|(_, number)| usize::try_from(number - 1).ok())
        .collect()
}

unsafe fn is_repeatable(expr: Expr) -> bool {
    !expr.is_volatile() && !unsafe { pg_sys::contain_subplans(expr.as_ptr()) }
}

pub(super) struct Decoded {
    scan: *mut ForeignScanState,
    decoding: *mut Decoding,
    columns: Vec<Output>,
    /// The scan's columns that its filter reads.
    filtered: Vec<usize>,
    /// The nodes that the rows go past, whose counts EXPLAIN shows.
    passed: Vec<*mut PlanState>,
}

impl Decoded {
    /// Finds a scan whose rows all reach `node`, and from whose columns each of its outputs can be computed.
    pub(super) unsafe fn of(node: *mut PlanState) -> Option<Self> {
        let output =
            |target: &pg_sys::TargetEntry| Expr::of(target.expr).as_column(1, target.resno);
        unsafe {
            let targets = list::items::<pg_sys::TargetEntry>((*(*node).plan).targetlist);
            Self::under(node, &Vec::from_iter(targets.iter().map(|it| output(it))))
        }
    }

    /// `wanted` are expressions on the node's outputs.
    unsafe fn under(node: *mut PlanState, wanted: &[Expr]) -> Option<Self> {
        unsafe {
            let plan = &*node.as_ref()?.plan;
            let targets = list::items::<pg_sys::TargetEntry>(plan.targetlist);
            let inputs = || {
                columns_of(wanted).map(|_| {
                    Vec::from_iter(
                        wanted
                            .iter()
                            .map(|it| it.with_columns(|at| Expr::of(targets[at].expr).copy())),
                    )
                })
            };
            let mut found = match (*node).type_ {
                NodeTag::T_ForeignScanState => {
                    let (decoding, filter) =
                        (foreign::decoding(node.cast())?, Expr::all_of(plan.qual));
                    filter.iter().all(|&it| is_repeatable(it)).then_some(())?;
                    let output = |expr: Expr| {
                        let columns = columns_of(&[expr])?;
                        if expr.column().is_some() {
                            return Some(Output::Column(columns[0]));
                        }
                        (Layout::of(expr.type_oid()).by_value && is_repeatable(expr)).then(|| {
                            Output::Computed(pg_sys::ExecInitExpr(expr.as_ptr(), node), columns)
                        })
                    };
                    Self {
                        scan: node.cast(),
                        decoding,
                        columns: inputs()?.into_iter().map(output).collect::<Option<_>>()?,
                        filtered: columns_of(&filter)?,
                        passed: Vec::new(),
                    }
                }
                _ if !plan.qual.is_null() => return None,
                NodeTag::T_ResultState => Self::under((*node).lefttree, &inputs()?)?,
                NodeTag::T_SubqueryScanState => {
                    Self::under((*node.cast::<pg_sys::SubqueryScanState>()).subplan, &inputs()?)?
                }
                NodeTag::T_AppendState => {
                    let append = &*node.cast::<pg_sys::AppendState>();
                    (0..append.as_nplans as usize)
                        .rev()
                        .find_map(|at| Self::under(*append.appendplans.add(at), wanted))?
                }
                _ => return None,
            };
            found.passed.push(node);
            Some(found)
        }
    }

    /// A scan has decoded rows only once the plan has come to it. If a limit is counting its rows, they must go through it.
    #[inline]
    pub(super) fn has_rows(&self) -> bool {
        unsafe {
            !(*self.decoding).batch.rows.as_slice().is_empty()
                && (*self.decoding).is_unwatched(self.scan)
        }
    }

    /// Moves rows into `cells`, and returns how many passed the scan's filter. Their values last until the scan is next called.
    pub(super) fn take(&self, cells: &mut [Cells]) -> usize {
        unsafe {
            let (batch, plan) = (&mut (*self.decoding).batch, &raw mut (*self.scan).ss.ps);
            let mut rows = Vec::from_iter(batch.rows.by_ref().take(MOST_ROWS));
            let (taken, mut last) = (rows.len(), None::<(usize, bool)>);
            if !(*plan).qual.is_null() {
                // Rows are sorted by key, so a filter on keys is evaluated once for a long run of them.
                rows.retain(|&row| {
                    let is_like = |&(known, _): &(usize, bool)| {
                        self.filtered.iter().all(|&it| batch.columns[it].is_same(known, row))
                    };
                    let passes = last
                        .filter(is_like)
                        .map_or_else(|| foreign::passes(self.scan, &batch.columns, row), |it| it.1);
                    last = Some((row, passes));
                    passes
                });
            }
            for (Cells { layout, words, nulls, .. }, output) in cells.iter_mut().zip(&self.columns)
            {
                match output {
                    Output::Column(at) => {
                        batch.columns[*at].copy_into(&rows, *layout, &mut words[..], &mut nulls[..])
                    }
                    Output::Computed(state, inputs) => foreign::compute(
                        self.scan,
                        *state,
                        &batch.columns,
                        inputs,
                        &rows,
                        |at, word, is_null| (words[at], nulls[at]) = (word, is_null),
                    ),
                }
            }
            for figures in self.passed.iter().filter_map(|&node| (*node).instrument.as_mut()) {
                figures.tuplecount += rows.len() as f64;
            }
            if let Some(figures) = (*plan).instrument.as_mut() {
                figures.nfiltered1 += (taken - rows.len()) as f64;
            }
            rows.len()
        }
    }
}
