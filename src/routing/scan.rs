//! The foreign scan that replaces the source in a routed query. `gather` finds its rows.

use super::gather::{Asked, RoutedRows, Supplied};
use super::route::Route;
use crate::catalog::{Part, RollupId};
use crate::pg::columnar::Batch;
use crate::pg::datum::Value;
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::foreign::{Plan, QueryMemory, Request, Scanner, Selectivity, Size};
use crate::pg::routine::Comparison;
use crate::pg::{Oid, private, relation, snapshot};
use crate::rollup::Rollup;
use crate::scan::filters;
use serde::{Deserialize, Serialize};
use std::cell::Cell;

/// The carried expressions are the bucket column, which ties the condition to the table, the route, and then the steps.
const ROUTE: usize = 1;

#[derive(Serialize, Deserialize)]
struct Planned {
    route: Route,
    unused_outputs: Vec<usize>,
    /// The templates are the steps, the filters and the conditions, in that order.
    step_count: usize,
    filter_count: usize,
}

pub struct RoutedScan {
    rollup: Rollup,
    planned: Planned,
    templates: Vec<Expr>,
    /// The bound templates that `rows` were gathered with. They can change on a rescan, with an outer query's values.
    bound: Vec<Expr>,
    rows: Option<Rows>,
    /// For EXPLAIN ANALYZE.
    supplied: Supplied,
}

fn stacked(route: &Route) -> impl Iterator<Item = Rollup> {
    route.stacks.iter().filter_map(|stack| Rollup::find(RollupId::new(stack.id)))
}

impl Scanner for RoutedScan {
    fn estimate(table: Oid, carried: Option<Vec<Expr>>, selectivity: Selectivity<'_>) -> Size {
        /// A row that is read through an index costs this many that are read in order.
        const INDEXED_ROW: f64 = 5.0;
        /// The route leaves out the millisecond that a query may take longer. A scan for each outer row must pay it.
        const RESCAN: f64 = 4.0;
        let rollup = Rollup::of_part(table, Part::Live);
        let size =
            private::decode::<Route>(&carried.expect("the scan is a routed one")[ROUTE].bytes())
                .size;
        // The route has taken the range of time into account.
        let is_on_keys = |it: Expr| {
            it.columns().all(|(_, column)| column as usize != rollup.definition.bucket_output + 1)
        };
        let has_index = |side: Expr| {
            let stored = |(_, column): (usize, i16)| rollup.stored_number(column as usize - 1);
            side.column()
                .is_some_and(|it| relation::has_index_on(rollup.id.oid(Part::Storage), stored(it)))
        };
        let is_indexed = |it: Expr| match it.node_kind() {
            NodeKind::OpExpr { operator, .. } | NodeKind::ScalarArrayOpExpr { operator, .. } => {
                is_on_keys(it)
                    && Comparison::of(operator).is_some()
                    && it.columns().count() == 1
                    && it.children().into_iter().any(has_index)
            }
            _ => false,
        };
        let has_parameter = Cell::new(false);
        let is_indexed = |it: Expr| {
            has_parameter
                .set(has_parameter.get() || it.nodes().into_iter().any(Expr::is_placeholder));
            is_indexed(it)
        };
        let read = (INDEXED_ROW * selectivity(&is_indexed, size.partial_rows)).min(1.0);
        let start = size.other_cost * if has_parameter.get() { RESCAN } else { 1.0 };
        Size {
            rows: size.partial_rows,
            selectivity: selectivity(&is_on_keys, size.partial_rows),
            startup_cost: start + size.stored_cost * read,
            ordered_by: None,
        }
    }

    fn plan(table: Oid, request: Request) -> Plan {
        let rollup = Rollup::of_part(table, Part::Live);
        let mut unused_outputs = request.unused_outputs(rollup.definition.output_count());
        unused_outputs.retain(|&output| output != rollup.definition.bucket_output);
        let mut carried = request.carried.expect("the scan is a routed one");
        let mut steps = carried.split_off(ROUTE + 1);
        steps.retain(|&step| filters::has_columns(step));
        let (route, safe) =
            (private::decode::<Route>(&carried[ROUTE].bytes()), filters::safe(&request.conditions));
        let read = stacked(&route).chain([rollup]).flat_map(|it| it.and_finer());
        let locks = read
            .flat_map(|level| [Part::Storage, Part::Live].map(|part| level.id.oid(part)))
            .collect();
        let planned =
            Planned { unused_outputs, step_count: steps.len(), filter_count: safe.len(), route };
        let (mut filters, mut values) = filters::templates(&[steps, safe].concat());
        let is_parameter = |node: Expr| matches!(node.node_kind(), NodeKind::Param(_));
        let steady = request
            .conditions
            .into_iter()
            .filter(|condition| condition.is_steady() && !planned.route.is_guarded);
        filters.extend(steady.map(|whole| filters::template(whole, is_parameter, &mut values)));
        Plan { private: private::encode(&planned), filters, values, locks }
    }

    fn begin(table: Oid, private: &[u8], templates: Vec<Expr>) -> Self {
        let (rollup, planned) = (Rollup::of_part(table, Part::Live), private::decode(private));
        Self { rollup, planned, templates, bound: Vec::new(), rows: None, supplied: Vec::new() }
    }

    fn open(&mut self, values: &[Option<Value>], memory: QueryMemory) -> Option<&Rows> {
        let bound =
            Vec::from_iter(self.templates.iter().map(|&template| filters::bind(template, values)));
        if !bound.iter().zip(&self.bound).all(|(now, then)| now.same_as(*then)) {
            self.end();
        }
        if self.rows.is_none() {
            self.bound = bound.iter().map(|&expr| memory.keep(expr)).collect();
        }
        let Planned { route, unused_outputs, step_count, filter_count } = &self.planned;
        let (steps, rest) = bound.split_at(*step_count);
        let (filters, conditions) = rest.split_at(*filter_count);
        let asked = Asked {
            route,
            steps,
            filters,
            conditions: if route.is_guarded { filters } else { conditions },
            unused_outputs,
        };
        while self.rows.is_none() {
            if let Some((rows, supplied)) = snapshot::with_active(|snapshot| {
                RoutedRows::run(&self.rollup, asked, memory, snapshot)
            }) {
                (self.rows, self.supplied) = (Some(rows), supplied);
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
        let part = |(level, rows): &(Option<Rollup>, i64)| {
            format!("{rows} from {}", level.as_ref().map_or("the table".into(), Rollup::view_name))
        };
        let first = stacked(&self.planned.route).next().unwrap_or_else(|| self.rollup.clone());
        let mut lines = vec![("Routed to Rollup", first.view_name())];
        if !self.supplied.is_empty() {
            lines.push(("Partial Rows", Vec::from_iter(self.supplied.iter().map(part)).join(", ")));
        }
        lines
    }

    fn end(&mut self) {
        self.rows.take().into_iter().for_each(Rows::close);
    }
}
