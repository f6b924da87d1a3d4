//! Recipes: the options and policies of a rollup, an aggregating table or a feed, copied into a view of one
//! `jsonb` value. A schema-only dump has no catalog rows, so its restore rebuilds them from the recipes.

use super::{Part, RollupId};
use crate::own_ddl::{ddl, hand_over};
use crate::pg::datum::Value;
use crate::pg::edit::as_portable_text;
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::{Oid, role, text};

pub fn save(id: RollupId) {
    if id.is_distributed_table() {
        return;
    }
    let (name, is_new) = (id.qualified(Part::Recipe), id.find(Part::Recipe).is_none());
    let recipe: String =
        as_portable_text(|| sql("SELECT strata_internal.recipe($1)::text").bind(id).value())
            .unwrap_or_default();
    ddl(&format!(
        "CREATE OR REPLACE VIEW {name} AS SELECT {}::jsonb AS recipe",
        text::literal(&recipe)
    ));
    if is_new {
        hand_over(&name, role::SYSTEM);
    }
}

/// Saves the recipes that include a relation's policies or clock. A source's are in the recipe of each rollup on it.
pub fn save_for(relation: Oid) {
    const KEEPERS: &str =
        "SELECT id FROM strata_internal.rollup WHERE view = $1 OR source = $1 AND $1 = ANY (tables)
        UNION ALL SELECT id FROM strata_internal.aggregating WHERE view = $1 ORDER BY 1";
    sql(KEEPERS).bind(relation).column().into_iter().for_each(save);
}

/// Drops a recipe, and any recorded `search_path` that is now unused.
pub fn remove(id: RollupId) {
    super::paths::remove_orphans();
    if id.find(Part::Recipe).is_some() {
        ddl(&format!("DROP VIEW {}", id.qualified(Part::Recipe)));
    }
}

/// Returns the recipe's `jsonb` value.
pub fn read(id: RollupId) -> Option<Value> {
    Query::of_view(id.find(Part::Recipe)?)?.targets().first()?.expr.constant()?
}
