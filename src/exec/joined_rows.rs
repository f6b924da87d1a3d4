//! Queries over *joined rows*, which have the used columns of each table in FROM.
//!
//! A rollup's query is run on changes in two steps. If it has several tables, `Join` finds the joined rows that were added
//! and removed. Once those that cancel are gone, `Aggregation` runs the query's expressions on the rest.

use super::{outer_joins, source};
use crate::analyze::joins::{self, mentions};

use crate::analyze::{Definition, Table, marker};
use crate::catalog::Part;
use crate::code::as_owner;
use crate::pg::edit::Output;
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::{Query, Target};
use crate::pg::row_counts::RowCounts;
use crate::pg::snapshot::Snapshot;
use crate::pg::{role, routine};
use crate::rollup::Rollup;
use std::panic::{RefUnwindSafe, UnwindSafe};
use strata_core::sql::{Ident, list};
use strata_time::RangeSet;

/// Returns a Var of `query`, which is the definition's, for each column of a joined row.
pub fn columns(definition: &Definition, query: Query) -> Vec<Expr> {
    let mut columns = vec![None; definition.joined_layouts().len()];
    for node in query.expressions().into_iter().flat_map(Expr::nodes) {
        if let NodeKind::Var { table, column } = node.node_kind() {
            columns[definition.joined_column((table, column))] = Some(node);
        }
    }
    columns.into_iter().map(|column| column.expect("a used column is in the query")).collect()
}

/// What a table in FROM has gained and lost.
pub struct Change {
    pub position: usize,
    /// Joined rows, with NULL for the other tables, each followed by its count. Their name is their own.
    pub rows: Rows,
    /// Whether they stand for the NULLs of an outer join, as `outer_joins::changed_matches` returns them.
    pub is_of_matches: bool,
}

impl Change {
    /// Leaves out the rows that the query's conditions on their table reject. If none is left, that halves the terms.
    pub fn of(base: &Rollup, position: usize, counts: &RowCounts, snapshot: &Snapshot) -> Self {
        let (definition, mut rows) = (&base.definition, counts.to_rows(|_| 1));
        let filters =
            joins::own_filters(base.query(Part::Definition), definition.tables[position].index);
        if !filters.is_empty() {
            let all = std::mem::replace(&mut rows, counts.no_rows());
            as_owner(base, &[], || {
                let query = Query::of("SELECT * FROM input", Some(&all));
                query.set_where(&Vec::from_iter(
                    filters.iter().map(|&it| over_rows(definition, it)),
                ));
                rows.append(query, Some(&all), snapshot);
            });
            all.close();
        }
        Self { position, rows: rows.renamed(&format!("changes_{position}")), is_of_matches: false }
    }
}

/// Rewrites an expression of the definition's query as one of joined rows in table 1.
pub fn over_rows(definition: &Definition, expr: Expr) -> Expr {
    expr.rewrite(|node| match node.node_kind() {
        NodeKind::Var { table, column } => {
            Some(node.as_column(1, definition.joined_column((table, column)) as i16 + 1))
        }
        _ => None,
    })
}

/// Two changes with more pairs of rows than this are never joined by a nested loop.
const MOST_PAIRS: i64 = 1_000_000;

pub const NO_LOOPS: &[(&str, &str)] = &[("enable_nestloop", "off"), ("jit", "off")];

/// With the default, which is for a cold spinning disk, the planner would rather scan a table than look up a hundredth of it.
pub const CHEAP_PROBES: &[(&str, &str)] = &[("random_page_cost", "1.1")];

/// Changes have no statistics, so the planner expects each filter on one to keep a row in 200. Of this form it expects half in all.
pub fn hide_filters(query: Query, index: usize) {
    query.rewrite_conditions(|condition| {
        let is_filter = |part: &Expr| mentions(*part, index) == (true, false);
        let (filters, mut parts): (Vec<Expr>, Vec<Expr>) =
            condition.expr.conjuncts().into_iter().partition(is_filter);
        parts.extend(Expr::all(&filters).map(|all| Expr::template("coalesce($1, false)", &[all])));
        Expr::all(&parts)
    });
}

/// The values of a change of at most this many rows are spelled out for the planner.
const MOST_SPELLED: i64 = 16;

