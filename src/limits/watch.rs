//! Following a statement through its phases: planning, executor start, and each executor run.

use super::log::{self, Tally};
use super::{blame, meter, settings};
use crate::pg::memory::Context;
use crate::pg::plan::{self, Running};
use crate::pg::statement::{self, Caps, Phase, Rewording, Source, Watcher};
use crate::pg::transaction::{self, Event, Failure};
use crate::pg::{background, role, scans, shared, text, usage};
use std::cell::{Cell, RefCell};
use strata_limits::advice::Holder;
use strata_limits::budget;
use strata_limits::verdict::Ceilings;

/// A query that is open but not running, such as a cursor between two fetches.
struct Parked {
    context: Context,
    tally: Tally,
    bytes: u64,
}

thread_local! {
    static CURRENT: RefCell<Tally> = RefCell::default();
    static PARKED: RefCell<Vec<Parked>> = RefCell::default();
    /// What planning used, for the query that the same command starts next.
    static PLANNED: Cell<Option<(i64, Tally)>> = const { Cell::new(None) };
    static IN_HELD_CURSORS: Cell<u64> = const { Cell::new(0) };
    static SPILLED_BEFORE: Cell<u64> = const { Cell::new(0) };
    /// The statement's bytes at the last search for its largest node.
    static BLAMED_AT: Cell<u64> = const { Cell::new(0) };
}

/// Removes a parked query when its memory context is reset, however the query ends.
struct Unpark(Context);

impl Drop for Unpark {
    fn drop(&mut self) {
        unpark(self.0);
    }
}

fn with_parked<R>(change: impl FnOnce(&mut Vec<Parked>) -> R) -> R {
    PARKED.with_borrow_mut(|parked| {
        let result = change(parked);
        meter::own_slot()
            .parked_bytes
            .set(parked.iter().map(|query| query.bytes).sum::<u64>() + IN_HELD_CURSORS.get());
        result
    })
}

fn unpark(context: Context) -> Option<Parked> {
    with_parked(|parked| {
        Some(parked.swap_remove(parked.iter().rposition(|query| query.context == context)?))
    })
}

fn is_worker() -> bool {
    shared::leader_index().is_some()
}

fn open(tally: Tally, own_bytes: u64) {
    if !is_worker() {
        let statement = meter::statement();
        statement.started_at.set(tally.started_at as u64);
        statement.peak_bytes.set(tally.peak_bytes);
        statement.rows_read.set(tally.rows_read);
        statement.has_hit_limit.set(0);
        statement.take_largest();
        meter::set_ceilings(settings::ceilings());
    }
    CURRENT.set(tally);
    SPILLED_BEFORE.set(usage::spilled_bytes());
    BLAMED_AT.set(0);
    meter::start(own_bytes);
    meter::set_sharing(!is_worker() && meter::statement().ceilings().is_any_shared());
    scans::call_after(0);
}

/// Stops measuring and returns the tally, or `None` in a parallel worker, whose leader keeps it.
fn shut(error: Option<&[u8]>) -> Option<Tally> {
    meter::stop();
    let (statement, mut tally) = (meter::statement(), CURRENT.take());
    tally.rows_read = statement.rows_read.add(scans::take_rows());
    tally.peak_bytes = statement.peak_bytes.get();
    tally.spilled_bytes += usage::spilled_bytes() - SPILLED_BEFORE.get();
    tally.has_hit_limit |= statement.has_hit_limit.is_set();
    tally.error = error.map(Box::from).or(tally.error);
    (!is_worker()).then_some(tally)
}

fn note_largest(holder: Holder) {
    CURRENT.with_borrow_mut(|tally| {
        if tally.largest.as_ref().is_none_or(|known| known.bytes <= holder.bytes) {
            tally.largest = Some(holder.into());
        }
    });
}

/// Notes the largest node as the statement grows, since its memory may be freed before the statement ends.
fn note_largest_if_logged() {
    let (statement, held) = (meter::statement(), meter::held_bytes());
    if held > BLAMED_AT.get() + BLAMED_AT.get() / 8
        && statement.ceilings().logs(statement.peak_bytes.get())
    {
        BLAMED_AT.set(held);
        note_largest(blame::largest());
    }
}

