//! The buckets that storage cannot answer for, in one snapshot.

use crate::capture::notes;
use crate::catalog::log::{self, Invalidations};
use crate::catalog::{Entry, Rollup, RollupId};
use crate::error::Error;
use crate::pg::lock::{self, Mode};
use crate::pg::memory::Context;
use crate::pg::snapshot::{self, Snapshot};
use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use strata_time::{RangeSet, Span, Tick};

/// With no index, each group of ranges costs a scan of the table, so there is only one group.
pub const MOST_UNINDEXED_RANGES: usize = 16;

pub struct Pending {
    pub rollup: Rollup,
    /// The start of finite time, if nothing is stored.
    pub watermark: Tick,
    /// Stored buckets that have changed since, here or in a rollup below.
    pub invalid: RangeSet,
    /// Those, and the buckets that the rollup below has stored and this one has not.
    stale: RangeSet,
    /// Where raw rows can be that no log speaks of: past the base's watermark, infinite or NULL.
    tail_bounds: RangeSet,
    tail: OnceCell<RangeSet>,
    is_tail_cheap: bool,
    is_materialized_only: bool,
    below: Option<Box<Pending>>,
}

thread_local! {
    static BY_QUERY: RefCell<Vec<(Context, Rc<Pending>)>> = const { RefCell::new(Vec::new()) };
}

struct EndOfQuery(Context);

impl Drop for EndOfQuery {
    fn drop(&mut self) {
        BY_QUERY.with_borrow_mut(|all| all.retain(|(query, _)| *query != self.0));
    }
}

impl Pending {
    /// Read once for each execution of a query, so that the stored and the live branch agree.
    pub fn of_query(rollup: &Rollup, query: Context) -> Rc<Self> {
        // A recheck after a concurrent update runs in a child of the query's context.
        let is_mine = |(owner, pending): &&(Context, Rc<Self>)| {
            pending.rollup.id == rollup.id && [query, query.parent()].contains(owner)
        };
        if let Some(known) =
            BY_QUERY.with_borrow(|all| all.iter().find(is_mine).map(|(_, known)| Rc::clone(known)))
        {
            return known;
        }
        let pending = Rc::new(snapshot::with_active(|snapshot| Self::as_read(rollup, snapshot)));
        query.drop_at_reset(EndOfQuery(query));
        BY_QUERY.with_borrow_mut(|all| all.push((query, Rc::clone(&pending))));
        pending
    }

    /// As the view has it, which is nothing under `materialized_only`.
    pub fn as_read(rollup: &Rollup, snapshot: &Snapshot) -> Self {
        let entry = Entry::of(rollup.id, Some(snapshot));
        if entry.is_some_and(|entry| entry.materialized_only) {
            Self { is_materialized_only: true, ..Self::nothing(rollup, entry) }
        } else {
            Self::read(rollup, entry, snapshot)
        }
    }

    /// Whatever `materialized_only` says.
    pub fn in_full(rollup: &Rollup, snapshot: &Snapshot) -> Self {
        Self::read(rollup, Entry::of(rollup.id, Some(snapshot)), snapshot)
    }

    /// A snapshot from before the rollup was created sees no entry, and nothing stored.
    fn nothing(rollup: &Rollup, entry: Option<Entry>) -> Self {
        Self {
            rollup: rollup.clone(),
            watermark: entry
                .and_then(|entry| entry.watermark)
                .unwrap_or(rollup.definition.grid.finite().start),
            invalid: RangeSet::default(),
            stale: RangeSet::default(),
            tail_bounds: RangeSet::default(),
            tail: OnceCell::new(),
            is_tail_cheap: true,
            is_materialized_only: false,
            below: None,
        }
    }

