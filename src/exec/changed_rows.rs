//! Reads the late rows, and works out the joined rows that they add and remove.
//!
//! Rows that cancel are dropped. So each added row is in the query's input now, each removed row was in it when its
//! group was stored, and the query's expressions never run on a row that came and went.

use super::dirty_groups::GroupCollector;
use super::joined_rows::{self, Change, Join};
use super::outer_joins;
use crate::analyze::failing::can_fail;
use crate::analyze::joins;
use crate::catalog::Part;
use crate::code::as_role;
use crate::pg::datum::Row;
use crate::pg::edit::as_portable_text;
use crate::pg::executor::Rows;
use crate::pg::expr::Expr;
use crate::pg::memory::Context;
use crate::pg::query::Query;
use crate::pg::relation;
use crate::pg::row_counts::RowCounts;
use crate::pg::snapshot::Snapshot;
use crate::pg::trial;
use crate::rollup::Rollup;
use crate::storage::late::{self, JOINED};
use pgrx::pg_sys::{INT4OID, INT8OID};
use strata_core::sql::Ident;
use strata_core::{Dirty, LateRows, RANGES_PER_QUERY, State};
use strata_time::{NO_TIME, RangeSet, Span, Tick};

/// This many rows are always worth merging. More are only up to `MOST_SHARE` of the rows that the query would read.
const FEW: i64 = 20_000;
const MOST_SHARE: f64 = 1.0 / 8.0;
/// Past this much memory for the rows that do not cancel, their groups are computed again.
const MOST_BYTES: usize = 64 << 20;
/// Each subset of the changed tables takes a query, or two for each that is outer-joined.
const MOST_TERMS: usize = 128;

#[derive(Clone)]
pub struct ChangedRows {
    pub(super) rows: RowCounts,
    /// What has to be computed from the source, as its rows are not among `rows`.
    pub dirty: Dirty,
}

/// Which late rows to read.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// No bucket at these times may be dirty as a whole.
    pub times: &'a RangeSet,
    /// Conditions that cannot fail, on the columns of a joined row. Only for a base with one table.
    pub filters: &'a [Expr],
    /// Whether tables besides the source have late rows.
    pub has_joined: bool,
}

/// Runs `fetch` with a limit on its rows. `None` if there are more than are worth merging.
fn within_limit(fetch: impl Fn(i64) -> Rows, estimate: impl FnOnce() -> f64) -> Option<Rows> {
    let attempt = |limit: i64| match fetch(limit + 1) {
        rows if rows.count() <= limit => Some(rows),
        rows => {
            rows.close();
            None
        }
    };
    attempt(FEW).or_else(|| attempt(Some((estimate() * MOST_SHARE) as i64).filter(|&it| it > FEW)?))
}

/// Changes are joined with each other, and so give rows that never existed together. If a condition fails on
/// one, or might where no error can be caught, this returns `None`.
fn unless_join_fails<T>(base: &Rollup, join: impl FnOnce() -> Option<T>) -> Option<T> {
    let query = base.query(Part::Definition);
    let on_clauses = query.conditions().into_iter().filter(|it| it.is_join).map(|it| it.expr);
    let filter = query.opened_where().into_iter().filter(|it| it.columns().next().is_some());
    if !on_clauses.chain(filter).chain(query.function_calls()).any(can_fail) {
        return join();
    }
    trial::is_possible().then(|| trial::attempt(join).ok())??
}

fn coarse(times: &RangeSet) -> RangeSet {
    let mut coarse = times.clone();
    coarse.coarsen(RANGES_PER_QUERY);
    coarse
}

/// The time of a joined row, given the bits of its time column.
fn tick(base: &Rollup, word: Option<i64>) -> Tick {
    if base.definition.has_time() {
        base.definition.time_type.tick_or_null(word)
    } else {
        NO_TIME.start
    }
}

impl ChangedRows {
    fn dirty(base: &Rollup, dirty: Dirty) -> Self {
        Self { rows: RowCounts::new(base.definition.joined_layouts()), dirty }
    }

    /// Reads all the late rows that count in `stored`, and completes `state` with the buckets that they change.
    pub fn complete(base: &Rollup, state: &mut State, stored: Span, snapshot: &Snapshot) -> Self {
        let (times, has_joined) =
            (state.late_times(&base.spec(), stored), state.changes.late_rows.joined.is_some());
        let changed = Self::read(base, Scope { times: &times, filters: &[], has_joined }, snapshot);
        state.changes.add(&changed.dirty);
        state.changes.late_rows.joined = has_joined.then(|| changed.buckets(base));
        Self { dirty: Dirty::default(), ..changed }
    }

