//! The live branch's rows in the order of their buckets, for ORDER BY with a LIMIT.
//!
//! It sorts ever longer steps of time, so the first rows cost only the segments at one end.

use crate::catalog::Part;
use crate::code::as_owner;
use crate::columnstore::{Stream, segments};
use crate::exec::Pending;
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, SavedExpr};
use crate::pg::foreign::{Direction, QueryMemory};
use crate::pg::memory::{self, Context};
use crate::pg::query::Query;
use crate::pg::snapshot::Snapshot;
use crate::rollup::{Rollup, security};
use crate::storage::Pushdown;
use std::collections::BTreeSet;
use strata_core::ReadPlan;
use strata_time::{FIRST, NULL, RangeSet, Tick};

/// The buckets of the first step, and how many times longer each next one is.
const FIRST_STEP: Tick = 16;
const GROWTH: Tick = 8;

pub struct Steps {
    direction: Direction,
    filters: Vec<SavedExpr>,
    /// The buckets that are left, those among them that are pending, and those that may be in segments.
    wanted: RangeSet,
    computed: RangeSet,
    compressed: RangeSet,
    length: Tick,
    pub segments_read: BTreeSet<i32>,
}

impl Steps {
    pub fn new(
        rollup: &Rollup,
        direction: Direction,
        wanted: RangeSet,
        computed: RangeSet,
        filters: &[Expr],
        snapshot: &Snapshot,
    ) -> Self {
        Self {
            direction,
            filters: filters.iter().map(|&it| SavedExpr::of(it)).collect(),
            compressed: crate::columnstore::spans(rollup, &wanted.without(&computed), snapshot),
            wanted,
            computed,
            length: FIRST_STEP * rollup.definition.grid.step().mean_width(),
            segments_read: BTreeSet::new(),
        }
    }

    /// Returns the sorted rows of the next step that has any. The caller must still apply the filters.
    pub fn next(
        &mut self,
        pending: &Pending,
        unused_outputs: &[usize],
        query: QueryMemory,
        snapshot: &Snapshot,
    ) -> Option<Rows> {
        let rollup = &pending.rollup;
        let filters = Vec::from_iter(self.filters.iter().map(SavedExpr::load));
        let pushdown = Pushdown { filters: &filters, unused_outputs };
        while !self.wanted.is_empty() {
            let (step, rows) = (self.take_step(rollup), rollup.no_rows());
            let (computed, mut plan) = (self.computed.intersection(&step), ReadPlan::default());
            if !computed.is_empty() {
                security::redact_errors(rollup, || {
                    plan = pending.compute(&computed, pushdown, &rows, snapshot)
                });
            }
            pending.confirm(&step, &plan, snapshot);
            let compressed = self.compressed.intersection(&step);
            memory::scratch_with(&mut self.segments_read, |read| {
                let found = segments::overlapping(rollup, &compressed, snapshot);
                let mut stream =
                    Stream::of(rollup, found, compressed, pushdown, Context::current());
                stream.for_each(snapshot, |fields| rows.push_fields(fields));
                read.extend(stream.read.iter().map(|it| it.number));
            });
            let sorted = (!rows.is_empty()).then(|| self.sort(rollup, &rows, query, snapshot));
            rows.close();
            if sorted.is_some() {
                return sorted;
            }
        }
        None
    }

    /// A step goes `length` into the compressed buckets that are left, and has all else that comes before its end.
    fn take_step(&mut self, rollup: &Rollup) -> RangeSet {
        let (grid, left) =
            (&rollup.definition.grid, self.compressed.intersection(&self.wanted).hull());
        let times = match (left.filter(|left| left.end - left.start > self.length), self.direction)
        {
            (Some(left), Direction::Ascending) => FIRST..grid.cut_above(left.start + self.length),
            (Some(left), Direction::Descending) => grid.cut_below(left.end - self.length)..NULL + 1,
            (None, _) => return std::mem::take(&mut self.wanted),
        };
        let step = self.wanted.within(times);
        (self.wanted, self.length) = (self.wanted.without(&step), self.length * GROWTH);
        step
    }

    fn sort(&self, rollup: &Rollup, rows: &Rows, query: QueryMemory, snapshot: &Snapshot) -> Rows {
        let order = if self.direction == Direction::Descending { "DESC" } else { "ASC" };
        let text = format!("TABLE input ORDER BY {} {order}", rollup.definition.bucket_output + 1);
        let sorted = query.rows_like(rollup.id.oid(Part::Definition));
        as_owner(rollup, &[], || sorted.append(Query::of(&text, Some(rows)), Some(rows), snapshot));
        sorted
    }
}
