//! Planning a read of a distributed rollup, on the coordinator and on a node.

use super::shard::{self, Blueprint, sibling};
use crate::error::{self, Error};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::lock::{self, Mode};
use crate::pg::query::Query;
use crate::pg::{Oid, relation, role, routine, sharding, text};
use crate::rollup::Rollup;
use crate::scan::filters;
use crate::storage::{parts, views};

sql_function!(strata_on_shard, |_| -> bool { Error::NotByHand("on_shard").raise() });
sql_function!(strata_on_shard_support, require_citus_table);

/// Refuses an `on_shard` call that our planner hook has not replaced, since the shard would look empty.
fn require_citus_table(call: &Call) -> Opaque {
    let table =
        call.simplification().and_then(|request| request.table_of(*request.arguments().first()?));
    if table.is_some_and(|table| sharding::spread_of(table).is_none()) {
        Error::unsupported(
            "a distributed rollup can be read only through Citus, with pg_strata preloaded on every node",
            "Add pg_strata to shared_preload_libraries, after citus.",
        )
        .raise();
    }
    Opaque::no_row()
}

struct Marker {
    condition: Expr,
    /// The table's index in the range table.
    index: usize,
    table: Oid,
    states: Oid,
}

fn marker(query: Query) -> Option<Marker> {
    query.where_clause()?.conjuncts().into_iter().find_map(|condition| {
        let NodeKind::FuncExpr { function, arguments } = condition.node_kind() else { return None };
        let is_marker = !routine::is_builtin(function)
            && routine::name(function) == "on_shard"
            && routine::is_ours(function);
        let (index, _) = arguments.first().filter(|_| is_marker)?.column()?;
        let table = query.from().into_iter().find(|item| item.index == index)?.relation?;
        Some(Marker { condition, index, table, states: arguments[1].constant()??.get() })
    })
}

pub fn on_plan(statement: Query) {
    let queries = statement.and_inner();
    let mut is_on_coordinator = false;
    for (query, marker) in queries.iter().filter_map(|&query| Some((query, marker(query)?))) {
        match sharding::spread_of(marker.table) {
            Some(_) => is_on_coordinator = true,
            None => add_rollup(query, &marker),
        }
    }
    if is_on_coordinator {
        queries.into_iter().for_each(pass_conditions_down);
    }
}

/// Adds the rows of the node's rollup to a shard's. The shard stays in the range table, so its rights are checked.
fn add_rollup(query: Query, marker: &Marker) {
    let blueprint = Blueprint::required(marker.states);
    let number = shard::number_of(marker.table, blueprint.storage);
    let (source, names) =
        (sibling(blueprint.source(), number).1, views::column_names(marker.states));
    let is_there = |view: Oid| {
        lock::relation(view, Mode::AccessShare);
        Rollup::of_view(view).is_some_and(|rollup| rollup.definition.source() == source)
    };
    let local = shard::rollup_of(number).map(|entry| entry.view).filter(|&view| is_there(view));
    let live = local.map_or_else(
        || {
            let numbers: Vec<i16> = (1..=names.len() as i16).collect();
            let columns = parts::declarations(marker.states, &numbers, |at, _, kind| {
                format!("{} {kind}", text::quote(&names[at]))
            });
            format!(
                "strata_internal.compute_shard({}, {}) AS ({})",
                marker.states.to_u32(),
                marker.table.to_u32(),
                columns.join(", ")
            )
        },
        |view| relation::qualified_name(view).to_string(),
    );
    let columns = text::quote_all(&names);
    let text = format!(
        "SELECT * FROM (SELECT {columns} FROM {} UNION ALL SELECT {columns} FROM {live}) AS both_sides",
        relation::qualified_name(marker.table)
    );
    let stand_in = role::run_as(role::SYSTEM, || Query::of(&text, None));
    stand_in.subquery(1).subquery(2).waive_rights();
    query.set_where(
        &query
            .where_clause()
            .into_iter()
            .flat_map(Expr::conjuncts)
            .filter(|other| !other.is(marker.condition))
            .collect::<Vec<_>>(),
    );
    let numbers: Option<Vec<i16>> =
        names.iter().map(|name| relation::column_number(marker.table, name)).collect();
    query.replace_table(
        marker.index,
        stand_in.expanded(),
        &numbers.unwrap_or_else(|| error::internals_altered()),
    );
}

/// Pushes conditions into subqueries that merge shards. Citus does not, and would fetch every state.
fn pass_conditions_down(query: Query) {
    let conditions = query.where_clause().map(Expr::conjuncts).unwrap_or_default();
    for item in query.from().into_iter().filter(|item| !item.is_nullable) {
        let Some(inner) = query
            .plain_subquery(item.index)
            .filter(|inner| inner.and_inner().into_iter().any(|below| marker(below).is_some()))
        else {
            continue;
        };
        let targets = inner.targets();
        let passes = |(table, column): (usize, i16)| {
            let target = usize::try_from(column - 1)
                .ok()
                .and_then(|at| targets.get(at))
                .filter(|_| table == item.index);
            target.is_some_and(|target| {
                target.expr.column().is_some() && (target.is_key || !inner.is_aggregating())
            })
        };
        for condition in filters::safe(&conditions) {
            if compares_one_column(condition) && condition.columns().all(passes) {
                inner.add_condition(condition.with_columns(|output| targets[output].expr.copy()));
            }
        }
    }
}

/// Whether a condition compares one column as GROUP BY would, and so keeps or drops whole groups.
fn compares_one_column(condition: Expr) -> bool {
    let (operator, sides) = match condition.node_kind() {
        NodeKind::OpExpr { operator, arguments } => (operator, arguments),
        NodeKind::ScalarArrayOpExpr { operator, left, array, .. } => (operator, vec![left, array]),
        _ => return false,
    };
    let [side] =
        sides.into_iter().filter(|&side| filters::has_columns(side)).collect::<Vec<_>>()[..]
    else {
        return false;
    };
    let column = if let NodeKind::RelabelType(inner) = side.node_kind() { inner } else { side };
    column.column().is_some()
        && column.collation() == condition.input_collation()
        && routine::is_builtin(column.type_oid())
        && routine::Comparison::of(operator).is_some()
        && !condition.nodes().into_iter().any(Expr::is_outer)
}