    pub fn read(base: &Rollup, scope: Scope<'_>, snapshot: &Snapshot) -> Self {
        let all_dirty = || Self::dirty(base, base.definition.grid.cover_all(scope.times).into());
        if scope.times.is_empty() || !late::is_signed(base.id) {
            return all_dirty();
        }
        let Some(logged) = fetch(base, scope, snapshot) else { return all_dirty() };
        let changed = match base.has_lookups() {
            true => unless_join_fails(base, || Self::of_join(base, &logged, scope, snapshot)),
            false => Some(Self::netted(base, &logged, scope.times)),
        };
        logged.close();
        changed.unwrap_or_else(all_dirty)
    }

    /// Cancels `rows`, which are joined rows and their counts, and leaves out those that are not at `times`.
    fn netted(base: &Rollup, rows: &Rows, times: &RangeSet) -> Self {
        let (definition, mut changed) = (&base.definition, Self::dirty(base, Dirty::default()));
        let (time, count) = (definition.source_table().offset, definition.joined_layouts().len());
        let counts = |row: &Row| times.contains(tick(base, row.word(time)));
        rows.for_each(|row| {
            if changed.rows.bytes() <= MOST_BYTES && counts(row) {
                changed.rows.add(row, row.get(count));
            }
        });
        if changed.rows.bytes() <= MOST_BYTES {
            return changed;
        }
        let mut groups = GroupCollector::of_joined_rows(base);
        as_portable_text(|| {
            rows.for_each(|row| {
                if counts(row) {
                    groups.add(row)
                }
            })
        });
        Self::dirty(base, groups.finish())
    }

    /// With all tables as they are now, the change of A ⋈ B is ΔA ⋈ B + A ⋈ ΔB − ΔA ⋈ ΔB, and so on for more tables.
    fn of_join(
        base: &Rollup,
        logged: &Rows,
        scope: Scope<'_>,
        snapshot: &Snapshot,
    ) -> Option<Self> {
        let (definition, layouts) = (&base.definition, base.definition.joined_layouts());
        let (time, count) = (definition.source_table().offset, layouts.len());
        let mut tables = vec![RowCounts::new(layouts); definition.tables.len()];
        let mut is_too_large = false;
        logged.for_each(|row| {
            let position = row.get::<i32>(count + 1) as usize;
            if !is_too_large
                && (!definition.tables[position].is_source
                    || scope.times.contains(tick(base, row.word(time))))
            {
                tables[position].add(row, row.get(count));
                is_too_large = tables[position].bytes() > MOST_BYTES;
            }
        });
        if is_too_large {
            return None;
        }
        let changed = tables.iter().enumerate().filter(|(_, rows)| !rows.is_empty());
        let mut changes =
            Vec::from_iter(changed.map(|(at, rows)| Change::of(base, at, rows, snapshot)));
        let joined =
            Self::terms(base, &mut changes, &unrelated(base, &tables), scope.times, snapshot);
        changes.into_iter().for_each(|change| change.rows.close());
        let joined = joined?;
        let changed = Self::netted(base, &joined, scope.times);
        joined.close();
        Some(changed)
    }

    /// Returns the rows of all the terms. It adds to `changes` what outer joins need, for the caller to close.
    fn terms(
        base: &Rollup,
        changes: &mut Vec<Change>,
        unrelated: &[[usize; 2]],
        times: &RangeSet,
        snapshot: &Snapshot,
    ) -> Option<Rows> {
        let join = Join::of(base, &coarse(times));
        for at in 0..changes.len() {
            let matches = outer_joins::changed_matches(base, &changes[at], snapshot).ok()?;
            changes.extend(matches);
        }
        let mut terms: Vec<Vec<&Change>> = vec![Vec::new()];
        // The rows of a table in an EXISTS condition count only through its matches.
        let joined = base.definition.tables.len() - base.query(Part::Definition).existences().len();
        let counts = |change: &&Change| change.position < joined || change.is_of_matches;
        for change in changes.iter().filter(counts).filter(|change| !change.rows.is_empty()) {
            let goes_with = |other: &&Change| {
                let pair =
                    [change.position.min(other.position), change.position.max(other.position)];
                other.position != change.position && !unrelated.contains(&pair)
            };
            let longer: Vec<_> = terms
                .iter()
                .filter(|term| term.iter().all(goes_with))
                .map(|term| [&term[..], &[change]].concat())
                .collect();
            terms.extend(longer);
            (terms.len() <= MOST_TERMS).then_some(())?;
        }
        let all_terms = |limit: i64| {
            let rows = RowCounts::new(base.definition.joined_layouts()).no_rows();
            for term in &terms[1..] {
                let sign = if term.len() % 2 == 1 { 1 } else { -1 };
                join.append(term, sign, limit - rows.count(), &rows, snapshot);
            }
            rows
        };
        within_limit(all_terms, || join.estimate())
    }

