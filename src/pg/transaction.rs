//! Transactions, subtransactions and their callbacks.

use super::compat;
use super::memory::Context;
use pgrx::pg_sys::panic::CaughtError;
use pgrx::{PgSqlErrorCode, PgTryBuilder, pg_guard, pg_sys};
use std::ffi::c_void;
use std::panic::AssertUnwindSafe;

// SAFETY, for this file: these read or change the state of the one transaction of this process.

pub fn started_at() -> i64 {
    unsafe { pg_sys::GetCurrentTransactionStartTimestamp() }
}

/// The time on the wall.
pub fn clock() -> i64 {
    super::sys::GetCurrentTimestamp()
}

/// Whether all statements share one snapshot.
pub fn is_repeatable() -> bool {
    unsafe { pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32 }
}

pub fn is_serializable() -> bool {
    unsafe { pg_sys::XactIsoLevel == pg_sys::XACT_SERIALIZABLE as i32 }
}

pub fn is_read_only() -> bool {
    unsafe { pg_sys::XactReadOnly }
}

pub fn is_parallel() -> bool {
    super::sys::IsInParallelMode()
}

/// Whether the user said BEGIN.
pub fn is_block() -> bool {
    unsafe { pg_sys::IsTransactionBlock() }
}

pub fn require_writable(command: &std::ffi::CStr) {
    unsafe { pg_sys::PreventCommandIfReadOnly(command.as_ptr()) }
}

/// Whether this is a parallel worker, and its leader's transaction has written something.
pub fn is_helping_a_writer() -> bool {
    unsafe {
        pg_sys::ParallelWorkerNumber >= 0 && u32::from(pg_sys::GetTopTransactionIdIfAny()) != 0
    }
}

#[inline]
pub fn check_for_cancel() {
    pgrx::check_for_interrupts!();
}

pub fn subtransaction() -> u32 {
    unsafe { pg_sys::GetCurrentSubTransactionId() }
}

/// The current command, which is marked as having written, so that the next one gets a higher number.
pub fn command() -> u32 {
    unsafe { pg_sys::GetCurrentCommandId(true) }
}

/// Runs `work`, and raises any of its errors that `applies` picks again with `hint`.
pub fn with_hint<R>(applies: fn(&Failure) -> bool, hint: &str, work: impl FnOnce() -> R) -> R {
    with_wording(applies, (None, None, hint), work)
}

/// As `with_hint`, with another SQLSTATE or message too. The words are ready beforehand, because nothing may
/// call PostgreSQL between an error and its rollback.
pub fn with_wording<R>(
    applies: fn(&Failure) -> bool,
    (code, message, hint): (Option<PgSqlErrorCode>, Option<&str>, &str),
    work: impl FnOnce() -> R,
) -> R {
    let explain = |error| {
        let failure = Failure(Box::new(error));
        match applies(&failure) {
            true => super::error::raise(
                code.unwrap_or(failure.code()),
                message.unwrap_or(failure.message()).into(),
                hint,
            ),
            false => failure.raise(),
        }
    };
    PgTryBuilder::new(AssertUnwindSafe(work)).catch_others(explain).execute()
}

/// `None` if `work` fails with an error that `is_expected` picks. Its values are made in the current context.
///
/// Before PostgreSQL 17 a parallel query can have no subtransaction. There the error is dropped
/// with no rollback, so `work` must hold nothing but memory.
pub(super) fn unless<R>(is_expected: fn(&Failure) -> bool, work: impl FnOnce() -> R) -> Option<R> {
    let context = Context::current();
    let outcome = match is_parallel() && !compat::HAS_PARALLEL_SUBTRANSACTIONS {
        true => context.enter(|| caught(work)),
        false => attempt(|| context.enter(work)),
    };
    outcome
        .map_err(|failure| {
            if !is_expected(&failure) {
                failure.raise()
            }
        })
        .ok()
}

fn caught<R>(work: impl FnOnce() -> R) -> Result<R, Failure> {
    PgTryBuilder::new(AssertUnwindSafe(|| Ok(work())))
        .catch_others(|error| Err(Failure(Box::new(error))))
        .execute()
}

