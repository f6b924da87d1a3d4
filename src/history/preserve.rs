//! Moves the aggregates of expiring rows into a base's history, and takes them out again when that is undone.

use super::{ignored, shares, stacked};
use crate::capture::txn_changes;
use crate::catalog::departure::Departure;
use crate::catalog::expiry;
use crate::catalog::fault::{Fault, Kind};
use crate::code::clock;
use crate::error::{self, Error};
use crate::exec::frozen::{self, Wanted};
use crate::exec::{PartialRows, Prober, writes};
use crate::pg::executor::Rows;
use crate::pg::snapshot::Snapshot;
use crate::pg::{Oid, relation};
use crate::rollup::Rollup;
use crate::storage::expired_states;
use strata_core::sql::Predicate;
use strata_core::{Piece, row_pieces};
use strata_time::{Expiry, FIRST, RangeSet};

/// The source rows that are about to be removed.
#[derive(Clone, Copy)]
pub struct Leaving<'a> {
    pub times: &'a RangeSet,
    /// The partition that has the rows. `None` means all the rows at `times`.
    pub partition: Option<Oid>,
    /// Which of that partition's rows, if not all of those at `times`.
    pub condition: Option<&'a Predicate>,
}

impl<'a> Leaving<'a> {
    pub fn all(times: &'a RangeSet) -> Self {
        Self { times, partition: None, condition: None }
    }

    pub fn of(partition: Oid, times: &'a RangeSet) -> Self {
        Self { times, partition: Some(partition), condition: None }
    }

    pub(super) fn condition(self) -> Predicate {
        self.condition.cloned().unwrap_or_else(Predicate::always)
    }

    /// A query for their used columns.
    fn rows(self, base: &Rollup) -> String {
        let table = self.partition.unwrap_or(base.definition.source());
        format!("{} AND {}", base.used_rows(table, self.times), self.condition())
    }
}

/// Adds rows to the history before this transaction removes them. The base, and those that `stacked::at_risk`
/// returns, must be caught up in `snapshot`. With a `departure`, the change can be undone.
pub fn preserve_history(
    base: &Rollup,
    leaving: Leaving<'_>,
    departure: Option<&Departure>,
    snapshot: &Snapshot,
) {
    ignored::keep_count(base, None, Some(leaving), snapshot, || {
        add_to_history(base, leaving, departure, snapshot)
    });
}

/// The times at which the source has no row that the base counts.
pub fn spent(base: &Rollup, expiry: &Expiry) -> RangeSet {
    match base.definition.takes_deltas {
        true => expiry.expired_ranges.clone(),
        false => expiry.sealed(&base.definition.grid),
    }
}

pub(super) fn add_to_history(
    base: &Rollup,
    leaving: Leaving<'_>,
    departure: Option<&Departure>,
    snapshot: &Snapshot,
) {
    let (before, times) = (expiry::of(base.entry_at(snapshot), snapshot), leaving.times);
    let after =
        if leaving.partition.is_some() { before.thinned(times) } else { before.emptied(times) };
    if leaving.partition.is_none() || base.definition.merging.is_none() {
        require_counted(base, times, snapshot);
    }
    let (members, undoable) = (base.and_levels(Some(snapshot)), Departure::undoable(base.id));
    for member in &members {
        stacked::preserve_history_above(
            member,
            member.entry_at(snapshot).cut,
            after.horizon,
            snapshot,
        );
    }
    let counted = times.without(&spent(base, &before));
    for member in &members {
        require_stored(base, member, times, snapshot);
        let (grid, stored) = (&member.definition.grid, member.storable(snapshot));
        let sealed = after.sealed(grid);
        let open = grid.cover_all(&counted.without(&sealed)).intersection(&stored);
        let itemized = match departure {
            Some(departure) => {
                let whole = departure.times.without(&grid.cover_all(&departure.times.complement()));
                let own = whole.intersection(&sealed).without(&before.touched(grid).into());
                grid.cover_all(&departure.times).without(&own)
            }
            None => RangeSet::default(),
        };
        let others = undoable.iter().filter(|other| Some(other.id) != departure.map(|it| it.id));
        let watched: RangeSet = others.flat_map(|other| other.times.iter()).collect();
        let itemized = (itemized.union(&grid.cover_all(&watched)))
            .intersection(&grid.cover_all(&counted))
            .intersection(&stored);

        let needed = Leaving { times: &counted.intersection(&open.union(&itemized)), ..leaving };
        let share = share_of(member, needed, snapshot);
        let cause = departure.map_or(shares::LASTING, |departure| departure.id);
        snapshot.with_own_writes(|it| shares::itemize(member, &before, departure, &itemized, it));
        shares::insert(member, cause, &share, &itemized, snapshot);
        writes::replace_expired_states(member, &open, snapshot, |expired| {
            expired.add_piece(
                &Piece::ExpiredStates(member.id.number(), open.clone().into()),
                snapshot,
            );
            expired.add_rows(member, &share, &open.clone().into(), snapshot);
        });
        share.close();
        expired_states::discard(member, &sealed.without(&before.sealed(grid)), snapshot);
    }
    expiry::store(base.id, &after, snapshot);
    warn_if_present_freezes(base, &before, &after);
}

