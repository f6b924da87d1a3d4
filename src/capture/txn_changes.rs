//! Collects the current transaction's changes in memory, and logs them just before it commits.

use super::buffered_rows::{BufferedRows, Change};
use super::expiring::{self, Cause, Expiring};
use super::fence;
use crate::catalog::log::{self, DdlKind};

use crate::catalog::{Part, RollupId, expiry};
use crate::pg::datum::Value;
use crate::pg::snapshot::Snapshot;
use crate::pg::transaction::{self, Event};
use crate::pg::types::Layout;
use crate::pg::wakeup;
use crate::rollup::Rollup;
use crate::storage::late::JOINED;
use std::cell::{Cell, RefCell};

use strata_time::{EVERYTHING, FIRST, NULL, RangeSet, Span, Tick};

/// Past this many separate ranges, the closest are joined, so that memory stays bounded.
const MOST_RANGES: usize = 8_192;
/// How many pending rows an invalid range counts as, when deciding whether to wake the worker.
const ROWS_PER_RANGE: u64 = 200;

#[derive(Default)]
struct TxnChanges {
    /// For each changed bucket, from its earliest changed row to its end, since the fence can be inside a bucket.
    changed: RangeSet,
    /// Rows that may become late rows. Their times are not added to `changed`.
    buffered_rows: BufferedRows,

    /// Changes that `log_early` has written. They are kept because older cursors cannot see those log rows.
    logged: Vec<Stamped>,
    /// Times changed by DDL that is not MVCC-safe, and so affects older snapshots too.
    changed_by_ddl: Vec<Stamped>,
    /// The spans of new, empty partitions, which COPY FREEZE can fill for older snapshots too.
    added: RangeSet,
    /// Times that were stored from this transaction's snapshot, and may be stale in any later one.
    invalidate_at_commit: RangeSet,
    /// The times that this transaction has moved the watermark over.
    advanced: RangeSet,
    rows: u64,
    /// From the earliest to the latest time of a row that was written.
    row_times: Option<Span>,
}

impl TxnChanges {
    fn change(&mut self, span: Span) {
        self.changed.insert(span);
        if self.changed.len() > MOST_RANGES {
            self.changed.coarsen(MOST_RANGES / 2);
        }
    }

    /// Whether there is nothing to log, as after most inserts.
    fn are_only_rows_from(&self, fence: Tick) -> bool {
        [&self.changed, &self.added, &self.invalidate_at_commit, &self.advanced]
            .into_iter()
            .all(RangeSet::is_empty)
            && self.changed_by_ddl.is_empty()
            && !self.buffered_rows.has_any_below(fence)
    }

    #[inline]
    fn count_row(&mut self, tick: Tick) {
        self.rows += 1;
        let times = self.row_times.get_or_insert(tick..tick + 1);
        *times = times.start.min(tick)..times.end.max(tick + 1);
    }

    #[inline]
    fn change_row(&mut self, rollup: &Rollup, tick: Tick) {
        if !self.changed.contains(tick) {
            self.change(tick..rollup.definition.grid.cut_above(tick + 1));
        }
    }

