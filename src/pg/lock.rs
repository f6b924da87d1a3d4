//! Heavyweight locks. They are held until the transaction ends, unless they say otherwise.

use super::background::this_database;
use super::{list, role, sys, text, transaction};
use pgrx::pg_sys::{self, LOCKMODE, LOCKTAG, LockTagType, Oid};

// SAFETY, for this file: the lock manager takes any tag, and copies it.

#[derive(Clone, Copy)]
pub enum Mode {
    AccessShare = pg_sys::AccessShareLock as isize,
    RowExclusive = pg_sys::RowExclusiveLock as isize,
    ShareUpdateExclusive = pg_sys::ShareUpdateExclusiveLock as isize,
    Share = pg_sys::ShareLock as isize,
    ShareRowExclusive = pg_sys::ShareRowExclusiveLock as isize,
    AccessExclusive = pg_sys::AccessExclusiveLock as isize,
}

#[derive(Clone, Copy)]
pub struct Lock(LOCKTAG);

fn tag(kind: LockTagType::Type, method: u32, fields: [u32; 3], last_field: u16) -> Lock {
    Lock(LOCKTAG {
        locktag_field1: fields[0],
        locktag_field2: fields[1],
        locktag_field3: fields[2],
        locktag_field4: last_field,
        locktag_type: kind as u8,
        locktag_lockmethodid: method as u8,
    })
}

impl Lock {
    /// An advisory lock in a key space that SQL's advisory functions cannot name.
    pub fn private(purpose: u32, key: u32) -> Self {
        const SPACE: u16 = u16::from_be_bytes(*b"st");
        tag(
            LockTagType::LOCKTAG_ADVISORY,
            pg_sys::USER_LOCKMETHOD,
            [this_database().to_u32(), purpose, key],
            SPACE,
        )
    }

    /// A lock on a relation that cannot exist. Unlike an advisory lock, its shared mode stays out of the shared lock table.
    pub fn fast() -> Self {
        Self::relation(Oid::from(1))
    }

    pub fn database(database: Oid) -> Self {
        let fields = [0, pg_sys::DatabaseRelationId.to_u32(), database.to_u32()];
        tag(LockTagType::LOCKTAG_OBJECT, pg_sys::DEFAULT_LOCKMETHOD, fields, 0)
    }

    fn relation(relation: Oid) -> Self {
        tag(
            LockTagType::LOCKTAG_RELATION,
            pg_sys::DEFAULT_LOCKMETHOD,
            [this_database().to_u32(), relation.to_u32(), 0],
            0,
        )
    }

    fn request(self, mode: Mode, give_up: bool) -> bool {
        let outcome = unsafe { pg_sys::LockAcquire(&self.0, mode as LOCKMODE, false, give_up) };
        unsafe { pg_sys::AcceptInvalidationMessages() };
        outcome != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
    }

    pub fn acquire(self, mode: Mode) {
        self.request(mode, false);
    }

    /// In shared mode, until the session ends.
    pub fn hold_for_session(self) {
        unsafe { pg_sys::LockAcquire(&self.0, Mode::AccessShare as LOCKMODE, true, false) };
    }

    /// Undoes every `hold_for_session`, of which DISCARD ALL may have left none.
    pub fn release_for_session(self) {
        let mode = Mode::AccessShare as LOCKMODE;
        let is_held = || unsafe {
            use pg_sys::LockAcquireResult::{LOCKACQUIRE_NOT_AVAIL, LOCKACQUIRE_OK};
            let outcome = pg_sys::LockAcquire(&self.0, mode, true, true);
            outcome != LOCKACQUIRE_NOT_AVAIL
                && pg_sys::LockRelease(&self.0, mode, true)
                && outcome != LOCKACQUIRE_OK
        };
        while is_held() && unsafe { pg_sys::LockRelease(&self.0, mode, true) } {}
    }

    pub fn try_acquire(self, mode: Mode) -> bool {
        self.request(mode, true)
    }

    /// Waits for the transactions that now hold the lock against `mode`, and blocks nobody.
    pub fn outwait(self, mode: Mode) {
        unsafe {
            pg_sys::WaitForLockers(self.0, mode as LOCKMODE, false);
            pg_sys::AcceptInvalidationMessages();
        }
    }
}

