//! `strata.explain_routing`: reports why each rollup would or would not answer a query.

use super::{Verdicts, route};
use crate::catalog::{RollupId, rollups};
use crate::error::Error;
use crate::pg::call::{Call, Opaque, sql_function};
use crate::pg::planner::Parameters;
use crate::pg::query::Query;
use crate::pg::{Oid, relation, role};
use crate::rollup::Rollup;
use crate::settings;

sql_function!(strata_explain_routing, explain_routing);

fn explain_routing(call: &Call) -> Opaque {
    let statement = Query::parse(&call.required::<String>(0, "the query"));
    let statement = statement.unwrap_or_else(|| {
        Error::unsupported(
            "only one SELECT can be explained",
            "Remove INTO, and any other statement.",
        )
        .raise()
    });
    let queries = statement.expanded().and_inner();
    let tables: Vec<Oid> = queries.iter().flat_map(|query| query.tables()).collect();
    let aggregating =
        queries.into_iter().filter(|query| query.is_aggregating() && settings::ROUTE.get());
    let verdicts: Verdicts =
        aggregating.flat_map(|query| route(query, Parameters::UNKNOWN)).collect();

    let row = |rollup: Rollup| {
        let (view, source) = (rollup.entry().view, rollup.definition.source());
        let own =
            || verdicts.iter().filter(|(id, _)| *id == rollup.id).map(|(_, reason)| reason.clone());
        let is_used = own().any(|reason| reason.is_none());
        let reason = match () {
            _ if is_used => "it is the cheapest that fits".into(),
            _ if rollup.below().is_some() => "it is stacked on another rollup; only rollups on a table, and their levels, are used".into(),
            _ if !tables.contains(&source) => format!("the query does not read \"{}\"", relation::name(source)),
            _ if !settings::ROUTE.get() => "strata.route is off".into(),
            _ => own().flatten().next().unwrap_or("the query does not aggregate the table's own rows".into()),
        };
        let may_know = relation::may_select(view)
            || role::has_rights_of(rollup.owner)
            || tables.contains(&source) && relation::may_select(source);
        may_know
            .then(|| vec![Some(view.to_u32().to_string()), Some(is_used.to_string()), Some(reason)])
    };
    let ids: Vec<RollupId> = rollups::all();
    call.return_rows(ids.into_iter().filter_map(Rollup::find).filter_map(row).collect::<Vec<_>>())
}
