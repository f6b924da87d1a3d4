//! Finds the operators that a query uses without naming them, such as the `=` of USING.
//!
//! SQL has no way to give those a schema. Printed and read again under another `search_path`, as in a restore, they become other operators.

use super::expr::Expr;
use super::query::Query;
use super::{list, routine};
use pgrx::pg_sys::{self, NodeTag};

/// A construct whose operator is not PostgreSQL's own.
#[derive(Clone, Copy)]
pub enum Implied {
    Using,
    NullIf,
    IsDistinctFrom,
    SimpleCase,
    RowComparison,
}

fn is_foreign(node: Expr) -> bool {
    !node.functions().into_iter().all(routine::is_builtin)
}

impl Expr {
    pub fn implied_operator(self) -> Option<Implied> {
        // SAFETY: each node is live, and its tag tells its type.
        let of = |node: Self| unsafe {
            match (*node.as_ptr::<pg_sys::Node>()).type_ {
                NodeTag::T_NullIfExpr => is_foreign(node).then_some(Implied::NullIf),
                NodeTag::T_DistinctExpr => is_foreign(node).then_some(Implied::IsDistinctFrom),
                NodeTag::T_RowCompareExpr => is_foreign(node).then_some(Implied::RowComparison),
                NodeTag::T_CaseExpr => {
                    let case = &*node.as_ptr::<pg_sys::CaseExpr>();
                    let mut tests = list::items::<pg_sys::CaseWhen>(case.args)
                        .into_iter()
                        .map(|when| Self::of(when.expr));
                    (!case.arg.is_null() && tests.any(is_foreign)).then_some(Implied::SimpleCase)
                }
                _ => None,
            }
        };
        self.nodes().into_iter().find_map(of)
    }
}

impl Query {
    pub fn implied_operator(self) -> Option<Implied> {
        let has_foreign_using = |item: *mut pg_sys::Node| {
            let mut unvisited = vec![item];
            // SAFETY: the items of FROM are live, and their tags tell their types.
            while let Some(item) = unvisited.pop() {
                if unsafe { (*item).type_ } == NodeTag::T_JoinExpr {
                    let join = unsafe { &*item.cast::<pg_sys::JoinExpr>() };
                    let mut tests = Expr::new(join.quals).into_iter().flat_map(Expr::conjuncts);
                    if !join.usingClause.is_null() && tests.any(is_foreign) {
                        return true;
                    }
                    unvisited.extend([join.larg, join.rarg]);
                }
            }
            false
        };
        // SAFETY: an analyzed SELECT has a join tree.
        let from = unsafe { list::pointers((*self.tree().jointree).fromlist) };
        let in_expressions = || self.expressions().into_iter().find_map(Expr::implied_operator);
        from.into_iter().any(has_foreign_using).then_some(Implied::Using).or_else(in_expressions)
    }
}