pub fn relation(relation: Oid, mode: Mode) {
    unsafe { pg_sys::LockRelationOid(relation, mode as LOCKMODE) }
}

/// Locks a relation, unless that would have to wait.
pub fn try_relation(relation: Oid, mode: Mode) -> bool {
    unsafe { pg_sys::ConditionalLockRelationOid(relation, mode as LOCKMODE) }
}

/// Locks a table and its partitions.
pub fn tree(table: Oid, mode: Mode) {
    relation(table, mode);
    descendants(table, mode as LOCKMODE);
}

fn descendants(table: Oid, mode: LOCKMODE) -> Vec<Oid> {
    unsafe { list::oids(sys::find_all_inheritors(table, mode, std::ptr::null_mut())) }
}

/// Locks tables and their partitions, without making others queue behind a long transaction.
///
/// A waiting request blocks every later one. So this first waits outside the queue, then queues
/// for a moment, and starts over with more patience if that was not enough.
pub fn trees_without_queueing(tables: &[Oid], mode: Mode) {
    without_queueing(&[], tables, mode);
}

/// As `trees_without_queueing`, after some relations without their partitions.
pub fn without_queueing(alone: &[Oid], trees: &[Oid], mode: Mode) {
    let mut patience_ms: u32 = 100;
    loop {
        let below = trees.iter().flat_map(|&table| descendants(table, pg_sys::NoLock as LOCKMODE));
        for table in alone.iter().copied().chain(below) {
            Lock::relation(table).outwait(mode);
        }
        let timeout = patience_ms.to_string();
        let lock_all = || {
            alone.iter().for_each(|&table| relation(table, mode));
            trees.iter().for_each(|&table| tree(table, mode));
        };
        match transaction::attempt(|| role::with_settings(&[("lock_timeout", &timeout)], lock_all))
        {
            Ok(()) => return,
            Err(failure) if failure.is_lock_timeout() => {
                patience_ms = (patience_ms * 2).min(60_000)
            }
            Err(failure) => failure.raise(),
        }
    }
}

/// As configured, which is what other sessions go by.
fn half_deadlock_timeout_ms() -> u32 {
    let setting =
        unsafe { text::read(pg_sys::GetConfigOptionResetString(c"deadlock_timeout".as_ptr())) };
    setting.and_then(|ms| ms.parse::<u32>().ok()).expect("it is an integer setting") / 2 + 1
}

/// Runs a superuser's work so that it, and no other session, fails if they come to wait for each other.
///
/// A session looks for a deadlock once, when it has waited for `deadlock_timeout`. If it was the second
/// to wait, `work` has timed out by then. If it was the first, `work` looks at once.
pub fn as_deadlock_victim<R>(work: impl FnOnce() -> R) -> R {
    let patience = half_deadlock_timeout_ms().to_string();
    role::with_settings(
        &[("lock_timeout", &patience), ("deadlock_timeout", "5ms"), ("log_lock_waits", "off")],
        work,
    )
}

/// Runs work that holds some locks while it waits for others. If it waits for long, it is undone and
/// tried again once the writers of `tables` have finished, so that none of them dies in a deadlock with it.
pub fn retry_on_lock_timeout<R>(tables: &[Oid], mut work: impl FnMut() -> R) -> R {
    let mut patience_ms = half_deadlock_timeout_ms();
    for failures in 1.. {
        match transaction::attempt(|| {
            role::with_settings(&[("lock_timeout", &patience_ms.to_string())], &mut work)
        }) {
            Ok(result) => return result,
            Err(failure) if failure.is_lock_timeout() => {}
            Err(failure) => failure.raise(),
        }
        for table in tables.iter().flat_map(|&table| descendants(table, pg_sys::NoLock as LOCKMODE))
        {
            Lock::relation(table).outwait(Mode::ShareRowExclusive);
        }
        // Long transactions may overlap for ever.
        if failures > 3 {
            patience_ms = patience_ms.saturating_mul(2);
        }
    }
    unreachable!("it ends by returning")
}
