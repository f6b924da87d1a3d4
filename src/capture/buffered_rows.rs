//! Buffers the rows that a transaction inserts. Those below the fence at commit are stored as late
//! rows, which a refresh can merge in without recomputing their buckets.

use super::fence;
use crate::pg::datum::Value;
use crate::pg::packed::{PackedRows, Place};
use crate::pg::types::Layout;
use crate::pg::{Oid, relation, transaction};
use crate::rollup::Rollup;
use crate::storage::late;
use strata_time::{FIRST, NULL, RangeSet, Span, Tick};

/// A transaction with more late rows than this is a backfill. Invalidating is cheaper than writing its rows twice.
const MOST: usize = 10_000;

struct BufferedRow {
    tick: Tick,
    place: Place,
    table: Oid,
    subtransaction: u32,
}

pub struct BufferedRows {
    buffered_rows: Vec<BufferedRow>,
    packed: PackedRows,
    /// Only rows before this time are buffered. It starts past every time, as the fence can still pass any row.
    limit: Tick,
}

impl Default for BufferedRows {
    fn default() -> Self {
        Self { buffered_rows: Vec::new(), packed: PackedRows::default(), limit: NULL }
    }
}

fn span(copy: &BufferedRow) -> Span {
    copy.tick..copy.tick + 1
}

impl BufferedRows {
    #[inline]
    pub fn wants(&self, tick: Tick) -> bool {
        tick < self.limit
    }

    /// Buffers a row. Returns the times of any rows that did not fit, which the caller must invalidate instead.
    pub fn add(
        &mut self,
        rollup: &Rollup,
        tick: Tick,
        table: Oid,
        row: impl Iterator<Item = (Option<Value>, Layout)>,
    ) -> Vec<Tick> {
        let Some(place) = self.packed.push(row) else { return vec![tick] };
        self.buffered_rows.push(BufferedRow {
            tick,
            place,
            table,
            subtransaction: transaction::subtransaction(),
        });
        if self.buffered_rows.len() <= MOST {
            return Vec::new();
        }
        let fence = fence::position(rollup.id);
        let has_room =
            self.limit == NULL && self.buffered_rows.iter().any(|copy| copy.tick >= fence);
        self.limit = if has_room { fence } else { FIRST };
        let limit = self.limit;
        self.buffered_rows.extract_if(.., |copy| copy.tick >= limit).map(|copy| copy.tick).collect()
    }

    pub fn times(&self) -> RangeSet {
        self.buffered_rows.iter().map(span).collect()
    }

    pub fn roll_back_to(&mut self, subtransaction: u32) {
        while self.buffered_rows.pop_if(|copy| copy.subtransaction >= subtransaction).is_some() {}
        // Rolling back does not free the packed bytes, so stop buffering before a loop of rollbacks fills memory.
        if self.packed.len() > 2 * MOST {
            self.limit = FIRST;
        }
    }

    pub fn has_any_below(&self, fence: Tick) -> bool {
        self.buffered_rows.iter().any(|copy| copy.tick < fence)
    }

    /// Stores the rows below the fence as late rows, unless their buckets are `invalid` anyway.
    /// Returns the times to invalidate instead, for rows whose table has left the source, that the
    /// owner may no longer read, or that a running restore may bring already aggregated.
    pub fn store(self, rollup: &Rollup, fence: Tick, invalid: &RangeSet) -> RangeSet {
        let late = || {
            self.buffered_rows
                .iter()
                .filter(|copy| copy.tick < fence && !invalid.contains(copy.tick))
        };
        let mut tables: Vec<Oid> = late().map(|copy| copy.table).collect();
        tables.sort_by_key(|table| table.to_u32());
        tables.dedup();
        let may_copy = rollup.id.is_ready() && rollup.may_read_source();
        tables.retain(|&table| may_copy && relation::is_in_tree(table, rollup.definition.source()));
        let (copied, invalidated): (Vec<&BufferedRow>, Vec<&BufferedRow>) =
            late().partition(|copy| tables.contains(&copy.table));
        if !copied.is_empty() {
            late::append(
                rollup.id,
                copied.iter().map(|copy| (copy.tick, self.packed.get(copy.place))),
            );
        }
        invalidated.into_iter().map(span).collect()
    }
}
