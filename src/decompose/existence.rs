//! EXISTS, IN and their negations on one table, which the engine follows as it does a join.

use super::tree::{From, Source, Tree, is_immutable};
use crate::analyze::joins::Matching;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::sublink::SubLinkKind;
use crate::pg::types;

/// `[NOT] EXISTS (SELECT FROM table WHERE conditions)`.
#[derive(Clone)]
pub struct Test {
    pub table: From,
    pub conditions: Vec<Expr>,
    pub is_negated: bool,
}

/// Returns tests that all hold where `conjunct` is true, and only there.
pub fn tests(tree: &Tree, conjunct: Expr) -> Option<Vec<Test>> {
    let (is_negated, node) = conjunct.negated().map_or((false, conjunct), |inner| (true, inner));
    let link = node.sublink()?;
    let block =
        &tree.subqueries[node.children().into_iter().find_map(Expr::subquery_number)?].block;
    let [table @ From::Item(item, Source::Table { .. })] = &block.from[..] else { return None };
    let compared = || {
        let test = link.test.filter(|&it| is_immutable(it))?;
        Some(test.rewrite(|node| match node.node_kind() {
            NodeKind::Param(number) => Some(block.targets[number - 1]),
            _ => None,
        }))
    };
    let added: Vec<Vec<Expr>> = match link.kind {
        SubLinkKind::Exists => vec![Vec::new()],
        SubLinkKind::Any if !is_negated => vec![compared()?.conjuncts()],
        // NOT IN is true only if no comparison is true or NULL.
        SubLinkKind::Any => {
            let comparison = compared().filter(|it| it.is_operator() && it.is_strict())?;
            let is_null = |side: Expr| {
                (!types::is_row(side.type_oid()))
                    .then(|| vec![Expr::template("$1 IS NULL", &[side])])
            };
            comparison
                .children()
                .into_iter()
                .map(is_null)
                .chain([Some(vec![comparison])])
                .collect::<Option<_>>()?
        }
        SubLinkKind::All | SubLinkKind::Value => return None,
    };
    let test = |added: Vec<Expr>| {
        let conditions = [block.filter.clone(), added].concat();
        (block.is_simple()
            && conditions.iter().all(|&it| is_immutable(it))
            && Matching::on(&conditions, *item).is_ok())
        .then(|| Test { table: table.clone(), conditions, is_negated })
    };
    added.into_iter().map(test).collect()
}
