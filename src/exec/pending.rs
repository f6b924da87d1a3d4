//! Finds a rollup's pending buckets in one snapshot: those that must be computed, as storage is stale or has no rows.

use super::changed_rows::Scope;
use super::joined_rows::Aggregation;

use super::{ChangedRows, Deltas, PartialRows, Prober, source};
use crate::analyze::Key;
use crate::capture::txn_changes;
use crate::catalog::fault::{self, Kind};
use crate::catalog::log::{self, Invalidations, InvisibleDdl};

use crate::catalog::{Entry, RollupId, expiry};
use crate::code;
use crate::error::Error;
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::lock::{self, Mode};
use crate::pg::memory::Context;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::zone::TimeZone;
use crate::rollup::{self, Rollup, security};
use crate::storage::{Pushdown, late};
use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use strata_core::{ReadPlan, RollupSpec, Stale, State, Tail, plan_read};
use strata_time::{FIRST, NO_TIME, NULL, RangeSet, Span, Tick};

pub struct Pending {
    pub rollup: Rollup,
    pub base: Rollup,
    pub spec: RollupSpec<TimeZone>,
    pub stale: Stale,
    pub has_segments: bool,
    /// Buckets that have expired from this rollup, but that a rollup stacked on it still reads from the source.
    lifted: Span,
    /// Buckets whose stored rows DDL has moved since the snapshot, and that the source cannot supply.
    lost: RangeSet,
    tail: OnceCell<Tail>,
    is_tail_cheap: bool,
    is_materialized_only: bool,
    /// All the changed rows, if finding the pending buckets took reading them.
    changed_rows: Option<ChangedRows>,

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
    /// Returns the pending set of one query execution. It is cached, so that the view's stored and live branches agree.
    pub fn of_query(rollup: &Rollup, query: Context) -> Rc<Self> {
        // An EvalPlanQual recheck runs in a child of the query's memory context.
        let is_mine = |(owner, pending): &&(Context, Rc<Self>)| {
            pending.rollup.id == rollup.id && [query, query.parent()].contains(owner)
        };
        if let Some(known) =
            BY_QUERY.with_borrow(|all| all.iter().find(is_mine).map(|(_, known)| Rc::clone(known)))
        {
            return known;
        }
        let above = code::stacked_reader();
        let above = above.filter(|above| above.below().is_some_and(|below| below.id == rollup.id));
        let pending = Rc::new(snapshot::with_active(|snapshot| match above {
            Some(above) => Self::under(&above, rollup, snapshot).with_lifted_buckets(),
            None => Self::as_read(rollup, snapshot),
        }));
        query.drop_at_reset(EndOfQuery(query));
        BY_QUERY.with_borrow_mut(|all| all.push((query, Rc::clone(&pending))));
        pending
    }

    /// Returns the pending set as the view's readers see it. Under `materialized_only`, source changes are not pending.
    fn as_read(rollup: &Rollup, snapshot: &Snapshot) -> Self {
        Self::with_entry(rollup, Entry::of(rollup.id, Some(snapshot)), snapshot)
    }

    /// Returns the pending set as the stacked rollup `above` sees it. Buckets below the cut stay visible to
    /// `above`, unless their source rows have expired or `above` already has them as history.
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

    fn with_lifted_buckets(mut self) -> Self {
        self.stale.add_dirty(&self.lifted.clone().into());
        self
    }

    fn with_entry(rollup: &Rollup, entry: Option<Entry>, snapshot: &Snapshot) -> Self {
        let mut pending = if entry.is_some_and(|entry| entry.materialized_only) {
            let lost = InvisibleDdl::by(rollup.id, snapshot).moved;
            Self { is_materialized_only: true, lost, ..Self::nothing(rollup, entry) }
        } else {
            Self::read(rollup, entry, FIRST..NULL, snapshot)
        };
        // Buckets whose values failed to compute are pending too. Readers compute them from their stored states.
        pending.stale.buckets =
            pending.stale.buckets.union(&fault::buckets(rollup.id, Kind::Value, snapshot));
        // The live branch has to know whether a total has a row, and so supplies it.
        if rollup.definition.is_total() {
            let stored = RangeSet::from(NO_TIME).within(pending.stale.stored.clone());
            pending.stale.buckets = pending.stale.buckets.union(&stored);
        }
        pending
    }

