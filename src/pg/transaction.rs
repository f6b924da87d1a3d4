//! Transactions, subtransactions and their callbacks.

use pgrx::pg_sys::panic::CaughtError;
use pgrx::{PgSqlErrorCode, PgTryBuilder, pg_guard, pg_sys};
use std::cell::Cell;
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
    with_wording(applies, work, |message| (message.to_owned(), hint.to_owned()))
}

/// As `with_hint`, with the message and the hint that `reword` makes of the message.
pub fn with_wording<R>(
    applies: fn(&Failure) -> bool,
    work: impl FnOnce() -> R,
    reword: impl Fn(&str) -> (String, String),
) -> R {
    let explain = |error| {
        let failure = Failure(Box::new(error));
        if applies(&failure) {
            let (message, hint) = reword(failure.message());
            super::error::raise(failure.code(), message, hint)
        } else {
            failure.raise()
        }
    };
    let explain = AssertUnwindSafe(explain);
    PgTryBuilder::new(AssertUnwindSafe(work)).catch_others(move |error| (*explain)(error)).execute()
}

/// `None` if `parse` fails as a parser does on bad bytes. There is no rollback, so it must hold
/// nothing but memory.
pub(super) fn unless_malformed<R>(parse: impl FnOnce() -> R) -> Option<R> {
    use PgSqlErrorCode::*;
    let swallow = |error| {
        let failure = Failure(Box::new(error));
        let faults = [
            ERRCODE_DATA_EXCEPTION,
            ERRCODE_PROTOCOL_VIOLATION,
            ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            ERRCODE_INTERNAL_ERROR,
        ];
        let code = failure.code();
        if faults.map(class).contains(&class(code)) || code == ERRCODE_DATATYPE_MISMATCH {
            None
        } else {
            failure.raise()
        }
    };
    PgTryBuilder::new(AssertUnwindSafe(|| Some(parse()))).catch_others(swallow).execute()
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
        class(self.code()) == class(PgSqlErrorCode::ERRCODE_DATA_EXCEPTION)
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
            code => !others.map(class).contains(&class(code)),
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
    let outcome = PgTryBuilder::new(AssertUnwindSafe(|| Ok(work())))
        .catch_others(|error| Err(Failure(Box::new(error))))
        .execute();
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

thread_local! {
    static LISTENER: Cell<fn(Event)> = const { Cell::new(|_| ()) };
}

pub fn listen(listener: fn(Event)) {
    LISTENER.set(listener);
    unsafe {
        pg_sys::RegisterXactCallback(Some(on_transaction), std::ptr::null_mut());
        pg_sys::RegisterSubXactCallback(Some(on_subtransaction), std::ptr::null_mut());
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn on_transaction(event: pg_sys::XactEvent::Type, _argument: *mut c_void) {
    use pg_sys::XactEvent::*;
    LISTENER.get()(match event {
        XACT_EVENT_PRE_COMMIT => Event::BeforeCommit,
        XACT_EVENT_PRE_PREPARE => Event::BeforePrepare,
        XACT_EVENT_COMMIT => Event::Ended { committed: true },
        XACT_EVENT_ABORT | XACT_EVENT_PREPARE => Event::Ended { committed: false },
        _ => return,
    });
}

#[pg_guard]
unsafe extern "C-unwind" fn on_subtransaction(
    event: pg_sys::SubXactEvent::Type,
    subtransaction: pg_sys::SubTransactionId,
    _parent: pg_sys::SubTransactionId,
    _argument: *mut c_void,
) {
    if event == pg_sys::SubXactEvent::SUBXACT_EVENT_ABORT_SUB {
        LISTENER.get()(Event::RolledBackTo { subtransaction });
    }
}
