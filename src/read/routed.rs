//! The scan that stands for the source in a routed query.
//!
//! It gives partial rows that add up to the source's rows in the query's range. Each has, as its
//! bucket, a time at which every *step* of the query, such as its own bucket or a comparison, is as
//! for all the rows that it stands for. That is decided here, when the parameters and the time zone
//! are known: a bucket in which a step changes comes from a finer level, and at last from the source.

use super::Pending;
use super::filters::{self, BucketColumn};
use crate::catalog::log::Unseen;
use crate::catalog::{Entry, Part, Rollup};
use crate::definition::bucket;
use crate::merge::relinked::Groups;
use crate::merge::{Gathering, Narrowing, as_owner, pieces, source};
use crate::pg::columnar::{Batch, Test};
use crate::pg::datum::Value;
use crate::pg::edit::Output;
use crate::pg::executor::Rows;
use crate::pg::expr::Expr;
use crate::pg::foreign::{Plan, QueryMemory, Request, Scanner};
use crate::pg::query::Query;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::zone::TimeZone;
use crate::pg::{Oid, relation, transaction};
use crate::route::steps;
use serde::{Deserialize, Serialize};
use std::cell::LazyCell;
use std::collections::HashMap;
use strata_time::steps::is_flat;
use strata_time::{NULL, RangeSet, Tick};

#[derive(Serialize, Deserialize)]
struct Planned {
    unused_outputs: Vec<usize>,
    /// The templates start with this many steps, and go on with filters.
    step_count: usize,
}

pub struct RoutedScan {
    rollup: Rollup,
    planned: Planned,
    templates: Vec<Expr>,
    /// What `rows` were gathered with. The planner may have passed an outer query's condition down.
    bound: Vec<Expr>,
    rows: Option<Rows>,
    /// For EXPLAIN ANALYZE: each level that gave rows, and how many. `None` is the source.
    supplied: Vec<(Option<Rollup>, i64)>,
}

/// From the coarsest to the base.
pub fn and_finer(rollup: &Rollup) -> impl Iterator<Item = Rollup> {
    std::iter::successors(Some(rollup.clone()), Rollup::parent)
}

impl Scanner for RoutedScan {
    fn estimate(_: Oid, _: bool) -> f64 {
        5_000.0
    }

