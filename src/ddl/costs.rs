//! Telling the user what a change to a rollup's tables costs.

use crate::analyze::bucket;
use crate::analyze::joins::Matching;
use crate::analyze::merging::Column;
use crate::analyze::removal::Rule;
use crate::catalog::Part;
use crate::error;
use crate::pg::query::Query;
use crate::pg::{relation, text};
use crate::rollup::Rollup;
use strata_core::sql::list;

/// Whether every state follows a removed row by subtracting it.
pub fn only_subtracts(base: &Rollup) -> bool {
    let targets = base.query(Part::Definition).targets();
    let subtracts = |(column, output): (&Column, usize)| match column {
        Column::State(aggregate, _) => Rule::of(*aggregate, targets[output].expr).subtracts(),
        _ => true,
    };
    base.definition.merging.as_ref().is_some_and(|it| it.columns.iter().zip(0..).all(subtracts))
}

/// The names of the tables any change to which has the whole rollup computed again.
fn costly_tables(base: &Rollup) -> Vec<String> {
    let (definition, query) = (&base.definition, base.query(Part::Definition));
    let lookups = definition.tables.iter().filter(|table| !table.is_source);
    let costly = lookups.filter(|table| {
        !definition.buffers_late_rows() || Matching::of(query, table.index).is_err()
    });
    let mut names: Vec<String> =
        costly.map(|table| text::quote(&relation::name(table.oid)).to_string()).collect();
    names.dedup();
    names
}

/// What has to be computed after a change, for `strata.rollups`.
pub fn kept_by(rollup: &Rollup) -> String {
    let base = rollup.base();
    let unit = match () {
        _ if rollup.is_level() => return "its parent's states".into(),
        _ if !base.definition.buffers_late_rows() => "changed buckets",
        _ if base.definition.merging.is_none() || base.definition.has_series => "changed groups",
        _ if only_subtracts(&base) => "changed rows",
        _ => "changed rows, and groups that lose one",
    };
    match &costly_tables(&base)[..] {
        [] => unit.into(),
        tables => format!("{unit}; in full after a change to {}", list(tables)),
    }
}

pub fn say_what_recomputes(base: &Rollup) {
    let (name, tables) = (base.view_name(), costly_tables(base));
    if !tables.is_empty() {
        let hint = match base.below() {
            Some(_) => "Join them in the rollup below, or when you read this one.",
            None => {
                "Outer-join one table at a time, by = on its own columns, and use those in no EXISTS or function in FROM."
            }
        };
        error::advice(
            format!("any change to {} has rollup \"{name}\" computed again in full", list(tables)),
            hint,
        );
    }
    if base.definition.is_total() && base.definition.merging.is_none() {
        let message = format!(
            "rollup \"{name}\" has one group and no states, so any change has it computed again in full"
        );
        error::advice(message, "Use aggregates that are mergeable, or group by a key.");
    }
}

/// In GROUP BY a name means the table's column, even if a bucket of that column is selected under the same name.
pub fn warn_of_shadowed_bucket(query: Query) {
    let targets = query.targets();
    for (output, number) in
        targets.iter().zip(1..).filter(|(it, _)| !it.is_key && bucket::is_call(it.expr))
    {
        let column_name = |(table, column)| {
            Some(relation::column_name(
                query.from().iter().find(|it| it.index == table)?.relation?,
                column,
            ))
        };
        let mut keys = targets.iter().filter(|it| it.is_key).filter_map(|it| it.expr.column());
        if let Some(name) = output.name.as_ref().filter(|_| {
            keys.any(|key| {
                output.expr.columns().any(|it| it == key) && column_name(key) == output.name
            })
        }) {
            error::warning(
                format!(
                    "GROUP BY \"{name}\" means the table's column and not the bucket of that name, so each of its values is a group"
                ),
                format!("To group by the bucket, write GROUP BY {number}."),
            );
        }
    }
}
