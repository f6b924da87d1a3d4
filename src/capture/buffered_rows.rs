//! Buffers the rows that a transaction adds and removes. At commit, those below the fence and those of joined
//! tables are stored as late rows, which a refresh can merge in without recomputing their buckets.

use super::fence;
use crate::pg::datum::Value;
use crate::pg::packed::{PackedRows, Place};
use crate::pg::types::Layout;
use crate::pg::{Oid, relation, transaction};
use crate::rollup::Rollup;
use crate::storage::late::{self, JOINED, LateRow};
use std::cell::RefCell;
use strata_time::{EVERYTHING, FIRST, NULL, RangeSet, Span, Tick};

/// A transaction with more late rows than this may be a bulk load. Invalidating is cheaper than writing its rows twice.
const FEW: usize = 10_000;
/// Rows that may lie in any bucket are worth saving up to this share of their table, and this much memory.
const MOST_SHARE: f64 = 1.0 / 32.0;
const MOST_BYTES: usize = 32 << 20;

/// A row that was added to one of the query's tables, or removed from it.
#[derive(Clone, Copy)]
pub struct Change {
    /// Its time, which is finite, or `JOINED`.
    pub tick: Tick,
    /// The position in FROM of the table that `leaf` is, or is a partition of.
    pub position: usize,
    pub leaf: Oid,
    pub sign: i32,
}

impl Change {
    /// The times whose groups it may change.
    pub fn span(self) -> Span {
        if self.tick == JOINED { EVERYTHING } else { self.tick..self.tick + 1 }
    }
}

struct BufferedRow {
    change: Change,
    place: Place,
    subtransaction: u32,
}

pub struct BufferedRows {
    rows: Vec<BufferedRow>,
    packed: PackedRows,
    most: usize,
    /// Only rows before this time are buffered. It starts past every time, as the fence can still pass any row.
    limit: Tick,
}

impl Default for BufferedRows {
    fn default() -> Self {
        Self { rows: Vec::new(), packed: PackedRows::default(), most: FEW, limit: NULL }
    }
}

thread_local! {
    /// Small buffers that are empty. Allocating one would cost a one-row transaction more than filling it.
    static SPARE: RefCell<Vec<BufferedRows>> = const { RefCell::new(Vec::new()) };
}

impl BufferedRows {
    pub fn recycled() -> Self {
        SPARE.with_borrow_mut(Vec::pop).unwrap_or_default()
    }

    pub fn recycle(mut self) {
        const MOST_SPARE_BYTES: usize = 4 << 10;
        if self.limit == NULL && self.packed.bytes() <= MOST_SPARE_BYTES {
            self.rows.clear();
            self.packed.clear();
            SPARE.with_borrow_mut(|spare| spare.push(self));
        }
    }

    #[inline]
    pub fn wants(&self, tick: Tick) -> bool {
        tick < self.limit
    }

    /// Buffers a row. Returns any changes that did not fit, which the caller must invalidate instead.
    pub fn add(
        &mut self,
        rollup: &Rollup,
        change: Change,
        row: impl Iterator<Item = (Option<Value>, Layout)>,
    ) -> Vec<Change> {
        let Some(place) = self.packed.push(row) else { return vec![change] };
        self.rows.push(BufferedRow {
            change,
            place,
            subtransaction: transaction::subtransaction(),
        });
        let is_full = |all: &Self| all.rows.len() > all.most || all.packed.bytes() > MOST_BYTES;
        if !is_full(self) {
            return Vec::new();
        }
        let mut unfit = Vec::new();
        if self.limit == NULL {
            unfit = self.limit_to(fence::position(rollup.id));
            // Inserts into a few buckets cost no more to compute again than to merge. Other changes are scattered.
            let is_scattered = |row: &BufferedRow| row.change.sign < 0 || row.change.tick == JOINED;
            if !rollup.definition.has_time() || self.rows.iter().any(is_scattered) {
                let tables = [rollup.definition.tables[change.position].oid, change.leaf];
                let rows = tables.into_iter().map(relation::row_estimate).fold(0.0, f64::max);
                self.most = FEW.max((rows * MOST_SHARE) as usize);
            }
        }
        if is_full(self) {
            unfit.extend(self.limit_to(FIRST));
        }
        unfit
    }

    fn limit_to(&mut self, limit: Tick) -> Vec<Change> {
        self.limit = limit;
        self.rows.extract_if(.., |row| row.change.tick >= limit).map(|row| row.change).collect()
    }

    /// The times that the rows may change.
    pub fn times(&self) -> RangeSet {
        self.rows.iter().map(|row| row.change.span()).collect()
    }

    /// The times of the source's rows.
    pub fn source_times(&self) -> RangeSet {
        self.rows
            .iter()
            .filter(|row| row.change.tick != JOINED)
            .map(|row| row.change.span())
            .collect()
    }

    pub fn roll_back_to(&mut self, subtransaction: u32) {
        while self.rows.pop_if(|row| row.subtransaction >= subtransaction).is_some() {}
        // Rolling back does not free the packed bytes, so stop buffering before a loop of rollbacks fills memory.
        if self.packed.len() > 2 * self.most {
            self.limit = FIRST;
        }
    }

    pub fn has_any_below(&self, fence: Tick) -> bool {
        self.rows.iter().any(|row| row.change.tick < fence)
    }

    /// Stores the rows below the fence as late rows, unless their buckets are `invalid` anyway.
    /// Returns the times to invalidate instead, for rows with a very long key, whose table has left the query, that the
    /// owner may no longer read, or that a running restore may bring already aggregated.
    pub fn store(self, rollup: &Rollup, fence: Tick, invalid: &RangeSet) -> RangeSet {
        let is_all_invalid = RangeSet::from(FIRST..fence).without(invalid).is_empty();
        let is_needed = |row: &&BufferedRow| match row.change.tick {
            JOINED => !is_all_invalid,
            tick => tick < fence && !invalid.contains(tick),
        };
        let table_of = |row: &BufferedRow| (row.change.position, row.change.leaf.to_u32());
        let mut tables: Vec<(usize, u32)> =
            self.rows.iter().filter(is_needed).map(table_of).collect();
        tables.sort_unstable();
        tables.dedup();
        let may_copy =
            rollup.id.is_ready() && late::is_signed(rollup.id) && rollup.may_read_source();
        tables.retain(|&(position, leaf)| {
            let root = &rollup.definition.tables[position];
            may_copy
                && (root.is_source || rollup.may_read(root))
                && relation::is_in_tree(leaf.into(), root.oid)
        });
        let (layouts, mut keys) =
            (rollup.definition.joined_layouts(), late::indexed_columns(rollup));
        keys.retain(|&at| layouts[at].is_variable());
        let fits_indexes = |row: &BufferedRow| {
            let size =
                |&at: &usize| Some(self.packed.get(row.place).nth(at)??.raw_size(layouts[at]));
            keys.iter().filter_map(size).all(|size| size <= late::LONGEST_KEY)
        };
        let (copied, invalidated): (Vec<&BufferedRow>, Vec<&BufferedRow>) = self
            .rows
            .iter()
            .filter(is_needed)
            .partition(|row| tables.contains(&table_of(row)) && fits_indexes(row));
        let late_row = |row: &&BufferedRow| {
            let Change { tick, position, sign, .. } = row.change;
            LateRow { tick, position, sign, fields: self.packed.get(row.place) }
        };
        if !copied.is_empty() {
            late::append(rollup, copied.iter().map(late_row));
        }
        invalidated
            .into_iter()
            .map(|row| row.change.span())
            .collect::<RangeSet>()
            .within(FIRST..fence)
    }
}
