//! `strata.explain_routing`: reports why each rollup would or would not answer a query.

use super::history::Expired;
use super::router::{Router, Verdict};
use super::site::{self, Site};
use super::{candidates, choice};
use crate::catalog::rollups;
use crate::error::Error;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::planner::Parameters;
use crate::pg::query::Query;
use crate::pg::{Oid, relation, role};
use crate::rollup::{Rollup, security};
use crate::settings;

sql_function!(strata_explain_routing, explain_routing);

/// Parses the query that a user asks about, and expands its views.
pub fn parse(text: &str) -> Query {
    let refuse = || {
        Error::unsupported(
            "only one SELECT can be explained",
            "Remove INTO, and any other statement.",
        )
        .raise()
    };
    let statement = Query::parse(text).unwrap_or_else(refuse).expanded();
    crate::gapfill::rewrite_all(statement);
    if settings::ROUTE_HISTORY.get() { statement.with_functions_inlined() } else { statement }
}

/// The expired rows that are in the range of one of a statement's sites.
fn expired_rows(statement: Query) -> Vec<Expired> {
    let statement = statement.copy();
    statement.inline_ctes();
    let sites = site::of_statement(statement)
        .into_iter()
        .filter_map(|(query, kind)| Site::of(query, kind?, &candidates::is_source).ok());
    let of_site = |Site { query, .. }: Site| {
        query.from().into_iter().filter_map(move |item| {
            Expired::reached_by(query, item.index, item.relation?, Parameters::UNKNOWN)
        })
    };
    sites.flat_map(of_site).collect()
}

fn explain_routing(call: &Call) -> Opaque {
    let statement = parse(&call.required::<String>(0, "the query"));
    let read = Vec::<Oid>::from_iter(
        statement
            .and_inner()
            .into_iter()
            .flat_map(|query| [query.tables(), query.views()].concat()),
    );
    let with_history = choice::wants_history(statement);
    let mut router = Router::new(Parameters::UNKNOWN, with_history, None);
    let decision = settings::ROUTE.get().then(|| {
        router.route(statement, &|_| true);
        choice::decide_now(statement)
    });
    let expired = expired_rows(statement);

    let row = |rollup: Rollup| {
        let (view, source, table) =
            (rollup.entry().view, rollup.definition.source(), security::raw_table(&rollup));
        let is_used = matches!(&decision, Some(Ok(it)) if it.rollups.contains(&rollup.id));
        let verdicts =
            router.verdicts.iter().filter(|(id, _)| *id == rollup.id).map(|(_, verdict)| verdict);
        let verdict = verdicts.min_by_key(|verdict| matches!(verdict, Verdict::Unfit(_)));
        let mut reason = match (verdict, &decision) {
            _ if is_used => "it is the cheapest that fits".into(),
            _ if !read.contains(&source) && !read.contains(&table) => {
                format!("the query does not read \"{}\"", relation::name(source))
            }
            (_, None) => "strata.route is off".into(),
            (Some(Verdict::Unfit(reason)), _) => reason.clone(),
            (Some(_), Some(Err((expired, _)))) => {
                format!("it fits, but another part of the query cannot have {}", expired.describe())
            }
            (Some(Verdict::Beaten(reason)), Some(Ok(it))) if it.refusal.is_none() => reason.clone(),
            (Some(_), Some(Ok(it))) => it
                .refusal
                .clone()
                .unwrap_or("the table is cheaper for this part of the query".into()),
            (None, _) if !read.contains(&source) => {
                let below = relation::name(source);
                format!(
                    "it is stacked on \"{below}\", and is read only in place of that, if it has the query's keys and aggregates in far fewer rows"
                )
            }
            (None, _) => "the query does not aggregate the table's own rows".into(),
        };
        if let Some(expired) = expired.iter().find(|it| it.table == table) {
            reason += &match (with_history, is_used) {
                (true, true) => format!("; it counts {}", expired.describe()),
                (true, false) => format!("; the query needs {}", expired.describe()),
                (false, _) => format!(
                    "; the query leaves out {}, which strata.route_history would count",
                    expired.describe()
                ),
            };
        }
        let may_know = relation::may_select(view)
            || role::has_rights_of(rollup.owner)
            || read.contains(&source) && relation::may_select(source);
        may_know
            .then(|| vec![Some(view.to_u32().to_string()), Some(is_used.to_string()), Some(reason)])
    };
    call.return_rows(Vec::from_iter(
        rollups::all().into_iter().filter_map(Rollup::find).filter_map(row),
    ))
}
