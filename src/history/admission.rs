//! Checks a newly attached partition, so that rows which have already expired into the history are not counted twice.

use super::partitions::{digest, rows_in};
use super::place::Slot;
use super::preserve::{Leaving, recount};
use super::{ignored, shares, verdict};
use crate::capture::{members, txn_changes};
use crate::catalog::departure::Departure;
use crate::catalog::expiry;
use crate::catalog::log::{self, DdlKind};
use crate::error::{self, Error};
use crate::exec::PartialRows;
use crate::pg::lock::Mode;
use crate::pg::partition::Bound;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::sql::sql;
use crate::pg::{Oid, relation};
use crate::rollup::Rollup;
use crate::settings;
use crate::storage::{self, Pushdown};
use strata_core::sql::Predicate;
use strata_time::RangeSet;

/// Undoes the expiry of a leaf that is reattached unchanged. Refuses any other leaf that may bring expired rows back.
pub fn admit(base: &Rollup, leaf: Oid) {
    let source = base.definition.source();
    if !relation::ancestors(leaf).contains(&source) {
        return;
    }
    let chain = std::iter::once(leaf).chain(relation::ancestors(leaf));
    let tables: Vec<Oid> = chain.take_while(|&table| table != source).collect();
    let bounds: Vec<Bound> = tables.iter().copied().filter_map(Bound::of).collect();
    let former =
        |base: &Rollup| tables.iter().find_map(|&table| Departure::of_table(base.id, table));
    if former(base).is_some() {
        storage::lock(base.id).acquire(Mode::AccessExclusive);
    }
    if let Some(departure) = former(base).filter(|departure| departure.is_undoable)
        && let Some(table) =
            departure.detached.filter(|&it| departure.digest == Some(digest(base, it)))
    {
        undo(base, &departure, table);
        return;
    }
    let in_lost_default = verdict::make_way(base, &bounds);
    let Some(horizon) = base.entry().horizon else { return };
    let former = former(base).filter(|departure| departure.is_counted);
    if settings::ATTACH_AS_NEW.get() {
        if let Some(departure) = former {
            Departure { detached: None, digest: None, is_undoable: false, ..departure }.save();
            shares::tidy(base);
        }
        return;
    }
    let start = base.definition.grid.finite().start;
    let span = members::time_bounds(base, leaf).unwrap_or(base.definition.grid.finite());
    let below = RangeSet::from(start..horizon).within(span.clone());
    // An ancestor's range from MINVALUE makes this a catch-all only if no bound below it sets an earliest time.
    let is_from_minvalue = bounds.iter().any(|it| it.is_catch_all() && !it.is_default());
    let is_catch_all = bounds[0].is_catch_all() || is_from_minvalue && span.start <= start;
    // The rows may have been moved out of a default partition, if at least that many have left one.
    let takes_rows_of_default = || {
        let removed =
            has_default(&bounds).then(|| txn_changes::most_rows_removed(base.id, span.clone()));
        let moved = in_lost_default.saturating_add(removed.unwrap_or(0));
        let count = |snapshot: &Snapshot| {
            rows_in(base, leaf).total("count(*)", &below, &Predicate::always(), snapshot)
        };
        moved > 0 && snapshot::with_latest(count) <= moved
    };
    if former.is_none() && (below.is_empty() || is_catch_all || takes_rows_of_default()) {
        return;
    }
    snapshot::with_latest(|snapshot| {
        let suspect = match &former {
            Some(departure) => departure.times.clone(),
            None => expired_times(base, leaf, &bounds, &below, snapshot),
        };
        if has_history(base, &suspect, snapshot) {
            let is_changed = former.is_some_and(|departure| departure.is_undoable);
            Error::OverExpired { partition: leaf, view: base.entry().view, is_changed }.raise();
        }
    });
}

fn undo(base: &Rollup, departure: &Departure, table: Oid) {
    snapshot::with_next(|snapshot| {
        storage::claim(base, snapshot);
        let arriving = Leaving::of(table, &departure.times);
        snapshot.with_own_writes(|snapshot| {
            ignored::keep_count(base, Some(arriving), None, snapshot, || {
                recount(
                    base,
                    &Departure { is_counted: false, ..departure.clone() },
                    false,
                    snapshot,
                )
            })
        });
    });
    shares::discard(base, departure.id);
    departure.delete();
    shares::tidy(base);
    verdict::withdraw(departure);
    // An older snapshot would find the rows both in the table and in the history.
    log::log_ddl(base.id, DdlKind::Expired, &departure.times);
    error::notice(format!(
        "partition \"{}\" is back: rollup \"{}\" counts its rows once, and follows their changes",
        relation::name(table),
        base.view_name()
    ));
}

fn has_default(bounds: &[Bound]) -> bool {
    const HAS_DEFAULT: &str =
        "SELECT true FROM pg_partitioned_table WHERE partrelid = ANY ($1) AND partdefid <> 0";
    let parents: Vec<Oid> = bounds.iter().map(|bound| bound.parent()).collect();
    sql(HAS_DEFAULT).bind(parents).value() == Some(true)
}

/// Returns the times in `below`, which is below the horizon, where rows in the leaf's range may have expired.
fn expired_times(
    base: &Rollup,
    leaf: Oid,
    bounds: &[Bound],
    below: &RangeSet,
    snapshot: &Snapshot,
) -> RangeSet {
    if members::is_under_time_range(base, leaf) {
        return below.clone();
    }
    let had_its_range = |departure: &Departure| {
        let new = bounds.iter().find(|new| Some(new.parent()) == departure.parent);
        let old =
            |new: &Bound| Slot { parent: new.parent(), bound: departure.bound.clone() }.parsed();
        new.is_some_and(|new| old(new).is_some_and(|old| new.overlaps(old)))
    };
    let mut departures = Departure::all(base.id);
    departures.retain(|it| it.is_counted && !it.times.intersection(below).is_empty());
    let times_of = |is_wanted: &dyn Fn(&Departure) -> bool| -> RangeSet {
        let wanted = departures.iter().filter(|it| is_wanted(it));
        below.intersection(&wanted.flat_map(|departure| departure.times.iter()).collect())
    };
    // Bounds are no help where all rows have expired, or where the expired partition's parent has
    // left the source too. There, any row that the leaf brings may be an expired one.
    let source = base.definition.source();
    let unplaced =
        times_of(&|it| !it.parent.is_some_and(|parent| relation::is_in_tree(parent, source)));
    let suspect = expiry::of(base.entry_at(snapshot), snapshot)
        .expired_ranges
        .intersection(below)
        .union(&unplaced);
    let brought = rows_in(base, leaf).extent(&suspect, snapshot);
    times_of(&had_its_range).union(&brought.map(|rows| suspect.within(rows)).unwrap_or_default())
}

/// Whether any expired rows are counted at `times`. Each time is checked in the finest level that still shows it.
pub fn has_history(base: &Rollup, times: &RangeSet, snapshot: &Snapshot) -> bool {
    let mut rest = times.clone();
    base.and_levels(Some(snapshot)).iter().any(|member| {
        let (entry, definition) = (member.entry_at(snapshot), &member.definition);
        let shown = rest.without(&entry.cut_off(&definition.grid).into());
        rest = rest.without(&shown);
        let unused = Vec::from_iter(0..definition.output_count());
        let history = PartialRows::new(member, Pushdown { filters: &[], unused_outputs: &unused });
        let buckets = definition.grid.cover_all(&shown);
        history.add_history(&expiry::of(entry, snapshot), &buckets, snapshot);
        history.has_any()
    })
}
