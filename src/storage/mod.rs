//! Creates a rollup's internal relations, and writes rows to them.

pub mod chunks;
pub mod expired_states;
pub mod group_table;
pub mod groups;
pub mod guards;
pub mod late;
pub mod long_keys;
pub mod parts;
pub mod views;

use crate::analyze::Definition;
use crate::catalog::{RollupId, rollups};
use crate::pg::expr::Expr;
use crate::pg::lock::Lock;
use crate::pg::snapshot::Snapshot;
use crate::pg::sql::sql;
use crate::pg::{Oid, text};
use crate::rollup::Rollup;
use std::collections::BTreeSet;
use strata_core::sql::{Ident, Predicate, list};
use strata_core::{Groups, KeyTest};

/// The rows and columns that a reader does not need.
#[derive(Clone, Copy, Default)]
pub struct Pushdown<'a> {
    /// Conditions on the outputs, as Vars of range table entry 1. They run as the rollup's owner.
    pub filters: &'a [Expr],
    pub unused_outputs: &'a [usize],
}

/// The refresh lock, held to change the storage or catalog row of a base or its levels. Readers and writers skip it.
pub fn lock(base: RollupId) -> Lock {
    Lock::private(2, base.number() as u32)
}

/// Updates the base's catalog row to detect conflicts. Under REPEATABLE READ this fails if the storage has changed
/// since the snapshot, and it likewise fails later claims whose snapshots do not see this transaction.
pub fn claim(base: &Rollup, snapshot: &Snapshot) {
    base.entry_at(snapshot);
    rollups::touch(base.id, snapshot);
}

/// Returns a condition that selects `groups`, in a rollup that has their keys. `name_of` names an output.
pub fn is_in_groups(
    groups: &Groups,
    definition: &Definition,
    name_of: impl Fn(usize) -> Ident,
) -> Predicate {
    let (Groups::Only(set) | Groups::Except(set)) = groups else { return Predicate::always() };
    let test = |test: &KeyTest| {
        let output = definition.names.iter().position(|name| *name == test.key);
        is_any_of(&name_of(output.expect("the rollup has the key")), &test.values, &test.type_name)
    };
    let is_in_set = set.iter().map(test).fold(Predicate::always(), |all, one| all.and(&one));
    if let Groups::Except(_) = groups { is_in_set.is_not_true() } else { is_in_set }
}

/// Returns a condition that `column` is one of `values`, which are text. `None` matches NULL. The type `has_plain_text`.
pub fn is_any_of(column: &Ident, values: &BTreeSet<Option<String>>, type_name: &str) -> Predicate {
    let literals = list(values.iter().flatten().map(|value| text::literal(value)));
    let is_null = values.contains(&None).then(|| format!("{column} IS NULL"));
    Predicate::any(
        [format!("{column} = ANY (ARRAY[{literals}]::{type_name}[])")].into_iter().chain(is_null),
    )
}

fn chunks_of(storage: Oid) -> Vec<Oid> {
    sql("SELECT inhrelid FROM pg_inherits WHERE inhparent = $1").bind(storage).column()
}
