//! Reads and decodes segments, one at a time.

use super::column::Format;
use super::segments::{self, Segment};
use crate::pg::columnar::{Batch, Test, Vector};
use crate::pg::datum::{Field, Value};
use crate::pg::expr::{Expr, SavedExpr};
use crate::pg::memory::Context;
use crate::pg::snapshot::Snapshot;
use crate::pg::transaction;
use crate::rollup::Rollup;
use crate::storage::Pushdown;
use strata_time::RangeSet;

/// The compressed rows in some buckets. The filters only skip whole segments, so the caller must still apply them.
pub struct Stream {
    rollup: Rollup,
    formats: Vec<Format>,
    segments: std::vec::IntoIter<Segment>,
    buckets: RangeSet,
    is_used: Vec<bool>,
    /// The filters that use only one key, each with that key's output.
    filters: Vec<(usize, SavedExpr)>,
    /// Holds the current segment's values.
    memory: Context,
    /// The segments that were decoded.
    pub read: Vec<Segment>,
    pub skipped: usize,
}

impl Stream {
    /// The stream must not outlive the memory context `parent`.
    pub fn of(
        rollup: &Rollup,
        segments: Vec<Segment>,
        buckets: RangeSet,
        pushdown: Pushdown<'_>,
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
                .map(|output| !pushdown.unused_outputs.contains(&output))
                .collect(),
            filters: pushdown.filters.iter().filter_map(on_key).collect(),
            memory: parent.child(),
            read: Vec::new(),
            skipped: 0,
        }
    }

    /// Returns the rows of the next segment that has any.
    ///
    /// # Safety
    /// The values of the previous batch must not be used again.
    #[allow(unsafe_code)]
    pub unsafe fn next_batch(&mut self, snapshot: &Snapshot) -> Option<Batch> {
        while let Some(segment) = self.segments.next() {
            transaction::check_for_cancel();
            let decode = |decode: &dyn Fn(usize) -> Vector| self.decode(&segment, decode);
            let open = || segments::open(&self.rollup, &segment, &self.formats, snapshot, decode);
            // SAFETY: the context is our child, and holds only the previous batch.
            let batch = unsafe { self.memory.refill(open) };
            if batch.is_some() {
                self.read.push(segment);
                return batch;
            }
            self.skipped += 1;
        }
        unsafe { self.memory.refill(|| None) }
    }

    pub fn for_each(&mut self, snapshot: &Snapshot, mut visit: impl FnMut(&[Option<Field<'_>>])) {
        // SAFETY: `visit` only borrows the values, so none outlives its batch.
        #[allow(unsafe_code)]
        while let Some(Batch { columns, rows }) = unsafe { self.next_batch(snapshot) } {
            rows.for_each(|row| {
                visit(
                    &columns
                        .iter()
                        .map(|column| column.get(row).map(Field::from))
                        .collect::<Vec<_>>(),
                )
            });
        }
    }

    /// Decodes a segment's used columns. `None` if no row can pass the filters or is in `buckets`.
    fn decode(&self, segment: &Segment, decode: &dyn Fn(usize) -> Vector) -> Option<Batch> {
        let (definition, mut columns) =
            (&self.rollup.definition, vec![Vector::default(); self.formats.len()]);
        for (key, filter) in &self.filters {
            let (column, test) = (decode(*key), Test::new(filter.load()));
            // Test each run of equal words once. Rows are sorted by key, and equal dictionary entries share one value.
            column
                .run_starts(segment.rows)
                .any(|row| test.holds(column.get(row), self.formats[*key].type_oid))
                .then_some(())?;
            columns[*key] = column;
        }
        let mut rows: Vec<usize> = (0..segment.rows).collect();
        if !RangeSet::from(segment.span.clone()).without(&self.buckets).is_empty() {
            let buckets = decode(definition.bucket_output);
            rows.retain(|&row| {
                self.buckets.contains(
                    definition.bucket_type.tick_or_null(buckets.get(row).map(Value::word)),
                )
            });
            columns[definition.bucket_output] = buckets;
            rows.first()?;
        }
        for (output, column) in columns.iter_mut().enumerate() {
            if self.is_used[output] && column.is_empty() {
                *column = decode(output);
            }
        }
        Some(Batch { columns, rows: rows.into_iter() })
    }
}
