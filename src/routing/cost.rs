//! Estimates what a routed scan costs, and settles its `Route`. The query's result does not depend on these numbers.

use super::backlog::{Backlog, SOURCE_ROW};
use super::fit::Fit;
use super::profile::{self, Profile};
use super::reason::Reason;
use super::route::{Route, Size, Stack};
use super::{history, stacks, steps};
use crate::aggregates::Aggregate;
use crate::analyze::removal::Rule;
use crate::catalog::{Entry, RollupId};
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::planner::{Parameters, row_cost};
use crate::pg::statistics::distinct_values;
use crate::pg::zone::TimeZone;
use crate::pg::{plan, relation, snapshot};
use crate::rollup::Rollup;
use crate::scan::filters::BucketColumn;
use pgrx::pg_sys::INT4OID;
use strata_core::{LevelId, Marks, Probes, RANGES_PER_QUERY, RollupSpec, Stale, plan_routed};
use strata_states::Kind;
use strata_states::top_k::LEAST_CAPACITY;
use strata_time::{FIRST, LAST, RangeSet, Span, Tick};

/// What a routed scan costs before its first row, in the planner's units. A query that costs less is left to the table at once.
pub const STARTUP: f64 = 60.0;
/// What each further query of the scan costs to plan and start: that on a finer level, and that on the source.
const QUERY: f64 = 100.0;
/// Route only below this share of the table's rows, whatever the costs say.
const MOST_SHARE: f64 = 0.5;

/// Costs, in rows of the planner's: to read a page and a stored row, and to decode a compressed one.
const PAGE: f64 = 25.0;
const STORED_ROW: f64 = 1.5;
const COMPRESSED_ROW: f64 = 8.0;
/// To merge a stored row with others, and to keep a partial row for the query.
const REGROUPED_ROW: f64 = 2.0;
const PARTIAL_ROW: f64 = 4.0;
/// To merge a state of our own, and a value in one of `uniq_exact`, in memory or with a sort.
const OWN_STATE: f64 = 8.0;
const HASHED_VALUE: f64 = 0.6;
const SORTED_VALUE: f64 = 15.0;
/// To read a range of the source.
const RANGE: f64 = 300.0;

pub struct Estimate {
    pub route: Route,
    /// The times whose backlog matters.
    pub times: Span,
    pub is_backlog_heavy: bool,
    /// The length of the expired times that the query's range has only in parts of buckets.
    pub ragged: Tick,
    /// The rows that the routed query reads, and those that the plain one does.
    rows: f64,
    plain_rows: f64,
    /// The times that the query asks for, and that have no stored rows.
    unstored: RangeSet,
    reads_source: bool,
    /// The rollup that supplies most, which may be a stacked one.
    pub supplier: Rollup,
}

/// Probes for an estimate. They read the last committed state, with no snapshot and no locks.
struct AsCommitted;

impl Probes for AsCommitted {
    fn marks(&self, level: LevelId) -> Marks {
        Entry::of(RollupId::new(level), None).map(Entry::marks).unwrap_or_default()
    }

    fn moved(&self, _: LevelId) -> RangeSet {
        RangeSet::default()
    }

    fn occupied(&self, times: &RangeSet) -> RangeSet {
        times.clone()
    }
}

/// About what a routed query costs that reads so many stored rows.
pub fn rough_cost(stored_rows: f64) -> f64 {
    1.5 * STARTUP + stored_rows * (STORED_ROW + PARTIAL_ROW + SOURCE_ROW) * row_cost()
}

/// Requires the buckets of the query to be made of those of a rollup, near `time`.
pub fn require_nesting(steps: &[Expr], rollup: &Rollup, time: Tick) -> Result<(), Reason> {
    let definition = &rollup.definition;
    match steps
        .iter()
        .all(|&step| steps::nests(step, &definition.grid, definition.bucket_type, time))
    {
        true => Ok(()),
        false => Err(format!(
            "the query's buckets are not made of whole buckets of {}",
            definition.width.spelling()
        )
        .into()),
    }
}

