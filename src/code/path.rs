//! Which schemas a definition's code may search.

use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role};

/// PostgreSQL's default `search_path` for `owner`. Used when no path is recorded.
pub fn default_for(owner: Oid) -> Vec<String> {
    role::name(owner).into_iter().chain(["public".into()]).collect()
}

pub fn existing(mut schemas: Vec<String>) -> Vec<String> {
    schemas.retain(|schema| relation::find_schema(schema).is_some());
    schemas.dedup();
    schemas
}

/// Returns the schemas that `owner` may use, and in which only the trusted roles, their members and superusers can
/// create objects.
pub fn closed(schemas: &[String], owner: Oid, trusted: &[Oid]) -> Vec<String> {
    const CLOSED: &str = "SELECT nspname::text FROM pg_namespace
        WHERE nspname = ANY ($1::name[]) AND has_schema_privilege($2, oid, 'USAGE') AND NOT EXISTS (
            SELECT FROM (SELECT nspowner UNION SELECT grantee FROM aclexplode(nspacl) WHERE privilege_type = 'CREATE') AS holders (holder)
            WHERE CASE WHEN holder = 0 THEN true WHEN (SELECT rolsuper FROM pg_authid WHERE oid = holder) THEN false ELSE EXISTS (
                SELECT FROM pg_authid AS creator
                WHERE NOT rolsuper AND rolname <> 'pg_database_owner' AND pg_has_role(creator.oid, holder, 'MEMBER')
                  AND NOT EXISTS (SELECT FROM unnest($3) AS trusted WHERE pg_has_role(creator.oid, trusted, 'MEMBER'))) END)";
    let query = sql(CLOSED).bind(schemas.to_vec()).bind(owner).bind(trusted.to_vec());
    let found: Vec<String> = query.catalog_rows(|row| row.get(0));
    schemas.iter().filter(|schema| found.contains(schema)).cloned().collect()
}
