//! Rewrites the user's query into the forms that are stored as a rollup's internal views.

use super::recipes::{self, Obstacle};
use super::{bucket, gaps, is_row_count, marker};
use crate::catalog;
use crate::pg::edit::Output;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::Query;
use crate::pg::{Oid, relation, types};

pub fn outputs(query: Query) -> Vec<Output> {
    let targets = query.targets().into_iter().filter(|target| target.is_output || target.is_key);
    targets.map(|target| Output { expr: target.expr, is_key: target.is_key }).collect()
}

/// The columns that `expr` reads outside its aggregates and outside `keys`.
pub fn loose_columns(expr: Expr, keys: &[Expr]) -> Vec<Expr> {
    let is_key = |node: Expr| keys.iter().any(|key| key.same_as(node));
    let nodes = expr.nodes_down_to(|node| node.is_aggregate() || is_key(node)).into_iter();
    nodes
        .filter(|&node| matches!(node.node_kind(), NodeKind::Var { .. }) && !is_key(node))
        .collect()
}

/// Returns the columns that the query uses without grouping by them, as it may when it groups by their primary key.
fn dependent_columns(query: Query) -> Vec<Expr> {
    let outputs = outputs(query);
    let keys: Vec<Expr> =
        outputs.iter().filter(|output| output.is_key).map(|key| key.expr).collect();
    let used = outputs.iter().map(|output| output.expr).chain(query.having());
    used.flat_map(|expr| loose_columns(expr, &keys)).collect()
}

/// Returns the query without ORDER BY, with a bucket, every key and `count(*)` among its outputs, and with
/// dependent columns made into keys. Also returns the outputs of those new keys.
pub fn completed(query: Query) -> (Query, Vec<usize>) {
    let (mut outputs, mut promoted) = (outputs(query), Vec::new());
    for column in
        dependent_columns(query).into_iter().filter(|column| types::is_groupable(column.type_oid()))
    {
        let output =
            outputs.iter().position(|output| output.expr.same_as(column)).unwrap_or_else(|| {
                outputs.push(Output { expr: column, is_key: true });
                outputs.len() - 1
            });
        outputs[output].is_key = true;
        promoted.push(output);
    }
    // Each joined row must have the time of a row of its table.
    let is_source =
        |index: usize| query.relations().iter().any(|it| it.index == index && !it.is_nullable);
    if !bucket::search(&query.targets())
        .is_some_and(|it| it.column.is_none_or(|(table, _)| is_source(table)))
    {
        outputs.push(Output { expr: Expr::template(bucket::NO_TIME, &[]), is_key: true });
    }
    if !outputs.iter().any(|output| is_row_count(output.expr)) {
        outputs.push(Output { expr: Expr::template("count(*)", &[]), is_key: false });
    }
    (
        query.regrouped(&outputs, query.where_clause().as_slice(), query.having().as_slice()),
        promoted,
    )
}

/// Moves HAVING conditions on keys alone into WHERE, as PostgreSQL does, so that those rows are never aggregated.
fn where_and_having(query: Query) -> (Vec<Expr>, Vec<Expr>) {
    let is_on_keys = |condition: &Expr| {
        condition.columns().next().is_some()
            && !condition.nodes().into_iter().any(Expr::is_aggregate)
    };
    let (on_keys, having) =
        query.having().into_iter().flat_map(Expr::conjuncts).partition(is_on_keys);
    ([marker::split(query).1, on_keys].concat(), having)
}

