//! Whose rollup may answer for a table, and whether the reader could have computed what it stores.

use super::Reason;
use crate::catalog::{Part, Rollup};
use crate::pg::expr::Expr;
use crate::pg::{policy, relation, role, routine};
use crate::read::routed::and_finer;

/// It is asked when the query is planned and again when it runs, since a plan can outlast any of this.
pub fn require_usable(rollup: &Rollup) -> Result<(), Reason> {
    let (owner, table) = (rollup.owner, rollup.definition.source());
    // An owner can write to the storage, and so decides what it answers.
    let is_trusted = owner == role::current()
        || Some(owner) == relation::owner(table)
        || role::has_superuser(owner);
    let may_read_storage =
        || and_finer(rollup).all(|level| relation::may_select(level.id.oid(Part::Storage)));
    Err(match () {
        _ if !is_trusted => "it belongs to neither you, the table's owner nor a superuser",
        _ if !rollup.base_id().is_ready() => "its capture is incomplete",
        _ if !rollup.may_read_source() => "its owner may no longer read the table",
        _ if !role::with_identity(owner, may_read_storage) => "its owner may no longer read it",
        _ if relation::has_row_security(table)
            && role::with_identity(owner, || policy::applies(table)) =>
        {
            "row security hides rows from its owner"
        }
        _ => return Ok(()),
    }
    .into())
}

/// The executor checks only the functions that are left in the plan.
pub fn require_executable(exprs: &[Expr]) -> Result<(), Reason> {
    let mut functions = exprs.iter().flat_map(|expr| expr.nodes()).flat_map(Expr::functions);
    match functions.find(|&function| !routine::may_execute(function)) {
        Some(function) => Err(format!("you may not execute {}", routine::signature(function))),
        None => Ok(()),
    }
}
