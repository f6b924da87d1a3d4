//! Collects the partial rows of one rollup, and merges them by group.

use super::frozen::{self, Wanted};
use super::{Deltas, source};
use crate::analyze::merging::{Column, Merging};
use crate::catalog::{Part, RollupId};
use crate::code::as_owner;
use crate::pg::executor::Rows;
use crate::pg::expr::Expr;
use crate::pg::query::Query;
use crate::pg::role;
use crate::pg::snapshot::Snapshot;
use crate::rollup::Rollup;
use crate::storage::{Pushdown, chunks, group_table, groups, is_in_groups};
use crate::{columnstore, error};
use std::cell::OnceCell;
use std::panic::{RefUnwindSafe, UnwindSafe};
use strata_core::RANGES_PER_QUERY;
use strata_core::sql::{Ident, merge_query};
use strata_core::{Groups, Piece, Region, history_pieces};
use strata_time::{Expiry, RangeSet, Span};

/// Partial rows for `target`. They come from the source, from `target` itself, or from its finer levels.
pub struct PartialRows<'a> {
    pub(super) target: &'a Rollup,
    filters: &'a [Expr],
    unused_outputs: Vec<usize>,
    /// What `Piece::Late` stands for.
    deltas: Option<&'a Deltas>,
    /// Keys and states. If the target is not mergeable, each group has at most one row.
    pub rows: Rows,
    /// If the target is not mergeable, its frozen rows. Each overrides its group's row in `rows`.
    frozen: OnceCell<Rows>,
}

// `frozen` is only set outside `memory::scratch`.
impl RefUnwindSafe for PartialRows<'_> {}

impl<'a> PartialRows<'a> {
    pub fn new(target: &'a Rollup, pushdown: Pushdown<'a>) -> Self {
        Self {
            target,
            filters: pushdown.filters,
            unused_outputs: [pushdown.unused_outputs, &target.omitted_outputs()].concat(),
            deltas: None,
            rows: target.no_rows(),
            frozen: OnceCell::new(),
        }
    }

    /// Lets the rows include `deltas`. A group whose rows are all subtracted is then left out of the merge.
    pub fn with_deltas(mut self, deltas: Option<&'a Deltas>) -> Self {
        self.deltas = deltas;
        if self.subtracts() {
            self.unused_outputs.retain(|&output| output != self.target.definition.row_count_output);
        }
        self
    }

    fn subtracts(&self) -> bool {
        self.deltas.is_some_and(|deltas| deltas.has_removed)
    }

    pub fn of(target: &'a Rollup) -> Self {
        Self::new(target, Pushdown::default())
    }

    pub fn add_all(&self, pieces: &[Piece], snapshot: &Snapshot) {
        pieces.iter().for_each(|piece| self.add_piece(piece, snapshot));
    }

    pub fn add_piece(&self, piece: &Piece, snapshot: &Snapshot) {
        let (Piece::Stored(_, Region { time, .. })
        | Piece::Late(Region { time, .. })
        | Piece::Source(Region { time, .. })
        | Piece::ExpiredStates(_, Region { time, .. })) = piece;
        if time.is_empty() {
            return;
        }
        let from = &match piece {
            Piece::Stored(level, _) | Piece::ExpiredStates(level, _) => {
                Rollup::get(RollupId::new(*level))
            }
            Piece::Late(_) | Piece::Source(_) => self.target.base(),
        };
        let ranges = time.groups(RANGES_PER_QUERY);
        match piece {
            Piece::Stored(_, region) => self.add_stored(from, region, snapshot),
            Piece::ExpiredStates(_, Region { groups, .. }) => {
                for buckets in ranges.filter(|_| from.id.find(Part::ExpiredStates).is_some()) {
                    let table = from.id.qualified(Part::ExpiredStates);
                    self.add_query(from, &rows_in(from, &table, &buckets, groups), snapshot);
                }
            }
            Piece::Late(Region { groups, .. }) => {
                let rows = self.deltas.expect("the plan has late rows").rows_at(from, time);
                self.add_rows(
                    from,
                    &rows,
                    &Region { time: RangeSet::everything(), groups: groups.clone() },
                    snapshot,
                );
                rows.close();
            }
            Piece::Source(Region { groups, .. }) => {
                for times in source::counted(from, time, snapshot).groups(RANGES_PER_QUERY) {
                    self.add(None, snapshot, || {
                        self.project(from, source::definition_over(from, &times, groups).0)
                    });
                }
            }
        }
    }

