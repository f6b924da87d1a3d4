//! Warning of the indexes that a new rollup needs, to cost only what changes.

use super::costs;
use crate::catalog::Part;
use crate::error;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::routine::Comparison;
use crate::pg::sql::sql;
use crate::pg::{Oid, generated, relation, text};
use crate::rollup::Rollup;

/// Whether the table, or each of its leaves, has an index that starts with the column.
pub fn is_indexed(table: Oid, column: i16) -> bool {
    const LEAVES: &str = "SELECT relation, attnum::integer FROM strata_internal.family($1, NULL)
        JOIN pg_attribute ON (attrelid, attname) = (relation, $2::name) WHERE is_leaf";
    let leaves = sql(LEAVES).bind(table).bind(relation::column_name(table, column));
    let leaves = leaves.rows(|row| (row.get::<Oid>(0), row.get::<i32>(1) as i16));
    relation::has_index_on(table, column)
        || !leaves.is_empty()
            && leaves.iter().all(|&(leaf, column)| relation::has_index_on(leaf, column))
}

/// An index that a rollup lacks.
struct Missing {
    table: Oid,
    column: i16,
    kind: &'static str,
    /// What would use it.
    user: &'static str,
}

pub fn warn_if_missing(bases: &[Rollup]) {
    let mut warned = Vec::new();
    for Missing { table, column, kind, user } in
        bases.iter().flat_map(|base| of_source(base).into_iter().chain(of_joins(base)))
    {
        if !warned.contains(&(table, column)) {
            let name = relation::column_name(table, column);
            error::warning(
                format!(
                    "\"{}\" has no index on its {kind} \"{name}\", so {user} will scan it",
                    relation::name(table)
                ),
                format!(
                    "Run: CREATE INDEX ON {} ({});",
                    relation::qualified_name(table),
                    text::quote(&name)
                ),
            );
            warned.push((table, column));
        }
    }
}

fn of_source(base: &Rollup) -> Option<Missing> {
    let source = base.source_rows();
    let Some(column) = source.column else { return of_keys(base) };
    if generated::is_virtual(source.table, column) {
        error::warning(
            format!(
                "the time column \"{}\" is virtual, so reads and refreshes of the rollup will scan its table",
                relation::column_name(source.table, column)
            ),
            "Make it a STORED generated column, and index it.".into(),
        );
        return None;
    }
    (!is_indexed(source.table, column)).then_some(Missing {
        table: source.table,
        column,
        kind: "time column",
        user: "reads and refreshes of the rollup",
    })
}

/// With no time, only an index on a key finds the rows of a group that has to be computed again.
fn of_keys(base: &Rollup) -> Option<Missing> {
    let table = base.definition.source();
    let keys: Vec<i16> = base.definition.keys.iter().filter_map(|key| key.source_column).collect();
    let is_missing =
        !costs::only_subtracts(base) && !keys.iter().any(|&key| is_indexed(table, key));
    is_missing.then_some(Missing {
        table,
        column: *keys.first()?,
        kind: "group key",
        user: "computing a changed group again",
    })
}

/// A change to one table finds its rows in another by the columns that they are joined on. An index on any one will do.
fn of_joins(base: &Rollup) -> Vec<Missing> {
    let sides = |condition: Expr| match condition.node_kind() {
        NodeKind::OpExpr { operator, arguments }
            if Comparison::of(operator) == Some(Comparison::Equal) =>
        {
            Some([arguments.first()?.column()?, arguments.get(1)?.column()?])
                .filter(|[one, other]| one.0 != other.0)
        }
        _ => None,
    };
    let query = base.query(Part::Definition);
    let on_clauses =
        query.conditions().into_iter().filter(|it| it.is_join).flat_map(|it| it.expr.conjuncts());
    let joins = on_clauses.chain(query.opened_where()).filter_map(sides);
    let joins: Vec<[(usize, i16); 2]> =
        joins.flat_map(|[one, other]| [[one, other], [other, one]]).collect();
    let mut missing = Vec::new();
    for table in base.definition.tables.iter().filter(|table| base.tables().contains(&table.oid)) {
        for &[(_, column), (other, _)] in joins.iter().filter(|[own, _]| own.0 == table.index) {
            let mut same = joins.iter().filter(|[own, to]| (own.0, to.0) == (table.index, other));
            let first = same.clone().next().map(|[own, _]| own.1);
            if first == Some(column) && !same.any(|[own, _]| is_indexed(table.oid, own.1)) {
                missing.push(Missing {
                    table: table.oid,
                    column,
                    kind: "join column",
                    user: "each change to the other side of the join",
                });
            }
        }
    }
    missing
}