/// Aggregates the `leaving` rows into their share of the history of a base or a level.
pub(super) fn share_of(member: &Rollup, leaving: Leaving<'_>, snapshot: &Snapshot) -> Rows {
    let (base, member) = (member.base(), &member.without_values());
    if leaving.times.is_empty() {
        return member.no_rows();
    }
    if member.definition.merging.is_none() {
        return frozen_groups(member, leaving, snapshot);
    }
    let rows = PartialRows::of(member);
    match leaving.partition {
        Some(_) => rows.add_source_rows(&base, &leaving.rows(&base), snapshot),
        None => {
            let watermark = base.entry_at(snapshot).stored(&base.definition.grid).end;
            let prober = Prober { base: &base, snapshot };
            rows.add_all(
                &row_pieces(
                    &member.spec(),
                    &leaving.times.clone().into(),
                    watermark,
                    &RangeSet::default(),
                    &prober,
                ),
                snapshot,
            );
        }
    }
    rows.merged_history(snapshot)
}

/// The share of a rollup that is not mergeable: the finished row of each group that loses a source row.
fn frozen_groups(base: &Rollup, leaving: Leaving<'_>, snapshot: &Snapshot) -> Rows {
    let (source, buckets) =
        (base.definition.source(), base.definition.grid.cover_all(leaving.times));
    let table = leaving.partition.unwrap_or(source);
    let whole = PartialRows::of(base);
    whole.add_piece(&Piece::ExpiredStates(base.id.number(), buckets.clone().into()), snapshot);
    if relation::is_in_tree(table, source) {
        whole.add_piece(&Piece::Source(buckets.into()), snapshot);
    } else {
        let [staying, detached] = [source, table].map(|table| base.used_rows(table, &buckets));
        whole.add_source_rows(
            base,
            &format!("SELECT * FROM ({staying} UNION ALL {detached}) AS both_"),
            snapshot,
        );
    }
    let (rows, share) = (whole.merged_history(snapshot), base.no_rows());
    let (last, named) = (rows.count(), PartialRows::counts_of(base, &leaving.rows(base), snapshot));
    rows.extend(&named, |_| true);
    frozen::first_of_each(base, &rows, Wanted::NamedAfter(last), &share, snapshot);
    [rows, named].into_iter().for_each(Rows::close);
    share
}

/// Rebuilds the history with or without a departure's share, as its `is_counted` says. The base must be
/// caught up through the departure's times. Pass `keeps_share` if this may be reversed later.
pub(super) fn recount(
    base: &Rollup,
    departure: &Departure,
    keeps_share: bool,
    snapshot: &Snapshot,
) {
    let (before, members) =
        (expiry::of(base.entry_at(snapshot), snapshot), base.and_levels(Some(snapshot)));
    let buckets = |member: &Rollup| {
        member.definition.grid.cover_all(&departure.times).intersection(&member.storable(snapshot))
    };
    for member in members.iter().filter(|_| keeps_share) {
        shares::itemize(member, &before, None, &buckets(member), snapshot);
    }
    departure.save();
    let counted = Departure::all(base.id).into_iter().filter(|other| other.is_counted);
    let ends = counted.filter_map(|other| Some(other.times.hull()?.end));
    let after = before.restored(&departure.times, ends.chain(departure.floor).max());
    snapshot.with_own_writes(|snapshot| {
        let undoable = Departure::undoable(base.id);
        for member in &members {
            writes::replace_expired_states(member, &buckets(member), snapshot, |history| {
                shares::gather(history, member, &undoable, &buckets(member), snapshot)
            });
        }
        expiry::store(base.id, &after, snapshot);
    });
    departure.times.iter().for_each(|span| txn_changes::changed_by_ddl(base.id, span));
}

/// Raises the fault of any bucket at `times` that has one, so that a row is never removed uncounted.
fn require_counted(base: &Rollup, times: &RangeSet, snapshot: &Snapshot) {
    let is_hit =
        |fault: &Fault| fault.kind == Kind::Row && !times.within(fault.buckets.clone()).is_empty();
    if let Some(fault) = Fault::all(base.id, Some(snapshot)).into_iter().find(is_hit) {
        fault.raise();
    }
}

fn require_stored(base: &Rollup, level: &Rollup, times: &RangeSet, snapshot: &Snapshot) {
    let entry = level.entry_at(snapshot);
    let Some(first) = entry.first_stored else { return };
    let unstored = times.within(entry.cut_off(&level.definition.grid).end..first);
    if base.source_rows().has_any(&unstored, snapshot) {
        let (name, first) =
            (relation::name(entry.view), level.definition.bucket_type.display(first));
        Error::unsupported(
            format!("rows before {first} cannot expire, because the level \"{name}\" reads them from the source"),
            "Expire the level up to that time first, or drop it.",
        )
        .raise();
    }
}

fn warn_if_present_freezes(base: &Rollup, before: &Expiry, after: &Expiry) {
    let grid = &base.definition.grid;
    let end = after.touched(grid).end;
    if base.definition.merging.is_some() || end <= before.touched(grid).end {
        return;
    }
    let message = format!(
        "rollup \"{}\" is not mergeable, so the groups that have lost a row now ignore every change",
        base.view_name()
    );
    if !base.definition.has_time() {
        error::warning(
            message,
            "Use aggregates that have states, such as uniq and quantile.".into(),
        );
    } else if clock::now(base).is_some_and(|now| (FIRST..end).contains(&now)) {
        let message = format!("{message} before {}", base.definition.bucket_type.display(end));
        error::warning(message, "Keep raw rows for longer than one of its buckets.".into());
    }
}
