//! Tracks the leaf tables that a rollup reads, as partitions come and go.
//!
//! Each leaf is recorded with the time span that it can hold, because a dropped table's bounds cannot be
//! looked up. Comparing that record with the system catalogs shows what any DDL has changed.

use super::{triggers, txn_changes};
use crate::analyze::Table;
use crate::catalog::members::Leaf;
use crate::catalog::{self, RollupId};
use crate::error::{self, Error};
use crate::pg::datum::Row;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::sql;
use crate::pg::{Oid, generated, relation};
use crate::rollup::{Rollup, Timeline};
use crate::time::TimeType;
use std::collections::{BTreeMap, HashSet};
use strata_core::sql::Predicate;
use strata_time::{EVERYTHING, FIRST, LAST, Span};

/// A table that the query names, or a descendant of one.
struct Member {
    table: Oid,
    /// The position of its root table in the query's FROM list.
    position: usize,
    is_leaf: bool,
    /// The partitions that are bounded by time, on the path from the root to this table.
    bounded_by: Vec<Option<Oid>>,
}

fn members(rollup: &Rollup, snapshot: &Snapshot) -> Vec<Member> {
    let definition = &rollup.definition;
    // The bound of a range of UUIDs can fall inside a millisecond, so their partitions count as ranges of an id.
    let time_column = definition
        .time_column
        .filter(|_| definition.time_type != TimeType::Uuid)
        .map(|it| relation::column_name(definition.source(), it));
    let real_tables = rollup.tables();
    let roots =
        definition.tables.iter().enumerate().filter(|(_, root)| real_tables.contains(&root.oid));
    let family = |(position, root): (usize, &Table)| {
        let read = |row: &Row| {
            if let Some(obstacle) = row
                .optional::<String>(3)
                .filter(|obstacle| !root.is_source || obstacle != "row security")
            {
                refuse(&obstacle, row.get(0));
            }
            Member { table: row.get(0), position, is_leaf: row.get(1), bounded_by: row.get(2) }
        };
        let query = sql("SELECT * FROM strata_internal.family($1, $2)").at(snapshot);
        require_same_expressions(root, snapshot);
        query.bind(root.oid).bind(time_column.as_deref().filter(|_| root.is_source)).rows(read)
    };
    roots.flat_map(family).collect()
}

/// Refuses a partition whose virtual column has a different expression from the root's. A query
/// uses the expression of the table that it names, and expiry names partitions directly.
fn require_same_expressions(root: &Table, snapshot: &Snapshot) {
    const DEVIANT: &str = "WITH expressions AS (
            SELECT relation, pg_get_expr(adbin, adrelid) AS text FROM strata_internal.family($1, NULL)
            JOIN pg_attribute ON (attrelid, attname) = (relation, $2::name) JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        ) SELECT relation FROM expressions WHERE text <> (SELECT text FROM expressions WHERE relation = $1)";
    for &(column, _) in root.used_columns.iter().filter(|it| generated::is_virtual(root.oid, it.0))
    {
        let name = relation::column_name(root.oid, column);
        if let Some(partition) = sql(DEVIANT).at(snapshot).bind(root.oid).bind(name).value() {
            refuse("virtual", partition);
        }
    }
}

fn refuse(obstacle: &str, table: Oid) -> ! {
    let (what, instead) = match obstacle {
        "inheritance" => ("has inheritance children", "Use declarative partitioning."),
        "virtual" => (
            "computes a virtual column otherwise than its parent",
            "Give both the same generation expression.",
        ),
        "foreign" => {
            ("is a foreign table", "Changes to it cannot be seen. Keep the rows in a local table.")
        }
        "row security" => (
            "is a lookup table with row-level security",
            "Only the source's policies can be applied. Join this table when reading.",
        ),
        _ => ("is unlogged or temporary", "Its rows can vanish unseen. Use a logged table."),
    };
    Error::unsupported(
        format!("a rollup cannot read \"{}\" if it {what}", relation::name(table)),
        instead,
    )
    .raise()
}

