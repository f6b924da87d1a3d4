//! `Offer`: what a rollup has for one site, with the site's own tables in place of the rollup's.

use super::reason::Reason;
use super::site::{self, Site};
use crate::analyze::{bucket, is_row_count, marker};
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::query::{Clause, Condition, FromItem, Query};
use crate::pg::{Oid, generated, relation, text};

pub struct Offer {
    /// The items of the site's FROM that the rollup stands for. The first is the source.
    pub items: Vec<Item>,
    /// Each output of the rollup's definition.
    pub outputs: Vec<Expr>,
    /// The outputs that are the keys besides the bucket, the bucket, and the count of rows.
    pub keys: Vec<usize>,
    pub bucket: usize,
    pub row_count: usize,
    /// The time column, if it has one.
    pub time: Option<Expr>,
    /// The conditions of its WHERE and of its inner joins.
    pub conditions: Vec<Expr>,
    /// Whether an outer join of the site can put NULLs in place of the source.
    pub is_nullable: bool,
    /// Whether it must answer for expired rows too, of which today's constraints say nothing.
    pub has_history: bool,
}

#[derive(Clone, Copy)]
pub struct Item {
    pub index: usize,
    pub relation: Oid,
    /// Whether one of the rollup's own joins can put NULLs in its place.
    pub is_nullable: bool,
}

/// Whether two conditions are the same, perhaps with their sides exchanged.
pub fn are_same(one: Expr, other: Expr) -> bool {
    one.same_as(other) || one.commuted().is_some_and(|commuted| commuted.same_as(other))
}

/// A copy whose columns are those of the tables that `index_of` gives, and say nothing of outer joins.
pub fn renumbered(expr: Expr, index_of: impl Fn(usize) -> Option<usize>) -> Expr {
    expr.rewrite(|node| match node.node_kind() {
        NodeKind::Var { table, column } if !node.is_outer() => {
            Some(node.as_column(index_of(table)?, column))
        }
        _ => None,
    })
}

/// Whether each outer join can null only one table, so that the other joins can be made in any order.
fn has_plain_joins(conditions: &[Condition]) -> bool {
    let nullable = Vec::from_iter(conditions.iter().flat_map(|it| it.nullable.clone()));
    let is_on_nullable_side = |it: &Condition| it.items.iter().all(|item| nullable.contains(item));
    conditions.iter().all(|it| it.nullable.len() <= 1 && !is_on_nullable_side(it))
}

impl Offer {
    /// `own` is the rollup's definition, and `source` the item of the site that reads the same source.
    pub fn of(own: Query, site: &Site, source: &FromItem) -> Result<Self, Reason> {
        let targets = own.targets();
        let bucket = bucket::find(&targets);
        if own.having().is_some() {
            return Err("its HAVING leaves groups out".into());
        }
        if own.has(Clause::Subquery) || own.from().iter().any(|item| item.relation.is_none()) {
            return Err("its query has EXISTS, or a function in FROM".into());
        }
        let pairs = pair_items(own, bucket.source_in(own), site, source)?;
        let translated = |expr: Expr| {
            renumbered(expr, |table| {
                pairs.iter().find(|(own, _)| *own == table).map(|(_, item)| item.index)
            })
        };
        let (own_clauses, clauses) = (own.conditions(), site.query.conditions());
        for join in own_clauses.iter().filter(|it| !it.nullable.is_empty()) {
            let (_, item) = pairs
                .iter()
                .find(|(own, _)| *own == join.nullable[0])
                .expect("each item has a pair");
            let theirs = clauses
                .iter()
                .find(|it| it.nullable == [item.index])
                .expect("the item is nullable in both");
            let [own, theirs] =
                [translated(join.expr), renumbered(theirs.expr, Some)].map(Expr::conjuncts);
            let is_among = |one: &[Expr], other: &[Expr]| {
                one.iter().all(|&a| other.iter().any(|&b| are_same(a, b)))
            };
            if !is_among(&own, &theirs) || !is_among(&theirs, &own) {
                return Err(format!(
                    "it joins \"{}\" on another condition",
                    relation::name(item.relation)
                )
                .into());
            }
        }
        let inner = own_clauses
            .iter()
            .filter(|it| it.is_join && it.nullable.is_empty())
            .flat_map(|it| it.expr.conjuncts());
        let keys =
            (0..targets.len()).filter(|&output| targets[output].is_key && output != bucket.output);
        Ok(Self {
            outputs: targets.iter().map(|target| translated(target.expr)).collect(),
            keys: keys.collect(),
            bucket: bucket.output,
            row_count: targets
                .iter()
                .position(|target| is_row_count(target.expr))
                .expect("a rollup counts its rows"),
            time: bucket.column.map(|_| translated(bucket.time)),
            conditions: inner.chain(marker::split(own).1).map(translated).collect(),
            is_nullable: source.is_nullable,
            has_history: false,
            items: pairs.iter().map(|&(_, item)| item).collect(),
        })
    }