/// Does the work that a signal handler cannot. Called every so many rows, and after each timer signal.
pub fn between_rows() {
    if !meter::is_on() {
        return scans::call_after(u64::MAX);
    }
    meter::count_rows(false);
    meter::measure_if_due();
    meter::keep_alarm();
    if transaction::is_parallel() {
        let bytes = statement::running().iter().map(|query| query.shared_bytes()).max();
        meter::own_slot().shared_bytes.set(bytes.unwrap_or(0));
    }
    transaction::check_for_cancel();
    note_largest_if_logged();
}

/// Counts the memory of WITH HOLD cursors, which keep their rows after their transaction ends.
pub fn on_transaction(event: Event) {
    if let Event::Ended { .. } = event
        && meter::has_joined()
    {
        let bytes = usage::held_cursor_bytes();
        if IN_HELD_CURSORS.replace(bytes) != bytes {
            with_parked(|_| ());
        }
    }
}

pub struct Watch;

impl Watcher for Watch {
    fn is_watching() -> bool {
        meter::is_on()
    }

    fn is_wanted() -> bool {
        meter::is_on()
            || match shared::leader_index() {
                Some(leader) => shared::slots()[leader].is_running.is_set(),
                None => {
                    !background::is_our_worker()
                        && (settings::ceilings().is_any_set()
                            || shared::sharing_sessions().is_set())
                }
            }
    }

    fn begin(phase: Phase) {
        let (known, own_bytes) = match phase {
            Phase::Start(_) => {
                let planned =
                    PLANNED.take().filter(|&(command, _)| command == statement::started_at());
                (planned.map(|(_, tally)| tally), 0)
            }
            Phase::Run(query) => query.context().map_or((None, 0), |context| {
                let parked = unpark(context);
                if parked.is_none() {
                    context.drop_at_reset(Unpark(context));
                }
                (parked.map(|parked| parked.tally), context.bytes())
            }),
            Phase::Plan { .. } | Phase::Utility { .. } => (None, 0),
        };
        open(known.unwrap_or_else(Tally::starting_now), own_bytes);
    }

    fn end(phase: Phase, source: Source, error: Option<&[u8]>) {
        let bytes = meter::own_slot().private_bytes.get();
        let Some(tally) = shut(error) else { return };
        match phase {
            Phase::Plan { .. } if error.is_none() => {
                PLANNED.set(Some((statement::started_at(), tally)))
            }
            Phase::Start(query) | Phase::Run(query) if error.is_none() => {
                let Some(context) = query.context() else { return };
                if let Phase::Start(_) = phase {
                    context.drop_at_reset(Unpark(context));
                }
                with_parked(|parked| {
                    parked.push(Parked { context, tally, bytes: bytes.min(context.bytes()) })
                });
            }
            _ => log::add(&tally, source.bytes()),
        }
    }

    /// Reads the limits again for a nested statement, since a function may have changed the settings.
    fn begin_inner() {
        if !is_worker() {
            let Ceilings { refresh, before_refresh, .. } = meter::statement().ceilings();
            meter::set_ceilings(Ceilings { refresh, before_refresh, ..settings::ceilings() });
        }
    }

    fn before(phase: Phase) -> Caps {
        meter::keep_alarm();
        if let Phase::Run(query) = phase
            && query.may_be_parallel()
        {
            meter::expect_workers();
        }
        // A parallel worker inherits its leader's `work_mem`, which is already capped.
        let room =
            || meter::statement().ceilings().room(meter::held_bytes()).filter(|_| !is_worker());
        let demand = match phase {
            Phase::Plan { may_hash } => f64::from(may_hash) * 2.0 * plan::hash_mem_multiplier(),
            Phase::Start(query) | Phase::Run(query) => query.demand(),
            Phase::Utility { is_maintenance: true, .. } => {
                return Caps { maintenance_work_mem: room().map(|room| room / 2), work_mem: None };
            }
            // COPY uses `work_mem` for transition tables.
            Phase::Utility { is_copy, .. } => is_copy.into(),
        };
        Caps {
            work_mem: (demand > 0.0)
                .then(room)
                .flatten()
                .map(|room| budget::work_mem(room, demand)),
            maintenance_work_mem: None,
        }
    }