    pub fn add_stored(&self, from: &Rollup, Region { time, groups }: &Region, snapshot: &Snapshot) {
        for buckets in with_chunks(from, time).groups(RANGES_PER_QUERY) {
            self.add(None, snapshot, || self.project(from, stored(from, &buckets, groups)));
        }
        if let Some(rows) = columnstore::rows_in(from, time, Pushdown::default(), snapshot) {
            self.add_rows(
                from,
                &rows,
                &Region { time: RangeSet::everything(), groups: groups.clone() },
                snapshot,
            );
            rows.close();
        }
    }

    /// Adds the target's history in `buckets`: the part of each group whose source rows have expired.
    pub fn add_history(&self, expiry: &Expiry, buckets: &RangeSet, snapshot: &Snapshot) {
        self.add_all(
            &history_pieces(&self.target.spec(), expiry, &buckets.clone().into()),
            snapshot,
        );
    }

    /// Adds history rows from `query`, which has the columns of `from`.
    pub fn add_query(&self, from: &Rollup, query: &str, snapshot: &Snapshot) {
        let rows = match self.target.definition.merging {
            Some(_) => &self.rows,
            None => self.frozen.get_or_init(|| self.target.no_rows()),
        };
        as_owner(self.target, &[], || {
            rows.append(self.project(from, Query::of(query, None)), None, snapshot)
        });
    }

    /// Adds history rows that have the target's columns.
    pub fn with_history(self, rows: &Rows, snapshot: &Snapshot) -> Self {
        match self.target.definition.merging {
            Some(_) => self.add_rows(self.target, rows, &RangeSet::everything().into(), snapshot),
            None => self.frozen.get_or_init(|| self.target.no_rows()).extend(rows, |_| true),
        }
        self
    }

    /// Aggregates and adds the rows of `query`, which returns the used source columns, as `Rollup::used_rows` does.
    pub fn add_source_rows(&self, base: &Rollup, query: &str, snapshot: &Snapshot) {
        self.add(None, snapshot, || self.project(base, in_place_of_source(base, query).0));
    }

    /// Returns the keys and row count of each group in `query`, ignoring HAVING. For a base that is not mergeable.
    pub fn counts_of(base: &Rollup, query: &str, snapshot: &Snapshot) -> Rows {
        let unused = Vec::from_iter(0..base.definition.output_count());
        let counts = PartialRows::new(base, Pushdown { filters: &[], unused_outputs: &unused });
        counts.add(None, snapshot, || {
            let (outer, inner) = in_place_of_source(base, query);
            inner.remove_having();
            counts.project(base, outer)
        });
        counts.rows
    }

    /// Adds those of `rows` that lie in `region`. They have the columns of `from`.
    pub fn add_rows(&self, from: &Rollup, rows: &Rows, region: &Region, snapshot: &Snapshot) {
        let text = rows_in(from, &"input", &region.time, &region.groups);
        let query = || self.project(from, Query::of(&text, Some(rows)));
        if !rows.is_empty() {
            self.add(Some(rows), snapshot, query);
        }
    }

    fn add(
        &self,
        input: Option<&Rows>,
        snapshot: &Snapshot,
        query: impl FnOnce() -> Query + UnwindSafe,
    ) {
        as_owner(self.target, &[], || self.rows.append(query(), input, snapshot));
    }

    /// Turns a query for all the columns of `from` into one for the target's partial rows.
    fn project(&self, from: &Rollup, query: Query) -> Query {
        let (definition, unused, given) =
            (&self.target.definition, &self.unused_outputs, query.targets());
        let column = |output: usize| {
            let found = from
                .definition
                .output_like(definition, output)
                .and_then(|output| given.get(output));
            found.unwrap_or_else(|| error::internals_altered()).expr.copy()
        };
        let is_key = |(_, number): (usize, i16)| {
            definition.keys.iter().any(|key| key.output + 1 == number as usize)
        };
        let tells_groups = |output: usize| {
            output == definition.row_count_output || definition.grouping().any(|key| key == output)
        };
        for filter in self.filters.iter().filter(|filter| filter.columns().all(is_key)) {
            query.add_condition(filter.with_columns(column));
        }
        query.set_outputs((0..definition.output_count()).map(|output| match &definition.merging {
            Some(merging) if output == definition.bucket_output && from.id != self.target.id => {
                merging.bucket.load().with_columns(|_| column(output))
            }
            Some(merging) if merging.is_needed(output, unused) => column(output),
            None if !unused.contains(&output) || tells_groups(output) => column(output),
            _ => column(output).as_constant(None),
        }));
        query
    }

