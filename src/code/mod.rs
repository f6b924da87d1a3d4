//! The user's functions that a rollup, a feed or a clock calls, and the settings that they run with.
//!
//! A function body that is a string resolves its names when it runs, so it needs its author's `search_path`. It runs as
//! the owner, so we leave out any schema in which another role could shadow a function. If a body needs such a schema,
//! we raise an error and never return a different answer.

pub mod claims;
pub mod clock;
pub mod path;
mod reach;
mod running;
mod words;

pub use reach::{Lookup, Object, Reach, called};
pub use running::{as_owner, as_owner_of, as_role, stacked_reader};
pub use words::Kind;

use crate::catalog::{Entry, Part, RollupId, SCHEMA, paths};
use crate::error::Error;
use crate::pg::datum::Row;
use crate::pg::expr::Expr;
use crate::pg::query::Query;
use crate::pg::{Oid, caches, generated, memory, relation, role, routine, search_path};
use crate::rollup::Rollup;
use pgrx::pg_sys::{ProcedureRelationId, RelationRelationId};
use reach::{CATALOG, Match, Setting};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

#[derive(Default)]
pub struct Code {
    pub reach: Reach,
    /// The author's `search_path`.
    pub path: Vec<String>,
    /// The schemas of `path` that the code runs with.
    pub safe_path: Vec<String>,
    is_recorded: bool,
    /// The definition's owner, and the owners of the functions that it calls directly.
    trusted: Vec<Oid>,
}

thread_local! {
    /// A cache by view. Each entry has the count of catalog changes at the time that it was computed.
    static KNOWN: RefCell<HashMap<Oid, (u64, Rc<Code>)>> = RefCell::default();
}

pub fn forget(view: Option<Oid>) {
    KNOWN.with_borrow_mut(|known| match view {
        Some(view) => drop(known.remove(&view)),
        None => known.clear(),
    });
}

fn texts(row: &Row, column: usize) -> Vec<String> {
    row.optional::<Vec<Option<String>>>(column).into_iter().flatten().flatten().collect()
}

impl Code {
    /// Returns a rollup's code. A level's includes its base's, whose query it also runs and whose path it shares.
    pub fn of(rollup: &Rollup) -> Rc<Self> {
        let base = rollup.base_id();
        let views = [rollup.id, base].into_iter().filter_map(|id| id.find(Part::Definition));
        Self::of_views(
            &views.take(1 + usize::from(rollup.is_level())).collect::<Vec<_>>(),
            Some(base),
        )
    }

    /// Returns the code in the view of a base, a feed, a clock, or the states of a distributed rollup.
    pub fn of_view(view: Oid) -> Rc<Self> {
        let is_part = relation::find_schema(SCHEMA) == Some(relation::schema(view));
        Self::of_views(&[view], RollupId::in_name(&relation::name(view)).filter(|_| is_part))
    }

    fn of_views(views: &[Oid], id: Option<RollupId>) -> Rc<Self> {
        let Some(&view) = views.first() else { return Rc::default() };
        let changes = caches::changes();
        let known = KNOWN.with_borrow(|known| known.get(&view).cloned());
        known.filter(|&(then, _)| then == changes).map(|(_, code)| code).unwrap_or_else(|| {
            let code = Rc::new(memory::scratch(|| Self::read(views, || paths::recorded(id?))));
            KNOWN.with_borrow_mut(|known| known.insert(view, (changes, Rc::clone(&code))));
            code
        })
    }

    /// Returns a view's code as it would be if `path` were its recorded path.
    pub fn with_path(view: Oid, path: &[String]) -> Self {
        Self::read(&[view], || Some(path.to_vec()))
    }

    fn read(views: &[Oid], recorded: impl FnOnce() -> Option<Vec<String>>) -> Self {
        let queries: Vec<Query> = views.iter().copied().filter_map(Query::of_view).collect();
        let exprs =
            queries.iter().flat_map(|&it| [it.expressions(), generated::used_by(it)].concat());
        let nodes: Vec<Expr> = exprs.flat_map(Expr::nodes).collect();
        let (mut reach, mut roots) = (Reach::of_nodes(&nodes), called(&nodes));
        // A feed may look rows up in a view.
        let joined = queries.iter().flat_map(|query| query.relations().into_iter().skip(1));
        let is_plain_view = |&table: &Oid| {
            relation::kind(table) == Some(relation::Kind::View) && Entry::of_view(table).is_none()
        };
        let joined = joined.filter_map(|item| item.relation).filter(is_plain_view);
        roots.extend(joined.map(|view| (RelationRelationId, view)));
        let Some(owner) = relation::owner(views[0]).filter(|_| !roots.is_empty()) else {
            return Self { reach, ..Self::default() };
        };

        let functions = roots.iter().filter(|root| root.0 == ProcedureRelationId);
        let trusted: Vec<Oid> =
            functions.filter_map(|root| routine::owner(root.1)).chain([owner]).collect();
        let recorded = recorded();
        let is_recorded = recorded.is_some();
        let path = path::existing(recorded.unwrap_or_else(|| path::default_for(owner)));
        let (closed, user) = (path::closed(&path, owner, &trusted), role::name(owner));
        reach.follow(
            roots,
            &Setting { path: &path, closed: &closed, user: &user.unwrap_or_default() },
        );

        let mut code = Self { reach, path, safe_path: Vec::new(), is_recorded, trusted };
        let has_planted = |schema: &String| {
            code.on_path().any(|found| found.lookup.schema == *schema && code.is_planted(found))
        };
        let safe = closed.into_iter().filter(|schema| !has_planted(schema)).collect();
        code.safe_path = safe;
        code
    }