/// Adds to each equality with a column of a small change that the other side is one of the change's values. The
/// planner then uses their frequencies, and does not scan a table for a rare value among a few common ones.
fn spell_out(query: Query, index: usize, table: &Table, rows: &Rows) {
    let implied = |part: Expr| {
        let column = (mentions(part, index) == (true, true))
            .then(|| joins::equated_column(part, index))??;
        let (own, other): (Vec<Expr>, Vec<Expr>) =
            part.children().into_iter().partition(|&it| mentions(it, index).0);
        let (own, other) = (
            own[0],
            *other
                .first()
                .filter(|it| it.column().is_some() && it.type_oid() == own[0].type_oid())?,
        );
        let place = table.offset + table.column_numbers().iter().position(|&it| it == column)?;
        let mut arguments = vec![other];
        rows.for_each(|row| {
            arguments.push(own.rewrite(|node| {
                matches!(node.node_kind(), NodeKind::Var { .. })
                    .then(|| node.as_constant(row.field(place).map(|it| it.copy())))
            }));
        });
        let text =
            format!("$1 = ANY (ARRAY[{}])", list((2..=arguments.len()).map(|at| format!("${at}"))));
        routine::is_builtin(own.type_oid())
            .then(|| role::with_fixed_path(|| Expr::template(&text, &arguments)).with_collations())
    };
    query.rewrite_conditions(|condition| {
        let parts = condition.expr.conjuncts();
        Expr::all(&Vec::from_iter(
            parts.iter().copied().chain(parts.iter().copied().filter_map(implied)),
        ))
    });
}

/// The FROM and WHERE clauses of a base, which select its joined rows at some times.
pub struct Join<'a> {
    base: &'a Rollup,
    query: Query,
}

impl<'a> Join<'a> {
    pub fn of(base: &'a Rollup, times: &RangeSet) -> Self {
        let stored = base.query(Part::Definition);
        // A table in an EXISTS condition has no columns in the result.
        let from = stored.from();
        let shown = |column: Expr| match from.iter().any(|item| mentions(column, item.index).0) {
            true => column,
            false => column.as_constant(None),
        };
        let outputs = columns(&base.definition, stored).into_iter().map(shown);
        let outputs: Vec<Output> = outputs.map(|expr| Output { expr, is_key: false }).collect();
        let query = role::run_as(role::SYSTEM, || {
            let mut filter = marker::split(stored).1;

            filter.push(source::time_condition(base, stored, times));
            stored.regrouped(&outputs, &filter, &[])
        });
        Self { base, query }
    }

    pub fn estimate(&self) -> f64 {
        role::run_as(self.base.owner, || self.query.copy().estimate())
    }

    /// Appends at most `limit` rows, with some tables replaced by their changes. Each is followed by the product of its counts and `sign`.
    pub fn append(
        &self,
        changes: &[&Change],
        sign: i64,
        limit: i64,
        out: &Rows,
        snapshot: &Snapshot,
    ) {
        let (base, stored) = (self.base, self.query);
        as_owner(base, &[], || {
            let (query, tables) = (stored.copy(), stored.relations());
            let (existences, mut replaced) = (query.existences(), Vec::new());
            let mut counts = vec![Expr::template(&format!("'{sign}'::bigint"), &[])];
            for change in changes {
                let (table, index) =
                    (&base.definition.tables[change.position], tables[change.position].index);
                let columns =
                    table.joined_columns().chain([base.definition.joined_layouts().len()]);
                let text = format!(
                    "SELECT {} FROM {}",
                    list(columns.map(Ident::output)),
                    change.rows.name()
                );
                let (stand_in, columns) =
                    (Query::of(&text, Some(&change.rows)), table.column_numbers());
                match existences.iter().find(|it| it.table.index == index) {
                    Some(existence) => {
                        counts.push(outer_joins::join_matches(query, existence, stand_in, &columns))
                    }
                    None => {
                        counts.extend(query.replace_table(index, stand_in, &columns));
                        replaced.push((index, change.is_of_matches));
                    }
                }
            }
            outer_joins::show_nulls(
                query,
                &Vec::from_iter(replaced.iter().filter(|it| it.1).map(|it| it.0)),
            );
            replaced.iter().for_each(|&(index, _)| hide_filters(query, index));
            if let [only] = changes
                && !only.is_of_matches
                && only.rows.count() <= MOST_SPELLED
            {
                spell_out(
                    query,
                    tables[only.position].index,
                    &base.definition.tables[only.position],
                    &only.rows,
                );
            }
            // This turns an outer join to a change into an inner one.
            counts[1..]
                .iter()
                .for_each(|&count| query.add_condition(Expr::template("$1 IS NOT NULL", &[count])));
            let product =
                counts.into_iter().reduce(|all, one| Expr::template("$1 * $2", &[all, one]));
            query.set_outputs(query.targets().into_iter().map(|target| target.expr).chain(product));
            query.set_limit(limit);
            let inputs = Vec::from_iter(changes.iter().map(|change| &change.rows));
            let mut sizes = Vec::from_iter(inputs.iter().map(|rows| rows.count()));
            sizes.sort_unstable();
            let is_quadratic = matches!(sizes[..], [.., second, first] if first * second > MOST_PAIRS)
                && role::with_settings(CHEAP_PROBES, || query.copy().rescans_input());
            let settings: &[_] = if is_quadratic { NO_LOOPS } else { CHEAP_PROBES };
            role::with_settings(settings, || out.append_from(query, &inputs, snapshot));
        });
    }
}

