//! Gathers the partial rows of a routed scan, which add up to the source's rows in the query's range.
//!
//! A stored bucket is used only if every step is constant across it, so that one time can stand for all its rows.
//! Otherwise they come from a finer level, and at last from the source. That is decided as the query runs, when the
//! parameters and the time zone are known.

use super::backlog::Backlog;
use super::route::{Route, Stack};
use super::stored::Supplier;
use super::{history, rights, source, stacks, steps};
use crate::catalog::log::InvisibleDdl;
use crate::catalog::{Entry, Part, RollupId};
use crate::exec::{Pending, Prober};
use crate::pg::columnar::Test;
use crate::pg::datum::Row;
use crate::pg::executor::Rows;
use crate::pg::expr::Expr;
use crate::pg::foreign::QueryMemory;
use crate::pg::snapshot::Snapshot;
use crate::pg::zone::TimeZone;
use crate::pg::{relation, transaction, trial};
use crate::rollup::{Rollup, security};
use crate::scan::filters::BucketColumn;
use std::cell::OnceCell;
use std::collections::HashSet;
use strata_core::{RollupSpec, plan_routed};
use strata_time::steps::{is_flat, test_points};
use strata_time::{FIRST, LAST, NULL, RangeSet, Span, Tick};

/// What the query asks for, as expressions of the rollup's outputs.
#[derive(Clone, Copy)]
pub struct Asked<'a> {
    pub route: &'a Route,
    pub steps: &'a [Expr],
    /// The conditions that are safe to run as the rollup's owner, and those that the source is read under.
    pub filters: &'a [Expr],
    pub conditions: &'a [Expr],
    pub unused_outputs: &'a [usize],
}

/// Each rollup that has supplied rows, and how many. `None` is the source.
pub type Supplied = Vec<(Option<Rollup>, i64)>;

struct Tests {
    steps: Vec<Test>,
    zones: Vec<TimeZone>,
    shifts: Vec<Tick>,
}

pub struct RoutedRows<'a> {
    rollup: &'a Rollup,
    /// The outputs of its definition.
    outputs: &'a [Expr],
    asked: Asked<'a>,
    memory: QueryMemory,
    snapshot: &'a Snapshot,
    tests: OnceCell<Tests>,
    rows: Option<Rows>,
    supplied: Supplied,
}

