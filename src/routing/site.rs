//! Finds the *sites* of a statement: the queries whose result does not depend on each row of their tables.

use super::reason::Reason;
use crate::analyze::failing::{DEEPEST, can_fail};
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::pullup::Subquery;
use crate::pg::query::{Clause, FromItem, Query};
use crate::pg::{Oid, relation};

#[derive(Clone, Copy, PartialEq)]
pub enum SiteKind {
    Groups,
    Distinct,
    /// DISTINCT ON, or ORDER BY with LIMIT 1.
    FirstRow,
    /// A subquery under EXISTS, and one under IN, ANY or ALL.
    Existence,
    Membership,
}

/// Returns each query of a statement, before those inside it, with the kind of site that it is.
pub fn of_statement(statement: Query) -> Vec<(Query, Option<SiteKind>)> {
    let queries = statement.and_inner();
    // A test may become a join. Where rows are locked, the planner then fetches whole rows of each table.
    let tested = match queries.iter().all(|query| query.is_plain_select()) {
        true => statement.tested_subqueries(),
        false => Vec::new(),
    };
    let kind = |query: Query| {
        let is_existence =
            tested.iter().find(|(it, _)| *it == query).map(|&(_, is_existence)| is_existence);
        Some(match is_existence {
            _ if !query.is_plain_select() || query.has(Clause::SetOperation) => return None,
            _ if query.has_groups() => SiteKind::Groups,
            _ if query.has(Clause::Window) => return None,
            _ if query.has(Clause::Distinct) && query.distinct_on().is_none() => SiteKind::Distinct,
            _ if query.has(Clause::SetFunction) => return None,
            _ if query.has(Clause::Distinct) => SiteKind::FirstRow,
            Some(true) if !query.for_existence().has(Clause::Limit) => SiteKind::Existence,
            Some(false) if !query.has(Clause::Limit) => SiteKind::Membership,
            _ if query.keeps_first_row() && !query.order_by().is_empty() => SiteKind::FirstRow,
            _ => return None,
        })
    };
    queries.into_iter().map(|query| (query, kind(query))).collect()
}

/// A copy of a site, in which the tables of its views and subqueries are in its own FROM.
pub struct Site {
    pub query: Query,
    pub kind: SiteKind,
    /// Why a subquery that reads a source has been left as it is.
    pub obstacle: Option<Reason>,
    /// Whether a subquery may be pulled up from the side of an outer join that can be NULL, and whether one was.
    takes_nullable: bool,
    has_new_nullable: bool,
}

/// The table or the view that an item of FROM reads.
pub fn relation_of(query: Query, item: &FromItem) -> Option<Oid> {
    item.relation.or_else(|| query.subquery_at(item.index)?.view)
}

impl Site {
    /// Only the subqueries that read a table or a view for which `is_source` holds are pulled up.
    pub fn of(
        query: Query,
        kind: SiteKind,
        is_source: &dyn Fn(Oid) -> bool,
    ) -> Result<Self, Reason> {
        if query.depth() > DEEPEST {
            return Err(format!("the query is nested more than {DEEPEST} deep").into());
        }
        let query = if kind == SiteKind::Existence { query.for_existence() } else { query.copy() };
        let takes_nullable = !query.and_inner().into_iter().any(Query::has_lateral);
        let mut site =
            Self { query, kind, obstacle: None, takes_nullable, has_new_nullable: false };
        site.flatten(query, is_source, 0);
        if site.has_new_nullable {
            query.mark_nullable();
        }
        Ok(site)
    }

    fn flatten(&mut self, query: Query, is_source: &dyn Fn(Oid) -> bool, depth: usize) {
        query.resolve_join_columns();
        for item in query.from() {
            let Some(inner) = query.subquery_at(item.index) else { continue };
            let reads = |it: Query| it.tables().into_iter().chain(it.views()).any(is_source);
            if inner.view.is_some_and(is_source) || !inner.query.and_inner().into_iter().any(reads)
            {
                continue;
            }
            if inner.is_simple && depth < DEEPEST && inner.query.depth() <= DEEPEST {
                self.flatten(inner.query, is_source, depth + 1);
            }
            let is_too_deep = (depth >= DEEPEST).then_some("is nested too deeply");
            let is_nulled = (item.is_nullable && !self.takes_nullable)
                .then_some("an outer join can leave out, beside a LATERAL item");
            match is_too_deep.or(is_nulled).or_else(|| obstacle(query, &item, inner)) {
                Some(obstacle) => {
                    let name = inner.view.map_or("a subquery".into(), |it| {
                        format!("view \"{}\"", relation::name(it))
                    });
                    self.obstacle.get_or_insert(
                        format!("the query reads the table through {name}, which {obstacle}")
                            .into(),
                    );
                }
                None => {
                    if let (true, [only]) =
                        (inner.is_fenced && !is_only_summed(query), &inner.query.from()[..])
                    {
                        inner.query.secure_conditions(only.index);
                    }
                    query.pull_up(item.index);
                    self.has_new_nullable |= item.is_nullable;
                }
            }
        }
    }

