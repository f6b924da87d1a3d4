//! The foreign scan of the view's live branch. It computes the pending buckets, then decodes the compressed ones.

use super::filters::{self, BucketColumn};
use super::sorted::Steps;
use crate::catalog::log::Invalidations;
use crate::catalog::{Entry, Part};
use crate::columnstore::{Stream, segments};
use crate::exec::Pending;
use crate::pg::columnar::Batch;
use crate::pg::datum::Value;
use crate::pg::executor::Rows;
use crate::pg::expr::Expr;
use crate::pg::foreign::{Direction, Plan, QueryMemory, Request, Scanner, Selectivity, Size};
use crate::pg::memory::Context;
use crate::pg::row_index::RowIndex;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::{Oid, private, relation, text};
use crate::rollup::{Rollup, security};
use crate::storage::{Pushdown, chunks};
use serde::{Deserialize, Serialize};
use strata_core::{RANGES_PER_QUERY, ReadPlan};
use strata_time::{RangeSet, Span};

/// After this many runs, as on the inner side of a nested loop, the changing filters are dropped and one run is reused.
/// If many stored rows are pending, that waits until the runs have cost about as much as merging them all would.
const MOST_RUNS: u32 = 8;
const ROWS_PER_RUN: f64 = 1_000.0;
/// This many scans that find nothing pending cost about as much as a run.
const EMPTY_PER_RUN: u32 = 32;

#[derive(Serialize, Deserialize)]
struct Planned {
    unused_outputs: Vec<usize>,
    /// The time spans of the chunks that the stored branch was planned with.
    chunks: Option<Vec<Span>>,
    order: Option<Direction>,
}

pub struct LiveScan {
    rollup: Rollup,
    planned: Planned,
    templates: Vec<Expr>,
    /// The filter of each template that `rows` were computed with. `None` for one that has been dropped.
    filters: Vec<Option<Expr>>,
    /// Finds the rows for the dropped equalities.
    index: Option<RowIndex>,
    /// The scans that found nothing pending, and whether no other scan can.
    empty_runs: u32,
    is_idle: bool,
    rows: Option<Rows>,
    /// Whether the current scan returns `rows`. If false, it has no pending buckets.
    has_rows: bool,
    runs: u32,
    affordable_runs: std::cell::OnceCell<u32>,
    unplanned: std::cell::OnceCell<RangeSet>,
    compressed: Option<Stream>,
    /// The memory of `compressed`. It is reset for each rescan.
    stream_memory: Option<Context>,
    /// Set while the rows are returned in order. `rows` then holds one step's.
    sorted: Option<Steps>,
    /// For EXPLAIN ANALYZE.
    ranges_read: Option<RangeSet>,
}

impl Scanner for LiveScan {
    /// Estimates the row count. It only has to tell a short tail from a rollup that is mostly computed live.
    fn estimate(table: Oid, _: Option<Vec<Expr>>, selectivity: Selectivity<'_>) -> Size {
        const GROUPS_PER_BUCKET: f64 = 20.0;
        const MOST: f64 = 20_000.0;
        let rollup = Rollup::of_part(table, Part::Live);
        let entry = Entry::of(rollup.id, None);
        let live = match entry {
            Some(Entry { materialized_only: true, .. }) => 1.0,
            Some(Entry { watermark: Some(watermark), .. }) => {
                let invalid = Invalidations::read(rollup.base_id(), None)
                    .ranges()
                    .within(strata_time::FIRST..watermark);
                let buckets: f64 = invalid
                    .iter()
                    .map(|span| rollup.definition.grid.count_buckets(span) as f64)
                    .sum();
                ((1.0 + buckets) * GROUPS_PER_BUCKET).min(MOST)
            }
            _ => MOST,
        };
        let compressed = entry.map_or(0, |entry| entry.compressed_rows);
        let (rows, ordered_by) = (
            live + compressed as f64,
            (compressed > 0).then_some(rollup.definition.bucket_output as i16 + 1),
        );
        Size { rows, selectivity: selectivity(&|_| true, rows), startup_cost: 0.0, ordered_by }
    }

    fn plan(table: Oid, request: Request) -> Plan {
        let rollup = Rollup::of_part(table, Part::Live);
        let stored =
            request.siblings.iter().find(|(sibling, _)| *sibling == rollup.id.oid(Part::Storage));
        let planned = Planned {
            order: request.order,
            unused_outputs: request.unused_outputs(rollup.definition.output_count()),
            chunks: stored.map(|(_, bounds)| {
                chunks::spans(&rollup, bounds).into_iter().collect::<RangeSet>().iter().collect()
            }),
        };
        let (filters, values) = filters::templates(&filters::safe(&request.conditions));
        let is_exact = |rollup: &Rollup| {
            !Entry::of(rollup.id, None).is_some_and(|entry| entry.materialized_only)
        };
        Plan {
            private: private::encode(&planned),
            filters,
            values,
            locks: rollup
                .and_below()
                .take_while(is_exact)
                .flat_map(|rollup| rollup.tables())
                .collect(),
        }
    }

