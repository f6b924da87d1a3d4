//! Printing expressions as SQL, with texts of the caller's own for some of their nodes.
//!
//! The caller has fixed `search_path`, and runs under `as_portable_text`.

use super::expr::Expr;
use super::query::Query;
use super::{compat, text};
use pgrx::pg_sys;
use std::ptr::null_mut;
use strata_core::sql::{Ident, substitute};

/// Gives the text of a node, or `None` to have PostgreSQL print it. It must answer for each column, and
/// for each `subquery_number` with what follows the word SELECT.
pub type Namer<'a> = &'a dyn Fn(Expr) -> Option<String>;

/// Replaces each named node with a parameter, whose text is added to `texts`.
fn with_parameters(expr: Expr, name: Namer<'_>, texts: &mut Vec<String>) -> Expr {
    expr.rewrite(|node| {
        texts.push(name(node)?);
        Some(match node.as_query() {
            Some(query) => Expr::of(query.placeholder(texts.len()).0),
            None => node.as_parameter(texts.len()),
        })
    })
}

impl Expr {
    pub fn text(self, name: Namer<'_>) -> String {
        self.printed(name, true)
    }

    /// For messages: with no implicit casts, under any settings.
    pub fn short_text(self, name: Namer<'_>) -> String {
        self.printed(name, false)
    }

    fn printed(self, name: Namer<'_>, has_implicit_casts: bool) -> String {
        let mut texts = Vec::new();
        let expr = with_parameters(self, name, &mut texts);
        // SAFETY: with no Var left, the expression needs no context.
        let printed = unsafe {
            text::read(pg_sys::deparse_expression(
                expr.as_ptr(),
                null_mut(),
                false,
                has_implicit_casts,
            ))
        };
        substitute(&printed.unwrap_or_default(), |number| texts[number - 1].clone())
    }
}

impl Query {
    /// Prints it with other `targets`, under positional names, and with `middle` from FROM to HAVING.
    /// What is left of it are DISTINCT, the windows, ORDER BY and LIMIT.
    pub fn text_with(self, targets: &[Expr], name: Namer<'_>, middle: &str) -> String {
        let (copy, mut texts) = (self.copy(), Vec::new());
        for (at, (entry, &target)) in copy.entry_pointers().into_iter().zip(targets).enumerate() {
            copy.set_output(at, with_parameters(target, name, &mut texts));
            // SAFETY: the entry is in our own copy.
            unsafe { (*entry).resname = text::c_string(&Ident::output(at).to_string()) };
        }
        // SAFETY: these only make nodes.
        let jointree = unsafe {
            let place = Expr::of(pg_sys::makeBoolConst(true, false)).as_parameter(texts.len() + 1);
            pg_sys::makeFromExpr(null_mut(), place.as_ptr())
        };
        let mut tree = pg_sys::Query {
            jointree,
            rtable: null_mut(),
            cteList: null_mut(),
            setOperations: null_mut(),
            groupClause: null_mut(),
            groupingSets: null_mut(),
            havingQual: null_mut(),
            ..copy.tree()
        };
        compat::forget_groups(&mut tree);
        copy.set_tree(tree);
        // No text has a NUL, so that marks the place.
        let printed = substitute(&copy.text(), |number| {
            texts.get(number - 1).map_or("\0".into(), String::clone)
        });
        printed.trim_start().replacen("WHERE \0", middle, 1)
    }
}
