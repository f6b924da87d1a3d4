//! `strata.add_state_view`: a rollup's rows, with states in place of values.

use super::create::{lasting_schema, require_free};
use super::level::mergeable_argument;
use super::parts;
use crate::catalog::Rollup;
use crate::cluster::{self, Distributed};
use crate::definition::marker;
use crate::definition::merging::Column;
use crate::merge::positional_name;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::expr::{Expr, Shape};
use crate::pg::utility::NewView;
use crate::pg::{Oid, role, routine, transaction};
use crate::read;
use pgrx::pg_sys::INTERVALOID;
use strata_time::NULL;

sql_function!(strata_add_state_view, add_state_view);

fn add_state_view(call: &Call) -> Opaque {
    transaction::require_writable(c"strata.add_state_view");
    let target = NewView::parse(&call.required::<String>(0, "the name"));
    let (schema, (rollup, view)) = (lasting_schema(&target), mergeable_argument(call));
    require_free(schema, &target.name);

    let columns = columns(&rollup, view);
    let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
    if let Some(distributed) = Distributed::rollup_of_view(view) {
        return Opaque::of(cluster::define::add_state_view(
            &distributed,
            (schema, &target.name),
            &names,
            &outputs(&columns),
        ));
    }
    let new =
        parts::build_view(&rollup, schema, &target.name, &names, &query(&rollup, view, &columns));
    read::security::follow(&rollup);
    Opaque::of(new)
}

pub(super) struct StateColumn {
    /// The column of the rollup's view that it stands for.
    pub output: usize,
    pub name: String,
    sql: String,
}

pub(super) fn columns(rollup: &Rollup, view: Oid) -> Vec<StateColumn> {
    let shown = super::views::column_names(view);
    let mut columns: Vec<StateColumn> = Vec::new();
    for (output, name) in shown.iter().enumerate() {
        let states = states(rollup, output);
        // A column that is made of several aggregates gives one for each.
        let numbered =
            (1..).map(|number| format!("{}_{number}", &name[..name.floor_char_boundary(58)]));
        let is_free = |free: &String| {
            !shown.contains(free) && columns.iter().all(|column| column.name != *free)
        };
        let names: Vec<String> = match states.len() {
            1 => vec![name.clone()],
            count => numbered.filter(is_free).take(count).collect(),
        };
        columns.extend(names.into_iter().zip(states).map(|(name, sql)| StateColumn {
            output,
            name,
            sql,
        }));
    }
    columns
}

fn outputs(columns: &[StateColumn]) -> String {
    columns.iter().map(|column| &*column.sql).collect::<Vec<_>>().join(", ")
}

pub(super) fn query(rollup: &Rollup, view: Oid, columns: &[StateColumn]) -> String {
    format!(
        "{} AND {}",
        read::view_query(rollup, &outputs(columns)),
        role::with_fixed_path(|| marker::spelling(view))
    )
}

/// The states that an output is made from, as SQL. One that is made from none stands for itself.
fn states(rollup: &Rollup, output: usize) -> Vec<String> {
    let columns = &rollup.definition.merging.as_ref().expect("it is mergeable").columns;
    let Column::Value { expr, .. } = &columns[output] else { return vec![positional_name(output)] };
    let mut expr = expr.load();
    if rollup.definition.merging.as_ref().and_then(|merging| merging.shown_output()).is_some() {
        // It stands under `CASE WHEN having THEN`.
        expr = expr.children()[1];
    }
    let names = |node: Expr| -> Vec<String> {
        let inputs = node.columns().map(|(_, number)| number as usize - 1);
        inputs
            .filter(|&input| matches!(columns[input], Column::State(_)))
            .map(positional_name)
            .collect()
    };
    let packed = |node: Expr| {
        let Shape::Call { function, .. } = node.shape() else { return None };
        match (&*routine::name(function), &names(node)[..]) {
            _ if !routine::is_ours(function) || node.type_oid() == INTERVALOID => None,
            ("mean", [total, count]) => {
                Some(format!("strata_internal.avg_state_of({count}, {total}::float8)"))
            }
            ("exact_variance", [count, total, squares]) => Some(format!(
                "strata_internal.stats_state_of(nullif({count}, 0), {total}, {squares})"
            )),
            _ => None,
        }
    };
    let mut states: Vec<String> = Vec::new();
    for node in expr.nodes_down_to(|node| packed(node).is_some()) {
        let state = packed(node)
            .or_else(|| matches!(node.shape(), Shape::Column { .. }).then(|| names(node).pop())?);
        states.extend(state.filter(|state| !states.contains(state)));
    }
    // Before the horizon that a column was added at, its states are of only some of the rows.
    if let Some(horizon) = super::columns::first_known(expr) {
        let (definition, bucket) =
            (&rollup.definition, positional_name(rollup.definition.bucket_output));
        let is_known = definition
            .bucket_type
            .condition(&bucket, &(definition.bucket_type.tick(horizon.word())..NULL + 1).into());
        states
            .iter_mut()
            .for_each(|state| *state = format!("CASE WHEN {is_known} THEN {state} END"));
    }
    if states.is_empty() { vec![positional_name(output)] } else { states }
}
