//! Parsing a user's expression as if it stood in a query.

use super::edit::as_portable_text;
use super::expr::Expr;
use super::query::{Clause, Query};
use super::{list, sys, text};
use pgrx::pg_sys::{self, NodeTag, SelectStmt};

// SAFETY, for this file: the parser's lists hold the node types that parsenodes.h states.

/// Why a text is no plain expression.
pub enum Fault {
    NotOne,
    Has(Clause),
}

/// An expression that has not been analyzed.
#[derive(Clone, Copy)]
pub enum Spelled<'a> {
    Text(&'a str),
    Parsed(RawTargets),
}

/// A raw list of one target.
#[derive(Clone, Copy)]
pub struct RawTargets(pub(super) *mut pg_sys::List);

fn select<'a>(source: &str) -> Option<&'a SelectStmt> {
    unsafe {
        let statements =
            pg_sys::raw_parser(text::c_string(source), pg_sys::RawParseMode::RAW_PARSE_DEFAULT);
        let &[statement] = &list::pointers::<pg_sys::RawStmt>(statements)[..] else { return None };
        ((*(*statement).stmt).type_ == NodeTag::T_SelectStmt).then(|| &*(*statement).stmt.cast())
    }
}

fn is_one_target(select: &SelectStmt) -> bool {
    let lists = [
        select.distinctClause,
        select.fromClause,
        select.groupClause,
        select.windowClause,
        select.sortClause,
        select.lockingClause,
    ];
    let nodes = [
        select.intoClause.cast(),
        select.whereClause,
        select.havingClause,
        select.limitOffset,
        select.limitCount,
    ];
    lists.iter().all(|list| list.is_null())
        && nodes.iter().all(|node| node.is_null())
        && matches!(&unsafe { list::items::<pg_sys::ResTarget>(select.targetList) }[..], [only] if only.name.is_null())
}

impl Query {
    /// An expression on this query's FROM, which may have aggregates. The query is one that was
    /// parsed and not stored, so that its tables are numbered as the parser numbers them.
    pub fn expression(self, given: Spelled<'_>) -> Result<Expr, Fault> {
        let given = match given {
            Spelled::Text(text) => {
                select(&format!("SELECT {text}"))
                    .filter(|select| is_one_target(select))
                    .ok_or(Fault::NotOne)?
                    .targetList
            }
            Spelled::Parsed(RawTargets(targets)) => {
                unsafe { pg_sys::copyObjectImpl(targets.cast()) }.cast()
            }
        };
        unsafe {
            let state = pg_sys::make_parsestate(std::ptr::null_mut());
            as_portable_text(|| {
                let own = select(&self.text()).expect("a query prints as one SELECT");
                sys::transformFromClause(state, own.fromClause);
            });
            let kind = pg_sys::ParseExprKind::EXPR_KIND_SELECT_TARGET;
            let targets = sys::transformTargetList(state, given, kind);
            sys::resolveTargetListUnknowns(state, targets);
            sys::assign_list_collations(state, targets);
            let found = [
                ((*state).p_hasSubLinks, Clause::Subquery),
                ((*state).p_hasWindowFuncs, Clause::Window),
                ((*state).p_hasTargetSRFs, Clause::SetFunction),
            ];
            match (
                &list::items::<pg_sys::TargetEntry>(targets)[..],
                found.into_iter().find(|&(is_there, _)| is_there),
            ) {
                (_, Some((_, clause))) => Err(Fault::Has(clause)),
                ([only], None) => Ok(Expr::of(only.expr)),
                _ => Err(Fault::NotOne),
            }
        }
    }
}