    fn after(phase: Phase) {
        match phase {
            Phase::Start(query) => query.count_rows(),
            Phase::Run(query) => {
                meter::count_rows(query.may_be_parallel());
                meter::check();
                if meter::has_breach() {
                    transaction::check_for_cancel();
                }
                note_largest_if_logged();
                if query.may_be_parallel() {
                    meter::own_slot().shared_bytes.set(0);
                    blame::largest_of_workers(query).into_iter().for_each(note_largest);
                }
            }
            Phase::Plan { .. } => {}
            Phase::Utility { .. } => _ = meter::measure(false),
        }
    }

    fn close(query: Running, source: Source) {
        if let Some(parked) = query.context().and_then(unpark) {
            log::add(&parked.tally, source.bytes());
        }
    }

    fn reword_cancel() -> Option<Rewording> {
        meter::explain_breach(|breach, is_ignored| {
            meter::statement().has_hit_limit.set(1);
            let of_workers = statement::running()
                .first()
                .filter(|_| !is_worker())
                .and_then(|&query| blame::largest_of_workers(query));
            let largest =
                of_workers.into_iter().chain([blame::largest()]).max_by_key(|holder| holder.bytes);
            let largest = largest.expect("there is one of its own");
            let rewording = blame::explain(breach, is_ignored, largest.clone());
            note_largest(largest);
            CURRENT.with_borrow_mut(|tally| {
                tally.error = Some(text::encode(&rewording.message).into())
            });
            rewording
        })
    }

    fn on_error_of_worker() {
        if meter::is_on() && !is_worker() && meter::statement().has_hit_limit.is_set() {
            statement::running()
                .first()
                .and_then(|&query| blame::largest_of_workers(query))
                .into_iter()
                .for_each(note_largest);
        }
    }
}

/// Runs `work` in a subtransaction, which fails if it needs more than `strata.refresh_memory`. If no statement is
/// running, as in our worker, the log shows `purpose` as the query.
pub fn within_refresh_memory<R>(
    purpose: impl FnOnce() -> String,
    work: impl FnOnce() -> R,
) -> Result<R, Failure> {
    let budget = settings::refresh_memory();
    if budget == 0 {
        return transaction::attempt(work);
    }
    // Cap `work_mem` for our own row buffers, several of which are open at once.
    let work_mem =
        (budget::work_mem(budget, 8.0) >> 10).min(plan::work_mem_kilobytes()).to_string();
    let work = || role::with_settings(&[("work_mem", &work_mem)], work);
    if !background::is_preloaded() {
        return transaction::attempt(work);
    }
    let is_outermost = !meter::is_on();
    if is_outermost {
        open(Tally::starting_now(), 0);
    }
    let (outer, error_before) =
        (meter::statement().ceilings(), CURRENT.with_borrow(|tally| tally.error.clone()));
    meter::set_ceilings(Ceilings {
        refresh: budget,
        before_refresh: meter::measure(false).statement,
        ..outer
    });
    meter::keep_alarm();
    let outcome = statement::with_rewording(|| transaction::attempt(work));
    meter::set_ceilings(outer);
    meter::forget_breach();
    meter::forget_stops();
    // A batch that did not fit is retried, so it does not count as the statement's error. The caller decides that.
    meter::statement().has_hit_limit.set(error_before.is_some().into());
    CURRENT.with_borrow_mut(|tally| tally.error = error_before);
    if is_outermost {
        let failure = outcome.as_ref().err();
        let mut tally = shut(failure.map(|failure| text::encode(failure.message())).as_deref())
            .unwrap_or_default();
        tally.has_hit_limit = failure.is_some_and(Failure::is_out_of_memory);
        if tally.is_logged() {
            log::add(&tally, &text::encode(&purpose()));
        }
    }
    outcome
}
