//! `strata.suggest`: what to run so that queries are routed. It changes nothing itself.

mod buckets;
mod design;
mod existing;
mod proposal;
mod sample;
mod statements;

use crate::catalog;
use crate::error::{self, Error};
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::edit::as_portable_text;
use crate::pg::planner::Parameters;
use crate::pg::query::{FromItem, Query};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, routine, sharding};
use crate::routing::reason::Reason;
use crate::routing::site::{self, Site, SiteKind};
use crate::routing::{self, attempt};
use proposal::{Need, Proposal, Proposals};

/// A rollup pays if it has at most one row for this many of the table.
const LEAST_REDUCTION: f64 = 8.0;

sql_function!(strata_suggest, |call| {
    catalog::require_up_to_date();
    for_query(call)
});
sql_function!(strata_suggest_for_statements, |call| {
    catalog::require_up_to_date();
    call.return_rows(statements::proposals().into_rows())
});

fn for_query(call: &Call) -> Opaque {
    let statement = routing::parse(&call.required::<String>(0, "the query"));
    let sites = sites(statement);
    for (site, item) in &sites {
        require_readable(site, item);
    }
    let (routed, cost) = routing::outlook(statement);
    let (mut proposals, mut refusals) = (Proposals::default(), Vec::new());
    for (site, item) in &sites {
        let need = Need { site, item, parameters: Some(Parameters::UNKNOWN) };
        match propose(need, &routed).and_then(|proposal| proposal.if_cheaper_than(cost, need)) {
            Ok(proposal) => proposals.add(proposal, (0, 0.0)),
            Err(reason) => refusals.push(reason.text),
        }
    }
    let rows = proposals.into_rows();
    if rows.is_empty() {
        let none = "it does not aggregate a table that a rollup can read";
        error::notice(format!(
            "nothing is suggested for this query: {}",
            refusals.first().map_or(none, |it| it)
        ));
    }
    call.return_rows(rows.into_iter().map(|row| row[..3].to_vec()))
}

fn propose(need: Need<'_>, routed: &[catalog::RollupId]) -> Result<Proposal, Reason> {
    let work = || {
        existing::require_unserved(need, routed)?;
        match existing::extended(need) {
            Some(proposal) => Ok(proposal),
            None => Proposal::of_new_rollup(need),
        }
    };
    // All that is printed must read back the same in any session.
    attempt(|| role::with_fixed_path(|| as_portable_text(work)))
}

/// Whether a rollup can have a table as its source.
fn can_be_source(table: Oid) -> bool {
    const IS_PLAIN: &str = "SELECT relpersistence = 'p' AND (relkind = 'p' OR NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = $1))
        FROM pg_class WHERE oid = $1 AND relkind IN ('r', 'p')";
    !routine::is_builtin(table)
        && !relation::is_internal(table)
        && sql(IS_PLAIN).bind(table).value() == Some(true)
        && sharding::spread_of(table).is_none()
}

/// Returns each site of a statement, with the largest of its tables.
fn sites(statement: Query) -> Vec<(Site, FromItem)> {
    let statement = statement.copy();
    statement.inline_ctes();
    let with_table = |(query, kind): (Query, Option<SiteKind>)| {
        let kind =
            kind.filter(|kind| !matches!(kind, SiteKind::Existence | SiteKind::Membership))?;
        let site = Site::of(query, kind, &can_be_source).ok()?;
        let tables =
            site.query.from().into_iter().filter(|item| item.relation.is_some_and(can_be_source));
        let largest = tables.max_by_key(|item| item.relation.map(sample::pages))?;
        Some((site, largest))
    };
    site::of_statement(statement).into_iter().filter_map(with_table).collect()
}

fn may_read(site: &Site, item: &FromItem) -> bool {
    let own = site
        .query
        .expressions()
        .into_iter()
        .flat_map(|it| it.columns())
        .filter(|&(table, _)| table == item.index);
    let (table, columns) =
        (item.relation.expect("it is a table"), Vec::from_iter(own.map(|(_, column)| column)));
    relation::may_select(table) || !columns.is_empty() && relation::may_select_all(table, columns)
}

fn require_readable(site: &Site, item: &FromItem) {
    if let Some(table) = item.relation.filter(|_| !may_read(site, item)) {
        Error::MissingPrivilege {
            privilege: "SELECT",
            object: format!("table {}", relation::name(table)),
        }
        .raise();
    }
}