fn class(code: PgSqlErrorCode) -> isize {
    code as isize & 0xfff
}

/// An error that was caught, after its subtransaction was rolled back.
pub struct Failure(Box<CaughtError>);

impl Failure {
    fn report(&self) -> &pg_sys::panic::ErrorReportWithLevel {
        let (CaughtError::PostgresError(report)
        | CaughtError::ErrorReport(report)
        | CaughtError::RustPanic { ereport: report, .. }) = &*self.0;
        report
    }

    pub fn message(&self) -> &str {
        self.report().message()
    }

    pub fn code(&self) -> PgSqlErrorCode {
        self.report().sql_error_code()
    }

    /// A division by zero, an overflow or the like.
    pub fn is_about_data(&self) -> bool {
        self.is_in_class(&[PgSqlErrorCode::ERRCODE_DATA_EXCEPTION])
    }

    /// Whether an expression may have failed on its input. Functions raise all kinds of codes for
    /// that, so it is any error but those of the server, the session, the schema and our own refusals.
    pub fn is_about_rows(&self) -> bool {
        use PgSqlErrorCode::*;
        let others = [
            ERRCODE_CONNECTION_EXCEPTION,
            ERRCODE_INVALID_TRANSACTION_STATE,
            ERRCODE_INVALID_SCHEMA_NAME,
            ERRCODE_T_R_SERIALIZATION_FAILURE,
            ERRCODE_SYNTAX_ERROR,
            ERRCODE_OUT_OF_MEMORY,
            ERRCODE_LOCK_NOT_AVAILABLE,
            ERRCODE_QUERY_CANCELED,
            ERRCODE_IO_ERROR,
        ];
        match self.code() {
            _ if self.is_about_data() => true,
            _ if self.is_ours() => false,
            // As from the parsers of tsquery and jsonpath.
            ERRCODE_SYNTAX_ERROR | ERRCODE_NAME_TOO_LONG => true,
            ERRCODE_DATA_CORRUPTED | ERRCODE_INDEX_CORRUPTED => false,
            _ => !self.is_in_class(&others),
        }
    }

    fn is_ours(&self) -> bool {
        self.report().file().ends_with(".rs")
    }

    /// A missing privilege, or one of our own refusals. Their messages quote no row.
    pub fn is_about_rights(&self) -> bool {
        use PgSqlErrorCode::{ERRCODE_FEATURE_NOT_SUPPORTED, ERRCODE_INSUFFICIENT_PRIVILEGE};
        self.code() == ERRCODE_INSUFFICIENT_PRIVILEGE
            || self.code() == ERRCODE_FEATURE_NOT_SUPPORTED && self.is_ours()
    }

    /// Whether it came from outside the work: a cancel, or another session's locks.
    pub fn is_interruption(&self) -> bool {
        self.is_cancel() || self.is_lock_timeout() || self.is_deadlock()
    }

    pub fn is_lock_timeout(&self) -> bool {
        self.code() == PgSqlErrorCode::ERRCODE_LOCK_NOT_AVAILABLE
    }

    pub fn is_deadlock(&self) -> bool {
        self.code() == PgSqlErrorCode::ERRCODE_T_R_DEADLOCK_DETECTED
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == PgSqlErrorCode::ERRCODE_T_R_SERIALIZATION_FAILURE
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.code() == PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY
    }

    /// Whether a parser might fail so on bad bytes.
    pub(super) fn is_malformed(&self) -> bool {
        use PgSqlErrorCode::*;
        let classes = [
            ERRCODE_DATA_EXCEPTION,
            ERRCODE_PROTOCOL_VIOLATION,
            ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            ERRCODE_INTERNAL_ERROR,
        ];
        self.is_in_class(&classes) || self.code() == ERRCODE_DATATYPE_MISMATCH
    }

    pub(super) fn is_in_class(&self, classes: &[PgSqlErrorCode]) -> bool {
        classes.iter().any(|&other| class(other) == class(self.code()))
    }

    pub fn is_cancel(&self) -> bool {
        self.code() == PgSqlErrorCode::ERRCODE_QUERY_CANCELED
    }

