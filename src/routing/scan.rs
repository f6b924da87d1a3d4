//! The foreign scan that replaces the source table in a routed query.
//!
//! It returns partial rows that add up to the source's rows in the query's range. A *step* is an expression of time in
//! the query, such as its own bucket or a comparison. A stored bucket is used only if every step is constant across it,
//! so that one time can stand for all its rows. Otherwise they come from a finer level, and at last from the source.
//! That is decided at execution, when the parameters and the time zone are known.
//!
//! The source is read as the query itself would read it: as the reader, under all its conditions,
//! and computing only what it uses. So a row on which the rollup fails cannot fail the query.

use super::{failing, rights, steps};
use crate::analyze::{bucket, marker};
use crate::catalog::log::InvisibleDdl;
use crate::catalog::{Entry, Part, RollupId};
use crate::exec::{PartialRows, Pending, Prober, source};
use crate::pg::columnar::{Batch, Test};
use crate::pg::datum::{Row, Value};
use crate::pg::edit::Output;
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::foreign::{Plan, QueryMemory, Request, Scanner};
use crate::pg::query::Query;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::zone::TimeZone;
use crate::pg::{Oid, memory, relation, role, transaction, trial};
use crate::rollup::Rollup;
use crate::scan::filters::{self, BucketColumn};
use crate::storage::Pushdown;
use serde::{Deserialize, Serialize};
use std::cell::LazyCell;
use std::collections::HashSet;
use strata_core::RANGES_PER_QUERY;
use strata_core::{RollupSpec, plan_routed};
use strata_time::steps::is_flat;
use strata_time::{NO_TIME, RangeSet, Tick};

#[derive(Serialize, Deserialize)]
struct Planned {
    unused_outputs: Vec<usize>,
    /// The templates are the steps, the filters and the conditions, in that order.
    step_count: usize,
    filter_count: usize,
}

/// What the query asks for, as expressions of the rollup's outputs.
#[derive(Clone, Copy)]
struct Asked<'a> {
    steps: &'a [Expr],
    /// The conditions that are safe to run as the rollup's owner.
    filters: &'a [Expr],
    conditions: &'a [Expr],
}

pub struct RoutedScan {
    rollup: Rollup,
    planned: Planned,
    templates: Vec<Expr>,
    /// The bound templates that `rows` were gathered with. They can change on a rescan, with an outer query's values.
    bound: Vec<Expr>,
    rows: Option<Rows>,
    /// For EXPLAIN ANALYZE: each level that supplied rows, and how many. `None` is the source.
    supplied: Vec<(Option<Rollup>, i64)>,
}

impl Scanner for RoutedScan {
    fn estimate(_: Oid, _: bool) -> f64 {
        5_000.0
    }

    fn plan(table: Oid, request: Request) -> Plan {
        let rollup = Rollup::of_part(table, Part::Live);
        let mut unused_outputs = request.unused_outputs(rollup.definition.output_count());
        unused_outputs.retain(|&output| output != rollup.definition.bucket_output);
        // Skip the first carried expression: it is the bucket column, there only to tie the condition to the table.
        let mut steps = request.carried.unwrap_or_default().split_off(1);
        steps.retain(|&step| filters::has_columns(step));
        let safe = filters::safe(&request.conditions);
        let planned = Planned { unused_outputs, step_count: steps.len(), filter_count: safe.len() };
        let (mut filters, mut values) = filters::templates(&[steps, safe].concat());
        let is_parameter = |node: Expr| matches!(node.node_kind(), NodeKind::Param(_));
        let steady = request.conditions.into_iter().filter(|condition| condition.is_steady());
        filters.extend(steady.map(|whole| filters::template(whole, is_parameter, &mut values)));
        Plan {
            private: bincode::serde::encode_to_vec(planned, bincode::config::standard())
                .expect("writing to memory cannot fail"),
            filters,
            values,
            locks: rollup.and_finer().map(|level| level.id.oid(Part::Storage)).collect(),
        }
    }

    fn begin(table: Oid, private: &[u8], templates: Vec<Expr>) -> Self {
        let (planned, _) = bincode::serde::decode_from_slice(private, bincode::config::standard())
            .expect("the planner wrote it");
        Self {
            rollup: Rollup::of_part(table, Part::Live),
            planned,
            templates,
            bound: Vec::new(),
            rows: None,
            supplied: Vec::new(),
        }
    }

    fn open(&mut self, values: &[Option<Value>], query: QueryMemory) -> Option<&Rows> {
        let bound: Vec<Expr> =
            self.templates.iter().map(|&template| filters::bind(template, values)).collect();
        if !bound.iter().zip(&self.bound).all(|(now, then)| now.same_as(*then)) {
            self.end();
        }
        if self.rows.is_none() {
            self.bound = bound.iter().map(|&expr| query.keep(expr)).collect();
        }
        let (steps, rest) = bound.split_at(self.planned.step_count);
        let (filters, conditions) = rest.split_at(self.planned.filter_count);
        let asked = Asked { steps, filters, conditions };
        while self.rows.is_none() {
            let rows = query.rows_like(self.rollup.id.oid(Part::Definition));
            match snapshot::with_active(|snapshot| self.gather(asked, &rows, snapshot)) {
                Some(supplied) => (self.rows, self.supplied) = (Some(rows), supplied),
                None => rows.close(),
            }
        }
        self.rows()
    }