    /// Returns the pending set, ignoring `materialized_only`.
    pub fn in_full(rollup: &Rollup, snapshot: &Snapshot) -> Self {
        Self::in_full_at(rollup, FIRST..NULL, snapshot)
    }

    /// As `in_full`, for a reader of whole buckets within `times`. It says nothing true of other times.
    pub fn in_full_at(rollup: &Rollup, times: Span, snapshot: &Snapshot) -> Self {
        Self::read(rollup, Entry::of(rollup.id, Some(snapshot)), times, snapshot)
    }

    fn nothing(rollup: &Rollup, entry: Option<Entry>) -> Self {
        let spec = rollup.spec();
        Self {
            rollup: rollup.clone(),
            base: rollup.base(),
            stale: Stale::nothing(&spec, entry.map(Entry::marks).unwrap_or_default()),
            spec,
            has_segments: entry.is_some_and(|entry| entry.compressed_rows > 0),
            lifted: Span::default(),
            lost: RangeSet::default(),
            tail: OnceCell::new(),
            is_tail_cheap: true,
            is_materialized_only: false,
            changed_rows: None,

            below: None,
        }
    }

    fn read(rollup: &Rollup, entry: Option<Entry>, times: Span, snapshot: &Snapshot) -> Self {
        for table in rollup.tables() {
            lock::relation(table, Mode::AccessShare);
            rollup::require_local(table, "a rollup that was created on a local table");
        }
        security::require_owner_sees_all(rollup);
        let mut pending = Self::nothing(rollup, entry);
        let state = pending.read_state(entry, times, snapshot);
        pending.below = rollup.below().map(|below| Self::under(rollup, &below, snapshot).into());
        pending.is_tail_cheap = match &pending.below {
            Some(below) => below.is_tail_cheap,
            None => rollup.source_rows().is_searchable(),
        };
        let (below, prober) =
            (pending.below.as_ref().map(|it| &it.stale), Prober { base: &pending.base, snapshot });
        pending.stale = Stale::of(&pending.spec, state, below, pending.is_tail_cheap, &prober);
        pending
    }

    fn read_state(&mut self, entry: Option<Entry>, times: Span, snapshot: &Snapshot) -> State {
        let (rollup, base, stored) = (&self.rollup, &self.base, self.stale.stored.clone());
        let mut state = State::default();
        match entry {
            Some(entry) => {
                (state.marks, state.expiry) = (entry.marks(), expiry::of(entry, snapshot))
            }
            None if Entry::of(rollup.id, None).is_some_and(|now| now.horizon.is_some()) => {
                self.lost = RangeSet::everything()
            }
            None => {}
        }
        let changes = &mut state.changes;
        if !base.id.is_ready() {
            changes.dirty = RangeSet::everything();
            return state;
        }
        let InvisibleDdl { changed, moved, expired } = InvisibleDdl::by(base.id, snapshot);
        let moved =
            if rollup.is_level() { InvisibleDdl::by(rollup.id, snapshot).moved } else { moved };
        self.lost = self.lost.union(&moved.within(state.expiry.touched(&rollup.definition.grid)));
        changes.dirty = changed.union(&moved);
        // DDL has invalidated all that is stored. Skip the other logs, which may be for an older definition.
        if RangeSet::from(stored.clone()).without(&changes.dirty).is_empty() {
            return state;
        }
        let logged = Invalidations::read(base.id, Some(snapshot)).ranges();
        changes.dirty =
            changes.dirty.union(&logged).union(&txn_changes::unlogged(base.id, snapshot));
        changes.late_rows = late::sample(
            base,
            times.start..if base.has_lookups() { stored.end } else { stored.end.min(times.end) },
            snapshot,
        );
        if base.has_lookups()
            && !late::is_signed(base.id)
            && log::has_released_lookup_changes(base.id, snapshot)
        {
            changes.dirty = RangeSet::everything();
        }
        // A dropped partition is missing from the join, which is all that tells where a joined table's change matters.
        let has_joined = changes.late_rows.joined.is_some();
        if has_joined {
            changes.add(&expired.into());
        }
        state.faults = fault::spans(base.id, Kind::Row, snapshot);
        self.changed_rows =
            has_joined.then(|| ChangedRows::complete(base, &mut state, stored, snapshot));
        state
    }

    /// Returns the buckets in the tail that have rows.
    pub fn tail(&self, snapshot: &Snapshot) -> &RangeSet {
        &self.occupied_tail(snapshot).buckets
    }

