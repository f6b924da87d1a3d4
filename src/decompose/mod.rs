//! Splits any summary query into queries that the engine can keep, and an outer query that reads them.
//!
//! Each inner rollup equals its query in every snapshot, so the whole does too, as long as each step here is an
//! identity of SQL. `import` reads the query into a `Tree`, `inputs` finds the joins that can be stored,
//! `summary` makes the query of each inner rollup, and `outer` prints what is left.

mod buckets;
mod existence;
mod import;
mod inputs;
mod keys;
mod outer;
mod reshape;
mod summary;
mod tree;
mod window;

pub use import::require_unfiltered;
pub use window::require_no_row_security;

use crate::aggregates::Aggregate;
use crate::analyze::{check, stability};
use crate::error::Error;
use crate::pg::clauses::{JoinKind, JoinTree, RangeEntry};
use crate::pg::edit::as_portable_text;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::relation::{self, Kind};
use crate::pg::{Oid, role};
use strata_core::sql::Ident;

/// How deep views, CTEs and subqueries may be nested.
const DEEPEST: usize = 32;
/// How many items all the FROM clauses may have, with views and CTEs written out.
const MOST_ITEMS: usize = 256;
const MOST_INNER_ROLLUPS: usize = 64;
/// How large an expression may grow when the outputs of subqueries are written out in it.
const MOST_NODES: usize = 50_000;

fn too_complex(what: String) -> ! {
    Error::Explained {
        code: pgrx::PgSqlErrorCode::ERRCODE_STATEMENT_TOO_COMPLEX,
        message: format!("the query of a rollup cannot {what}"),
        hint: "Make rollups of its parts, and combine them in a view.".into(),
    }
    .raise()
}

/// Creates what a decomposed query needs.
pub trait Keeper {
    /// Returns the name of the view of an inner rollup that has this query.
    fn rollup(&self, query: Query) -> Ident;

    /// Returns the name of a row type with the columns of this query.
    fn row_type(&self, query: Query) -> Ident;
}

pub enum Shape {
    /// The engine keeps the query as it is.
    AsWritten,
    /// The engine keeps this query, which has the same rows.
    Rewritten(Query),
    Outer(Outer),
}

pub struct Outer {
    /// A SELECT that reads the inner rollups.
    pub text: String,
    /// What a read goes through besides the query's own groups, as in "each value of t.c".
    pub costs: Vec<String>,
}

/// With `needs_outer`, the shape is `Outer` even if the engine could keep the query as a whole.
pub fn decompose(query: Query, keeper: &dyn Keeper, needs_outer: bool) -> Shape {
    check::depth(query.depth());
    count_rows_plainly(query);
    if !needs_outer && is_kept_as_written(query) {
        return Shape::AsWritten;
    }
    role::with_fixed_path(|| {
        as_portable_text(|| {
            let (tree, block) = import::import(query, keeper);
            let printer = outer::Printer::new(&tree, keeper);
            match printer.as_one_rollup(&block).filter(|_| !needs_outer) {
                Some(text) => Shape::Rewritten(Query::of(&text, None)),
                None => Shape::Outer(printer.finish(&block)),
            }
        })
    })
}

/// Whether a relation is a view whose query stands for it. Those of rollups and aggregating tables are read as tables.
pub fn is_expanded(relation: Oid) -> bool {
    use crate::catalog::{self, aggregating, distributed::Distributed};
    relation::kind(relation) == Some(Kind::View)
        && !catalog::is_internal(relation)
        && aggregating::of_view(relation).is_none()
        && Distributed::of_views(&[relation]).is_empty()
        && Query::of_view(relation).is_some_and(|query| !query.reads_internal())
}

fn is_kept_as_written(query: Query) -> bool {
    let mut unvisited = query.join_trees();
    while let Some(node) = unvisited.pop() {
        match node {
            JoinTree::Join { kind, sides, .. } if kind != JoinKind::Full => {
                unvisited.extend(*sides)
            }
            JoinTree::Entry(index) if matches!(query.entry(index), RangeEntry::Relation { oid, .. } if !is_expanded(oid)) =>
                {}
            _ => return false,
        }
    }
    let keys =
        || Vec::from_iter(query.targets().into_iter().filter(|it| it.is_key).map(|it| it.expr));
    let mut nodes = query.expressions().into_iter().flat_map(Expr::nodes);
    query.unusual_clause().is_none()
        && nodes.all(|node| node.is_aggregate() || stability::fault(node).is_none())
        && buckets::hidden_in(&keys()).is_none()
}

/// Turns `count(t)` into `count(*)`, unless an outer join can leave out the row of `t`.
fn count_rows_plainly(query: Query) {
    query.rewrite_outputs(|node| {
        let NodeKind::Aggref { arguments, filter: None, is_distinct_or_ordered: false, .. } =
            node.node_kind()
        else {
            return None;
        };
        let NodeKind::Var { table, column: 0 } = arguments.first()?.node_kind() else {
            return None;
        };
        let is_always_there = query
            .from()
            .iter()
            .any(|it| it.index == table && it.relation.is_some() && !it.is_nullable);
        (is_always_there && Aggregate::called_by(node)?.is_builtin("count"))
            .then(|| Expr::template("pg_catalog.count(*)", &[]))
    });
}