impl Estimate {
    /// With a `horizon`, the rollup must supply the expired rows before it, whatever that costs.
    pub fn of(
        fit: &Fit,
        rollup: &Rollup,
        parameters: Parameters,
        horizon: Option<Tick>,
    ) -> Result<Self, Reason> {
        let (definition, entry, base) = (&rollup.definition, rollup.entry(), rollup.base());
        let watermark = entry.watermark.ok_or("it has stored nothing yet")?;
        let buckets = fit.steps().into_iter().filter(|step| !step.is_comparison);
        let buckets = Vec::from_iter(buckets.map(|step| parameters.estimate(step.expr)));
        require_nesting(&buckets, rollup, watermark)?;
        let conditions = Vec::from_iter(fit.restrictions.iter().map(|&it| parameters.estimate(it)));
        let column = definition
            .time_column
            .map(|number| BucketColumn { number, time_type: definition.time_type });
        let asked = column.map_or(RangeSet::everything(), |column| column.passing(&conditions));

        let times = asked
            .within(FIRST..watermark)
            .hull()
            .map_or(Span::default(), |hull| definition.grid.cover(hull));
        let backlog = snapshot::with_active(|snapshot| Backlog::of(&base, times.clone(), snapshot));
        let mut estimate = Self {
            route: Route {
                is_guarded: fit.is_guarded,
                has_own_groups: fit.has_own_groups(),
                takes_removals: takes_removals(fit),
                horizon,
                ..Route::default()
            },
            is_backlog_heavy: backlog.is_heavy(&base, times.clone()),
            times,
            ragged: 0,
            rows: 0.0,
            plain_rows: 0.0,
            unstored: asked.within(watermark..LAST),
            reads_source: false,
            supplier: rollup.clone(),
        };
        let (mut rest, mut supplied) = (asked.clone(), Vec::new());
        if let Some(horizon) = horizon {
            rest = rest.without(&estimate.plan_history(
                fit,
                rollup,
                &asked,
                horizon,
                &mut supplied,
            )?);
        }
        let mut descend = |top: &Rollup, rest: &RangeSet, excluded: &RangeSet| {
            let (spec, mut taken) = (top.spec(), RangeSet::default());
            let take = |level: &RollupSpec<TimeZone>, whole: RangeSet| {
                supplied.push((Rollup::get(RollupId::new(level.id)), whole.clone()));
                taken = taken.union(&whole);
                whole
            };
            plan_routed(
                &spec,
                &Stale::nothing(&spec, top.entry().marks()),
                rest,
                excluded,
                &AsCommitted,
                take,
            );
            rest.without(&taken)
        };
        let expired = RangeSet::from(FIRST..entry.horizon.unwrap_or(FIRST));
        for (stacked, stack) in useful_stacks(fit, rollup, &buckets, watermark) {
            rest = descend(
                &stacked,
                &rest,
                &backlog.changed().union(&expired).union(&(FIRST..stack.since).into()),
            );
            estimate.route.stacks.push(stack);
        }
        rest = descend(rollup, &rest, &backlog.changed())
            .within(definition.grid.finite().start..watermark);

        let mergeable = rest.intersection(&backlog.late).without(
            &base
                .definition
                .grid
                .cover_all(&rest.complement().union(&backlog.dirty).union(&expired)),
        );
        if let Some(cost) = backlog.merging_cost(&base, &mergeable, estimate.route.takes_removals) {
            estimate.route.size.other_cost += cost;
            rest = rest.without(&mergeable);
            supplied.push((base.clone(), mergeable));
        }
        supplied.retain(|(level, times)| Profile::of(level).stored.rows_in(times) > 0.0);
        // A level whose own buckets are of no use is left to its parent, unless they are only pending.
        let is_own =
            |(level, _): &(Rollup, RangeSet)| level.id == rollup.id || level.base_id() != base.id;
        if horizon.is_none() && !estimate.is_backlog_heavy && !supplied.iter().any(is_own) {
            return Err("the query's range has no whole bucket that it has stored".into());
        }
        Ok(estimate.with_costs(fit, rollup, &supplied, &rest))
    }

    /// Adds the levels that supply the expired rows, and returns their times.
    fn plan_history(
        &mut self,
        fit: &Fit,
        rollup: &Rollup,
        asked: &RangeSet,
        horizon: Tick,
        supplied: &mut Vec<(Rollup, RangeSet)>,
    ) -> Result<RangeSet, Reason> {
        let levels = history::levels(rollup, &fit.used);
        let first = levels
            .iter()
            .map(|&(_, first)| first)
            .min()
            .ok_or("it cannot be merged or is stacked, so it ignores late rows among those")?;
        let mut left = history::expired_times(rollup, asked, horizon);
        if !left.within(FIRST..first).is_empty() {
            return Err(match rollup.definition.has_time() {
                true => format!(
                    "it has them only from {} on",
                    rollup.definition.bucket_type.display(first)
                )
                .into(),
                false => "it was created after some of them had expired".into(),
            });
        }
        let mut taken = RangeSet::default();
        for (level, first) in levels {
            let grid = &level.definition.grid;
            let whole = grid
                .cover_all(&left)
                .within(first..LAST)
                .without(&grid.cover_all(&asked.complement()));
            (left, taken) = (left.without(&whole), taken.union(&whole));
            supplied.push((level, whole));
        }
        self.ragged = left.length();
        Ok(taken)
    }