    fn occupied_tail(&self, snapshot: &Snapshot) -> &Tail {
        self.tail.get_or_init(|| {
            let times = match &self.below {
                _ if self.is_materialized_only => RangeSet::default(),
                Some(below) => self.base.definition.grid.cover_all(below.tail(snapshot)),
                None => self.rollup.source_rows().tail(self.stale.stored.clone(), snapshot),
            };
            self.stale.tail(&self.spec, &times)
        })
    }

    /// Returns the tail to read live. With no index, probing it costs as much as reading it, so its bounds are used.
    fn tail_to_read(&self) -> &Tail {
        match self.tail.get() {
            _ if !self.is_tail_cheap => &self.stale.tail_bounds,
            Some(known) => known,
            None => snapshot::with_active(|snapshot| self.occupied_tail(snapshot)),
        }
    }

    /// As `tail_to_read`, but skips probing the source if the tail cannot overlap `buckets`.
    fn tail_in(&self, buckets: &RangeSet) -> &Tail {
        let bounds = &self.stale.tail_bounds;
        if bounds.buckets.intersection(buckets).is_empty() { bounds } else { self.tail_to_read() }
    }

    #[inline]
    pub fn contains(&self, bucket: Tick) -> bool {
        self.stale.buckets.contains(bucket)
            || self.stale.tail_bounds.buckets.contains(bucket)
                && self.tail_to_read().buckets.contains(bucket)
    }

    pub fn within(&self, wanted: &RangeSet) -> RangeSet {
        self.stale.buckets.union(&self.tail_in(wanted).buckets).intersection(wanted)
    }

    /// Whether each bucket that is not pending is among the rows of the storage table.
    pub fn is_all_stored(&self) -> bool {
        self.lost.is_empty() && !self.has_segments
    }

    /// Appends the rows of `buckets`, which are pending, and returns the plan that gave them.
    pub fn compute(
        &self,
        buckets: &RangeSet,
        pushdown: Pushdown<'_>,
        rows: &Rows,
        snapshot: &Snapshot,
    ) -> ReadPlan {
        let (rollup, prober) = (&self.rollup, Prober { base: &self.base, snapshot });
        let deltas = self.deltas(&self.stale.late_within(buckets), pushdown, snapshot);
        let stale = self.stale.with(self.spec.base(), &deltas.dirty, self.is_tail_cheap);
        let plan = plan_read(&self.spec, &stale, buckets, self.tail_in(buckets), &prober);
        source::compute(rollup, &plan.direct.clone().into(), pushdown, snapshot, rows);
        if !plan.pieces.is_empty() {
            let partial = PartialRows::new(rollup, pushdown).with_deltas(Some(&deltas));
            partial.add_all(&plan.pieces, snapshot);
            partial.merge_into(rows, snapshot);
        }
        deltas.close();
        plan
    }

    /// Appends the row that a query with no GROUP BY has for no input, unless its row is only hidden by HAVING.
    pub fn compute_empty(&self, rows: &Rows, snapshot: &Snapshot) {
        let (base, query) = (&self.base, Aggregation::of(&self.rollup));
        if query.having.is_some() {
            let source = base.used_rows(base.definition.source(), &RangeSet::everything());
            let groups = PartialRows::counts_of(base, &source, snapshot);
            if (groups.count(), groups.close()).0 > 0 {
                return;
            }
        }
        query.append_empty(rows, snapshot);
    }

    /// Returns the deltas at `times`, for the groups and the states that the reader needs.
    fn deltas(&self, times: &RangeSet, pushdown: Pushdown<'_>, snapshot: &Snapshot) -> Deltas {
        let (base, own) = (&self.base, &self.rollup.definition);
        let in_base = |output: usize| {
            base.definition
                .keys
                .iter()
                .find(|key| base.definition.output_like(own, output) == Some(key.output))
        };
        let translated = |place: fn(&Key) -> Option<usize>| -> Vec<Expr> {
            let moved = |column: i16| Some(place(in_base(column as usize - 1)?)? as i16 + 1);
            let is_fit = |filter: &&Expr| {
                !times.is_empty() && filter.columns().all(|(_, it)| moved(it).is_some())
            };
            let translate = |filter: &Expr| {
                filter.rewrite(|node| match node.node_kind() {
                    NodeKind::Var { column, .. } => Some(node.as_column(1, moved(column)?)),
                    _ => None,
                })
            };
            pushdown.filters.iter().filter(is_fit).map(translate).collect()
        };
        let changed = match &self.changed_rows {
            Some(all) => all.within(base, times),
            None => {
                let filters = if base.has_lookups() {
                    Vec::new()
                } else {
                    translated(|key| key.joined_column)
                };
                let scope = Scope { times, filters: &filters, has_joined: false };
                ChangedRows::read(base, scope, snapshot)
            }
        };
        let is_unused = |&output: &usize| {
            own.output_like(&base.definition, output)
                .is_none_or(|own| pushdown.unused_outputs.contains(&own))
        };
        let unused: Vec<usize> = (0..base.definition.output_count()).filter(is_unused).collect();
        let pushdown =
            Pushdown { filters: &translated(|key| Some(key.output)), unused_outputs: &unused };
        let alone = Deltas::alone(base, self.rollup.is_level(), self.stale.stored.end);
        Deltas::of(base, &changed, pushdown, &alone, snapshot)
    }

