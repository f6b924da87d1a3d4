//! The fence: the time below which writers must log their changes. The watermark never passes it.

use crate::catalog::{Entry, Part, RollupId, expiry};
use crate::pg::lock::{Lock, Mode};
use crate::pg::table::{sequence_value, set_sequence};
use strata_time::{FIRST, NULL, Tick};

/// The lock that a writer holds from reading the fence until it has committed. Writers never wait for it.
fn gate(id: RollupId) -> Lock {
    Lock::private(1, id.number() as u32)
}

/// Takes the gate and returns the fence, for a committing writer. `None` if the rollup has been dropped.
pub fn pass(id: RollupId) -> Option<Tick> {
    gate(id).acquire(Mode::AccessShare);
    let fence = sequence_value(id.find(Part::Fence)?).map(Tick::from);
    let progress = expiry::progress(id);
    // A schema restore has not registered the rollup yet, and will only do so while it is empty. Log nothing.
    if progress.is_none() && Entry::of(id, None).is_none() {
        return Some(FIRST);
    }
    // A script that resets every sequence can lower the fence. Log everything until a refresh has put it back.
    let is_sound = |&fence: &Tick| progress.as_ref().is_some_and(|it| it.watermark <= Some(fence));
    Some(fence.filter(is_sound).unwrap_or(NULL))
}

/// Reads the fence without taking the gate, so it can rise at any moment.
pub fn position(id: RollupId) -> Tick {
    sequence_value(id.oid(Part::Fence)).map_or(FIRST, Tick::from)
}

/// Raises the fence. Afterwards, each change below `position` is either visible to a new snapshot or will be logged.
pub fn raise(id: RollupId, position: Tick) {
    if self::position(id) < position {
        set_sequence(id.oid(Part::Fence), position as i64);
    }
    // Wait even if the fence was there already: whoever raised it may have failed before waiting.
    gate(id).outwait(Mode::AccessExclusive);
}

/// Waits until the writers that the snapshot sees have sent their cache invalidations. PostgreSQL sends those after the
/// commit is visible, and until then a refresh could consume their log rows with stale catalog caches.
pub fn await_invalidations(id: RollupId) {
    gate(id).outwait(Mode::AccessExclusive);
}

/// Lowers the fence. The caller holds the refresh lock, and `position` must not be below the committed watermark.
pub fn lower(id: RollupId, position: Tick) {
    if self::position(id) > position {
        set_sequence(id.oid(Part::Fence), position as i64);
    }
}
