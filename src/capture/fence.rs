//! The fence: the time below which writers must log their changes. The watermark never passes it.

use crate::catalog::{Entry, Part, RollupId, expiry};
use crate::pg::activity::Counter::FenceMoves;
use crate::pg::background::this_database;
use crate::pg::caches;
use crate::pg::lock::{Lock, Mode};
use crate::pg::table::{sequence_value, set_sequence};
use std::cell::RefCell;
use strata_time::{FIRST, NULL, Tick};

/// The fences that this backend has read since one last moved, or a relation last changed.
struct Known {
    as_of: (Option<u64>, u64),
    fences: Vec<(RollupId, Tick)>,
}

thread_local! {
    static KNOWN: RefCell<Known> = const { RefCell::new(Known { as_of: (None, 0), fences: Vec::new() }) };
}

/// The lock that a writer holds from reading fences until it has committed. Writers never wait for it.
///
/// All the rollups of a database share it, so a writer takes one lock however many it writes to.
fn gate() -> Lock {
    Lock::fast()
}

/// Takes the gate, for a committing writer. Returns a function that gives a rollup's fence, or `None` if it has been dropped.
pub fn pass() -> fn(RollupId) -> Option<Tick> {
    gate().acquire(Mode::AccessShare);
    for_writer
}

/// The time below which a writer logs. Without the gate, it can rise at any moment.
pub fn for_writer(id: RollupId) -> Option<Tick> {
    let as_of = (FenceMoves.total(this_database()), caches::relation_changes());
    let known = KNOWN.with_borrow_mut(|known| {
        if as_of.0.is_none() || known.as_of != as_of {
            *known = Known { as_of, fences: Vec::new() };
        }
        known.fences.iter().find(|(owner, _)| *owner == id).map(|&(_, fence)| fence)
    });
    if known.is_some() {
        return known;
    }
    let fence = sequence_value(id.find(Part::Fence)?).map(Tick::from);
    let progress = expiry::progress(id);
    // A schema restore has not registered the rollup yet, and will only do so while it is empty. Log nothing.
    if progress.is_none() && Entry::of(id, None).is_none() {
        return Some(FIRST);
    }
    // A script that resets every sequence can lower the fence. Log everything until a refresh has put it back.
    let sound = fence.filter(|&fence| progress.is_some_and(|it| it.watermark <= Some(fence)));
    KNOWN.with_borrow_mut(|known| known.fences.extend(sound.map(|fence| (id, fence))));
    Some(sound.unwrap_or(NULL))
}

/// Makes every backend read its fences again.
pub fn announce() {
    FenceMoves.add(this_database(), 1);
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
    // Go on even if the fence was there already: whoever raised it may have failed before waiting.
    announce();
    gate().outwait(Mode::AccessExclusive);
}

/// Waits until the writers that the snapshot sees have sent their cache invalidations. PostgreSQL sends those after the
/// commit is visible, and until then a refresh could consume their log rows with stale catalog caches.
pub fn await_invalidations() {
    gate().outwait(Mode::AccessExclusive);
}

/// Lowers the fence. The caller holds the refresh lock, and `position` must not be below the committed watermark.
pub fn lower(id: RollupId, position: Tick) {
    if self::position(id) > position {
        set_sequence(id.oid(Part::Fence), position as i64);
        announce();
    }
}
