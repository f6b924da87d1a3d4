//! Decides at commit whether dropping or detaching a partition was an expiry, a replacement or a plain delete.

use super::partitions::{self, Way};
use super::place::Place;
use super::{shares, stacked};
use crate::catalog::RollupId;
use crate::catalog::departure::{self, Departure};
use crate::catalog::log::{self, DdlKind};
use crate::error::{self, Error};
use crate::pg::lock::Mode;
use crate::pg::partition::Bound;
use crate::pg::sql::sql;
use crate::pg::transaction::{self, Event};
use crate::pg::{Oid, memory, relation, snapshot};
use crate::rollup::Rollup;
use crate::{settings, storage};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use strata_time::Span;

/// A partition with rows that has left a base's source in this transaction.
pub struct Left {
    base: RollupId,
    table: Oid,
    name: String,
    way: Way,
    place: Place,
    /// The span from its first row to its last. `None` if the partition can never count as expired.
    extent: Option<Span>,
    departure: Option<i32>,
    /// `strata.discard_history` when it left. `may_be_followed` is `strata.attach_as_new` when its range was refilled.
    may_discard: bool,
    may_be_followed: Cell<bool>,
    subtransaction: u32,
    /// The subtransaction that decided the verdict, if one has.
    decided_in: Cell<Option<u32>>,
    has_expired: Cell<bool>,
    /// How many rows it had, if it was a default partition.
    rows_as_default: i64,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Replacement,
    Expiry,
    Delete,
}

thread_local! {
    static LEFT: RefCell<Vec<Rc<Left>>> = const { RefCell::new(Vec::new()) };
}

impl Left {
    pub fn new(
        base: RollupId,
        table: Oid,
        way: Way,
        place: Place,
        extent: Option<Span>,
        departure: Option<i32>,
    ) -> Self {
        let count = || {
            let query = format!("SELECT count(*) FROM {}", relation::qualified_name(table));
            sql(&query).by(relation::owner(table)?).value()
        };
        Self {
            has_expired: Cell::new(false),
            rows_as_default: place.is_default.then(count).flatten().unwrap_or(0),
            base,
            table,
            name: relation::name(table),
            way,
            place,
            extent,
            departure,
            may_discard: settings::DISCARD_HISTORY.get(),
            may_be_followed: Cell::new(false),
            subtransaction: transaction::subtransaction(),
            decided_in: Cell::new(None),
        }
    }

    fn departure(&self) -> Option<Departure> {
        Departure::find(self.base, self.departure?)
    }

    fn verdict(&self, base: &Rollup, is_counted: bool) -> Verdict {
        // Skip this test in a concurrent detach, where this transaction still sees the partition's own rows.
        if self.way != Way::DetachConcurrently && self.place.has_rows(base) {
            return Verdict::Replacement;
        }
        let is_oldest = || self.place.is_oldest(base, &[]).unwrap_or(is_counted);
        if self.extent.is_some() && is_oldest() { Verdict::Expiry } else { Verdict::Delete }
    }

    /// Adds the partition's share to the history, or removes it.
    fn set_counted(&self, base: &Rollup, is_counted: bool) {
        let departure = self.departure();
        if departure.as_ref().is_some_and(|departure| departure.is_counted) == is_counted {
            return;
        }
        let Some(departure) = departure.filter(|it| is_reversible(base, it)) else {
            let (partition, view) = (self.name.clone(), base.entry().view);
            Error::VerdictTooLate { partition, view, is_expiry: is_counted }.raise()
        };
        if is_counted {
            partitions::count_after_all(base, &departure, partitions::may_seal(base, &self.place));
        } else {
            snapshot::with_next(|it| partitions::set_counted(base, &departure, false, it));
        }
    }

    fn conclude(&self, base: &Rollup, verdict: Verdict) {
        let (partition, view) = (self.name.clone(), base.entry().view);
        let departure = self.departure();
        let outcome = match verdict {
            Verdict::Replacement => {
                "is replaced: rollup \"@\" counts the rows that are in its range now"
            }
            Verdict::Expiry => "has expired: its rows stay counted in rollup \"@\"",
            Verdict::Delete => "is deleted: its rows are no longer counted in rollup \"@\"",
        };
        match (verdict, departure) {
            (Verdict::Expiry, Some(departure)) => {
                if let Some(partition) =
                    self.place.successor().filter(|_| !self.may_be_followed.get())
                {
                    Error::OverExpired { partition, view, is_changed: partition == self.table }
                        .raise();
                }
                log::log_ddl(base.id, DdlKind::Expired, &departure.times);
                let is_undoable = departure.is_undoable && departure.detached.is_some();
                Departure { is_undoable, ..departure }.save();
            }
            (_, Some(departure)) => {
                shares::discard(base, departure.id);
                departure.delete();
            }
            (_, None) => {}
        }
        let may_discard = self.may_discard || settings::DISCARD_HISTORY.get();
        if verdict == Verdict::Delete
            && self.place.is_by_time()
            && base.entry().horizon.is_some()
            && !may_discard
        {
            Error::PartitionNotExpired {
                partition,
                view,
                keeps_history: base.entry().keeps_history,
            }
            .raise();
        }
        error::notice(format!(
            "partition \"{partition}\" {}",
            outcome.replace('@', &relation::name(crate::catalog::inner::shown_view(view)))
        ));
        self.decided_in.set(Some(transaction::subtransaction()));
        self.has_expired.set(verdict == Verdict::Expiry);
    }
}

