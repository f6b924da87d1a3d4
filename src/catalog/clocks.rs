//! Each source's `integer_now` function, stored as a view that calls it so that PostgreSQL tracks renames and drops.

use crate::own_ddl::ddl;
use crate::pg::sql::sql;
use crate::pg::{Oid, relation};

pub fn of(source: Oid) -> Option<Oid> {
    sql("SELECT view FROM strata_internal.integer_clock WHERE source = $1").bind(source).value()
}

pub fn add(source: Oid, view: Oid) {
    sql("INSERT INTO strata_internal.integer_clock VALUES ($1, $2)").bind(source).bind(view).run();
}

/// Removes each clock whose view or source is among `relations`.
pub fn forget(relations: &[Oid]) {
    const FORGET: &str = "DELETE FROM strata_internal.integer_clock WHERE source = ANY ($1) OR view = ANY ($1) RETURNING view";
    let views: Vec<Oid> = sql(FORGET).bind(relations.to_vec()).column();
    for view in views.iter().copied().filter(|&view| relation::kind(view).is_some()) {
        ddl(&format!("DROP VIEW {}", relation::qualified_name(view)));
    }
    if !views.is_empty() {
        super::paths::remove_orphans();
    }
}

/// Moves a source's clock to another, unless that has one.
pub fn hand_on(from: Oid, to: Oid) {
    if of(to).is_none() {
        sql("UPDATE strata_internal.integer_clock SET source = $2 WHERE source = $1")
            .bind(from)
            .bind(to)
            .run();
    }
}