    /// `rest` are the times below the watermark that the source supplies.
    fn with_costs(
        mut self,
        fit: &Fit,
        rollup: &Rollup,
        supplied: &[(Rollup, RangeSet)],
        rest: &RangeSet,
    ) -> Self {
        let levels = Vec::from_iter(rollup.and_finer().map(|level| Profile::of(&level)));
        let horizon = rollup.entry().horizon.unwrap_or(FIRST);
        // A level that has been cut knows less than another.
        let source_rows =
            |times: &RangeSet| levels.iter().map(|it| it.source_rows(times)).fold(0.0, f64::max);
        let is_key = |output: &usize| fit.offer().keys.contains(output);
        let groups = fit
            .used
            .iter()
            .copied()
            .filter(is_key)
            .map(|key| profile::distinct(rollup, key))
            .product::<f64>();
        let states = Vec::from_iter(
            fit.used.iter().filter(|it| !is_key(it)).map(|&output| fit.offer().outputs[output]),
        );
        let has_sets = states.iter().any(|&it| counted_values(fit, it).is_some());
        let (mut stored_rows, mut merged_rows, mut cost) = (0.0, 0.0, 0.0);
        for (level, times) in supplied {
            let profile = Profile::of(level);
            let (rows, compressed) =
                (profile.stored.rows_in(times), profile.compressed.rows_in(times));
            stored_rows += rows;
            merged_rows += rows.min(groups * profile.buckets(level, times));
            cost += (rows - compressed) * (STORED_ROW + PAGE / profile.rows_per_page.max(1.0))
                + compressed * COMPRESSED_ROW;
            cost += rows
                * states
                    .iter()
                    .map(|&state| state_cost(fit, state, profile.reduction))
                    .sum::<f64>();
            self.plain_rows += source_rows(times);
        }
        let has_spare_key =
            fit.used.iter().filter(|it| is_key(it)).count() < rollup.base().definition.keys.len();
        self.route.regroups =
            has_spare_key && !has_sets && stored_rows > 200.0 && merged_rows < stored_rows / 2.0;
        let partial_rows = if self.route.regroups { merged_rows } else { stored_rows };
        cost += partial_rows * PARTIAL_ROW
            + if self.route.regroups { stored_rows * REGROUPED_ROW } else { 0.0 };
        self.reads_source = !rest.is_empty();
        let raw_rows = source_rows(&rest.within(horizon..LAST));
        (self.rows, self.plain_rows) = (stored_rows + raw_rows, self.plain_rows + raw_rows);
        let raw_partial_rows = raw_rows * partial_rows / (self.plain_rows - raw_rows).max(1.0);
        self.route.size = Size {
            partial_rows: (partial_rows + raw_partial_rows).max(1.0),
            stored_cost: cost * row_cost(),
            other_cost: self.route.size.other_cost
                + STARTUP
                + QUERY
                    * (supplied.len().max(1) - 1 + rest.len().div_ceil(RANGES_PER_QUERY)) as f64
                + (raw_rows * SOURCE_ROW + rest.len() as f64 * RANGE) * row_cost(),
        };
        self.supplier = supplied
            .iter()
            .map(|(level, _)| level)
            .find(|it| it.base_id() != rollup.base_id())
            .unwrap_or(rollup)
            .clone();
        self
    }

    pub fn cost(&self) -> f64 {
        self.route.size.stored_cost + self.route.size.other_cost
    }

