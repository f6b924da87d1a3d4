//! Taking the rows that a foreign scan has decoded as columns, past the plan nodes that would only hand each one on.

use super::expr::Expr;
use super::foreign::{self, Decoding};
use super::input_batch::{Cells, MOST_ROWS};
use super::list;
use pgrx::pg_sys::{self, ForeignScanState, NodeTag, PlanState};

// SAFETY, for this file: the nodes last as long as the query, and their tags tell their types.

pub(super) struct Decoded {
    scan: *mut ForeignScanState,
    decoding: *mut Decoding,
    /// For each of the plan's columns, the scan's.
    columns: Vec<usize>,
    /// The scan's columns that its filter reads.
    filtered: Vec<usize>,
    /// The nodes that the rows go past, whose counts EXPLAIN shows.
    passed: Vec<*mut PlanState>,
}

impl Decoded {
    /// Finds a scan whose columns reach `node` unchanged, as its outputs `wanted`.
    pub(super) unsafe fn under(node: *mut PlanState, wanted: &[usize]) -> Option<Self> {
        unsafe {
            let plan = &*node.as_ref()?.plan;
            let targets = list::items::<pg_sys::TargetEntry>(plan.targetlist);
            let input =
                |&at: &usize| usize::try_from(Expr::of(targets[at].expr).column()?.1 - 1).ok();
            let inputs = || wanted.iter().map(input).collect::<Option<Vec<usize>>>();
            let mut found = match (*node).type_ {
                NodeTag::T_ForeignScanState => {
                    let filter = Expr::all_of(plan.qual);
                    let column = |(_, number): (usize, i16)| usize::try_from(number - 1).ok();
                    let filtered = filter
                        .iter()
                        .flat_map(|it| it.columns())
                        .map(column)
                        .collect::<Option<_>>()?;
                    (!filter
                        .iter()
                        .any(|it| it.is_volatile() || pg_sys::contain_subplans(it.as_ptr())))
                    .then_some(())?;
                    Self {
                        scan: node.cast(),
                        decoding: foreign::decoding(node.cast())?,
                        columns: inputs()?,
                        filtered,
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
            for (Cells { layout, words, nulls, .. }, &column) in cells.iter_mut().zip(&self.columns)
            {
                batch.columns[column].copy_into(&rows, *layout, &mut words[..], &mut nulls[..]);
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
