//! Routing: answers a query on a source from one of its rollups, where that is cheaper.
//!
//! The query keeps its structure. Its source is replaced by a scan of partial rows (`scan`), its
//! keys by that scan's columns, and its aggregates by merges of their states. docs/architecture.md has the steps.

mod aggregates;
mod backlog;
pub mod candidates;
mod choice;
mod cost;
mod derived;
mod explain;
mod failing;
mod first_row;
pub mod fit;
mod gather;
mod history;
pub mod offer;
mod premise;
pub mod profile;
pub mod reason;
mod rights;
mod route;
mod router;
pub mod scan;
pub mod site;
mod source;
mod stacks;
pub mod steps;
mod stored;
mod terms;

pub use choice::{after_planner, before_planner, outlook};
pub use cost::{require_nesting, rough_cost};
pub use explain::parse;
pub use premise::is_outdated;
pub use profile::statistics;
pub use router::{attempt, fit_of};

use crate::pg::expr::Expr;
use crate::pg::{Oid, role, types};

/// Parses an expression as the system role, so that the reader's `search_path` and privileges do not affect it.
fn template(text: &str, arguments: &[Expr]) -> Expr {
    role::run_as(role::SYSTEM, || Expr::template(text, arguments))
}

fn cast(expr: Expr, kind: Oid) -> Expr {
    if expr.type_oid() == kind {
        expr
    } else {
        template(&format!("$1::{}", types::spelling(kind)), &[expr])
    }
}

/// Forgets what is known of a relation that has changed, or of all.
pub fn forget(relation: Option<Oid>) {
    candidates::forget();
    profile::forget(relation);
}