    /// Merges the rows, and appends one for each group to `merged`.
    pub fn merge_into(self, merged: &Rows, snapshot: &Snapshot) {
        self.merge(Wanted::Shown, merged, snapshot);
    }

    /// Merges the rows, and returns one for each group.
    pub fn merged(self, snapshot: &Snapshot) -> Rows {
        let merged = self.target.no_rows();
        self.merge_into(&merged, snapshot);
        merged
    }

    /// As `merged`, but includes the frozen groups that HAVING hides.
    pub fn merged_history(self, snapshot: &Snapshot) -> Rows {
        let merged = self.target.no_rows();
        self.merge(Wanted::All, &merged, snapshot);
        merged
    }

    fn merge(mut self, wanted: Wanted, merged: &Rows, snapshot: &Snapshot) {
        let Some(all) = self.frozen.take() else {
            return self.finish("input", &[], merged, snapshot);
        };
        all.extend(&self.rows, |_| true);
        frozen::first_of_each(self.target, &all, wanted, merged, snapshot);
        [all, self.rows].into_iter().for_each(Rows::close);
    }

    /// As `merged`, but merges in each group's stored row. Rarely, it also returns a stored group that had no input.
    /// A group that has gone is returned with a row count of zero.
    pub fn merged_with_stored(self, snapshot: &Snapshot) -> Rows {
        let (merged, chunks) = (self.target.no_rows(), groups::for_rows(self.target, &self.rows));
        let partial =
            chunks.map_or("input".into(), |chunks| format!("({})", chunks.input_and_stored()));
        if self.subtracts() && !self.rows.is_empty() {
            as_owner(self.target, group_table::BY_INDEX, || {
                merged.append(self.gone_query(&partial), Some(&self.rows), snapshot)
            });
        }
        self.finish(&partial, group_table::BY_INDEX, &merged, snapshot);
        merged
    }

    /// As `add_stored` and then `merged`, without an intermediate copy. No group may span two of the region's ranges.
    pub fn regrouped(self, from: &Rollup, region: &Region, snapshot: &Snapshot) -> Rows {
        if !columnstore::spans(from, &region.time, snapshot).is_empty() {
            self.add_stored(from, region, snapshot);
            return self.merged(snapshot);
        }
        let columns: Vec<i16> = (1..=self.target.definition.output_count() as i16).collect();
        let merged = self.target.no_rows();
        let query_for = |buckets: &RangeSet| {
            let query = self.merging_query("input");
            query.replace_table(
                1,
                self.project(from, stored(from, buckets, &region.groups)),
                &columns,
            );
            query
        };
        for buckets in region.time.groups(RANGES_PER_QUERY).map(|it| with_chunks(from, &it)) {
            match &self.slices(from, &buckets, snapshot)[..] {
                [] | [_] => as_owner(self.target, &[], || {
                    merged.append(query_for(&buckets), None, snapshot)
                }),
                slices => source::in_parallel(self.target, slices, snapshot, &merged, |it| {
                    query_for(&buckets.within(it))
                }),
            }
        }
        self.rows.close();
        merged
    }

    /// Splits many stored rows into slices of the target's buckets, for parallel workers. Few rows get no slices.
    fn slices(&self, from: &Rollup, buckets: &RangeSet, snapshot: &Snapshot) -> Vec<Span> {
        const MANY_ROWS: i64 = 20_000;
        let (grid, rows) = (&self.target.definition.grid, from.stored_rows());
        let is_long = buckets.len() == 1
            && buckets.hull().is_some_and(|it| grid.count_buckets(it) >= source::FEWEST_SLICES);
        let extent = (is_long && rows.nth(buckets, MANY_ROWS, snapshot).is_some())
            .then(|| rows.extent(buckets, snapshot));
        extent
            .flatten()
            .map(|it| grid.split(grid.cover(it), source::MOST_SLICES / 2))
            .unwrap_or_default()
    }

