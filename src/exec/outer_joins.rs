//! Changes to the nullable side of an outer join, and to a table in an EXISTS condition.
//!
//! A ⟕ B is A ⋈ B, plus all of A with NULLs, less A ⋈ M with NULLs, where M is the set of values on which B has
//! a match. So its change is that of an inner join to ΔB, less that of one to ΔM. EXISTS is A ⋈ M, and
//! NOT EXISTS is A less that.

use super::joined_rows::{self, Change};
use crate::analyze::joins::{Irregular, Matching, mentions};
use crate::catalog::Part;
use crate::code::as_owner;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::row_counts::RowCounts;
use crate::pg::snapshot::Snapshot;
use crate::pg::sublink::Existence;
use crate::pg::{relation, role, text};
use crate::rollup::Rollup;
use strata_core::sql::{Ident, list};

/// Returns −ΔM for a changed table, or `None` if it is only inner-joined.
pub fn changed_matches(
    base: &Rollup,
    change: &Change,
    snapshot: &Snapshot,
) -> Result<Option<Change>, Irregular> {
    let (definition, stored) = (&base.definition, base.query(Part::Definition));
    let table = &definition.tables[change.position];
    let Some(Matching { keys, own }) = Matching::of(stored, table.index)? else { return Ok(None) };
    let place = |column: i16| definition.joined_column((table.index, column));
    let each =
        |item: &dyn Fn(i16) -> String| -> String { keys.iter().map(|&key| item(key)).collect() };
    let width = definition.joined_layouts().len();
    let names = keys.iter().map(|&key| Ident::output(place(key)));
    let text = format!(
        "SELECT * FROM (
             SELECT {changed} sign(count(found) - net)::bigint - sign(count(found))::bigint FROM
                 (SELECT {selected} sum({count}) AS net FROM {changes} {grouping} HAVING sum({count}) <> 0) AS changed
             LEFT JOIN LATERAL (SELECT {columns} true AS found FROM {table} {limit}) AS now ON {is_equal} true
             GROUP BY {changed} net HAVING (count(found) > 0) <> (count(found) > net)
         ) AS matches",
        changed = each(&|key| format!("changed.key_{key}, ")),
        selected = each(&|key| format!("{} AS key_{key}, ", Ident::output(place(key)))),
        count = Ident::output(width),
        changes = change.rows.name(),
        grouping =
            if keys.is_empty() { String::new() } else { format!("GROUP BY {}", list(names)) },
        columns = each(&|key| format!(
            "{} AS key_{key}, ",
            text::quote(&relation::column_name(table.oid, key))
        )),
        table = relation::qualified_name(table.oid),
        limit = if keys.is_empty() { "LIMIT greatest(net, 0) + 1" } else { "" },
        is_equal = each(&|key| format!("now.key_{key} = changed.key_{key} AND ")),
    );
    let rows = RowCounts::new(definition.joined_layouts())
        .no_rows()
        .renamed(&format!("matches_{}", change.position));
    let is_indexed =
        keys.is_empty() || keys.iter().any(|&key| relation::has_index_on(table.oid, key));
    let settings = if is_indexed { joined_rows::CHEAP_PROBES } else { joined_rows::NO_LOOPS };
    as_owner(base, settings, || {
        let query = role::run_as(role::SYSTEM, || Query::of(&text, Some(&change.rows)));
        for &condition in &own {
            query
                .subquery(1)
                .subquery(1)
                .add_condition(joined_rows::over_rows(definition, condition));
            query.subquery(1).subquery(2).add_condition(condition.on_table_1());
        }
        joined_rows::hide_filters(query.subquery(1).subquery(1), 1);
        let found = query.targets();
        let column =
            |(at, column): (usize, Expr)| match keys.iter().position(|&key| place(key) == at) {
                Some(key) => found[key].expr,
                None => column.as_constant(None),
            };
        let columns = joined_rows::columns(definition, stored).into_iter().enumerate().map(column);
        query.set_outputs(columns.chain([found[keys.len()].expr]));
        rows.append(query, Some(&change.rows), snapshot);
    });
    Ok(Some(Change { position: change.position, rows, is_of_matches: true }))
}

/// Has each of the `tables`, which stand for ΔM, be NULL for all but the equalities of its own join.
pub fn show_nulls(query: Query, tables: &[usize]) {
    let nulled = |expr: Expr, own: Option<usize>| {
        expr.rewrite(|node| match node.node_kind() {
            NodeKind::Var { table, .. } if tables.contains(&table) && Some(table) != own => {
                Some(node.as_constant(None))
            }
            _ => None,
        })
    };
    query.set_outputs(query.targets().into_iter().map(|target| nulled(target.expr, None)));
    query.rewrite_conditions(|condition| {
        let own = tables.iter().copied().find(|table| condition.nullable.contains(table));
        // ΔM has applied the conditions on its table alone.
        let mut parts = condition.expr.conjuncts();
        parts.retain(|&part| own.is_none_or(|own| mentions(part, own) != (true, false)));
        Some(nulled(Expr::all(&parts)?, own))
    });
}

/// Replaces an EXISTS condition by a join to `matches`, which has the `columns` of its table and then −ΔM. Returns
/// by how much each joined row's count changes.
pub fn join_matches(query: Query, existence: &Existence, matches: Query, columns: &[i16]) -> Expr {
    let (index, outputs) = (existence.table.index, query.join_instead(existence, matches));
    // ΔM has applied the conditions on its table alone.
    for condition in existence.conditions.iter().filter(|&&it| mentions(it, index) != (true, false))
    {
        query.add_condition(condition.rewrite(|node| match node.node_kind() {
            NodeKind::Var { table, column } if table == index => {
                Some(outputs[columns.iter().position(|&it| it == column)?].declared_like(node))
            }
            _ => None,
        }));
    }
    Expr::template(if existence.is_negated { "$1" } else { "-$1" }, &outputs[columns.len()..])
}
