//! Partial rows of one rollup, collected and then merged by group.

use super::relinked::Groups;
use super::{Narrowing, RANGES_PER_QUERY, as_owner, positional_name, positional_names, source};
use crate::catalog::{Part, Rollup};
use crate::definition::merging::Column;
use crate::pg::executor::Rows;
use crate::pg::expr::{Expr, Shape};
use crate::pg::query::Query;
use crate::pg::snapshot::Snapshot;
use crate::refresh::{chunks, storage};
use strata_time::RangeSet;

/// Pieces come from the target itself or from a rollup that it is a level of.
pub struct Gathering<'a> {
    target: &'a Rollup,
    narrowing: Narrowing<'a>,
    /// They have keys and states. If the target is not mergeable, no two are of one group.
    pub rows: Rows,
}

impl<'a> Gathering<'a> {
    pub fn new(target: &'a Rollup, narrowing: Narrowing<'a>) -> Self {
        Self { target, narrowing, rows: Rows::like(target.id.oid(Part::Definition)) }
    }

    pub fn add_stored(
        &self,
        from: &Rollup,
        buckets: &RangeSet,
        groups: Groups<'_>,
        snapshot: &Snapshot,
    ) {
        let definition = &from.definition;
        let chunks = if buckets.is_empty() { RangeSet::default() } else { chunks::of(from) };
        for buckets in buckets.intersection(&chunks).groups(RANGES_PER_QUERY) {
            let text = format!(
                "SELECT * FROM {} AS stored ({}) WHERE {} AND {}",
                from.id.qualified(Part::Storage),
                positional_names(definition.output_count()),
                definition
                    .bucket_type
                    .condition(&positional_name(definition.bucket_output), &buckets),
                groups.condition(definition, positional_name),
            );
            self.add(from, None, snapshot, || Query::of(&text, None));
        }
    }

    pub fn add_source(
        &self,
        base: &Rollup,
        times: &RangeSet,
        groups: Groups<'_>,
        snapshot: &Snapshot,
    ) {
        for times in times.groups(RANGES_PER_QUERY) {
            self.add(base, None, snapshot, || source::definition_over(base, &times, groups).0);
        }
    }

    pub fn add_late(
        &self,
        base: &Rollup,
        times: &RangeSet,
        groups: Groups<'_>,
        snapshot: &Snapshot,
    ) {
        let table = base.definition.source_table();
        let columns: Vec<i16> = table.used_columns.iter().map(|&(number, _)| number).collect();
        for times in times.groups(RANGES_PER_QUERY) {
            let text = format!(
                "SELECT {} FROM {} WHERE {}",
                positional_names(columns.len()),
                base.id.qualified(Part::Late),
                crate::time::TimeType::BigInt.condition("tick", &times),
            );
            self.add(base, None, snapshot, || {
                let (outer, inner) = source::definition_over(base, &RangeSet::everything(), groups);
                inner.replace_table(table.index, Query::of(&text, None), &columns);
                outer
            });
        }
    }

    /// Those of `rows` that lie in `buckets`.
    pub fn add_rows(&self, from: &Rollup, rows: &Rows, buckets: &RangeSet, snapshot: &Snapshot) {
        let definition = &from.definition;
        let text = format!(
            "SELECT * FROM input AS given ({}) WHERE {}",
            positional_names(definition.output_count()),
            definition.bucket_type.condition(&positional_name(definition.bucket_output), buckets),
        );
        if !rows.is_empty() {
            self.add(from, Some(rows), snapshot, || Query::of(&text, Some(rows)));
        }
    }

    /// `query` selects all the columns of `from`.
    fn add(
        &self,
        from: &Rollup,
        input: Option<&Rows>,
        snapshot: &Snapshot,
        query: impl FnOnce() -> Query,
    ) {
        let (definition, unused) = (&self.target.definition, self.narrowing.unused_outputs);
        as_owner(self.target, &[], || {
            let query = query();
            let given = query.targets();
            let column = |output: usize| {
                let found = from
                    .definition
                    .output_like(definition, output)
                    .and_then(|output| given.get(output));
                found.unwrap_or_else(|| crate::error::Error::InternalsAltered.raise()).expr.copy()
            };
            let over_columns = |expr: Expr, column: &dyn Fn(usize) -> Expr| {
                expr.rewrite(|node| match node.shape() {
                    Shape::Column { column: number, .. } => Some(column(number as usize - 1)),
                    _ => None,
                })
            };
            let is_key = |(_, number): (usize, i16)| {
                definition.keys.iter().any(|key| key.output + 1 == number as usize)
            };
            for &filter in
                self.narrowing.filters.iter().filter(|filter| filter.columns().all(is_key))
            {
                query.add_condition(over_columns(filter, &column));
            }
            query.set_outputs((0..definition.output_count()).map(
                |output| match &definition.merging {
                    Some(merging)
                        if output == definition.bucket_output && from.id != self.target.id =>
                    {
                        over_columns(merging.bucket.load(), &|_| column(output))
                    }
                    Some(merging) if merging.is_needed(output, unused) => column(output),
                    None if !unused.contains(&output) => column(output),
                    _ => column(output).as_constant(None),
                },
            ));
            self.rows.append(query, input, snapshot);
        });
    }

    /// Appends one row for each group.
    pub fn merge_into(self, merged: &Rows, snapshot: &Snapshot) {
        self.merge("", &[], merged, snapshot);
    }

    /// As `merge_into`, with the stored row of each group, and rarely of another group too.
    pub fn merge_with_stored_into(self, merged: &Rows, snapshot: &Snapshot) {
        let more = (!self.rows.is_empty())
            .then(|| format!("UNION ALL {}", storage::same_groups(self.target, &self.rows)));
        self.merge(&more.unwrap_or_default(), storage::BY_INDEX, merged, snapshot);
    }

    fn merge(self, more: &str, settings: &[(&str, &str)], merged: &Rows, snapshot: &Snapshot) {
        let (definition, unused) = (&self.target.definition, self.narrowing.unused_outputs);
        let run = || {
            let Some(merging) = &definition.merging else {
                return merged.append(
                    Query::of("TABLE input", Some(&self.rows)),
                    Some(&self.rows),
                    snapshot,
                );
            };
            let output = |(output, column): (usize, &Column)| match column {
                Column::Key => positional_name(output),
                Column::State(merge) => merge.spelling(&positional_name(output)),
                Column::Value { .. } => "NULL".into(),
            };
            let text = format!(
                "SELECT {} FROM (TABLE input {more}) AS partial ({}) GROUP BY {}",
                merging.columns.iter().enumerate().map(output).collect::<Vec<_>>().join(", "),
                positional_names(definition.output_count()),
                definition
                    .grouping()
                    .map(|output| (output + 1).to_string())
                    .collect::<Vec<_>>()
                    .join(", "),
            );
            let query = Query::of(&text, Some(&self.rows));
            for (output, column) in merging.columns.iter().enumerate() {
                if let Column::Value { expr, .. } = column {
                    query.set_output(output, query.over_outputs(expr.load()));
                }
            }
            for &output in
                unused.iter().filter(|&&output| !matches!(merging.columns[output], Column::Key))
            {
                query.blank_output(output);
            }
            merged.append(query, Some(&self.rows), snapshot);
        };
        if !self.rows.is_empty() {
            as_owner(self.target, settings, run);
        }
        self.rows.close();
    }
}
