//! Measuring the running statement. The timer's signal handler shares this state, so it is all kept in atomics.

use crate::pg::alarm::{self, Activity};
use crate::pg::{background, role, scans, shared, usage};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;
use strata_limits::MB;
use strata_limits::ledger::{self, Gauge, Slot, Statement};
use strata_limits::verdict::{self, Breach, Ceilings, Limit, SPARED_BYTES, Share, Usage};

static IS_ON: Gauge = Gauge::zero();
static HAS_JOINED: Gauge = Gauge::zero();
static IS_SHARING: Gauge = Gauge::zero();
static IS_PARALLEL: Gauge = Gauge::zero();
/// The bytes already allocated when the statement began, which do not count against it.
static BASELINE: Gauge = Gauge::zero();
static LAST_BYTES: Gauge = Gauge::zero();
static LAST_PAUSE: Gauge = Gauge::zero();
static IS_MEASURE_DUE: Gauge = Gauge::zero();
static IS_DOZING: Gauge = Gauge::zero();
/// The limit, its ceiling and the use, kept from the request for a cancel until its error is raised.
static BREACH: [Gauge; 4] = [const { Gauge::zero() }; 4];

/// The bytes that the statement held when it was last stopped. Cleared once it has freed some.
static STOPPED_AT: Gauge = Gauge::zero();
/// How often the statement has caught a limit's error and gone on past the limit.
static DEFIANCES: Gauge = Gauge::zero();

/// Below this many bytes, it is not worth asking the kernel how many have been touched.
const SMALL: u64 = 4 * MB;
const MOST_DEFIANCES: u64 = 3;

pub fn is_on() -> bool {
    IS_ON.is_set()
}

pub fn has_joined() -> bool {
    HAS_JOINED.is_set()
}

pub fn own_slot() -> &'static Slot {
    &shared::slots()[shared::own_index()]
}

fn leader() -> usize {
    shared::leader_index().unwrap_or_else(shared::own_index)
}

pub fn statement() -> &'static Statement {
    &shared::slots()[leader()].statement
}

/// Returns the statement's bytes as last measured.
pub fn held_bytes() -> u64 {
    LAST_BYTES.get()
}

/// Starts measuring. Of the memory that is already allocated, `own_bytes` belong to the statement.
pub fn start(own_bytes: u64) {
    let slot = own_slot();
    if !HAS_JOINED.is_set() {
        alarm::register(ring);
        shared::at_exit(leave);
        slot.pid.set(shared::own_pid() as u64);
        slot.database.set(background::this_database().to_u32().into());
        HAS_JOINED.set(1);
    }
    slot.role.set(role::of_session().to_u32().into());
    let account = shared::leader_index().map(|leader| shared::slots()[leader].account.get());
    slot.account.set(account.unwrap_or_else(|| role::accountable().to_u32().into()));
    slot.leader.set(leader() as u64);
    slot.private_bytes.set(own_bytes);
    slot.is_running.set(1);
    IS_PARALLEL.set(account.is_some().into());
    BASELINE.set(usage::allocated_bytes().saturating_sub(own_bytes));
    LAST_BYTES.set(own_bytes);
    scans::take_rows();
    compiler_fence(SeqCst);
    IS_ON.set(1);
}

pub fn stop() {
    IS_ON.set(0);
    compiler_fence(SeqCst);
    own_slot().stop();
    forget_breach();
    forget_stops();
}

fn leave() {
    stop();
    own_slot().parked_bytes.set(0);
    set_sharing(false);
    HAS_JOINED.set(0);
}

/// While any session has a ceiling for its role or the server, all sessions are measured.
pub fn set_sharing(is_sharing: bool) {
    match (IS_SHARING.is_set(), is_sharing) {
        (false, true) => _ = shared::sharing_sessions().add(1),
        (true, false) => shared::sharing_sessions().subtract(1),
        _ => {}
    }
    IS_SHARING.set(is_sharing.into());
}

pub fn expect_workers() {
    IS_PARALLEL.set(1);
}

pub fn set_ceilings(ceilings: Ceilings) {
    if statement().ceilings() != ceilings {
        statement().set_ceilings(ceilings);
        IS_DOZING.set(1);
    }
}

/// Sets the timer unless it is running at the right pace. It stays on between statements, to save a system call.
pub fn keep_alarm() {
    if IS_DOZING.take() != 0 || !alarm::is_set() {
        set_alarm(statement().ceilings().first_pause(LAST_BYTES.get()));
    }
}

fn set_alarm(pause: u64) {
    LAST_PAUSE.set(pause);
    alarm::set(pause);
}

/// The timer's signal handler. It walks the memory contexts only if a user has set a limit. For the budget of a refresh
/// alone, the measurement waits for the next row.
extern "C" fn ring() {
    if !is_on() {
        return;
    }
    let chosen = Ceilings { refresh: 0, before_refresh: 0, ..statement().ceilings() };
    if chosen.is_any_set() || shared::sharing_sessions().is_set() {
        take_measure();
    } else {
        IS_MEASURE_DUE.set(1);
    }
    scans::call_after(0);
}

