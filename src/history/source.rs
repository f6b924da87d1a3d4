//! Expiring rows from a table.

use super::partitions;
use super::retire::retire;
use crate::capture::members::{self, TimePartition};
use crate::capture::notes;
use crate::catalog::log::{self, Restructuring};
use crate::catalog::{Rollup, RollupId, Timeline};
use crate::error::Error;
use crate::pg::lock::{self, Mode};
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation, transaction};
use crate::refresh::{self, with_settled};
use crate::settings;
use pgrx::PgSqlErrorCode::{ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, ERRCODE_INSUFFICIENT_PRIVILEGE};
use strata_time::{FIRST, RangeSet, Tick};

/// The bases whose source is the table, or above or under it among partitions.
pub fn readers(table: Oid) -> Vec<Rollup> {
    const READERS: &str = "SELECT id FROM strata_internal.rollup
        WHERE id = base_id AND (source = ANY ($2) OR source IN (SELECT relation FROM strata_internal.family($1, NULL))) ORDER BY id";
    let ids = sql(READERS).bind(table).bind(relation::ancestors(table)).column();
    ids.into_iter().filter_map(Rollup::find).collect()
}

struct Source {
    /// Read as the table's owner.
    rows: Timeline,
    /// The first reads the table itself.
    bases: Vec<Rollup>,
    /// The rollups on tables that a DELETE here cascades to.
    endangered: Vec<RollupId>,
}

impl Source {
    fn locked(table: Oid) -> Self {
        let lock_all = || {
            readers(table).iter().for_each(|base| refresh::lock(base.id).acquire(Mode::Exclusive))
        };
        lock_all();
        // No rollup can be created on it from here on.
        lock::tree(table, Mode::Write);
        lock_all();
        let mut bases = readers(table);
        bases.sort_by_key(|base| base.definition.source() != table);
        let own = bases.first().filter(|base| base.definition.source() == table);
        let mut rows = own.unwrap_or_else(|| Error::NotASource(table).raise()).source_rows();
        rows.reader = relation::owner(table).unwrap_or_else(|| Error::NotASource(table).raise());
        for other in bases.iter().map(Rollup::source_rows) {
            let name = relation::name(table);
            if !relation::is_in_tree(other.table, table) {
                Error::unsupported(
                    format!("rows cannot expire from \"{name}\" alone, because a rollup reads a table that it is a partition of"),
                    format!("Expire them from {}.", relation::qualified_name(other.table)),
                )
                .raise();
            }
            if other.quoted_column() != rows.quoted_column() {
                Error::unsupported(
                    format!("rows cannot expire from \"{name}\", because its rollups bucket different time columns"),
                    "Keep only the rollups on one of them.",
                )
                .raise();
            }
        }
        const ENDANGERED: &str = "WITH RECURSIVE reached (relation, is_child) AS (
                SELECT relation, false FROM strata_internal.family($1, NULL)
                UNION SELECT conrelid, true FROM reached JOIN pg_constraint ON confrelid = relation AND confdeltype = 'c'
            ) SELECT DISTINCT id FROM strata_internal.rollup JOIN reached ON source = relation AND is_child";
        Self { rows, bases, endangered: sql(ENDANGERED).bind(table).column() }
    }

    /// The topmost partitions that have only rows at `times`.
    fn partitions_within(&self, times: &RangeSet, snapshot: &Snapshot) -> Vec<TimePartition> {
        let mut found = members::time_partitions(&self.bases[0]);
        let end = times.hull().map_or(FIRST, |hull| hull.end);
        let infinite = RangeSet::from(FIRST..end).without(times);
        found.retain(|partition| {
            partition.span.end <= end
                && !self.rows.has_any(&infinite.within(partition.span.clone()), "true", snapshot)
        });
        let tables: Vec<Oid> = found.iter().map(|partition| partition.table).collect();
        found.retain(|partition| {
            !relation::ancestors(partition.table).iter().any(|above| tables.contains(above))
        });
        found
    }

    /// Removes all the rows at `times`, by dropping `partitions` and deleting the others.
    fn remove(&self, times: &RangeSet, partitions: &[TimePartition]) {
        let end = times.hull().map(|hull| hull.end);
        let tables: Vec<Oid> = partitions.iter().map(|partition| partition.table).collect();
        let has_rows =
            || snapshot::with_latest(|snapshot| self.rows.has_any(times, "true", snapshot));
        if !tables.is_empty() {
            // The long part comes first, while writers are still free.
            if has_rows() {
                with_settled(&self.bases, end, |_| ());
            }
            partitions::lock_out(&tables);
            if !has_rows() {
                return self.drop(&tables);
            }
        }
        with_settled(&self.bases, end, |snapshot| {
            let dropped: RangeSet =
                partitions.iter().map(|partition| partition.span.clone()).collect();
            partitions::require_all_seen(&self.rows, &dropped, snapshot);
            for base in &self.bases {
                retire(base, times, None, snapshot);
                tables.iter().for_each(|&table| members::release(base.id, table));
                log::restructure(base.id, Restructuring::Expired, &dropped.intersection(times));
            }
            self.drop(&tables);
            let delete = format!("DELETE FROM {}", self.rows.rows_in(times));
            let bases = self.bases.iter().map(|base| base.id).collect();
            notes::Expiring { bases, times: times.clone(), endangered: self.endangered.clone() }
                .run(|| sql(&delete).by(self.rows.reader).at(snapshot).run());
            // A row that another has changed since was counted as it no longer is.
            if snapshot.with_own_writes(|snapshot| self.rows.has_any(times, "true", snapshot)) {
                Error::RowsSurvive(self.rows.table).raise();
            }
        });
    }

    fn drop(&self, partitions: &[Oid]) {
        let names: Vec<String> = partitions.iter().copied().map(relation::qualified_name).collect();
        if !names.is_empty() {
            sql(&format!("DROP TABLE {}", names.join(", "))).by(self.rows.reader).run();
        }
    }
}

