//! The session's `search_path`, and lending another to the queries that run a user's expressions.

use super::{compat, list, relation, role, text};
use pgrx::pg_sys;
use std::cell::Cell;

thread_local! {
    static LENT: Cell<Option<String>> = const { Cell::new(None) };
}

/// The schemas that it names and may use, but for the temporary one.
pub fn of_session() -> Vec<String> {
    // SAFETY: it gives a list of OIDs, and any OID can be asked about.
    let schemas = unsafe { list::oids(pg_sys::fetch_search_path(false)) }.into_iter();
    let lasting = schemas.filter(|&schema| unsafe { !pg_sys::isTempNamespace(schema) });
    lasting.map(relation::schema_name).collect()
}

pub fn may_use(schema: &str) -> bool {
    relation::find_schema(schema).is_some_and(|schema| compat::may_use(schema, role::current()))
}

/// Puts back what was lent before, also after an error.
struct Loan(Option<String>);

impl Drop for Loan {
    fn drop(&mut self) {
        LENT.set(self.0.take());
    }
}

/// Within `work`, `Rows::append` plans and runs with `schemas`. All else keeps its path, so our own
/// SQL is parsed as ever.
pub fn lend<R>(schemas: Option<&[String]>, work: impl FnOnce() -> R) -> R {
    // Unless it is named, the temporary schema comes first.
    let spell =
        |schemas: &[String]| text::quote_all(schemas.iter().map(|name| &**name).chain(["pg_temp"]));
    let _loan = Loan(LENT.replace(schemas.map(spell)));
    work()
}

/// Runs `work` with the path that is lent, which queries inside it are not lent again.
pub(super) fn with_lent(work: impl FnOnce()) {
    let loan = Loan(LENT.take());
    match &loan.0 {
        Some(path) => role::with_settings(&[("search_path", path)], work),
        None => work(),
    }
}
