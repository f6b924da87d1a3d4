//! Adds groups to a base's history, as if their rows had been in the source and had expired.

use super::admission::has_history;
use super::verdict;
use crate::catalog::{expiry, log};
use crate::code::clock;
use crate::columnstore;
use crate::error::Error;
use crate::exec::{PartialRows, writes};
use crate::pg::executor::Rows;
use crate::pg::snapshot::Snapshot;
use crate::refresh::with_caught_up;
use crate::rollup::Rollup;
use crate::storage::{chunks, expired_states, groups};
use pgrx::PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
use strata_core::Piece;
use strata_time::{RangeSet, Tick};

fn refuse(base: &Rollup, bucket: Tick, reason: &str, hint: &str) -> ! {
    let message = format!(
        "the bucket {} cannot be imported into rollup \"{}\", because {reason}",
        base.definition.bucket_type.display(bucket),
        base.view_name()
    );
    Error::Explained { code: ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message, hint: hint.into() }
        .raise()
}

/// `rows` are whole groups in the base's columns. The caller holds the refresh lock.
pub fn import(base: &Rollup, rows: &Rows) {
    let (definition, grid) = (&base.definition, &base.definition.grid);
    let buckets: RangeSet =
        chunks::buckets_of(base, rows).into_iter().map(|it| grid.cover(it..it + 1)).collect();
    let Some(hull) = buckets.hull() else { return };
    rows.for_each(|row| {
        if row.optional::<i64>(definition.row_count_output) <= Some(0) {
            Error::invalid(
                "an imported count(*) must be at least 1",
                "Leave out the groups that have no rows.",
            )
            .raise();
        }
    });
    if clock::now(base).is_some_and(|now| grid.cut_below(hull.end - 1) > now) {
        refuse(
            base,
            grid.cut_below(hull.end - 1),
            "it lies in the future",
            "Import only the buckets whose raw rows are gone.",
        );
    }
    verdict::make_final(base);
    with_caught_up(std::slice::from_ref(base), Some(hull.end), |snapshot| {
        let (members, before) =
            (base.and_levels(Some(snapshot)), expiry::of(base.entry_at(snapshot), snapshot));
        if members.iter().any(|it| it.entry_at(snapshot).first_stored > Some(hull.start)) {
            refuse(
                base,
                hull.start,
                "a level reads its time from the source",
                "Drop that level, or import only later buckets.",
            );
        }
        let times = without_source_rows(base, &buckets, snapshot);
        if before.horizon > Some(hull.start) && has_history(base, &buckets, snapshot) {
            let first = buckets
                .iter()
                .find(|span| has_history(base, &span.clone().into(), snapshot))
                .map_or(hull.start, |it| it.start);
            refuse(
                base,
                first,
                "its history has that bucket or one that follows it",
                "Leave those out, or erase them first with strata.forget.",
            );
        }
        let after = before.emptied(&times);
        columnstore::thaw_all(&members, &buckets, snapshot);
        for member in &members {
            snapshot.with_own_writes(|snapshot| {
                let (grid, stored) = (&member.definition.grid, member.storable(snapshot));
                let (touched, sealed) =
                    (grid.cover_all(&buckets).intersection(&stored), after.sealed(grid));
                let open = touched.without(&sealed);
                writes::replace_expired_states(member, &open, snapshot, |expired| {
                    expired.add_piece(
                        &Piece::ExpiredStates(member.id.number(), open.clone().into()),
                        snapshot,
                    );
                    expired.add_rows(base, rows, &open.clone().into(), snapshot);
                });
                expired_states::discard(member, &sealed.without(&before.sealed(grid)), snapshot);
                store(member, base, rows, snapshot);
            });
        }
        expiry::store(base.id, &after, snapshot);
    });
    base.above().into_iter().for_each(|(above, _)| log::invalidate(above, &hull.clone().into()));
}

/// Returns as few ranges as cover the buckets and have no source row. Refuses a bucket that has one.
fn without_source_rows(base: &Rollup, buckets: &RangeSet, snapshot: &Snapshot) -> RangeSet {
    let (grid, mut rest, mut times) = (&base.definition.grid, buckets.clone(), RangeSet::default());
    // The rollup below may have rows that it has not stored yet.
    let first_row = |span: RangeSet| {
        base.and_below()
            .filter_map(|it| {
                let compressed = it
                    .below()
                    .and_then(|below| columnstore::spans(&below, &span, snapshot).hull())
                    .map(|hull| hull.start);
                it.source_rows().first(&span, snapshot).into_iter().chain(compressed).min()
            })
            .min()
    };
    while let Some(hull) = rest.hull() {
        let end = first_row(hull.clone().into()).map_or(hull.end, |it| grid.cut_below(it));
        if buckets.contains(end) && end < hull.end {
            refuse(
                base,
                end,
                "the source has rows in it",
                "Import only the buckets whose raw rows are all gone. For one that has lost some, delete the rest first.",
            );
        }
        times.insert(hull.start..end);
        rest = rest.within(end..hull.end);
    }
    times
}

fn store(member: &Rollup, base: &Rollup, rows: &Rows, snapshot: &Snapshot) {
    if !member.is_level() {
        groups::insert(member, rows, snapshot);
        return;
    }
    let partial = PartialRows::of(member);
    partial.add_rows(base, rows, &member.storable(snapshot).into(), snapshot);
    let merged = partial.merged_with_stored(snapshot);
    groups::upsert(member, &merged, snapshot);
    merged.close();
}
