//! Aggregates the changed rows into partial rows that add and subtract, and finds the groups for which that is not enough.

use super::changed_rows::ChangedRows;
use super::dirty_groups::GroupCollector;
use super::joined_rows::Aggregation;
use super::probes::Prober;
use crate::analyze::merging::Column;
use crate::analyze::removal::{Rule, Side, Total};
use crate::analyze::spelling::has_one_spelling;
use crate::columnstore;
use crate::pg::datum::Value;
use crate::pg::edit::as_portable_text;
use crate::pg::executor::Rows;
use crate::pg::expr::Expr;
use crate::pg::role;
use crate::pg::row_counts::RowCounts;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::rollup::Rollup;
use crate::storage::{Pushdown, chunks, group_table, groups};
use pgrx::pg_sys::{FLOAT4OID, FLOAT8OID};
use std::panic::RefUnwindSafe;
use strata_core::sql::{Ident, Predicate, list};
use strata_core::{Dirty, Probes, RANGES_PER_QUERY};
use strata_time::{FIRST, RangeSet, Tick};

/// Partial rows of a base. Their row count tells their `Side`: it is negative for those that subtract, and
/// NULL for those that only say which rows are gone.
pub struct Deltas {
    rows: Rows,
    pub has_removed: bool,
    /// What has to be computed from the source. It includes `ChangedRows::dirty`.
    pub dirty: Dirty,
}

/// The states that the caller needs, each with its output.
type States = Vec<(usize, Rule)>;

impl Deltas {
    /// `pushdown` is in terms of the base's outputs, and filters only its keys. In the buckets `alone`, the deltas are merged with
    /// nothing but the base's stored rows: no level's, and no rows past the watermark. There a group that loses all its rows is just gone.
    pub fn of(
        base: &Rollup,
        changed: &ChangedRows,
        pushdown: Pushdown<'_>,
        alone: &RangeSet,
        snapshot: &Snapshot,
    ) -> Self {
        let has_removed = changed.rows.has_removed();
        let mut deltas = Self { rows: base.no_rows(), has_removed, dirty: changed.dirty.clone() };
        if changed.rows.is_empty() {
            return deltas;
        }
        let mut query = Aggregation::of(base);
        let filters =
            pushdown.filters.iter().map(|it| it.with_columns(|at| query.targets[at].expr));
        query.filter = [query.filter.clone(), filters.collect()].concat();
        let dirty = match base.definition.merging.as_ref().filter(|_| !base.definition.has_series) {
            None => all_groups(base, &query, &changed.rows, snapshot),
            Some(merging) => {
                let state = |(output, column): (usize, &Column)| match column {
                    Column::State(aggregate, _) => {
                        Some((output, Rule::of(*aggregate, query.targets[output].expr)))
                    }
                    _ => None,
                };
                let mut states: States =
                    merging.columns.iter().enumerate().filter_map(state).collect();
                states.retain(|&(at, _)| {
                    at == base.definition.row_count_output
                        || merging.is_needed(at, pushdown.unused_outputs)
                });
                deltas.aggregate(base, &query, &states, &changed.rows, snapshot);
                deltas.doubtful_groups(base, &query, &states, alone, snapshot)
            }
        };
        deltas.dirty = deltas.dirty.union(&dirty);
        deltas
    }

    fn aggregate(
        &self,
        base: &Rollup,
        query: &Aggregation<'_>,
        states: &States,
        rows: &RowCounts,
        snapshot: &Snapshot,
    ) {
        let append =
            |rows: &RowCounts,
             sign: i64,
             output: &(dyn Fn(usize, Expr) -> Option<Expr> + RefUnwindSafe)| {
                query.append(rows.to_rows(|count| sign * count), output, &self.rows, snapshot)
            };
        let rule =
            |output: usize| states.iter().find(|&&(at, _)| at == output).map(|&(_, rule)| rule);
        if !self.has_removed {
            return append(rows, 1, &|at, call| rule(at).map(|_| call));
        }
        let subtracts = |output: usize| rule(output).is_some_and(Rule::subtracts);
        append(rows, 1, &|at, call| subtracts(at).then_some(call));
        append(rows, -1, &|at, call| {
            rule(at).filter(|it| it.subtracts()).map(|it| it.negated(call))
        });
        let is_float = |output: usize| rule(output) == Some(Rule::Sum(Total::Float));
        if states.iter().any(|&(at, _)| is_float(at)) {
            append(rows, -1, &|at, call| is_float(at).then(|| Rule::magnitude(call)));
        }

        // For each other state, an old and a new row cancel if they have the same input for it.
        let mut classes: Vec<(Vec<usize>, Vec<usize>)> = Vec::new();
        if has_spellings(query) {
            append(&rows.on_columns(&query.columns_for([])), -1, &|_, _| None);
        }
        for &(output, _) in states.iter().filter(|(_, rule)| !rule.subtracts()) {
            let columns = query.columns_for([output]);
            match classes.iter_mut().find(|(known, _)| *known == columns) {
                Some((_, outputs)) => outputs.push(output),
                None => classes.push((columns, vec![output])),
            }
        }
        for (columns, outputs) in classes {
            let rows = rows.on_columns(&columns);
            append(&rows, -1, &|at, call| outputs.contains(&at).then_some(call));
            append(&rows, 1, &|at, call| match at == base.definition.row_count_output {
                true => Some(call.as_constant(Some(Value::of(0_i64)))),
                false => outputs.contains(&at).then_some(call),
            });
        }
    }

