//! Keeping other DDL away from our own tables.

use crate::catalog::distributed::Distributed;
use crate::error::{self, Error};
use crate::ingest::aggregating::Aggregating;
use crate::own_ddl::make_private;
use crate::pg::event::Ddl;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, wakeup};
use crate::rollup::outer;

/// A role owns the parts of its rollups only so that their code runs with its rights.
pub fn require_superuser(relation: Oid) {
    if !role::is_superuser() {
        Error::InternalPart(relation).raise();
    }
}

/// For an event trigger, after any DDL.
pub fn guard(ddl: &Ddl, touched: &[Oid]) {
    const CREATED: &str = "SELECT objid FROM pg_event_trigger_ddl_commands()
        WHERE starts_with(command_tag, 'CREATE') AND classid = 'pg_class'::regclass AND object_type <> 'index' AND schema_name = 'strata_internal'";
    if guard_relations(ddl, touched) {
        sql(CREATED)
            .column()
            .into_iter()
            .for_each(|part| make_private(&relation::qualified_name(part)));
    }
}

/// Returns whether the command has touched a part.
pub fn guard_relations(ddl: &Ddl, touched: &[Oid]) -> bool {
    if ddl.changes_subscription() {
        unsubscribe();
        return false;
    }
    // Indexes on the stored rows, and the sequences that came with a table, are the user's own.
    const CHANGED: &str = "SELECT pg_class.oid FROM unnest($1) AS touched JOIN pg_class ON pg_class.oid = touched
        WHERE relnamespace = 'strata_internal'::regnamespace AND (relkind <> 'S' OR starts_with(relname, 'fence_'))
          AND NOT EXISTS (SELECT FROM pg_index WHERE indexrelid = touched AND starts_with(indrelid::regclass::text, 'strata_internal.storage_'))";
    let part = sql(CHANGED).bind(touched.to_vec()).value();
    if let Some(part) = part {
        require_superuser(part);
        // It may be a restore that leaves the rollups to be registered.
        wakeup::wake_at_commit();
    }
    touched
        .iter()
        .copied()
        .filter(|&view| relation::kind(view) == Some(relation::Kind::View))
        .for_each(require_owners_rights);
    part.is_some()
}

/// Readers have no rights on the parts.
fn require_owners_rights(view: Oid) {
    const READS_LIVE: &str = "SELECT true FROM pg_rewrite JOIN pg_depend ON (classid, objid) = ('pg_rewrite'::regclass, pg_rewrite.oid)
        JOIN pg_class ON (refclassid, refobjid) = ('pg_class'::regclass, pg_class.oid)
        WHERE ev_class = $1 AND relkind = 'f' AND relnamespace = 'strata_internal'::regnamespace";
    if relation::is_security_invoker(view)
        && (sql(READS_LIVE).bind(view).value() == Some(true)
            || !outer::inner_rollups(view).is_empty()
            || Aggregating::of_view(view).is_some()
            || !Distributed::of_views(&[view]).is_empty())
    {
        Error::unsupported(
            format!(
                "\"{}\" cannot have security_invoker, as its readers have no rights on its storage",
                relation::name(view)
            ),
            "A rollup applies its source's row security to each reader without it.",
        )
        .raise();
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