    /// Returns the part of `times` that may have source rows which are not stored.
    pub fn unstored_within(&self, times: &RangeSet) -> RangeSet {
        let unstored = times.without(&self.stale.stored.clone().into());
        if unstored.is_empty() || !self.is_tail_cheap {
            return unstored;
        }
        unstored.intersection(&self.tail_to_read().times.union(&self.stale.closed))
    }

    /// Raises an error if DDL during the read may have made its result inconsistent. `plan` is what the read ran.
    pub fn confirm(&self, wanted: &RangeSet, plan: &ReadPlan, snapshot: &Snapshot) {
        if !self.lost.intersection(wanted).is_empty() {
            Error::Conflict(
                "the stored rows of the rollup have moved since this transaction began",
            )
            .raise();
        }
        let raw = self.stale.raw_within(wanted, self.tail_in(wanted)).union(&plan.from_source);
        let slice = self
            .rollup
            .definition
            .grid
            .cover_all(&self.stale.dirty_groups.time.union(&plan.groups_from_source));
        let from_source =
            raw.union(&self.stale.tail_bounds.times).union(&slice).intersection(wanted);
        // Our own DDL has removed rows that this cursor's snapshot saw. PostgreSQL refuses that for a plain query.
        if !self
            .changed_by_ddl(&|id| txn_changes::changed_by_ddl_since(id, snapshot))
            .intersection(&from_source)
            .is_empty()
        {
            Error::ChangedUnderCursor.raise();
        }
        let invisible_ddl: Vec<(RollupId, InvisibleDdl)> =
            self.bases().map(|id| (id, InvisibleDdl::by(id, snapshot))).collect();
        let of_kind = |kind: fn(&InvisibleDdl) -> &RangeSet| {
            self.changed_by_ddl(&|id| {
                invisible_ddl
                    .iter()
                    .filter(|(base, _)| *base == id)
                    .flat_map(|(_, invisible_ddl)| kind(invisible_ddl).iter())
                    .collect()
            })
        };
        if !of_kind(|invisible_ddl| &invisible_ddl.expired).intersection(&from_source).is_empty() {
            Error::Conflict("rows that the rollup needs have expired since this transaction began")
                .raise();
        }
        // Another transaction's DDL may appear to run before or after the read, but both branches must agree.
        let from_storage = wanted.within(self.stale.stored.clone()).without(&raw);
        let is_torn = |span: Span| {
            !from_source.within(span.clone()).is_empty() && !from_storage.within(span).is_empty()
        };
        if of_kind(|invisible_ddl| &invisible_ddl.changed).iter().any(is_torn) {
            Error::Conflict(
                "a table of the rollup was truncated, attached or rewritten while it was read",
            )
            .raise();
        }
    }

    /// Returns this rollup's base, and the bases of the rollups that it is stacked on.
    fn bases(&self) -> impl Iterator<Item = RollupId> {
        std::iter::successors(Some(self), |above| above.below.as_deref())
            .map(|pending| pending.base.id)
    }

    fn changed_by_ddl(&self, of_base: &dyn Fn(RollupId) -> RangeSet) -> RangeSet {
        if self.is_materialized_only {
            return RangeSet::default();
        }
        let below = self
            .below
            .as_ref()
            .map(|below| below.rollup.definition.grid.cover_all(&below.changed_by_ddl(of_base)));
        of_base(self.base.id)
            .union(&self.base.definition.grid.cover_all(&below.unwrap_or_default()))
    }
}
