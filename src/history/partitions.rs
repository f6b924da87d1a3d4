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
use crate::pg::{Oid, relation, role, transaction};
use crate::refresh::{self, with_settled};
use crate::settings;
use strata_time::RangeSet;

#[derive(Clone, Copy, PartialEq)]
pub enum Leaving {
    AtOnce,
    Concurrently,
}

/// For a command that is about to drop or detach tables. The oldest partitions of a source expire.
pub fn before_leaving(tables: &[Oid], how: Leaving) {
    // The command checks this only later, and nobody else may cause the work or take the locks.
    let is_own = |table: Oid| relation::owner(table).is_some_and(role::has_rights_of);
    let may_leave = |&table: &Oid| {
        let ancestors = relation::ancestors(table);
        ancestors.first().is_some_and(|&parent| is_own(table) || is_own(parent))
    };
    let tables: Vec<Oid> = tables.iter().copied().filter(may_leave).collect();
    let mut bases: Vec<Rollup> = tables.iter().flat_map(|&table| readers(table)).collect();
    bases.sort_by_key(|base| base.id.number());
    bases.dedup_by_key(|base| base.id);
    bases.retain(|base| base.entry().keeps_history);

    let leaving = |base: &Rollup| {
        let mut partitions = members::time_partitions(base);
        partitions.retain(|partition| tables.contains(&partition.table));
        partitions
    };
    let has_oldest =
        |base: &Rollup| leaving(base).iter().any(|partition| partition.is_oldest(base.id));
    if !bases.iter().any(has_oldest) {
        return;
    }
    bases.iter().for_each(|base| refresh::lock(base.id).acquire(Mode::Exclusive));
    bases = bases.iter().filter_map(|base| Rollup::find(base.id)).collect();
    // The long part comes first, while writers are still free.
    for base in &bases {
        let ends = leaving(base)
            .into_iter()
            .filter(|partition| partition.is_oldest(base.id) && has_rows(base, partition));
        ends.for_each(|partition| {
            with_settled(std::slice::from_ref(base), Some(end_of(base, &partition)), |_| ())
        });
    }
    match how {
        Leaving::AtOnce => lock_out(&tables),
        Leaving::Concurrently => lock::trees_politely(&tables, Mode::NoWrites),
    }
    for base in &bases {
        for partition in leaving(base) {
            if partition.is_oldest(base.id) {
                expire(base, &partition);
            }
        }
    }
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

fn has_rows(base: &Rollup, partition: &TimePartition) -> bool {
    let is_in = members::is_in(partition.table);
    snapshot::with_latest(|snapshot| {
        base.source_rows().has_any(&times(base, partition), &is_in, snapshot)
    })
}

/// One that is open at the top ends with its newest row.
fn end_of(base: &Rollup, partition: &TimePartition) -> strata_time::Tick {
    if partition.span.end < strata_time::LAST {
        return partition.span.end;
    }
    let newest = snapshot::with_latest(|snapshot| {
        base.source_rows().last(&times(base, partition), snapshot)
    });
    newest.map_or(partition.span.start, |newest| (newest + 1).min(strata_time::LAST))
}

fn expire(base: &Rollup, partition: &TimePartition) {
    if !has_rows(base, partition) {
        notes::restructured(base.id, partition.span.clone());
        return members::release(base.id, partition.table);
    }
    let (rows, start, end) =
        (base.source_rows(), base.definition.grid.finite().start, end_of(base, partition));
    with_settled(std::slice::from_ref(base), Some(end), |snapshot| {
        let (own, is_in) =
            (times(base, partition).within(start..end), members::is_in(partition.table));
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
    });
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
        && base.source_rows().has_any(&below, &members::is_in(leaf), snapshot)
    {
        let horizon = base.definition.time_type.display(horizon);
        Error::BelowHorizon { partition: leaf, view: entry.view, horizon }.raise();
    }
}
