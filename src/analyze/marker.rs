//! `strata_internal.needs(relation)`, a marker condition that is always true.
//!
//! It makes a view depend on another relation, for DROP and for the order of a dump. A definition
//! also uses it to name its query view and the rollups that it is a level of.

use crate::catalog::SCHEMA;
use crate::pg::call::sql_function;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::{Oid, relation, routine};
use pgrx::pg_sys::REGCLASSOID;

sql_function!(strata_needs, |_| true);

pub fn spelling(relation: Oid) -> String {
    format!("{SCHEMA}.needs({})", relation::regclass(relation))
}

pub fn of(relation: Oid) -> Expr {
    Expr::template(&spelling(relation), &[])
}

/// The relations that the query's WHERE clause marks, and the rest of that clause.
pub fn split(query: Query) -> (Vec<Oid>, Vec<Expr>) {
    let marked = |condition: Expr| match condition.node_kind() {
        NodeKind::FuncExpr { function, arguments }
            if routine::name(function) == "needs"
                && function == routine::find(SCHEMA, "needs", &[REGCLASSOID]) =>
        {
            arguments[0].constant()?.map(|relation| relation.get::<Oid>())
        }
        _ => None,
    };
    let conditions = query.where_clause().map(Expr::conjuncts).unwrap_or_default();
    (
        conditions.iter().filter_map(|&condition| marked(condition)).collect(),
        conditions.iter().copied().filter(|&condition| marked(condition).is_none()).collect(),
    )
}