impl Member {
    fn is_range(&self) -> bool {
        self.bounded_by.contains(&Some(self.table)) && relation::own_bounds(self.table).is_some()
    }

    fn span(&self, rollup: &Rollup) -> Span {
        Timeline::span_under(rollup.definition.time_type, &self.bounded_by)
    }
}

/// Groups the leaves by table OID. A table appears more than once if it is under several tables in FROM.
fn leaves(members: &[Member]) -> BTreeMap<u32, Vec<&Member>> {
    let mut leaves = BTreeMap::<u32, Vec<&Member>>::new();
    for leaf in members.iter().filter(|member| member.is_leaf) {
        leaves.entry(leaf.table.to_u32()).or_default().push(leaf);
    }
    leaves
}

fn watch(rollup: &Rollup, roles: &[&Member]) -> Span {
    let span = match roles {
        [only] => only.span(rollup),
        _ => FIRST..LAST + 1,
    };
    let table = roles[0].table;
    triggers::create_for_truncate(rollup.id, table);
    catalog::members::add(rollup.id, &Leaf { table, span: span.clone(), roots: roles.len() });
    span
}

/// Returns the source and its partitions, without the lookup tables.
fn of_source(rollup: &Rollup) -> Vec<Member> {
    let mut members = snapshot::with_latest(|snapshot| members(rollup, snapshot));
    members.retain(|member| rollup.definition.tables[member.position].is_source);
    members
}

/// Returns the times that a partition of the source can hold, or `None` if time does not bound it.
pub fn time_bounds(rollup: &Rollup, partition: Oid) -> Option<Span> {
    let member = of_source(rollup).into_iter().find(|member| member.table == partition)?;
    Some(member.span(rollup)).filter(|span| *span != (FIRST..LAST + 1))
}

/// Whether the source's direct partition that is or contains `partition` is a range of the time column.
pub fn is_under_time_range(rollup: &Rollup, partition: Oid) -> bool {
    let source = rollup.definition.source();
    let chain = std::iter::once(partition).chain(relation::ancestors(partition));
    let top = chain.take_while(|&table| table != source).last();
    of_source(rollup).iter().any(|member| Some(member.table) == top && member.is_range())
}

/// Returns `tables` and all their partitions.
fn families(tables: &[Oid]) -> Vec<Oid> {
    sql("SELECT relation FROM unnest($1) AS root, strata_internal.family(root, NULL)")
        .bind(tables.to_vec())
        .column()
}

/// Returns a `tableoid` condition that selects the rows of `partitions` in a query on their ancestor.
pub fn is_in(partitions: &[Oid]) -> Predicate {
    let numbers: Vec<String> =
        families(partitions).iter().map(|table| table.to_u32().to_string()).collect();
    Predicate::from_sql(format!("tableoid = ANY ('{{{}}}'::oid[])", numbers.join(",")))
}

/// Drops the TRUNCATE triggers of a detached table. `reconcile` misses them once the table is no longer recorded.
pub fn drop_leftover_triggers(id: RollupId, detached: Oid) {
    for table in catalog::members::others_under(id, detached) {
        triggers::drop_one(table, &triggers::truncate_trigger_name(id));
    }
}

/// Raises an error if a table's changes cannot be captured. The answer can change until the tables are locked.
pub fn check(rollup: &Rollup) {
    snapshot::with_latest(|snapshot| members(rollup, snapshot));
}

pub fn watch_anew(rollup: &Rollup) {
    catalog::members::forget_all(rollup.id);
    let members = snapshot::with_latest(|snapshot| members(rollup, snapshot));
    for roles in leaves(&members).values() {
        watch(rollup, roles);
    }
}

/// Invalidates a leaf table's whole time span, after its rows were truncated or rewritten.
pub fn replaced(id: RollupId, table: Oid) {
    txn_changes::changed_by_ddl(id, catalog::members::span_of(id, table).unwrap_or(EVERYTHING));
}