/// Whether `is_counted` can still be flipped. Counting is too late if a stacked rollup needed the rows themselves.
fn is_reversible(base: &Rollup, departure: &Departure) -> bool {
    let end = departure.times.hull().map(|hull| hull.end);
    departure.is_undoable && (departure.is_counted || stacked::at_risk(base, end).is_empty())
}

pub fn defer(left: Left) {
    LEFT.with_borrow_mut(|all| all.push(Rc::new(left)));
}

fn undecided(base: RollupId) -> Vec<Rc<Left>> {
    let is_open = |left: &&Rc<Left>| left.base == base && left.decided_in.get().is_none();
    let mut open: Vec<Rc<Left>> =
        LEFT.with_borrow(|all| all.iter().filter(is_open).cloned().collect());
    open.sort_by_key(|left| left.extent.as_ref().map(|rows| rows.start));
    open
}

fn bases() -> Vec<Rollup> {
    let mut ids: Vec<RollupId> = LEFT.with_borrow(|all| all.iter().map(|left| left.base).collect());
    ids.sort_by_key(|id| id.number());
    ids.dedup();
    ids.into_iter().filter_map(Rollup::find).collect()
}

/// Runs after DDL. Counts any departed partition that has become the oldest, so that this transaction's reads see it.
pub fn review() {
    for base in bases() {
        for left in undecided(base.id) {
            let uncounted = left.departure().filter(|departure| !departure.is_counted);
            if uncounted.is_some_and(|departure| is_reversible(&base, &departure))
                && left.verdict(&base, false) == Verdict::Expiry
                && left.place.successor().is_none()
            {
                left.set_counted(&base, true);
            }
        }
    }
}

/// Treats as deleted the departed partitions that a new one overlaps. `bounds` are the new partition's and
/// its ancestors'. Returns how many rows have left with a default partition in this transaction.
pub fn make_way(base: &Rollup, bounds: &[Bound]) -> i64 {
    let open = undecided(base.id);
    for left in &open {
        let slot = left.place.slot();
        let new = bounds.iter().find(|new| new.parent() == slot.parent);
        if new.zip(slot.parsed()).is_some_and(|(new, old)| new.overlaps(old)) {
            left.may_be_followed.set(settings::ATTACH_AS_NEW.get());
            left.set_counted(base, false);
        }
    }
    open.iter().map(|left| left.rows_as_default).sum()
}

/// Cancels the pending verdict for a table that has been reattached unchanged.
pub fn withdraw(departure: &Departure) {
    for left in undecided(departure.base).iter().filter(|left| left.departure == Some(departure.id))
    {
        left.decided_in.set(Some(transaction::subtransaction()));
    }
}

/// Decides a base's pending verdicts. This runs at commit, and before any other change to the base's history.
pub fn conclude(base: &Rollup) {
    let open = undecided(base.id);
    let verdict =
        |left: &Rc<Left>| left.verdict(base, left.departure().is_some_and(|it| it.is_counted));
    let verdicts: Vec<Verdict> = open.iter().map(verdict).collect();
    for (left, &verdict) in open.iter().zip(&verdicts) {
        left.set_counted(base, verdict == Verdict::Expiry);
    }
    open.iter().zip(verdicts).for_each(|(left, verdict)| left.conclude(base, verdict));
    if open.iter().any(|left| left.departure.is_some()) {
        shares::tidy(base);
    }
}

/// As `conclude`, but first refuses new rows in the range of a partition that was already decided to have expired.
fn conclude_at_commit(base: &Rollup) {
    let is_early = |left: &&Rc<Left>| {
        left.base == base.id && left.decided_in.get().is_some() && left.has_expired.get()
    };
    let early: Vec<Rc<Left>> =
        LEFT.with_borrow(|all| all.iter().filter(is_early).cloned().collect());
    if let Some(left) = early.iter().find(|left| left.place.has_rows(base)) {
        let (partition, view) = (left.name.clone(), base.entry().view);
        Error::ReplacedTooLate { partition, view }.raise();
    }
    conclude(base);
}

/// Makes all of a base's expiries permanent, before a change to its columns, levels or groups.
pub fn make_final(base: &Rollup) {
    conclude(base);
    shares::abandon(base);
}

/// Makes the departure of any detached table among `dropped` final, since it can no longer be reattached.
pub fn forget_tables(dropped: &[Oid]) {
    for (base, id) in departure::forget_tables(dropped) {
        let is_open = undecided(base).iter().any(|left| left.departure == Some(id));
        // Do not wait for a running refresh: the share is harmless until the next `shares::tidy`.
        if !is_open
            && storage::lock(base).try_acquire(Mode::AccessExclusive)
            && let Some((base, departure)) = Rollup::find(base).zip(Departure::find(base, id))
        {
            Departure { is_undoable: false, ..departure }.save();
            shares::tidy(&base);
        }
    }
}

pub fn on_transaction(event: Event) {
    match event {
        Event::BeforeCommit | Event::BeforePrepare if LEFT.with_borrow(|all| !all.is_empty()) => {
            memory::scratch(|| {
                snapshot::with_latest(|_| bases().iter().for_each(conclude_at_commit))
            });
        }
        Event::BeforeCommit | Event::BeforePrepare => {}
        Event::Ended { .. } => drop(LEFT.take()),
        Event::RolledBackTo { subtransaction } => LEFT.with_borrow_mut(|all| {
            all.retain(|left| left.subtransaction < subtransaction);
            for left in all.iter().filter(|left| left.decided_in.get() >= Some(subtransaction)) {
                left.decided_in.set(None);
            }
        }),
    }
}
