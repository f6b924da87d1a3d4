//! Fixing what a new definition's code means: recording its author's path, and locking the names that it uses.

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

/// What a new definition and DDL both lock, so that neither misses the other.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    /// A schema, and a name in it.
    Name(String, String),
    /// For code that builds its statements.
    AnyName,
    CastsAndTextSearch,
}

impl Subject {
    pub fn lock(&self, mode: Mode) {
        let key = BuildHasherDefault::<DefaultHasher>::default().hash_one(self);
        Lock::private(4, key as u32).acquire(mode);
    }
}

/// Waits for DDL on what a new definition may reach, and holds off more. Returns its code as it is then.
fn lock_names(read: impl Fn() -> Code) -> Code {
    let mut held = BTreeSet::new();
    loop {
        let code = read();
        let reach = &code.reach;
        let functions = reach.of_catalog(ProcedureRelationId).into_iter();
        let mut subjects: BTreeSet<Subject> = functions
            .map(|function| Subject::Name(routine::schema_name(function), routine::name(function)))
            .collect();
        // Most words name nothing, and locks are scarce, so only calls are locked before they exist.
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

fn require_lasting(view: Oid) {
    const TEMPORARY: &str = "SELECT identity FROM strata_internal.objects_used_by($1), pg_identify_object(classid, objid, 0)
        WHERE classid <> 'pg_class'::regclass AND starts_with(schema, 'pg_temp')";
    // It would take the view with it at the end of the session, and fire no event trigger.
    if let Some(name) = sql(TEMPORARY).bind(view).value::<String>() {
        Error::unsupported(
            format!("a rollup cannot use {name}, which is temporary"),
            "Create it in a lasting schema.",
        )
        .raise();
    }
}

/// For a rollup that is being created, or whose columns are being changed.
pub fn claim(rollup: &Rollup) {
    let view = rollup.id.oid(Part::Definition);
    require_lasting(view);
    let path = paths::recorded(rollup.id).unwrap_or_else(|| path::default_for(rollup.owner));
    lock_names(|| Code::with_path(view, &path));
}

/// For the view of a new rollup, feed or clock, whose code is to mean what it does to the session.
pub fn record_path(view: Oid) {
    let path = search_path::of_session();
    let code = Code::with_path(view, &path);
    code.require_whole_path();
    code.reach.zones.require_one_meaning();
    record(RollupId::in_name(&relation::name(view)).expect("a part has a number"), &path);
}

/// For a new rollup that will run where no path is recorded, so that the default must do.
pub fn require_default_path(rollup: &Rollup) {
    let code = Code::with_path(rollup.id.oid(Part::Definition), &search_path::of_session());
    code.reach.zones.require_one_meaning();
    code.within(&path::default_for(rollup.owner)).require_whole_path();
}

/// For a rollup that has gained a column, and is to be computed again. The column's author may have
/// other schemas, which come after those that the older columns need.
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

fn record(id: RollupId, schemas: &[String]) {
    paths::record(id, schemas);
    super::forget(None);
}

/// For a schema that has got a new name.
pub fn follow_renaming(old: &str, new: &str) {
    paths::follow_renaming(old, new);
    super::forget(None);
}
