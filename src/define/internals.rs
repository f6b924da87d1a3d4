//! Keeping other DDL away from our own tables.

use crate::catalog::SCHEMA;
use crate::error::{self, Error};
use crate::pg::event::Ddl;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role};
use crate::worker;

pub fn is_internal(relation: Oid) -> bool {
    relation::find_schema(SCHEMA) == Some(relation::schema(relation))
}

/// A role owns the parts of its rollups only so that their code runs with its rights.
pub fn require_superuser(relation: Oid) {
    if !role::is_superuser() {
        Error::InternalPart(relation).raise();
    }
}

/// For an event trigger, after any DDL.
pub fn guard(ddl: &Ddl) {
    if ddl.changes_subscription() {
        return unsubscribe();
    }
    // Indexes on the stored rows, and the sequences that came with a table, are the user's own.
    const CHANGED: &str = "SELECT pg_class.oid FROM strata_internal.touched_relations() AS touched JOIN pg_class ON pg_class.oid = touched
        WHERE relnamespace = 'strata_internal'::regnamespace AND (relkind <> 'S' OR starts_with(relname, 'fence_'))
          AND NOT EXISTS (SELECT FROM pg_index WHERE indexrelid = touched AND starts_with(indrelid::regclass::text, 'strata_internal.storage_'))";
    if let Some(part) = sql(CHANGED).value() {
        require_superuser(part);
        // It may be a restore that leaves the rollups to be registered.
        worker::wake_at_commit();
    }
}

/// A publication of all tables has its own rollups' parts, whose rows would be counted again here.
fn unsubscribe() {
    const LEAVE: &str = "DELETE FROM pg_subscription_rel USING pg_class WHERE oid = srrelid AND relnamespace = 'strata_internal'::regnamespace";
    if sql(LEAVE).run() > 0 {
        error::warning(
            "the subscription leaves out the tables in strata_internal, as rollups here are kept from their own sources".into(),
            "Publish FOR TABLES IN SCHEMA in place of FOR ALL TABLES, or replication stops when the publisher adds a chunk.".into(),
        );
    }
}
