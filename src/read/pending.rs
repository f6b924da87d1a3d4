//! The buckets that storage cannot answer for, in one snapshot.

use crate::capture::notes;
use crate::catalog::fault::{self, Kind};
use crate::catalog::late::LateRows;
use crate::catalog::log::{Invalidations, Unseen};
use crate::catalog::relinking::Relinkings;
use crate::catalog::{Entry, Rollup, RollupId, past};
use crate::error::Error;
use crate::history;
use crate::merge::relinked::{Relinked, Search};
use crate::pg::lock::{self, Mode};
use crate::pg::memory::Context;
use crate::pg::relation;
use crate::pg::snapshot::{self, Snapshot};
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use strata_time::{Past, RangeSet, Span, Tick};

/// With no index, each group of ranges costs a scan of the table, so there is only one group.
pub const MOST_UNINDEXED_RANGES: usize = 16;

/// Some times of the source, and the rollup's buckets that have them.
#[derive(Clone, Default)]
struct Region {
    times: RangeSet,
    buckets: RangeSet,
}

pub struct Pending {
    pub rollup: Rollup,
    pub(super) base: Rollup,
    /// The times whose rows have been stored. It ends at the watermark.
    pub stored: Span,
    /// Stored buckets that have changed since, here or in a rollup below.
    pub changed: RangeSet,
    /// The same in times of the source, and with what has changed below the cut.
    pub(super) changed_times: RangeSet,
    /// Those, and the buckets that the rollup below has stored and this one has not.
    stale: RangeSet,
    /// The base's buckets that have to be read from the source whole.
    invalid: RangeSet,
    /// The base's buckets that have late rows.
    pub(super) late: RangeSet,
    pub(super) relinked: Relinked,
    pub(super) past: Past,
    /// Buckets that nothing changes: those that have expired from the rollup, and frozen ones.
    closed: RangeSet,
    /// The buckets below its cut that a rollup above reads all the same.
    lifted: Span,
    /// Buckets whose stored rows have moved since the snapshot, and that the source cannot supply.
    lost: RangeSet,
    pub(super) has_segments: bool,
    /// Where raw rows can be that no log speaks of: past the bottom's watermark, infinite or NULL.
    tail_bounds: Region,
    tail: OnceCell<Region>,
    is_tail_cheap: bool,
    is_materialized_only: bool,
    below: Option<Box<Pending>>,
}

thread_local! {
    static BY_QUERY: RefCell<Vec<(Context, Rc<Pending>)>> = const { RefCell::new(Vec::new()) };
}

thread_local! {
    /// The stacked base whose query is running.
    static READER: Cell<Option<RollupId>> = const { Cell::new(None) };
}

/// While it lives, a stacked rollup's query finds the rollup below computed from its source where that has been cut.
pub struct LiftedCut(Option<RollupId>);

impl LiftedCut {
    pub fn for_reader(rollup: &Rollup) -> Self {
        let is_stacked = relation::kind(rollup.definition.source()) == Some(relation::Kind::View);
        Self(READER.replace(is_stacked.then(|| rollup.base_id())))
    }
}

