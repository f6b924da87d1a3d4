//! The table `author_path`: the `search_path` with which each rollup, feed or clock was created.

use super::{RollupId, recipe};
use crate::pg::sql::sql;

/// Between a restart with this library and ALTER EXTENSION UPDATE, the table may not be there.
fn can_be_kept() -> bool {
    super::find("author_path").is_some()
}

/// Returns the recorded path. After a schema-only restore, it comes from the recipe until that has been adopted.
pub fn recorded(id: RollupId) -> Option<Vec<String>> {
    const ROW: &str = "SELECT schemas::text[] FROM strata_internal.author_path WHERE id = $1";
    const IN_RECIPE: &str =
        "SELECT ARRAY(SELECT jsonb_array_elements_text($1 -> 'path')) WHERE $1 ? 'path'";
    let in_table = can_be_kept().then(|| sql(ROW).bind(id).catalog_rows(|row| row.get(0)).pop());
    in_table.flatten().or_else(|| {
        sql(IN_RECIPE).bind_value(recipe::read(id)?).catalog_rows(|row| row.get(0)).pop()
    })
}

pub fn record(id: RollupId, schemas: &[String]) {
    const RECORD: &str = "INSERT INTO strata_internal.author_path VALUES ($1, $2::name[])
        ON CONFLICT (id) DO UPDATE SET schemas = excluded.schemas";
    if can_be_kept() {
        sql(RECORD).bind(id).bind(schemas.to_vec()).run();
    }
}

/// Removes the paths whose view has been dropped.
pub fn remove_orphans() {
    const REMOVE: &str = "DELETE FROM strata_internal.author_path WHERE NOT EXISTS (
        SELECT FROM pg_class WHERE relname = ANY (ARRAY['definition_' || id, 'feed_' || id, 'clock_' || id]::name[])
                               AND relnamespace = 'strata_internal'::regnamespace OFFSET 0)";
    if can_be_kept() {
        sql(REMOVE).run();
    }
}

pub fn follow_renaming(old: &str, new: &str) {
    const RENAME: &str = "UPDATE strata_internal.author_path SET schemas = array_replace(schemas, $1::name, $2::name)
        WHERE $1::name = ANY (schemas) RETURNING id";
    const CLOCKED: &str = "SELECT source FROM strata_internal.integer_clock WHERE view = to_regclass('strata_internal.clock_' || $1)";
    if !can_be_kept() {
        return;
    }
    for id in sql(RENAME).bind(old).bind(new).column::<RollupId>() {
        match sql(CLOCKED).bind(id).value() {
            Some(source) => recipe::save_for(source),
            None => recipe::save(id),
        }
    }
}