/// Deletes a batch of the rows before `cut` or, when only whole partitions are left, drops those.
/// Returns whether there may be more. It clears `may_drop` if something needs a partition.
pub fn step(table: Oid, cut: Tick, may_drop: &mut bool) -> bool {
    let source = Source::locked(table);
    let all = RangeSet::from(source.bases[0].definition.grid.finite().start..cut);
    let (partitions, batch) = snapshot::with_next(|snapshot| {
        let partitions =
            if *may_drop { source.partitions_within(&all, snapshot) } else { Vec::new() };
        let rest =
            all.without(&partitions.iter().map(|partition| partition.span.clone()).collect());
        let batch = source.rows.has_any(&rest, "true", snapshot).then(|| {
            // Rows that cascade to each other go together.
            let is_one_batch = source.bases.iter().any(|base| source.endangered.contains(&base.id));
            let last = source
                .rows
                .nth(&rest, settings::BATCH_ROWS.get().into(), snapshot)
                .filter(|_| !is_one_batch);
            (rest.within(FIRST..last.map_or(cut, |last| last + 1)), last.is_some())
        });
        (partitions, batch)
    });
    // In no subtransaction: whoever waits for a row of one that has ended waits for the whole transaction.
    if let Some((times, is_full)) = batch {
        source.remove(&times, &[]);
        return is_full || !partitions.is_empty();
    }
    if partitions.is_empty() {
        return false;
    }
    match transaction::attempt(|| source.remove(&all, &partitions)) {
        Ok(()) => return false,
        Err(failure)
            if [ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, ERRCODE_INSUFFICIENT_PRIVILEGE]
                .contains(&failure.code()) =>
        {
            *may_drop = false
        }
        Err(failure) => failure.raise(),
    }
    true
}