    fn plan(table: Oid, request: Request) -> Plan {
        let rollup = Rollup::of_part(table, Part::Live);
        let mut unused_outputs = request.unused_outputs(rollup.definition.output_count());
        unused_outputs.retain(|&output| output != rollup.definition.bucket_output);
        // The first is the bucket itself, which ties the condition to the table.
        let mut steps = request.carried.unwrap_or_default().split_off(1);
        steps.retain(|&step| filters::has_columns(step));
        let planned = Planned { unused_outputs, step_count: steps.len() };
        let (filters, values) =
            filters::templates(&[steps, filters::safe(&request.conditions)].concat());
        Plan {
            private: bincode::serde::encode_to_vec(planned, bincode::config::standard())
                .expect("writing to memory cannot fail"),
            filters,
            values,
            locks: and_finer(&rollup).map(|level| level.id.oid(Part::Storage)).collect(),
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
        let (steps, filters) = bound.split_at(self.planned.step_count);
        while self.rows.is_none() {
            let rows = query.rows_like(self.rollup.id.oid(Part::Definition));
            match snapshot::with_active(|snapshot| self.gather(steps, filters, &rows, snapshot)) {
                Some(supplied) => (self.rows, self.supplied) = (Some(rows), supplied),
                None => rows.close(),
            }
        }
        self.rows()
    }

    fn rows(&self) -> Option<&Rows> {
        self.rows.as_ref()
    }

    fn next(&mut self) -> Option<Batch> {
        None
    }

    fn explain(&self) -> Vec<(&'static str, String)> {
        let name = |rollup: &Rollup| relation::name(rollup.entry().view);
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
    /// `None` if DDL on the source came in between, so that the rows are of no one state of it.
    fn gather(
        &self,
        steps: &[Expr],
        filters: &[Expr],
        rows: &Rows,
        snapshot: &Snapshot,
    ) -> Option<Vec<(Option<Rollup>, i64)>> {
        let (definition, base) = (&self.rollup.definition, self.rollup.base());
        let is_on_keys = |filter: &Expr| {
            filter.columns().all(|(_, number)| number as usize != definition.bucket_output + 1)
        };
        let on_keys: Vec<Expr> = filters.iter().copied().filter(is_on_keys).collect();
        let narrowing =
            Narrowing { filters: &on_keys, unused_outputs: &self.planned.unused_outputs };
        let wanted = BucketColumn {
            number: definition.bucket_output as i16 + 1,
            time_type: definition.bucket_type,
        }
        .passing(filters);

        let unseen = || Unseen::by(base.id, snapshot);
        let (before, pending) = (unseen(), Pending::in_full(&base, snapshot));
        let mut stale = pending.changed_times.union(&before.expired);
        // Only a read of the table itself takes the predicate locks that writers look for.
        if transaction::is_serializable() {
            stale = RangeSet::everything();
        }
        let tests = LazyCell::new(|| {
            (steps.iter().map(|&step| Test::new(step)).collect::<Vec<_>>(), steps::zones(steps))
        });
        let (mut rest, mut supplied) = (wanted.within(pending.stored.clone()), Vec::new());
        for level in and_finer(&self.rollup) {
            let (grid, stored) = (
                &level.definition.grid,
                Entry::stored(Entry::of(level.id, Some(snapshot)), &level.definition.grid),
            );
            let unwanted = rest.complement().without(&(pending.stored.end..NULL).into());
            let whole = rest
                .within(stored)
                .without(&grid.cover_all(&unwanted.union(&stale)))
                .without(&pieces::unfit(&level, snapshot));
            if whole.is_empty() {
                continue;
            }
            let (gathering, mut verdicts) = (
                Gathering::new(&self.rollup, narrowing).with_own_buckets(),
                HashMap::<Tick, bool>::new(),
            );
            gathering.add_stored(&level, &whole, Groups::All, snapshot);
            let times = |bucket: Tick| {
                grid.cut_below(bucket)..grid.cut_above(bucket + 1).min(pending.stored.end)
            };
            let count = rows.count();
            rows.extend(&gathering.rows, |row| {
                let bucket = definition
                    .bucket_type
                    .tick_or_null(row.value(definition.bucket_output).map(Value::word));
                *verdicts.entry(bucket).or_insert_with(|| self.are_flat(&tests, times(bucket)))
            });
            gathering.rows.close();
            let uneven: RangeSet = verdicts
                .into_iter()
                .filter(|&(_, is_flat)| !is_flat)
                .map(|(bucket, _)| times(bucket))
                .collect();
            rest = rest.without(&whole.without(&uneven));
            supplied.push((Some(level), rows.count() - count));
        }

        let (count, tail) = (rows.count(), pending.unstored_within(&wanted));
        self.add_source(&rest.union(&tail), steps, narrowing, rows, snapshot);
        supplied.push((None, rows.count() - count));
        let after = unseen();
        (after.changed == before.changed && after.expired == before.expired).then_some(supplied)
    }

    fn are_flat(
        &self,
        (tests, zones): &(Vec<Test>, Vec<TimeZone>),
        times: strata_time::Span,
    ) -> bool {
        let time_type = self.rollup.definition.bucket_type;
        tests.iter().all(|test| is_flat(&times, zones, |time| test.image(time_type.value(time))))
    }

    /// Grouped by the steps too, with the earliest time of each group as its bucket.
    fn add_source(
        &self,
        times: &RangeSet,
        steps: &[Expr],
        narrowing: Narrowing<'_>,
        rows: &Rows,
        snapshot: &Snapshot,
    ) {
        let (rollup, bucket_output) = (&self.rollup, self.rollup.definition.bucket_output);
        for times in times.groups(crate::merge::RANGES_PER_QUERY) {
            as_owner(rollup, &[], || {
                let query = Query::of_view(rollup.id.oid(Part::Definition))
                    .expect("the foreign table is locked");
                let targets = query.targets();
                let time = bucket::find(&targets).time;
                let mut outputs: Vec<Output> = targets
                    .iter()
                    .map(|target| Output { expr: target.expr, is_key: target.is_key })
                    .collect();
                let own_bucket = std::mem::replace(
                    &mut outputs[bucket_output],
                    Output { expr: Expr::template("min($1)", &[time]), is_key: false },
                );
                outputs.push(own_bucket);
                outputs.extend(
                    steps.iter().map(|step| Output {
                        expr: step.with_columns(|_| time.copy()),
                        is_key: true,
                    }),
                );
                let mut filter = crate::definition::marker::split(query).1;
                filter.push(source::time_condition(rollup, query, &times));
                filter.extend(
                    narrowing
                        .filters
                        .iter()
                        .map(|filter| filter.with_columns(|output| targets[output].expr.copy())),
                );

                let query = query.regrouped(&outputs, &filter, &[]);
                query.hide_outputs_from(targets.len());
                narrowing
                    .unused_outputs
                    .iter()
                    .filter(|&&output| !targets[output].is_key)
                    .for_each(|&output| query.blank_output(output));
                rows.append(query, None, snapshot);
            });
        }
    }
}
