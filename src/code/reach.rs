//! Finding every object that some expressions may call or name. `pg_depend` has the references that were resolved at
//! creation. A function body that is a string is resolved when it runs, so we match its words by name.

use super::texts;
use super::words::{self, Kind, Name, Words};
use crate::pg::datum::Row;
use crate::pg::expr::{Expr, NodeKind};
use crate::pg::sql::sql;
use crate::pg::{Oid, routine};
use crate::time::zones::Zones;
use pgrx::pg_sys::{
    OperatorRelationId, ProcedureRelationId, REGCONFIGOID, REGDICTIONARYOID, TypeRelationId,
};
use std::collections::{HashMap, HashSet};

pub const CATALOG: &str = "pg_catalog";

/// The OID of a system catalog, and the OID of a row in it.
pub type Object = (Oid, Oid);

/// The `search_path` that a function or one of its callers sets, if any does.
type OwnPath = Option<String>;

/// A name in a body, in one of the schemas where it may be looked up.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Lookup {
    pub kind: Kind,
    pub schema: String,
    pub name: String,
    /// Whether the schema comes from the definition's path, and not from a qualifier or the function's own path.
    pub is_on_path: bool,
    /// Set for a word after a dot, which could be a call but is far more often a field.
    pub is_doubtful: bool,
    own_path: OwnPath,
}

/// An object that a lookup finds.
pub struct Match {
    pub lookup: Lookup,
    /// The function whose body has the name.
    pub caller: Oid,
    pub object: Object,
    pub owner: Oid,
    /// For a function or an operator, its argument types that no built-in type can stand in for.
    own_types: Vec<Oid>,
}

#[derive(Default)]
pub struct Reach {
    /// The objects reached, except PostgreSQL's own and ours.
    pub objects: HashSet<Object>,
    /// The functions reached, including built-in ones.
    pub functions: HashSet<Oid>,
    /// Each name that is looked up, with the function whose body has it.
    pub lookups: HashMap<Lookup, Oid>,
    pub matches: Vec<Match>,
    pub zones: Zones,
    pub has_bodies: bool,
    /// Whether a body runs under the definition's path.
    pub needs_path: bool,
    /// Whether a body runs dynamic SQL, and so may name anything.
    pub is_opaque: bool,
    pub catches_errors: bool,
    pub uses_text_search: bool,
}

/// The `search_path` in which names are looked up.
pub struct Setting<'a> {
    pub path: &'a [String],
    /// The schemas of `path` in which no untrusted role can create objects.
    pub closed: &'a [String],
    /// What `$user` stands for.
    pub user: &'a str,
}

/// The user's functions, operators and domains that the nodes call, and the types that they pass.
pub fn called(nodes: &[Expr]) -> Vec<Object> {
    let is_users = |&function: &Oid| !routine::is_builtin(function) && !routine::is_ours(function);
    let mut found = Vec::new();
    for &node in nodes {
        found.extend(node.domain_cast().map(|domain| (TypeRelationId, domain)));
        let functions: Vec<Oid> = node.functions().into_iter().filter(is_users).collect();
        let arguments = match node.node_kind() {
            NodeKind::OpExpr { operator, arguments } if !routine::is_builtin(operator) => {
                found.push((OperatorRelationId, operator));
                arguments
            }
            NodeKind::FuncExpr { arguments, .. } | NodeKind::Aggref { arguments, .. }
                if !functions.is_empty() =>
            {
                arguments
            }
            _ => Vec::new(),
        };
        found.extend(functions.into_iter().map(|function| (ProcedureRelationId, function)));
        found.extend(arguments.into_iter().map(|argument| (TypeRelationId, argument.type_oid())));
    }
    found
}

