//! Changes to the nullable side of an outer join.
//!
//! A ⟕ B is A ⋈ B, plus all of A with NULLs, less A ⋈ M with NULLs, where M is the set of values on which B has
//! a match. So its change is that of an inner join to ΔB, less that of one to ΔM.

use super::joined_rows::{self, Change};
use crate::catalog::Part;
use crate::code::as_owner;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::routine::{self, Comparison};
use crate::pg::row_counts::RowCounts;
use crate::pg::snapshot::Snapshot;
use crate::pg::{relation, role, text, types};
use crate::rollup::Rollup;
use crate::storage::has_plain_text;
use pgrx::pg_sys::{TEXTOID, VARCHAROID};
use std::collections::BTreeSet;
use strata_core::sql::{Ident, list};

/// A join whose result does not follow from the changed rows in that way.
pub struct Irregular;

/// Whether `expr` mentions the table at `index`, and whether it mentions any other.
pub fn mentions(expr: Expr, index: usize) -> (bool, bool) {
    (
        expr.columns().any(|(table, _)| table == index),
        expr.columns().any(|(table, _)| table != index),
    )
}

/// If `condition` equates a column of the table at `index` with something of other tables, returns that column.
fn equated_column(condition: Expr, index: usize) -> Option<i16> {
    let NodeKind::OpExpr { operator, arguments } = condition.node_kind() else { return None };
    let [left, right] = arguments.try_into().ok()?;
    let (own, other): (Expr, Expr) =
        if mentions(left, index).0 { (left, right) } else { (right, left) };
    let is_equality =
        routine::is_builtin(operator) && Comparison::of(operator) == Some(Comparison::Equal);
    // Matches are counted by the column's own equality. A cast can hide another, as that of `varchar` to `character` does.
    let column = own.nodes().pop()?;
    let [declared, compared] = [column, own].map(|it| types::base_type(it.type_oid()));
    let is_plain = has_plain_text(declared) && declared == compared
        || [declared, compared] == [VARCHAROID, TEXTOID]
        || types::is_enum(declared) && column.is(own);
    let compares_bytes =
        [condition.input_collation(), column.collation()].into_iter().all(types::compares_bytes);
    (is_equality && is_plain && compares_bytes && !mentions(other, index).0)
        .then_some(own.column()?.1)
}

/// Returns −ΔM for a changed table, or `None` if no outer join can null it.
pub fn changed_matches(
    base: &Rollup,
    change: &Change,
    snapshot: &Snapshot,
) -> Result<Option<Change>, Irregular> {
    let (definition, stored) = (&base.definition, base.query(Part::Definition));
    let table = &definition.tables[change.position];
    let mut joins = stored.conditions();
    joins.retain(|join| join.nullable.contains(&table.index));
    let on = match &joins[..] {
        [] => return Ok(None),
        [own] if own.nullable.len() == 1 => own.expr.conjuncts(),
        _ => return Err(Irregular),
    };
    let of_kind =
        |kind| on.iter().copied().filter(move |&part| mentions(part, table.index) == kind);
    let keys: Option<BTreeSet<i16>> =
        of_kind((true, true)).map(|part| equated_column(part, table.index)).collect();
    let (keys, own): (Vec<i16>, Vec<Expr>) =
        (Vec::from_iter(keys.ok_or(Irregular)?), of_kind((true, false)).collect());

    let place = |column: i16| definition.joined_column((table.index, column));
    let each =
        |item: &dyn Fn(i16) -> String| -> String { keys.iter().map(|&key| item(key)).collect() };
    let width = definition.joined_layouts().len();
    let names = keys.iter().map(|&key| Ident::output(place(key)));
    let text = format!(
        "SELECT * FROM (
             SELECT {changed} sign(count(found) - net)::bigint - sign(count(found))::bigint FROM
                 (SELECT {selected} sum({count}) AS net FROM {changes} {grouping}) AS changed
                 LEFT JOIN (SELECT {columns} true AS found FROM {table}) AS now ON {is_equal} true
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
        is_equal = each(&|key| format!("now.key_{key} = changed.key_{key} AND ")),
    );
    let rows = RowCounts::new(definition.joined_layouts())
        .no_rows()
        .renamed(&format!("matches_{}", change.position));
    let is_indexed = keys.iter().any(|&key| relation::has_index_on(table.oid, key));
    as_owner(base, if is_indexed { &[] } else { joined_rows::NO_LOOPS }, || {
        let query = role::run_as(role::SYSTEM, || Query::of(&text, Some(&change.rows)));
        for &condition in &own {
            let of_changes = condition.rewrite(|node| match node.node_kind() {
                NodeKind::Var { column, .. } => Some(node.as_column(1, place(column) as i16 + 1)),
                _ => None,
            });
            query.subquery(1).subquery(1).add_condition(of_changes);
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
