//! Partitions that take history away with them, or bring it back.

use super::retire::retire;
use super::source::readers;
use crate::capture::members::{self, TimePartition};
use crate::capture::notes;
use crate::catalog::log::{self, Restructuring};
use crate::catalog::{Rollup, Timeline};
use crate::error::Error;
use crate::pg::lock::{self, Mode};
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, role, transaction};
use crate::refresh::{self, with_settled};
use crate::settings;
use crate::time::clock;
use strata_time::{LAST, RangeSet, Tick};

#[derive(Clone, Copy, PartialEq)]
pub enum Leaving {
    AtOnce,
    Concurrently,
}

/// For a command that is about to drop or detach tables. The oldest partitions of a source expire.
pub fn before_leaving(tables: &[Oid], how: Leaving) {
    // The command checks this only later, and nobody else may cause the work or take the locks.
    const MAY_LEAVE: &str = "SELECT own.oid FROM pg_class AS own JOIN pg_inherits ON inhrelid = own.oid AND own.relispartition
        JOIN pg_class AS parent ON parent.oid = inhparent JOIN pg_namespace ON pg_namespace.oid = own.relnamespace
        WHERE own.oid = ANY ($1) AND EXISTS (SELECT FROM unnest(ARRAY[own.relowner, parent.relowner, nspowner]) AS owner WHERE pg_has_role($2, owner, 'USAGE'))";
    if tables.iter().all(|&table| relation::ancestors(table).is_empty()) {
        return;
    }
    let tables: Vec<Oid> = sql(MAY_LEAVE).bind(tables.to_vec()).bind(role::current()).column();
    let mut bases: Vec<Rollup> = tables.iter().flat_map(|&table| readers(table)).collect();
    bases.sort_by_key(|base| base.id.number());
    bases.dedup_by_key(|base| base.id);
    bases.retain(|base| base.entry().keeps_history);

    if bases.iter().all(|base| oldest(base, &tables).is_empty()) {
        return;
    }
    let sources: Vec<Oid> = bases.iter().map(|base| base.definition.source()).collect();
    lock::yielding(&sources, || {
        bases.iter().for_each(|base| refresh::lock(base.id).acquire(Mode::Exclusive));
        let bases: Vec<Rollup> = bases.iter().filter_map(|base| Rollup::find(base.id)).collect();
        // The long part comes first, while writers are still free.
        bases.iter().for_each(|base| settle(base, &tables, |_, _, _| ()));
        match how {
            Leaving::AtOnce => lock_out(&tables),
            Leaving::Concurrently => lock::trees_politely(&tables, Mode::NoWrites),
        }
        bases.iter().for_each(|base| {
            settle(base, &tables, |partition, end, snapshot| expire(base, partition, end, snapshot))
        });
    });
}

/// Stores the rows of the oldest partitions, and visits each with the horizon that it leaves. No
/// refresh comes in between, since it would find rows that are history already.
fn settle(base: &Rollup, leaving: &[Oid], visit: impl Fn(&TimePartition, Option<Tick>, &Snapshot)) {
    let partitions = oldest(base, leaving);
    let ends: Vec<Option<Tick>> =
        partitions.iter().map(|partition| end_of(base, partition)).collect();
    let last = ends.iter().copied().max().flatten();
    with_settled(last.map(|_| base.clone()).as_slice(), last, |snapshot| {
        for (partition, &end) in partitions.iter().zip(&ends) {
            snapshot.with_own_writes(|snapshot| visit(partition, end, snapshot));
        }
    });
}

/// The source, as its owner reads it: the rollup's may have no right to its system columns.
fn rows_of(base: &Rollup) -> Timeline {
    let mut rows = base.source_rows();
    rows.reader = relation::owner(rows.table).unwrap_or(rows.reader);
    rows
}

/// Those of the leaving tables before which no partition stays, in the order of time.
fn oldest(base: &Rollup, leaving: &[Oid]) -> Vec<TimePartition> {
    let mut found = members::time_partitions(base);
    found.retain(|partition| leaving.contains(&partition.table));
    let others: Vec<Oid> = leaving
        .iter()
        .copied()
        .filter(|&table| found.iter().all(|known| known.table != table))
        .collect();
    found.retain(|partition| partition.is_oldest(base.id, leaving));
    found.extend(others.into_iter().filter_map(|table| oldest_by_rows(base, table, leaving)));
    let tables: Vec<Oid> = found.iter().map(|partition| partition.table).collect();
    found.retain(|partition| {
        !relation::ancestors(partition.table).iter().any(|above| tables.contains(above))
    });
    found.sort_by_key(|partition| partition.span.start);
    found
}