    /// Invalidates what a row that is not buffered can change.
    #[inline]
    fn give_up(&mut self, rollup: &Rollup, change: Change) {
        if change.tick == JOINED {
            self.change(EVERYTHING)
        } else {
            self.change_row(rollup, change.tick)
        }
    }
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

/// Returns the ranges that were recorded by `command` or a later command.
fn since(stamped: &[Stamped], command: u32) -> RangeSet {
    stamped
        .iter()
        .filter(|entry| entry.command >= command)
        .flat_map(|entry| entry.ranges.iter())
        .collect()
}

thread_local! {
    static CHANGES: RefCell<Vec<(RollupId, TxnChanges)>> = const { RefCell::new(Vec::new()) };

    static IS_COMMITTING: Cell<bool> = const { Cell::new(false) };
    static HAS_ADVANCED: Cell<bool> = const { Cell::new(false) };
}

fn look<R>(id: RollupId, read: impl FnOnce(&mut TxnChanges) -> R) -> Option<R> {
    CHANGES.with_borrow_mut(|all| {
        all.iter_mut().find(|(owner, _)| *owner == id).map(|(_, txn_changes)| read(txn_changes))
    })
}

#[inline]
fn update(id: RollupId, change: impl FnOnce(&mut TxnChanges)) {
    CHANGES.with_borrow_mut(|all| {
        let position = all.iter().position(|(owner, _)| *owner == id).unwrap_or_else(|| {
            all.push((
                id,
                TxnChanges { buffered_rows: BufferedRows::recycled(), ..TxnChanges::default() },
            ));
            all.len() - 1
        });
        change(&mut all[position].1);
    });
    // Another extension's commit hook is writing after ours has run, so log the change now.
    if IS_COMMITTING.get() {
        flush(|_| Some(NULL));
    }
}

/// Whether a change to a source is the expiry of its row, which is not logged.
#[inline]
fn is_expiry(rollup: &Rollup, tick: Tick, sign: Option<i32>) -> bool {
    let Cause::Other(misled) = expiring::cause(rollup, tick, sign) else { return true };
    misled.into_iter().for_each(|id| changed(id, EVERYTHING));
    false
}

/// Invalidates the bucket of a source row.
#[inline]
pub fn changed_row(rollup: &Rollup, tick: Tick) {
    if !is_expiry(rollup, tick, None) {
        update(rollup.id, |txn_changes| {
            txn_changes.count_row(tick);
            txn_changes.change_row(rollup, tick);
        });
    }
}

/// Buffers a row that was added or removed, or else invalidates what it can change. `row` has its table's used columns.
#[inline]
pub fn signed_row(
    rollup: &Rollup,
    change: Change,
    row: impl Iterator<Item = (Option<Value>, Layout)>,
) {
    if change.tick != JOINED && is_expiry(rollup, change.tick, Some(change.sign)) {
        return;
    }
    update(rollup.id, |txn_changes| {
        if change.tick != JOINED {
            txn_changes.count_row(change.tick);
        }
        if !txn_changes.buffered_rows.wants(change.tick) {
            return txn_changes.give_up(rollup, change);
        }
        for unfit in txn_changes.buffered_rows.add(rollup, change, row) {
            txn_changes.give_up(rollup, unfit);
        }
    });
}

pub fn changed(id: RollupId, span: Span) {
    update(id, |txn_changes| txn_changes.change(span));
}

/// Invalidates `span` and adds it to the DDL log, since such DDL takes effect in every snapshot at once.
pub fn changed_by_ddl(id: RollupId, span: Span) {
    let stamped = Stamped::now(span.clone().into());
    update(id, |txn_changes| txn_changes.changed_by_ddl.push(stamped));
    changed(id, span);
}

pub fn added_empty(id: RollupId, span: Span) {
    update(id, |txn_changes| txn_changes.added.insert(span));
}

/// Logs `span` only at commit, so that a later refresh in this transaction cannot consume it.
pub fn invalidate_at_commit(id: RollupId, span: Span) {
    update(id, |txn_changes| txn_changes.invalidate_at_commit.insert(span));
}

/// Records that the watermark passed `span`, which is invalidated if the fence turns out to be lower at commit.
pub fn advanced(id: RollupId, span: Span) {
    if !span.is_empty() {
        HAS_ADVANCED.set(true);
        update(id, |txn_changes| txn_changes.advanced.insert(span));
    }
}

/// Returns the times that this transaction has changed and that `snapshot` sees in no log.
pub fn unlogged(id: RollupId, snapshot: &Snapshot) -> RangeSet {
    // A parallel worker cannot see its leader's changes. It gets here through a function marked PARALLEL SAFE.
    if transaction::is_helping_a_writer() {
        return RangeSet::everything();
    }
    look(id, |txn_changes| {
        txn_changes
            .changed
            .union(&txn_changes.buffered_rows.times())
            .union(&since(&txn_changes.logged, snapshot.command()))
    })
    .unwrap_or_default()
}

/// Returns an upper bound on the rows that this transaction has removed in `span`. It is `i64::MAX`
/// if DDL has emptied a table with no lower time bound.
pub fn most_rows_removed(id: RollupId, span: Span) -> i64 {
    let bound = |txn_changes: &mut TxnChanges| {
        let written: RangeSet = txn_changes.row_times.clone().into_iter().collect();
        match since(&txn_changes.changed_by_ddl, 0).contains(FIRST) {
            true => i64::MAX,
            false if written.within(span).is_empty() => 0,
            false => txn_changes.rows as i64,
        }
    };
    look(id, bound).unwrap_or(0)
}

/// Returns the times that this transaction's own DDL has changed since `snapshot` was taken.
pub fn changed_by_ddl_since(id: RollupId, snapshot: &Snapshot) -> RangeSet {
    look(id, |txn_changes| since(&txn_changes.changed_by_ddl, snapshot.command()))
        .unwrap_or_default()
}

/// Moves the changes to the log, for a refresh in this transaction to consume.
pub fn log_early(id: RollupId) {
    let take = |txn_changes: &mut TxnChanges| {
        std::mem::take(&mut txn_changes.changed)
            .union(&std::mem::take(&mut txn_changes.buffered_rows).times())
    };
    let mut ranges = look(id, take).unwrap_or_default();
    ranges.coarsen(MOST_RANGES);
    if !ranges.is_empty() {
        let stamped = Stamped::now(ranges.clone());
        look(id, |txn_changes| txn_changes.logged.push(stamped));
        log::invalidate(id, &ranges);
    }
}

/// Returns the bases with history in which this transaction has written below the fence, with the times written.
pub fn written_below_fence() -> Vec<(Rollup, RangeSet)> {
    let written =
        |(id, txn_changes): &(RollupId, TxnChanges)| Some((*id, txn_changes.row_times.clone()?));
    let all: Vec<(RollupId, Span)> =
        CHANGES.with_borrow(|all| all.iter().filter_map(written).collect());
    let with_times = |(id, hull): (RollupId, Span)| {
        fence::for_writer(id).filter(|&fence| hull.start < fence)?;
        expiry::progress(id).filter(|it| it.has_history)?;
        let noted = |txn_changes: &mut TxnChanges| {
            txn_changes
                .changed
                .union(&txn_changes.buffered_rows.source_times())
                .union(&since(&txn_changes.logged, 0))
        };
        Some((Rollup::find(id)?, look(id, noted)?.within(hull)))
    };
    all.into_iter().filter_map(with_times).collect()
}

/// Logs the changes before the fence that `fence_of` gives. `NULL` is after every time, so it logs them all.
/// `None` skips a rollup that has been dropped.
fn flush(fence_of: impl Fn(RollupId) -> Option<Tick>) {
    let mut all = CHANGES.take();
    for (id, txn_changes) in all.drain(..) {
        let Some(fence) = fence_of(id) else { continue };
        if txn_changes.are_only_rows_from(fence) {
            wakeup::report_pending_rows(1 + txn_changes.rows);
            txn_changes.buffered_rows.recycle();
            continue;
        }
        let mut changed =
            txn_changes.changed.union(&txn_changes.invalidate_at_commit).within(FIRST..fence);
        if txn_changes.advanced.hull().is_some_and(|hull| fence::position(id) < hull.end) {
            changed = changed.union(&txn_changes.advanced);
        }
        if !changed.is_empty() || txn_changes.buffered_rows.has_any_below(fence) {
            let Some(rollup) = Rollup::find(id) else { continue };
            let invalid = rollup.definition.grid.cover_all(&changed).within(FIRST..fence);
            log::invalidate(
                id,
                &invalid.union(&txn_changes.buffered_rows.store(&rollup, fence, &invalid)),
            );
        }

        // Log DDL past the fence too: an old snapshot can see a watermark that has since been lowered.
        log::log_ddl(
            id,
            DdlKind::Changed,
            &since(&txn_changes.changed_by_ddl, 0).union(&txn_changes.added.within(FIRST..fence)),
        );
        if txn_changes.rows > 0 || !changed.is_empty() || txn_changes.advanced.is_empty() {
            wakeup::report_pending_rows(
                1 + txn_changes.rows + changed.len() as u64 * ROWS_PER_RANGE,
            );
        }
    }
    CHANGES.with_borrow_mut(|new| {
        all.append(new);
        *new = all;
    });
    IS_COMMITTING.set(true);
}

pub fn on_transaction(event: Event) {
    match event {
        Event::BeforeCommit if CHANGES.with_borrow(Vec::is_empty) => IS_COMMITTING.set(true),
        Event::BeforeCommit => flush(fence::pass()),
        // Log everything: the fence may rise before COMMIT PREPARED, and holding the gate would stall refreshes.
        Event::BeforePrepare => flush(|id| id.find(Part::Fence).map(|_| NULL)),
        Event::Ended { .. } => {
            CHANGES.with_borrow_mut(Vec::clear);
            // A fence that a script has lowered meanwhile looks sound only until the new watermark is seen.
            if HAS_ADVANCED.take() {
                fence::announce();
            }
            Expiring::end();
            IS_COMMITTING.set(false);
        }
        Event::RolledBackTo { subtransaction } => CHANGES.with_borrow_mut(|all| {
            for (_, txn_changes) in all {
                txn_changes.buffered_rows.roll_back_to(subtransaction);
                txn_changes.changed_by_ddl.retain(|ddl| ddl.subtransaction < subtransaction);
                for undone in txn_changes
                    .logged
                    .extract_if(.., |logged| logged.subtransaction >= subtransaction)
                {
                    txn_changes.changed = txn_changes.changed.union(&undone.ranges);
                }
            }
        }),
    }
}