/// As `replaced`, for every rollup that reads the table or its partitions.
pub fn replaced_everywhere(table: Oid) {
    for (id, span) in catalog::members::spans_under(table) {
        txn_changes::changed_by_ddl(id, span);
    }
}

/// Records the leaves that were added or removed, and invalidates their spans. `admit` can refuse a
/// new leaf. Returns false if a trigger is missing.
pub fn reconcile(rollup: &Rollup, admit: fn(&Rollup, Oid)) -> bool {
    // One snapshot, so that another transaction's DDL is seen whole or not at all.
    snapshot::with_latest(|snapshot| {
        let members = members(rollup, snapshot);
        let leaves = leaves(&members);
        let mut recorded = HashSet::new();
        for Leaf { table, span, roots } in catalog::members::of(rollup.id, Some(snapshot)) {
            if leaves.get(&table.to_u32()).map(Vec::len) == Some(roots) {
                recorded.insert(table);
                continue;
            }
            txn_changes::changed_by_ddl(rollup.id, span);
            triggers::drop_one(table, &triggers::truncate_trigger_name(rollup.id));
            catalog::members::remove(rollup.id, table);
        }
        for roles in leaves.values().filter(|roles| !recorded.contains(&roles[0].table)) {
            let is_empty = relation::is_empty_on_disk(roles[0].table);
            admit(rollup, roles[0].table);
            let note =
                if is_empty { txn_changes::added_empty } else { txn_changes::changed_by_ddl };
            note(rollup.id, watch(rollup, roles));
        }
        restore_triggers(rollup.id, &members, snapshot)
    })
}

pub fn has_triggers(rollup: &Rollup) -> bool {
    snapshot::with_latest(|snapshot| not_always(rollup.id, &members(rollup, snapshot), snapshot))
        .iter()
        .all(|(_, _, state)| state.is_some())
}

/// Returns the triggers that are not ENABLE ALWAYS, each with its `tgenabled`, or `None` if it is missing.
fn not_always(
    id: RollupId,
    members: &[Member],
    snapshot: &Snapshot,
) -> Vec<(Oid, String, Option<String>)> {
    const NOT_ALWAYS: &str = "SELECT wanted.relation, wanted.name, tgenabled::text
        FROM unnest($1, $2) AS wanted (relation, name)
        LEFT JOIN LATERAL (SELECT tgenabled FROM pg_trigger WHERE (tgrelid, tgname) = (relation, name::name) OFFSET 0) AS found ON true
        WHERE tgenabled IS DISTINCT FROM 'A'";
    let wanted = members.iter().flat_map(|member| {
        let truncate = member.is_leaf.then(|| triggers::truncate_trigger_name(id));
        triggers::row_trigger_names(id, member.position)
            .into_iter()
            .chain(truncate)
            .map(|name| (member.table, Some(name)))
    });
    let (tables, names): (Vec<Oid>, Vec<Option<String>>) = wanted.unzip();
    let read = |row: &Row| (row.get::<Oid>(0), row.get::<String>(1), row.optional::<String>(2));
    sql(NOT_ALWAYS).bind(tables).bind(names).at(snapshot).rows(read)
}

/// Sets the triggers back to ENABLE ALWAYS. Returns false if one is missing.
fn restore_triggers(id: RollupId, members: &[Member], snapshot: &Snapshot) -> bool {
    let wrong = not_always(id, members, snapshot);
    if wrong.iter().any(|(_, _, state)| state.is_none()) {
        return false;
    }
    for (table, name, _) in &wrong {
        triggers::enable_always(*table, name);
    }
    if let Some((table, ..)) = wrong.iter().find(|(_, _, state)| state.as_deref() == Some("D")) {
        error::notice(format!(
            "the triggers that keep rollups of \"{}\" exact stay enabled",
            relation::name(*table)
        ));
    }
    true
}
