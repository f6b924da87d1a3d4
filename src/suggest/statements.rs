//! Suggests rollups for the costliest queries in pg_stat_statements.

use super::proposal::{Need, Proposal, Proposals};
use super::{LEAST_REDUCTION, existing, may_read, propose, sites};
use crate::error::Error;
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::{Oid, role, routine};
use crate::routing::attempt;
use pgrx::PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
use strata_core::normalized::{Guess, with_constants};

const MOST_QUERIES: usize = 100;
/// The constants that say how wide a query's buckets are have not been kept, so the finest that pays is taken.
const UNITS: [&str; 3] = ["minute", "hour", "day"];

/// Returns the text and the milliseconds of each query that the current role may see.
fn costliest() -> Vec<(String, f64)> {
    const SCHEMA: &str = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pg_stat_statements'";
    let schema = sql(SCHEMA).value::<String>().unwrap_or_else(|| {
        Error::Explained {
            code: ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            message: "extension \"pg_stat_statements\" is not installed in this database".into(),
            hint: "Add it to shared_preload_libraries and run CREATE EXTENSION pg_stat_statements, or pass one query to strata.suggest.".into(),
        }
        .raise()
    });
    let query = format!(
        r"SELECT query, sum(total_exec_time) FROM {schema}.pg_stat_statements
         WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND queryid IS NOT NULL AND mean_exec_time >= 1
           AND query ~* '\mselect\M' AND query !~* '\mstrata(_internal)?\.|\mtablesample\M'
         GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {MOST_QUERIES}"
    );
    sql(&query).by(role::current()).rows(|row| (row.get(0), row.get(1)))
}

/// `None` unless it is a SELECT that calls only PostgreSQL's functions and ours. Any other might run as the current role.
fn parse(text: &str, unit: &'static str) -> Option<Query> {
    let parsed = |has_numbers| {
        attempt(|| {
            Ok(Query::parse(&with_constants(text, Guess { unit, has_numbers }))
                .map(Query::expanded)
                .inspect(|&it| crate::gapfill::rewrite_all(it)))
        })
        .ok()?
    };
    let query = parsed(false).or_else(|| parsed(true))?;
    let mut nodes = query.nodes_at_any_depth().into_iter().map(|(node, _)| node);
    let is_trusted = |function| routine::is_builtin(function) || routine::is_ours(function);
    let mut tables = query.and_inner().into_iter().flat_map(Query::tables);
    (nodes.all(|node| node.domain_cast().is_none() && node.functions().into_iter().all(is_trusted))
        && !tables.any(plans_with_others_code))
    .then_some(query)
}

/// Whether planning a query on a table may call a function of another role that is no superuser. The planner
/// evaluates the constant parts of its indexes, statistics, constraints and partition keys.
fn plans_with_others_code(table: Oid) -> bool {
    const CALLS: &str = "WITH tables AS (SELECT 'pg_class'::regclass::oid AS class, relation FROM strata_internal.family($1, NULL)),
            parts AS (TABLE tables UNION SELECT classid, objid FROM pg_depend JOIN tables ON (refclassid, refobjid) = (class, relation)
                      WHERE classid IN ('pg_class'::regclass, 'pg_statistic_ext'::regclass, 'pg_constraint'::regclass))
        SELECT true FROM parts JOIN pg_depend ON (classid, objid) = (class, relation)
        LEFT JOIN pg_operator ON (refclassid, refobjid) = (pg_operator.tableoid, pg_operator.oid)
        JOIN pg_proc ON pg_proc.oid = CASE refclassid WHEN 'pg_proc'::regclass THEN refobjid ELSE oprcode::oid END
        JOIN pg_roles ON pg_roles.oid = proowner WHERE NOT rolsuper AND proowner <> $2 LIMIT 1";
    sql(CALLS).bind(table).bind(role::current()).value() == Some(true)
}

fn of_query(text: &str) -> Vec<Proposal> {
    let guess = |unit| with_constants(text, Guess { unit, has_numbers: false });
    let has_buckets = guess(UNITS[0]) != guess(UNITS[1]);
    let forms = Vec::from_iter(
        UNITS
            .iter()
            .skip(if has_buckets { 0 } else { 2 })
            .filter_map(|&unit| Some((unit, sites(parse(text, unit)?)))),
    );
    let of_site = |position: usize| {
        let needs = || {
            forms.iter().filter_map(|(unit, sites)| {
                sites
                    .get(position)
                    .map(|(site, item)| (*unit, Need { site, item, parameters: None }))
            })
        };
        needs()
            .all(|(_, need)| {
                may_read(need.site, need.item)
                    && attempt(|| Ok(existing::is_served(need))).is_ok_and(|it| !it)
            })
            .then_some(())?;
        let (unit, mut proposal) = needs().find_map(|(unit, need)| {
            let least = if unit == UNITS[2] { LEAST_REDUCTION } else { 2.0 * LEAST_REDUCTION };
            Some((unit, propose(need, &[]).ok().filter(|it| it.reduction >= least)?))
        })?;
        if has_buckets {
            proposal.reason += &format!(
                "; pg_stat_statements keeps no constants, so those are taken to be of one {unit} or more"
            );
        }
        Some(proposal)
    };
    (0..forms.first().map_or(0, |(_, sites)| sites.len())).filter_map(of_site).collect()
}

pub fn proposals() -> Proposals {
    let mut proposals = Proposals::default();
    for (text, time) in costliest() {
        let own = of_query(&text);
        let share = time / own.len() as f64;
        own.into_iter().for_each(|proposal| proposals.add(proposal, (1, share)));
    }
    proposals
}