    fn read(rollup: &Rollup, entry: Option<Entry>, snapshot: &Snapshot) -> Self {
        let (id, grid) = (rollup.id, &rollup.definition.grid);
        rollup.tables().into_iter().for_each(|table| lock::relation(table, Mode::Read));
        let mut pending = Self::nothing(rollup, entry);
        let stored = grid.finite().start..pending.watermark;
        let changed = match id.is_ready() {
            true => Invalidations::read(id, Some(snapshot))
                .ranges()
                .union(&notes::unlogged(id, snapshot)),
            false => RangeSet::everything(),
        };
        let changed = changed.union(&log::restructured_since(id, snapshot));
        pending.invalid = grid.cover_all(&changed.within(stored.clone()));
        pending.stale = pending.invalid.clone();

        if let Some(below) = rollup.below().map(|below| Self::as_read(&below, snapshot)) {
            pending.invalid = pending.invalid.union(&grid.cover_all(&below.invalid.within(stored)));
            pending.stale = pending.stale.union(
                &grid.cover_all(&below.stale.union(&(pending.watermark..below.watermark).into())),
            );
            pending.tail_bounds = grid.cover_all(&below.tail_bounds);
            pending.is_tail_cheap = below.is_tail_cheap;
            pending.below = Some(Box::new(below));
        } else {
            pending.tail_bounds = RangeSet::from(stored).complement();
            pending.is_tail_cheap = rollup.source_rows().is_searchable();
            if !pending.is_tail_cheap {
                pending.stale.coarsen(MOST_UNINDEXED_RANGES);
            }
        }
        pending
    }

    /// The part of `tail_bounds` that has rows.
    pub fn tail(&self, snapshot: &Snapshot) -> &RangeSet {
        self.tail.get_or_init(|| {
            let rows = match &self.below {
                _ if self.is_materialized_only => RangeSet::default(),
                Some(below) => below.tail(snapshot).clone(),
                None => self.rollup.source_rows().tail(self.watermark, snapshot),
            };
            self.rollup.definition.grid.cover_all(&rows)
        })
    }

    /// With no index, finding out whether the tail has rows would cost as much as reading them.
    fn tail_to_read(&self) -> &RangeSet {
        match self.tail.get() {
            _ if !self.is_tail_cheap => &self.tail_bounds,
            Some(known) => known,
            None => snapshot::with_active(|snapshot| self.tail(snapshot)),
        }
    }

    #[inline]
    pub fn contains(&self, bucket: Tick) -> bool {
        self.stale.contains(bucket)
            || self.tail_bounds.contains(bucket) && self.tail_to_read().contains(bucket)
    }

    pub fn within(&self, wanted: &RangeSet) -> RangeSet {
        let stale = self.stale.intersection(wanted);
        if self.tail_bounds.intersection(wanted).is_empty() {
            stale
        } else {
            stale.union(&self.tail_to_read().intersection(wanted))
        }
    }

    /// Makes sure that the answer is that of one state of the tables, whatever DDL has run since
    /// the read began.
    pub fn confirm(&self, wanted: &RangeSet, live: &RangeSet, snapshot: &Snapshot) {
        let from_source = live.union(&self.tail_bounds).intersection(wanted);
        // The rows that the snapshot saw are gone. PostgreSQL refuses such DDL under a plain query.
        if !self
            .restructured(&|id| notes::restructured_since(id, snapshot))
            .intersection(&from_source)
            .is_empty()
        {
            Error::ChangedUnderCursor.raise();
        }
        // Another's DDL may count as before or after the read, but not as both.
        let from_storage =
            wanted.within(self.rollup.definition.grid.finite().start..self.watermark).without(live);
        let is_torn = |span: Span| {
            !from_source.within(span.clone()).is_empty() && !from_storage.within(span).is_empty()
        };
        if self.restructured(&|id| log::restructured_since(id, snapshot)).iter().any(is_torn) {
            Error::Conflict(
                "a table of the rollup was truncated, attached or rewritten while it was read",
            )
            .raise();
        }
    }

    fn restructured(&self, of_level: &dyn Fn(RollupId) -> RangeSet) -> RangeSet {
        if self.is_materialized_only {
            return RangeSet::default();
        }
        let below =
            self.below.as_ref().map(|below| below.restructured(of_level)).unwrap_or_default();
        self.rollup.definition.grid.cover_all(&of_level(self.rollup.id).union(&below))
    }
}
