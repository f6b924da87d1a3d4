//! Counts and warns about rows that arrive in the frozen buckets of a rollup that is stacked, is not mergeable, or has a series.

use super::preserve::Leaving;
use crate::capture::members;
use crate::catalog::{Entry, Part, expiry, rollups};
use crate::error;
use crate::exec::{PartialRows, frozen};
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::sql;
use crate::pg::{relation, text};
use crate::rollup::Rollup;
use strata_core::RANGES_PER_QUERY;
use strata_core::sql::{Ident, Predicate};
use strata_time::{RangeSet, Span};

/// The times at which a rollup ignores raw rows.
struct Frozen {
    whole: RangeSet,
    /// Times at which only the groups that have lost a row are frozen.
    by_group: RangeSet,
}

impl Frozen {
    fn of(base: &Rollup, within: Span, snapshot: &Snapshot) -> Option<Self> {
        let entry =
            Entry::of(base.id, Some(snapshot)).filter(|_| !base.definition.adds_to_history())?;
        let (definition, expiry) = (&base.definition, expiry::of(entry, snapshot));
        let (grid, mut by_group) = (&definition.grid, RangeSet::default());
        expiry.horizon?;
        let whole = match base.below() {
            _ if definition.merging.is_some() => expiry.expired_ranges,
            Some(_) => expiry.touched(grid).into(),
            None => expiry.sealed(grid),
        };
        if base.below().is_none()
            && definition.merging.is_none()
            && base.id.find(Part::ExpiredStates).is_some()
        {
            let bucket = text::quote(&definition.names[definition.bucket_output]);
            let query = format!(
                "SELECT DISTINCT {bucket} FROM {} WHERE {}",
                base.id.qualified(Part::ExpiredStates),
                definition.bucket_type.condition(&bucket, &grid.cover(within.clone()).into())
            );
            let starts = sql(&query)
                .by(base.owner)
                .at(snapshot)
                .rows_as_of_snapshot(|row| definition.bucket_type.tick_or_null(row.word(0)));
            by_group = starts.into_iter().map(|start| grid.cover(start..start + 1)).collect();
        }
        Some(Self { whole: whole.within(within), by_group })
    }
}

/// Counts the source rows in a base's frozen buckets and groups, leaving out `except`.
fn frozen_rows(base: &Rollup, except: Option<Leaving<'_>>, snapshot: &Snapshot) -> i64 {
    let Some(mut frozen) = Frozen::of(base, base.definition.grid.finite(), snapshot) else {
        return 0;
    };
    let raw = base.bottom().source_rows().by_table_owner();
    let stays = match except {
        None => Predicate::always(),
        Some(leaving @ Leaving { times, partition, .. }) => {
            let is_own = partition.map_or(Predicate::always(), |table| members::is_in(&[table]));
            raw.time_type
                .condition(&raw.quoted_column(), times)
                .and(&is_own)
                .and(&leaving.condition())
                .is_not_true()
        }
    };
    let mut count = raw.total("count(*)", &frozen.whole, &stays, snapshot);
    if !frozen.by_group.is_empty() {
        frozen.by_group.coarsen(RANGES_PER_QUERY);
        let rows = format!("{} AND {stays}", base.used_rows(raw.table, &frozen.by_group));
        let (groups, definition) =
            (PartialRows::counts_of(base, &rows, snapshot), &base.definition);
        let query = format!(
            "SELECT sum({})::bigint FROM input AS fresh ({names}) WHERE EXISTS (SELECT FROM {} AS stored ({names}) WHERE {})",
            Ident::output(definition.row_count_output),
            base.id.qualified(Part::ExpiredStates),
            frozen::is_same_group(base),
            names = Ident::outputs(definition.output_count()),
        );
        let total = sql(&query).by(base.owner).at(snapshot).with_rows("input", &groups);
        count += total.rows_as_of_snapshot(|row| row.optional(0)).pop().flatten().unwrap_or(0);
        groups.close();
    }
    count
}

/// Runs `change` on the history, and adjusts the offsets so that `ignored_rows` stays the same on `base` and the
/// rollups above it. The `arriving` rows are already in the source, and the `leaving` rows are still in it.
pub fn keep_count(
    base: &Rollup,
    arriving: Option<Leaving<'_>>,
    leaving: Option<Leaving<'_>>,
    snapshot: &Snapshot,
    change: impl FnOnce(),
) {
    let above = base.all_above().into_iter().filter_map(Rollup::find);
    let bases: Vec<Rollup> = above.chain([base.clone()]).collect();
    let before: Vec<i64> = bases.iter().map(|base| frozen_rows(base, arriving, snapshot)).collect();
    change();
    snapshot.with_own_writes(|snapshot| {
        for (base, before) in bases.iter().zip(before) {
            rollups::add_ignored_offset(base.id, before - frozen_rows(base, leaving, snapshot));
        }
    });
}

/// Returns how many rows have arrived in frozen buckets and groups, and so are not counted.
pub fn ignored_rows(rollup: &Rollup, snapshot: &Snapshot) -> Option<i64> {
    let base = rollup.base();
    if Entry::of(base.id, Some(snapshot))?.horizon.is_none() {
        return Some(0);
    }
    let offset = rollups::ignored_offset(base.id, snapshot)?;
    Some((offset + frozen_rows(&base, None, snapshot)).max(0))
}

/// Warns a committing writer if a rollup will ignore its changes at `times`, because they are in frozen buckets.
pub fn warn_writer(base: &Rollup, times: &RangeSet) {
    let Some(hull) = times.hull() else { return };
    let above = base.all_above().into_iter().filter_map(Rollup::find);
    for rollup in above.chain([base.clone()]) {
        let frozen = snapshot::with_latest(|snapshot| Frozen::of(&rollup, hull.clone(), snapshot));
        let Some(Frozen { whole, by_group }) = frozen else { continue };
        let (name, source) = (rollup.view_name(), relation::name(base.definition.source()));
        let place = |time| match base.definition.has_time() {
            true => format!("\"{source}\" at {}", base.definition.time_type.display(time)),
            false => format!("\"{source}\""),
        };
        let message = match (whole.intersection(times).hull(), by_group.intersection(times).hull())
        {
            (Some(hit), _) => format!(
                "rollup \"{name}\" ignores the change to {}, because that bucket is frozen",
                place(hit.start)
            ),
            (_, Some(hit)) => format!(
                "rollup \"{name}\" ignores the change to {} in any group that has lost a row, because those are frozen",
                place(hit.start)
            ),
            _ => continue,
        };
        let hint =
            "Rows of that time have expired. Keep raw rows for longer than they can be late.";
        error::warning(message, hint.into());
    }
}