impl Drop for LiftedCut {
    fn drop(&mut self) {
        READER.set(self.0);
    }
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
        let above = READER.get().and_then(Rollup::find);
        let above = above.filter(|above| above.below().is_some_and(|below| below.id == rollup.id));
        let pending = Rc::new(snapshot::with_active(|snapshot| match above {
            Some(above) => Self::under(&above, rollup, snapshot).with_lifted_buckets(),
            None => Self::as_read(rollup, snapshot),
        }));
        query.drop_at_reset(EndOfQuery(query));
        BY_QUERY.with_borrow_mut(|all| all.push((query, Rc::clone(&pending))));
        pending
    }

    /// As the view has it, which is nothing under `materialized_only`.
    pub fn as_read(rollup: &Rollup, snapshot: &Snapshot) -> Self {
        Self::with_entry(rollup, Entry::of(rollup.id, Some(snapshot)), snapshot)
    }

    /// As a rollup above reads it: cut only as far as its buckets can no longer be computed, or are history there.
    pub fn under(above: &Rollup, rollup: &Rollup, snapshot: &Snapshot) -> Self {
        let (grid, entry) = (&rollup.definition.grid, Entry::of(rollup.id, Some(snapshot)));
        let Some(entry) = entry.filter(|entry| entry.cut.is_some()) else {
            return Self::with_entry(rollup, entry, snapshot);
        };
        let retired = Entry::of(above.id, Some(snapshot)).and_then(|above| above.horizon);
        let lost = entry.horizon.map(|horizon| grid.cut_above(horizon));
        let lifted = Entry { cut: entry.cut.min(lost.max(retired)), ..entry };
        Self {
            lifted: lifted.cut_off(grid).end..entry.cut_off(grid).end,
            ..Self::with_entry(rollup, Some(lifted), snapshot)
        }
    }

    fn with_lifted_buckets(self) -> Self {
        let lifted = RangeSet::from(self.lifted.clone());
        Self { invalid: self.invalid.union(&lifted), stale: self.stale.union(&lifted), ..self }
    }

    fn with_entry(rollup: &Rollup, entry: Option<Entry>, snapshot: &Snapshot) -> Self {
        let mut pending = if entry.is_some_and(|entry| entry.materialized_only) {
            let lost = Unseen::by(rollup.id, snapshot).moved;
            Self { is_materialized_only: true, lost, ..Self::nothing(rollup, entry) }
        } else {
            Self::read(rollup, entry, snapshot)
        };
        // These are made from their own stored states.
        pending.stale = pending.stale.union(&fault::buckets(rollup.id, Kind::Value, snapshot));
        pending
    }

    /// Whatever `materialized_only` says.
    pub fn in_full(rollup: &Rollup, snapshot: &Snapshot) -> Self {
        Self::read(rollup, Entry::of(rollup.id, Some(snapshot)), snapshot)
    }

    fn nothing(rollup: &Rollup, entry: Option<Entry>) -> Self {
        Self {
            rollup: rollup.clone(),
            base: rollup.base(),
            stored: Entry::stored(entry, &rollup.definition.grid),
            changed: RangeSet::default(),
            changed_times: RangeSet::default(),
            stale: RangeSet::default(),
            invalid: RangeSet::default(),
            late: RangeSet::default(),
            relinked: Relinked::default(),
            past: Past::default(),
            closed: RangeSet::default(),
            lifted: Span::default(),
            lost: RangeSet::default(),
            has_segments: entry.is_some_and(|entry| entry.compressed_rows > 0),
            tail_bounds: Region::default(),
            tail: OnceCell::new(),
            is_tail_cheap: true,
            is_materialized_only: false,
            below: None,
        }
    }

    fn read(rollup: &Rollup, entry: Option<Entry>, snapshot: &Snapshot) -> Self {
        for table in rollup.tables() {
            lock::relation(table, Mode::Read);
            crate::cluster::require_local(table, "a rollup that was created on a local table");
        }
        super::security::require_owner_sees_all(rollup);
        let mut pending = Self::nothing(rollup, entry);
        let (grid, stored) = (rollup.definition.grid, pending.stored.clone());
        let base_grid = pending.base.definition.grid;
        pending.read_past(entry, snapshot);
        pending.invalid = base_grid.cover_all(&pending.read_logs(snapshot).within(stored.clone()));
        // With no new row, a sealed bucket stays as it is stored, as it does in a refresh.
        let sealed =
            pending.invalid.intersection(&pending.past.sealed(&base_grid)).without(&pending.closed);
        let changing = history::occupied(&pending.base, &sealed, snapshot).union(&pending.late);
        pending.invalid = pending.invalid.without(&sealed.without(&changing));
        // History is not kept by group, so a bucket that has some is put together whole.
        let relinked = pending.relinked.ranges.without(&pending.past.sealed(&base_grid));
        let historic = relinked.within(pending.past.touched(&grid));
        pending.invalid = pending.invalid.union(&historic);
        pending.relinked.ranges = relinked.without(&historic).without(&pending.closed);
        let mut changed = pending.invalid.union(&pending.late).union(&pending.relinked.ranges);

        if let Some(below) = rollup.below().map(|below| Self::under(rollup, &below, snapshot)) {
            changed = changed.union(&below.changed);
            let unstored = [grid.finite().start..stored.start, stored.end..below.stored.end];
            let stale = below.stale.union(&unstored.into_iter().collect());
            pending.invalid = pending.invalid.union(&base_grid.cover_all(&stale));
            pending.tail_bounds = pending.region(base_grid.cover_all(&below.tail_bounds.buckets));
            pending.is_tail_cheap = below.is_tail_cheap;
            pending.below = Some(Box::new(below));
        } else {
            pending.tail_bounds = pending.region(RangeSet::from(stored.clone()).complement());
            pending.is_tail_cheap = rollup.source_rows().is_searchable();
            if !pending.is_tail_cheap {
                pending.invalid.coarsen(MOST_UNINDEXED_RANGES);
            }
        }
        pending.invalid = pending.invalid.without(&pending.closed);
        pending.changed = grid.cover_all(&changed.within(stored).without(&pending.closed));
        pending.changed_times = changed;
        pending.stale = pending.changed.union(&grid.cover_all(&pending.invalid));
        pending
    }

    fn read_past(&mut self, entry: Option<Entry>, snapshot: &Snapshot) {
        let Some(entry) = entry else {
            if Entry::of(self.rollup.id, None).is_some_and(|entry| entry.horizon.is_some()) {
                self.lost = RangeSet::everything();
            }
            return;
        };
        self.past = past::of(entry, snapshot);
        self.closed = entry.cut_off(&self.rollup.definition.grid).into();
        if self.rollup.definition.merging.is_none() {
            self.closed = self.closed.union(&self.past.sealed(&self.rollup.definition.grid));
        }
    }

    /// Reads the late rows and the relinked groups, and returns the times that are invalid.
    fn read_logs(&mut self, snapshot: &Snapshot) -> RangeSet {
        let (base, id) = (&self.base, self.base.id);
        if !id.is_ready() {
            return RangeSet::everything();
        }
        let Unseen { changed, moved, .. } = Unseen::by(id, snapshot);
        let moved =
            if self.rollup.is_level() { Unseen::by(self.rollup.id, snapshot).moved } else { moved };
        self.lost = self.lost.union(&moved.within(self.past.touched(&self.rollup.definition.grid)));
        let mut invalid = changed.union(&moved);
        // The other logs may then be in the terms of an older definition.
        if RangeSet::from(self.stored.clone()).without(&invalid).is_empty() {
            return invalid;
        }
        invalid = invalid
            .union(&Invalidations::read(id, Some(snapshot)).ranges())
            .union(&fault::buckets(id, Kind::Row, snapshot))
            .union(&notes::unlogged(id, snapshot));
        self.late = LateRows::read(base, self.stored.end, Some(snapshot)).buckets(base);
        if base.has_lookups() {
            let mut versions = Relinkings::read(id, snapshot).versions;
            versions.extend(notes::unlogged_versions(id));
            let (relinked, whole) =
                Relinked::of(base, &versions, self.stored.clone(), Search::IfIndexed, snapshot);
            (self.relinked, invalid) = (relinked, invalid.union(&whole));
        }
        invalid
    }

    fn region(&self, times: RangeSet) -> Region {
        let times = times.without(&self.closed);
        Region { buckets: self.rollup.definition.grid.cover_all(&times), times }
    }

    /// The buckets in the tail that have rows.
    pub fn tail(&self, snapshot: &Snapshot) -> &RangeSet {
        &self.occupied_tail(snapshot).buckets
    }

    fn occupied_tail(&self, snapshot: &Snapshot) -> &Region {
        self.tail.get_or_init(|| {
            self.region(match &self.below {
                _ if self.is_materialized_only => RangeSet::default(),
                Some(below) => self.base.definition.grid.cover_all(below.tail(snapshot)),
                None => self.rollup.source_rows().tail(self.stored.clone(), snapshot),
            })
        })
    }

    /// With no index, finding out whether the tail has rows would cost as much as reading them.
    fn tail_to_read(&self) -> &Region {
        match self.tail.get() {
            _ if !self.is_tail_cheap => &self.tail_bounds,
            Some(known) => known,
            None => snapshot::with_active(|snapshot| self.occupied_tail(snapshot)),
        }
    }

    fn tail_touching(&self, wanted: &RangeSet) -> Option<&Region> {
        (!self.tail_bounds.buckets.intersection(wanted).is_empty()).then(|| self.tail_to_read())
    }

    #[inline]
    pub fn contains(&self, bucket: Tick) -> bool {
        self.stale.contains(bucket)
            || self.tail_bounds.buckets.contains(bucket)
                && self.tail_to_read().buckets.contains(bucket)
    }

    pub fn within(&self, wanted: &RangeSet) -> RangeSet {
        let tail = self.tail_touching(wanted).map(|tail| tail.buckets.intersection(wanted));
        self.stale.intersection(wanted).union(&tail.unwrap_or_default())
    }

    /// The times in some buckets whose rows only the source has.
    pub(super) fn raw_within(&self, buckets: &RangeSet) -> RangeSet {
        let tail = self.tail_touching(buckets).map(|tail| tail.times.intersection(buckets));
        self.invalid.intersection(buckets).union(&tail.unwrap_or_default())
    }

    /// A cover for the source's rows at some times that are not stored yet, or never are.
    pub(super) fn unstored_within(&self, times: &RangeSet) -> RangeSet {
        let unstored = times.without(&self.stored.clone().into());
        if unstored.is_empty() || !self.is_tail_cheap {
            return unstored;
        }
        unstored.intersection(&self.tail_to_read().times.union(&self.closed))
    }

    /// Makes sure that the answer is that of one state of the tables, whatever DDL has run since
    /// the read began. `unsupplied` was read from the source besides what is pending.
    pub fn confirm(&self, wanted: &RangeSet, unsupplied: &RangeSet, snapshot: &Snapshot) {
        if !self.lost.intersection(wanted).is_empty() {
            Error::Conflict(
                "the stored rows of the rollup have moved since this transaction began",
            )
            .raise();
        }
        let raw = self.raw_within(wanted).union(unsupplied);
        let slice = self.rollup.definition.grid.cover_all(&self.relinked.ranges);
        let from_source = raw.union(&self.tail_bounds.times).union(&slice).intersection(wanted);
        // The rows that the snapshot saw are gone. PostgreSQL refuses such DDL under a plain query.
        if !self
            .restructured(&|id| notes::restructured_since(id, snapshot))
            .intersection(&from_source)
            .is_empty()
        {
            Error::ChangedUnderCursor.raise();
        }
        let unseen: Vec<(RollupId, Unseen)> =
            self.bases().map(|id| (id, Unseen::by(id, snapshot))).collect();
        let of_kind = |kind: fn(&Unseen) -> &RangeSet| {
            self.restructured(&|id| {
                unseen
                    .iter()
                    .filter(|(base, _)| *base == id)
                    .flat_map(|(_, unseen)| kind(unseen).iter())
                    .collect()
            })
        };
        if !of_kind(|unseen| &unseen.expired).intersection(&from_source).is_empty() {
            Error::Conflict("rows that the rollup needs have expired since this transaction began")
                .raise();
        }
        // Another's DDL may count as before or after the read, but not as both.
        let from_storage = wanted.within(self.stored.clone()).without(&raw);
        let is_torn = |span: Span| {
            !from_source.within(span.clone()).is_empty() && !from_storage.within(span).is_empty()
        };
        if of_kind(|unseen| &unseen.changed).iter().any(is_torn) {
            Error::Conflict(
                "a table of the rollup was truncated, attached or rewritten while it was read",
            )
            .raise();
        }
    }

    /// Its own base, and those below.
    fn bases(&self) -> impl Iterator<Item = RollupId> {
        std::iter::successors(Some(self), |above| above.below.as_deref())
            .map(|pending| pending.base.id)
    }

    fn restructured(&self, of_base: &dyn Fn(RollupId) -> RangeSet) -> RangeSet {
        if self.is_materialized_only {
            return RangeSet::default();
        }
        let below = self
            .below
            .as_ref()
            .map(|below| below.rollup.definition.grid.cover_all(&below.restructured(of_base)));
        of_base(self.base.id)
            .union(&self.base.definition.grid.cover_all(&below.unwrap_or_default()))
    }
}