    /// Restricts the path that the code runs with to `schemas`.
    pub fn within(mut self, schemas: &[String]) -> Self {
        self.safe_path.retain(|schema| schemas.contains(schema));
        self
    }

    fn on_path(&self) -> impl Iterator<Item = &Match> {
        self.reach.matches.iter().filter(|found| found.lookup.is_on_path)
    }

    fn namesakes<'a>(&'a self, one: &'a Match) -> impl Iterator<Item = &'a Match> {
        self.on_path().filter(|other| {
            (other.lookup.kind, &other.lookup.name) == (one.lookup.kind, &one.lookup.name)
        })
    }

    /// Whether the order of the user's schemas can decide what a name means.
    pub fn depends_on_order(&self) -> bool {
        let is_users = |found: &&Match| found.lookup.schema != CATALOG;
        self.on_path().filter(is_users).any(|one| {
            self.namesakes(one)
                .filter(is_users)
                .any(|other| other.lookup.schema != one.lookup.schema)
        })
    }

    pub fn trusts(&self, role: Oid) -> bool {
        self.trusted.iter().any(|&trusted| role::is_member(role, trusted))
    }

    /// Whether an untrusted role owns the object, and an object of the same name on the path has another owner.
    fn is_planted(&self, found: &Match) -> bool {
        !self.trusts(found.owner) && self.namesakes(found).any(|other| other.owner != found.owner)
    }

    /// Returns the gaps: objects that the author's session would find in schemas that are left out of the safe path.
    fn gaps(&self) -> impl Iterator<Item = &Match> {
        self.on_path().filter(|Match { lookup, .. }| {
            lookup.schema != CATALOG
                && !lookup.is_doubtful
                && !self.safe_path.contains(&lookup.schema)
        })
    }

    /// Returns the gaps that could silently change an answer. For any other gap, a body that needs the object fails by
    /// itself, and another role's object must not be able to stop a rollup.
    fn harmful_gaps(&self) -> impl Iterator<Item = &Match> {
        self.gaps().filter(|gap| {
            let is_silent = gap.lookup.kind != Kind::Other
                || self.reach.catches_errors
                || self.namesakes(gap).any(|other| other.lookup.schema != gap.lookup.schema);
            self.is_recorded && self.trusts(gap.owner) && is_silent
        })
    }

    /// Refuses a new definition that has any gap.
    pub fn require_whole_path(&self) {
        refuse_any(self.gaps());
    }

    /// Refuses DDL that opens a harmful gap. `changed` is what it changed, or `None` for a grant on a schema.
    pub fn require_no_gap_from(&self, changed: Option<&[Object]>) {
        let is_new = |gap: &&Match| {
            let objects = [gap.object, (ProcedureRelationId, gap.caller)];
            changed.is_none_or(|changed| objects.iter().any(|one| changed.contains(one)))
        };
        refuse_any(self.harmful_gaps().filter(is_new));
    }

    /// Whether `path_to_run` would succeed.
    pub fn has_its_schemas(&self) -> bool {
        self.harmful_gaps().next().is_none()
    }

    /// Returns the `search_path` to run the code with, or `None` if no body uses it. Fails on a harmful gap.
    pub fn path_to_run(&self) -> Option<&[String]> {
        refuse_any(self.harmful_gaps());
        self.reach.needs_path.then_some(&self.safe_path)
    }

    /// Whether the code's names resolve the same in this session as when it runs as its owner.
    pub fn has_path_of_session(&self) -> bool {
        let is_whole = match self.reach.is_opaque {
            true => self.safe_path == self.path,
            false => self.gaps().next().is_none(),
        };
        !self.reach.needs_path || is_whole && search_path::of_session() == self.path
    }

    /// Whether the current role has every privilege that the code may need.
    pub fn may_run(&self) -> bool {
        let may_read = |relation| {
            relation::kind(relation) == Some(relation::Kind::Other)
                || relation::may_select(relation)
        };
        self.reach.functions.iter().all(|&function| routine::may_execute(function))
            && self.reach.of_catalog(RelationRelationId).into_iter().all(may_read)
            && self.reach.matches.iter().all(|found| search_path::may_use(&found.lookup.schema))
    }
}

fn refuse_any<'a>(mut gaps: impl Iterator<Item = &'a Match>) {
    let Some(gap) = gaps.next() else { return };
    let (function, Lookup { schema, name, .. }) = (routine::signature(gap.caller), &gap.lookup);
    Error::unsupported(
        format!(
            "function {function} may mean \"{name}\" in schema \"{schema}\", which a rollup, a feed or a clock cannot search, \
             as other roles can create objects there or its owner may not use it"
        ),
        format!(
            "Give the function its own path, with ALTER FUNCTION {function} SET search_path FROM CURRENT, or qualify the name."
        ),
    )
    .raise()
}
