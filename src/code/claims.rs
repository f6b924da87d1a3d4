//! Pinning down what a new definition's functions mean: recording its author's `search_path`, and locking names.

use super::{Code, Kind, path};
use crate::catalog::{Part, RollupId, paths, recipe};
use crate::error::Error;
use crate::pg::lock::{Lock, Mode};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, routine, search_path, text};
use crate::rollup::Rollup;
use pgrx::pg_sys::ProcedureRelationId;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// What both a new definition and DDL lock, so that each sees the other's changes.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    /// A schema, and a name in it.
    Name(String, String),
    /// Stands for every name. Locked for code that runs dynamic SQL.
    AnyName,
    CastsAndTextSearch,
}

impl Subject {
    pub fn lock(&self, mode: Mode) {
        let key = BuildHasherDefault::<DefaultHasher>::default().hash_one(self);
        Lock::private(4, key as u32).acquire(mode);
    }
}

/// Locks every name that a new definition may use, against concurrent DDL. Returns its code as read under the locks.
fn lock_names(read: impl Fn() -> Code) -> Code {
    let mut held = BTreeSet::new();
    loop {
        let code = read();
        let reach = &code.reach;
        let functions = reach.of_catalog(ProcedureRelationId).into_iter();
        let mut subjects: BTreeSet<Subject> = functions
            .map(|function| Subject::Name(routine::schema_name(function), routine::name(function)))
            .collect();
        // Most words name nothing and the lock table is small, so only calls are locked even if nothing has their name.
        let calls = reach.lookups.keys().filter(|lookup| lookup.kind != Kind::Other);
        let named = calls.chain(reach.matches.iter().map(|found| &found.lookup));
        let named = named.filter(|lookup| lookup.schema != "pg_catalog");
        subjects.extend(named.map(|at| Subject::Name(at.schema.clone(), at.name.clone())));
        subjects.extend(reach.is_opaque.then_some(Subject::AnyName));
        subjects.extend(
            (reach.has_bodies || reach.uses_text_search).then_some(Subject::CastsAndTextSearch),
        );
        if subjects.is_subset(&held) {
            return code;
        }
        subjects.difference(&held).for_each(|subject| subject.lock(Mode::Share));
        held.extend(subjects);
    }
}

pub fn require_lasting(view: Oid) {
    const TEMPORARY: &str = "SELECT identity FROM strata_internal.objects_used_by($1), pg_identify_object(classid, objid, 0)
        WHERE starts_with(schema, 'pg_temp')";
    // A temporary object would drop the view at the end of the session, without firing an event trigger.
    if let Some(name) = sql(TEMPORARY).bind(view).value::<String>() {
        Error::unsupported(
            format!("a rollup cannot use {name}, which is temporary"),
            "Create it in a lasting schema.",
        )
        .raise();
    }
}

/// Locks the names that a rollup uses and refuses temporary objects. Called when it is created or its columns change.
pub fn claim(rollup: &Rollup) {
    let view = rollup.id.oid(Part::Definition);
    require_lasting(view);
    let path = paths::recorded(rollup.id).unwrap_or_else(|| path::default_for(rollup.owner));
    lock_names(|| Code::with_path(view, &path));
}

/// Records the session's `search_path` for the view of a new rollup, feed or clock, after checking that it is usable.
pub fn record_path(view: Oid) {
    let path = search_path::of_session();
    let code = Code::with_path(view, &path);
    code.require_whole_path();
    code.reach.zones.require_one_meaning();
    record(RollupId::in_name(&relation::name(view)).expect("a part has a number"), &path);
}

/// Checks that the default path is enough for a new rollup that will run on Citus nodes, where none is recorded.
pub fn require_default_path(rollup: &Rollup) {
    let code = Code::with_path(rollup.id.oid(Part::Definition), &search_path::of_session());
    code.reach.zones.require_one_meaning();
    code.within(&path::default_for(rollup.owner)).require_whole_path();
}

/// Extends the recorded path of a rollup that has gained a column. The new column's author may have other schemas,
/// which go after those that the older columns need.
pub fn extend_path(rollup: &Rollup) {
    let mut path = paths::recorded(rollup.id).unwrap_or_else(|| path::default_for(rollup.owner));
    let mut missing = search_path::of_session();
    missing.retain(|schema| !path.contains(schema) && schema != "pg_catalog");
    path.extend(missing);
    let code = Code::with_path(rollup.id.oid(Part::Definition), &path);
    code.require_whole_path();
    if code.depends_on_order() && code.path != search_path::of_session() {
        Error::unsupported(
            format!("the functions of rollup \"{}\" may mean other objects than they do under this search_path", rollup.view_name()),
            format!("Run SET search_path = {} first.", text::quote_all(&code.path)),
        )
        .raise();
    }
    record(rollup.id, &path);
    recipe::save(rollup.id);
}

pub fn record(id: RollupId, schemas: &[String]) {
    paths::record(id, schemas);
    super::forget(None);
}

/// Updates the recorded paths after a schema is renamed.
pub fn follow_renaming(old: &str, new: &str) {
    paths::follow_renaming(old, new);
    super::forget(None);
}
