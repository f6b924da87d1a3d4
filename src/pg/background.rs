//! Background processes, and a mailbox between them.

use super::{compat, text};
use pgrx::bgworkers::{BackgroundWorkerBuilder, BgWorkerStartTime};
use pgrx::pg_sys::{self, Oid};
use pgrx::{PGRXSharedMemory, PgLwLock, pg_guard, pg_shmem_init};
use std::cell::Cell;
use std::ffi::c_int;
use std::time::Duration;

// SAFETY, for this file: these are the calls that a background worker is meant to make, from its
// one thread, and `preload` runs only in the postmaster.

/// Exports `$body: fn(Oid, i32)`, which gets what `Child::start` was given, under the symbol `$name`, as the main function of a process.
macro_rules! process_main {
    ($name:ident, $body:expr) => {
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = stringify!($name))]
            extern "C-unwind" fn entry(argument: pgrx::pg_sys::Datum) {
                $crate::pg::background::start(argument, $body)
            }
        };
    };
}
pub(crate) use process_main;

pub fn start(argument: pg_sys::Datum, body: fn(Oid, i32)) {
    unsafe extern "C-unwind" {
        fn die(signal: c_int);
        fn SignalHandlerForConfigReload(signal: c_int);
    }
    unsafe {
        pg_sys::panic::pgrx_extern_c_guard(|| {
            compat::set_signal_handler(pg_sys::SIGTERM, die);
            compat::set_signal_handler(pg_sys::SIGHUP, SignalHandlerForConfigReload);
            pg_sys::BackgroundWorkerUnblockSignals();
            body((argument.value() as u32).into(), (argument.value() >> 32) as i32);
        })
    }
}

/// Connects as the bootstrap superuser. With no database, only shared catalogs can be read.
pub fn connect(database: Option<Oid>) {
    IS_OURS.set(true);
    unsafe {
        pg_sys::BackgroundWorkerInitializeConnectionByOid(
            database.unwrap_or(Oid::INVALID),
            Oid::INVALID,
            0,
        )
    }
}

pub fn is_background() -> bool {
    // SAFETY: it is set when the process starts.
    unsafe { !pg_sys::MyBgworkerEntry.is_null() }
}

thread_local! {
    static IS_OURS: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Whether this is our launcher or one of its workers.
pub fn is_our_worker() -> bool {
    IS_OURS.get()
}

pub fn this_database() -> Oid {
    unsafe { pg_sys::MyDatabaseId }
}

/// Exits if asked to, and takes up a changed configuration.
pub fn handle_signals() {
    super::transaction::check_for_cancel();
    unsafe {
        if std::ptr::read_volatile(&raw const pg_sys::ConfigReloadPending) != 0 {
            pg_sys::ConfigReloadPending = 0;
            pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
        }
    }
}

/// Sleeps until the time is up, a signal comes, or a process that this one started ends.
pub fn nap(time: Duration) {
    let events = (pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH) as c_int;
    unsafe {
        pg_sys::WaitLatch(
            pg_sys::MyLatch,
            events,
            time.as_millis() as _,
            pg_sys::PG_WAIT_EXTENSION,
        );
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
}

/// What `pg_stat_activity` shows as the query.
pub fn report_activity(activity: &str) {
    unsafe {
        pg_sys::pgstat_report_activity(
            pg_sys::BackendState::STATE_RUNNING,
            text::c_string(activity),
        )
    }
}

/// The databases that accept connections.
pub fn databases() -> Vec<Oid> {
    const BEING_DROPPED: i32 = -2;
    let mut found = Vec::new();
    unsafe {
        let catalog =
            pg_sys::table_open(pg_sys::DatabaseRelationId, pg_sys::AccessShareLock as c_int);
        let scan = pg_sys::table_beginscan_catalog(catalog, 0, std::ptr::null_mut());
        while let Some(tuple) =
            pg_sys::heap_getnext(scan, pg_sys::ScanDirection::ForwardScanDirection).as_mut()
        {
            let database = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_database>(tuple);
            if database.datallowconn && database.datconnlimit != BEING_DROPPED {
                found.push(database.oid);
            }
        }
        pg_sys::heap_endscan(scan);
        pg_sys::table_close(catalog, pg_sys::AccessShareLock as c_int);
    }
    found
}

fn builder(name: &str, function: &str) -> BackgroundWorkerBuilder {
    BackgroundWorkerBuilder::new(name)
        .set_library("pg_strata")
        .set_function(function)
        .enable_spi_access()
        .set_start_time(BgWorkerStartTime::RecoveryFinished)
}

/// A process that this one started.
pub struct Child(*mut pg_sys::BackgroundWorkerHandle);

impl Child {
    /// `None` when no worker slot is free. It must be called outside a transaction.
    pub fn start(name: &str, function: &str, database: Oid, more: i32) -> Option<Self> {
        let argument = i64::from(more) << 32 | i64::from(database.to_u32());
        let builder = builder(name, function)
            .set_argument(Some(argument.into()))
            .set_notify_pid(unsafe { pg_sys::MyProcPid });
        let (mut worker, mut handle): (pg_sys::BackgroundWorker, _) =
            ((&builder).into(), std::ptr::null_mut());
        unsafe { pg_sys::RegisterDynamicBackgroundWorker(&mut worker, &mut handle) }
            .then(|| Self(handle))
    }

    pub fn has_ended(&self) -> bool {
        unsafe {
            pg_sys::GetBackgroundWorkerPid(self.0, &mut 0) == pg_sys::BgwHandleStatus::BGWH_STOPPED
        }
    }

    pub fn terminate(&self) {
        unsafe { pg_sys::TerminateBackgroundWorker(self.0) }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            unsafe { pg_sys::pfree(self.0.cast()) }
        }
    }
}

const MAILBOX_SIZE: usize = 256;

struct Mailbox {
    /// May pass the size, when letters were lost.
    posted: usize,
    wakeups: [(Oid, i64); MAILBOX_SIZE],
}

// SAFETY: it holds no pointers.
unsafe impl PGRXSharedMemory for Mailbox {}

static MAILBOX: PgLwLock<Mailbox> = unsafe { PgLwLock::new(c"pg_strata mailbox") };

thread_local! {
    static IS_PRELOADED: Cell<bool> = const { Cell::new(false) };
}

pub fn is_preloaded() -> bool {
    IS_PRELOADED.get()
}

/// If the postmaster is loading the library, reserves the mailbox and registers a lasting process.
pub fn preload(name: &str, function: &str) {
    if unsafe { pg_sys::process_shared_preload_libraries_in_progress } {
        pg_shmem_init!(MAILBOX = Mailbox { posted: 0, wakeups: [(Oid::INVALID, 0); MAILBOX_SIZE] });
        builder(name, function).set_restart_time(Some(Duration::from_secs(1))).load();
        IS_PRELOADED.set(true);
    }
}

/// Leaves a time for the current database in the mailbox, if there is a mailbox.
pub fn post(time: i64) {
    if is_preloaded() {
        let mut mailbox = MAILBOX.exclusive();
        let slot = mailbox.posted;
        mailbox.posted += 1;
        if let Some(wakeup) = mailbox.wakeups.get_mut(slot) {
            *wakeup = (this_database(), time);
        }
    }
}

/// Empties the mailbox. `None` means that it overflowed.
pub fn collect() -> Option<Vec<(Oid, i64)>> {
    let mut mailbox = MAILBOX.exclusive();
    let posted = std::mem::take(&mut mailbox.posted);
    mailbox.wakeups.get(..posted).map(<[_]>::to_vec)
}