    pub fn buckets(&self, base: &Rollup) -> RangeSet {
        let mut ticks: Vec<i64> = self
            .rows
            .words(base.definition.source_table().offset)
            .map(|word| tick(base, word) as i64)
            .collect();
        ticks.sort_unstable();
        LateRows { times: ticks, joined: None }.buckets(&base.definition.grid)
    }

    pub fn within(&self, base: &Rollup, times: &RangeSet) -> Self {
        let mut some = self.clone();
        some.rows
            .retain(base.definition.source_table().offset, |word| times.contains(tick(base, word)));
        some
    }
}

/// Returns the positions, in order, of each two tables whose changed rows cannot join. A term with both is empty.
fn unrelated(base: &Rollup, changed: &[RowCounts]) -> Vec<[usize; 2]> {
    let definition = &base.definition;
    let pair = |columns: [(usize, i16); 2]| {
        let position = |(index, _)| definition.tables.iter().position(|it| it.index == index);
        let (one, other) = (position(columns[0])?, position(columns[1])?);
        let [left, right] = columns.map(|column| definition.joined_column(column));
        let is_apart = !changed[one].is_empty()
            && !changed[other].is_empty()
            && !changed[one].shares_value(left, &changed[other], right);
        is_apart.then_some([one.min(other), one.max(other)])
    };
    joins::identical_columns(base.query(Part::Definition)).into_iter().filter_map(pair).collect()
}

/// Returns the late rows as joined rows, each followed by its sign and its table's position.
fn fetch(base: &Rollup, scope: Scope<'_>, snapshot: &Snapshot) -> Option<Rows> {
    let (definition, filters) = (&base.definition, scope.filters);
    let columns = joined_rows::columns(definition, base.query(Part::Definition));
    let types: Vec<_> =
        columns.iter().map(|column| column.type_oid()).chain([INT8OID, INT4OID]).collect();
    let times = match () {
        // Leave the planner no other index than the key's.
        _ if !filters.is_empty() => RangeSet::everything(),
        _ if scope.has_joined => coarse(scope.times).union(&(JOINED..JOINED + 1).into()),
        _ => coarse(scope.times),
    };
    let logged = definition.width_of_tables();
    let name =
        |at: usize| if at < logged { format!("{}, ", Ident::output(at)) } else { "NULL, ".into() };
    let names: String = (0..columns.len()).map(name).collect();
    let fetch = |limit: i64| {
        let text = format!(
            "SELECT {names} sign::bigint, position FROM {} LIMIT {limit}",
            late::rows_at(base, &times)
        );
        let rows = Rows::of_types(&types, Context::current());
        as_role(base.owner, late::BY_INDEX, || {
            let query = Query::of(&text, None);
            for (at, target) in query.targets().into_iter().enumerate().take(columns.len()) {
                let column = if at < logged {
                    target.expr.declared_like(columns[at])
                } else {
                    columns[at].as_constant(None)
                };
                query.set_output(at, column);
            }
            filters.iter().for_each(|&filter| query.add_condition(query.over_outputs(filter)));
            rows.append(query, None, snapshot);
        });
        rows
    };
    let estimate = || {
        let of_source = |filter: &Expr| filter.with_columns(|at| columns[at]).on_table_1();
        let source = base
            .source_rows()
            .estimate(&coarse(scope.times), &Vec::from_iter(filters.iter().map(of_source)));
        let joined = definition.tables.iter().filter(|table| scope.has_joined && !table.is_source);
        source + joined.map(|table| relation::row_estimate(table.oid).max(0.0)).sum::<f64>()
    };
    within_limit(fetch, estimate)
}