    /// Adds the rows past the watermark. Statistics know nothing of those, so a few are counted, and only many are left
    /// to the planner. With no index on the time, finding them is a scan of the table.
    pub fn add_tail(&mut self, rollup: &Rollup) {
        const MOST_COUNTED: usize = 1_000;
        let source = rollup.source_rows();
        let Some(column) =
            source.column.filter(|_| !self.unstored.is_empty() || !source.is_searchable())
        else {
            return;
        };
        let counted = relation::has_index_on(source.table, column)
            .then(|| source.count_up_to(MOST_COUNTED, &self.unstored));
        let (rows, cost) = match counted {
            Some(rows) if rows < MOST_COUNTED => (rows as f64, 0.0),
            _ => {
                let (rows, cost) =
                    source.rows_and_cost(&self.unstored.union(&(LAST - 1..LAST).into()), &[]);
                (rows.max(counted.unwrap_or(0) as f64), cost)
            }
        };
        let start = if rows > 0.0 && !self.reads_source { QUERY } else { 0.0 };
        self.route.size.other_cost += start + cost + rows * SOURCE_ROW * row_cost();
        (self.rows, self.plain_rows) = (self.rows + rows, self.plain_rows + rows);
    }

    pub fn require_saving(&self) -> Result<(), Reason> {
        Err(match self.is_backlog_heavy {
            _ if self.route.horizon.is_some() || self.rows < MOST_SHARE * self.plain_rows => {
                return Ok(());
            }
            true => "the table is cheaper until a refresh has stored its pending changes".into(),
            false => "the table is cheaper: the rollup would save too few rows".into(),
        })
    }
}

/// The stacked rollups that have far fewer rows than `rollup`, and whose buckets nest in the query's.
fn useful_stacks(
    fit: &Fit,
    rollup: &Rollup,
    buckets: &[Expr],
    watermark: Tick,
) -> Vec<(Rollup, Stack)> {
    const MOST: usize = 2;
    let rows = |rollup: &Rollup| Profile::of(rollup).stored.total();
    let mut all = if fit.has_own_groups() { Vec::new() } else { stacks::above(rollup, &fit.used) };
    all.retain(|(stacked, _)| {
        rows(stacked) < rows(rollup) / 2.0 && require_nesting(buckets, stacked, watermark).is_ok()
    });
    all.sort_by(|(one, _), (other, _)| rows(one).total_cmp(&rows(other)));
    all.dedup_by_key(|(stacked, _)| stacked.base_id());
    all.truncate(MOST);
    all
}

fn takes_removals(fit: &Fit) -> bool {
    let mut used = fit.used.iter().map(|&output| fit.offer().outputs[output]);
    used.all(|call| {
        Aggregate::called_by(call)
            .is_none_or(|aggregate| Rule::of(aggregate, call) != Rule::Recompute)
    })
}

/// For a state of `uniq_exact`, how many values its column has.
fn counted_values(fit: &Fit, state: Expr) -> Option<f64> {
    let NodeKind::Aggref { arguments, .. } = state.node_kind() else { return None };
    Aggregate::called_by(state).filter(|it| it.family.name == "uniq_exact")?;
    let column = arguments.first().and_then(|&it| fit.offer().item_of(it));
    Some(
        column
            .and_then(|(item, number)| distinct_values(item.relation, number))
            .unwrap_or(10_000.0),
    )
}

/// What merging one state costs, beyond what the planner expects of any aggregate.
fn state_cost(fit: &Fit, state: Expr, reduction: f64) -> f64 {
    const BYTES_PER_VALUE: f64 = 24.0;
    match counted_values(fit, state) {
        Some(values) if values * BYTES_PER_VALUE > plan::hash_memory() as f64 => {
            reduction.min(values) * SORTED_VALUE
        }
        Some(values) => OWN_STATE + reduction.min(values) * HASHED_VALUE,
        None => Aggregate::called_by(state)
            .and_then(|it| it.family.own_state())
            .map_or(0.0, |own| OWN_STATE + entries_cost(own.kind, state, reduction)),
    }
}

/// What merging costs for the entries of a state that has many.
fn entries_cost(kind: Kind, state: Expr, reduction: f64) -> f64 {
    const COUNT: f64 = 0.1;
    let NodeKind::Aggref { arguments, .. } = state.node_kind() else { return 0.0 };
    let last =
        arguments.last().filter(|it| it.type_oid() == INT4OID).and_then(|it| it.constant()?);
    let size = last.map_or(100.0, |it| f64::from(it.get::<i32>()));
    match kind {
        Kind::Histogram => size * COUNT,
        Kind::TopK => reduction.min((10.0 * size).max(LEAST_CAPACITY as f64)) * 2.0 * HASHED_VALUE,
        _ => 0.0,
    }
}
