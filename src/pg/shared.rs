//! The shared memory of the limits: a slot for each process, and the log.

use pgrx::{pg_guard, pg_sys};
use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use strata_limits::ledger::{Gauge, Slot};

// SAFETY, for this file: the area is mapped for the life of the process. Zeros are valid for all its
// fields, slots are atomic, and the log is touched only under the lock.

const NAME: &CStr = c"pg_strata limits";
pub const LOG_LENGTH: usize = 1_024;

/// Text in the encoding of some database, cut to fit.
#[derive(Clone, Copy)]
pub struct Clipped<const SIZE: usize> {
    length: usize,
    bytes: [u8; SIZE],
}

impl<const SIZE: usize> Clipped<SIZE> {
    /// `text` is in this database's encoding.
    pub fn of(text: &[u8]) -> Self {
        let length = unsafe {
            pg_sys::pg_mbcliplen(text.as_ptr().cast(), text.len() as c_int, SIZE as c_int)
        } as usize;
        let mut bytes = [0; SIZE];
        bytes[..length].copy_from_slice(&text[..length]);
        Self { length, bytes }
    }

    /// Another encoding may have characters that this one lacks, so only its ASCII is kept.
    pub fn read(&self, encoding: i32) -> String {
        let bytes = &self.bytes[..self.length];
        if encoding == super::text::database_encoding() {
            return super::text::decode(bytes);
        }
        bytes.iter().map(|&byte| if byte.is_ascii() { byte as char } else { '?' }).collect()
    }
}

#[derive(Clone, Copy)]
pub struct Logged {
    pub started_at: i64,
    pub duration: i64,
    pub role: u32,
    pub database: u32,
    pub encoding: i32,
    pub peak_bytes: u64,
    pub spilled_bytes: u64,
    pub rows_read: u64,
    pub query: Clipped<2_048>,
    pub largest_node: Clipped<128>,
    pub error: Clipped<256>,
}

#[repr(C)]
struct Area {
    /// The sessions whose last statement had a ceiling for its role or the server.
    sharing_sessions: Gauge,
    lock: *mut pg_sys::LWLock,
    logged: usize,
    log: [Logged; LOG_LENGTH],
    slots: [Slot; 0],
}

static AREA: AtomicPtr<Area> = AtomicPtr::new(null_mut());

thread_local! {
    static PREVIOUS_REQUEST: Cell<pg_sys::shmem_request_hook_type> = const { Cell::new(None) };
    static PREVIOUS_STARTUP: Cell<pg_sys::shmem_startup_hook_type> = const { Cell::new(None) };
}

/// In the postmaster.
pub fn preload() {
    unsafe {
        PREVIOUS_REQUEST.set(pg_sys::shmem_request_hook);
        PREVIOUS_STARTUP.set(pg_sys::shmem_startup_hook);
        pg_sys::shmem_request_hook = Some(request);
        pg_sys::shmem_startup_hook = Some(attach);
    }
}

fn size() -> usize {
    size_of::<Area>() + size_of::<Slot>() * unsafe { pg_sys::MaxBackends } as usize
}

#[pg_guard]
unsafe extern "C-unwind" fn request() {
    unsafe {
        PREVIOUS_REQUEST.get().inspect(|previous| previous());
        pg_sys::RequestAddinShmemSpace(size());
        pg_sys::RequestNamedLWLockTranche(NAME.as_ptr(), 1);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn attach() {
    unsafe {
        PREVIOUS_STARTUP.get().inspect(|previous| previous());
        let mut is_found = false;
        let area = pg_sys::ShmemInitStruct(NAME.as_ptr(), size(), &mut is_found).cast::<Area>();
        if !is_found {
            area.cast::<u8>().write_bytes(0, size());
            (*area).lock = &raw mut (*pg_sys::GetNamedLWLockTranche(NAME.as_ptr())).lock;
        }
        AREA.store(area, Relaxed);
    }
}

/// The rest of this file is only for a library that is preloaded.
fn area() -> *mut Area {
    std::ptr::NonNull::new(AREA.load(Relaxed)).expect("the library is preloaded").as_ptr()
}

pub fn slots() -> &'static [Slot] {
    unsafe {
        std::slice::from_raw_parts(
            (&raw const (*area()).slots).cast(),
            pg_sys::MaxBackends as usize,
        )
    }
}

pub fn sharing_sessions() -> &'static Gauge {
    unsafe { &(*area()).sharing_sessions }
}

pub fn own_index() -> usize {
    unsafe { pg_sys::MyProc.offset_from((*pg_sys::ProcGlobal).allProcs) as usize }
}

/// For a parallel worker.
pub fn leader_index() -> Option<usize> {
    unsafe {
        (pg_sys::ParallelWorkerNumber >= 0).then(|| {
            (*pg_sys::MyProc).lockGroupLeader.offset_from((*pg_sys::ProcGlobal).allProcs) as usize
        })
    }
}

pub fn own_pid() -> i32 {
    unsafe { pg_sys::MyProcPid }
}

/// `leave` runs after the last transaction has ended, while the slot is still this process's.
pub fn at_exit(leave: fn()) {
    #[pg_guard]
    unsafe extern "C-unwind" fn call(_code: c_int, leave: pg_sys::Datum) {
        unsafe { std::mem::transmute::<*mut (), fn()>(leave.cast_mut_ptr())() }
    }
    unsafe { pg_sys::on_shmem_exit(Some(call), (leave as *mut ()).into()) }
}

/// Over the oldest, once the log is full.
pub fn append(entry: &Logged) {
    let area = area();
    unsafe {
        pg_sys::LWLockAcquire((*area).lock, pg_sys::LWLockMode::LW_EXCLUSIVE);
        (*area).log[(*area).logged % LOG_LENGTH] = *entry;
        (*area).logged += 1;
        pg_sys::LWLockRelease((*area).lock);
    }
}

/// Oldest first. Each entry is copied by itself, so that a reader holds little memory and no lock.
pub fn log() -> impl Iterator<Item = Logged> {
    fn locked<R>(read: impl FnOnce(*const Area) -> R) -> R {
        let area = area();
        unsafe { pg_sys::LWLockAcquire((*area).lock, pg_sys::LWLockMode::LW_SHARED) };
        let result = read(area);
        unsafe { pg_sys::LWLockRelease((*area).lock) };
        result
    }
    let end = locked(|area| unsafe { (*area).logged });
    (end.saturating_sub(LOG_LENGTH)..end).filter_map(|number| {
        locked(|area| unsafe {
            ((*area).logged <= number + LOG_LENGTH).then(|| (*area).log[number % LOG_LENGTH])
        })
    })
}
