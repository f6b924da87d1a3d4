//! Following DDL on what the bodies of a definition's functions name, which `pg_depend` does not know.

use crate::capture::txn_changes;
use crate::catalog::{self, Entry, Part, RollupId};
use crate::code::claims::{self, Subject};
use crate::code::{Code, Kind, Lookup, Object};
use crate::pg::event::Ddl;
use crate::pg::lock::Mode;
use crate::pg::sql::sql;
use crate::pg::{Oid, caches, relation, routine, setting};
use pgrx::pg_sys::{NamespaceRelationId, OperatorRelationId, ProcedureRelationId};
use std::cell::RefCell;
use std::collections::BTreeSet;
use strata_time::EVERYTHING;

/// An object that a command has created, altered or dropped.
struct Change {
    object: Object,
    /// As event triggers word it.
    kind: String,
    schema: String,
    name: String,
    /// `None` unless it is a function or an operator that is still there.
    owner: Option<Oid>,
    /// Whether the command is a CREATE, which may have replaced it.
    is_created: bool,
}

/// It reads a relation `changed`. A table comes as its row type, and no expression can call a trigger function.
const CHANGES: &str = "SELECT CASE WHEN reltype <> 0 THEN 'pg_type'::regclass ELSE classid END::oid, coalesce(nullif(reltype, 0), objid),
        object_type, coalesce(schema_name, ''), coalesce(relname, typname, proname, oprname, name, '')::text, coalesce(proowner, oprowner), is_created
    FROM changed
    LEFT JOIN pg_class ON (pg_class.tableoid, pg_class.oid) = (classid, objid) LEFT JOIN pg_type ON (pg_type.tableoid, pg_type.oid) = (classid, objid)
    LEFT JOIN pg_proc ON (pg_proc.tableoid, pg_proc.oid) = (classid, objid) LEFT JOIN pg_operator ON (pg_operator.tableoid, pg_operator.oid) = (classid, objid)
    WHERE (object_type IN ('function', 'aggregate', 'operator', 'type', 'composite type', 'composite type column', 'domain constraint',
                           'table', 'view', 'collation', 'cast', 'extension', 'schema') OR starts_with(object_type, 'text search'))
      AND schema_name IS DISTINCT FROM 'pg_temp' AND (prorettype IN ('trigger'::regtype, 'event_trigger'::regtype)) IS NOT TRUE";

fn changes(changed: &str) -> Vec<Change> {
    sql(&format!("WITH changed AS ({changed}) {CHANGES}")).rows(|row| Change {
        object: (row.get(0), row.get(1)),
        kind: row.get(2),
        schema: row.get(3),
        name: row.get(4),
        owner: row.optional(5),
        is_created: row.get(6),
    })
}

impl Change {
    fn name_kind(&self) -> Kind {
        match self.object.0 {
            catalog if catalog == ProcedureRelationId => Kind::Function,
            catalog if catalog == OperatorRelationId => Kind::Operator,
            _ => Kind::Other,
        }
    }

    fn is_of_text_search(&self) -> bool {
        self.kind.starts_with("text search")
    }

    fn subjects(&self, former_name: Option<&String>) -> Vec<Subject> {
        let names = [&self.name].into_iter().chain(former_name);
        match &*self.kind {
            kind if kind == "cast" || self.is_of_text_search() => vec![Subject::CastsAndTextSearch],
            "table" | "schema" | "extension" => Vec::new(),
            _ => (names.map(|name| Subject::Name(self.schema.clone(), name.clone())))
                .chain([Subject::AnyName])
                .collect(),
        }
    }

    /// Whether a body looks `name` up where it is, or anywhere if it has moved.
    fn is_looked_up(&self, code: &Code, name: &str, has_moved: bool) -> bool {
        code.reach.lookups.keys().any(|lookup: &Lookup| {
            (lookup.kind, &*lookup.name) == (self.name_kind(), name)
                && (has_moved || lookup.schema == self.schema)
                && (!lookup.is_on_path || code.safe_path.contains(&lookup.schema))
        })
    }

    /// For the kinds of objects whose users cannot be told.
    fn may_matter(&self, code: &Code, is_new: bool) -> bool {
        let reach = &code.reach;
        match &*self.kind {
            _ if self.is_of_text_search() => reach.uses_text_search || reach.is_opaque,
            "cast" => reach.has_bodies,
            "table" | "schema" => false,
            _ => reach.is_opaque && (!is_new || self.owner.is_some_and(|owner| code.trusts(owner))),
        }
    }

    /// For what a command has created or altered. `code` may be from before it.
    fn affects(&self, code: &Code, ddl: &Ddl, former_name: Option<&String>) -> bool {
        if self.object.0 == NamespaceRelationId {
            let mut named = code.reach.lookups.keys().filter(|lookup| !lookup.is_on_path);
            return former_name
                .is_some_and(|former| named.any(|at| [former, &self.name].contains(&&at.schema)));
        }
        let is_new = self.is_created
            && !ddl.redefines_view()
            && (self.name_kind() != Kind::Function || routine::is_first_version(self.object.1));
        let is_reached = match former_name {
            Some(former) => {
                [former, &self.name].iter().any(|name| self.is_looked_up(code, name, false))
            }
            None if ddl.renames() => self.is_looked_up(code, &self.name, true),
            // A new function or operator has had the code worked out again. A new type has not.
            None => {
                code.reach.objects.contains(&self.object)
                    || self.name_kind() == Kind::Other && self.is_looked_up(code, &self.name, false)
            }
        };
        is_reached || self.may_matter(code, is_new)
    }
}

