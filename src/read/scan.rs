//! The view's live branch.

use super::Pending;
use super::filters::{self, BucketColumn};
use super::live;
use crate::catalog::log::Invalidations;
use crate::catalog::{Entry, Part, Rollup};
use crate::merge::Narrowing;
use crate::pg::call::sql_function;
use crate::pg::datum::Value;
use crate::pg::executor::Rows;
use crate::pg::expr::Expr;
use crate::pg::foreign::{self, Plan, QueryMemory, Request, Scanner};
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::{Oid, relation};
use crate::refresh::chunks;
use serde::{Deserialize, Serialize};
use strata_time::{RangeSet, Span};

sql_function!(strata_live_handler, |_| foreign::handler::<LiveScan>());

/// After this many runs for a join's outer rows, one run without their filters serves the rest.
const MOST_RUNS: u32 = 8;

#[derive(Serialize, Deserialize)]
struct Planned {
    unused_outputs: Vec<usize>,
    /// What the chunks cover that the stored branch was planned with.
    chunks: Option<Vec<Span>>,
}

struct LiveScan {
    rollup: Rollup,
    planned: Planned,
    templates: Vec<Expr>,
    /// The filters that `rows` were computed with, one for each template.
    filters: Vec<Expr>,
    rows: Option<Rows>,
    /// Whether the scan that is open reads `rows`, or has nothing to return.
    has_rows: bool,
    runs: u32,
    unplanned: std::cell::OnceCell<RangeSet>,
    /// For EXPLAIN ANALYZE.
    ranges_read: Option<RangeSet>,
}

impl Scanner for LiveScan {
    /// It only has to tell a short tail from a rollup that is mostly computed live.
    fn estimate(table: Oid) -> f64 {
        const GROUPS_PER_BUCKET: f64 = 20.0;
        const MOST: f64 = 20_000.0;
        let rollup = Rollup::of_part(table, Part::Live);
        match Entry::of(rollup.id, None) {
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
        }
    }

    fn plan(table: Oid, request: Request) -> Plan {
        let rollup = Rollup::of_part(table, Part::Live);
        let is_used = |output: &usize| {
            request.columns.iter().any(|&column| column == 0 || column == *output as i16 + 1)
        };
        let stored =
            request.siblings.iter().find(|(sibling, _)| *sibling == rollup.id.oid(Part::Storage));
        let planned = Planned {
            unused_outputs: (0..rollup.definition.output_count())
                .filter(|output| !is_used(output))
                .collect(),
            chunks: stored.map(|(_, bounds)| {
                chunks::spans(&rollup, bounds).into_iter().collect::<RangeSet>().iter().collect()
            }),
        };
        let (filters, values) = filters::templates(&request.conditions);
        let is_exact = |rollup: &Rollup| {
            !Entry::of(rollup.id, None).is_some_and(|entry| entry.materialized_only)
        };
        Plan {
            private: bincode::serde::encode_to_vec(planned, bincode::config::standard())
                .expect("writing to memory cannot fail"),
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
        let (planned, _) = bincode::serde::decode_from_slice(private, bincode::config::standard())
            .expect("the planner wrote it");
        let rollup = Rollup::of_part(table, Part::Live);
        Self {
            rollup,
            planned,
            templates,
            filters: Vec::new(),
            rows: None,
            has_rows: false,
            runs: 0,
            unplanned: Default::default(),
            ranges_read: None,
        }
    }

    fn open(&mut self, values: &[Option<Value>], query: QueryMemory) -> Option<&Rows> {
        let mut filters: Vec<Expr> =
            self.templates.iter().map(|&template| filters::bind(template, values)).collect();
        let unchanged: Vec<bool> =
            filters.iter().zip(&self.filters).map(|(now, then)| now.same_as(*then)).collect();
        self.has_rows = self.rows.is_some() && !unchanged.contains(&false);
        if self.has_rows {
            return self.rows();
        }
        if self.runs >= MOST_RUNS {
            for list in [&mut self.templates, &mut self.filters, &mut filters] {
                *list = list
                    .iter()
                    .zip(&unchanged)
                    .filter(|&(_, &keep)| keep)
                    .map(|(&expr, _)| expr)
                    .collect();
            }
            self.discard_rows();
            self.runs = 0;
        }
        snapshot::with_active(|snapshot| self.run(&filters, query, snapshot));
        self.rows()
    }

    fn rows(&self) -> Option<&Rows> {
        self.rows.as_ref().filter(|_| self.has_rows)
    }

    fn explain(&self) -> Vec<(&'static str, String)> {
        const MOST_SHOWN: usize = 4;
        let mut lines = vec![("Filters Passed to Source", self.templates.len().to_string())];
        if let Some(ranges) = &self.ranges_read {
            let definition = &self.rollup.definition;
            let column = relation::column_name(definition.source(), definition.time_column);
            let shown = match ranges.len() {
                0 => "none".to_owned(),
                1..=MOST_SHOWN => definition.time_type.condition(&column, ranges),
                count => format!("{count} ranges"),
            };
            lines.push(("Read Live", shown));
        }
        lines
    }

    fn end(&mut self) {
        self.discard_rows();
    }
}

impl LiveScan {
    fn discard_rows(&mut self) {
        if let Some(rows) = self.rows.take() {
            rows.close();
        }
    }

    fn run(&mut self, filters: &[Expr], query: QueryMemory, snapshot: &Snapshot) {
        let definition = &self.rollup.definition;
        let bucket = BucketColumn {
            number: definition.bucket_output as i16 + 1,
            time_type: definition.bucket_type,
        };
        let wanted = definition.grid.cover_all(&bucket.passing(filters));
        let pending = Pending::of_query(&self.rollup, query.0);
        let unplanned = self
            .unplanned
            .get_or_init(|| self.unplanned_chunks())
            .within(strata_time::FIRST..definition.grid.cut_above(pending.stored.end));
        let ranges = pending.within(&wanted).union(&unplanned.intersection(&wanted));
        if !ranges.is_empty() {
            self.discard_rows();
            let rows = query.rows_like(self.rollup.id.oid(Part::Definition));
            let narrowing = Narrowing { filters, unused_outputs: &self.planned.unused_outputs };
            live::compute(&pending, &wanted, &ranges, narrowing, snapshot, &rows);
            self.filters = filters.iter().map(|&filter| query.keep(filter)).collect();
            (self.rows, self.has_rows) = (Some(rows), true);
            self.runs += 1;
        }
        pending.confirm(&wanted, snapshot);
        self.ranges_read =
            Some(self.ranges_read.take().unwrap_or_default().union(&pending.raw_within(&ranges)));
    }

    /// A refresh can attach a chunk after the query was planned and before it got its snapshot.
    /// The stored branch does not know that chunk, so this one reads it.
    fn unplanned_chunks(&self) -> RangeSet {
        let Some(planned) = &self.planned.chunks else { return RangeSet::default() };
        chunks::of(&self.rollup).without(&planned.iter().cloned().collect())
    }
}