    /// Returns the conditions that every row of an item must pass to count, with the position of each one's clause
    /// among the query's `conditions`. Policies have none, and come first.
    pub fn restrictions(query: Query, index: usize) -> Vec<(Expr, Option<usize>)> {
        let policies = query.security_conditions(index).into_iter().flat_map(Expr::conjuncts);
        let mut found = Vec::from_iter(policies.map(|it| (it, None)));
        for (at, clause) in
            query.conditions().into_iter().enumerate().filter(|(_, it)| it.items.contains(&index))
        {
            let is_nulled = clause.nullable.contains(&index);
            if clause.nullable.is_empty() || is_nulled && clause.nullable.len() < clause.items.len()
            {
                found.extend(clause.expr.conjuncts().into_iter().map(|it| (it, Some(at))));
            }
            if is_nulled {
                break;
            }
        }
        found
    }
}

/// Whether a query does nothing with the rows of its one item but aggregate them all.
fn is_only_summed(query: Query) -> bool {
    let takes_all_rows = |node: Expr| match node.node_kind() {
        NodeKind::Aggref { arguments, filter, .. } => {
            filter.is_none() && arguments.into_iter().all(Expr::is_strict)
        }
        _ => true,
    };
    query.from().len() == 1
        && query.conditions().is_empty()
        && query.has_groups()
        && query.targets().iter().all(|target| !target.is_key)
        && query.expressions().into_iter().flat_map(Expr::nodes).all(takes_all_rows)
}

/// What keeps a subquery from being pulled up with the same rows and errors.
fn obstacle(query: Query, item: &FromItem, inner: Subquery) -> Option<&'static str> {
    if !inner.is_simple {
        return Some("groups, limits or combines rows, or is LATERAL");
    }
    let targets = inner.query.targets();
    let mut used = Vec::new();
    for (node, depth) in query.nodes_at_any_depth() {
        if let NodeKind::Var { table, column } = node.node_kind()
            && table == item.index
            && node.levels_up() == depth
        {
            let Some(target) = usize::try_from(column - 1).ok().and_then(|at| targets.get(at))
            else {
                return Some("is used as a whole row");
            };
            used.push((column, target.expr));
        }
    }
    used.sort_by_key(|&(column, _)| column);
    used.dedup_by_key(|&mut (column, _)| column);
    let used = Vec::from_iter(used.into_iter().map(|(_, expr)| expr));
    let has_subquery = |expr: &Expr| expr.nodes().into_iter().any(|node| node.sublink().is_some());
    let is_own_column =
        |node: Expr| matches!(node.node_kind(), NodeKind::Var { .. }) && !node.is_outer();
    let goes_null = |expr: &Expr| expr.is_strict() && expr.nodes().into_iter().any(is_own_column);
    let is_unlike_others = |expr: &Expr| {
        is_own_column(*expr) && used.iter().filter(|it| it.same_as(*expr)).count() == 1
    };
    let conditions = inner.query.conditions();
    let is_correlated = || {
        conditions
            .iter()
            .flat_map(|it| it.expr.nodes_at_any_depth())
            .any(|(it, depth)| it.levels_up() > depth)
    };
    let keeps_fence = || match &inner.query.from()[..] {
        _ if used.iter().any(|&it| can_fail(it)) => false,
        [only] if only.relation.is_some() => !is_correlated(),
        [_] => conditions.is_empty(),
        _ => false,
    };
    Some(match () {
        _ if inner.query.depth() > DEEPEST => "is nested too deeply",
        _ if targets.iter().any(|it| it.expr.is_volatile()) => "selects a volatile function",
        _ if used.iter().any(has_subquery) => "selects a subquery",
        _ if inner.query.order_by().iter().any(|it| can_fail(targets[it.target].expr)) => {
            "sorts by what could fail"
        }
        _ if item.is_nullable && !used.iter().all(goes_null) => {
            "is on the side of an outer join that can be NULL"
        }
        _ if query.has(Clause::GroupingSets) && !used.iter().all(is_unlike_others) => {
            "computes a column for grouping sets"
        }
        _ if inner.is_fenced && !is_only_summed(query) && !keeps_fence() => {
            "must be computed first, for its OFFSET or security_barrier"
        }
        _ => return None,
    })
}