    fn begin(table: Oid, private: &[u8], templates: Vec<Expr>) -> Self {
        let planned = private::decode(private);
        let rollup = Rollup::of_part(table, Part::Live);
        Self {
            rollup,
            planned,
            templates,
            filters: Vec::new(),
            index: None,
            empty_runs: 0,
            is_idle: false,
            rows: None,
            has_rows: false,
            runs: 0,
            affordable_runs: Default::default(),
            unplanned: Default::default(),
            compressed: None,
            stream_memory: None,
            sorted: None,
            ranges_read: None,
        }
    }

    fn admit(&self, reader: Oid) {
        security::require_unfiltered(&self.rollup, reader);
    }

    fn open(&mut self, values: &[Option<Value>], query: QueryMemory) -> Option<&Rows> {
        if self.is_idle {
            return None;
        }
        let filters: Vec<Expr> =
            self.templates.iter().map(|&template| filters::bind(template, values)).collect();
        if let Some(direction) = self.planned.order {
            self.start_steps(direction, &filters, query);
            return None;
        }
        let has_changed = |at: usize| {
            self.filters.get(at).is_some_and(|then| then.is_some_and(|it| !it.same_as(filters[at])))
        };
        let changed = Vec::from_iter((0..filters.len()).filter(|&at| has_changed(at)));
        self.has_rows = self.rows.is_some() && changed.is_empty();
        snapshot::with_active(|snapshot| {
            if !self.has_rows {
                let runs = self.runs + self.empty_runs / EMPTY_PER_RUN;
                let drops = runs >= MOST_RUNS && runs >= self.affordable_runs(query);
                let is_dropped = |at: usize| {
                    self.filters.get(at).is_some_and(Option::is_none)
                        || drops && changed.contains(&at)
                };
                let passed = Vec::from_iter(
                    filters
                        .iter()
                        .enumerate()
                        .map(|(at, &it)| Some(it).filter(|_| !is_dropped(at))),
                );
                if drops {
                    (self.runs, self.empty_runs) = (0, 0);
                }
                self.run(&passed, query, snapshot);
                if let Some(rows) = self.rows.as_ref().filter(|_| self.has_rows) {
                    let dropped = (0..filters.len()).filter(|&at| passed[at].is_none());
                    self.index = RowIndex::of(rows, &filters, dropped);
                }
            }
            self.start_stream(&filters, query, snapshot);
        });
        self.index.iter().for_each(|index| index.search(&filters));
        self.rows()
    }

    fn rows(&self) -> Option<&Rows> {
        self.index.as_ref().map(RowIndex::found).or(self.rows.as_ref()).filter(|_| self.has_rows)
    }

    fn refill(&mut self, query: QueryMemory) -> Option<&Rows> {
        let mut steps = self.sorted.take()?;
        self.discard_rows();
        let pending = Pending::of_query(&self.rollup, query.0);
        self.rows = snapshot::with_active(|snapshot| {
            steps.next(&pending, &self.planned.unused_outputs, query, snapshot)
        });
        (self.has_rows, self.sorted) = (true, Some(steps));
        self.rows.as_ref()
    }

    #[allow(unsafe_code)]
    unsafe fn next(&mut self) -> Option<Batch> {
        let stream = self.compressed.as_mut()?;
        // SAFETY: our caller makes the same promise.
        snapshot::with_active(|snapshot| unsafe { stream.next_batch(snapshot) })
    }

    fn explain(&self) -> Vec<(&'static str, String)> {
        const MOST_SHOWN: usize = 4;
        let mut lines = vec![("Filters Passed to Source", self.templates.len().to_string())];
        if let Some(ranges) = &self.ranges_read {
            let definition = &self.rollup.definition;
            let column = definition
                .time_column
                .map(|it| text::quote(&relation::column_name(definition.source(), it)));
            let shown = match (ranges.len(), column) {
                (0, _) => "none".to_owned(),
                (_, None) => "all".to_owned(),
                (1..=MOST_SHOWN, Some(column)) => {
                    definition.time_type.condition(&column, ranges).to_string()
                }
                (count, _) => format!("{count} ranges"),
            };
            lines.push(("Read Live", shown));
        }
        lines.extend(
            self.sorted
                .iter()
                .map(|steps| ("Segments Read", steps.segments_read.len().to_string())),
        );
        if let Some(stream) = &self.compressed {
            lines.push(("Segments Read", stream.read.len().to_string()));
            lines.push(("Segments Skipped by Key", stream.skipped.to_string()));
        }
        lines
    }

