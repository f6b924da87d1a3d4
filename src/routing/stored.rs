//! Reads partial rows for a routed query from one base or level, with the columns of the routed rollup.

use super::gather::Asked;
use super::{cast, template};
use crate::aggregates::Aggregate;
use crate::analyze::Definition;
use crate::catalog::Part;
use crate::code::as_owner;
use crate::columnstore::{self, SegmentScan};
use crate::exec::Pending;
use crate::pg::edit::Output;
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::snapshot::Snapshot;
use crate::rollup::Rollup;
use crate::storage::{Pushdown, chunks, groups};
use std::panic::UnwindSafe;
use strata_core::RANGES_PER_QUERY;
use strata_core::sql::Ident;
use strata_time::RangeSet;

pub struct Supplier<'a> {
    pub from: &'a Rollup,
    /// For each output of the routed rollup that is used, the supplier's.
    outputs: Vec<Option<usize>>,
    /// The outputs of the routed rollup's definition.
    wanted: &'a [Expr],
    target: &'a Definition,
    /// The filters on keys, and what is not used, in terms of the supplier's outputs.
    filters: Vec<Expr>,
    unused: Vec<usize>,
    regroups: bool,
}

impl<'a> Supplier<'a> {
    /// `output_of` gives the supplier's output for one of the routed rollup's.
    pub fn new(
        from: &'a Rollup,
        target: &'a Definition,
        wanted: &'a [Expr],
        asked: Asked<'_>,
        output_of: impl Fn(usize) -> Option<usize>,
    ) -> Self {
        let used = |output: usize| {
            (!asked.unused_outputs.contains(&output))
                .then(|| output_of(output).expect("the supplier has what is used"))
        };
        let outputs = Vec::from_iter((0..wanted.len()).map(used));
        let is_on_keys = |filter: &&Expr| {
            filter
                .columns()
                .all(|(_, number)| target.keys.iter().any(|key| key.output + 1 == number as usize))
        };
        let translated = |filter: &Expr| {
            filter.rewrite(|node| match node.node_kind() {
                NodeKind::Var { column, .. } => {
                    Some(node.as_column(1, outputs[column as usize - 1]? as i16 + 1))
                }
                _ => None,
            })
        };
        let filters = asked.filters.iter().filter(is_on_keys).map(translated).collect();
        let unused = (0..from.definition.output_count())
            .filter(|&output| !outputs.contains(&Some(output)))
            .collect();
        Self { from, outputs, wanted, target, filters, unused, regroups: asked.route.regroups }
    }

    fn pushdown(&self) -> Pushdown<'_> {
        Pushdown { filters: &self.filters, unused_outputs: &self.unused }
    }

    pub fn add_stored(&self, buckets: &RangeSet, rows: &Rows, snapshot: &Snapshot) {
        let (definition, table) = (&self.from.definition, groups::select_all(self.from));
        let column = &self.from.stored_columns()[definition.bucket_output];
        for buckets in buckets.intersection(&chunks::of(self.from)).groups(RANGES_PER_QUERY) {
            let text =
                format!("{table} WHERE {}", definition.bucket_type.condition(column, &buckets));
            self.add(|| Query::of(&text, None), None, rows, snapshot);
        }
        if !columnstore::spans(self.from, buckets, snapshot).is_empty() {
            self.add(|| SegmentScan::query(self.from, buckets), None, rows, snapshot);
        }
    }

    /// Adds the rows of pending buckets, as the supplier's view computes them.
    pub fn add_pending(
        &self,
        pending: &Pending,
        buckets: &RangeSet,
        rows: &Rows,
        snapshot: &Snapshot,
    ) {
        let computed = Rows::like(self.from.id.oid(Part::Definition));
        pending.confirm(
            buckets,
            &pending.compute(buckets, self.pushdown(), &computed, snapshot),
            snapshot,
        );
        self.add_rows(computed, rows, snapshot);
    }

    fn add_rows(&self, input: Rows, rows: &Rows, snapshot: &Snapshot) {
        if !input.is_empty() {
            let text = format!(
                "SELECT * FROM input AS given ({})",
                Ident::outputs(self.from.definition.output_count())
            );
            self.add(|| Query::of(&text, Some(&input)), Some(&input), rows, snapshot);
        }
        input.close();
    }

    /// `query` selects all the supplier's outputs.
    fn add(
        &self,
        query: impl FnOnce() -> Query + UnwindSafe,
        input: Option<&Rows>,
        rows: &Rows,
        snapshot: &Snapshot,
    ) {
        as_owner(self.from, &[], || {
            let query = query();
            let given = query.targets();
            self.filters.iter().for_each(|filter| {
                query.add_condition(filter.with_columns(|at| given[at].expr.copy()))
            });
            let output = |(at, &wanted): (usize, &Expr)| {
                let Some(column) = self.outputs[at].map(|own| given[own].expr) else {
                    return Output { expr: wanted.as_constant(None), is_key: false };
                };
                // A stacked rollup has a sum of counts as a `numeric`.
                let kind = wanted.type_oid();
                let column = cast(column, kind);
                match Aggregate::called_by(wanted).filter(|_| self.regroups) {
                    Some(aggregate) => Output {
                        expr: template(&aggregate.merger(kind).of("$1"), &[column])
                            .with_collations(),
                        is_key: false,
                    },
                    None => {
                        Output { expr: column, is_key: self.target.grouping().any(|key| key == at) }
                    }
                }
            };
            let outputs = Vec::from_iter(self.wanted.iter().enumerate().map(output));
            match self.regroups {
                true => query.aggregate(&outputs, None),
                false => query.set_outputs(outputs.iter().map(|output| output.expr)),
            }
            rows.append(query, input, snapshot);
        });
    }
}
