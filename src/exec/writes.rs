//! Executes the `Write`s of a plan against a rollup's storage.

use super::{Deltas, PartialRows, Prober, source};
use crate::catalog::{RollupId, expiry, fault};
use crate::pg::executor::Rows;
use crate::pg::snapshot::Snapshot;
use crate::rollup::Rollup;
use crate::storage::{Pushdown, expired_states, groups};
use strata_core::{Groups, LevelId, Piece, Region, Write, Writer};
use strata_time::RangeSet;

/// Applies writes to a base and its levels, and counts the rows.
#[derive(Default)]
pub struct Applier<'a> {
    /// What `Piece::Late` stands for.
    pub deltas: Option<&'a Deltas>,
    /// Whether values are left NULL, for the caller to compute from the states.
    pub omits_values: bool,
    /// Whether the batch is large enough to aggregate with parallel workers.
    pub is_large: bool,
    pub rows_read: i64,
    pub rows_written: i64,
}

/// Plans and applies writes outside a refresh. The caller holds the base's refresh lock.
pub fn plan_and_apply<R>(
    base: &Rollup,
    snapshot: &Snapshot,
    plan: impl FnOnce(&mut Writer<'_, Prober<'_>>) -> R,
) -> R {
    snapshot.with_own_writes(|snapshot| {
        let (entry, prober) = (base.entry_at(snapshot), Prober { base, snapshot });
        let (expiry, uncounted) =
            (expiry::of(entry, snapshot), fault::buckets(base.id, fault::Kind::Row, snapshot));
        let mut writer =
            Writer::new(entry.stored(&base.definition.grid).end, &expiry, &uncounted, &prober);
        let result = plan(&mut writer);
        Applier::default().apply(base, &writer.writes, snapshot);
        result
    })
}

/// Replaces the expired states of `buckets` with the merge of the rows that `gather` adds.
pub fn replace_expired_states(
    rollup: &Rollup,
    buckets: &RangeSet,
    snapshot: &Snapshot,
    gather: impl FnOnce(&PartialRows<'_>),
) {
    if buckets.is_empty() {
        return;
    }
    let rollup = &rollup.without_values();
    let partial = PartialRows::of(rollup);
    gather(&partial);
    let merged = partial.merged_history(snapshot);
    expired_states::discard(rollup, buckets, snapshot);
    expired_states::insert(rollup, &merged, snapshot);
    merged.close();
}

impl Applier<'_> {
    /// Applies `writes` in order. The caller must have decompressed the buckets that they change.
    pub fn apply(&mut self, base: &Rollup, writes: &[Write], snapshot: &Snapshot) {
        for write in writes {
            snapshot.with_own_writes(|snapshot| match write {
                Write::Add { new, deltas, levels } => self.add(base, new, deltas, levels, snapshot),
                Write::Clear(level, buckets) => {
                    groups::clear(&self.member(*level), buckets, snapshot)
                }
                Write::Replace { level, region, pieces } => {
                    self.replace(&self.member(*level), region, pieces, snapshot)
                }
                Write::ReplaceExpiredStates { level, buckets, pieces } => {
                    replace_expired_states(&self.member(*level), buckets, snapshot, |rows| {
                        rows.add_all(pieces, snapshot)
                    })
                }
            });
        }
    }

    fn member(&self, level: LevelId) -> Rollup {
        Rollup { omits_values: self.omits_values, ..Rollup::get(RollupId::new(level)) }
    }

    fn count_read(&mut self, base: &Rollup, rows: &Rows) {
        rows.for_each(|row| {
            self.rows_read += row.get::<i64>(base.definition.row_count_output).abs()
        });
    }

    /// Computes finished rows from the source, for whole buckets.
    fn compute(&mut self, base: &Rollup, region: &Region, snapshot: &Snapshot) -> Rows {
        let rows = base.no_rows();
        let pushdown = Pushdown { filters: &[], unused_outputs: &base.omitted_outputs() };
        match region.groups {
            Groups::All if self.is_large && !self.omits_values => {
                source::compute_many(base, &region.time, snapshot, &rows)
            }
            _ => source::compute(base, region, pushdown, snapshot, &rows),
        }
        self.count_read(base, &rows);
        rows
    }

    fn replace(&mut self, rollup: &Rollup, region: &Region, pieces: &[Piece], snapshot: &Snapshot) {
        // A single piece can skip the intermediate copy in `PartialRows`.
        let rows = match pieces {
            [Piece::Source(source)] => self.compute(rollup, source, snapshot),
            [Piece::Stored(from, stored)] => {
                PartialRows::of(rollup).regrouped(&self.member(*from), stored, snapshot)
            }
            _ => {
                let partial = PartialRows::of(rollup);
                partial.add_all(pieces, snapshot);
                partial.merged(snapshot)
            }
        };
        self.rows_written += groups::replace(rollup, &region.time, &region.groups, &rows, snapshot);
        rows.close();
    }

    fn add(
        &mut self,
        base: &Rollup,
        new: &RangeSet,
        deltas: &[Piece],
        levels: &[(LevelId, RangeSet)],
        snapshot: &Snapshot,
    ) {
        let base = &Rollup { omits_values: self.omits_values, ..base.clone() };
        let (new, partial) = (
            self.compute(base, &new.clone().into(), snapshot),
            PartialRows::of(base).with_deltas(self.deltas),
        );
        partial.add_all(deltas, snapshot);
        self.count_read(base, &partial.rows);
        for (level, buckets) in levels {
            let level = self.member(*level);
            let coarser = PartialRows::of(&level).with_deltas(self.deltas);
            [&new, &partial.rows]
                .into_iter()
                .for_each(|rows| coarser.add_rows(base, rows, &buckets.clone().into(), snapshot));
            self.fold(coarser, snapshot);
        }
        self.fold(partial, snapshot);
        self.rows_written += groups::insert(base, &new, snapshot);
        new.close();
    }

    /// Merges partial rows into the stored ones.
    fn fold(&mut self, partial: PartialRows<'_>, snapshot: &Snapshot) {
        let rollup = partial.target;
        let merged = partial.merged_with_stored(snapshot);
        self.rows_written += groups::upsert(rollup, &merged, snapshot);
        merged.close();
    }
}
