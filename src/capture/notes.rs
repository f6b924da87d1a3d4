//! What the current transaction has changed, kept in memory until it commits.

use super::fence;
use crate::catalog::{RollupId, log};
use crate::pg::snapshot::Snapshot;
use crate::pg::transaction::{self, Event};
use std::cell::{Cell, RefCell};
use strata_time::{FIRST, NULL, RangeSet, Span, Tick};

/// Past this many separate ranges, the closest are joined, so that memory stays bounded.
const MOST_RANGES: usize = 8_192;

struct Notes {
    id: RollupId,
    changed: RangeSet,
    /// Where DDL also changed what older snapshots see.
    restructured: RangeSet,
    logged: Vec<Logged>,
}

/// Changes that went to the log early. Cursors from before then cannot see those rows, and a
/// savepoint can take them back.
struct Logged {
    ranges: RangeSet,
    command: u32,
    subtransaction: u32,
}

thread_local! {
    static NOTES: RefCell<Vec<Notes>> = const { RefCell::new(Vec::new()) };
    static IS_COMMITTING: Cell<bool> = const { Cell::new(false) };
}

#[inline]
fn look<R>(id: RollupId, read: impl FnOnce(&mut Notes) -> R) -> Option<R> {
    NOTES.with_borrow_mut(|all| all.iter_mut().find(|notes| notes.id == id).map(read))
}

fn update(id: RollupId, change: impl FnOnce(&mut Notes)) {
    if look(id, |_| ()).is_none() {
        let (changed, restructured) = Default::default();
        NOTES.with_borrow_mut(|all| {
            all.push(Notes { id, changed, restructured, logged: Vec::new() })
        });
    }
    look(id, change);
    // Another extension's commit hook is writing, after ours has run.
    if IS_COMMITTING.get() {
        flush(|_| Some(NULL));
    }
}

#[inline]
pub fn has(id: RollupId, tick: Tick) -> bool {
    look(id, |notes| notes.changed.contains(tick)) == Some(true)
}

pub fn changed(id: RollupId, span: Span) {
    update(id, |notes| {
        notes.changed.insert(span);
        if notes.changed.len() > MOST_RANGES {
            notes.changed.coarsen(MOST_RANGES / 2);
        }
    });
}

/// For DDL, which takes effect in every snapshot at once.
pub fn restructured(id: RollupId, span: Span, changes_rows: bool) {
    update(id, |notes| notes.restructured.insert(span.clone()));
    if changes_rows {
        changed(id, span);
    }
}

/// The transaction's changes that the snapshot finds in no log.
pub fn unlogged(id: RollupId, snapshot: &Snapshot) -> RangeSet {
    let read = |notes: &mut Notes| {
        let unseen = notes.logged.iter().filter(|logged| logged.command >= snapshot.command());
        unseen.fold(notes.changed.clone(), |all, logged| all.union(&logged.ranges))
    };
    look(id, read).unwrap_or_default()
}

/// Moves the changes to the log, for a refresh in this transaction to consume.
pub fn log_early(id: RollupId) {
    let (command, subtransaction) = (transaction::command(), transaction::subtransaction());
    let take = |notes: &mut Notes| {
        let ranges = std::mem::take(&mut notes.changed);
        if !ranges.is_empty() {
            notes.logged.push(Logged { ranges: ranges.clone(), command, subtransaction });
        }
        ranges
    };
    log::invalidate(id, &look(id, take).unwrap_or_default());
}

fn flush(fence_of: impl Fn(RollupId) -> Option<Tick>) {
    for notes in NOTES.take() {
        if let Some(fence) = fence_of(notes.id) {
            log::invalidate(notes.id, &notes.changed.within(FIRST..fence));
            log::restructure(notes.id, &notes.restructured.within(FIRST..fence));
        }
    }
    IS_COMMITTING.set(true);
}

pub fn on_transaction(event: Event) {
    match event {
        Event::BeforeCommit => flush(fence::pass),
        // The fence may rise before it commits, and no refresh may wait that long at the gate.
        Event::BeforePrepare => flush(|id| id.find(crate::catalog::Part::Fence).map(|_| NULL)),
        Event::Ended { .. } => {
            NOTES.take();
            IS_COMMITTING.set(false);
        }
        Event::RolledBackTo { subtransaction } => NOTES.with_borrow_mut(|all| {
            for notes in all {
                for undone in
                    notes.logged.extract_if(.., |logged| logged.subtransaction >= subtransaction)
                {
                    notes.changed = notes.changed.union(&undone.ranges);
                }
            }
        }),
    }
}