/// The views of the rollups, feeds and clocks that call a user's code, or else all of them.
fn definitions(is_any: bool) -> Vec<Oid> {
    const CALLERS: &str = "SELECT oid FROM pg_class WHERE relnamespace = 'strata_internal'::regnamespace AND relkind = 'v'
        AND (relname >= 'definition_' AND relname < 'definitions' OR relname >= 'feed_' AND relname < 'feeds' OR relname >= 'clock_' AND relname < 'clocks')
        AND ($1 OR EXISTS (
            SELECT FROM pg_rewrite JOIN pg_depend AS used ON (classid, objid) = (pg_rewrite.tableoid, pg_rewrite.oid)
            WHERE ev_class = pg_class.oid AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass, 'pg_type'::regclass)
              AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, refobjid) = (used.refclassid, used.refobjid, $2) OFFSET 0) OFFSET 0))
        ORDER BY oid";
    if !catalog::has_had_rollups() && !catalog::has_had_rows("feed") {
        return Vec::new();
    }
    sql(CALLERS).bind(is_any).bind(routine::extension("pg_strata")).column()
}

/// Whether the body of a function that some definition calls has a name that `is_it` picks.
pub fn is_named_in_code(is_it: impl Fn(&str) -> bool) -> bool {
    thread_local! {
        static CALLERS: RefCell<Option<Vec<Oid>>> = const { RefCell::new(None) };
    }
    // Finding them takes a query, so they are kept until one of our relations changes.
    let is_current = caches::take_changed_relations()
        .is_some_and(|all| !all.into_iter().any(catalog::is_internal));
    let mut callers = CALLERS.take().filter(|_| is_current).unwrap_or_else(|| definitions(false));
    callers.retain(|&view| relation::kind(view).is_some());
    CALLERS.set(Some(callers.clone()));
    callers
        .into_iter()
        .any(|view| Code::of_view(view).reach.lookups.keys().any(|lookup| is_it(&lookup.name)))
}

/// A level follows its base, a feed has delivered its rows for good, and a clock stores nothing.
fn invalidate(view: Oid) {
    let id = RollupId::of_part(view, Part::Definition);
    if let Some(id) = id.filter(|&id| id.is_ready() && Entry::of(id, None).is_some()) {
        txn_changes::changed_by_ddl(id, EVERYTHING);
    }
    // Other backends work its code out again.
    relation::invalidate(view);
}

/// Has every backend work all code out again.
pub fn forget_all() {
    definitions(true).into_iter().for_each(relation::invalidate);
}

fn lock_all(changes: &[Change], former_name: Option<&String>) {
    // A restore has no rollup that could be missed, and may create more objects than there are locks.
    if !setting::is_replaying_dump() {
        let subjects = changes.iter().flat_map(|change| change.subjects(former_name));
        subjects
            .collect::<BTreeSet<_>>()
            .iter()
            .for_each(|subject| subject.lock(Mode::RowExclusive));
    }
}

pub fn on_end(ddl: &Ddl) {
    // An extension's script counts as one change, of the extension. Other ALTER TABLE is about rows.
    const COMMANDS: &str = "SELECT classid, objid, object_type, schema_name, starts_with(command_tag, 'CREATE') AS is_created,
            (SELECT nspname FROM pg_namespace WHERE (tableoid, oid) = (classid, objid)
             UNION ALL SELECT collname FROM pg_collation WHERE (tableoid, oid) = (classid, objid)) AS name
        FROM pg_event_trigger_ddl_commands() WHERE command_tag ~ '^(CREATE|ALTER)' AND NOT in_extension";
    const GRANTS: &str = "SELECT true FROM pg_event_trigger_ddl_commands()
        WHERE command_tag = 'GRANT' AND object_type = 'SCHEMA' AND NOT in_extension";
    if ddl.grants() && !setting::is_replaying_dump() && sql(GRANTS).value() == Some(true) {
        definitions(false)
            .into_iter()
            .for_each(|view| Code::of_view(view).require_no_gap_from(None));
    }
    let (mut changes, former_name) = (changes(COMMANDS), ddl.former_name());
    let alters_table = ddl.changes_meaning() && !ddl.renames();
    changes.retain(|change| change.kind != "table" || !alters_table);
    if changes.is_empty() {
        return;
    }
    lock_all(&changes, former_name.as_ref());
    let schema = changes.iter().find(|change| change.object.0 == NamespaceRelationId);
    if let Some((schema, former)) = schema.zip(former_name.as_ref()) {
        claims::follow_renaming(former, &schema.name);
    }
    let objects: Vec<Object> = changes.iter().map(|change| change.object).collect();
    for view in definitions(changes.iter().any(Change::is_of_text_search)) {
        let code = Code::of_view(view);
        if changes.iter().any(|change| change.affects(&code, ddl, former_name.as_ref())) {
            invalidate(view);
        }
        if !setting::is_replaying_dump() {
            code.require_no_gap_from(Some(&objects));
        }
    }
}

pub fn on_drop() {
    const DROPPED: &str = "SELECT classid, objid, object_type, schema_name, false AS is_created, coalesce(object_name, address_names[2]) AS name
        FROM pg_event_trigger_dropped_objects() WHERE NOT is_temporary AND (original OR normal OR classid = 'pg_operator'::regclass)";
    let changes = changes(DROPPED);
    if changes.is_empty() {
        return;
    }
    for view in definitions(changes.iter().any(Change::is_of_text_search)) {
        let code = Code::of_view(view);
        let is_hit = |change: &Change| {
            change.is_looked_up(&code, &change.name, false) || change.may_matter(&code, false)
        };
        if changes.iter().any(is_hit) {
            invalidate(view);
        }
    }
}
