//! What Citus's catalog says of a table.

use super::table::{Key, scan};
use super::{Oid, relation, setting};
use pgrx::pg_sys::PG_CATALOG_NAMESPACE;

/// What Citus has made of a table.
#[derive(Clone, Copy, PartialEq)]
pub enum Spread {
    Hashed,
    Reference,
    Other,
}

fn citus_table(name: &str) -> Option<Oid> {
    setting::has_citus().then(|| relation::find(PG_CATALOG_NAMESPACE.into(), name))?
}

/// In this database.
pub fn is_installed() -> bool {
    citus_table("pg_dist_partition").is_some()
}

/// `None` for a local table, and for a shard.
pub fn spread_of(table: Oid) -> Option<Spread> {
    let (tables, index) =
        (citus_table("pg_dist_partition")?, citus_table("pg_dist_partition_logical_relid_index")?);
    let read = |row: &super::datum::Row| match [1, 4]
        .map(|column| row.field(column).map(|code| code.word() as u8))
    {
        [Some(b'h'), _] => Spread::Hashed,
        [_, Some(b't')] => Spread::Reference,
        _ => Spread::Other,
    };
    scan(tables, index, Key::FirstOid(table), None, read).pop()
}