    /// Returns the groups in which a removed row cannot be subtracted, or may be the one that a state shows.
    fn doubtful_groups(
        &self,
        base: &Rollup,
        query: &Aggregation<'_>,
        states: &States,
        alone: &RangeSet,
        snapshot: &Snapshot,
    ) -> Dirty {
        let (definition, grid) = (&base.definition, &base.definition.grid);
        let Some(merging) = definition.merging.as_ref().filter(|_| self.has_removed) else {
            return Dirty::default();
        };
        let count = Ident::output(definition.row_count_output);
        let side = Side {
            stored: "is_stored".into(),
            added: format!("{count} > 0 AND NOT is_stored"),
            removed: format!("{count} < 0"),
            gone: format!("({count} IS NULL)"),
        };
        let doubt = |&(output, rule): &(usize, Rule)| match merging.columns[output] {
            Column::State(aggregate, kind) => {
                rule.doubt(&Ident::output(output), &aggregate.merger(kind), &side)
            }
            _ => None,
        };
        let mut doubts: Vec<String> = states.iter().filter_map(doubt).collect();
        if has_spellings(query) {
            // A gone row with no state says that a spelling of the keys has lost a row.
            let any_state =
                states.iter().map(|&(output, _)| format!("{} IS NOT NULL", Ident::output(output)));
            doubts.push(format!("bool_or(NOT {})", Predicate::any(any_state)));
        }
        if doubts.is_empty() {
            return Dirty::default();
        }
        // The test needs the stored rows, in the base's own table.
        let mut buckets: RangeSet = chunks::buckets_of(base, &self.rows)
            .into_iter()
            .map(|at| grid.cover(at..at + 1))
            .collect();
        let prober = Prober { base, snapshot };
        let cut_off = RangeSet::from(prober.marks(base.id.number()).cut_off(grid));
        let elsewhere = cut_off
            .union(&prober.moved(base.id.number()))
            .union(&columnstore::spans(base, &buckets, snapshot));
        let whole = buckets.intersection(&grid.cover_all(&elsewhere));
        buckets = buckets.intersection(&chunks::of(base));
        buckets.coarsen(RANGES_PER_QUERY);

        let mut table = groups::group_table(base, &buckets, None);
        table.input_filter = Predicate::from_sql(format!(
            "({} < 0)",
            group_table::fresh(definition.row_count_output)
        ));
        let key = |output: usize| match definition.grouping().any(|key| key == output) {
            true => Ident::output(output).to_string(),
            false => "NULL".into(),
        };
        let text = format!(
            "SELECT {} FROM (SELECT *, false FROM input UNION ALL SELECT *, true FROM ({}) AS stored) AS partial ({}, is_stored)
             GROUP BY {} HAVING (NOT {} OR sum({count}) > 0) AND {}",
            list((0..definition.output_count()).map(key)),
            table.stored_for_input(),
            Ident::outputs(definition.output_count()),
            list(definition.grouping().map(Ident::output)),
            definition.bucket_type.condition(&Ident::output(definition.bucket_output), alone), Predicate::any(doubts),
        );
        let mut found = GroupCollector::of_outputs(base);
        let statement = sql(&text).by(base.owner).at(snapshot).with_rows("input", &self.rows);
        role::with_settings(&[group_table::BY_INDEX, &[("jit", "off")]].concat(), || {
            as_portable_text(|| statement.rows_as_of_snapshot(|row| found.add(row)))
        });
        found.finish().union(&whole.into())
    }

    /// Returns the buckets in which deltas are merged with only the base's stored rows, as `of` takes them.
    pub fn alone(base: &Rollup, has_levels: bool, watermark: Tick) -> RangeSet {
        if has_levels {
            RangeSet::default()
        } else {
            (FIRST..base.definition.grid.cut_below(watermark)).into()
        }
    }

    /// Returns the rows to merge, in the base's buckets at `times`.
    pub fn rows_at(&self, base: &Rollup, times: &RangeSet) -> Rows {
        let (definition, rows) = (&base.definition, base.no_rows());
        let buckets = definition.grid.cover_all(times);
        rows.extend(&self.rows, |row| {
            let bucket = definition.bucket_type.tick_or_null(row.word(definition.bucket_output));
            row.word(definition.row_count_output).is_some() && buckets.contains(bucket)
        });
        rows
    }

    pub fn close(self) {
        self.rows.close();
    }
}

/// Whether a group can show a value of a key that only some of its rows have. For a float that is only the sign of zero.
fn has_spellings(query: &Aggregation<'_>) -> bool {
    let is_float = |key: Expr| [FLOAT4OID, FLOAT8OID].contains(&key.type_oid());
    query.targets.iter().any(|it| it.is_key && !has_one_spelling(it.expr) && !is_float(it.expr))
}

/// Returns the groups of all the rows, for a base that has no states, or whose states cannot take a row inside their span.
fn all_groups(
    base: &Rollup,
    query: &Aggregation<'_>,
    rows: &RowCounts,
    snapshot: &Snapshot,
) -> Dirty {
    let (groups, mut found) = (base.no_rows(), GroupCollector::of_outputs(base));
    query.append(rows.to_rows(|_| 1), |_, _| None, &groups, snapshot);
    as_portable_text(|| groups.for_each(|row| found.add(row)));
    groups.close();
    found.finish()
}
