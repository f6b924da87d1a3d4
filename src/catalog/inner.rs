//! Which view an inner rollup or a written query belongs to. Only `pg_depend` records that.

use super::{Part, RollupId, is_internal};
use crate::pg::sql::sql;
use crate::pg::{Oid, depend};

/// The user's view that reads an inner rollup's view. `None` for any other view.
pub fn outer_view(view: Oid) -> Option<Oid> {
    RollupId::of_part(view, Part::Inner)?;
    depend::views_on(view).into_iter().filter(|&it| !is_internal(it)).min_by_key(|it| it.to_u32())
}

/// The view by which the user knows the rollup of `view`.
pub fn shown_view(view: Oid) -> Oid {
    outer_view(view).unwrap_or(view)
}

/// The inner rollups whose outer view is gone.
pub fn unread() -> Vec<RollupId> {
    const INNER: &str = "SELECT id, view::oid FROM strata_internal.rollup JOIN pg_class ON pg_class.oid = view
        WHERE relname = ('inner_' || id)::name AND relnamespace = 'strata_internal'::regnamespace ORDER BY id";
    let all = sql(INNER).rows(|row| (row.get::<RollupId>(0), row.get::<Oid>(1)));
    all.into_iter().filter(|&(_, view)| outer_view(view).is_none()).map(|(id, _)| id).collect()
}

/// The views of all written queries and row types.
pub fn accessories() -> Vec<Oid> {
    const ALL: &str = "SELECT oid FROM pg_class WHERE relnamespace = 'strata_internal'::regnamespace AND relkind = 'v'
        AND (relname >= 'written_' AND relname < 'writtens' OR relname >= 'row_' AND relname < 'rows')";
    sql(ALL).column()
}

/// The written queries that read one of `relations`, themselves or through the user's views.
pub fn written_on(relations: &[Oid]) -> Vec<Oid> {
    let (mut seen, mut unvisited) = (Vec::new(), relations.to_vec());
    while let Some(relation) = unvisited.pop() {
        for view in depend::views_on(relation).into_iter().filter(|_| !is_internal(relation)) {
            if !seen.contains(&view) {
                seen.push(view);
                unvisited.push(view);
            }
        }
    }
    seen.retain(|&view| RollupId::of_part(view, Part::Written).is_some());
    seen
}

/// Gives a new inner rollup the options and the schedule of one that it takes over from.
pub fn inherit(new: RollupId, old: RollupId) {
    const OPTIONS: &str = "UPDATE strata_internal.rollup AS new SET (materialized_only, keep_history, immutable_aggregates) =
        (old.materialized_only, old.keep_history, old.immutable_aggregates) FROM strata_internal.rollup AS old WHERE (new.id, old.id) = ($1, $2)";
    const SCHEDULE: &str =
        "INSERT INTO strata_internal.job (rollup_id, schedule_interval, schedule_start)
        SELECT $1, schedule_interval, schedule_start FROM strata_internal.job WHERE rollup_id = $2 ORDER BY schedule_interval LIMIT 1";
    super::jobs::remove_refresh(new);
    for statement in [OPTIONS, SCHEDULE] {
        sql(statement).bind(new).bind(old).run();
    }
}