    fn end(&mut self) {
        self.discard_rows();
    }
}

impl LiveScan {
    fn affordable_runs(&self, query: QueryMemory) -> u32 {
        *self.affordable_runs.get_or_init(|| {
            let mut buckets = Pending::of_query(&self.rollup, query.0).stale.buckets.clone();
            buckets.coarsen(RANGES_PER_QUERY);
            (self.rollup.stored_rows().estimate(&buckets, &[]) / ROWS_PER_RUN) as u32
        })
    }

    fn discard_rows(&mut self) {
        if let Some(rows) = self.rows.take() {
            rows.close();
        }
        self.index.take().into_iter().for_each(RowIndex::close);
    }

    /// Returns the buckets that can pass the filters, and those among them that must be computed.
    fn buckets(&self, filters: &[Expr], pending: &Pending) -> (RangeSet, RangeSet) {
        let definition = &self.rollup.definition;
        let bucket = BucketColumn {
            number: definition.bucket_output as i16 + 1,
            time_type: definition.bucket_type,
        };
        let wanted = definition.grid.cover_all(&bucket.passing(filters));
        let unplanned = self
            .unplanned
            .get_or_init(|| self.unplanned_chunks())
            .within(strata_time::FIRST..definition.grid.cut_above(pending.stale.stored.end));
        let ranges = pending.within(&wanted).union(&unplanned.intersection(&wanted));
        (wanted, ranges)
    }

    fn start_steps(&mut self, direction: Direction, filters: &[Expr], query: QueryMemory) {
        let (wanted, computed) = self.buckets(filters, &Pending::of_query(&self.rollup, query.0));
        self.has_rows = false;
        self.sorted = Some(snapshot::with_active(|snapshot| {
            Steps::new(&self.rollup, direction, wanted, computed, filters, snapshot)
        }));
    }

    fn start_stream(&mut self, filters: &[Expr], query: QueryMemory, snapshot: &Snapshot) {
        let pending = Pending::of_query(&self.rollup, query.0);
        if !pending.has_segments {
            return;
        }
        let (wanted, computed) = self.buckets(filters, &pending);
        let (buckets, pushdown) = (
            wanted.without(&computed),
            Pushdown { filters, unused_outputs: &self.planned.unused_outputs },
        );
        let found = segments::overlapping(&self.rollup, &buckets, snapshot);
        let memory = *self.stream_memory.get_or_insert_with(|| query.0.child());
        let start = || Stream::of(&self.rollup, found, buckets, pushdown, memory);
        // SAFETY: the context is our child, and holds only the stream that this one replaces.
        #[allow(unsafe_code)]
        let stream = unsafe { memory.refill(start) };
        self.compressed = Some(stream);
    }

    fn run(&mut self, filters: &[Option<Expr>], query: QueryMemory, snapshot: &Snapshot) {
        let pending = Pending::of_query(&self.rollup, query.0);
        // A total has one row at most. If a filter hid it, it would be taken for missing.
        let is_total = self.rollup.definition.is_total();
        let passed = &Vec::from_iter(filters.iter().flatten().copied().filter(|_| !is_total));
        let ((wanted, ranges), mut plan) = (self.buckets(passed, &pending), ReadPlan::default());
        if !ranges.is_empty() || is_total {
            self.discard_rows();
            let rows = query.rows_like(self.rollup.id.oid(Part::Definition));
            let pushdown =
                Pushdown { filters: passed, unused_outputs: &self.planned.unused_outputs };
            security::redact_errors(&self.rollup, || {
                plan = pending.compute(&ranges, pushdown, &rows, snapshot);
                if is_total && rows.is_empty() {
                    pending.compute_empty(&rows, snapshot);
                }
            });
            self.filters = filters.iter().map(|filter| filter.map(|it| query.keep(it))).collect();
            (self.rows, self.has_rows) = (Some(rows), true);
            self.runs += 1;
        } else {
            self.empty_runs += 1;
            self.is_idle = self.empty_runs == MOST_RUNS
                && pending.is_all_stored()
                && self.buckets(&[], &pending).1.is_empty();
        }
        pending.confirm(&wanted, &plan, snapshot);
        self.ranges_read = Some(
            self.ranges_read
                .take()
                .unwrap_or_default()
                .union(&plan.from_source)
                .union(&plan.groups_from_source),
        );
    }

    /// Returns the spans of chunks that a refresh attached after the query was planned, but before its
    /// snapshot. The stored branch does not scan those chunks, so the live branch must supply their buckets.
    fn unplanned_chunks(&self) -> RangeSet {
        let Some(planned) = &self.planned.chunks else { return RangeSet::default() };
        chunks::of(&self.rollup).without(&planned.iter().cloned().collect())
    }
}
