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
    /// Changes that went to the log early. Older cursors cannot see those rows.
    logged: Vec<Stamped>,
    /// Where DDL changed what older snapshots see.
    restructured: Vec<Stamped>,
    /// The spans of new, empty partitions, which COPY FREEZE can fill for older snapshots too.
    added: RangeSet,
    /// Right in this transaction's snapshot, and perhaps in no later one.
    doubted: RangeSet,
}

struct Stamped {
    ranges: RangeSet,
    command: u32,
    subtransaction: u32,
}

impl Stamped {
    fn now(ranges: RangeSet) -> Self {
        Self {
            ranges,
            command: transaction::command(),
            subtransaction: transaction::subtransaction(),
        }
    }
}

/// What was stamped in the given command or later.
fn since(stamped: &[Stamped], command: u32) -> RangeSet {
    stamped
        .iter()
        .filter(|entry| entry.command >= command)
        .flat_map(|entry| entry.ranges.iter())
        .collect()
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
        let (changed, logged, restructured, added, doubted) = Default::default();
        NOTES.with_borrow_mut(|all| {
            all.push(Notes { id, changed, logged, restructured, added, doubted })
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
pub fn restructured(id: RollupId, span: Span) {
    let stamped = Stamped::now(span.clone().into());
    update(id, |notes| notes.restructured.push(stamped));
    changed(id, span);
}

pub fn added_empty(id: RollupId, span: Span) {
    update(id, |notes| notes.added.insert(span));
}

/// Logs `span` at the commit, and not before, where a later refresh in this transaction would consume it.
pub fn doubted(id: RollupId, span: Span) {
    update(id, |notes| notes.doubted.insert(span));
}

/// The transaction's changes that the snapshot finds in no log.
pub fn unlogged(id: RollupId, snapshot: &Snapshot) -> RangeSet {
    // The notes are in the leader's memory. A worker gets here through a function marked PARALLEL SAFE.
    if transaction::is_helping_a_writer() {
        return RangeSet::everything();
    }
    look(id, |notes| notes.changed.union(&since(&notes.logged, snapshot.command())))
        .unwrap_or_default()
}

/// Where this transaction's own DDL has changed rows after the snapshot was taken.
pub fn restructured_since(id: RollupId, snapshot: &Snapshot) -> RangeSet {
    look(id, |notes| since(&notes.restructured, snapshot.command())).unwrap_or_default()
}

/// Moves the changes to the log, for a refresh in this transaction to consume.
pub fn log_early(id: RollupId) {
    let ranges = look(id, |notes| std::mem::take(&mut notes.changed)).unwrap_or_default();
    if !ranges.is_empty() {
        let stamped = Stamped::now(ranges.clone());
        look(id, |notes| notes.logged.push(stamped));
        log::invalidate(id, &ranges);
    }
}

fn flush(fence_of: impl Fn(RollupId) -> Option<Tick>) {
    for notes in NOTES.take() {
        if let Some(fence) = fence_of(notes.id) {
            log::invalidate(notes.id, &notes.changed.union(&notes.doubted).within(FIRST..fence));
            // Past the fence too: an old snapshot can see a watermark that has since been lowered.
            log::restructure(
                notes.id,
                &since(&notes.restructured, 0).union(&notes.added.within(FIRST..fence)),
            );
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
                notes.restructured.retain(|ddl| ddl.subtransaction < subtransaction);
                for undone in
                    notes.logged.extract_if(.., |logged| logged.subtransaction >= subtransaction)
                {
                    notes.changed = notes.changed.union(&undone.ranges);
                }
            }
        }),
    }
}
