//! `strata.route_history`: which queries reach expired rows, and which rollups have those whole.

use super::candidates;
use super::fit::time_conditions;
use crate::analyze::gaps;
use crate::analyze::merging::Column;
use crate::catalog::{Entry, Part, rollups};
use crate::error::Error;
use crate::pg::expr::Expr;
use crate::pg::planner::Parameters;
use crate::pg::query::Query;
use crate::pg::{Oid, relation};
use crate::rollup::Rollup;
use crate::scan::filters::BucketColumn;
use crate::time::TimeType;
use pgrx::PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
use strata_time::{FIRST, RangeSet, Tick};

/// Rows of a table before `horizon` may have expired.
#[derive(Clone, Copy)]
pub struct Expired {
    pub table: Oid,
    /// `None` if only rollups with no time know of it.
    column: Option<i16>,
    time_type: TimeType,
    horizon: Tick,
}

impl Expired {
    /// One for each time column.
    fn of(table: Oid) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for (id, definition) in candidates::bases_of(table)
            .iter()
            .filter(|_| relation::kind(table) != Some(relation::Kind::View))
        {
            let Some(horizon) = Entry::of(*id, None)
                .and_then(|entry| entry.horizon)
                .max(rollups::source_horizon(*id))
            else {
                continue;
            };
            let (column, time_type) = (definition.time_column, definition.time_type);
            match all.iter_mut().find(|it| (it.column, it.time_type) == (column, time_type)) {
                Some(known) => known.horizon = known.horizon.max(horizon),
                None => all.push(Self { table, column, time_type, horizon }),
            }
        }
        if all.iter().any(|it| it.column.is_some()) {
            all.retain(|it| it.column.is_some());
        }
        all
    }

    /// Returns the expiry of a table in a query's FROM, if the query's conditions let any expired row pass.
    pub fn reached_by(
        query: Query,
        index: usize,
        table: Oid,
        parameters: Parameters,
    ) -> Option<Self> {
        let all = Some(Self::of(table)).filter(|all| !all.is_empty())?;
        let conditions = Vec::from_iter(
            time_conditions(query, index).into_iter().map(|it| parameters.estimate(it)),
        );
        all.iter().find(|it| it.is_reached(&conditions)).copied()
    }

    fn is_reached(&self, conditions: &[Expr]) -> bool {
        let is_plain = |&number: &i16| {
            TimeType::of(relation::column_type(self.table, number)) == Some(self.time_type)
        };
        let asked = self
            .column
            .filter(is_plain)
            .map(|number| BucketColumn { number, time_type: self.time_type }.passing(conditions));
        asked.is_none_or(|asked| !asked.within(FIRST..self.horizon).is_empty())
    }

    /// The horizon in the time of one of the table's rollups. `None` if that has missed some of the expiry.
    pub fn horizon_in(&self, rollup: &Rollup) -> Option<Tick> {
        let (definition, entry) = (&rollup.definition, rollup.entry());
        let all = Self::of(self.table);
        let known = entry
            .horizon
            .max(rollups::source_horizon(entry.base))
            .filter(|_| entry.keeps_history)?;
        let has_seen = |it: &Self| it.column == definition.time_column && it.horizon <= known;
        (!definition.has_time() || all.iter().all(has_seen)).then_some(known)
    }

    pub fn describe(&self) -> String {
        let before =
            self.column.map(|_| format!(" before {}", self.time_type.display(self.horizon)));
        format!(
            "the rows of \"{}\" that have expired{}",
            relation::name(self.table),
            before.unwrap_or_default()
        )
    }

    /// `cause` says what each rollup lacks.
    pub fn refuse(&self, cause: &str) -> ! {
        refuse(
            format!("no rollup can answer this query for {}: {cause}", self.describe()),
            "Start its range after that, or turn strata.route_history off to count only the rows that the table has.".into(),
        )
    }
}

pub fn refuse(message: String, hint: String) -> ! {
    Error::Explained { code: ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message, hint }.raise()
}

/// Returns the first bucket from which a level counts every expired row in the outputs `used`. `None` if it ignores some late rows.
fn whole_from(level: &Rollup, used: &[usize]) -> Option<Tick> {
    let (definition, entry) = (&level.definition, level.entry());
    let merging = definition.merging.as_ref().filter(|_| definition.adds_to_history())?;
    let targets = level.query(Part::Definition).targets();
    // A state that only columns added after an expiry use has been computed since then.
    let known_from = |&state: &usize| {
        let users = merging.columns.iter().enumerate().filter_map(|(at, column)| match column {
            Column::Value { inputs, .. } if inputs.contains(&state) => Some(at),
            _ => (at == state && (at < merging.query_outputs || at == definition.row_count_output))
                .then_some(at),
        });
        let since = |at: usize| gaps::first_known(targets[at].expr);
        users.map(since).min().flatten()
    };
    let marks =
        [entry.cut, entry.first_stored, rollups::source_horizon(entry.base)].into_iter().flatten();
    let first = marks.chain(used.iter().filter_map(known_from)).max();
    Some(first.map_or(definition.grid.finite().start, |first| definition.grid.cut_above(first)))
}

/// Returns the levels of a routed rollup that have history, the coarsest first, each with its `whole_from`.
pub fn levels(target: &Rollup, used: &[usize]) -> Vec<(Rollup, Tick)> {
    let with_start = |level: Rollup| {
        let own = Vec::from_iter(
            used.iter().filter_map(|&it| level.definition.output_like(&target.definition, it)),
        );
        Some((level.clone(), whole_from(&level, &own)?))
    };
    target.and_finer().filter_map(with_start).collect()
}

/// The times before `horizon` that a query asks for.
pub fn expired_times(target: &Rollup, asked: &RangeSet, horizon: Tick) -> RangeSet {
    asked.within(target.definition.grid.finite().start..horizon)
}
