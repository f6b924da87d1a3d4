//! `strata.add_state_view`: a rollup's rows, with states in place of values.

use super::create::{lasting_schema, require_free};
use super::level::mergeable_argument;
use super::parts;
use crate::catalog::Rollup;
use crate::definition::marker;
use crate::definition::merging::Column;
use crate::merge::positional_name;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::expr::{Expr, Shape};
use crate::pg::utility::NewView;
use crate::pg::{relation, role, routine, transaction};
use crate::read;
use pgrx::pg_sys::INTERVALOID;

sql_function!(strata_add_state_view, add_state_view);

fn add_state_view(call: &Call) -> Opaque {
    transaction::require_writable(c"strata.add_state_view");
    let target = NewView::parse(&call.required::<String>(0, "the name"));
    let (schema, (rollup, view)) = (lasting_schema(&target), mergeable_argument(call));
    require_free(schema, &target.name);

    let shown: Vec<String> = (1..=relation::column_count(view))
        .map(|number| relation::column_name(view, number as i16))
        .collect();
    let (mut names, mut outputs) = (Vec::new(), Vec::new());
    for (output, name) in shown.iter().enumerate() {
        let states = states(&rollup, output);
        // A column that is made of several aggregates gives one for each.
        let numbered =
            (1..).map(|number| format!("{}_{number}", &name[..name.floor_char_boundary(58)]));
        match states.len() {
            1 => names.push(name.clone()),
            count => names.extend(
                numbered
                    .filter(|free| !shown.contains(free) && !names.contains(free))
                    .take(count)
                    .collect::<Vec<_>>(),
            ),
        }
        outputs.extend(states);
    }
    let query = format!(
        "{} AND {}",
        read::view_query(&rollup, &outputs.join(", ")),
        role::with_fixed_path(|| marker::spelling(view))
    );
    Opaque::of(parts::build_view(&rollup, schema, &target.name, &names, &query))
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
    if states.is_empty() { vec![positional_name(output)] } else { states }
}
