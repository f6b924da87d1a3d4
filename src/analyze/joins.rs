//! How the rows of an outer-joined table, or of one in an EXISTS condition, are matched.

use super::failing::can_fail;
use super::spelling::has_plain_text;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::routine::{self, Comparison};
use crate::pg::{Oid, types};
use pgrx::pg_sys::{DATEOID, INT2OID, INT4OID, INT8OID, TEXTOID, UUIDOID, VARCHAROID};
use std::collections::BTreeSet;

/// A join whose result does not follow from the values that gain or lose their matches.
pub struct Irregular;

/// Whether `expr` mentions the table at `index`, and whether it mentions any other.
pub fn mentions(expr: Expr, index: usize) -> (bool, bool) {
    (
        expr.columns().any(|(table, _)| table == index),
        expr.columns().any(|(table, _)| table != index),
    )
}

/// If `condition` equates a column of the table at `index` with something of other tables, returns that column.
pub fn equated_column(condition: Expr, index: usize) -> Option<i16> {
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

/// Returns the pairs of columns of two tables that have the same bytes in each row that joins both. Each is a table's index and a column's number.
pub fn identical_columns(query: Query) -> Vec<[(usize, i16); 2]> {
    // `has_one_spelling` is too wide here: two columns can each have one spelling, and differ in scale or padding.
    const ONE_SPELLING: [Oid; 7] =
        [INT2OID, INT4OID, INT8OID, DATEOID, UUIDOID, TEXTOID, VARCHAROID];
    let pair = |part: Expr| {
        let [left, right]: [Expr; 2] = part.children().try_into().ok()?;
        let columns = [left.column()?, right.column()?];
        let is_plain =
            left.type_oid() == right.type_oid() && ONE_SPELLING.contains(&left.type_oid());
        (is_plain && columns.iter().all(|&(index, _)| equated_column(part, index).is_some()))
            .then_some(columns)
    };
    inner_conditions(query).filter_map(pair).collect()
}

/// Returns conditions on the table at `index` alone, which cannot fail, and without which its rows join nothing.
pub fn own_filters(query: Query, index: usize) -> Vec<Expr> {
    let is_preserved = query.from().iter().any(|item| item.index == index && !item.is_nullable);
    let is_own = |&part: &Expr| {
        is_preserved
            && part.nodes().into_iter().all(|node| node.sublink().is_none())
            && mentions(part, index) == (true, false)
            && !can_fail(part)
    };
    inner_conditions(query).filter(is_own).collect()
}

/// The parts of WHERE, and of the ON of each inner join.
fn inner_conditions(query: Query) -> impl Iterator<Item = Expr> {
    query
        .conditions()
        .into_iter()
        .filter(|it| it.nullable.is_empty())
        .flat_map(|it| it.expr.conjuncts())
}

/// A row has a match if the table has one that passes `own`, and has its values in `keys`.
pub struct Matching {
    pub keys: Vec<i16>,
    pub own: Vec<Expr>,
}

impl Matching {
    /// `on` are the conditions of the join to the table at `index`.
    pub fn on(on: &[Expr], index: usize) -> Result<Self, Irregular> {
        let of_kind = |kind| on.iter().copied().filter(move |&part| mentions(part, index) == kind);
        let keys: Option<BTreeSet<i16>> =
            of_kind((true, true)).map(|part| equated_column(part, index)).collect();
        Ok(Self {
            keys: Vec::from_iter(keys.ok_or(Irregular)?),
            own: of_kind((true, false)).collect(),
        })
    }

    /// `None` for a table that is only inner-joined.
    pub fn of(query: Query, index: usize) -> Result<Option<Self>, Irregular> {
        let (existences, mut joins) = (query.existences(), query.conditions());
        if let Some(existence) = existences.iter().find(|it| it.table.index == index) {
            return Self::on(&existence.conditions, index).map(Some);
        }
        joins.retain(|join| join.nullable.contains(&index));
        // Its row of NULLs would have to be put into these too.
        let mut others =
            existences.into_iter().flat_map(|it| it.conditions).chain(query.function_calls());
        match &joins[..] {
            [] => Ok(None),
            [own] if own.nullable.len() == 1 && !others.any(|it| mentions(it, index).0) => {
                Self::on(&own.expr.conjuncts(), index).map(Some)
            }
            _ => Err(Irregular),
        }
    }
}
