//! What depends on a table, read from the system catalogs without SQL.

use super::table::{Key, scan};
use pgrx::pg_sys::{self, Oid};

const PG_DEPEND: Oid = Oid::from_u32(2608);
const PG_DEPEND_BY_REFERENCE: Oid = Oid::from_u32(2674);
const PG_INHERITS: Oid = Oid::from_u32(2611);
const PG_INHERITS_BY_CHILD: Oid = Oid::from_u32(2680);
const PG_INHERITS_BY_PARENT: Oid = Oid::from_u32(2187);
const PG_REWRITE: Oid = Oid::from_u32(2618);
const PG_REWRITE_BY_OID: Oid = Oid::from_u32(2692);

struct Dependent {
    catalog: Oid,
    object: Oid,
    /// Whether it is a part of the object, as a type's array type is.
    is_internal: bool,
}

fn dependents(catalog: Oid, object: Oid) -> Vec<Dependent> {
    scan(PG_DEPEND, PG_DEPEND_BY_REFERENCE, Key::Referenced(catalog, object), None, |row| {
        Dependent {
            catalog: row.get(0),
            object: row.get(1),
            is_internal: row.word(6).is_some_and(|kind| kind as u8 == b'i'),
        }
    })
}

/// The views, and other relations with rules, that name `table`.
pub fn views_on(table: Oid) -> Vec<Oid> {
    let all = dependents(pg_sys::RelationRelationId, table).into_iter();
    let mut rules: Vec<Oid> =
        all.filter(|it| it.catalog == PG_REWRITE).map(|it| it.object).collect();
    rules.dedup();
    let view_of = |rule| {
        scan(PG_REWRITE, PG_REWRITE_BY_OID, Key::FirstOid(rule), None, |row| row.get::<Oid>(2))
    };
    rules.into_iter().flat_map(view_of).collect()
}

/// Whether any column, function, view or other type uses the row type of `table`, or arrays of it.
pub fn is_row_type_used(table: Oid) -> bool {
    fn is_used(type_oid: Oid) -> bool {
        let users = dependents(pg_sys::TypeRelationId, type_oid);
        users
            .iter()
            .any(|it| !it.is_internal || it.catalog != pg_sys::TypeRelationId || is_used(it.object))
    }
    // SAFETY: a missing relation gives no type.
    is_used(unsafe { pg_sys::get_rel_type_id(table) })
}

/// The tables that `table` inherits from or is a partition of, also while it is being detached.
pub fn parents(table: Oid) -> Vec<Oid> {
    scan(PG_INHERITS, PG_INHERITS_BY_CHILD, Key::FirstOid(table), None, |row| row.get(1))
}

pub(super) fn count_partitions(table: Oid) -> usize {
    scan(PG_INHERITS, PG_INHERITS_BY_PARENT, Key::Second(table), None, |_| ()).len()
}
