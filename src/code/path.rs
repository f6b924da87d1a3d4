//! The `search_path` of whoever created a rollup, a feed or a clock, kept by its number.

use super::{catalog_rows, texts};
use crate::catalog::{self, Part, RollupId};
use crate::pg::query::Query;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role};
use crate::restore::recipe;

/// Between a restart with this library and ALTER EXTENSION UPDATE, the table may not be there.
fn can_be_kept() -> bool {
    catalog::find("author_path").is_some()
}

fn as_array(schemas: &[String]) -> Vec<Option<String>> {
    schemas.iter().cloned().map(Some).collect()
}

/// After a restore with no data, it is only in the recipe until that has been adopted.
pub fn recorded(id: RollupId) -> Option<Vec<String>> {
    const ROW: &str = "SELECT schemas::text[] FROM strata_internal.author_path WHERE id = $1";
    const IN_RECIPE: &str =
        "SELECT ARRAY(SELECT jsonb_array_elements_text($1 -> 'path')) WHERE $1 ? 'path'";
    let read = |query| catalog_rows(query, |row| texts(row, 0)).pop();
    can_be_kept().then(|| read(sql(ROW).bind(id))).flatten().or_else(|| {
        let recipe =
            Query::of_view(id.find(Part::Recipe)?)?.targets().first()?.expr.constant()??;
        read(sql(IN_RECIPE).bind_value(recipe))
    })
}

/// What stands in where nothing is recorded: PostgreSQL's default.
pub fn default_for(owner: Oid) -> Vec<String> {
    role::name(owner).into_iter().chain(["public".into()]).collect()
}

pub fn existing(mut schemas: Vec<String>) -> Vec<String> {
    schemas.retain(|schema| relation::find_schema(schema).is_some());
    schemas.dedup();
    schemas
}

pub fn record(id: RollupId, schemas: &[String]) {
    const RECORD: &str = "INSERT INTO strata_internal.author_path VALUES ($1, $2::name[])
        ON CONFLICT (id) DO UPDATE SET schemas = excluded.schemas";
    if can_be_kept() {
        sql(RECORD).bind(id).bind(as_array(schemas)).run();
        super::forget(None);
    }
}

/// Removes the paths whose view has gone.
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
    super::forget(None);
}

/// Those of the schemas that `owner` may use, and in which no role can create but the trusted ones,
/// their members and superusers.
pub fn closed(schemas: &[String], owner: Oid, trusted: &[Oid]) -> Vec<String> {
    const CLOSED: &str = "SELECT nspname::text FROM pg_namespace
        WHERE nspname = ANY ($1::name[]) AND has_schema_privilege($2, oid, 'USAGE') AND NOT EXISTS (
            SELECT FROM (SELECT nspowner UNION SELECT grantee FROM aclexplode(nspacl) WHERE privilege_type = 'CREATE') AS holders (holder)
            WHERE CASE WHEN holder = 0 THEN true WHEN (SELECT rolsuper FROM pg_authid WHERE oid = holder) THEN false ELSE EXISTS (
                SELECT FROM pg_authid AS creator
                WHERE NOT rolsuper AND rolname <> 'pg_database_owner' AND pg_has_role(creator.oid, holder, 'MEMBER')
                  AND NOT EXISTS (SELECT FROM unnest($3) AS trusted WHERE pg_has_role(creator.oid, trusted, 'MEMBER'))) END)";
    let query = sql(CLOSED).bind(as_array(schemas)).bind(owner).bind(trusted.to_vec());
    let found: Vec<String> = catalog_rows(query, |row| row.get(0));
    schemas.iter().filter(|schema| found.contains(schema)).cloned().collect()
}
