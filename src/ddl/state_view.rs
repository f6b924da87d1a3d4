//! Building the columns of a state view, which shows a rollup's rows with states in place of values.

use crate::aggregates::state_kind;
use crate::analyze::marker;
use crate::analyze::merging::Column;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::{Oid, relation, role, routine};
use crate::rollup::Rollup;
use crate::scan;
use crate::storage::views;
use pgrx::pg_sys::INTERVALOID;
use strata_core::sql::Ident;
use strata_states::Kind;
use strata_time::NULL;

pub struct StateColumn {
    /// The position of the corresponding column in the rollup's view.
    pub output: usize,
    pub name: String,
    sql: String,
    /// The family of the stored state, if the column shows one unchanged.
    family: Option<Kind>,
}

pub fn columns(rollup: &Rollup, view: Oid) -> Vec<StateColumn> {
    let shown = views::column_names(view);
    let mut columns: Vec<StateColumn> = Vec::new();
    for (output, name) in shown.iter().enumerate() {
        let states = states(rollup, output);
        // A column that is computed from several aggregates becomes one numbered column for each.
        let numbered =
            (1..).map(|number| format!("{}_{number}", &name[..name.floor_char_boundary(58)]));
        let is_free = |free: &String| {
            !shown.contains(free) && columns.iter().all(|column| column.name != *free)
        };
        let names: Vec<String> = match states.len() {
            1 => vec![name.clone()],
            count => numbered.filter(is_free).take(count).collect(),
        };
        columns.extend(names.into_iter().zip(states).map(|(name, (sql, family))| StateColumn {
            output,
            name,
            sql,
            family,
        }));
    }
    columns
}

/// Gives the new columns of a state view the names of the `old` ones. `was` gives an output's old position.
///
/// Version 0.1.0 showed `first` and `last` as states of `arg_min` and `arg_max`. Such a column keeps
/// its type for as long as anything depends on the view.
pub(super) fn take_over(
    state_view: Oid,
    old: &[StateColumn],
    new: &mut [StateColumn],
    was: impl Fn(usize) -> Option<usize>,
) {
    let keeps_types = views::has_dependents(state_view);
    for columns in new.chunk_by_mut(|one, other| one.output == other.output) {
        let output = was(columns[0].output);
        let places: Vec<usize> =
            (0..old.len()).filter(|&at| Some(old[at].output) == output).collect();
        if places.len() != columns.len() {
            continue;
        }
        for (column, place) in columns.iter_mut().zip(places) {
            column.name = old[place].name.clone();
            let declared = state_kind(relation::column_type(state_view, place as i16 + 1));
            if let Some(declared) =
                declared.filter(|&kind| keeps_types && column.family.is_some_and(|own| own != kind))
            {
                column.sql = format!("strata_internal.{}_of({})", declared.name(), column.sql);
            }
        }
    }
}

pub fn outputs(columns: &[StateColumn]) -> String {
    columns.iter().map(|column| &*column.sql).collect::<Vec<_>>().join(", ")
}

pub fn query(rollup: &Rollup, view: Oid, columns: &[StateColumn]) -> String {
    format!(
        "{} AND {}",
        scan::view_query(rollup, &outputs(columns)),
        role::with_fixed_path(|| marker::spelling(view))
    )
}

/// Returns the states that an output is computed from, as SQL and with their families. An output that uses no state is
/// returned as it is.
fn states(rollup: &Rollup, output: usize) -> Vec<(String, Option<Kind>)> {
    let merging = rollup.definition.merging.as_ref().expect("it is mergeable");
    let (columns, Some((expr, gap))) = (&merging.columns, merging.written(output)) else {
        return vec![(Ident::output(output).to_string(), None)];
    };
    let names = |node: Expr| -> Vec<String> {
        let inputs = node.columns().map(|(_, number)| number as usize - 1);
        inputs
            .filter(|&input| matches!(columns[input], Column::State(..)))
            .map(|input| Ident::output(input).to_string())
            .collect()
    };
    let packed = |node: Expr| {
        let NodeKind::FuncExpr { function, .. } = node.node_kind() else { return None };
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
    let mut states = Vec::new();
    for node in expr.nodes_down_to(|node| packed(node).is_some()) {
        let state = packed(node).or_else(|| {
            matches!(node.node_kind(), NodeKind::Var { .. }).then(|| names(node).pop())?
        });
        let state = state.map(|state| (state, state_kind(node.type_oid())));
        states.extend(state.filter(|state| !states.contains(state)));
    }
    // Where history lacks some of a column's states, show NULL.
    if let Some(horizon) = gap.since.max(gap.imported) {
        let (definition, bucket) =
            (&rollup.definition, Ident::output(rollup.definition.bucket_output));
        let is_known = definition.bucket_type.condition(&bucket, &(horizon..NULL + 1).into());
        states
            .iter_mut()
            .for_each(|(state, _)| *state = format!("CASE WHEN {is_known} THEN {state} END"));
    }
    if states.is_empty() { vec![(Ident::output(output).to_string(), None)] } else { states }
}