/// Finds all that the given objects depend on, with each function's body and any stored expression trees.
const USED: &str = "WITH RECURSIVE used (classid, objid, path) AS (
        SELECT * FROM unnest($1, $2, $3) AS given (classid, objid, path)
        UNION
        SELECT next.classid, next.objid, coalesce(own.path, used.path) FROM used
        LEFT JOIN LATERAL (SELECT substr(setting, 13) COLLATE \"default\" FROM pg_proc, unnest(proconfig) AS setting
                           WHERE (pg_proc.tableoid, oid) = (classid, objid) AND starts_with(setting, 'search_path=') OFFSET 0) AS own (path) ON true
        JOIN LATERAL (
            SELECT refclassid, refobjid FROM pg_depend WHERE (classid, objid) = (used.classid, used.objid) AND deptype <> 'a'
            UNION ALL SELECT 'pg_class'::regclass, typrelid FROM pg_type WHERE (tableoid, oid) = (classid, objid)
            UNION ALL SELECT 'pg_type'::regclass, reltype FROM pg_class WHERE (tableoid, oid) = (classid, objid)
            UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE classid = 'pg_type'::regclass AND contypid = objid
            UNION ALL SELECT tableoid, oid FROM pg_rewrite WHERE classid = 'pg_class'::regclass AND ev_class = objid AND ev_type = '1'
        ) AS next (classid, objid) ON next.objid >= 16384 AND next.classid <> 'pg_namespace'::regclass
        WHERE (SELECT true FROM pg_depend WHERE (classid, objid, refobjid, deptype) = (used.classid, used.objid, $4, 'e')) IS NULL
    )
    SELECT classid, objid,
           coalesce((SELECT substr(setting, 13) COLLATE \"default\" FROM unnest(proconfig) AS setting WHERE starts_with(setting, 'search_path=')), path),
           CASE WHEN prosqlbody IS NULL AND lanname NOT IN ('c', 'internal') THEN prosrc END, lanname IN ('sql', 'plpgsql'), proargnames,
           ARRAY[prosqlbody::text, proargdefaults::text,
                 (SELECT ev_action::text FROM pg_rewrite WHERE (tableoid, oid) = (classid, objid))]
    FROM used LEFT JOIN LATERAL (
        SELECT pg_proc.*, lanname FROM pg_proc JOIN pg_language ON pg_language.oid = prolang
        WHERE (pg_proc.tableoid, pg_proc.oid) = (classid, objid) OFFSET 0) AS function ON true
    WHERE objid >= 16384
      AND (SELECT true FROM pg_depend WHERE (classid, objid, refobjid, deptype) = (used.classid, used.objid, $4, 'e')) IS NULL";

/// Finds the objects that have the given names. `kind` is numbered as in `Kind`.
const NAMED: &str = "SELECT position, found.classid, found.objid, found.owner,
        ARRAY(SELECT CASE typcategory WHEN 'A' THEN typelem ELSE oid END FROM pg_type
              WHERE oid = ANY (arguments) AND oid >= 16384 AND typtype <> 'd')
    FROM unnest($1, $2::name[], $3::name[]) WITH ORDINALITY AS wanted (kind, schema, name, position)
    JOIN pg_namespace AS place ON nspname = schema, LATERAL (
        SELECT tableoid, oid, proowner, proargtypes::oid[] FROM pg_proc
        WHERE kind = 0 AND (proname, pronamespace) = (name, place.oid) AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
        UNION ALL SELECT tableoid, oid, oprowner, ARRAY[oprleft, oprright] FROM pg_operator WHERE kind = 1 AND (oprname, oprnamespace) = (name, place.oid)
        UNION ALL SELECT tableoid, oid, typowner, NULL FROM pg_type WHERE kind = 2 AND (typname, typnamespace) = (name, place.oid)
        UNION ALL SELECT tableoid, oid, relowner, NULL FROM pg_class WHERE kind = 2 AND (relname, relnamespace, relkind) = (name, place.oid, 'S')
        UNION ALL SELECT tableoid, oid, collowner, NULL FROM pg_collation WHERE kind = 2 AND (collname, collnamespace) = (name, place.oid)
        UNION ALL SELECT tableoid, oid, cfgowner, NULL FROM pg_ts_config WHERE kind = 3 AND (cfgname, cfgnamespace) = (name, place.oid)
        UNION ALL SELECT tableoid, oid, dictowner, NULL FROM pg_ts_dict WHERE kind = 3 AND (dictname, dictnamespace) = (name, place.oid)
        OFFSET 0
    ) AS found (classid, objid, owner, arguments)";

/// Finds the user's casts between the given types and built-in ones. A body may use them without naming them.
const CASTS: &str = "SELECT tableoid, oid FROM pg_cast
    WHERE oid >= 16384 AND (castsource < 16384 OR castsource = ANY ($1)) AND (casttarget < 16384 OR casttarget = ANY ($1))";

impl Reach {
    /// Returns what the nodes call directly, without following it further.
    pub fn of_nodes(nodes: &[Expr]) -> Self {
        let mut reach = Self::default();
        reach.add_nodes(nodes);
        reach
    }

    fn add_nodes(&mut self, nodes: &[Expr]) {
        let is_of_text_search =
            |argument: &Expr| [REGCONFIGOID, REGDICTIONARYOID].contains(&argument.type_oid());
        for node in nodes {
            self.functions.extend(node.functions());
            // A rollup's definition calls a user's aggregate through such a constant.
            let named = node
                .constant()
                .flatten()
                .filter(|it| it.type_oid() == pgrx::pg_sys::REGPROCEDUREOID);
            self.functions.extend(named.map(|it| Oid::from(it.word() as u32)));
            if let NodeKind::FuncExpr { arguments, .. } = node.node_kind() {
                self.uses_text_search |= arguments.iter().any(is_of_text_search);
            }
        }
        self.zones.add_nodes(nodes);
    }

    /// Adds the objects, and everything that they depend on or name, recursively.
    pub fn follow(&mut self, objects: Vec<Object>, setting: &Setting<'_>) {
        let mut next: Vec<(Object, OwnPath)> = objects.into_iter().map(|one| (one, None)).collect();
        let mut visited = HashSet::new();
        loop {
            next.retain(|item| !routine::is_builtin(item.0.1) && visited.insert(item.clone()));
            if next.is_empty() {
                return;
            }
            visited.extend(self.add_used(&next, setting));
            if !self.has_bodies {
                return;
            }
            self.match_names();
            let is_seen = |found: &&Match| {
                !found.lookup.is_on_path || setting.closed.contains(&found.lookup.schema)
            };
            let named = self.matches.iter().filter(is_seen);
            next = named.map(|found| (found.object, found.lookup.own_path.clone())).collect();
            let casts = sql(CASTS).bind(self.of_catalog(TypeRelationId));
            next.extend(casts.catalog_rows(|row| ((row.get(0), row.get(1)), None)));
        }
    }

    pub fn of_catalog(&self, catalog: Oid) -> Vec<Oid> {
        self.objects.iter().filter(|object| object.0 == catalog).map(|object| object.1).collect()
    }

    fn add_used(
        &mut self,
        objects: &[(Object, OwnPath)],
        setting: &Setting<'_>,
    ) -> Vec<(Object, OwnPath)> {
        let (objects, paths): (Vec<Object>, Vec<OwnPath>) = objects.iter().cloned().unzip();
        let (catalogs, rows): (Vec<Oid>, Vec<Oid>) = objects.into_iter().unzip();
        let used = sql(USED).bind(catalogs).bind(rows).bind(paths);
        used.bind(routine::extension("pg_strata")).catalog_rows(|row| {
            let (object, own_path): (Object, OwnPath) = ((row.get(0), row.get(1)), row.optional(2));
            self.objects.insert(object);
            if object.0 == ProcedureRelationId {
                self.functions.insert(object.1);
            }
            if let Some(body) = row.optional::<String>(3) {
                let words = Words::of(&body, &texts(row, 5), row.get(4));
                self.add_words(words, object.1, &own_path, setting);
            }
            texts(row, 6).iter().for_each(|tree| self.add_nodes(&Expr::calls_in(tree)));
            (object, own_path)
        })
    }

    fn add_words(&mut self, words: Words, caller: Oid, own_path: &OwnPath, setting: &Setting<'_>) {
        self.has_bodies = true;
        self.needs_path |= own_path.is_none();
        self.is_opaque |= words.runs_strings;
        self.catches_errors |= words.catches_errors;
        words.zones.into_iter().for_each(|zone| self.zones.add(zone));
        let searches = words.names.iter().any(|Name { name, .. }| {
            ["tsvector", "tsquery", "unaccent"].iter().any(|part| name.contains(part))
                || name.starts_with("ts_") && !name.starts_with("ts_rank")
        });
        self.uses_text_search |= searches;

        let mut path = own_path.as_deref().map_or_else(|| setting.path.to_vec(), words::schemas);
        path.iter_mut()
            .filter(|name| *name == "$user")
            .for_each(|name| *name = setting.user.into());
        path.push(CATALOG.into());
        let fields = words.fields.into_iter();
        let fields = fields.map(|name| (Name { kind: Kind::Function, schema: None, name }, true));
        let names =
            words.names.into_iter().filter(|name| searches || name.kind != Kind::TextSearch);
        for (Name { kind, schema, name }, is_doubtful) in
            names.map(|name| (name, false)).chain(fields)
        {
            let is_on_path = schema.is_none() && own_path.is_none();
            for schema in schema.map_or_else(|| path.clone(), |schema| vec![schema]) {
                let (name, own_path) = (name.clone(), own_path.clone());
                let lookup = Lookup { kind, schema, name, is_on_path, is_doubtful, own_path };
                self.lookups.entry(lookup).or_insert(caller);
            }
        }
    }

    fn match_names(&mut self) {
        let lookups: Vec<&Lookup> = self.lookups.keys().collect();
        let column = |read: fn(&Lookup) -> &String| -> Vec<Option<String>> {
            lookups.iter().map(|lookup| Some(read(lookup).clone())).collect()
        };
        let kinds: Vec<i64> = lookups.iter().map(|lookup| lookup.kind as i64).collect();
        let named =
            sql(NAMED).bind(kinds).bind(column(|at| &at.schema)).bind(column(|at| &at.name));
        let mut all = named.catalog_rows(|row: &Row| {
            let lookup = lookups[row.get::<i64>(0) as usize - 1];
            Match {
                lookup: lookup.clone(),
                caller: self.lookups[lookup],
                object: (row.get(1), row.get(2)),
                owner: row.get(3),
                own_types: row.get::<Vec<Option<Oid>>>(4).into_iter().flatten().collect(),
            }
        });
        // Ignore an overload of a built-in name, such as an extension's `=`, unless the code uses its argument type.
        let builtin: HashSet<(Kind, String)> = (all.iter())
            .filter(|found| found.lookup.schema == CATALOG)
            .map(|found| (found.lookup.kind, found.lookup.name.clone()))
            .collect();
        all.retain(|found| {
            found.own_types.is_empty()
                || !builtin.contains(&(found.lookup.kind, found.lookup.name.clone()))
                || found.own_types.iter().any(|&own| self.objects.contains(&(TypeRelationId, own)))
        });
        let functions = all.iter().map(|found| found.object);
        let builtin = functions
            .filter(|&(catalog, row)| catalog == ProcedureRelationId && routine::is_builtin(row));
        self.functions.extend(builtin.map(|(_, function)| function));
        self.matches = all;
    }
}