impl RoutedRows<'_> {
    /// Returns `None`, for a retry, if DDL on the source may have made the rows inconsistent.
    pub fn run(
        rollup: &Rollup,
        asked: Asked<'_>,
        memory: QueryMemory,
        snapshot: &Snapshot,
    ) -> Option<(Rows, Supplied)> {
        let outputs = Vec::from_iter(
            rollup.query(Part::Definition).targets().into_iter().map(|target| target.expr),
        );
        let mut found = RoutedRows {
            rollup,
            outputs: &outputs,
            asked,
            memory,
            snapshot,
            tests: OnceCell::new(),
            rows: None,
            supplied: Vec::new(),
        };
        let ddl = || {
            Vec::from_iter(
                rollup
                    .and_below()
                    .map(|it| InvisibleDdl::by(it.base_id(), snapshot))
                    .map(|it| (it.changed, it.expired)),
            )
        };
        let before = ddl();
        let expired = before.iter().flat_map(|(_, expired)| expired.iter()).collect();
        let rest = match rights::require_usable(rollup) {
            Ok(()) => found.add_from_rollups(&expired),
            Err(reason) if asked.route.horizon.is_some() => history::refuse(
                format!(
                    "rollup \"{}\" cannot supply expired rows: {}",
                    rollup.view_name(),
                    reason.text
                ),
                "Run the query again.".into(),
            ),
            Err(_) => RangeSet::everything(),
        };
        let (rows, supplied) = found.with_source(&rest);
        if ddl() != before {
            rows.close();
            return None;
        }
        Some((rows, supplied))
    }

    /// Returns the times that are left for the source. Those of `expired` have left it since the snapshot.
    fn add_from_rollups(&mut self, expired: &RangeSet) -> RangeSet {
        let (rollup, route, base) = (self.rollup, self.asked.route, self.rollup.base());
        let definition = &rollup.definition;
        let bucket = BucketColumn {
            number: definition.bucket_output as i16 + 1,
            time_type: definition.bucket_type,
        };
        let mut wanted = bucket.passing(self.asked.filters);
        if let Some(horizon) = route.horizon {
            wanted = wanted.without(
                &self.add_history(&wanted, horizon.max(rollup.entry().horizon.unwrap_or(FIRST))),
            );
        }
        // Under SERIALIZABLE read only the source, since writers look for predicate locks there.
        let Some(hull) = wanted.hull().filter(|_| !transaction::is_serializable()) else {
            return wanted;
        };
        let pending = Pending::in_full_at(
            &base,
            definition.grid.cover(hull.start..hull.end.min(LAST)),
            self.snapshot,
        );
        for stack in &route.stacks {
            wanted = wanted.without(&self.add_stack(stack, &wanted, expired));
        }
        let excluded = expired.union(&self.unlike_source(&pending));
        let taken = self.add_levels(rollup, None, &pending, &wanted, &excluded);
        let stored = RangeSet::from(pending.stale.stored.clone());
        let mut rest = wanted.intersection(&stored).without(&taken);
        rest = rest.without(&self.add_late(&pending, &rest.without(&excluded)));
        // What the rollup below has stored, and a stacked one has not, is no part of its tail.
        rest.union(&if base.below().is_some() {
            wanted.without(&stored)
        } else {
            pending.unstored_within(&wanted)
        })
    }

    /// For a stacked rollup, the times at which its storage may differ from what the view below it shows.
    fn unlike_source(&self, pending: &Pending) -> RangeSet {
        let Some(below) = pending.rollup.below() else { return RangeSet::default() };
        let cuts = below.and_below().flat_map(|it| {
            [it.entry().cut, Entry::of(it.id, Some(self.snapshot)).and_then(|it| it.cut)]
        });
        let cut_off = RangeSet::from(FIRST..cuts.flatten().max().unwrap_or(FIRST));
        pending.stale.buckets.union(&pending.stale.tail_bounds.buckets).union(&cut_off)
    }

    /// Adds the stored buckets of `top` and its finer levels that lie within `wanted`, and returns their times.
    fn add_levels(
        &mut self,
        top: &Rollup,
        stack: Option<&Stack>,
        pending: &Pending,
        wanted: &RangeSet,
        excluded: &RangeSet,
    ) -> RangeSet {
        let (prober, mut taken) =
            (Prober { base: &pending.base, snapshot: self.snapshot }, RangeSet::default());
        let take = |level: &RollupSpec<TimeZone>, whole: RangeSet| {
            let level = Rollup::get(RollupId::new(level.id));
            let stack = stack.map(|stack| {
                stacks::in_level(top, stack, &level)
                    .expect("a level has the columns of those made from it")
            });
            let rows = self.no_rows();
            self.supplier(&level, stack.as_ref()).add_stored(&whole, &rows, self.snapshot);
            let even = self.keep_even(&level, rows, whole, pending.stale.stored.end);
            taken = taken.union(&even);
            even
        };
        plan_routed(&top.spec(), &pending.stale, wanted, excluded, &prober, take);
        taken
    }

    fn add_stack(&mut self, stack: &Stack, wanted: &RangeSet, expired: &RangeSet) -> RangeSet {
        let Some(top) = Rollup::find(RollupId::new(stack.id)) else { return RangeSet::default() };
        let below = Vec::from_iter(top.and_below().skip(1));
        let entries = Vec::from_iter(
            below
                .iter()
                .flat_map(|it| [Some(it.entry()), Entry::of(it.id, Some(self.snapshot))])
                .flatten(),
        );
        let is_usable = |it: &Rollup| rights::require_usable(it).is_ok();
        if entries.iter().any(|entry| entry.materialized_only)
            || !is_usable(&top)
            || !below.iter().all(is_usable)
        {
            return RangeSet::default();
        }
        let pending = Pending::in_full(&top.base(), self.snapshot);
        let old = entries
            .iter()
            .filter_map(|entry| entry.horizon)
            .chain([stack.since])
            .max()
            .unwrap_or(FIRST);
        let excluded = self.unlike_source(&pending).union(expired).union(&(FIRST..old).into());
        self.add_levels(&top, Some(stack), &pending, wanted, &excluded)
    }

    /// Adds the base's buckets within `times` that have only late rows pending, if merging those is cheaper than the
    /// source. Returns their times, or none if that fails on a row that the query may never use.
    fn add_late(&mut self, pending: &Pending, times: &RangeSet) -> RangeSet {
        let (base, late) = (&pending.base, pending.stale.late_within(times));
        let marks =
            [Some(base.entry()), Entry::of(base.id, Some(self.snapshot))].into_iter().flatten();
        let first = marks.filter_map(|entry| entry.horizon.max(entry.cut)).max().unwrap_or(FIRST);
        let buckets =
            late.without(&base.definition.grid.cover_all(&late.within(first..NULL).complement()));
        let Some(hull) = buckets.hull().filter(|_| !transaction::is_parallel()) else {
            return RangeSet::default();
        };
        if Backlog::of(base, hull, self.snapshot)
            .merging_cost(base, &buckets, self.asked.route.takes_removals)
            .is_none()
        {
            return RangeSet::default();
        }
        let rows = self.no_rows();
        let compute =
            || self.supplier(base, None).add_pending(pending, &buckets, &rows, self.snapshot);
        match trial::attempt(compute) {
            Ok(()) => self.keep_even(base, rows, buckets, NULL),
            Err(_) => {
                rows.close();
                RangeSet::default()
            }
        }
    }

    /// Adds the buckets that count expired rows, as the views of the levels show them, and returns their times.
    fn add_history(&mut self, wanted: &RangeSet, horizon: Tick) -> RangeSet {
        let (rollup, mut taken) = (self.rollup, RangeSet::default());
        let used = Vec::from_iter(
            (0..self.outputs.len()).filter(|it| !self.asked.unused_outputs.contains(it)),
        );
        let (mut left, mut finest) = (history::expired_times(rollup, wanted, horizon), None);
        for (level, first) in history::levels(rollup, &used) {
            let buckets =
                level.definition.grid.cover_all(&left.within(first..NULL)).without(&taken);
            let Some(hull) = buckets.hull() else { continue };
            let (pending, rows, supplier) = (
                Pending::in_full_at(&level, hull, self.snapshot),
                self.no_rows(),
                self.supplier(&level, None),
            );
            let changed = pending.within(&buckets);
            supplier.add_stored(&buckets.without(&changed), &rows, self.snapshot);
            security::redact_errors(&level, || {
                if !changed.is_empty() {
                    supplier.add_pending(&pending, &changed, &rows, self.snapshot);
                }
            });
            pending.confirm(&buckets.without(&changed), &Default::default(), self.snapshot);
            taken = taken.union(&self.keep_even(&level, rows, buckets, NULL));
            (left, finest) = (left.without(&taken), Some(level));
        }
        let Some(lacking) = left.iter().next() else { return taken };
        let level = finest.unwrap_or_else(|| rollup.clone());
        let Span { start, end } = level.definition.grid.cover(lacking.start..lacking.start + 1);
        let [start, end] = [start, end].map(|time| level.definition.bucket_type.display(time));
        let table = relation::name(rollup.definition.source());
        history::refuse(
            format!("the query needs a part of the bucket from {start} to {end}, whose rows have expired from \"{table}\" and which \"{}\" has only as a whole", level.view_name()),
            "Start and end its range and its buckets where the rollup's do, with >= and <, or turn strata.route_history off.".into(),
        )
    }

    fn supplier<'b>(&'b self, from: &'b Rollup, stack: Option<&Stack>) -> Supplier<'b> {
        let target = &self.rollup.definition;
        let output_of = |output: usize| {
            stack.map_or_else(
                || from.definition.output_like(target, output),
                |stack| stack.outputs[output],
            )
        };
        Supplier::new(from, target, self.outputs, self.asked, output_of)
    }

    fn no_rows(&self) -> Rows {
        self.memory.rows_like(self.rollup.id.oid(Part::Definition))
    }

    fn tests(&self) -> &Tests {
        self.tests.get_or_init(|| {
            let (zones, shifts) = steps::zones_and_shifts(self.asked.steps);
            Tests {
                steps: self.asked.steps.iter().map(|&step| Test::new(step)).collect(),
                zones,
                shifts,
            }
        })
    }

    /// Keeps the `rows` of those of a level's `buckets` in which each step has one value, and returns the times of those.
    /// The rows stand for no time from `end` on.
    fn keep_even(&mut self, level: &Rollup, rows: Rows, buckets: RangeSet, end: Tick) -> RangeSet {
        let (definition, grid) = (&self.rollup.definition, &level.definition.grid);
        let times = |bucket: Tick| grid.cut_below(bucket)..grid.cut_above(bucket + 1).min(end);
        let bucket_of =
            |row: &Row| definition.bucket_type.tick_or_null(row.word(definition.bucket_output));
        let (mut found, mut last) = (HashSet::new(), None);
        if !self.asked.steps.is_empty() {
            rows.for_each(|row| {
                // A bucket's rows mostly come together, which saves hashing each.
                let bucket = bucket_of(row);
                if last.replace(bucket) != Some(bucket) {
                    found.insert(bucket);
                }
            });
        }
        let uneven = self.uneven(found, &times);
        let count = self.rows.as_ref().map_or(0, Rows::count);
        if self.rows.is_none() && uneven.is_empty() {
            self.rows = Some(rows);
        } else {
            let all = self.rows.take().unwrap_or_else(|| self.no_rows());
            all.extend(&rows, |row| uneven.is_empty() || !uneven.contains(&bucket_of(row)));
            rows.close();
            self.rows = Some(all);
        }
        self.supplied
            .push((Some(level.clone()), self.rows.as_ref().map_or(0, Rows::count) - count));
        buckets.without(&uneven.into_iter().map(times).collect())
    }

    /// Returns the buckets in which some step has more than one value, or raises an error. The source
    /// supplies those, and its rows may not have the time that fails.
    fn uneven(&self, buckets: HashSet<Tick>, times: &dyn Fn(Tick) -> Span) -> HashSet<Tick> {
        let Some((&first, &last)) = buckets.iter().min().zip(buckets.iter().max()) else {
            return buckets;
        };
        let (Tests { steps, zones, shifts }, time_type) =
            (self.tests(), self.rollup.definition.bucket_type);
        let is_flat_at = |test: &Test, points: &[Tick]| {
            is_flat(points, |time| test.image(time_type.value(time)))
        };
        // The ends of the query's range mostly lie outside all the buckets.
        let everywhere = test_points(&(times(first).start..times(last).end), zones, &[]);
        let is_settled = |at: usize| {
            source::is_plain_comparison(self.asked.steps[at]) && is_flat_at(&steps[at], &everywhere)
        };
        let tests =
            Vec::from_iter((0..steps.len()).filter(|&at| !is_settled(at)).map(|at| &steps[at]));
        let is_even = |bucket: Tick| {
            let points = test_points(&times(bucket), zones, shifts);
            tests.iter().all(|test| is_flat_at(test, &points))
        };
        let all_but = |is_even: &dyn Fn(Tick) -> bool| {
            buckets.iter().copied().filter(|&it| !tests.is_empty() && !is_even(it)).collect()
        };
        // Each trial costs a subtransaction, so try all buckets in one, and each separately only if that fails.
        trial::unless_refused(|| all_but(&is_even)).unwrap_or_else(|| {
            all_but(&|bucket| trial::unless_refused(|| is_even(bucket)) == Some(true))
        })
    }

    fn with_source(mut self, times: &RangeSet) -> (Rows, Supplied) {
        let rows = self.rows.take().unwrap_or_else(|| self.no_rows());
        let (count, time_type) = (rows.count(), self.rollup.definition.bucket_type);
        if !times.is_empty() {
            let Span { start, end } = steps::ordinary_times(time_type);
            let tests = &self.tests().steps;
            let evaluate = || {
                tests.iter().for_each(|test| {
                    drop([start, end].map(|time| test.image(time_type.value(time))))
                })
            };
            let steps_hold = tests.is_empty() || trial::unless_refused(evaluate).is_some();
            source::add(self.rollup, times, self.asked, steps_hold, &rows, self.snapshot);
        }
        self.supplied.push((None, rows.count() - count));
        (rows, self.supplied)
    }
}