/// Takes the measurement that the signal handler has put off. Called between rows.
pub fn measure_if_due() {
    if IS_MEASURE_DUE.take() != 0 {
        take_measure();
    }
}

fn take_measure() {
    let (ceilings, activity) = (statement().ceilings(), alarm::activity());
    let usage = measure(ceilings.is_any_shared());
    if activity != Activity::WaitingForProcess {
        judge(&ceilings, &usage);
    }
    let is_waiting = activity != Activity::Working;
    IS_DOZING.set(is_waiting.into());
    set_alarm(if is_waiting {
        verdict::pause_while_waiting(LAST_PAUSE.get())
    } else {
        ceilings.pause(&usage)
    });
}

/// Measures the statement. The role's and the server's totals are sure to be filled in only `with_others`.
pub fn measure(with_others: bool) -> Usage {
    let slot = own_slot();
    let mut bytes = usage::allocated_bytes().saturating_sub(BASELINE.get());
    if bytes > SMALL {
        // A buffer that has just doubled is half untouched, and that half costs the server nothing.
        bytes = bytes.min(usage::touched_bytes().unwrap_or(bytes));
    }
    slot.private_bytes.set(bytes);
    let usage = match with_others || IS_PARALLEL.is_set() {
        true => ledger::survey(shared::slots(), leader()),
        false => Usage { statement: bytes, processes: 1, ..Usage::default() },
    };
    statement().peak_bytes.raise_to(usage.statement);
    usage
}

/// Measures now, and cancels the statement if it must stop.
pub fn check() {
    let (ceilings, mut usage) = (statement().ceilings(), measure(false));
    if ceilings.is_any_shared() && usage.statement >= SPARED_BYTES {
        usage = ledger::survey(shared::slots(), leader());
    }
    judge(&ceilings, &usage);
}

fn judge(ceilings: &Ceilings, usage: &Usage) {
    let has_grown = usage.statement > LAST_BYTES.get();
    LAST_BYTES.set(usage.statement);
    // The memory is still held while the error is being handled, which must not raise a second error.
    let stopped_at = STOPPED_AT.get();
    if usage.statement < stopped_at - stopped_at / 16 {
        STOPPED_AT.set(0);
    } else if usage.statement <= stopped_at + stopped_at / 16 {
        return;
    }
    if let Some(breach) = ceilings.judge(usage, has_grown) {
        DEFIANCES.raise_to(if STOPPED_AT.is_set() { MOST_DEFIANCES } else { 0 });
        cancel(breach);
    }
}

/// Adds this process's new rows to the statement's count, and cancels the statement if it has read too many.
pub fn count_rows(has_had_workers: bool) {
    const ROWS_AT_ONCE: u64 = 1_024;
    let (ceilings, new) = (statement().ceilings(), scans::take_rows());
    let total = statement().rows_read.add(new);
    let left =
        if ceilings.rows == 0 { u64::MAX } else { (ceilings.rows + 1).saturating_sub(total) };
    scans::call_after(left.min(ROWS_AT_ONCE));
    if let Some(breach) =
        ceilings.judge_rows(total).filter(|_| new > 0 || has_had_workers && !DEFIANCES.is_set())
    {
        DEFIANCES.add(1);
        cancel(breach);
    }
}

fn cancel(Breach { limit, ceiling, used }: Breach) {
    if !BREACH[0].is_set() {
        let values = [limit as u64, ceiling, used.bytes, used.statements];
        BREACH.iter().zip(values).for_each(|(gauge, value)| gauge.set(value));
    }
    alarm::cancel();
}

pub fn has_breach() -> bool {
    BREACH[0].is_set()
}

/// If a breach caused the current cancel, runs `explain` on it. The second argument of `explain` says whether the
/// statement keeps catching such errors and going on.
pub fn explain_breach<R>(explain: impl FnOnce(Breach, bool) -> R) -> Option<R> {
    let [limit, ceiling, bytes, statements] = BREACH.each_ref().map(Gauge::get);
    let limit = Limit::ALL.into_iter().find(|&known| known as u64 == limit)?;
    let was_on = IS_ON.take();
    compiler_fence(SeqCst);
    forget_breach();
    let explanation = explain(
        Breach { limit, ceiling, used: Share { bytes, statements } },
        DEFIANCES.get() >= MOST_DEFIANCES,
    );
    if limit != Limit::Rows {
        STOPPED_AT.set(measure(false).statement.max(LAST_BYTES.get()));
    }
    scans::call_after(0);
    compiler_fence(SeqCst);
    IS_ON.set(was_on);
    keep_alarm();
    Some(explanation)
}

pub fn forget_stops() {
    STOPPED_AT.set(0);
    DEFIANCES.set(0);
}

pub fn forget_breach() {
    if BREACH[0].take() != 0 {
        alarm::withdraw_cancel();
    }
}