    fn rows(&self) -> Option<&Rows> {
        self.rows.as_ref()
    }

    #[allow(unsafe_code)]
    unsafe fn next(&mut self) -> Option<Batch> {
        None
    }

    fn explain(&self) -> Vec<(&'static str, String)> {
        let name = |rollup: &Rollup| rollup.view_name();
        let part = |(level, rows): &(Option<Rollup>, i64)| {
            format!("{rows} from {}", level.as_ref().map_or("the table".into(), name))
        };
        let mut lines = vec![("Routed to Rollup", name(&self.rollup))];
        if !self.supplied.is_empty() {
            lines.push((
                "Partial Rows",
                self.supplied.iter().map(part).collect::<Vec<_>>().join(", "),
            ));
        }
        lines
    }

    fn end(&mut self) {
        self.rows.take().into_iter().for_each(Rows::close);
    }
}

impl RoutedScan {
    /// Collects the partial rows. Returns `None`, for a retry, if DDL on the source may have made them inconsistent.
    fn gather(
        &self,
        asked: Asked<'_>,
        rows: &Rows,
        snapshot: &Snapshot,
    ) -> Option<Vec<(Option<Rollup>, i64)>> {
        if rights::require_usable(&self.rollup).is_err() {
            self.add_source(&RangeSet::everything(), asked, rows, snapshot);
            return Some(vec![(None, rows.count())]);
        }
        let Asked { steps, filters, .. } = asked;
        let (definition, base) = (&self.rollup.definition, self.rollup.base());
        let is_on_keys = |filter: &Expr| {
            filter.columns().all(|(_, number)| number as usize != definition.bucket_output + 1)
        };
        let on_keys: Vec<Expr> = filters.iter().copied().filter(is_on_keys).collect();
        let pushdown = Pushdown { filters: &on_keys, unused_outputs: &self.planned.unused_outputs };
        let wanted = BucketColumn {
            number: definition.bucket_output as i16 + 1,
            time_type: definition.bucket_type,
        }
        .passing(filters);

        let invisible_ddl = || InvisibleDdl::by(base.id, snapshot);
        let (before, pending) = (invisible_ddl(), Pending::in_full(&base, snapshot));
        // Under SERIALIZABLE read only the source, since writers look for predicate locks there.
        let excluded = match transaction::is_serializable() {
            true => RangeSet::everything(),
            false => before.expired.clone(),
        };
        let tests = LazyCell::new(|| {
            (steps.iter().map(|&step| Test::new(step)).collect::<Vec<_>>(), steps::zones(steps))
        });
        let mut supplied = Vec::new();
        // A bucket is taken only if each step has one value in all of it.
        let take = |level: &RollupSpec<TimeZone>, whole: RangeSet| {
            let (level, count) = (Rollup::get(RollupId::new(level.id)), rows.count());
            let grid = &level.definition.grid;
            let partial = PartialRows::new(&self.rollup, pushdown).with_own_buckets();
            partial.add_stored(&level, &whole.clone().into(), snapshot);
            let times = |bucket: Tick| {
                grid.cut_below(bucket)..grid.cut_above(bucket + 1).min(pending.stale.stored.end)
            };
            let bucket_of =
                |row: &Row| definition.bucket_type.tick_or_null(row.word(definition.bucket_output));
            let (mut buckets, mut last) = (HashSet::new(), None);
            partial.rows.for_each(|row| {
                // A bucket's rows mostly come together, which saves hashing each.
                let bucket = bucket_of(row);
                if last.replace(bucket) != Some(bucket) {
                    buckets.insert(bucket);
                }
            });
            let uneven = uneven_buckets(buckets, |bucket| self.are_flat(&tests, times(bucket)));
            rows.extend(&partial.rows, |row| {
                uneven.is_empty() || !uneven.contains(&bucket_of(row))
            });
            partial.rows.close();
            let taken = whole.without(&uneven.into_iter().map(times).collect());
            supplied.push((Some(level), rows.count() - count));
            taken
        };
        let prober = Prober { base: &base, snapshot };
        let mut rest =
            plan_routed(&self.rollup.spec(), &pending.stale, &wanted, &excluded, &prober, take);
        if rest.contains(NO_TIME.start)
            && excluded.is_empty()
            && self.add_with_deltas(&pending, pushdown, rows, snapshot)
        {
            supplied.push((Some(self.rollup.clone()), rows.count()));
            rest = RangeSet::default();
        }

        let (count, tail) = (rows.count(), pending.unstored_within(&wanted));
        self.add_source(&rest.union(&tail), asked, rows, snapshot);
        supplied.push((None, rows.count() - count));
        let after = invisible_ddl();
        (after.changed == before.changed && after.expired == before.expired).then_some(supplied)
    }