/// A rollup's definition, with its FROM clause replaced by joined rows.
pub struct Aggregation<'a> {
    rollup: &'a Rollup,
    pub targets: Vec<Target>,
    pub filter: Vec<Expr>,
    pub having: Option<Expr>,
}

impl<'a> Aggregation<'a> {
    pub fn of(rollup: &'a Rollup) -> Self {
        let query = rollup.query(Part::Definition);
        let over_rows = |expr: Expr| over_rows(&rollup.definition, expr);
        let targets =
            query.targets().into_iter().map(|it| Target { expr: over_rows(it.expr), ..it });
        // `Join` has applied WHERE already.
        let filter = marker::split(query)
            .1
            .into_iter()
            .filter(|_| !rollup.has_lookups())
            .map(over_rows)
            .collect();
        Self { rollup, targets: targets.collect(), filter, having: query.having().map(over_rows) }
    }

    /// The columns of a joined row that decide its group, and its input to `outputs`.
    pub fn columns_for(&self, outputs: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let outputs = self.rollup.definition.grouping().chain(outputs);
        let exprs =
            outputs.map(|output| self.targets[output].expr).chain(self.filter.iter().copied());
        let mut columns: Vec<usize> =
            exprs.flat_map(Expr::columns).map(|(_, column)| column as usize - 1).collect();
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// Aggregates `input` by group, ignoring HAVING. `output` gives each output that is no key, from its position and
    /// the definition's expression. `None` is NULL.
    pub fn append(
        &self,
        input: Rows,
        output: impl Fn(usize, Expr) -> Option<Expr> + RefUnwindSafe,
        out: &Rows,
        snapshot: &Snapshot,
    ) {
        let outputs = || {
            let made = self.targets.iter().enumerate().map(|(at, &Target { expr, is_key, .. })| {
                match is_key {
                    true => Output { expr, is_key },
                    false => Output {
                        expr: output(at, expr).unwrap_or_else(|| expr.as_constant(None)),
                        is_key,
                    },
                }
            });
            made.collect()
        };
        if !input.is_empty() {
            self.run(&input, outputs, None, out, snapshot);
        }
        input.close();
    }

    /// Appends the row that a query with no GROUP BY gives for no input.
    pub fn append_empty(&self, out: &Rows, snapshot: &Snapshot) {
        let input = RowCounts::new(self.rollup.definition.joined_layouts()).no_rows();
        let outputs =
            || self.targets.iter().map(|it| Output { expr: it.expr, is_key: false }).collect();
        self.run(&input, outputs, self.having, out, snapshot);
        input.close();
    }

    fn run(
        &self,
        input: &Rows,
        outputs: impl FnOnce() -> Vec<Output> + UnwindSafe,
        having: Option<Expr>,
        out: &Rows,
        snapshot: &Snapshot,
    ) {
        as_owner(self.rollup, &[], || {
            let query = Query::of("SELECT FROM input", Some(input));
            query.set_where(&Vec::from_iter(self.filter.iter().map(|condition| condition.copy())));
            query.aggregate(&outputs(), having.map(Expr::copy));
            out.append(query, Some(input), snapshot);
        });
    }
}
