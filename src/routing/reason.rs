//! `Reason`: why a rollup cannot answer a query.

use crate::pg::expr::Expr;

#[derive(Clone)]
pub struct Reason {
    /// In the user's terms. "It" is the rollup.
    pub text: String,
    /// Columns of which any one would take the rollup past this, the best first.
    pub wanted: Vec<Wanted>,
}

/// Its expressions are the query's.
#[derive(Clone, Copy)]
pub enum Wanted {
    Key(Expr),
    Aggregate(Expr),
    /// One of our aggregates, and its arguments.
    Call(&'static str, Expr, Option<Expr>),
}

impl<T: Into<String>> From<T> for Reason {
    fn from(text: T) -> Self {
        Self { text: text.into(), wanted: Vec::new() }
    }
}

impl Reason {
    pub fn wanting(text: String, wanted: Wanted) -> Self {
        Self { text, wanted: vec![wanted] }
    }
}

/// Copies `expr`, replacing each outermost node for which `replace` returns `Some`. Stops at the first `Err`.
pub fn try_rewrite(
    expr: Expr,
    mut replace: impl FnMut(Expr) -> Option<Result<Expr, Reason>>,
) -> Result<Expr, Reason> {
    let mut refusal = FirstRefusal::default();
    let rewritten = expr.rewrite(|node| match refusal.0 {
        Some(_) => Some(node),
        None if node.is_list() => None,
        None => replace(node).map(|outcome| refusal.or(outcome, node)),
    });
    refusal.0.map_or(Ok(rewritten), Err)
}

/// Keeps the first refusal that a rewrite meets, where that cannot stop.
#[derive(Default)]
pub struct FirstRefusal(pub Option<Reason>);

impl FirstRefusal {
    pub fn or(&mut self, outcome: Result<Expr, Reason>, unchanged: Expr) -> Expr {
        outcome.unwrap_or_else(|reason| {
            self.0.get_or_insert(reason);
            unchanged
        })
    }

    pub fn check(&mut self) -> Result<(), Reason> {
        self.0.take().map_or(Ok(()), Err)
    }
}
