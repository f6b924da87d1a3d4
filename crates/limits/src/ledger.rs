//! The memory that each process uses, in one shared-memory slot for each process.
//!
//! No totals are stored. They are summed from the slots on demand, so an error leaves nothing to subtract.

use crate::verdict::{Ceilings, SPARED_BYTES, Share, Usage};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A number that other processes and signal handlers may read at any moment.
#[derive(Default)]
pub struct Gauge(AtomicU64);

impl Gauge {
    pub const fn zero() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn is_set(&self) -> bool {
        self.get() != 0
    }

    pub fn take(&self) -> u64 {
        let value = self.get();
        self.set(0);
        value
    }

    /// Returns the new value.
    pub fn add(&self, amount: u64) -> u64 {
        self.0.fetch_add(amount, Relaxed).wrapping_add(amount)
    }

    pub fn subtract(&self, amount: u64) {
        self.0.fetch_sub(amount, Relaxed);
    }

    pub fn raise_to(&self, value: u64) {
        if value > self.get() {
            self.0.fetch_max(value, Relaxed);
        }
    }
}

/// One process's use of memory. A slot of all zeros is empty.
#[derive(Default)]
pub struct Slot {
    pub pid: Gauge,
    pub database: Gauge,
    pub role: Gauge,
    /// The role that `strata.max_user_memory` charges.
    pub account: Gauge,
    pub is_running: Gauge,
    /// The index of the statement's leader's slot: this slot's own, unless the process is a parallel worker.
    pub leader: Gauge,
    pub private_bytes: Gauge,
    /// Memory shared by the processes of a parallel statement. Each of them reports the same bytes.
    pub shared_bytes: Gauge,
    /// Memory held by open cursors that are not running.
    pub parked_bytes: Gauge,
    /// Figures for the whole statement. Only a leader's slot uses them.
    pub statement: Statement,
}

#[derive(Default)]
pub struct Statement {
    pub started_at: Gauge,
    pub peak_bytes: Gauge,
    pub rows_read: Gauge,
    pub has_hit_limit: Gauge,
    /// The largest plan node in any parallel worker: its number in the low 24 bits, and its kilobytes above.
    largest_of_workers: Gauge,
    ceilings: [Gauge; 7],
}

impl Statement {
    pub fn ceilings(&self) -> Ceilings {
        let [query, user, server, rows, refresh, before_refresh, logged_from] =
            self.ceilings.each_ref().map(Gauge::get);
        Ceilings { query, user, server, rows, refresh, before_refresh, logged_from }
    }

    pub fn set_ceilings(&self, new: Ceilings) {
        let Ceilings { query, user, server, rows, refresh, before_refresh, logged_from } = new;
        let values = [query, user, server, rows, refresh, before_refresh, logged_from];
        self.ceilings.iter().zip(values).for_each(|(gauge, value)| gauge.set(value));
    }

    pub fn offer_largest(&self, node: u32, bytes: u64) {
        self.largest_of_workers.raise_to(bytes >> 10 << 24 | u64::from(node & 0xff_ffff));
    }

    pub fn take_largest(&self) -> Option<(u32, u64)> {
        let packed = self.largest_of_workers.take();
        (packed != 0).then_some(((packed & 0xff_ffff) as u32, packed >> 24 << 10))
    }
}

impl Slot {
    pub fn stop(&self) {
        self.is_running.set(0);
        self.private_bytes.set(0);
        self.shared_bytes.set(0);
    }

    pub fn holds_anything(&self) -> bool {
        self.is_running.is_set() || self.parked_bytes.is_set()
    }
}

/// Sums the memory of the statement led by slot `leader`, of its role, and of the whole server.
pub fn survey(slots: &[Slot], leader: usize) -> Usage {
    let (account, mut usage, mut shared) = (slots[leader].account.get(), Usage::default(), 0);
    for (index, slot) in slots.iter().enumerate().filter(|(_, slot)| slot.holds_anything()) {
        let own_leader = slot.leader.get() as usize;
        let is_leader = own_leader == index || !slot.is_running.is_set();
        if own_leader == leader && slot.is_running.is_set() {
            usage.statement += slot.private_bytes.get();
            usage.processes += 1;
            shared = shared.max(slot.shared_bytes.get());
        }
        let mut bytes = slot.private_bytes.get() + slot.parked_bytes.get();
        if slot.shared_bytes.is_set() && !is_outreported(slots, index) {
            bytes += slot.shared_bytes.get();
        }
        let count = |share: &mut Share| {
            share.bytes += bytes;
            share.statements += u64::from(is_leader)
                + u64::from(slot.is_running.is_set() && slot.parked_bytes.get() >= SPARED_BYTES);
        };
        count(&mut usage.server);
        if slot.account.get() == account {
            count(&mut usage.user);
        }
    }
    usage.statement += shared;
    usage
}

/// Whether another process of the same statement counts their shared memory, so that this slot must not.
fn is_outreported(slots: &[Slot], index: usize) -> bool {
    let rank = |at: usize| (slots[at].shared_bytes.get(), at);
    let leader = slots[index].leader.get();
    (0..slots.len()).any(|other| slots[other].leader.get() == leader && rank(other) > rank(index))
}
