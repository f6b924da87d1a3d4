//! Rollups whose query the engine does not keep as it was written.
//!
//! That query is a view of its own, named by a marker: in the definition if one rollup gives its rows, and otherwise in
//! the *outer view*, which the user knows as the rollup and which reads the *inner rollups*.

use super::Rollup;
use crate::analyze::marker;
use crate::catalog::{Part, RollupId};
use crate::error::Error;
use crate::pg::expr::Expr;
use crate::pg::query::Query;
use crate::pg::{Oid, relation, types};

/// The written query that a definition or an outer view names.
pub fn written_query(view: Oid) -> Option<Oid> {
    let query = (relation::kind(view)? == relation::Kind::View).then(|| Query::of_view(view))??;
    marker::split(query).0.into_iter().find(|&it| RollupId::of_part(it, Part::Written).is_some())
}

/// The relations that a view's query names at any depth.
pub fn relations_in(view: Oid) -> Vec<Oid> {
    let mut all: Vec<Oid> = Query::of_view(view)
        .into_iter()
        .flat_map(Query::and_inner)
        .flat_map(Query::tables)
        .filter(|&it| it != view)
        .collect();
    all.sort_by_key(|it| it.to_u32());
    all.dedup();
    all
}

/// The inner rollups of an outer view, and none for any other relation.
pub fn inner_rollups(view: Oid) -> Vec<Rollup> {
    let read = written_query(view).into_iter().flat_map(|_| relations_in(view));
    let mut all: Vec<Rollup> =
        read.filter_map(|it| Rollup::find(RollupId::of_part(it, Part::Inner)?)).collect();
    all.sort_by_key(|it| it.id.number());
    all
}

/// Refuses what needs a rollup's own storage.
pub fn refuse(view: Oid) -> ! {
    Error::unsupported(
        format!("rollup \"{}\" is read from inner rollups, and so has no storage of its own to do this with", relation::name(view)),
        "Make a rollup of its GROUP BY alone, and put the rest of its query in a view. strata.inner_rollups lists those that can be indexed.",
    )
    .raise()
}

impl Rollup {
    pub fn written_query(&self) -> Option<Oid> {
        written_query(self.id.find(Part::Definition)?)
    }

    /// The views whose row types it stores.
    pub fn row_types(&self) -> Vec<Oid> {
        let nodes = self.query(Part::Definition).expressions().into_iter().flat_map(Expr::nodes);
        let views = nodes
            .filter(|it| it.is_aggregate())
            .filter_map(|it| types::relation(types::element_type(it.type_oid())?));
        views.filter(|&view| RollupId::of_part(view, Part::Row).is_some()).collect()
    }
}