    pub fn raise(self) -> ! {
        self.0.rethrow()
    }
}

/// Runs `work` in a subtransaction, which an error rolls back.
pub fn attempt<R>(work: impl FnOnce() -> R) -> Result<R, Failure> {
    let (context, owner) = unsafe { (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) };
    unsafe { pg_sys::BeginInternalSubTransaction(std::ptr::null()) };
    let outcome = caught(work);
    unsafe {
        match outcome {
            Ok(_) => pg_sys::ReleaseCurrentSubTransaction(),
            Err(_) => pg_sys::RollbackAndReleaseCurrentSubTransaction(),
        }
        pg_sys::CurrentMemoryContext = context;
        pg_sys::CurrentResourceOwner = owner;
    }
    outcome
}

/// The right to commit in the middle of a statement.
pub struct Control(());

impl Control {
    /// Commits what the statement has done, lends the right to `work`, and commits again, so
    /// that the caller goes on at its own isolation level.
    ///
    /// The statement must be a procedure or a top-level command, outside a transaction block.
    pub fn take<R>(work: impl FnOnce(&Self) -> R) -> R {
        unsafe { pg_sys::SPI_connect_ext(pg_sys::SPI_OPT_NONATOMIC as i32) };
        let control = Self(());
        control.commit();
        let result = work(&control);
        unsafe {
            pg_sys::SPI_commit();
            pg_sys::SPI_finish();
        }
        result
    }

    /// Commits, and starts a transaction at READ COMMITTED.
    pub fn commit(&self) {
        unsafe {
            pg_sys::SPI_commit();
            pg_sys::XactIsoLevel = pg_sys::XACT_READ_COMMITTED as i32;
        }
    }
}

/// One transaction of a background worker, at READ COMMITTED.
pub fn run<R>(work: impl FnOnce() -> R) -> R {
    unsafe {
        pg_sys::SetCurrentStatementStartTimestamp();
        pg_sys::StartTransactionCommand();
        pg_sys::XactIsoLevel = pg_sys::XACT_READ_COMMITTED as i32;
    }
    let result = work();
    unsafe { pg_sys::CommitTransactionCommand() };
    result
}

#[derive(Clone, Copy)]
pub enum Event {
    /// The transaction can still write, and can still fail.
    BeforeCommit,
    BeforePrepare,
    /// From here on, a listener must not call PostgreSQL's catalogs, or fail.
    Ended {
        committed: bool,
    },
    RolledBackTo {
        subtransaction: u32,
    },
}

pub fn listen(listener: fn(Event)) {
    unsafe {
        pg_sys::RegisterXactCallback(Some(on_transaction), listener as *mut c_void);
        pg_sys::RegisterSubXactCallback(Some(on_subtransaction), listener as *mut c_void);
    }
}

/// # Safety
/// `listener` must be what `listen` has registered.
unsafe fn tell(listener: *mut c_void, event: Event) {
    unsafe { std::mem::transmute::<*mut c_void, fn(Event)>(listener)(event) }
}

#[pg_guard]
unsafe extern "C-unwind" fn on_transaction(event: pg_sys::XactEvent::Type, listener: *mut c_void) {
    use pg_sys::XactEvent::*;
    let event = match event {
        XACT_EVENT_PRE_COMMIT => Event::BeforeCommit,
        XACT_EVENT_PRE_PREPARE => Event::BeforePrepare,
        XACT_EVENT_COMMIT => Event::Ended { committed: true },
        XACT_EVENT_ABORT | XACT_EVENT_PREPARE => Event::Ended { committed: false },
        _ => return,
    };
    unsafe { tell(listener, event) };
}

#[pg_guard]
unsafe extern "C-unwind" fn on_subtransaction(
    event: pg_sys::SubXactEvent::Type,
    subtransaction: pg_sys::SubTransactionId,
    _parent: pg_sys::SubTransactionId,
    listener: *mut c_void,
) {
    if event == pg_sys::SubXactEvent::SUBXACT_EVENT_ABORT_SUB {
        unsafe { tell(listener, Event::RolledBackTo { subtransaction }) };
    }
}