    /// Adds all the groups of a rollup that has no time, as its view gives them. Otherwise any change would leave the whole query
    /// to the source. Returns false if the rollup has history, or fails on a row that the query may never use.
    fn add_with_deltas(
        &self,
        of_base: &Pending,
        pushdown: Pushdown<'_>,
        rows: &Rows,
        snapshot: &Snapshot,
    ) -> bool {
        let (rollup, buckets) = (&self.rollup, RangeSet::from(NO_TIME));
        let has_history =
            || Entry::of(rollup.id, Some(snapshot)).is_none_or(|entry| entry.horizon.is_some());
        if rollup.definition.has_time()
            || !trial::is_possible()
            || of_base.stale.late_within(&buckets).is_empty()
            || has_history()
        {
            return false;
        }
        let groups = rollup.no_rows();
        let compute = || {
            let pending = Pending::in_full(rollup, snapshot);
            pending.confirm(
                &buckets,
                &pending.compute(&buckets, pushdown, &groups, snapshot),
                snapshot,
            );
        };
        let is_done = trial::attempt(compute).is_ok();
        rows.extend(&groups, |_| is_done);
        groups.close();
        is_done
    }

    fn are_flat(
        &self,
        (tests, zones): &(Vec<Test>, Vec<TimeZone>),
        times: strata_time::Span,
    ) -> bool {
        let time_type = self.rollup.definition.bucket_type;
        tests.iter().all(|test| is_flat(&times, zones, |time| test.image(time_type.value(time))))
    }

    fn add_source(&self, times: &RangeSet, asked: Asked<'_>, rows: &Rows, snapshot: &Snapshot) {
        for times in times.groups(RANGES_PER_QUERY) {
            memory::scratch(|| {
                let query = role::run_as(role::SYSTEM, || self.source_query(&times, asked));
                // `with_identity` starts a security-restricted operation, so this query is not routed again.
                let append = || rows.append(query, None, snapshot);
                role::with_identity(role::current(), || {
                    role::with_settings(&[("jit", "off")], append)
                });
            });
        }
    }

    /// Builds the query on the source, grouped by the steps and the used keys, with each group's earliest time as its
    /// bucket. The routed query has already checked the privileges on the table, and that no policy applies.
    fn source_query(&self, times: &RangeSet, asked: Asked<'_>) -> Query {
        let (rollup, definition) = (&self.rollup, &self.rollup.definition);
        let own =
            Query::of_view(rollup.id.oid(Part::Definition)).expect("the foreign table is locked");
        let targets = own.targets();
        let time = bucket::find(&targets).time;
        let of_source = |output: usize| {
            if output == definition.bucket_output { time } else { targets[output].expr }
                .on_table_1()
        };
        let output = |output: usize| match of_source(output) {
            time if output == definition.bucket_output => {
                Output { expr: Expr::template("min($1)", &[time]), is_key: false }
            }
            unused if self.planned.unused_outputs.contains(&output) => {
                Output { expr: unused.as_constant(None), is_key: false }
            }
            expr => Output { expr, is_key: targets[output].is_key },
        };
        let step = |step: &Expr| Output { expr: step.with_columns(of_source), is_key: true };
        let outputs: Vec<Output> =
            (0..targets.len()).map(output).chain(asked.steps.iter().map(step)).collect();

        let mut filter = failing::in_safe_order(
            marker::split(own).1.into_iter().map(Expr::on_table_1).collect(),
            asked.conditions.iter().map(|condition| condition.with_columns(of_source)).collect(),
        );
        if *times != RangeSet::everything() {
            filter.insert(0, source::time_condition(rollup, own, times).on_table_1());
        }
        let table = relation::qualified_name(definition.source());
        let query = Query::of(&format!("SELECT FROM {table}"), None);
        query.waive_rights();
        query.set_where(&filter);
        // With no keys, or only constant ones, empty input would otherwise give one group.
        query.aggregate(&outputs, Some(Expr::template("count(*) > 0", &[])));
        query.hide_outputs_from(targets.len());
        query
    }
}

/// Returns the buckets in which some step has more than one value, or raises an error. The source
/// supplies those, and its rows may not have the time that fails.
fn uneven_buckets(buckets: HashSet<Tick>, is_flat: impl Fn(Tick) -> bool) -> HashSet<Tick> {
    let all_but = |is_flat: &dyn Fn(Tick) -> bool| {
        buckets.iter().copied().filter(|&it| !is_flat(it)).collect()
    };
    // Each trial costs a subtransaction, so try all buckets in one, and each separately only if that fails.
    trial::unless_refused(|| all_but(&is_flat)).unwrap_or_else(|| {
        all_but(&|bucket| trial::unless_refused(|| is_flat(bucket)) == Some(true))
    })
}
