//! A foreign scan of a rollup's segments alone, for our own queries. The kernel can take its columns without forming rows.

use super::{Stream, segments};
use crate::catalog::{Entry, Part, SCHEMA};
use crate::pg::columnar::Batch;
use crate::pg::datum::Value;
use crate::pg::executor::Rows;
use crate::pg::expr::Expr;
use crate::pg::foreign::{CARRIER, Plan, QueryMemory, Request, Scanner, Selectivity, Size};
use crate::pg::query::Query;
use crate::pg::{Oid, private, routine, snapshot};
use crate::rollup::Rollup;
use crate::storage::Pushdown;
use pgrx::pg_sys::{ANYOID, BOOLOID};
use serde::{Deserialize, Serialize};
use strata_time::{RangeSet, Span};

#[derive(Serialize, Deserialize)]
struct Planned {
    buckets: Vec<Span>,
    unused_outputs: Vec<usize>,
}

pub struct SegmentScan {
    rollup: Rollup,
    planned: Planned,
    filters: Vec<Expr>,
    stream: Option<Stream>,
}

impl SegmentScan {
    /// Returns a query for the rollup's compressed rows in `buckets`, as the active snapshot sees them.
    pub fn query(rollup: &Rollup, buckets: &RangeSet) -> Query {
        let query = Query::of(&format!("TABLE {}", rollup.id.qualified(Part::Live)), None);
        // A column ties the condition to the table.
        let [column, marker] =
            [query, Query::of("SELECT true", None)].map(|it| it.targets()[0].expr);
        let carried =
            [column, marker, Expr::of_bytes(&private::encode(&Vec::from_iter(buckets.iter())))];
        let carrier = Expr::test(routine::find(SCHEMA, CARRIER, &[ANYOID]), &carried);
        query.read_instead(1, rollup.id.oid(Part::Live), "segments", carrier);
        query
    }

    /// Whether a carrier's arguments are those that `query` gives it.
    pub fn is_asked_by(carried: &[Expr]) -> bool {
        carried[1].type_oid() == BOOLOID
    }
}

impl Scanner for SegmentScan {
    fn estimate(table: Oid, _: Option<Vec<Expr>>, selectivity: Selectivity<'_>) -> Size {
        let rows = Entry::of(Rollup::of_part(table, Part::Live).id, None)
            .map_or(0, |it| it.compressed_rows) as f64;
        Size {
            rows,
            selectivity: selectivity(&|_| true, rows),
            startup_cost: 0.0,
            ordered_by: None,
        }
    }

    fn plan(table: Oid, request: Request) -> Plan {
        let planned = Planned {
            unused_outputs: request
                .unused_outputs(Rollup::of_part(table, Part::Live).definition.output_count()),
            buckets: private::decode(&request.carried.expect("it has a carrier")[2].bytes()),
        };
        Plan {
            private: private::encode(&planned),
            filters: request.conditions,
            values: Vec::new(),
            locks: Vec::new(),
        }
    }

    fn begin(table: Oid, private: &[u8], filters: Vec<Expr>) -> Self {
        Self {
            rollup: Rollup::of_part(table, Part::Live),
            planned: private::decode(private),
            filters,
            stream: None,
        }
    }

    fn open(&mut self, _: &[Option<Value>], query: QueryMemory) -> Option<&Rows> {
        let buckets: RangeSet = self.planned.buckets.iter().cloned().collect();
        let found = snapshot::with_active(|snapshot| {
            segments::overlapping(&self.rollup, &buckets, snapshot)
        });
        let pushdown =
            Pushdown { filters: &self.filters, unused_outputs: &self.planned.unused_outputs };
        self.stream = Some(Stream::of(&self.rollup, found, buckets, pushdown, query.0));
        None
    }

    fn rows(&self) -> Option<&Rows> {
        None
    }

    #[allow(unsafe_code)]
    unsafe fn next(&mut self) -> Option<Batch> {
        let stream = self.stream.as_mut()?;
        // SAFETY: our caller makes the same promise.
        snapshot::with_active(|snapshot| unsafe { stream.next_batch(snapshot) })
    }

    fn explain(&self) -> Vec<(&'static str, String)> {
        Vec::from_iter(
            self.stream.iter().map(|stream| ("Segments Read", stream.read.len().to_string())),
        )
    }

    fn end(&mut self) {}
}
