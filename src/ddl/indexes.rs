//! Warning of the indexes that a new rollup needs, to cost only what changes.

use crate::analyze::merging::Column;
use crate::analyze::removal::Rule;
use crate::catalog::Part;
use crate::error;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::routine::Comparison;
use crate::pg::sql::sql;
use crate::pg::{Oid, generated, relation, text};
use crate::rollup::Rollup;

/// Whether the table, or each of its leaves, has an index that starts with the column.
fn is_indexed(table: Oid, column: i16) -> bool {
    const LEAVES: &str = "SELECT relation, attnum::integer FROM strata_internal.family($1, NULL)
        JOIN pg_attribute ON (attrelid, attname) = (relation, $2::name) WHERE is_leaf";
    let leaves = sql(LEAVES).bind(table).bind(relation::column_name(table, column));
    let leaves = leaves.rows(|row| (row.get::<Oid>(0), row.get::<i32>(1) as i16));
    relation::has_index_on(table, column)
        || !leaves.is_empty()
            && leaves.iter().all(|&(leaf, column)| relation::has_index_on(leaf, column))
}

fn warn(table: Oid, column: i16, kind: &str, so: &str) {
    let name = relation::column_name(table, column);
    error::warning(
        format!(
            "\"{}\" has no index on its {kind} \"{name}\", so {so} will scan it",
            relation::name(table)
        ),
        format!(
            "Run: CREATE INDEX ON {} ({});",
            relation::qualified_name(table),
            text::quote(&name)
        ),
    );
}

pub fn warn_if_missing(base: &Rollup) {
    let source = base.source_rows();
    match source.column {
        Some(time) if generated::is_virtual(source.table, time) => error::warning(
            format!(
                "the time column \"{}\" is virtual, so reads and refreshes of the rollup will scan its table",
                relation::column_name(source.table, time)
            ),
            "Make it a STORED generated column, and index it.".into(),
        ),
        Some(time) if !is_indexed(source.table, time) => {
            warn(source.table, time, "time column", "reads and refreshes of the rollup")
        }
        Some(_) => {}
        None => of_keys(base),
    }
    of_joins(base);
}

/// With no time, only an index on a key finds the rows of a group that has to be computed again.
fn of_keys(base: &Rollup) {
    let (definition, targets) = (&base.definition, base.query(Part::Definition).targets());
    let subtracts = |(column, output): (&Column, usize)| match column {
        Column::State(aggregate, _) => Rule::of(*aggregate, targets[output].expr).subtracts(),
        _ => true,
    };
    let all_subtract =
        definition.merging.as_ref().is_some_and(|it| it.columns.iter().zip(0..).all(subtracts));
    let keys: Vec<i16> = definition.keys.iter().filter_map(|key| key.source_column).collect();
    if !all_subtract
        && !keys.is_empty()
        && !keys.iter().any(|&key| is_indexed(definition.source(), key))
    {
        warn(definition.source(), keys[0], "group key", "computing a changed group again");
    }
}

/// A change to one table finds its rows in another by the columns that they are joined on. An index on any one will do.
fn of_joins(base: &Rollup) {
    let sides = |condition: Expr| match condition.node_kind() {
        NodeKind::OpExpr { operator, arguments }
            if Comparison::of(operator) == Some(Comparison::Equal) =>
        {
            Some([arguments.first()?.column()?, arguments.get(1)?.column()?])
                .filter(|[one, other]| one.0 != other.0)
        }
        _ => None,
    };
    let conditions = base.query(Part::Definition).conditions();
    let joins =
        conditions.iter().flat_map(|condition| condition.expr.conjuncts()).filter_map(sides);
    let joins: Vec<[(usize, i16); 2]> =
        joins.flat_map(|[one, other]| [[one, other], [other, one]]).collect();
    let mut warned = Vec::new();
    for table in base.definition.tables.iter().filter(|table| base.tables().contains(&table.oid)) {
        for &[(_, column), (other, _)] in joins.iter().filter(|[own, _]| own.0 == table.index) {
            let mut same = joins.iter().filter(|[own, to]| (own.0, to.0) == (table.index, other));
            let first = same.clone().next().map(|[own, _]| own.1);
            if first == Some(column)
                && !warned.contains(&(table.oid, column))
                && !same.any(|[own, _]| is_indexed(table.oid, own.1))
            {
                warn(table.oid, column, "join column", "each change to the other side of the join");
                warned.push((table.oid, column));
            }
        }
    }
}