    pub fn index(&self) -> usize {
        self.items[0].index
    }

    /// The item and the number of a column of one of the rollup's tables.
    pub fn item_of(&self, node: Expr) -> Option<(Item, i16)> {
        let NodeKind::Var { table, column } = node.node_kind() else { return None };
        Some((*self.items.iter().find(|item| item.index == table && !node.is_outer())?, column))
    }

    /// With its virtual columns spelled out. It is good only for telling whether it can fail.
    pub fn spelled(&self, expr: Expr) -> Expr {
        expr.rewrite(|node| {
            self.item_of(node)
                .and_then(|(item, column)| generated::expression(item.relation, column))
        })
    }

    /// An expression as the user would write it.
    pub fn describe(&self, expr: Expr) -> String {
        let name = |node: Expr| match self.item_of(node) {
            Some((item, column)) if column > 0 => {
                Some(text::quote(&relation::column_name(item.relation, column)).to_string())
            }
            _ => (matches!(node.node_kind(), NodeKind::Var { .. }) || node.sublink().is_some())
                .then(|| "...".into()),
        };
        expr.short_text(&name)
    }
}

/// Finds the site's item for each of the rollup's, by its index there. The source is first.
fn pair_items(
    own: Query,
    own_source: usize,
    site: &Site,
    source: &FromItem,
) -> Result<Vec<(usize, Item)>, Reason> {
    let (mut own_items, items) = (own.from(), site.query.from());
    own_items.sort_by_key(|item| item.index != own_source);
    let has_joins = own_items.len() > 1;
    if has_joins && (own_items[0].is_nullable || !has_plain_joins(&own.conditions())) {
        return Err("its outer joins are nested, or FULL".into());
    }
    if has_joins
        && (source.is_nullable
            || site.query.has_lateral()
            || !has_plain_joins(&site.query.conditions()))
    {
        return Err("it joins other tables, and the query's joins are of another kind".into());
    }
    let mut pairs: Vec<(usize, Item)> = Vec::new();
    for own in &own_items {
        let relation = own.relation.expect("it reads only relations");
        let is_pair = |item: &&FromItem| {
            site::relation_of(site.query, item) == Some(relation)
                && item.is_nullable == own.is_nullable
                && item.index != source.index
                && pairs.iter().all(|(_, taken)| taken.index != item.index)
        };
        let name = || relation::name(relation);
        let Some(item) = (if pairs.is_empty() { Some(source) } else { items.iter().find(is_pair) })
        else {
            let join = if own.is_nullable { "a LEFT JOIN" } else { "an inner join" };
            return Err(format!("it has {join} to \"{}\", which the query has not", name()).into());
        };
        if item.is_sampled || item.is_only && item.relation.is_some() {
            return Err(format!("the query reads \"{}\" with TABLESAMPLE or ONLY", name()).into());
        }
        if !pairs.is_empty()
            && (item.relation.is_none() || !site.query.security_conditions(item.index).is_empty())
        {
            return Err(
                format!("it joins \"{}\", which is a view or has row security", name()).into()
            );
        }
        pairs.push((own.index, Item { index: item.index, relation, is_nullable: own.is_nullable }));
    }
    Ok(pairs)
}
