//! What a DROP means for the rollups that it takes along.

use crate::catalog::{self, Entry, RollupId, inner, rollups};
use crate::history::guard;
use crate::pg::event::Ddl;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role};
use crate::{capture, restore};

/// The relations that a command has dropped.
#[derive(Default)]
pub struct Dropped {
    pub relations: Vec<Oid>,
    /// The views among them, the user's first, each with its name and whether its schema went too.
    pub views: Vec<(Oid, String, bool)>,
    /// Our own triggers, marked as such, and internal tables, by name.
    pub ours: Vec<(bool, String)>,
}

impl Dropped {
    /// For an event trigger.
    pub fn by_command() -> Self {
        const RELATIONS: &str = "SELECT objid FROM pg_event_trigger_dropped_objects() WHERE classid = 'pg_class'::regclass AND objsubid = 0";
        const VIEWS: &str = "SELECT objid, object_name, schema_name IN (SELECT object_name FROM pg_event_trigger_dropped_objects() WHERE object_type = 'schema')
            FROM pg_event_trigger_dropped_objects() WHERE object_type = 'view' AND object_name IS NOT NULL ORDER BY schema_name = 'strata_internal', NOT original";
        // Our triggers and parts have their rollup's number in their names.
        const OURS: &str = "SELECT object_type = 'trigger', address_names[cardinality(address_names)]
            FROM pg_event_trigger_dropped_objects()
            WHERE object_type = 'trigger' AND starts_with(address_names[3], 'strata_')
               OR schema_name = 'strata_internal' AND object_type IN ('table', 'sequence', 'materialized view')";
        Self {
            relations: sql(RELATIONS).column(),
            views: sql(VIEWS).rows(|row| (row.get(0), row.get(1), row.optional(2) == Some(true))),
            ours: sql(OURS).rows(|row| (row.get(0), row.get(1))),
        }
    }

    /// Refuses to lose the history of a view among them, unless the command plainly means that.
    pub fn guard_history(&self, ddl: &Ddl, view: Oid, raw_table: Option<Oid>) {
        let is_inner = |name: &str| {
            name.strip_prefix("inner_").is_some_and(|number| number.parse::<i32>().is_ok())
        };
        let named = self
            .views
            .iter()
            .find(|(dropped, name, _)| *dropped == view && !is_inner(name))
            .or(self.views.first());
        let is_meant = named.is_some_and(|&(.., has_lost_schema)| has_lost_schema)
            || raw_table.is_none_or(|table| relation::kind(table).is_none())
            || !ddl.dropped_owners().is_empty()
            || restore::is_cleaning();
        guard::discard(named.map_or("", |(_, name, _)| name), is_meant);
    }

    /// The rollups among them, and the inner rollups of the outer views, the youngest first.
    pub fn rollups(&self, ddl: &Ddl) -> Vec<RollupId> {
        let gone = Vec::from_iter(
            rollups::of_views(&self.relations).into_iter().chain(inner::unread()).rev(),
        );
        for entry in gone.iter().rev().filter_map(|&id| Entry::of(id, None)) {
            if guard::has_own_history(entry, &self.relations) {
                self.guard_history(ddl, entry.view, guard::raw_table(entry));
            }
        }
        gone
    }
}

/// The tables that a command is about to drop, or at least the partitions among them.
pub fn doomed_tables(ddl: &Ddl) -> Vec<Oid> {
    const PARTITIONS: &str = "SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND (relnamespace = ANY ($1) OR relowner = ANY ($2))
        AND (relispartition OR relhassubclass)";
    let (schemas, owners) = (ddl.dropped_schemas(), own_roles(ddl));
    if schemas.is_empty() && owners.is_empty() {
        return ddl.dropped_tables();
    }
    sql(PARTITIONS).bind(schemas).bind(owners).column()
}

/// Those of a DROP OWNED, which refuses any others.
fn own_roles(ddl: &Ddl) -> Vec<Oid> {
    ddl.dropped_owners().into_iter().filter(|&owner| role::has_rights_of(owner)).collect()
}

/// Before a command that is about to drop rollups in a way that `Dropped` would not hear of, or would be too late for.
pub fn prepare(ddl: &Ddl) {
    if let Some(owners) = Some(own_roles(ddl)).filter(|owners| !owners.is_empty()) {
        rollups::owned_by(&owners).into_iter().for_each(capture::triggers::drop_all);
    }
    if ddl.drops_extension("pg_strata", catalog::extension_schema_oid()) && role::is_superuser() {
        let all = rollups::all().into_iter();
        for entry in
            all.filter_map(|id| Entry::of(id, None)).filter(|&it| guard::has_own_history(it, &[]))
        {
            guard::discard(&relation::name(inner::shown_view(entry.view)), true);
        }
    }
}
