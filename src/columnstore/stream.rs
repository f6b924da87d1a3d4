//! Reading segments, one at a time.

use super::column::Format;
use super::segments::{self, Segment};
use crate::catalog::Rollup;
use crate::merge::Narrowing;
use crate::pg::columnar::Test;
use crate::pg::datum::Value;
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, SavedExpr};
use crate::pg::memory::Context;
use crate::pg::snapshot::Snapshot;
use crate::pg::transaction;
use strata_time::RangeSet;

type Column = Vec<Option<Value>>;

/// The compressed rows in some buckets. It leaves out some that fail the filters, and not all.
pub struct Stream {
    rollup: Rollup,
    formats: Vec<Format>,
    segments: std::vec::IntoIter<Segment>,
    buckets: RangeSet,
    is_used: Vec<bool>,
    /// Each with the one key that it mentions.
    filters: Vec<(usize, SavedExpr)>,
    /// It holds the present segment's values.
    memory: Context,
    /// Empty where they are not decoded.
    columns: Vec<Column>,
    rest: std::vec::IntoIter<usize>,
    row: usize,
    /// The segments that were decoded.
    pub read: Vec<Segment>,
    pub skipped: usize,
}

impl Stream {
    /// It must not outlive `parent`.
    pub fn of(
        rollup: &Rollup,
        segments: Vec<Segment>,
        buckets: RangeSet,
        narrowing: Narrowing<'_>,
        parent: Context,
    ) -> Self {
        let definition = &rollup.definition;
        let on_key = |&filter: &Expr| {
            let mentions =
                |output: usize| filter.columns().all(|(_, number)| number as usize == output + 1);
            let key = definition.keys.iter().find(|key| mentions(key.output))?;
            Some((key.output, SavedExpr::of(filter)))
        };
        Self {
            rollup: rollup.clone(),
            formats: Format::of_outputs(rollup),
            segments: segments.into_iter(),
            buckets,
            is_used: (0..definition.output_count())
                .map(|output| !narrowing.unused_outputs.contains(&output))
                .collect(),
            filters: narrowing.filters.iter().filter_map(on_key).collect(),
            memory: parent.child(),
            columns: Vec::new(),
            rest: Default::default(),
            row: 0,
            read: Vec::new(),
            skipped: 0,
        }
    }

    /// Moves to the next row of the present segment, if it has one.
    #[inline]
    pub fn advance_within(&mut self) -> bool {
        self.rest.next().map(|row| self.row = row).is_some()
    }

    /// Moves to the next row, if there is one.
    pub fn advance(&mut self, snapshot: &Snapshot) -> bool {
        while !self.advance_within() {
            transaction::check_for_cancel();
            self.columns.clear();
            let Some(segment) = self.segments.next() else {
                self.memory.refill(|| ());
                return false;
            };
            let decode = |decode: &dyn Fn(usize) -> Column| self.decode(&segment, decode);
            match self
                .memory
                .refill(|| segments::open(&self.rollup, &segment, &self.formats, snapshot, decode))
            {
                Some((columns, rows)) => {
                    (self.columns, self.rest) = (columns, rows.into_iter());
                    self.read.push(segment);
                }
                None => self.skipped += 1,
            }
        }
        true
    }

    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = Option<Value>> {
        self.columns.iter().map(|column| column.get(self.row).copied().flatten())
    }

    pub fn drain_into(&mut self, rows: &Rows, snapshot: &Snapshot) {
        while self.advance(snapshot) {
            rows.push(&self.fields().collect::<Vec<_>>());
        }
    }

    /// The columns, and the rows that are in the buckets. `None` if no row can pass.
    fn decode(
        &self,
        segment: &Segment,
        decode: &dyn Fn(usize) -> Column,
    ) -> Option<(Vec<Column>, Vec<usize>)> {
        let (definition, mut columns) =
            (&self.rollup.definition, vec![Vec::new(); self.formats.len()]);
        for (key, filter) in &self.filters {
            columns[*key] = decode(*key);
            let test = Test::new(filter.load());
            // The rows are sorted by key, and equal entries of a dictionary are one value.
            let mut runs =
                columns[*key].chunk_by(|one, next| one.map(Value::word) == next.map(Value::word));
            runs.any(|run| test.holds(run[0], self.formats[*key].type_oid)).then_some(())?;
        }
        let mut rows: Vec<usize> = (0..segment.rows).collect();
        if !RangeSet::from(segment.span.clone()).without(&self.buckets).is_empty() {
            let buckets = decode(definition.bucket_output);
            rows.retain(|&row| {
                self.buckets
                    .contains(definition.bucket_type.tick_or_null(buckets[row].map(Value::word)))
            });
            columns[definition.bucket_output] = buckets;
            rows.first()?;
        }
        for (output, column) in columns.iter_mut().enumerate() {
            if self.is_used[output] && column.is_empty() {
                *column = decode(output);
            }
        }
        Some((columns, rows))
    }
}
