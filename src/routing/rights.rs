//! Permission checks for routing: whether the reader can trust a rollup, and could have computed what it stores.

use super::fit::Fit;
use super::reason::Reason;
use super::site::Site;
use crate::catalog::Part;
use crate::code::{self, Code};
use crate::pg::expr::Expr;
use crate::pg::{policy, relation, role, routine};
use crate::rollup::{Rollup, security};

/// Checks that the current role may use the rollup. This runs again at execution, since a cached plan can be stale.
pub fn require_usable(rollup: &Rollup) -> Result<(), Reason> {
    let (owner, table) = (rollup.owner, rollup.definition.source());
    // A rollup's owner can write to its storage, and so controls its answers.
    let is_trusted = owner == role::current()
        || Some(owner) == relation::owner(table)
        || role::has_superuser(owner);
    let may_read_storage =
        || rollup.and_finer().all(|level| relation::may_select(level.id.oid(Part::Storage)));
    Err(match () {
        _ if !is_trusted => "it belongs to neither you, the table's owner nor a superuser",
        _ if !rollup.base_id().is_ready() => "its capture is incomplete",
        _ if !rollup.may_read_source()
            || !rollup.definition.tables.iter().all(|it| rollup.may_read(it)) =>
        {
            "its owner may no longer read the table"
        }
        _ if rollup.below().is_some()
            && relation::has_row_security(security::raw_table(rollup)) =>
        {
            "it is stacked on a rollup whose table has row security"
        }
        _ if !role::with_identity(owner, may_read_storage) => "its owner may no longer read it",
        _ if relation::has_row_security(table)
            && role::with_identity(owner, || policy::applies(table)) =>
        {
            "row security hides rows from its owner"
        }
        _ if !Code::of(rollup).has_its_schemas() => "its functions need a schema that is not safe",
        _ if !Code::of(rollup).reach.zones.settings().is_empty() => {
            "this session may read one of its time zones otherwise"
        }
        _ => return Ok(()),
    }
    .into())
}

/// Checks that the reader could have computed what a site takes from the rollup.
pub fn require_computable(site: &Site, fit: &Fit, rollup: &Rollup) -> Result<(), Reason> {
    let offer = fit.offer();
    let computed = Vec::from_iter(
        fit.used.iter().map(|&output| offer.outputs[output]).chain(offer.conditions.clone()),
    );
    require_same_code(rollup, &computed)?;
    let written = site.query.nodes_at_any_depth().into_iter().map(|(node, _)| node);
    require_executable(written.chain(fit.nodes()).chain(computed.into_iter().flat_map(Expr::nodes)))
}

/// Checks EXECUTE on the functions that `nodes` call. The executor checks only those that are left in the routed plan.
fn require_executable(nodes: impl Iterator<Item = Expr>) -> Result<(), Reason> {
    let mut functions = nodes.flat_map(Expr::functions);
    match functions.find(|&function| !routine::may_execute(function)) {
        Some(function) => {
            Err(format!("you may not execute {}", routine::signature(function)).into())
        }
        None => Ok(()),
    }
}

/// Checks that the reader would get the same results from `computed`, the expressions that the rollup evaluates for it.
fn require_same_code(rollup: &Rollup, computed: &[Expr]) -> Result<(), Reason> {
    let nodes: Vec<Expr> = computed.iter().flat_map(|expr| expr.nodes()).collect();
    let code = Code::of(rollup);
    Err(match () {
        _ if code::called(&nodes).is_empty() => return Ok(()),
        _ if !code.has_path_of_session() => "its functions run with another search_path",
        _ if !code.may_run() => "you lack a right that its functions may need",
        _ => return Ok(()),
    }
    .into())
}