/// Where time is only a part of the key, or in an expression or a list, the rows tell.
fn oldest_by_rows(base: &Rollup, table: Oid, leaving: &[Oid]) -> Option<TimePartition> {
    const BY_TIME: &str = "SELECT partdefid FROM pg_partitioned_table JOIN pg_depend ON (classid, objid, refobjid, deptype) = ('pg_class'::regclass, $1, $1, 'i')
        WHERE partrelid = $1 AND partstrat <> 'h' AND partdefid <> $2 AND objsubid = $3";
    let (rows, finite) = (rows_of(base), RangeSet::from(base.definition.grid.finite()));
    let series = *relation::ancestors(table)
        .first()
        .filter(|&&parent| relation::is_in_tree(parent, rows.table))?;
    let column = relation::column_number(series, &relation::column_name(rows.table, rows.column))?;
    let default: Oid = sql(BY_TIME).bind(series).bind(table).bind(i32::from(column)).value()?;
    snapshot::with_latest(|snapshot| {
        let span = rows.extent(&finite, &members::is_in(&[table]), snapshot)?;
        let stays = format!(
            "{} AND NOT {}",
            members::is_in(&[series]),
            members::is_in(&[leaving, &[default]].concat())
        );
        let is_oldest =
            !rows.has_any(&finite.within(strata_time::FIRST..span.end - 1), &stays, snapshot);
        is_oldest.then_some(TimePartition { table, span, is_alone: false, series })
    })
}

/// Takes the locks that dropping partitions needs.
pub(super) fn lock_out(partitions: &[Oid]) {
    let parents =
        partitions.iter().filter_map(|&partition| relation::ancestors(partition).first().copied());
    lock::politely(&parents.collect::<Vec<_>>(), partitions, Mode::Exclusive);
}

fn times(base: &Rollup, partition: &TimePartition) -> RangeSet {
    RangeSet::from(partition.span.clone()).within(base.definition.grid.finite())
}

/// The horizon that it leaves, unless it has no rows. One that is still being filled ends with its newest.
fn end_of(base: &Rollup, partition: &TimePartition) -> Option<Tick> {
    let (rows, end) = (rows_of(base), partition.span.end);
    snapshot::with_latest(|snapshot| {
        let own =
            if partition.is_alone { "true".into() } else { members::is_in(&[partition.table]) };
        let after_newest = rows.extent(&times(base, partition), &own, snapshot)?.end;
        let is_over = clock::now(base) >= Some(end)
            || rows.has_any(&(end..base.definition.grid.finite().end).into(), "true", snapshot);
        Some(if is_over { end } else { after_newest }.min(LAST))
    })
}

fn expire(base: &Rollup, partition: &TimePartition, end: Option<Tick>, snapshot: &Snapshot) {
    let (rows, start) = (rows_of(base), base.definition.grid.finite().start);
    if let Some(end) = end {
        let (own, is_in) =
            (times(base, partition).within(start..end), members::is_in(&[partition.table]));
        require_all_seen(&rows, &own, snapshot);
        let earlier = RangeSet::from(start..partition.span.start);
        if !partition.is_alone && rows.has_any(&own, &format!("NOT {is_in}"), snapshot) {
            retire(base, &own, Some(&is_in), snapshot);
        } else if rows.has_any(&earlier, "true", snapshot) {
            retire(base, &own, None, snapshot);
        } else {
            retire(base, &own.union(&earlier), None, snapshot);
        }
        log::restructure(base.id, Restructuring::Expired, &own);
    }
    // An old snapshot may see rows there that have been deleted since.
    let rest = end.unwrap_or(partition.span.start)..partition.span.end;
    if !rest.is_empty() {
        notes::restructured(base.id, rest);
    }
    members::release(base.id, partition.table);
}

/// DDL removes rows that an old snapshot does not see, and that it has therefore not counted.
pub(super) fn require_all_seen(rows: &Timeline, times: &RangeSet, snapshot: &Snapshot) {
    const DIGEST: &str = "bit_xor(hashtidextended(ctid, tableoid::bigint))";
    let digest = |snapshot: &Snapshot| rows.total(DIGEST, times, "true", snapshot);
    if transaction::is_repeatable()
        && !times.is_empty()
        && digest(snapshot) != snapshot::with_latest(digest)
    {
        Error::Conflict("rows of an expiring partition have changed since this transaction began")
            .raise();
    }
}

/// Refuses a new leaf whose rows may be the very ones that have expired.
pub fn admit(base: &Rollup, leaf: Oid, snapshot: &Snapshot) {
    let entry = base.entry();
    let Some(horizon) = entry.horizon.filter(|_| !settings::ATTACH_AS_NEW.get()) else { return };
    let below = RangeSet::from(base.definition.grid.finite().start..horizon);
    if relation::is_in_tree(leaf, base.definition.source())
        && rows_of(base).has_any(&below, &members::is_in(&[leaf]), snapshot)
    {
        let horizon = base.definition.time_type.display(horizon);
        Error::BelowHorizon { partition: leaf, view: entry.view, horizon }.raise();
    }
}
