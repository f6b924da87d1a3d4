//! Refuses the SQL constructs that a rollup cannot maintain exactly.

use super::{Definition, marker};
use crate::error::Error;
use crate::pg::expr::Expr;
use crate::pg::implied::Implied;
use crate::pg::parse::{Fault, Spelled};
use crate::pg::query::{Clause, Query};
use crate::pg::relation::{self, Kind};
use crate::time::zones::Zones;

pub fn refuse(construct: impl std::fmt::Display, instead: &str) -> ! {
    Error::unsupported(format!("a rollup cannot use {construct}"), instead).raise()
}

/// Parses and checks a user's expression, against the query's FROM list.
pub fn expression(query: Query, given: Spelled<'_>) -> Expr {
    let expr = query.expression(given).unwrap_or_else(|fault| match fault {
        Fault::NotOne => Error::NotAnExpression.raise(),
        Fault::Has(clause) => {
            let construct = match clause {
                Clause::Window => "a window function",
                Clause::SetFunction => "a set-returning function",
                _ => "a subquery",
            };
            refuse(
                format!("{construct} in this expression"),
                "Create a new rollup that has it in its query.",
            )
        }
    });
    depth(expr.depth());
    Zones::of(&[expr]).require_one_meaning();
    expr
}

/// Refuses a new query or column that is nested too deeply. Readers, writers and restores all load
/// a definition, with whatever stack they have left.
pub fn depth(depth: usize) {
    const DEEPEST: usize = 1_000;
    if depth > DEEPEST {
        Error::Explained {
            code: pgrx::PgSqlErrorCode::ERRCODE_STATEMENT_TOO_COMPLEX,
            message: format!("the query of a rollup cannot be nested more than {DEEPEST} deep"),
            hint: "Group the terms of a long chain with parentheses, or move it into a function."
                .into(),
        }
        .raise();
    }
}

/// Refuses an operator that would change its meaning when the query is stored as text. `subject` is as in "a rollup".
pub fn no_implied_operator(subject: &str, found: Option<Implied>) {
    let (construct, instead) = match found {
        None => return,
        Some(Implied::Using) => ("USING or NATURAL JOIN", "Write the join with ON a.key = b.key."),
        Some(Implied::NullIf) => ("NULLIF", "Write CASE WHEN a = b THEN NULL ELSE a END."),
        Some(Implied::IsDistinctFrom) => {
            ("IS DISTINCT FROM", "Write coalesce(a <> b, num_nulls(a, b) = 1).")
        }
        Some(Implied::SimpleCase) => ("CASE value WHEN", "Write CASE WHEN value = other THEN."),
        Some(Implied::RowComparison) => ("a comparison of rows", "Compare the columns one by one."),
    };
    let construct = format!(
        "{subject} cannot use {construct} on a type whose operators are not PostgreSQL's own, such as citext"
    );
    Error::unsupported(construct, instead).raise()
}

pub fn refuse_row_reference() -> ! {
    refuse(
        "a system column or a whole-row reference",
        "Name the columns that you need, as in ROW(a, b).",
    )
}

pub fn refuse_sampling() -> ! {
    refuse("TABLESAMPLE", "Sample with a condition on a column, such as id % 100 = 0.")
}

pub fn refuse_plain_rows() -> ! {
    Error::unsupported(
        "the query of a rollup must aggregate",
        "Add GROUP BY, DISTINCT or an aggregate, or use a plain view.",
    )
    .raise()
}

/// Checks a query that `decompose` has made or let through, before a `Definition` is made from it.
pub fn clauses(query: Query) {
    no_implied_operator("a rollup", query.implied_operator());
    if !query.is_aggregating() {
        refuse_plain_rows();
    }
    if !marker::split(query).0.is_empty() {
        refuse("strata_internal.needs", "Remove it.");
    }
    for item in query.relations() {
        if item.is_sampled {
            refuse_sampling();
        }
        if item.is_only && item.relation.and_then(relation::kind) == Some(Kind::Partitioned) {
            refuse("ONLY on a partitioned table", "Remove ONLY, or name one partition.");
        }
    }
    if let Some(target) =
        query.targets().into_iter().find(|target| target.is_output && target.expr.lacks_collation())
    {
        Error::NoCollation(target.name.unwrap_or_default()).raise();
    }
    if query
        .expressions()
        .into_iter()
        .flat_map(|expr| expr.columns())
        .any(|(_, column)| column <= 0)
    {
        refuse_row_reference();
    }
}

pub fn nesting(definition: &Definition, below: &Definition, name: &str, does_nest: bool) {
    if !does_nest {
        let construct = format!(
            "buckets of {} cannot be made from the buckets of {} in rollup \"{name}\", which do not nest in them",
            definition.width.spelling(),
            below.width.spelling()
        );
        let instead = "Use a multiple of that width, with an origin and a time zone that line up, or read a finer rollup.";
        Error::unsupported(construct, instead).raise();
    }
}