/// Rewrites a `completed` query to compute its outputs from states. It appends the result of HAVING as a
/// boolean, since later rows can change that, and then any states that are not outputs already.
pub fn with_states(query: Query) -> Result<Query, Obstacle> {
    if let Some(column) = dependent_columns(query).first() {
        let what = format!("an ungrouped column of type {}", types::name(column.type_oid()));
        return Err(Obstacle { what, instead: "Join it in when reading the rollup." });
    }
    let mut obstacle = None;
    let mut decompose = |expr: Expr| {
        expr.rewrite(|node| {
            let recipe = node
                .is_aggregate()
                .then(|| recipes::from_states(node, catalog::extension_schema))?;
            recipe.map_err(|found| obstacle.get_or_insert(found)).ok()
        })
    };
    let (filter, having) = where_and_having(query);
    let shown = Expr::all(&having).map(&mut decompose);
    let mut made: Vec<Output> = outputs(query)
        .into_iter()
        .map(|output| Output { expr: decompose(output.expr), ..output })
        .collect();
    obstacle.map_or(Ok(()), Err)?;

    if let Some(shown) = shown {
        for output in made.iter_mut().filter(|output| !output.is_key && !output.expr.is_aggregate())
        {
            if types::base_type(output.expr.type_oid()) != output.expr.type_oid() {
                let what = "HAVING with a result of a domain type".into();
                return Err(Obstacle { what, instead: "Cast the result to the base type." });
            }
            // Compute the value only where HAVING holds, which may be all that prevents a division by zero.
            let arms = [shown, output.expr, output.expr.as_constant(None)];
            output.expr = Expr::template("CASE WHEN $1 THEN $2 ELSE $3 END", &arms);
        }
        made.push(Output { expr: Expr::template("$1 IS TRUE", &[shown]), is_key: false });
    }
    // Reparse first, so that equivalent aggregates compare as equal.
    let parsed = query.regrouped(&made, &filter, &[]);
    let mut made = outputs(parsed);
    for state in
        parsed.expressions().into_iter().flat_map(Expr::nodes).filter(|node| node.is_aggregate())
    {
        if !made.iter().any(|output| output.expr.same_as(state)) {
            made.push(Output { expr: state, is_key: false });
        }
    }
    let bucket = bucket::find(&parsed.targets());
    let is_stacked = parsed.relations().iter().any(|it| {
        it.index == bucket.source_in(parsed)
            && it.relation.and_then(relation::kind) == Some(relation::Kind::View)
    });
    made.iter().try_for_each(|it| {
        recipes::require_in_order(it.expr, bucket.column.map(|_| bucket.time), is_stacked)
    })?;
    if !outputs(query).iter().zip(&made).all(|(wanted, made)| wanted.expr.has_type_of(made.expr)) {
        let what = "an aggregate whose inputs have different collations".into();
        return Err(Obstacle { what, instead: "Give them the same one, with COLLATE." });
    }
    Ok(parsed.regrouped(&made, parsed.where_clause().as_slice(), &[]))
}

/// Reparses a stored query, so that its expressions can be compared with newly parsed ones.
pub fn reparsed(query: Query) -> Query {
    query.regrouped(&outputs(query), query.where_clause().as_slice(), query.having().as_slice())
}

/// Returns the query with its `needs` markers replaced by markers for `relations`.
pub fn marked(query: Query, relations: &[Oid]) -> Query {
    let markers = relations.iter().map(|&relation| marker::of(relation));
    let filter: Vec<Expr> = marker::split(query).1.into_iter().chain(markers).collect();
    query.regrouped(&outputs(query), &filter, query.having().as_slice())
}

/// How a level differs from its parent.
pub struct Coarsening<'a> {
    pub bucket_output: usize,
    pub bucket: Expr,
    /// The outputs that are still keys, besides the bucket.
    pub keys: &'a [usize],
}

impl Coarsening<'_> {
    /// Returns the level's query, and which of the parent's outputs it keeps. `None` if HAVING needs a dropped key.
    pub fn apply(&self, parent: Query) -> Option<(Query, Vec<usize>)> {
        let outputs = outputs(parent);
        let finer = outputs[self.bucket_output].expr;
        let keys: Vec<Expr> = self.keys.iter().map(|&output| outputs[output].expr).collect();
        let coarsen = |expr: Expr| {
            let is_opaque =
                |node: Expr| node.is_aggregate() || keys.iter().any(|key| key.same_as(node));
            let has_its_keys = loose_columns(expr, &[&keys[..], &[finer]].concat()).is_empty();
            has_its_keys.then(|| {
                expr.rewrite(|node| match node.same_as(finer) {
                    true => Some(self.bucket),
                    false if gaps::is_imported_value(node) => Some(node.as_constant(None)),
                    false => is_opaque(node).then_some(node),
                })
            })
        };
        let is_key = |output: usize| output == self.bucket_output || self.keys.contains(&output);
        let (kept, made): (Vec<usize>, Vec<Output>) = (outputs.iter().enumerate())
            .filter(|&(output, parent)| !parent.is_key || is_key(output))
            .filter_map(|(output, parent)| {
                Some((output, Output { expr: coarsen(parent.expr)?, is_key: is_key(output) }))
            })
            .unzip();
        let (filter, having) = where_and_having(parent);
        let having: Option<Vec<Expr>> = having.into_iter().map(coarsen).collect();
        Some((parent.regrouped(&made, &filter, &having?), kept))
    }
}
