//! The fence: writers log what they change below it, and the watermark never passes it.

use crate::catalog::{Entry, Part, RollupId, expiry};
use crate::pg::lock::{Lock, Mode};
use crate::pg::table::{sequence_value, set_sequence};
use strata_time::{FIRST, NULL, Tick};

/// Held by writers from reading the fence until they have committed. Nobody ever blocks it.
fn gate(id: RollupId) -> Lock {
    Lock::private(1, id.number() as u32)
}

/// For a transaction that is committing. `None` if the rollup is gone.
pub fn pass(id: RollupId) -> Option<Tick> {
    gate(id).acquire(Mode::AccessShare);
    let fence = sequence_value(id.find(Part::Fence)?).map(Tick::from);
    let progress = expiry::progress(id);
    // A restore of the schema has not registered it yet, and it is registered only if it is empty.
    if progress.is_none() && Entry::of(id, None).is_none() {
        return Some(FIRST);
    }
    // A script that sets every sequence can lower it. Until a refresh has put it back, all is logged.
    let is_sound = |&fence: &Tick| progress.as_ref().is_some_and(|it| it.watermark <= Some(fence));
    Some(fence.filter(is_sound).unwrap_or(NULL))
}

/// It can rise at any moment.
pub fn position(id: RollupId) -> Tick {
    sequence_value(id.oid(Part::Fence)).map_or(FIRST, Tick::from)
}

/// Afterwards, each change below `position` is either visible to a new snapshot or will be logged.
pub fn raise(id: RollupId, position: Tick) {
    if self::position(id) < position {
        set_sequence(id.oid(Part::Fence), position as i64);
    }
    // Also when it stood there already: whoever raised it may have failed before waiting.
    gate(id).outwait(Mode::AccessExclusive);
}

/// A transaction tells other backends of its DDL only after it has become visible. This waits for
/// that word from those that the current snapshot sees, so their log rows are not consumed too soon.
pub fn await_invalidations(id: RollupId) {
    gate(id).outwait(Mode::AccessExclusive);
}

/// `position` must not be below the committed watermark, and the refresh lock must be held.
pub fn lower(id: RollupId, position: Tick) {
    if self::position(id) > position {
        set_sequence(id.oid(Part::Fence), position as i64);
    }
}