    fn finish(self, partial: &str, settings: &[(&str, &str)], merged: &Rows, snapshot: &Snapshot) {
        if !self.rows.is_empty() {
            as_owner(self.target, settings, || {
                merged.append(self.merging_query(partial), Some(&self.rows), snapshot)
            });
        }
        self.rows.close();
    }

    pub fn has_any(self) -> bool {
        let all = self.frozen.into_inner().into_iter().chain([self.rows]);
        all.map(|rows| (rows.count(), rows.close()).0).sum::<i64>() > 0
    }

    fn merging_query(&self, partial: &str) -> Query {
        let definition = &self.target.definition;
        let Some(merging) = &definition.merging else {
            return Query::of("TABLE input", Some(&self.rows));
        };
        let query = self.grouped(merging, partial, ">");
        merging.fill_in_values(query);
        let is_key = |&output: &usize| matches!(merging.columns[output], Column::Key);
        self.unused_outputs
            .iter()
            .filter(|output| !is_key(output))
            .for_each(|&output| query.blank_output(output));
        query
    }

    /// Returns a query for the keys of the groups that have no row left.
    fn gone_query(&self, partial: &str) -> Query {
        let definition = &self.target.definition;
        let merging = definition.merging.as_ref().expect("only states subtract");
        let query = self.grouped(merging, partial, "=");
        merging.fill_in_values(query);
        let is_kept = |&output: &usize| {
            output == definition.row_count_output || matches!(merging.columns[output], Column::Key)
        };
        (0..definition.output_count())
            .filter(|output| !is_kept(output))
            .for_each(|output| query.blank_output(output));
        query
    }

    /// Merges the states in `partial`. If rows subtract, it keeps the groups whose row count compares so with zero.
    fn grouped(&self, merging: &Merging, partial: &str, comparison: &str) -> Query {
        let definition = &self.target.definition;
        let from = format!("{partial} AS partial ({})", Ident::outputs(definition.output_count()));
        let mut text = merge_query(&merging.merge_columns(), &from, None);
        if self.subtracts() {
            let count = Ident::output(definition.row_count_output).of("partial");
            text += &format!(" HAVING strata_internal.merge_count({count}) {comparison} 0");
        }
        Query::of(&text, Some(&self.rows))
    }
}

/// Returns `SELECT * FROM definition` and its subquery, with the source replaced by `query`, which returns the used
/// source columns. `query` is our own, so permission checks on the partitions that it names are skipped.
fn in_place_of_source(base: &Rollup, query: &str) -> (Query, Query) {
    let table = base.definition.source_table();
    let columns = table.column_numbers();
    let stand_in = role::run_as(role::SYSTEM, || Query::of(query, None).expanded());
    stand_in.and_inner().into_iter().for_each(Query::waive_rights);
    let (outer, inner) = source::definition_over(base, &RangeSet::everything(), &Groups::All);
    inner.replace_table(table.index, stand_in, &columns);
    (outer, inner)
}

/// Returns the part of `buckets` that has chunks. Looking them up also makes sure that the planner sees them all.
fn with_chunks(rollup: &Rollup, buckets: &RangeSet) -> RangeSet {
    if buckets.is_empty() { RangeSet::default() } else { buckets.intersection(&chunks::of(rollup)) }
}

fn rows_in(
    rollup: &Rollup,
    table: &impl std::fmt::Display,
    buckets: &RangeSet,
    groups: &Groups,
) -> String {
    let definition = &rollup.definition;
    format!(
        "SELECT * FROM {table} AS given ({}) WHERE {} AND {}",
        Ident::outputs(definition.output_count()),
        definition.bucket_type.condition(&Ident::output(definition.bucket_output), buckets),
        is_in_groups(groups, definition, Ident::output),
    )
}

fn stored(rollup: &Rollup, buckets: &RangeSet, groups: &Groups) -> Query {
    Query::of(&rows_in(rollup, &format!("({})", groups::select_all(rollup)), buckets, groups), None)
}
