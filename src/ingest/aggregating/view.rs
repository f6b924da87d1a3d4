//! The queries that merge an aggregating table's rows.

use super::Aggregating;
use super::rules::Rule;
use crate::catalog::{self, Part, RollupId};
use crate::pg::call::{Call, sql_function};
use crate::pg::modifier::Declared;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, snapshot, text};
use crate::storage::views;
use crate::time::TimeType;
use pgrx::pg_sys::REGCLASSOID;
use strata_core::sql::{Ident, MergeColumn, Predicate, merge_query};
use strata_time::FIRST;

sql_function!(strata_is_kept, is_kept);
sql_function!(strata_count_rows, count_rows);

pub struct Column {
    pub name: String,
    pub declared: Declared,
}

pub fn columns_of(table: Oid) -> Vec<Column> {
    let column = |(number, name)| Column { name, declared: Declared::of_column(table, number) };
    views::live_column_names(table).into_iter().map(column).collect()
}

pub fn time_key(rules: &[Rule], columns: &[Column]) -> Option<(usize, TimeType)> {
    let mut keys = (0..rules.len()).filter(|&output| rules[output] == Rule::Key);
    keys.find_map(|output| {
        Some((
            output,
            TimeType::of(columns[output].declared.type_oid).filter(|time| !time.is_integer())?,
        ))
    })
}

pub fn select(id: RollupId, part: Part, columns: &[Column]) -> String {
    format!(
        "SELECT {} FROM {}",
        text::quote_all(columns.iter().map(|column| &column.name)),
        id.qualified(part)
    )
}

/// Returns a query that merges the rows of the query `partial` by key, and hides those before the cut of `table`.
pub fn merging(
    rules: &[Rule],
    columns: &[Column],
    partial: &str,
    table: Option<RollupId>,
) -> String {
    let schema = catalog::extension_schema();
    let column = |(output, (rule, column)): (usize, (&Rule, &Column))| MergeColumn {
        input: Ident::output(output),
        role: rule.role(column.declared.type_oid, &schema),
        cast: Some(column.declared.spelling()),
    };
    let is_kept = table.zip(time_key(rules, columns)).map(|(id, (output, _))| {
        Predicate::from_sql(format!(
            "strata_internal.is_kept('{}'::regclass, {})",
            id.qualified(Part::Storage),
            Ident::output(output)
        ))
    });
    let from = format!("({partial}) AS partial ({})", Ident::outputs(rules.len()));
    merge_query(
        &Vec::from_iter(rules.iter().zip(columns).enumerate().map(column)),
        &from,
        is_kept.as_ref(),
    )
}

/// The query of the view. PostgreSQL pushes a condition on the keys down to both tables.
pub fn query(id: RollupId, rules: &[Rule], columns: &[Column]) -> String {
    let stored = select(id, Part::Storage, columns);
    if rules.is_empty() {
        return stored;
    }
    merging(
        rules,
        columns,
        &format!("{stored} UNION ALL {}", select(id, Part::Late, columns)),
        Some(id),
    )
}

#[inline]
fn is_kept(call: &Call) -> Option<bool> {
    let storage = call.typed(0, REGCLASSOID)?;
    let cut = call.cached(|| {
        let id = RollupId::of_part(storage.get(), Part::Storage)?;
        snapshot::with_active(|snapshot| Aggregating::of(id, Some(snapshot)))?
            .cut
            .zip(TimeType::of(call.argument_type(1)))
    });
    Some(cut.is_none_or(|(cut, time_type)| {
        !(FIRST + 1..cut).contains(&time_type.tick_or_null(call.word(1)))
    }))
}

fn count_rows(call: &Call) -> Option<i64> {
    let table = Aggregating::of_view(call.optional(0)?).filter(|table| !table.is_stream())?;
    let part = if call.optional(1)? { Part::Late } else { Part::Storage };
    let query = format!("SELECT count(*) FROM {}", table.id.qualified(part));
    let count = |snapshot: &_| {
        sql(&query).by(table.owner()).at(snapshot).rows_as_of_snapshot(|row| row.get(0)).pop()
    };
    (relation::may_select(table.view) || role::has_rights_of(table.owner()))
        .then(|| snapshot::with_active(count))?
}
